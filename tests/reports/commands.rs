//! Arguments, exit statuses and errors, on recordings with known figures.

use super::*;
use rocsys_test_support::repo_path;
use rocsys_trace_schema::UntracedProcess;

#[test]
fn a_directory_stands_for_its_latest_run_with_all_ranks() {
    let scratch = Scratch::new();
    for (path, second, rank, length) in [
        ("out/10.00/recording-0.rocsys", 1, 0, 1),
        ("out/10.00/recording-1.rocsys", 1, 1, 1),
        ("out/10.05/job-recording-0.rocsys", 359, 0, 20),
        ("out/10.06/job-recording-1.rocsys", 360, 1, 30),
    ] {
        let (start_realtime, rank, rank_count) = (second * 1_000_000_000, Some(rank), Some(2));
        let origin = Origin { start_realtime, rank, rank_count, ..Origin::default() };
        record(&scratch, path, origin, &[("step", length)], Exit::Code(0));
    }
    let summary = summary_json(&scratch, "out");
    assert_eq!(named(&summary["regions"], "step")["total_ns"], 50_000_000);
    trace_command(&scratch, "summary out").succeeds().stderr_has("holds 2 runs; using the latest");
    let one_rank = summary_json(&scratch, "out/10.00/recording-1.rocsys");
    assert_eq!(one_rank["trust"]["missing_ranks"][0], 0);
}

#[test]
fn a_rank_that_cannot_be_read_is_named_and_the_rest_are_summarised() {
    let scratch = Scratch::new();
    let origin = Origin { rank: Some(0), rank_count: Some(2), ..Origin::default() };
    record(&scratch, "out/recording-0.rocsys", origin, &[("step", 1)], Exit::Code(0));
    scratch.write("out/recording-1.rocsys", "");
    let outcome = trace_command(&scratch, "summary out").succeeds();
    outcome.stderr_has("recording-1.rocsys").stdout_has("not in these figures: rank 1");
}

#[test]
fn what_is_not_a_run_is_an_error_that_says_why() {
    let scratch = Scratch::new();
    scratch.write("out/perfetto-trace.proto", "a trace, not a recording");
    record_plain(&scratch, "good.rocsys", &[("step", 1)]);
    for (line, message) in [
        ("summary nowhere", "cannot open nowhere"),
        ("summary out", "out holds no recording"),
        ("summary out/perfetto-trace.proto", "is not a rocsys recording"),
        ("summary good.rocsys --json --csv", "cannot be used with"),
        ("summary good.rocsys --folded=realtime", "no such stacks"),
        ("diff --base good.rocsys --new nowhere", "cannot open nowhere"),
        ("diff --base good.rocsys --new good.rocsys --fail-above -1", "0 or more"),
        ("diff --base good.rocsys --new good.rocsys --fail-above nan", "0 or more"),
        ("open nowhere --port 0", "cannot open nowhere"),
    ] {
        trace_command(&scratch, line).run().exited_with(2).stderr_has(message);
    }
}

#[test]
fn other_tools_get_plain_text() {
    let scratch = Scratch::new();
    record_plain(&scratch, "out/recording.rocsys", &[("=SUM(A1)", 2)]);
    trace_command(&scratch, "summary --csv out").succeeds().stdout_has("\nrange,'=SUM(A1),");
    let folded = trace_command(&scratch, "summary --folded out").succeeds();
    assert_eq!(folded.stdout, "app;=SUM(A1) 2000000\n");
    assert!(!trace_command(&scratch, "summary out").succeeds().stdout.contains('\x1b'));
}

#[test]
fn diff_gates_on_a_regression_past_the_limit() {
    let scratch = Scratch::new();
    for run in 0..3 {
        record_plain(&scratch, &format!("base/recording-{run}.rocsys"), &[("solve", 999 + run)]);
        record_plain(&scratch, &format!("new-{run}/recording.rocsys"), &[("solve", 1099 + run)]);
    }
    let diff = |rest| trace_command(&scratch, &format!("diff --base base --new {rest}")).run();
    let failed = diff("new-0 new-1 new-2 --fail-above 5").exited_with(1);
    failed.stdout_has("Base: 3 runs. New: 3 runs.").stdout_has("+10.0%").stdout_has("slower");
    diff("new-0 new-1 new-2 --fail-above 15%").exited_with(0).stdout_has("none past the limit");
    diff("new-0 new-0").exited_with(0).stdout_has("New: 1 run.").stderr_has("named twice");
    diff("base --fail-above 0").exited_with(0).stdout_has("No change found.");
    let json: Value = serde_json::from_str(&diff("new-1 --json").stdout).unwrap();
    assert_eq!(named(&json["changes"], "solve")["percent"], 10.0);
}

