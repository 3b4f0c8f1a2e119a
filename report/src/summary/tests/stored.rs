//! A stored result gives what its recording does, or is not used.

use super::*;
use crate::{rank_results, render::HtmlReport};
use std::{fs, path::PathBuf};

/// All that a summary can print, and the number of results that were used.
fn printed(recordings: &[Recording]) -> (String, usize) {
    let summary = &Summary::of(recordings, &|_| {}).unwrap();
    (json(summary) + &csv(summary) + &summary.text(Style::PLAIN, 100), summary.results_used)
}

/// The same for the JSON and the page.
fn outputs(recordings: &[Recording], options: &Options) -> (String, usize) {
    let summary = &Summary::with(recordings, options, &|_| {}).unwrap();
    let page = HtmlReport { name: "run", recordings, summary, base: None }.render(&|_| {}).unwrap();
    (json(summary) + &page, summary.results_used)
}

fn leave_all(recordings: &[Recording]) {
    let all = Vec::from_iter(recordings.iter().enumerate());
    rank_results::leave_all(&all, &Options::default(), true).unwrap();
}

fn remove_all(recordings: &[Recording]) {
    recordings.iter().for_each(|it| _ = fs::remove_dir_all(rank_results::folder_of(it.path())));
}

/// Every run of the tests passes through this, so a field that a result loses fails some test. A rank is
/// put before the others, whose names and GPUs then have other numbers in the job than in their results.
pub(super) fn assert_results_change_nothing(run: &Made) {
    let first = rank_on(0, &["GPU-first"], 1);
    let paths = first.recordings.iter().chain(&run.recordings).map(Recording::path);
    let job = Vec::from_iter(paths.map(|path| Recording::open(path).unwrap()));
    let (expected, _) = printed(&job);
    store_results(&Vec::from_iter(job.iter().enumerate()), &Options::default(), u64::MAX).unwrap();
    let (found, used) = printed(&job);
    remove_all(&job);
    // Past the room for names, results are not used.
    assert!(used == job.len() || found.matches("\"name\"").count() > walker::MAX_NAMES_IN_PARALLEL);
    let differing = found.lines().zip(expected.lines()).find(|(found, expected)| found != expected);
    assert_eq!(differing, None);
    assert_eq!(found.len(), expected.len());
}

fn rank_on(rank: u32, gpus: &[&str], kernel_length: u64) -> Made {
    let mut run = MadeUp::rank(rank, 3);
    run.new_process(gpus);
    for _ in 0..4 {
        let launch = run.range("load", |run| {
            run.now += 500;
            run.call("hipLaunchKernel", 1)
        });
        run.kernel("gemm", launch, run.now, run.now + kernel_length);
    }
    run.finish()
}

fn leave_each(job: &Made) {
    (0..)
        .zip(&job.recordings)
        .for_each(|(rank, it)| rank_results::leave_if_small(it, rank).unwrap());
}

fn summary_file(recording: &Recording) -> PathBuf {
    let files = fs::read_dir(rank_results::folder_of(recording.path())).unwrap();
    files.map(|it| it.unwrap().path()).find(|it| it.extension().unwrap() == "summary").unwrap()
}

#[test]
fn ranks_with_a_gpu_each_leave_their_own_results_and_those_that_share_one_do_not() {
    for (gpus, used) in [(["GPU-a", "GPU-b", "GPU-c"], 3), (["GPU-a", "GPU-b", "GPU-a"], 0)] {
        let job = Made::from_iter(
            (0..).zip(gpus).map(|(rank, gpu)| rank_on(rank, &[gpu], 10 + 20 * u64::from(rank))),
        );
        let (expected, _) = outputs(&job.recordings, &Options::default());
        leave_each(&job);
        assert_eq!(outputs(&job.recordings, &Options::default()), (expected.clone(), used));
        leave_all(&job.recordings);
        assert_eq!(outputs(&job.recordings, &Options::default()), (expected, 3));
    }
}

#[test]
fn a_result_is_not_used_after_a_rank_that_shares_its_gpu_has_changed() {
    let mut job = Made::from_iter((0..3).map(|rank| rank_on(rank, &["GPU-a"], 10)));
    leave_all(&job.recordings);
    let changed = rank_on(2, &["GPU-a"], 300);
    rank_results::leave_if_small(&changed.recordings[0], 2).unwrap();
    job.recordings[2] = Recording::open(changed.recordings[0].path()).unwrap();
    let found = outputs(&job.recordings, &Options::default());
    remove_all(&job.recordings);
    assert_eq!(found, outputs(&job.recordings, &Options::default()));
}

#[test]
fn a_result_with_a_bit_changed_or_cut_off_is_not_used() {
    let rank = |rank| {
        let mut run = MadeUp::rank(rank, 2);
        run.spend("work", 10 + 100 * u64::from(rank));
        run.collective("MPI_Allreduce", [0, 2, 0], 110 - 100 * u64::from(rank));
        run.finish()
    };
    let job = Made::from_iter((0..2).map(rank));
    let summarise =
        || Summary::of(&job.recordings, &|_| {}).map(|it| (json(&it), it.results_used)).unwrap();
    let (expected, _) = summarise();
    leave_each(&job);
    assert_eq!(summarise(), (expected.clone(), 2));
    let path = summary_file(&job.recordings[1]);
    let whole = fs::read(&path).unwrap();
    for at in (0..whole.len()).step_by(3) {
        let mut changed = whole.clone();
        changed[at] ^= 1 << (at % 8);
        for bytes in [&changed, &whole[..at]] {
            fs::write(&path, bytes).unwrap();
            assert_eq!(summarise(), (expected.clone(), 1), "at byte {at}");
        }
    }
}

#[test]
fn a_result_is_for_one_recording_one_position_and_one_choice_of_steps() {
    let mut job = Made::from_iter((0..3).map(|rank| {
        let mut run = MadeUp::rank(rank, 3);
        (0..4).for_each(|_| run.spend("work", 10 + u64::from(rank)));
        run.finish()
    }));
    leave_each(&job);
    let used = |recordings: &[Recording], step: Option<&str>| {
        outputs(recordings, &Options { step: step.map(Into::into), ..Options::default() }).1
    };
    assert_eq!(used(&job.recordings, None), 3);
    assert_eq!(used(&job.recordings, Some("work")), 0);
    assert_eq!(used(&job.recordings[1..], None), 0);
    fs::copy(job.recordings[1].path(), job.recordings[2].path()).unwrap();
    job.recordings[2] = Recording::open(job.recordings[2].path()).unwrap();
    assert_eq!(used(&job.recordings, None), 2);
}
