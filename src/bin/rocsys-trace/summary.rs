//! `rocsys-trace summary`.

use anyhow::Result;
use std::{io::Write, path::PathBuf, process::ExitCode};

/// Say how much a run holds
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rocsys-trace summary rocsys-app-output")]
pub struct Arguments {
    /// An output directory or a recording
    run: PathBuf,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    for recording in rocsys::runs::open(&arguments.run)? {
        writeln!(std::io::stdout(), "{} events", recording.run().trust.events_recorded)?;
    }
    Ok(ExitCode::SUCCESS)
}
