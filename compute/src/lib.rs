//! Two libraries for AMD GPUs, neither of which needs ROCm to build.
//!
//! - [`counters`]: hardware counters, their instances, derived values and collection passes.
//! - [`pc_sampling`]: raw PC samples to records, for many threads and devices at once.
//!
//! Only these, with [`Error`] and [`Result`], keep working in later releases. The modules that are
//! hidden from the documentation are the inside of the rocsys commands, and change with them.
#![warn(missing_docs)]

pub mod counters;
pub mod pc_sampling;

#[doc(hidden)]
pub mod analysis;
#[doc(hidden)]
pub mod hotspots;
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod profile;

mod error;
mod input;
mod roofline;
mod scanner;
mod workload;
mod yaml;

pub use error::{Error, Result};
