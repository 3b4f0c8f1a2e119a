//! What GPUs spent on communication: each kind of collective with its bytes and bandwidth, and
//! waiting for a late rank apart from transferring.

mod report;
mod waits;

use super::{Analysis, JobInput, RecordingInput, add};
use crate::{
    document::Accuracy,
    gpu_collectives::{Joiner, Kind, Part},
    parallel,
    rank_results::Records,
    walk::{NameId, Observer, Span},
};
use report::{Collective, CommunicationReport, LateRank};
use rocsys_trace_schema::{GpuWork, Nanos, sorter::Sorted};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap, io};
use waits::Match;

#[derive(Serialize, Deserialize)]
pub(crate) struct Communication {
    /// During the walk over a recording that has GPU work or calls.
    #[serde(skip)]
    joiner: Option<Box<Joiner>>,
    /// By the position of each recording that has any.
    parts: BTreeMap<usize, Records<Part>>,
}

impl Communication {
    pub(super) fn parts_of(&self, position: usize) -> Option<&Sorted<Part>> {
        self.parts.get(&position).map(|parts| &parts.0)
    }
}

impl Observer for Communication {
    type SpanState = ();

    #[inline(always)]
    fn end(&mut self, span: &Span<'_>, (): ()) -> io::Result<()> {
        let Some(joiner) = &mut self.joiner else { return Ok(()) };
        joiner.add_slice(span.slice, span.end)
    }

    #[inline(always)]
    fn gpu_work(&mut self, work: &GpuWork, _: NameId) {
        if let Some(joiner) = &mut self.joiner {
            joiner.add_work(work);
        }
    }
}

impl Analysis for Communication {
    type Report = CommunicationReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        let totals = &input.run.totals;
        let is_needed = totals.calls > 0 || totals.gpu_work() > 0;
        let joiner = is_needed.then(|| Box::new(Joiner::new(input.store)));
        Ok(Self { joiner, parts: BTreeMap::new() })
    }

    fn end_recording(&mut self, input: &RecordingInput<'_>) -> io::Result<()> {
        if let Some(joiner) = self.joiner.take() {
            let parts = joiner.finish(input.run)?;
            self.parts.extend((!parts.is_empty()).then_some((input.position, Records(parts))));
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.parts.extend(other.parts);
    }

    fn finish(self, input: &JobInput<'_>) -> io::Result<CommunicationReport> {
        let of_ranks = Vec::from_iter(self.parts.into_values());
        let parts = parallel::sort(&of_ranks, |it, all| it.0.for_each(|part| all.push(part)))?;
        let (mut parts, mut members, mut sums) = (parts.cursor()?, Vec::new(), Sums::default());
        while let Some(first) = parts.next_if(|_| true)? {
            members.clear();
            members.push(first);
            while let Some(member) = parts.next_if(|part| part.goes_with(&first))? {
                members.push(member);
            }
            members.sort_by_key(|member| member.duration);
            sums.add(&members);
        }
        let mut collectives = Vec::from_iter(sums.by_kind.into_iter().map(finish_totals));
        collectives.sort_by_key(|it| Reverse(it.total_ns));
        if input.gpus.iter().any(|gpu| gpu.unlisted.may_hide_collectives) {
            collectives.iter_mut().for_each(|it| it.accuracy = Accuracy::Partial);
        }
        let mut late_ranks = Vec::from_iter(sums.by_late_rank.into_iter().map(finish_lateness));
        late_ranks.sort_by_key(|it| Reverse(it.wait_ns));
        Ok(CommunicationReport { collectives, late_ranks, gpus: input.gpus.to_vec() })
    }
}

/// The rank, process and device of a GPU.
type Member = (Option<u32>, u32, u32);

#[derive(Default)]
struct Sums {
    /// By kind and size of communicator.
    by_kind: BTreeMap<(Kind, Option<u64>), Totals>,
    by_late_rank: BTreeMap<Member, Lateness>,
}

