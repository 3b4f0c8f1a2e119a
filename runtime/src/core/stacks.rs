//! Where the program's extra stacks lie: those of contexts and of signal handlers.

use super::sys;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The stacks of all contexts lie between these two addresses.
static CONTEXTS_START: AtomicUsize = AtomicUsize::new(usize::MAX);
static CONTEXTS_END: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn note_context(start: usize, len: usize) {
    CONTEXTS_START.fetch_min(start, Relaxed);
    CONTEXTS_END.fetch_max(start.wrapping_add(len), Relaxed);
}

/// Whether the frames at these two addresses may be on different stacks of the program's making.
/// The kernel does not report a signal stack while it is disarmed, nor any context's.
pub(crate) fn may_differ(signal_stack: (usize, usize), lower: usize, higher: usize) -> bool {
    /// No stack that is in use has this little room left below a frame.
    const SURELY_SAME_STACK: usize = 1024;
    let (start, len) = signal_stack;
    let contexts = CONTEXTS_START.load(Relaxed)..CONTEXTS_END.load(Relaxed);
    let is_in_context = contexts.contains(&lower) || contexts.contains(&higher);
    higher.wrapping_sub(start) < len
        || is_in_context && higher - lower > SURELY_SAME_STACK
        || sys::is_on_alternate_stack()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_on_a_disarmed_signal_stack_may_be_on_another_stack() {
        assert!(may_differ((0x9000, 0x1000), 0x1000, 0x9800));
        assert!(!may_differ((0x9000, 0x1000), 0x1000, 0xa000));
    }
}
