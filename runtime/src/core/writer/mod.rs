//! Appends records to a thread's ring.
//!
//! The fast path has one test for room, against a limit that is set a short way ahead. Everything
//! else happens when that limit is reached: claiming a slot, waking the collector, waiting for
//! it, and dropping. The probes have the same fast path in assembly.

mod reservation;
mod ring;

pub(crate) use reservation::Reservation;
pub(crate) use ring::Writer;

use super::{session, sys, thread::Thread};
use crate::{
    record::{self, HEAD_LEN, Kind},
    shared::MAX_RECORD_LEN,
};
use core::{
    hint::cold_path,
    sync::atomic::{Ordering::*, compiler_fence},
};

/// How much the fast path may write at any position before the limit.
pub(crate) const FAST_LEN: usize = 256;
/// The collector has had every line of the ring since it was last written, so ask for it early.
pub(crate) const PREFETCH_DISTANCE: usize = 768;
/// The longest text of any record, whatever words come before it.
pub(crate) const MAX_TEXT_LEN: usize = MAX_RECORD_LEN - FAST_LEN;
/// A record that is yet to be written.
#[derive(Clone, Copy)]
pub(crate) struct Draft<'a> {
    pub kind: Kind,
    pub argument: u32,
    pub stack: usize,
    pub words: &'a [u64],
    pub text: &'a [u8],
}

impl<'a> Draft<'a> {
    /// For the kinds whose argument is the length of their body.
    fn with_body(kind: Kind, words: &'a [u64], text: &'a [u8]) -> Self {
        let text = text.get(..MAX_TEXT_LEN).unwrap_or(text);
        let argument = (size_of_val(words) + text.len()) as u32;
        Self { kind, argument, stack: sys::stack_pointer(), words, text }
    }

    fn len(&self) -> u64 {
        record::padded_len(size_of_val(self.words) + self.text.len()) as u64
    }
}

/// Records something that happens often and has no text, paused or not.
#[inline(always)]
pub(crate) fn emit_quickly<const N: usize>(thread: &'static Thread, kind: Kind, words: [u64; N]) {
    const { assert!(HEAD_LEN + 8 * N <= FAST_LEN) };
    let stack = sys::stack_pointer();
    match thread.is_surely_recording().then(|| Reservation::new(thread, stack)).flatten() {
        Some(reservation) => {
            // Written as an array, the words go through the stack and stall on their way back.
            for (index, word) in words.into_iter().enumerate() {
                // SAFETY: the body is aligned, and long enough by the assertion.
                unsafe { reservation.body().cast::<u64>().add(index).write_volatile(word) };
            }
            reservation.commit(kind, 8 * N as u32, stack);
        }
        None => {
            cold_path();
            emit(kind, words, &[]);
        }
    }
}

/// Records anything, paused or not, with a time that follows all that the thread has seen.
/// Says whether it was written.
pub(crate) fn emit<const N: usize>(kind: Kind, words: [u64; N], text: &[u8]) -> bool {
    const { assert!(HEAD_LEN + 8 * N <= FAST_LEN) };
    write(Draft::with_body(kind, &words, text))
}

/// Says what the user should know, though nothing is missing.
pub(crate) fn warn(warning: &[u8]) {
    emit(Kind::Warning, [], warning);
}

/// Says what cannot be captured, and why, which makes the run incomplete.
pub(crate) fn report_loss(loss: &[u8]) {
    emit(Kind::Loss, [], loss);
}

/// The slow path.
#[inline(never)]
pub(crate) fn write(draft: Draft<'_>) -> bool {
    let thread = Thread::current();
    thread.is_recording();
    let Some(session) = session::current() else { return false };
    let stack = sys::stack_pointer();
    // A probe's slow path has saved kilobytes of registers, so the stack pointer is far below its
    // caller's. Use the frame of the probed function to tell whether a busy writer was abandoned.
    let frame = if draft.kind <= Kind::Exit { draft.stack } else { stack };
    let written =
        thread.writers.iter().find(|writer| writer.is_free(thread, frame)).and_then(|writer| {
            writer.busy.set(stack);
            compiler_fence(SeqCst);
            let written = writer.append(thread, session, draft);
            compiler_fence(SeqCst);
            writer.busy.set(0);
            written
        });
    if written.is_none() && draft.kind.is_event() && !session::has_ended() {
        session.header().dropped.fetch_add(1, Relaxed);
    }
    written == Some(true)
}
