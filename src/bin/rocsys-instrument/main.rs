//! `rocsys-instrument`: adds function and loop probes to an executable or a shared library.

mod arguments;
mod cache;
mod files;
mod job;
mod libraries;
mod log;
mod one_step;
mod reports;
mod rewrite;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use rocsys_report::text::printable;

use arguments::Arguments;

fn main() -> ExitCode {
    run(Arguments::from_command_line()).unwrap_or_else(|error| {
        let message = format!("{error:#}");
        let _ = writeln!(std::io::stderr(), "rocsys-instrument: error: {}", printable(&message));
        ExitCode::FAILURE
    })
}

fn run(arguments: Arguments) -> Result<ExitCode> {
    match arguments.output.clone() {
        Some(output) => rewrite::run(arguments, output).map(|()| ExitCode::SUCCESS),
        None => one_step::run(arguments),
    }
}
