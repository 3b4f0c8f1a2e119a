//! Counts samples by kernel or dispatch, instruction and outcome, in bounded memory.

use std::fmt::Display;
use std::path::Path;

use foldhash::HashMap;

use super::json::{Flag, SampleFile, is_json};
use super::kernel_trace::KernelTrace;
use super::ranking::{Counted, Ranking};
use super::report::Report;
use crate::Result;
use crate::input::{CsvFile, Row};
use crate::pc_sampling::{Architecture, Dispatch, Record};

/// Bounds the distinct groups, instructions and their combinations, and so the memory, to some
/// hundreds of MB. Samples beyond it are still counted in the totals.
const MAX_ENTRIES: usize = 3_500_000;

/// How samples are grouped into a report's sections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// All launches of a kernel together. A dispatch whose kernel is not known gets its own
    /// section.
    Kernel,
    /// Each launch by itself.
    Dispatch,
}

/// An index into [`Texts`].
pub(super) type Text = u32;

#[derive(Debug, Default)]
pub(super) struct Texts {
    indices: HashMap<Box<str>, Text>,
    all: Vec<Box<str>>,
}

impl Texts {
    fn index(&mut self, text: &str) -> Text {
        if let Some(&index) = self.indices.get(text) {
            return index;
        }
        let index = self.all.len() as Text;
        self.all.push(text.into());
        self.indices.insert(text.into(), index);
        index
    }

