//! The most memory that a framework had allocated on each GPU, and what it was doing then.

use super::{Analysis, Detail, JobInput, RecordingInput, Report};
use crate::{
    document::{Cell, CsvRow, Section, Table},
    summary::Overview,
    walk::{Observer, Span},
};
use rocsys_trace_schema::{
    Ending, Nanos, ProcessId, Reading, Recording, Roles, Run, Sink, Slice, SliceId, ThreadId,
    Value,
    python::{self, Owner},
};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap, io, slice};

const ALLOCATED: &str = "gpu_memory_allocated";
const RESERVED: &str = "gpu_memory_reserved";
/// The operator and the line are found for this many of the highest peaks.
const EXPLAINED: usize = 4;

/// The position of a recording, one of its processes, and a GPU.
type Key = (usize, ProcessId, u32);

#[derive(Default, Serialize, Deserialize)]
struct Highest {
    allocated: u64,
    reserved: u64,
    time: Nanos,
    /// The one that allocated, if the recording says so.
    thread: Option<ThreadId>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PeakMemory {
    #[serde(skip)]
    position: usize,
    /// For each counter of memory, its process, its GPU and whether it is of reserved memory.
    #[serde(skip)]
    counters: Vec<Option<(ProcessId, u32, bool)>>,
    /// That of each thread.
    #[serde(skip)]
    processes: Vec<ProcessId>,
    highest: BTreeMap<Key, Highest>,
}

impl Observer for PeakMemory {
    type SpanState = ();

    #[inline(always)]
    fn end(&mut self, span: &Span<'_>, (): ()) -> io::Result<()> {
        if span.slice.is(Roles::MEMORY_PEAK) {
            self.add_peak(span.slice);
        }
        Ok(())
    }

    fn reading(&mut self, reading: &Reading) {
        let Some((process, gpu, is_reserved)) = self.counters[reading.counter.index()] else {
            return;
        };
        let highest = self.highest.entry((self.position, process, gpu)).or_default();
        let bytes = reading.value as u64;
        if is_reserved {
            highest.reserved = highest.reserved.max(bytes);
        } else if bytes > highest.allocated {
            (highest.allocated, highest.time, highest.thread) = (bytes, reading.time, None);
        }
    }
}

impl PeakMemory {
    #[cold]
    fn add_peak(&mut self, slice: &Slice) {
        let [gpu, bytes] = ["device", "bytes"].map(|name| slice.number(name).unwrap_or(0));
        let key = (self.position, self.processes[slice.thread.index()], gpu as u32);
        let highest = self.highest.entry(key).or_default();
        if bytes >= highest.allocated {
            (highest.allocated, highest.time, highest.thread) =
                (bytes, slice.begin, Some(slice.thread));
        }
    }
}

impl Analysis for PeakMemory {
    type Report = MemoryReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        let counters = input.run.counters.iter().map(|it| {
            let gpu = it.device.filter(|_| [ALLOCATED, RESERVED].contains(&&*it.name))?;
            Some((it.process, gpu, it.name == RESERVED))
        });
        Ok(Self {
            position: input.position,
            counters: counters.collect(),
            processes: input.run.threads.iter().map(|thread| thread.process).collect(),
            highest: BTreeMap::new(),
        })
    }

    fn merge(&mut self, other: Self) {
        self.highest.extend(other.highest);
    }

    fn finish(self, input: &JobInput<'_>) -> io::Result<MemoryReport> {
        let mut highest = Vec::from_iter(self.highest);
        highest.sort_by_key(|(_, it)| Reverse(it.allocated));
        let mut peaks = Vec::new();
        for ((position, process, gpu), highest) in highest {
            let recording = &input.recordings[position];
            let run = recording.run();
            let mut peak = Peak {
                rank: run.rank_of(run.process(process)),
                gpu,
                allocated_bytes: highest.allocated,
                reserved_bytes: highest.reserved,
                time_ns: highest.time.saturating_sub(run.origin.start),
                ..Peak::default()
            };
            if peaks.len() < EXPLAINED {
                explain(&mut peak, recording, process, &highest)?;
            }
            peaks.push(peak);
        }
        Ok(MemoryReport { peaks })
    }
}

