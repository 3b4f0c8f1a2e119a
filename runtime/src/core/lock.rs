//! A lock that needs nothing of libc's.

use super::sys;
use core::sync::atomic::{AtomicBool, Ordering::*};

/// A lock for short and rare work. It is unlocked when it is zero.
pub(crate) struct Lock(AtomicBool);

impl Lock {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// A signal handler that can want the lock must be blocked meanwhile.
    pub(crate) fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        while self.0.swap(true, Acquire) {
            sys::sleep(1000);
        }
        let result = work();
        self.reset();
        result
    }

    /// For the child of a `fork`, in which the holder may not exist.
    pub(crate) fn reset(&self) {
        self.0.store(false, Release);
    }
}
