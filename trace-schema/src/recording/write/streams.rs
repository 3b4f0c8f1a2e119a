//! Cuts the events of each process into segments, and those into blocks.

use super::{
    Timeline,
    facts::{Facts, Subject, Subjects},
    nesting::Nesting,
    output::Output,
    segment::Segment,
    table::Table,
    watch::ProcessWatch,
};
use crate::{
    CounterId, Incident, Nanos, ProcessId, ThreadId, Unrecorded,
    recording::{
        block::{Header, count},
        note::{Note, SegmentSummary},
    },
};
use std::{collections::BTreeMap, mem, ops::Range};

#[derive(Default)]
pub(super) struct Stream {
    /// The main thread is first.
    pub threads: Vec<ThreadId>,
    /// Threads that have been [set aside](Self::set_aside_ended), and can get only samples.
    ended_threads: Vec<ThreadId>,
    pub counters: Vec<CounterId>,
    pub watch: Option<Box<ProcessWatch>>,
    /// The times that are left out and were known beforehand, until they are over.
    pub unrecorded_ahead: Vec<Unrecorded>,
    /// The start of the latest part of the recording in which it has a segment.
    last_part: Nanos,
    pub current: Option<Box<Segment>>,
    /// The last segment, while the next needs its definitions for slices that are still open.
    pub previous: Option<Box<Segment>>,
    /// Of the current segment: how many parts are written, and what they hold.
    parts: u32,
    summary: Option<SegmentSummary>,
    ended_segments: u32,
    slice_count: u64,
}

impl Stream {
    /// Takes those that have ended with no open slice out of `threads`, except the main one.
    pub(super) fn set_aside_ended(&mut self, timelines: &Table<Timeline>, subjects: &Subjects) {
        let is_done = |thread: &mut ThreadId| {
            subjects.threads[thread.0].end.is_some()
                && timelines[thread.0].nesting.all().next().is_none()
        };
        let others = self.threads.len().min(1)..;
        self.ended_threads.extend(self.threads.extract_if(others, is_done));
    }
}

#[derive(Default)]
pub(super) struct Streams {
    /// One for each process.
    pub all: Table<Stream>,
    /// The streams that may have a current segment. A run can have very many that have ended.
    active: Vec<ProcessId>,
    /// Whether `summaries` is wanted.
    pub has_index: bool,
    summaries: Vec<SegmentSummary>,
    /// By stream, the segments that have ended in this part of the recording.
    ended: BTreeMap<u32, Range<u32>>,
    /// The time of the earliest slice or GPU work in the blocks of this part.
    pub earliest_event: Option<Nanos>,
}

impl Streams {
    pub(super) fn new(has_index: bool) -> Self {
        Self { has_index, ..Self::default() }
    }

    pub(super) fn active_count(&self) -> u64 {
        self.active.len() as u64
    }

    /// How many events are held back, in blocks that are not full.
    pub(super) fn held_back_events(&mut self) -> u64 {
        self.active.sort_unstable();
        self.active.dedup();
        let segments = self.active.iter().filter_map(|it| self.all[it.0].current.as_ref());
        segments.map(|segment| segment.block_events()).sum()
    }

    /// The current segment of a process, which is started if there is none.
    #[inline(always)]
    pub(super) fn segment(
        &mut self,
        process: ProcessId,
        timelines: &mut Table<Timeline>,
    ) -> &mut Segment {
        if self.all[process.0].current.is_none() {
            self.start_segment(process, timelines);
        }
        self.all[process.0].current.as_mut().expect("a segment has just been started")
    }

    #[cold]
    #[inline(never)]
    fn start_segment(&mut self, process: ProcessId, timelines: &mut Table<Timeline>) {
        let Stream { threads, current, previous, slice_count, .. } = &mut self.all[process.0];
        *current = Some(new_segment(process, *slice_count, previous.take(), threads, timelines));
        self.active.push(process);
    }

    pub(super) fn flush_all(
        &mut self,
        ends_segments: bool,
        timelines: &Table<Timeline>,
        facts: &Facts,
        out: &Output,
    ) {
        self.active.sort_unstable();
        self.active.dedup();
        for process in mem::take(&mut self.active) {
            let has_ended = facts.subjects().processes[process.0].end.is_some();
            self.flush_one(process, ends_segments || has_ended, timelines, facts, out);
            self.active.extend(self.all[process.0].current.is_some().then_some(process));
        }
    }

