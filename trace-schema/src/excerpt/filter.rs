//! Passes on the events of an excerpt.
//!
//! Whether a slice stays is known only at its end, so its beginning is held back until then, or
//! until something inside it stays.

use super::{Excerpt, Thinning};
use crate::{
    Ending, GpuWork, Link, Name, Nanos, ProcessId, Reading, Roles, Sample, Sink, Slice, SliceId,
    Wait,
};
use std::{collections::BTreeSet, io, ops::Range};

/// Work that arrives after this many later calls have stayed loses its flow.
const MAX_REMEMBERED_CALLS: usize = 1 << 18;

#[derive(Clone, Default)]
struct Stack {
    open: Vec<Slice>,
    /// How many of the outermost have been passed on.
    begun: usize,
}

pub(super) struct ExcerptFilter<'a, S: ?Sized> {
    excerpt: &'a Excerpt<'a>,
    thinning: Option<&'a mut Thinning>,
    sink: &'a mut S,
    stacks: Vec<Stack>,
    open_count: u64,
    /// The latest slices with links, such as GPU calls, that thinning has let stay.
    kept_calls: BTreeSet<SliceId>,
}

impl<'a, S: Sink + ?Sized> ExcerptFilter<'a, S> {
    pub(super) fn new(
        excerpt: &'a Excerpt<'a>,
        mut thinning: Option<&'a mut Thinning>,
        sink: &'a mut S,
    ) -> Self {
        thinning.iter_mut().for_each(|it| it.start_replay());
        let stacks = vec![Stack::default(); excerpt.recording.run().threads.len()];
        Self { excerpt, thinning, sink, stacks, open_count: 0, kept_calls: BTreeSet::new() }
    }

    fn bounds(&self, slice: &Slice) -> Range<Nanos> {
        self.excerpt.bounds(self.excerpt.process_of(slice.thread))
    }

    fn keeps(&mut self, name: &Name, len: Nanos, is_begun: bool) -> bool {
        self.thinning.as_mut().is_none_or(|it| it.keeps(name, len, is_begun, self.open_count))
    }

    fn keeps_point(&mut self) -> bool {
        self.thinning.as_mut().is_none_or(|it| it.keeps_point())
    }

    /// Whether the slice that `link` leads to has stayed, at the time that the link knows it by.
    fn has_cause(&self, process: ProcessId, link: &Link) -> bool {
        self.excerpt.has_point(process, link.begin)
            && (self.thinning.is_none() || self.kept_calls.contains(&link.slice))
    }

    /// The slice as it is passed on: without its link, if that would lead nowhere.
    fn copy(&self, slice: &Slice) -> Slice {
        let mut copy = slice.clone();
        copy.link.take_if(|link| !self.has_cause(self.excerpt.process_of(slice.thread), link));
        copy
    }

    /// Passes on the beginnings that are held back, up to that of the innermost `slice`.
    fn begin_held(&mut self, slice: &Slice) -> io::Result<()> {
        let earliest = self.bounds(slice).start;
        let Stack { open, begun } = &mut self.stacks[slice.thread.index()];
        for held in &mut open[*begun..] {
            held.begin = held.begin.max(earliest);
            if self.thinning.is_some() && held.is(Roles::STARTS_LINKS) {
                self.kept_calls.insert(held.id);
                if self.kept_calls.len() > MAX_REMEMBERED_CALLS {
                    self.kept_calls.pop_first();
                }
            }
            self.sink.begin(held)?;
        }
        *begun = open.len();
        Ok(())
    }

    /// Whether it is known from its beginning that a slice is kept, so that it need not be held back.
    #[inline]
    fn is_sure_to_stay(&self, slice: &Slice) -> bool {
        self.thinning.is_none()
            && self.excerpt.has_point(self.excerpt.process_of(slice.thread), slice.begin)
    }

