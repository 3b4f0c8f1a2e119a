//! The names that programs pass to ROCTX and NVTX, which may be null or far too long.

use super::{
    sys,
    thread::Thread,
    writer::{self, FAST_LEN, Reservation},
};
use crate::{
    record::{self, Body, HEAD_LEN, MAX_NAME_LEN, Misuse},
    shared::PAGE_LEN,
};
use core::{
    arch::{asm, x86_64::*},
    ffi::c_char,
    hint::cold_path,
    slice,
};

unsafe extern "C" {
    /// In the preloaded library this is the private copy in `preload/string_functions.rs`.
    fn strnlen(text: *const c_char, limit: usize) -> usize;
}

const PEEK_LEN: usize = 32;

/// A null pointer or a C string: from [`new`](Self::new), or an argument that the program passed.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Message(*const c_char);

impl Message {
    pub(crate) const NULL: Self = Self(core::ptr::null());

    /// # Safety
    /// `text` must be null, or a C string that stays as it is while the result is in use.
    pub(crate) const unsafe fn new(text: *const c_char) -> Self {
        Self(text)
    }

    pub(crate) fn as_ptr(self) -> *const c_char {
        self.0
    }

    /// The 32 bytes at `offset`, which must be within the string, and a bit for each zero in them.
    #[inline(always)]
    fn peek(self, offset: usize) -> Option<([__m128i; 2], u32)> {
        let at = self.0.wrapping_add(offset);
        if self.0.is_null() {
            cold_path();
            return None;
        }
        // A load may pass the end of the string, but never the end of its page.
        if at as usize % PAGE_LEN > PAGE_LEN - PEEK_LEN {
            cold_path();
            return None;
        }
        // SAFETY: the loads are within a mapped page, and in assembly, where that is enough.
        unsafe {
            let (low, high): (__m128i, __m128i);
            asm!("movdqu {low}, [{at}]", "movdqu {high}, [{at} + 16]",
                low = out(xmm_reg) low, high = out(xmm_reg) high, at = in(reg) at,
                options(pure, readonly, nostack, preserves_flags));
            let zeros = |bytes| _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128()));
            Some(([low, high], (zeros(low) | zeros(high) << 16) as u32))
        }
    }

    /// The fast path for a record of `body` and this name, whose length goes into the low bits
    /// of the argument. Says whether it was written. The thread must be up to date with the gate.
    #[inline(always)]
    pub(crate) fn try_emit<B: Body>(
        self,
        thread: &'static Thread,
        body: B,
        upper_argument: u32,
    ) -> bool {
        const { assert!(HEAD_LEN + size_of::<B>() <= FAST_LEN) };
        let stack = sys::stack_pointer();
        let Some(reservation) = Reservation::new(thread, stack) else { return false };
        // SAFETY: the body is aligned, and long enough by the assertion.
        unsafe { reservation.body().cast::<B::Words>().write(body.words()) };
        let mut len = size_of::<B>();
        while len + PEEK_LEN <= FAST_LEN - HEAD_LEN
            && let Some((bytes, zeros)) = self.peek(len - size_of::<B>())
        {
            // SAFETY: the store is within the reservation.
            unsafe { reservation.body().add(len).cast::<[__m128i; 2]>().write_unaligned(bytes) };
            if zeros != 0 {
                let len = len as u32 + zeros.trailing_zeros();
                reservation.commit(B::KIND, upper_argument | len, stack);
                return true;
            }
            cold_path();
            len += PEEK_LEN;
        }
        reservation.abandon();
        false
    }

    /// The name, if it is short enough to be measured without a call.
    #[inline(always)]
    pub(crate) fn short(&self) -> Option<&[u8]> {
        let zeros = self.peek(0).map(|peeked| peeked.1).filter(|&zeros| zeros != 0)?;
        // SAFETY: these bytes come before the first zero.
        Some(unsafe { slice::from_raw_parts(self.0.cast(), zeros.trailing_zeros() as usize) })
    }

    #[inline(always)]
    pub(crate) fn first_byte(self) -> u8 {
        if self.0.is_null() {
            cold_path();
            return 0;
        }
        // SAFETY: the pointer is not null, so it is a C string that outlives this `Message`.
        unsafe { *self.0 as u8 }
    }

    /// The name as it is recorded, and what was wrong with it.
    pub(crate) fn read(&self) -> (&[u8], Option<Misuse>) {
        if self.0.is_null() {
            return (b"(null)", Some(Misuse::NullName));
        }
        // SAFETY: the pointer is not null, so it is a C string that outlives this `Message`.
        let text =
            unsafe { slice::from_raw_parts(self.0.cast(), strnlen(self.0, MAX_NAME_LEN + 1)) };
        if text.len() <= MAX_NAME_LEN {
            return (text, None);
        }
        let split_character =
            text.iter().rev().take(3).take_while(|&&it: &&u8| it >> 6 == 2).count();
        (text.get(..MAX_NAME_LEN - split_character).unwrap_or_default(), Some(Misuse::NameCut))
    }

    /// The name, with any fault in it counted.
    pub(crate) fn checked(&self) -> &[u8] {
        let (text, misuse) = self.read();
        if let Some(misuse) = misuse {
            report(misuse);
        }
        text
    }
}

#[cold]
pub(crate) fn report(misuse: Misuse) {
    writer::emit(record::Mistake { misuse: misuse as u64 }, &[]);
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ffi::CString;

    fn read(text: &str) -> (String, Option<Misuse>) {
        let text = CString::new(text).unwrap();
        // SAFETY: the string outlives the message.
        let message = unsafe { Message::new(text.as_ptr()) };
        let (name, misuse) = message.read();
        (String::from_utf8(name.to_vec()).unwrap(), misuse)
    }

    #[test]
    fn a_null_name_is_replaced() {
        assert!(matches!(Message::NULL.read(), (b"(null)", Some(Misuse::NullName))));
        assert_eq!((Message::NULL.first_byte(), Message::NULL.short()), (0, None));
    }

    #[test]
    fn a_long_name_is_cut_between_characters() {
        let longest = "x".repeat(MAX_NAME_LEN);
        assert!(matches!(read(&longest), (name, None) if name == longest));
        for padding in 0..4 {
            let text = "x".repeat(padding) + &"\u{1f680}".repeat(MAX_NAME_LEN);
            let (name, misuse) = read(&text);
            assert_eq!(name, text[..text.floor_char_boundary(MAX_NAME_LEN)]);
            assert!(matches!(misuse, Some(Misuse::NameCut)));
        }
    }

    #[test]
    fn the_fast_read_stays_within_the_page() {
        // SAFETY: the mapping is new, and has that length.
        let page = unsafe { slice::from_raw_parts_mut(sys::map(PAGE_LEN).unwrap(), PAGE_LEN) };
        page[..PAGE_LEN - 1].fill(b'x');
        for len in 0..2 * PEEK_LEN {
            // SAFETY: the page ends with a zero.
            let message = unsafe { Message::new(page[PAGE_LEN - 1 - len..].as_ptr().cast()) };
            assert_eq!(message.short().map(<[u8]>::len), (len == PEEK_LEN - 1).then_some(len));
            assert_eq!(message.read().0.len(), len);
        }
    }
}
