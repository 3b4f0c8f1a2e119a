//! Records the beginnings and ends of slices, which are nearly all events.

use super::{
    LastDefinition, Recorder, Text,
    nesting::{Nesting, OpenSlice},
    segment::Segment,
    watch::Closed,
};
use crate::{
    Ending, EventTypeId, Incident, Link, Nanos, ProcessId, Roles, SliceId, ThreadId, Value,
    recording::block::count,
};

/// What a slice can have besides its type.
#[derive(Clone, Copy, Default)]
pub struct Details<'a> {
    /// Empty if its type names it.
    pub name: &'a [u8],
    pub correlation: u64,
    /// In the order of its type's `begin_fields`, with `None` for one that it lacks.
    pub args: &'a [Option<Value<&'a str>>],
    /// The earlier slice of the same process that caused it.
    pub link: Option<Link>,
}

/// The open slices of a thread, and the time of its latest event.
#[derive(Default)]
#[repr(align(128))] // See `branch`.
pub(super) struct Timeline {
    pub process: ProcessId,
    pub nesting: Nesting,
    pub latest: Nanos,
}

impl Timeline {
    /// Gives `time`, or that of the thread's latest event if it is before that.
    #[inline(always)]
    fn advance(&mut self, time: Nanos) -> Nanos {
        self.latest = self.latest.max(time);
        self.latest
    }
}

impl Recorder {
    /// Begins a slice. A time before the thread's latest event is moved up to it.
    #[inline]
    pub fn begin(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        event_type: EventTypeId,
        name: impl Text,
    ) -> SliceId {
        self.open(thread, time, event_type, 0, |segment| segment.define_named(event_type, name))
    }

    /// Begins a slice that has arguments, a correlation id or a link.
    pub fn begin_with(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        event_type: EventTypeId,
        details: Details<'_>,
    ) -> SliceId {
        let details =
            Details { link: details.link.filter(|it| self.has_thread(it.thread)), ..details };
        self.open(thread, time, event_type, details.correlation, |segment| {
            segment.define_detailed(event_type, details)
        })
    }

    /// A quicker [`begin_with`](Self::begin_with), for slices with no link. Every call with the same
    /// `last` must have the same type, name and arguments.
    #[inline]
    pub fn begin_again(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        event_type: EventTypeId,
        details: Details<'_>,
        last: &LastDefinition,
    ) -> SliceId {
        self.open(thread, time, event_type, details.correlation, |segment| {
            last.position_in(&segment.definitions).unwrap_or_else(|| {
                let position = segment.define_detailed(event_type, details);
                last.set(&segment.definitions, position)
            })
        })
    }

    #[inline(always)]
    fn open(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        event_type: EventTypeId,
        correlation: u64,
        define: impl FnOnce(&mut Segment) -> u32,
    ) -> SliceId {
        let counting = self.facts.types.counting(event_type);
        let process = self.timelines[thread.0].process;
        let segment = self.streams.segment(process, &mut self.timelines);
        let timeline = &mut self.timelines[thread.0];
        let (description, begin) = (define(segment), timeline.advance(time));
        let id = segment.begin(thread, begin, description, correlation, counting);
        timeline.nesting.open(OpenSlice { id, begin, correlation, description, event_type });
        let is_block_full = segment.is_block_full();
        if self.watch.has_totals {
            self.watch_begin(process, description);
        }
        // An instant stays in one block, or a cut between its halves would leave it open.
        if is_block_full && !self.facts.types.roles(event_type).contains(Roles::INSTANT) {
            self.flush_stream(process);
        }
        id
    }

    /// Ends an open slice of `thread`, in any order: what does not nest goes to a lane.
    #[inline]
    pub fn end(&mut self, thread: ThreadId, slice: SliceId, time: Nanos, ending: Ending) {
        self.close(thread, slice, time, ending, ending == Ending::Normal, &[]);
    }

    /// Ends a slice with `results`, which are in the order of its type's `end_fields`.
    pub fn end_with(
        &mut self,
        thread: ThreadId,
        slice: SliceId,
        time: Nanos,
        results: &[Option<Value<&str>>],
    ) {
        self.close(thread, slice, time, Ending::Normal, true, results);
    }

