//! Turns the traces of other tools into recordings.
//!
//! A format is one module and one line in [`FORMATS`]. Its reader gives events in any order to a
//! `Trace`, which sorts them, joins GPU work to its launches, and writes the recording.

mod chrome;
mod event_types;
mod input;
mod json;
mod rocpd;
mod rocprofv3;
#[cfg(test)]
mod tests;
mod trace;

pub use chrome::CHROME_PRODUCER;

use input::Input;
use rocsys_trace_schema::redaction;
use std::{
    cell::Cell,
    collections::BTreeMap,
    io::{self, Write},
    path::{Path, PathBuf},
};
use trace::Trace;

/// A file has the first format that recognises it. Where a run was saved in several, the first is used.
const FORMATS: &[&Format] = &[rocpd::ROCPD, rocprofv3::JSON, rocprofv3::CSV, chrome::CHROME];

struct Format {
    /// Tells from the decompressed start of a file whether it has this format.
    recognises: fn(&[u8]) -> bool,
    read: fn(&Input<'_>, &mut Trace) -> Result<(), Cause>,
    /// The part of a file's name that it shares with the other files of its process, if it has any.
    run_name: fn(&str) -> Option<&str>,
}

/// What to store besides the file's content.
pub struct Options {
    /// Whether command lines and environments are kept whole.
    pub keeps_secrets: bool,
    /// For [`Origin::settings`](rocsys_trace_schema::Origin::settings).
    pub settings: BTreeMap<String, String>,
}

/// Why a file could not be imported.
#[derive(Debug, thiserror::Error)]
#[error("{} {cause}", path.display())]
pub struct ImportError {
    path: PathBuf,
    cause: Cause,
}

impl ImportError {
    /// Whether the file is no trace at all, rather than one with a fault.
    pub fn is_other_file(&self) -> bool {
        matches!(self.cause, Cause::Unrecognised | Cause::OtherJson | Cause::OtherDatabase)
    }
}

/// Each continues a sentence that starts with the file's name.
#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("cannot be imported: {0}")]
    Io(#[from] io::Error),
    #[error(
        "is not a rocsys recording (recording*.rocsys), nor a trace that rocsys imports: PyTorch's \
         or other Chrome JSON, or the JSON, CSV or rocpd output of rocprofv3"
    )]
    Unrecognised,
    #[error(
        "is JSON, but no trace: expected an object with the list \"traceEvents\", as PyTorch and \
         Chrome write, a list of events with \"ph\", or rocprofv3's \"rocprofiler-sdk-tool\""
    )]
    OtherJson,
    #[error("is a database, but has none of rocpd's tables, such as rocpd_info_process")]
    OtherDatabase,
    #[error("has {0}")]
    PastLimit(String),
    #[error("{0}")]
    Invalid(String),
    #[error("holds no whole event{}", .0.iter().map(|why| format!(": {why}")).collect::<String>())]
    NoEvents(Option<String>),
}

fn format_of(path: &Path) -> io::Result<Option<(usize, &'static Format)>> {
    let head = input::head(path)?;
    Ok(FORMATS.iter().copied().enumerate().find(|(_, format)| (format.recognises)(&head)))
}

/// Of `paths`, those that seem to be traces, with only one for each process that left several files.
pub fn choose_files(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut chosen = BTreeMap::new();
    for path in paths {
        let Ok(Some((preference, format))) = format_of(&path) else { continue };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let run = (
            path.parent().map(Path::to_owned),
            (format.run_name)(&name).unwrap_or(&name).to_owned(),
        );
        let candidate = (preference, path);
        let best = chosen.entry(run).or_insert_with(|| candidate.clone());
        *best = candidate.min(best.clone());
    }
    chosen.into_values().map(|(_, path)| path).collect()
}

/// Writes the trace at `path` to `out` as a recording. `progress` is told of parts of the work, which
/// add up to at most the length of the file.
pub fn import(
    path: &Path,
    out: impl Write + Send + 'static,
    options: &Options,
    progress: &dyn Fn(u64),
) -> Result<(), ImportError> {
    /// The share of the time that goes to reading, roughly.
    const READING: f64 = 0.75;
    let work = || {
        let (_, format) = format_of(path)?.ok_or(Cause::Unrecognised)?;
        let (len, read, told) = (path.metadata()?.len(), Cell::new(0), Cell::new(0));
        let reach = |done: f64| progress((done as u64).saturating_sub(told.replace(done as u64)));
        let on_read = |more| {
            read.set(len.min(read.get() + more));
            reach(read.get() as f64 * READING);
        };
        let mut trace = Trace::new();
        (format.read)(&Input { path, progress: &on_read }, &mut trace)?;
        if trace.is_empty() {
            return Err(Cause::NoEvents(trace.losses.into_iter().next()));
        }
        complete_origin(&mut trace, path, options);
        trace.write(out, &mut |share| reach(len as f64 * (READING + share * (1.0 - READING))))
    };
    work().map_err(|cause| ImportError { path: path.into(), cause })
}

fn complete_origin(trace: &mut Trace, path: &Path, options: &Options) {
    if !options.keeps_secrets {
        redaction::redact_origin(&mut trace.origin);
        for process in &mut trace.places.processes {
            process.command = redaction::command(&process.command, Path::new("."));
        }
    }
    trace.origin.settings.clone_from(&options.settings);
    if trace.origin.command.is_empty() {
        trace.origin.command.extend(path.file_name().map(|name| name.to_string_lossy().into()));
    }
}
