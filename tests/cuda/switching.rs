//! CUPTI while recording is switched on and off from outside.

use crate::{double::Double, graphs::work, summary_of};
use rocsys_test_support::{Cmd, Running, Scratch, need};
use serde_json::json;
use std::{io::Write, process::Stdio};

/// A run of `programs/graphs.c`, which stops at each `ask`.
struct Asked<'a> {
    scratch: &'a Scratch,
    running: Running,
    count: u32,
}

impl<'a> Asked<'a> {
    fn new(scratch: &'a Scratch, command: Cmd) -> Self {
        Self { scratch, running: command.stdin(Stdio::piped()).spawn(), count: 0 }
    }

    /// Waits for the next `ask`, makes the requests, and lets the program go on.
    fn at(&mut self, state: &str, requests: &[&str]) -> &mut Self {
        self.count += 1;
        self.running.wait_for_output(&format!("ask {}: ", self.count));
        let (stdout, expected) = (self.running.stdout(), format!("ask {}: {state}", self.count));
        assert!(stdout.contains(&expected), "{expected} in {stdout}");
        for request in requests {
            self.scratch.rocsys("rocsys-control").args([request, "out"]).succeeds();
        }
        self.running.child().stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        self
    }
}

const ON: &str = "kinds 1, calls 1";
const OFF: &str = "kinds 0, calls 1";
const WAS_STOPPED: &str =
    "recording was stopped from outside for part of the run; no figure includes that time";

#[test]
fn cupti_is_loaded_by_the_first_start_and_disabled_by_a_stop() {
    let scratch = Scratch::new();
    let words = "make x5 single ask x20 1 make x20 single ask x5 single make x5 ask x12 0 x3 ask";
    // There can be graphs from before the start, so none is recorded whole.
    let flags = "--start-paused --graphs whole";
    let command = need!(need!(Double::new(13)).graphs(&scratch, flags, words));
    let mut run = Asked::new(&scratch, command);
    run.at("unloaded", &["start"]).at(ON, &["stop"]).at(OFF, &["start"]).at(ON, &[]);
    run.running.wait().exited_with(0);
    let summary = summary_of(scratch.recording());
    assert_eq!(work(&summary), "add:110 gemm:55 single:1");
    assert_eq!(summary["trust"]["remarks"], json!([WAS_STOPPED]));
    let files = scratch.dir().join("out").read_dir().unwrap().map(|file| file.unwrap().path());
    let mut first = files.filter(|it| it.to_string_lossy().contains("snapshot-1"));
    let first = summary_of(first.next().unwrap());
    assert_eq!(work(&first), "add:80 gemm:40 single:1");
}

#[test]
fn a_run_that_never_starts_loses_nothing_to_the_programs_own_profiler() {
    let scratch = Scratch::new();
    let words = "make x5 profiler x5";
    let command = need!(need!(Double::new(13)).graphs(&scratch, "--start-paused", words));
    command.succeeds().stdout_has("subscribed: 0");
    assert_eq!(summary_of(scratch.recording())["trust"]["complete"], true);
}

#[test]
fn the_programs_resume_counts_even_before_the_first_start() {
    let (scratch, flags) = (Scratch::new(), "--start-paused --init-enabled=off");
    let command = need!(need!(Double::new(13)).graphs(&scratch, flags, "single resume ask single"));
    let mut run = Asked::new(&scratch, command);
    run.at("kinds 0, calls 0", &["start"]);
    run.running.wait().exited_with(0);
    assert_eq!(work(&summary_of(scratch.recording())), "single:1");
}

#[test]
fn threads_that_replay_graphs_survive_starts_and_stops() {
    let double = need!(Double::new(13));
    for (flags, state, rows) in [
        ("--start-paused", "unloaded", "kernels"),
        ("--graphs whole", ON, "graphs"),
        ("", ON, "kernels"),
    ] {
        let scratch = Scratch::new();
        let command = need!(double.graphs(&scratch, flags, "make spin spin ask"));
        let mut run = Asked::new(&scratch, command);
        run.at(state, &["start", "stop"].repeat(3));
        run.running.wait().exited_with(0);
        let summary = summary_of(scratch.recording());
        assert_eq!(summary["trust"]["remarks"], json!([WAS_STOPPED]), "{flags}");
        let work = work(&summary);
        assert!(summary[rows].as_array().unwrap().len() >= 3, "{work}");
    }
}
