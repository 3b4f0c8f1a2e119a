//! What both layouts read from a row: which dispatch it is about, and its counters.

use std::path::Path;

use foldhash::HashMap;

use super::Dispatch;
use super::format::ACCUMULATOR;
use super::timestamps::Timestamps;
use crate::input::{CsvFile, Row};
use crate::metrics::formula::ColumnName;
use crate::{Error, Result};

pub(super) const KEY_COLUMN: &str = "Kernel_Name";

/// Reads from each row which dispatch it is about.
pub(super) struct DispatchReader {
    id: usize,
    kernel: usize,
    gpu: usize,
    timestamps: Timestamps,
    kernel_positions: HashMap<Vec<u8>, usize>,
    has_complete_row: bool,
    first_gap: Option<Error>,
}

impl DispatchReader {
    pub(super) fn new(file: &CsvFile) -> Result<Self> {
        Ok(Self {
            id: file.require("Dispatch_ID")?,
            kernel: file.require(KEY_COLUMN)?,
            gpu: file.require("GPU_ID")?,
            timestamps: Timestamps::of(file)?,
            kernel_positions: HashMap::default(),
            has_complete_row: false,
            first_gap: None,
        })
    }

    pub(super) fn read(&mut self, row: Row, kernels: &mut Vec<String>) -> Result<Dispatch> {
        if !self.has_complete_row {
            match row.first_gap() {
                None => self.has_complete_row = true,
                Some(title) => drop(self.first_gap.get_or_insert_with(|| {
                    row.error(format!(
                        "{title} is empty, and no row is without empty cells; profile again"
                    ))
                })),
            }
        }
        let name = row.bytes(self.kernel);
        let kernel = self.kernel_positions.get(name).copied().unwrap_or_else(|| {
            self.kernel_positions.insert(name.into(), kernels.len());
            kernels.push(row.text(self.kernel).into());
            kernels.len() - 1
        });
        let (id, gpu) = (row.integer(self.id)?, row.integer(self.gpu)?);
        Ok(Dispatch { id, kernel, gpu, duration: self.timestamps.duration(row)? })
    }

    pub(super) fn finish(self, path: &Path) -> Result<()> {
        if !self.has_complete_row {
            return Err(self
                .first_gap
                .unwrap_or_else(|| Error::in_file(path, "has no dispatches")));
        }
        self.timestamps.check(path)
    }
}

/// Reads counters, and notices the first that a spreadsheet has shortened.
#[derive(Default)]
pub(super) struct CounterReader {
    /// A warning.
    pub rounded: Option<String>,
}

impl CounterReader {
    pub(super) fn read(&mut self, row: Row, column: usize) -> Result<f64> {
        let text = row.bytes(column);
        let digits = text.strip_suffix(b".0").unwrap_or(text);
        if (1..=15).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) {
            let value = digits.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
            return Ok(value as f64);
        }
        let value = row.count(column)?.unwrap_or(f64::NAN);
        if value.is_infinite() {
            return Err(row.cell_error(column, "which no counter can reach"));
        }
        if self.rounded.is_none() && value >= 1e11 && text.len() <= 11 && text.contains(&b'E') {
            let problem =
                "which a spreadsheet has rounded; results that use such cells are as coarse";
            self.rounded = Some(row.cell_error(column, problem).to_string());
        }
        Ok(value)
    }
}

/// Newer tools give each level counter's accumulator a name of its own.
pub(super) fn own_name(column: &ColumnName) -> String {
    match &column.level {
        Some(level) if column.name == ACCUMULATOR => format!("{level}_ACCUM"),
        _ => column.name.clone(),
    }
}
