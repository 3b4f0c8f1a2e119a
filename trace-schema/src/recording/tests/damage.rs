//! Recordings that are cut, damaged, reordered or lack a part.

use super::*;
use crate::recording::block::{self, BlockFile, Header};
use prop::sample::Index;
use std::fs;

/// The blocks of a file, with the header of each that is part of a segment.
fn blocks_of(file: &NamedTempFile) -> Vec<(Option<Header>, Vec<u8>)> {
    let (bytes, mut blocks) = (fs::read(file).unwrap(), Vec::new());
    let add = |block: block::Block<'_>| {
        let header = Header::split(block.payload).filter(|_| block.kind == block::SEGMENT_PART);
        let bytes = &bytes[block.place.start as usize..block.place.end as usize];
        blocks.push((header.map(|parts| parts.0), bytes.to_vec()));
    };
    BlockFile::open(file.path()).unwrap().scan(block::FILE_HEADER_LEN..u64::MAX, add).unwrap();
    blocks
}

fn rewrite(file: &NamedTempFile, blocks: impl IntoIterator<Item = (Option<Header>, Vec<u8>)>) {
    let mut bytes = fs::read(file).unwrap()[..block::FILE_HEADER_LEN as usize].to_vec();
    blocks.into_iter().for_each(|block| bytes.extend(block.1));
    fs::write(file, bytes).unwrap();
}

/// No time is false, the totals are those of the replay, and whatever is missing is admitted.
fn check_truthful(run: &Run, sink: &Checked, spans: &Spans, kernels: u64) {
    let mut exact = 0;
    for Ended { slice, end, ending } in &sink.slices {
        let truth = spans[&*slice.name];
        assert!(slice.begin >= truth.0 && slice.id.0 < run.slice_id_limit);
        match ending {
            Ending::Normal => assert_eq!(*end, truth.1),
            Ending::Dropped => assert!(*end <= truth.1),
            _ => assert!(run.trust.cut_short),
        }
        exact += usize::from((slice.begin, *end, *ending) == (truth.0, truth.1, Ending::Normal));
    }
    let unfinished = sink.slices.iter().filter(|it| it.ending == Ending::Unfinished);
    assert_eq!(run.trust.count(Incident::RangesUnfinished), unfinished.count() as u64);
    assert_eq!(run.totals.kernels, sink.work.len() as u64);
    assert!(run.trust.has_loss() || (exact, run.totals.kernels) == (spans.len(), kernels));
}

/// Six steps of a second inside one range, each in a segment of its own.
fn six_steps() -> NamedTempFile {
    record(|recorder, [main, ..]| {
        let outer = recorder.begin(main, 1, EventTypeId::PUSHED_RANGE, "outer");
        for step in 1..=6 {
            let (name, begin) = (format!("step {step}"), step * 1_000_000_000);
            let slice = recorder.begin(main, begin, EventTypeId::PUSHED_RANGE, name.as_str());
            recorder.end(main, slice, begin + 900_000_000, Ending::Normal);
            recorder.end_segments();
        }
        recorder.end(main, outer, 7_000_000_000, Ending::Normal);
    })
}

fn is_segment(header: &Option<Header>, sequences: &[u32]) -> bool {
    header.as_ref().is_some_and(|it| it.stream == 1 && sequences.contains(&it.sequence))
}

#[test]
fn removed_segments_are_reported_and_cost_only_themselves() {
    let file = six_steps();
    rewrite(&file, blocks_of(&file).into_iter().filter(|block| !is_segment(&block.0, &[2, 3])));
    let (run, sink) = replay(&file).unwrap();
    assert_eq!(sink.names(), ["outer", "step 1", "step 2", "step 5", "step 6"]);
    assert_eq!((sink.slices[0].end, sink.slices[0].ending), (7_000_000_000, Ending::Normal));
    assert_eq!(
        run.trust.remarks(),
        [
            "2 segments of the recording missing or damaged in the file",
            "the file lacks the events of app (pid 1) from about 2.900 s to 5.000 s"
        ]
    );
    let gaps: Vec<_> = run.unrecorded.iter().map(|gap| (gap.begin, gap.end)).collect();
    assert_eq!(gaps, [(2_900_000_000, 5_000_000_000)]);
    assert_eq!(sink.gaps, [(ThreadId(0), 2_100_000_000)]);
    let window = Recording::open_window(&file, 0..1).unwrap();
    assert_eq!(window.run().trust, run.trust);
}

#[test]
fn a_run_keeps_its_length_without_its_last_segment_or_its_first_bytes() {
    let file = record(|recorder, [main, ..]| {
        recorder.instant(main, 1, EventTypeId::MARK, "first");
        recorder.end_segments();
        recorder.instant(main, 8, EventTypeId::MARK, "last");
        recorder.update_process(ProcessId(0), &Process { end: Some(9), ..Process::default() });
    });
    rewrite(&file, blocks_of(&file).into_iter().filter(|block| !is_segment(&block.0, &[1])));
    let mut bytes = fs::read(&file).unwrap();
    bytes[..40].fill(0);
    fs::write(&file, bytes).unwrap();
    let (run, sink) = replay(&file).unwrap();
    assert_eq!((sink.names(), run.end), (vec!["first"], 9));
}

#[test]
fn no_block_ends_inside_a_mark() {
    let file = record(|recorder, [main, ..]| {
        let name = |n: u64| format!("{n:0100}");
        (0..20_000).for_each(|n| recorder.instant(main, n, EventTypeId::MARK, name(n).as_str()));
    });
    let open =
        Vec::from_iter(blocks_of(&file).into_iter().filter_map(|it| Some(it.0?.contents.open)));
    assert!(open.len() > 8 && open.iter().all(|&count| count == 0), "{open:?}");
}

