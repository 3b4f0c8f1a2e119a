//! `rocsys-avail`: the settings, and what this machine can capture.

mod check;
mod generate;
mod hw_counters;
mod listing;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use rocsys::{messages, output_names};
use rocsys_settings::{Settings, table::OUTPUT_PATH};
use std::{fs, path::PathBuf, process::ExitCode};

const EXAMPLES: &str = "Examples:
  rocsys-avail --check
  rocsys-avail -d -r SAMPLING
  rocsys-avail -G ~/.rocsys.cfg
  rocsys-avail --hw-counters --model MI300X --counter TCC_HIT";

/// List the settings and counters, and check what this machine can capture
#[derive(Parser)]
#[command(name = "rocsys-avail", version, after_help = EXAMPLES, arg = rocsys::manuals::generate_flag())]
struct Args {
    /// Say what this machine can capture, and how to fix what it cannot
    #[arg(long)]
    check: bool,
    /// List the settings with their values in force [default]
    #[arg(short = 'S', long)]
    settings: bool,
    /// List GPU hardware counters, with their dimensions and instance counts
    #[arg(short = 'H', long)]
    hw_counters: bool,
    /// List the metrics of profiles
    #[arg(short = 'C', long)]
    components: bool,
    /// List all three, with descriptions
    #[arg(short, long)]
    all: bool,
    /// Write the listing to a file
    #[arg(short = 'O', long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    listing: listing::Args,
    #[command(flatten)]
    generate: generate::Args,
    #[command(flatten)]
    counters: hw_counters::Args,
}

fn main() -> ExitCode {
    rocsys::manuals::answer_generate(Args::command);
    let Err(error) = run(Args::parse()) else { return ExitCode::SUCCESS };
    messages::error(&error);
    ExitCode::FAILURE
}

fn run(mut args: Args) -> Result<()> {
    let mut settings = Settings::load(Settings::default(), Settings::default())?;
    let directory = output_names::directory_pattern(&settings).to_owned();
    settings.set(OUTPUT_PATH, &directory)?;
    settings.remarks.iter().for_each(messages::warn);
    args.listing.description |= args.all;
    if args.generate.is_wanted() {
        return generate::run(&args.generate, &args.listing, &settings);
    }
    let text = if args.check {
        check::report(&settings)
    } else if let Some(text) = args.listing.special(&settings)? {
        text
    } else {
        let mut text = String::new();
        if args.all || args.settings || !(args.hw_counters || args.components) {
            text += &args.listing.settings(&settings)?;
        }
        if args.all || args.components {
            text += &args.listing.components()?;
        }
        text
    };
    match &args.output {
        Some(path) => {
            fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?
        }
        None => messages::print(&text)?,
    }
    args.counters.inherit(args.listing.pattern()?, args.listing.description);
    if args.hw_counters {
        hw_counters::run(&args.counters)?;
    } else if args.all {
        hw_counters::run(&args.counters)
            .unwrap_or_else(|error| messages::say(format_args!("no counters: {error:#}")));
    }
    Ok(())
}
