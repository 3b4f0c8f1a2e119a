//! Recordings with nothing wrong.

use super::*;
use crate::recording::block;
use std::{fs, sync::mpsc};

#[test]
fn only_the_slice_with_the_lower_priority_leaves_the_thread() {
    let file = record(|recorder, [main, ..]| {
        let wrapper = recorder.begin(main, 1, EventTypeId::FUNCTION, "wrapper");
        let range = recorder.begin(main, 2, EventTypeId::PUSHED_RANGE, "range");
        recorder.end(main, wrapper, 3, Ending::Normal);
        let nested = recorder.begin(main, 4, EventTypeId::STARTED_RANGE, "nested");
        recorder.end(main, nested, 5, Ending::Normal);
        let late = recorder.begin(main, 6, EventTypeId::STARTED_RANGE, "late");
        recorder.end(main, range, 7, Ending::Normal);
        recorder.end(main, late, 8, Ending::Normal);
        let handed = recorder.begin(main, 9, EventTypeId::STARTED_RANGE, "handed");
        recorder.end_elsewhere(main, handed, 10);
    });
    let (run, sink) = replay(&file).unwrap();
    let on_lanes = sink.slices.iter().filter(|it| it.slice.on_lane).map(|it| &*it.slice.name);
    assert_eq!(on_lanes.collect::<Vec<_>>(), ["wrapper", "late", "handed"]);
    assert_eq!(run.trust.events_recorded, 10);
    assert!(run.trust.remarks().is_empty());
}

#[test]
fn names_stay_right_when_there_are_more_than_a_segment_holds() {
    let label = Label::new("label");
    let file = record(|recorder, [main, ..]| {
        let outer = recorder.begin(main, 0, EventTypeId::FUNCTION, &label);
        for n in 0..200_000 {
            recorder.instant(main, n, EventTypeId::MARK, n.to_string().as_str());
        }
        recorder.instant(main, 0, EventTypeId::MARK, &label);
        recorder.end(main, outer, 0, Ending::Normal);
    });
    let sink = replay(&file).unwrap().1;
    let names = sink.names();
    assert_eq!([names[0], names[200_001]], ["label"; 2]);
    assert_eq!(
        [0, 200_001].map(|at| &*sink.slices[at].slice.event_type.kind),
        ["function", "mark"]
    );
    assert!(names[1..=200_000].iter().zip(0..).all(|(name, n)| *name == n.to_string()));
}

#[test]
fn names_that_differ_in_one_byte_or_in_length_stay_apart() {
    let with_a_b_at = |len, at| (0..len).map(|it| if it == at { 'b' } else { 'a' }).collect();
    let names = (1..40).flat_map(|len| (0..=len).map(move |at| with_a_b_at(len, at)));
    let names: Vec<String> = names.clone().chain(names.clone()).chain(names).collect();
    let file = record(|recorder, [main, ..]| {
        names.iter().for_each(|name| recorder.instant(main, 0, EventTypeId::MARK, name.as_str()));
    });
    assert_eq!(replay(&file).unwrap().1.names(), names);
}

#[test]
fn a_declared_type_comes_back_with_its_roles_arguments_results_and_link() {
    let operator = EventType {
        name: "matmul".into(),
        begin_fields: ["shapes", "absent", "scale"]
            .map(|it| Field::new(it, ValueType::List))
            .into(),
        end_fields: vec![Field::new("status", ValueType::Signed)],
        ..EventType::new("operator", "torch", Roles::USER_CODE | Roles::STARTS_LINKS)
    };
    let shapes = Value::List(vec![Value::List(vec![Value::Unsigned(3)]), Value::Text("bf16")]);
    let args = &[Some(shapes), None, Some(Value::Float(0.125))];
    let file = record(|recorder, [_, _, other]| {
        let id = recorder.declare(operator.clone());
        assert_eq!(recorder.declare(operator.clone()), id);
        let slice = recorder.begin_with(other, 5, id, Details { args, ..Details::default() });
        recorder.end_segments();
        recorder.end_with(other, slice, 6, &[Some(Value::Signed(-2))]);
        let link = Some(Link { thread: other, slice, begin: 5, ordinal: 0 });
        recorder.instant_with(
            other,
            9,
            id,
            Details { name: b"backward", link, ..Details::default() },
        );
    });
    let (run, sink) = replay(&file).unwrap();
    let [forward, backward] = [0, 1].map(|at| &sink.slices[at].slice);
    assert_eq!(sink.names(), ["matmul", "backward"]);
    assert_eq!(*forward.event_type, operator);
    let values = forward.args.iter().chain(forward.results());
    let values: Vec<_> = values.map(|arg| format!("{}={}", arg.name, arg.value)).collect();
    assert_eq!(values, ["shapes=[[3],bf16]", "scale=0.125", "status=-2"]);
    assert_eq!(backward.link.as_ref().map(|it| (it.slice, it.begin)), Some((forward.id, 5)));
    assert_eq!((run.totals.probes, run.trust.has_loss()), (2, false));
}

