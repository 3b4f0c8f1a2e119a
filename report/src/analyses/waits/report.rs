//! The table of waits, and the findings about the thread that they held up most.

use crate::{
    analyses::{Detail, Report, add, quoted, stands_out},
    document::{Accuracy, Cell, CsvRow, Finding, Scope, Section, Table},
    summary::Overview,
    text::duration,
};
use rocsys_trace_schema::{Nanos, WaitKind};
use serde::{Deserialize, Serialize};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// Starting a program can take this much, as it loads its files.
const LEAST_DELAY: Nanos = 100_000_000;
const NO_STACK: &str = "(no stack)";

#[derive(Default)]
pub(crate) struct WaitsReport {
    /// The longest first.
    pub waits: Vec<ThreadWait>,
    pub(super) names_ranks: bool,
    pub(super) has_gpus: bool,
}

/// A thread's waits of one kind in one function.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ThreadWait {
    pub rank: u32,
    pub pid: u32,
    pub tid: u32,
    pub thread: String,
    pub kind: WaitKind,
    /// The innermost of the program's own; `None` if there is no stack.
    pub function: Option<Arc<str>>,
    /// The line of that function with the most time.
    pub line: Option<String>,
    pub ns: Nanos,
    /// The part that held the program up.
    pub delay_ns: Nanos,
    /// Whether its time was shared out among short waits.
    pub estimated: bool,
    /// Whether its function is a guess.
    pub guessed: bool,
    /// That of its recording in the job.
    #[serde(skip)]
    pub position: usize,
}

impl ThreadWait {
    fn thread_key(&self) -> (usize, u32, u32) {
        (self.position, self.pid, self.tid)
    }

    fn accuracy(&self) -> Accuracy {
        if self.estimated { Accuracy::Estimated } else { Accuracy::Exact }
    }

    /// Such as "600 ms on a lock in `update` (app.c:12)".
    fn describe(&self) -> String {
        let about = if self.estimated { "about " } else { "" };
        let what = match self.kind {
            WaitKind::Lock => "on a lock",
            WaitKind::Gil => "on Python's GIL",
            WaitKind::Sleep => "asleep",
            WaitKind::Read => "reading",
            WaitKind::Write => "writing",
            WaitKind::Poll => "waiting for input or a timer",
            WaitKind::Connect => "connecting",
            WaitKind::Memory => "on page faults or mappings",
            _ => "on the file system",
        };
        let probably = if self.guessed { ", probably" } else { "" };
        let function = self.function.as_ref().map(|it| format!("{probably} in {}", quoted(it)));
        let line = self.line.as_ref().map(|it| format!(" ({it})"));
        let place = String::from_iter(function.into_iter().chain(line));
        format!("{about}{} {what}{place}", duration(self.delay_ns))
    }
}

impl Report for WaitsReport {
    fn section(&self, overview: &Overview, detail: Detail) -> Section<'_> {
        let rows = self.waits.iter().map(|it| CsvRow {
            category: it.kind.name().into(),
            rank: Some(it.rank),
            accuracy: Some(it.accuracy()),
            ..CsvRow::new("wait", it.function.as_deref().unwrap_or(NO_STACK), it.ns)
        });
        let run_ns = overview.duration_ns;
        Section {
            findings: self.blocked(overview).into_iter().chain(self.preempted(overview)).collect(),
            tables: Vec::from_iter((detail != Detail::Brief).then(|| self.table(run_ns, detail))),
            json: vec![("waits", &self.waits)],
            csv: Some(Box::new(rows)),
            ..Section::default()
        }
    }
}

impl WaitsReport {
    /// Of the thread that the chosen waits held up most, their delay and the waits, worst first.
    fn most_delayed(
        &self,
        is_chosen: impl Fn(WaitKind) -> bool,
    ) -> Option<(Nanos, Vec<&ThreadWait>)> {
        let mut by_thread = BTreeMap::<_, (Nanos, Vec<_>)>::new();
        for wait in self.waits.iter().filter(|it| it.delay_ns > 0 && is_chosen(it.kind)) {
            let (delay, waits) = by_thread.entry(wait.thread_key()).or_default();
            add(delay, wait.delay_ns);
            waits.push(wait);
        }
        let (delay, mut waits) = by_thread.into_values().rev().max_by_key(|it| it.0)?;
        waits.sort_by_key(|it| Reverse(it.delay_ns));
        (delay >= LEAST_DELAY).then_some((delay, waits))
    }

    fn subject(&self, wait: &ThreadWait) -> String {
        let thread = match wait.thread.starts_with("Thread ") {
            true => wait.thread.clone(),
            false if wait.tid == wait.pid => format!("The main thread of {}", quoted(&wait.thread)),
            false => format!("Thread {}", quoted(&wait.thread)),
        };
        if self.names_ranks { format!("{thread} on rank {}", wait.rank) } else { thread }
    }

