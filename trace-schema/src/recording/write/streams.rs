//! Cuts the events of each process into segments, and those into blocks.

use super::{
    Timeline,
    facts::{Facts, Subject},
    nesting::Nesting,
    output::Output,
    segment::Segment,
};
use crate::{
    Incident, ProcessId, ThreadId,
    recording::{
        block::{Header, count},
        note::SegmentSummary,
    },
};

#[derive(Default)]
struct Stream {
    threads: Vec<ThreadId>,
    current: Option<Box<Segment>>,
    /// The last segment, while the next needs its definitions for slices that are still open.
    previous: Option<Box<Segment>>,
    /// Of the current segment: how many parts are written, and what they hold.
    parts: u32,
    summary: Option<SegmentSummary>,
    ended_segments: u32,
    slice_count: u64,
}

#[derive(Default)]
pub(super) struct Streams {
    /// One for each process.
    all: Vec<Stream>,
    /// Those that may have a current segment. A run can have very many that have ended.
    active: Vec<ProcessId>,
    summaries: Vec<SegmentSummary>,
}

impl Streams {
    pub(super) fn add(&mut self) -> ProcessId {
        self.all.push(Stream::default());
        ProcessId(self.all.len() as u32 - 1)
    }

    pub(super) fn add_thread(&mut self, process: ProcessId, thread: ThreadId) {
        self.all[process.index()].threads.push(thread);
    }

    /// The current segment of a process, which is started if there is none.
    #[inline(always)]
    pub(super) fn segment(
        &mut self,
        process: ProcessId,
        timelines: &mut [Timeline],
    ) -> &mut Segment {
        let Stream { threads, current, previous, slice_count, .. } = &mut self.all[process.index()];
        current.get_or_insert_with(|| {
            self.active.push(process);
            start_segment(process, *slice_count, previous.take(), threads, timelines)
        })
    }

    pub(super) fn flush_all(
        &mut self,
        ends_segments: bool,
        timelines: &[Timeline],
        facts: &mut Facts,
        out: &mut Output,
    ) {
        self.active.sort_unstable();
        self.active.dedup();
        for process in std::mem::take(&mut self.active) {
            let has_ended = facts.processes[process.index()].end.is_some();
            self.flush_one(process, ends_segments || has_ended, timelines, facts, out);
            self.active.extend(self.all[process.index()].current.is_some().then_some(process));
        }
    }

    /// Appends what a process holds back to `out` as a block.
    pub(super) fn flush_one(
        &mut self,
        process: ProcessId,
        ends_segment: bool,
        timelines: &[Timeline],
        facts: &mut Facts,
        out: &mut Output,
    ) {
        let stream = &mut self.all[process.index()];
        let Some(segment) = &mut stream.current else { return };
        let is_last_part = ends_segment || segment.is_full();
        if segment.is_block_empty() && !is_last_part {
            return;
        }
        facts.count(Incident::InvalidNames, segment.take_invalid_name_uses());
        let (start, sequence, part) = (out.offset(), stream.ended_segments, stream.parts);
        let main = stream.threads.first().map(|thread| &timelines[thread.index()].nesting);
        let open_roots = u64::from(main.is_some_and(Nesting::has_root));
        let contents = segment.take_block(facts, |mut contents, notes, entries| {
            contents.open -= open_roots;
            let header = Header { stream: process.0 + 1, sequence, part, is_last_part, contents };
            header.append_block(&mut out.pending, notes, entries);
            header.contents
        });
        out.pending_events += contents.count(count::EVENTS);
        stream.parts += 1;
        stream.slice_count = contents.slices.end;
        match &mut stream.summary {
            Some(summary) => {
                summary.contents.extend(&contents);
                summary.place.end = out.offset();
            }
            empty => {
                let place = start..out.offset();
                *empty = Some(SegmentSummary { stream: process.0 + 1, sequence, place, contents });
            }
        }
        if is_last_part {
            stream.previous = stream.current.take().filter(|segment| segment.open > 0);
            self.summaries.extend(stream.summary.take());
            stream.ended_segments += 1;
            stream.parts = 0;
        }
    }

    pub(super) fn segment_counts(&self) -> impl Iterator<Item = u32> {
        self.all.iter().map(|stream| stream.ended_segments)
    }

    pub(super) fn into_summaries(self) -> Vec<SegmentSummary> {
        self.summaries
    }
}

#[cold]
fn start_segment(
    process: ProcessId,
    first_slice: u64,
    previous: Option<Box<Segment>>,
    threads: &[ThreadId],
    timelines: &mut [Timeline],
) -> Box<Segment> {
    let mut segment = Box::new(Segment::new(first_slice));
    segment.describe(Subject::Process(process));
    let mut open = Vec::new();
    if let Some(previous) = previous {
        for &thread in threads {
            for (slice, is_on_lane) in timelines[thread.index()].nesting.all_mut() {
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
