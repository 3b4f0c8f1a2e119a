//! Adds up idle time by its cause.

use super::report::Activity;
use crate::{
    analyses::add,
    gpu_timeline::{GpuPhase, SampledPlace},
    walk::Context,
};
use foldhash::HashMap;
use rocsys_trace_schema::Nanos;
use serde::{Deserialize, Serialize};

/// What a GPU waited for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Cause {
    pub gpu_phase: GpuPhase,
    pub context: Context,
    pub activity: Activity,
    /// Whether its samples are those of Python's main thread, for which the launching one works.
    pub is_for_main: bool,
}

impl Cause {
    #[inline(always)]
    pub(super) fn before_launch(gpu_phase: GpuPhase, context: Context, is_for_main: bool) -> Self {
        let activity = if context.call.is_some() { Activity::Call } else { Activity::Host };
        Self { gpu_phase, context, activity, is_for_main }
    }

    pub(super) fn unknown(gpu_phase: GpuPhase) -> Self {
        Self {
            gpu_phase,
            context: Context::default(),
            activity: Activity::Unknown,
            is_for_main: false,
        }
    }
}

/// One time that a GPU waited for a launch.
#[derive(Clone, Copy, Default)]
pub(super) struct Gap {
    /// When that launch began.
    pub launch: Nanos,
    /// Whether launching alone can explain it.
    pub is_short: bool,
}

/// Idle time, by the length of the gaps that it is in.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct IdleAmount {
    pub short: Nanos,
    pub long: Nanos,
    /// The most of the long time that was in one gap.
    pub longest: Nanos,
    /// The launch that ends the latest long gap, and the time in that.
    latest: (Nanos, Nanos),
}

impl IdleAmount {
    pub(super) fn new(short: Nanos, long: Nanos, longest: Nanos) -> Self {
        Self { short, long, longest: longest.min(long), latest: (0, 0) }
    }

    #[inline(always)]
    fn add(&mut self, gap: Gap, time: Nanos) {
        if gap.is_short {
            return add(&mut self.short, time);
        }
        add(&mut self.long, time);
        let before = if self.latest.0 == gap.launch { self.latest.1 } else { 0 };
        self.latest = (gap.launch, before.saturating_add(time));
        self.longest = self.longest.max(self.latest.1);
    }

    pub(super) fn merge(&mut self, other: Self) {
        add(&mut self.short, other.short);
        add(&mut self.long, other.long);
        self.longest = self.longest.max(other.longest);
    }

    pub(super) fn total(&self) -> Nanos {
        self.short.saturating_add(self.long)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub cause: Cause,
    pub idle: IdleAmount,
    pub gaps: GapsInCall,
    /// In how many calls the GPU was idle at some time, and when the last of those began.
    pub calls: u64,
    last_call: Nanos,
}

/// The gaps that began while the thread was in a call.
///
/// Without the call, the thread would be ahead by the time that it waited there. It would use up
/// that lead to launch sooner in the gaps that follow, so it can save no more than the lead.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct GapsInCall {
    pub count: u64,
    pub length: Nanos,
    lead: Nanos,
    pub saved: Nanos,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct IdleByCause {
    pub entries: Vec<Entry>,
    #[serde(skip)]
    positions: HashMap<Cause, usize>,
    /// For each activity, the position of the entry used last, which is usually the next too.
    #[serde(skip)]
    recent: [usize; Activity::Unknown as usize + 1],
    /// The time that the samples at each place stand for.
    pub samples: HashMap<(Cause, SampledPlace), IdleAmount>,
}

impl IdleByCause {
    #[inline(always)]
    fn entry(&mut self, cause: Cause) -> &mut Entry {
        let mut position = self.recent[cause.activity as usize];
        if self.entries.get(position).is_none_or(|entry| entry.cause != cause) {
            position = self.look_up(cause);
        }
        &mut self.entries[position]
    }

    #[inline(never)]
    fn look_up(&mut self, cause: Cause) -> usize {
        let position = *self.positions.entry(cause).or_insert_with(|| {
            let (idle, gaps, calls, last_call) = Default::default();
            self.entries.push(Entry { cause, idle, gaps, calls, last_call });
            self.entries.len() - 1
        });
        self.recent[cause.activity as usize] = position;
        position
    }

    /// `call_begin` is that of the call that the cause has, if any.
    #[inline(always)]
    pub(super) fn charge(&mut self, cause: Cause, gap: Gap, idle: Nanos, call_begin: Nanos) {
        let entry = self.entry(cause);
        entry.idle.add(gap, idle);
        entry.calls += u64::from(std::mem::replace(&mut entry.last_call, call_begin) != call_begin);
    }

    /// Counts a gap that began when the thread had `waited` in the call.
    #[inline(always)]
    pub(super) fn add_gap_in_call(&mut self, cause: Cause, waited: Nanos, length: Nanos) {
        let gaps = &mut self.entry(cause).gaps;
        gaps.count += 1;
        gaps.length += length;
        add(&mut gaps.lead, waited);
        let saved = gaps.lead.min(length);
        gaps.lead -= saved;
        gaps.saved += saved;
    }

    #[inline(never)]
    pub(super) fn add_sample(&mut self, cause: Cause, place: SampledPlace, gap: Gap, time: Nanos) {
        self.samples.entry((cause, place)).or_default().add(gap, time);
    }

    /// Frees what only charging needs. Afterwards it can only be merged into another.
    pub(super) fn into_sums(self) -> Self {
        Self { entries: self.entries, samples: self.samples, ..Self::default() }
    }

    /// `position_of` gives the number here of each GPU of `other`. The lead that one rank has left is
    /// of no use to another, so it is dropped.
    pub(super) fn merge(&mut self, other: Self, position_of: impl Fn(usize) -> usize) {
        let here = |cause: Cause| Cause {
            gpu_phase: cause.gpu_phase.on(position_of(cause.gpu_phase.gpu())),
            ..cause
        };
        for Entry { cause, idle, gaps, calls, .. } in other.entries {
            let sum = self.entry(here(cause));
            sum.idle.merge(idle);
            sum.calls += calls;
            sum.gaps.count += gaps.count;
            sum.gaps.length += gaps.length;
            sum.gaps.saved += gaps.saved;
        }
        for ((cause, place), time) in other.samples {
            self.samples.entry((here(cause), place)).or_default().merge(time);
        }
    }
}
