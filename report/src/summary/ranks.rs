//! How the ranks of a job differ, and which one the others wait for.

use super::{
    LateRank, Spread,
    rows::{RowId, Rows},
};
use crate::sorter::Sorter;
use rocsys_trace_schema::{Nanos, Origin, Slice};
use std::{cmp::Reverse, collections::BTreeMap, io, mem};

/// The least and the most time that a rank spent in each row.
#[derive(Default)]
pub(super) struct Extremes {
    /// Of its total, and of its own time.
    rows: Vec<[Extreme; 2]>,
    first_rank: Option<u32>,
    rank_count: u64,
}

/// The least and the most of one figure, each with its rank.
#[derive(Clone, Copy)]
struct Extreme {
    /// Over the ranks so far.
    sum: Nanos,
    min: (Nanos, u32),
    max: (Nanos, u32),
}

impl Extreme {
    /// Takes the growth of the sum for the figure of `rank`.
    fn add(&mut self, sum: Nanos, rank: u32) {
        let time = sum - mem::replace(&mut self.sum, sum);
        self.min = self.min.min((time, rank));
        if time > self.max.0 {
            self.max = (time, rank);
        }
    }
}

impl Extremes {
    /// Call when `rows` has just been given the events of `rank`.
    pub(super) fn add_rank(&mut self, rank: u32, rows: &Rows) {
        // A name that is new took no time in the ranks before.
        let min = self.first_rank.map_or((Nanos::MAX, rank), |first| (0, first));
        self.rows.resize(rows.iter().count(), [Extreme { sum: 0, min, max: (0, rank) }; 2]);
        for ([total, own], row) in self.rows.iter_mut().zip(rows.iter()) {
            total.add(row.total, rank);
            // Waiting for its GPU is a rank's own work; waiting for other ranks is not.
            own.add(row.own.saturating_add(row.in_gpu_calls), rank);
        }
        self.first_rank.get_or_insert(rank);
        self.rank_count += 1;
    }

    /// What explains most of the difference between ranks comes first, not the callers around it.
    pub(super) fn spread(self, rows: &Rows) -> Vec<Spread> {
        let used = self.rows.iter().zip(rows.iter());
        let mut spread: Vec<Spread> = used
            .filter(|(_, row)| row.kind.is_code() && row.count > 0)
            .map(|([total, own], row)| Spread {
                name: row.name.to_string(),
                kind: row.kind,
                min_ns: total.min.0,
                mean_ns: row.total / self.rank_count,
                max_ns: total.max.0,
                min_rank: total.min.1,
                max_rank: total.max.1,
                own_spread_ns: own.max.0 - own.min.0,
            })
            .collect();
        spread.sort_by_key(|it| Reverse((it.own_spread_ns, it.max_ns - it.min_ns, it.mean_ns)));
        spread
    }
}

/// Every rank's part in every blocking collective: communicator, sequence, duration, rank,
/// wall-clock arrival, row and size of the communicator.
#[derive(Default)]
pub(super) struct Collectives(Sorter<7>);

struct Member {
    duration: Nanos,
    rank: u32,
    arrival: Nanos,
}

impl Collectives {
    pub(super) fn add(
        &mut self,
        call: &Slice,
        duration: Nanos,
        row: RowId,
        rank: u32,
        origin: &Origin,
    ) -> io::Result<()> {
        let [Some(comm), Some(sequence), Some(size)] =
            ["comm", "sequence", "comm_size"].map(|name| call.number(name))
        else {
            return Ok(());
        };
        if size < 2 {
            return Ok(());
        }
        let arrival = call.begin.wrapping_sub(origin.start).wrapping_add(origin.start_realtime);
        self.0.push([comm, sequence, duration, rank.into(), arrival, row.0.into(), size])
    }

    /// Collectives that lack a rank are left out, since the missing one may have come last.
    pub(super) fn waited_for(self, rows: &Rows) -> io::Result<Vec<LateRank>> {
        let sorted = self.0.finish()?;
        let mut cursor = sorted.cursor()?;
        let mut waits: BTreeMap<u32, BTreeMap<RowId, (u64, Nanos)>> = BTreeMap::new();
        let mut members = Vec::new();
        while let Some(&[comm, sequence, .., row, size]) = cursor.peek() {
            members.clear();
            while let Some([_, _, duration, rank, arrival, ..]) =
                cursor.next_if(|it| it[..2] == [comm, sequence])?
            {
                members.push(Member { duration, rank: rank as u32, arrival });
            }
            let row = RowId(row as u32);
            let (rank, wait) = last_to_arrive(&rows[row].name, &members);
            if members.len() as u64 == size && wait > 0 {
                let (count, total) = waits.entry(rank).or_default().entry(row).or_default();
                *count += 1;
                *total = total.saturating_add(wait);
            }
        }
        let late = waits.into_iter().filter_map(|(rank, calls)| {
            let (&call, _) = calls.iter().max_by_key(|(_, (_, wait))| wait)?;
            Some(LateRank {
                rank,
                count: calls.values().map(|it| it.0).sum(),
                wait_ns: calls.values().map(|it| it.1).fold(0, Nanos::saturating_add),
                call: rows[call].name.to_string(),
            })
        });
        let mut late: Vec<LateRank> = late.collect();
        late.sort_by_key(|it| Reverse(it.wait_ns));
        Ok(late)
    }
}

/// The rank, and how long the others waited for it in all. `members` has the quickest first.
fn last_to_arrive(call: &str, members: &[Member]) -> (u32, Nanos) {
    let senders_leave_early =
        ["MPI_Reduce", "MPI_Gather", "MPI_Gatherv", "MPI_Scan", "MPI_Exscan"].contains(&call);
    if !senders_leave_early {
        // All leave together, so the last to come stays the shortest, whatever the clocks say.
        let waits = members.iter().map(|member| member.duration - members[0].duration);
        return (members[0].rank, waits.fold(0, Nanos::saturating_add));
    }
    let last = members.iter().max_by_key(|member| member.arrival).unwrap_or(&members[0]);
    let leads = members.iter().map(|member| (last.arrival - member.arrival, member.duration));
    let waits = leads.filter(|(lead, duration)| lead <= duration).map(|(lead, _)| lead);
    (last.rank, waits.fold(0, Nanos::saturating_add))
}
