//! The kernel of each dispatch, from the `kernel_trace.csv` of `rocprofv3`.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::Result;
use crate::input::CsvFile;

#[derive(Debug, Default)]
pub(crate) struct KernelTrace {
    names: HashMap<u64, Arc<str>>,
    /// From the first start to the last end. Approximate, so rounded timestamps do no harm.
    pub(super) span: Option<RangeInclusive<f64>>,
}

impl KernelTrace {
    /// The trace that `rocprofv3` wrote beside this sample file, if it is there.
    pub(crate) fn beside(samples: &Path) -> Option<PathBuf> {
        let (prefix, _) = samples.file_name()?.to_str()?.rsplit_once("pc_sampling_")?;
        let names = ["csv", "csv.gz"].map(|ending| format!("{prefix}kernel_trace.{ending}"));
        names.iter().map(|name| samples.with_file_name(name)).find(|path| path.is_file())
    }

    /// A trace of these dispatches and their kernels.
    pub(super) fn of<'a>(dispatches: impl Iterator<Item = (u64, &'a str)>) -> Self {
        let mut distinct: HashMap<&str, Arc<str>> = HashMap::default();
        let shared = |(id, name)| (id, distinct.entry(name).or_insert_with(|| name.into()).clone());
        Self { names: dispatches.map(shared).collect(), span: None }
    }

    /// The trace at `path`, or an empty one.
    pub(crate) fn read_if_any(path: Option<&Path>) -> Result<Self> {
        path.map_or_else(|| Ok(Self::default()), Self::read)
    }

    fn read(path: &Path) -> Result<Self> {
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
    pub(super) fn kernel(&self, dispatch: u64) -> Option<&str> {
        self.names.get(&dispatch).map(|name| &**name).filter(|name| !name.is_empty())
    }
}
