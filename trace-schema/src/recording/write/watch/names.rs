//! Totals by name, in bounded memory.

use crate::{EventTypeId, NameTotal, Sums};
use foldhash::HashMap;
use std::{cmp::Reverse, collections::BTreeMap};

/// Past this many names, the numbers in new ones are left out, as in `request #`.
const MAX_EXACT_NAMES: usize = 1 << 12;
/// Past either of these, new names count as one.
const MAX_NAMES: usize = 1 << 14;
const MAX_BYTES: usize = 8 << 20;
const OTHER_NAMES: &str = "(other names)";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Sort {
    Slice(EventTypeId),
    Kernel,
    Copy,
}

#[derive(Default)]
pub(super) struct Entry {
    pub sums: Sums,
    /// How many slices of the name are open, on all threads.
    pub open: u32,
}

#[derive(Default)]
pub(super) struct Names {
    positions: HashMap<Sort, HashMap<Box<[u8]>, u32>>,
    pub entries: Vec<Entry>,
    bytes: usize,
}

impl Names {
    /// The position of the entry under which `name` counts.
    pub(super) fn find(&mut self, sort: Sort, name: &[u8]) -> u32 {
        let positions = self.positions.entry(sort).or_default();
        if let Some(&position) = positions.get(name) {
            return position;
        }
        let is_crowded = self.entries.len() >= MAX_EXACT_NAMES;
        let mut name = if is_crowded && sort != Sort::Kernel { fold(name) } else { name.to_vec() };
        let is_full = self.entries.len() >= MAX_NAMES || self.bytes >= MAX_BYTES;
        if is_full && !positions.contains_key(&*name) {
            name = OTHER_NAMES.as_bytes().into();
        }
        *positions.entry(name.into()).or_insert_with_key(|name| {
            self.bytes += name.len();
            self.entries.push(Entry::default());
            self.entries.len() as u32 - 1
        })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Sort, &[u8], &Sums)> {
        self.positions.iter().flat_map(move |(&sort, names)| {
            names.iter().map(move |(name, &at)| (sort, &**name, &self.entries[at as usize].sums))
        })
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (sort, name, sums) in other.iter() {
            let position = self.find(sort, name);
            self.entries[position as usize].sums.merge(sums);
        }
    }
}

/// Keeps the totals with the most time that fit in about `room` bytes of a file, and adds up the
/// others for each kind. They are ordered by kind and name.
pub(super) fn fit(mut totals: Vec<NameTotal>, mut room: u64) -> Vec<NameTotal> {
    /// What a total takes in a note besides its name.
    const FIXED_LEN: u64 = 130;
    totals.sort_by_key(|total| Reverse(total.sums.total_ns));
    let mut kept = BTreeMap::<(String, String), (Sums, bool)>::new();
    for NameTotal { kind, mut name, sampled, sums } in totals {
        match room.checked_sub(FIXED_LEN + name.len() as u64) {
            Some(rest) => room = rest,
            None => name = OTHER_NAMES.into(),
        }
        let total = kept.entry((kind, name)).or_default();
        total.0.merge(&sums);
        total.1 |= sampled;
    }
    let total = |((kind, name), (sums, sampled))| NameTotal { kind, name, sampled, sums };
    kept.into_iter().map(total).collect()
}

/// Puts `#` for each number.
fn fold(name: &[u8]) -> Vec<u8> {
    let mut folded =
        Vec::from_iter(name.iter().map(|&it| if it.is_ascii_digit() { b'#' } else { it }));
    folded.dedup_by(|next, last| *next == b'#' && *last == b'#');
    folded
}
