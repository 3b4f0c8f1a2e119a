//! `rocsys-trace export`, and `merge`, which is its name for a whole job.

mod output;
mod per_rank;

use crate::job::AlignedRanks;
use anyhow::{Context, Result, bail, ensure};
use output::{LayoutFlags, Output};
use per_rank::PerRankExport;
use rocsys::{
    export, imports,
    messages::{say, warn},
    runs, terminal,
};
use rocsys_formats::export::{Directory, Format, PERFETTO};
use rocsys_report::text::{bytes, count, duration};
use rocsys_settings::{
    Settings,
    table::MAX_EVENTS,
    value::{Ids, Region},
};
use rocsys_trace_schema::{Excerpt, Incident, Nanos, Recording};
use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

pub(crate) const EXAMPLES: &str = "Examples:
  rocsys-trace export rocsys-app-output --format rocpd -o app.db
  rocsys-trace export out --format parquet -o tables
  rocsys-trace export out --from 12.5 --to 13 -o spike.pftrace
  rocsys-trace export out --range step:100-104 --rank 0,3 -o steps.pftrace
  rocsys-trace export out --format profile --flat-profile -o flat.txt";

pub(crate) const MERGE_EXAMPLE: &str = "Example:
  mpirun -n 8 rocsys-run -o out -- ./app
  rocsys-trace merge out -o job.pftrace";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An output directory (its latest run, with all ranks), a recording, or another tool's trace
    run: PathBuf,
    /// The file to write; for Parquet a directory, and for profiles and metadata either
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[arg(long, ignore_case = true, value_parser = Output::parser(), help = Output::help())]
    format: Option<Output>,
    /// Start this long after the run did
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    from: Option<Nanos>,
    /// Stop this long after the run started
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    to: Option<Nanos>,
    /// Keep these ranges, counting from 1, with the GPU work launched inside them
    #[arg(long, value_name = "NAME[:FIRST-LAST]")]
    range: Option<Region>,
    /// Keep these ranks, such as 0,4-7
    #[arg(long, value_name = "RANKS", value_parser = Ids::parse)]
    rank: Vec<Ids>,
    /// Leave out the shortest slices past this many events; 0 is no limit
    /// [default: the setting MAX_EVENTS, 10000000; no limit for a part or a database]
    #[arg(long, value_name = "COUNT")]
    max_events: Option<String>,
    /// Write only this profile, such as sampling_cpu_clock
    /// [default: all to a directory, wall_clock to a file]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    #[command(flatten)]
    layout: LayoutFlags,
}

