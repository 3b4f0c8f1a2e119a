//! Joins cold parts to the functions they were split from, with or without symbols.

use foldhash::{HashMap, HashSet};
use gimli::UnwindContext;

use super::references::Links;
use super::{Group, Survey, TableKind};
use crate::analysis::sets::Sets;
use crate::error::Hazard;

/// A direct jump from one unit into another.
#[derive(Clone, Copy)]
struct Jump {
    from: usize,
    /// The address of the instruction.
    at: u64,
    to: usize,
    at_start: bool,
}

impl Survey<'_> {
    pub(super) fn group_units(&mut self, links: &Links) {
        let mut sets = Sets::new(self.units.len());
        let jumps = links.jumps.iter().filter_map(|&(from, at, target)| {
            let to = self.unit_at(target)?;
            Some(Jump { from, at, to, at_start: self.units[to].start == target })
        });
        let mut jumps: Vec<_> = jumps.collect();
        self.drop_jumps_to_empty_parts(&mut jumps);
        for &Jump { from, to, at_start, .. } in &jumps {
            if !at_start || self.units[to].is_fragment {
                sets.join(from, to);
            }
        }
        let mut continued = self.join_cold_cases(links, &mut sets);

        for &Jump { from, to, at_start, .. } in &jumps {
            if sets.find(from) != sets.find(to) {
                self.units[from].may_return = true;
            } else if at_start {
                continued.insert(to);
            }
        }
        for &(from, label) in &links.labels {
            if let Some(to) = self.unit_at(label).filter(|&to| sets.find(to) != sets.find(from)) {
                self.units[to].hazard.get_or_insert(Hazard::AddressTaken);
            }
        }

        let mut members: Vec<_> =
            (0..self.units.len()).map(|unit| (sets.find(unit), unit)).collect();
        members.sort_unstable();
        for set in members.chunk_by(|a, b| a.0 == b.0) {
            self.add_groups(&set.iter().map(|member| member.1).collect::<Vec<_>>(), &continued);
        }
        self.groups.sort_unstable_by_key(|group| group.entry);
        self.refuse_shared_cold_parts(&jumps, &mut sets);
    }

    /// A branch that cannot be taken may lead to an empty cold part, which has the address of the
    /// next function's. Such a jump is recognised by the unwind rules, which give different stack
    /// frames at its source and at its target.
    fn drop_jumps_to_empty_parts(&self, jumps: &mut Vec<Jump>) {
        let to_fragment = |jump: &Jump| self.units[jump.to].is_fragment;
        let mut sole_sources = HashMap::default();
        for jump in jumps.iter().filter(|jump| to_fragment(jump)) {
            let source = sole_sources.entry(jump.to).or_insert(Some(jump.from));
            *source = source.filter(|&source| source == jump.from);
        }
        let mut context = UnwindContext::new();
        let mut cfa =
            |unit: usize, address| self.frames.cfa_at(self.units[unit].fde?, address, &mut context);
        let is_contested = |jump: &Jump| to_fragment(jump) && sole_sources[&jump.to].is_none();
        let mut agreeing = HashSet::default();
        for jump in jumps.iter().filter(|jump| is_contested(jump)) {
            let ends = cfa(jump.from, jump.at).zip(cfa(jump.to, self.units[jump.to].start));
            if !jump.at_start || ends.is_none_or(|(here, there)| here == there) {
                agreeing.insert((jump.from, jump.to));
            }
        }
        // Where no source agrees, it is the unwind rules that are wrong.
        let owned: HashSet<_> = agreeing.iter().map(|&(_, to)| to).collect();
        jumps.retain(|jump| !owned.contains(&jump.to) || agreeing.contains(&(jump.from, jump.to)));
    }

    /// Joins the cold cases of switches, which only a table may lead to, and returns them.
    fn join_cold_cases(&self, links: &Links, sets: &mut Sets) -> HashSet<usize> {
        let owner = |address| self.unit_at(address).map(|unit| (unit, &self.units[unit]));
        let kinds = [TableKind::Relative, TableKind::Absolute];
        let mut cases = HashSet::default();
        for &(from, table) in &links.possible_tables {
            for &kind in &kinds[..1 + usize::from(self.image.is_fixed())] {
                let is_own = |(slot, target): (u64, u64)| {
                    slot - table < 1024
                        && owner(target)
                            .is_some_and(|(to, unit)| to == from && unit.start != target)
                };
                if !self.table_entries(table, kind).take(256).any(is_own) {
                    continue;
                }
                let owners =
                    self.table_entries(table, kind).filter_map(|(_, target)| owner(target));
                for (to, _) in owners.filter(|(to, unit)| *to != from && !unit.is_entered) {
                    sets.join(from, to);
                    cases.insert(to);
                }
            }
        }
        cases
    }

    /// Makes a function of each entry among joined units. One that is `continued` from another of
    /// them is no entry, unless something calls or names it.
    fn add_groups(&mut self, joined: &[usize], continued: &HashSet<usize>) {
        let units = || joined.iter().copied();
        let may_return = units().any(|unit| self.units[unit].may_return);
        // Without relocations, a pointer to a function in the data cannot be seen.
        let is_entry = |index: &usize| {
            let unit = &self.units[*index];
            unit.is_entered || !unit.is_fragment && !continued.contains(index)
        };
        let mut entries: Vec<_> = units().filter(is_entry).collect();
        let hazard = match entries[..] {
            [entry] if !self.units[entry].is_fragment => {
                units().find_map(|unit| self.units[unit].hazard)
            }
            [] | [_] => Some(Hazard::Fragment),
            _ => Some(Hazard::SharesCode),
        };
        if entries.is_empty() {
            entries.push(joined[0]);
        }
        for &entry in &entries {
            self.units[entry].may_return = may_return || hazard.is_some();
            let cold = units().filter(|&unit| unit != entry);
            let cold = if entries.len() == 1 { cold.collect() } else { Vec::new() };
            self.groups.push(Group { entry, cold, hazard });
        }
    }

    /// A tail call to something taken for a cold part means that it is a function after all.
    fn refuse_shared_cold_parts(&mut self, jumps: &[Jump], sets: &mut Sets) {
        let tail_calls = jumps.iter().filter(|jump| sets.find(jump.from) != sets.find(jump.to));
        let called: HashSet<_> = tail_calls.map(|jump| jump.to).collect();
        for group in &mut self.groups {
            if group.cold.iter().any(|unit| called.contains(unit)) {
                group.hazard = Some(Hazard::SharesCode);
            }
        }
    }
}
