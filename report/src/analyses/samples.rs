//! The functions in which the samples were taken.

use super::{Analysis, Detail, JobInput, RecordingInput, Report, add};
use crate::{
    document::{Cell, CsvRow, Section, Table},
    summary::Overview,
    walk::{ByName, Observer, SampleNames, clock_name},
};
use rocsys_trace_schema::{Nanos, Sample, SampleClock};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, io, sync::Arc};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SampledFunctions {
    totals: ByName<Totals>,
    sample_count: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    samples: u64,
    self_ns: Nanos,
    total_ns: Nanos,
    /// The number of the last sample that it was in, so that recursion counts once.
    last_sample: u64,
}

impl Observer for SampledFunctions {
    type SpanState = ();

    fn sample(&mut self, sample: &Sample<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        self.sample_count += 1;
        for (depth, &function) in (1..).zip(names.functions) {
            let totals = self.totals.get_or(function, |_| Totals::default());
            if totals.last_sample != self.sample_count {
                totals.last_sample = self.sample_count;
                add(&mut totals.total_ns, sample.weight);
            }
            if depth == names.functions.len() {
                totals.samples += 1;
                add(&mut totals.self_ns, sample.weight);
            }
        }
        Ok(())
    }
}

impl Analysis for SampledFunctions {
    type Report = SamplesReport;

    fn start(_: &RecordingInput<'_>) -> io::Result<Self> {
        Ok(Self::default())
    }

    fn merge(&mut self, other: Self) {
        self.totals.merge(other.totals, |sum, more| {
            sum.samples += more.samples;
            add(&mut sum.self_ns, more.self_ns);
            add(&mut sum.total_ns, more.total_ns);
        });
    }

    fn finish(self, input: &JobInput<'_>) -> io::Result<SamplesReport> {
        let mut totals = self.totals.into_vec();
        totals.retain(|(_, it)| it.samples > 0 || it.total_ns > 0);
        totals.sort_unstable_by_key(|(name, it)| {
            (Reverse((it.self_ns, it.total_ns)), input.names[*name].sort_key())
        });
        let functions =
            totals.into_iter().map(|(name, Totals { samples, self_ns, total_ns, .. })| {
                let entry = &input.names[name];
                let (name, clock) = (Arc::clone(&entry.text), entry.kind.category.clone());
                HotFunction { name, clock, samples, self_ns, total_ns }
            });
        Ok(SamplesReport { hot_functions: functions.collect() })
    }
}

#[derive(Default)]
pub(crate) struct SamplesReport {
    /// The most self time first.
    pub hot_functions: Vec<HotFunction>,
}

#[derive(Debug, Serialize)]
pub(crate) struct HotFunction {
    pub name: Arc<str>,
    /// `cputime` or `realtime`.
    pub clock: String,
    /// The samples in which it was the innermost function.
    pub samples: u64,
    pub self_ns: Nanos,
    pub total_ns: Nanos,
}

impl Report for SamplesReport {
    fn section(&self, _: &Overview, detail: Detail) -> Section<'_> {
        let clocks =
            if detail == Detail::Brief { &[SampleClock::CpuTime] } else { SampleClock::ALL };
        let rows = self.hot_functions.iter().map(|it| CsvRow {
            category: it.clock.as_str().into(),
            count: Some(it.samples),
            self_ns: Some(it.self_ns),
            ..CsvRow::new("sample", &it.name, it.total_ns)
        });
        Section {
            tables: clocks.iter().map(|&it| self.table(clock_name(it), detail.rows(1))).collect(),
            json: vec![("hot_functions", &self.hot_functions)],
            csv: Some(Box::new(rows)),
            ..Section::default()
        }
    }
}

impl SamplesReport {
    fn table(&self, clock: &str, rows: usize) -> Table {
        let title = format!("Sampled function ({clock})");
        let mut table = Table::of_figures(&title, &["Samples", "Self", "Share", "Total"], rows);
        let functions = self.hot_functions.iter().filter(|it| it.clock == clock && it.samples > 0);
        let all = functions.clone().map(|function| function.self_ns).fold(0, u64::saturating_add);
        for function in functions {
            table.push([
                Cell::from(&*function.name),
                Cell::Count(function.samples),
                Cell::Duration(function.self_ns),
                Cell::Share(function.self_ns, all),
                Cell::Duration(function.total_ns),
            ]);
        }
        table
    }
}
