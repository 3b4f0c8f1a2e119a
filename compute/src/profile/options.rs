//! What to profile, and how.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::MetricSet;
use crate::metrics::BlockId;
use crate::metrics::panel::PC_SAMPLING_PANEL;
use crate::pc_sampling::Method;
use crate::{Error, Result};

/// The settings of one profile.
#[derive(Debug)]
pub struct Options {
    /// The workload's name.
    pub name: String,
    /// Its directory; by default `workloads/<name>/%gpumodel%`, with the GPU's model filled in.
    pub path: Option<PathBuf>,
    /// Whether an earlier workload in that directory may be replaced.
    pub overwrite: bool,
    /// The application and its arguments.
    pub command: Vec<OsString>,
    /// What the workload may store of them: the same, without secrets.
    pub recorded_command: Vec<String>,
    /// The panels, tables or metrics to collect for; none means all but PC sampling.
    pub blocks: Vec<BlockId>,
    /// Metrics to collect in place of `blocks`.
    pub set: Option<MetricSet>,
    /// Where further panels are defined.
    pub config_dir: Option<PathBuf>,
    /// The launches to keep; none means all.
    pub dispatches: Vec<DispatchRange>,
    /// Regular expressions, one of which a kernel's name must contain; none means all kernels.
    pub kernels: Vec<String>,
    /// Skips the ceilings.
    pub no_roof: bool,
    /// The device whose ceilings are measured; by default every visible one.
    pub device: Option<u32>,
    /// How launches of different passes are matched.
    pub join_type: JoinType,
    /// The form of `pmc_perf.csv`.
    pub layout: Layout,
    /// By default, that of the machine's GPU.
    pub vendor: Option<Vendor>,
    /// For PC samples; by default stochastic, where the GPU can.
    pub sampling_method: Option<Method>,
    /// Microseconds for host trap; cycles, a power of two, for stochastic.
    pub sampling_interval: Option<u64>,
}

impl Options {
    pub(super) fn kernel_pattern(&self) -> Option<String> {
        (!self.kernels.is_empty()).then(|| self.kernels.join("|"))
    }

    pub(super) fn wants_pc_samples(&self) -> bool {
        self.blocks.iter().any(|block| block.panel() == PC_SAMPLING_PANEL)
    }
}

/// Who made the GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    /// Profiled through `rocprofv3`.
    Amd,
    /// Profiled through CUPTI.
    Nvidia,
}

/// What must be equal for launches of different passes to be the same launch, beside how many such
/// launches came before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinType {
    /// The kernel's name and the grid's size.
    Grid,
    /// Only the name.
    Kernel,
}

/// The form of `pmc_perf.csv`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// A row for each launch.
    Wide,
    /// A row for each launch and counter.
    Long,
}

/// Launches of a kernel, counted from 1, both ends included: `7`, `2-1001` or `2:1001`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DispatchRange {
    first: u64,
    last: u64,
}

impl DispatchRange {
    pub(super) fn contains(self, launch: u64) -> bool {
        (self.first..=self.last).contains(&launch)
    }
}

impl FromStr for DispatchRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
        let problem = match (first.trim().parse(), last.trim().parse()) {
            (Ok(0), Ok(_)) => "launches are counted from 1 for each kernel",
            (Ok(first), Ok(last)) if first <= last => return Ok(Self { first, last }),
            (Ok(_), Ok(_)) => "the range ends before it starts",
            _ => {
                "expected a launch such as 7, or a range such as 2-1001; a directory takes --output-directory"
            }
        };
        Err(Error::new(problem))
    }
}

impl fmt::Display for DispatchRange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.first == self.last {
            true => write!(out, "{}", self.first),
            false => write!(out, "{}-{}", self.first, self.last),
        }
    }
}
