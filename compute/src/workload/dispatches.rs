//! Reads the dispatches and the needed counters from `pmc_perf.csv` and the level passes' files.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use foldhash::HashMap;

use super::timestamps::Timestamps;
use super::{COUNTERS_FILE, Workload};
use crate::input::{CsvFile, Row};
use crate::metrics::evaluate::quantile;
use crate::metrics::formula::{ColumnName, DURATION};
use crate::metrics::panel::ACCUMULATOR;
use crate::{Error, Result};

const KEY_COLUMN: &str = "Kernel_Name";

#[derive(Clone, Copy)]
pub(crate) struct Dispatch {
    pub id: u64,
    /// A position in [`Recorded::kernels`].
    pub kernel: usize,
    pub gpu: u64,
    /// In ns.
    pub duration: f64,
}

#[derive(Default)]
pub(crate) struct Recorded {
    pub dispatches: Vec<Dispatch>,
    pub kernels: Vec<String>,
    /// A value per dispatch of each column asked for, or `None` if the workload lacks it.
    pub columns: Vec<Option<Vec<f64>>>,
    pub warnings: Vec<String>,
}

impl Workload {
    /// Reads only the `wanted` columns, which is what keeps large workloads cheap.
    pub fn read(&self, wanted: &[ColumnName]) -> Result<Recorded> {
        let file = CsvFile::open(&self.directory.join(COUNTERS_FILE), KEY_COLUMN)?;
        let mut recorded = Recorded { columns: vec![None; wanted.len()], ..Recorded::default() };
        if file.column("Counter_Name").is_some() {
            recorded.read_long(file, wanted)?;
        } else {
            recorded.read_wide(file, wanted)?;
            let levels: BTreeSet<&str> = wanted.iter().filter_map(|c| c.level.as_deref()).collect();
            for level in levels {
                let path = self.directory.join(format!("{level}.csv"));
                if path.exists() {
                    recorded.read_level(&path, level, wanted)?;
                    recorded.warnings.extend(unfinished_line(&path));
                }
            }
        }
        let files = [COUNTERS_FILE, "sysinfo.csv", "roofline.csv"].map(|f| self.directory.join(f));
        recorded.warnings.extend(files.iter().filter_map(|path| unfinished_line(path)));
        let has_gaps = |values: &Option<Vec<f64>>| values.iter().flatten().any(|v| v.is_nan());
        if let Some(slot) = recorded.columns.iter().position(has_gaps) {
            let name = own_name(&wanted[slot]);
            recorded
                .warnings
                .push(format!("{name} is empty for some dispatches, which metrics skip"));
        }
        let untimed =
            recorded.dispatches.iter().filter(|d| d.duration.is_nan() || d.duration == 0.0);
        if let count @ 1.. = untimed.count() {
            let warning =
                format!("{count} dispatches have no duration, so their rates mean nothing");
            recorded.warnings.push(warning);
        }
        Ok(recorded)
    }
}

/// A file cut off within its last cell still has every cell, so this is the only sign.
fn unfinished_line(path: &Path) -> Option<String> {
    let (file, mut last) = (File::open(path).ok()?, [0]);
    file.read_exact_at(&mut last, file.metadata().ok()?.len().checked_sub(1)?).ok()?;
    let problem = "the last line has no end; if the file is cut off, its last number is wrong";
    last[0].is_ascii_digit().then(|| Error::in_file(path, problem).to_string())
}

/// Reads from each row which dispatch it is about.
struct DispatchReader {
    id: usize,
    kernel: usize,
    gpu: usize,
    timestamps: Timestamps,
    kernel_positions: HashMap<Vec<u8>, usize>,
    has_complete_row: bool,
    first_gap: Option<Error>,
}

