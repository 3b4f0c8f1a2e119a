//! Who was stuck where, in a snapshot that has every thread's stack.

mod causes;
mod places;
#[cfg(test)]
mod tests;

use super::{Analysis, Detail, JobInput, RecordingInput, Report};
use crate::{
    document::{Align, Cell, Finding, Importance, Scope, Section, Table},
    summary::Overview,
    text::{counted, ranks},
    walk::Observer,
};
use causes::Cause;
use rocsys_trace_schema::{Call, Nanos, Run, Whereabouts};
use serde::{Deserialize, Serialize};
use std::io;

#[derive(Serialize, Deserialize)]
pub(crate) struct StuckThreads;

impl Observer for StuckThreads {
    type SpanState = ();
}

fn whereabouts(run: &Run) -> Vec<Whereabouts> {
    let details = run.snapshot.as_ref().and_then(|it| it.details.get(Whereabouts::KEY));
    let mut processes =
        details.and_then(|it| Vec::<Whereabouts>::deserialize(it).ok()).unwrap_or_default();
    // A rank that has not reached `MPI_Init` is known only to its launcher.
    processes.iter_mut().for_each(|it| it.rank = it.rank.or(run.origin.rank));
    processes.sort_by_key(|it| it.pid);
    processes
}

impl Analysis for StuckThreads {
    type Report = StuckReport;

    fn start(_: &RecordingInput<'_>) -> io::Result<Self> {
        Ok(Self)
    }

    fn merge(&mut self, _: Self) {}

    fn finish(self, input: &JobInput<'_>) -> io::Result<StuckReport> {
        let mut processes =
            Vec::from_iter(input.recordings.iter().flat_map(|it| whereabouts(it.run())));
        processes.sort_by_key(|it| (it.rank.is_none(), it.rank));
        Ok(StuckReport::of(&processes))
    }
}

#[derive(Default)]
pub(crate) struct StuckReport {
    stuck: Option<Stuck>,
}

#[derive(Serialize)]
struct Stuck {
    causes: Vec<Cause>,
    threads: Vec<StuckThread>,
}

#[derive(Serialize)]
struct StuckThread {
    rank: Option<u32>,
    pid: u32,
    tid: u32,
    thread: String,
    /// Of its process.
    silent_ns: Nanos,
    state: String,
    call: Option<Call>,
    /// The innermost frame of the user's own code.
    place: Option<String>,
    /// The file in which its stack begins, apart from the C library.
    #[serde(skip)]
    library: Option<String>,
    /// Innermost first.
    stack: Vec<String>,
    stack_error: Option<String>,
}

impl StuckReport {
    fn of(processes: &[Whereabouts]) -> Self {
        let threads = processes.iter().flat_map(|process| {
            process.threads.iter().map(move |thread| StuckThread {
                rank: process.rank,
                pid: process.pid,
                tid: thread.tid,
                thread: thread.name.clone(),
                silent_ns: process.silent_ns,
                state: thread.state.clone(),
                call: thread.call.clone(),
                place: places::own_place(process, thread),
                library: places::outermost_library(process, thread),
                stack: places::frames(process, thread).rev().map(places::describe).collect(),
                stack_error: thread.stack_error.clone(),
            })
        });
        let stuck = || Stuck { causes: causes::find(processes), threads: threads.collect() };
        Self { stuck: (!processes.is_empty()).then(stuck) }
    }
}

impl Report for StuckReport {
    fn section(&self, _: &Overview, detail: Detail) -> Section<'_> {
        let Some(stuck) = &self.stuck else { return Section::default() };
        let finding = |cause: &Cause| Finding::new(cause.cause, Scope::Ending, cause.text.clone());
        let mut findings = Vec::from_iter(stuck.causes.iter().take(3).map(finding));
        let mut errors = stuck.threads.iter().filter_map(|it| it.stack_error.as_ref());
        if let Some(error) = errors.next() {
            let threads = counted(1 + errors.count() as u64, "thread");
            let text = format!("The native stack of {threads} is missing: {error}.");
            findings.push(Finding::new("stacks_missing", Scope::Ending, text));
        }
        let groups = stuck.groups();
        let mut tables = vec![overview_table(&groups, detail.rows(2))];
        tables.extend((detail != Detail::Brief).then(|| stack_table(&groups, detail.rows(1))));
        Section { findings, tables, json: vec![("stuck", stuck)], ..Section::default() }
    }
}

impl Stuck {
    /// Threads that are at the same place. Those in a call come first, then main threads, and of
    /// either the rarest first.
    fn groups(&self) -> Vec<Vec<&StuckThread>> {
        fn key(it: &StuckThread) -> impl Ord {
            let call = it.call.as_ref().map(|call| &call.name);
            // A thread that spins is at another instruction each time.
            let stack = (it.place.is_none() || it.state != "running" && call.is_none())
                .then_some(&it.stack);
            (call, call.is_none().then_some(&it.state), &it.place, stack)
        }
        let mut threads = Vec::from_iter(&self.threads);
        threads.sort_by_key(|&it| key(it));
        let mut groups =
            Vec::from_iter(threads.chunk_by(|a, b| key(a) == key(b)).map(<[_]>::to_vec));
        groups.sort_by_key(|it| {
            (it[0].call.is_none(), it[0].tid != it[0].pid, it[0].place.is_none(), it.len())
        });
        groups
    }
}

/// Such as `ranks 0-2: solver`.
fn who(group: &[&StuckThread]) -> String {
    let mut in_ranks = Vec::from_iter(group.iter().filter_map(|it| it.rank));
    in_ranks.dedup();
    let name = &group[0].thread;
    let name = if group.iter().all(|it| it.thread == *name) {
        name.clone()
    } else {
        format!("{name} and others")
    };
    if in_ranks.is_empty() { name } else { format!("{}: {name}", ranks(&in_ranks)) }
}

fn overview_table(groups: &[Vec<&StuckThread>], rows: usize) -> Table {
    let mut table = Table::of_figures("Where each thread was", &["Threads"], rows)
        .with_text_column("Doing")
        .with_importance(Importance::Essential);
    table.is_urgent = true;
    for group in groups {
        let thread = group[0];
        let mut doing = thread
            .call
            .as_ref()
            .map_or_else(|| places::state_words(&thread.state), |call| call.name.clone());
        let library = || thread.library.as_ref().map(|library| format!(" in {library}"));
        doing.extend(thread.place.as_ref().map(|place| format!(" at {place}")).or_else(library));
        table.push([Cell::Text(who(group)), Cell::Count(group.len() as u64), doing.into()]);
    }
    table
}

fn stack_table(groups: &[Vec<&StuckThread>], most_groups: usize) -> Table {
    let columns = [("Stack of", Align::Left), ("Innermost frame first", Align::Left)];
    let mut table = Table::new(columns).with_importance(Importance::Minor);
    for group in groups.iter().take(most_groups) {
        for (depth, frame) in group[0].stack.iter().enumerate() {
            table.push([if depth == 0 { who(group) } else { String::new() }, frame.clone()]);
        }
    }
    table
}
