//! Adds probes to the memory of a running process, with no file changed.
//!
//! 1. [`Process::open`] checks that the process can be traced, and [`Process::modules`] lists its
//!    files. The caller chooses functions in them, as a [`Plan`] for each module.
//! 2. [`Frida::enter`] holds the main thread at a safe point, while Frida starts its own thread in
//!    the process. That thread loads the runtime.
//! 3. [`Plan::place`] loads probed copies of the functions near their module.
//! 4. [`activate`] stops all threads with ptrace, and redirects the originals to the copies.
//! 5. [`deactivate`] puts the original bytes back, and [`Frida::leave`] unloads Frida.
//!
//! A program that uses this crate must start with the check in [`guard`].
//!
//! This is the inside of the commands, and no interface for other programs.

mod copies;
mod frida;
pub mod guard;
mod maps;
mod parking;
mod patching;
mod process;
mod ptrace;
mod safe_points;
pub mod yama;

pub use copies::{Activation, Placed, Plan, activate, deactivate};
pub use frida::Frida;
pub use process::Process;
