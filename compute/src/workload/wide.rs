//! The layout with a row for each dispatch, and a file beside it for each level counter's pass.

use std::path::Path;

use foldhash::HashMap;

use super::Recorded;
use super::format::COUNTERS;
use super::rows::{CounterReader, DispatchReader, KEY_COLUMN, own_name};
use super::timestamps::Timestamps;
use crate::input::{CsvFile, Row};
use crate::metrics::formula::{ColumnName, DURATION};
use crate::{Error, Result};

/// The wanted columns of a file that has one row per dispatch.
struct WideColumns {
    /// The position among the wanted columns, the position in the file, and the values.
    found: Vec<(usize, usize, Vec<f64>)>,
    counters: CounterReader,
}

impl WideColumns {
    fn new(file: &CsvFile, level: Option<&str>, wanted: &[ColumnName]) -> Self {
        let mut found = Vec::new();
        for (slot, column) in wanted.iter().enumerate().filter(|(_, c)| c.level.as_deref() == level)
        {
            let position = file.column(&column.name).or_else(|| file.column(&own_name(column)));
            found.extend(position.map(|position| (slot, position, Vec::new())));
        }
        found.sort_by_key(|&(_, position, _)| position);
        Self { found, counters: CounterReader::default() }
    }

    fn read(&mut self, row: Row) -> Result<()> {
        for (_, position, values) in &mut self.found {
            values.push(self.counters.read(row, *position)?);
        }
        Ok(())
    }
}

fn duration_slot(wanted: &[ColumnName], level: Option<&str>) -> Option<usize> {
    wanted.iter().position(|column| column.name == DURATION && column.level.as_deref() == level)
}

impl Recorded {
    pub(super) fn read_wide(&mut self, mut file: CsvFile, wanted: &[ColumnName]) -> Result<()> {
        let mut dispatches = DispatchReader::new(&file)?;
        let mut columns = WideColumns::new(&file, None, wanted);
        while let Some(row) = file.next_row()? {
            self.dispatches.push(dispatches.read(row, &mut self.kernels)?);
            columns.read(row)?;
        }
        dispatches.finish(file.path())?;
        self.warnings.extend(columns.counters.rounded);
        for (slot, _, values) in columns.found {
            self.columns[slot] = Some(values);
        }
        if let Some(slot) = duration_slot(wanted, None) {
            self.columns[slot] = Some(self.dispatches.iter().map(|d| d.duration).collect());
        }
        Ok(())
    }

    pub(super) fn read_level(
        &mut self,
        path: &Path,
        level: &str,
        wanted: &[ColumnName],
    ) -> Result<()> {
        let mut file = CsvFile::open(path, KEY_COLUMN)?;
        let mut columns = WideColumns::new(&file, Some(level), wanted);
        let duration_slot = duration_slot(wanted, Some(level));
        let mut timestamps = duration_slot.map(|_| Timestamps::of(&file)).transpose()?;
        let id_column = file.require("Dispatch_ID")?;
        let (mut ids, mut durations) = (Vec::new(), Vec::new());
        while let Some(row) = file.next_row()? {
            ids.push(row.integer(id_column)?);
            durations.extend(timestamps.as_mut().map(|times| times.duration(row)).transpose()?);
            columns.read(row)?;
        }
        let order = self.match_rows(path, &ids)?;
        timestamps.map_or(Ok(()), |times| times.check(path))?;
        self.warnings.extend(columns.counters.rounded);
        let found = columns.found.into_iter().map(|(slot, _, values)| (slot, values));
        for (slot, values) in found.chain(duration_slot.map(|slot| (slot, durations))) {
            self.columns[slot] = Some(order.iter().map(|&row| values[row]).collect());
        }
        Ok(())
    }

    /// Each dispatch's row in a level file: the same position, unless one file has been re-sorted.
    fn match_rows(&mut self, path: &Path, ids: &[u64]) -> Result<Vec<usize>> {
        let (found, expected) = (ids.len(), self.dispatches.len());
        let mismatch = format!("has {found} dispatches, but {COUNTERS} has {expected}");
        if found < expected {
            return Err(Error::in_file(path, format!("{mismatch}; the file is cut off")));
        } else if found > expected {
            let warning = format!("{mismatch}; is that cut off? Rows are matched by position");
            self.warnings.push(Error::in_file(path, warning).to_string());
        } else {
            let mut rows: HashMap<u64, usize> = ids.iter().copied().zip(0..).collect();
            if let Some(by_id) = self.dispatches.iter().map(|d| rows.remove(&d.id)).collect() {
                return Ok(by_id);
            }
        }
        Ok((0..expected).collect())
    }
}
