//! Drains traced processes into a recording.
//!
//! Processes announce themselves on a [`Channel`]. One loop, [`collect`], then copies records out
//! of their rings, puts them in order and on one clock, and passes them to a recorder.
//!
//! This is the inside of the commands, and no interface for other programs.

mod channel;
mod clock;
mod collect;
mod constructs;
pub mod control;
mod drain_threads;
mod filter;
mod heap;
mod hip_layouts;
mod launcher;
mod memory;
mod observers;
mod options;
mod out_of_reach;
mod polling;
mod process;
mod python;
mod ring;
mod sampling;
mod snapshots;
mod survivors;
mod untraced;

pub use channel::Channel;
pub use clock::{boot_time, is_tsc_reliable};
pub use collect::collect;
pub use filter::{Filter, NameFilter, TypeRule};
pub use launcher::{Control, Controller, Ready, control_pair};
pub use options::Options;
pub use polling::{
    CPU_EVENTS, CpuEvent, GpuMetric, GpuReport, PollingPlan, check_amd_gpus, check_nvidia_gpus,
};
pub use rocsys_system::Ids;
pub use sampling::{
    ClockPlan, PerfAccess, PerfUnavailable, SamplingBackend, SamplingPlan, check_perf,
};
pub use snapshots::{Finished, SnapshotOptions};
pub use untraced::Untraced;
