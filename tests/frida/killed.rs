//! The target goes on when the command, or all that bears its name, is killed.

use crate::{SIGKILL, Target, WORK, build, count, detach, instrument, summary};
use rocsys_test_support::{Cmd, Running, Scratch, need, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

/// The signals that the main thread blocks while it is held: all but faults.
const HELD: &str = "fffffffffffbfa27";
const WORKER: &str = "rocsys-attach";

#[test]
fn a_killed_command_still_detaches_and_writes_the_trace() {
    let (program, scratch) = (need!(build("commanded").compile()), Scratch::new());
    let mut target = Target::start(scratch.command(&program));
    let image = target.image();
    let attached = target.attach(need!(instrument(&scratch)).args(WORK));
    target.ask(10);
    attached.signal_group(SIGKILL);
    attached.wait().killed_by(SIGKILL);
    wait_until("the trace is written", || scratch.trace().exists());
    assert_eq!(count(&summary(&scratch), "thrower"), 40);
    assert!(target.image() == image);
    target.ask(10);
    target.end().exited_with(7);
}

#[test]
fn a_kill_by_name_while_frida_enters_leaves_the_main_thread_running() {
    let (program, scratch) = (need!(build("busy").compile()), Scratch::new());
    let moments = [(false, &[][..]), (false, &["wait"]), (true, &[]), (true, &["wait"])];
    for (is_borrowed, arguments) in moments {
        let target = Target::start(scratch.command(&program).args(arguments));
        let command = need!(instrument(&scratch)).args(WORK).env("TMPDIR", scratch.dir());
        let retries = (1..10).filter_map(|_| instrument(&scratch));
        let attaching = std::iter::once(command)
            .chain(retries.map(|it| it.args(WORK).env("TMPDIR", scratch.dir())))
            .find_map(|command| stopped_while_holding(command, &target, is_borrowed))
            .expect("every attach got past its first step before it could be stopped");
        for pid in with_descendants(attaching.pid().to_string()) {
            let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            let line = String::from_utf8_lossy(&line);
            if line.contains("rocsys-instrument") {
                send(&pid, Signal::KILL);
            }
        }
        attaching.wait();
        wait_until("the main thread is given back", || !is_held(&target));
        await_fridas_leaving(&target);
        detach(target.attach(need!(instrument(&scratch)).args(WORK).env("ROCSYS_TRACE", "OFF")));
        target.end().exited_with(0).stdout_has("unharmed");
    }
}

#[test]
fn a_process_can_be_attached_to_again_after_the_child_was_killed() {
    let (program, scratch) = (need!(build("commanded").compile()), Scratch::new());
    let mut target = Target::start(scratch.command(&program));
    let image = target.image();
    let first = need!(instrument(&scratch)).args(WORK).env("TMPDIR", scratch.dir());
    let attached = target.attach(first.env("ROCSYS_OUTPUT_PATH", "first"));
    let family = with_descendants(attached.pid().to_string());
    let worker = family.iter().find(|it| status(it, "Name").as_deref() == Some(WORKER));
    send(worker.unwrap(), Signal::KILL);
    attached.wait().exited_with(1).stderr_has("signal 9 ended the attach");
    await_fridas_leaving(&target);
    target.ask(3);

    let attached =
        target.attach(need!(instrument(&scratch)).args(WORK).env("TMPDIR", scratch.dir()));
    target.ask(10);
    detach(attached);
    assert_eq!(count(&summary(&scratch), "thrower"), 40);
    assert!(target.image() == image);
    target.end().exited_with(7);
    wait_until("the first trace is written", || {
        scratch.path("first/perfetto-trace.proto").exists()
    });
}

fn is_held(target: &Target) -> bool {
    status(&target.pid(), "SigBlk").as_deref() == Some(HELD)
}

/// Starts an attach, and stops the child that holds the main thread, so that this stays held.
/// With `is_borrowed`, Frida has got hold of the thread by then. `None` if the moment was missed.
fn stopped_while_holding(command: Cmd, target: &Target, is_borrowed: bool) -> Option<Running> {
    let attaching = command.args(["-p", &target.pid()]).spawn();
    let mut worker = None;
    wait_until("the command has its child", || {
        let family = with_descendants(attaching.pid().to_string());
        worker = family.into_iter().find(|it| status(it, "Name").as_deref() == Some(WORKER));
        worker.is_some()
    });
    let worker = worker?;
    let is_due = || {
        let tracer = status(&target.pid(), "TracerPid").and_then(|it| status(&it, "Tgid"));
        is_held(target) && (!is_borrowed || tracer.is_some_and(|it| it != worker))
    };
    // The moment is too short for the pace of `wait_until`.
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_due() && !attaching.stderr().contains("recording process") {
        assert!(Instant::now() < deadline, "the attach hangs: {}", attaching.stderr());
        sleep(Duration::from_micros(200));
    }
    send(&worker, Signal::STOP);
    wait_until("it has stopped", || status(&worker, "State").is_some_and(|it| it.starts_with('T')));
    if is_held(target) {
        return Some(attaching);
    }
    send(&worker, Signal::CONT);
    detach(attaching);
    None
}

fn await_fridas_leaving(target: &Target) {
    let maps = || fs::read_to_string(target.file("maps")).unwrap();
    wait_until("Frida has left", || !maps().contains("frida-agent"));
}

/// It may have ended already.
fn send(pid: &str, signal: Signal) {
    _ = kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal);
}

fn status(pid: &str, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().into()))
}

/// Children come before their parents.
fn with_descendants(pid: String) -> Vec<String> {
    let all = fs::read_dir("/proc").unwrap().flatten().flat_map(|it| it.file_name().into_string());
    let children = all.filter(|it| status(it, "PPid").as_ref() == Some(&pid));
    let mut found: Vec<_> = children.flat_map(with_descendants).collect();
    found.push(pid);
    found
}
