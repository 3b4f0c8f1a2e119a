//! What is known of all of a run when only its latest part is kept. None of it grows with the run.

use crate::{Histogram, Nanos};
use serde::{Deserialize, Serialize};

/// Its times count from the start of the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WholeRun {
    /// Up to when it counts.
    pub duration_ns: Nanos,
    pub events: u64,
    /// Empty in a snapshot of a run that keeps everything, since the recording has them.
    pub totals: Vec<NameTotal>,
    /// Of each process that has steps.
    pub steps: Vec<ProcessSteps>,
}

/// The slices or the GPU work of one name that have ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NameTotal {
    /// That of an event type, or `kernel` or `copy`.
    pub kind: String,
    pub name: String,
    /// Whether only a sample of them is recorded, as of the operators of some steps.
    pub sampled: bool,
    #[serde(flatten)]
    pub sums: Sums,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sums {
    pub count: u64,
    /// A slice inside another of its name adds nothing.
    pub total_ns: Nanos,
    pub min_ns: Nanos,
    pub max_ns: Nanos,
    /// Of copies and fills.
    pub bytes: u64,
}

impl Default for Sums {
    fn default() -> Self {
        Self { count: 0, total_ns: 0, min_ns: Nanos::MAX, max_ns: 0, bytes: 0 }
    }
}

impl Sums {
    #[inline(always)]
    pub fn merge(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// What the steps were taken from.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum StepSource {
    /// The user named them.
    #[default]
    Named,
    /// Slices that say that they are steps.
    Marked,
    Optimizer,
    /// The outermost range that repeats.
    Range,
    /// Several ranges that take turns.
    Cycle,
    /// The calls of an outermost module.
    Model,
    GraphReplay,
}

impl StepSource {
    /// Whether the first step has no beginning of its own, and so begins with its thread.
    pub fn first_has_start_up(self) -> bool {
        matches!(self, Self::Optimizer | Self::Model)
    }
}

/// `step` of `step 12`, `step_12` or `step#12`.
#[inline]
pub fn without_number(name: &str) -> &str {
    let digits = name.bytes().rev().take_while(u8::is_ascii_digit).count();
    if digits == 0 {
        return name;
    }
    let marks = name
        .bytes()
        .rev()
        .skip(digits)
        .take_while(|it| matches!(it, b' ' | b'_' | b'-' | b'#' | b':' | b'='));
    &name[..name.len() - digits - marks.count()]
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessSteps {
    /// 0 for those of many processes that have ended.
    pub pid: u32,
    pub rank: Option<u32>,
    pub name: String,
    pub source: StepSource,
    pub times: StepTimes,
    /// The number of the latest step, and when the latest few ended, oldest first.
    pub last_index: u64,
    pub recent_ends: Vec<Nanos>,
}

impl ProcessSteps {
    /// The number of the step that ends at `time`, if it is among the latest or follows them.
    pub fn index_at(&self, time: Nanos) -> Option<u64> {
        self.recent_ends.first().filter(|&&first| first <= time)?;
        let not_before = self.recent_ends.iter().filter(|&&end| end >= time).count();
        self.last_index.saturating_add(1).checked_sub(not_before as u64)
    }
}

/// The lengths of any number of steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepTimes {
    pub sums: Sums,
    /// Of the steps whose operators were not sampled.
    pub histogram: Histogram,
    /// The longest first.
    pub slowest: Vec<TimedStep>,
    /// All steps, in runs of `stretch_len`, which doubles whenever there are too many.
    pub stretches: Vec<Stretch>,
    stretch_len: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimedStep {
    /// From 1.
    pub index: u64,
    pub begin_ns: Nanos,
    pub ns: Nanos,
    /// Whether its operators were recorded, and those of most steps were not.
    pub sampled: bool,
}

/// Steps that follow each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stretch {
    pub first_index: u64,
    pub begin_ns: Nanos,
    pub count: u64,
    pub total_ns: Nanos,
    pub max_ns: Nanos,
}

impl StepTimes {
    pub const MAX_SLOWEST: usize = 32;
    const MAX_STRETCHES: usize = 512;

    #[inline(always)]
    pub(crate) fn add(&mut self, step: TimedStep) {
        let ns = step.ns;
        self.sums.merge(&Sums { count: 1, total_ns: ns, min_ns: ns, max_ns: ns, bytes: 0 });
        if !step.sampled {
            self.histogram.add(ns);
        }
        if self.slowest.get(Self::MAX_SLOWEST - 1).is_none_or(|last| ns > last.ns) {
            self.add_slow(step);
        }
        match self.stretches.last_mut().filter(|last| last.count < self.stretch_len) {
            Some(last) => {
                last.count += 1;
                last.total_ns = last.total_ns.saturating_add(ns);
                last.max_ns = last.max_ns.max(ns);
            }
            None => self.start_stretch(step),
        }
    }

    #[cold]
    fn add_slow(&mut self, step: TimedStep) {
        self.slowest.insert(self.slowest.partition_point(|it| it.ns >= step.ns), step);
        self.slowest.truncate(Self::MAX_SLOWEST);
    }

    #[cold]
    fn start_stretch(&mut self, TimedStep { index, begin_ns, ns, .. }: TimedStep) {
        self.stretch_len = self.stretch_len.max(1);
        if self.stretches.len() == Self::MAX_STRETCHES {
            let pairs = self.stretches.as_chunks().0.iter().map(|&[first, second]| Stretch {
                count: first.count + second.count,
                total_ns: first.total_ns.saturating_add(second.total_ns),
                max_ns: first.max_ns.max(second.max_ns),
                ..first
            });
            (self.stretches, self.stretch_len) = (pairs.collect(), 2 * self.stretch_len);
        }
        let first = Stretch { first_index: index, begin_ns, count: 1, total_ns: ns, max_ns: ns };
        self.stretches.push(first);
    }

    /// Takes in the steps of another process. The stretches stay those of this one.
    pub fn merge(&mut self, other: &Self) {
        self.sums.merge(&other.sums);
        self.histogram.merge(&other.histogram);
        other.slowest.iter().for_each(|&step| self.add_slow(step));
    }

    /// The mean, if every step was sampled.
    pub fn percentile(&self, percent: u64) -> Nanos {
        let Sums { count, total_ns, min_ns, max_ns, .. } = self.sums;
        let found = self.histogram.percentile(percent).unwrap_or(total_ns / count.max(1));
        found.max(min_ns).min(max_ns)
    }
}
