//! What each thread did between its MPI calls, which blame compares across ranks.

use crate::{
    analyses::RecordingInput,
    messages::{EndedCall, Job, Posted, Postings, is_message_passing},
    parallel,
    rank_results::Records,
    walk::{Beginning, ByName, NameId, Span},
};
use foldhash::HashMap;
use rocsys_trace_schema::{
    Nanos, Roles, Slice, ThreadId, sortable_record,
    sorter::{Sorter, Word},
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, io, mem};

/// The innermost range, function, loop or parallel region, or an MPI call. `None` is outside all of those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place(pub Option<NameId>);

#[inline(always)]
fn is_place(slice: &Slice) -> bool {
    slice.roles.intersects(Roles::USER_CODE | Roles::PARALLEL_REGION) && !slice.on_lane
}

impl Word for Place {
    fn to_word(self) -> u64 {
        self.0.to_word()
    }

    fn from_word(word: u64) -> Self {
        Self(Word::from_word(word))
    }
}

sortable_record! {
    /// An MPI call, and the work since the one before.
    pub(super) struct Call {
        pub begin: Nanos,
        pub thread: u32,
        pub length: Nanos,
        pub work_before: Nanos,
        /// Where that work was, except for any [`Work`].
        pub main_place: Place,
        pub name: NameId,
        pub is_unexplained: bool,
    }
}

sortable_record! {
    /// A part of the work before the call with the same beginning and thread.
    pub(super) struct Work {
        pub begin: Nanos,
        pub thread: u32,
        pub order: u32,
        pub length: Nanos,
        pub place: Place,
    }
}

sortable_record! {
    /// A sample, or a time in which the thread did not run.
    pub(super) struct LineSample {
        pub time: Nanos,
        pub thread: u32,
        pub is_real_time: bool,
        pub weight: Nanos,
        /// `None` for a time without a CPU, which is no fault of the line that it interrupted.
        pub line: Option<NameId>,
    }
}

/// Those of one recording, or of all of a job.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Timelines {
    pub calls: Records<Call>,
    pub work: Records<Work>,
    pub samples: Records<LineSample>,
    /// If so, those cover all time, and the others would count it again.
    pub has_real_time_samples: bool,
    /// How many threads made calls.
    pub caller_count: usize,
    pub posted: Posted,
    /// The names in the records of one recording: the number that each has there, and its id. They
    /// differ in a result that was stored.
    names: Vec<(u64, NameId)>,
}

impl Timelines {
    /// `recordings` are by position.
    pub(super) fn of_job(recordings: BTreeMap<usize, Self>, job: &Job) -> io::Result<Self> {
        let all = Vec::from_iter(recordings.iter().map(|(&it, own)| (job.placement(it), own)));
        let calls = parallel::sort(&all, |&(at, own), calls| {
            let id = own.ids();
            own.calls.for_each(|it| {
                let (begin, thread) = (at.time(it.begin), at.thread(it.thread));
                let (main_place, name) = (Place(it.main_place.0.map(&id)), id(it.name));
                calls.push(Call { begin, thread, main_place, name, ..it })
            })
        })?;
        let work = parallel::sort(&all, |&(at, own), work| {
            let id = own.ids();
            own.work.for_each(|it| {
                let (begin, thread) = (at.time(it.begin), at.thread(it.thread));
                work.push(Work { begin, thread, place: Place(it.place.0.map(&id)), ..it })
            })
        })?;
        let samples = parallel::sort(&all, |&(at, own), samples| {
            let id = own.ids();
            own.samples.for_each(|it| {
                let (time, thread) = (at.time(it.time), at.thread(it.thread));
                samples.push(LineSample { time, thread, line: it.line.map(&id), ..it })
            })
        })?;
        Ok(Self {
            calls: Records(calls),
            work: Records(work),
            samples: Records(samples),
            has_real_time_samples: recordings.values().any(|it| it.has_real_time_samples),
            caller_count: recordings.values().map(|it| it.caller_count).sum(),
            posted: Posted::of_job(&Vec::from_iter(
                all.iter().map(|&(at, own)| (at, &own.posted)),
            ))?,
            names: Vec::new(),
        })
    }

    /// Gives the id of a name in its records.
    fn ids(&self) -> impl Fn(NameId) -> NameId {
        let mut ids = ByName::default();
        self.names
            .iter()
            .for_each(|&(number, id)| _ = ids.get_or(NameId::from_word(number), |_| id));
        move |name| *ids.get(name).expect("the builder notes each name")
    }
}

#[derive(Default)]
struct ThreadState {
    place: Place,
    /// When it came there, or left its last call.
    since: Nanos,
    open_calls: u32,
    /// The time in each place since the last call, and its position there.
    work: Vec<(Place, Nanos)>,
    positions: HashMap<Place, usize>,
    /// It is held back, since the next call can end a loop of polls that it began.
    last_call: Option<Call>,
}

