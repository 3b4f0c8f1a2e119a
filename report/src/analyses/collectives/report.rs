//! The tables and findings of communication. The field names are JSON keys.

use crate::{
    analyses::{Detail, Report, stands_out},
    document::{Accuracy, Cell, CsvRow, Finding, Scope, Section, Table},
    gpu_collectives::Kind,
    gpu_timeline::GpuUsage,
    summary::Overview,
    text::{bytes, counted, duration, percent},
};
use rocsys_trace_schema::Nanos;
use serde::Serialize;
use std::cmp::Reverse;

/// Both lists have their largest entry first.
#[derive(Default)]
pub(crate) struct CommunicationReport {
    pub collectives: Vec<Collective>,
    pub late_ranks: Vec<LateRank>,
    pub(super) gpus: Vec<GpuUsage>,
}

/// The collectives of one kind on communicators of one size. Sums are over all ranks.
#[derive(Debug, Serialize)]
pub(crate) struct Collective {
    pub name: &'static str,
    pub ranks: Option<u64>,
    pub count: u64,
    pub bytes: Option<u64>,
    /// The time of their kernels.
    pub total_ns: Nanos,
    /// How many were found on another rank too. Only those can be split into the next two.
    pub matched_count: u64,
    pub wait_ns: Option<Nanos>,
    pub transfer_ns: Option<Nanos>,
    /// If not, some waiting may count as transferring, which also lowers the bandwidth.
    pub all_ranks_matched: bool,
    pub bus_bytes_per_second: Option<f64>,
    /// The count and the sums are partial if whole replays of graphs can hold more collectives.
    pub accuracy: Accuracy,
}

/// A GPU that came last to collectives.
#[derive(Debug, Serialize)]
pub(crate) struct LateRank {
    pub rank: Option<u32>,
    pub pid: u32,
    pub gpu: u32,
    pub count: u64,
    /// What the others waited, added up.
    pub wait_ns: Nanos,
    /// What one of them waited, on average.
    pub mean_wait_ns: Nanos,
    /// The kind in which they waited longest.
    pub collective: &'static str,
}

impl LateRank {
    fn title(&self) -> String {
        match self.rank {
            Some(rank) => format!("Rank {rank}"),
            None => format!("GPU {} of process {}", self.gpu, self.pid),
        }
    }
}

impl Report for CommunicationReport {
    fn section(&self, _: &Overview, detail: Detail) -> Section<'_> {
        let mut gpus = Vec::from_iter(self.gpus.iter().filter(|gpu| gpu.communication_ns > 0));
        gpus.sort_by_key(|gpu| Reverse(gpu.exposed_communication_ns));
        let most_exposed = gpus.first().copied();
        let findings = [Self::exposed, Self::late].map(|find| find(self, most_exposed?));
        let mut tables = vec![self.collective_table(detail.rows(1))];
        if let Detail::Rows(rows) = detail {
            tables.extend([gpu_table(&gpus, rows), self.late_table(rows)]);
        }
        let rows = self.collectives.iter().map(|it| CsvRow {
            count: Some(it.count),
            bytes: it.bytes,
            accuracy: (it.accuracy != Accuracy::Exact).then_some(it.accuracy),
            ..CsvRow::new("collective", it.name, it.total_ns)
        });
        Section {
            findings: findings.into_iter().flatten().collect(),
            tables,
            json: vec![
                ("collectives", &self.collectives),
                ("late_to_collectives", &self.late_ranks),
            ],
            csv: Some(Box::new(rows)),
            ..Section::default()
        }
    }
}

