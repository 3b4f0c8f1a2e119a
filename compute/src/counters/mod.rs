//! AMD GPU hardware counters: their definitions, instances, derived values and collection passes.
//!
//! A counter exists once per die, shader engine or cache channel, and an [`InstanceId`] names one
//! such instance. [`Definitions`] reads `counter_defs.yaml`; together with a [`Device`] it gives a
//! [`CounterSet`], which knows every counter's dimensions and evaluates derived counters.
//! [`plan_passes`] spreads counters over as many runs as the hardware's slots make necessary.
//!
//! ```no_run
//! use rocsys_compute::counters::{CounterSet, Definitions, Device, Needs, plan_passes};
//!
//! # fn main() -> rocsys_compute::Result<()> {
//! let definitions = Definitions::load(&Definitions::installed_path()?)?;
//! let counters = CounterSet::new(&definitions, &Device::model("MI300X")?)?;
//! assert_eq!(counters.by_name("TCC_HIT")?.instance_count(), 128);
//!
//! let readings = counters.by_name("TCC_HIT")?.records(&[2.0; 128])?;
//! assert_eq!(counters.evaluate("TCC_HIT_sum", &readings)?[0].value, 256.0);
//!
//! for pass in plan_passes(&Needs::new(["FETCH_SIZE", "WRITE_SIZE"]), Some(&counters))? {
//!     println!("{}: {:?}", pass.name, pass.counters);
//! }
//! # Ok(())
//! # }
//! ```

mod definitions;
mod device;
mod expression;
mod instance;
mod plan;
mod set;

pub(crate) use definitions::Schema;
pub use definitions::{Definition, Definitions, Source};
pub use device::{Device, Extent};
pub use expression::Expression;
pub use instance::{CounterId, Dimension, InstanceId, Record};
pub use plan::{Needs, Pass, plan_passes};
pub use set::{Counter, CounterSet};

/// Why a query about counters failed. Faults in files are reported as [`crate::Error`] instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CounterError {
    /// A number does not fit its field of an instance id.
    #[error("{value} is too large for {field}, which holds at most {max}")]
    #[non_exhaustive]
    OutOfRange {
        /// The dimension's name, or "a counter id".
        field: &'static str,
        /// What was given.
        value: u64,
        /// The largest value that fits.
        max: u64,
    },
    /// The device has no counter of this name or id.
    #[error("counter not found: {0}")]
    NotFound(String),
    /// A reading does not have one value for each instance.
    #[error("{counter} has {instances} instances, not {values}")]
    #[non_exhaustive]
    WrongValueCount {
        /// The counter's name.
        counter: String,
        /// How many values it takes.
        instances: u64,
        /// How many were given.
        values: usize,
    },
    /// The readings lack this hardware counter, which the value depends on.
    #[error("{0} was not read")]
    NotRead(String),
    /// One run cannot collect so many counters of one block.
    #[error("exceeds hardware limit: {needed} counters of block {block}, which has {slots} slots")]
    #[non_exhaustive]
    ExceedsHardwareLimit {
        /// The block's name, such as `SQ`.
        block: String,
        /// The distinct hardware counters asked for.
        needed: usize,
        /// The counters that the block collects at once.
        slots: usize,
    },
    /// An expression is malformed, or its operands do not go together.
    #[error("{0}")]
    Expression(String),
}

impl From<CounterError> for crate::Error {
    fn from(error: CounterError) -> Self {
        Self::new(error)
    }
}
