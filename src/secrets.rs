//! Whether secrets are recorded, for the commands that read no other setting.

use anyhow::Result;
use rocsys_settings::{Settings, table::RECORD_SECRETS};
use rocsys_trace_schema::redaction;
use std::{ffi::OsString, path::Path};

/// Whether the environment or a config file turns `RECORD_SECRETS` on.
pub fn are_recorded() -> Result<bool> {
    Ok(Settings::load(Settings::default(), Settings::default())?[RECORD_SECRETS])
}

/// What may be stored of a command that runs in the current directory.
pub fn recorded_command(command: &[OsString]) -> Result<Vec<String>> {
    let words: Vec<String> = command.iter().map(|word| word.to_string_lossy().into()).collect();
    Ok(if are_recorded()? { words } else { redaction::command(&words, Path::new(".")) })
}
