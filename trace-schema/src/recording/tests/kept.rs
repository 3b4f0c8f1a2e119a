//! Recordings that drop their past, snapshots, and what is worked out as events pass.

use super::*;
use std::{fs, ops::Range, path::PathBuf};
use tempfile::TempDir;

const MS: Nanos = 1_000_000;

struct Flight {
    directory: TempDir,
    recorder: Recorder,
    thread: ThreadId,
    now: Nanos,
}

impl Flight {
    fn new(keep: Option<Keep>, rules: &[(&str, Option<Nanos>, Option<f64>)]) -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("recording.rocsys");
        let file = fs::File::create(&path).unwrap();
        let storage = Storage { path, keep, reserve_percent: 0.0, when_stopped: |_, _| {} };
        let mut recorder = Recorder::create(file, Origin::default(), storage).unwrap();
        let rules = rules.iter().map(|&(name, limit_ns, factor)| SlowRule {
            name: name.into(),
            limit_ns,
            factor,
        });
        recorder.watch(rules.collect());
        let process = recorder.add_process(&Process { pid: 1, ..Process::default() });
        let thread = recorder.add_thread(&Thread { process, tid: 1, ..Thread::default() });
        Self { directory, recorder, thread, now: 0 }
    }

    fn slice(&mut self, event_type: EventTypeId, name: &str, ns: Nanos) {
        let slice = self.recorder.begin(self.thread, self.now, event_type, name);
        self.now += ns;
        self.recorder.end(self.thread, slice, self.now, Ending::Normal);
    }

    fn pass(&mut self) {
        self.recorder.flush();
        self.recorder.maintain(self.now, None);
    }

    fn snapshot(&mut self, window: Range<Nanos>) -> PathBuf {
        let path = self.directory.path().join("snapshot.rocsys");
        let (snapshot, exit, whole_run, untraced) = Default::default();
        let (start, end) = (window.start, Some(window.end));
        let plan =
            SnapshotPlan { path: path.clone(), snapshot, start, end, exit, whole_run, untraced };
        self.recorder.write_snapshot(plan, self.now, Box::new(|_| {}));
        self.recorder.wait_for_snapshots();
        path
    }

    fn slow(&mut self) -> Vec<(u64, Nanos)> {
        self.recorder.take_slow().0.iter().map(|it| (it.index, it.ns())).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, ..seeded() })]
    #[test]
    fn a_snapshot_has_exactly_what_overlaps_its_window(
        steps in prop::collection::vec(any::<(u8, u8)>(), 1..200),
        (start, length) in (0..200u64, 0..200u64),
        keep in prop::option::of(Just(Keep::Time(40))),
    ) {
        const TYPES: [EventTypeId; 3] = [EventTypeId::FUNCTION, EventTypeId::PUSHED_RANGE, EventTypeId::STARTED_RANGE];
        let (mut flight, mut open, mut spans) = (Flight::new(keep, &[]), Vec::new(), Spans::new());
        for &(action, choice) in &steps {
            flight.now += 1;
            let (now, thread) = (flight.now, flight.thread);
            if action < 140 {
                let name = format!("at {now}");
                open.push((flight.recorder.begin(thread, now, TYPES[action as usize % 3], name.as_str()), name.clone()));
                spans.insert(name, (now, Nanos::MAX));
            } else if !open.is_empty() {
                let (slice, name) = open.remove(choice as usize % open.len());
                flight.recorder.end(thread, slice, now, Ending::Normal);
                let span = spans.get_mut(&name).unwrap();
                span.1 = now;
                let launch = Link { thread, slice, begin: span.0, ordinal: 0 };
                flight.recorder.gpu_work(&kernel(ProcessId(0), now, Some(launch)));
            }
            flight.pass();
        }
        let end = (start + length).min(flight.now);
        let (run, events) = replay_opened(Recording::open(flight.snapshot(start.min(end)..end)).unwrap()).unwrap();
        prop_assume!(run.origin.start < end);
        let start = run.origin.start;
        prop_assert!(!run.trust.has_loss(), "{:?}", run.trust);
        // An event at the very moment at which a part ends can be in either.
        spans.retain(|_, span| span.0 <= end && span.1 > start);
        spans.values_mut().for_each(|span| *span = (span.0.max(start), span.1.min(end)));
        let found = events.slices.iter().map(|it| (it.slice.name.to_string(), (it.slice.begin, it.end)));
        prop_assert_eq!(Spans::from_iter(found), spans);
        prop_assert_eq!(run.totals.slices(), events.slices.len() as u64);
        prop_assert!(events.work.iter().all(|it| start <= it.begin && it.end <= end));
    }
}

