//! What changed between two sets of runs.

mod measurement;
mod render;
mod statistics;
#[cfg(test)]
mod tests;

pub use measurement::Measurement;

use crate::document::Accuracy;
use measurement::{Key, WHOLE_RUN};
use rocsys_trace_schema::Nanos;
use serde::Serialize;
use statistics::{margin, mean};
use std::{cmp::Reverse, collections::BTreeSet};

const VERSION: u32 = 1;
/// The chance that noise alone makes any row a change. The rows share it in proportion to their
/// time, so that a thousand small ranges neither raise alarms nor hide a change in a main one.
const RISK: f64 = 0.04;
/// A change smaller than this share of the whole run is not reported.
const MIN_CHANGE_SHARE: f64 = 0.01;
/// With one run a side, noise is taken to be this many percent.
const ASSUMED_NOISE_PERCENT: f64 = 5.0;
/// The time of throttled calls is estimated by counting the ticks of a clock with this period.
const TICK_NS: f64 = 1e6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Slower,
    Faster,
    /// Only the new runs have it.
    Added,
    Removed,
    /// The difference would matter, but noise can explain it.
    WithinNoise,
    /// The difference is too small to matter to the whole run.
    Same,
    /// A part of a total is missing, so the difference is not known.
    Unknown,
}

/// One name in both sets. Times and counts are means over the runs.
#[derive(Debug, Serialize)]
struct Change {
    name: String,
    kind: String,
    verdict: Verdict,
    base_ns: Nanos,
    new_ns: Nanos,
    base_accuracy: Accuracy,
    new_accuracy: Accuracy,
    base_count: f64,
    new_count: f64,
    /// `None` where the base took no time, or the verdict is unknown.
    percent: Option<f64>,
    /// Where the true change lies, in percent, given repeated runs.
    interval: Option<[f64; 2]>,
    /// Whether it is slower by more than the limit.
    past_limit: bool,
}

/// A comparison. The field names are the JSON keys, which `docs/diff.md` explains.
#[derive(Debug, Serialize)]
pub struct Diff {
    version: u32,
    base_runs: usize,
    new_runs: usize,
    limit_percent: Option<f64>,
    /// The largest difference first.
    changes: Vec<Change>,
}

impl Diff {
    /// Compares two sets of at least one run each.
    pub fn between(base: &[Measurement], new: &[Measurement], limit_percent: Option<f64>) -> Self {
        let keys: BTreeSet<&Key> = base.iter().chain(new).flat_map(|it| it.totals.keys()).collect();
        let sides = |key| [base, new].map(|runs| RunTotals::of(runs, key));
        let whole_run = RunTotals::of(base, &(WHOLE_RUN.0.to_owned(), WHOLE_RUN.1.to_owned()));
        let min_change = (MIN_CHANGE_SHARE * whole_run.time).max(1.0);
        let sizes = keys.iter().map(|key| size(&sides(key)));
        let all_sizes = sizes.filter(|&size| size >= min_change).sum();
        let criteria = Criteria { min_change, all_sizes, limit_percent };
        let mut changes: Vec<Change> =
            keys.iter().map(|key| criteria.change(key, sides(key))).collect();
        changes.sort_by_key(|change| Reverse(change.base_ns.abs_diff(change.new_ns)));
        let (base_runs, new_runs) = (base.len(), new.len());
        Self { version: VERSION, base_runs, new_runs, limit_percent, changes }
    }

    /// The names whose change is not known, because a total is partial.
    pub fn unknown(&self) -> impl Iterator<Item = &str> {
        self.changes.iter().filter(|it| it.verdict == Verdict::Unknown).map(|it| &*it.name)
    }

    /// Whether anything is slower by more than the limit.
    pub fn has_regression(&self) -> bool {
        self.changes.iter().any(|change| change.past_limit)
    }
}

/// One name in the runs of one side: its time in each, and its mean time and count.
struct RunTotals {
    times: Vec<f64>,
    time: f64,
    count: f64,
    /// The worst among the runs.
    accuracy: Accuracy,
}

impl RunTotals {
    fn of(runs: &[Measurement], key: &Key) -> Self {
        let totals = runs.iter().map(|run| run.totals.get(key).copied().unwrap_or_default());
        let (times, counts): (Vec<f64>, Vec<f64>) = totals.unzip();
        let accuracy = runs.iter().filter_map(|run| run.accuracies.get(key)).max();
        let accuracy = accuracy.copied().unwrap_or_default();
        Self { time: mean(&times), count: mean(&counts), times, accuracy }
    }

    /// The variance that estimating adds to the mean time.
    fn estimate_variance(&self) -> f64 {
        let is_estimated = self.accuracy == Accuracy::Estimated;
        if is_estimated { self.time * TICK_NS / self.times.len() as f64 } else { 0.0 }
    }
}

fn size([base, new]: &[RunTotals; 2]) -> f64 {
    base.time.max(new.time)
}

/// What all the names of a comparison are judged by.
struct Criteria {
    /// The least difference that matters.
    min_change: f64,
    /// The sum of the sizes that are at least that.
    all_sizes: f64,
    limit_percent: Option<f64>,
}

impl Criteria {
    fn change(&self, (kind, name): &Key, sides: [RunTotals; 2]) -> Change {
        let (size, [base, new]) = (size(&sides), &sides);
        let risk = RISK * (size / self.all_sizes).min(1.0);
        let margin =
            (size >= self.min_change).then(|| margin(&base.times, &new.times, risk)).flatten();
        let verdict = self.verdict(base, new, margin);
        let of_base = |time: f64| (base.time > 0.0).then(|| 100.0 * time / base.time);
        let percent = of_base(new.time - base.time).filter(|_| verdict != Verdict::Unknown);
        let interval = percent.zip(margin.and_then(of_base));
        let beyond = |limit| percent.is_none_or(|percent| percent > limit);
        Change {
            name: name.clone(),
            kind: kind.clone(),
            verdict,
            base_ns: base.time.round() as Nanos,
            new_ns: new.time.round() as Nanos,
            base_accuracy: base.accuracy,
            new_accuracy: new.accuracy,
            base_count: base.count,
            new_count: new.count,
            percent,
            interval: interval.map(|(it, margin)| [(it - margin).max(-100.0), it + margin]),
            past_limit: verdict == Verdict::Slower && self.limit_percent.is_some_and(beyond),
        }
    }

    fn verdict(&self, base: &RunTotals, new: &RunTotals, margin: Option<f64>) -> Verdict {
        let assumed_percent = self.limit_percent.unwrap_or(f64::MAX).min(ASSUMED_NOISE_PERCENT);
        let noise = margin.unwrap_or(assumed_percent / 100.0 * base.time);
        let noise = noise.max(3.0 * (base.estimate_variance() + new.estimate_variance()).sqrt());
        // A partial total is a lower bound, so it can only show that its own side is the slower.
        let (lesser, greater) = if new.time > base.time { (base, new) } else { (new, base) };
        match (new.time - base.time).abs() {
            _ if lesser.accuracy == Accuracy::Partial => Verdict::Unknown,
            difference
                if greater.accuracy == Accuracy::Partial
                    && difference <= noise.max(self.min_change) =>
            {
                Verdict::Unknown
            }
            difference if difference < self.min_change => Verdict::Same,
            difference if difference <= noise => Verdict::WithinNoise,
            _ if base.count == 0.0 => Verdict::Added,
            _ if new.count == 0.0 => Verdict::Removed,
            _ if new.time > base.time => Verdict::Slower,
            _ => Verdict::Faster,
        }
    }
}
