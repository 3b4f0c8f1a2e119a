//! Gives the collector's unused memory back to the system.

use rocsys_trace_schema::Nanos;

const INTERVAL: Nanos = 1_000_000_000;

/// Blocks pile up in memory whenever the disk stalls, and glibc would keep their pages for good. A
/// run that goes on for weeks would then hold as much as its longest stall needed.
#[derive(Default)]
pub(crate) struct HeapTrimmer {
    last_trim: Nanos,
}

impl HeapTrimmer {
    #[allow(unsafe_code)]
    pub(crate) fn trim_if_due(&mut self, now: Nanos) {
        if now.saturating_sub(self.last_trim) >= INTERVAL {
            self.last_trim = now;
            // SAFETY: it releases only pages that no allocation uses, and has no preconditions.
            unsafe { libc::malloc_trim(0) };
        }
    }
}
