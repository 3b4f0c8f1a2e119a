//! Opens the recordings that a `RUN` argument stands for: one, or one for each rank of a job.
//! The trace of another tool stands for the recording that it is [imported](imports) as.

use crate::{
    imports,
    messages::{say, shell_word, warn},
    secrets,
};
use anyhow::{Context, Result, bail, ensure};
use rocsys_report::text::counted;
use rocsys_settings::table::RECORD_SECRETS;
use rocsys_trace_schema::{
    Incident, Nanos, Origin, Recording, RecordingError, RunDirectory, redaction,
};
use std::{
    fs::{self, File, TryLockError},
    ops::Range,
    path::{Path, PathBuf},
};

/// The recordings of one run, in order of rank. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunFiles(Vec<PathBuf>);

impl RunFiles {
    pub fn paths(&self) -> &[PathBuf] {
        &self.0
    }

    /// Opens them all for a report; one that cannot be read is an error.
    pub fn open(&self) -> Result<Vec<Recording>> {
        let mut recordings =
            rocsys_report::parallel::map(&self.0, |_, path| open_for_report(path))?;
        Recording::align_windows(&mut recordings)?;
        Ok(recordings)
    }
}

/// Opens a recording as it is to be shown. What an older release recorded beyond today's rules is
/// left out, unless the settings ask for it.
pub fn open(path: &Path) -> Result<Recording> {
    open_with(path, |path| Recording::open(path))
}

/// Like [`open`], without the environment and the settings. No report shows them, and they would be most
/// of the memory that a rank takes.
pub(crate) fn open_for_report(path: &Path) -> Result<Recording> {
    let mut recording = open(path)?;
    let origin = &mut recording.run_mut().origin;
    (origin.environment, origin.settings) = Default::default();
    Ok(recording)
}

/// Like [`open`], for a replay of which only `window` is wanted.
pub fn open_window(path: &Path, window: Range<Nanos>) -> Result<Recording> {
    open_with(path, |path| Recording::open_window(path, window))
}

/// How the run in one of the [`RunFiles`] began.
pub fn origin(path: &Path) -> Result<Origin> {
    Ok(Recording::origin(imports::recording_of(path)?)?)
}

fn open_with(
    path: &Path,
    open: impl FnOnce(&Path) -> Result<Recording, RecordingError>,
) -> Result<Recording> {
    let path = &imports::recording_of(path)?;
    // Asked first, since the run can end while it is being read.
    let is_locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    let is_being_written = File::open(path).is_ok_and(is_locked);
    let mut recording = open(path)?;
    let run = recording.run_mut();
    if is_being_written && run.trust.cut_short {
        (run.trust.cut_short, run.trust.in_progress) = (false, true);
        run.trust.incidents.remove(&Incident::RangesUnfinished);
    }
    // The setting came with redaction, so a recording that lacks it was never redacted.
    if !run.origin.settings.contains_key(RECORD_SECRETS.name) && !secrets::are_recorded()? {
        redaction::redact_run(run);
    }
    Ok(recording)
}

/// The run at `path` that started last. If there are others, it says so on stderr.
pub fn latest(path: &Path) -> Result<RunFiles> {
    let mut runs = all(path)?;
    let count = runs.len();
    let run = runs.swap_remove(count - 1);
    if count > 1 {
        let others = if run.0.len() > 1 { " and its other ranks" } else { "" };
        let (path, first) = (path.display(), run.0[0].display());
        say(format_args!("{path} holds {count} runs; using the latest, {first}{others}"));
    }
    Ok(run)
}

/// What stands for all files of one snapshot: `snapshot-3` for `snapshot-3-0.rocsys` and the rest.
fn name_of_all(files: &[PathBuf]) -> PathBuf {
    if files.len() == 1 { files[0].clone() } else { without_rank(&files[0]) }
}

fn without_rank(file: &Path) -> PathBuf {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    file.with_file_name(name.rsplit_once('-').map_or(&*name, |(start, _)| start))
}

/// The files that `path` stands for, if it is no file itself but the start of a snapshot's names.
fn ranks_of_snapshot(path: &Path) -> Option<RunFiles> {
    (!path.exists() && path.file_name()?.to_str()?.contains("snapshot")).then_some(())?;
    let directory = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let is_named = |files: &Vec<PathBuf>| {
        let start = without_rank(&files[0]);
        // The folder with the time stamp can be left out.
        files[0].ancestors().skip(1).take(2).any(|it| it == directory)
            && [start.file_name(), files[0].file_stem()].contains(&path.file_name())
    };
    RunDirectory::read(directory).ok()?.snapshots.into_iter().rfind(is_named).map(RunFiles)
}

/// Every run at `path`, oldest first. There is at least one.
pub fn all(path: &Path) -> Result<Vec<RunFiles>> {
    if let Some(files) = ranks_of_snapshot(path) {
        return Ok(vec![files]);
    }
    let kind = fs::metadata(path).with_context(|| {
        format!(
            "cannot open {}, which should be an output directory, a recording or a trace",
            path.display()
        )
    })?;
    if kind.is_file() {
        imports::recording_of(path)?;
        return Ok(vec![RunFiles(vec![path.into()])]);
    }
    ensure!(kind.is_dir(), "{} is a pipe or a device; save it as a file first", path.display());
    let RunDirectory { mut runs, snapshots, mut unreadable } = RunDirectory::read(path)
        .with_context(|| format!("cannot search {} for recordings", path.display()))?;
    if runs.is_empty() {
        runs = snapshots;
    } else if let Some(latest) = snapshots.last() {
        let (count, name) = (counted(snapshots.len() as u64, "snapshot"), name_of_all(latest));
        say(format_args!(
            "this leaves out {count}; to read one, name it, such as {}",
            shell_word(&name)
        ));
    }
    if runs.is_empty() {
        unreadable.pop().map_or(Ok(()), Err)?;
        runs = imports::runs_in(path)?;
    }
    if runs.is_empty() {
        bail!(
            "{} holds no recording (recording*.rocsys) and no trace; name the output directory of \
             rocsys-run, PyTorch's profiler or rocprofv3",
            path.display()
        );
    }
    unreadable.iter().for_each(|error| warn(format_args!("left out: {error}")));
    Ok(runs.into_iter().map(RunFiles).collect())
}
