//! `rocsys-compute`: kernel counters, the roofline and PC samples.

mod analyze;
mod filters;
mod pc_samples;
mod profile;

use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, Parser};

/// Collect and analyse the hardware counters of GPU kernels, their roofline and PC samples
#[derive(Parser)]
#[command(name = "rocsys-compute", version, arg = rocsys::manuals::generate_flag())]
#[command(after_help = "Examples:
  rocsys-compute profile -n gemm -- ./app
  rocsys-compute analyze -p workloads/gemm/MI300X -b 2 4
  rocsys-compute pc-samples out_pc_sampling_host_trap.csv")]
enum Command {
    Profile(Box<profile::Args>),
    Analyze(Box<analyze::Args>),
    PcSamples(pc_samples::Args),
}

fn main() -> ExitCode {
    rocsys::manuals::answer_generate(Command::command);
    let outcome = match Command::parse() {
        Command::Profile(args) => profile::run(*args),
        Command::Analyze(args) => analyze::run(*args),
        Command::PcSamples(args) => pc_samples::run(args),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    rocsys::messages::error(&error);
    ExitCode::FAILURE
}

/// Reads a flag whose value is one of these words.
fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(|(word, _)| word)).map(move |typed| {
        choices.iter().find(|(word, _)| *word == typed).expect("clap has checked the word").1
    })
}
