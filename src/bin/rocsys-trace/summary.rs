//! `rocsys-trace summary`.

use crate::selection;
use anyhow::{Result, bail};
use rocsys::{
    messages::warn,
    shared_work::{self, Work},
    terminal,
};
use rocsys_report::{
    render,
    summary::{Detail, Options, Stacks, USUAL_ROWS, write_folded},
};
use rocsys_trace_schema::{Recording, RecordingError, SampleClock};
use std::{
    io::{self, BufWriter, Write},
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
};

/// Say where the time went, and why each GPU was idle
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// An output directory (its latest run, with all ranks), a recording, or another tool's trace
    run: PathBuf,
    /// Show every finding and table, and not only what fits on one screen
    #[arg(long)]
    all: bool,
    /// Show every table with this many rows, and twice as many ranges and operators [default: 4]
    #[arg(long, value_name = "ROWS")]
    top: Option<NonZeroUsize>,
    /// Take the ranges, functions, calls or marks of this name as the steps
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    #[command(flatten)]
    selection: selection::Arguments,
    /// Print everything as JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Print everything as one CSV table
    #[arg(long, group = "format")]
    csv: bool,
    /// Print folded stacks for a flame graph, in nanoseconds
    #[arg(long, group = "format", value_name = "SOURCE", num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "auto")]
    folded: Option<Source>,
    #[command(flatten)]
    launch: shared_work::Arguments,
}

const EXAMPLES: &str = "Examples:
  rocsys-trace summary rocsys-app-output
  rocsys-trace summary out --rank 3 --thread 0
  srun --ntasks-per-node=1 rocsys-trace summary out
  rocsys-trace summary out --json | jq '.gpus[0].idle_by'
  rocsys-trace summary out --folded=cputime | flamegraph.pl > flame.svg";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Source {
    /// Ranges and probed functions if the run has any, or else samples, or else calls
    Auto,
    /// Ranges, functions, loops and calls
    Slices,
    /// Stacks sampled by CPU time
    Cputime,
    /// Stacks sampled by real time
    Realtime,
}

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let lacks_threads = arguments.selection.has_threads();
    let mut options = Options { step: arguments.step, selection: None, lacks_threads };
    let is_whole_summary = arguments.folded.is_none() && arguments.selection.is_empty();
    let work = if is_whole_summary { Work::Summary } else { Work::Nothing };
    let Some(lead) = arguments.launch.lead_or_help(&arguments.run, &options, work)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let mut recordings = lead.files.open()?;
    options.selection = arguments.selection.apply(&mut recordings, arguments.folded.is_none())?;
    let mut out = BufWriter::new(io::stdout().lock());
    let remarks = if let Some(source) = arguments.folded {
        fold(&recordings, source, &mut out)?;
        recordings.iter().flat_map(|recording| recording.run().trust.remarks()).collect()
    } else {
        let summary = terminal::summarise_with(&recordings, &options)?;
        lead.finish(&recordings, &summary);
        if arguments.csv {
            render::write_csv(summary.document(Detail::Brief), &mut out)?;
        } else if arguments.json {
            render::write_json(&summary.document(Detail::Brief), &mut out)?;
        } else {
            let style = terminal::style(io::stdout());
            let rows = arguments.top.map(NonZeroUsize::get).or(arguments.all.then_some(USUAL_ROWS));
            let text = rows.map_or_else(|| summary.screen(style), |rows| summary.text(style, rows));
            out.write_all(text.as_bytes())?;
        }
        if arguments.csv { summary.remarks().to_vec() } else { Vec::new() }
    };
    out.flush()?;
    // These formats have no place for the statement of trust.
    remarks.iter().for_each(warn);
    Ok(ExitCode::SUCCESS)
}

fn fold(recordings: &[Recording], source: Source, out: &mut impl Write) -> Result<()> {
    const CPUTIME: Stacks = Stacks::Samples(SampleClock::CpuTime);
    const REALTIME: Stacks = Stacks::Samples(SampleClock::RealTime);
    let has_regions =
        recordings.iter().map(|it| it.run().totals).any(|it| it.markers + it.probes > 0);
    let choices: &[Stacks] = match source {
        Source::Auto if has_regions => &[Stacks::Slices, CPUTIME, REALTIME],
        Source::Auto => &[CPUTIME, REALTIME, Stacks::Slices],
        Source::Slices => &[Stacks::Slices],
        Source::Cputime => &[CPUTIME],
        Source::Realtime => &[REALTIME],
    };
    for &stacks in choices {
        match write_folded(recordings, stacks, out) {
            Ok(0) => {}
            Ok(_) => return Ok(()),
            Err(RecordingError::Output(error)) => return Err(error.into()),
            Err(error) => return Err(error.into()),
        }
    }
    bail!("the run has no such stacks; add ranges to the program, or record it with rocsys-sample")
}