    fn blocked(&self, overview: &Overview) -> Option<Finding> {
        let run_ns = overview.duration_ns;
        // A GPU may be at work while no thread is. If it is not, its own findings name the wait.
        let is_chosen = |kind| match kind {
            WaitKind::Lock | WaitKind::Gil => true,
            kind => kind != WaitKind::Preempted && !self.has_gpus,
        };
        let (delay, waits) = self.most_delayed(is_chosen).filter(|it| stands_out(it.0, run_ns))?;
        let named = waits.iter().enumerate().take(3);
        let named = named.filter(|(at, it)| *at == 0 || stands_out(it.delay_ns, delay));
        let (worst, parts) = (waits[0], Vec::from_iter(named.map(|(_, it)| it.describe())));
        let (subject, share) = (self.subject(worst), overview.share(delay));
        let mut text = format!("{subject} was blocked for {share}: {}.", parts.join("; "));
        let alike = self.waits.iter().filter(|it| {
            (it.kind, &it.function) == (worst.kind, &worst.function)
                && stands_out(it.delay_ns, worst.delay_ns)
        });
        if let (count @ 2.., Some(function)) = (alike.count(), &worst.function) {
            text += &format!(" {count} threads waited like this in {}.", quoted(function));
        }
        let advice = match worst.kind {
            WaitKind::Lock => "Hold the lock for less time, or give each thread data of its own.",
            WaitKind::Gil => "Only one thread runs Python code at a time: use processes instead.",
            WaitKind::Sleep => {
                "Shorten the sleep, or wait for the event itself instead of polling."
            }
            WaitKind::Memory => "Check for swapping, and for mapped files on slow storage.",
            _ => "Overlap this with computing, or make fewer and larger requests.",
        };
        Some(Finding::new("blocked", Scope::Rank, text).costing(delay).with_advice(advice))
    }

    fn preempted(&self, overview: &Overview) -> Option<Finding> {
        let run_ns = overview.duration_ns;
        // The collector's own threads can take some of a CPU, so the bar is twice the usual one.
        let (delay, waits) = self.most_delayed(|kind| kind == WaitKind::Preempted)?;
        let (subject, time, share) =
            (self.subject(waits[0]), duration(delay), overview.share(delay));
        let text = format!("{subject} was ready to run but had no CPU for {time}, {share}.");
        let advice = "Run no more busy threads than there are cores, check how ranks and threads \
                      are pinned, and look for other programs on the machine.";
        let finding =
            Finding::new("preempted", Scope::Rank, text).costing(delay).with_advice(advice);
        stands_out(delay / 2, run_ns).then_some(finding)
    }

    /// All threads together, with what held the program up first.
    fn table(&self, run_ns: Nanos, detail: Detail) -> Table {
        #[derive(Default)]
        struct Row<'a> {
            ns: Nanos,
            delay_ns: Nanos,
            threads: BTreeSet<(usize, u32, u32)>,
            longest: Option<&'a ThreadWait>,
        }
        let mut rows = BTreeMap::<_, Row<'_>>::new();
        for wait in &self.waits {
            // Where a thread is preempted says little.
            let function = wait.function.as_deref().filter(|_| wait.kind != WaitKind::Preempted);
            let row = rows.entry((wait.kind, function)).or_default();
            add(&mut row.ns, wait.ns);
            add(&mut row.delay_ns, wait.delay_ns);
            row.threads.insert(wait.thread_key());
            row.longest.get_or_insert(wait);
        }
        let least = run_ns / 100;
        let mut rows = Vec::from_iter(rows.into_values().filter(|row| row.ns >= least));
        rows.sort_by_key(|row| Reverse((Some(row.delay_ns).filter(|&it| it >= least), row.ns)));
        let titles = ["Threads", "Time", "Delay"];
        let mut table =
            Table::of_figures("Waiting in", &titles, detail.rows(2)).with_text_column("Kind");
        for (row, wait) in rows.iter().filter_map(|row| Some((row, row.longest?))) {
            let mark = if wait.guessed { " (guessed)" } else { "" };
            let place = match (&wait.function, &wait.line) {
                _ if wait.kind == WaitKind::Preempted => "(anywhere)".to_owned(),
                (Some(function), Some(line)) => format!("{line} ({function}){mark}"),
                (Some(function), None) => format!("{function}{mark}"),
                (None, _) => NO_STACK.to_owned(),
            };
            let time = |ns| Cell::Duration(ns).with_accuracy(wait.accuracy());
            let delay = if row.delay_ns >= least.max(1) { time(row.delay_ns) } else { Cell::Empty };
            let threads = Cell::Count(row.threads.len() as u64);
            table.push([place.into(), threads, time(row.ns), delay, wait.kind.name().into()]);
        }
        table
    }
}
