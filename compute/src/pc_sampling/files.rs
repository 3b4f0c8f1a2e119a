//! The tables that accompany samples: code objects and kernel names in, records out.

use std::io::{self, Write};
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::code_objects::CodeObject;
use super::hardware::Method;
use super::record::Record;
use crate::Result;
use crate::input::{CsvFile, Row};

/// The folder of a workload that holds its sample files.
pub(crate) const WORKLOAD_FOLDER: &str = "pc_sampling";

/// A workload's sample files. AMD's tool puts them in the directory itself.
pub(crate) fn workload_sample_files(workload: &Path) -> Vec<PathBuf> {
    let folders = [workload.into(), workload.join(WORKLOAD_FOLDER)];
    let entries = folders.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
    let endings = ["pc_sampling_host_trap.csv", "pc_sampling_stochastic.csv"];
    let is_samples =
        |path: &PathBuf| endings.iter().any(|end| path.to_string_lossy().ends_with(end));
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_samples).collect();
    files.sort();
    files
}

/// Reads a CSV file with the columns `id`, `base` and `size`, in decimal or `0x` hexadecimal.
pub fn read_code_objects(path: &Path) -> Result<Vec<CodeObject>> {
    let mut file = CsvFile::open(path, "base")?;
    let (id, base, size) = (file.require("id")?, file.require("base")?, file.require("size")?);
    let mut objects = Vec::new();
    while let Some(row) = file.next_row()? {
        let cell = |column| address(row, column);
        objects.push(CodeObject { id: cell(id)?, base: cell(base)?, size: cell(size)? });
    }
    Ok(objects)
}

fn address(row: Row<'_>, column: usize) -> Result<u64> {
    match row.text(column).to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16)
            .map_err(|_| row.cell_error(column, "which is not a 64-bit hexadecimal number")),
        None => row.integer(column),
    }
}

/// The kernel of each dispatch, from the `kernel_trace.csv` of `rocprofv3`.
#[derive(Debug, Default)]
pub struct KernelTrace {
    names: HashMap<u64, Arc<str>>,
    /// From the first start to the last end. Approximate, so rounded timestamps do no harm.
    pub(super) span: Option<RangeInclusive<f64>>,
}

impl KernelTrace {
    /// The trace that `rocprofv3` wrote beside this sample file, if it is there.
    pub fn beside(samples: &Path) -> Option<PathBuf> {
        let (prefix, _) = samples.file_name()?.to_str()?.rsplit_once("pc_sampling_")?;
        Some(samples.with_file_name(format!("{prefix}kernel_trace.csv"))).filter(|p| p.is_file())
    }

    /// Reads a trace.
    pub fn read(path: &Path) -> Result<Self> {
        let mut file = CsvFile::open(path, "Kernel_Name")?;
        let (dispatch, kernel) = (file.require("Dispatch_Id")?, file.require("Kernel_Name")?);
        let times = file.column("Start_Timestamp").zip(file.column("End_Timestamp"));
        let mut trace = Self::default();
        let mut distinct: HashSet<Arc<str>> = HashSet::default();
        while let Some(row) = file.next_row()? {
            let text = row.text(kernel);
            let name = distinct.get(&*text).cloned().unwrap_or_else(|| text.into());
            distinct.insert(name.clone());
            let earlier = trace.names.insert(row.integer(dispatch)?, name.clone());
            if earlier.is_some_and(|earlier| earlier != name) {
                let problem =
                    "which an earlier row gives to another kernel; use one process's trace";
                return Err(row.cell_error(dispatch, problem));
            }
            if let Some((start, end)) = times
                && let (Ok(Some(start)), Ok(Some(end))) = (row.number(start), row.number(end))
            {
                let known = trace.span.take().unwrap_or(start..=end);
                trace.span = Some(known.start().min(start)..=known.end().max(end));
            }
        }
        Ok(trace)
    }

    /// The name of the kernel that this dispatch ran.
    pub fn kernel(&self, dispatch: u64) -> Option<&str> {
        self.names.get(&dispatch).map(|name| &**name)
    }
}

const COLUMNS: &str = "valid,code_object_id,code_object_offset,dispatch_id,correlation_internal,\
    correlation_external,exec_mask,timestamp,workgroup_x,workgroup_y,workgroup_z,wave_in_group,\
    hw_id_packed";
const STOCHASTIC_COLUMNS: &str = ",wave_issued,inst_type,wave_count,snapshot_packed";

/// Writes records as CSV, in decimal. An invalid sample is a row with `valid` 0 and nothing else.
#[derive(Debug)]
pub struct RecordWriter<W, R> {
    out: W,
    text: Vec<u8>,
    invalid_row: String,
    record: PhantomData<R>,
}

impl<W: Write, R: Record> RecordWriter<W, R> {
    /// Writes the header.
    pub fn new(mut out: W) -> io::Result<Self> {
        let more = if R::METHOD == Method::Stochastic { STOCHASTIC_COLUMNS } else { "" };
        let header = format!("{COLUMNS}{more}\n");
        out.write_all(header.as_bytes())?;
        let invalid_row = format!("0{}\n", ",".repeat(header.matches(',').count()));
        Ok(Self { out, text: Vec::new(), invalid_row, record: PhantomData })
    }

    /// Writes a row for each record, in one call of the underlying writer.
    pub fn write(&mut self, records: &[R]) -> io::Result<()> {
        self.text.clear();
        for record in records {
            let Some(sample) = record.sample() else {
                self.text.extend_from_slice(self.invalid_row.as_bytes());
                continue;
            };
            let (at, ids) = (sample.location, sample.dispatch);
            self.text.push(b'1');
            self.cells([at.code_object, at.offset, ids.id, ids.internal, ids.external]);
            self.cells([sample.exec_mask, sample.timestamp]);
            self.cells(sample.workgroup.map(u64::from));
            self.cells([sample.wave_in_group.into(), sample.hw_id]);
            if let Some(state) = record.wave_state() {
                self.cells([state.issued.into(), state.instruction_type as u64]);
                self.cells([state.wave_count.into(), state.snapshot.into()]);
            }
            self.text.push(b'\n');
        }
        self.out.write_all(&self.text)
    }

    fn cells<const N: usize>(&mut self, values: [u64; N]) {
        for value in values {
            self.text.push(b',');
            self.text.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
        }
    }
}
