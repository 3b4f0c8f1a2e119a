//! `export` makes every output of a run, laid out as it was recorded or as flags choose.

use crate::{trace_command, visible};
use rocsys_test_support::{Scratch, need, query, repo_path};
use rocsys_trace_schema::{Ending, EventTypeId, Origin, Process, Recorder, Thread};
use std::fs::{self, File};

/// A recording of version 1 with HIP calls, GPU work and samples.
fn released_recording() -> Scratch {
    let scratch = Scratch::new();
    let bytes = fs::read(repo_path("tests/run/recordings/format-1.rocsys")).unwrap();
    scratch.write("out/recording.rocsys", bytes);
    scratch
}

/// Two ranks that each have `inner` inside `outer`, recorded with this setting on.
fn record_job(setting: &str) -> Scratch {
    let scratch = Scratch::new();
    for rank in 0..2 {
        let file = File::create(scratch.write(format!("out/recording-{rank}.rocsys"), "")).unwrap();
        let settings = [(setting.to_owned(), "true".to_owned())].into();
        let origin =
            Origin { rank: Some(rank), rank_count: Some(2), settings, ..Origin::default() };
        let mut recorder = Recorder::new(file, origin).unwrap();
        let process = recorder.add_process(&Process { pid: 7, ..Process::default() });
        let thread = recorder.add_thread(&Thread { process, tid: 7, ..Thread::default() });
        let outer = recorder.begin(thread, 10, EventTypeId::PUSHED_RANGE, "outer");
        let inner = recorder.begin(thread, 20, EventTypeId::PUSHED_RANGE, "inner");
        recorder.end(thread, inner, 30, Ending::Normal);
        recorder.end(thread, outer, 40, Ending::Normal);
        recorder.finish(None).unwrap();
    }
    scratch
}

fn file_names(scratch: &Scratch, directory: &str) -> String {
    let paths = visible(scratch.path(directory));
    let names = paths.iter().map(|path| path.file_name().unwrap().to_str().unwrap());
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn export_gives_the_files_that_the_run_wrote() {
    let scratch = Scratch::new();
    let flags =
        "--flat-profile --chrome-trace --perfetto-annotations=off --tree-output=off -- true";
    scratch.launcher("rocsys-run").args(flags.split(' ')).succeeds();
    for output in
        ["--format profile -o new", "--format METADATA -o new", "-o new/chrome-trace.json"]
    {
        trace_command(&scratch, &format!("export out {output}")).succeeds();
    }
    let names = file_names(&scratch, "new");
    assert_eq!(names, "chrome-trace.json metadata.json wall_clock.json wall_clock.txt");
    for name in names.split(' ') {
        assert_eq!(scratch.read(format!("new/{name}")), scratch.read(format!("out/{name}")));
    }
}

#[test]
fn flags_choose_the_tracks_and_annotations_of_a_trace() {
    let scratch = released_recording();
    let counts = "select sum(category = 'rocm_hip_stream'), \
        sum(category in ('rocm_kernel_dispatch', 'rocm_memory_copy')), \
        count(extract_arg(arg_set_id, 'debug.queue')) from slice";
    let shown = |flags: &str| {
        trace_command(&scratch, &format!("export {flags}out -o all.pftrace")).succeeds();
        let [counts] = query(scratch.path("all.pftrace"), [counts])?;
        Some(
            counts.lines().remove(0).split('|').map(|it| it.parse().unwrap()).collect::<Vec<u32>>(),
        )
    };
    let as_recorded = need!(shown(""));
    assert!(as_recorded[0] > 0, "{as_recorded:?}");
    assert_eq!([as_recorded[0] + as_recorded[1], as_recorded[2]], [29, 29]);
    assert_eq!(need!(shown("--annotations off --group-by-queue ")), [0, 29, 0]);
}

#[test]
fn each_rank_has_its_profiles_as_recorded_unless_a_flag_says_otherwise() {
    let scratch = record_job("FLAT_PROFILE");
    trace_command(&scratch, "export out --format profile -o all").succeeds();
    assert_eq!(
        file_names(&scratch, "all"),
        "wall_clock-0.json wall_clock-0.txt wall_clock-1.json wall_clock-1.txt"
    );
    assert!(scratch.read("all/wall_clock-1.txt").contains("|1|0>>> inner"));
    let line = "export out --format profile --rank 1 --flat-profile=off -o tree.txt";
    trace_command(&scratch, line).succeeds();
    assert!(scratch.read("tree.txt").contains("|1|0>>> |_inner"));
}

#[test]
fn a_single_file_holds_one_metric() {
    let scratch = released_recording();
    let metrics = |flags: &str| {
        let line = format!("export out --format profile {flags}-o one.json");
        let outcome = trace_command(&scratch, &line).succeeds();
        let text = scratch.read("one.json");
        (["\"wall_clock\"", "\"sampling_percent\""].map(|name| text.contains(name)), outcome)
    };
    let (found, outcome) = metrics("");
    assert_eq!(found, [true, false]);
    outcome.stderr_has("--metric gives sampling_wall_clock, sampling_cpu_clock, sampling_percent");
    assert_eq!(metrics("--metric sampling_percent ").0, [false, true]);
}

#[test]
fn flags_that_would_have_no_effect_are_refused_and_leave_no_file() {
    let scratch = record_job("TRACE");
    for (line, cause) in [
        ("--flat-profile -o x", "--flat-profile does not apply to the format perfetto"),
        ("--group-by-queue -o x.db", "--group-by-queue does not apply to the format rocpd"),
        ("--annotations maybe -o x", "give on or off"),
        ("--metric wall_clock -o x", "--metric needs --format profile"),
        ("--format profile --metric heat -o x", "\"heat\" is not one of wall_clock"),
        ("--format profile --range outer -o x", "covers the whole run"),
        ("--format profile -o x.txt", "each rank gets its own file"),
        ("--format profile -o out/recording-0.rocsys", "is not a directory"),
        ("--format metadata --rank 2 -o x", "--rank matches nothing"),
        ("--format metadata --rank 0 -o x.txt", "metadata is JSON"),
    ] {
        let export = trace_command(&scratch, &format!("export out {line}"));
        export.run().exited_with(2).stderr_has(cause);
    }
    assert_eq!(file_names(&scratch, ""), "out");
}
