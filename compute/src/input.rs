//! Opens the text and CSV files that users supply, as tools write them or spreadsheets save them.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use rocsys_report::text::truncate;
use rocsys_system::text::{self, fold_to_ascii};

use crate::{Error, Result};

const MAX_TEXT_MIB: u64 = 64;
/// How far into a file the header may be: a spreadsheet's title rows may precede it.
const MAX_LINES_BEFORE_HEADER: u64 = 50;
const MAX_HEADER_BYTES: u64 = 16 << 20;

/// The last part of a path; empty if there is none or it is not UTF-8.
pub(crate) fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(crate) fn is_gzipped(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "gz")
}

/// A file's bytes, unpacked if its name ends in `.gz`.
fn open_unpacked(path: &Path) -> Result<Box<dyn Read + Send>> {
    let file = File::open(path).map_err(|error| Error::in_file(path, error))?;
    Ok(if is_gzipped(path) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

/// A file's text as a stream of UTF-8.
pub(crate) fn open_decoded(path: &Path) -> Result<impl Read + Send + use<>> {
    open_unpacked(path).map(text::decoder)
}

fn read_error(path: &Path, error: impl Display) -> Error {
    let cause = if is_gzipped(path) { "; the gzip file is cut off or damaged" } else { "" };
    Error::in_file(path, format_args!("{error}{cause}"))
}

fn folded(bytes: &[u8]) -> String {
    fold_to_ascii(&String::from_utf8_lossy(bytes)).into_owned()
}

/// A whole text file, with its spaces and full-width characters folded to ASCII.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    match text::read(open_unpacked(path)?, MAX_TEXT_MIB) {
        Ok(text) => Ok(fold_to_ascii(&text).into_owned()),
        Err(error) if error.kind() == ErrorKind::FileTooLarge => Err(Error::in_file(path, error)),
        Err(error) => Err(read_error(path, error)),
    }
}

/// The first line that has one of `keys` as a cell, and how many lines came before it.
fn find_header(file: &mut impl BufRead, path: &Path, keys: &[&str]) -> Result<(Vec<u8>, u64)> {
    let mut line = Vec::new();
    let mut lines_before_header = 0;
    loop {
        let read = file.by_ref().take(MAX_HEADER_BYTES).read_until(b'\n', &mut line);
        if read.map_err(|error| read_error(path, error))? == 0 && lines_before_header == 0 {
            return Err(Error::in_file(path, "the file is empty"));
        }
        let text = folded(&line);
        let mut cells = text.split([',', ';', '\t', '\r', '"']).map(str::trim);
        if cells.any(|cell| keys.iter().any(|key| cell.eq_ignore_ascii_case(key))) {
            return Ok((line, lines_before_header));
        }
        lines_before_header += 1;
        if lines_before_header > MAX_LINES_BEFORE_HEADER {
            let message = format!("found no header line with a column {}", keys[0]);
            return Err(Error::in_file(path, message));
        }
        line.clear();
    }
}

/// The whole number that `text` gives with all its digits, as `12`, `12.00` and `1.2E+1` do.
/// `1.000` is refused, because it might mean a thousand.
pub(crate) fn whole_number(text: &str) -> Option<u64> {
    text.parse().ok().or_else(|| {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once(['.', ','])?;
        let (moved, zeros) = fraction.split_at_checked(exponent.parse().ok()?)?;
        let is_whole = zeros.bytes().all(|digit| digit == b'0') && (moved, zeros) != ("", "000");
        format!("{whole}{moved}").parse().ok().filter(|_| is_whole)
    })
}

/// The number that up to 19 digits give, with or without `.0` after them. Tools write most
/// numbers so, and this reads them much faster than a float parser.
pub(crate) fn plain_digits(text: &[u8]) -> Option<u64> {
    let digits = text.strip_suffix(b".0").unwrap_or(text);
    let is_plain = (1..=19).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    is_plain.then(|| digits.iter().fold(0, |value, digit| value * 10 + u64::from(digit - b'0')))
}

/// A CSV file, streamed row by row. Commas, semicolons or tabs may separate its cells.
pub(crate) struct CsvFile {
    path: PathBuf,
    reader: csv::Reader<Box<dyn Read + Send>>,
    record: csv::ByteRecord,
    header: Vec<String>,
    /// The first column of each title, in lower case.
    positions: foldhash::HashMap<String, usize>,
    delimiter: u8,
    lines_before_header: u64,
}

impl CsvFile {
    /// Opens a file whose header is the first line that has the cell `key_column`.
    pub(crate) fn open(path: &Path, key_column: &str) -> Result<Self> {
        Self::open_renamed(path, key_column, &[])
    }

