//! The files by which `profile` and the injected library talk. Both come from one build, so there
//! is no version. Cells are separated by tabs.

/// Names the directory that holds all these files.
pub(super) const DIRECTORY_VARIABLE: &str = "CUDA_INJECTION_ROCSYS_DIRECTORY";

/// Paths to load, one a line, CUPTI's last.
pub(super) const LIBRARIES_FILE: &str = "libraries";
/// The counters to choose from, one a line, the most wanted first; empty to time kernels instead.
pub(super) const COUNTERS_FILE: &str = "counters";
/// The launches to count: a kernel's symbol, then launch numbers from 1.
pub(super) const LAUNCHES_FILE: &str = "launches";
/// Follows the process id in a report's name. A report's lines start with one of the words below.
pub(super) const REPORT_SUFFIX: &str = ".report";

/// Symbol, device, threads in the grid, then for the rest: launch order, graph (0 for none),
/// threads in a block, shared bytes, local bytes, registers, start, end.
pub(super) const TIMED: &str = "timed";
/// The counters that fit this run.
pub(super) const CHOSEN: &str = "chosen";
/// A counter that the GPU cannot read in any run.
pub(super) const UNAVAILABLE: &str = "unavailable";
/// Symbol, device, threads in the grid, then the values of the chosen counters.
pub(super) const COUNTED: &str = "counted";
/// A message for the user.
pub(super) const FAILURE: &str = "failure";
/// Every timed kernel has been reported.
pub(super) const COMPLETE: &str = "complete";