    /// Ends a slice that `thread` began and another thread stopped.
    pub fn end_elsewhere(&mut self, thread: ThreadId, slice: SliceId, time: Nanos) {
        let process = self.timelines[thread.0].process;
        let segment = self.streams.segment(process, &mut self.timelines);
        self.timelines[thread.0].nesting.move_to_lane(slice, &mut segment.lanes);
        self.end(thread, slice, time, Ending::Normal);
    }

    /// Ends a root slice, which is no event of the program's.
    pub fn end_root(&mut self, thread: ThreadId, slice: SliceId, time: Nanos) {
        self.close(thread, slice, time, Ending::Normal, false, &[]);
    }

    /// Records a slice of 1 ns, as one event: a mark, a notice or a call too short to time.
    #[inline]
    pub fn instant(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        event_type: EventTypeId,
        name: impl Text,
    ) {
        let slice = self.begin(thread, time, event_type, name);
        self.close(thread, slice, self.latest(thread) + 1, Ending::Normal, false, &[]);
    }

    /// An [`instant`](Self::instant) with arguments.
    pub fn instant_with(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        event_type: EventTypeId,
        details: Details<'_>,
    ) -> SliceId {
        let slice = self.begin_with(thread, time, event_type, details);
        self.close(thread, slice, self.latest(thread) + 1, Ending::Normal, false, &[]);
        slice
    }

    /// The time of a thread's latest event.
    #[inline]
    pub fn latest(&self, thread: ThreadId) -> Nanos {
        self.timelines[thread.0].latest
    }

    #[inline(always)]
    fn close(
        &mut self,
        thread: ThreadId,
        slice: SliceId,
        time: Nanos,
        ending: Ending,
        is_event: bool,
        results: &[Option<Value<&str>>],
    ) {
        match self.watch.is_on {
            true => self.close_watched(thread, slice, time, ending, is_event, results),
            false => self.close_as::<false>(thread, slice, time, ending, is_event, results),
        }
    }

    #[inline(never)]
    fn close_watched(
        &mut self,
        thread: ThreadId,
        slice: SliceId,
        time: Nanos,
        ending: Ending,
        is_event: bool,
        results: &[Option<Value<&str>>],
    ) {
        self.close_as::<true>(thread, slice, time, ending, is_event, results);
    }

    /// It is compiled twice, so that a slice that is not watched costs nothing more.
    #[inline(always)]
    fn close_as<const IS_WATCHED: bool>(
        &mut self,
        thread: ThreadId,
        slice: SliceId,
        time: Nanos,
        ending: Ending,
        is_event: bool,
        results: &[Option<Value<&str>>],
    ) {
        let process = self.timelines[thread.0].process;
        let segment = self.streams.segment(process, &mut self.timelines);
        let timeline = &mut self.timelines[thread.0];
        let closed = timeline.nesting.close(slice, &self.facts.types, &mut segment.lanes);
        let Some((open, nests)) = closed else { return };
        let event_type = open.event_type;
        // Python ends daemon threads and workers wherever they are, which is no news to the user.
        let routine = Roles::PYTHON_CALL | Roles::GARBAGE_COLLECTION;
        if ending == Ending::Unfinished && !self.facts.types.roles(event_type).intersects(routine) {
            self.facts.count(Incident::RangesUnfinished, 1);
        }
        segment.add_count(count::EVENTS, is_event.into());
        segment.open -= 1;
        let results = (!results.is_empty()).then(|| segment.define_results(event_type, results));
        let end = if nests { timeline.advance(time) } else { time };
        if nests {
            segment.end(thread, end, ending, results);
        } else {
            segment.end_otherwise(Some(slice), end, ending, results);
        }
        let is_block_full = segment.is_block_full();
        if IS_WATCHED {
            let is_whole = ending == Ending::Normal;
            self.watch_end(process, Closed { thread, slice: open, end, is_whole, nests });
        }
        if is_block_full {
            self.flush_stream(process);
        }
    }
}
