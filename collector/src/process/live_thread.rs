//! A thread that has not ended: the slices that it has open, and what tracing has cost it.

use super::{
    Output,
    domains::DomainRange,
    events::{OpenEvent, ThreadCalls},
    python::PythonThread,
    stacks::ShadowStacks,
};
use rocsys_runtime::{gpu_calls::Effect, record::Delay};
use rocsys_trace_schema::{
    Ending, EventTypeId, Incident, LaunchCosts, Nanos, Recorder, SliceId, Text, Thread, ThreadId,
    Value,
};

/// A slice that has begun; `None` if a filter left it out.
pub(super) type OpenSlice = Option<SliceId>;

#[repr(align(128))] // The threads that drain different processes must share no cache line.
pub(crate) struct LiveThread {
    pub id: ThreadId,
    pub(super) facts: Thread,
    /// Pushed ranges, each with its level.
    pub ranges: Vec<(u32, OpenSlice)>,
    pub domain_ranges: Vec<DomainRange>,
    pub stacks: ShadowStacks,
    pub(super) events: Vec<OpenEvent>,
    pub(super) calls: ThreadCalls,
    pub(super) python: PythonThread,
    has_dropped: bool,
    records: u64,
    /// What tracing has cost it besides writing the records.
    other_cost: Nanos,
    /// When it last launched GPU work.
    last_launch: Nanos,
}

impl LiveThread {
    pub(super) fn new(facts: Thread, recorder: &mut Recorder) -> Self {
        Self {
            id: recorder.add_thread(&facts),
            facts,
            ranges: Vec::with_capacity(32),
            domain_ranges: Vec::new(),
            stacks: ShadowStacks::default(),
            events: Vec::new(),
            calls: ThreadCalls::default(),
            python: PythonThread::default(),
            has_dropped: false,
            records: 0,
            other_cost: 0,
            last_launch: 0,
        }
    }

    pub(crate) fn tid(&self) -> u32 {
        self.facts.tid
    }

    #[inline(always)]
    pub(super) fn add_cost(&mut self, cost: Nanos) {
        self.other_cost = self.other_cost.saturating_add(cost);
    }

    /// Adds what tracing costs inside the GPU's runtime, if the call launches work.
    #[inline(always)]
    pub(super) fn add_cost_of_call(&mut self, effect: Effect, time: Nanos, costs: &LaunchCosts) {
        if matches!(effect, Effect::Launch | Effect::Work) {
            let interval = time.saturating_sub(std::mem::replace(&mut self.last_launch, time));
            self.add_cost(costs.of_launch(interval));
        }
    }

    /// Counts a record towards the thread's overhead, and says whether its slice is to be kept.
    #[inline(always)]
    pub(crate) fn keeps(&mut self, kind: EventTypeId, time: Nanos, output: &Output) -> bool {
        self.records += 1;
        output.slices.keeps(kind, time)
    }

    /// Like [`keeps`](Self::keeps), for a type whose filter was applied as it was declared.
    #[inline(always)]
    pub(crate) fn covers(&mut self, time: Nanos, output: &Output) -> bool {
        self.records += 1;
        output.slices.covers(time)
    }

    #[inline(always)]
    pub(crate) fn begin(
        &mut self,
        kind: EventTypeId,
        name: impl Text,
        time: Nanos,
        output: &mut Output,
    ) -> OpenSlice {
        self.keeps(kind, time, output).then(|| output.recorder.begin(self.id, time, kind, name))
    }

    #[inline(always)]
    pub(crate) fn end(
        &mut self,
        open: OpenSlice,
        time: Nanos,
        ending: Ending,
        output: &mut Output,
    ) {
        self.records += 1;
        if let Some(slice) = open {
            output.recorder.end(self.id, slice, time, ending);
        }
    }

    pub(crate) fn end_with(
        &mut self,
        open: OpenSlice,
        time: Nanos,
        results: &[Option<Value<&str>>],
        output: &mut Output,
    ) {
        self.records += 1;
        if let Some(slice) = open {
            output.recorder.end_with(self.id, slice, time, results);
        }
    }

    /// Discards an end that has no beginning. If events were dropped, it counts as one more of
    /// them. Otherwise its beginning was in a pause, or in the parent before a `fork`.
    #[cold]
    pub(crate) fn unmatched_end(&self, output: &mut Output) {
        output.recorder.count(Incident::EventsDropped, self.has_dropped.into());
    }

    pub(crate) fn rename(&mut self, label: String, recorder: &mut Recorder) {
        if self.facts.label.as_ref() != Some(&label) {
            self.facts.label = Some(label);
            recorder.update_thread(self.id, &self.facts);
        }
    }

    /// The thread found its ring full.
    pub(crate) fn delay(
        &mut self,
        Delay { dropped_events: dropped, waited_nanos: waited }: Delay,
        time: Nanos,
        output: &mut Output,
    ) {
        self.add_cost(waited);
        output.recorder.delayed(self.id, time, waited);
        if dropped > 0 {
            self.has_dropped = true;
            self.python.caller = None;
            // Any open slice may have ended in the gap, so none may claim an end after it.
            let gap_begin = output.recorder.latest(self.id);
            self.end_all(Vec::new(), gap_begin, Ending::Dropped, output);
            let notice = format!("{dropped} events dropped");
            let gap =
                output.recorder.begin(self.id, gap_begin, EventTypeId::NOTICE, notice.as_str());
            output.recorder.end(self.id, gap, time, Ending::Dropped);
        }
    }

    /// Ends the open slices and `others`, innermost first.
    fn end_all(
        &mut self,
        mut others: Vec<SliceId>,
        time: Nanos,
        ending: Ending,
        output: &mut Output,
    ) {
        others.extend(self.ranges.drain(..).filter_map(|range| range.1));
        others.extend(self.domain_ranges.drain(..).filter_map(|range| range.slice));
        others.extend(self.stacks.drain().filter_map(|frame| frame.slice));
        others.extend(self.events.drain(..).filter_map(|event| event.slice));
        others.sort_unstable();
        others
            .into_iter()
            .rev()
            .for_each(|slice| output.recorder.end(self.id, slice, time, ending));
    }

    pub(super) fn finish(
        &mut self,
        others: Vec<SliceId>,
        time: Nanos,
        has_ended: bool,
        output: &mut Output,
    ) {
        self.end_all(others, time, Ending::Unfinished, output);
        self.facts.end = has_ended.then_some(time);
        self.note_overhead(output);
    }

    pub(super) fn note_overhead(&mut self, output: &mut Output) {
        self.facts.overhead =
            self.other_cost.saturating_add(self.records * output.record_cost / 1000);
        output.recorder.update_thread(self.id, &self.facts);
    }
}
