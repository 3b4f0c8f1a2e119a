//! Numbers the threads of all recordings, and puts their times on one clock.

use crate::alignment::Alignment;
use rocsys_trace_schema::{Incident, Nanos, Process, Recording, Run};
use std::collections::BTreeSet;

/// Each collector turns the CPU's counter into time by itself, so even on one host they differ.
const CONVERSION_ERROR: Nanos = 20_000;

#[derive(Default)]
pub(crate) struct Job {
    recordings: Vec<Placement>,
    threads: Vec<JobThread>,
    pub has_one_clock: bool,
    /// How far the times of two ranks can be off from each other, if that is known.
    pub clock_error: Option<Nanos>,
}

/// Turns the threads and the times of one recording into those of the job.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    first_thread: u32,
    shift: i64,
}

impl Placement {
    #[inline(always)]
    pub(crate) fn thread(self, thread: u32) -> u32 {
        self.first_thread + thread
    }

    #[inline(always)]
    pub(crate) fn time(self, time: Nanos) -> Nanos {
        time.saturating_add_signed(self.shift)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct JobThread {
    pub rank: u32,
    pub process: u32,
    /// See [`worlds`].
    pub world: u32,
    /// From this time on, calls of its process may be missing, and so may be counted wrongly.
    pub unsure_since: Nanos,
}

impl Job {
    pub(crate) fn with_alignment(recordings: &[Recording], alignment: Alignment) -> Self {
        let Alignment { shifts, errors, .. } = alignment;
        let worst = errors.into_iter().try_fold(0, |worst: Nanos, it| Some(worst.max(it?)));
        Self {
            has_one_clock: worst == Some(0) && shifts.iter().all(|&shift| shift == shifts[0]),
            clock_error: worst.map(|it| it.saturating_mul(2).saturating_add(CONVERSION_ERROR)),
            ..Self::of(recordings.iter().map(Recording::run).zip(shifts))
        }
    }

    /// For recordings that have been shifted already.
    pub(super) fn aligned(recordings: &[&Recording]) -> Self {
        let runs = || recordings.iter().map(|it| it.run());
        let has_one_clock = runs().all(|it| it.origin.host == recordings[0].run().origin.host);
        let clock_error = has_one_clock.then_some(CONVERSION_ERROR);
        Self { has_one_clock, clock_error, ..Self::of(runs().map(|run| (run, 0))) }
    }

    fn of<'a>(runs: impl Iterator<Item = (&'a Run, i64)>) -> Self {
        let mut job = Self::default();
        for ((run, shift), position) in runs.zip(0..) {
            job.recordings.push(Placement { first_thread: job.threads.len() as u32, shift });
            job.threads.extend(JobThread::all_of(run, position).map(|thread| JobThread {
                unsure_since: thread.unsure_since.saturating_add_signed(shift.min(0)),
                ..thread
            }));
        }
        job
    }

    pub(crate) fn placement(&self, position: usize) -> Placement {
        self.recordings[position]
    }

    #[inline]
    pub(crate) fn thread(&self, number: u32) -> &JobThread {
        &self.threads[number as usize]
    }

    /// The position of the recording that has a thread.
    pub(super) fn position_of(&self, thread: u32) -> usize {
        self.recordings.partition_point(|it| it.first_thread <= thread) - 1
    }
}

impl JobThread {
    /// With times on the run's own clock. `default_rank` is for a run that names no rank.
    pub(super) fn all_of(run: &Run, default_rank: u32) -> impl Iterator<Item = Self> {
        let (ranks, worlds, gaps) = (run.process_ranks(), worlds(run), first_gaps(run));
        run.threads.iter().map(move |thread| {
            let process = thread.process.index();
            Self {
                rank: ranks[process].unwrap_or(default_rank),
                process: process as u32,
                world: worlds[process],
                unsure_since: gaps[process],
            }
        })
    }
}

/// A process that starts MPI is given a rank.
pub(crate) fn may_use_mpi(run: &Run) -> bool {
    run.processes.iter().any(|process| process.rank.is_some())
}

/// For each process, the number of its MPI program, since a script can run several. The ranks of
/// one program differ, and none of them ends before all have started.
pub(crate) fn worlds(run: &Run) -> Vec<u32> {
    // The ranks of each, and when the first of them ended.
    let mut worlds = Vec::<(BTreeSet<u32>, Nanos)>::new();
    let world_of = |process: &Process| {
        let Some(rank) = process.rank else { return 0 };
        let fits =
            |(ranks, end): &(BTreeSet<_>, _)| process.start <= *end && !ranks.contains(&rank);
        let number = worlds.iter().position(fits).unwrap_or_else(|| {
            worlds.push((BTreeSet::new(), Nanos::MAX));
            worlds.len() - 1
        });
        let (ranks, first_end) = &mut worlds[number];
        ranks.insert(rank);
        *first_end = process.end.unwrap_or(Nanos::MAX).min(*first_end);
        number as u32
    };
    run.processes.iter().map(world_of).collect()
}

/// For each process, when the first time began in which it was not recorded. One that lasts to the
/// end leaves all recorded calls in their places.
fn first_gaps(run: &Run) -> Vec<Nanos> {
    use Incident::*;
    let losses = [EventsDropped, RingsDamaged, SegmentsMissing, UnknownEntries];
    // Nor does a window tell how many messages were on their way as it began.
    let has_loss =
        run.window_offset > 0 || losses.into_iter().any(|incident| run.trust.count(incident) > 0);
    let mut gaps = vec![if has_loss { 0 } else { Nanos::MAX }; run.processes.len()];
    for gap in &run.unrecorded {
        if gap.end < run.process(gap.process).end.unwrap_or(run.end) {
            let first = &mut gaps[gap.process.index()];
            *first = gap.begin.min(*first);
        }
    }
    gaps
}
