//! What the rocsys commands share: flags, launching a program and writing its outputs.
//!
//! This is the inside of the commands, and no interface for other programs.

pub mod config_json;
mod epilogue;
pub mod export;
pub mod flags;
pub mod frida;
pub mod imports;
pub mod launch;
pub mod manuals;
pub mod messages;
mod origin;
pub mod output_file;
pub mod output_names;
pub mod output_options;
pub mod outputs;
pub mod process;
mod ranks;
pub mod run_command;
pub mod runs;
pub mod secrets;
pub mod session;
pub mod shared_work;
pub mod signals;
pub mod stored_settings;
pub mod terminal;
pub mod unpack;
