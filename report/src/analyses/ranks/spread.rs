//! The minimum and the maximum over the ranks of the time in each range, function and loop.

use crate::{
    analyses::add,
    walk::{ByName, NameTable, Span},
};
use rocsys_trace_schema::{Nanos, Roles};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, sync::Arc};

/// How the total of a range, function or loop differs between ranks.
#[derive(Debug, Serialize)]
pub(crate) struct Spread {
    pub name: Arc<str>,
    pub kind: String,
    pub min_ns: Nanos,
    pub mean_ns: Nanos,
    pub max_ns: Nanos,
    pub min_rank: u32,
    pub max_rank: u32,
    /// Maximum minus minimum over the ranks of the time in its own code and its GPU calls.
    pub own_spread_ns: Nanos,
}

#[derive(Default)]
struct Times {
    total: Nanos,
    /// Self time, and the time in GPU calls directly inside. A rank that waits for its GPU is
    /// doing its own work, unlike one that waits for other ranks.
    own: Nanos,
}

/// The times of one rank.
#[derive(Default)]
pub(super) struct RankTimes(ByName<Times>);

impl RankTimes {
    #[inline(always)]
    pub(super) fn add(&mut self, span: &Span<'_>) {
        if span.slice.is(Roles::USER_CODE) {
            let times = self.0.get_or(span.name, |_| Times::default());
            add(&mut times.total, if span.is_outermost { span.duration() } else { 0 });
            add(&mut times.own, span.self_ns);
        }
        if let Some(parent) = span.parent.filter(|_| span.slice.is(Roles::GPU_API)) {
            add(&mut self.0.get_or(parent, |_| Times::default()).own, span.duration());
        }
    }
}

/// The minimum and the maximum of a time, each with the lowest rank that has it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct MinMax {
    min: (Nanos, u32),
    max: (Nanos, Reverse<u32>),
}

impl MinMax {
    fn of(time: Nanos, rank: u32) -> Self {
        Self { min: (time, rank), max: (time, Reverse(rank)) }
    }

    fn merge(&mut self, other: Self) {
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
    }
}

#[derive(Serialize, Deserialize)]
struct NameExtremes {
    sum: Nanos,
    total: MinMax,
    own: MinMax,
}

/// Covers any number of ranks.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Extremes {
    names: ByName<NameExtremes>,
    lowest_rank: u32,
}

impl Extremes {
    pub(super) fn of_rank(rank: u32, times: RankTimes) -> Self {
        let mut names = ByName::default();
        for (name, Times { total: sum, own }) in times.0.into_vec() {
            let (total, own) = (MinMax::of(sum, rank), MinMax::of(own, rank));
            names.get_or(name, |_| NameExtremes { sum, total, own });
        }
        Self { names, lowest_rank: rank }
    }

    pub(super) fn merge(&mut self, mut other: Self) {
        self.count_absent_as_zero(&other);
        other.count_absent_as_zero(self);
        self.lowest_rank = self.lowest_rank.min(other.lowest_rank);
        self.names.merge(other.names, |all, more| {
            add(&mut all.sum, more.sum);
            all.total.merge(more.total);
            all.own.merge(more.own);
        });
    }

    /// A name that the ranks of `other` lack took no time there.
    fn count_absent_as_zero(&mut self, other: &Self) {
        let zero = MinMax::of(0, other.lowest_rank);
        for (_, extremes) in
            self.names.iter_mut().filter(|(name, _)| other.names.get(*name).is_none())
        {
            extremes.total.merge(zero);
            extremes.own.merge(zero);
        }
    }

    /// What explains most of the difference between ranks comes first, before its callers.
    pub(super) fn into_spread(self, rank_count: u64, names: &NameTable) -> Vec<Spread> {
        let mut extremes = self.names.into_vec();
        extremes.retain(|&(name, _)| names[name].roles.contains(Roles::USER_CODE));
        extremes.sort_unstable_by_key(|&(name, _)| names[name].first_seen);
        let spread = extremes.into_iter().map(|(name, NameExtremes { sum, total, own })| Spread {
            name: Arc::clone(&names[name].text),
            kind: names[name].kind.name.clone(),
            min_ns: total.min.0,
            mean_ns: sum / rank_count,
            max_ns: total.max.0,
            min_rank: total.min.1,
            max_rank: total.max.1.0,
            own_spread_ns: own.max.0 - own.min.0,
        });
        let mut spread = Vec::from_iter(spread);
        spread.sort_by_key(|it| Reverse((it.own_spread_ns, it.max_ns - it.min_ns, it.mean_ns)));
        spread
    }
}
