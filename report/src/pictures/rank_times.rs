//! The time of each rank in chosen names, for the heat map.

use super::{Label, TimeUse, hash_of};
use foldhash::{HashMap, HashSet};
use rocsys_trace_schema::{GpuWork, Nanos, ProcessId, Run, ThreadId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The first names. They stand for all GPU work of one use.
const GPU_ROWS: [(&str, TimeUse); 3] = [
    ("(GPU: compute kernels)", TimeUse::Compute),
    ("(GPU: communication kernels)", TimeUse::Communication),
    ("(GPU: copies)", TimeUse::Copy),
];

/// A stored result holds the times of all its names, up to this many in a process.
const MAX_STORED_NAMES: usize = 1 << 15;

#[derive(Default)]
pub(crate) struct RankTimes {
    pub names: Vec<String>,
    /// For each rank, its time in each of the names. That of a slice is its self time.
    pub times: BTreeMap<u32, Vec<Nanos>>,
}

/// The times of one recording: for each process that is a rank or belongs to one, that rank and its
/// time by the hash of each name.
#[derive(Serialize, Deserialize)]
pub(super) struct ProcessTimes(Vec<Option<(u32, HashMap<u64, Nanos>)>>);

impl RankTimes {
    pub(super) fn new(slice_names: &[&str]) -> Self {
        let (mut names, mut seen) =
            (Vec::from_iter(GPU_ROWS.map(|(name, _)| name)), HashSet::default());
        names.extend(slice_names);
        names.retain(|&name| seen.insert(name));
        Self { names: names.into_iter().map(Into::into).collect(), times: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, recording: ProcessTimes) {
        for (rank, times) in recording.0.into_iter().flatten() {
            let sums = self.times.entry(rank).or_insert_with(|| vec![0; self.names.len()]);
            for (sum, name) in sums.iter_mut().zip(&self.names) {
                *sum = sum.saturating_add(times.get(&hash_of(name)).copied().unwrap_or(0));
            }
        }
    }
}

impl ProcessTimes {
    /// Whether names may be missing from times that were to have all.
    pub(super) fn is_full(&self) -> bool {
        self.0.iter().flatten().any(|(_, times)| times.len() >= MAX_STORED_NAMES)
    }
}

pub(super) struct RankTimesBuilder<'a> {
    run: &'a Run,
    takes_all_names: bool,
    gpu_rows: [(u64, TimeUse); GPU_ROWS.len()],
    pub times: ProcessTimes,
}

impl<'a> RankTimesBuilder<'a> {
    /// Without `names`, all are wanted. `default_rank` is for a recording that is one of several and
    /// names no rank.
    pub(super) fn new(run: &'a Run, names: Option<&[String]>, default_rank: Option<u32>) -> Self {
        let zeros = || names.into_iter().flatten().map(|name| (hash_of(name), 0)).collect();
        let ranks = run.process_ranks().into_iter().map(|rank| rank.or(default_rank));
        Self {
            run,
            takes_all_names: names.is_none(),
            gpu_rows: GPU_ROWS.map(|(name, time_use)| (hash_of(name), time_use)),
            times: ProcessTimes(ranks.map(|rank| Some((rank?, zeros()))).collect()),
        }
    }

    fn add(&mut self, process: ProcessId, name_hash: u64, ns: Nanos) {
        let Some((_, times)) = &mut self.times.0[process.index()] else { return };
        if let Some(sum) = times.get_mut(&name_hash) {
            *sum = sum.saturating_add(ns);
        } else if self.takes_all_names && times.len() < MAX_STORED_NAMES {
            times.insert(name_hash, ns);
        }
    }

    pub(super) fn add_own_time(&mut self, thread: ThreadId, label: &Label, ns: Nanos) {
        self.add(self.run.thread(thread).process, label.name_hash, ns);
    }

    pub(super) fn add_work(&mut self, work: &GpuWork, label: &Label) {
        if let Some(&(hash, _)) = self.gpu_rows.iter().find(|row| row.1 == label.time_use) {
            self.add(work.process, hash, work.end - work.begin);
        }
    }
}
