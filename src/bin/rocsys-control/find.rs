//! Finds the one job that is running in a directory.

use crate::job::{Folder, Job};
use anyhow::{Context, Result, anyhow, bail};
use rocsys::messages::shell_word;
use rocsys_collector::control::{ControlFolder, FOLDER_PREFIX, OpenError};
use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

/// How many levels of directories are searched, the same as in the search for recordings.
const MAX_DEPTH: usize = 6;
/// A run that was launched just before this command may not have made its folder yet.
const START_UP_TIME: Duration = Duration::from_secs(2);

/// Finds the job that is running at `path`, and asks its ranks for their status.
pub(crate) fn running_job(path: &Path, timeout: Option<Duration>) -> Result<Job> {
    let began = Instant::now();
    let mut jobs = loop {
        match candidates(path) {
            Ok(jobs) => break jobs,
            Err(error) if began.elapsed() >= START_UP_TIME => return Err(error),
            Err(_) => thread::sleep(Duration::from_millis(50)),
        }
    };
    thread::scope(|scope| {
        let asked =
            Vec::from_iter(jobs.iter_mut().map(|job| scope.spawn(|| job.ask_for_status(timeout))));
        asked
            .into_iter()
            .try_for_each(|it| it.join().map_err(|_| anyhow!("cannot ask the ranks"))?)
    })?;
    let (mut running, silent): (Vec<_>, Vec<_>) =
        jobs.into_iter().partition(|job| job.answers().next().is_some());
    match running.len() {
        1 => Ok(running.remove(0)),
        0 => bail!(
            "no run answers in {}: {}. If it has ended or was killed, read it with `rocsys-trace summary`",
            shell_word(path),
            Vec::from_iter(silent.iter().flat_map(Job::problems)).join("; ")
        ),
        count => {
            let recordings = running
                .iter()
                .filter_map(|job| Some(shell_word(&job.answers().next()?.recording())));
            let recordings = Vec::from_iter(recordings).join(", ");
            bail!(
                "{count} runs are going in {}; name one by its recording: {recordings}",
                shell_word(path)
            )
        }
    }
}

/// The jobs that may be running; at least one.
fn candidates(path: &Path) -> Result<Vec<Job>> {
    let shown = shell_word(path);
    let facts = fs::metadata(path).with_context(|| {
        format!("cannot open {shown}; name the directory that was given to `rocsys-run -o`")
    })?;
    let recording = path.file_name().filter(|_| !facts.is_dir()).map(|it| it.to_string_lossy());
    let (directory, depth) = match &recording {
        Some(_) => (path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new(".")), 0),
        None => (path, MAX_DEPTH),
    };
    let mut found = Found::default();
    found.search(directory, depth).with_context(|| format!("cannot read {shown}"))?;
    let (mut by_name, mut refusal) = (BTreeMap::<_, Vec<_>>::new(), None);
    for (directory, name) in found.folders {
        match ControlFolder::open(&directory, &name) {
            Ok(folder) => {
                let folder = Folder { directory, folder };
                // The ranks of a job can have folders of the same name in different directories,
                // but so can unrelated runs.
                let key = (name, (!folder.is_part_of_job()).then(|| folder.directory.clone()));
                by_name.entry(key).or_default().push(folder);
            }
            Err(OpenError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {}
            Err(OpenError::OtherUser(user)) => {
                refusal = Some(format!(
                    "the run in {shown} belongs to user {user}, and only its owner can control it"
                ));
            }
            Err(error) => {
                refusal = Some(format!("cannot use {}: {error}", shell_word(&directory.join(name))))
            }
        }
    }
    let mut jobs = Vec::from_iter(by_name.into_values().flat_map(Job::group));
    jobs.retain(|job| recording.as_ref().is_none_or(|name| job.has_recording(name)));
    let has_killed = !jobs.is_empty();
    jobs.retain(Job::may_be_running);
    match refusal {
        _ if !jobs.is_empty() => Ok(jobs),
        Some(refusal) => bail!(refusal),
        None if has_killed => bail!(
            "the run in {shown} was killed; `rocsys-trace summary {shown}` reads what it left"
        ),
        None if found.has_recording => {
            bail!("the run in {shown} has ended; `rocsys-trace summary {shown}` reads it")
        }
        None => bail!(
            "there is no run in {shown}; name the directory that was given to `rocsys-run -o`"
        ),
    }
}

#[derive(Default)]
struct Found {
    /// The directory and the name of each control folder.
    folders: Vec<(PathBuf, String)>,
    has_recording: bool,
}

impl Found {
    /// Follows no links, and passes over what it may not read below `directory`.
    fn search(&mut self, directory: &Path, depth: usize) -> io::Result<()> {
        for entry in fs::read_dir(directory)?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if !entry.file_type().is_ok_and(|it| it.is_dir()) {
                self.has_recording |= name.ends_with(".rocsys");
            } else if name.starts_with(FOLDER_PREFIX) {
                self.folders.push((directory.to_owned(), name));
            } else if depth > 0 {
                _ = self.search(&entry.path(), depth - 1);
            }
        }
        Ok(())
    }
}
