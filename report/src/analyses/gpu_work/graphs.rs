//! Graphs whose replays are mostly recorded whole, and what follows from the sample that is not.

use crate::{
    analyses::{
        add,
        timing::{Durations, Timing},
    },
    typical_replays::{TypicalReplays, scale},
    walk::{NameId, NameTable},
};
use foldhash::HashMap;
use rocsys_trace_schema::{GpuWork, Nanos, Operation, ProcessId, graph_name};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

/// The sums of some pieces of GPU work.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Amount {
    pub count: u64,
    pub ns: Nanos,
    pub bytes: u64,
}

impl Amount {
    pub(super) fn of(work: &GpuWork) -> Self {
        let bytes = match work.operation {
            Operation::Copy { bytes, .. } | Operation::Fill { bytes } => bytes,
            Operation::Kernel { .. } | Operation::Graph => 0,
        };
        Self { count: 1, ns: work.end - work.begin, bytes }
    }

    pub(super) fn add(&mut self, more: Self) {
        add(&mut self.count, more.count);
        add(&mut self.ns, more.ns);
        add(&mut self.bytes, more.bytes);
    }
}

/// The replays of one graph of one process.
struct Replays {
    whole: Durations,
    whole_ns: Nanos,
    /// Of those that were recorded node by node.
    sampled_count: u64,
    last_correlation: Option<u64>,
    nodes: HashMap<NameId, Amount>,
    typical: TypicalReplays<HashMap<NameId, Amount>>,
}

/// What the whole replays have run, if they are like the `typical` ones.
fn estimate(
    typical: Vec<(Nanos, HashMap<NameId, Amount>)>,
    whole_count: u64,
    whole_ns: Nanos,
) -> HashMap<NameId, Amount> {
    let (count, mut ns, mut sums) = (typical.len() as u64, 0, HashMap::default());
    for (length, nodes) in typical.into_iter().filter(|_| whole_count > 0) {
        add(&mut ns, length);
        add_amounts(&mut sums, nodes);
    }
    // Their kernels cannot have taken more time than they did themselves.
    let all_ns = scale(ns, whole_count, count).min(whole_ns);
    for sum in sums.values_mut() {
        [sum.count, sum.bytes] = [sum.count, sum.bytes].map(|it| scale(it, whole_count, count));
        sum.ns = scale(sum.ns, all_ns, ns);
    }
    sums
}

/// The same for all graphs of one number, since the ranks of a job make theirs in the same order.
#[derive(Serialize, Deserialize)]
struct Sums {
    whole: Durations,
    whole_ns: Nanos,
    sampled_count: u64,
    unsampled_ns: Nanos,
    /// In all replays.
    nodes: HashMap<NameId, Amount>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Graphs {
    /// Of the recording that is being read.
    #[serde(skip)]
    replays: HashMap<(ProcessId, u32), Replays>,
    sums: BTreeMap<u32, Sums>,
    /// What the whole replays are estimated to have run.
    pub estimates: HashMap<NameId, Amount>,
}

impl Graphs {
    #[inline(never)]
    pub(super) fn add(&mut self, work: &GpuWork, name: NameId) {
        let earlier = self.replays.len();
        let replays = self.replays.entry((work.process, work.graph)).or_insert_with(|| {
            let (whole_ns, sampled_count, last_correlation, nodes, typical) = Default::default();
            let whole = Durations::new(earlier);
            Replays { whole, whole_ns, sampled_count, last_correlation, nodes, typical }
        });
        if let Operation::Graph = work.operation {
            replays.whole.add(work.end - work.begin);
            add(&mut replays.whole_ns, work.end - work.begin);
        } else {
            let is_other =
                replays.last_correlation.replace(work.correlation) != Some(work.correlation);
            replays.sampled_count += u64::from(work.launch.map_or(is_other, |it| it.ordinal == 0));
            if let Some(nodes) = replays.typical.add(work.correlation, work.begin..work.end) {
                nodes.entry(name).or_default().add(Amount::of(work));
            }
            replays.nodes.entry(name).or_default().add(Amount::of(work));
        }
    }

    pub(super) fn end_recording(&mut self) {
        for ((_, number), replays) in std::mem::take(&mut self.replays) {
            let Replays { whole, whole_ns, sampled_count, mut nodes, typical, .. } = replays;
            let estimates = estimate(typical.finish(), whole.count(), whole_ns);
            let unsampled_ns = if estimates.is_empty() { whole_ns } else { 0 };
            add_amounts(&mut nodes, estimates.clone());
            add_amounts(&mut self.estimates, estimates);
            self.add_sums(number, Sums { whole, whole_ns, sampled_count, unsampled_ns, nodes });
        }
    }

    fn add_sums(&mut self, number: u32, more: Sums) {
        let Some(sums) = self.sums.get_mut(&number) else {
            self.sums.insert(number, more);
            return;
        };
        sums.whole.merge(more.whole);
        add(&mut sums.whole_ns, more.whole_ns);
        add(&mut sums.sampled_count, more.sampled_count);
        add(&mut sums.unsampled_ns, more.unsampled_ns);
        add_amounts(&mut sums.nodes, more.nodes);
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.sums.into_iter().for_each(|(number, sums)| self.add_sums(number, sums));
        add_amounts(&mut self.estimates, other.estimates);
    }

    /// Those that have whole replays, the largest first.
    pub(super) fn finish(self, names: &NameTable) -> Vec<Graph> {
        let with_whole = self.sums.into_iter().filter(|(_, sums)| sums.whole.count() > 0);
        let mut graphs = Vec::from_iter(with_whole.map(|(number, sums)| {
            let nodes = sums.nodes.into_iter().map(|(name, amount)| {
                (names[name].kind.name.clone(), Arc::clone(&names[name].text), amount)
            });
            Graph {
                name: graph_name(number),
                whole: sums.whole.into_timing(sums.whole_ns),
                sampled_count: sums.sampled_count,
                unsampled_ns: sums.unsampled_ns,
                nodes: nodes.collect(),
            }
        }));
        graphs.sort_by_key(|graph| Reverse(graph.whole.total_ns));
        graphs
    }
}

fn add_amounts(sums: &mut HashMap<NameId, Amount>, more: HashMap<NameId, Amount>) {
    more.into_iter().for_each(|(name, amount)| sums.entry(name).or_default().add(amount));
}

/// The field names are JSON keys.
#[derive(Debug, Serialize)]
pub(crate) struct Graph {
    pub name: String,
    /// Of the replays that were recorded whole.
    #[serde(flatten)]
    pub whole: Timing,
    /// How many more were recorded kernel by kernel.
    pub sampled_count: u64,
    /// The part of the total for which there is no sample, and which no kernel's total includes.
    pub unsampled_ns: Nanos,
    /// The kind and the name of each kernel, copy and fill, with its estimate for all replays.
    #[serde(skip)]
    pub nodes: Vec<(String, Arc<str>, Amount)>,
}

impl Graph {
    pub(crate) fn replay_count(&self) -> u64 {
        self.whole.count.saturating_add(self.sampled_count)
    }

    /// The time of all replays, if those of the sample are like the others.
    pub(crate) fn estimated_ns(&self) -> Nanos {
        scale(self.whole.total_ns, self.replay_count(), self.whole.count)
    }
}
