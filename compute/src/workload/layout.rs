//! Finds which of the known layouts a workload directory has.

use std::path::{Path, PathBuf};

use super::format::{ACCUMULATOR_SUFFIX, COUNTERS, SAMPLES};
use super::rows;
use crate::hotspots::is_json;
use crate::input::name_of;
use crate::{Error, Result};

/// Where the counters are. A directory that has several layouts is read by the first.
pub(super) enum Layout {
    /// `pmc_perf.csv`, and the files of the level counters' passes.
    Merged { file: PathBuf, levels: Vec<PassFile> },
    /// `results_<pass>.csv`, or `pmc_perf_<pass>.csv` with the level counters' files.
    PassFiles(Vec<PassFile>),
    /// `counters_<pass>_<pid>.csv` of each process, grouped by pass.
    ProcessFiles(Vec<Vec<PathBuf>>),
    /// A rocpd database for each pass and process.
    Databases(Vec<PathBuf>),
    /// PC samples and their kernel traces, with no counters.
    SamplesOnly,
}

pub(super) struct PassFile {
    pub path: PathBuf,
    /// The level counter that the pass accumulates, if its file is named after one.
    pub level: Option<String>,
}

/// The files of one profiled command, or of one of its ranks.
pub(super) struct Run {
    pub directory: PathBuf,
    pub rank: Option<u64>,
    pub layout: Layout,
}

/// The name of a CSV file, gzipped or not, without its endings.
pub(super) fn csv_stem(path: &Path) -> Option<&str> {
    let name = name_of(path);
    name.strip_suffix(".gz").unwrap_or(name).strip_suffix(".csv")
}

/// The CSV file of this stem, gzipped or not.
pub(super) fn find_csv(directory: &Path, stem: &str) -> Option<PathBuf> {
    let paths = ["csv", "csv.gz"].map(|ending| directory.join(format!("{stem}.{ending}")));
    paths.into_iter().find(|path| path.is_file())
}

/// A directory's entries by name, without gzipped copies of others and hidden files.
fn entries_of(directory: &Path) -> Vec<PathBuf> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    let is_copy = |path: &Path| name_of(path).ends_with(".gz") && path.with_extension("").exists();
    paths.retain(|path| !name_of(path).starts_with('.') && !is_copy(path));
    paths.sort();
    paths
}

/// The pid at the end of `<name>_<pid>`, and the name.
fn split_pid(stem: &str) -> Option<(&str, u64)> {
    let (name, pid) = stem.rsplit_once('_')?;
    Some((name, pid.parse().ok()?))
}

/// `SQ_LEVEL_WAVES` for that name, and for `results_pmc_perf_SQ_LEVEL_WAVES_ACCUM`.
fn level_of(stem: &str) -> Option<&str> {
    let name = stem.trim_start_matches("results_").trim_start_matches("pmc_perf_");
    let is_counter = name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    let is_level = is_counter && name.starts_with(|first: char| first.is_ascii_uppercase());
    is_level.then(|| name.trim_end_matches(ACCUMULATOR_SUFFIX))
}

fn is_results_file(stem: &str) -> bool {
    stem.starts_with("results_")
}

/// Whether a file such as `results_summary.csv` has neither the name nor the header of a pass.
fn is_other_table(file: &PassFile) -> bool {
    let has_known_name = file.level.is_some() || name_of(&file.path).contains("pmc_");
    !has_known_name && rows::open(&file.path).is_err()
}

/// `pmc_perf_old.csv` is a user's copy of a merged file, not a pass.
fn is_pmc_perf_file(stem: &str) -> bool {
    let name = stem.strip_prefix("pmc_perf_");
    name.is_some_and(|name| name.parse::<u32>().is_ok() || level_of(name).is_some())
}

