//! Finds the runs in an output directory.
//!
//! A run is one recording, or one for each rank of a job. A directory can hold many runs, in
//! time-stamped subdirectories or side by side under different process ids.

use crate::{Origin, Recording, RecordingError};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

/// Room for a time stamp and for a prefix that has directories of its own.
const MAX_DEPTH: usize = 6;
/// Ranks in different directories are of one job if they started this close together.
const START_SPREAD_NS: u64 = 120_000_000_000;

/// The recordings in a directory and in those below it.
pub struct RunDirectory {
    /// Oldest first, each with its recordings in order of rank.
    pub runs: Vec<Vec<PathBuf>>,
    /// The same for snapshots, which hold events that a recording or another snapshot has too.
    pub snapshots: Vec<Vec<PathBuf>>,
    /// Why each other file with the name of a recording is in no run.
    pub unreadable: Vec<RecordingError>,
}

impl RunDirectory {
    /// How the names of the private folders begin through which live runs are controlled.
    pub const CONTROL_PREFIX: &str = ".control-";
    /// The folder beside a job's recordings that holds the result of each rank.
    pub const RESULTS: &str = ".results";

    pub fn read(directory: &Path) -> io::Result<Self> {
        let (mut paths, mut found, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
        search(directory, MAX_DEPTH, &mut paths)?;
        let mut by_number = BTreeMap::<u32, Vec<_>>::new();
        for path in paths {
            // These are most of an origin's memory, and a job can have thousands of ranks.
            let (environment, settings) = Default::default();
            let read = Recording::origin_and_snapshot(&path);
            match read.map(|(origin, it)| (Origin { environment, settings, ..origin }, it)) {
                Ok((origin, None)) => found.push((path, origin)),
                Ok((origin, Some(it))) => {
                    by_number.entry(it.number).or_default().push((path, origin))
                }
                Err(error) => unreadable.push(error),
            }
        }
        let starts = by_number.values().flatten().map(|it| (it.0.clone(), it.1.start_realtime));
        let starts = BTreeMap::from_iter(starts);
        let mut snapshots = Vec::from_iter(by_number.into_values().flat_map(group));
        snapshots.sort_by_key(|files| starts[&files[0]]);
        Ok(Self { runs: group(found), snapshots, unreadable })
    }

    /// Sorts other files into [`runs`](Self::runs) as it does recordings.
    pub fn group(files: Vec<(PathBuf, Origin)>) -> Vec<Vec<PathBuf>> {
        group(files)
    }
}

fn is_recording(file_name: &str) -> bool {
    file_name.ends_with(".rocsys") && !file_name.starts_with('.')
}

fn search(directory: &Path, depth: usize, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_ours =
                name.starts_with(RunDirectory::CONTROL_PREFIX) || name == RunDirectory::RESULTS;
            if depth > 0 && !is_ours {
                search(&entry.path(), depth - 1, found)?;
            }
        } else if is_recording(&entry.file_name().to_string_lossy()) && entry.path().is_file() {
            found.push(entry.path());
        }
    }
    Ok(())
}

/// Sorts recordings into runs, oldest first.
fn group(mut found: Vec<(PathBuf, Origin)>) -> Vec<Vec<PathBuf>> {
    found.sort_by(|a, b| (a.1.start_realtime, &a.0).cmp(&(b.1.start_realtime, &b.0)));
    let distinct: BTreeSet<_> = found.iter().map(|(_, origin)| origin.rank).collect();
    let no_rank_repeats = distinct.len() == found.len();
    let mut runs: Vec<PartialRun> = Vec::new();
    for (path, origin) in found.into_iter().rev() {
        match runs.last_mut() {
            Some(run) if run.lacks(&origin) && (no_rank_repeats || run.is_near(&path, &origin)) => {
                run.paths.insert(origin.rank, path);
            }
            _ => runs.push(PartialRun { paths: [(origin.rank, path)].into(), latest: origin }),
        }
    }
    runs.into_iter().rev().map(|run| run.paths.into_values().collect()).collect()
}

/// A run whose recordings are being gathered, from the one that started last.
struct PartialRun {
    latest: Origin,
    /// By rank.
    paths: BTreeMap<Option<u32>, PathBuf>,
}

impl PartialRun {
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
        let names = |run: &Vec<PathBuf>| {
            run.iter().map(|path| path.to_str().unwrap()).collect::<Vec<_>>().join(" ")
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