fn seconds(text: &str) -> Result<Nanos> {
    let seconds = text.trim().parse().ok().filter(|it| (0.0..1e9).contains(it));
    let seconds: f64 = seconds.context("give seconds since the start of the run, such as 1.5")?;
    Ok((seconds * 1e9).round() as Nanos)
}

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { run, output, format, rank, metric, layout, .. } = &arguments;
    let format =
        format.unwrap_or_else(|| Output::Events(Format::of_path(output).unwrap_or(PERFETTO)));
    let chosen = layout.settings(format)?;
    ensure!(
        metric.is_none() || matches!(format, Output::Profile),
        "--metric needs --format profile"
    );
    let ranks = Some(Ids(rank.iter().flat_map(|ids| ids.0.clone()).collect()));
    let ranks = ranks.filter(|_| !rank.is_empty());
    let per_rank = || {
        let Arguments { from, to, range, max_events, .. } = &arguments;
        ensure!(
            from.is_none() && to.is_none() && range.is_none() && max_events.is_none(),
            "the format {} covers the whole run; leave out --from, --to, --range and --max-events",
            format.name()
        );
        PerRankExport::new(&runs::latest(run)?, ranks.as_ref(), output)
    };
    match format {
        Output::Events(format) => write_events(&arguments, format, ranks.as_ref(), &chosen)?,
        Output::Profile => per_rank()?.write_profiles(&chosen, metric.as_deref())?,
        Output::Metadata => per_rank()?.write_metadata()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn write_events(
    arguments: &Arguments,
    format: &Format,
    ranks: Option<&Ids>,
    chosen: &Settings,
) -> Result<()> {
    let Arguments { run, output, from, to, range, .. } = arguments;
    let inputs = runs::latest(run)?;
    let files = match &format.directory {
        Some(directory) => files_in(output, directory)?,
        None => check_output(output).map(|()| vec![output.clone()])?,
    };
    ensure!(from.unwrap_or(0) < to.unwrap_or(Nanos::MAX), "--to must be later than --from");
    let is_part = from.is_some() || to.is_some() || range.is_some() || ranks.is_some();
    let max_events = match &arguments.max_events {
        None if is_part || !format.is_timeline => 0,
        given => max_events(given.as_deref())?,
    };

    // Ranges are counted from the start of the run, so finding one takes all of it.
    let has_window = (from.is_some() || to.is_some()) && range.is_none();
    let window = has_window.then(|| from.unwrap_or(0)..to.unwrap_or(Nanos::MAX));
    let job = AlignedRanks::open(&inputs, !run.is_file(), ranks, window)?;
    let mut excerpts = job.excerpts();
    if from.is_some() || to.is_some() {
        keep_window(&mut excerpts, &job.recordings, from.unwrap_or(0), *to)?;
    }
    if let Some(range) = range {
        keep_ranges(&mut excerpts, range)?;
    }
    job.report(&mut excerpts);
    export::write(excerpts, format, chosen, max_events, output.clone())?.iter().for_each(warn);
    files.iter().try_for_each(|file| report_written(file))
}

/// The files that an export to the directory at `path` writes, provided that it may.
fn files_in(path: &Path, directory: &Directory) -> Result<Vec<PathBuf>> {
    let name = path.display();
    ensure!(path.is_dir() || !path.exists(), "{name} is not a directory; name one with -o");
    let files = Vec::from_iter(directory.files.iter().map(|file| path.join(file)));
    let may_replace = |file: &Path| file.is_file() && (directory.is_earlier_export)(file);
    if let Some(file) = files.iter().find(|file| file.exists() && !may_replace(file)) {
        let file = file.display();
        bail!("{file} was not written by rocsys; move it, or name another directory with -o");
    }
    Ok(files)
}

pub(crate) fn report_written(path: &Path) -> Result<()> {
    let size = bytes(fs::metadata(path)?.len() as f64);
    say(format_args!("wrote {} ({size})", path.display()));
    Ok(())
}

/// The finished file replaces whatever has its name, so some paths are refused.
pub(crate) fn check_output(path: &Path) -> Result<()> {
    let name = path.display();
    rocsys::output_file::check_replaceable(path)?;
    ensure!(Recording::origin(path).is_err(), "{name} is a recording; name another file with -o");
    ensure!(
        !imports::is_imported(path),
        "{name} is the trace being read; name another file with -o"
    );
    Ok(())
}

pub(crate) fn max_events(given: Option<&str>) -> Result<u64> {
    let mut flags = Settings::default();
    given.map_or(Ok(()), |text| flags.set(MAX_EVENTS, text)).context("--max-events")?;
    Ok(Settings::load(Settings::default(), flags)?[MAX_EVENTS])
}

fn keep_window(
    excerpts: &mut [Excerpt<'_>],
    recordings: &[Recording],
    from: Nanos,
    to: Option<Nanos>,
) -> Result<()> {
    let start = recordings.iter().map(|it| it.run().origin.start).min().unwrap_or(0);
    let len = recordings.iter().map(|it| it.run().end - start).max().unwrap_or(0);
    ensure!(from <= len, "--from is past the end of the run, which took {}", duration(len));
    let window = start + from..to.map_or(Nanos::MAX, |to| start + to);
    excerpts.iter_mut().for_each(|excerpt| excerpt.keep_window(window.clone()));
    Ok(())
}

fn keep_ranges(excerpts: &mut [Excerpt<'_>], range: &Region) -> Result<()> {
    let Region { name, ordinals } = range;
    let is_whole =
        |it: &Excerpt<'_>| it.recording().run().trust.count(Incident::SegmentsMissing) == 0;
    ensure!(
        *ordinals == (1..=u64::MAX) || excerpts.iter().all(is_whole),
        "a part of the recording is missing, so its ranges cannot be counted; use --from and --to"
    );
    let bytes = excerpts.iter().map(|it| it.recording().byte_len()).sum();
    let bar = terminal::progress("searching", bytes);
    let mut most = 0;
    for excerpt in excerpts {
        most = most.max(excerpt.keep_ranges(name, ordinals.clone(), &mut |read| bar.inc(read))?);
    }
    drop(bar);
    ensure!(most > 0, "the run has no range named {name:?}; rocsys-trace summary lists its ranges");
    let shortage = format!("the last range named {name:?} is number {}", count(most));
    ensure!(most >= *ordinals.start(), shortage);
    if (most + 1..u64::MAX).contains(ordinals.end()) {
        warn(shortage);
    }
    Ok(())
}
