//! Lays out paragraphs and tables within the width of a terminal.

use crate::{
    names::shorten_names,
    text::{self, printable, shorten},
};
use unicode_width::UnicodeWidthStr;

/// Text columns are never squeezed below this.
const MIN_TEXT_WIDTH: usize = 16;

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

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tone {
    Plain,
    Heading,
    Notable,
    Good,
    Bad,
}

/// Columns keep to the right, unless their title starts with `<`. Empty ones are left out.
pub(crate) struct Table {
    titles: Vec<String>,
    rows: Vec<(Vec<String>, Tone)>,
}

impl Table {
    pub(crate) fn new<const N: usize>(titles: [&str; N]) -> Self {
        Self { titles: titles.map(str::to_owned).into(), rows: Vec::new() }
    }

    pub(crate) fn push<const N: usize>(&mut self, cells: [String; N]) {
        self.push_toned(cells, Tone::Plain);
    }

    pub(crate) fn push_toned<const N: usize>(&mut self, cells: [String; N], tone: Tone) {
        self.rows.push((cells.into(), tone));
    }
}

pub(crate) struct Page {
    style: Style,
    text: String,
}

struct Column {
    index: usize,
    width: usize,
    is_text: bool,
}

impl Page {
    pub(crate) fn new(style: Style) -> Self {
        Self { style, text: String::new() }
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }

    pub(crate) fn gap(&mut self) {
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
    pub(crate) fn paragraph(&mut self, lead: &str, text: &str, tone: Tone) {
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

    /// Writes the first `limit` rows and counts the others. A table without rows leaves no trace.
    pub(crate) fn table(&mut self, mut table: Table, limit: usize) {
        if table.rows.is_empty() {
            return;
        }
        let left_out = table.rows.len().saturating_sub(limit);
        table.rows.truncate(limit);
        let header = table.titles.iter().map(|title| title.trim_start_matches('<').to_owned());
        table.rows.insert(0, (header.collect(), Tone::Heading));
        for cell in table.rows.iter_mut().flat_map(|(cells, _)| cells) {
            *cell = printable(cell).into_owned();
        }
        let columns = self.columns(&table);
        let names: Vec<&str> = table.rows.iter().map(|(cells, _)| &*cells[0]).collect();
        let names = shorten_names(&names, columns[0].width);
        table.rows.iter_mut().zip(names).for_each(|((cells, _), name)| cells[0] = name);
        self.gap();
        for (cells, tone) in &table.rows {
            let mut line = String::new();
            for column in &columns {
                let cell = shorten(&cells[column.index], column.width);
                let padding = " ".repeat(column.width.saturating_sub(cell.width()));
                line.extend(match column.is_text {
                    true => [&cell, &*padding, "  "],
                    false => [&*padding, &cell, "  "],
                });
            }
            self.line(&line, *tone);
        }
        if left_out > 0 {
            self.line(&format!("... and {} more", text::count(left_out as u64)), Tone::Plain);
        }
    }

    fn columns(&self, table: &Table) -> Vec<Column> {
        let cells = |index: usize| table.rows.iter().map(move |(cells, _)| &cells[index]);
        let mut columns: Vec<Column> = (0..table.titles.len())
            .filter(|&index| index == 0 || cells(index).skip(1).any(|cell| !cell.is_empty()))
            .map(|index| {
                let is_text = table.titles[index].starts_with('<');
                // The least widths line up the tables of a page with each other.
                let least = if index == 0 { 32 } else { 7 };
                let width = cells(index).map(|cell| cell.width()).fold(least, usize::max);
                Column { index, width: width.min(self.style.width), is_text }
            })
            .collect();
        let needed: usize = columns.iter().map(|column| column.width + 2).sum();
        for _ in self.style.width + 2..needed {
            let texts = columns.iter_mut().filter(|it| it.is_text && it.width > MIN_TEXT_WIDTH);
            let Some(widest) = texts.max_by_key(|column| column.width) else { break };
            widest.width -= 1;
        }
        columns
    }
}
