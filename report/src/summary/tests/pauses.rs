//! Time that was not recorded is neither busy nor idle.

use super::*;
use rocsys_trace_schema::{EventTypeId, ProcessId, Unrecorded};

fn pause(run: &mut MadeUp, tid: Option<u32>, length: u64) {
    let (begin, end) = (run.now * US, (run.now + length) * US);
    run.recorder.unrecorded(Unrecorded { process: ProcessId(0), tid, begin, end });
    run.now += length;
}

/// Launches a kernel of 1 ms that starts at once, and waits for it.
fn step(run: &mut MadeUp) {
    let launch = run.call("hipLaunchKernel", 0);
    run.kernel("k", launch, run.now, run.now + 1000);
    run.now += 1000;
}

/// Busy, idle and unrecorded microseconds, which the causes must agree with.
fn times(run: MadeUp) -> [u64; 3] {
    let summary = summarise(run.finish());
    let gpu = &summary.reports.gpus.gpus[0];
    assert_eq!(gpu.idle_by.iter().map(|cause| cause.ns).sum::<u64>(), gpu.idle_ns);
    [gpu.busy_ns, gpu.idle_ns, gpu.unrecorded_ns].map(|time| time / US)
}

#[test]
fn idle_time_on_either_side_of_a_pause_still_counts() {
    // Thread 100 launches the work, and thread 7 does not.
    for (tid, expected) in
        [(None, [2000, 500, 9000]), (Some(100), [2000, 500, 9000]), (Some(7), [2000, 9500, 0])]
    {
        let mut run = MadeUp::new();
        step(&mut run);
        run.spend("log", 200);
        pause(&mut run, tid, 9000);
        run.spend("load", 300);
        step(&mut run);
        assert_eq!(times(run), expected);
    }
}

#[test]
fn work_that_was_launched_in_a_pause_can_run_after_it() {
    let queued = |run: &mut MadeUp| {
        let launch = run.call("hipLaunchKernel", 0);
        run.kernel("k", launch, 50_000, 51_000);
    };
    let awaited = |run: &mut MadeUp| {
        run.call("hipDeviceSynchronize", 50_000 - run.now);
        step(run);
    };
    for resume in [queued, awaited] {
        let mut run = MadeUp::new();
        let launch = run.call("hipLaunchKernel", 1);
        run.kernel("k", launch, 0, 1000);
        pause(&mut run, None, 100);
        resume(&mut run);
        assert_eq!(times(run), [2000, 0, 49_000]);
    }
}

#[test]
fn a_recording_that_begins_in_the_middle_has_no_start_up() {
    let mut run = MadeUp::new();
    pause(&mut run, None, 1000);
    step(&mut run);
    run.spend("checkpoint", 100_000);
    (0..30).for_each(|_| step(&mut run));
    assert_eq!(causes(&summarise(run.finish())), ["slow_host"]);
}

#[test]
fn a_paused_program_is_not_taken_for_a_hung_one() {
    let mut run = MadeUp::new();
    let all = run.begin(EventTypeId::PUSHED_RANGE, "train");
    pause(&mut run, None, 5_000_000);
    run.recorder.end(run.thread, all, run.now * US, rocsys_trace_schema::Ending::Unfinished);
    let summary = summarise(run.finish_with(Exit::Signal(2)));
    assert_eq!(findings(&summary)[0].text, "The program was ended by SIGINT while inside `train`.");
}

#[test]
fn the_summary_says_for_how_long_a_whole_process_was_not_recorded() {
    let mut run = MadeUp::new();
    run.spend("load", 1000);
    // A stop from outside, and a pause of the program's that overlaps it.
    pause(&mut run, None, 4000);
    run.now -= 1000;
    pause(&mut run, None, 3000);
    pause(&mut run, Some(100), 2000);
    run.spend("solve", 1000);
    let text = summarise(run.finish()).screen(Style::PLAIN);
    assert!(
        text.contains("Recording was stopped or paused for 6.00 ms (60.0% of the run)."),
        "{text}"
    );

    let mut filtered = MadeUp::new();
    let (process, end) = (ProcessId(0), Nanos::MAX);
    filtered.recorder.unrecorded(Unrecorded { process, tid: None, begin: 0, end });
    step(&mut filtered);
    assert!(!summarise(filtered.finish()).screen(Style::PLAIN).contains("Stopped"));
}
