//! A tree of call paths with their statistics, in bounded memory.

use super::ProfileOptions;
use foldhash::HashMap;
use rocsys_trace_schema::{Nanos, ProcessId, ThreadId};
use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

/// Past any of these, calls on new paths are counted together, under [`OTHERS_ROW`].
const MAX_ROWS: usize = 200_000;
const MAX_NAME_BYTES: usize = 32 << 20;
/// Deeper calls are listed at this depth: scripts read the nested JSON by recursion.
const MAX_DEPTH: u32 = 200;

const OTHERS_ROW: &str = "(others)";
const OTHERS: NameId = NameId(0);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NameId(u32);

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct NodeId(u32);

/// The process and thread whose calls are under a root. `None` means all of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Branch {
    pub process: Option<ProcessId>,
    pub thread: Option<u32>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Statistics {
    pub count: u64,
    pub sum: Nanos,
    pub min: Nanos,
    pub max: Nanos,
    /// Exact, so that the variance is too.
    pub squares: u128,
}

impl Statistics {
    #[inline]
    fn add(&mut self, value: Nanos) {
        self.min = if self.count == 0 { value } else { self.min.min(value) };
        self.max = self.max.max(value);
        self.count += 1;
        self.sum = self.sum.saturating_add(value);
        self.squares = self.squares.saturating_add(u128::from(value).pow(2));
    }

    pub(super) fn mean(&self) -> f64 {
        self.sum as f64 / self.count.max(1) as f64
    }

    pub(super) fn variance(&self) -> f64 {
        if self.count < 2 {
            return 0.0;
        }
        let (square, count) = (u128::from(self.sum).pow(2), u128::from(self.count));
        let spread = self.squares.saturating_sub(square / count) as f64;
        (spread - (square % count) as f64 / count as f64).max(0.0) / (count - 1) as f64
    }
}

pub(super) struct Node {
    name: NameId,
    caller: NodeId,
    /// 0 for a root, which is no row.
    level: u32,
    last_sample: u64,
    pub callees: Vec<NodeId>,
    pub inclusive: Statistics,
    pub exclusive: Statistics,
}

impl Node {
    pub(super) fn depth(&self) -> u32 {
        self.level.saturating_sub(1)
    }
}

pub(super) struct Tree {
    options: ProfileOptions,
    nodes: Vec<Node>,
    by_path: HashMap<(NodeId, NameId), NodeId>,
    roots: BTreeMap<Branch, NodeId>,
    threads: HashMap<NodeId, BTreeSet<ThreadId>>,
    names: Vec<Rc<str>>,
    name_ids: HashMap<Rc<str>, NameId>,
    name_bytes: usize,
    sample_count: u64,
    calls_merged: u64,
    calls_too_deep: u64,
}

impl Tree {
    pub(super) fn new(options: ProfileOptions) -> Self {
        Self {
            options,
            nodes: Vec::new(),
            by_path: HashMap::default(),
            roots: BTreeMap::new(),
            threads: HashMap::default(),
            names: vec![OTHERS_ROW.into()],
            name_ids: HashMap::default(),
            name_bytes: 0,
            sample_count: 0,
            calls_merged: 0,
            calls_too_deep: 0,
        }
    }

    pub(super) fn name(&mut self, text: &str) -> NameId {
        if let Some(&id) = self.name_ids.get(text) {
            return id;
        }
        if self.names.len() > MAX_ROWS || self.name_bytes > MAX_NAME_BYTES {
            return OTHERS;
        }
        let (id, text) = (NameId(self.names.len() as u32), Rc::<str>::from(text));
        self.name_bytes += text.len();
        self.names.push(Rc::clone(&text));
        self.name_ids.insert(text, id);
        id
    }

    /// The root of `branch`, to which `thread` is about to add.
    pub(super) fn root(&mut self, branch: Branch, thread: Option<ThreadId>) -> NodeId {
        let root = match self.roots.get(&branch) {
            Some(&root) => root,
            None => {
                let root = self.push(NodeId(self.nodes.len() as u32), OTHERS, 0);
                self.roots.insert(branch, root);
                root
            }
        };
        self.threads.entry(root).or_default().extend(thread);
        root
    }

