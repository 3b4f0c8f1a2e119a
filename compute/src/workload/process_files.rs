//! Reads the three files that AMD's native collector writes for a pass and process:
//! `counters_<pass>_<pid>.csv`, and `dispatch_…` and `kernel_symbols_…` beside it.

use std::path::Path;

use foldhash::HashMap;

use super::Dispatch;
use super::format::LAUNCH_COLUMNS;
use super::join::Pass;
use super::layout::{csv_stem, find_csv};
use super::long::LongRows;
use super::rows::{CounterReader, SHAPE_COLUMNS, size};
use super::timestamps::Timestamps;
use crate::input::{CsvFile, Row};
use crate::metrics::formula::ColumnName;
use crate::{Error, Result};

/// Values of columns such as `Grid_Size`, by name.
type Properties<'a> = Vec<(&'a str, f64)>;

/// The wanted properties of a launch that a file has.
struct PropertyColumns<'a>(Vec<(&'a str, usize)>);

impl<'a> PropertyColumns<'a> {
    fn of(file: &CsvFile, wanted: &'a [ColumnName]) -> Self {
        let names = wanted.iter().map(|c| &*c.name).filter(|name| LAUNCH_COLUMNS.contains(name));
        Self(names.filter_map(|name| Some((name, file.column(name)?))).collect())
    }

    fn read(&self, row: Row) -> Result<Properties<'a>> {
        let value = |&(name, column)| Ok((name, row.count(column)?.unwrap_or(f64::NAN)));
        self.0.iter().map(value).collect()
    }
}

fn open_beside(counters: &Path, kind: &str, key_column: &str) -> Result<CsvFile> {
    let stem = csv_stem(counters).unwrap_or_default().replacen("counters", kind, 1);
    let path = counters.parent().and_then(|directory| find_csv(directory, &stem));
    let missing = || Error::in_file(counters, format!("has no {stem}.csv beside it"));
    CsvFile::open(&path.ok_or_else(missing)?, key_column)
}

pub(super) fn read(path: &Path, wanted: &[ColumnName]) -> Result<Pass> {
    let mut rows = LongRows::new(None, wanted);
    let dispatches = read_dispatches(path, wanted, &mut rows)?;
    let mut file = CsvFile::open(path, "counter_name")?;
    let (id, name) = (file.require("dispatch_id")?, file.require("counter_name")?);
    let value = file.require("counter_value")?;
    let (mut counters, mut previous) = (CounterReader::default(), None);
    while let Some(row) = file.next_row()? {
        let dispatch_id = row.integer(id)?;
        if previous.replace(dispatch_id) != Some(dispatch_id) {
            let unknown =
                || row.cell_error(id, "which the file of dispatches lacks; is that cut off?");
            let (dispatch, properties) = dispatches.get(&dispatch_id).ok_or_else(unknown)?;
            rows.begin(*dispatch);
            for &(name, value) in properties {
                rows.property(name.as_bytes(), || Ok(value))?;
            }
        }
        rows.instance(row.bytes(name), || counters.read(row, value))?;
    }
    rows.recorded().warnings.extend(counters.rounded);
    Ok(rows.finish())
}

fn read_dispatches<'a>(
    counters: &Path,
    wanted: &'a [ColumnName],
    rows: &mut LongRows,
) -> Result<HashMap<u64, (Dispatch, Properties<'a>)>> {
    let mut file = open_beside(counters, "kernel_symbols", "kernel_name")?;
    let (id, name) = (file.require("kernel_id")?, file.require("kernel_name")?);
    let properties = PropertyColumns::of(&file, wanted);
    let mut symbols = HashMap::default();
    while let Some(row) = file.next_row()? {
        symbols.insert(row.integer(id)?, (row.bytes(name).to_vec(), properties.read(row)?));
    }

    let mut file = open_beside(counters, "dispatch", "dispatch_id")?;
    let (id, symbol) = (file.require("dispatch_id")?, file.require("kernel_id")?);
    let (gpu, sizes) = (file.require("gpu_id")?, SHAPE_COLUMNS.map(|title| file.column(title)));
    let (mut timestamps, properties) = (Timestamps::of(&file)?, PropertyColumns::of(&file, wanted));
    let mut dispatches = HashMap::default();
    while let Some(row) = file.next_row()? {
        let unknown = || row.cell_error(symbol, "which the file of kernel symbols lacks");
        let (name, of_kernel) = symbols.get(&row.integer(symbol)?).ok_or_else(unknown)?;
        let dispatch = Dispatch {
            id: row.integer(id)?,
            kernel: rows.recorded().kernel(name),
            gpu: row.integer(gpu)?,
            duration: timestamps.duration(row)?,
            shape: sizes.map(|column| size(row, column)),
        };
        dispatches
            .insert(dispatch.id, (dispatch, [&properties.read(row)?[..], of_kernel].concat()));
    }
    if !dispatches.is_empty() {
        timestamps.check(file.path())?;
    }
    Ok(dispatches)
}
