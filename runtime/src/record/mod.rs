//! The records in a ring.
//!
//! Each has a head of two words, then the [`Body`] of its kind, and then any text or values, padded
//! to a multiple of 8 bytes:
//!
//! ```text
//! word 0:  time (low 56 bits of the clock) << 8  |  kind
//! word 1:  argument (24 bits) << 40              |  frame key (bits 3 to 42 of a stack address)
//! ```
//!
//! The argument is a site for probes, `level << 12 | length` for a push or pop, and otherwise
//! the length of all that follows the head.

#[allow(unsafe_code)]
mod body;
#[allow(unsafe_code)]
mod kinds;

pub use body::Body;
pub use kinds::*;

pub const HEAD_LEN: usize = 16;
pub const KEY_BITS: u32 = 40;
pub const LEVEL_SHIFT: u32 = 12;
/// Levels are recorded modulo this.
pub const LEVEL_COUNT: u32 = 1 << 12;
/// The longest name of a range or mark.
pub const MAX_NAME_LEN: usize = (1 << LEVEL_SHIFT) - 1;
pub const MAX_SITES: u32 = 1 << 24;
/// The size and alignment of the stubs through which probed functions make their tail calls.
pub const TAIL_CALL_STUB_LEN: usize = 16;

impl Kind {
    /// Whether the program emitted it, as opposed to the runtime's bookkeeping.
    #[inline(always)]
    pub fn is_event(self) -> bool {
        self.flags() & body::EVENT != 0
    }

    /// Whether it matters only to its own thread, so that other threads need not wait for it.
    #[inline(always)]
    pub fn is_thread_local(self) -> bool {
        self.flags() & body::THREAD_LOCAL != 0
    }

    /// Whether the probes of a rewritten program write it.
    #[inline(always)]
    pub fn is_probe(self) -> bool {
        matches!(self, Self::Resync | Self::Enter | Self::EnterByJump | Self::Exit)
    }

    /// The length of all that follows the head, without its padding.
    #[inline(always)]
    pub fn body_len(self, argument: u32) -> usize {
        match self {
            Self::Resync | Self::Enter | Self::EnterByJump | Self::Exit => 0,
            Self::Push | Self::Pop => argument as usize & MAX_NAME_LEN,
            _ => argument as usize,
        }
    }
}

#[inline(always)]
pub const fn padded_len(body_len: usize) -> usize {
    HEAD_LEN + ((body_len + 7) & !7)
}

#[inline(always)]
pub const fn first_word(kind: Kind, time: u64) -> u64 {
    time << 8 | kind as u64
}

#[inline(always)]
pub const fn second_word(argument: u32, stack_address: usize) -> u64 {
    (argument as u64) << KEY_BITS | (stack_address as u64 >> 3) & ((1 << KEY_BITS) - 1)
}

/// A record, parsed from a private copy.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub kind: Kind,
    /// On the record clock.
    pub time: u64,
    pub argument: u32,
    /// Deeper frames have lower keys.
    pub key: u64,
    /// All that follows the head.
    pub body: &'a [u8],
}

/// Why no record could be parsed.
#[derive(Debug, PartialEq, Eq)]
pub enum ParseError {
    Incomplete,
    Invalid,
}

impl<'a> Record<'a> {
    /// Parses the first record of `bytes`. Its time is taken to be the one nearest to `now`.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8], now: u64) -> Result<Self, ParseError> {
        let ([first, second], rest) = split_head(bytes).ok_or(ParseError::Incomplete)?;
        let kind = Kind::from_code(first as u8).ok_or(ParseError::Invalid)?;
        let argument = (second >> KEY_BITS) as u32;
        let body = rest.get(..kind.body_len(argument)).ok_or(ParseError::Incomplete)?;
        let time = now.wrapping_add_signed(first.wrapping_sub(now << 8) as i64 >> 8);
        Ok(Self { kind, time, argument, key: second & ((1 << KEY_BITS) - 1), body })
    }

    /// The typed body, and the text or values after it; `None` if the record is too short.
    #[inline(always)]
    pub fn split(&self) -> Option<(AnyBody, &'a [u8])> {
        AnyBody::read(self.kind, self.body)
    }
}

#[inline(always)]
fn split_head(bytes: &[u8]) -> Option<([u64; 2], &[u8])> {
    let (first, rest) = bytes.split_first_chunk()?;
    let (second, rest) = rest.split_first_chunk()?;
    Some(([*first, *second].map(u64::from_le_bytes), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_survive_the_wrap_of_their_56_bits() {
        let wrap = 5 << 56;
        for (time, now) in [(wrap - 3, wrap + 10), (wrap + 3, wrap - 10), (7, 9)] {
            let words = [first_word(Kind::Enter, time), second_word(9, 0x7fff_0000_1238)];
            let bytes = words.map(u64::to_le_bytes).concat();
            let record = Record::parse(&bytes, now).unwrap();
            assert_eq!((record.time, record.argument, record.key), (time, 9, 0xff_e000_0247));
        }
    }
}
