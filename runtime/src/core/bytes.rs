//! Joins, formats and hashes text without allocating.

/// Copies as much of `from` as fits to the start of `to`, and gives that length.
pub(crate) fn copy_prefix(to: &mut [u8], from: &[u8]) -> usize {
    to.iter_mut().zip(from).map(|(to, from)| *to = *from).count()
}

/// Copies as much of `parts` as fits to the start of `buffer`, and gives that much of it.
pub(crate) fn join<'a>(buffer: &'a mut [u8], parts: &[&[u8]]) -> &'a [u8] {
    let bytes = parts.iter().copied().flatten();
    let len = buffer.iter_mut().zip(bytes).map(|(to, from)| *to = *from).count();
    buffer.get(..len).unwrap_or_default()
}

/// Writes `number` at the end of `digits`, and gives that part.
pub(crate) fn decimal(mut number: u64, digits: &mut [u8; 20]) -> &[u8] {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
    let zeros = digits.iter().take(19).take_while(|&&digit| digit == b'0').count();
    digits.get(zeros..).unwrap_or_default()
}

pub(crate) fn hash(text: &[u8]) -> u64 {
    text.iter().fold(1, |hash: u64, &byte| hash.wrapping_mul(1099511628211) ^ u64::from(byte))
}

/// The bytes before the first zero.
pub(crate) fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_as_std_writes_them() {
        for number in [0, 9, 10, 1_000_001, u64::MAX] {
            assert_eq!(decimal(number, &mut [0; 20]), number.to_string().as_bytes());
        }
    }

    #[test]
    fn joined_text_is_cut_to_its_buffer() {
        assert_eq!(join(&mut [0; 8], &[b"ab", b"", b"cde"]), b"abcde");
        assert_eq!(join(&mut [0; 3], &[b"ab", b"", b"cde"]), b"abc");
    }
}
