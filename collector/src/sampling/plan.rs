//! What to sample, and how.

use crate::Ids;
use rocsys_runtime::config::{Field, key};
use rocsys_trace_schema::{Nanos, SampleClock};
use std::ops::Range;

/// How CPU time is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SamplingBackend {
    /// By perf events where they are allowed, and otherwise by timers.
    Auto,
    Perf,
    Timer,
}

/// Which samples of one clock to take.
#[derive(Clone, Debug, PartialEq)]
pub struct ClockPlan {
    pub period: Nanos,
    /// Samples at other times are left out.
    pub window: Range<Nanos>,
    /// Threads by their order of creation in a process, from 0; `None` for all.
    pub threads: Option<Ids>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SamplingPlan {
    pub backend: SamplingBackend,
    pub cpu_time: Option<ClockPlan>,
    pub real_time: Option<ClockPlan>,
    pub stack_bytes: u32,
    /// Whether inlined functions get frames of their own.
    pub inlines: bool,
}

impl ClockPlan {
    /// `index` is the thread's place in the order of creation, if that is known.
    pub(super) fn covers_thread(&self, index: Option<u32>) -> bool {
        self.threads.as_ref().is_none_or(|wanted| index.is_some_and(|it| wanted.contains(it)))
    }
}

impl SamplingPlan {
    /// For a sampler that only reads CPU counters.
    pub(crate) const NO_STACKS: Self = Self {
        backend: SamplingBackend::Perf,
        cpu_time: None,
        real_time: None,
        stack_bytes: 0,
        inlines: false,
    };

    pub(super) fn clocks(&self) -> impl Iterator<Item = (SampleClock, &ClockPlan)> + Clone {
        let clocks =
            [(SampleClock::CpuTime, &self.cpu_time), (SampleClock::RealTime, &self.real_time)];
        clocks.into_iter().filter_map(|(clock, plan)| Some((clock, plan.as_ref()?)))
    }

    /// The period at which running threads are sampled. Both clocks choose from those samples.
    pub(crate) fn period(&self) -> Nanos {
        self.clocks().map(|(_, plan)| plan.period).min().unwrap_or(Nanos::MAX)
    }

    /// The fields of the runtime's variable that start its timers.
    pub fn runtime_fields(&self, collector_uses_perf: bool) -> String {
        let mut fields = Field(key::STACK_LEN, self.stack_bytes).to_string();
        if collector_uses_perf {
            return fields;
        }
        let plans = self.clocks().map(|(_, plan)| plan);
        let start = plans.clone().map(|plan| plan.window.start).min().unwrap_or(0);
        let end = plans.clone().map(|plan| plan.window.end).max().unwrap_or(0);
        let mut timer = format!("{} {start} {end}", self.period());
        for range in plans.clone().flat_map(|it| it.threads.clone().unwrap_or_else(Ids::all).0) {
            timer += &format!(" {} {}", range.start(), range.end());
        }
        if plans.clone().any(|plan| plan.threads.is_some()) {
            fields += &Field(key::THREAD_INDEXES, "").to_string();
        }
        fields + &Field(key::TIMER, timer).to_string()
    }
}
