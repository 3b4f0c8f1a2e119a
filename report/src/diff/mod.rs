//! What changed between two sets of runs.

mod causes;
mod measurement;
mod outside_steps;
mod render;
mod statistics;
#[cfg(test)]
mod tests;

pub use measurement::Measurement;
pub(crate) use measurement::TYPICAL_STEP;

use crate::document::Accuracy;
use causes::{SAMPLE, WAIT};
use measurement::{
    ALL_KERNELS, GRAPH, Key, OPERATOR, PerStep, WHOLE_RUN, WINDOW, is_node, is_numbered, key,
};
use rocsys_trace_schema::Nanos;
use serde::Serialize;
use statistics::{margin, mean};
use std::{cmp::Reverse, collections::BTreeSet};

const VERSION: u32 = 1;
/// The chance that noise alone makes any row a change. The rows share it in proportion to their
/// time, so that a thousand small ranges neither raise alarms nor hide a change in a main one.
const RISK: f64 = 0.04;
/// The same for the rows that only explain a change, which therefore hide none in the others.
const RISK_OF_CAUSES: f64 = 0.01;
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
    /// Whether its times and counts are those of one step.
    per_step: bool,
    /// Whether it is an operator that only calls others, which have rows of their own.
    #[serde(skip)]
    is_wrapper: bool,
    /// Whether it can only explain a change, and never fails the gate.
    is_cause: bool,
    /// Whether it is a wait of threads that merely had nothing to do.
    #[serde(skip)]
    is_idle: bool,
}

/// The steps of both sets, as means over their runs.
#[derive(Debug, Serialize)]
struct StepChange {
    name: String,
    base_count: f64,
    new_count: f64,
    base_median_ns: Nanos,
    new_median_ns: Nanos,
}

impl StepChange {
    /// `None` unless all runs have the same kind of step.
    fn between(base: &[Measurement], new: &[Measurement]) -> Option<Self> {
        let name = &base.first()?.steps.as_ref()?.name;
        let means = |runs: &[Measurement], of: fn(&PerStep) -> u64| {
            let steps = runs.iter().map(|run| run.steps.as_ref().filter(|it| it.name == *name));
            Some(mean(&steps.map(|it| Some(of(it?) as f64)).collect::<Option<Vec<_>>>()?))
        };
        Some(Self {
            name: name.clone(),
            base_count: means(base, |it| it.count)?,
            new_count: means(new, |it| it.count)?,
            base_median_ns: means(base, |it| it.median_ns)?.round() as Nanos,
            new_median_ns: means(new, |it| it.median_ns)?.round() as Nanos,
        })
    }
}

/// A comparison. The field names are the JSON keys, which `docs/diff.md` explains.
#[derive(Debug, Serialize)]
pub struct Diff {
    version: u32,
    base_runs: usize,
    new_runs: usize,
    limit_percent: Option<f64>,
    steps: Option<StepChange>,
    /// Whether the runs differ in length, and are therefore compared per step.
    per_step: bool,
    #[serde(skip)]
    has_gpu_operators: bool,
    /// Whether only some runs were sampled, so that samples and waits are not compared.
    #[serde(skip)]
    is_partly_sampled: bool,
    /// Whether a run is a snapshot, or has dropped its past.
    #[serde(skip)]
    has_window: bool,
    /// The largest difference first.
    changes: Vec<Change>,
}

impl Diff {
    /// Compares two sets of at least one run each.
    pub fn between(base: &[Measurement], new: &[Measurement], limit_percent: Option<f64>) -> Self {
        let (runs, steps) = (|| base.iter().chain(new), StepChange::between(base, new));
        let counts = BTreeSet::from_iter(runs().filter_map(|it| Some(it.steps.as_ref()?.count)));
        let per_step = steps.is_some() && counts.len() > 1;
        let means = runs().filter_map(|run| run.steps.as_ref()).filter(|_| per_step);
        let in_steps: BTreeSet<&Key> = means.flat_map(|it| it.means.keys()).collect();
        let is_step = |key| per_step && steps.as_ref().is_some_and(|it| is_numbered(key, &it.name));
        let sampled = runs().filter(|run| run.causes.is_sampled).count();
        let is_partly_sampled = (1..runs().count()).contains(&sampled);
        let is_cause = |key: &Key| runs().any(|run| run.causes.kinds.contains(&key.0));
        let all_have_graphs = runs().all(|run| run.totals.keys().any(|it| it.0 == GRAPH));
        let keys: BTreeSet<&Key> = runs()
            .flat_map(|it| it.totals.keys())
            .filter(|key| !is_step(key))
            .chain(in_steps.iter().copied())
            .filter(|key| !(is_partly_sampled && [SAMPLE, WAIT].contains(&&*key.0)))
            // A run that has all the kernels of a graph has no total for the graph itself.
            .filter(|key| key.0 != GRAPH || all_have_graphs)
            .collect();
        let lack_the_same = runs().all(|run| run.has_unsampled_graphs);
        let side = |runs: &[Measurement], key: &Key| {
            let mut totals = RunTotals::of(runs, key, in_steps.contains(key));
            if is_node(key) && !lack_the_same && runs.iter().any(|run| run.has_unsampled_graphs) {
                totals.accuracy = Accuracy::Partial;
            }
            totals
        };
        let sides = |key: &Key| [base, new].map(|runs| side(runs, key));

        let least = |name, per_step| {
            (MIN_CHANGE_SHARE * RunTotals::of(base, &key(name), per_step).time).max(1.0)
        };
        let [of_run, of_step] = [false, per_step].map(|per_step| least(WHOLE_RUN, per_step));
        let min_change = |key: &Key| if in_steps.contains(key) { of_step } else { of_run };
        // Sizes are in units of the least change, which makes those of a step and of a run alike.
        let all_sizes = [false, true].map(|of_causes| {
            let keys = keys.iter().filter(|key| is_cause(key) == of_causes);
            keys.map(|key| size(&sides(key)) / min_change(key)).filter(|&size| size >= 1.0).sum()
        });
        let has_gpu_operators = runs().any(|run| run.has_gpu_operators);
        let of_kernels = least(ALL_KERNELS, per_step);
        let changes = keys.iter().map(|&key| {
            let is_operator = key.0 == OPERATOR;
            let min_gated = min_change(key);
            let min_change = if is_operator && has_gpu_operators {
                of_kernels.min(min_gated)
            } else {
                min_gated
            };
            let (is_cause, delays) =
                (is_cause(key), |it: &Measurement| it.causes.delaying_waits.contains(&key.1));
            let all_sizes = all_sizes[usize::from(is_cause)];
            let criteria = Criteria { min_change, min_gated, all_sizes, limit_percent, is_cause };
            Change {
                per_step: in_steps.contains(key),
                is_wrapper: is_operator && !runs().any(|it| it.working_operators.contains(&key.1)),
                is_idle: key.0 == WAIT && !runs().any(delays),
                ..criteria.change(key, sides(key))
            }
        });
        let mut changes = Vec::from_iter(changes);
        changes.sort_by_key(|it| Reverse((it.per_step, it.base_ns.abs_diff(it.new_ns))));
        let has_window = runs().any(|run| run.is_window);
        let is_whole_run = |it: &&mut Change| (&*it.kind, &*it.name) == WHOLE_RUN;
        if let Some(whole) = changes.iter_mut().find(is_whole_run).filter(|_| has_window) {
            whole.name = WINDOW.1.into();
        }
        let (version, base_runs, new_runs) = (VERSION, base.len(), new.len());
        Self {
            version,
            base_runs,
            new_runs,
            limit_percent,
            steps,
            per_step,
            has_gpu_operators,
            is_partly_sampled,
            has_window,
            changes,
        }
    }