    /// Like [`open`](Self::open), for a file whose columns may have other titles. In each pair, a
    /// column with the first title gets the second, unless the file has that one too.
    pub(crate) fn open_renamed(
        path: &Path,
        key_column: &str,
        renames: &[(&str, &str)],
    ) -> Result<Self> {
        let other_keys = renames.iter().filter(|pair| pair.1 == key_column).map(|pair| pair.0);
        let keys: Vec<&str> = [key_column].into_iter().chain(other_keys).collect();
        let mut rest = BufReader::new(open_decoded(path)?);
        let (line, lines_before_header) = find_header(&mut rest, path, &keys)?;
        let titles = line.split(|&byte| byte == b'\r').next().unwrap_or_default();
        let uses = |delimiter: &u8| memchr::memchr_iter(*delimiter, titles).count();
        let delimiter = [b'\t', b';', b','].into_iter().max_by_key(uses).unwrap_or(b',');
        // Ending rows at LF alone keeps the reader's count of lines right; cells are trimmed of CR.
        let ends_with_lf = line.get(titles.len() + 1).is_none_or(|&next| next == b'\n');
        let mut reader = csv::ReaderBuilder::new()
            .terminator(csv::Terminator::Any(if ends_with_lf { b'\n' } else { b'\r' }))
            .delimiter(delimiter)
            .flexible(true)
            .buffer_capacity(1 << 16)
            .from_reader(Box::new(Cursor::new(line).chain(rest)) as Box<dyn Read + Send>);
        let titles = reader.byte_headers().map_err(|error| read_error(path, error))?;
        let mut header: Vec<String> =
            titles.iter().map(|title| folded(title).trim().into()).collect();
        for &(other, title) in renames {
            let find = |name| header.iter().position(|known| known.eq_ignore_ascii_case(name));
            if let (Some(position), None) = (find(other), find(title)) {
                header[position] = title.into();
            }
        }
        let positions = header
            .iter()
            .enumerate()
            .rev()
            .map(|(at, title)| (title.to_ascii_lowercase(), at))
            .collect();
        let record = csv::ByteRecord::new();
        Ok(Self {
            path: path.into(),
            reader,
            record,
            header,
            positions,
            delimiter,
            lines_before_header,
        })
    }

    /// The path that the file was opened by.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The column titles, trimmed.
    pub(crate) fn header(&self) -> &[String] {
        &self.header
    }

    /// The position of the column with this title, in any letter case.
    pub(crate) fn column(&self, title: &str) -> Option<usize> {
        self.positions.get(&title.to_ascii_lowercase()).copied()
    }

    /// Like [`column`](Self::column), but a missing column is an error.
    pub(crate) fn require(&self, title: &str) -> Result<usize> {
        self.column(title).ok_or_else(|| {
            let message = format!("the header has no column {title}");
            Error::at_line(&self.path, self.lines_before_header + 1, message)
        })
    }

    /// The next row that is not empty. One with more or fewer cells than the header is an error.
    pub(crate) fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        loop {
            let read = self.reader.read_byte_record(&mut self.record);
            if !read.map_err(|error| read_error(&self.path, error))? {
                return Ok(None);
            }
            // Fold each cell by itself, so that a full-width comma in one does not split it.
            if !self.record.as_slice().is_ascii() {
                let position = self.record.position().cloned();
                self.record = self.record.iter().map(folded).collect();
                self.record.set_position(position);
            }
            if !self.record.as_slice().trim_ascii().is_empty() {
                break;
            }
        }
        let row = Row { file: self };
        let (found, expected) = (self.record.len(), self.header.len());
        if self.header.iter().skip(found).any(|title| !title.is_empty()) {
            return Err(row.error(format_args!(
                "the row has {found} of the header's {expected} cells; the file is cut off or damaged"
            )));
        }
        if (expected..found).any(|column| !row.bytes(column).is_empty()) {
            return Err(row.error(format_args!(
                "the row has {found} cells but the header has {expected}; \
                 put quotes around cells that contain {:?}",
                char::from(self.delimiter)
            )));
        }
        Ok(Some(row))
    }
}

/// One row of a [`CsvFile`]. Cells are addressed by the positions that the file gives for titles.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    file: &'a CsvFile,
}

impl<'a> Row<'a> {
    /// The row's line in the file, counted from 1.
    pub(crate) fn line(&self) -> u64 {
        let CsvFile { reader, record, lines_before_header, .. } = self.file;
        // A record's own position lies before the blank lines that precede it.
        let breaks = memchr::memchr_iter(b'\n', record.as_slice()).count() as u64;
        let from_end = reader.position().line().saturating_sub(breaks + 1);
        lines_before_header + from_end.max(record.position().map_or(0, csv::Position::line))
    }

