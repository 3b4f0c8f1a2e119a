//! Metrics: formulas over a workload's counters, arranged in numbered panels and tables.
//!
//! Panels 0, 1, 2, 4 and 21 are built in. The others are read from the YAML files of AMD's
//! `rocprof-compute`.
//!
//! ```
//! use rocsys_compute::counters::plan_passes;
//! use rocsys_compute::metrics::Panels;
//!
//! let needs = Panels::built_in("gfx942")?.needs(&["4.1.9".parse()?], 128)?;
//! assert!(needs.counters.contains("TCC_EA0_RDREQ_sum"));
//! assert_eq!(plan_passes(&needs, None)?.len(), 2);
//! # Ok::<(), rocsys_compute::Error>(())
//! ```

pub(crate) mod architecture;
mod built_in;
pub(crate) mod evaluate;
pub(crate) mod formula;
pub(crate) mod panel;
mod panel_file;
pub(crate) mod program;

pub use formula::NormalUnit;
pub use panel::{BlockId, ListedMetric, Panels};
