//! The totals of each kernel and graph, of the copies in each direction, and of the fills.

mod graphs;

pub(crate) use graphs::Graph;

use super::{
    Analysis, Detail, JobInput, RecordingInput, Report, add,
    timing::{Durations, TIMING_TITLES, Timing},
};
use crate::{
    document::{Accuracy, Cell, CsvRow, Section, Table},
    summary::Overview,
    walk::{ByName, Kind, NameId, Observer},
};
use graphs::{Amount, Graphs};
use rocsys_trace_schema::{GpuWork, Nanos, Operation};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, io, sync::Arc};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct WorkByName {
    totals: ByName<Totals>,
    graphs: Graphs,
}

#[derive(Serialize, Deserialize)]
struct Totals {
    amount: Amount,
    /// The time of the copies whose size is known. The others must not lower the bandwidth.
    sized_ns: Nanos,
    durations: Durations,
    accuracy: Accuracy,
}

impl Totals {
    #[inline(always)]
    fn add(&mut self, amount: Amount) {
        self.amount.add(amount);
        add(&mut self.sized_ns, if amount.bytes > 0 { amount.ns } else { 0 });
    }
}

impl Observer for WorkByName {
    type SpanState = ();

    #[inline(always)]
    fn gpu_work(&mut self, work: &GpuWork, name: NameId) {
        if let Operation::Graph = work.operation {
            return self.graphs.add(work, name);
        } else if work.graph != 0 {
            self.graphs.add(work, name);
        }
        let totals = self.totals.get_or(name, |earlier_names| Totals {
            amount: Amount::default(),
            sized_ns: 0,
            durations: Durations::new(earlier_names),
            accuracy: Accuracy::Exact,
        });
        totals.add(Amount::of(work));
        totals.durations.add(work.end - work.begin);
    }
}

impl Analysis for WorkByName {
    type Report = WorkReport;

    fn start(_: &RecordingInput<'_>) -> io::Result<Self> {
        Ok(Self::default())
    }

    fn end_recording(&mut self, _: &RecordingInput<'_>) -> io::Result<()> {
        self.graphs.end_recording();
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.totals.merge(other.totals, |sum, more| {
            sum.amount.add(more.amount);
            add(&mut sum.sized_ns, more.sized_ns);
            sum.durations.merge(more.durations);
        });
        self.graphs.merge(other.graphs);
    }

    fn finish(mut self, input: &JobInput<'_>) -> io::Result<WorkReport> {
        for (name, totals) in self.totals.iter_mut() {
            if let Some(&estimate) = self.graphs.estimates.get(&name) {
                totals.add(estimate);
                totals.accuracy = Accuracy::Estimated;
            }
        }
        let mut totals = self.totals.into_vec();
        totals.sort_unstable_by_key(|(name, it)| {
            (Reverse(it.amount.ns), input.names[*name].sort_key())
        });
        let graphs = self.graphs.finish(input.names);
        // Any kernel can also have run in the replays for which there is no sample.
        if graphs.iter().any(|graph| graph.unsampled_ns > 0) {
            totals.iter_mut().for_each(|(_, it)| it.accuracy = Accuracy::Partial);
        }
        let mut report = WorkReport { graphs, ..WorkReport::default() };
        for (name, Totals { amount, sized_ns, durations, accuracy }) in totals {
            let (entry, Amount { count, ns, bytes }) = (&input.names[name], amount);
            let (name, timing) =
                (Arc::clone(&entry.text), Timing { count, ..durations.into_timing(ns) });
            if entry.kind.borrowed() == Kind::KERNEL {
                report.kernels.push(Kernel { name, timing, accuracy });
            } else {
                let bytes_per_second = (sized_ns > 0).then(|| bytes as f64 * 1e9 / sized_ns as f64);
                report.copies.push(Transfer { name, timing, bytes, bytes_per_second, accuracy });
            }
        }
        Ok(report)
    }
}

/// Each list has its largest entry first.
#[derive(Default)]
pub(crate) struct WorkReport {
    pub kernels: Vec<Kernel>,
    pub copies: Vec<Transfer>,
    pub graphs: Vec<Graph>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Kernel {
    pub name: Arc<str>,
    #[serde(flatten)]
    pub timing: Timing,
    /// It is an estimate if some of it ran in whole replays, and partial if that is not known.
    pub accuracy: Accuracy,
}

/// The copies in one direction, or the fills.
#[derive(Debug, Serialize)]
pub(crate) struct Transfer {
    pub name: Arc<str>,
    #[serde(flatten)]
    pub timing: Timing,
    pub bytes: u64,
    /// `None` where the sizes or the times are unknown.
    pub bytes_per_second: Option<f64>,
    pub accuracy: Accuracy,
}

impl Report for WorkReport {
    fn section(&self, _: &Overview, detail: Detail) -> Section<'_> {
        let mut tables = vec![self.graph_table(detail.rows(1)), self.kernel_table(detail.rows(1))];
        if detail != Detail::Brief {
            tables.push(self.copy_table(detail.rows(1)));
        }
        let kernels = self.kernels.iter().map(|it| CsvRow {
            accuracy: Some(it.accuracy),
            ..it.timing.csv_row("kernel", &it.name)
        });
        let copies = self.copies.iter().map(|it| CsvRow {
            bytes: Some(it.bytes),
            accuracy: Some(it.accuracy),
            ..it.timing.csv_row("copy", &it.name)
        });
        let graphs = self.graphs.iter().map(|it| it.whole.csv_row("graph", &it.name));
        Section {
            tables,
            json: vec![
                ("kernels", &self.kernels),
                ("copies", &self.copies),
                ("graphs", &self.graphs),
            ],
            csv: Some(Box::new(kernels.chain(copies).chain(graphs))),
            ..Section::default()
        }
    }
}

impl WorkReport {
    fn graph_table(&self, rows: usize) -> Table {
        let mut table = Table::of_figures("Graph, replayed whole", &TIMING_TITLES, rows)
            .with_text_column("Its kernels");
        for graph in &self.graphs {
            let kernels = match (graph.sampled_count, graph.unsampled_ns) {
                (0, _) => "not recorded".to_owned(),
                (count, 0) => format!("estimated from {count} other replays"),
                (count, _) => format!("partly estimated from {count} other replays"),
            };
            let figures = graph.whole.cells().into_iter().chain([kernels.into()]);
            table.push([Cell::from(&graph.name)].into_iter().chain(figures));
        }
        table
    }

    fn kernel_table(&self, rows: usize) -> Table {
        let mut table = Table::of_figures("Kernel", &TIMING_TITLES, rows);
        for Kernel { name, timing, accuracy } in &self.kernels {
            let [count, total, median, p99] = timing.cells();
            let figures =
                [count.with_accuracy(*accuracy), total.with_accuracy(*accuracy), median, p99];
            table.push([Cell::from(&**name)].into_iter().chain(figures));
        }
        table
    }

    fn copy_table(&self, rows: usize) -> Table {
        let figures = ["Count", "Total", "Size", "Bandwidth"];
        let mut table = Table::of_figures("Copy or fill", &figures, rows);
        for copy in &self.copies {
            let marked = |cell: Cell| cell.with_accuracy(copy.accuracy);
            table.push([
                Cell::from(&*copy.name),
                marked(Cell::Count(copy.timing.count)),
                marked(Cell::Duration(copy.timing.total_ns)),
                if copy.bytes > 0 { marked(Cell::Bytes(copy.bytes)) } else { "unknown".into() },
                copy.bytes_per_second.map_or(Cell::Empty, Cell::BytesPerSecond),
            ]);
        }
        table
    }
}
