//! Replaces a session that has ended, in a process whose threads may still be inside its writer.
//!
//! So nothing that such a thread can reach is unmapped by another: its slot is emptied and left
//! for itself to unmap, and the next header takes the address of the last.

use super::{CONFIG, CONNECTED, IN_USE, SESSION, Session, connect, gate, prepare_with, sys};
use crate::{
    config::Config,
    shared::{self, Control, HEADER_LEN, PAGE_LEN},
};
use core::{ptr, sync::atomic::Ordering::*};

const MUNMAP: usize = 11;

/// Call once the session before is closed and retired.
pub fn restart(config: Config<'_>) -> Option<()> {
    if super::config().0.is_empty() {
        prepare_with(config.0);
    } else {
        CONFIG.replace(config.0);
        gate::configure(super::config());
    }
    SESSION.stalled_at.store(0, Relaxed);
    let id = gate::advance();
    _ = SESSION.first_late_id.compare_exchange(0, id, Relaxed, Relaxed);
    SESSION.id.store(id, SeqCst);
    connect()?;
    SESSION.state.store(CONNECTED, SeqCst);
    // Threads that looked in between took themselves for untraced.
    gate::advance();
    Some(())
}

/// Gives the address that the new `header` has from now on.
pub(super) fn take_place_of_last(header: usize) -> Option<usize> {
    const MOVE_TO: usize = 3;
    match SESSION.header.load(Relaxed) as usize {
        0 => Some(header),
        // SAFETY: one header replaces another, at once for all threads.
        last => unsafe {
            sys::call(sys::number::MREMAP, [header, HEADER_LEN, HEADER_LEN, MOVE_TO, last])
        },
    }
}

impl Session {
    /// Whether a collector still takes this process's records.
    pub fn is_being_read(&self) -> bool {
        if self.state.load(Acquire) != CONNECTED || self.header().closed.load(Relaxed) != 0 {
            return false;
        }
        let before = self.header().heartbeat.load(Relaxed);
        (0..200).any(|_| {
            sys::sleep(10 * sys::MILLISECOND);
            self.header().heartbeat.load(Relaxed) != before
        })
    }

    /// Frees the rings of a closed session.
    pub fn retire(&self) {
        self.changing_mappings(|| self.free_slots());
    }

    fn free_slots(&self) {
        const MADV_REMOVE: usize = 9;
        self.slot_capacity.store(0, Relaxed);
        let len = shared::slot_len(self.ring_len.load(Relaxed));
        for slot in self.slots.iter().take(self.slot_count.swap(0, AcqRel)) {
            let entry = slot.swap(IN_USE, AcqRel);
            let address = entry & !IN_USE;
            // SAFETY: nobody reads the ring any more, and no thread can claim the slot.
            unsafe {
                sys::call(sys::number::MADVISE, [address + PAGE_LEN, len - PAGE_LEN, MADV_REMOVE]);
                if entry & IN_USE == 0 {
                    sys::call(MUNMAP, [address, len]);
                }
            }
        }
        let frontier = self.frontier.swap(0, Relaxed);
        if frontier != 0 {
            // SAFETY: nothing points into that page.
            unsafe { sys::call(MUNMAP, [frontier, PAGE_LEN]) };
        }
    }

    /// Whether the session `id` was started by an attach to this very process, and so has not
    /// lost its slots to a `fork`.
    pub fn is_late(&self, id: u32) -> bool {
        (1..=id).contains(&self.first_late_id.load(Relaxed))
    }

    /// For the thread that had a slot when it was retired. Call with signals blocked.
    pub fn unmap_retired(&self, control: &Control, ring_len: usize) {
        let slot = [ptr::from_ref(control) as usize, shared::slot_len(ring_len)];
        // SAFETY: the slot is the caller's alone, and the caller lets go of it.
        self.changing_mappings(|| unsafe { sys::call(MUNMAP, slot) });
    }
}
