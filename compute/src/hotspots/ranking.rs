//! Sorts the counter's cells into groups, instructions and source lines, the hottest first.

use std::cmp::Reverse;

use super::counter::{Cell, Outcome, Site, Texts};
use super::report::{Group, Hotspot, Tally};

pub(super) type Counted = (Cell, u64);

pub(super) struct Ranking<'a> {
    pub texts: &'a Texts,
    pub sites: &'a [Site],
    pub top: usize,
}

impl Ranking<'_> {
    /// The `top` largest sets of cells with equal keys, and how many sets there are.
    pub(super) fn rank<'c, K: Ord + Copy>(
        &self,
        cells: &'c mut [Counted],
        key: impl Fn(&Cell) -> K,
    ) -> (Vec<(K, &'c mut [Counted])>, usize) {
        cells.sort_unstable_by_key(|(cell, _)| key(cell));
        let mut sets: Vec<_> = cells.chunk_by_mut(|a, b| key(&a.0) == key(&b.0)).collect();
        let count = sets.len();
        sets.sort_by_cached_key(|set| Reverse(set.iter().map(|(_, n)| n).sum::<u64>()));
        (sets.into_iter().take(self.top).map(|set| (key(&set[0].0), set)).collect(), count)
    }

    pub(super) fn group(&self, name: String, cells: &mut [Counted]) -> Group {
        let site = |cell: &Cell| self.sites[cell.site as usize];
        let source = |site: Site| match site {
            Site::Listed { source, .. } => self.texts.get(source),
            Site::Address { .. } => "",
        };
        let (ranked, instruction_count) = self.rank(cells, site);
        let instructions = ranked.into_iter().map(|(site, cells)| {
            let instruction = match site {
                Site::Listed { instruction, .. } => self.texts.get(instruction).into(),
                Site::Address { code_object: 0, offset } => format!("{offset:#x} (no code object)"),
                Site::Address { code_object, offset } => {
                    format!("code object {code_object} + {offset:#x}")
                }
            };
            Hotspot { instruction, source: source(site).into(), tally: self.tally(cells) }
        });
        let instructions = instructions.collect();
        let mut lines = Vec::new();
        if cells.iter().any(|(cell, _)| !source(site(cell)).is_empty()) {
            lines.extend(self.rank(cells, |cell| source(site(cell))).0.into_iter().map(
                |(source, cells)| Hotspot {
                    instruction: String::new(),
                    source: source.into(),
                    tally: self.tally(cells),
                },
            ));
        }
        Group { name, tally: self.tally(cells), instructions, instruction_count, lines }
    }

    fn tally(&self, cells: &[Counted]) -> Tally {
        let mut tally = Tally::default();
        for &(cell, count) in cells {
            self.count(&mut tally, cell.outcome, count);
        }
        tally
    }

    pub(super) fn count(&self, tally: &mut Tally, outcome: Outcome, count: u64) {
        tally.samples += count;
        let (counts, name) = match outcome {
            Outcome::Issued(kind) => (&mut tally.issued, kind),
            Outcome::Stalled(reason) => (&mut tally.stalled, reason),
            Outcome::Unknown => return,
        };
        *counts.entry(self.texts.get(name).into()).or_default() += count;
    }
}
