//! Tells switches, computed gotos and tail calls apart, and finds their tables.
//!
//! Tables are patched where they lie. An entry that is missed then only leads into the old body,
//! which still computes the right result, whereas a copied table that is too short would crash.

use std::collections::BTreeMap;

use foldhash::HashSet;
use iced_x86::Mnemonic;

use super::body::{Body, Op};
use super::grouping::Sets;
use super::slicing::{Origins, Slicer};
use super::survey::{Survey, TableKind, absolute_operands};
use crate::error::Hazard;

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
    pub fn resolve(survey: &Survey, body: &Body) -> Result<Self, Hazard> {
        let mut labels = labels(survey, body)?;
        let is_jump = |&index: &usize| body.instructions[index].op == Op::IndirectJump;
        let sites: Vec<_> = (0..body.instructions.len()).filter(is_jump).collect();
        if sites.is_empty() {
            return if labels.is_empty() { Ok(Self::default()) } else { Err(Hazard::AddressTaken) };
        }
        let unproved = |site: usize| Hazard::IndirectJump(body.instructions[site].raw.ip());
        if survey.image.is_fixed() {
            labels.extend(unrelocated_labels(survey, body));
        }
        let mut tables = Tables { survey, body, known: BTreeMap::new() };
        let origins = tables.trace(&sites, &labels).ok_or(unproved(sites[0]))?;

        // Labels outside the tables of a switch form one pool, which any loose jump may reach.
        let used: Vec<Vec<_>> = origins.iter().map(|origins| tables.used_by(origins)).collect();
        let is_loose = |site: usize| {
            let Origins { is_pointer, arrays, .. } = &origins[site];
            *is_pointer || used[site].is_empty() && !arrays.is_empty()
        };
        let in_tables: HashSet<_> =
            tables.known.values().flatten().map(|entry| slot_of(entry.0)).collect();
        let has_stray_labels = labels.iter().any(|label| !in_tables.contains(&slot_of(label.0)));
        let loose_stays =
            (0..sites.len()).any(|s| used[s].is_empty() && !body.may_leave_at(sites[s]));
        let has_pool = !labels.is_empty() && (has_stray_labels || loose_stays);
        let label_slots: HashSet<_> = labels.iter().filter_map(|label| slot_of(label.0)).collect();

        let keys: Vec<_> = tables.known.keys().copied().collect();
        let position = |key| keys.partition_point(|other| *other < key);
        let (pool, mut sets) = (keys.len(), Sets::new(keys.len() + 1));
        for (index, _) in
            keys.iter().enumerate().filter(|(_, key)| has_pool && key.0 == TableKind::Absolute)
        {
            sets.join(index, pool);
        }
        let mut jumps = Self::default();
        for (number, &site) in sites.iter().enumerate() {
            let origins = &origins[number];
            let mut reached: Vec<_> = used[number].iter().map(|&key| position(key)).collect();
            let reads_labels =
                !origins.is_pointer && origins.arrays.iter().any(|a| label_slots.contains(a));
            let is_loose =
                is_loose(number) && (reached.is_empty() || body.may_leave_at(site) || has_pool);
            if is_loose && has_pool {
                reached.push(pool);
            }
            let may_leave = is_loose && !reads_labels && body.may_leave_at(site);
            if origins.is_computed || reached.is_empty() && !may_leave {
                return Err(unproved(site));
            }
            for pair in reached.windows(2) {
                sets.join(pair[0], pair[1]);
            }
            let dispatch = reached.first().copied();
            jumps
                .by_instruction
                .insert(site, Indirect { dispatch, may_leave, is_bounded: !is_loose });
        }

        let mut numbers = BTreeMap::new();
        for dispatch in jumps.by_instruction.values_mut().filter_map(|jump| jump.dispatch.as_mut())
        {
            let next = numbers.len();
            *dispatch = *numbers.entry(sets.find(*dispatch)).or_insert(next);
        }
        jumps.dispatches.resize(numbers.len(), Vec::new());
        let pooled = if has_pool { labels } else { Vec::new() };
        for (index, entries) in tables.known.into_values().chain([pooled]).enumerate() {
            match numbers.get(&sets.find(index)) {
                Some(&number) => jumps.dispatches[number].extend(entries),
                None if index == pool && has_pool => return Err(Hazard::AddressTaken),
                None => {}
            }
        }
        for entries in &mut jumps.dispatches {
            entries.sort_unstable();
            entries.dedup();
        }
        // An immediate that equals a label cannot be told from a number, so it cannot be changed.
        if let Some(site) = jumps.first_unbounded().filter(|_| survey.image.is_fixed()) {
            let is_label = |value| value != body.entry() && body.index_of(value).is_some();
            let moves = body.instructions.iter().filter(|i| i.raw.mnemonic() == Mnemonic::Mov);
            if moves.flat_map(|instruction| absolute_operands(&instruction.raw)).any(is_label) {
                return Err(unproved(site));
            }
        }
        Ok(jumps)
    }

    pub fn targets(&self) -> impl Iterator<Item = usize> {
        self.dispatches.iter().flatten().map(|entry| entry.1)
    }

    pub fn first_unbounded(&self) -> Option<usize> {
        self.by_instruction.iter().find(|(_, jump)| !jump.is_bounded).map(|(&site, _)| site)
    }
}

fn slot_of(holder: Holder) -> Option<u64> {
    match holder {
        Holder::Offset { slot, .. } | Holder::Pointer { slot } => Some(slot),
        Holder::Instruction(_) => None,
    }
}

