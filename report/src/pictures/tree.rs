//! Times by name, or by a path of names, in bounded memory.

use super::TimeUse;
use foldhash::{HashMap, quality::FixedState};
use rocsys_trace_schema::Nanos;
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::hash_map::Entry, hash::BuildHasher};

/// At this many nodes the lighter half is forgotten. Their time stays in their parents'.
const MAX_NODES: usize = if cfg!(test) { 1 << 10 } else { 1 << 16 };
const MAX_NAME_BYTES: usize = 1000;

/// A hash of a path. Unlike a position it stays valid when nodes are forgotten or trees merged.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct NodeKey(u64);

impl NodeKey {
    pub(crate) const ROOT: Self = Self(0);

    pub(super) fn child(self, name_hash: u64) -> Self {
        Self(FixedState::default().hash_one((self.0, name_hash)))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Node {
    pub key: NodeKey,
    pub parent: NodeKey,
    pub name: Box<str>,
    pub time_use: TimeUse,
    /// With that of its children.
    pub ns: Nanos,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tree {
    nodes: HashMap<NodeKey, Node>,
    /// All the time that was given to children of the root.
    pub total_ns: Nanos,
    /// Whether nodes were forgotten, so that some times can be too small.
    pub is_pruned: bool,
}

impl Tree {
    /// Adds time to a child of `parent`, and not to `parent` itself. Gives the child's key.
    pub(super) fn add(
        &mut self,
        parent: NodeKey,
        (name, name_hash): (&str, u64),
        time_use: TimeUse,
        ns: Nanos,
    ) -> NodeKey {
        let key = parent.child(name_hash);
        if parent == NodeKey::ROOT {
            self.total_ns = self.total_ns.saturating_add(ns);
        }
        if ns > 0 {
            self.add_to(key, ns, || {
                let name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].into();
                Node { key, parent, name, time_use, ns }
            });
        }
        key
    }

    fn add_to(&mut self, key: NodeKey, ns: Nanos, new: impl FnOnce() -> Node) {
        match self.nodes.entry(key) {
            Entry::Occupied(mut node) => node.get_mut().ns = node.get().ns.saturating_add(ns),
            Entry::Vacant(place) => _ = place.insert(new()),
        }
        if self.nodes.len() >= MAX_NODES {
            let mut weights = Vec::from_iter(self.nodes.values().map(|node| (node.ns, node.key)));
            let median = *weights.select_nth_unstable(MAX_NODES / 2).1;
            self.nodes.retain(|_, node| (node.ns, node.key) >= median);
            self.is_pruned = true;
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.is_pruned |= other.is_pruned;
        let mut nodes = Vec::from_iter(other.nodes.into_values());
        // Which nodes are forgotten depends on their order, and that of a hash map is random.
        if self.nodes.len() + nodes.len() >= MAX_NODES {
            nodes.sort_unstable_by_key(|node| node.key);
        }
        nodes.into_iter().for_each(|node| self.add_to(node.key, node.ns, || node));
    }

    pub(crate) fn heaviest_first(&self) -> Vec<&Node> {
        let mut nodes = Vec::from_iter(self.nodes.values());
        nodes.sort_unstable_by_key(|node| (Reverse(node.ns), &node.name, node.key));
        nodes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_name_survives_any_number_of_light_ones_before_and_after_it() {
        let mut tree = Tree::default();
        for number in 0..10 * MAX_NODES as u64 {
            let (name, ns) = if number == 5000 { ("heavy", 100) } else { ("light", 1) };
            tree.add(NodeKey::ROOT, (name, number), TimeUse::Code, ns);
        }
        let nodes = tree.heaviest_first();
        assert!(tree.is_pruned && nodes.len() < MAX_NODES);
        assert_eq!((&*nodes[0].name, nodes[0].ns), ("heavy", 100));
        assert_eq!(tree.total_ns, 10 * MAX_NODES as u64 + 99);
    }
}
