//! Base-128 integers, as both the recording and protobuf store them.

#[inline(always)]
pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub(crate) fn put_all(out: &mut Vec<u8>, values: impl IntoIterator<Item = u64>) {
    values.into_iter().for_each(|value| put(out, value));
}

/// Appends `bytes` after their length.
#[inline]
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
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

#[inline(always)]
pub(crate) fn take_u32(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes)?.try_into().ok()
}

#[inline(always)]
pub(crate) fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take(bytes)? as usize;
    bytes.split_off(..len)
}

/// How far `value` is from `base`, as a number that is small if they are near.
#[inline(always)]
pub(crate) fn difference(value: u64, base: u64) -> u64 {
    zigzag(value.wrapping_sub(base) as i64)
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
