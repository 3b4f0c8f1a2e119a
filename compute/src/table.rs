//! Aligned tables for the terminal.

use std::borrow::Cow;
use std::fmt;

use console::{measure_text_width, truncate_str};
use rocsys_report::text::printable;

/// Which edge of its column a cell keeps to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Align {
    /// For text.
    Left,
    /// For numbers.
    Right,
}

/// A header, a rule and rows. Print it with `{}`; cells are made [`printable`].
#[derive(Debug, Clone)]
pub struct Table {
    aligns: Vec<Align>,
    /// The header comes first.
    lines: Vec<Vec<String>>,
}

impl Table {
    /// An empty table with these column titles.
    pub fn new<T: AsRef<str>>(columns: impl IntoIterator<Item = (T, Align)>) -> Self {
        let (titles, aligns): (Vec<T>, Vec<Align>) = columns.into_iter().unzip();
        let mut table = Self { aligns, lines: Vec::new() };
        table.push(titles);
        table
    }

    /// Adds a row. Missing cells at its end are blank.
    pub fn push<T: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = T>) {
        let mut line: Vec<String> =
            cells.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect();
        line.resize(self.aligns.len(), String::new());
        self.lines.push(line);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column: usize| {
            self.lines.iter().map(|line| measure_text_width(&line[column])).max().unwrap_or(0)
        };
        let widths: Vec<usize> = (0..self.aligns.len()).map(widest).collect();
        let rule: Vec<String> = widths.iter().map(|&width| "-".repeat(width)).collect();
        for line in [&self.lines[0], &rule].into_iter().chain(&self.lines[1..]) {
            let mut text = String::new();
            for ((cell, width), align) in line.iter().zip(&widths).zip(&self.aligns) {
                let padding = " ".repeat(width - measure_text_width(cell));
                text.extend(match align {
                    Align::Left => [cell.as_str(), &padding, "  "],
                    Align::Right => [&padding, cell.as_str(), "  "],
                });
            }
            writeln!(out, "{}", text.trim_end())?;
        }
        Ok(())
    }
}

/// `text` cut to `width` terminal cells, ending in `...` if anything was cut.
pub(crate) fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    truncate_str(text, width, "...")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_by_display_width_and_escapes_are_spelled_out() {
        let mut table = Table::new([("Name", Align::Left), ("N", Align::Right)]);
        table.push(["核", "12"]);
        table.push(["a\tb", "3"]);
        assert_eq!(table.to_string(), "Name   N\n----  --\n核    12\na\\tb   3\n");
    }

    #[test]
    fn long_text_is_cut_to_the_width() {
        assert_eq!(shorten("abcdefgh", 8), "abcdefgh");
        assert_eq!(shorten("abcdefghi", 8), "abcde...");
        assert_eq!(shorten("核核核核核", 8), "核核...");
    }
}
