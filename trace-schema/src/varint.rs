//! Base-128 integers, as both the recording and protobuf store them.

#[inline(always)]
pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends a byte and then a value, with one test for room where the value is [`short`].
#[inline(always)]
pub(crate) fn put_after(out: &mut Vec<u8>, first: u8, value: u64) {
    if value >= 1 << 28 {
        out.push(first);
        return put(out, value);
    }
    let (bytes, len) = short(value);
    let end = out.len() + 1 + len;
    out.extend_from_slice(&(u64::from(bytes) << 8 | u64::from(first)).to_le_bytes());
    out.truncate(end);
}

/// The bytes of a value below 2^28, as a little-endian word, and their count. It has no branch,
/// which the gaps between events would have mispredicted.
#[inline(always)]
pub fn short(value: u64) -> (u32, usize) {
    let value = value as u32;
    let spread =
        value & 0x7f | value << 1 & 0x7f00 | value << 2 & 0x7f_0000 | value << 3 & 0x7f00_0000;
    let more = (spread | 1).ilog2() / 8;
    (spread | 0x80_8080 >> (24 - 8 * more), more as usize + 1)
}

/// Takes one integer off the front of `bytes`; `None` if it is cut short or too long.
#[inline(always)]
pub(crate) fn take(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let (&byte, rest) = bytes.split_first()?;
        *bytes = rest;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Passes over integers without a branch for each byte, by marking the last bytes of many at once.
pub(crate) struct Skipper<'a> {
    bytes: &'a [u8],
    /// Where the next integer starts.
    at: usize,
    /// Where the window starts, and a bit for each integer ahead that ends in it.
    window: usize,
    ends: u64,
}

impl<'a> Skipper<'a> {
    const WINDOW: usize = 40;

    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, window: 0, ends: Self::ends_in(bytes) }
    }

    #[inline(always)]
    fn ends_in(bytes: &[u8]) -> u64 {
        let Some(window) = bytes.first_chunk::<{ Skipper::WINDOW }>() else {
            return bytes.iter().rev().fold(0, |ends, &byte| ends << 1 | u64::from(byte < 0x80));
        };
        window.as_chunks().0.iter().rev().fold(0, |ends, &word| {
            // The product gathers the eight top bits in its top byte.
            let last_bytes = !u64::from_le_bytes(word) & 0x8080_8080_8080_8080;
            ends << 8 | last_bytes.wrapping_mul(0x0002_0408_1020_4081) >> 56
        })
    }

    /// Passes over `N` integers.
    #[inline(always)]
    pub(crate) fn skip<const N: usize>(&mut self) -> Option<()> {
        for _ in 0..N {
            if self.ends == 0 {
                self.window = self.at;
                self.ends = Self::ends_after(self.bytes, self.at)?;
            }
            self.at = self.window + self.ends.trailing_zeros() as usize + 1;
            self.ends &= self.ends - 1;
        }
        Some(())
    }

    #[cold]
    #[inline(never)]
    fn ends_after(bytes: &[u8], at: usize) -> Option<u64> {
        Some(Self::ends_in(&bytes[at..])).filter(|&ends| ends != 0)
    }

    /// The first byte of the next integer.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<u8> {
        self.bytes.get(self.at).copied()
    }

    /// How many bytes have been passed over.
    pub(crate) fn passed(&self) -> usize {
        self.at
    }
}

/// Maps small negative numbers to small positive ones.
#[inline(always)]
pub(crate) fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub(crate) fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn take_reverses_put_and_refuses_what_is_cut_or_too_long() {
        for value in (0..64).flat_map(|bits| [1 << bits, u64::MAX >> bits]) {
            let mut bytes = Vec::new();
            put(&mut bytes, value);
            assert_eq!(take(&mut &bytes[..]), Some(value));
            assert_eq!(take(&mut &bytes[..bytes.len() - 1]), None);
        }
        assert_eq!(take(&mut &[[0x80; 10], [0; 10]].concat()[..]), None);
    }

    #[test]
    fn the_quick_forms_give_the_bytes_of_put() {
        for value in (0..63).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (2 << bits) - 1]) {
            let (mut expected, mut found) = (vec![7, 9], vec![7]);
            put(&mut expected, value);
            put_after(&mut found, 9, value);
            assert_eq!(found, expected, "{value}");
        }
    }
}
