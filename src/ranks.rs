//! The place of this process in a parallel job, as launchers tell it, and the job's directory.

use crate::settings::{Settings, table::*};
use md5::{Digest, Md5};
use std::{
    env, fs,
    io::{self, ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

struct Launcher {
    rank: &'static str,
    /// The first that is set counts.
    count: &'static [&'static str],
    /// The same on all ranks of a job, and set anew for each.
    job: &'static [&'static str],
    is_in_charge: fn() -> bool,
}

const fn launcher(
    rank: &'static str,
    count: &'static [&'static str],
    job: &'static [&'static str],
) -> Launcher {
    Launcher { rank, count, job, is_in_charge: || true }
}

const SLURM_COUNTS: &[&str] = &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"];
const TORCH: Launcher = launcher("RANK", &["WORLD_SIZE"], &[]);

/// Innermost first, since each passes on the variables of those around it.
const LAUNCHERS: &[Launcher] = &[
    Launcher { is_in_charge: || env::var_os("LOCAL_RANK").is_some(), ..TORCH },
    launcher("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_SIZE"], &["PMIX_NAMESPACE"]),
    launcher("MV2_COMM_WORLD_RANK", &["MV2_COMM_WORLD_SIZE"], &[]),
    launcher("PMI_RANK", &["PMI_SIZE"], &["PMI_JOBID", "PALS_APID"]),
    launcher("PALS_RANKID", &["PALS_NRANKS"], &["PALS_APID"]),
    launcher("FLUX_TASK_RANK", &["FLUX_JOB_SIZE"], &["FLUX_JOB_ID"]),
    launcher("PMIX_RANK", SLURM_COUNTS, &["PMIX_NAMESPACE"]),
    Launcher {
        is_in_charge: is_slurm_task,
        ..launcher("SLURM_PROCID", SLURM_COUNTS, &["SLURM_STEP_ID"])
    },
    TORCH,
];

/// What else tells jobs apart, though several can share it.
const SURROUNDINGS: &[&str] = &[
    "SLURM_JOB_ID",
    "PBS_JOBID",
    "LSB_JOBID",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "MASTER_PORT",
];

/// How long after the first rank of a job with no id another can still be one of its own.
const START_SPREAD: Duration = Duration::from_secs(600);

/// A batch script and the shell of `salloc` have a `SLURM_PROCID` too.
fn is_slurm_task() -> bool {
    const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
    match env::var("SLURM_STEP_ID") {
        Ok(step) => step.parse::<u32>().is_ok_and(|step| step < FIRST_SPECIAL_STEP),
        Err(_) => env::var_os("ENVIRONMENT").is_none_or(|it| it != "BATCH"),
    }
}

fn number(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.trim().parse().ok()
}

fn current_launcher() -> Option<&'static Launcher> {
    LAUNCHERS.iter().find(|it| number(it.rank).is_some() && (it.is_in_charge)())
}

/// The rank of this process and the number of ranks, as far as a launcher has said.
pub fn rank() -> (Option<u32>, Option<u32>) {
    current_launcher()
        .map_or((None, None), |it| (number(it.rank), it.count.iter().find_map(|name| number(name))))
}

/// Whether this process is to be traced.
pub fn writes(settings: &Settings) -> bool {
    rank().0.is_none_or(|rank| settings.ids(RANK_FILTER_OUTPUT).contains(rank))
}

/// Whether this process is to print more than errors and losses.
pub fn speaks(settings: &Settings) -> bool {
    rank().0.is_none_or(|rank| match settings.text(RANK_FILTER_LOGS) {
        "" => {
            rank == settings
                .ids(RANK_FILTER_OUTPUT)
                .0
                .iter()
                .map(|it| *it.start())
                .min()
                .unwrap_or(0)
        }
        _ => settings.ids(RANK_FILTER_LOGS).contains(rank),
    })
}

/// Agrees with the job's other ranks on the time stamp in their paths: that of the first to
/// start, with a number added if another job has it. `claim` takes this rank's place under a time
/// stamp, and fails with `AlreadyExists` if an earlier job's rank has it.
///
/// The ranks share nothing but `directory`, so they agree by hidden files there, each written
/// once. Locks would not do: many cluster file systems have none.
pub fn agree_on_time(
    directory: &Path,
    own_time: &str,
    claim: impl Fn(&str) -> io::Result<()>,
) -> io::Result<String> {
    const MAX_TRIES: usize = 1000;
    let values = |names: &[&str]| names.iter().map(env::var_os).collect::<Vec<_>>();
    let id = values(current_launcher().map_or(&[], |it| it.job));
    let has_id = id.iter().any(Option::is_some);
    let job = short_hash(&format!("{id:?} {:?} {:?}", values(SURROUNDINGS), rank().1));
    let name = |attempt: usize| format!(".job-{job}-{attempt}");
    fs::create_dir_all(directory)?;
    let earlier = (0..).take_while(|&it| directory.join(name(it)).exists()).count();
    for name in (earlier.saturating_sub(1)..).take(MAX_TRIES).map(name) {
        let path = directory.join(&name);
        if !path.exists() {
            publish(&path, &reserve_time(directory, own_time, &name)?)?;
        } else if !has_id && age(&path, directory)? > START_SPREAD {
            continue;
        }
        let time = fs::read_to_string(&path)?;
        match claim(&time) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result.map(|()| time),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}

fn short_hash(text: &str) -> String {
    format!("{:x}", Md5::digest(text))[..12].to_owned()
}

fn reserve_time(directory: &Path, own_time: &str, job: &str) -> io::Result<String> {
    let (mut time, mut number) = (own_time.to_owned(), 1);
    loop {
        let path = directory.join(format!(".time-{}", short_hash(&time)));
        publish(&path, job)?;
        if fs::read_to_string(path)? == job {
            return Ok(time);
        }
        number += 1;
        time = format!("{own_time}_{number}");
    }
}

/// Makes `path` appear with all its text, unless it exists.
fn publish(path: &Path, text: &str) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let mut builder = tempfile::Builder::new();
    builder.permissions(fs::Permissions::from_mode(0o666));
    let mut file = builder.tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    // Closing it first makes a network file system show the text to other hosts.
    match file.into_temp_path().persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// By the file system's clock, since those of the hosts may disagree.
fn age(path: &Path, directory: &Path) -> io::Result<Duration> {
    let now = tempfile::tempfile_in(directory)?.metadata()?.modified()?;
    Ok(now.duration_since(path.metadata()?.modified()?).unwrap_or_default())
}
