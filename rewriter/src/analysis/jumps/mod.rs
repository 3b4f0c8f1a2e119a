//! Tells switches, computed gotos and tail calls apart, and finds their tables.
//!
//! Tables are patched where they lie. An entry that is missed then only leads into the old body,
//! which still computes the right result, whereas a copied table that is too short would crash.

mod slicing;
mod tables;

use std::collections::BTreeMap;

use foldhash::HashSet;
use iced_x86::Mnemonic;

use super::body::Body;
use super::instruction::{Op, absolute_operands};
use super::sets::Sets;
use super::survey::{Survey, TableKind};
use crate::error::Hazard;
use tables::{Site, Tables};

/// Something that holds the address of an instruction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holder {
    /// A 32-bit entry that counts from the table's start.
    Offset {
        slot: u64,
        table: u64,
    },
    Pointer {
        slot: u64,
    },
    /// A `lea`, by its index.
    Instruction(usize),
}

impl Holder {
    fn slot(self) -> Option<u64> {
        match self {
            Self::Offset { slot, .. } | Self::Pointer { slot } => Some(slot),
            Self::Instruction(_) => None,
        }
    }
}

/// Holders, each with the instruction it names.
type Entries = Vec<(Holder, usize)>;

#[derive(Clone, Copy)]
pub(crate) struct Indirect {
    /// The set of places within the function that it may reach.
    pub dispatch: Option<usize>,
    /// Whether it may be a tail call.
    pub may_leave: bool,
    /// Whether its target comes from a known table and nowhere else.
    is_bounded: bool,
}

#[derive(Default)]
pub(crate) struct Jumps {
    pub by_instruction: BTreeMap<usize, Indirect>,
    pub dispatches: Vec<Entries>,
}

impl Jumps {
    pub(crate) fn resolve(survey: &Survey, body: &Body) -> Result<Self, Hazard> {
        let mut labels = tables::labels(survey, body)?;
        let is_jump = |&index: &usize| body.instructions[index].op == Op::IndirectJump;
        let indices: Vec<_> = (0..body.instructions.len()).filter(is_jump).collect();
        if indices.is_empty() {
            return if labels.is_empty() { Ok(Self::default()) } else { Err(Hazard::AddressTaken) };
        }
        if survey.image.is_fixed() {
            labels.extend(tables::unrelocated_labels(survey, body));
        }
        let (sites, tables) =
            tables::trace(survey, body, &indices, &labels).ok_or(unproved(body, indices[0]))?;

        // Labels outside the tables of a switch form one pool. Any loose jump may reach it, which
        // is a jump whose target is not known to come from a table.
        let in_tables: HashSet<_> = tables.values().flatten().map(|entry| entry.0.slot()).collect();
        let has_stray_labels = labels.iter().any(|label| !in_tables.contains(&label.0.slot()));
        let loose_stays =
            sites.iter().any(|site| site.tables.is_empty() && !body.may_leave_at(site.index));
        let has_pool = !labels.is_empty() && (has_stray_labels || loose_stays);

        let (mut jumps, sets) = Self::classify(body, &sites, &tables, &labels, has_pool)?;
        jumps.gather_dispatches(sets, tables, has_pool.then_some(labels))?;
        // An immediate that equals a label cannot be told from a number, so it cannot be changed.
        match jumps.first_unbounded() {
            Some(index) if survey.image.is_fixed() && has_label_as_immediate(body) => {
                Err(unproved(body, index))
            }
            _ => Ok(jumps),
        }
    }

    /// Decides where each jump may go. Tables that one jump may use are joined into a set. They are
    /// numbered by position, with the pool last. Until `gather_dispatches` runs, each `dispatch` is
    /// the number of one table in its set.
    fn classify(
        body: &Body,
        sites: &[Site],
        tables: &Tables,
        labels: &Entries,
        has_pool: bool,
    ) -> Result<(Self, Sets), Hazard> {
        let label_slots: HashSet<_> = labels.iter().filter_map(|label| label.0.slot()).collect();
        let keys: Vec<_> = tables.keys().copied().collect();
        let (pool, mut sets) = (keys.len(), Sets::new(keys.len() + 1));
        for (position, key) in keys.iter().enumerate() {
            if has_pool && key.0 == TableKind::Absolute {
                sets.join(position, pool);
            }
        }
        let mut jumps = Self::default();
        for &Site { index, ref origins, tables: ref used } in sites {
            let position = |key| keys.partition_point(|other| other < key);
            let mut reached: Vec<_> = used.iter().map(position).collect();
            let is_loose = (origins.is_pointer || used.is_empty() && !origins.arrays.is_empty())
                && (used.is_empty() || body.may_leave_at(index) || has_pool);
            if is_loose && has_pool {
                reached.push(pool);
            }
            let reads_labels =
                !origins.is_pointer && origins.arrays.iter().any(|a| label_slots.contains(a));
            let may_leave = is_loose && !reads_labels && body.may_leave_at(index);
            if origins.is_computed || reached.is_empty() && !may_leave {
                return Err(unproved(body, index));
            }
            for pair in reached.windows(2) {
                sets.join(pair[0], pair[1]);
            }
            let jump =
                Indirect { dispatch: reached.first().copied(), may_leave, is_bounded: !is_loose };
            jumps.by_instruction.insert(index, jump);
        }
        Ok((jumps, sets))
    }

    /// Makes one dispatch of each set of tables that some jump uses.
    fn gather_dispatches(
        &mut self,
        mut sets: Sets,
        tables: Tables,
        pool: Option<Entries>,
    ) -> Result<(), Hazard> {
        let mut numbers = BTreeMap::new();
        for dispatch in self.by_instruction.values_mut().filter_map(|jump| jump.dispatch.as_mut()) {
            let next = numbers.len();
            *dispatch = *numbers.entry(sets.find(*dispatch)).or_insert(next);
        }
        if pool.is_some() && !numbers.contains_key(&sets.find(tables.len())) {
            return Err(Hazard::AddressTaken);
        }
        self.dispatches.resize(numbers.len(), Vec::new());
        for (position, entries) in tables.into_values().chain(pool).enumerate() {
            if let Some(&number) = numbers.get(&sets.find(position)) {
                self.dispatches[number].extend(entries);
            }
        }
        for entries in &mut self.dispatches {
            entries.sort_unstable();
            entries.dedup();
        }
        Ok(())
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = usize> {
        self.dispatches.iter().flatten().map(|entry| entry.1)
    }

    pub(crate) fn first_unbounded(&self) -> Option<usize> {
        self.by_instruction.iter().find(|(_, jump)| !jump.is_bounded).map(|(&site, _)| site)
    }
}

fn unproved(body: &Body, jump: usize) -> Hazard {
    Hazard::IndirectJump(body.instructions[jump].raw.ip())
}

fn has_label_as_immediate(body: &Body) -> bool {
    let is_label = |value| value != body.entry() && body.index_of(value).is_some();
    let moves = body.instructions.iter().filter(|it| it.raw.mnemonic() == Mnemonic::Mov);
    moves.flat_map(|instruction| absolute_operands(&instruction.raw)).any(is_label)
}
