//! Keeps secrets out of files, which get attached to bug reports.
//!
//! No list of what to hide can be complete, so these are lists of what to keep. What they keep is
//! then still left out if it looks like a secret.

mod arguments;
mod suspects;
#[cfg(test)]
mod tests;
mod variables;

pub use arguments::{argument_list, program};
pub use variables::variable;

use crate::{Origin, Run};
use std::path::Path;

/// What stands where something was not recorded.
pub const LEFT_OUT: &str = "(left out)";

/// What may be stored of a command line whose relative paths start at `directory`.
pub fn command(words: &[String], directory: &Path) -> Vec<String> {
    let Some((first, rest)) = words.split_first() else { return Vec::new() };
    [program(first, directory)].into_iter().chain(argument_list(rest, directory)).collect()
}

/// What may be stored of the value of one of our own settings.
pub fn setting(value: &str) -> &str {
    if suspects::holds_secret(value) { LEFT_OUT } else { value }
}

/// Redacts the command line, the environment and the settings of a run.
pub fn redact_origin(origin: &mut Origin) {
    origin.command = command(&origin.command, Path::new("."));
    origin.environment.retain(|name, _| variables::bears_on_performance(name));
    for (name, value) in &mut origin.environment {
        *value = variable(name, value).to_owned();
    }
    for value in origin.settings.values_mut() {
        *value = setting(value).to_owned();
    }
}

/// Redacts a run that was recorded with fewer precautions.
pub fn redact_run(run: &mut Run) {
    redact_origin(&mut run.origin);
    for process in &mut run.processes {
        process.command = command(&process.command, Path::new("."));
    }
}
