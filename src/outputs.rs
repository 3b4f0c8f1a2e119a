//! Makes a run's files from its recording.

use crate::{
    export,
    messages::warn,
    output_file::write_buffered,
    output_names::OutputNames,
    output_options::{self, FORMAT_SWITCHES},
    terminal,
};
use anyhow::{Result, anyhow};
use rocsys_formats::export::{Format, PERFETTO};
use rocsys_report::{call_tree::Profiles, rank_results};
use rocsys_settings::{Settings, table::*};
use rocsys_trace_schema::{Excerpt, Recording, Room};
use rustix::{
    io::Errno,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

/// Writes every output that the settings ask for. One that fails does not stop the others.
pub fn write_all(
    recording: &Recording,
    settings: &Settings,
    names: &OutputNames,
) -> Vec<Result<PathBuf>> {
    let formats = FORMAT_SWITCHES.iter().filter(|(_, switch)| settings[*switch]);
    let room = Room::around(&names.recording(), settings[DISK_RESERVE].0);
    let write =
        |format| within_disk_reserve(&room, || write_format(recording, format, settings, names));
    let mut files: Vec<_> = formats.map(|(format, _)| write(format)).collect();
    if settings[PROFILE] {
        let profiles = within_disk_reserve(&room, || write_profiles(recording, settings, names));
        files.extend(profiles.unwrap_or_else(|error| vec![Err(error)]));
    }
    let metadata = names.file("metadata", "json");
    files.push(write_buffered(metadata, |out| write_metadata(recording, out)));
    files
}

/// Leaves [the result](rank_results) of a rank of a job. Without it, the recording is read again, so a
/// failure loses nothing.
pub(crate) fn leave_result(recording: &Recording, settings: &Settings) {
    let origin = &recording.run().origin;
    let is_wanted = settings[RANK_RESULTS] && origin.job_size().is_some_and(|size| size > 1);
    if let Some(rank) = origin.rank.filter(|_| is_wanted) {
        let room = Room::around(recording.path(), settings[DISK_RESERVE].0);
        _ = within_disk_reserve(&room, || Ok(rank_results::leave_if_small(recording, rank)?));
    }
}

/// Lets `write` make no file larger than what can be spared. A limit on the process reaches the
/// libraries that write by themselves, such as SQLite. Its signal is blocked.
fn within_disk_reserve<T>(room: &Room, write: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = getrlimit(Resource::Fsize);
    let Some(spare) = room.spare().filter(|&spare| before.current.is_none_or(|it| spare < it))
    else {
        return write();
    };
    _ = setrlimit(Resource::Fsize, Rlimit { current: Some(spare), ..before });
    let written = write();
    _ = setrlimit(Resource::Fsize, before);
    written.map_err(|error| match format!("{error:#}").contains(&Errno::FBIG.to_string()) {
        true => anyhow!("{error}: {}", room.error()),
        false => error,
    })
}

fn write_format(
    recording: &Recording,
    format: &Format,
    settings: &Settings,
    names: &OutputNames,
) -> Result<PathBuf> {
    let path = if format.name == PERFETTO.name {
        names.perfetto()
    } else {
        names.file(format.file_stem, format.extensions[0])
    };
    let max_events = if format.is_timeline { settings[MAX_EVENTS] } else { 0 };
    let excerpts = vec![Excerpt::new(recording)];
    if let Some(omission) = export::write(excerpts, format, settings, max_events, path.clone())? {
        warn(format_args!("in {}, {omission}", path.file_name().unwrap_or_default().display()));
    }
    Ok(path)
}

/// Reads a recording into call-tree profiles, with a progress bar if that takes a while.
pub fn profiles<'a>(recording: &'a Recording, settings: &Settings) -> Result<Profiles<'a>> {
    let bar = terminal::progress("profiling", recording.byte_len());
    Ok(Profiles::of(recording, output_options::profile(settings), &mut |read| bar.inc(read))?)
}

fn write_profiles(
    recording: &Recording,
    settings: &Settings,
    names: &OutputNames,
) -> Result<Vec<Result<PathBuf>>> {
    let mut files = Vec::new();
    for profile in profiles(recording, settings)?.iter() {
        let path = |extension| names.file(profile.name(), extension);
        if settings[FILE_OUTPUT] && settings[TEXT_OUTPUT] {
            files.push(write_buffered(path("txt"), |out| profile.write_text(out)));
        }
        if settings[FILE_OUTPUT] && settings[JSON_OUTPUT] {
            let nested = settings[TREE_OUTPUT];
            files.push(write_buffered(path("json"), |out| profile.write_json(out, nested)));
        }
        if settings[COUT_OUTPUT] {
            _ = profile.write_text(&mut BufWriter::new(io::stdout()));
        }
    }
    Ok(files)
}

/// Writes the content of `metadata.json`.
pub fn write_metadata(recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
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