#[derive(Default)]
struct Totals {
    count: u64,
    bytes: Option<u64>,
    total_ns: Nanos,
    /// Of the parts that were matched with other ranks'.
    matched: Rate,
    matched_count: u64,
    wait_ns: Option<Nanos>,
    /// Whether a rank of the communicator was missing from a match.
    lacks_ranks: bool,
    all: Rate,
}

/// Of parts whose bytes and times are both known.
#[derive(Default)]
struct Rate {
    bytes: u64,
    ns: Nanos,
}

impl Rate {
    fn add(&mut self, bytes: Option<u64>, ns: Nanos) {
        if let Some(bytes) = bytes.filter(|_| ns > 0) {
            add(&mut self.bytes, bytes);
            add(&mut self.ns, ns);
        }
    }

    fn bytes_per_second(&self) -> Option<f64> {
        (self.ns > 0).then(|| self.bytes as f64 * 1e9 / self.ns as f64)
    }
}

#[derive(Default)]
struct Lateness {
    count: u64,
    /// The mean wait of the other ranks in each collective, added up.
    mean_wait_ns: Nanos,
    wait_ns: BTreeMap<Kind, Nanos>,
}

impl Sums {
    fn add(&mut self, members: &[Part]) {
        let (matched, mut all_waits) = (Match::of(members), 0);
        for member in members {
            let totals = self.by_kind.entry((member.kind, member.comm_size)).or_default();
            add(&mut totals.count, member.count);
            add(&mut totals.total_ns, member.duration);
            if let Some(bytes) = member.bytes {
                add(totals.bytes.get_or_insert(0), bytes);
            }
            totals.all.add(member.bytes, member.duration);
            let Some(wait) = matched.as_ref().map(|it| it.wait_of(member)) else { continue };
            add(totals.wait_ns.get_or_insert(0), wait);
            add(&mut totals.matched_count, member.count);
            add(&mut all_waits, wait);
            totals.matched.add(member.bytes, member.duration - wait);
            let is_message = matches!(member.kind, Kind::Send | Kind::Receive);
            totals.lacks_ranks |= !is_message && member.comm_size != Some(members.len() as u64);
        }
        if let Some(late) = matched.map(|it| it.last_to_arrive).filter(|_| all_waits > 0) {
            let lateness = self.by_late_rank.entry((late.rank, late.pid, late.device)).or_default();
            lateness.count += 1;
            add(&mut lateness.mean_wait_ns, all_waits / (members.len() as u64 - 1));
            add(lateness.wait_ns.entry(late.kind).or_default(), all_waits);
        }
    }
}

fn finish_totals(((kind, ranks), totals): ((Kind, Option<u64>), Totals)) -> Collective {
    let Totals { count, bytes, total_ns, matched_count, wait_ns, lacks_ranks, .. } = totals;
    let rate = totals.matched.bytes_per_second().or(totals.all.bytes_per_second());
    Collective {
        name: kind.name(),
        ranks,
        count,
        bytes,
        total_ns,
        matched_count,
        wait_ns,
        transfer_ns: wait_ns.map(|wait| total_ns.saturating_sub(wait)),
        all_ranks_matched: matched_count == count && !lacks_ranks,
        bus_bytes_per_second: rate.zip(kind.bus_factor(ranks)).map(|(rate, factor)| rate * factor),
        accuracy: Accuracy::Exact,
    }
}

fn finish_lateness(((rank, pid, gpu), lateness): (Member, Lateness)) -> LateRank {
    let Lateness { count, mean_wait_ns, wait_ns } = lateness;
    let longest = wait_ns.iter().max_by_key(|(_, wait)| **wait).map_or(Kind::Unknown, |it| *it.0);
    let wait_ns = wait_ns.into_values().fold(0, Nanos::saturating_add);
    LateRank { rank, pid, gpu, count, wait_ns, mean_wait_ns, collective: longest.name() }
}
