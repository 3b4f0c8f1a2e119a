//! What is kept of the steps of one thread, in bounded memory.

use crate::analyses::{add, timing::Durations};
use rocsys_trace_schema::Nanos;
use serde::{Deserialize, Serialize};
use std::mem;

/// Warm-up is looked for among this many first steps.
const LEADING: usize = 64;
const MAX_KEPT: usize = 1000;
const MAX_SLOWEST: usize = 32;
/// Recording a step's operators is assumed to make it at most this many times as long.
const SAMPLING_COST: u64 = 2;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Step {
    /// From 1.
    pub index: u64,
    pub begin: Nanos,
    pub end: Nanos,
    /// The time since the step before in which its thread waited for a GPU or for other ranks.
    pub waited: Nanos,
    /// Whether it is among the steps whose operators were recorded, if not all were.
    pub has_operators: bool,
    /// The most that it lost to recording the kernels of graphs that can be recorded whole.
    pub graph_cost: Nanos,
}

impl Step {
    #[inline(always)]
    pub(super) fn ns(&self) -> Nanos {
        self.end - self.begin
    }

    /// Its length without what the tracer may have added, by which slow steps are found.
    #[inline(always)]
    pub(super) fn fair_ns(&self) -> Nanos {
        let ns = self.ns().saturating_sub(self.graph_cost);
        if self.has_operators { ns / SAMPLING_COST } else { ns }
    }

    /// Whether it was recorded in more detail than other steps, and so took longer.
    #[inline(always)]
    pub(super) fn is_sampled(&self) -> bool {
        self.has_operators || self.graph_cost > 0
    }
}

/// Sampled steps are slower than the others, so they count only if there are hardly any others.
fn are_plain_steps_usual(plain_count: u64, sampled_count: u64) -> bool {
    plain_count > sampled_count / 16
}

/// The lengths of steps after the warm-up.
#[derive(Serialize, Deserialize)]
pub(super) struct Lengths {
    plain: Durations,
    sampled: Durations,
}

impl Lengths {
    fn new() -> Self {
        Self { plain: Durations::new(0), sampled: Durations::new(0) }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.plain.merge(other.plain);
        self.sampled.merge(other.sampled);
    }

    pub(super) fn usual(&mut self) -> &mut Durations {
        if are_plain_steps_usual(self.plain.count(), self.sampled.count()) {
            &mut self.plain
        } else {
            &mut self.sampled
        }
    }

    /// The length beyond which a step is slow, and not just a part of the usual spread.
    pub(super) fn slow_limit(&mut self) -> Nanos {
        let usual = self.usual();
        let [low, median, high] = [25, 50, 75].map(|percent| usual.percentile(percent));
        // With few steps, the upper quartile can be the slow step itself.
        let spread = if usual.count() >= 8 { high.saturating_add((high - low) * 3) } else { 0 };
        (median + median / 2).max(spread)
    }
}

pub(super) struct Tally {
    pub count: u64,
    /// Of those that have operators.
    pub sampled_count: u64,
    plain_count: u64,
    pub total_ns: Nanos,
    pub first_begin: Nanos,
    pub last_end: Nanos,
    last_index: u64,
    /// They are in `lengths` and `slowest` only once the warm-up is known.
    leading: Vec<Step>,
    pub lengths: Lengths,
    /// All steps, or an even sample of them, in order.
    pub kept: Vec<Step>,
    /// A step is kept if the hash of its index is at most this.
    kept_limit: u64,
    /// The slowest first.
    pub slowest: Vec<Step>,
}

/// Unlike every n-th step, a sample by this hash cannot fall in with a period of the program's.
#[inline(always)]
fn spread_evenly(index: u64) -> u64 {
    index.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Tally {
    pub(super) fn new() -> Self {
        Self {
            count: 0,
            sampled_count: 0,
            plain_count: 0,
            total_ns: 0,
            first_begin: Nanos::MAX,
            last_end: 0,
            last_index: 0,
            leading: Vec::new(),
            lengths: Lengths::new(),
            kept: Vec::new(),
            kept_limit: u64::MAX,
            slowest: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, step: Step) {
        self.count += 1;
        self.last_index = step.index;
        self.sampled_count += u64::from(step.has_operators);
        self.plain_count += u64::from(!step.is_sampled());
        add(&mut self.total_ns, step.ns());
        self.first_begin = self.first_begin.min(step.begin);
        self.last_end = self.last_end.max(step.end);
        if spread_evenly(step.index) <= self.kept_limit {
            self.keep(step);
        }
        if self.leading.len() < LEADING { self.leading.push(step) } else { self.add_steady(step) }
    }

    /// From the beginning of its first step to the end of its last.
    pub(super) fn extent(&self) -> Nanos {
        self.last_end.saturating_sub(self.first_begin)
    }

    pub(super) fn first_ns(&self) -> Nanos {
        self.leading.first().map_or(0, Step::ns)
    }

    #[cold]
    fn keep(&mut self, step: Step) {
        self.kept.push(step);
        if self.kept.len() > MAX_KEPT {
            self.kept_limit /= 2;
            self.kept.retain(|step| spread_evenly(step.index) <= self.kept_limit);
        }
    }

    #[inline]
    fn add_steady(&mut self, step: Step) {
        let Lengths { plain, sampled } = &mut self.lengths;
        if step.is_sampled() { sampled } else { plain }.add(step.ns());
        if self.slowest.get(MAX_SLOWEST - 1).is_none_or(|last| step.fair_ns() > last.fair_ns()) {
            let place = self.slowest.partition_point(|it| it.fair_ns() >= step.fair_ns());
            self.slowest.insert(place, step);
            self.slowest.truncate(MAX_SLOWEST);
        }
    }

    /// Gives the steps of a window their numbers in the whole run, after the warm-up was taken.
    pub(super) fn number_up_to(&mut self, last_index: u64) {
        let offset = last_index.saturating_sub(self.last_index);
        self.kept.iter_mut().chain(&mut self.slowest).for_each(|step| add(&mut step.index, offset));
    }

    /// Takes out the first steps, for as long as they are a quarter longer than most, and counts
    /// the rest. `first_has_start_up` says that the first step has no known beginning. A window
    /// from the middle of a run has no other warm-up.
    pub(super) fn take_warm_up(&mut self, first_has_start_up: bool, is_window: bool) -> Vec<Step> {
        let has_plain = are_plain_steps_usual(self.plain_count, self.count - self.plain_count);
        let usual = self.kept.iter().filter(|step| step.is_sampled() != has_plain);
        let mut lengths = Vec::from_iter(usual.map(Step::ns));
        lengths.sort_unstable();
        let median = lengths.get(lengths.len().saturating_sub(1) / 2).copied().unwrap_or(0);
        let mut warm_up = mem::take(&mut self.leading);
        let mut previous = Nanos::MAX;
        let count = warm_up.iter().take(self.count as usize / 2).take_while(|step| {
            let ns = if has_plain { step.fair_ns() } else { step.ns() };
            // Compiling can take several steps. After those, a leap is a stall and no warm-up.
            let is_leap = ns / 4 > mem::replace(&mut previous, ns) && step.index > 5;
            ns > median + median / 4 && !is_leap && !is_window
                || first_has_start_up && step.index == 1
        });
        let count = count.count();
        warm_up.split_off(count).into_iter().for_each(|step| self.add_steady(step));
        self.kept.retain(|step| warm_up.last().is_none_or(|last| step.index > last.index));
        warm_up
    }
}
