//! What every CSV layout reads from a row: which dispatch it is about, and its counters.

use std::path::Path;

use super::format::{ACCUMULATOR, ACCUMULATOR_SUFFIX};
use super::timestamps::Timestamps;
use super::{Dispatch, Recorded};
use crate::Result;
use crate::input::{CsvFile, Row, plain_digits};
use crate::metrics::formula::ColumnName;

const KEY_COLUMN: &str = "Kernel_Name";
pub(super) const SHAPE_COLUMNS: [&str; 3] = ["Grid_Size", "Workgroup_Size", "LDS_Per_Workgroup"];

/// The titles of Omniperf 1.x and of `rocprofv3`, and the ones that formulas use.
const OTHER_TITLES: [(&str, &str); 16] = [
    ("Index", "Dispatch_ID"),
    ("KernelName", KEY_COLUMN),
    ("gpu-id", "GPU_ID"),
    ("grd", "Grid_Size"),
    ("wgr", "Workgroup_Size"),
    ("lds", "LDS_Per_Workgroup"),
    ("scr", "Scratch_Per_Workitem"),
    ("vgpr", "Arch_VGPR"),
    ("BeginNs", "Start_Timestamp"),
    ("EndNs", "End_Timestamp"),
    ("Agent_Id", "GPU_ID"),
    ("LDS_Block_Size", "LDS_Per_Workgroup"),
    ("Scratch_Size", "Scratch_Per_Workitem"),
    ("VGPR_Count", "Arch_VGPR"),
    ("Accum_VGPR_Count", "Accum_VGPR"),
    ("SGPR_Count", "SGPR"),
];

/// Opens a file that has rows about dispatches.
pub(super) fn open(path: &Path) -> Result<CsvFile> {
    CsvFile::open_renamed(path, KEY_COLUMN, &OTHER_TITLES)
}

/// Reads from each row which dispatch it is about.
pub(super) struct DispatchReader {
    id: usize,
    kernel: usize,
    gpu: Option<usize>,
    shape: [Option<usize>; 3],
    /// The passes of `rocprof` 1 have none.
    timestamps: Option<Timestamps>,
}

impl DispatchReader {
    pub(super) fn new(file: &CsvFile) -> Result<Self> {
        let has_times = file.column("Start_Timestamp").or(file.column("End_Timestamp")).is_some();
        Ok(Self {
            id: file.require("Dispatch_ID")?,
            kernel: file.require(KEY_COLUMN)?,
            gpu: file.column("GPU_ID"),
            shape: SHAPE_COLUMNS.map(|title| file.column(title)),
            timestamps: has_times.then(|| Timestamps::of(file)).transpose()?,
        })
    }

    /// The columns that it reads. Rows that agree in them are about the same launch.
    pub(super) fn columns(&self) -> impl Iterator<Item = usize> {
        let optional = self.shape.into_iter().chain([self.gpu]).flatten();
        [self.id, self.kernel]
            .into_iter()
            .chain(self.timestamps.iter().flat_map(|times| times.columns))
            .chain(optional)
    }

    pub(super) fn read(&mut self, row: Row, recorded: &mut Recorded) -> Result<Dispatch> {
        let gpu = |column| {
            let agent = row.bytes(column).strip_prefix(b"Agent ").and_then(plain_digits);
            agent.map_or_else(|| row.integer(column), Ok)
        };
        Ok(Dispatch {
            id: row.integer(self.id)?,
            kernel: recorded.kernel(row.bytes(self.kernel)),
            gpu: self.gpu.map_or(Ok(0), gpu)?,
            duration: self.timestamps.as_mut().map_or(Ok(f64::NAN), |times| times.duration(row))?,
            shape: self.shape.map(|column| size(row, column)),
        })
    }

    pub(super) fn finish(self, path: &Path, recorded: &Recorded) -> Result<()> {
        let timestamps = self.timestamps.filter(|_| !recorded.dispatches.is_empty());
        timestamps.map_or(Ok(()), |times| times.check(path))
    }
}

/// Reads a size that is used only to tell launches apart. A cell that is not a number gives 0.
pub(super) fn size(row: Row, column: Option<usize>) -> u64 {
    let read =
        |column| plain_digits(row.bytes(column)).or_else(|| Some(row.number(column).ok()?? as u64));
    column.and_then(read).unwrap_or(0)
}

/// Reads counters, and notices the first that a spreadsheet has shortened.
#[derive(Default)]
pub(super) struct CounterReader {
    /// A warning about the first cell that was rounded.
    pub rounded: Option<String>,
}

impl CounterReader {
    pub(super) fn read(&mut self, row: Row, column: usize) -> Result<f64> {
        let text = row.bytes(column);
        if let Some(value) = plain_digits(text) {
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

/// The names that a column may have in a pass which accumulates `level`, the usual one first.
pub(super) fn names_of(column: &ColumnName, level: Option<&str>) -> Vec<String> {
    let (usual, other) = match column.level.as_deref() {
        // Older tools have one name for every accumulator, which only the file's name explains.
        Some(own) if column.name == ACCUMULATOR => {
            (format!("{own}{ACCUMULATOR_SUFFIX}"), (level == Some(own)).then(|| ACCUMULATOR.into()))
        }
        // A formula that does not say whose accumulator it means gets none.
        None if column.name == ACCUMULATOR && level.is_some() => return Vec::new(),
        _ => (column.name.clone(), other_name(&column.name)),
    };
    [usual].into_iter().chain(other).collect()
}

/// What other releases store in place of a counter.
fn other_name(counter: &str) -> Option<String> {
    match counter {
        // rocsys 0.1.0 has only this one, which also counts traffic between the cache's halves.
        "L2_Requested_Bytes" => Some("lts__t_bytes.sum".into()),
        // On gfx1250, the total over the dies has this name.
        "GRBM_GUI_ACTIVE" => Some("GRBM_GUI_ACTIVE_sum".into()),
        // Some releases number the one memory interface of gfx908.
        _ => counter.strip_prefix("TCC_EA_").map(|rest| format!("TCC_EA0_{rest}")),
    }
}