    /// The row for a call of `name` from `caller`.
    #[inline]
    pub(super) fn callee(&mut self, mut caller: NodeId, mut name: NameId) -> NodeId {
        let above = self.node(caller);
        if self.options.flat || above.level > MAX_DEPTH {
            caller = above.caller;
            self.calls_too_deep += u64::from(!self.options.flat);
        }
        let is_full = self.nodes.len() >= MAX_ROWS;
        if is_full && !self.by_path.contains_key(&(caller, name)) {
            name = OTHERS;
        }
        if name == OTHERS {
            self.calls_merged += 1;
        } else if self.options.timeline {
            return self.add_callee(caller, name);
        }
        match self.by_path.get(&(caller, name)) {
            Some(&known) => known,
            None => {
                let node = self.add_callee(caller, name);
                self.by_path.insert((caller, name), node);
                node
            }
        }
    }

    fn add_callee(&mut self, caller: NodeId, name: NameId) -> NodeId {
        let node = self.push(caller, name, self.node(caller).level + 1);
        self.nodes[caller.0 as usize].callees.push(node);
        node
    }

    fn push(&mut self, caller: NodeId, name: NameId, level: u32) -> NodeId {
        let (callees, inclusive, exclusive) = Default::default();
        self.nodes.push(Node {
            name,
            caller,
            level,
            last_sample: 0,
            callees,
            inclusive,
            exclusive,
        });
        NodeId(self.nodes.len() as u32 - 1)
    }

    #[inline]
    pub(super) fn add(&mut self, node: NodeId, inclusive: Nanos, exclusive: Nanos) {
        let node = &mut self.nodes[node.0 as usize];
        node.inclusive.add(inclusive);
        node.exclusive.add(exclusive);
    }

    /// Counts a sample once in each row that it passes, however often a function recurs in it.
    pub(super) fn add_stack<'a>(
        &mut self,
        root: NodeId,
        functions: impl Iterator<Item = &'a str>,
        weight: Nanos,
    ) {
        self.sample_count += 1;
        let mut path = vec![root];
        let mut innermost = root;
        for function in functions {
            let name = self.name(function);
            innermost = self.callee(innermost, name);
            let last_sample = &mut self.nodes[innermost.0 as usize].last_sample;
            if std::mem::replace(last_sample, self.sample_count) != self.sample_count {
                path.push(innermost);
            }
        }
        for node in path {
            self.add(node, weight, if node == innermost { weight } else { 0 });
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(super) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    pub(super) fn name_of(&self, node: &Node) -> &str {
        &self.names[node.name.0 as usize]
    }

    /// In order of process, then thread.
    pub(super) fn roots(&self) -> impl Iterator<Item = (Branch, NodeId)> {
        self.roots.iter().map(|(&branch, &root)| (branch, root))
    }

    pub(super) fn threads(&self, root: NodeId) -> impl Iterator<Item = ThreadId> {
        self.threads.get(&root).into_iter().flatten().copied()
    }

    /// The rows under `root`, each before its callees.
    pub(super) fn rows(&self, root: NodeId) -> impl Iterator<Item = &Node> {
        let mut pending: Vec<_> = self.node(root).callees.iter().rev().copied().collect();
        std::iter::from_fn(move || {
            let node = self.node(pending.pop()?);
            pending.extend(node.callees.iter().rev());
            Some(node)
        })
    }

    pub(super) fn remarks(&self) -> impl Iterator<Item = String> {
        let (merged, too_deep) = (self.calls_merged, self.calls_too_deep);
        let merged = (merged > 0).then(|| {
            format!(
                "the profile is full: {merged} calls on further paths are in the rows {OTHERS_ROW}"
            )
        });
        let too_deep = (too_deep > 0)
            .then(|| format!("{too_deep} deeper calls are listed at depth {MAX_DEPTH}"));
        merged.into_iter().chain(too_deep)
    }
}
