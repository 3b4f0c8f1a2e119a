//! `rocsys-avail`: what this machine can capture.

mod hw_counters;

use std::process::ExitCode;

use clap::Parser;

/// List what this machine can capture
#[derive(Parser)]
#[command(name = "rocsys-avail", version)]
#[command(after_help = "Example:\n  rocsys-avail --hw-counters --model MI300X --counter TCC_HIT")]
struct Args {
    /// List GPU hardware counters, with their dimensions and instance counts
    #[arg(short = 'H', long, required = true)]
    hw_counters: bool,
    #[command(flatten)]
    counters: hw_counters::Args,
}

fn main() -> ExitCode {
    let Err(error) = hw_counters::run(&Args::parse().counters) else { return ExitCode::SUCCESS };
    eprintln!("rocsys-avail: {error:#}");
    ExitCode::FAILURE
}
