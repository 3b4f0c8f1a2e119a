//! Reads a workload's dispatches and the counters that are needed, from any layout.

use std::collections::BTreeSet;
use std::fs::File;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;

use rocsys_report::text::truncate;

use super::format::CEILINGS;
use super::join::{Join, Matching, Pass};
use super::layout::{Layout, PassFile, Run, find_csv, sample_files};
use super::long::LongRows;
use super::rows::names_of;
use super::{Dispatch, Recorded, Workload, database, long, process_files, rows, wide};
use crate::hotspots::{KernelTrace, SampleFile, is_json};
use crate::input::is_gzipped;
use crate::metrics::formula::ColumnName;
use crate::{Error, Result};

impl Workload {
    /// Reads only the `wanted` columns, which is what keeps large workloads cheap.
    pub(crate) fn read(&self, wanted: &[ColumnName]) -> Result<Recorded> {
        let mut recorded = self.read_run(&self.runs[0], wanted)?;
        if let Some(first) = self.runs[0].rank {
            recorded.ranks = vec![first; recorded.dispatches.len()];
            for run in &self.runs[1..] {
                recorded.append(self.read_run(run, wanted)?);
                recorded.ranks.resize(recorded.dispatches.len(), run.rank.unwrap_or_default());
            }
            recorded.warnings.push(format!(
                "the {} folders of ranks are read as one workload; for a single rank, give --path {}",
                self.runs.len(),
                self.runs[0].directory.display()
            ));
        }
        let small_files = [&self.system.path, &self.runs[0].directory.join(CEILINGS)];
        recorded.warnings.extend(small_files.iter().filter_map(|path| unfinished_line(path)));
        recorded.note_gaps(wanted, self.multiplexing().is_some());
        let untimed =
            recorded.dispatches.iter().filter(|d| d.duration.is_nan() || d.duration == 0.0);
        if let count @ 1.. = untimed.count() {
            let warning =
                format!("{count} dispatches have no duration, so their rates mean nothing");
            recorded.warnings.push(warning);
        }
        let mut said = BTreeSet::new();
        recorded.warnings.retain(|warning| said.insert(warning.clone()));
        Ok(recorded)
    }

    /// The policy of iteration multiplexing, if it was used.
    fn multiplexing(&self) -> Option<&str> {
        Some(self.option("iteration_multiplexing")).filter(|policy| !policy.is_empty())
    }

    fn read_run(&self, run: &Run, wanted: &[ColumnName]) -> Result<Recorded> {
        let matching = match (self.multiplexing(), self.option("join_type")) {
            (Some(_), _) => Matching::Id,
            (None, "kernel") => Matching::Kernel,
            (None, _) => Matching::Sizes,
        };
        let mut join = Join::new(wanted, matching);
        let (mut source, mut levels) = (&run.directory, &[][..]);
        match &run.layout {
            Layout::Merged { file, levels: level_files } => {
                let pass = read_csv(file, None, wanted)?;
                (source, levels) = (file, if pass.is_long { &[][..] } else { level_files });
                join.add(pass);
            }
            Layout::PassFiles(files) => {
                let read = |file: &PassFile| read_csv(&file.path, file.level.as_deref(), wanted);
                read_in_parallel(files, read, |pass| join.add(pass))?;
            }
            Layout::ProcessFiles(passes) => {
                let read = |paths: &Vec<PathBuf>| {
                    one_pass(paths.iter().map(|path| process_files::read(path, wanted)), wanted)
                };
                read_in_parallel(passes, read, |pass| join.add(pass))?;
            }
            Layout::Databases(paths) => {
                let passes = read_databases(paths, wanted, matching == Matching::Id)?;
                passes.into_iter().for_each(|pass| join.add(pass));
            }
            Layout::SamplesOnly => {
                let files = sample_files(&run.directory);
                join.add(one_pass(
                    files.iter().map(|path| sampled_dispatches(path, wanted)),
                    wanted,
                )?);
            }
        }
        if join.lacks_times() {
            let missing = || Error::in_file(source, "has no column Start_Timestamp");
            let path = find_csv(&run.directory, "timestamps").ok_or_else(missing)?;
            join.add(read_csv(&path, None, wanted)?);
        }
        let recorded = join.finish().filter(|recorded| !recorded.dispatches.is_empty());
        let problem =
            "has no dispatches: the program launched no kernel that `profile` was to keep";
        let mut recorded = recorded.ok_or_else(|| Error::in_file(source, problem))?;
        let wanted_levels: BTreeSet<_> = wanted.iter().filter_map(|c| c.level.as_deref()).collect();
        for level in wanted_levels {
            if let Some(file) = levels.iter().find(|file| file.level.as_deref() == Some(level)) {
                recorded.read_level(&file.path, level, wanted)?;
                recorded.warnings.extend(unfinished_line(&file.path));
            }
        }
        if let Some(policy) = self.multiplexing() {
            recorded.fill_multiplexed(policy);
        }
        Ok(recorded)
    }
}

