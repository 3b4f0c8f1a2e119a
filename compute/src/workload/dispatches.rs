//! Reads the dispatches and the needed counters from `pmc_perf.csv` and the level passes' files.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Workload;
use super::format::{CEILINGS, COUNTERS, SYSTEM};
use super::rows::{KEY_COLUMN, own_name};
use crate::input::CsvFile;
use crate::metrics::formula::ColumnName;
use crate::{Error, Result};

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
    pub(crate) fn read(&self, wanted: &[ColumnName]) -> Result<Recorded> {
        let file = CsvFile::open(&self.directory.join(COUNTERS), KEY_COLUMN)?;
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
        let files = [COUNTERS, SYSTEM, CEILINGS].map(|f| self.directory.join(f));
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
