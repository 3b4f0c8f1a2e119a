//! A program that only just fits its limits fits them when traced too.

use crate::{Recorded, namespaces, program};
use rocsys_test_support::{Outcome, Scratch, binary, need};

fn run_after(scratch: &Scratch, setup: &str, case: &str) -> Option<Outcome> {
    let shell = scratch.traced("bash").args(["-c", &format!(r#"{setup} exec "$@""#), "-"]);
    Some(shell.arg(program("confined")?).arg(case).succeeds())
}

#[test]
fn scarce_stack_descriptors_addresses_and_locked_memory_suffice() {
    for (setup, case, expected) in [
        ("", "stacks", "leaf|2"),
        ("", "descriptors", "child|10"),
        ("", "locked", "thread|64"),
        ("ulimit -v 400000;", "crowd", "thread|64"),
        ("ulimit -v 4200000;", "throng", "thread|2000"),
    ] {
        let scratch = Scratch::new();
        need!(run_after(&scratch, setup, case));
        assert_eq!(Recorded::of(&scratch).lines(), [expected], "{case}");
    }
}

#[test]
fn more_processes_are_traced_than_the_collector_has_descriptors() {
    let scratch = Scratch::new();
    let shell = scratch.command("bash").args(["-c", r#"ulimit -n 128; exec "$@""#, "-"]);
    let launcher =
        shell.with_plain_names().arg(binary("rocsys-run")).args(["--strict", "-o", "out"]);
    launcher.arg(need!(program("confined"))).arg("workers").succeeds();
    assert_eq!(Recorded::of(&scratch).lines(), ["worker|400"]);
}

#[test]
fn a_child_with_no_descriptor_to_spare_is_named() {
    let scratch = Scratch::new();
    need!(run_after(&scratch, "ulimit -n 32;", "descriptors"))
        .stderr_has("not traced (short of descriptors");
}

/// The program waits until its rings have been freed, and then fills them again.
#[test]
fn idle_threads_give_their_rings_back_and_lose_nothing() {
    let scratch = Scratch::new();
    let launcher =
        scratch.launcher("rocsys-run").args(["--strict", "--trace=off", "--profile=off"]);
    launcher.arg(need!(program("confined"))).arg("idle").succeeds();
    let recorded = Recorded::of(&scratch);
    assert_eq!(recorded.counts.into_values().collect::<Vec<_>>(), [2 * 12 * 5000]);
}

#[test]
fn threads_that_get_no_ring_are_told_why() {
    let scratch = Scratch::new();
    need!(run_after(&scratch, "ulimit -f 2000;", "crowd")).stderr_has("raise ulimit -f");
}

#[test]
fn an_environment_of_any_size_reaches_a_child_as_it_was_given() {
    for count in [0, 100, 400, 3000] {
        let scratch = Scratch::new();
        let given: Vec<_> = (0..count).map(|index| format!("V{index}={index}")).collect();
        let run = scratch.traced("env").arg("-i").args(&given).arg("/usr/bin/env").succeeds();
        assert_eq!(run.stdout.lines().collect::<Vec<_>>(), given);
        assert_eq!(Recorded::of(&scratch).run.processes.len(), 2);
    }
}

/// In a container, the session and the process group can belong to processes outside it.
#[test]
fn a_run_in_a_pid_namespace_is_traced_and_named() {
    let scratch = Scratch::new();
    scratch
        .command(need!(namespaces(&scratch)))
        .args(["--map-root-user", "--pid", "--fork", "--mount-proc"])
        .arg(binary("rocsys-run"))
        .args(["--time-output=off", "--use-pid=off", "-o", "in-%pgid%-%psid%", "--"])
        .args([need!(program("markers")).as_os_str(), "spans".as_ref()])
        .succeeds()
        .stderr_has("9 ranges and marks");
    assert!(scratch.path("in-0-0/perfetto-trace.proto").exists());
}
