//! Shows the window that a file holds as a run of its own, so that the time around it is neither
//! busy nor idle. A slice that reaches past an edge is cut there, and ends as `Clipped`.

use crate::{
    Ending, GpuWork, Link, Nanos, Operation, Reading, Roles, Run, Sample, Sink, Slice, SliceId,
    ThreadId, Totals, Wait,
    recording::{
        block::{count, count_key},
        entry::LATEST_TIME,
        kept::Kept,
    },
};
use foldhash::HashSet;
use std::{borrow::Cow, cmp::Reverse, io};

#[derive(Debug)]
pub(super) struct Window {
    pub start: Nanos,
    /// [`Nanos::MAX`] if it reaches to the last event.
    end: Nanos,
    /// The slices that are open at the start.
    straddling: HashSet<SliceId>,
}

impl Window {
    /// Limits the facts of `run` to what is kept. `None` if that is all of it.
    pub(super) fn apply(kept: Kept, run: &mut Run) -> Option<Self> {
        run.window_offset += kept.move_start(&mut run.origin);
        run.snapshot = kept.snapshot;
        let start = run.origin.start;
        let end = kept.end.map_or(Nanos::MAX, |end| end.min(LATEST_TIME).max(start));
        if run.window_offset == 0 && kept.end.is_none() {
            return None;
        }
        run.end = if kept.end.is_some() { end } else { run.end.max(start) };
        let limit = |from: &mut Nanos, to: &mut Option<Nanos>| {
            *from = (*from).clamp(start, run.end);
            *to = to.filter(|&to| to <= end).map(|to| to.max(start));
        };
        run.processes.iter_mut().for_each(|it| limit(&mut it.start, &mut it.end));
        for thread in &mut run.threads {
            // The overhead is known only for a thread's whole life, over which it is taken to be even.
            let life = thread.end.unwrap_or(kept.written.max(run.end)).saturating_sub(thread.start);
            limit(&mut thread.start, &mut thread.end);
            let inside = thread.end.unwrap_or(run.end).saturating_sub(thread.start).min(life);
            thread.overhead = share(thread.overhead, inside, life);
        }
        // Each part repeats the times that are known beforehand.
        run.unrecorded.sort_by_key(|it| (it.process, it.tid, it.begin, Reverse(it.end)));
        run.unrecorded.dedup_by_key(|it| (it.process, it.tid, it.begin));
        run.unrecorded.retain_mut(|it| {
            (it.begin, it.end) = (it.begin.max(start), it.end.min(end));
            it.begin < it.end
        });
        Some(Self { start, end, straddling: HashSet::default() })
    }

    /// The note of a window like this one that begins at `start`.
    pub(super) fn later(&self, start: Nanos, run: &mut Run) -> Kept {
        let end = Some(self.end).filter(|&end| end < Nanos::MAX);
        Kept { start, end, snapshot: run.snapshot.take(), ..Kept::default() }
    }

    /// A sink for the first pass, which finds the slices open at the start and counts the events.
    pub(super) fn survey(&mut self) -> Survey<'_> {
        Survey { window: self, totals: Totals::default(), events: 0 }
    }

    /// `shift` is that of the times that are replayed.
    pub(super) fn clip<'a, S: ?Sized>(&'a self, shift: i64, sink: &'a mut S) -> Clipped<'a, S> {
        let [start, end] = [self.start, self.end].map(|it| it.saturating_add_signed(shift));
        Clipped { start, end, straddling: &self.straddling, sink }
    }
}

fn share(amount: Nanos, part: Nanos, whole: Nanos) -> Nanos {
    (u128::from(amount) * u128::from(part) / u128::from(whole.max(1))) as Nanos
}

#[inline(always)]
fn overlaps((begin, end): (Nanos, Nanos), (start, window_end): (Nanos, Nanos)) -> bool {
    begin <= window_end && (begin >= start || end > start)
}

/// Finds the slices that are open at the start, and counts what is in the window.
pub(super) struct Survey<'a> {
    window: &'a mut Window,
    pub totals: Totals,
    pub events: u64,
}

impl Survey<'_> {
    #[inline(always)]
    fn holds(&self, begin: Nanos, end: Nanos) -> bool {
        overlaps((begin, end), (self.window.start, self.window.end))
    }
}

