//! Turns the files that users write into text: config files, rule files, YAML, JSON and CSV.
//!
//! A file is UTF-8, or UTF-16 with a byte-order mark. Bytes that are not valid become U+FFFD, so a
//! comment saved in another encoding does no harm.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Streams `bytes` without a byte-order mark, and converts UTF-16 to UTF-8. Other bytes are passed
/// on unchecked.
pub fn decoder<R: Read>(bytes: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// All of the text, with `\n` for every kind of line end, and a space for each non-breaking space,
/// which text copied from a web page is full of. More than `max_mib` MiB is an error of the kind
/// [`ErrorKind::FileTooLarge`].
pub fn read(bytes: impl Read, max_mib: u64) -> io::Result<String> {
    let (mut decoded, max_len) = (Vec::new(), max_mib << 20);
    if decoder(bytes).take(max_len + 1).read_to_end(&mut decoded)? as u64 > max_len {
        let message = format!("the file is larger than the limit of {max_mib} MiB");
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    let text = String::from_utf8_lossy(&decoded);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    Ok(text.replace('\r', "\n").replace('\u{a0}', " "))
}

/// Replaces non-breaking spaces and full-width characters by their ASCII forms, and drops
/// zero-width ones. Unicode's NFKC would also rewrite the `™` and `µ` of titles and units.
pub fn fold_to_ascii(text: &str) -> Cow<'_, str> {
    const FULL_WIDTH_OFFSET: u32 = '\u{ff01}' as u32 - '!' as u32;
    let fold = |character: char| match character {
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(character as u32 - FULL_WIDTH_OFFSET),
        '\u{200b}' | '\u{2060}' | '\u{feff}' => None,
        _ if !character.is_ascii() && character.is_whitespace() => Some(' '),
        _ => Some(character),
    };
    if text.is_ascii() { text.into() } else { text.chars().filter_map(fold).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_and_line_ends_give_the_same_text() {
        let utf16 = || "\u{feff}µ\r\nb\n".encode_utf16();
        for bytes in [
            "µ\nb\n".into(),
            "\u{feff}\u{feff}µ\rb\r".into(),
            utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
            utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            assert_eq!(read(&bytes[..], 1).unwrap(), "µ\nb\n", "{bytes:?}");
        }
        assert_eq!(read(&b"caf\xe9 b"[..], 1).unwrap(), "caf\u{fffd} b");
        assert_eq!(read("{\u{a0}}".as_bytes(), 1).unwrap(), "{ }");
    }

    #[test]
    fn an_endless_file_is_refused_at_the_limit() {
        assert_eq!(read(io::repeat(b'a').take(1 << 20), 1).unwrap().len(), 1 << 20);
        let error = read(io::repeat(b'a'), 1).unwrap_err();
        assert_eq!(error.to_string(), "the file is larger than the limit of 1 MiB");
    }

    #[test]
    fn folding_keeps_symbols_and_units() {
        assert_eq!(fold_to_ascii("Fabric™\u{a0}（µs）"), "Fabric™ (µs)");
    }
}