#[test]
fn the_disk_and_the_tables_stay_flat_and_the_totals_exact() {
    let mut flight = Flight::new(Some(Keep::Bytes(100_000)), &[]);
    let mut first = None;
    for round in 0..3000 {
        let mut facts = Process { pid: 2 + round, start: flight.now, ..Process::default() };
        let process = flight.recorder.add_process(&facts);
        let thread = flight.recorder.add_thread(&Thread { process, ..Thread::default() });
        flight.recorder.instant(thread, flight.now, EventTypeId::MARK, "child");
        flight.recorder.gpu_work(&kernel(process, flight.now, None));
        flight.slice(EventTypeId::PUSHED_RANGE, "step", 10 + Nanos::from(round % 2));
        facts.end = Some(flight.now);
        flight.recorder.update_process(process, &facts);
        first.get_or_insert((process, thread));
        flight.pass();
    }
    let (process, thread) = first.unwrap();
    assert!(!flight.recorder.has_process(process) && !flight.recorder.has_thread(thread));
    flight.recorder.finish(None).unwrap();
    let path = flight.directory.path().join("recording.rocsys");
    assert!(fs::metadata(&path).unwrap().len() < 200_000);
    let (run, _) = replay_opened(Recording::open(path).unwrap()).unwrap();
    assert!(!run.trust.has_loss() && run.window_offset > 0 && run.processes.len() < 300);
    let whole = run.whole_run.unwrap();
    let totals =
        Vec::from_iter(whole.totals.iter().map(|it| (&*it.name, it.sums.count, it.sums.total_ns)));
    assert_eq!(totals, [("kernel", 3000, 3000), ("child", 3000, 3000), ("step", 3000, 31_500)]);
    let times = &whole.steps[0].times;
    assert_eq!((times.percentile(50), times.percentile(99)), (10, 11));
    assert!(times.stretches.len() <= 512);
    assert_eq!(times.stretches.iter().map(|it| it.total_ns).sum::<Nanos>(), 31_500);
}

#[test]
fn late_gpu_work_that_fills_the_size_limit_does_not_push_out_every_event() {
    let mut flight = Flight::new(Some(Keep::Bytes(100_000)), &[]);
    for _ in 0..3 {
        let launched = flight.now;
        (0..10_000).for_each(|_| flight.slice(EventTypeId::PUSHED_RANGE, "launch", 10));
        flight.pass();
        flight.now += MS;
        for number in 0..1000 {
            let (name, work) =
                (format!("{number:400}"), kernel(ProcessId(0), launched + 1 + number, None));
            let operation = Operation::Kernel { symbol: &*name, shape: None };
            flight.recorder.gpu_work(&GpuWork { name: &*name, operation, ..work });
        }
        flight.pass();
    }
    flight.recorder.finish(None).unwrap();
    let path = flight.directory.path().join("recording.rocsys");
    let (_, events) = replay_opened(Recording::open(path).unwrap()).unwrap();
    assert_eq!((events.slices.len(), events.work.len()), (10_000, 1000));
}

#[test]
fn a_snapshot_that_lacks_its_first_or_last_blocks_says_so() {
    let mut flight = Flight::new(Some(Keep::Time(100)), &[]);
    for _ in 0..100 {
        flight.slice(EventTypeId::PUSHED_RANGE, "step", 10);
        flight.pass();
    }
    let path = flight.snapshot(900..1000);
    let bytes = fs::read(&path).unwrap();
    let blocks = Vec::from_iter(memchr::memmem::find_iter(&bytes, b"\x89blk"));
    let (second, last) = (blocks[1], blocks[blocks.len() - 1]);
    for damaged in [[&bytes[..second], &bytes[blocks[2]..]].concat(), bytes[..last - 1].to_vec()] {
        fs::write(&path, damaged).unwrap();
        assert_eq!(Recording::open(&path).unwrap().run().trust.count(Incident::SegmentsMissing), 1);
    }
}

#[test]
fn the_windows_of_ranks_are_made_to_begin_together() {
    let mut flights = [(); 2].map(|()| Flight::new(None, &[]));
    for flight in &mut flights {
        (0..100).for_each(|_| flight.slice(EventTypeId::PUSHED_RANGE, "step", 10));
    }
    for (later, expected) in [(605, [(605, 40), (605, 40)]), (900, [(500, 50), (900, 10)])] {
        let paths = [flights[0].snapshot(500..1000), flights[1].snapshot(later..1000)];
        let mut recordings = paths.map(|path| Recording::open(path).unwrap());
        Recording::align_windows(&mut recordings).unwrap();
        let found = recordings
            .map(|it| (it.run().window_offset, replay_opened(it).unwrap().1.slices.len()));
        assert_eq!(found, expected);
    }
}

#[test]
fn steps_that_tracing_or_a_pause_made_long_are_not_slow() {
    let mut flight = Flight::new(None, &[("step", None, Some(1.5))]);
    let update = flight.recorder.declare(EventType::new("range", "torch", Roles::ENDS_STEP));
    let operator = flight.recorder.declare(EventType::new("operator", "torch", Roles::SAMPLED));
    for step in 1..=40 {
        flight.now += 9 * MS;
        match step {
            20 => flight.slice(operator, "aten::mm", 9 * MS),
            25 => {
                flight.now += 50 * MS;
                flight.recorder.delayed(flight.thread, flight.now, 50 * MS);
            }
            30 => {
                flight.now += 50 * MS;
                flight.recorder.resumed(ProcessId(0), flight.now);
            }
            35 => flight.now += 9 * MS,
            _ => {}
        }
        flight.slice(update, "Optimizer.step", MS);
    }
    assert_eq!(flight.slow(), [(35, 19 * MS)]);
    assert_eq!(flight.recorder.steps()[0].count, 40);
}

#[test]
fn a_loop_of_several_ranges_has_steps_from_one_turn_to_the_next() {
    let mut flight = Flight::new(None, &[("step", Some(50 * MS), None), ("absent", Some(1), None)]);
    for step in 1..=40 {
        flight.slice(EventTypeId::PUSHED_RANGE, "load", 4 * MS);
        flight.slice(EventTypeId::PUSHED_RANGE, "solve", 6 * MS);
        flight.now += if step == 30 { 50 * MS } else { 0 };
    }
    assert_eq!(flight.slow(), [(30, 60 * MS)]);
    assert_eq!(flight.recorder.unmatched_rules(), ["absent"]);
}
