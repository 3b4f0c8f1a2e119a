//! Metrics: formulas over a workload's counters, arranged in numbered panels and tables.
//!
//! Panels 0, 1, 2, 4 and 21 are built in. The others are read from the YAML files of AMD's
//! `rocprof-compute`.

pub(crate) mod architecture;
mod block_id;
mod built_in;
pub(crate) mod evaluate;
pub(crate) mod formula;
pub(crate) mod nvidia;
pub(crate) mod panel;
mod panel_file;
pub(crate) mod program;

pub use block_id::BlockId;
pub use formula::NormalUnit;
pub use panel::Panels;
