//! The figures of blame, with their names and in order. The field names are JSON keys.

use super::blame::{Blame, Blamed};
use crate::{
    analyses::{JobInput, OUTSIDE_RANGES},
    walk::NameId,
};
use rocsys_trace_schema::Nanos;
use serde::Serialize;
use std::{cmp::Reverse, sync::Arc};

/// A part of a rank's blame is listed if it is at least one in this many.
const SMALLEST_PART: u64 = 200;

/// A rank whose work made ranks wait.
#[derive(Debug, Serialize)]
pub(crate) struct LateRank {
    pub rank: u32,
    /// The calls to which it came late through its own work.
    pub count: u64,
    /// What all ranks waited because of it, added up.
    pub wait_ns: Nanos,
    /// The part that was spent waiting for this very rank, and not for one that it had held up.
    pub direct_ns: Nanos,
    pub unsure_ns: Nanos,
    /// The part that came from its having no CPU. An estimate, which only a sampled run has.
    pub preempted_ns: Nanos,
    /// The call in which they waited longest.
    pub call: Arc<str>,
    /// The ranges, functions and calls in which it took longer than its partners.
    pub causes: Vec<Part>,
    /// An estimate from samples.
    pub lines: Vec<Part>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Part {
    pub name: Arc<str>,
    pub ns: Nanos,
}

/// How the time of all ranks in some calls divides.
#[derive(Debug, Default, Serialize)]
pub(crate) struct MpiTime {
    pub total_ns: Nanos,
    /// Before a known partner arrived.
    pub wait_ns: Nanos,
    /// After all partners had arrived: moving data, and the library's own work.
    pub transfer_ns: Nanos,
    pub unexplained_ns: Nanos,
}

#[derive(Debug, Serialize)]
pub(crate) struct MpiCall {
    pub name: Arc<str>,
    pub count: u64,
    #[serde(flatten)]
    pub time: MpiTime,
}

impl MpiTime {
    pub(super) fn of_all(calls: &[MpiCall]) -> Self {
        let sum = |part: fn(&Self) -> Nanos| {
            calls.iter().map(|it| part(&it.time)).fold(0, Nanos::saturating_add)
        };
        Self {
            total_ns: sum(|it| it.total_ns),
            wait_ns: sum(|it| it.wait_ns),
            transfer_ns: sum(|it| it.transfer_ns),
            unexplained_ns: sum(|it| it.unexplained_ns),
        }
    }
}

impl Blamed {
    pub(super) fn calls(&self, input: &JobInput<'_>) -> Vec<MpiCall> {
        let mut calls = Vec::from_iter(self.calls.iter().map(|(&name, times)| MpiCall {
            name: Arc::clone(&input.names[name].text),
            count: times.count,
            time: MpiTime {
                total_ns: times.total,
                wait_ns: times.wait,
                transfer_ns:
                    times.total.saturating_sub(times.wait).saturating_sub(times.unexplained),
                unexplained_ns: times.unexplained,
            },
        }));
        calls.sort_unstable_by_key(|it| (Reverse(it.time.total_ns), Arc::clone(&it.name)));
        calls
    }

    pub(super) fn late_ranks(&self, input: &JobInput<'_>) -> Vec<LateRank> {
        let late = self.ranks.iter().filter_map(|(&rank, blame)| late_rank(rank, blame, input));
        let mut late = Vec::from_iter(late);
        late.sort_unstable_by_key(|it| (Reverse(it.wait_ns), it.rank));
        late
    }
}

/// The largest first.
fn parts(amounts: impl Iterator<Item = (Arc<str>, f64)>) -> Vec<Part> {
    let mut parts =
        Vec::from_iter(amounts.map(|(name, ns)| Part { name, ns: ns.round() as Nanos }));
    parts.sort_unstable_by_key(|it| (Reverse(it.ns), Arc::clone(&it.name)));
    parts
}

fn late_rank(rank: u32, blame: &Blame, input: &JobInput<'_>) -> Option<LateRank> {
    let wait_ns = Some(blame.wait.round() as Nanos).filter(|&it| it > 0)?;
    let name = |name: NameId| Arc::clone(&input.names[name].text);
    let place = |place: Option<NameId>| place.map_or_else(|| OUTSIDE_RANGES.into(), name);
    let mut causes = parts(blame.places.iter().map(|(it, &ns)| (place(it.0), ns)));
    let line = |line: NameId| Arc::clone(&input.names[line].text);
    let mut lines = parts(blame.lines.iter().map(|(&it, &ns)| (line(it), ns)));
    // Samples that stand for less than the delay are not stretched, since they may have missed it.
    let sampled = lines.iter().map(|it| it.ns).fold(0, Nanos::saturating_add);
    let preempted = (blame.preempted / blame.direct.max(1.0)).clamp(0.0, 1.0);
    let own_work = blame.direct * (1.0 - preempted);
    let scale = blame.wait * (1.0 - preempted) / own_work.max(sampled as f64).max(1.0);
    lines.iter_mut().for_each(|it| it.ns = (it.ns as f64 * scale) as Nanos);
    for parts in [&mut causes, &mut lines] {
        parts.retain(|it| it.ns > wait_ns / SMALLEST_PART);
    }
    Some(LateRank {
        rank,
        count: blame.late_calls,
        wait_ns,
        direct_ns: blame.direct.round() as Nanos,
        unsure_ns: blame.unsure.round() as Nanos,
        preempted_ns: (blame.wait * preempted).round() as Nanos,
        call: parts(blame.calls.iter().map(|(&it, &ns)| (name(it), ns))).into_iter().next()?.name,
        causes,
        lines,
    })
}
