//! Reads the jump tables and the labels of a function.

use std::collections::btree_map::{BTreeMap, Entry};

use foldhash::HashSet;
use iced_x86::Mnemonic;

use super::slicing::{Origins, Slicer};
use super::{Entries, Holder};
use crate::analysis::body::Body;
use crate::analysis::instruction::absolute_operands;
use crate::analysis::survey::{Survey, TableKind};
use crate::error::Hazard;

/// The kind and the address of a table.
type Key = (TableKind, u64);
pub(super) type Tables = BTreeMap<Key, Entries>;

/// An indirect jump that has been traced.
pub(super) struct Site {
    pub index: usize,
    pub origins: Origins,
    pub tables: Vec<Key>,
}

/// Traces every jump until no more edges appear, as one switch may hide the way to the next.
/// `None` if that takes too long.
pub(super) fn trace(
    survey: &Survey,
    body: &Body,
    jumps: &[usize],
    labels: &Entries,
) -> Option<(Vec<Site>, Tables)> {
    let mut slicer = Slicer::new(body, survey.image.is_fixed());
    let label_targets: HashSet<_> = labels.iter().map(|label| label.1).collect();
    let (mut known, mut stands_for_pool) = (Tables::new(), None);
    loop {
        let sites = jumps.iter().map(|&index| {
            let origins = slicer.origins(index);
            Site { index, tables: tables_behind(survey, body, &origins, &mut known), origins }
        });
        let mut sites: Vec<_> = sites.collect();
        let mut grew = false;
        for &Site { index, ref origins, ref tables } in &sites {
            for &(_, target) in tables.iter().flat_map(|key| &known[key]) {
                grew |= slicer.add_edge(index, target);
            }
            // A table's address may be loaded once, before the jumps. Edges from the first loose
            // jump to every label are enough for the slicer to find that load.
            let is_loose = tables.is_empty() && !origins.is_computed;
            if is_loose && *stands_for_pool.get_or_insert(index) == index {
                for &target in &label_targets {
                    grew |= slicer.add_edge(index, target);
                }
            }
        }
        if slicer.is_exhausted() {
            return None;
        }
        if !grew {
            for Site { origins, tables, .. } in &mut sites {
                let has_table = tables.iter().any(|key| key.0 == TableKind::Relative);
                origins.is_computed |= !origins.offset_bases.is_empty() && !has_table;
            }
            return Some((sites, known));
        }
    }
}

/// The tables behind a jump's origins, which are read into `known` on first use.
fn tables_behind(survey: &Survey, body: &Body, origins: &Origins, known: &mut Tables) -> Vec<Key> {
    let relative = origins.offset_bases.iter().map(|&table| (TableKind::Relative, table));
    let absolute = origins.arrays.iter().map(|&table| (TableKind::Absolute, table));
    let mut used = Vec::new();
    for key in relative.chain(absolute.filter(|_| survey.image.is_fixed())) {
        if let Entry::Vacant(unread) = known.entry(key) {
            let entries = read_table(survey, body, key.1, key.0);
            if entries.is_empty() {
                continue;
            }
            unread.insert(entries);
        }
        used.push(key);
    }
    used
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
pub(super) fn labels(survey: &Survey, body: &Body) -> Result<Entries, Hazard> {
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
pub(super) fn unrelocated_labels(survey: &Survey, body: &Body) -> Entries {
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
        let continues = labels.last().is_some_and(|last| last.0.slot() == array.checked_sub(8));
        if entries.len() > 1 || continues {
            labels.extend(entries);
        }
    }
    labels
}
