//! The layouts with a row for each dispatch and counter.

use foldhash::HashMap;

use super::join::{Pass, Timing};
use super::rows::{CounterReader, DispatchReader, names_of};
use super::{Dispatch, Recorded};
use crate::Result;
use crate::input::CsvFile;
use crate::metrics::formula::ColumnName;

pub(super) const NAME_COLUMN: &str = "Counter_Name";

/// Gathers such rows into a pass, from a CSV file or a database.
pub(super) struct LongRows {
    pass: Pass,
    /// The wanted columns that each counter's name stands for.
    slots: HashMap<Vec<u8>, Vec<usize>>,
    rows: HashMap<(u64, usize, [u64; 3]), u32>,
}

impl LongRows {
    pub(super) fn new(level: Option<&str>, wanted: &[ColumnName]) -> Self {
        let mut slots: HashMap<Vec<u8>, Vec<usize>> = HashMap::default();
        for (slot, column) in wanted.iter().enumerate() {
            for name in names_of(column, level) {
                slots.entry(name.into_bytes()).or_default().push(slot);
            }
        }
        let pass = Pass { level: level.map(String::from), ..Pass::long(wanted.len()) };
        Self { pass, slots, rows: HashMap::default() }
    }

    /// Makes `dispatch` the one that the following values belong to.
    pub(super) fn begin(&mut self, dispatch: Dispatch) {
        let dispatches = &mut self.pass.recorded.dispatches;
        let row =
            *self.rows.entry((dispatch.id, dispatch.kernel, dispatch.shape)).or_insert_with(|| {
                dispatches.push(dispatch);
                dispatches.len() as u32 - 1
            });
        self.pass.timings.push(Timing { row, duration: dispatch.duration, counters: 0 });
    }

    /// Notes a counter of the present dispatch. `value` is called only if the counter is wanted.
    pub(super) fn counter(
        &mut self,
        name: &[u8],
        value: impl FnOnce() -> Result<f64>,
    ) -> Result<()> {
        self.store(name, 1, value, |_, new| new)
    }

    /// Adds what one instance of a hardware block counted to the counter.
    pub(super) fn instance(
        &mut self,
        name: &[u8],
        value: impl FnOnce() -> Result<f64>,
    ) -> Result<()> {
        self.store(name, 1, value, |sum, new| if sum.is_nan() { new } else { sum + new })
    }

    /// Notes a property of the present launch, such as `Grid_Size`.
    pub(super) fn property(
        &mut self,
        name: &[u8],
        value: impl FnOnce() -> Result<f64>,
    ) -> Result<()> {
        self.store(name, 0, value, |_, new| new)
    }

    fn store(
        &mut self,
        name: &[u8],
        counters: u32,
        value: impl FnOnce() -> Result<f64>,
        combine: impl Fn(f64, f64) -> f64,
    ) -> Result<()> {
        let Some(timing) = self.pass.timings.last_mut() else { return Ok(()) };
        timing.counters += counters;
        if let Some(slots) = self.slots.get(name)
            && let value = value()?
            && !value.is_nan()
        {
            for &slot in slots {
                let cell = &mut self.pass.recorded.column(slot)[timing.row as usize];
                *cell = combine(*cell, value);
            }
        }
        Ok(())
    }

    pub(super) fn recorded(&mut self) -> &mut Recorded {
        &mut self.pass.recorded
    }

    pub(super) fn finish(mut self) -> Pass {
        self.pass.recorded.pad_columns();
        self.pass
    }
}

pub(super) fn read(mut file: CsvFile, level: Option<&str>, wanted: &[ColumnName]) -> Result<Pass> {
    let mut rows = LongRows::new(level, wanted);
    let mut dispatches = DispatchReader::new(&file)?;
    let mut counters = CounterReader::default();
    let (name_column, value_column) = (file.require(NAME_COLUMN)?, file.require("Counter_Value")?);
    let properties: Vec<(&str, usize)> =
        wanted.iter().filter_map(|c| Some((&*c.name, file.column(&c.name)?))).collect();
    // The rows of a dispatch mostly follow each other, and comparing is cheaper than parsing.
    let mut previous: Vec<(usize, Vec<u8>)> = dispatches.columns().map(|c| (c, vec![0])).collect();
    while let Some(row) = file.next_row()? {
        if previous.iter().any(|(column, cell)| row.bytes(*column) != cell) {
            for (column, cell) in &mut previous {
                row.bytes(*column).clone_into(cell);
            }
            let dispatch = dispatches.read(row, rows.recorded())?;
            rows.begin(dispatch);
            for &(name, column) in &properties {
                rows.property(name.as_bytes(), || counters.read(row, column))?;
            }
        }
        rows.counter(row.bytes(name_column), || counters.read(row, value_column))?;
    }
    dispatches.finish(file.path(), rows.recorded())?;
    rows.recorded().warnings.extend(counters.rounded);
    Ok(rows.finish())
}
