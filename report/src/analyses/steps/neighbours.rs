//! Compares what a snapshot was taken for with the ones before it.

use super::{
    breakdown::Subject,
    comparison::{self, Excess},
    report::advice,
    tally::Step,
};
use rocsys_trace_schema::{Nanos, Recording, Roles, SlowSlice, SlowSubject, ThreadId};
use std::{io, ops::Range};

pub(crate) struct Difference {
    /// How many were compared with it, and their mean length.
    pub neighbours: u64,
    pub neighbour_ns: Nanos,
    pub more: Vec<Excess>,
    pub cause: String,
    pub advice: &'static str,
    /// Whether it mostly waited for other ranks or a GPU, so that the cause may be elsewhere.
    pub is_waiting: bool,
}

/// `None` if it is GPU work, or began before the window did.
pub(crate) fn compare(slow: &SlowSlice, recording: &Recording) -> io::Result<Option<Difference>> {
    let run = recording.run();
    let thread = run.threads.iter().rposition(|it| {
        (run.process(it.process).pid, it.tid) == (slow.pid, slow.tid) && it.start <= slow.time.start
    });
    let Some(thread) = thread.map(|it| ThreadId(it as u32)) else { return Ok(None) };
    let name = match &slow.subject {
        SlowSubject::Region(name) => Some(&**name),
        _ => None,
    };
    let step = |&Range { start: begin, end }: &Range<Nanos>| Step {
        index: 0,
        begin,
        end: end.clamp(begin, run.end.max(begin)),
        waited: 0,
        graph_cost: 0,
        has_operators: false,
    };
    let is_usual = |it: &Step| it.begin >= run.origin.start && it.ns() <= slow.limit_ns;
    let neighbours = Vec::from_iter(slow.neighbours.iter().map(step).filter(is_usual));
    let read = Subject { recording, thread, name }.read(&[neighbours, vec![step(&slow.time)]])?;
    let (usual, neighbour_ns) = (&read[0], read[0].ns / read[0].steps.max(1));
    let excess = slow.ns().saturating_sub(neighbour_ns);
    let more = comparison::more_than(&read[1], usual, excess);
    let waits = super::WAITS | Roles::GPU_COLLECTIVE;
    Ok(Some(Difference {
        neighbours: usual.steps,
        neighbour_ns,
        cause: comparison::cause(&more, excess),
        advice: advice(&more),
        is_waiting: comparison::main_cause(&more).is_some_and(|it| it.roles.intersects(waits)),
        more,
    }))
}
