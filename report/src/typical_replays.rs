//! Chooses the sampled replays of a graph that stand for its whole ones.

use foldhash::fast::FixedState;
use rocsys_trace_schema::Nanos;
use std::{collections::BTreeMap, hash::BuildHasher, ops::Range};

const MAX_KEPT: usize = 64;

/// A random few of the sampled replays, each with what a `T` makes of its nodes.
#[derive(Default)]
pub(crate) struct TypicalReplays<T>(BTreeMap<u64, (Range<Nanos>, T)>);

impl<T: Default> TypicalReplays<T> {
    /// Adds a node to the replay that `id` stands for, and gives that replay if it is kept.
    pub(crate) fn add(&mut self, id: u64, node: Range<Nanos>) -> Option<&mut T> {
        let key = FixedState::default().hash_one(id);
        let (span, _) = self.0.entry(key).or_insert_with(|| (node.clone(), T::default()));
        *span = span.start.min(node.start)..span.end.max(node.end);
        if self.0.len() > MAX_KEPT {
            self.0.pop_last();
        }
        self.0.get_mut(&key).map(|replay| &mut replay.1)
    }

    /// The replays with their lengths. Those that are half as long again as the median are left
    /// out: a first replay that waited for a late rank says nothing about the others.
    pub(crate) fn finish(self) -> Vec<(Nanos, T)> {
        let lengths = self.0.into_values().map(|(span, it)| (span.end - span.start, it));
        let mut replays = Vec::from_iter(lengths);
        replays.sort_by_key(|replay| replay.0);
        let median = replays.get(replays.len().saturating_sub(1) / 2).map_or(0, |it| it.0);
        replays.retain(|replay| replay.0 <= median.saturating_add(median / 2));
        replays
    }
}

/// `number` times `times` over `over`, rounded.
pub(crate) fn scale(number: u64, times: u64, over: u64) -> u64 {
    let (product, over) = (u128::from(number) * u128::from(times), u128::from(over.max(1)));
    u64::try_from((product + over / 2) / over).unwrap_or(u64::MAX)
}