#[test]
fn entries_and_notes_of_a_later_release_are_skipped_and_counted() {
    let file = record(|recorder, [main, ..]| {
        let range = recorder.begin(main, 1, EventTypeId::PUSHED_RANGE, "range");
        recorder.write_unknown(ProcessId(0));
        recorder.end(main, range, 7, Ending::Normal);
    });
    let (run, sink) = replay(&file).unwrap();
    assert_eq!((sink.names(), sink.slices[0].end), (vec!["range"], 7));
    assert_eq!(run.trust.incidents, [(Incident::UnknownEntries, 2)].into());
    assert!(run.trust.has_loss());
    let roles = serde_json::from_str::<Roles>(r#"["api_call", "from_the_future"]"#);
    assert_eq!(roles.unwrap(), Roles::API_CALL);
}

#[test]
fn other_files_and_versions_are_named_as_such() {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, "not a recording at all").unwrap();
    assert!(matches!(replay(&file), Err(RecordingError::NotARecording { .. })));
    fs::write(&file, [&block::MAGIC[..], &[9, 0, 0, 0]].concat()).unwrap();
    assert!(matches!(replay(&file), Err(RecordingError::TooNew { version: 9, .. })));
}

/// A file whose writes, after the first, wait until `released` is closed.
struct Stalled {
    file: fs::File,
    released: mpsc::Receiver<()>,
}

impl io::Write for Stalled {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        _ = self.released.recv();
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn recording_goes_on_while_the_file_system_stalls() {
    let (file, (release, released)) = (NamedTempFile::new().unwrap(), mpsc::channel());
    release.send(()).unwrap();
    let (mut recorder, [main, ..]) = start(Stalled { file: file.reopen().unwrap(), released });
    let len_at_start = fs::metadata(&file).unwrap().len();
    (0..300_000).for_each(|time| recorder.instant(main, time, EventTypeId::MARK, "mark"));
    recorder.flush();
    assert_eq!(fs::metadata(&file).unwrap().len(), len_at_start);
    drop(release);
    recorder.finish(None).unwrap();
    assert_eq!(Recording::open(&file).unwrap().run().totals.markers, 300_000);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_order_of_ends_keeps_every_span(steps: Vec<(u8, u8)>) {
        let (file, spans) = play(&steps);
        let (run, sink) = replay(&file).unwrap();
        let read = sink.slices.iter().map(|it| (it.slice.name.to_string(), (it.slice.begin, it.end)));
        prop_assert_eq!(read.collect::<Spans>(), spans);
        prop_assert!(sink.begun.iter().map(|id| id.0).eq(0..run.slice_id_limit));
        prop_assert!(sink.work.iter().all(|work| work.launch.is_some()));
        prop_assert_eq!(run.trust.remarks(), [""; 0]);
    }

    #[test]
    fn a_window_gives_all_that_overlaps_it(steps: Vec<(u8, u8)>, from in 0..120u64, len in 1..9u64) {
        let (file, spans) = play(&steps);
        let window = from..from + len;
        let clip = |name: &str, begin: Nanos, end: Nanos| {
            let shown = (begin.max(window.start), end.min(window.end));
            (shown.0 < shown.1).then(|| (name.to_owned(), shown))
        };
        let (run, sink) = replay_opened(Recording::open_window(&file, window.clone()).unwrap()).unwrap();
        let read = sink.slices.iter().filter_map(|it| clip(&it.slice.name, it.slice.begin, it.end));
        let expected = spans.iter().filter_map(|(name, &(begin, end))| clip(name, begin, end));
        prop_assert_eq!(read.collect::<Spans>(), expected.collect::<Spans>());
        let whole = replay(&file).unwrap().0;
        prop_assert_eq!((run.totals, run.trust, run.end), (whole.totals, whole.trust, whole.end));
    }

    #[test]
    fn gpu_work_keeps_numbers_of_any_size(numbers: [(u64, u8); 3]) {
        let numbers @ [a, b, c] = numbers.map(|(bits, cut)| bits >> (cut % 64));
        let (grid, symbol) = (Extent(numbers), "symbol");
        let shape = KernelShape { grid, workgroup: grid, shared_bytes: c, resources: None };
        let resources = Some(KernelResources { scratch_bytes: a as u32, ..Default::default() });
        let operations = [
            Operation::Kernel { symbol, shape: Some(shape) },
            Operation::Kernel { symbol, shape: Some(KernelShape { resources, ..shape }) },
            Operation::Copy { direction: Direction::Unknown, bytes: a, source: b, destination: c },
            Operation::Fill { bytes: a },
            Operation::Graph,
        ];
        let work = operations.map(|operation| {
            GpuWork { operation, queue: a, correlation: b, graph: c as u32, ..kernel(ProcessId(1), c >> 4, None) }
        });
        let file = record(|recorder, _| work.iter().for_each(|work| recorder.gpu_work(work)));
        prop_assert_eq!(format!("{:?}", replay(&file).unwrap().1.work), format!("{work:?}"));
    }
}
