//! Processes that one thread of the collector cannot keep up with. Short rings make sure of that.

use crate::{
    Recorded, child,
    flight::{named, summary},
    program,
};
use rocsys_test_support::{Cmd, Scratch, binary, need, query, tool};
use rocsys_trace_schema::{Ending, Nanos, Recording, Sink, Slice, ThreadId};
use rustix::thread::sched_getaffinity;
use std::{collections::BTreeMap, fs, io, thread};

const COUNTS: [(&str, u64); 3] = [("handed", 240), ("in thread", 24_000), ("stall", 1)];
const NUMBERED: u64 = 288_000;
const EVENTS: u64 = 2 * (NUMBERED + 24_000 + 240 + 1);

/// Runs the program's case `wait`, and gives how many threads the collector added for draining.
fn added_threads(scratch: &Scratch, command: Cmd) -> usize {
    _ = fs::remove_file(scratch.path("go"));
    let mut running = command.spawn();
    running.wait_for_output("done");
    let collector = child(&running, "rocsys-collect").as_raw_nonzero();
    let tasks = fs::read_dir(format!("/proc/{collector}/task")).unwrap();
    let names = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
    let count = names.filter(|name| name == "rocsys-drain\n").count();
    scratch.write("go", "");
    running.wait().exited_with(0);
    count
}

fn run_crowd(scratch: &Scratch, flags: &str) -> Option<()> {
    let launcher = scratch.launcher("rocsys-run").arg("--ring-size-kb=64");
    let command = launcher.args(flags.split_whitespace()).arg("--").arg(program("crowd")?);
    let (added, cores) = (
        added_threads(scratch, command.arg("wait")),
        thread::available_parallelism().unwrap().get(),
    );
    assert!(added < cores && (added > 0 || cores == 1), "{added} on {cores} cores");
    Some(())
}

/// Checks that the numbered ranges of each thread follow one another, in number and in time.
#[derive(Default)]
struct InOrder {
    last: BTreeMap<ThreadId, (u64, Nanos)>,
    count: u64,
}

impl InOrder {
    fn count(recording: &Recording) -> u64 {
        let mut sink = Self::default();
        recording.replay(&mut sink).unwrap();
        sink.count
    }
}

impl Sink for InOrder {
    fn end(&mut self, slice: &Slice, end: Nanos, _: Ending) -> io::Result<()> {
        let Ok(number) = slice.name.parse() else { return Ok(()) };
        if let Some((last, last_end)) = self.last.insert(slice.thread, (number, end)) {
            assert!(number == (last + 1) % 97 && slice.begin >= last_end, "{slice:?} after {last}");
        }
        self.count += 1;
        Ok(())
    }
}

#[test]
fn every_event_is_there_and_in_order_with_threads_an_exec_and_samples() {
    let scratch = Scratch::new();
    need!(run_crowd(&scratch, "-S --sampling-mode timer --sampling-stack-size-kb 4"));
    let recorded = Recorded::of(&scratch);
    let run = &recorded.run;
    assert_eq!(COUNTS.map(|(name, _)| (name, recorded.count(name))), COUNTS);
    assert_eq!((run.trust.events_recorded, run.processes.len()), (EVENTS, 8));
    assert_eq!(InOrder::count(&Recording::open(scratch.recording()).unwrap()), NUMBERED);
    assert!(run.totals.samples > 0);
    let [numbered, helpers] = need!(query(
        scratch.trace(),
        [
            "select count(*) from slice where name glob '[0-9]*' and category = 'rocm_marker_api'",
            "select count(distinct track_id) from slice where name = 'in thread'",
        ]
    ));
    assert_eq!((numbered.int(), helpers.int()), (NUMBERED as i64, 240));
}

#[test]
fn totals_and_a_snapshot_are_right_while_the_past_is_dropped() {
    let scratch = Scratch::new();
    need!(run_crowd(&scratch, "--keep 1MB --snapshot-if-slow stall:25ms --snapshot-after 0.1"));
    let run = summary(&scratch, "out");
    let totals = &run["whole_run"]["totals"];
    let count = |name| named(totals, name)["count"].as_u64().unwrap();
    assert_eq!(COUNTS.map(|(name, _)| (name, count(name))), COUNTS);
    assert_eq!(run["whole_run"]["events"], EVENTS);
    assert_eq!(run["trust"]["complete"], true, "{}", run["trust"]);
    assert!(InOrder::count(&Recording::open(scratch.recording()).unwrap()) < NUMBERED);

    let snapshot = summary(&scratch, "out/snapshot-1");
    assert_eq!(snapshot["snapshot"]["slow"]["name"], "stall");
    assert_eq!(named(&snapshot["regions"], "stall")["count"], 1);
    assert_eq!(snapshot["trust"]["complete"], true, "{}", snapshot["trust"]);
    assert!(InOrder::count(&Recording::open(scratch.path("out/snapshot-1.rocsys")).unwrap()) > 0);
}

#[test]
fn no_thread_is_added_on_one_core_or_for_one_busy_process() {
    let scratch = Scratch::new();
    let allowed = sched_getaffinity(None).unwrap();
    let core = (0..).find(|&core| allowed.is_set(core)).unwrap().to_string();
    let pinned = scratch.command(need!(tool("taskset"))).with_plain_names().args(["-c", &core]);
    let flags = ["--ring-size-kb=64", "--trace=false", "--profile=false", "--"];
    let launcher = pinned.arg(binary("rocsys-run")).args(["-o", "out"]).args(flags);
    let crowd = need!(program("crowd"));
    assert_eq!(added_threads(&scratch, launcher.arg(&crowd).arg("wait")), 0);
    assert_eq!(Recorded::of(&scratch).run.trust.events_recorded, EVENTS);

    let script =
        r#"sleep 60 & "$0" second-half; kill $!; echo done; until [ -e go ]; do sleep 0.05; done"#;
    let launcher = scratch.launcher("rocsys-run").args(flags).args(["sh", "-c", script]);
    assert_eq!(added_threads(&scratch, launcher.arg(&crowd)), 0);
}
