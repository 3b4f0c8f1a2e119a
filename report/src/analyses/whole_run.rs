//! The totals and step times of all of a run whose files hold only a window of it.

use super::{Analysis, Detail, JobInput, RecordingInput, Report};
use crate::{
    document::{Accuracy, Cell, CsvRow, Importance, Section, Table},
    summary::Overview,
    text::{count, duration, shorten},
    walk::Observer,
};
use rocsys_trace_schema::{
    Incident, Nanos, ProcessSteps, Run, StepSource, StepTimes, Stretch, Sums, TimedStep,
};
use serde::{Deserialize, Serialize};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    io,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct WholeRunTotals;

impl Observer for WholeRunTotals {
    type SpanState = ();
}

#[derive(Default)]
pub(crate) struct WholeRunReport {
    pub figures: Option<Figures>,
}

/// Of all ranks. The field names are JSON keys, and times count from the start of the run.
#[derive(Serialize)]
pub(crate) struct Figures {
    pub duration_ns: Nanos,
    events: u64,
    pub steps: Option<WholeSteps>,
    /// The largest first.
    totals: Vec<Total>,
}

#[derive(Serialize)]
struct Total {
    kind: String,
    name: String,
    #[serde(flatten)]
    sums: Sums,
    sampled: bool,
    accuracy: Accuracy,
}

#[derive(Serialize)]
pub(crate) struct WholeSteps {
    pub name: String,
    source: StepSource,
    /// Of the process that has the most.
    pub count: u64,
    processes: u64,
    pub median_ns: Nanos,
    pub p99_ns: Nanos,
    min_ns: Nanos,
    max_ns: Nanos,
    mean_ns: Nanos,
    slowest: Vec<Slowest>,
    /// Of that process too.
    pub stretches: Vec<Stretch>,
}

#[derive(Serialize)]
struct Slowest {
    #[serde(flatten)]
    step: TimedStep,
    rank: Option<u32>,
    in_window: bool,
}

impl Analysis for WholeRunTotals {
    type Report = WholeRunReport;

    fn start(_: &RecordingInput<'_>) -> io::Result<Self> {
        Ok(Self)
    }

    fn merge(&mut self, _: Self) {}

    fn finish(self, input: &JobInput<'_>) -> io::Result<WholeRunReport> {
        let runs = input.recordings.iter().map(|it| it.run());
        let runs = Vec::from_iter(runs.filter_map(|run| Some((run, run.whole_run.as_ref()?))));
        let Some(duration_ns) = runs.iter().map(|it| it.1.duration_ns).max() else {
            return Ok(WholeRunReport::default());
        };
        let mut sums = BTreeMap::<(&str, &str), (Sums, bool)>::new();
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for &(run, whole) in &runs {
            for total in &whole.totals {
                let (sum, is_sampled) = sums.entry((&total.kind, &total.name)).or_default();
                sum.merge(&total.sums);
                *is_sampled |= total.sampled;
            }
            whole
                .steps
                .iter()
                .for_each(|it| steps.entry((it.source, &it.name)).or_default().push((run, it)));
        }
        let trust = &input.overview.trust;
        let has_lost = |incident| trust.incidents.contains_key(&incident);
        let total = |((kind, name), (sums, sampled)): ((&str, &str), (Sums, bool))| {
            let is_partial = sampled
                || has_lost(Incident::EventsDropped)
                || is_on_gpu(kind)
                    && (has_lost(Incident::GpuRecordsDropped)
                        || has_lost(Incident::GpuRecordsMissing))
                || trust.throttled.iter().any(|site| site.name == name);
            let accuracy = if is_partial { Accuracy::Partial } else { Accuracy::Exact };
            Total { kind: kind.into(), name: name.into(), sums, sampled, accuracy }
        };
        let mut totals = Vec::from_iter(sums.into_iter().map(total));
        totals.sort_by_key(|it| Reverse(it.sums.total_ns));
        let time = |all: &Vec<(&Run, &ProcessSteps)>| {
            all.iter().map(|it| it.1.times.sums.total_ns).fold(0, Nanos::saturating_add)
        };
        let steps = steps.into_values().max_by_key(time).and_then(|all| WholeSteps::of(&all));
        let events = runs.iter().map(|it| it.1.events).fold(0, u64::saturating_add);
        Ok(WholeRunReport { figures: Some(Figures { duration_ns, events, steps, totals }) })
    }
}

fn is_on_gpu(kind: &str) -> bool {
    ["kernel", "copy"].contains(&kind)
}

