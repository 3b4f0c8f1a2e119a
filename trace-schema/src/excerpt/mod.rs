//! Replays a part of a recording, or all but the shortest slices of its frequent names.

mod filter;
mod occurrences;
mod rarity;
#[cfg(test)]
mod tests;
mod thinning;

pub use thinning::{Census, Thinning};

use crate::{
    Description, Ending, EventType, EventTypeId, GpuWork, Name, Nanos, ProcessId, Recording,
    RecordingError, Run, Sink, Slice, SliceId, ThreadId,
};
use filter::ExcerptFilter;
use occurrences::{Finder, Occurrences};
use std::{
    ops::{Range, RangeInclusive},
    rc::Rc,
};

const ALWAYS: Range<Nanos> = 0..Nanos::MAX;

/// What is wanted of one recording; at first, all of it. Each `progress` is told of bytes read.
pub struct Excerpt<'a> {
    recording: &'a Recording,
    window: Range<Nanos>,
    /// For each process.
    is_wanted: Vec<bool>,
    occurrences: Option<Occurrences>,
    notices: Vec<String>,
}

impl<'a> Excerpt<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let is_wanted = vec![true; recording.run().processes.len()];
        Self { recording, window: ALWAYS, is_wanted, occurrences: None, notices: Vec::new() }
    }

    pub fn recording(&self) -> &'a Recording {
        self.recording
    }

    /// Keeps what overlaps this time. Slices are clipped to it; GPU work stays whole.
    pub fn keep_window(&mut self, window: Range<Nanos>) {
        self.window = window;
    }

    /// Leaves out the events of all other processes.
    pub fn keep_processes(&mut self, is_wanted: impl Fn(&crate::Process) -> bool) {
        self.is_wanted = self.recording.run().processes.iter().map(is_wanted).collect();
    }

    /// Keeps what happened during these ranges, which each process counts from 1, and the GPU work
    /// launched then. Gives the most ranges of that name that one process has.
    pub fn keep_ranges(
        &mut self,
        name: &str,
        ordinals: RangeInclusive<u64>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<u64, RecordingError> {
        let mut finder = Finder::new(self.recording.run(), name, ordinals);
        self.recording.replay_with_progress(&mut finder, progress)?;
        let most = finder.most_in_a_process();
        self.occurrences = Some(finder.finish());
        Ok(most)
    }

    /// Adds a remark to the statement of trust, and shows it as a bar across the timeline.
    pub fn add_notice(&mut self, notice: String) {
        self.notices.push(notice);
    }

    /// The facts to describe the excerpt with.
    pub fn run(&self) -> Run {
        let mut run = self.recording.run().clone();
        run.end = self.span().end;
        run.totals.other_slices += self.notices.len() as u64;
        run.slice_id_limit += self.notices.len() as u64;
        run.trust.warnings.extend(self.notices.iter().cloned());
        run
    }

    /// Adds what is wanted to `census`.
    pub fn count(
        &self,
        census: &mut Census,
        progress: &mut dyn FnMut(u64),
    ) -> Result<(), RecordingError> {
        self.recording.replay_with_progress(&mut census.of(self), progress)
    }

    /// Passes what is wanted to `sink`, less what `thinning` leaves out.
    pub fn replay(
        &self,
        sink: &mut (impl Sink + ?Sized),
        thinning: Option<&mut Thinning>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<(), RecordingError> {
        self.show_notices(sink).map_err(RecordingError::Output)?;
        let is_whole =
            self.window == ALWAYS && self.occurrences.is_none() && !self.is_wanted.contains(&false);
        match thinning {
            None if is_whole => self.recording.replay_with_progress(sink, progress),
            _ => self
                .recording
                .replay_with_progress(&mut ExcerptFilter::new(self, thinning, sink), progress),
        }
    }

    fn show_notices(&self, sink: &mut (impl Sink + ?Sized)) -> std::io::Result<()> {
        /// Above the serials of any recording's own names.
        const FIRST_SERIAL: u64 = 1 << 48;
        let (run, span) = (self.recording.run(), self.span());
        let thread = run.threads.iter().position(|it| self.is_wanted[it.process.index()]);
        let Some(thread) = thread else { return Ok(()) };
        let event_type = Rc::new(EventType::of_built_in(EventTypeId::NOTICE));
        for (notice, number) in self.notices.iter().zip(0..) {
            let name = Name::new(FIRST_SERIAL + number, 0, format!("rocsys: {notice}").into());
            let slice = Slice {
                id: SliceId(run.slice_id_limit + number),
                thread: ThreadId(thread as u32),
                description: Description::new(&event_type, name, Vec::new()),
                begin: span.start,
                on_lane: true,
                correlation: 0,
                link: None,
                results: None,
            };
            sink.begin(&slice)?;
            sink.end(&slice, span.end, Ending::Normal)?;
        }
        Ok(())
    }

    /// The time that the excerpt covers.
    fn span(&self) -> Range<Nanos> {
        let run = self.recording.run();
        let ranges = self.occurrences.as_ref().and_then(Occurrences::hull);
        let span = clip(ranges.unwrap_or(run.origin.start..run.end), &self.window);
        span.start..span.end.max(span.start)
    }

    fn process_of(&self, thread: ThreadId) -> ProcessId {
        self.recording.run().thread(thread).process
    }

    /// The time to which the slices of a process are clipped.
    #[inline]
    fn bounds(&self, process: ProcessId) -> Range<Nanos> {
        match self.occurrences.as_ref().and_then(|it| it.hull_in(process)) {
            Some(hull) => clip(hull, &self.window),
            None => self.window.clone(),
        }
    }

    /// Whether a wanted process did something wanted in this time, which may be a mere point.
    #[inline]
    fn overlaps(&self, process: ProcessId, time: Range<Nanos>) -> bool {
        let time = clip(time.start..time.end.max(time.start + 1), &self.window);
        self.is_wanted[process.index()]
            && !time.is_empty()
            && self.occurrences.as_ref().is_none_or(|it| it.overlap(process, time))
    }

    fn has_point(&self, process: ProcessId, time: Nanos) -> bool {
        self.overlaps(process, time..time)
    }

    /// Ranges of the chosen name that are not among the chosen ones stay out, overlap or not.
    #[inline]
    fn rejects(&self, slice: &Slice) -> bool {
        self.occurrences.as_ref().is_some_and(|it| it.rejects(self.process_of(slice.thread), slice))
    }

    /// The length that is shown of a slice, if any.
    #[inline]
    fn shown_len(&self, slice: &Slice, end: Nanos) -> Option<Nanos> {
        let process = self.process_of(slice.thread);
        let shown = clip(slice.begin..end, &self.bounds(process));
        (self.overlaps(process, slice.begin..end) && !self.rejects(slice))
            .then(|| shown.end.saturating_sub(shown.start))
    }

    fn has_work(&self, work: &GpuWork) -> bool {
        match work.launch.filter(|_| self.occurrences.is_some()) {
            Some(launch) => self.has_point(work.process, launch.begin),
            None => self.overlaps(work.process, work.begin..work.end),
        }
    }
}

#[inline]
fn clip(time: Range<Nanos>, bounds: &Range<Nanos>) -> Range<Nanos> {
    time.start.max(bounds.start)..time.end.min(bounds.end)
}
