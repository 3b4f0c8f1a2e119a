//! Records every call of a Python function that the filters let through.
//!
//! Each time that a generator or a coroutine runs counts as a call. Neither way of hearing of calls
//! uses `sys.setprofile` or `sys.settrace`, so profilers and debuggers keep those.

mod evaluator;
mod filter;
mod monitoring;

use super::api::{self, Address, Gil};
use crate::{
    core::{
        python::{
            self,
            codes::{self, Marks},
        },
        thread::Thread,
        writer,
    },
    python::Layout,
    record::PythonCall,
};
use core::cell::Cell;

/// Starts as zeros.
pub(super) struct OpenCalls {
    monitored: monitoring::OpenCalls,
    /// The address on the thread's stack below which calls are not followed, or 0 if it is unknown.
    stack_limit: Cell<usize>,
}

pub(super) fn start(gil: Gil, layout: &Layout) {
    let started = match layout.version.minor {
        ..12 => evaluator::start(gil),
        _ => monitoring::start(gil),
    };
    if started.is_none() {
        writer::report_loss(
            b"Python calls are missing: the interpreter refused the callbacks, as it does when \
              other tools hold the ids 3 and 4 of sys.monitoring",
        );
    }
}

pub(super) fn check_at_end(gil: Gil) {
    if evaluator::was_replaced(gil) {
        writer::report_loss(
            b"some Python calls are missing: another tool, such as a debugger, took over the \
              interpreter's frame evaluator",
        );
    }
}

/// Whether the calls of `code` are recorded. `globals` gives those of its frame.
///
/// # Safety
/// The thread must hold the lock and be about to run, or be running, the code.
#[inline(always)]
unsafe fn is_traced(code: Address, globals: impl FnOnce() -> Address) -> bool {
    let marks = codes::marks(code);
    // SAFETY: the caller holds the interpreter's lock, and the code is running or about to run.
    marks.has(Marks::TRACED) || !marks.has(Marks::LEFT_OUT) && unsafe { decide(code, globals()) }
}

/// # Safety
/// As for [`is_traced`].
#[cold]
unsafe fn decide(code: Address, globals: Address) -> bool {
    let Some(layout) = python::layout() else { return false };
    // A child of `fork` has to start its session first, since marks belong to a session.
    Thread::current().is_recording();
    let mut exception = [0; 3];
    let [class, value, traceback] = &mut exception;
    // SAFETY: the thread holds the lock. An exception that is on its way is put aside meanwhile.
    unsafe {
        api::PyErr_Fetch(class, value, traceback);
        let is_wanted = filter::keeps(Gil::assume(), code, globals, layout).unwrap_or(false);
        api::PyErr_Restore(*class, *value, *traceback);
        if !is_wanted {
            codes::mark(code, Marks::LEFT_OUT);
        } else if codes::define(code, layout).is_some() {
            codes::mark(code, Marks::TRACED);
        }
        is_wanted
    }
}

#[inline(always)]
fn begin(thread: &'static Thread, code: Address) {
    writer::emit_quickly(thread, PythonCall { code });
}
