//! Kernel counters, metrics, the roofline and PC samples.

mod error;
pub mod input;
pub mod pc_sampling;
pub mod table;

pub use error::{Error, Result};
