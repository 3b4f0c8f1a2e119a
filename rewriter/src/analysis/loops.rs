//! Loops as nested strongly connected components.
//!
//! With one way in, such a component is a natural loop. Probes go on every transfer between blocks
//! of different loops, so they balance whatever the shape, and irreducible loops need no exception.

use super::graph::Graph;

pub(crate) struct Loop {
    pub parent: Option<usize>,
    /// 1 for an outermost loop.
    pub depth: u8,
    /// Its rank among the loops with the same parent.
    pub number: usize,
    /// Its header block, whose source position gives the loop's name.
    pub header: usize,
    pub is_irreducible: bool,
}

pub(crate) struct Loops {
    /// Parents come before their children.
    pub all: Vec<Loop>,
    /// The innermost loop around each node.
    pub around: Vec<Option<usize>>,
}

impl Loops {
    pub(crate) fn find(graph: &Graph, depth_limit: u8) -> Self {
        let count = graph.node_count();
        let mut loops = Self { all: Vec::new(), around: vec![None; count] };
        if depth_limit == 0
            || (0..count).all(|node| graph.successors(node).iter().all(|&next| next > node))
        {
            return loops;
        }
        let reached = graph.reached_from(vec![0]);
        let mut is_cut: Vec<_> = reached.iter().map(|reached| !reached).collect();
        for depth in 1..=depth_limit {
            let mut cycles = cycles(graph, &is_cut);
            if cycles.is_empty() {
                break;
            }
            cycles.sort_unstable();
            let mut cycle_of = vec![usize::MAX; count];
            for (cycle, nodes) in cycles.iter().enumerate() {
                nodes.iter().for_each(|&node| cycle_of[node] = cycle);
            }
            let mut is_entered = vec![false; count];
            is_entered[0] = true;
            for node in (0..count).filter(|&node| reached[node]) {
                for &next in graph.successors(node) {
                    is_entered[next] |= cycle_of[next] != cycle_of[node];
                }
            }
            is_cut.fill(true);
            let mut siblings = vec![0; loops.all.len() + 1];
            for nodes in cycles {
                let mut entries = nodes.iter().copied().filter(|&node| is_entered[node]);
                let header = entries.next().unwrap_or(nodes[0]);
                let parent = loops.around[header];
                let number = &mut siblings[parent.map_or(0, |parent| parent + 1)];
                for &node in &nodes {
                    // Remove the header. The cycles that then remain are the inner loops.
                    is_cut[node] = node == header;
                    loops.around[node] = Some(loops.all.len());
                }
                loops.all.push(Loop {
                    parent,
                    depth,
                    number: std::mem::replace(number, *number + 1),
                    header: if header < graph.blocks.len() { header } else { nodes[0] },
                    is_irreducible: entries.next().is_some(),
                });
            }
        }
        loops
    }

    pub(crate) fn depth(&self, inner: Option<usize>) -> u8 {
        inner.map_or(0, |inner| self.all[inner].depth)
    }

    /// The innermost loop that holds both.
    pub(crate) fn common(&self, mut a: Option<usize>, mut b: Option<usize>) -> Option<usize> {
        while a != b {
            let deeper = if self.depth(a) >= self.depth(b) { &mut a } else { &mut b };
            *deeper = deeper.and_then(|inner| self.all[inner].parent);
        }
        a
    }

    /// The loops from `inner` outwards, up to but without `outer`.
    pub(crate) fn between(&self, inner: Option<usize>, outer: Option<usize>) -> Vec<usize> {
        let chain = std::iter::successors(inner, |&inner| self.all[inner].parent);
        chain.take_while(|&index| Some(index) != outer).collect()
    }
}

/// The sorted nodes of each component that has a cycle, by Tarjan's method without recursion.
fn cycles(graph: &Graph, is_cut: &[bool]) -> Vec<Vec<usize>> {
    const DONE: usize = usize::MAX;
    let mut low: Vec<_> = is_cut.iter().map(|&cut| if cut { DONE } else { 0 }).collect();
    let (mut found, mut open, mut path) = (Vec::new(), Vec::new(), Vec::new());
    for root in 0..low.len() {
        let mut entering = Some(root).filter(|&root| low[root] == 0);
        loop {
            if let Some(node) = entering.take() {
                open.push(node);
                low[node] = open.len();
                path.push((node, open.len(), graph.successors(node).iter()));
            }
            let Some((node, height, edges)) = path.last_mut() else { break };
            let (node, height) = (*node, *height);
            match edges.next() {
                Some(&next) if low[next] == 0 => entering = Some(next),
                Some(&next) => low[node] = low[node].min(low[next]),
                None => {
                    path.pop();
                    if low[node] == height {
                        let members = &mut open[height - 1..];
                        members.iter().for_each(|&member| low[member] = DONE);
                        if members.len() > 1 || graph.successors(node).contains(&node) {
                            members.sort_unstable();
                            found.push(members.to_vec());
                        }
                        open.truncate(height - 1);
                    } else if let Some((parent, ..)) = path.last() {
                        low[*parent] = low[*parent].min(low[node]);
                    }
                }
            }
        }
    }
    found
}
