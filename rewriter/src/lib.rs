//! Adds function and loop probes to x86-64 ELF modules.
//!
//! This is the inside of `rocsys-instrument`, and no interface for other programs. What lasts from
//! release to release is the files that it writes: see `relocate/probe.rs`.
//!
//! Each selected function is copied, with its cold parts, and the copy gets inline probes and its
//! own unwind and exception tables. No return address is ever changed, so exceptions, thread
//! cancellation and debuggers keep working. The steps are separate:
//!
//! 1. [`Input::open`] and [`Module::new`] find the functions.
//! 2. [`Module::select`] decides about each one.
//! 3. [`Module::write_elf`] builds the copies and writes a new file, or
//!    [`Module::copy_for_process`] builds them for a running process.
#![forbid(unsafe_code)]

mod address_index;
mod analysis;
mod error;
mod function;
mod image;
mod live;
mod module;
mod names;
mod output;
mod relocate;
mod reports;
mod select;
mod unwind;

pub use error::{Error, Hazard};
pub use function::{Function, Linkage, LoopSite, Visibility};
pub use live::{LiveCopies, Patch};
pub use module::{Input, Module, code_size, exports_symbol, needed_libraries};
pub use names::Labels;
pub use output::{Origin, OutputOptions, stored_settings};
pub use relocate::{PROBE_SYMBOLS, RelocateOptions};
pub use reports::Report;
pub use select::{
    Decision, Filters, Selection, Skipped, Taken, Thresholds, is_excluded_library, is_gpu_library,
};