impl ThreadState {
    /// Work inside a call, as in a user's reduction, is the call's.
    #[inline]
    fn advance(&mut self, time: Nanos) {
        if self.open_calls > 0 {
            return;
        }
        let length = time.saturating_sub(mem::replace(&mut self.since, time));
        let next = self.work.len();
        let position = match self.work.first() {
            Some(first) if first.0 != self.place => {
                *self.positions.entry(self.place).or_insert(next)
            }
            _ => 0,
        };
        match self.work.get_mut(position) {
            Some(work) => work.1 += length,
            None => self.work.push((self.place, length)),
        }
    }

    fn clear_work(&mut self) {
        self.work.drain(..).skip(1).for_each(|(place, _)| _ = self.positions.remove(&place));
    }
}

/// Observes the walk over one recording.
pub(super) struct TimelineBuilder {
    /// All that its records can have.
    names: ByName<()>,
    threads: Vec<ThreadState>,
    postings: Postings,
    calls: Sorter<Call>,
    work: Sorter<Work>,
    samples: Sorter<LineSample>,
    has_real_time_samples: bool,
}

impl TimelineBuilder {
    pub(super) fn new(input: &RecordingInput<'_>) -> Self {
        let start = |since: Nanos| since.max(input.run.origin.start);
        let threads = input.run.threads.iter();
        let threads =
            threads.map(|it| ThreadState { since: start(it.start), ..Default::default() });
        Self {
            names: ByName::default(),
            threads: threads.collect(),
            postings: Postings::new(input.run, input.store),
            calls: Sorter::one_of(2, input.store),
            work: Sorter::one_of(2, input.store),
            samples: Sorter::one_of(2, input.store),
            has_real_time_samples: false,
        }
    }

    /// Gives the place to which the thread returns after the span.
    #[inline]
    pub(super) fn begin(&mut self, span: &Beginning<'_>) -> Place {
        let (slice, thread) = (span.slice, &mut self.threads[span.slice.thread.index()]);
        if is_message_passing(slice) {
            thread.advance(slice.begin);
            thread.open_calls += 1;
            self.names.get_or(span.name, |_| ());
            self.postings.begin(slice);
        } else if is_place(slice) {
            thread.advance(slice.begin);
            self.names.get_or(span.name, |_| ());
            return mem::replace(&mut thread.place, Place(Some(span.name)));
        }
        thread.place
    }

    #[inline]
    pub(super) fn end(&mut self, span: &Span<'_>, outer: Place) -> io::Result<()> {
        let (slice, thread) = (span.slice, &mut self.threads[span.slice.thread.index()]);
        if is_message_passing(slice) {
            thread.open_calls -= 1;
            if let Some(call) = self.postings.end(slice, span.end, span.ending)? {
                return self.add_call(span, call);
            }
        } else if is_place(slice) {
            thread.advance(span.end);
            thread.place = outer;
        }
        Ok(())
    }

    #[inline(never)]
    fn add_call(&mut self, span: &Span<'_>, ended: EndedCall) -> io::Result<()> {
        let state = &mut self.threads[span.slice.thread.index()];
        let (EndedCall { moment, is_unexplained }, name) = (ended, span.name);
        let (begin, thread, length) = (moment.begin, moment.thread, moment.end - moment.begin);
        state.since = span.end;
        if let Some(last) = state.last_call.as_mut().filter(|last| last.begin == begin) {
            *last = Call { length, name, is_unexplained, ..*last };
            state.clear_work();
            return Ok(());
        }
        let work_before: Nanos = state.work.iter().map(|it| it.1).sum();
        let main_place = state.work.iter().max_by_key(|it| it.1).map_or(state.place, |it| it.0);
        for (&(place, length), order) in state.work.iter().zip(0..) {
            // Places with less are counted to the main one, which bounds the number of records.
            if place != main_place && length > work_before / 256 {
                self.work.push(Work { begin, thread, order, length, place })?;
            }
        }
        state.clear_work();
        let call = Call { begin, thread, length, work_before, main_place, name, is_unexplained };
        state.last_call.replace(call).map_or(Ok(()), |last| self.calls.push(last))
    }

    /// `line` is as in a [`LineSample`].
    pub(super) fn add_sample(
        &mut self,
        (thread, time): (ThreadId, Nanos),
        weight: Nanos,
        line: Option<NameId>,
        is_real_time: bool,
    ) -> io::Result<()> {
        self.has_real_time_samples |= is_real_time;
        line.into_iter().for_each(|line| *self.names.get_or(line, |_| ()));
        self.samples.push(LineSample { time, thread: thread.0, is_real_time, weight, line })
    }

    pub(super) fn finish(mut self) -> io::Result<Timelines> {
        let last_calls = Vec::from_iter(self.threads.iter().filter_map(|it| it.last_call));
        last_calls.iter().try_for_each(|&call| self.calls.push(call))?;
        Ok(Timelines {
            calls: Records(self.calls.finish()?),
            work: Records(self.work.finish()?),
            samples: Records(self.samples.finish()?),
            has_real_time_samples: self.has_real_time_samples,
            caller_count: last_calls.len(),
            posted: self.postings.finish()?,
            names: self.names.into_vec().into_iter().map(|(id, ())| (id.to_word(), id)).collect(),
        })
    }
}
