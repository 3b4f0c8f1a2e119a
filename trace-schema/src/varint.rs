//! Base-128 integers, as both the recording and protobuf store them.

#[inline(always)]
pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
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
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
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

/// Passes over `count` integers, eight bytes at a time where it can.
#[inline(always)]
pub fn skip(bytes: &mut &[u8], mut count: u32) -> Option<()> {
    while count > 0 {
        let Some(word) = bytes.first_chunk() else {
            return (0..count).try_for_each(|_| take(bytes).map(drop));
        };
        let (mut last_bytes, mut len) = (!u64::from_le_bytes(*word) & 0x8080_8080_8080_8080, 8);
        while last_bytes != 0 && count > 0 {
            len = last_bytes.trailing_zeros() as usize / 8 + 1;
            last_bytes &= last_bytes - 1;
            count -= 1;
        }
        *bytes = &bytes[len..];
    }
    Some(())
}

/// Maps small negative numbers to small positive ones.
#[inline(always)]
pub fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_gives_the_bytes_of_put() {
        for value in (0..28).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (2 << bits) - 1]) {
            let (mut expected, (word, len)) = (Vec::new(), short(value));
            put(&mut expected, value);
            assert_eq!(word.to_le_bytes()[..len], expected, "{value}");
        }
    }
}