#[test]
fn one_segment_can_be_read_alone() {
    let file = six_steps();
    rewrite(&file, blocks_of(&file).into_iter().filter(|block| is_segment(&block.0, &[3])));
    let (run, sink) = replay(&file).unwrap();
    assert_eq!(sink.names(), ["outer", "step 4"]);
    assert_eq!((run.threads[0].tid, run.processes[0].pid, sink.slices[0].slice.begin), (10, 1, 1));
    assert!(run.trust.has_loss());
}

#[test]
fn a_window_reads_only_the_segments_that_it_needs() {
    let file = six_steps();
    let window = Recording::open_window(&file, 4_100_000_000..4_200_000_000).unwrap();
    assert!(window.byte_len() < Recording::open(&file).unwrap().byte_len() / 4);
    assert_eq!(replay_opened(window).unwrap().1.names(), ["outer", "step 4"]);
}

#[test]
fn the_index_and_the_rest_stand_in_for_each_other() {
    let is_index = |header: &Option<Header>| header.is_none();
    let is_of_run = |header: &Option<Header>| header.as_ref().is_some_and(|it| it.stream == 0);
    for is_removed in [is_index, is_of_run] {
        let file = six_steps();
        rewrite(&file, blocks_of(&file).into_iter().filter(|block| !is_removed(&block.0)));
        let (run, sink) = replay(&file).unwrap();
        assert_eq!((sink.slices.len(), run.exit), (7, Some(Exit::Code(0))));
        assert_eq!(run.trust.remarks(), [""; 0]);
        assert_eq!(Recording::origin(&file).unwrap().producer, "rocsys");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_cut_file_gives_what_is_whole(steps: Vec<(u8, u8)>, at: Index) {
        let (file, spans) = play(&steps);
        let (bytes, kernels) = (fs::read(&file).unwrap(), replay(&file).unwrap().0.totals.kernels);
        let at = at.index(bytes.len());
        fs::write(&file, &bytes[..at]).unwrap();
        match replay(&file) {
            Err(_) => prop_assert!(at < 400, "only the first block is needed"),
            Ok((run, sink)) => check_truthful(&run, &sink, &spans, kernels),
        }
    }

    #[test]
    fn overwritten_or_removed_bytes_cost_only_their_segments(
        steps: Vec<(u8, u8)>,
        places in prop::collection::vec((any::<Index>(), 1..300usize, any::<bool>()), 1..4),
    ) {
        let (file, spans) = play(&steps);
        let (mut bytes, whole) = (fs::read(&file).unwrap(), replay(&file).unwrap().0);
        for &(at, len, removes) in &places {
            let at = 12 + at.index(bytes.len() - 12);
            let part = at..bytes.len().min(at + len);
            if removes { bytes.drain(part); } else { bytes[part].fill(0x89) }
        }
        fs::write(&file, bytes).unwrap();
        let (run, sink) = replay(&file).unwrap();
        check_truthful(&run, &sink, &spans, whole.totals.kernels);
        prop_assert!(run.trust.count(Incident::SegmentsMissing) <= 8 * places.len() as u64);
    }

    #[test]
    fn any_removed_blocks_are_noticed(steps: Vec<(u8, u8)>, removed: [Index; 3]) {
        let (file, spans) = play(&steps);
        let (mut blocks, whole) = (blocks_of(&file), replay(&file).unwrap().0);
        let removed = removed.map(|at| blocks.remove(at.index(blocks.len())).0);
        rewrite(&file, blocks);
        let (run, sink) = replay(&file).unwrap();
        check_truthful(&run, &sink, &spans, whole.totals.kernels);
        prop_assert!(run.trust.has_loss() || removed.iter().flatten().all(|it| it.stream == 0));
    }

    #[test]
    fn blocks_in_any_order_or_twice_read_the_same(steps: Vec<(u8, u8)>, swaps: Vec<(Index, Index)>) {
        let (file, _) = play(&steps);
        let (mut blocks, (run, sink)) = (blocks_of(&file), replay(&file).unwrap());
        let count = blocks.len();
        swaps.iter().for_each(|(a, b)| blocks.swap(a.index(count), b.index(count)));
        blocks.extend(swaps.first().map(|(twice, _)| blocks[twice.index(count)].clone()));
        rewrite(&file, blocks);
        let (run_after, sink_after) = replay(&file).unwrap();
        prop_assert_eq!(format!("{:?}", sink_after.slices), format!("{:?}", sink.slices));
        prop_assert_eq!((run_after.trust, run_after.threads), (run.trust, run.threads));
    }

    #[test]
    fn nonsense_with_a_right_checksum_never_panics(
        steps: Vec<(u8, u8)>,
        changes: [(Index, u8); 2],
        block: Index,
    ) {
        let (file, _) = play(&steps);
        let mut blocks = blocks_of(&file);
        let bytes = &mut block.get_mut(&mut blocks).1;
        let (kind, mut payload) = (bytes[4], bytes.split_off(17));
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut payload) = *byte);
        bytes.clear();
        block::append(bytes, kind, &[&payload]);
        rewrite(&file, blocks);
        for opened in [Recording::open(&file), Recording::open_window(&file, 5..9)] {
            let result = opened.and_then(replay_opened).map(drop);
            let is_clear = matches!(result, Ok(()) | Err(RecordingError::Damaged { .. }));
            prop_assert!(is_clear);
        }
    }
}