/// The time of a GPU after start-up.
impl CommunicationReport {
    fn exposed(&self, gpu: &GpuUsage) -> Option<Finding> {
        let exposed = gpu.exposed_communication_ns;
        let longest = self.collectives.first().filter(|_| stands_out(exposed, gpu.steady_ns()))?;
        let mut text = format!(
            "{} spent {}{} ({} of its time) communicating, with no compute beside it.",
            gpu.name,
            if gpu.unlisted.has_estimated_communication { "about " } else { "" },
            duration(exposed),
            percent(exposed, gpu.steady_ns()),
        );
        if longest.name != Kind::Unknown.name() {
            text += &format!(" The collective with the most time is {}", longest.name);
            text.extend(longest.bytes.map(|all| {
                format!(", of {} on average", bytes(all as f64 / longest.count as f64))
            }));
            text += ".";
        }
        let sum = |of: fn(&Collective) -> Nanos| {
            self.collectives.iter().map(of).fold(0, Nanos::saturating_add)
        };
        let (waiting, all) = (sum(|it| it.wait_ns.unwrap_or(0)), sum(|it| it.total_ns));
        // A late rank has a finding of its own, which is to come first.
        let own_cost = exposed.saturating_sub(self.late(gpu).map_or(0, |late| late.lost_ns));
        let overlap = "overlap it with compute, or send less: fewer and larger collectives, a \
                       smaller data type, or more work for each exchange";
        let advice = if waiting > all / 2 {
            text += &format!(
                " Of all collectives' time, {} was waiting for a late rank.",
                percent(waiting, all)
            );
            "Even out the work of the ranks; a faster network would change little.".to_owned()
        } else if longest.all_ranks_matched {
            format!("Most of it is transferring, so {overlap}.")
        } else {
            format!(
                "Trace all ranks, to tell waiting for one of them from transferring. If it is transferring, {overlap}."
            )
        };
        Some(
            Finding::new("exposed_communication", Scope::Gpu, text)
                .costing(own_cost)
                .with_advice(advice),
        )
    }

    /// Ranks that take turns at being late are no one rank's fault.
    fn late(&self, gpu: &GpuUsage) -> Option<Finding> {
        let late = self.late_ranks.first()?;
        let next = self.late_ranks.get(1).map_or(0, |next| next.wait_ns);
        if late.mean_wait_ns < gpu.steady_ns() / 20 || late.wait_ns / 2 < next {
            return None;
        }
        let text = format!(
            "{} is late: it came last to {}, and the other ranks waited {} each, most of it in {}.",
            late.title(),
            counted(late.count, "GPU collective"),
            duration(late.mean_wait_ns),
            late.collective,
        );
        let advice = "Compare what it does before its collectives with the other ranks: its input, \
                      its host code and the speed of its GPU.";
        Some(
            Finding::new("late_gpu", Scope::Rank, text)
                .costing(late.mean_wait_ns)
                .with_advice(advice),
        )
    }

    fn collective_table(&self, rows: usize) -> Table {
        let figures = ["Ranks", "Count", "Total size", "GPU time", "Waiting", "Bus bandwidth"];
        let mut table = Table::of_figures("Collective", &figures, rows);
        for it in &self.collectives {
            let accuracy = if it.all_ranks_matched { Accuracy::Exact } else { Accuracy::Partial };
            let at_least = |cell: Cell| cell.with_accuracy(accuracy);
            table.push([
                if it.name == Kind::Unknown.name() { "(call not recorded)" } else { it.name }
                    .into(),
                it.ranks.map_or(Cell::Empty, Cell::Count),
                Cell::Count(it.count).with_accuracy(it.accuracy),
                it.bytes.map_or(Cell::Empty, Cell::Bytes),
                match it.total_ns {
                    0 => Cell::Empty,
                    ns => Cell::Duration(ns).with_accuracy(it.accuracy),
                },
                it.wait_ns.map(Cell::Duration).map_or(Cell::Empty, at_least),
                it.bus_bytes_per_second.map(Cell::BytesPerSecond).map_or(Cell::Empty, at_least),
            ]);
        }
        table
    }

    fn late_table(&self, rows: usize) -> Table {
        let mut table =
            Table::of_figures("Last to GPU collectives", &["Times", "Others waited"], rows)
                .with_text_column("Mostly in");
        for it in &self.late_ranks {
            let figures = [Cell::Count(it.count), Cell::Duration(it.wait_ns), it.collective.into()];
            table.push([it.title().into()].into_iter().chain(figures));
        }
        table
    }
}

fn gpu_table(gpus: &[&GpuUsage], rows: usize) -> Table {
    let figures = ["Compute", "Communication", "Exposed", "Exposed copies"];
    let mut table = Table::of_figures("Busy time of GPU", &figures, rows);
    for gpu in gpus {
        let times = [
            gpu.compute_ns,
            gpu.communication_ns,
            gpu.exposed_communication_ns,
            gpu.exposed_copy_ns,
        ];
        let accuracy = if gpu.whole_replay_ns > 0 { Accuracy::Estimated } else { Accuracy::Exact };
        let times = times.map(|time| Cell::Duration(time).with_accuracy(accuracy));
        table.push([Cell::from(&gpu.name)].into_iter().chain(times));
    }
    table
}