impl Layout {
    fn of(directory: &Path) -> Option<Self> {
        let entries = entries_of(directory);
        let tables = || entries.iter().filter_map(|path| Some((path, csv_stem(path)?)));
        let files = |is_wanted: &dyn Fn(&str) -> bool| -> Vec<PassFile> {
            let wanted = tables().filter(|(_, stem)| is_wanted(stem));
            let file = |(path, stem): (&PathBuf, _)| PassFile {
                path: path.clone(),
                level: level_of(stem).map(String::from),
            };
            wanted.map(file).collect()
        };
        if let Some(file) = find_csv(directory, COUNTERS.trim_end_matches(".csv")) {
            return Some(Self::Merged { file, levels: files(&|stem| level_of(stem).is_some()) });
        }
        for is_pass in [is_results_file, is_pmc_perf_file] {
            let mut passes = files(&is_pass);
            passes.retain(|file| !is_other_table(file));
            if !passes.is_empty() {
                passes.extend(files(&|stem| stem.starts_with("SQ") && level_of(stem).is_some()));
                return Some(Self::PassFiles(passes));
            }
        }
        let mut processes: Vec<_> = tables()
            .filter_map(|(path, stem)| Some((split_pid(stem.strip_prefix("counters_")?)?, path)))
            .collect();
        if !processes.is_empty() {
            processes.sort();
            let passes = processes.chunk_by(|a, b| a.0.0 == b.0.0);
            let paths = passes.map(|pass| pass.iter().map(|&(_, path)| path.clone()).collect());
            return Some(Self::ProcessFiles(paths.collect()));
        }
        let mut databases = entries.clone();
        databases.retain(|path| name_of(path).ends_with(".db"));
        if !databases.is_empty() {
            // Processes are in the same order in every pass only if pids sort as numbers.
            databases.sort_by_cached_key(|path| {
                let stem = name_of(path).trim_end_matches(".db");
                split_pid(stem).map(|(name, pid)| (name.to_owned(), pid))
            });
            return Some(Self::Databases(databases));
        }
        (!sample_files(directory).is_empty()).then_some(Self::SamplesOnly)
    }
}

/// The files of PC samples. Releases that write CSV files repeat the samples as JSON.
pub(super) fn sample_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = [entries_of(directory), entries_of(&directory.join(SAMPLES))].concat();
    let is_table = |path: &PathBuf| {
        let endings = ["pc_sampling_host_trap", "pc_sampling_stochastic"];
        csv_stem(path).is_some_and(|stem| endings.iter().any(|ending| stem.ends_with(ending)))
    };
    match files.iter().any(is_table) {
        true => files.retain(is_table),
        false => files.retain(|path| is_json(path) && name_of(path).contains("ps_file")),
    }
    files
}

/// The number of a folder named `3`, `rank3` or `rank_3`.
fn rank_of(folder: &Path) -> Option<u64> {
    name_of(folder).trim_start_matches("rank").trim_start_matches(['_', '-']).parse().ok()
}

/// The run in a rank's folder, or in the one folder within it, such as `0/MI300X`.
fn run_of_rank(folder: &Path, rank: u64) -> Option<Run> {
    let run = |directory: PathBuf| {
        Some(Run { layout: Layout::of(&directory)?, directory, rank: Some(rank) })
    };
    run(folder.into()).or_else(|| {
        let mut inside = entries_of(folder).into_iter().filter_map(run);
        inside.next().filter(|_| inside.next().is_none())
    })
}

/// The directory itself or, if it has no counters, its folder for each rank. The list is never
/// empty.
pub(super) fn find_runs(directory: &Path) -> Result<Vec<Run>> {
    if let Err(error) = directory.read_dir() {
        return Err(Error::in_file(directory, format!("no workload directory: {error}")));
    }
    if let Some(layout) = Layout::of(directory) {
        return Ok(vec![Run { directory: directory.into(), rank: None, layout }]);
    }
    let mut folders = entries_of(directory);
    folders.retain(|path| path.is_dir());
    let mut ranks: Vec<_> =
        folders.iter().filter_map(|path| Some((rank_of(path)?, path))).collect();
    ranks.sort();
    let runs: Vec<_> = ranks.iter().map(|&(rank, path)| run_of_rank(path, rank)).collect();
    if runs.iter().any(Option::is_some) {
        let found = runs.into_iter().zip(ranks).map(|(run, (_, path))| {
            run.ok_or_else(|| {
                Error::in_file(path, "has no counters; give --path another rank's folder")
            })
        });
        return found.collect();
    }
    let advice = match folders.iter().find(|folder| Layout::of(folder).is_some()) {
        Some(inside) => format!("did you mean {}?", inside.display()),
        None => "--path names the directory that `profile` wrote".into(),
    };
    Err(Error::in_file(directory, format!("has no {COUNTERS} and no files of passes; {advice}")))
}
