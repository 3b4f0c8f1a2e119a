//! Ranges and marks.

use super::{
    Output,
    live_thread::{LiveThread, OpenSlice},
};
use foldhash::HashMap;
use rocsys_runtime::record::{LEVEL_SHIFT, Record};
use rocsys_trace_schema::{Ending, EventTypeId, Incident, Nanos, SliceId, ThreadId};

impl LiveThread {
    #[inline(always)]
    pub(crate) fn push(&mut self, record: &Record<'_>, time: Nanos, output: &mut Output) {
        let range = self.begin(EventTypeId::PUSHED_RANGE, record.body, time, output);
        self.calls.has_polled = false;
        self.ranges.push((record.argument >> LEVEL_SHIFT, range));
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self, record: &Record<'_>, time: Nanos, output: &mut Output) {
        let level = record.argument >> LEVEL_SHIFT;
        match self.ranges.pop_if(|top| top.0 == level) {
            Some((_, range)) => self.end_range(range, time, output),
            None => self.pop_out_of_step(level, time, output),
        }
    }

    #[inline(always)]
    pub(super) fn end_range(&mut self, range: OpenSlice, time: Nanos, output: &mut Output) {
        output.activity.has_progressed |= !self.calls.has_polled;
        self.end(range, time, Ending::Normal, output);
    }

    /// A `siglongjmp` out of a push or pop leaves the levels out of step with the records.
    #[cold]
    fn pop_out_of_step(&mut self, level: u32, time: Nanos, output: &mut Output) {
        const SEARCH_DEPTH: usize = 64;
        let mut recent = self.ranges.iter().rev().take(SEARCH_DEPTH);
        let Some(skipped) = recent.position(|range| range.0 == level) else {
            return self.unmatched_end(output);
        };
        for remaining in (0..=skipped).rev() {
            let ending = if remaining == 0 { Ending::Normal } else { Ending::Unwound };
            let range = self.ranges.pop().and_then(|range| range.1);
            self.end(range, time, ending, output);
        }
    }

    #[inline(always)]
    pub(crate) fn mark(&mut self, text: &[u8], time: Nanos, output: &mut Output) {
        if self.keeps(EventTypeId::MARK, time, output) {
            output.recorder.instant(self.id, time, EventTypeId::MARK, text);
        }
    }
}

/// The open ranges that are known by an id, and that any thread may stop.
#[derive(Default)]
pub(super) struct StartedRanges {
    open: HashMap<u64, (ThreadId, OpenSlice)>,
    /// Whether a start can have been lost.
    pub has_dropped: bool,
}

impl StartedRanges {
    /// Without a name, the range began in a pause.
    pub(super) fn start(
        &mut self,
        id: u64,
        name: Option<&[u8]>,
        thread: &mut LiveThread,
        time: Nanos,
        output: &mut Output,
    ) {
        thread.calls.has_polled = false;
        let range =
            name.and_then(|name| thread.begin(EventTypeId::STARTED_RANGE, name, time, output));
        self.add(id, thread.id, range, time, output);
    }

    pub(super) fn add(
        &mut self,
        id: u64,
        thread: ThreadId,
        range: OpenSlice,
        time: Nanos,
        output: &mut Output,
    ) {
        if let Some((thread, Some(slice))) = self.open.insert(id, (thread, range)) {
            output.recorder.end(thread, slice, time, Ending::Unfinished);
        }
    }

    pub(super) fn stop(
        &mut self,
        id: u64,
        thread: &mut LiveThread,
        time: Nanos,
        output: &mut Output,
    ) {
        match self.open.remove(&id) {
            Some((owner, range)) if owner == thread.id => thread.end_range(range, time, output),
            Some((owner, Some(slice))) => {
                output.activity.has_progressed = true;
                output.recorder.end_elsewhere(owner, slice, time);
            }
            Some((_, None)) => {}
            None if self.has_dropped => output.recorder.count(Incident::EventsDropped, 1),
            None => output.recorder.count(Incident::UnknownStops, 1),
        }
    }

    pub(super) fn into_open(self) -> HashMap<ThreadId, Vec<SliceId>> {
        let mut by_thread = HashMap::<_, Vec<_>>::default();
        for (thread, range) in self.open.into_values() {
            by_thread.entry(thread).or_default().extend(range);
        }
        by_thread
    }
}
