//! Tables whose cells keep their figures as numbers.

use super::Tone;
use crate::text;
use rocsys_trace_schema::Nanos;
use serde::{Deserialize, Serialize};
use std::{borrow::Cow, fmt};

/// Which edge of its column a cell keeps to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    /// For text.
    Left,
    /// For numbers.
    Right,
}

/// Titles and rows. Printed by itself with `{}`, it is as wide as its cells and has a rule.
#[derive(Clone, Debug)]
pub struct Table {
    columns: Vec<(String, Align)>,
    rows: Vec<(Vec<Cell>, Tone)>,
    row_limit: usize,
    rows_left_out: u64,
    /// Whether it goes before the other tables of a document.
    pub is_urgent: bool,
    pub importance: Importance,
}

/// Which tables stay where not all fit on a screen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Importance {
    Essential,
    Usual,
    Minor,
}

impl Table {
    /// An empty table with these column titles.
    pub fn new<T: AsRef<str>>(columns: impl IntoIterator<Item = (T, Align)>) -> Self {
        let columns = columns.into_iter().map(|(title, align)| (title.as_ref().into(), align));
        let (columns, rows) = (columns.collect(), Vec::new());
        Self {
            columns,
            rows,
            row_limit: usize::MAX,
            rows_left_out: 0,
            is_urgent: false,
            importance: Importance::Usual,
        }
    }

    /// An empty table with a column of names and columns of figures. It keeps the first
    /// `row_limit` rows, and only counts the others.
    pub fn of_figures(names: &str, figures: &[&str], row_limit: usize) -> Self {
        let figures = figures.iter().map(|&title| (title, Align::Right));
        Self { row_limit, ..Self::new([(names, Align::Left)].into_iter().chain(figures)) }
    }

    /// Adds a last column, for text.
    pub fn with_text_column(mut self, title: &str) -> Self {
        self.columns.push((title.into(), Align::Left));
        self
    }

    pub fn with_importance(self, importance: Importance) -> Self {
        Self { importance, ..self }
    }

    /// Adds a row. Missing cells at its end are empty.
    pub fn push<T: Into<Cell>>(&mut self, cells: impl IntoIterator<Item = T>) {
        self.push_toned(cells, Tone::Plain);
    }

    pub fn push_toned<T: Into<Cell>>(&mut self, cells: impl IntoIterator<Item = T>, tone: Tone) {
        if self.rows.len() == self.row_limit {
            self.rows_left_out += 1;
            return;
        }
        let mut cells = Vec::from_iter(cells.into_iter().map(Into::into));
        cells.resize(self.columns.len(), Cell::Empty);
        self.rows.push((cells, tone));
    }

    pub fn columns(&self) -> &[(String, Align)] {
        &self.columns
    }

    /// Each has a cell for each column.
    pub fn rows(&self) -> &[(Vec<Cell>, Tone)] {
        &self.rows
    }

    pub fn rows_left_out(&self) -> u64 {
        self.rows_left_out
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Empty,
    Text(String),
    /// A number that names something, such as a rank or a pid.
    Id(u32),
    Count(u64),
    Duration(Nanos),
    Bytes(u64),
    BytesPerSecond(f64),
    FlopsPerSecond(f64),
    /// A rise or a fall, in percent.
    Change(f64),
    /// A part and its whole.
    Share(u64, u64),
    /// A figure that is marked unless it is exact.
    WithAccuracy(Box<Self>, Accuracy),
}

impl Cell {
    /// Empty for no time.
    pub fn duration_if_any(time: Nanos) -> Self {
        if time > 0 { Self::Duration(time) } else { Self::Empty }
    }

    /// What it is sorted by, if it is a figure.
    pub fn value(&self) -> Option<f64> {
        Some(match *self {
            Self::Empty | Self::Text(_) => return None,
            Self::Id(id) => id.into(),
            Self::Count(number) | Self::Duration(number) | Self::Bytes(number) => number as f64,
            Self::BytesPerSecond(it) | Self::FlopsPerSecond(it) | Self::Change(it) => it,
            Self::Share(part, whole) => part as f64 / whole.max(1) as f64,
            Self::WithAccuracy(ref figure, _) => figure.value()?,
        })
    }

    pub fn with_accuracy(self, accuracy: Accuracy) -> Self {
        Self::WithAccuracy(Box::new(self), accuracy)
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Empty => Ok(()),
            Self::Text(ref text) => out.write_str(text),
            Self::Id(id) => write!(out, "{id}"),
            Self::Count(count) => out.write_str(&text::count(count)),
            Self::Duration(time) => out.write_str(&text::duration(time)),
            Self::Bytes(bytes) => out.write_str(&text::bytes(bytes as f64)),
            Self::BytesPerSecond(rate) => write!(out, "{}/s", text::bytes(rate)),
            Self::FlopsPerSecond(rate) => out.write_str(&text::flops_per_second(rate)),
            Self::Change(percent) => write!(out, "{percent:+.1}%"),
            Self::Share(part, whole) => out.write_str(&text::percent(part, whole)),
            Self::WithAccuracy(ref figure, accuracy) => write!(out, "{}{figure}", accuracy.sign()),
        }
    }
}

macro_rules! text_cells {
    ($($text:ty),*) => {$(
        impl From<$text> for Cell {
            fn from(text: $text) -> Self {
                Self::Text(text.into())
            }
        }
    )*};
}

text_cells!(String, &String, &str, Cow<'_, str>);

/// How well a total is known, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Accuracy {
    #[default]
    Exact,
    /// It comes from a sample, or from the later calls of a throttled probe, which are not timed one by one.
    Estimated,
    /// Some calls are missing: those after its probe was throttled, or in a damaged part of the file.
    Partial,
}

impl Accuracy {
    /// What stands before such a figure in a cell.
    fn sign(self) -> &'static str {
        match self {
            Self::Exact => "",
            Self::Estimated => "~",
            Self::Partial => ">",
        }
    }
}
