//! The trace survives however the job ends.

use crate::{Recorded, child, program};
use rocsys_test_support::{Running, Scratch, need, query, wait_until};
use rocsys_trace_schema::{Exit, Incident, Recording};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;

const UNFINISHED: &str =
    "select name from slice where extract_arg(arg_set_id, 'debug.unfinished') order by name";

fn start_waiting(scratch: &Scratch, flags: &[&str]) -> Option<Running> {
    let run = scratch.launcher("rocsys-run").args(flags).arg("--").arg(program("endings")?);
    let mut running = run.args(["wait", "1000"]).spawn();
    running.wait_for_output("ready");
    let is_recorded =
        || Recording::open(scratch.recording()).is_ok_and(|it| it.run().totals.markers == 1001);
    wait_until("the ranges reach the disk", is_recorded);
    Some(running)
}

#[test]
fn a_million_ranges_survive_every_death() {
    let endings = need!(program("endings"));
    for (case, exit) in [
        ("term", Exit::Signal(15)),
        ("segv", Exit::Signal(11)),
        ("_exit", Exit::Code(7)),
        ("kill", Exit::Signal(9)),
    ] {
        let scratch = Scratch::new();
        let run = scratch.traced(&endings).args([case, "1000000"]).run();
        match exit {
            Exit::Signal(signal) => run.killed_by(signal),
            Exit::Code(code) => run.exited_with(code),
        }
        .stderr_has("1 unfinished range");
        let recorded = Recorded::of(&scratch);
        assert_eq!(recorded.lines(), ["last words|1", "work|1000000"]);
        assert_eq!(recorded.run.exit, Some(exit));
        if case == "kill" {
            scratch
                .rocsys("rocsys-trace")
                .args(["summary", "out"])
                .succeeds()
                .stdout_has("last words");
            let ends = "select count(distinct ts + dur) from slice where name in ('endings', 'last words')";
            let work = "select count(*) from slice where name = 'work' and depth = 1";
            let [work, unfinished, ends] = need!(query(scratch.trace(), [work, UNFINISHED, ends]));
            assert_eq!((work.int(), unfinished.text(), ends.int()), (1_000_000, "last words", 1));
        }
    }
}

#[test]
fn a_kill_of_the_whole_group_leaves_the_collector_to_finish() {
    let scratch = Scratch::new();
    let running = need!(start_waiting(&scratch, &[]));
    running.signal_group(9);
    running.wait().killed_by(9);
    wait_until("the files are written", || scratch.path("out/metadata.json").exists());
    let [unfinished] = need!(query(scratch.trace(), [UNFINISHED]));
    assert_eq!(unfinished.text(), "last words");
    assert!(!Recorded::of(&scratch).run.trust.cut_short);
}

#[test]
fn a_kill_of_the_launcher_alone_ends_the_program() {
    let scratch = Scratch::new();
    let running = need!(start_waiting(&scratch, &[]));
    running.signal(9);
    wait_until("the files are written", || scratch.path("out/metadata.json").exists());
    running.wait().killed_by(9);
    let run = Recorded::of(&scratch).run;
    assert!(run.processes[0].end.is_some() && !run.trust.has_loss(), "{:?}", run.trust);
}

#[test]
fn with_everything_killed_the_recording_is_whole_up_to_then() {
    let scratch = Scratch::new();
    let running = need!(start_waiting(&scratch, &[]));
    running.signal_group(19);
    kill_process(child(&running, "rocsys-collect"), Signal::KILL).unwrap();
    running.signal_group(9);
    running.wait().killed_by(9);
    let recorded = Recorded::of(&scratch);
    assert_eq!(recorded.lines(), ["last words|1", "work|1000"]);
    assert!(recorded.run.trust.cut_short && !scratch.trace().exists());
}

#[test]
fn the_program_outlives_a_killed_collector() {
    let scratch = Scratch::new();
    let running = need!(start_waiting(&scratch, &[]));
    kill_process(child(&running, "rocsys-collect"), Signal::KILL).unwrap();
    scratch.write("go", "");
    running
        .wait()
        .exited_with(0)
        .stdout_has("finished")
        .stderr_has("collector was killed")
        .stderr_has("cut short");
    assert_eq!(Recorded::of(&scratch).count("work"), 1000);
    assert!(scratch.trace().exists());
}

#[test]
fn a_stopped_collector_costs_events_which_are_counted_and_fail_a_strict_run() {
    let scratch = Scratch::new();
    let running = need!(start_waiting(&scratch, &["--strict"]));
    kill_process(child(&running, "rocsys-collect"), Signal::STOP).unwrap();
    scratch.write("go", "");
    running.wait().exited_with(3).stdout_has("finished").stderr_has("events dropped");
    let trust = Recorded::of(&scratch).run.trust;
    assert_eq!(trust.events_recorded + trust.count(Incident::EventsDropped), 4_002_001);
}

#[test]
fn a_full_disk_ends_the_recording_and_not_the_program() {
    let scratch = Scratch::new();
    let shell = scratch.command("bash").args(["-c", r#"ulimit -f 1000; exec "$@""#, "-"]);
    let run = shell.arg(rocsys_test_support::binary("rocsys-run")).args([
        "-o",
        "out",
        "--time-output=off",
        "--use-pid=off",
    ]);
    let run = run.arg(need!(program("endings"))).args(["_exit", "1000000"]).run();
    run.exited_with(7)
        .stderr_has("File too large")
        .stderr_has("events are lost")
        .stderr_has("cut short");
    assert!((1000..1_000_000).contains(&Recorded::of(&scratch).count("work")));
}

#[test]
fn each_signal_arrives_once_whether_sent_to_the_group_or_to_the_launcher() {
    let scratch = Scratch::new();
    let mut running = scratch.traced(need!(program("endings"))).arg("workers").spawn();
    running.wait_for_output("ready");
    running.signal_group(2);
    running.wait_for_output("after one");
    running.signal(2);
    running.wait().exited_with(130).stdout_has("after one: 1\n");
    assert_eq!(Recorded::of(&scratch).lines(), ["parent|1", "stubborn|1", "willing|1"]);
}

#[test]
fn a_detached_child_is_left_alone_and_named() {
    let scratch = Scratch::new();
    let script = "setsid sleep 600 >/dev/null 2>&1 & \
        until [ $(cat /proc/$!/comm) = sleep ]; do sleep 0.01; done; echo $!";
    let run =
        scratch.launcher("rocsys-run").args(["--strict", "sh", "-c", script]).run().exited_with(3);
    let pid = Pid::from_raw(run.stdout.trim().parse().unwrap()).unwrap();
    let id = pid.as_raw_nonzero();
    let state = || fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
    wait_until("the child sleeps on", || state().contains("(sleep) S"));
    kill_process(pid, Signal::KILL).unwrap();
    run.stderr_has(&format!("still running, and no longer traced: sleep (pid {id})"));
}
