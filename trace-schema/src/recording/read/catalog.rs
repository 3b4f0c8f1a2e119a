//! Puts the segments that were found in order, and works out which are missing.

use super::{
    facts::{Expected, References, StreamNotes},
    scan::{Found, Scan},
};
use crate::{
    Incident, Nanos, ProcessId, Run, SliceId, ThreadId, Unrecorded,
    recording::{
        block::{Contents, RUN_STREAM, count},
        entry::LATEST_TIME,
        kept::Kept,
    },
};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
};

/// This many gaps are described one by one; all are counted.
const MAX_DESCRIBED_GAPS: usize = 5;

#[derive(Debug)]
pub(super) enum Piece {
    /// The blocks of a segment that can be decoded, which need not be all.
    Segment { first_slice: u64, blocks: Vec<Range<u64>>, earliest: Nanos, latest: Nanos },
    /// Something that is missing or damaged.
    Lost,
    /// A segment that a window does not need, with its earliest time.
    Skipped(Nanos),
    /// All that comes before the part of the run that is kept.
    Unkept,
}

#[derive(Debug)]
pub(super) struct Stream {
    pub process: ProcessId,
    pub threads: Vec<ThreadId>,
    /// The id of its slice number 0. The ids of one stream follow those of the one before.
    pub first_id: u64,
    /// The numbers of the slices that do not nest, in order.
    pub lanes: Vec<u64>,
    pub pieces: Vec<Piece>,
}

/// How to replay a recording.
#[derive(Debug)]
pub(super) struct Catalog {
    pub streams: Vec<Stream>,
    pub references: References,
}

/// The segments of one stream, as they are laid end to end.
#[derive(Default)]
struct Layout {
    pieces: Vec<Piece>,
    contents: Contents,
    next_sequence: u64,
    missing: u64,
    /// For each loss, the last time before it and the first time after it, where those exist.
    gaps: Vec<(Option<Nanos>, Option<Nanos>)>,
}

impl Layout {
    fn lose(&mut self, segments: u64) {
        self.missing += segments;
        if segments > 0 && !matches!(self.pieces.last(), Some(Piece::Lost)) {
            self.pieces.push(Piece::Lost);
            self.gaps.push((Some(self.contents.latest).filter(|&time| time > 0), None));
        }
    }

    /// Goes on at the segment `sequence`; any before it that have not come are lost.
    fn reach(&mut self, sequence: u32) {
        self.lose(u64::from(sequence).saturating_sub(self.next_sequence));
        self.next_sequence = u64::from(sequence) + 1;
    }

    fn add(&mut self, piece: Piece, contents: &Contents) {
        if let Some((_, end @ None)) = self.gaps.last_mut() {
            *end = Some(contents.earliest).filter(|&time| time <= contents.latest);
        }
        self.contents.extend(contents);
        self.pieces.push(piece);
    }

    /// `may_be_open` says that the segment could be the one being written when the recording stops.
    fn add_found(&mut self, found: Found, may_be_open: bool) {
        if !found.blocks.is_empty() {
            let (first_slice, blocks) = (found.contents.slices.start, found.blocks);
            let Contents { earliest, latest, .. } = found.contents;
            self.add(Piece::Segment { first_slice, blocks, earliest, latest }, &found.contents);
        }
        self.lose(u64::from(!(found.is_whole || may_be_open && found.out_of_order.is_empty())));
    }
}

