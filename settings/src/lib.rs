//! The settings of the rocsys commands.
//!
//! [`table`] declares each setting once, with its type. [`Settings`] parses a value when it is
//! given, and `settings[SAMPLING_FREQ]` then has that type. Only the commands use this crate: they
//! turn settings into the typed options of the other crates, which know no setting by name.
//!
//! This is the inside of the commands, and no interface for other programs.
#![forbid(unsafe_code)]

pub mod categories;
pub mod choices;
mod config_file;
mod declaration;
mod json;
mod names;
pub mod presets;
pub mod quantities;
mod settings;
pub mod table;
mod upstream;
pub mod value;

pub use declaration::{AnySetting, Setting};
pub use names::{PREFIXES, bare_name, named};
pub use settings::Settings;
pub use upstream::{OLD_PREFIX, why_absent};
pub use value::{Ids, Region, Syntax, expand_home};
