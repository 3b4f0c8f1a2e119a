//! A profile in the JSON layout of timemory, which rocprof-sys writes and Hatchet reads.

use super::{
    profile::{Profile, Section, Unit},
    tree::{Node, Statistics},
};
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::json;
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

/// A list whose items are made as they are written, so that a large profile is never held twice.
struct Streamed<F>(F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Streamed<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

#[derive(Serialize)]
struct Report<Ranks, Graph> {
    #[serde(flatten)]
    header: serde_json::Value,
    ranks: Ranks,
    #[serde(skip_serializing_if = "Option::is_none")]
    graph: Option<Graph>,
}

#[derive(Serialize)]
struct Rank<Rows> {
    rank: u32,
    pid: BTreeSet<u32>,
    graph_size: usize,
    graph: Rows,
}

#[derive(Serialize)]
struct Row {
    hash: u64,
    rolling_hash: u64,
    prefix: String,
    depth: u32,
    #[serde(flatten)]
    measured: Measured,
}

#[derive(Serialize)]
struct Measured {
    entry: Entry,
    stats: Stats,
}

#[derive(Serialize)]
struct Entry {
    laps: u64,
    value: serde_json::Number,
    accum: serde_json::Number,
    repr_data: f64,
    repr_display: f64,
}

#[derive(Serialize)]
struct Stats {
    sum: f64,
    count: u64,
    min: f64,
    max: f64,
    sqr: f64,
    mean: f64,
    stddev: f64,
}

#[derive(Serialize)]
struct TreeNode<'a> {
    hash: u64,
    prefix: &'a str,
    tid: &'a BTreeSet<u32>,
    pid: &'a BTreeSet<u32>,
    depth: u32,
    is_dummy: bool,
    inclusive: Measured,
    exclusive: Measured,
}

/// A section with the numbers of its threads and their pids.
struct SectionWithIds<'a> {
    section: &'a Section,
    tid: BTreeSet<u32>,
    pid: BTreeSet<u32>,
}

/// A row with its callees. The nested layout counts depth from its dummy root.
struct Subtree<'a> {
    profile: &'a Profile<'a>,
    owner: &'a SectionWithIds<'a>,
    node: &'a Node,
}

impl Serialize for Subtree<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { profile, owner, node } = *self;
        let prefix = profile.tree.name_of(node);
        let described = TreeNode {
            hash: hash(prefix),
            prefix,
            tid: &owner.tid,
            pid: &owner.pid,
            depth: node.depth() + 1,
            is_dummy: false,
            inclusive: profile.measured(&node.inclusive, owner.section.scale),
            exclusive: profile.measured(&node.exclusive, owner.section.scale),
        };
        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry("node", &described)?;
        map.serialize_entry("children", &Streamed(|| profile.subtrees(owner, node)))?;
        map.end()
    }
}

#[derive(Serialize)]
struct DummyRoot<'a, Children> {
    node: TreeNode<'a>,
    children: Children,
}

/// FNV-1a: a name has the same hash in every run and release.
fn hash(name: &str) -> u64 {
    name.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

impl Profile<'_> {
    /// Writes the rows of each process under `ranks`, and with `nested` also as trees under `graph`.
    pub fn write_json(&self, out: &mut dyn Write, nested: bool) -> io::Result<()> {
        let sections = self.sections();
        let owners: Vec<_> = sections.iter().map(|section| self.with_ids(section)).collect();
        let ranks: Vec<_> = owners.chunk_by(|a, b| a.section.rank == b.section.rank).collect();
        let pids: Vec<BTreeSet<u32>> = ranks
            .iter()
            .map(|rank| rank.iter().flat_map(|it| &it.pid).copied().collect())
            .collect();
        let header = json!({
            "type": self.metric.name,
            "description": self.metric.description,
            "unit_repr": self.unit(),
            "unit_value": if self.metric.unit == Unit::Seconds { 1_000_000_000 } else { 1 },
            "thread_count": sections.iter().flat_map(|it| self.tree.threads(it.root)).count(),
            "process_count": pids.iter().map(BTreeSet::len).sum::<usize>(),
            "num_ranks": ranks.len(),
            "remarks": self.remarks(),
        });
        let tables = Streamed(|| {
            ranks.iter().zip(&pids).map(|(&rank, pid)| Rank {
                rank: rank[0].section.rank,
                pid: pid.clone(),
                graph_size: rank.iter().flat_map(|it| self.tree.rows(it.section.root)).count(),
                graph: Streamed(move || rank.iter().flat_map(|it| self.rows(it.section))),
            })
        });
        let trees = Streamed(|| {
            ranks.iter().zip(&pids).map(|(&rank, pid)| {
                let nothing = || self.measured(&Statistics::default(), 0.0);
                let node = TreeNode {
                    hash: 0,
                    prefix: "unknown-hash=0",
                    tid: &rank[0].tid,
                    pid,
                    depth: 0,
                    is_dummy: true,
                    inclusive: nothing(),
                    exclusive: nothing(),
                };
                let children = Streamed(move || {
                    rank.iter().flat_map(|it| self.subtrees(it, self.tree.node(it.section.root)))
                });
                [DummyRoot { node, children }]
            })
        });
        let report = Report { header, ranks: tables, graph: nested.then_some(trees) };
        let document = BTreeMap::from([("timemory", BTreeMap::from([(self.name(), report)]))]);
        serde_json::to_writer(&mut *out, &document)?;
        writeln!(out)
    }

    fn with_ids<'a>(&self, section: &'a Section) -> SectionWithIds<'a> {
        let threads = self.tree.threads(section.root).map(|id| self.run.thread(id));
        let (tid, pid) = threads.map(|it| (it.number, self.run.process(it.process).pid)).unzip();
        SectionWithIds { section, tid, pid }
    }

    fn rows(&self, section: &Section) -> impl Iterator<Item = Row> {
        let mut path_hashes = vec![0u64];
        self.tree.rows(section.root).map(move |node| {
            let (name, depth) = (self.tree.name_of(node), node.depth());
            let hash = hash(name);
            let rolling_hash = path_hashes[depth as usize].wrapping_add(hash);
            path_hashes.truncate(depth as usize + 1);
            path_hashes.push(rolling_hash);
            let measured = self.measured(&node.inclusive, section.scale);
            Row { hash, rolling_hash, prefix: section.label(depth, name), depth, measured }
        })
    }

    fn subtrees<'a>(
        &'a self,
        owner: &'a SectionWithIds<'a>,
        caller: &'a Node,
    ) -> impl Iterator<Item = Subtree<'a>> {
        let callees = caller.callees.iter();
        callees.map(move |&id| Subtree { profile: self, owner, node: self.tree.node(id) })
    }

    fn measured(&self, of: &Statistics, scale: f64) -> Measured {
        let sum = of.sum as f64 * scale;
        let share = serde_json::Number::from_f64(sum).filter(|_| self.metric.unit == Unit::Percent);
        let value = share.unwrap_or_else(|| of.sum.into());
        let accum = value.clone();
        Measured {
            entry: Entry { laps: of.count, value, accum, repr_data: sum, repr_display: sum },
            stats: Stats {
                sum,
                count: of.count,
                min: of.min as f64 * scale,
                max: of.max as f64 * scale,
                sqr: of.squares as f64 * scale * scale,
                mean: of.mean() * scale,
                stddev: of.variance().sqrt() * scale,
            },
        }
    }
}
