//! What to analyse, and how.

use std::path::PathBuf;

use crate::metrics::{BlockId, NormalUnit};

/// A workload directory, and which of its dispatches to analyse. An empty filter keeps all.
#[derive(Debug)]
pub struct Input {
    /// The directory that `profile` wrote.
    pub path: PathBuf,
    /// Values of `Dispatch_ID`.
    pub dispatches: Vec<u64>,
    /// Rows of table 0.1, from 0.
    pub kernels: Vec<u64>,
    /// Values of `GPU_ID`.
    pub gpus: Vec<u64>,
}

/// A unit in which times are given.
#[derive(Debug, Clone, Copy)]
pub struct TimeUnit {
    pub symbol: &'static str,
    pub(super) ns: f64,
}

impl TimeUnit {
    pub const ALL: [Self; 4] = [
        Self { symbol: "ns", ns: 1.0 },
        Self { symbol: "us", ns: 1e3 },
        Self { symbol: "ms", ns: 1e6 },
        Self { symbol: "s", ns: 1e9 },
    ];
}

/// What to compute.
#[derive(Debug)]
pub struct Options {
    /// The panels, tables and metrics. An empty list means those that were profiled.
    pub blocks: Vec<BlockId>,
    /// What counts are divided by.
    pub normal_unit: NormalUnit,
    pub time_unit: TimeUnit,
    /// Names and values that replace those of `sysinfo.csv`.
    pub corrections: Vec<(String, String)>,
    /// See [`crate::metrics::Panels::load`].
    pub config_dir: Option<PathBuf>,
    /// For how many of the longest kernels the text report gives their own roofline tables.
    pub roofline_kernels: usize,
    /// Show the profiled command as it was stored, though it may hold secrets.
    pub shows_secrets: bool,
    /// Work out the roofline even if `blocks` leaves out panel 4.
    pub force_roofline: bool,
}
