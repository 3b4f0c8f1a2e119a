//! `rocsys-avail`: the settings, and what this machine can capture.

mod check;
mod generate;
mod groups;
mod hw_counters;
mod listing;
mod upstream;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser};
use rocsys::{messages, output_names};
use rocsys_settings::{Settings, table::OUTPUT_PATH};
use std::{env, fs, path::PathBuf, process::ExitCode};

const EXAMPLES: &str = "Examples:
  rocsys-avail --check
  rocsys-avail -d -r SAMPLING
  rocsys-avail -G ~/.rocsys.cfg
  rocsys-avail --hw-counters --model MI300X --counter TCC_HIT";

/// List the settings and counters, and check what this machine can capture
#[derive(Parser)]
#[command(name = "rocsys-avail", version, after_help = EXAMPLES, arg = rocsys::manuals::generate_flag())]
struct Args {
    /// The same as --filter
    #[arg(value_name = "REGEX")]
    regex: Option<String>,
    /// Say what this machine can capture, and how to fix what it cannot
    #[arg(long)]
    check: bool,
    /// List the settings with their current values [default]
    #[arg(short = 'S', long, alias = "print-settings")]
    settings: bool,
    /// List the CPU's counters and the GPUs'; -c CPU or -c GPU chooses one kind
    #[arg(short = 'H', long, alias = "print-hw-counters")]
    hw_counters: bool,
    /// List the metrics of call-tree profiles
    #[arg(short = 'C', long, alias = "print-components")]
    components: bool,
    /// List the settings, metrics and counters, with descriptions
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
    let matches = upstream::parse(Args::command(), env::args_os());
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let Err(error) = run(args) else { return ExitCode::SUCCESS };
    messages::error(&error);
    ExitCode::FAILURE
}

fn run(mut args: Args) -> Result<()> {
    let mut settings = Settings::load(Settings::default(), Settings::default())?;
    let directory = output_names::directory_pattern(&settings).to_owned();
    settings.set(OUTPUT_PATH, &directory)?;
    settings.remarks.iter().for_each(messages::warn);
    args.listing.description |= args.all;
    args.listing.filter.extend(args.regex.take());
    if args.generate.is_wanted() {
        return generate::run(&args.generate, &args.listing, args.output.as_deref(), &settings);
    }
    let text = if args.check {
        check::report(&settings)
    } else if let Some(text) = args.listing.named_list(&settings)? {
        text
    } else {
        let mut text = String::new();
        if args.all || args.settings || !(args.hw_counters || args.components) {
            text += &args.listing.settings(&settings)?;
        }
        if args.all || args.components {
            text += &args.listing.components()?;
        }
        if args.all || args.hw_counters {
            text += &counters(&mut args)?;
        }
        text
    };
    match &args.output {
        Some(path) => {
            fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
        }
        None => messages::print(&text),
    }
}

fn counters(args: &mut Args) -> Result<String> {
    let has_cpu = args.listing.wants_counters_of("cpu") && (args.all || !args.counters.is_given());
    let mut text = if has_cpu { args.listing.cpu_counters()? } else { String::new() };
    if args.listing.wants_counters_of("gpu") {
        args.counters.inherit(args.listing.pattern()?, args.listing.description);
        match hw_counters::list(&args.counters) {
            Ok(gpus) => text += &format!("{}{gpus}", if has_cpu { "\n" } else { "" }),
            Err(error) if has_cpu => messages::say(format_args!("no GPU counters: {error:#}")),
            Err(error) => return Err(error),
        }
    }
    Ok(text)
}
