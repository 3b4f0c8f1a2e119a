use super::block;
use crate::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::{collections::BTreeMap, fs, io};
use tempfile::NamedTempFile;

/// Collects slices by id, and checks the promises that `Sink` makes.
#[derive(Default)]
struct Checked {
    open: BTreeMap<ThreadId, Vec<SliceId>>,
    begun: usize,
    slices: BTreeMap<SliceId, (String, Nanos, Nanos, bool, Ending)>,
}

impl Sink for Checked {
    fn wants_args(&self, _: SliceKind) -> bool {
        false
    }

    fn wants_gpu_work(&self) -> bool {
        false
    }

    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        self.begun += 1;
        if !slice.on_lane {
            self.open.entry(slice.thread).or_default().push(slice.id);
        }
        Ok(())
    }

    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        if !slice.on_lane {
            assert_eq!(self.open.get_mut(&slice.thread).unwrap().pop(), Some(slice.id));
        }
        assert!(end >= slice.begin);
        let row = (slice.name.to_string(), slice.begin, end, slice.on_lane, ending);
        assert!(self.slices.insert(slice.id, row).is_none());
        Ok(())
    }
}

fn record(write: impl FnOnce(&mut Recorder, [ThreadId; 2])) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let mut recorder = Recorder::new(file.reopen().unwrap(), Origin::default()).unwrap();
    let process = recorder.add_process(&Process::default());
    let threads =
        [0, 1].map(|number| recorder.add_thread(&Thread { process, number, ..Thread::default() }));
    write(&mut recorder, threads);
    recorder.finish(Some(Exit::Code(0))).unwrap();
    file
}

fn replay(file: &NamedTempFile) -> Result<(Recording, Checked), RecordingError> {
    let recording = Recording::open(file)?;
    let mut sink = Checked::default();
    recording.replay(&mut sink)?;
    assert_eq!(sink.begun, sink.slices.len());
    Ok((recording, sink))
}

/// Each step begins a slice or ends any open one. Gives the true spans.
fn play(steps: &[(u8, u8)]) -> (NamedTempFile, BTreeMap<SliceId, (Nanos, Nanos)>) {
    let mut spans = BTreeMap::new();
    let file = record(|recorder, threads| {
        let mut open = Vec::new();
        let closing = std::iter::repeat_n(&(255, 0), steps.len());
        for (&(action, choice), time) in steps.iter().chain(closing).zip(1..) {
            if action < 128 {
                let kinds = [SliceKind::Function, SliceKind::PushedRange, SliceKind::StartedRange];
                let (thread, kind) = (threads[choice as usize % 2], kinds[action as usize % 3]);
                let slice = recorder.begin(thread, time, kind, format!("n{choice}").as_str());
                open.push((thread, slice, time));
            } else if !open.is_empty() {
                let (thread, slice, begin) = open.remove(choice as usize % open.len());
                recorder.end(thread, slice, time, Ending::Normal);
                spans.insert(slice, (begin, time));
            }
            if choice % 8 == 0 {
                recorder.flush();
            }
        }
    });
    (file, spans)
}

#[test]
fn only_the_slice_with_the_weaker_claim_leaves_the_thread() {
    let file = record(|recorder, [main, _]| {
        let wrapper = recorder.begin(main, 1, SliceKind::Function, "wrapper");
        let range = recorder.begin(main, 2, SliceKind::PushedRange, "range");
        recorder.end(main, wrapper, 3, Ending::Normal);
        let nested = recorder.begin(main, 4, SliceKind::StartedRange, "nested");
        recorder.end(main, nested, 5, Ending::Normal);
        let late = recorder.begin(main, 6, SliceKind::StartedRange, "late");
        recorder.end(main, range, 7, Ending::Normal);
        recorder.end(main, late, 8, Ending::Normal);
        let handed = recorder.begin(main, 9, SliceKind::StartedRange, "handed");
        recorder.end_elsewhere(main, handed, 10);
    });
    let (recording, sink) = replay(&file).unwrap();
    let on_lanes: Vec<_> = sink.slices.values().filter(|it| it.3).map(|it| &*it.0).collect();
    assert_eq!(on_lanes, ["wrapper", "late", "handed"]);
    assert_eq!(recording.run().trust.events_recorded, 10);
    assert!(recording.run().trust.remarks().is_empty());
}

#[test]
fn names_stay_right_when_the_table_is_forgotten() {
    let label = Label::new("label");
    let file = record(|recorder, [main, _]| {
        let outer = recorder.begin(main, 0, SliceKind::Function, &label);
        for n in 0..300_000 {
            recorder.instant(main, n, SliceKind::Mark, n.to_string().as_str(), &[]);
        }
        recorder.instant(main, 0, SliceKind::Mark, &label, &[]);
        recorder.end(main, outer, 0, Ending::Normal);
    });
    let names: Vec<_> = replay(&file).unwrap().1.slices.into_values().map(|it| it.0).collect();
    assert_eq!([&names[0], &names[300_001]], ["label"; 2]);
    assert!(names[1..=300_000].iter().zip(0..).all(|(name, n)| *name == n.to_string()));
}