impl DispatchReader {
    fn new(file: &CsvFile) -> Result<Self> {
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

    fn read(&mut self, row: Row, kernels: &mut Vec<String>) -> Result<Dispatch> {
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

    fn finish(self, path: &Path) -> Result<()> {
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
struct CounterReader {
    rounded: Option<String>,
}

impl CounterReader {
    fn read(&mut self, row: Row, column: usize) -> Result<f64> {
        let text = row.bytes(column);
        let digits = text.strip_suffix(b".0").unwrap_or(text);
        if (1..=15).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) {
            let value = digits.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
            return Ok(value as f64);
        }
        let value = row.count(column)?.unwrap_or(f64::NAN);
        if self.rounded.is_none() && value >= 1e11 && text.len() <= 11 && text.contains(&b'E') {
            let problem =
                "which a spreadsheet has rounded; results that use such cells are as coarse";
            self.rounded = Some(row.cell_error(column, problem).to_string());
        }
        Ok(value)
    }
}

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

/// Newer tools give each level counter's accumulator a name of its own.
fn own_name(column: &ColumnName) -> String {
    match &column.level {
        Some(level) if column.name == ACCUMULATOR => format!("{level}_ACCUM"),
        _ => column.name.clone(),
    }
}

fn duration_slot(wanted: &[ColumnName], level: Option<&str>) -> Option<usize> {
    wanted.iter().position(|column| column.name == DURATION && column.level.as_deref() == level)
}

/// The rows of the long layout that are about one dispatch.
struct Group {
    dispatch: Dispatch,
    durations: Vec<f64>,
    values: Vec<f64>,
}

impl Recorded {
    fn read_wide(&mut self, mut file: CsvFile, wanted: &[ColumnName]) -> Result<()> {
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

    fn read_level(&mut self, path: &Path, level: &str, wanted: &[ColumnName]) -> Result<()> {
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
        let mismatch = format!("has {found} dispatches, but {COUNTERS_FILE} has {expected}");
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

    fn read_long(&mut self, mut file: CsvFile, wanted: &[ColumnName]) -> Result<()> {
        let mut dispatches = DispatchReader::new(&file)?;
        let mut counters = CounterReader::default();
        let (name_column, value_column) =
            (file.require("Counter_Name")?, file.require("Counter_Value")?);
        let shape_columns =
            ["Grid_Size", "Workgroup_Size", "LDS_Per_Workgroup"].map(|t| file.column(t));
        let per_row: Vec<(usize, usize)> =
            (0..).zip(wanted).filter_map(|(slot, c)| Some((slot, file.column(&c.name)?))).collect();
        let mut slots: HashMap<Vec<u8>, Vec<usize>> = HashMap::default();
        for (slot, column) in wanted.iter().enumerate() {
            slots.entry(own_name(column).into_bytes()).or_default().push(slot);
        }
        let mut seen: Vec<bool> = wanted.iter().map(|c| file.column(&c.name).is_some()).collect();
        let mut groups: HashMap<(u64, usize, [u64; 3]), Group> = HashMap::default();
        while let Some(row) = file.next_row()? {
            let dispatch = dispatches.read(row, &mut self.kernels)?;
            let [grid, workgroup, lds] =
                shape_columns.map(|c| c.map_or(Ok(None), |c| row.count(c)));
            let shape = [grid?, workgroup?, lds?].map(|size| size.unwrap_or(0.0) as u64);
            let key = (dispatch.id, dispatch.kernel, shape);
            let new =
                || Group { dispatch, durations: Vec::new(), values: vec![f64::NAN; wanted.len()] };
            let group = groups.entry(key).or_insert_with(new);
            if group.durations.is_empty() {
                for &(slot, position) in &per_row {
                    group.values[slot] = counters.read(row, position)?;
                }
            }
            group.durations.push(dispatch.duration);
            for &slot in slots.get(row.bytes(name_column)).into_iter().flatten() {
                group.values[slot] = counters.read(row, value_column)?;
                seen[slot] = true;
            }
        }
        dispatches.finish(file.path())?;
        self.warnings.extend(counters.rounded);
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|&((id, kernel, shape), _)| (id, &self.kernels[kernel], shape));
        self.add_groups(groups.into_iter().map(|(_, group)| group).collect(), wanted, &seen);
        Ok(())
    }

    /// Renumbers dispatches and devices from 0. A dispatch starts at 0 and lasts the median time.
    fn add_groups(&mut self, groups: Vec<Group>, wanted: &[ColumnName], seen: &[bool]) {
        let gpus: BTreeSet<u64> = groups.iter().map(|group| group.dispatch.gpu).collect();
        self.dispatches.extend((0..).zip(&groups).map(|(id, group)| Dispatch {
            id,
            gpu: gpus.range(..group.dispatch.gpu).count() as u64,
            duration: quantile(&group.durations, 0.5),
            ..group.dispatch
        }));
        for (slot, column) in wanted.iter().enumerate() {
            self.columns[slot] = match column.name.as_str() {
                DURATION | "End_Timestamp" => {
                    Some(self.dispatches.iter().map(|d| d.duration).collect())
                }
                "Start_Timestamp" => Some(vec![0.0; groups.len()]),
                _ => seen[slot].then(|| groups.iter().map(|group| group.values[slot]).collect()),
            };
        }
        let rows = || groups.iter().map(|group| group.durations.len());
        if let (Some(fewest), Some(most)) = (rows().min(), rows().max())
            && fewest < most
        {
            self.warnings.push(format!(
                "{COUNTERS_FILE} has {most} counters for some dispatches but only {fewest} for \
                 others; it is cut off, or the passes did not launch the same kernels"
            ));
        }
    }
}
