//! The control-flow graph of a function: its basic blocks, then one node per dispatch.

use std::ops::Range;

use foldhash::HashSet;
use iced_x86::Mnemonic;

use super::body::Body;
use super::instruction::{Op, Returns, STATUS_FLAGS, flags_written};
use super::jumps::Jumps;

/// How many blocks to search for a reader of the flags before assuming that there is one.
const FLAG_SEARCH_LIMIT: usize = 512;

pub(crate) struct Graph {
    /// The instructions of each block. Block 0 is the entry.
    pub blocks: Vec<Range<usize>>,
    pub block_of: Vec<usize>,
    edges: Vec<usize>,
    /// Where the edges of each node end.
    edge_ends: Vec<usize>,
    pub has_unreached_code: bool,
}

impl Graph {
    pub(crate) fn new(body: &Body, jumps: &Jumps) -> Self {
        let instructions = &body.instructions;
        let mut is_leader = vec![false; instructions.len() + 1];
        let mut is_pad = vec![false; instructions.len() + 1];
        for (index, instruction) in instructions.iter().enumerate() {
            let ends_block = instruction.op != Op::Plain && !instruction.is_call();
            is_leader[index + 1] |= ends_block || instruction.returns == Returns::Never;
            if let Some(pad) = instruction.landing_pad {
                (is_leader[pad], is_pad[pad]) = (true, true);
            }
        }
        let targets = instructions.iter().filter_map(|instruction| instruction.target);
        let ends = body.parts.iter().map(|part| part.instructions.end);
        for leader in targets.chain(jumps.targets()).chain(ends) {
            is_leader[leader] = true;
        }

        let mut graph = Self {
            blocks: Vec::new(),
            block_of: Vec::with_capacity(instructions.len()),
            edges: Vec::new(),
            edge_ends: Vec::new(),
            has_unreached_code: false,
        };
        for end in (1..=instructions.len()).filter(|&end| is_leader[end]) {
            let start = graph.block_of.len();
            graph.block_of.resize(end, graph.blocks.len());
            graph.blocks.push(start..end);
        }
        for block in &graph.blocks {
            let (index, last) = (block.end - 1, &instructions[block.end - 1]);
            // An edge after a call that does not return would create false loops.
            let returns = last.returns != Returns::Never && !(last.is_call() && is_pad[block.end]);
            let next = body.next(index).filter(|_| last.continues() && returns);
            let calls = instructions[block.clone()].iter().filter(|i| i.is_call());
            let targets =
                next.into_iter().chain(last.target).chain(calls.filter_map(|i| i.landing_pad));
            graph.edges.extend(targets.map(|target| graph.block_of[target]));
            if last.op == Op::IndirectJump {
                graph
                    .edges
                    .extend(jumps.by_instruction[&index].dispatch.map(|d| graph.blocks.len() + d));
            }
            graph.edge_ends.push(graph.edges.len());
        }
        for entries in &jumps.dispatches {
            graph.edges.extend(entries.iter().map(|entry| graph.block_of[entry.1]));
            graph.edge_ends.push(graph.edges.len());
        }
        if !jumps.by_instruction.is_empty() {
            graph.has_unreached_code = graph.finds_unreached_code(body, &is_pad);
        }
        graph
    }

    /// Whether some real code has no way in, even if every call returns and every pad is used.
    fn finds_unreached_code(&self, body: &Body, is_pad: &[bool]) -> bool {
        let roots = self.blocks.iter().enumerate().filter(|(_, block)| {
            block.start == 0
                || is_pad[block.start]
                || body.instructions[block.start - 1].is_call()
                    && body.instructions[block.start].padded_from
                        == body.instructions[block.start].raw.ip()
        });
        let reached = self.reached_from(roots.map(|(node, _)| node).collect());
        let is_filler = |index: usize| {
            let instruction = &body.instructions[index];
            instruction.op == Op::Trap
                || matches!(instruction.raw.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
        };
        self.blocks
            .iter()
            .zip(reached)
            .any(|(block, reached)| !reached && !block.clone().all(is_filler))
    }

    pub(crate) fn reached_from(&self, mut pending: Vec<usize>) -> Vec<bool> {
        let mut reached = vec![false; self.node_count()];
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut reached[node], true) {
                pending.extend(self.successors(node));
            }
        }
        reached
    }

    pub(crate) fn node_count(&self) -> usize {
        self.edge_ends.len()
    }

    pub(crate) fn dispatch_node(&self, dispatch: usize) -> usize {
        self.blocks.len() + dispatch
    }

    pub(crate) fn successors(&self, node: usize) -> &[usize] {
        let start = node.checked_sub(1).map_or(0, |previous| self.edge_ends[previous]);
        &self.edges[start..self.edge_ends[node]]
    }

    /// Whether code from the start of a node on may read the status flags before it sets them.
    pub(crate) fn needs_flags(&self, body: &Body, node: usize) -> bool {
        let (mut pending, mut seen) = (vec![(node, STATUS_FLAGS)], HashSet::default());
        'paths: while let Some((node, mut unset)) = pending.pop() {
            for instruction in
                &body.instructions[self.blocks.get(node).cloned().unwrap_or_default()]
            {
                if instruction.raw.rflags_read() & unset != 0 {
                    return true;
                }
                unset &= !flags_written(&instruction.raw);
                if unset == 0 || instruction.is_call() {
                    continue 'paths;
                }
            }
            let next = self.successors(node).iter().map(|&next| (next, unset));
            pending.extend(next.filter(|&state| seen.insert(state)));
            if seen.len() > FLAG_SEARCH_LIMIT {
                return true;
            }
        }
        false
    }
}
