//! A table of results, independent of the output format.

use std::sync::Arc;

use crate::metrics::Panels;
use crate::metrics::panel::TableSpec;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Cell {
    /// Shared, because the list of dispatches repeats a few long names.
    Text(Arc<str>),
    Integer(u64),
    /// NaN is an empty cell.
    Number(f64),
    /// A cell of another workload, and the first workload's value for the same cell.
    Compared(Box<Cell>, f64),
}

impl Cell {
    pub(super) fn number(&self) -> Option<f64> {
        match self {
            Self::Text(_) => None,
            Self::Integer(value) => Some(*value as f64),
            Self::Number(value) => Some(*value),
            Self::Compared(cell, _) => cell.number(),
        }
    }

    pub(super) fn format(&self, decimals: usize) -> String {
        match self {
            Self::Text(text) => text.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Number(value) if value.is_nan() => String::new(),
            // Adding zero turns -0 into 0.
            Self::Number(value) => format!("{:.decimals$}", value + 0.0),
            Self::Compared(cell, baseline) => {
                let value = cell.number().unwrap_or(f64::NAN);
                let change = if value == *baseline {
                    0.0
                } else {
                    100.0 * (value - baseline) / baseline.abs()
                };
                match cell.format(decimals) {
                    text if change.is_finite() => format!("{text} ({change:+.decimals$}%)"),
                    text => text,
                }
            }
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct ResultRow {
    /// What `-b` or `-k` takes to choose this row. Files leave it out.
    pub label: String,
    pub cells: Vec<Cell>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Numbers to compare, in rows of which the screen shows the first few.
    Kernels,
    /// Cells to put side by side, in rows of which the screen shows the first few.
    Dispatches,
    /// Cells to put side by side.
    Facts,
    /// Numbers to compare.
    Metrics,
}

#[derive(Debug, Clone)]
pub(super) struct ResultTable {
    /// 1702 for table 17.2.
    pub id: u32,
    /// The title in the file's name, which may be empty.
    pub title: String,
    /// The title on screen.
    pub heading: String,
    pub kind: Kind,
    pub columns: Vec<String>,
    pub rows: Vec<ResultRow>,
    pub warnings: Vec<String>,
}

impl ResultTable {
    pub(super) fn new(kind: Kind, columns: Vec<String>, rows: Vec<ResultRow>) -> Self {
        let (title, heading, warnings) = Default::default();
        Self { id: 0, title, heading, kind, columns, rows, warnings }
    }

    pub(super) fn named(self, spec: &TableSpec, panels: &Panels) -> Self {
        Self {
            id: spec.id,
            title: spec.title.clone(),
            heading: panels.title_of(spec).into(),
            ..self
        }
    }

    /// Whether a row's value exceeds its peak, for any of the workloads. A peak of 0 is unknown.
    pub(super) fn is_above_peak(&self, row: &ResultRow) -> bool {
        let numbers = |titles: &'static [&str]| {
            let is_wanted =
                |title: &str| titles.contains(&title.split(" [").next().unwrap_or(title));
            let cells =
                self.columns.iter().zip(&row.cells).filter(move |(title, _)| is_wanted(title));
            cells.map(|(_, cell)| cell.number().unwrap_or(f64::NAN))
        };
        let mut pairs = numbers(&["Value", "Avg"]).zip(numbers(&["Peak", "Peak (Empirical)"]));
        pairs.any(|(value, peak)| peak > 0.0 && value > peak * (1.0 + 1e-9))
    }
}