    /// An error that names the file and this row's line.
    pub(crate) fn error(&self, message: impl Display) -> Error {
        Error::at_line(&self.file.path, self.line(), message)
    }

    /// An error that also names a cell's column and quotes it: `Title is "text", {problem}`.
    pub(crate) fn cell_error(&self, column: usize, problem: impl Display) -> Error {
        let (title, text) = (&self.file.header[column], self.text(column));
        self.error(format_args!("{title} is \"{}\", {problem}", truncate(&text, 60)))
    }

    /// A cell's bytes, trimmed.
    pub(crate) fn bytes(&self, column: usize) -> &'a [u8] {
        self.file.record.get(column).unwrap_or_default().trim_ascii()
    }

    /// A cell's text, trimmed.
    pub(crate) fn text(&self, column: usize) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes(column))
    }

    /// A cell as a number such as `12`, `12.5` or `8.1E+14`, or `None` if it is empty.
    /// Where commas do not separate cells, a comma may be the decimal mark.
    pub(crate) fn number(&self, column: usize) -> Result<Option<f64>> {
        let text = self.text(column);
        if text.is_empty() {
            return Ok(None);
        }
        let parsed = text.parse().or_else(|error| match self.file.delimiter {
            b',' => Err(error),
            _ => text.replace(',', ".").parse(),
        });
        parsed.map(Some).map_err(|_| {
            self.cell_error(column, "which is not a plain number such as 1234.5 or 1.2E+3")
        })
    }

    /// Like [`number`](Self::number), for a cell that may hold thousands. Where commas do not
    /// separate cells, `1.234` and `1,234` might each mean 1234, and are refused.
    pub(crate) fn count(&self, column: usize) -> Result<Option<f64>> {
        if self.file.delimiter != b','
            && let [b'1'..=b'9', rest @ ..] = self.bytes(column)
            && let [thousands @ .., b'.' | b',', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'] = rest
            && thousands.len() <= 2
        {
            let problem = "which is ambiguous; save numbers without thousands separators";
            return Err(self.cell_error(column, problem));
        }
        self.number(column)
    }

    /// A cell as a [`whole_number`]. `8.1E+14` is refused, because it has lost digits.
    pub(crate) fn integer(&self, column: usize) -> Result<u64> {
        if let Some(number) = plain_digits(self.bytes(column)) {
            return Ok(number);
        }
        let text = self.text(column);
        whole_number(&text).ok_or_else(|| match self.number(column) {
            Ok(Some(_)) if text.contains(['e', 'E']) => self.cell_error(
                column,
                "which has lost its digits, as happens in a spreadsheet; use the original file",
            ),
            _ => self.cell_error(column, "which is not a whole number"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows_of(text: &str) -> Vec<(u64, u64)> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut file = CsvFile::open(file.path(), "id").unwrap();
        let (column, mut rows) = (file.require("n").unwrap(), Vec::new());
        while let Some(row) = file.next_row().unwrap() {
            rows.push((row.line(), row.integer(column).unwrap()));
        }
        rows
    }

    #[test]
    fn a_title_that_mentions_the_key_column_is_not_the_header() {
        assert_eq!(rows_of("Each id and its n\n\"ID\";n\na;1\n"), [(3, 1)]);
    }

    #[test]
    fn non_breaking_spaces_and_full_width_characters_read_as_ascii() {
        assert_eq!(rows_of("ｉｄ\u{a0},\u{3000}ｎ\u{200b}\n甲，乙,\u{202f}４２\n"), [(2, 42)]);
    }

    #[test]
    fn a_whole_number_needs_all_its_digits_and_one_meaning() {
        for text in ["4096", "4096.0", "4096,00", "4.096E+03", "4,09600e3"] {
            assert_eq!(whole_number(text), Some(4096), "{text}");
        }
        assert_eq!(whole_number("1.700000000000000001E+18"), Some(1_700_000_000_000_000_001));
        for text in ["4.1E+03", "4096.5", "4.000", "4,000", "4.0E-1", "-4.0", "4.é", ""] {
            assert_eq!(whole_number(text), None, "{text}");
        }
    }

    #[test]
    fn rows_know_their_line_with_any_line_end() {
        let text = "title\nid,n\na,1\n\n\n\"b\nb\",\"2\"\nc,3";
        assert_eq!(rows_of(text), [(3, 1), (6, 2), (8, 3)]);
        assert_eq!(rows_of(&text.replace('\n', "\r\n")), [(3, 1), (6, 2), (8, 3)]);
        assert_eq!(rows_of("id,n\ra,1\rb,2\r").iter().map(|row| row.1).sum::<u64>(), 3);
    }
}
