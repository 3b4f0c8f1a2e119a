//! The place of this process in a parallel job, as launchers tell it.

use anyhow::{Result, ensure};
use rocsys_settings::{AnySetting, Ids, Settings, table::*};
use std::env;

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

const OPEN_MPI_RANK: &str = "OMPI_COMM_WORLD_RANK";
const SLURM_COUNTS: &[&str] = &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"];
const TORCH: Launcher = launcher("RANK", &["WORLD_SIZE"], &[]);

/// Innermost first, since each passes on the variables of those around it.
const LAUNCHERS: &[Launcher] = &[
    Launcher { is_in_charge: || env::var_os("LOCAL_RANK").is_some(), ..TORCH },
    launcher(OPEN_MPI_RANK, &["OMPI_COMM_WORLD_SIZE"], &["PMIX_NAMESPACE"]),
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

/// These also help to tell jobs apart, although several jobs can have the same values.
const ENCLOSING_JOB_VARIABLES: &[&str] = &[
    "SLURM_JOB_ID",
    "PBS_JOBID",
    "LSB_JOBID",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "MASTER_PORT",
];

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
pub(crate) fn rank() -> (Option<u32>, Option<u32>) {
    current_launcher()
        .map_or((None, None), |it| (number(it.rank), it.count.iter().find_map(|name| number(name))))
}

/// The number of this process and the count of all, if `mpirun`, `srun` or their like started several.
/// `RANK` alone does not count, since containers and shells have it too.
pub(crate) fn place_in_launch() -> Option<(u32, u32)> {
    current_launcher().filter(|it| it.rank != TORCH.rank)?;
    let (rank, count) = rank();
    rank.zip(count).filter(|&(rank, count)| count > 1 && rank < count)
}

/// Whether stdout only seems to be a terminal. Open MPI gives each process one, wherever its own
/// output goes.
pub(crate) fn has_false_terminal() -> bool {
    number(OPEN_MPI_RANK).is_some()
}

/// The rank that the filters test, and the number of ranks.
fn rank_for_filters(settings: &Settings) -> (Option<u32>, Option<u32>) {
    number(&settings[RANK_FILTER_ID]).map_or_else(rank, |rank| (Some(rank), None))
}

/// What to say if `RANK_FILTER_ID` names a variable that holds no rank.
pub(crate) fn filter_remark(settings: &Settings) -> Option<String> {
    let variable = &settings[RANK_FILTER_ID];
    (!variable.is_empty() && number(variable).is_none()).then(|| {
        format!("RANK_FILTER_ID has no effect: the variable {variable} does not hold a number")
    })
}

/// Whether this process is to be traced. A filter that no rank of its job passes is an error.
pub(crate) fn is_traced(settings: &Settings) -> Result<bool> {
    let (rank, count) = match rank_for_filters(settings) {
        (Some(rank), count) => (rank, count.map(|count| count.max(rank.saturating_add(1)))),
        (None, _) => (0, Some(1)),
    };
    let job = match count {
        Some(1) => "this is the only rank, 0".to_owned(),
        Some(count) => format!("this job has ranks 0-{}", count - 1),
        None => "ranks count from 0".to_owned(),
    };
    let filters: [(&AnySetting, _, _); 2] = [
        (RANK_FILTER_OUTPUT, settings[RANK_FILTER_OUTPUT].lowest(), false),
        (RANK_FILTER_LOGS, settings[RANK_FILTER_LOGS].as_ref().and_then(Ids::lowest), true),
    ];
    for (filter, lowest, may_be_empty) in filters {
        ensure!(
            lowest.map_or(may_be_empty, |lowest| count.is_none_or(|count| lowest < count)),
            "{}={} matches no rank: {job}; name one of them, or unset it",
            filter.name,
            settings.spelling(filter)
        );
    }
    Ok(settings[RANK_FILTER_OUTPUT].contains(rank))
}

/// Whether this process is to print more than errors and losses.
pub(crate) fn prints_messages(settings: &Settings) -> bool {
    rank_for_filters(settings).0.is_none_or(|rank| match &settings[RANK_FILTER_LOGS] {
        None => rank == settings[RANK_FILTER_OUTPUT].lowest().unwrap_or(0),
        Some(ranks) => ranks.contains(rank),
    })
}

/// What the ranks of one job have in common.
pub(crate) struct JobIdentity {
    pub description: String,
    /// If not, a later job can have the same description.
    pub has_id: bool,
}

pub(crate) fn job() -> JobIdentity {
    let values = |names: &[&str]| names.iter().map(env::var_os).collect::<Vec<_>>();
    let id = values(current_launcher().map_or(&[], |it| it.job));
    JobIdentity {
        description: format!("{id:?} {:?} {:?}", values(ENCLOSING_JOB_VARIABLES), rank().1),
        has_id: id.iter().any(Option::is_some),
    }
}
