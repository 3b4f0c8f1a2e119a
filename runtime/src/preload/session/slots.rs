//! The slots of the shared memory, which are mapped as threads need them and then handed on.

use crate::{
    preload::{
        lock::Lock,
        sys::{self, number},
    },
    shared::{self, Control, Header, MAX_SLOTS, PAGE_LEN},
};
use core::{
    ptr,
    sync::atomic::{AtomicUsize, Ordering::*},
};

/// The low bit of an entry, whose other bits are the slot's address.
const IN_USE: usize = 1;

/// Starts as zeros.
pub(crate) struct Slots {
    ring_len: AtomicUsize,
    mapping_lock: Lock,
    /// The first page of the next slot, from which it is mapped with no descriptor.
    frontier: AtomicUsize,
    capacity: AtomicUsize,
    count: AtomicUsize,
    entries: [AtomicUsize; MAX_SLOTS],
}

impl Slots {
    pub(super) fn open(&self, first_page: usize, ring_len: usize, capacity: usize) {
        self.frontier.store(first_page, Relaxed);
        self.ring_len.store(ring_len, Relaxed);
        self.capacity.store(capacity, Relaxed);
    }

    pub(crate) fn ring_len(&self) -> usize {
        self.ring_len.load(Relaxed)
    }

    fn mapped(&self) -> impl Iterator<Item = &AtomicUsize> {
        self.entries.iter().take(self.count.load(Acquire))
    }

    /// Takes a slot that no thread has. Call with signals blocked.
    pub(crate) fn claim(&self, header: &Header) -> Option<&'static Control> {
        let claim = |entry| (entry & IN_USE == 0).then_some(entry | IN_USE);
        let reused = self.mapped().find_map(|it| it.fetch_update(Acquire, Relaxed, claim).ok());
        let address = reused.or_else(|| self.mapping_lock.hold(|| self.map_next(header)))?;
        // SAFETY: a slot starts with its control block, and is not unmapped while in use.
        Some(unsafe { &*(address as *const Control) })
    }

    fn map_next(&self, header: &Header) -> Option<usize> {
        const MREMAP_MAYMOVE: usize = 1;
        let index = self.count.load(Relaxed);
        let entry = self.entries.get(index).filter(|_| index < self.capacity.load(Relaxed))?;
        let (frontier, len) = (self.frontier.load(Relaxed), shared::slot_len(self.ring_len()));
        // SAFETY: only unlocks a page of ours. After `mlockall`, the whole ring would be locked too.
        unsafe { sys::call(number::MUNLOCK, [frontier, PAGE_LEN]) };
        let growth = [frontier, PAGE_LEN, len + PAGE_LEN, MREMAP_MAYMOVE];
        // SAFETY: nothing points into the frontier page, and the file is long enough.
        let address = unsafe { sys::call(number::MREMAP, growth) }?;
        self.frontier.store(address + len, Relaxed);
        entry.store(address | IN_USE, Relaxed);
        self.count.store(index + 1, Release);
        header.slots_used.store(index as u32 + 1, Release);
        Some(address)
    }

    /// Says whether the slot was still one of these, and not [retired](Self::retire).
    pub(crate) fn release(&self, control: &Control) -> bool {
        let address = ptr::from_ref(control) as usize;
        self.mapped().any(|entry| {
            entry.load(Relaxed) == address | IN_USE
                && entry.compare_exchange(address | IN_USE, address, Release, Relaxed).is_ok()
        })
    }

    /// Frees the rings of a closed session. A thread may still be inside its writer, so a slot in
    /// use is only emptied, and left for that thread to [unmap](Self::unmap_retired).
    pub(crate) fn retire(&self) {
        const MADV_REMOVE: usize = 9;
        self.mapping_lock.hold(|| {
            self.capacity.store(0, Relaxed);
            let len = shared::slot_len(self.ring_len());
            for entry in self.entries.iter().take(self.count.swap(0, AcqRel)) {
                let entry = entry.swap(IN_USE, AcqRel);
                let address = entry & !IN_USE;
                // SAFETY: nobody reads the ring any more, and no thread can claim the slot.
                unsafe {
                    sys::call(number::MADVISE, [address + PAGE_LEN, len - PAGE_LEN, MADV_REMOVE]);
                    if entry & IN_USE == 0 {
                        sys::call(number::MUNMAP, [address, len]);
                    }
                }
            }
            let frontier = self.frontier.swap(0, Relaxed);
            if frontier != 0 {
                // SAFETY: nothing points into that page.
                unsafe { sys::call(number::MUNMAP, [frontier, PAGE_LEN]) };
            }
        });
    }

    /// For the thread that had a slot when it was retired. Call with signals blocked.
    pub(crate) fn unmap_retired(&self, control: &Control, ring_len: usize) {
        let slot = [ptr::from_ref(control) as usize, shared::slot_len(ring_len)];
        // SAFETY: the slot is the caller's alone, and the caller lets go of it.
        self.mapping_lock.hold(|| unsafe { sys::call(number::MUNMAP, slot) });
    }
}
