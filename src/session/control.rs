//! Makes a run reachable for `rocsys-control` and for the other ranks of its job.

use crate::{messages::warn, output_names::OutputNames, ranks};
use anyhow::{Result, anyhow};
use md5::{Digest, Md5};
use rocsys_collector::control::{FOLDER_PREFIX, Identity, Membership};
use rocsys_settings::{Settings, table::*};
use rocsys_trace_schema::Origin;
use std::{os::unix::fs::MetadataExt, path::Path};

/// A run that cannot be reached is still recorded, unless it would wait forever to be started.
pub(super) fn join(
    settings: &Settings,
    names: &OutputNames,
    origin: &Origin,
) -> Result<Option<Membership>> {
    let recording = names.recording();
    let directory = recording.parent().unwrap_or(&names.directory);
    let file_name =
        |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let identity = Identity {
        program: file_name(origin.command.first().map_or("", String::as_str).as_ref()),
        host: origin.host.name.clone(),
        rank: origin.rank,
        rank_count: origin.rank_count,
        traced_ranks: settings[RANK_FILTER_OUTPUT].0.iter().take(64).cloned().collect(),
        recording: file_name(&recording),
        ..Identity::default()
    };
    // Several runs, even of several users, can share a directory.
    let run = origin.rank.map_or_else(|| identity.recording.clone(), |_| ranks::job().description);
    let key = Md5::digest(format!("{} {run}", rustix::process::geteuid().as_raw()));
    let folder = format!("{FOLDER_PREFIX}{}", &format!("{key:x}")[..12]);
    let error = match Membership::join(directory, &folder, identity, !settings[START_PAUSED]) {
        Ok(membership) => return Ok(Some(membership)),
        Err(error) => error,
    };
    let problem = format!(
        "rocsys-control cannot reach this run, since {} cannot be used: {error}; choose another directory with -o",
        directory.join(folder).display()
    );
    if settings[START_PAUSED] {
        _ = std::fs::remove_file(recording);
        return Err(anyhow!(problem));
    }
    // Some file systems, such as a bucket's, give every file the same owner and mode. There, only a
    // run whose ranks must follow each other's snapshots gets a warning.
    let keeps_owners = recording
        .metadata()
        .is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw() && it.mode() & 0o111 == 0);
    if keeps_owners || super::snapshots::has_triggers(settings) {
        warn(problem);
    }
    Ok(None)
}
