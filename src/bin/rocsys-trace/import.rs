//! `rocsys-trace import`.

use crate::export::report_written;
use anyhow::{Result, ensure};
use rocsys::{imports, messages::warn, output_file::write_atomically, runs};
use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

/// Save the trace of another tool as a recording, which is smaller and quicker to read
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// PyTorch's or other Chrome JSON, rocprofv3's JSON, CSV or rocpd, or a directory of them
    trace: PathBuf,
    /// A file that ends in .rocsys, or a directory, which gets a recording for each rank
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
}

const EXAMPLES: &str = "Examples:
  rocsys-trace import trace.json.gz -o run.rocsys
  rocsys-trace import traces-of-all-ranks -o job";

pub(crate) fn run(Arguments { trace, output }: Arguments) -> Result<ExitCode> {
    let is_file = output.extension().is_some_and(|it| it == "rocsys") && !output.is_dir();
    ensure!(
        is_file || output.is_dir() || !output.exists(),
        "{} is not a directory; name a directory or a .rocsys file with -o",
        output.display()
    );
    let files = runs::latest(&trace)?;
    let traces = files.paths();
    ensure!(imports::is_imported(&traces[0]), "{} is a recording already", traces[0].display());
    ensure!(!is_file || traces.len() == 1, "each rank gets its own file; name a directory with -o");
    let mut targets = Vec::new();
    for (trace, position) in traces.iter().zip(0..) {
        let target = match runs::origin(trace)?.rank {
            _ if is_file => output.clone(),
            None if traces.len() == 1 => output.join("recording.rocsys"),
            rank => output.join(format!("recording-{}.rocsys", rank.unwrap_or(position))),
        };
        // An import can be made again, and a run cannot.
        let is_free = !target.exists() || runs::origin(&target).is_ok_and(|it| it.is_imported());
        ensure!(is_free, "{} exists and is no import; name another with -o", target.display());
        targets.push(target);
    }
    traces.iter().zip(targets).try_for_each(|(trace, target)| save(trace, target))?;
    Ok(ExitCode::SUCCESS)
}

fn save(trace: &Path, target: PathBuf) -> Result<()> {
    for remark in runs::open(trace)?.run().trust.remarks() {
        warn(format_args!("{}: {remark}", trace.display()));
    }
    let mut recording = File::open(imports::recording_of(trace)?)?;
    let path = write_atomically(target, |file| Ok(io::copy(&mut recording, file).map(drop)?))?;
    report_written(&path)
}
