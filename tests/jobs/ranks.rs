//! The files and messages of ranks, under the variables that launchers set.

use crate::{job_directory, trace_command, visible};
use rocsys_test_support::{Cmd, Scratch};
use rocsys_trace_schema::Recording;
use std::path::Path;

const SLURM: [&str; 2] = ["SLURM_PROCID", "SLURM_NTASKS"];
const PMI: [&str; 2] = ["PMI_RANK", "PMI_SIZE"];
const OPEN_MPI: [&str; 2] = ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"];
const TORCH: [&str; 2] = ["RANK", "WORLD_SIZE"];

fn rank(scratch: &Scratch, variables: [&str; 2], rank: u32, count: u32) -> Cmd {
    let values = [rank, count].map(|it| it.to_string());
    scratch.rocsys("rocsys-run").envs(variables.into_iter().zip(values)).args(["-o", "out"])
}

/// Starts all at once, and gives what they said.
fn run_job(count: u32, command: impl Fn(u32) -> Cmd) -> String {
    let running: Vec<_> = (0..count).map(|rank| command(rank).spawn()).collect();
    running.into_iter().map(|it| it.wait().exited_with(0).stderr).collect()
}

fn ranks_in(directory: &Path) -> Vec<u32> {
    let recordings = visible(directory).into_iter();
    let recordings = recordings.filter(|it| it.extension().is_some_and(|it| it == "rocsys"));
    let mut ranks: Vec<_> =
        recordings.map(|it| Recording::origin(it).unwrap().rank.unwrap()).collect();
    ranks.sort_unstable();
    ranks
}

#[test]
fn ranks_share_a_directory_whenever_they_start_and_only_one_speaks() {
    for (variables, count) in [(SLURM, 64), (PMI, 4), (OPEN_MPI, 4), (TORCH, 4)] {
        let scratch = Scratch::new();
        // With nanoseconds in it, every rank starts across a boundary.
        let said = run_job(count, |number| {
            rank(&scratch, variables, number, count).env("ROCSYS_TIME_FORMAT", "%S.%N").arg("true")
        });
        assert_eq!(ranks_in(&job_directory(&scratch)), Vec::from_iter(0..count));
        assert!((1..=6).contains(&said.lines().count()), "{said}");
    }
}

#[test]
fn jobs_with_one_time_stamp_get_a_directory_each() {
    let scratch = Scratch::new();
    let start = |variables, number| {
        rank(&scratch, variables, number, 3).env("ROCSYS_TIME_FORMAT", "now").arg("true")
    };
    for _ in 0..2 {
        run_job(3, |number| start(PMI, number));
    }
    run_job(6, |it| start(SLURM, it / 2).env("SLURM_STEP_ID", (it % 2).to_string()));
    let directories = ["now", "now_2", "now_3", "now_4"].map(|it| scratch.path("out").join(it));
    assert_eq!(visible(scratch.path("out")), directories);
    directories.iter().for_each(|directory| assert_eq!(ranks_in(directory), [0, 1, 2]));
}

#[test]
fn the_innermost_launcher_names_the_rank() {
    let rank_under = |variables: &[(&str, &str)]| {
        let scratch = Scratch::new();
        scratch.traced("true").envs(variables.iter().copied()).succeeds();
        let mut files = visible(scratch.path("out")).into_iter();
        Recording::origin(files.next_back().unwrap()).unwrap().rank
    };
    assert_eq!(rank_under(&[("SLURM_PROCID", "1"), ("RANK", "9"), ("LOCAL_RANK", "1")]), Some(9));
    assert_eq!(rank_under(&[("RANK", "0"), ("SLURM_PROCID", "1"), ("PMI_RANK", "5")]), Some(5));
    assert_eq!(rank_under(&[("SLURM_PROCID", "0"), ("ENVIRONMENT", "BATCH")]), None);
}

#[test]
fn filters_choose_who_writes_and_who_speaks() {
    let scratch = Scratch::new();
    let said = run_job(4, |number| {
        let script = format!("touch ran-{number}");
        rank(&scratch, PMI, number, 4).args([
            "--rank-filter-output",
            "1,3",
            "--",
            "sh",
            "-c",
            &script,
        ])
    });
    assert_eq!(ranks_in(&job_directory(&scratch)), [1, 3]);
    assert!(scratch.path("ran-0").exists() && scratch.path("ran-2").exists());
    assert!(said.contains("recording-1.rocsys") && !said.contains("recording-3"), "{said}");
    trace_command(&scratch, "merge out -o job.pftrace")
        .succeeds()
        .stderr_has("ranks 0, 2: left out by --rank-filter-output");

    let said =
        run_job(2, |it| rank(&scratch, PMI, it, 2).args(["--rank-filter-logs", "1", "true"]));
    assert!(said.contains("recording-1.rocsys") && !said.contains("recording-0"), "{said}");
}

#[test]
fn a_filter_that_matches_no_rank_is_an_error_before_the_program_starts() {
    let scratch = Scratch::new();
    let (output, logs) = ("--rank-filter-output", "--rank-filter-logs");
    for flags in [[output, "4-7"], [output, "none"], [logs, "9"]] {
        let run = rank(&scratch, PMI, 1, 4).args(flags).args(["--", "touch", "ran"]).run();
        run.exited_with(2).stderr_has("matches no rank: this job has ranks 0-3");
    }
    let alone = scratch.launcher("rocsys-run").args([output, "3", "--", "touch", "ran"]).run();
    alone.exited_with(2).stderr_has("matches no rank");
    assert!(visible(scratch.dir()).is_empty());
    rank(&scratch, PMI, 1, 4).args([output, "3-7", logs, "none", "--", "true"]).succeeds();
}
