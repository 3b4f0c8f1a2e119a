//! What the other crates need to know of the machine and of the files on it.
//!
//! This is the inside of the commands, and no interface for other programs.

pub mod cuda;
pub mod debug_info;
mod demangle;
pub mod files;
mod ids;
pub mod kfd;
pub mod procfs;
pub mod programs;
pub mod rocm;
pub mod text;

pub use demangle::demangle;
pub use ids::{Ids, NotAnId};
