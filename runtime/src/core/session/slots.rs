//! The slots of the shared memory, which are mapped as threads need them and then handed on.

use crate::{
    core::{
        lock::Lock,
        sys::{self, number},
    },
    shared::{self, Control, Header, MAX_SLOTS, MIN_RING_LEN, PAGE_LEN},
};
use core::{
    ptr,
    sync::atomic::{AtomicUsize, Ordering::*},
};

/// The low bit of an entry. The bits above it hold the logarithm of the ring's length, and those
/// above the page offset hold the slot's address.
const IN_USE: usize = 1;

fn address_of(entry: usize) -> usize {
    entry & !(PAGE_LEN - 1)
}

fn ring_len_of(entry: usize) -> usize {
    1 << (entry >> 1 & 63)
}

/// Starts as zeros.
pub(crate) struct Slots {
    /// The length of a ring, unless addresses are short.
    ring_len: AtomicUsize,
    mapping_lock: Lock,
    /// The first page of the next slot, from which it is mapped with no descriptor.
    frontier: AtomicUsize,
    /// The bytes that the file has for slots, and those that slots have taken.
    capacity: AtomicUsize,
    taken: AtomicUsize,
    count: AtomicUsize,
    entries: [AtomicUsize; MAX_SLOTS],
}

impl Slots {
    pub(super) fn open(&self, first_page: usize, ring_len: usize, capacity: usize) {
        self.frontier.store(first_page, Relaxed);
        self.ring_len.store(ring_len, Relaxed);
        self.taken.store(0, Relaxed);
        self.capacity.store(capacity, Relaxed);
    }

    pub(crate) fn ring_len(&self) -> usize {
        self.ring_len.load(Relaxed)
    }

    fn mapped(&self) -> impl Iterator<Item = &AtomicUsize> {
        self.entries.iter().take(self.count.load(Acquire))
    }

    /// Takes a slot that no thread has, and gives the length of its ring. Call with signals blocked.
    pub(crate) fn claim(&self, header: &Header) -> Option<(&'static Control, usize)> {
        let claim = |entry| (entry & IN_USE == 0).then_some(entry | IN_USE);
        let reused = self.mapped().find_map(|it| it.fetch_update(Acquire, Relaxed, claim).ok());
        let entry = reused.or_else(|| self.mapping_lock.hold(|| self.map_next(header)))?;
        // SAFETY: a slot starts with its control block, and is not unmapped while in use.
        Some((unsafe { &*(address_of(entry) as *const Control) }, ring_len_of(entry)))
    }

    /// Under `ulimit -v`, what the rings take is denied to the program, so they get a sixteenth
    /// of the limit. Long rings share an eighth of that, and the rest is for the shortest.
    fn next_ring_len(&self) -> Option<usize> {
        const RLIMIT_AS: usize = 9;
        let (budget, taken) = (sys::limits(RLIMIT_AS)[0] / 16, self.taken.load(Relaxed));
        let mut ring_len = self.ring_len();
        while ring_len > MIN_RING_LEN && ring_len > (budget / 8).saturating_sub(taken) / 4 {
            ring_len /= 2;
        }
        let room = budget.min(self.capacity.load(Relaxed));
        (taken + shared::slot_len(ring_len) <= room).then_some(ring_len)
    }

    fn map_next(&self, header: &Header) -> Option<usize> {
        const MREMAP_MAYMOVE: usize = 1;
        let index = self.count.load(Relaxed);
        let (entry, ring_len) = (self.entries.get(index)?, self.next_ring_len()?);
        let (frontier, len) = (self.frontier.load(Relaxed), shared::slot_len(ring_len));
        // SAFETY: only unlocks a page of ours. After `mlockall`, the whole ring would be locked too.
        unsafe { sys::call(number::MUNLOCK, [frontier, PAGE_LEN]) };
        let growth = [frontier, PAGE_LEN, len + PAGE_LEN, MREMAP_MAYMOVE];
        // SAFETY: nothing points into the frontier page, and the file is long enough.
        let address = unsafe { sys::call(number::MREMAP, growth) }?;
        self.frontier.store(address + len, Relaxed);
        self.taken.fetch_add(len, Relaxed);
        // SAFETY: a slot starts with its control block.
        unsafe { &*(address as *const Control) }.ring_len.store(ring_len as u64, Relaxed);
        let claimed = address | (ring_len.trailing_zeros() as usize) << 1 | IN_USE;
        entry.store(claimed, Relaxed);
        self.count.store(index + 1, Release);
        header.slots_used.store(index as u32 + 1, Release);
        Some(claimed)
    }

    /// Says whether the slot was still one of these, and not [retired](Self::retire).
    pub(crate) fn release(&self, control: &Control) -> bool {
        let address = ptr::from_ref(control) as usize;
        let release = |entry| {
            (entry & IN_USE != 0 && address_of(entry) == address).then_some(entry & !IN_USE)
        };
        self.mapped().any(|entry| entry.fetch_update(Release, Relaxed, release).is_ok())
    }

    /// Frees the rings of a closed session. A thread may still be inside its writer, so a slot in
    /// use is only emptied, and left for that thread to [unmap](Self::unmap_retired).
    pub(crate) fn retire(&self) {
        const MADV_REMOVE: usize = 9;
        self.mapping_lock.hold(|| {
            self.capacity.store(0, Relaxed);
            for entry in self.entries.iter().take(self.count.swap(0, AcqRel)) {
                let entry = entry.swap(IN_USE, AcqRel);
                let (address, len) = (address_of(entry), shared::slot_len(ring_len_of(entry)));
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

    /// Unmaps a slot that the calling thread held when it was retired. Call with signals blocked.
    pub(crate) fn unmap_retired(&self, control: &Control, ring_len: usize) {
        let slot = [ptr::from_ref(control) as usize, shared::slot_len(ring_len)];
        // SAFETY: the slot is the caller's alone, and the caller lets go of it.
        self.mapping_lock.hold(|| unsafe { sys::call(number::MUNMAP, slot) });
    }
}
