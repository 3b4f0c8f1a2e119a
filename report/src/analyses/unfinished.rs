//! Where each thread was when a signal or a cut ended the run.

use super::{
    Analysis, Detail, JobInput, OUTSIDE_RANGES, RecordingInput, Report, quoted, stands_out,
};
use crate::{
    document::{Cell, Finding, Scope, Section, Table},
    summary::Overview,
    text::{duration, signal_name},
    walk::{Beginning, NameId, Observer, SampleNames, Span},
};
use rocsys_trace_schema::{
    Ending, Exit, Nanos, Run, Sample, Slice, SliceId, Thread, ThreadId, Unrecorded, Wait,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, io, mem};

/// Of a thread's unfinished slices, this many are named.
const MAX_UNFINISHED: usize = 64;
/// Threads that have all been silent for less than this are not taken to hang.
const MIN_HANG: Nanos = 100_000_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct UnfinishedThreads {
    /// One for each thread of the recording.
    #[serde(skip)]
    threads: Vec<LastEvents>,
    /// Those of the recordings that have ended: each with its recording's position, and its line.
    found: Vec<(usize, ThreadAtEnd, Option<NameId>)>,
}

#[derive(Clone, Default)]
struct LastEvents {
    last_event: Nanos,
    last_sample: Option<(Nanos, NameId)>,
    unfinished: Vec<(SliceId, String)>,
    unfinished_end: Option<Nanos>,
}

impl LastEvents {
    #[cold]
    fn add_unfinished(&mut self, slice: &Slice, end: Nanos) {
        self.unfinished_end = Some(end);
        if self.unfinished.len() < MAX_UNFINISHED {
            self.unfinished.push((slice.id, slice.name.to_string()));
        }
    }
}

impl Observer for UnfinishedThreads {
    type SpanState = ();

    #[inline(always)]
    fn begin(&mut self, span: &Beginning<'_>, _: Option<&()>) {
        self.threads[span.slice.thread.index()].last_event = span.slice.begin;
    }

    #[inline(always)]
    fn end(&mut self, span: &Span<'_>, (): ()) -> io::Result<()> {
        let thread = &mut self.threads[span.slice.thread.index()];
        if span.ending == Ending::Unfinished {
            thread.add_unfinished(span.slice, span.end);
        } else if !span.slice.on_lane {
            thread.last_event = span.end;
        }
        Ok(())
    }

    fn sample(&mut self, sample: &Sample<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        let last = &mut self.threads[sample.thread.index()].last_sample;
        if let Some(line) = names.line.filter(|_| last.is_none_or(|it| it.0 <= sample.time)) {
            *last = Some((sample.time, line));
        }
        Ok(())
    }

    fn wait(&mut self, wait: &Wait<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        let last = &mut self.threads[wait.thread.index()].last_sample;
        if let Some(line) = names.line.filter(|_| last.is_none_or(|it| it.0 <= wait.end)) {
            *last = Some((wait.end, line));
        }
        Ok(())
    }
}

/// Whether a thread was still there when a signal or a cut ended the run, or is there now.
/// Another tool's file is written afterwards, so a cut in it says nothing of the threads.
fn died_with_the_run(thread: &Thread, run: &Run) -> bool {
    let process = run.process(thread.process);
    let later_images = &run.processes[thread.process.index() + 1..];
    (run.trust.cut_short || run.trust.in_progress || matches!(run.exit, Some(Exit::Signal(_))))
        && !run.origin.is_imported()
        && thread.end.is_none_or(|end| end >= process.end.unwrap_or(run.end))
        && (process.end.is_none() || process.pid == run.processes[0].pid)
        && later_images.iter().all(|later| later.pid != process.pid)
}

