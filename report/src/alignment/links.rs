//! Turns the times of collectives into limits on how far each clock is off.

use super::{
    Clock,
    collectives::{Member, Parts, each_collective},
};
use rocsys_trace_schema::Nanos;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    io,
};

/// The parts of a run for which a drifting clock is judged separately.
const STRETCHES: usize = 8;
const MAX_REPAIRS: usize = 6;

/// The limits of a correction to an estimate. `slack` is what drift adds to them.
#[derive(Clone, Copy, Default)]
pub(super) struct Limits {
    low: i64,
    high: i64,
    slack: i64,
}

/// The minimum and maximum that collectives allow for the difference between the corrections of
/// two clocks, in each part of the run.
#[derive(Default)]
pub(super) struct Link([Option<[i64; 2]>; STRETCHES]);

pub(super) type Links = BTreeMap<[usize; 2], Link>;

/// Links the members of each collective to its first only, which keeps the work linear.
pub(super) fn find_links(parts: &Parts, clocks: &[Clock<'_>]) -> io::Result<(Links, u64)> {
    let (mut links, mut count) = (Links::new(), 0);
    each_collective(parts, clocks, |members| {
        count += 1;
        let (hub, Clock { run, estimate }) = (members[0], &clocks[members[0].clock]);
        let since_start = ((hub.begin - estimate) as Nanos).saturating_sub(run.origin.start);
        let stretch = since_start / ((run.end - run.origin.start) / STRETCHES as u64 + 1);
        for member in &members[1..] {
            let allowed = [hub.begin - member.end, hub.end - member.begin];
            let link = links.entry([hub.clock, member.clock]).or_default();
            let known = &mut link.0[(stretch as usize).min(STRETCHES - 1)];
            *known = Some(tightest(known.unwrap_or(allowed), allowed));
        }
    })?;
    Ok((links, count))
}

fn tightest(one: [i64; 2], other: [i64; 2]) -> [i64; 2] {
    [one[0].max(other[0]), one[1].min(other[1])]
}

impl Link {
    fn stretches(&self) -> impl Iterator<Item = [i64; 2]> {
        self.0.iter().flatten().copied()
    }

    pub(super) fn drift(&self) -> Nanos {
        let [low, high] = self.stretches().reduce(tightest).unwrap_or_default();
        (low - high).max(0) as Nanos
    }

    fn limits(&self) -> Limits {
        let [low, high] = self.stretches().reduce(tightest).unwrap_or_default();
        if low <= high {
            return Limits { low, high, slack: 0 };
        }
        // No one offset fits. Each stretch keeps to its own limits, give or take its own drift,
        // which is at most its share of what the stretches between the outer two add up to.
        let least = self.stretches().map(|it| it[0].min(it[1])).min().unwrap_or(high);
        let most = self.stretches().map(|it| it[0].max(it[1])).max().unwrap_or(low);
        let own_drift = (most - least) / (self.stretches().count() as i64 - 2).max(1);
        Limits { low: high, high: low, slack: (high - least).max(most - low) + own_drift + 1 }
    }
}

impl Limits {
    /// The correction is 0 where the limits allow, which keeps the wall clocks' estimate.
    pub(super) fn choice(self) -> i64 {
        let fits = self.slack == 0 && (self.low..=self.high).contains(&0);
        if fits { 0 } else { self.low.midpoint(self.high) }
    }

    pub(super) fn error(self, correction: i64) -> Nanos {
        correction.abs_diff(self.low).max(correction.abs_diff(self.high)) + self.slack as Nanos
    }
}

/// For each clock, the first one that it is linked to, and its limits by the tightest chain.
pub(super) fn place(clocks: &[Clock<'_>], links: &Links) -> Vec<(usize, Limits)> {
    let mut neighbours = vec![Vec::new(); clocks.len()];
    for (&[hub, member], link) in links {
        let limits = link.limits();
        neighbours[hub].push((member, limits));
        neighbours[member].push((hub, Limits { low: -limits.high, high: -limits.low, ..limits }));
    }
    let mut placed = vec![None; clocks.len()];
    for root in 0..clocks.len() {
        let mut queue = BinaryHeap::from([(Reverse(0), root, [0; 3])]);
        while let Some((_, clock, [low, high, slack])) = queue.pop() {
            if placed[clock].is_some() {
                continue;
            }
            placed[clock] = Some((root, Limits { low, high, slack }));
            queue.extend(neighbours[clock].iter().map(|&(next, step)| {
                let [low, high, slack] = [low + step.low, high + step.high, slack + step.slack];
                (Reverse(high - low + 2 * slack), next, [low, high, slack])
            }));
        }
    }
    placed.into_iter().flatten().collect()
}

/// Moves clocks forward until no rank leaves a collective before another enters it, which the
/// links alone do not ensure. `None` if that does not settle.
pub(super) fn repair(
    parts: &Parts,
    clocks: &[Clock<'_>],
    corrections: &[i64],
) -> io::Result<Option<Vec<i64>>> {
    let mut corrections = corrections.to_vec();
    for _ in 0..MAX_REPAIRS {
        let before = corrections.clone();
        each_collective(parts, clocks, |members| {
            let arrivals = members.iter().map(|it| it.begin + corrections[it.clock]);
            let last_arrival = arrivals.max().unwrap_or(0);
            for Member { clock, end, .. } in members {
                corrections[*clock] = corrections[*clock].max(last_arrival - end);
            }
        })?;
        if corrections == before {
            return Ok(Some(corrections));
        }
    }
    Ok(None)
}
