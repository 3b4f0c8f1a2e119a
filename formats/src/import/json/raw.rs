//! Converts a JSON value, once it is known to be wanted.

use super::Scanner;
use std::borrow::Cow;

/// A value as the file has it. The default stands for one that is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::import) struct Raw<'a>(pub &'a [u8]);

impl<'a> Raw<'a> {
    #[inline]
    pub(in crate::import) fn is_present(self) -> bool {
        !self.0.is_empty()
    }

    pub(in crate::import) fn is_string(self) -> bool {
        self.0.starts_with(b"\"")
    }

    /// What is between the quotes of a string, escapes included; any other value as it is.
    #[inline]
    pub(in crate::import) fn unquoted(self) -> &'a [u8] {
        match self.0 {
            [b'"', inside @ .., b'"'] => inside,
            other => other,
        }
    }

    /// Bytes that are not UTF-8 become U+FFFD, and a backslash that starts no escape stays.
    pub(in crate::import) fn text(self) -> Cow<'a, str> {
        let bytes = self.unquoted();
        let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from);
        if self.is_string() && memchr::memchr(b'\\', bytes).is_some() {
            return unescape(&text).into();
        }
        text
    }

    /// The value as JSON text, without the white space between its parts.
    pub(in crate::import) fn compact(self) -> String {
        let mut out = Vec::<u8>::new();
        let (mut is_in_string, mut is_escaped) = (false, false);
        out.extend(self.0.iter().filter(|&&byte| {
            is_in_string ^= byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_in_string || byte > b' '
        }));
        String::from_utf8_lossy(&out).into_owned()
    }

    /// A whole number, which may be in quotes.
    #[inline]
    pub(in crate::import) fn signed(self) -> Option<i64> {
        self.scaled(0)?.try_into().ok()
    }

    #[inline]
    pub(in crate::import) fn unsigned<T: TryFrom<i128>>(self) -> Option<T> {
        self.scaled(0)?.try_into().ok()
    }

    pub(in crate::import) fn float(self) -> Option<f64> {
        str::from_utf8(self.unquoted()).ok()?.parse().ok().filter(|it: &f64| it.is_finite())
    }

    /// Microseconds as nanoseconds. A float would lose the last digits of a time since 1970.
    #[inline]
    pub(in crate::import) fn microseconds(self) -> Option<i64> {
        self.scaled(3)?.try_into().ok()
    }

    /// The number times ten to the power of `decimals`, to the nearest whole number.
    #[inline]
    fn scaled(self, decimals: u32) -> Option<i128> {
        let (text, mut value, mut point) = (self.unquoted(), 0u64, None);
        for (at, &byte) in text.iter().enumerate() {
            match byte {
                b'0'..=b'9' if at < 19 => value = value * 10 + u64::from(byte - b'0'),
                b'.' if point.is_none() && at > 0 => point = Some(at),
                _ => return scale_any(text, decimals),
            }
        }
        let places = point.map_or(0, |at| text.len() - at - 1);
        match decimals.checked_sub(places as u32) {
            _ if text.is_empty() => None,
            Some(missing) => Some(i128::from(value) * i128::from(10u64.pow(missing))),
            None => scale_any(text, decimals),
        }
    }

    /// Calls `member` with each key and value, if this is an object.
    pub(in crate::import) fn for_each_member(self, mut member: impl FnMut(&'a [u8], Raw<'a>)) {
        let is_escaped = Scanner::new(self.0, false).value().is_ok_and(|whole| whole == self);
        _ = Scanner::new(self.0, !is_escaped).object(|key, scanner| {
            member(key, scanner.value()?);
            Ok(())
        });
    }

    /// The value of an object's member.
    pub(in crate::import) fn get(self, wanted: &str) -> Raw<'a> {
        let mut found = Raw::default();
        self.for_each_member(|key, value| {
            if key == wanted.as_bytes() {
                found = value;
            }
        });
        found
    }

    /// Calls `item` with each item, if this is an array.
    pub(in crate::import) fn for_each_item(self, item: impl FnMut(Raw<'a>)) {
        _ = Scanner::new(self.0, false).array(item);
    }

    pub(in crate::import) fn items(self) -> Vec<Raw<'a>> {
        let mut items = Vec::new();
        self.for_each_item(|item| items.push(item));
        items
    }
}

/// [`Raw::scaled`] for a number with a sign, an exponent or more digits than are kept.
#[cold]
fn scale_any(text: &[u8], decimals: u32) -> Option<i128> {
    let text = str::from_utf8(text).ok()?;
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    if whole.is_empty() || !digits.clone().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let kept = whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + i64::from(decimals);
    let mut value = 0i128;
    for _ in 0..kept {
        value =
            value.checked_mul(10)?.checked_add((digits.next().unwrap_or(b'0') - b'0').into())?;
    }
    let rounds_up = kept >= 0 && digits.next().is_some_and(|digit| digit >= b'5');
    Some(sign * value.checked_add(rounds_up.into())?)
}

#[cold]
fn unescape(mut text: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut out = String::with_capacity(text.len());
    while let Some(backslash) = text.find('\\') {
        out += &text[..backslash];
        text = &text[backslash..];
        let (character, len) = match (text.as_bytes().get(1), unit(text)) {
            (_, Some(first)) => {
                let units = [first].into_iter().chain(unit(&text[6..]));
                match char::decode_utf16(units).next() {
                    Some(Ok(character)) => (character, 6 * character.len_utf16()),
                    _ => (char::REPLACEMENT_CHARACTER, 6),
                }
            }
            (Some(&byte @ (b'"' | b'\\' | b'/')), _) => (byte.into(), 2),
            (Some(b'n'), _) => ('\n', 2),
            (Some(b't'), _) => ('\t', 2),
            (Some(b'r'), _) => ('\r', 2),
            (Some(b'b'), _) => ('\u{8}', 2),
            (Some(b'f'), _) => ('\u{c}', 2),
            _ => ('\\', 1),
        };
        out.push(character);
        text = &text[len..];
    }
    out + text
}
