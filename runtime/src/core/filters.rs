//! Keeps the runtime from making a system call that the program's seccomp filters forbid.
//!
//! A filter that is installed through libc is copied, and evaluated before each of our calls. The
//! filters that the launcher itself ran under are taken to be harmless.

use crate::seccomp;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};

/// Each filter's length and then its instructions. A filter of any thread counts for all.
static FILTERS: [AtomicU64; 8192] = [const { AtomicU64::new(0) }; _];
static FILTERS_LEN: AtomicUsize = AtomicUsize::new(0);
static FORBIDS_ALL: AtomicBool = AtomicBool::new(false);
/// How many filters have been copied, or are known to be harmless.
static KNOWN_COUNT: AtomicU64 = AtomicU64::new(0);

/// A `sock_fprog`.
#[repr(C)]
pub(crate) struct FilterProgram {
    len: u16,
    instructions: *const u64,
}

/// # Safety
/// The program must have as many instructions as it says.
pub(crate) unsafe fn copy(program: &FilterProgram) {
    let len = usize::from(program.len);
    let start = FILTERS_LEN.fetch_add(1 + len, SeqCst);
    let Some([head, copy @ ..]) = FILTERS.get(start..start + 1 + len) else {
        return FORBIDS_ALL.store(true, SeqCst);
    };
    for (index, word) in copy.iter().enumerate() {
        // SAFETY: the index is below the length.
        word.store(unsafe { program.instructions.add(index).read_unaligned() }, Relaxed);
    }
    head.store(len as u64, Release);
    KNOWN_COUNT.fetch_add(1, Relaxed);
}

/// Whether the copied filters let the call run, whatever the arguments that are `None`.
pub(crate) fn allows(call: usize, arguments: [Option<usize>; 6]) -> bool {
    let mut rest = FILTERS.get(..FILTERS_LEN.load(Relaxed)).unwrap_or(&FILTERS);
    while let Some((head, tail)) = rest.split_first() {
        // A filter that another thread is still copying has no length yet, and so allows nothing.
        let (filter, later) =
            tail.split_at_checked(head.load(Acquire) as usize).unwrap_or_default();
        if !seccomp::allows(|at| Some(filter.get(at)?.load(Relaxed)), call, arguments) {
            return false;
        }
        rest = later;
    }
    !FORBIDS_ALL.load(Relaxed)
}

pub(crate) fn known_count() -> u64 {
    KNOWN_COUNT.load(Relaxed)
}

/// Takes the first `count` filters to be harmless.
pub(crate) fn trust(count: u64) {
    KNOWN_COUNT.fetch_max(count, Relaxed);
}

pub(crate) fn forbid_all() {
    FORBIDS_ALL.store(true, SeqCst);
}
