//! What the other crates need to know of the machine and of the files on it.
//!
//! This is the inside of the commands, and no interface for other programs.

pub mod debug_info;
mod demangle;

pub use demangle::demangle;
