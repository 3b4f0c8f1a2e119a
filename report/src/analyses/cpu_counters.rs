//! What the CPU counters counted in each thread, and an estimate of it for each function.

use super::{Analysis, Detail, JobInput, RecordingInput, Report, add};
use crate::{
    document::{Accuracy, Cell, CsvRow, Section, Table},
    summary::Overview,
    walk::{Observer, SampleNames, counted_frames, function_name, is_scheduler_event},
};
use rocsys_trace_schema::{Reading, Sample};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap, io, mem};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CpuCounters {
    /// By the name of the event.
    events: BTreeMap<String, EventCounts>,
    /// For the recording that is being walked, by the position of the counter.
    #[serde(skip)]
    tracks: Vec<Track>,
}

struct Track {
    /// `None` for a counter that is no thread's.
    event: Option<String>,
    total: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct EventCounts {
    unit: String,
    /// Whether a recording with this event lacks anything.
    is_partial: bool,
    threads: Vec<ThreadCount>,
    functions: BTreeMap<String, Charged>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ThreadCount {
    pub rank: u32,
    pub pid: u32,
    pub tid: u32,
    pub process: String,
    pub count: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Charged {
    own: u64,
    with_callees: u64,
}

impl Observer for CpuCounters {
    type SpanState = ();

    fn reading(&mut self, reading: &Reading) {
        add(&mut self.tracks[reading.counter.index()].total, reading.value as u64);
    }

    fn sample(&mut self, sample: &Sample<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        if names.counts.iter().all(|reading| reading.value == 0.0) {
            return Ok(());
        }
        let mut stack = Vec::from_iter(counted_frames(sample).map(function_name));
        let innermost = stack.last().copied();
        // A recursive function counts once.
        stack.sort_unstable();
        stack.dedup();
        for reading in names.counts.iter().filter(|reading| reading.value > 0.0) {
            let event = self.tracks[reading.counter.index()].event.as_ref();
            let Some(event) = event.and_then(|name| self.events.get_mut(name)) else { continue };
            for &function in &stack {
                let charged = match event.functions.get_mut(function) {
                    Some(charged) => charged,
                    None => event.functions.entry(function.to_owned()).or_default(),
                };
                add(&mut charged.with_callees, reading.value as u64);
                if innermost == Some(function) {
                    add(&mut charged.own, reading.value as u64);
                }
            }
        }
        Ok(())
    }
}

impl Analysis for CpuCounters {
    type Report = CpuCountersReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        let mut counters = Self::default();
        for counter in &input.run.counters {
            let event = counter.tid.map(|_| counter.name.clone());
            if let Some(name) = &event {
                counters.events.entry(name.clone()).or_default().unit.clone_from(&counter.unit);
            }
            counters.tracks.push(Track { event, total: 0 });
        }
        Ok(counters)
    }

    fn end_recording(&mut self, input: &RecordingInput<'_>) -> io::Result<()> {
        for (track, counter) in mem::take(&mut self.tracks).into_iter().zip(&input.run.counters) {
            let (Some(event), Some(tid)) = (track.event, counter.tid) else { continue };
            let process = input.run.process(counter.process);
            let event = self.events.entry(event).or_default();
            event.is_partial = input.run.trust.has_loss();
            event.threads.push(ThreadCount {
                rank: input.process_ranks[counter.process.index()].unwrap_or(input.rank),
                pid: process.pid,
                tid,
                process: process.name.clone(),
                count: track.total,
            });
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        for (name, more) in other.events {
            let event = self.events.entry(name).or_default();
            event.unit = more.unit.max(mem::take(&mut event.unit));
            event.is_partial |= more.is_partial;
            event.threads.extend(more.threads);
            for (function, more) in more.functions {
                let charged = event.functions.entry(function).or_default();
                add(&mut charged.own, more.own);
                add(&mut charged.with_callees, more.with_callees);
            }
        }
    }

    fn finish(self, _: &JobInput<'_>) -> io::Result<CpuCountersReport> {
        let counters = self.events.into_iter().map(|(name, event)| CpuCounter::new(name, event));
        Ok(CpuCountersReport { counters: counters.collect() })
    }
}

#[derive(Default)]
pub(crate) struct CpuCountersReport {
    pub counters: Vec<CpuCounter>,
}

/// Both lists have the highest count first.
#[derive(Debug, Serialize)]
pub(crate) struct CpuCounter {
    pub name: String,
    pub unit: String,
    pub total: u64,
    /// Of the total.
    pub accuracy: Accuracy,
    /// The part that is charged to no function.
    pub unsampled: u64,
    pub threads: Vec<ThreadCount>,
    pub functions: Vec<FunctionCount>,
}

#[derive(Debug, Serialize)]
pub(crate) struct FunctionCount {
    pub name: String,
    pub estimated_self: u64,
    pub estimated_total: u64,
}

impl CpuCounter {
    fn new(name: String, counts: EventCounts) -> Self {
        let EventCounts { unit, is_partial, mut threads, functions } = counts;
        let accuracy = if is_partial { Accuracy::Partial } else { Accuracy::Exact };
        threads.sort_unstable_by(|a, b| (Reverse(a.count), a).cmp(&(Reverse(b.count), b)));
        let mut functions = Vec::from_iter(functions.into_iter().map(|(name, it)| FunctionCount {
            name,
            estimated_self: it.own,
            estimated_total: it.with_callees,
        }));
        functions.sort_by_key(|it| Reverse((it.estimated_self, it.estimated_total)));
        let total = threads.iter().map(|it| it.count).fold(0, u64::saturating_add);
        let unsampled =
            functions.iter().map(|it| it.estimated_self).fold(total, u64::saturating_sub);
        Self { name, unit, total, accuracy, unsampled, threads, functions }
    }

    fn title(&self) -> String {
        let includes_kernel = self.unit == "ns" || is_scheduler_event(&self.name);
        format!("{}{}", self.name, if includes_kernel { "" } else { " (user mode)" })
    }

    fn cell(&self, count: u64) -> Cell {
        if self.unit == "ns" { Cell::Duration(count) } else { Cell::Count(count) }
    }

    fn function_table(&self, rows: usize) -> Table {
        let title = format!("Function ({}, estimated)", self.name);
        let mut table = Table::of_figures(&title, &["Self", "Share", "Total"], rows);
        for function in self.functions.iter().filter(|it| it.estimated_self > 0) {
            table.push([
                Cell::from(&function.name),
                self.cell(function.estimated_self),
                Cell::Share(function.estimated_self, self.total),
                self.cell(function.estimated_total),
            ]);
        }
        table
    }

    fn thread_table(&self, rows: usize) -> Table {
        let title = format!("Thread ({})", self.name);
        let mut table = Table::of_figures(&title, &["Tid", "Total", "Share"], rows);
        let has_ranks = self.threads.windows(2).any(|pair| pair[0].rank != pair[1].rank);
        for thread in self.threads.iter().filter(|it| it.count > 0 && self.threads.len() > 1) {
            let rank = if has_ranks { format!("rank {}: ", thread.rank) } else { String::new() };
            table.push([
                Cell::from(format!("{rank}{} (pid {})", thread.process, thread.pid)),
                Cell::Id(thread.tid),
                self.cell(thread.count),
                Cell::Share(thread.count, self.total),
            ]);
        }
        table
    }

    fn csv_rows(&self) -> impl Iterator<Item = CsvRow<'_>> {
        let whole = CsvRow {
            section: "cpu_counter".into(),
            name: self.name.as_str().into(),
            count: Some(self.total),
            accuracy: Some(self.accuracy).filter(|&it| it != Accuracy::Exact),
            ..CsvRow::default()
        };
        let functions = self.functions.iter().filter(|it| it.estimated_self > 0);
        [whole].into_iter().chain(functions.map(|function| CsvRow {
            section: "counted_function".into(),
            name: function.name.as_str().into(),
            category: self.name.as_str().into(),
            count: Some(function.estimated_self),
            accuracy: Some(Accuracy::Estimated),
            ..CsvRow::default()
        }))
    }
}

impl Report for CpuCountersReport {
    fn section(&self, _: &Overview, detail: Detail) -> Section<'_> {
        if self.counters.is_empty() {
            return Section::default();
        }
        let columns = ["Total", "In no function"];
        let has_functions = self.counters.iter().any(|it| !it.functions.is_empty());
        let columns = &columns[..1 + usize::from(has_functions)];
        let mut totals = Table::of_figures("CPU counter", columns, self.counters.len());
        for it in &self.counters {
            let figures =
                [it.cell(it.total).with_accuracy(it.accuracy), Cell::Share(it.unsampled, it.total)];
            totals
                .push([Cell::from(it.title())].into_iter().chain(figures).take(1 + columns.len()));
        }
        let mut tables = vec![totals];
        tables.extend(self.counters.iter().map(|it| it.function_table(detail.rows(1))));
        if detail != Detail::Brief {
            tables.extend(self.counters.iter().map(|it| it.thread_table(detail.rows(1))));
        }
        Section {
            tables,
            json: vec![("cpu_counters", &self.counters)],
            csv: Some(Box::new(self.counters.iter().flat_map(CpuCounter::csv_rows))),
            ..Section::default()
        }
    }
}