impl Catalog {
    pub(super) fn of(mut scan: Scan) -> (Run, Self, Option<Kept>) {
        let (mut notes, has_index) = (mem::take(&mut scan.facts.streams), scan.facts.is_from_index);
        let (mut run, references, expected) = mem::take(&mut scan.facts).into_run();
        let mut layouts = lay_out(scan, &expected, run.trust.cut_short);
        let Expected { kept, .. } = expected;
        // The index repeats the run's stream, and so does a window's note. A gap then loses nothing.
        let is_repeated = has_index || kept.is_some();
        let mut missing =
            layouts.remove(&RUN_STREAM).filter(|_| !is_repeated).map_or(0, |it| it.missing);
        // Streams are numbered consecutively, so a missing number is a stream that was lost entirely.
        let last = layouts.last_key_value().map_or(0, |(&stream, _)| u64::from(stream));
        missing += if kept.is_none() { last - layouts.len() as u64 } else { 0 };
        let mut all = Contents::default();
        layouts.values().for_each(|layout| all.extend(&layout.contents));
        if run.origin == Default::default() && missing > 0 {
            run.origin.start = all.earliest.min(all.latest);
        }
        // The last events can be among those that are lost.
        let has_loss = layouts.values().any(|layout| layout.missing > 0);
        let ends = run.processes.iter().filter_map(|process| process.end).filter(|_| has_loss);
        run.end = ends.fold(all.latest, Nanos::max).min(LATEST_TIME).max(run.origin.start);

        let mut threads = vec![Vec::new(); run.processes.len()];
        (0..).zip(&run.threads).for_each(|(id, it)| threads[it.process.index()].push(ThreadId(id)));
        let (mut streams, mut gaps) = (Vec::new(), Vec::new());
        for (stream, layout) in layouts {
            missing = missing.saturating_add(layout.missing);
            let Some(process) = references.processes.of(stream - 1).map(ProcessId) else {
                continue;
            };
            let StreamNotes { mut lanes, link_counts, unrecorded } =
                notes.remove(&stream).unwrap_or_default();
            lanes.sort_unstable();
            lanes.dedup();
            let first_id = run.slice_id_limit;
            run.slice_id_limit = (first_id + layout.contents.slices.end).min(Contents::MAX_COUNT);
            for (number, count) in link_counts {
                let known = run.link_counts.entry(SliceId(first_id.saturating_add(number)));
                known.and_modify(|known| *known = count.max(*known)).or_insert(count);
            }
            run.unrecorded.extend(unrecorded.into_iter().map(|it| Unrecorded { process, ..it }));
            gaps.extend(layout.gaps.iter().map(|&gap| time_of_gap(gap, process, &run)));
            let goes_on = kept.as_ref().is_some_and(|it| it.end.is_some());
            if !(goes_on || matches!(layout.pieces.last(), Some(Piece::Lost))) {
                run.trust.add(Incident::RangesUnfinished, layout.contents.open);
            }
            let threads = mem::take(&mut threads[process.index()]);
            streams.push(Stream { process, threads, first_id, lanes, pieces: layout.pieces });
        }
        run.totals = all.totals();
        run.trust.events_recorded = all.count(count::EVENTS);
        run.trust.add(Incident::UnknownEntries, all.unknown_entries());
        run.trust.add(Incident::SegmentsMissing, missing);
        for gap in gaps.iter().take(MAX_DESCRIBED_GAPS) {
            run.trust.losses.push(describe_gap(gap, &run));
        }
        run.unrecorded.extend(gaps);
        (run, Self { streams, references }, kept)
    }

    pub(super) fn byte_len(&self) -> u64 {
        let pieces = self.streams.iter().flat_map(|stream| &stream.pieces);
        let len_of = |piece: &Piece| match piece {
            Piece::Segment { blocks, .. } => blocks.iter().map(|it| it.end - it.start).sum(),
            _ => 0,
        };
        pieces.map(len_of).sum()
    }
}

fn lay_out(scan: Scan, expected: &Expected, is_cut_short: bool) -> BTreeMap<u32, Layout> {
    let Scan { mut found, indexed, is_window, .. } = scan;
    let mut layouts = BTreeMap::<u32, Layout>::new();
    let mut keys: BTreeSet<_> = found.keys().copied().collect();
    keys.extend(indexed.keys().filter(|_| is_window));
    if let Some(kept) = &expected.kept {
        // Unless the file says where a stream begins, that is where it is first found.
        let listed = kept.segments.iter().map(|(&stream, segments)| (stream, segments.start));
        for (stream, first) in listed.chain(keys.iter().copied()) {
            let pieces = Vec::from_iter((first > 0).then_some(Piece::Unkept));
            let layout = Layout { pieces, next_sequence: first.into(), ..Layout::default() };
            layouts.entry(stream).or_insert(layout);
        }
    }
    for &key @ (stream, sequence) in &keys {
        let layout = layouts.entry(stream).or_default();
        layout.reach(sequence);
        if let Some(found) = found.remove(&key) {
            let is_last = keys.range(key..=(stream, u32::MAX)).nth(1).is_none();
            layout.add_found(found, is_last && is_cut_short);
        } else if let Some(summary) = indexed.get(&key) {
            layout.add(Piece::Skipped(summary.contents.earliest), &summary.contents);
        }
    }
    let kept =
        expected.kept.iter().flat_map(|it| &it.segments).map(|(&stream, it)| (stream, it.end));
    for (stream, count) in (0..).zip(expected.segment_counts.iter().copied()).chain(kept) {
        layouts.entry(stream).or_default().reach(count);
    }
    if !layouts.contains_key(&RUN_STREAM) {
        layouts.entry(RUN_STREAM).or_default().lose(1);
    }
    layouts
}

fn time_of_gap(gap: (Option<Nanos>, Option<Nanos>), process: ProcessId, run: &Run) -> Unrecorded {
    let facts = run.process(process);
    let begin = gap.0.unwrap_or(facts.start);
    let end = gap.1.or(facts.end).unwrap_or(run.end).max(begin);
    Unrecorded { process, tid: None, begin, end }
}

fn describe_gap(gap: &Unrecorded, run: &Run) -> String {
    let process = run.process(gap.process);
    let [begin, end] =
        [gap.begin, gap.end].map(|time| time.saturating_sub(run.origin.start) as f64 / 1e9);
    format!(
        "the file lacks the events of {} (pid {}) from about {begin:.3} s to {end:.3} s",
        process.name, process.pid
    )
}
