//! `rocsys-compute`: kernel counters, the roofline and PC samples.

mod pc_samples;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

/// Kernel counters, the roofline and PC samples
#[derive(Parser)]
#[command(name = "rocsys-compute", version)]
#[command(after_help = "Example:\n  rocsys-compute pc-samples out_pc_sampling_host_trap.csv")]
enum Command {
    PcSamples(pc_samples::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::PcSamples(args) => pc_samples::run(args),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let _ = writeln!(std::io::stderr(), "rocsys-compute: {error:#}");
    ExitCode::FAILURE
}
