//! The definitions that ours stand in front of.

use super::{dlsym::Library, sys};
use core::{
    ffi::CStr,
    mem,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// A function of libc's, or of a library between ours and libc. Look it up in the constructor:
/// its first caller may be a signal handler, or a child of `vfork`.
pub(super) struct Next {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Next {
    pub(super) const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    pub(super) fn address(&self) -> usize {
        if self.address.load(Relaxed) == 0 {
            let found = sys::keeping_errno(|| Library::NEXT.address(self.name));
            self.address.store(found.map_or(0, |address| address as usize), Relaxed);
        }
        self.address.load(Relaxed)
    }

    /// # Safety
    /// `F` must be the type of that function, which libc must have.
    pub(super) unsafe fn get<F: Copy>(&self) -> F {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: up to the caller.
        unsafe { mem::transmute_copy(&self.address()) }
    }
}