impl WholeSteps {
    fn of(all: &[(&Run, &ProcessSteps)]) -> Option<Self> {
        let example = all.iter().min_by_key(|it| Reverse(it.1.last_index))?.1;
        let (mut times, mut slowest) = (StepTimes::default(), Vec::new());
        for &(run, steps) in all {
            times.merge(&steps.times);
            slowest.extend(steps.times.slowest.iter().map(|&step| Slowest {
                step,
                rank: steps.rank.or(run.origin.rank),
                in_window: step.begin_ns.saturating_add(step.ns) > run.window_offset,
            }));
        }
        slowest.sort_by_key(|it| Reverse(it.step.ns));
        // A stall on one rank makes that step slow on all.
        let mut seen = BTreeSet::new();
        slowest.retain(|it| it.rank.is_none() || seen.insert(it.step.index));
        slowest.truncate(StepTimes::MAX_SLOWEST);
        let Sums { count, total_ns, min_ns, max_ns, .. } = times.sums;
        Some(Self {
            name: example.name.clone(),
            source: example.source,
            count: example.last_index,
            processes: all.len() as u64,
            median_ns: times.percentile(50),
            p99_ns: times.percentile(99),
            min_ns,
            max_ns,
            mean_ns: total_ns / count.max(1),
            slowest,
            stretches: example.times.stretches.clone(),
        })
    }

    fn table(&self, overview: &Overview, rows: usize) -> Table {
        let title = format!("Whole run: steps ({})", shorten(&self.name, 32));
        let mut table = Table::of_figures(&title, &["Time"], usize::MAX).with_text_column("When");
        let typical = format!("typical of {}", count(self.count));
        table.push([typical.into(), Cell::Duration(self.median_ns)]);
        table.push(["99th percentile".into(), Cell::Duration(self.p99_ns)]);
        // Sampling their operators is what made those slow.
        let slowest =
            self.slowest.iter().filter(|it| !it.step.sampled || it.step.ns / 2 > self.p99_ns);
        for Slowest { step, rank, in_window } in slowest.take(rows) {
            let mut name = format!("slowest: {}", count(step.index));
            name.extend(
                rank.filter(|_| overview.rank_count > 1).map(|it| format!(" on rank {it}")),
            );
            let place = if *in_window { "in this window" } else { "before this window" };
            let when = format!("at {}, {place}", duration(step.begin_ns));
            table.push([name.into(), Cell::Duration(step.ns), when.into()]);
        }
        table.with_importance(Importance::Essential)
    }
}

impl Figures {
    fn table(&self, title: &str, rows: usize, has: impl Fn(&str) -> bool) -> Table {
        let title = format!("Whole run: {title}");
        let mut table = Table::of_figures(&title, &["Count", "Total", "Mean", "Longest"], rows);
        for &Total { ref name, sums, accuracy, .. } in
            self.totals.iter().filter(|it| has(&it.kind) && !it.sampled)
        {
            table.push([
                Cell::from(name),
                Cell::Count(sums.count).with_accuracy(accuracy),
                Cell::Duration(sums.total_ns).with_accuracy(accuracy),
                Cell::Duration(sums.total_ns / sums.count.max(1)),
                Cell::Duration(sums.max_ns),
            ]);
        }
        table
    }
}

impl Report for WholeRunReport {
    fn section(&self, overview: &Overview, detail: Detail) -> Section<'_> {
        // They are kept for a recording as a whole, and so cannot follow a selection.
        let figures = self.figures.as_ref().filter(|_| overview.selection.is_none());
        let Some(figures) = figures else { return Section::default() };
        let is_call = |kind: &str| kind.ends_with("call") && kind != "python_call";
        let (rows, mut tables) = (detail.rows(1), Vec::new());
        if overview.window.as_ref().is_some_and(|it| it.start_ns > 0) {
            tables.extend(figures.steps.as_ref().map(|it| it.table(overview, rows.div_ceil(2))));
            let is_code = |kind: &str| !is_on_gpu(kind) && !is_call(kind) && kind != "mark";
            tables.push(figures.table("range or function", rows, is_code));
            tables.push(figures.table("kernel or copy", rows, is_on_gpu));
            tables.extend(
                (detail != Detail::Brief).then(|| figures.table("API call", rows, is_call)),
            );
        }
        let csv = figures.totals.iter().map(|it| CsvRow {
            section: format!("whole_run_{}", it.kind).into(),
            count: Some(it.sums.count),
            bytes: Some(it.sums.bytes).filter(|&bytes| bytes > 0),
            accuracy: Some(it.accuracy),
            ..CsvRow::new("", &it.name, it.sums.total_ns)
        });
        let (json, csv) = (vec![("whole_run", figures as _)], Some(Box::new(csv) as _));
        Section { tables, json, csv, ..Section::default() }
    }
}
