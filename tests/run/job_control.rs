//! The job stops when its program does, and not before.

use rocsys_test_support::{Running, Scratch, wait_until};
use std::fs;

fn start(scratch: &Scratch, setup: &str) -> (Running, u32) {
    // No children: a fork of bash has the default action for a moment, even under a trap.
    let script = format!("{setup} echo $$ ready; until [ -e go ]; do :; done");
    let mut running = scratch.traced("bash").args(["-c", &script]).spawn();
    running.wait_for_output("ready");
    let program = running.stdout().split(' ').next().unwrap().parse().unwrap();
    (running, program)
}

fn is_stopped(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ")
}

#[test]
fn stopping_and_continuing_reach_the_program_however_they_are_sent() {
    let scratch = Scratch::new();
    let (running, program) = start(&scratch, "");
    let both = [running.pid(), program];
    for send in [Running::signal, Running::signal_group] {
        send(&running, libc::SIGTSTP);
        wait_until("both stop", || both.map(is_stopped) == [true; 2]);
        send(&running, libc::SIGCONT);
        wait_until("both continue", || both.map(is_stopped) == [false; 2]);
    }
    fs::write(scratch.path("go"), "").unwrap();
    running.wait().exited_with(0);
}

#[test]
fn a_program_that_ignores_a_stop_ends_as_usual() {
    let scratch = Scratch::new();
    let (running, _) = start(&scratch, "trap '' TSTP;");
    running.signal_group(libc::SIGTSTP);
    fs::write(scratch.path("go"), "").unwrap();
    running.wait().exited_with(0);
}

#[test]
fn a_stop_still_waiting_when_the_program_ends_does_not_stop_the_job() {
    // The first signal keeps the command busy until the program has ended.
    let script = "trap '' TSTP; kill -USR1 $PPID; kill -TSTP 0";
    let scratch = Scratch::new();
    scratch.traced("bash").args(["-c", script]).spawn().wait().exited_with(0);
}