#[test]
fn other_files_and_versions_are_named_as_such() {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, "not a recording at all").unwrap();
    assert!(matches!(replay(&file), Err(RecordingError::NotARecording { .. })));
    fs::write(&file, [&block::MAGIC[..], &[9, 0, 0, 0]].concat()).unwrap();
    assert!(matches!(replay(&file), Err(RecordingError::TooNew { version: 9, .. })));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_order_of_ends_keeps_every_span(steps: Vec<(u8, u8)>) {
        let (file, spans) = play(&steps);
        let read = replay(&file).unwrap().1.slices.into_iter().map(|(id, it)| (id, (it.1, it.2)));
        prop_assert_eq!(read.collect::<BTreeMap<_, _>>(), spans);
    }

    #[test]
    fn arguments_and_gpu_work_of_any_length_can_be_passed_over(numbers: [(u64, u8); 3]) {
        let numbers @ [a, b, c] = numbers.map(|(bits, cut)| bits >> (cut % 64));
        let (grid, name) = (Extent(numbers), "call");
        let file = record(|recorder, [thread, _]| {
            let values = [Value::Signed(a as i64), Value::Pointer(b), Value::Extent(grid), Value::Text("text")];
            let args = values.map(|value| Arg { name, value });
            let call = recorder.begin_with_args(thread, 1, SliceKind::HipCall, name, b, &args);
            let resources = crate::KernelResources { scratch_bytes: a as u32, ..Default::default() };
            let resources = (b % 2 == 0).then_some(resources);
            let shape = KernelShape { grid, workgroup: grid, shared_bytes: c, resources };
            let launches = [None, Some(Launch { thread, call, begin: 1, ordinal: 0 })];
            let operations = [
                Operation::Kernel { symbol: name, shape: None },
                Operation::Kernel { symbol: name, shape: Some(shape) },
                Operation::Copy { direction: Direction::Unknown, bytes: a, source: b, destination: c },
                Operation::Fill { bytes: a },
            ];
            for (operation, launch) in operations.into_iter().zip(launches.into_iter().cycle()) {
                let (process, device, stream, begin) = Default::default();
                let (queue, correlation, end) = (a, b, 9);
                recorder.gpu_work(&GpuWork {
                    process, name, operation, device, queue, stream, begin, end, correlation, launch,
                });
            }
            recorder.end(thread, call, 7, Ending::Normal);
        });
        let slices: Vec<_> = replay(&file).unwrap().1.slices.into_values().collect();
        prop_assert_eq!(slices, [(name.to_owned(), 1, 7, false, Ending::Normal)]);
    }

    #[test]
    fn a_cut_or_flipped_file_gives_what_is_whole(steps: Vec<(u8, u8)>, at: prop::sample::Index, cut: bool) {
        let (file, spans) = play(&steps);
        let mut bytes = fs::read(&file).unwrap();
        let at = at.index(bytes.len());
        if cut { bytes.truncate(at) } else { bytes[at] ^= 0x10 }
        fs::write(&file, bytes).unwrap();
        match replay(&file) {
            Err(_) => prop_assert!(at < 400, "only the first block is needed"),
            Ok((recording, sink)) => {
                let trust = &recording.run().trust;
                prop_assert!(trust.cut_short);
                let unfinished = sink.slices.values().filter(|it| it.4 == Ending::Unfinished);
                prop_assert_eq!(trust.count(Incident::RangesUnfinished), unfinished.count() as u64);
                for (id, (_, begin, end, _, ending)) in sink.slices {
                    prop_assert_eq!(begin, spans[&id].0);
                    prop_assert!(ending == Ending::Unfinished || end == spans[&id].1);
                }
            }
        }
    }

    #[test]
    fn nonsense_with_a_right_checksum_never_panics(
        steps: Vec<(u8, u8)>,
        nonsense in prop::collection::vec(prop_oneof![0..8u8, any::<u8>()], 0..80),
    ) {
        let (file, _) = play(&steps);
        let mut bytes = fs::read(&file).unwrap();
        block::append(&mut bytes, block::EVENTS, &[&[0; 11], &nonsense]);
        fs::write(&file, bytes).unwrap();
        let result = replay(&file).map(|_| ());
        let is_clear = matches!(result, Ok(()) | Err(RecordingError::Damaged { .. }));
        prop_assert!(is_clear);
    }
}