impl Sink for Survey<'_> {
    #[inline(always)]
    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        if !self.holds(slice.begin, end) {
            return Ok(());
        }
        let begins_inside = slice.begin >= self.window.start;
        if !begins_inside {
            self.window.straddling.insert(slice.id);
        }
        *match count_key(slice.roles) {
            count::MARKERS => &mut self.totals.markers,
            count::PROBES => &mut self.totals.probes,
            count::CALLS => &mut self.totals.calls,
            _ => &mut self.totals.other_slices,
        } += 1;
        if !slice.roles.is_added_by_tracer() {
            let ends_inside = ending == Ending::Normal && end <= self.window.end;
            self.events += u64::from(begins_inside);
            self.events += u64::from(ends_inside && !slice.is(Roles::INSTANT));
        }
        Ok(())
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        let count = u64::from(self.holds(work.begin, work.end));
        self.events += count;
        match work.operation {
            Operation::Kernel { .. } => self.totals.kernels += count,
            Operation::Graph => self.totals.whole_replays += count,
            _ => self.totals.transfers += count,
        }
        Ok(())
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        self.totals.samples += u64::from(self.holds(sample.time, sample.time));
        Ok(())
    }

    fn wait(&mut self, wait: &Wait<'_>) -> io::Result<()> {
        self.totals.waits += u64::from(self.holds(wait.begin, wait.end));
        Ok(())
    }

    fn reading(&mut self, reading: &Reading) -> io::Result<()> {
        self.totals.readings += u64::from(self.holds(reading.time, reading.time));
        Ok(())
    }
}

pub(super) struct Clipped<'a, S: ?Sized> {
    start: Nanos,
    end: Nanos,
    straddling: &'a HashSet<SliceId>,
    sink: &'a mut S,
}

impl<S: ?Sized> Clipped<'_, S> {
    #[inline(always)]
    fn holds(&self, time: Nanos) -> bool {
        (self.start..=self.end).contains(&time)
    }

    /// The slice cut to the start of the window, or `None` if it is outside the window.
    #[inline(always)]
    fn shown<'a>(&self, slice: &'a Slice) -> Option<Cow<'a, Slice>> {
        let has = |link: &Link| self.holds(link.begin);
        if self.holds(slice.begin) && slice.link.as_deref().is_none_or(has) {
            return Some(Cow::Borrowed(slice));
        }
        (self.holds(slice.begin) || self.straddling.contains(&slice.id)).then(|| {
            Cow::Owned(Slice { begin: slice.begin.max(self.start), link: None, ..slice.clone() })
        })
    }
}

impl<S: Sink + ?Sized> Sink for Clipped<'_, S> {
    fn wants_nested_slices(&self) -> bool {
        self.sink.wants_nested_slices()
    }

    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        self.shown(slice).map_or(Ok(()), |slice| self.sink.begin(&slice))
    }

    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        let Some(shown) = self.shown(slice) else { return Ok(()) };
        let is_cut = match ending {
            Ending::Unfinished => end >= self.end,
            _ => end > self.end || slice.begin < self.start && ending == Ending::Normal,
        };
        let end = end.min(self.end).max(shown.begin);
        self.sink.end(&shown, end, if is_cut { Ending::Clipped } else { ending })
    }

    fn gap(&mut self, thread: ThreadId, length: Nanos) {
        self.sink.gap(thread, length);
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        if !overlaps((work.begin, work.end), (self.start, self.end)) {
            return Ok(());
        }
        let launch = work.launch.filter(|launch| self.holds(launch.begin));
        let (begin, end) = (work.begin.max(self.start), work.end.min(self.end));
        if (begin, end, launch) == (work.begin, work.end, work.launch) {
            return self.sink.gpu_work(work);
        }
        self.sink.gpu_work(&GpuWork { begin, end, launch, ..work.clone() })
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        if !self.holds(sample.time) {
            return Ok(());
        }
        self.sink.sample(&Sample { weight: sample.weight.min(sample.time - self.start), ..*sample })
    }

    fn wait(&mut self, wait: &Wait<'_>) -> io::Result<()> {
        if !overlaps((wait.begin, wait.end), (self.start, self.end)) {
            return Ok(());
        }
        let (begin, end) = (wait.begin.max(self.start), wait.end.min(self.end));
        let duration = share(wait.duration, end - begin, wait.end - wait.begin);
        self.sink.wait(&Wait { begin, end, duration, ..*wait })
    }

    fn reading(&mut self, reading: &Reading) -> io::Result<()> {
        if self.holds(reading.time) { self.sink.reading(reading) } else { Ok(()) }
    }
}
