//! Ranks the instructions that PC samples hit, for `rocsys-compute pc-samples` and table 21.1.

mod counter;
mod json;
mod kernel_trace;
mod ranking;
mod raw;
mod record_writer;
mod report;

use std::path::PathBuf;

pub(crate) use counter::Counter;
pub use counter::Grouping;
pub(crate) use json::{SampleFile, is_json};
pub(crate) use kernel_trace::KernelTrace;
pub use raw::RawBuffer;
pub use report::Report;

use crate::{Error, Result};

/// A file of samples, and how to rank them.
#[derive(Debug)]
pub struct Options {
    pub file: PathBuf,
    /// `None` for a CSV or JSON file of `rocprofv3`.
    pub raw: Option<RawBuffer>,
    /// By default, the one beside `file`.
    pub kernel_trace: Option<PathBuf>,
    pub grouping: Grouping,
    /// How many groups, and rows in each table, to keep.
    pub top: usize,
}

/// Ranks a file's samples. An error after the first sample is returned in [`Report::damage`].
pub fn rank(options: &Options) -> Result<Report> {
    let Options { file, raw, .. } = options;
    let trace = options.kernel_trace.clone().or_else(|| KernelTrace::beside(file));
    let kernels = KernelTrace::read_if_any(trace.as_deref())?;
    let mut counter = Counter::new(options.grouping);
    let outcome = match raw {
        Some(raw) => {
            raw.protect([file.as_path()].into_iter().chain(trace.as_deref()))?;
            raw.count(file, &kernels, &mut counter)
        }
        None => counter.add_file(file, &kernels),
    };
    let report = counter.report(options.top);
    let is_text = file.extension().is_some_and(|end| end == "csv" || end == "json" || end == "gz");
    let may_be_raw = raw.is_none() && !is_text && file.is_file();
    match outcome {
        Ok(()) => Ok(report),
        Err(error) if report.sample_count() > 0 => Ok(Report { damage: Some(error), ..report }),
        Err(error) if may_be_raw => {
            Err(Error::new(format_args!("{error}; for a raw buffer, give --arch and --method")))
        }
        Err(error) => Err(error),
    }
}
