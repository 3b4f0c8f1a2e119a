//! The hot-instruction report, and its text for the terminal.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use rocsys_report::document::{Align, Table};
use rocsys_report::text::{printable, truncate};

use crate::Error;

/// The counts for a set of samples.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    /// The number of samples.
    pub samples: u64,
    /// Those whose wave issued, by instruction type. Only stochastic samples record this.
    pub issued: BTreeMap<String, u64>,
    /// Those whose wave did not issue, by reason. Only stochastic samples record this.
    pub stalled: BTreeMap<String, u64>,
}

impl Tally {
    /// The percentage that issued, among the samples that say whether they did.
    pub(crate) fn issued_percent(&self) -> Option<f64> {
        let (issued, known) = (self.issued.values().sum::<u64>(), self.with_state());
        (known > 0).then(|| 100.0 * issued as f64 / known as f64)
    }

    /// The commonest stall reasons, each with its share of the samples that have a wave state.
    pub(crate) fn stall_summary(&self, most: usize) -> String {
        shares(&self.stalled, self.with_state(), most)
    }

    fn with_state(&self) -> u64 {
        self.issued.values().chain(self.stalled.values()).sum()
    }
}

/// An instruction or a source line.
#[derive(Clone, Debug)]
pub(crate) struct Hotspot {
    /// The disassembly, or for raw samples the code object and offset. Empty for a source line.
    pub instruction: String,
    /// `file:line`, or empty.
    pub source: String,
    /// Its samples.
    pub tally: Tally,
}

/// A kernel, a dispatch or the whole input.
#[derive(Clone, Debug)]
pub(crate) struct Group {
    /// Its heading.
    pub name: String,
    /// All its samples.
    pub tally: Tally,
    /// The hottest first.
    pub instructions: Vec<Hotspot>,
    /// How many were sampled, those not kept included.
    pub instruction_count: usize,
    /// The hottest first. Empty without debugging information.
    pub lines: Vec<Hotspot>,
}

/// Where the samples fell. Print it with `{}`.
#[derive(Clone, Debug)]
pub struct Report {
    /// Every valid sample.
    pub(crate) all: Group,
    /// Kernels or dispatches, the hottest first.
    pub(crate) groups: Vec<Group>,
    /// How many were sampled, those not kept included.
    pub(crate) group_count: usize,
    /// Samples that the hardware marked invalid.
    pub(crate) invalid: u64,
    /// Valid samples with no dispatch.
    pub(crate) unmatched: u64,
    /// Warnings about the report's accuracy. They are not part of its text.
    pub warnings: Vec<String>,
    /// Why reading stopped before the end of the file.
    pub damage: Option<Error>,
}

impl Report {
    /// Valid and invalid ones together.
    pub(super) fn sample_count(&self) -> u64 {
        self.all.tally.samples + self.invalid
    }
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn samples(count: u64) -> String {
    format!("{count} sample{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { all, invalid, unmatched, .. } = self;
        let total = all.tally.samples;
        writeln!(
            out,
            "{}: {invalid} invalid, {unmatched} with no dispatch",
            samples(self.sample_count())
        )?;
        if total == 0 {
            return Ok(());
        }
        if all.tally.with_state() == 0 {
            writeln!(out, "These samples do not say whether a wave issued, or why it stalled.")?;
        }
        let overall = (self.group_count > 1).then_some(all);
        for group in overall.into_iter().chain(&self.groups) {
            group.write(out, total)?;
        }
        match self.group_count - self.groups.len() {
            0 => Ok(()),
            more => writeln!(
                out,
                "\n{more} more kernels or dispatches are not shown.\nUse --top 0 to see everything."
            ),
        }
    }
}

impl Group {
    fn write(&self, out: &mut fmt::Formatter<'_>, total: u64) -> fmt::Result {
        let tally = &self.tally;
        writeln!(out, "\n== {}", printable(&truncate(&self.name, 300)))?;
        writeln!(
            out,
            "{}, {} of the valid ones",
            samples(tally.samples),
            percent(tally.samples, total)
        )?;
        let known = tally.with_state();
        for (label, counts) in [("Issued: ", &tally.issued), ("Stalled:", &tally.stalled)] {
            let sum = counts.values().sum();
            match shares(counts, known, usize::MAX) {
                _ if known == 0 => {}
                parts if parts.is_empty() => writeln!(out, "{label} 0 (0.0%)")?,
                parts => {
                    writeln!(out, "{label} {sum} ({}): {}", percent(sum, known), printable(&parts))?
                }
            }
        }
        write!(out, "\n{}", self.table(&self.instructions, true))?;
        if self.instruction_count > self.instructions.len() {
            writeln!(out, "({} more)", self.instruction_count - self.instructions.len())?;
        }
        if !self.lines.is_empty() {
            write!(out, "\n{}", self.table(&self.lines, false))?;
        }
        Ok(())
    }

    fn table(&self, hotspots: &[Hotspot], of_instructions: bool) -> Table {
        let (has_state, has_source) = (self.tally.with_state() > 0, !self.lines.is_empty());
        let shown = [true, true, has_state, of_instructions, has_source, has_state];
        fn pick<T>(cells: [T; 6], shown: [bool; 6]) -> impl Iterator<Item = T> {
            cells.into_iter().zip(shown).filter_map(|(cell, shown)| shown.then_some(cell))
        }
        let (left, right) = (Align::Left, Align::Right);
        let columns = [
            ("Samples", right),
            ("Share", right),
            ("Issued", right),
            ("Instruction", left),
            (if of_instructions { "Source" } else { "Source line" }, left),
            ("Stalls", left),
        ];
        let mut table = Table::new(pick(columns, shown));
        for Hotspot { instruction, source, tally } in hotspots {
            let source = match source.as_str() {
                "" => "(unknown)",
                path if of_instructions => path.rsplit('/').next().unwrap_or(path),
                path => path,
            };
            let cells = [
                tally.samples.to_string(),
                percent(tally.samples, self.tally.samples),
                tally.issued_percent().map(|share| format!("{share:.1}%")).unwrap_or_default(),
                if instruction.is_empty() { "(unknown)" } else { instruction }.into(),
                source.into(),
                tally.stall_summary(3),
            ];
            table.push(pick(cells, shown).map(|cell| truncate(&cell, 200).into_owned()));
        }
        table
    }
}

fn shares(counts: &BTreeMap<String, u64>, whole: u64, most: usize) -> String {
    let mut ranked: Vec<_> = counts.iter().collect();
    ranked.sort_by_key(|&(_, count)| Reverse(count));
    let parts = ranked
        .into_iter()
        .take(most)
        .map(|(name, &count)| format!("{name} {}", percent(count, whole)));
    parts.chain((counts.len() > most).then(|| "...".into())).collect::<Vec<_>>().join(", ")
}