    /// The names whose change is not known, because a total is partial.
    pub fn unknown(&self) -> impl Iterator<Item = &str> {
        self.changes
            .iter()
            .filter(|it| it.verdict == Verdict::Unknown && !it.is_cause)
            .map(|it| &*it.name)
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
    /// The variance that estimating adds to the mean time.
    estimate_variance: f64,
}

impl RunTotals {
    fn of(runs: &[Measurement], key: &Key, per_step: bool) -> Self {
        let totals = runs.iter().map(|run| {
            let means = run.steps.as_ref().filter(|_| per_step).map(|steps| &steps.means);
            means.unwrap_or(&run.totals).get(key).copied().unwrap_or_default()
        });
        let (times, counts): (Vec<f64>, Vec<f64>) = totals.unzip();
        let accuracy = runs.iter().filter_map(|run| run.accuracies.get(key)).max();
        let accuracy = accuracy.copied().unwrap_or_default();
        let steps = runs.iter().filter_map(|run| run.steps.as_ref()).filter(|_| per_step);
        let summed = steps.map(|it| it.count as f64).sum::<f64>().max(runs.len() as f64);
        // These are estimated from a sample of steps or of replays, and not by counting ticks.
        let is_scaled = [OPERATOR, GRAPH].contains(&&*key.0)
            || is_node(key)
            || (&*key.0, &*key.1) == ALL_KERNELS;
        let is_ticked = accuracy == Accuracy::Estimated && !is_scaled;
        let (time, count) = (mean(&times), mean(&counts));
        let periods = runs.iter().map(|run| run.causes.sample_ns);
        let period = if key.0 == SAMPLE { periods.fold(0.0, f64::max) } else { TICK_NS };
        let estimate_variance = if is_ticked { time * period / summed } else { 0.0 };
        Self { times, time, count, accuracy, estimate_variance }
    }
}

fn size([base, new]: &[RunTotals; 2]) -> f64 {
    base.time.max(new.time)
}

/// What a name is judged by.
struct Criteria {
    /// The least difference that matters.
    min_change: f64,
    /// The least that matters to the whole run, which a change of GPU time need not.
    min_gated: f64,
    /// The sum of the sizes that are at least that, in units of it.
    all_sizes: f64,
    limit_percent: Option<f64>,
    is_cause: bool,
}

impl Criteria {
    fn change(&self, (kind, name): &Key, sides: [RunTotals; 2]) -> Change {
        let (size, [base, new]) = (size(&sides), &sides);
        let risk = if self.is_cause { RISK_OF_CAUSES } else { RISK };
        let risk = risk * (size / self.min_gated / self.all_sizes).min(1.0);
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
            past_limit: verdict == Verdict::Slower
                && !self.is_cause
                && new.time - base.time >= self.min_gated
                && self.limit_percent.is_some_and(beyond),
            per_step: false,
            is_wrapper: false,
            is_cause: self.is_cause,
            is_idle: false,
        }
    }

    fn verdict(&self, base: &RunTotals, new: &RunTotals, margin: Option<f64>) -> Verdict {
        let assumed_percent = self.limit_percent.unwrap_or(f64::MAX).min(ASSUMED_NOISE_PERCENT);
        let noise = margin.unwrap_or(assumed_percent / 100.0 * base.time);
        let noise = noise.max(3.0 * (base.estimate_variance + new.estimate_variance).sqrt());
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
            _ if base.count == 0.0 && base.time == 0.0 => Verdict::Added,
            _ if new.count == 0.0 && new.time == 0.0 => Verdict::Removed,
            _ if new.time > base.time => Verdict::Slower,
            _ => Verdict::Faster,
        }
    }
}
