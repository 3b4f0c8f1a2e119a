//! The slices that have begun in a replay and not ended, with the promises that [`Sink`] makes.

use crate::{Arg, Ending, Nanos, Sink, Slice, SliceId, ThreadId, recording::error::Fault};
use std::{collections::BTreeMap, io, rc::Rc};

#[derive(Clone, Default)]
struct Timeline {
    nested: Vec<Slice>,
    latest: Nanos,
    /// Whether events are missing since the latest.
    is_in_gap: bool,
}

impl Timeline {
    /// Gives `time`, or that of the thread's latest event if it is before that.
    #[inline(always)]
    fn advance(&mut self, thread: ThreadId, time: Nanos, sink: &mut (impl Sink + ?Sized)) -> Nanos {
        if self.is_in_gap {
            self.is_in_gap = false;
            sink.gap(thread, time.saturating_sub(self.latest));
        }
        self.latest = self.latest.max(time);
        self.latest
    }
}

pub(in crate::recording) struct OpenSlices {
    timelines: Vec<Timeline>,
    on_lanes: BTreeMap<SliceId, Slice>,
}

impl OpenSlices {
    pub(in crate::recording) fn new(thread_count: usize) -> Self {
        Self { timelines: vec![Timeline::default(); thread_count], on_lanes: BTreeMap::new() }
    }

    /// A slice that would begin before its thread's latest event is moved up to it.
    #[inline(always)]
    pub(in crate::recording) fn begin(
        &mut self,
        slice: Slice,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<(), Fault> {
        let Slice { id, thread, begin, on_lane, correlation, description, link, results } = slice;
        let timeline = self.timelines.get_mut(thread.index()).ok_or(Fault::Damaged)?;
        let begin = timeline.advance(thread, begin, sink);
        if !on_lane && !sink.wants_nested_slices() {
            return Ok(());
        }
        // Where the push cannot allocate, the fields go from registers straight to their place.
        // Otherwise the slice is built on the stack and copied, which stalls the CPU.
        let stored = if !on_lane && timeline.nested.len() < timeline.nested.capacity() {
            timeline.nested.push_mut(Slice {
                id,
                thread,
                begin,
                on_lane,
                correlation,
                description,
                link,
                results,
            })
        } else {
            self.store(Slice {
                id,
                thread,
                begin,
                on_lane,
                correlation,
                description,
                link,
                results,
            })
        };
        Ok(sink.begin(stored)?)
    }

    #[cold]
    fn store(&mut self, slice: Slice) -> &mut Slice {
        match slice.on_lane {
            true => self.on_lanes.entry(slice.id).insert_entry(slice).into_mut(),
            false => self.timelines[slice.thread.index()].nested.push_mut(slice),
        }
    }

    /// Notes the time of an event of a slice that the sink does not want.
    #[inline(always)]
    pub(in crate::recording) fn pass_time(
        &mut self,
        thread: ThreadId,
        time: Nanos,
    ) -> Result<(), Fault> {
        let timeline = self.timelines.get_mut(thread.index()).ok_or(Fault::Damaged)?;
        timeline.latest = timeline.latest.max(time);
        Ok(())
    }

    #[inline(always)]
    pub(in crate::recording) fn end_innermost(
        &mut self,
        thread: ThreadId,
        (time, ending): (Nanos, Ending),
        results: Option<Rc<Vec<Arg>>>,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<(), Fault> {
        if !sink.wants_nested_slices() {
            return self.pass_time(thread, time);
        }
        let timeline = self.timelines.get_mut(thread.index()).ok_or(Fault::Damaged)?;
        let time = timeline.advance(thread, time, sink);
        let slice = timeline.nested.last_mut().ok_or(Fault::Damaged)?;
        if results.is_some() {
            slice.results = results;
        }
        sink.end(slice, time, ending)?;
        // Dropping the fields one by one is inlined, and dropping the slice is not.
        if let Some(Slice { description, link, results, .. }) = timeline.nested.pop() {
            drop(description);
            drop(link);
            drop(results);
        }
        Ok(())
    }

    pub(in crate::recording) fn end_on_lane(
        &mut self,
        id: SliceId,
        (time, ending): (Nanos, Ending),
        results: Option<Rc<Vec<Arg>>>,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<(), Fault> {
        let slice = Slice { results, ..self.on_lanes.remove(&id).ok_or(Fault::Damaged)? };
        Ok(sink.end(&slice, time.max(slice.begin), ending)?)
    }

    /// Notes that events of `thread` are missing between its latest and its next.
    pub(in crate::recording) fn start_gap(&mut self, thread: ThreadId) {
        self.timelines[thread.index()].is_in_gap = true;
    }

    /// Ends the slices on lanes and on `threads` that do not go on, and with them those inside.
    /// Each ends at `time`, or at its thread's latest event if that is later.
    pub(in crate::recording) fn end_unless(
        &mut self,
        mut goes_on: impl FnMut(SliceId) -> bool,
        threads: impl Iterator<Item = ThreadId>,
        (time, ending): (Nanos, Ending),
        sink: &mut (impl Sink + ?Sized),
    ) -> io::Result<()> {
        for (_, slice) in self.on_lanes.extract_if(.., |&id, _| !goes_on(id)) {
            sink.end(&slice, time.max(self.timelines[slice.thread.index()].latest), ending)?;
        }
        for thread in threads {
            let timeline = &mut self.timelines[thread.index()];
            let kept = timeline.nested.iter().take_while(|slice| goes_on(slice.id)).count();
            for slice in timeline.nested.split_off(kept).iter().rev() {
                let time = timeline.advance(thread, time, sink);
                sink.end(slice, time, ending)?;
            }
        }
        Ok(())
    }
}
