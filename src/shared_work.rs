//! Shares a summary or a report among the processes that `mpirun` or `srun` started.
//!
//! They have only the launcher's variables and the run's directory in common. Each process but the first
//! stores [the results](rank_results) of its share of the ranks, and ends. The first does what a single
//! process does: it takes the results that are there and reads the other recordings. So it never waits,
//! and makes up for any process that is slow, dies or never starts.
//!
//! Only the first cannot be made up for. It leaves a token for each other process, and one that finds
//! none fails, so that no launch ends well without an answer.

use crate::{
    imports,
    messages::{self, say},
    ranks,
    runs::{self, RunFiles},
};
use anyhow::{Result, bail};
use md5::{Digest, Md5};
use rocsys_report::{
    parallel, rank_results,
    summary::{Options, Summary},
    text::count,
};
use rocsys_trace_schema::Recording;
use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

/// Each process lists the whole run, and more than this would only burden the file system.
const MAX_PROCESSES: u32 = 128;
/// A script can repeat a command, and its first process can be this many repeats ahead of another.
const MAX_TOKENS: u32 = 16;
/// An older token was left for a process that never started.
const TOKEN_LIFE: Duration = Duration::from_secs(3600);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Under mpirun or srun, whose processes share the work")]
pub struct Arguments {
    /// Do all the work in this process and print its answer, as without a launcher
    #[arg(long)]
    alone: bool,
    /// Fail if the first process has not started after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    launch_timeout: u64,
}

/// What the processes other than the first can do for a command.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// There is nothing to share, and each process may have a question of its own.
    Nothing,
    Summary,
    Report,
}

/// The run that this process is to read and print.
pub struct Lead {
    pub files: RunFiles,
    is_shared: bool,
}

struct Launch {
    index: u32,
    size: u32,
    folder: PathBuf,
}

impl Arguments {
    /// Finds the latest run at `path`. In a process that only helps, it does that and gives `None`.
    pub fn lead_or_help(&self, path: &Path, options: &Options, work: Work) -> Result<Option<Lead>> {
        let is_alone = self.alone || work == Work::Nothing;
        let Some((index, size)) = ranks::place_in_launch().filter(|_| !is_alone) else {
            return Ok(Some(Lead { files: runs::latest(path)?, is_shared: false }));
        };
        if index >= MAX_PROCESSES && path.is_dir() {
            return Ok(None);
        }
        messages::set_muted(index > 0);
        let files = runs::latest(path)?;
        messages::set_muted(false);
        if is_one_rank_of_a_job(&files) {
            return Ok(Some(Lead { files, is_shared: false }));
        }
        let folder = rank_results::folder_of(&files.paths()[0]);
        let launch = Launch { index, size: size.min(MAX_PROCESSES), folder };
        if index == 0 {
            launch.leave_tokens();
            return Ok(Some(Lead { files, is_shared: true }));
        }
        if index < launch.size {
            launch.help(&files, options, work, Duration::from_secs(self.launch_timeout))?;
        }
        Ok(None)
    }
}

/// There is then nothing to share, and the script of each rank may be asking about its own.
fn is_one_rank_of_a_job(files: &RunFiles) -> bool {
    matches!(files.paths(), [path] if runs::origin(path).is_ok_and(|it| it.job_size() > Some(1)))
}

fn is_stale(token: &Path) -> bool {
    let written = fs::metadata(token).and_then(|it| it.modified());
    written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > TOKEN_LIFE))
}

impl Lead {
    /// Call it when the recordings have been read for the last time.
    pub fn finish(&self, recordings: &[Recording], summary: &Summary) {
        if self.is_shared && recordings.len() > 1 {
            let [used, all] = [summary.results_used, recordings.len()].map(|it| count(it as u64));
            say(format_args!("used the stored results of {used} of {all} recordings"));
            rank_results::remove_large(recordings);
        }
    }
}

impl Launch {
    /// The names that the tokens of one process can have, for this command in this launch.
    fn tokens(&self, index: u32) -> impl Iterator<Item = PathBuf> {
        let command = Vec::from_iter(env::args_os().skip(1));
        let hash = Md5::digest(format!("{} {command:?}", ranks::job().description));
        (0..MAX_TOKENS).map(move |it| self.folder.join(format!("launch-{hash:x}-{index}-{it}")))
    }

    /// Where it cannot write, the others find that they cannot either.
    fn leave_tokens(&self) {
        _ = fs::create_dir_all(&self.folder);
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if file.file_name().to_string_lossy().starts_with("launch-") && is_stale(&file.path()) {
                _ = fs::remove_file(file.path());
            }
        }
        for index in 1..self.size {
            _ = self.tokens(index).find(|token| File::create_new(token).is_ok());
        }
    }

    fn help(
        &self,
        files: &RunFiles,
        options: &Options,
        work: Work,
        timeout: Duration,
    ) -> Result<()> {
        let probe = fs::create_dir_all(&self.folder)
            .and_then(|()| tempfile::NamedTempFile::new_in(&self.folder));
        if let Err(error) = probe {
            if self.index == 1 {
                let folder = self.folder.display();
                messages::warn(format_args!(
                    "process 0 does all the work, since the others cannot write to {folder}: {error}"
                ));
            }
            return Ok(());
        }
        drop(probe);
        let paths = files.paths();
        if paths.len() > 1
            && !imports::is_imported(&paths[0])
            && let Err(error) = self.store_share(paths, options, work)
        {
            messages::warn(format_args!(
                "process {} leaves its work to process 0: {error:#}",
                self.index
            ));
        }
        let start = Instant::now();
        while !self.tokens(self.index).any(|it| !is_stale(&it) && fs::remove_file(it).is_ok()) {
            if start.elapsed() >= timeout {
                bail!(
                    "this is process {} of a launch, which leaves the answer to process 0, but that has not started on {} \
                     after {} s; run the same command in all processes, on a directory that they share, or add --alone",
                    self.index,
                    self.folder.parent().unwrap_or(&self.folder).display(),
                    timeout.as_secs(),
                );
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Neighbouring ranks mostly have one host, and those that share a GPU must be read together.
    fn store_share(&self, paths: &[PathBuf], options: &Options, work: Work) -> Result<()> {
        let start_of = |index: u32| paths.len() * index as usize / self.size as usize;
        let share = start_of(self.index)..start_of(self.index + 1);
        let recordings =
            parallel::map(&paths[share.clone()], |_, path| runs::open_for_report(path))?;
        let recordings = Vec::from_iter(share.zip(&recordings));
        Ok(rank_results::leave_all(&recordings, options, work == Work::Report)?)
    }
}