    pub(super) fn get(&self, index: Text) -> &str {
        &self.all[index as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Owner {
    Kernel(Text),
    Dispatch(u64, Option<Text>),
    Nobody,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Site {
    Address {
        code_object: u64,
        offset: u64,
    },
    /// `rocprofv3` gives no address, so equal instructions of one source line count as one.
    Listed {
        source: Text,
        instruction: Text,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Outcome {
    Unknown,
    Issued(Text),
    Stalled(Text),
}

/// Numbers things in the order in which they are first seen.
#[derive(Debug)]
struct Numbering<T>(HashMap<T, u32>);

impl<T: Copy + Eq + std::hash::Hash> Numbering<T> {
    fn number(&mut self, item: T, may_add: bool) -> Option<u32> {
        let next = self.0.len() as u32;
        if may_add { Some(*self.0.entry(item).or_insert(next)) } else { self.0.get(&item).copied() }
    }

    fn into_list(self) -> Vec<T> {
        let mut numbered: Vec<(T, u32)> = self.0.into_iter().collect();
        numbered.sort_unstable_by_key(|&(_, number)| number);
        numbered.into_iter().map(|(item, _)| item).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cell {
    owner: u32,
    pub site: u32,
    pub outcome: Outcome,
}

/// Collects samples for a [`Report`].
#[derive(Debug)]
pub(crate) struct Counter {
    grouping: Grouping,
    texts: Texts,
    owners: Numbering<Owner>,
    sites: Numbering<Site>,
    cells: HashMap<Cell, u64>,
    unlisted: HashMap<Outcome, u64>,
    invalid: u64,
    unmatched: u64,
    warnings: Vec<String>,
}

impl Counter {
    pub(crate) fn new(grouping: Grouping) -> Self {
        Self {
            grouping,
            texts: Texts::default(),
            owners: Numbering(HashMap::default()),
            sites: Numbering(HashMap::default()),
            cells: HashMap::default(),
            unlisted: HashMap::default(),
            invalid: 0,
            unmatched: 0,
            warnings: Vec::new(),
        }
    }

    /// Counts records that were parsed for this architecture.
    pub(super) fn add_records<R: Record>(
        &mut self,
        architecture: Architecture,
        records: &[R],
        kernels: &KernelTrace,
    ) {
        for record in records {
            let Some(sample) = record.sample() else {
                self.invalid += 1;
                continue;
            };
            let outcome = match record.wave_state().filter(|_| architecture.has_wave_state()) {
                Some(state) if state.issued => {
                    Outcome::Issued(self.texts.index(state.instruction_type.name()))
                }
                Some(state) => Outcome::Stalled(self.texts.index(state.stall_reason.name())),
                None => Outcome::Unknown,
            };
            let dispatch = (sample.dispatch != Dispatch::default()).then_some(sample.dispatch.id);
            let (code_object, offset) = (sample.location.code_object, sample.location.offset);
            self.add(dispatch, kernels, Site::Address { code_object, offset }, outcome, 1);
        }
    }

    /// Counts a file of `rocprofv3`. A JSON file names its own kernels.
    pub(crate) fn add_file(&mut self, path: &Path, kernels: &KernelTrace) -> Result<()> {
        if is_json(path) { self.add_json(path) } else { self.add_csv(path, kernels) }
    }

    fn add_json(&mut self, path: &Path) -> Result<()> {
        for process in SampleFile::read(path)?.processes {
            let kernels = KernelTrace::of(process.dispatches().map(|(id, name, ..)| (id, name)));
            for (sample, count) in process.samples() {
                let record = &sample.record;
                let site = match process.listing(sample) {
                    Some((instruction, source)) => Site::Listed {
                        source: self.texts.index(source),
                        instruction: self.texts.index(instruction),
                    },
                    None => Site::Address {
                        code_object: record.pc.code_object_id,
                        offset: record.pc.code_object_offset,
                    },
                };
                let reason = record.snapshot.as_ref().and_then(|state| state.stall_reason.as_ref());
                let outcome = match record.wave_issued {
                    None => Outcome::Unknown,
                    Some(Flag::Number(0) | Flag::Boolean(false)) => {
                        self.stalled(reason.map_or("", |text| &text.0))
                    }
                    Some(_) => self.issued(record.inst_type.as_ref().map_or("", |text| &text.0)),
                };
                let dispatch = Some(record.dispatch_id).filter(|&id| id != 0);
                self.add(dispatch, &kernels, site, outcome, count);
            }
        }
        Ok(())
    }

    /// Counts a `pc_sampling_host_trap.csv` or `pc_sampling_stochastic.csv` of `rocprofv3`.
    /// After an error, the rows before it stay counted.
    fn add_csv(&mut self, path: &Path, kernels: &KernelTrace) -> Result<()> {
        let mut file = CsvFile::open(path, "Dispatch_Id")?;
        let (dispatch, instruction) = (file.require("Dispatch_Id")?, file.require("Instruction")?);
        let (source, time) =
            (file.require("Instruction_Comment")?, file.column("Sample_Timestamp"));
        let state = ["Wave_Issued_Instruction", "Instruction_Type", "Stall_Reason"];
        let state = match state.iter().any(|title| file.column(title).is_some()) {
            true => {
                Some([file.require(state[0])?, file.require(state[1])?, file.require(state[2])?])
            }
            false => None,
        };
        let mut during_trace = None;
        while let Some(row) = file.next_row()? {
            let outcome = match state {
                Some(columns) => self.outcome(row, columns)?,
                None => Outcome::Unknown,
            };
            let dispatch = Some(row.integer(dispatch)?).filter(|&id| id != 0);
            let source = self.texts.index(&row.text(source));
            let instruction = self.texts.index(&row.text(instruction));
            self.add(dispatch, kernels, Site::Listed { source, instruction }, outcome, 1);
            if during_trace != Some(true)
                && let (Some(span), Some(column)) = (&kernels.span, time)
                && let Ok(Some(time)) = row.number(column)
            {
                during_trace = Some(span.contains(&time));
            }
        }
        if during_trace == Some(false) {
            self.warnings.push(format!(
                "no sample of {} was taken while the traced kernels ran; if the kernel trace is \
                 from another run, the kernel names are wrong",
                path.display()
            ));
        }
        Ok(())
    }

    fn outcome(&mut self, row: Row<'_>, [issued, kind, reason]: [usize; 3]) -> Result<Outcome> {
        match row.bytes(issued) {
            b"0" | b"0.0" | b"FALSE" | b"False" | b"false" => Ok(self.stalled(&row.text(reason))),
            b"1" | b"1.0" | b"TRUE" | b"True" | b"true" => Ok(self.issued(&row.text(kind))),
            _ => Err(row.cell_error(issued, "which is neither 0 nor 1")),
        }
    }

    fn stalled(&mut self, reason: &str) -> Outcome {
        Outcome::Stalled(
            self.texts.index(reason.rsplit("_NOT_ISSUED_REASON_").next().unwrap_or(reason)),
        )
    }

    fn issued(&mut self, kind: &str) -> Outcome {
        Outcome::Issued(self.texts.index(kind.rsplit("_INSTRUCTION_TYPE_").next().unwrap_or(kind)))
    }

    fn add(
        &mut self,
        dispatch: Option<u64>,
        kernels: &KernelTrace,
        site: Site,
        outcome: Outcome,
        samples: u64,
    ) {
        let kernel = dispatch.and_then(|id| kernels.kernel(id)).map(|name| self.texts.index(name));
        let owner = match (dispatch, kernel) {
            (_, Some(kernel)) if self.grouping == Grouping::Kernel => Owner::Kernel(kernel),
            (Some(id), _) => Owner::Dispatch(id, kernel),
            (None, _) => Owner::Nobody,
        };
        self.unmatched += if dispatch.is_none() { samples } else { 0 };
        let size = self.cells.len() + self.owners.0.len() + self.sites.0.len();
        let has_room = size < MAX_ENTRIES;
        let numbers = self.owners.number(owner, has_room).zip(self.sites.number(site, has_room));
        let count = match numbers.map(|(owner, site)| Cell { owner, site, outcome }) {
            Some(cell) if has_room => Some(self.cells.entry(cell).or_default()),
            Some(cell) => self.cells.get_mut(&cell),
            None => None,
        };
        *count.unwrap_or_else(|| self.unlisted.entry(outcome).or_default()) += samples;
    }

    pub(super) fn warn(&mut self, warning: impl Display) {
        self.warnings.push(warning.to_string());
    }

    /// Ranks what was counted, keeping the `top` groups and the `top` rows of each table.
    pub(crate) fn report(self, top: usize) -> Report {
        let (owners, sites) = (self.owners.into_list(), self.sites.into_list());
        let ranking = Ranking { texts: &self.texts, sites: &sites, top };
        let mut cells: Vec<Counted> = self.cells.into_iter().collect();
        let mut all = ranking.group("All samples".into(), &mut cells);
        let mut warnings = self.warnings;
        let unlisted: u64 = self.unlisted.values().sum();
        if unlisted > 0 {
            warnings.push(format!(
                "{unlisted} samples are in the totals but in no table: the limit of {MAX_ENTRIES} \
                 distinct entries was reached; group by kernel, or sample less of the run"
            ));
        }
        for (&outcome, &count) in &self.unlisted {
            ranking.count(&mut all.tally, outcome, count);
        }
        let (ranked, group_count) = ranking.rank(&mut cells, |cell| owners[cell.owner as usize]);
        let groups = ranked.into_iter().map(|(owner, cells)| {
            let name = match owner {
                Owner::Kernel(kernel) => self.texts.get(kernel).into(),
                Owner::Dispatch(id, Some(name)) => {
                    format!("Dispatch {id}: {}", self.texts.get(name))
                }
                Owner::Dispatch(id, None) => format!("Dispatch {id}"),
                Owner::Nobody => "No dispatch".into(),
            };
            ranking.group(name, cells)
        });
        let (invalid, unmatched) = (self.invalid, self.unmatched);
        Report {
            groups: groups.collect(),
            group_count,
            all,
            invalid,
            unmatched,
            warnings,
            damage: None,
        }
    }
}