impl Recorded {
    /// Finds the columns that some dispatches lack, and drops those that all lack.
    fn note_gaps(&mut self, wanted: &[ColumnName], is_multiplexed: bool) {
        for (slot, column) in self.columns.iter_mut().enumerate() {
            column.take_if(|values| values.iter().all(|value| value.is_nan()));
            if column.as_ref().is_some_and(|values| values.iter().any(|value| value.is_nan())) {
                self.columns_with_gaps.push(slot);
            }
        }
        let gaps = self.columns_with_gaps.iter().filter_map(|&slot| self.columns[slot].as_ref());
        let rows =
            gaps.flat_map(|values| self.dispatches.iter().zip(values).filter(|(_, v)| v.is_nan()));
        let mut kernels = BTreeSet::new();
        kernels.extend(rows.map(|(dispatch, _)| dispatch.kernel));
        let (Some(&slot), Some(&kernel)) = (self.columns_with_gaps.first(), kernels.first()) else {
            return;
        };
        let others = |count: usize| match count {
            1 => String::new(),
            _ => format!(" and {} more", count - 1),
        };
        let cause =
            if is_multiplexed { ", being too few for every counter to get a turn," } else { "" };
        self.warnings.push(format!(
            "launches of {}{}{cause} lack {}{}; metrics that need these leave those launches out",
            truncate(&self.kernels[kernel], 60),
            others(kernels.len()),
            names_of(&wanted[slot], None)[0],
            others(self.columns_with_gaps.len()),
        ));
    }
}

/// Reads a CSV file of either layout.
fn read_csv(path: &Path, level: Option<&str>, wanted: &[ColumnName]) -> Result<Pass> {
    let file = rows::open(path)?;
    let mut pass = match file.column(long::NAME_COLUMN) {
        Some(_) => long::read(file, level, wanted)?,
        None => wide::read(file, level, wanted)?,
    };
    pass.recorded.warnings.extend(unfinished_line(path));
    Ok(pass)
}

/// Reads as many files at once as there are cores, and hands them over in order.
fn read_in_parallel<F: Sync, T: Send>(
    files: &[F],
    read: impl Fn(&F) -> Result<T> + Sync,
    mut take: impl FnMut(T),
) -> Result<()> {
    for batch in files.chunks(thread::available_parallelism().map_or(1, NonZero::get)) {
        thread::scope(|scope| {
            let readers: Vec<_> = batch.iter().map(|file| scope.spawn(|| read(file))).collect();
            readers.into_iter().try_for_each(|reader| {
                reader
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                    .map(&mut take)
            })
        })?;
    }
    Ok(())
}

/// The pass that consists of these processes.
fn one_pass(processes: impl Iterator<Item = Result<Pass>>, wanted: &[ColumnName]) -> Result<Pass> {
    let mut pass = Pass::long(wanted.len());
    for process in processes {
        pass.append(process?);
    }
    Ok(pass)
}

/// Databases with the same counters are processes of one pass, and so are all of a single run.
fn read_databases(paths: &[PathBuf], wanted: &[ColumnName], is_one_run: bool) -> Result<Vec<Pass>> {
    let mut passes: Vec<(Pass, BTreeSet<String>)> = Vec::new();
    let take = |(pass, counters): (Pass, BTreeSet<String>)| match passes
        .iter_mut()
        .find(|(_, known)| is_one_run || *known == counters)
    {
        Some((earlier, _)) => earlier.append(pass),
        None if counters.is_empty() => {}
        None => passes.push((pass, counters)),
    };
    read_in_parallel(paths, |path| database::read(path, wanted), take)?;
    Ok(passes.into_iter().map(|(pass, _)| pass).collect())
}

/// The dispatches during which the samples in `path` were taken.
fn sampled_dispatches(path: &Path, wanted: &[ColumnName]) -> Result<Pass> {
    if !is_json(path) {
        let missing =
            || Error::in_file(path, "has no kernel trace beside it; use `pc-samples` on it");
        return read_csv(&KernelTrace::beside(path).ok_or_else(missing)?, None, wanted);
    }
    let processes = SampleFile::read(path)?.processes.into_iter().map(|process| {
        let mut rows = LongRows::new(None, wanted);
        for (id, name, gpu, duration) in process.dispatches() {
            let kernel = rows.recorded().kernel(name.as_bytes());
            rows.begin(Dispatch { id, kernel, gpu, duration, shape: [0; 3] });
        }
        Ok(rows.finish())
    });
    one_pass(processes, wanted)
}

/// A warning if the file ends in a digit with no line end. A file that is cut off within its last
/// cell still has every cell, so this is the only sign of the damage.
fn unfinished_line(path: &Path) -> Option<String> {
    let (file, mut last) = (File::open(path).ok().filter(|_| !is_gzipped(path))?, [0]);
    file.read_exact_at(&mut last, file.metadata().ok()?.len().checked_sub(1)?).ok()?;
    let problem = "the last line has no end; if the file is cut off, its last number is wrong";
    last[0].is_ascii_digit().then(|| Error::in_file(path, problem).to_string())
}
