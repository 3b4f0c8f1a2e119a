//! The fast path, which writes a short record in place.

use super::{PREFETCH_DISTANCE, Writer};
use crate::{
    core::thread::Thread,
    record::{self, HEAD_LEN, Kind},
};
use core::{
    arch::{asm, x86_64::_rdtsc},
    hint::cold_path,
    sync::atomic::{Ordering::*, compiler_fence},
};

/// Room for one record of at most [`FAST_LEN`](super::FAST_LEN) bytes.
pub(crate) struct Reservation {
    writer: &'static Writer,
    head: u64,
    at: *mut u8,
}

impl Reservation {
    /// The fast path; `None` if the slow one is needed. The thread must be up to date with the gate.
    #[inline(always)]
    pub(crate) fn new(thread: &'static Thread, stack: usize) -> Option<Self> {
        let writer = &thread.writers[0];
        if writer.busy.get() != 0 {
            cold_path();
            return None;
        }
        writer.busy.set(stack);
        compiler_fence(SeqCst);
        let head = writer.head.get();
        if head >= writer.limit.get() {
            cold_path();
            writer.busy.set(0);
            return None;
        }
        let at = writer.address(head);
        // SAFETY: a hint, which faults at no address.
        unsafe {
            asm!("prefetchw [{} + {}]", in(reg) at.addr(), const PREFETCH_DISTANCE,
                options(nomem, nostack, preserves_flags));
        }
        Some(Self { writer, head, at })
    }

    /// Valid for `FAST_LEN - HEAD_LEN` bytes.
    #[inline(always)]
    pub(crate) fn body(&self) -> *mut u8 {
        self.at.wrapping_add(HEAD_LEN)
    }

    /// Stamps the record and publishes it.
    #[inline(always)]
    pub(crate) fn commit(self, kind: Kind, argument: u32, stack: usize) {
        // SAFETY: the limit is above 0 only with a slot and the TSC, and leaves this much room.
        unsafe {
            let words = [record::first_word(kind, _rdtsc()), record::second_word(argument, stack)];
            self.at.cast::<u64>().write_volatile(words[0]);
            self.at.cast::<u64>().add(1).write_volatile(words[1]);
            let head = self.head + record::padded_len(kind.body_len(argument)) as u64;
            self.writer.publish(self.writer.control.get().unwrap_unchecked(), head);
        }
        self.abandon();
    }

    #[inline(always)]
    pub(crate) fn abandon(self) {
        compiler_fence(SeqCst);
        self.writer.busy.set(0);
    }
}
