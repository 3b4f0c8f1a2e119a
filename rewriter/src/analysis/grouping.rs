//! Joins cold parts to the functions they were split from, with or without symbols.

use foldhash::HashSet;

use super::survey::{Group, Links, Survey, TableKind};
use crate::error::Hazard;

/// Disjoint sets of indices.
pub(super) struct Sets(Vec<usize>);

impl Sets {
    pub fn new(size: usize) -> Self {
        Self((0..size).collect())
    }

    pub fn find(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    pub fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a] = b;
    }
}

pub(super) fn group(survey: &mut Survey, links: Links) {
    let mut sets = Sets::new(survey.units.len());
    let owner = |address| survey.unit_at(address).map(|unit| (unit, &survey.units[unit]));
    let jumps: Vec<_> = (links.jumps.iter())
        .filter_map(|&(from, target)| {
            owner(target).map(|(to, unit)| (from, to, unit.start == target))
        })
        .collect();
    for &(from, to, at_start) in &jumps {
        if !at_start || survey.units[to].is_fragment {
            sets.join(from, to);
        }
    }

    // A cold case of a switch may be reached through the table alone.
    let mut continued = HashSet::default();
    let kinds = [TableKind::Relative, TableKind::Absolute];
    for &(from, table) in &links.possible_tables {
        for &kind in &kinds[..1 + usize::from(survey.image.is_fixed())] {
            let owners =
                || survey.table_entries(table, kind).filter_map(|(_, target)| owner(target));
            let is_own = |(slot, target): (u64, u64)| {
                slot - table < 1024
                    && owner(target).is_some_and(|(to, unit)| to == from && unit.start != target)
            };
            if survey.table_entries(table, kind).take(256).any(is_own) {
                for (to, _) in owners().filter(|(to, unit)| *to != from && !unit.is_entered) {
                    sets.join(from, to);
                    continued.insert(to);
                }
            }
        }
    }

    for &(from, to, at_start) in &jumps {
        if sets.find(from) != sets.find(to) {
            survey.units[from].may_return = true;
        } else if at_start {
            continued.insert(to);
        }
    }
    for &(from, label) in &links.labels {
        if let Some(to) = survey.unit_at(label).filter(|&to| sets.find(to) != sets.find(from)) {
            survey.units[to].hazard.get_or_insert(Hazard::AddressTaken);
        }
    }

    let mut members: Vec<_> = (0..survey.units.len()).map(|unit| (sets.find(unit), unit)).collect();
    members.sort_unstable();
    let mut all_entries = HashSet::default();
    for set in members.chunk_by(|a, b| a.0 == b.0) {
        let units = || set.iter().map(|member| member.1);
        let may_return = units().any(|unit| survey.units[unit].may_return);
        let mut entries: Vec<_> = units().filter(|&unit| survey.units[unit].is_entered).collect();
        if entries.is_empty() {
            entries.extend(
                units().filter(|u| !survey.units[*u].is_fragment && !continued.contains(u)),
            );
        }
        let mut hazard = units().find_map(|unit| survey.units[unit].hazard);
        match entries[..] {
            [entry] if !survey.units[entry].is_fragment => {}
            [] | [_] => hazard = Some(Hazard::Fragment),
            _ => hazard = Some(Hazard::SharesCode),
        }
        if entries.is_empty() {
            entries.push(set[0].1);
        }
        for &entry in &entries {
            survey.units[entry].may_return = may_return || hazard.is_some();
            let cold =
                if entries.len() == 1 { units().filter(|&u| u != entry).collect() } else { vec![] };
            all_entries.insert(entry);
            survey.groups.push(Group { entry, cold, hazard });
        }
    }
    survey.groups.sort_unstable_by_key(|group| group.entry);

    // A tail call to something taken for a cold part means that it is a function after all.
    let mistaken: HashSet<_> = (jumps.iter())
        .filter(|(from, to, _)| !all_entries.contains(to) && sets.find(*from) != sets.find(*to))
        .map(|jump| jump.1)
        .collect();
    for group in &mut survey.groups {
        if group.cold.iter().any(|unit| mistaken.contains(unit)) {
            group.hazard = Some(Hazard::SharesCode);
        }
    }
}
