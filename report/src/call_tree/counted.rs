//! A tree of call paths for each CPU counter that the samples read.

use super::{
    ProfileOptions,
    profile::{Metric, Unit},
    tree::Tree,
};
use rocsys_trace_schema::{Counter, Run};

/// More than any CPU can count at once.
const MAX_COUNTERS: usize = 64;

pub(super) struct CountedTree {
    event: String,
    pub metric: Metric,
    pub tree: Tree,
    /// The part of the counter's total that no sample read, and that is therefore in no row.
    pub unsampled: u64,
}

impl CountedTree {
    /// An empty tree for each event that the threads of the run counted.
    pub(super) fn all(run: &Run, options: ProfileOptions) -> Vec<Self> {
        let mut trees: Vec<Self> = Vec::new();
        for counter in run.counters.iter().filter(|it| it.tid.is_some()) {
            if trees.len() < MAX_COUNTERS && Self::find(&mut trees, counter).is_none() {
                trees.push(Self::new(counter, options));
            }
        }
        trees
    }

    fn new(Counter { name, unit, .. }: &Counter, options: ProfileOptions) -> Self {
        // The name of a metric is also that of its files.
        let plain = name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
        let metric = Metric {
            name: format!("sampling_{plain}").into(),
            description: format!("{plain}, estimated from its increase at each sample").into(),
            unit: if unit == "ns" { Unit::Seconds } else { Unit::Count },
        };
        Self { event: name.clone(), metric, tree: Tree::new(options), unsampled: 0 }
    }

    pub(super) fn find<'a>(trees: &'a mut [Self], counter: &Counter) -> Option<&'a mut Self> {
        trees.iter_mut().find(|it| counter.tid.is_some() && it.event == counter.name)
    }
}