impl Analysis for UnfinishedThreads {
    type Report = UnfinishedReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        Ok(Self {
            threads: vec![LastEvents::default(); input.run.threads.len()],
            found: Vec::new(),
        })
    }

    fn end_recording(&mut self, input: &RecordingInput<'_>) -> io::Result<()> {
        let run = input.run;
        let is_last = |it: &&Unrecorded| it.end >= run.process(it.process).end.unwrap_or(run.end);
        let pauses_at_end = Vec::from_iter(run.unrecorded.iter().filter(is_last));
        for (id, mut events) in (0..).map(ThreadId).zip(mem::take(&mut self.threads)) {
            let thread = run.thread(id);
            if events.unfinished.is_empty() && !died_with_the_run(thread, run) {
                continue;
            }
            let process = run.process(thread.process);
            let end = events.unfinished_end.or(process.end).unwrap_or(run.end);
            // Silence says nothing about a thread that was no longer being recorded.
            let last_pauses = pauses_at_end.iter().filter(|it| {
                it.process == thread.process && it.tid.is_none_or(|tid| tid == thread.tid)
            });
            let end = last_pauses.map(|it| it.begin).fold(end, Nanos::min);
            events.unfinished.sort_unstable();
            let last_event = events.last_event.max(thread.start);
            let at_end = ThreadAtEnd {
                rank: run.origin.rank.or(process.rank),
                pid: process.pid,
                tid: thread.tid,
                thread: run.thread_name(id),
                inside: events.unfinished.into_iter().map(|(_, name)| name).collect(),
                silent_ns: end.saturating_sub(last_event),
                line: None,
            };
            let sampled = events.last_sample.filter(|&(time, _)| time >= last_event);
            self.found.push((input.position, at_end, sampled.map(|(_, line)| line)));
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.found.extend(other.found);
    }

    fn finish(mut self, input: &JobInput<'_>) -> io::Result<UnfinishedReport> {
        self.found.sort_by_key(|&(position, ..)| position);
        let threads = self.found.into_iter().map(|(_, thread, line)| ThreadAtEnd {
            line: line.map(|line| input.names[line].text.to_string()),
            ..thread
        });
        Ok(UnfinishedReport { threads: threads.collect() })
    }
}

#[derive(Default)]
pub(crate) struct UnfinishedReport {
    pub threads: Vec<ThreadAtEnd>,
}

/// Where a thread was when it or its recording ended.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ThreadAtEnd {
    pub rank: Option<u32>,
    pub pid: u32,
    pub tid: u32,
    pub thread: String,
    /// Outermost first.
    pub inside: Vec<String>,
    /// How long before the end it recorded its last event.
    pub silent_ns: Nanos,
    /// Where its last sample found it, if that came after its last event.
    pub line: Option<String>,
}

impl Report for UnfinishedReport {
    fn section(&self, overview: &Overview, detail: Detail) -> Section<'_> {
        Section {
            findings: Vec::from_iter(self.finding(overview)),
            tables: vec![self.table(detail.rows(4))],
            json: vec![("unfinished", &self.threads)],
            ..Section::default()
        }
    }
}

impl UnfinishedReport {
    fn finding(&self, overview: &Overview) -> Option<Finding> {
        let in_progress = overview.trust.in_progress;
        let mut text = match overview.exit {
            _ if in_progress => "The run is still going".to_owned(),
            Some(Exit::Signal(signal)) => {
                format!("The program was ended by {}", signal_name(signal))
            }
            _ if overview.trust.cut_short && overview.trust.imported_from.is_some() => {
                let text = "Only a part of the trace could be read. Any figure can be too low, and \
                            a GPU can look idle where its work is missing.";
                return Some(Finding::new("died", Scope::Ending, text.into()));
            }
            _ if overview.trust.cut_short => {
                "The recording stops before the program did".to_owned()
            }
            _ => return None,
        };
        let innermost: BTreeSet<_> = self.threads.iter().flat_map(|it| it.inside.last()).collect();
        if !innermost.is_empty() {
            let names = Vec::from_iter(innermost.iter().take(3).map(|name| quoted(name)));
            let more = if innermost.len() > names.len() { " and more" } else { "" };
            let link = if in_progress { ", and was last" } else { " while" };
            text += &format!("{link} inside {}{more}", names.join(", "));
            let silence = self.threads.iter().map(|thread| thread.silent_ns).min().unwrap_or(0);
            if silence >= MIN_HANG && stands_out(silence, overview.duration_ns) {
                let silence = duration(silence);
                text += &format!(
                    ". No thread recorded anything in the last {silence}, as in a deadlock or hang"
                );
            }
        }
        let cause = if in_progress { "in_progress" } else { "died" };
        Some(Finding::new(cause, Scope::Ending, text + "."))
    }

    fn table(&self, rows: usize) -> Table {
        let mut table = Table::of_figures("Thread at the end", &["Pid", "Silent for"], rows)
            .with_text_column("Inside");
        table.is_urgent = true;
        for thread in &self.threads {
            let rank = thread.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
            let mut inside = thread.inside.join(" > ");
            if thread.inside.is_empty() {
                inside += OUTSIDE_RANGES;
            }
            inside.extend(thread.line.as_ref().map(|line| format!(", at {line}")));
            let (pid, silent) = (Cell::Id(thread.pid), Cell::Duration(thread.silent_ns));
            table.push([Cell::Text(rank + &thread.thread), pid, silent, inside.into()]);
        }
        table
    }
}
