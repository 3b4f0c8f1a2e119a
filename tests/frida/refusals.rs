//! What is said when an attach cannot work.

use crate::{Target, build, detach, instrument};
use rocsys_test_support::{Cmd, Scratch, being_root, binary, need, python_with, tool};

#[test]
fn without_frida_the_message_says_how_to_get_it() {
    let (program, scratch) = (need!(build("commanded").compile()), Scratch::new());
    let target = Target::start(scratch.command(&program));
    let bare = || scratch.rocsys("rocsys-instrument").env("PATH", scratch.dir());
    bare().args(["-p", &target.pid()]).fails().stderr_has("pip install --upgrade frida");
    let started = bare().args(["--engine", "frida"]).arg(&program).fails();
    assert_eq!(started.stderr_has("ROCSYS_FRIDA_PYTHON").stdout, "");
    let wrong = bare().env("ROCSYS_FRIDA_PYTHON", need!(tool("false")));
    wrong.args(["-p", &target.pid()]).fails().stderr_has("cannot import frida");
    let listing = ["--simulate", "--print-available", "functions", "-p", &target.pid()];
    bare().args(listing).succeeds().stdout_has("red_zone");
    target.end().exited_with(7);
}

#[test]
fn the_check_says_whether_frida_is_there_and_may_attach() {
    let (scratch, python) = (Scratch::new(), need!(python_with("frida")));
    let check = || scratch.rocsys("rocsys-avail").arg("--check").env("PATH", scratch.dir());
    let line = |command: Cmd, subject: &str| {
        let printed = command.succeeds().stdout;
        printed.lines().find_map(|line| line.strip_prefix(subject)).unwrap().trim().to_owned()
    };
    let found = line(check().env("ROCSYS_FRIDA_PYTHON", &python), "Frida");
    assert!(found.starts_with("ok  Frida ") && found.contains(python.to_str().unwrap()), "{found}");
    let missing = line(check(), "Frida");
    assert!(missing.starts_with("no ") && missing.contains("pip install"), "{missing}");
    assert!(line(check(), "attaching").contains("kernel.yama.ptrace_scope"));
}

#[test]
fn without_permission_the_message_says_how_to_get_it() {
    need!(being_root());
    let (scratch, setpriv) = (Scratch::new(), need!(tool("setpriv")));
    for (attacher, fix) in [
        ("--reuid=65534", "it is another user's"),
        ("--bounding-set=-sys_ptrace", "--cap-add=SYS_PTRACE"),
    ] {
        let shell = ["sh", "-c", "echo ready; read line; exit 7"];
        let target = Target::start(scratch.command(&setpriv).arg("--reuid=65533").args(shell));
        let command = scratch.command(&setpriv).args(["--inh-caps=-all", attacher]);
        let refused = command.arg(binary("rocsys-instrument")).args(["-p", &target.pid()]).fails();
        let cause = format!("no permission to trace process {}: ", target.pid());
        refused.stderr_has(&cause).stderr_has(fix);
        target.end().exited_with(7);
    }
}

#[test]
fn a_process_that_is_taken_stopped_or_gone_is_refused() {
    const SIGCONT: i32 = 18;
    const SIGSTOP: i32 = 19;
    let (program, scratch) = (need!(build("commanded").compile()), Scratch::new());
    let target = Target::start(scratch.command(&program));
    let pid = target.pid();
    let second = || Some(instrument(&scratch)?.args(["-p", &pid]));
    let attached = target.attach(need!(instrument(&scratch)));
    need!(second()).fails().stderr_has("another rocsys-instrument is attached");
    detach(attached);
    target.running.signal(SIGSTOP);
    let is_stopped = || std::fs::read_to_string(target.file("status")).unwrap().contains("stopped");
    rocsys_test_support::wait_until("it has stopped", is_stopped);
    need!(second()).fails().stderr_has("kill -CONT");
    target.running.signal(SIGCONT);
    target.end().exited_with(7);
    let no_such = ["-p", "4194305"];
    need!(instrument(&scratch)).args(no_such).fails().stderr_has("there is no process");
}

#[test]
fn flags_that_do_not_go_together_are_refused() {
    let scratch = Scratch::new();
    for (flags, message) in [
        ("-p 4194305 --duration -1", "a number of seconds"),
        ("-p 4194305 --duration nan", "a number of seconds"),
        ("-p 4194305 --engine file", "only with --engine frida"),
        ("-p 4194305 -o copy", "cannot be used with"),
        ("--duration 1 -- true", "--duration"),
        ("--engine frida -o copy -- true", "writes no file"),
    ] {
        scratch.rocsys("rocsys-instrument").args(flags.split(' ')).fails().stderr_has(message);
    }
}
