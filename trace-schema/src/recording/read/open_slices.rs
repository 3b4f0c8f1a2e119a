//! The slices that have begun in a replay and not ended, with the promises that [`Sink`] makes.

use crate::{Arg, Ending, Nanos, Sink, Slice, SliceId, ThreadId, recording::error::Fault};
use std::{collections::BTreeMap, io, rc::Rc};

#[derive(Clone, Default)]
struct Timeline {
    nested: Vec<Slice>,
    latest: Nanos,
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
        mut slice: Slice,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<(), Fault> {
        let timeline = self.timelines.get_mut(slice.thread.index()).ok_or(Fault::Damaged)?;
        timeline.latest = timeline.latest.max(slice.begin);
        slice.begin = timeline.latest;
        sink.begin(&slice)?;
        if slice.on_lane {
            self.on_lanes.insert(slice.id, slice);
        } else {
            timeline.nested.push(slice);
        }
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
        let timeline = self.timelines.get_mut(thread.index()).ok_or(Fault::Damaged)?;
        let slice = timeline.nested.last_mut().ok_or(Fault::Damaged)?;
        if results.is_some() {
            slice.results = results;
        }
        timeline.latest = timeline.latest.max(time);
        sink.end(slice, timeline.latest, ending)?;
        timeline.nested.truncate(timeline.nested.len() - 1);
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
            let Timeline { nested, latest } = &mut self.timelines[thread.index()];
            let kept = nested.iter().take_while(|slice| goes_on(slice.id)).count();
            for slice in nested.drain(kept..).rev() {
                *latest = time.max(*latest);
                sink.end(&slice, *latest, ending)?;
            }
        }
        Ok(())
    }
}
