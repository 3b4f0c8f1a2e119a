//! Ranges and marks.

use super::{
    Context,
    call_type::CallType,
    threads::{LiveThread, Open},
};
use foldhash::HashMap;
use rocsys_runtime::record::{LEVEL_SHIFT, Record};
use rocsys_trace_schema::{
    Details, Ending, EventType, EventTypeId, Incident, Nanos, Roles, SliceId, ThreadId, Value,
    ValueType,
};

impl LiveThread {
    #[inline(always)]
    pub(crate) fn push(&mut self, record: &Record<'_>, time: Nanos, context: &mut Context) {
        let range = self.begin(EventTypeId::PUSHED_RANGE, record.body, time, context);
        self.ranges.push((record.argument >> LEVEL_SHIFT, range));
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self, record: &Record<'_>, time: Nanos, context: &mut Context) {
        let level = record.argument >> LEVEL_SHIFT;
        match self.ranges.pop_if(|top| top.0 == level) {
            Some((_, range)) => self.end(range, time, Ending::Normal, context),
            None => self.pop_out_of_step(level, time, context),
        }
    }

    /// A `siglongjmp` out of a push or pop leaves the levels out of step with the records.
    #[cold]
    fn pop_out_of_step(&mut self, level: u32, time: Nanos, context: &mut Context) {
        const SEARCH_DEPTH: usize = 64;
        let mut recent = self.ranges.iter().rev().take(SEARCH_DEPTH);
        let Some(skipped) = recent.position(|range| range.0 == level) else {
            return self.unmatched_end(context);
        };
        for remaining in (0..=skipped).rev() {
            let ending = if remaining == 0 { Ending::Normal } else { Ending::Unwound };
            let range = self.ranges.pop().and_then(|range| range.1);
            self.end(range, time, ending, context);
        }
    }

    #[inline(always)]
    pub(crate) fn mark(&mut self, text: &[u8], time: Nanos, context: &mut Context) {
        if self.keeps(EventTypeId::MARK, time, context) {
            context.recorder.instant(self.id, time, EventTypeId::MARK, text);
        }
    }

    pub(crate) fn thread_id_query(&mut self, tid: u64, time: Nanos, context: &mut Context) {
        let category = EventType::MARKER_CATEGORY;
        let call = EventType::of_call("roctxGetThreadId", "marker_call", category, Roles::MARKER);
        let call = CallType::declare(call, &[("tid", ValueType::Unsigned)], context);
        if let Some(call) = call.0.filter(|_| self.covers(time, context)) {
            let details = Details { args: &[Some(Value::Unsigned(tid))], ..Details::default() };
            context.recorder.instant_with(self.id, time, call, details);
        }
    }
}

/// The open ranges that are known by an id, and that any thread may stop.
#[derive(Default)]
pub(super) struct StartedRanges {
    open: HashMap<u64, (ThreadId, Open)>,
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
        context: &mut Context,
    ) {
        let range =
            name.and_then(|name| thread.begin(EventTypeId::STARTED_RANGE, name, time, context));
        self.add(id, thread.id, range, time, context);
    }

    pub(super) fn add(
        &mut self,
        id: u64,
        thread: ThreadId,
        range: Open,
        time: Nanos,
        context: &mut Context,
    ) {
        if let Some((thread, Some(slice))) = self.open.insert(id, (thread, range)) {
            context.recorder.end(thread, slice, time, Ending::Unfinished);
        }
    }

    pub(super) fn stop(
        &mut self,
        id: u64,
        thread: &mut LiveThread,
        time: Nanos,
        context: &mut Context,
    ) {
        match self.open.remove(&id) {
            Some((owner, range)) if owner == thread.id => {
                thread.end(range, time, Ending::Normal, context)
            }
            Some((owner, Some(slice))) => context.recorder.end_elsewhere(owner, slice, time),
            Some((_, None)) => {}
            None if self.has_dropped => context.recorder.count(Incident::EventsDropped, 1),
            None => context.recorder.count(Incident::UnknownStops, 1),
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
