//! The definitions that ours stand in front of.

use super::elf;
use core::{
    ffi::CStr,
    mem,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// A function of libc's, or of a library between ours and libc. Its lookup takes no lock and
/// calls nothing, so its first caller may be a signal handler, an allocator or a child of `vfork`.
pub(crate) struct Next {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Next {
    pub(crate) const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    pub(crate) fn address(&self) -> usize {
        if self.address.load(Relaxed) == 0 {
            let found = elf::definition_after_runtime(self.name.to_bytes());
            self.address.store(found.unwrap_or(0), Relaxed);
        }
        self.address.load(Relaxed)
    }

    /// # Safety
    /// `F` must be the type of that function, which libc must have.
    pub(crate) unsafe fn get<F: Copy>(&self) -> F {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the address is that of a function of type `F`, and the two have one size.
        unsafe { mem::transmute_copy(&self.address()) }
    }
}
