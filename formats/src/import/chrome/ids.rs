//! Finds the process and thread of an event, whose ids can be numbers or any text.

use super::event::Event;
use crate::import::{Cause, json::Raw, trace::Places};
use foldhash::fast::FixedState;
use rocsys_trace_schema::{ProcessId, ThreadId};
use std::hash::BuildHasher;

/// Keeps the ids that stand for texts above those of Linux, and positive in 32 bits.
const TEXT_IDS: u64 = 1 << 30;

/// A number for an id, and whether the id is a text.
#[inline]
fn number(id: Raw<'_>) -> (i64, bool) {
    match id.signed() {
        Some(number) => (number, false),
        None if !id.is_present() => (0, false),
        None => ((FixedState::default().hash_one(id.0) & !(TEXT_IDS << 1) | TEXT_IDS) as i64, true),
    }
}

/// If the pid is a text, it is also used as the process's name until the file gives another.
pub(super) fn process(event: &Event<'_>, places: &mut Places) -> Result<ProcessId, Cause> {
    let (count, (pid, is_text)) = (places.processes.len(), number(event.pid));
    let process = places.process(pid)?;
    if is_text && process.index() == count {
        places.processes[count].name = event.pid.text().into();
    }
    Ok(process)
}

#[inline]
pub(super) fn thread(event: &Event<'_>, places: &mut Places) -> Result<ThreadId, Cause> {
    let ((pid, is_pid_text), (tid, is_text)) = (number(event.pid), number(event.tid));
    if is_pid_text {
        process(event, places)?;
    }
    let count = places.threads.len();
    let thread = places.thread(pid, tid)?;
    if is_text && thread.index() == count {
        places.threads[count].label = Some(event.tid.text().into());
    }
    Ok(thread)
}
