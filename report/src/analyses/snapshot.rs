//! Why a snapshot was taken, and how what was slow differed from the ones before it.

use super::{
    Analysis, Detail, JobInput, RecordingInput, Report,
    steps::{Difference, Excess, Place, compare_with_neighbours},
};
use crate::{
    document::{Finding, Scope, Section},
    summary::Overview,
    text::{count, duration, snapshot_reason},
    walk::Observer,
};
use rocsys_trace_schema::{Nanos, Reason, Recording, SlowSlice, Snapshot};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, io};

/// A stall on one rank makes all slow. The one that did not wait is looked for among this many.
const MAX_RANKS_READ: usize = 64;

#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotReason;

impl Observer for SnapshotReason {
    type SpanState = ();
}

#[derive(Default)]
pub(crate) struct SnapshotReport {
    pub snapshot: Option<Explained>,
}

/// The field names are JSON keys.
#[derive(Serialize)]
pub(crate) struct Explained {
    number: u32,
    reason: &'static str,
    text: String,
    /// Where it happened, in a job.
    rank: Option<u32>,
    /// From the start of the run.
    time_ns: Nanos,
    pub slow: Option<Slow>,
    #[serde(skip)]
    advice: Option<&'static str>,
}

#[derive(Serialize)]
pub(crate) struct Slow {
    name: String,
    index: u64,
    ns: Nanos,
    limit_ns: Nanos,
    median_ns: Nanos,
    /// On the clock of its recording.
    begin_ns: Nanos,
    end_ns: Nanos,
    neighbours: u64,
    cause: Option<String>,
    more: Vec<Excess>,
}

impl Slow {
    /// Whether it gives the cause of a step, which can be the same step on another rank.
    pub(crate) fn explains(&self, step: &Place) -> bool {
        let is_same = (self.begin_ns, self.end_ns) == (step.begin, step.end)
            || self.index == step.index && self.ns.abs_diff(step.ns) < self.ns / 4;
        is_same && self.cause.is_some()
    }
}

fn slow_of(snapshot: &Snapshot) -> Option<&SlowSlice> {
    match &snapshot.reason {
        Reason::Slow(slow) => Some(slow),
        _ => None,
    }
}

impl Analysis for SnapshotReason {
    type Report = SnapshotReport;

    fn start(_: &RecordingInput<'_>) -> io::Result<Self> {
        Ok(Self)
    }

    fn merge(&mut self, _: Self) {}

    fn finish(self, input: &JobInput<'_>) -> io::Result<SnapshotReport> {
        let all = input.recordings.iter().filter_map(|it| Some((it, it.run().snapshot.as_ref()?)));
        let mut all = Vec::from_iter(all);
        all.sort_by_key(|(_, it)| {
            let is_crash = matches!(it.reason, Reason::Crash { .. });
            (it.rank.is_some(), !is_crash, Reverse(slow_of(it).map(SlowSlice::ns)))
        });
        let mut chosen = None;
        for (recording, snapshot) in all.into_iter().take(MAX_RANKS_READ) {
            let slow = slow_of(snapshot).filter(|_| snapshot.rank.is_none());
            let difference =
                slow.map(|it| compare_with_neighbours(it, recording)).transpose()?.flatten();
            let is_waiting = difference.as_ref().map(|it| it.is_waiting);
            if chosen.is_none() || is_waiting == Some(false) {
                chosen = Some(explain(recording, snapshot, difference));
            }
            if is_waiting != Some(true) {
                break;
            }
        }
        Ok(SnapshotReport { snapshot: chosen })
    }
}

fn explain(
    recording: &Recording,
    snapshot: &Snapshot,
    difference: Option<Difference>,
) -> Explained {
    let (run, slow) = (recording.run(), slow_of(snapshot));
    let process = slow.and_then(|slow| run.processes.iter().rfind(|it| it.pid == slow.pid));
    let is_local = matches!(snapshot.reason, Reason::Slow(_) | Reason::Crash { .. });
    let own_rank = process.and_then(|it| it.rank).or(run.origin.rank).filter(|_| is_local);
    let rank = snapshot.rank.or(own_rank);
    let time_ns = snapshot.time.saturating_sub(run.origin.start - run.window_offset);
    let mut text = format!(
        "This snapshot was taken {} into the run, since {}{}.",
        duration(time_ns),
        rank.map(|rank| format!("on rank {rank} ")).unwrap_or_default(),
        snapshot_reason(&snapshot.reason),
    );
    match &difference {
        Some(Difference { neighbours: 0, cause, .. }) => {
            text += &format!(
                " None before it is here to compare with. It had {}.",
                cause.replace(" more ", " ")
            );
        }
        Some(Difference { neighbours, neighbour_ns, cause, .. }) => {
            let (others, mean) = (count(*neighbours), duration(*neighbour_ns));
            text += &match neighbours {
                1 => {
                    format!(" Compared with the one before it, which took {mean}, it had {cause}.")
                }
                _ => format!(
                    " Compared with the {others} before it, which took {mean} on average, it had {cause}."
                ),
            };
        }
        None if snapshot.rank.is_none()
            && slow.is_some_and(|it| it.time.start < run.origin.start) =>
        {
            text += " Its beginning had been dropped by then; a larger --keep would hold it.";
        }
        None => {}
    }
    let asked = snapshot.details.get(Snapshot::ASKED_NS).and_then(|it| it.as_u64()).unwrap_or(0);
    let asked_from = snapshot.time.saturating_sub(asked);
    if asked > 0 && asked_from < run.origin.start {
        text += &format!(
            " --keep had dropped the first {} of its {}; a `start` with a limit holds all.",
            duration(run.origin.start - asked_from),
            duration(asked),
        );
    }
    let advice = difference.as_ref().map(|it| it.advice);
    let slow = slow.map(|slow| Slow {
        name: slow.name.clone(),
        index: slow.index,
        ns: slow.ns(),
        limit_ns: slow.limit_ns,
        median_ns: slow.median_ns,
        begin_ns: slow.time.start,
        end_ns: slow.time.end,
        neighbours: difference.as_ref().map_or(0, |it| it.neighbours),
        cause: difference.as_ref().map(|it| it.cause.clone()),
        more: difference.map(|it| it.more).unwrap_or_default(),
    });
    let reason = match snapshot.reason {
        Reason::Slow(_) => "slow",
        Reason::Crash { .. } => "crash",
        Reason::Stuck { .. } => "stuck",
        Reason::Capture => "capture",
        Reason::Requested => "requested",
    };
    Explained { number: snapshot.number, reason, text, rank, time_ns, slow, advice }
}

impl Report for SnapshotReport {
    fn section(&self, _: &Overview, _: Detail) -> Section<'_> {
        let Some(snapshot) = &self.snapshot else { return Section::default() };
        let finding = Finding::new("snapshot", Scope::Ending, snapshot.text.clone());
        Section {
            findings: vec![Finding { advice: snapshot.advice.map(Into::into), ..finding }],
            json: vec![("snapshot", snapshot)],
            ..Section::default()
        }
    }
}
