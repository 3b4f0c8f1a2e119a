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

impl SamplingPlan {
    pub(super) fn of(&self, clock: SampleClock) -> Option<&ClockPlan> {
        match clock {
            SampleClock::CpuTime => self.cpu_time.as_ref(),
            SampleClock::RealTime => self.real_time.as_ref(),
        }
    }

    /// The fields of the runtime's variable that start its timers.
    pub fn runtime_fields(&self, collector_uses_perf: bool) -> String {
        let mut fields = Field(key::STACK_LEN, self.stack_bytes).to_string();
        for &clock in SampleClock::ALL {
            let is_timed = clock == SampleClock::RealTime || !collector_uses_perf;
            let Some(plan) = self.of(clock).filter(|_| is_timed) else { continue };
            let ClockPlan { period, window: Range { start, end }, threads } = plan;
            let mut timer = format!("{} {period} {start} {end}", clock as u8);
            for range in threads.clone().unwrap_or_else(Ids::all).0 {
                timer += &format!(" {} {}", range.start(), range.end());
            }
            fields += &Field(key::TIMER, timer).to_string();
        }
        fields
    }
}
