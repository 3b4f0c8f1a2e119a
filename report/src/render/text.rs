//! A document or a single table as text for a terminal.

use crate::{
    document::{Align, Document, Table, Tone},
    names::shorten_names,
    text::{count, printable, shorten},
};
use std::fmt;
use unicode_width::UnicodeWidthStr;

/// Text columns are never squeezed below this.
const MIN_TEXT_WIDTH: usize = 16;
/// These least widths line up the tables of a document with each other.
const NAME_WIDTH: usize = 32;
const FIGURE_WIDTH: usize = 7;
const COLUMN_GAP: &str = "  ";

/// What the output can show.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub width: usize,
    pub colour: bool,
}

impl Style {
    /// For a file or a pipe.
    pub const PLAIN: Self = Self { width: 120, colour: false };
}

/// The title, the findings, the tables and the closing paragraphs, within the width of `style`.
pub fn to_text(document: &Document<'_>, style: Style) -> String {
    let mut page = Page { style, text: String::new() };
    if let Some(title) = &document.title {
        page.paragraph("", title, Tone::Heading);
    }
    let findings = document.findings();
    if !findings.is_empty() {
        page.blank_line();
    }
    findings.iter().for_each(|finding| page.paragraph("* ", &finding.text, Tone::Notable));
    document.tables().into_iter().for_each(|table| page.table(table));
    if !document.closing.is_empty() {
        page.blank_line();
    }
    document.closing.iter().for_each(|it| page.paragraph(it.lead, &it.text, it.tone));
    page.text
}

/// The header, a rule and the rows, with nothing shortened.
impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut grid = Grid::of(self);
        let rule = grid.columns.iter().map(|column| "-".repeat(column.width)).collect();
        grid.lines.insert(1, (rule, Tone::Plain));
        grid.aligned_lines().try_for_each(|(line, _)| writeln!(out, "{line}"))
    }
}

struct Page {
    style: Style,
    text: String,
}

impl Page {
    fn blank_line(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    fn line(&mut self, line: &str, tone: Tone) {
        let code = match tone {
            Tone::Plain => "",
            Tone::Heading => "1",
            Tone::Notable => "33",
            Tone::Good => "32",
            Tone::Bad => "31",
        };
        let line = line.trim_end();
        self.text += &match self.style.colour && tone != Tone::Plain {
            true => format!("\x1b[{code}m{line}\x1b[0m\n"),
            false => format!("{line}\n"),
        };
    }

    /// Wraps `text`, with `lead` before its first line and as much space before the others.
    fn paragraph(&mut self, lead: &str, text: &str, tone: Tone) {
        let mut line = lead.to_owned();
        for word in printable(text).split(' ') {
            if line.len() > lead.len() && line.width() + word.width() > self.style.width {
                self.line(&line, tone);
                line = " ".repeat(lead.len());
            }
            line.extend([word, " "]);
        }
        self.line(&line, tone);
    }

    fn table(&mut self, table: &Table) {
        let mut grid = Grid::of(table);
        grid.fit(self.style.width);
        self.blank_line();
        grid.aligned_lines().for_each(|(line, tone)| self.line(&line, tone));
    }
}

/// The cells of a table as printable text.
struct Grid {
    columns: Vec<Column>,
    /// The header comes first.
    lines: Vec<(Vec<String>, Tone)>,
    rows_left_out: u64,
}

struct Column {
    /// The position of its cell in each line.
    index: usize,
    width: usize,
    align: Align,
}

impl Grid {
    fn of(table: &Table) -> Self {
        let header = table.columns().iter().map(|(title, _)| printable(title).into_owned());
        let mut lines = vec![(Vec::from_iter(header), Tone::Heading)];
        for (cells, tone) in table.rows() {
            let cells = cells.iter().map(|cell| printable(&cell.to_string()).into_owned());
            lines.push((cells.collect(), *tone));
        }
        let columns = table.columns().iter().enumerate().map(|(index, &(_, align))| {
            let width = lines.iter().map(|(cells, _)| cells[index].width()).max().unwrap_or(0);
            Column { index, width, align }
        });
        Self { columns: columns.collect(), lines, rows_left_out: table.rows_left_out() }
    }

    /// Drops the empty columns, and narrows the widest text columns until a line fits in `width`.
    fn fit(&mut self, width: usize) {
        let Self { columns, lines, .. } = self;
        let is_used = |index: usize| lines[1..].iter().any(|(cells, _)| !cells[index].is_empty());
        columns.retain(|column| column.index == 0 || is_used(column.index));
        for column in columns.iter_mut() {
            let least = if column.index == 0 { NAME_WIDTH } else { FIGURE_WIDTH };
            column.width = column.width.max(least).min(width);
        }
        let needed: usize = columns.iter().map(|column| column.width + COLUMN_GAP.len()).sum();
        for _ in width + COLUMN_GAP.len()..needed {
            let texts = columns.iter_mut().filter(|it| it.align == Align::Left);
            let widest = texts.filter(|it| it.width > MIN_TEXT_WIDTH).max_by_key(|it| it.width);
            let Some(widest) = widest else { break };
            widest.width -= 1;
        }
        let names = Vec::from_iter(lines.iter().map(|(cells, _)| &*cells[0]));
        let names = shorten_names(&names, columns[0].width);
        lines.iter_mut().zip(names).for_each(|((cells, _), name)| cells[0] = name);
    }

    fn aligned_lines(&self) -> impl Iterator<Item = (String, Tone)> {
        let lines = self.lines.iter().map(|(cells, tone)| {
            let mut line = String::new();
            for column in &self.columns {
                let cell = shorten(&cells[column.index], column.width);
                let padding = " ".repeat(column.width.saturating_sub(cell.width()));
                line.extend(match column.align {
                    Align::Left => [&cell, &*padding, COLUMN_GAP],
                    Align::Right => [&*padding, &cell, COLUMN_GAP],
                });
            }
            (line.trim_end().to_owned(), *tone)
        });
        let more = (self.rows_left_out > 0).then(|| count(self.rows_left_out));
        lines.chain(more.map(|more| (format!("... and {more} more"), Tone::Plain)))
    }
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
}
