//! Follows the slices that repeat on a thread, since any of them may prove to be the steps.

use super::{
    Progress, Source,
    tally::{Step, Tally},
    without_number,
};
use crate::walk::{NameId, Span};
use foldhash::{HashMap, fast::FixedState};
use rocsys_trace_schema::{Nanos, Roles, Slice, ThreadId};
use std::hash::BuildHasher;

const MAX_REPEATS: usize = 1024;
const MAX_SEEN_ONCE: usize = 1 << 14;
/// A range must come this often to be a step, and more often if its name ends in a number.
const LEAST_COUNT: u64 = 3;
const LEAST_NUMBERED_COUNT: u64 = 5;
/// After this many steps it is known whether there is time between them.
const TRIAL: u64 = 16;

/// The slices of one name on one thread.
pub(super) struct Repeat {
    pub source: Source,
    pub thread: ThreadId,
    pub name: String,
    is_numbered: bool,
    pub parent: Option<NameId>,
    pub slices: Tally,
    /// From each beginning to the next. It is dropped if the slices fill that time anyway.
    pub cycles: Option<Tally>,
    /// How many slices took three quarters of their cycle.
    filling: u64,
    last: Step,
    progress: Progress,
}

impl Repeat {
    pub(super) fn repeats(&self) -> bool {
        self.slices.count >= if self.is_numbered { LEAST_NUMBERED_COUNT } else { LEAST_COUNT }
    }

    /// Whether most of its slices take three quarters of the time up to the next. Sums would not
    /// tell, since one slice can hold the start-up or a stall.
    pub(super) fn fills_its_time(&self) -> bool {
        self.filling > self.slices.count.saturating_sub(1) / 2
    }

    /// Ends the last cycle at `end`, and gives them all.
    pub(super) fn take_cycles(&mut self, end: Option<Nanos>) -> Option<Tally> {
        let mut cycles = self.cycles.take()?;
        if let Some(end) = end {
            cycles.add(Step { end: end.max(self.last.end), ..self.last });
        }
        Some(cycles)
    }

    #[inline]
    fn add(&mut self, begin: Nanos, end: Nanos, progress: Progress) {
        let (index, waited) = (self.last.index + 1, progress.waited - self.progress.waited);
        let has_operators = progress.sampled_slices > self.progress.sampled_slices;
        let graph_cost = progress.graph_cost - self.progress.graph_cost;
        let step = Step { index, begin, end, waited, graph_cost, has_operators };
        self.slices.add(step);
        if let Some(cycles) = self.cycles.as_mut().filter(|_| index > 1) {
            cycles.add(Step { end: begin.max(self.last.begin), ..self.last });
        }
        let between = begin.saturating_sub(self.last.end);
        self.filling += u64::from(index > 1 && between <= self.last.ns() / 3);
        (self.last, self.progress) = (step, progress);
    }
}

#[derive(Default)]
pub(super) struct Repeats {
    pub all: Vec<Repeat>,
    /// Both are by [`key`].
    positions: HashMap<u64, u16>,
    seen_once: HashMap<u64, (Nanos, Nanos, Progress)>,
}

#[inline]
fn key(slice: &Slice, source: Source) -> u64 {
    FixedState::default().hash_one((without_number(&slice.name), slice.thread.0, source as u8))
}

impl Repeats {
    /// A short hash of a range's name without its number, and its position if it has one.
    #[inline(never)]
    pub(super) fn look_up(&self, range: &Slice) -> (u16, Option<u16>) {
        let key = key(range, Source::Range);
        (key as u16 | 1, self.positions.get(&key).copied())
    }

    /// `position` is what was known as the span began.
    #[inline]
    pub(super) fn add(
        &mut self,
        span: &Span<'_>,
        source: Source,
        position: Option<u16>,
        progress: Progress,
    ) {
        let Some(position) = position.or_else(|| self.admit(span, source, progress)) else {
            return;
        };
        let is_alone = self.all.len() == 1;
        let repeat = &mut self.all[usize::from(position)];
        repeat.add(span.slice.begin, span.end, progress);
        if repeat.slices.count == TRIAL
            && !span.slice.is(Roles::INSTANT)
            && (is_alone || repeat.fills_its_time())
        {
            repeat.cycles = None;
        }
    }

    /// A range gets a place only when it comes again, so that names which never do take none.
    #[inline(never)]
    fn admit(&mut self, span: &Span<'_>, source: Source, progress: Progress) -> Option<u16> {
        let (slice, key) = (span.slice, key(span.slice, source));
        if let Some(&position) = self.positions.get(&key) {
            return Some(position);
        }
        let is_range = source == Source::Range;
        if self.all.len() >= if is_range { MAX_REPEATS } else { 2 * MAX_REPEATS } {
            return None;
        }
        let first = self.seen_once.remove(&key);
        if first.is_none() && is_range {
            if self.seen_once.len() == MAX_SEEN_ONCE {
                self.seen_once.clear();
            }
            self.seen_once.insert(key, (slice.begin, span.end, progress));
            return None;
        }
        let name = without_number(&slice.name);
        let mut repeat = Repeat {
            source,
            thread: slice.thread,
            name: if name.is_empty() { "(number)" } else { name }.to_owned(),
            is_numbered: name.len() < slice.name.len(),
            parent: span.parent,
            slices: Tally::new(),
            cycles: (is_range || slice.is(Roles::INSTANT)).then(Tally::new),
            filling: 0,
            last: Step {
                index: 0,
                begin: 0,
                end: 0,
                waited: 0,
                graph_cost: 0,
                has_operators: false,
            },
            progress: Progress::default(),
        };
        if let Some((begin, end, progress)) = first {
            repeat.add(begin, end, progress);
        }
        let position = self.all.len() as u16;
        self.all.push(repeat);
        self.positions.insert(key, position);
        Some(position)
    }
}
