//! The lengths of something that repeats, and whether the next one is slow.

use crate::{Histogram, Nanos, SlowRule, StepTimes, ThreadId, TimedStep};
use std::collections::VecDeque;

const RECENT: usize = 64;
/// A limit that is a multiple of the median applies only after this many occurrences.
const WARM_UP: u64 = 8;
/// A slow one must also exceed the median by this much, since any system causes shorter delays.
const JITTER: Nanos = 1_000_000;
/// Recording a step's operators is assumed to make it this many times as long, unless the steps
/// that were sampled show more.
const SAMPLING_COST: f64 = 2.0;
/// It adds no more than this many typical sampled steps, since a stall has no more operators.
const MAX_SAMPLING_COST: f64 = 4.0;

#[derive(Clone, Copy)]
pub(super) struct Occurrence {
    /// `None` for GPU work.
    pub thread: Option<ThreadId>,
    pub begin: Nanos,
    pub end: Nanos,
    pub is_sampled: bool,
}

impl Occurrence {
    #[inline(always)]
    pub(super) fn ns(&self) -> Nanos {
        self.end.saturating_sub(self.begin)
    }
}

#[derive(Clone, Default)]
pub(super) struct Series {
    pub times: StepTimes,
    /// The number of the latest, which counts those that were left out too.
    pub index: u64,
    pub recent: VecDeque<Occurrence>,
    sampled: Histogram,
    /// Both medians are computed again now and then.
    pub median: Nanos,
    sampled_median: Nanos,
}

impl Series {
    #[inline(always)]
    pub(super) fn add(&mut self, it: Occurrence, run_start: Nanos) {
        self.index += 1;
        let (begin_ns, sampled) = (it.begin.saturating_sub(run_start), it.is_sampled);
        self.times.add(TimedStep { index: self.index, begin_ns, ns: it.ns(), sampled });
        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(it);
        let count = self.count();
        if sampled {
            self.sampled.add(it.ns());
        }
        if count < 64 || count.is_power_of_two() || count.is_multiple_of(4096) {
            self.renew_medians();
        }
    }

    #[cold]
    fn renew_medians(&mut self) {
        self.median = self.times.percentile(50);
        self.sampled_median = self.sampled.percentile(50).unwrap_or(0);
    }

    pub(super) fn count(&self) -> u64 {
        self.times.sums.count
    }

    pub(super) fn total_ns(&self) -> Nanos {
        self.times.sums.total_ns
    }

    /// The length beyond which `rule` calls the next one slow.
    #[inline]
    pub(super) fn limit(&self, rule: &SlowRule) -> Nanos {
        let relative = rule.factor.filter(|_| self.count() >= WARM_UP);
        let relative = relative
            .map(|it| ((self.median as f64 * it) as Nanos).max(self.median.saturating_add(JITTER)));
        relative.into_iter().chain(rule.limit_ns).min().unwrap_or(Nanos::MAX)
    }

    /// How long it would at least have been without the sampling of its operators.
    pub(super) fn fair_ns(&self, it: &Occurrence) -> Nanos {
        if !it.is_sampled {
            return it.ns();
        }
        let factor = (self.sampled_median as f64 / self.median.max(1) as f64).max(SAMPLING_COST);
        let most_added = match self.count() {
            ..WARM_UP => Nanos::MAX,
            _ => (MAX_SAMPLING_COST * factor * self.median as f64) as Nanos,
        };
        ((it.ns() as f64 / factor) as Nanos).max(it.ns().saturating_sub(most_added))
    }

    pub(super) fn recent_median(&self) -> Nanos {
        let plain = self.recent.iter().filter(|it| !it.is_sampled);
        let mut lengths = Vec::from_iter(plain.map(Occurrence::ns));
        lengths.sort_unstable();
        lengths.get(lengths.len() / 2).copied().unwrap_or(self.median)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampling_explains_a_longer_step_but_not_a_stall() {
        let step = |ns, is_sampled| Occurrence { thread: None, begin: 0, end: ns, is_sampled };
        let mut series = Series::default();
        (0..32).for_each(|_| series.add(step(100_000, false), 0));
        assert_eq!(series.fair_ns(&step(500_000, true)), 250_000);
        assert!((399_000_000..400_000_000).contains(&series.fair_ns(&step(400_000_000, true))));
    }
}
