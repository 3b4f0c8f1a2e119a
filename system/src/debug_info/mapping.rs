//! Maps files that may be cut short while they are in use, as by `cp` over a library.
//!
//! Reading a mapped page that is no longer in its file raises `SIGBUS`. A handler puts zeros in the
//! place of such a page. All that reads these files treats them as untrusted anyway.
#![allow(unsafe_code)]

use libc::{c_int, c_void, siginfo_t};
use memmap2::{Mmap, UncheckedAdvice};
use std::{
    fs::File,
    io, mem,
    ops::Deref,
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

const PAGE_LEN: usize = 4096;

/// The start and the end of each live mapping, or zeros.
static GUARDED: [[AtomicUsize; 2]; 4096] = [const { [const { AtomicUsize::new(0) }; 2] }; _];
static EARLIER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();
static HAS_SHRUNK: AtomicBool = AtomicBool::new(false);

/// Whether a file was cut short while this process was reading it.
pub fn has_a_file_shrunk() -> bool {
    HAS_SHRUNK.load(SeqCst)
}

pub(crate) struct Mapping {
    pages: Mmap,
    guard: &'static [AtomicUsize; 2],
}

impl Mapping {
    /// `None` if too many files are mapped already.
    pub(crate) fn of(file: &File) -> io::Result<Option<Self>> {
        EARLIER_ACTION.get_or_init(install_handler);
        // SAFETY: the pages stay readable whatever becomes of the file. If it is written over, they
        // give wrong bytes, which the parsers check like any others.
        let pages = unsafe { Mmap::map(file) }?;
        let span = pages.as_ptr_range();
        let claim = |[start, _]: &&[AtomicUsize; 2]| {
            start.compare_exchange(0, span.start.addr(), SeqCst, SeqCst).is_ok()
        };
        let guard =
            GUARDED.iter().find(claim).inspect(|[_, end]| end.store(span.end.addr(), SeqCst));
        Ok(guard.map(|guard| Self { pages, guard }))
    }

    pub(crate) fn release(&self, part: &[u8]) {
        let offset = part.as_ptr().addr().wrapping_sub(self.as_ptr().addr());
        if self.get(offset..).is_some_and(|rest| rest.len() >= part.len()) {
            let advice = UncheckedAdvice::DontNeed;
            // SAFETY: the pages lie in this mapping and were never written, so they read as before.
            _ = unsafe { self.pages.unchecked_advise_range(advice, offset, part.len()) };
        }
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.pages
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.guard.iter().rev().for_each(|bound| bound.store(0, SeqCst));
    }
}

fn install_handler() -> libc::sigaction {
    // SAFETY: zeros are valid for the type, and the handler takes what `SA_SIGINFO` passes.
    unsafe {
        let (mut ours, mut earlier): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
        ours.sa_sigaction = on_bus_error as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &ours, &mut earlier);
        earlier
    }
}

extern "C" fn on_bus_error(signal: c_int, about: &siginfo_t, _: *mut c_void) {
    // SAFETY: a bus error has an address, and only a page of one of our mappings is replaced.
    unsafe {
        let address = about.si_addr().addr();
        let holds = |[start, end]: &[AtomicUsize; 2]| {
            (start.load(SeqCst)..end.load(SeqCst)).contains(&address)
        };
        let (page, flags) =
            (address & !(PAGE_LEN - 1), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED);
        if about.si_code == libc::BUS_ADRERR
            && GUARDED.iter().any(holds)
            && libc::mmap(page as _, PAGE_LEN, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED
        {
            HAS_SHRUNK.store(true, SeqCst);
        } else if let Some(earlier) = EARLIER_ACTION.get() {
            // The instruction runs again, and faults as it would have without this handler.
            libc::sigaction(signal, earlier, ptr::null_mut());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_file_has_lost_reads_as_zeros() {
        let path = std::env::temp_dir().join(format!("rocsys-shrinking-{}", std::process::id()));
        std::fs::write(&path, [7; 3 * PAGE_LEN]).unwrap();
        let file = File::options().read(true).write(true).open(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        let mapping = Mapping::of(&file).unwrap().unwrap();
        file.set_len(PAGE_LEN as u64).unwrap();
        assert_eq!(std::hint::black_box([mapping[0], mapping[2 * PAGE_LEN]]), [7, 0]);
        assert!(has_a_file_shrunk());
    }
}
