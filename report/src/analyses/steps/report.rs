//! The figures of the steps, with their tables and their finding. The field names are JSON keys.

use super::{
    Source,
    breakdown::{Breakdown, OWN_TIME},
    comparison::{Excess, main_cause},
};
use crate::{
    analyses::{Detail, GARBAGE_ADVICE, Report},
    document::{Cell, CsvRow, Finding, Importance, Scope, Section, Series, Table},
    summary::Overview,
    text::{count, duration, shorten},
};
use rocsys_trace_schema::{Nanos, Roles, ThreadId, WaitKind};
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

/// A step that loses this much is a finding however long the run is.
const STALL: Nanos = 10_000_000;
/// Slow steps that lose less than this are none, since any system delays a thread by as much.
const JITTER: Nanos = 1_000_000;
const MAX_PARTS: usize = 100;

#[derive(Default)]
pub(crate) struct StepsReport {
    pub steps: Option<Steps>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Steps {
    pub name: String,
    pub source: Source,
    /// Of the thread that has the most, with its warm-up.
    pub count: u64,
    /// In how many of those the operators were recorded, where they are recorded for only some.
    pub sampled_count: u64,
    /// How many threads of all ranks have steps.
    #[serde(rename = "threads")]
    pub runners: u64,
    /// The mean over those threads.
    pub total_ns: Nanos,
    pub median_ns: Nanos,
    pub p99_ns: Nanos,
    pub warm_up: WarmUp,
    /// From the end of the warm-up to that of the last step, by the position of each recording.
    #[serde(skip)]
    pub steady_times: BTreeMap<usize, Range<Nanos>>,
    /// Longer steps are outliers.
    pub slow_limit_ns: Nanos,
    pub slow_count: u64,
    /// What the outliers took beyond the median.
    pub slow_excess_ns: Nanos,
    pub typical: Typical,
    /// The longest first. It is never empty.
    pub slowest: Vec<SlowStep>,
    /// The index and the length of every step, or of an even sample and the slowest.
    #[serde(skip)]
    pub points: Vec<[f64; 2]>,
    /// Whether another finding explains the slowest outlier.
    #[serde(skip)]
    pub is_explained: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct WarmUp {
    pub count: u64,
    pub ns: Nanos,
}

/// Where one step is.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Place {
    /// From 1.
    pub index: u64,
    pub ns: Nanos,
    pub rank: u32,
    /// That of its recording.
    #[serde(skip)]
    pub position: usize,
    #[serde(skip)]
    pub thread: ThreadId,
    /// On the clock of its recording.
    #[serde(rename = "begin_ns")]
    pub begin: Nanos,
    #[serde(rename = "end_ns")]
    pub end: Nanos,
}

#[derive(Debug, Serialize)]
pub(crate) struct SlowStep {
    #[serde(flatten)]
    pub place: Place,
    #[serde(rename = "outlier")]
    pub is_outlier: bool,
    #[serde(rename = "sampled")]
    pub is_sampled: bool,
    /// What tracing cost its thread in the whole run.
    #[serde(skip)]
    pub overhead_ns: Nanos,
    pub cause: String,
    pub more: Vec<Excess>,
}

/// The step that is closest to the median. The other figures are means over steps like it.
#[derive(Debug, Serialize)]
pub(crate) struct Typical {
    #[serde(flatten)]
    pub place: Place,
    pub gpu_ns: Nanos,
    /// The longest first.
    pub parts: Vec<Part>,
    /// What the parts add up to.
    #[serde(skip)]
    pub mean_ns: Nanos,
}

/// What is directly inside a step.
#[derive(Debug, Serialize)]
pub(crate) struct Part {
    pub name: String,
    pub count: u64,
    pub ns: Nanos,
    /// The GPU work that any thread launched meanwhile.
    pub gpu_ns: Nanos,
}

impl Typical {
    pub(super) fn new(place: Place, sums: &Breakdown) -> Self {
        let steps = sums.steps.max(1);
        let parts = sums.parts.iter().map(|(name, it)| Part {
            name: name.clone(),
            count: it.count.div_ceil(steps),
            ns: it.ns / steps,
            gpu_ns: it.gpu_ns / steps,
        });
        let mut parts = Vec::from_iter(parts.filter(|it| it.ns > 0 || it.gpu_ns > 0));
        parts.sort_by_key(|part| Reverse(part.ns));
        parts.truncate(MAX_PARTS);
        Self { place, gpu_ns: sums.gpu_ns / steps, parts, mean_ns: sums.ns / steps }
    }
}

impl Report for StepsReport {
    fn section(&self, overview: &Overview, detail: Detail) -> Section<'_> {
        let json = vec![("steps", &self.steps as _)];
        let Some(steps) = &self.steps else { return Section { json, ..Section::default() } };
        let mut tables = vec![steps.table(overview, detail).with_importance(Importance::Essential)];
        if detail != Detail::Brief {
            tables.push(steps.parts_table(detail.rows(1)));
        }
        let points = steps.points.clone();
        let all = CsvRow {
            count: Some(steps.count),
            median_ns: Some(steps.median_ns),
            p99_ns: Some(steps.p99_ns),
            ..CsvRow::new("steps", &steps.name, steps.total_ns)
        };
        Section {
            findings: Vec::from_iter(steps.finding(overview)),
            tables,
            series: vec![Series { name: steps.name.clone(), x_unit: "step", y_unit: "ns", points }],
            json,
            csv: Some(Box::new([all].into_iter())),
        }
    }
}

