//! Decides what a stack stands for: a sample of either clock, or a wait.
//!
//! Real time is running time plus waits, so it needs no timer that would interrupt a sleep.

use super::{Program, SamplingPlan};
use crate::polling::CpuEvent;
use rocsys_trace_schema::{Nanos, SampleClock, WaitKind};
use smallvec::SmallVec;
use std::{ops::Range, sync::Arc};

/// Whose stack was taken, and which time it stands for.
#[derive(Clone, Debug)]
pub(crate) struct Moment {
    pub program: Arc<Program>,
    pub tid: u32,
    /// The time of a sample, or the end of a wait.
    pub time: Nanos,
    /// A length of time, or the increase of a counter.
    pub weight: u64,
    pub meaning: Meaning,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Meaning {
    Sample(SampleClock),
    /// An increase of a CPU counter, which has no stack of its own.
    Count(&'static CpuEvent),
    Wait {
        begin: Nanos,
        kind: WaitKind,
    },
    /// This many samples of real time, spread over a wait.
    RealTimeSamples {
        begin: Nanos,
        count: u64,
    },
}

/// The time, the weight and the meaning of each moment that one stack gives.
pub(super) type Meanings = SmallVec<[(Nanos, Nanos, Meaning); 2]>;

/// One thread's progress towards its next sample of each clock.
#[derive(Default)]
pub(super) struct ThreadClocks {
    /// Its place in the order of creation, if that is known.
    pub index: Option<u32>,
    unsampled: [Nanos; 2],
}

impl ThreadClocks {
    /// How many periods end as the clock advances by `time`.
    fn advance(&mut self, clock: SampleClock, time: Nanos, period: Nanos) -> u64 {
        let unsampled = &mut self.unsampled[clock as usize];
        let total = unsampled.saturating_add(time);
        *unsampled = total % period;
        total / period
    }

    /// The thread has run for `weight`, up to `time`.
    pub(super) fn ran(&mut self, plan: &SamplingPlan, time: Nanos, weight: Nanos) -> Meanings {
        let mut meanings = Meanings::new();
        for (clock, plan) in plan.clocks() {
            if plan.window.contains(&time) && plan.covers_thread(self.index) {
                let weight = self.advance(clock, weight, plan.period) * plan.period;
                meanings.extend((weight > 0).then_some((time, weight, Meaning::Sample(clock))));
            }
        }
        meanings
    }

    /// The thread has waited for `duration` within `time`.
    pub(super) fn waited(
        &mut self,
        plan: &SamplingPlan,
        time: &Range<Nanos>,
        duration: Nanos,
        kind: WaitKind,
    ) -> Meanings {
        let mut meanings = Meanings::new();
        for (clock, plan) in plan.clocks() {
            let (begin, end) = (time.start.max(plan.window.start), time.end.min(plan.window.end));
            if begin >= end || !plan.covers_thread(self.index) {
                continue;
            }
            let duration = share_of(duration, &(begin..end), time);
            if meanings.is_empty() {
                meanings.push((end, duration, Meaning::Wait { begin, kind }));
            }
            if clock == SampleClock::RealTime
                && let count @ 1.. = self.advance(clock, duration, plan.period)
            {
                meanings.push((
                    end,
                    count * plan.period,
                    Meaning::RealTimeSamples { begin, count },
                ));
            }
        }
        meanings
    }
}

/// How much of `amount`, which is spread over `whole`, falls in `part`.
pub(crate) fn share_of(amount: Nanos, part: &Range<Nanos>, whole: &Range<Nanos>) -> Nanos {
    let [part, whole] = [part, whole].map(|it| u128::from(it.end.saturating_sub(it.start)));
    (u128::from(amount) * part / whole.max(1)) as Nanos
}
