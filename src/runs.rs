//! Finds the recordings that a `RUN` argument stands for.
//!
//! A run is one recording, or one for each rank of a job. An output directory can hold many
//! runs, in time-stamped subdirectories or side by side under different process ids.

use crate::{
    messages::{say, warn},
    secrets,
};
use anyhow::{Context, Result, bail};
use rocsys_trace_schema::{Incident, Origin, Recording, redaction};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

/// Room for a time stamp and for a prefix that has directories of its own.
const MAX_DEPTH: usize = 6;
/// Ranks in different directories are of one job if they started this close together.
const START_SPREAD_NS: u64 = 120_000_000_000;

/// The recordings of one run, in order of rank. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunFiles(Vec<PathBuf>);

impl RunFiles {
    pub fn paths(&self) -> &[PathBuf] {
        &self.0
    }

    /// Opens them all; one that cannot be read is an error.
    pub fn open(&self) -> Result<Vec<Recording>> {
        self.0.iter().map(|path| open(path)).collect()
    }
}

/// Opens a recording as it is to be shown. What an older release recorded beyond today's rules is
/// left out, unless the settings ask for it.
pub fn open(path: &Path) -> Result<Recording> {
    // Asked first, since the run can end while it is being read.
    let is_locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    let is_being_written = File::open(path).is_ok_and(is_locked);
    let mut recording = Recording::open(path)?;
    let run = recording.run_mut();
    if is_being_written && run.trust.cut_short {
        (run.trust.cut_short, run.trust.in_progress) = (false, true);
        run.trust.incidents.remove(&Incident::RangesUnfinished);
    }
    if run.origin.switch(redaction::SETTING).is_none() && !secrets::are_recorded()? {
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

/// Every run at `path`, oldest first. There is at least one.
pub fn all(path: &Path) -> Result<Vec<RunFiles>> {
    let kind = fs::metadata(path).with_context(|| {
        format!(
            "cannot open {}, which should be an output directory or a recording",
            path.display()
        )
    })?;
    if kind.is_file() {
        return Ok(vec![RunFiles(vec![path.into()])]);
    }
    let mut paths = Vec::new();
    search(path, MAX_DEPTH, &mut paths)
        .with_context(|| format!("cannot search {} for recordings", path.display()))?;
    let (mut found, mut faults) = (Vec::new(), Vec::new());
    for path in paths {
        match Recording::origin(&path) {
            Ok(origin) => found.push((path, origin)),
            Err(fault) => faults.push(fault),
        }
    }
    if found.is_empty() {
        faults.pop().map_or(Ok(()), Err)?;
        bail!(
            "{} holds no recording (recording*.rocsys); name the output directory of rocsys-run",
            path.display()
        );
    }
    faults.iter().for_each(|fault| warn(format_args!("left out: {fault}")));
    Ok(group(found))
}

fn is_recording(file_name: &str) -> bool {
    file_name.ends_with(".rocsys") && !file_name.starts_with('.')
}

fn search(directory: &Path, depth: usize, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            if depth > 0 {
                search(&entry.path(), depth - 1, found)?;
            }
        } else if is_recording(&entry.file_name().to_string_lossy()) && entry.path().is_file() {
            found.push(entry.path());
        }
    }
    Ok(())
}

/// Sorts recordings into runs, oldest first.
fn group(mut found: Vec<(PathBuf, Origin)>) -> Vec<RunFiles> {
    found.sort_by(|a, b| (a.1.start_realtime, &a.0).cmp(&(b.1.start_realtime, &b.0)));
    let distinct: BTreeSet<_> = found.iter().map(|(_, origin)| origin.rank).collect();
    let no_rank_repeats = distinct.len() == found.len();
    let mut jobs: Vec<Job> = Vec::new();
    for (path, origin) in found.into_iter().rev() {
        match jobs.last_mut() {
            Some(job) if job.lacks(&origin) && (no_rank_repeats || job.is_near(&path, &origin)) => {
                job.paths.insert(origin.rank, path);
            }
            _ => jobs.push(Job { paths: [(origin.rank, path)].into(), latest: origin }),
        }
    }
    jobs.into_iter().rev().map(|job| RunFiles(job.paths.into_values().collect())).collect()
}

/// A run whose recordings are being gathered, from the one that started last.
struct Job {
    latest: Origin,
    /// By rank.
    paths: BTreeMap<Option<u32>, PathBuf>,
}

impl Job {
    /// A rank that is seen again belongs to another run.
    fn lacks(&self, origin: &Origin) -> bool {
        origin.rank.and(self.latest.rank).is_some()
            && origin.rank_count == self.latest.rank_count
            && !self.paths.contains_key(&origin.rank)
    }

    fn is_near(&self, path: &Path, origin: &Origin) -> bool {
        self.paths[&self.latest.rank].parent() == path.parent()
            || self.latest.start_realtime - origin.start_realtime <= START_SPREAD_NS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Groups recordings given as (path, start in seconds, rank, number of ranks).
    fn grouped(files: &[(&str, u64, Option<u32>, u32)]) -> Vec<String> {
        let found = files.iter().map(|&(path, start, rank, count)| {
            let (start_realtime, rank_count) = (start * 1_000_000_000, rank.map(|_| count));
            (path.into(), Origin { start_realtime, rank, rank_count, ..Origin::default() })
        });
        let names = |run: &RunFiles| {
            run.0.iter().map(|path| path.to_str().unwrap()).collect::<Vec<_>>().join(" ")
        };
        group(found.collect()).iter().map(names).collect()
    }

    #[test]
    fn recordings_without_ranks_are_runs_of_their_own() {
        assert_eq!(grouped(&[("t/7", 9, None, 0), ("t/8", 5, None, 0)]), ["t/8", "t/7"]);
    }

    #[test]
    fn a_job_that_starts_across_a_minute_is_one_run() {
        let files = [
            ("a/0", 1, Some(0), 2),
            ("a/1", 2, Some(1), 2),
            ("b/1", 59, Some(1), 2),
            ("c/0", 60, Some(0), 2),
        ];
        assert_eq!(grouped(&files), ["a/0 a/1", "c/0 b/1"]);
    }

    #[test]
    fn ranks_left_by_a_larger_or_older_job_stay_out() {
        let files = [("0", 50, Some(0), 2), ("1", 50, Some(1), 2), ("2", 1, Some(2), 3)];
        assert_eq!(grouped(&files), ["2", "0 1"]);
        let files = [("a/0", 1, Some(0), 2), ("a/1", 2, Some(1), 2), ("b/0", 900, Some(0), 2)];
        assert_eq!(grouped(&files), ["a/0 a/1", "b/0"]);
    }

    #[test]
    fn hosts_whose_clocks_disagree_are_still_one_run() {
        assert_eq!(grouped(&[("a/0", 1, Some(0), 2), ("b/1", 9000, Some(1), 2)]), ["a/0 b/1"]);
    }
}