impl Steps {
    /// Such as `57 on rank 3`.
    fn label(step: &SlowStep, overview: &Overview) -> String {
        let mut label = count(step.place.index);
        label.extend((overview.rank_count > 1).then(|| format!(" on rank {}", step.place.rank)));
        label
    }

    fn table(&self, overview: &Overview, detail: Detail) -> Table {
        let name = shorten(&self.name, 32);
        let title = match self.source {
            Source::Named | Source::Marked | Source::Range if name == "step" => "Step".into(),
            Source::Named | Source::Marked | Source::Range => format!("Step ({name})"),
            Source::Optimizer | Source::Model => format!("Step (up to {name})"),
            Source::Cycle | Source::GraphReplay => format!("Step (from {name})"),
        };
        let mut table = Table::of_figures(&title, &["Time", "GPU time"], usize::MAX)
            .with_text_column("Compared with a typical step");
        let typical = match self.count {
            1 => "the only one".into(),
            steps => format!("typical of {}", count(steps)),
        };
        let gpu_time = Cell::duration_if_any(self.typical.gpu_ns);
        table.push([typical.into(), Cell::Duration(self.median_ns), gpu_time]);
        if self.warm_up.count > 0 && detail != Detail::Brief {
            let name = match self.warm_up.count {
                1 => "warm-up: 1".into(),
                last => format!("warm-up: 1 to {last} together"),
            };
            let note = if self.source.first_has_start_up() { "includes start-up" } else { "" };
            table.push([name.into(), Cell::Duration(self.warm_up.ns), Cell::Empty, note.into()]);
        }
        let longer = self.slowest.iter().filter(|it| it.place.ns > self.median_ns).enumerate();
        let is_shown = |&(place, step): &(usize, &SlowStep)| {
            step.is_outlier || place == 0 && detail != Detail::Brief
        };
        for (_, step) in longer.filter(is_shown).take(detail.rows(1).div_ceil(2)) {
            let word = if step.is_outlier { "slow" } else { "slowest" };
            let name = format!("{word}: {}", Self::label(step, overview));
            // What else differs between two steps of about the same length is mostly chance.
            let cause = match step.place.ns - self.median_ns > self.median_ns / 10 {
                true => step.cause.replace('`', ""),
                false => "within 10%".into(),
            };
            table.push([name.into(), Cell::Duration(step.place.ns), Cell::Empty, cause.into()]);
        }
        table
    }

    fn parts_table(&self, rows: usize) -> Table {
        let figures = ["Count", "Time", "Share", "GPU time"];
        let mut table = Table::of_figures("In a typical step", &figures, rows);
        let Typical { parts, mean_ns, .. } = &self.typical;
        for part in parts.iter().filter(|_| parts.iter().any(|it| it.name != OWN_TIME)) {
            table.push([
                Cell::from(&part.name),
                if part.count > 0 { Cell::Count(part.count) } else { Cell::Empty },
                Cell::Duration(part.ns),
                Cell::Share(part.ns, *mean_ns),
                Cell::duration_if_any(part.gpu_ns),
            ]);
        }
        table
    }

    fn finding(&self, overview: &Overview) -> Option<Finding> {
        let step = self.slowest.iter().find(|step| step.is_outlier)?;
        if self.is_explained {
            return None;
        }
        let excess = step.place.ns - self.median_ns;
        if excess < STALL && self.slow_excess_ns < JITTER.max(self.total_ns / 20) {
            return None;
        }
        // A thread that tracing slowed this much has waited at a full ring, at times that are not known.
        if step.overhead_ns >= excess.max(self.total_ns / 10) {
            return None;
        }
        let mut text = format!(
            "Step {} took {}, where a typical one of the {} takes {}. It had {}.",
            Self::label(step, overview),
            duration(step.place.ns),
            count(self.count),
            duration(self.median_ns),
            step.cause,
        );
        if self.slow_count > 1 {
            text += &format!(
                " In all, {} steps took over {}, and lost {}.",
                count(self.slow_count),
                duration(self.slow_limit_ns),
                duration(self.slow_excess_ns),
            );
        }
        let finding = Finding::new("slow_step", Scope::Run, text);
        Some(finding.costing(self.slow_excess_ns).with_advice(advice(&step.more)))
    }
}

pub(super) fn advice(more: &[Excess]) -> &'static str {
    let has_line = more.iter().any(|it| it.kind == "line");
    let Some(cause) = main_cause(more) else {
        return "Compare this step with a typical one in the timeline.";
    };
    match cause.roles {
        _ if more.iter().any(|it| it.is_wait() && it.name == WaitKind::Preempted.name()) => {
            "Other threads had its CPU: give the job more cores, or run fewer threads."
        }
        _ if cause.kind == "python_gc" => GARBAGE_ADVICE,
        _ if cause.is_on_gpu() => {
            "Check whether this step had larger inputs or extra GPU work, such as an evaluation."
        }
        roles if roles.intersects(Roles::ALLOCATES | Roles::FREES) => {
            "Allocate the memory once, before the loop, and keep the sizes the same in every step."
        }
        roles if roles.intersects(super::WAITS_FOR_RANKS | Roles::GPU_COLLECTIVE) => {
            "It waited for other ranks: look at what they did in this step."
        }
        roles if roles.contains(Roles::BLOCKS) => {
            "It waited for the GPU: look at what ran there, which earlier steps may have queued."
        }
        _ if cause.name == OWN_TIME && !has_line => {
            "To see the line, record with `rocsys-run --sample realtime`, or put ranges inside the step."
        }
        _ => "If the step does not need that work's result, do it less often or on another thread.",
    }
}
