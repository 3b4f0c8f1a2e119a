//! Adds function and loop probes to x86-64 ELF modules.
//!
//! Each selected function is copied, with its cold parts, and the copy gets inline probes and its
//! own unwind and exception tables. No return address is ever changed, so exceptions, thread
//! cancellation and debuggers keep working. The steps are separate:
//!
//! 1. [`Input::open`] and [`Module::new`] find the functions.
//! 2. [`Module::select`] decides about each one.
//! 3. [`Module::relocate`] builds the copies for any address, or
//!    [`Module::write_elf`] builds them and writes a new file.
//!    [`Module::copy_for_process`] builds them for a running process.
#![forbid(unsafe_code)]

mod analysis;
mod error;
mod exclusions;
mod image;
mod live;
mod module;
mod names;
mod output;
mod relocate;
mod reports;
mod select;
mod signature;
mod unwind;

pub use error::{Error, Hazard};
pub use exclusions::is_excluded_library;
pub use live::{LiveCopies, Patch};
pub use module::{Function, Input, Linkage, LoopSite, Module, Visibility};
pub use names::Labels;
pub use output::{Origin, OutputOptions, stored_settings};
pub use relocate::{
    MovedFunction, MovedPart, PROBE_SYMBOLS, Region, RelocateOptions, Relocated, TablePatch,
};
pub use reports::Report;
pub use select::{Decision, Filters, Selection, Skipped, Taken, Thresholds};
pub use unwind::write::UnwindTables;
