//! Makes a run's files from its recording.

use crate::{
    export::{self, Format},
    messages::warn,
    output_names::OutputNames,
    terminal,
};
use anyhow::{Context, Result};
use rocsys_report::call_tree::{ProfileOptions, Profiles};
use rocsys_settings::{Settings, table::*};
use rocsys_trace_schema::{Excerpt, Recording};
use std::{
    fs::{self, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;

/// Writes every output that the settings ask for. One that fails does not stop the others.
pub fn write_all(
    recording: &Recording,
    settings: &Settings,
    names: &OutputNames,
) -> Vec<Result<PathBuf>> {
    let max_events = settings[MAX_EVENTS];
    let mut files = Vec::new();
    for (switch, format, max_events, path) in [
        (TRACE, Format::Perfetto, max_events, names.perfetto()),
        (CHROME_TRACE, Format::Chrome, max_events, names.file("chrome-trace", "json")),
        (USE_ROCPD, Format::Rocpd, 0, names.file("rocpd", "db")),
    ] {
        if settings[switch] {
            let written =
                export::write(vec![Excerpt::new(recording)], format, max_events, path.clone());
            if let Ok(Some(omission)) = &written {
                warn(format_args!(
                    "in {}, {omission}",
                    path.file_name().unwrap_or_default().display()
                ));
            }
            files.push(written.map(|_| path));
        }
    }
    if settings[PROFILE] {
        files.extend(
            write_profiles(recording, settings, names).unwrap_or_else(|error| vec![Err(error)]),
        );
    }
    files.push(buffered(names.file("metadata", "json"), |out| write_metadata(recording, out)));
    files
}

fn write_profiles(
    recording: &Recording,
    settings: &Settings,
    names: &OutputNames,
) -> Result<Vec<Result<PathBuf>>> {
    let options = ProfileOptions {
        flat: settings[FLAT_PROFILE],
        timeline: settings[TIMELINE_PROFILE],
        collapse_threads: settings[COLLAPSE_THREADS],
        collapse_processes: settings[COLLAPSE_PROCESSES],
    };
    let bar = terminal::progress("profiling", recording.byte_len());
    let profiles = Profiles::of(recording, options, &mut |read| bar.inc(read))?;
    drop(bar);
    let mut files = Vec::new();
    let is_wanted = |format| settings[FILE_OUTPUT] && settings[format];
    for profile in profiles.iter() {
        if is_wanted(TEXT_OUTPUT) {
            files.push(buffered(names.file(profile.name(), "txt"), |out| profile.write_text(out)));
        }
        if is_wanted(JSON_OUTPUT) {
            let nested = settings[TREE_OUTPUT];
            files.push(buffered(names.file(profile.name(), "json"), |out| {
                profile.write_json(out, nested)
            }));
        }
        if settings[COUT_OUTPUT] {
            _ = profile.write_text(&mut BufWriter::new(io::stdout()));
        }
    }
    Ok(files)
}

fn write_metadata(recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    let run = recording.run();
    let origin = &run.origin;
    let metadata = serde_json::json!({"rocsys": {"metadata": {
        "version": origin.version,
        "command": origin.command,
        "host": origin.host,
        "rank": origin.rank,
        "rank_count": origin.rank_count,
        "start_realtime_ns": origin.start_realtime,
        "duration_ns": run.end - origin.start,
        "exit": run.exit,
        "totals": run.totals,
        "trust": run.trust,
        "processes": run.processes,
        "settings": origin.settings,
        "environment": origin.environment,
    }}});
    serde_json::to_writer_pretty(&mut *out, &metadata)?;
    writeln!(out)
}

fn buffered(
    path: PathBuf,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<PathBuf> {
    by_rename(path, |file| {
        let mut out = BufWriter::new(file);
        write(&mut out)?;
        Ok(out.flush()?)
    })
}

/// Lets `write` fill a hidden file, which takes the name `path` only once it is whole.
pub fn by_rename(
    path: PathBuf,
    write: impl FnOnce(&mut NamedTempFile) -> Result<()>,
) -> Result<PathBuf> {
    let directory = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let work = || -> Result<()> {
        fs::create_dir_all(directory)?;
        let mut builder = tempfile::Builder::new();
        let mut file = builder
            .prefix(".rocsys-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(directory)?;
        write(&mut file)?;
        file.persist(&path)?;
        Ok(())
    };
    work().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}
