//! The files with a row for each dispatch and a column for each counter.

use std::path::Path;

use foldhash::HashMap;

use super::Recorded;
use super::format::{ACCUMULATOR, COUNTERS};
use super::join::{Pass, Timing};
use super::rows::{self, CounterReader, DispatchReader, names_of};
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
    fn new<'a>(
        file: &CsvFile,
        level: Option<&str>,
        wanted: impl Iterator<Item = (usize, &'a ColumnName)>,
    ) -> Self {
        let find = |(slot, column)| {
            let position = names_of(column, level).iter().find_map(|name| file.column(name))?;
            Some((slot, position, Vec::new()))
        };
        let mut found: Vec<_> = wanted.filter_map(find).collect();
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

pub(super) fn read(mut file: CsvFile, level: Option<&str>, wanted: &[ColumnName]) -> Result<Pass> {
    let mut recorded = Recorded::new(wanted.len());
    let mut dispatches = DispatchReader::new(&file)?;
    let mut columns = WideColumns::new(&file, level, wanted.iter().enumerate());
    while let Some(row) = file.next_row()? {
        let dispatch = dispatches.read(row, &mut recorded)?;
        recorded.dispatches.push(dispatch);
        columns.read(row)?;
    }
    dispatches.finish(file.path(), &recorded)?;
    recorded.warnings.extend(columns.counters.rounded);
    for (slot, _, values) in columns.found {
        recorded.columns[slot] = Some(values);
    }
    let timings = (0..).zip(&recorded.dispatches);
    let timings =
        timings.map(|(row, d)| Timing { row, duration: d.duration, counters: 1 }).collect();
    Ok(Pass { recorded, timings, level: level.map(String::from), is_long: false })
}

impl Recorded {
    /// Reads the file of a level counter's pass beside a merged file. It gives the columns that
    /// are wanted from that pass, and those that the merged file lacks.
    pub(super) fn read_level(
        &mut self,
        path: &Path,
        level: &str,
        wanted: &[ColumnName],
    ) -> Result<()> {
        let mut file = rows::open(path)?;
        let is_wanted = |&(slot, column): &(usize, &ColumnName)| match &column.level {
            Some(own) => own == level,
            None => self.columns[slot].is_none(),
        };
        let mut columns =
            WideColumns::new(&file, Some(level), wanted.iter().enumerate().filter(is_wanted));
        let duration_slot =
            wanted.iter().position(|c| c.name == DURATION && c.level.as_deref() == Some(level));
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
        // A metric of this pass takes none of its columns from another.
        for (values, column) in self.columns.iter_mut().zip(wanted) {
            values
                .take_if(|_| column.level.as_deref() == Some(level) && column.name != ACCUMULATOR);
        }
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
