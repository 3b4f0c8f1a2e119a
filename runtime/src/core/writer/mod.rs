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
    event_type::{MAX_VARIABLE_FIELDS, MAX_VARIABLE_LEN, Values},
    record::{self, Body, HEAD_LEN, Kind},
    shared::{Header, MAX_RECORD_LEN},
};
use core::{
    hint::cold_path,
    sync::atomic::{Ordering::*, compiler_fence},
};

/// How much the fast path may write at any position before the limit.
pub(crate) const FAST_LEN: usize = 256;
/// How far ahead the ring is prefetched. The collector has read each cache line since it was last
/// written, so writing to it would otherwise miss the cache.
pub(crate) const PREFETCH_DISTANCE: usize = 768;
/// The longest text of any record, whatever words come before it.
pub(crate) const MAX_TEXT_LEN: usize = MAX_RECORD_LEN - FAST_LEN;
/// How much may follow the head of a record on the fast path.
const FAST_BODY_LEN: usize = FAST_LEN - HEAD_LEN;
const _: () = assert!(MAX_VARIABLE_FIELDS * MAX_VARIABLE_LEN <= MAX_TEXT_LEN);

/// A record that is yet to be written.
#[derive(Clone, Copy)]
pub(crate) struct Draft<'a> {
    pub kind: Kind,
    pub argument: u32,
    pub stack: usize,
    pub words: &'a [u64],
    /// They follow the words with no gaps, and are at most [`MAX_TEXT_LEN`] bytes in all.
    pub texts: &'a [&'a [u8]],
}

impl<'a> Draft<'a> {
    /// For the kinds whose argument is the length of all that follows the head.
    fn with_body(kind: Kind, words: &'a [u64], texts: &'a [&'a [u8]]) -> Self {
        let draft = Self { kind, argument: 0, stack: sys::stack_pointer(), words, texts };
        Self { argument: draft.body_len() as u32, ..draft }
    }

    fn body_len(&self) -> usize {
        size_of_val(self.words) + self.texts.iter().map(|text| text.len()).sum::<usize>()
    }

    fn len(&self) -> u64 {
        record::padded_len(self.body_len()) as u64
    }
}

/// Records something that happens often and has no text, paused or not.
#[inline(always)]
pub(crate) fn emit_quickly(thread: &'static Thread, body: impl Body) {
    emit_with_values(thread, body, ());
}

/// Like [`emit_quickly`], for the kinds that are followed by the values of an event.
#[inline(always)]
pub(crate) fn emit_with_values<B: Body, V: Values>(thread: &'static Thread, body: B, values: V) {
    const { assert!(size_of::<B>() + 8 * V::WORD_COUNT <= FAST_BODY_LEN) };
    let mut len = size_of::<B>() + 8 * V::WORD_COUNT;
    values.for_each_variable(|bytes| len += bytes.len());
    let stack = sys::stack_pointer();
    let is_quick = len <= FAST_BODY_LEN && thread.is_surely_recording();
    let Some(reservation) = is_quick.then(|| Reservation::new(thread, stack)).flatten() else {
        cold_path();
        return emit_values_slowly(body, values);
    };
    let mut at = reservation.body();
    // Written as an array, the words would go through the stack and stall on their way back.
    let mut put = |word| {
        // SAFETY: the place is aligned, and within the `len` bytes for which there is room.
        unsafe { at.cast::<u64>().write_volatile(word) };
        at = at.wrapping_add(8);
    };
    body.words().into_iter().for_each(&mut put);
    values.for_each_word(put);
    values.for_each_variable(|bytes| {
        // SAFETY: these bytes are a part of `len` too.
        unsafe { at.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        at = at.wrapping_add(bytes.len());
    });
    reservation.commit(B::KIND, len as u32, stack);
}

#[inline(never)]
fn emit_values_slowly<B: Body>(body: B, values: impl Values) {
    let (mut words, mut count) = ([0; FAST_BODY_LEN / 8], 0);
    let mut put = |word| {
        words.get_mut(count).into_iter().for_each(|place| *place = word);
        count += 1;
    };
    body.words().into_iter().for_each(&mut put);
    values.for_each_word(put);
    let mut texts: [&[u8]; MAX_VARIABLE_FIELDS] = Default::default();
    let mut places = texts.iter_mut();
    let is_cut = values.for_each_variable(|it| places.next().into_iter().for_each(|to| *to = it));
    write(Draft::with_body(B::KIND, words.get(..count).unwrap_or_default(), &texts));
    if is_cut {
        warn(b"texts or lists among the arguments of events were cut to 4096 bytes");
    }
}

/// Records anything, paused or not, with a time that follows all that the thread has seen.
/// Says whether it was written.
pub(crate) fn emit<B: Body>(body: B, text: &[u8]) -> bool {
    const { assert!(size_of::<B>() <= FAST_BODY_LEN) };
    let text = text.get(..MAX_TEXT_LEN).unwrap_or(text);
    write(Draft::with_body(B::KIND, body.words().as_ref(), &[text]))
}

/// Says what the user should know, though nothing is missing.
pub(crate) fn warn(warning: &[u8]) {
    emit(record::Warning {}, warning);
}

/// Says what cannot be captured, and why, which makes the run incomplete.
pub(crate) fn report_loss(loss: &[u8]) {
    emit(record::Loss {}, loss);
}

/// Has the collector read the rings now.
pub(crate) fn ring_doorbell(header: &Header) {
    if header.has_rung.load(SeqCst) == 0 {
        header.has_rung.store(1, SeqCst);
        header.doorbell.fetch_add(1, SeqCst);
        sys::futex_wake(&header.doorbell);
    }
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
    let frame = if draft.kind.is_probe() { draft.stack } else { stack };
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