    /// Appends what a process holds back to `out` as a block.
    pub(super) fn flush_one(
        &mut self,
        process: ProcessId,
        ends_segment: bool,
        timelines: &Table<Timeline>,
        facts: &Facts,
        out: &Output,
    ) {
        let stream = &mut self.all[process.0];
        let Some(segment) = &mut stream.current else { return };
        let is_last_part = ends_segment || segment.is_full();
        if segment.is_block_empty() && !is_last_part {
            return;
        }
        facts.count(Incident::InvalidNames, segment.take_invalid_name_uses());
        self.earliest_event = self.earliest_event.into_iter().chain([segment.earliest_event]).min();
        let (sequence, part, mut block) = (stream.ended_segments, stream.parts, Vec::new());
        let main = stream.threads.first().map(|thread| &timelines[thread.0].nesting);
        let open_roots = u64::from(main.is_some_and(Nesting::has_root));
        let contents = segment.take_block(facts, |mut contents, notes, entries| {
            contents.open -= open_roots;
            let header = Header { stream: process.0 + 1, sequence, part, is_last_part, contents };
            header.append_block(&mut block, notes, entries);
            header.contents
        });
        let place = out.append(block, contents.count(count::EVENTS));
        stream.parts += 1;
        stream.slice_count = contents.slices.end;
        match &mut stream.summary {
            Some(summary) => {
                summary.contents.extend(&contents);
                summary.place.end = place.end;
            }
            empty => {
                *empty = Some(SegmentSummary { stream: process.0 + 1, sequence, place, contents });
            }
        }
        if is_last_part {
            stream.previous = stream.current.take().filter(|segment| segment.open > 0);
            self.summaries.extend(stream.summary.take().filter(|_| self.has_index));
            self.ended.entry(process.0 + 1).or_insert(sequence..sequence).end += 1;
            stream.watch.iter_mut().for_each(|watch| watch.end_segment());
            stream.ended_segments += 1;
            stream.parts = 0;
        }
    }

    pub(super) fn segment_counts(&self) -> impl Iterator<Item = u32> {
        self.all.iter().map(|(_, stream)| stream.ended_segments)
    }

    /// Gives the segments of the part of the recording that began at `start`, and has now ended.
    pub(super) fn end_part(&mut self, start: Nanos) -> BTreeMap<u32, Range<u32>> {
        self.ended.keys().for_each(|stream| self.all[stream - 1].last_part = start);
        mem::take(&mut self.ended)
    }

    /// Makes a new part tell of what still holds, since a process that hangs may add nothing to it.
    pub(super) fn restate(&mut self, now: Nanos, timelines: &mut Table<Timeline>) {
        let waiting = self.all.iter().filter(|(_, it)| it.previous.is_some());
        for process in Vec::from_iter(waiting.map(|(id, _)| ProcessId(id))) {
            self.segment(process, timelines);
            let Stream { current, unrecorded_ahead, .. } = &mut self.all[process.0];
            unrecorded_ahead.retain(|time| time.end > now);
            for &time in &*unrecorded_ahead {
                current.iter_mut().for_each(|segment| segment.note(&Note::Unrecorded(time)));
            }
        }
    }

    /// Forgets the threads and processes that ended before `start`. No block may be held back.
    pub(super) fn forget_ended(
        &mut self,
        start: Nanos,
        timelines: &mut Table<Timeline>,
        subjects: &mut Subjects,
    ) {
        let is_over = |end: Option<Nanos>| end.is_some_and(|end| end < start);
        let mut gone = Vec::new();
        for (id, stream) in self.all.iter_mut() {
            // The counters of the machine are in the first stream.
            let is_gone = id != 0
                && is_over(subjects.processes[id].end)
                && stream.last_part < start
                && !self.ended.contains_key(&(id + 1))
                && stream.current.is_none();
            stream.set_aside_ended(timelines, subjects);
            if is_gone {
                stream.ended_threads.append(&mut stream.threads);
                stream.counters.iter().for_each(|counter| _ = subjects.counters.remove(counter.0));
                gone.push(id);
            }
            stream.ended_threads.retain(|thread| {
                let is_forgotten = is_gone || is_over(subjects.threads[thread.0].end);
                if is_forgotten {
                    timelines.remove(thread.0);
                    subjects.threads.remove(thread.0);
                }
                !is_forgotten
            });
        }
        for id in gone {
            self.all.remove(id);
            subjects.processes.remove(id);
        }
    }

    /// Takes over what `other` knows of the segments that it has started and ended.
    pub(super) fn take_segments_of(&mut self, other: &mut Self) {
        self.active.append(&mut other.active);
        self.earliest_event =
            self.earliest_event.into_iter().chain(other.earliest_event.take()).min();
        self.summaries.append(&mut other.summaries);
        join_segments(&mut self.ended, &mem::take(&mut other.ended));
    }

    /// In the order in which the segments ended.
    pub(super) fn into_summaries(mut self) -> Vec<SegmentSummary> {
        self.summaries.sort_by_key(|summary| summary.place.end);
        self.summaries
    }
}

/// Both have a range of segments for each stream.
pub(super) fn join_segments(
    segments: &mut BTreeMap<u32, Range<u32>>,
    later: &BTreeMap<u32, Range<u32>>,
) {
    for (&stream, later) in later {
        segments.entry(stream).or_insert(later.clone()).end = later.end;
    }
}

fn new_segment(
    process: ProcessId,
    first_slice: u64,
    previous: Option<Box<Segment>>,
    threads: &[ThreadId],
    timelines: &mut Table<Timeline>,
) -> Box<Segment> {
    let mut segment = Box::new(Segment::new(first_slice));
    segment.describe(Subject::Process(process));
    let mut open = Vec::new();
    if let Some(previous) = previous {
        for &thread in threads {
            for (slice, is_on_lane) in timelines[thread.0].nesting.all_mut() {
                slice.description = segment.redefine(&previous, slice.description);
                segment.lanes.extend(is_on_lane.then_some(slice.id.0));
                open.push((thread, *slice));
            }
        }
    }
    open.sort_unstable_by_key(|(_, slice)| slice.id);
    segment.list_open_slices(&open);
    segment
}
