//! The source lines and the libraries in which the samples were taken.

use super::{Analysis, Detail, JobInput, RecordingInput, Report, add};
use crate::{
    document::{Cell, CsvRow, Section, Table},
    summary::Overview,
    text::base_name,
    walk::{Observer, Place, Places, SampleNames, clock_name},
};
use foldhash::HashMap;
use rocsys_trace_schema::{Nanos, Sample, SampleClock};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, io, mem, sync::Arc};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct HotCode {
    #[serde(skip)]
    places: Places,
    /// For the recording that is being walked.
    #[serde(skip)]
    by_place: HashMap<(SampleClock, u32), Totals>,
    lines: HashMap<(SampleClock, Place), Totals>,
    /// By clock and path.
    libraries: [HashMap<String, Totals>; 2],
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Totals {
    samples: u64,
    ns: Nanos,
    /// For a line, the time whose frame is a guess; for a library, that with it anywhere in the stack.
    other_ns: Nanos,
}

impl Totals {
    fn merge(&mut self, more: Self) {
        self.samples += more.samples;
        add(&mut self.ns, more.ns);
        add(&mut self.other_ns, more.other_ns);
    }
}

impl Observer for HotCode {
    type SpanState = ();

    fn sample(&mut self, sample: &Sample<'_>, _: &SampleNames<'_>) -> io::Result<()> {
        let innermost = Totals { samples: 1, ns: sample.weight, other_ns: 0 };
        if let Some(place) = self.places.find(sample.frames) {
            self.by_place.entry((sample.clock, place)).or_default().merge(innermost);
        }
        let libraries = &mut self.libraries[sample.clock as usize];
        let mut seen = Vec::new();
        for (_, frame) in sample.frames.iter().rev().filter(|it| it.1.module != "[truncated]") {
            if seen.contains(&&frame.module) {
                continue;
            }
            let more = if seen.is_empty() { innermost } else { Totals::default() };
            let more = Totals { other_ns: sample.weight, ..more };
            match libraries.get_mut(&frame.module) {
                Some(totals) => totals.merge(more),
                None => _ = libraries.insert(frame.module.clone(), more),
            }
            seen.push(&frame.module);
        }
        Ok(())
    }
}

impl Analysis for HotCode {
    type Report = HotCodeReport;

    fn start(_: &RecordingInput<'_>) -> io::Result<Self> {
        Ok(Self::default())
    }

    fn end_recording(&mut self, _: &RecordingInput<'_>) -> io::Result<()> {
        let places = mem::take(&mut self.places);
        for ((clock, number), totals) in self.by_place.drain() {
            let place = places.get(number);
            let other_ns = if place.is_guessed { totals.ns } else { 0 };
            if place.line > 0 {
                let line = self.lines.entry((clock, Place { is_guessed: false, ..place.clone() }));
                line.or_default().merge(Totals { other_ns, ..totals });
            }
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        for (key, more) in other.lines {
            self.lines.entry(key).or_default().merge(more);
        }
        for (libraries, others) in self.libraries.iter_mut().zip(other.libraries) {
            others
                .into_iter()
                .for_each(|(path, more)| libraries.entry(path).or_default().merge(more));
        }
    }

    fn finish(self, _: &JobInput<'_>) -> io::Result<HotCodeReport> {
        let mut lines = Vec::from_iter(self.lines);
        lines.sort_unstable_by(|(a, of_a), (b, of_b)| {
            (Reverse(of_a.ns), a).cmp(&(Reverse(of_b.ns), b))
        });
        let hot_lines = lines.into_iter().map(|((clock, place), totals)| HotLine {
            name: format!("{} ({})", place.short_line().unwrap_or_default(), place.function),
            file: place.file,
            line: place.line,
            function: place.function,
            clock: clock_name(clock),
            samples: totals.samples,
            ns: totals.ns,
            guessed_ns: totals.other_ns,
        });
        let mut libraries = Vec::new();
        for (&clock, by_path) in SampleClock::ALL.iter().zip(self.libraries) {
            libraries.extend(by_path.into_iter().map(|(path, totals)| Library {
                name: base_name(&path).to_owned(),
                path,
                clock: clock_name(clock),
                samples: totals.samples,
                self_ns: totals.ns,
                total_ns: totals.other_ns,
            }));
        }
        libraries.sort_by_cached_key(|it| (Reverse((it.self_ns, it.total_ns)), it.path.clone()));
        Ok(HotCodeReport { hot_lines: hot_lines.collect(), libraries })
    }
}

/// Both have the most time first.
#[derive(Default)]
pub(crate) struct HotCodeReport {
    pub hot_lines: Vec<HotLine>,
    pub libraries: Vec<Library>,
}

/// A line of the program's own, with the time of the libraries that it calls.
#[derive(Debug, Serialize)]
pub(crate) struct HotLine {
    pub name: String,
    pub file: Arc<str>,
    pub line: u32,
    pub function: Arc<str>,
    pub clock: &'static str,
    pub samples: u64,
    pub ns: Nanos,
    pub guessed_ns: Nanos,
}

#[derive(Debug, Serialize)]
pub(crate) struct Library {
    pub name: String,
    pub path: String,
    pub clock: &'static str,
    /// The samples whose innermost frame is in it.
    pub samples: u64,
    pub self_ns: Nanos,
    pub total_ns: Nanos,
}

impl Report for HotCodeReport {
    fn section(&self, _: &Overview, detail: Detail) -> Section<'_> {
        let lines = self.hot_lines.iter().map(|it| CsvRow {
            category: it.clock.into(),
            count: Some(it.samples),
            ..CsvRow::new("line", &it.name, it.ns)
        });
        let libraries = self.libraries.iter().map(|it| CsvRow {
            category: it.clock.into(),
            count: Some(it.samples),
            self_ns: Some(it.self_ns),
            ..CsvRow::new("library", &it.path, it.total_ns)
        });
        let clocks = if detail == Detail::Brief { &[] } else { SampleClock::ALL };
        let tables = clocks.iter().flat_map(|&it| self.tables(clock_name(it), detail.rows(1)));
        Section {
            tables: tables.collect(),
            json: vec![("hot_lines", &self.hot_lines), ("libraries", &self.libraries)],
            csv: Some(Box::new(lines.chain(libraries))),
            ..Section::default()
        }
    }
}

impl HotCodeReport {
    fn tables(&self, clock: &str, rows: usize) -> [Table; 2] {
        let libraries = self.libraries.iter().filter(|it| it.clock == clock && it.samples > 0);
        let all = libraries.clone().map(|it| it.self_ns).fold(0, u64::saturating_add);
        // What has under a hundredth of the time is neither hot nor well measured.
        let is_hot = |ns: Nanos| ns >= all / 100;
        let title = format!("Source line ({clock})");
        let mut by_line = Table::of_figures(&title, &["Samples", "Time", "Share"], rows);
        for it in self.hot_lines.iter().filter(|it| it.clock == clock && is_hot(it.ns)) {
            let mark = if it.guessed_ns > it.ns / 2 { " (guessed)" } else { "" };
            let figures = [Cell::Count(it.samples), Cell::Duration(it.ns), Cell::Share(it.ns, all)];
            by_line.push([format!("{}{mark}", it.name).into()].into_iter().chain(figures));
        }
        let title = format!("Library ({clock})");
        let mut by_library =
            Table::of_figures(&title, &["Samples", "Self", "Share", "Total"], rows);
        // Without `-S`, only Python's frames are known.
        for it in libraries.filter(|it| is_hot(it.self_ns) && self.libraries.len() > 1) {
            by_library.push([
                Cell::from(&it.name),
                Cell::Count(it.samples),
                Cell::Duration(it.self_ns),
                Cell::Share(it.self_ns, all),
                Cell::Duration(it.total_ns),
            ]);
        }
        [by_line, by_library]
    }
}