/// The slices of a process that are open at one time.
struct OpenAt<'a> {
    run: &'a Run,
    process: ProcessId,
    time: Nanos,
    slices: BTreeMap<SliceId, Slice>,
}

impl Sink for OpenAt<'_> {
    fn end(&mut self, slice: &Slice, end: Nanos, _: Ending) -> io::Result<()> {
        if (slice.begin..=end).contains(&self.time)
            && self.run.thread(slice.thread).process == self.process
        {
            self.slices.insert(slice.id, slice.clone());
        }
        Ok(())
    }
}

fn explain(
    peak: &mut Peak,
    recording: &Recording,
    process: ProcessId,
    at: &Highest,
) -> io::Result<()> {
    let mut open = OpenAt { run: recording.run(), process, time: at.time, slices: BTreeMap::new() };
    let window = at.time..at.time;
    recording
        .replay_around(slice::from_ref(&window), &mut open, &mut |_| {})
        .map_err(io::Error::other)?;
    let operators = open.slices.values().filter(|it| it.is(Roles::OPERATOR));
    let thread = at.thread.or(operators.max_by_key(|it| it.begin).map(|it| it.thread));
    let stack = open.slices.values().filter(|it| Some(it.thread) == thread);
    let having = |role| stack.clone().filter(move |it| it.is(role)).map(|it| it.name.to_string());
    peak.operator = having(Roles::OPERATOR).find(|name| name.starts_with("aten::"));
    peak.operator = peak.operator.take().or(having(Roles::OPERATOR).next_back());
    peak.module = having(Roles::MODULE).next_back();
    peak.line = stack.filter_map(place).max_by_key(|it| it.0).map(|it| it.1);
    Ok(())
}

/// The Python line of a slice or the function that it is, with whose code that is.
fn place(slice: &Slice) -> Option<(Owner, String)> {
    match (python::line_of(slice), slice.value("file")) {
        (Some(line), _) => Some((Owner::User, line.to_string())),
        (None, Some(Value::Text(file))) if slice.is(Roles::PYTHON_CALL) => {
            let line = slice.number("line").unwrap_or(0) as u32;
            Some((python::owner(file, &slice.name), python::place(file, line, &slice.name)))
        }
        _ => None,
    }
}

#[derive(Default)]
pub(crate) struct MemoryReport {
    /// The highest first.
    pub peaks: Vec<Peak>,
}

/// That of one process on one GPU. The field names are JSON keys.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Peak {
    pub rank: Option<u32>,
    pub gpu: u32,
    pub allocated_bytes: u64,
    /// The most that it ever reserved.
    pub reserved_bytes: u64,
    /// From the start of the run.
    pub time_ns: Nanos,
    pub operator: Option<String>,
    pub module: Option<String>,
    pub line: Option<String>,
}

impl Report for MemoryReport {
    fn section(&self, overview: &Overview, detail: Detail) -> Section<'_> {
        let rows = if detail == Detail::Brief { 1 } else { detail.rows(1).div_ceil(2) };
        let mut table = Table::of_figures("Peak GPU memory", &["Allocated", "Reserved"], rows)
            .with_text_column("Reached in");
        for peak in &self.peaks {
            let mut name = format!("GPU {}", peak.gpu);
            name.extend(
                peak.rank.filter(|_| overview.rank_count > 1).map(|it| format!(" of rank {it}")),
            );
            let places = [&peak.operator, &peak.module, &peak.line].into_iter().flatten();
            let place = Vec::from_iter(places.map(String::as_str)).join(", ");
            let reserved =
                Some(peak.reserved_bytes).filter(|&it| it > 0).map_or(Cell::Empty, Cell::Bytes);
            table.push([name.into(), Cell::Bytes(peak.allocated_bytes), reserved, place.into()]);
        }
        let rows = self.peaks.iter().map(|it| CsvRow {
            gpu: format!("GPU {}", it.gpu).into(),
            total_ns: None,
            bytes: Some(it.allocated_bytes),
            rank: it.rank,
            ..CsvRow::new("peak_memory", it.operator.as_deref().unwrap_or_default(), 0)
        });
        Section {
            tables: vec![table],
            json: vec![("peak_memory", &self.peaks)],
            csv: Some(Box::new(rows)),
            ..Section::default()
        }
    }
}
