//! `rocsys-trace diff`.

use anyhow::{Context, Result, bail};
use rocsys::{
    messages::{self, warn},
    runs, terminal,
};
use rocsys_report::{
    diff::{Diff, Measurement},
    summary::Options,
};
use std::{collections::HashSet, io, path::PathBuf, process::ExitCode};

/// Say which ranges, functions, operators, kernels, calls and waits changed between two sets of runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub(crate) struct Arguments {
    /// The runs before the change: output directories (all their runs), recordings or traces
    #[arg(long, value_name = "RUN", required = true, num_args = 1..)]
    base: Vec<PathBuf>,
    /// The runs after the change
    #[arg(long, value_name = "RUN", required = true, num_args = 1..)]
    new: Vec<PathBuf>,
    /// Exit with status 1 if the run, or a range, function, operator, kernel or copy that moved by 1 % of it, is slower by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    /// Take the ranges, functions, calls or marks of this name as the steps
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// List what did not change, too
    #[arg(long)]
    all: bool,
    /// Print the whole comparison as JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLE: &str = "Example:
  rocsys-trace diff --base before-* --new after-* --fail-above 5

Exit status: 0, or 1 for a regression past --fail-above, or 2 for an error.";

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    let number = number.filter(|it: &f64| it.is_finite() && *it >= 0.0);
    number.ok_or("give a percentage of 0 or more, such as 5 or 2.5")
}

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let is_gate = arguments.fail_above.is_some();
    let options = Options { step: arguments.step, ..Options::default() };
    let (base, new) =
        (measure(&arguments.base, &options, is_gate)?, measure(&arguments.new, &options, is_gate)?);
    let statuses = || base.iter().chain(&new).map(Measurement::exit_status);
    if let Some(other) = statuses().find(|&it| is_gate && it != base[0].exit_status()) {
        bail!(
            "the program's exit status was {} in one run and {other} in another, and a run that \
             failed early could hide a regression; record it again, or compare without --fail-above",
            base[0].exit_status()
        );
    }
    let diff = Diff::between(&base, &new, arguments.fail_above);
    let text = match arguments.json {
        true => serde_json::to_string_pretty(&diff)? + "\n",
        false => diff.text(terminal::style(io::stdout()), arguments.all),
    };
    // A reader that leaves early must not turn a regression into a pass.
    messages::print(&text)?;
    if let Some(name) = diff.unknown().next().filter(|_| is_gate && !diff.has_regression()) {
        bail!(
            "the total of {name} lacks its throttled calls or the kernels of graphs, so it could hide a \
             regression; record those runs again, all with one --graphs, or compare without --fail-above"
        );
    }
    Ok(ExitCode::from(u8::from(diff.has_regression())))
}

pub(crate) fn measure(
    paths: &[PathBuf],
    options: &Options,
    is_gate: bool,
) -> Result<Vec<Measurement>> {
    let (mut measurements, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        for run in runs::all(path)? {
            let name = run.paths()[0].display();
            // A run that counted twice would make the noise look smaller than it is.
            if !seen.insert(run.paths()[0].canonicalize()?) {
                warn(format_args!("{name} is named twice, and counts once"));
                continue;
            }
            let measurement = Measurement::with(&run.open()?, options)?;
            terminal::check_steps(options, measurement.has_steps()).context(name.to_string())?;
            for remark in measurement.remarks() {
                warn(format_args!("{name}: {remark}"));
            }
            match measurement.flaw() {
                Some(flaw) if is_gate => bail!(
                    "the run of {name} {flaw}, so it could hide a regression; \
                     record it again, or compare without --fail-above"
                ),
                Some(flaw) => warn(format_args!("{name}: the run {flaw}")),
                None => {}
            }
            measurements.push(measurement);
        }
    }
    Ok(measurements)
}
