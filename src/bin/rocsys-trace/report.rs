//! `rocsys-trace report`.

use crate::export::{check_output, report_written};
use anyhow::Result;
use rocsys::{
    messages::warn,
    output_file::write_buffered,
    shared_work::{self, Work},
    terminal,
};
use rocsys_report::{
    diff::{Diff, Measurement},
    render::{Base, HtmlReport},
    summary::Options,
};
use rocsys_trace_schema::Recording;
use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

/// Write one HTML page with findings, plots and tables, which needs no network
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// An output directory (its latest run, with all ranks), a recording, or another tool's trace
    run: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    /// Also show what changed since this run; give it several times for repeated runs
    #[arg(long, value_name = "RUN")]
    base: Vec<PathBuf>,
    /// Take the ranges, functions, calls or marks of this name as the steps
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    #[command(flatten)]
    launch: shared_work::Arguments,
}

const EXAMPLES: &str = "Examples:
  rocsys-trace report rocsys-app-output -o report.html
  rocsys-trace report trace.json.gz --base before.json.gz -o change.html";

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { run, output, base, step, launch } = arguments;
    let options = Options { step, ..Options::default() };
    let Some(lead) = launch.lead_or_help(&run, &options, Work::Report)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let recordings = lead.files.open()?;
    let summary = terminal::summarise_with(&recordings, &options)?;
    summary.remarks().iter().for_each(warn);
    let comparison =
        (!base.is_empty()).then(|| compare(&base, &recordings, &options)).transpose()?;
    check_output(&output)?;
    let base_name = Vec::from_iter(base.iter().map(|path| name_of(path))).join(", ");
    let base = comparison.as_ref().map(|(diff, remarks)| Base { name: &base_name, diff, remarks });

    let passes = |it: &Recording| 1 + u64::from(it.run().totals.gpu_work() > 0);
    let bytes = recordings.iter().map(|it| it.byte_len() * passes(it)).sum();
    let bar = terminal::progress("drawing", bytes);
    let report =
        HtmlReport { name: &name_of(&run), recordings: &recordings, summary: &summary, base };
    let html = report.render(&|read| bar.inc(read))?;
    drop(bar);
    lead.finish(&recordings, &summary);
    report_written(&write_buffered(output, |out| out.write_all(html.as_bytes()))?)?;
    Ok(ExitCode::SUCCESS)
}

/// The page is shared with other people, so it shows only the last component of a path.
fn name_of(path: &Path) -> String {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The comparison, and what is wrong with the runs of the base.
fn compare(
    base: &[PathBuf],
    recordings: &[Recording],
    options: &Options,
) -> Result<(Diff, Vec<String>)> {
    let base = crate::diff::measure(base, options, false)?;
    let flaws = base.iter().filter_map(Measurement::flaw);
    let mut remarks = Vec::from_iter(flaws.map(|flaw| format!("A run of the base {flaw}.")));
    remarks.dedup();
    Ok((Diff::between(&base, &[Measurement::with(recordings, options)?], None), remarks))
}
