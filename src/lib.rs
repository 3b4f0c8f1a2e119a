//! What the rocsys commands share: settings, launching a program and writing its outputs.

pub mod runs;
pub mod terminal;