    fn end_on_lane(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        if !self
            .excerpt
            .shown_len(slice, end)
            .is_some_and(|len| self.keeps(&slice.name, len, false))
        {
            return Ok(());
        }
        let bounds = self.bounds(slice);
        let shown = Slice { begin: slice.begin.max(bounds.start), ..self.copy(slice) };
        if !self.is_sure_to_stay(slice) {
            self.sink.begin(&shown)?;
        }
        end_within(self.sink, &shown, slice.begin..end, bounds.end, ending)
    }
}

fn end_within(
    sink: &mut (impl Sink + ?Sized),
    shown: &Slice,
    whole: Range<Nanos>,
    limit: Nanos,
    ending: Ending,
) -> io::Result<()> {
    let end = whole.end.min(limit).max(shown.begin);
    let is_clipped = end < whole.end || shown.begin > whole.start && ending == Ending::Normal;
    sink.end(shown, end, if is_clipped { Ending::Clipped } else { ending })
}

impl<S: Sink + ?Sized> Sink for ExcerptFilter<'_, S> {
    #[inline]
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        if self.excerpt.rejects(slice) {
            return Ok(());
        }
        let is_sure_to_stay = self.is_sure_to_stay(slice);
        if slice.on_lane {
            // Links can lead to it before it ends, and a sink must have seen it begin by then.
            return if is_sure_to_stay { self.sink.begin(&self.copy(slice)) } else { Ok(()) };
        }
        let held = self.copy(slice);
        self.stacks[slice.thread.index()].open.push(held);
        self.open_count += 1;
        if is_sure_to_stay { self.begin_held(slice) } else { Ok(()) }
    }

    #[inline]
    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        if slice.on_lane {
            return self.end_on_lane(slice, end, ending);
        }
        let Stack { open, begun } = &self.stacks[slice.thread.index()];
        if open.last().is_none_or(|last| last.id != slice.id) {
            return Ok(());
        }
        let is_begun = *begun == open.len();
        self.open_count -= 1;
        let len = self.excerpt.shown_len(slice, end);
        let is_kept = len.is_some_and(|len| self.keeps(&slice.name, len, is_begun)) || is_begun;
        if is_kept {
            self.begin_held(slice)?;
        }
        let stack = &mut self.stacks[slice.thread.index()];
        let shown = stack.open.pop().filter(|_| is_kept);
        stack.begun = stack.begun.min(stack.open.len());
        let Some(mut shown) = shown else { return Ok(()) };
        shown.results.clone_from(&slice.results);
        let limit = self.bounds(slice).end;
        end_within(self.sink, &shown, slice.begin..end, limit, ending)
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        if !self.excerpt.has_work(work) || !self.keeps(&work.name, work.end - work.begin, false) {
            return Ok(());
        }
        let launch = work.launch.filter(|launch| self.has_cause(work.process, launch));
        self.sink.gpu_work(&GpuWork { launch, ..work.clone() })
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        let process = self.excerpt.process_of(sample.thread);
        let is_kept = self.excerpt.has_point(process, sample.time) && self.keeps_point();
        if is_kept { self.sink.sample(sample) } else { Ok(()) }
    }

    fn wait(&mut self, wait: &Wait<'_>) -> io::Result<()> {
        let process = self.excerpt.process_of(wait.thread);
        if !(self.excerpt.overlaps(process, wait.begin..wait.end) && self.keeps_point()) {
            return Ok(());
        }
        let shown = super::clip(wait.begin..wait.end, &self.excerpt.bounds(process));
        let (begin, end) = (shown.start, shown.end.max(shown.start));
        let length = u128::from(wait.end - wait.begin).max(1);
        let duration = (u128::from(wait.duration) * u128::from(end - begin) / length) as Nanos;
        self.sink.wait(&Wait { begin, end, duration, ..wait.clone() })
    }

    fn reading(&mut self, reading: &Reading) -> io::Result<()> {
        let process = self.excerpt.recording.run().counter(reading.counter).process;
        let is_kept = self.excerpt.has_point(process, reading.time) && self.keeps_point();
        if is_kept { self.sink.reading(reading) } else { Ok(()) }
    }
}
