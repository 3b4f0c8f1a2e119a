//! What changed between two sets of runs.

mod render;
mod statistics;
#[cfg(test)]
mod tests;

use crate::summary::Summary;
use rocsys_trace_schema::{Exit, Nanos, Recording, RecordingError};
use serde::Serialize;
use statistics::{margin, mean};
use std::collections::BTreeMap;

const VERSION: u32 = 1;
/// The chance that noise alone makes any row a change. The rows share it in proportion to their
/// time, so that a thousand small ranges neither raise alarms nor hide a change in a main one.
const RISK: f64 = 0.04;
/// A change matters from this share of the whole run.
const MATTERS: f64 = 0.01;
/// With one run a side, noise is taken to be this many percent.
const ASSUMED_NOISE_PERCENT: f64 = 5.0;
const WHOLE_RUN: (&str, &str) = ("run", "(whole run)");
const ALL_KERNELS: (&str, &str) = ("run", "(all kernels)");

/// The totals of one run, as the mean of its ranks.
#[derive(Debug, Default)]
pub struct Measurement {
    /// Time and count, by kind and name.
    totals: BTreeMap<(&'static str, String), (f64, f64)>,
    flaw: Option<&'static str>,
    remarks: Vec<String>,
}

impl Measurement {
    pub fn of(recordings: &[Recording]) -> Result<Self, RecordingError> {
        let summary = Summary::totals(recordings)?;
        let mut totals = BTreeMap::new();
        let mut add = |(kind, name): (&'static str, &str), time: Nanos, count: u64| {
            let ranks = summary.ranks.count as f64;
            let total: &mut (f64, f64) = totals.entry((kind, name.to_owned())).or_default();
            *total = (total.0 + time as f64 / ranks, total.1 + count as f64 / ranks);
        };
        for run in recordings.iter().map(Recording::run) {
            add(WHOLE_RUN, run.end - run.origin.start, 1);
        }
        for region in summary.regions.iter().filter(|region| region.kind.is_code()) {
            add((region.kind.word(), &region.name), region.timing.total_ns, region.timing.count);
        }
        for kernel in &summary.kernels {
            add(("kernel", &kernel.name), kernel.timing.total_ns, kernel.timing.count);
            add(ALL_KERNELS, kernel.timing.total_ns, kernel.timing.count);
        }
        for copy in &summary.copies {
            add(("copy", &copy.name), copy.timing.total_ns, copy.timing.count);
        }
        let flaw = match summary.exit {
            _ if summary.trust.cut_short => Some("was cut short"),
            Some(Exit::Signal(_)) => Some("was ended by a signal"),
            _ if summary.trust.events_dropped > 0 => Some("dropped events"),
            _ => None,
        };
        let mut remarks = summary.trust.remarks;
        if let Some(Exit::Code(code)) = summary.exit
            && code != 0
        {
            remarks.push(format!("the program's exit status was {code}"));
        }
        Ok(Self { totals, flaw, remarks })
    }

    /// Why its totals are too small to be compared, as in "the run was cut short".
    pub fn flaw(&self) -> Option<&'static str> {
        self.flaw
    }

    /// What else is amiss with the run.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    Slower,
    Faster,
    /// Only the new runs have it.
    Added,
    Removed,
    /// The difference would matter, but noise can explain it.
    WithinNoise,
    /// The difference is too small to matter to the whole run.
    Same,
}

/// One name in both sets. Times and counts are means over the runs.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    pub name: String,
    pub kind: &'static str,
    pub verdict: Verdict,
    pub base_ns: Nanos,
    pub new_ns: Nanos,
    pub base_count: f64,
    pub new_count: f64,
    /// `None` where the base took no time.
    pub percent: Option<f64>,
    /// Where the true change lies, in percent, given repeated runs.
    pub interval: Option<[f64; 2]>,
    /// Whether it is slower by more than the limit.
    pub past_limit: bool,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    pub version: u32,
    pub base_runs: usize,
    pub new_runs: usize,
    pub limit_percent: Option<f64>,
    /// The largest difference first.
    pub changes: Vec<Change>,
}

impl Diff {
    /// Compares two sets of at least one run each.
    pub fn between(base: &[Measurement], new: &[Measurement], limit_percent: Option<f64>) -> Self {
        let mut names: Vec<_> = base.iter().chain(new).flat_map(|run| run.totals.keys()).collect();
        names.sort_unstable();
        names.dedup();
        let series = |runs: &[Measurement], key| -> (Vec<f64>, Vec<f64>) {
            runs.iter().map(|run| run.totals.get(key).copied().unwrap_or_default()).unzip()
        };
        let size = |key| mean(&series(base, key).0).max(mean(&series(new, key).0));
        let whole_run = (WHOLE_RUN.0, WHOLE_RUN.1.to_owned());
        let matters = (MATTERS * mean(&series(base, &whole_run).0)).max(1.0);
        let all_sizes: f64 = names.iter().map(|key| size(key)).filter(|&it| it >= matters).sum();
        let assumed_noise = limit_percent.unwrap_or(f64::MAX).min(ASSUMED_NOISE_PERCENT) / 100.0;

        let compare = |key| {
            let ((base_times, base_counts), (new_times, new_counts)) =
                (series(base, key), series(new, key));
            let (before, after) = (mean(&base_times), mean(&new_times));
            let (base_count, new_count) = (mean(&base_counts), mean(&new_counts));
            let risk = RISK * (size(key) / all_sizes).min(1.0);
            let margin = (size(key) >= matters).then(|| margin(&base_times, &new_times, risk));
            let (margin, difference) = (margin.flatten(), after - before);
            let verdict = match difference.abs() {
                size if size < matters => Verdict::Same,
                size if size <= margin.unwrap_or(assumed_noise * before) => Verdict::WithinNoise,
                _ if base_count == 0.0 => Verdict::Added,
                _ if new_count == 0.0 => Verdict::Removed,
                _ if difference > 0.0 => Verdict::Slower,
                _ => Verdict::Faster,
            };
            let of_base = |time: f64| (before > 0.0).then(|| 100.0 * time / before);
            let percent = of_base(difference);
            let interval = percent.zip(margin.and_then(of_base));
            let beyond = |limit| percent.is_none_or(|percent| percent > limit);
            Change {
                name: key.1.clone(),
                kind: key.0,
                verdict,
                base_ns: before.round() as Nanos,
                new_ns: after.round() as Nanos,
                base_count,
                new_count,
                percent,
                interval: interval.map(|(it, margin)| [(it - margin).max(-100.0), it + margin]),
                past_limit: verdict == Verdict::Slower && limit_percent.is_some_and(beyond),
            }
        };
        let mut changes: Vec<Change> = names.into_iter().map(compare).collect();
        changes.sort_by_key(|change| std::cmp::Reverse(change.base_ns.abs_diff(change.new_ns)));
        let (base_runs, new_runs) = (base.len(), new.len());
        Self { version: VERSION, base_runs, new_runs, limit_percent, changes }
    }

    pub fn has_regression(&self) -> bool {
        self.changes.iter().any(|change| change.past_limit)
    }
}