struct Tables<'s, 'a> {
    survey: &'s Survey<'a>,
    body: &'s Body<'a>,
    known: BTreeMap<(TableKind, u64), Entries>,
}

impl Tables<'_, '_> {
    /// Traces every jump until no more edges appear, as one switch may hide the way to the next.
    fn trace(&mut self, sites: &[usize], labels: &Entries) -> Option<Vec<Origins>> {
        let mut slicer = Slicer::new(self.body, self.survey.image.is_fixed());
        let label_targets: HashSet<_> = labels.iter().map(|label| label.1).collect();
        let mut stands_for_pool = None;
        loop {
            let origins: Vec<_> = sites.iter().map(|&site| slicer.origins(site)).collect();
            let mut grew = false;
            for (&site, origins) in sites.iter().zip(&origins) {
                let used = self.used_by(origins);
                for key in &used {
                    for &(_, target) in &self.known[key] {
                        grew |= slicer.add_edge(site, target);
                    }
                }
                // One loose jump is enough to carry hoisted table addresses to every label.
                if used.is_empty()
                    && !origins.is_computed
                    && *stands_for_pool.get_or_insert(site) == site
                {
                    for &target in &label_targets {
                        grew |= slicer.add_edge(site, target);
                    }
                }
            }
            if slicer.is_exhausted() {
                return None;
            }
            if !grew {
                let mut origins = origins;
                for origins in &mut origins {
                    let has_table =
                        self.used_by(origins).iter().any(|key| key.0 == TableKind::Relative);
                    origins.is_computed |= !origins.offset_bases.is_empty() && !has_table;
                }
                return Some(origins);
            }
        }
    }

    /// The tables behind a jump's origins, which are read on first use.
    fn used_by(&mut self, origins: &Origins) -> Vec<(TableKind, u64)> {
        let relative = origins.offset_bases.iter().map(|&table| (TableKind::Relative, table));
        let absolute = origins.arrays.iter().map(|&table| (TableKind::Absolute, table));
        let is_fixed = self.survey.image.is_fixed();
        let mut used = Vec::new();
        for key in relative.chain(absolute.filter(|_| is_fixed)) {
            if !self.known.contains_key(&key) {
                let entries = read_table(self.survey, self.body, key.1, key.0);
                if entries.is_empty() {
                    continue;
                }
                self.known.insert(key, entries);
            }
            used.push(key);
        }
        used
    }
}

fn read_table(survey: &Survey, body: &Body, table: u64, kind: TableKind) -> Entries {
    let entries = survey.table_entries(table, kind).filter_map(|(slot, target)| {
        let holder = match kind {
            TableKind::Relative => Holder::Offset { slot, table },
            // The function's own address must keep its value.
            TableKind::Absolute if target == body.entry() => return None,
            TableKind::Absolute => Holder::Pointer { slot },
        };
        Some((holder, body.index_of(target)?))
    });
    entries.collect()
}

/// The relocated pointers and the instructions that take an address inside the function.
fn labels(survey: &Survey, body: &Body) -> Result<Entries, Hazard> {
    let mut labels = Vec::new();
    let pointers = &survey.relocations.pointers;
    for part in &body.parts {
        let start = part.range.start + u64::from(part.range.start == body.entry());
        let later = &pointers[pointers.partition_point(|pointer| pointer.0 < start)..];
        for &(target, slot) in later.iter().take_while(|pointer| pointer.0 < part.range.end) {
            // Other sections describe code to someone else, as `__rseq_cs` does to the kernel.
            let section = survey.image.section_at(slot).map_or(&b""[..], |section| section.name);
            let target = body.index_of(target).filter(|_| section.starts_with(b".data"));
            labels.push((Holder::Pointer { slot }, target.ok_or(Hazard::AddressTaken)?));
        }
    }
    for (index, instruction) in body.instructions.iter().enumerate() {
        let (raw, address) = (&instruction.raw, instruction.raw.ip_rel_memory_address());
        if instruction.displacement_at == 0 || !body.contains(address) {
            continue;
        }
        if raw.mnemonic() != Mnemonic::Lea {
            return Err(Hazard::AddressTaken);
        }
        // The large code model finds its data from the address of such an instruction itself.
        if address != body.entry() && address != raw.ip() {
            labels.push((
                Holder::Instruction(index),
                body.index_of(address).ok_or(Hazard::AddressTaken)?,
            ));
        }
    }
    Ok(labels)
}

/// Arrays of labels in a file that has no relocations to mark them.
fn unrelocated_labels(survey: &Survey, body: &Body) -> Entries {
    let mut arrays = Vec::new();
    for instruction in &body.instructions {
        arrays.extend(absolute_operands(&instruction.raw));
        if instruction.displacement_at != 0 {
            arrays.push(instruction.raw.ip_rel_memory_address());
        }
    }
    arrays.retain(|&array| array % 8 == 0 && survey.image.offsets_from(array).is_some());
    arrays.sort_unstable();
    arrays.dedup();
    let mut labels = Entries::new();
    for array in arrays {
        let entries = read_table(survey, body, array, TableKind::Absolute);
        // A lone match may be a short string or a number, unless it continues an array.
        let continues = labels.last().is_some_and(|last| slot_of(last.0) == array.checked_sub(8));
        if entries.len() > 1 || continues {
            labels.extend(entries);
        }
    }
    labels
}