#[test]
fn a_run_that_crashed_early_does_not_pass_the_gate() {
    let scratch = Scratch::new();
    record_plain(&scratch, "a.rocsys", &[("solve", 100)]);
    record(&scratch, "b.rocsys", Origin::default(), &[("solve", 1)], Exit::Signal(11));
    let line = "diff --base a.rocsys --new b.rocsys";
    trace_command(&scratch, line).succeeds().stderr_has("ended by a signal");
    let gate = trace_command(&scratch, line).arg("--fail-above=5").run();
    gate.exited_with(2).stderr_has("could hide a regression");
}

#[test]
fn a_run_that_is_incomplete_or_failed_does_not_pass_the_gate() {
    let scratch = Scratch::new();
    record_plain(&scratch, "good.rocsys", &[("solve", 100)]);
    record(&scratch, "failed.rocsys", Origin::default(), &[("solve", 1)], Exit::Code(1));
    let file = File::create(scratch.path("untraced.rocsys")).unwrap();
    let mut recorder = Recorder::new(file, Origin::default()).unwrap();
    recorder.untraced(UntracedProcess { pid: 7, name: "worker".into(), cause: "static".into() });
    recorder.finish(Some(Exit::Code(0))).unwrap();
    assert_eq!(summary_json(&scratch, "untraced.rocsys")["trust"]["complete"], false);
    for (run, reason) in [("untraced", "worker (pid 7)"), ("failed", "exit status was")] {
        let line = format!("diff --base good.rocsys --new {run}.rocsys");
        trace_command(&scratch, &line).succeeds().stderr_has(reason);
        let gate = trace_command(&scratch, &line).arg("--fail-above=5").run();
        gate.exited_with(2).stderr_has(reason).stderr_has("could hide a regression");
    }
}

#[test]
fn a_run_that_is_still_going_is_called_so() {
    let scratch = Scratch::new();
    let (input, writer) = std::io::pipe().unwrap();
    let mut run = scratch.traced("sh").args(["-c", "echo started; cat"]).stdin(input).spawn();
    run.wait_for_output("started");
    let text = trace_command(&scratch, "summary out").succeeds().stdout_has("is still going");
    assert!(!text.stdout.contains("cut short"), "{text}");
    let trust = summary_json(&scratch, "out")["trust"].take();
    assert_eq!(
        ["in_progress", "cut_short", "complete"].map(|key| &trust[key]),
        [true, false, false]
    );
    std::fs::copy(scratch.recording(), scratch.path("copy.rocsys")).unwrap();
    trace_command(&scratch, "summary copy.rocsys").succeeds().stdout_has("cut short");
    drop(writer);
    run.wait().exited_with(0);
    assert_eq!(summary_json(&scratch, "out")["trust"]["complete"], true);
}

#[test]
fn a_closed_pipe_is_no_error_and_keeps_the_verdict() {
    let scratch = Scratch::new();
    record_plain(&scratch, "a.rocsys", &[("solve", 100)]);
    record_plain(&scratch, "b.rocsys", &[("solve", 200)]);
    for (line, status) in [
        ("summary a.rocsys", 0),
        ("summary a.rocsys --json", 0),
        ("summary a.rocsys --csv", 0),
        ("summary a.rocsys --folded", 0),
        ("diff --base a.rocsys --new b.rocsys --fail-above 5", 1),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = trace_command(&scratch, line).into_std().stdout(closed).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(status), &[][..]), "{line}");
    }
}

#[test]
fn a_missing_segment_is_nobodys_self_time_and_makes_totals_partial() {
    let scratch = Scratch::new();
    let mut bytes =
        std::fs::read(repo_path("tests/run/recordings/format-2-segments.rocsys")).unwrap();
    let at = bytes.windows(6).position(|text| text == b"second").unwrap();
    bytes[at] = 0;
    scratch.write("damaged.rocsys", &bytes);
    let summary = summary_json(&scratch, "damaged.rocsys");
    let outer = named(&summary["regions"], "outer");
    // Each of its three segments has 900 ns of steps, and 100 ns lie before and after each.
    assert_eq!((&outer["total_ns"], &outer["self_ns"]), (&3100.into(), &200.into()));
    assert_eq!(
        (&outer["accuracy"], &summary["trust"]["complete"]),
        (&"partial".into(), &false.into())
    );
    let export = trace_command(&scratch, "export damaged.rocsys --range third:1 -o part.json");
    export.run().exited_with(2).stderr_has("its ranges cannot be counted");
}
