//! Links each operator of a backward pass to the forward operator that made its autograd node.
//!
//! Both have the node's sequence number. PyTorch draws its `fwdbwd` arrows from the same numbers,
//! and not all files have the arrows.

use foldhash::HashMap;
use rocsys_trace_schema::{Link, ProcessId, ThreadId};
use std::mem;

/// A link reaches back over at least this many forward operators.
const GENERATION_LEN: usize = 1 << 18;
const SEQUENCE_BITS: u32 = 47;

#[derive(Clone, Copy)]
pub(in crate::import) struct AutogradNode {
    /// The node's sequence number, which is unique within the thread of the forward pass.
    pub sequence: u64,
    /// PyTorch's own number for that thread, which is no tid. It is 0 in a forward operator.
    pub forward_thread: u16,
}

impl AutogradNode {
    /// Packs the node into a word that is never 0, so that records can use 0 for none.
    pub(super) fn to_word(self) -> u64 {
        let sequence = self.sequence % (1 << SEQUENCE_BITS);
        (u64::from(self.forward_thread) << SEQUENCE_BITS | sequence) + 1
    }

    pub(super) fn from_word(word: u64) -> Option<Self> {
        let word = word.checked_sub(1)?;
        let forward_thread = (word >> SEQUENCE_BITS) as u16;
        Some(Self { sequence: word % (1 << SEQUENCE_BITS), forward_thread })
    }
}

struct Operator {
    link: Link,
    is_built_in: bool,
}

#[derive(Default)]
pub(super) struct ForwardOperators {
    /// The newer and the older ones, by thread and sequence number.
    generations: [HashMap<(ThreadId, u64), Operator>; 2],
    /// The threads that run forward operators, each with PyTorch's number for it once that is known.
    threads: HashMap<ProcessId, Vec<(ThreadId, Option<u16>)>>,
}

impl ForwardOperators {
    /// Of the operators with one number, the last is the one that made the node.
    pub(super) fn add(&mut self, process: ProcessId, sequence: u64, name: &[u8], link: Link) {
        let threads = self.threads.entry(process).or_default();
        if threads.iter().all(|(thread, _)| *thread != link.thread) {
            threads.push((link.thread, None));
        }
        let [newer, older] = &mut self.generations;
        if newer.len() >= GENERATION_LEN {
            mem::swap(newer, older);
            newer.clear();
        }
        newer.insert(
            (link.thread, sequence),
            Operator { link, is_built_in: name.starts_with(b"aten::") },
        );
    }

    pub(super) fn link(
        &mut self,
        process: ProcessId,
        node: AutogradNode,
        name: &[u8],
    ) -> Option<Link> {
        let (threads, number) = (self.threads.get_mut(&process)?, Some(node.forward_thread));
        let is_known = threads.iter().any(|(_, known)| *known == number);
        let candidates = threads.iter_mut().filter(|it| it.1 == number.filter(|_| is_known));
        let candidates = candidates.filter_map(|(thread, known)| {
            let key = (*thread, node.sequence);
            Some((self.generations.iter().find_map(|it| it.get(&key))?.link.begin, key, known))
        });
        let (_, key, known) = candidates.max_by_key(|(begin, ..)| *begin)?;
        *known = number;
        let operator = self.generations.iter_mut().find_map(|it| it.get_mut(&key))?;
        // An extension's operator can lack its sequence number, and an earlier operator would match.
        if operator.is_built_in && memchr::memmem::find(name, b"CppNode<").is_some() {
            return None;
        }
        let link = operator.link;
        operator.link.ordinal += 1;
        Some(link)
    }
}
