//! Kernel counters, metrics, the roofline and PC samples.

pub mod analysis;
pub mod counters;
mod error;
pub mod input;
pub mod metrics;
pub mod pc_sampling;
pub mod profile;
mod rocm;
mod roofline;
mod scanner;
pub mod table;
mod workload;
mod yaml;

pub use error::{Error, Result};
