//! One pass over all the code of a module: where functions lie and who refers to what.

mod callees;
mod grouping;
mod loader_calls;
mod references;
mod units;

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use crate::address_index::AddressIndex;
use crate::analysis::instruction::Returns;
use crate::error::{Hazard, Result};
use crate::image::{Image, Relocations, Section, Sym};
use crate::unwind::read::Frames;

#[derive(Clone, Copy)]
pub(crate) struct Symbol<'a> {
    pub name: &'a [u8],
    pub entry: &'a Sym,
}

/// A contiguous stretch of code with an FDE or a sized symbol: a function, or a cold part of one.
#[derive(Default)]
pub(crate) struct Unit<'a> {
    pub start: u64,
    pub end: u64,
    pub fde: Option<usize>,
    pub symbol: Option<Symbol<'a>>,
    pub instruction_count: u32,
    pub hazard: Option<Hazard>,
    /// Its name or its unwind rules show that it continues another unit.
    pub is_fragment: bool,
    /// It is named, called or pointed to, and so is entered by the calling convention.
    pub is_entered: bool,
    pub may_return: bool,
}

/// The units of one function.
pub(crate) struct Group {
    pub entry: usize,
    pub cold: Vec<usize>,
    pub hazard: Option<Hazard>,
}

impl Group {
    pub(crate) fn units(&self) -> impl Iterator<Item = usize> {
        std::iter::once(self.entry).chain(self.cold.iter().copied())
    }
}

pub(crate) struct Survey<'a> {
    pub image: Image<'a>,
    pub frames: Frames<'a>,
    pub relocations: Relocations<'a>,
    pub units: Vec<Unit<'a>>,
    pub groups: Vec<Group>,
    /// The start of each unit. This and `unit_returns` are stored outside `units`, so that they fit
    /// in the CPU's cache.
    starts: AddressIndex,
    /// How a call to each unit returns.
    unit_returns: Vec<Returns>,
    code: Vec<Range<u64>>,
    /// Sorted addresses outside the code that something refers to; a jump table ends at the next.
    data_references: Vec<u64>,
    /// Sorted addresses between units that something branches to or names.
    gap_references: Vec<u64>,
    /// Whether it imports `dlopen` or a related function of the loader.
    calls_loader: bool,
    /// The units that may end in a jump to one of those.
    loader_wrappers: BTreeSet<usize>,
}

impl<'a> Survey<'a> {
    pub(crate) fn new(image: Image<'a>, debug: Option<&Image<'a>>) -> Result<Self> {
        let code = image.sections.iter().filter(|section| section.is_code());
        let mut survey = Self {
            frames: Frames::new(&image),
            relocations: image.relocations(),
            units: Vec::new(),
            groups: Vec::new(),
            starts: AddressIndex::default(),
            unit_returns: Vec::new(),
            code: code.map(Section::range).collect(),
            data_references: Vec::new(),
            gap_references: Vec::new(),
            calls_loader: false,
            loader_wrappers: BTreeSet::new(),
            image,
        };
        survey.calls_loader = survey.imports_loader_functions();
        let is_movable = |section: &&Section| {
            section.is_code() && !section.name.starts_with(b".plt") && section.name != b".iplt"
        };
        let text: Vec<_> =
            survey.image.sections.iter().filter(is_movable).map(Section::range).collect();
        let symbols = units::code_symbols(&survey.image, debug);
        survey.find_units(&text, &symbols)?;
        survey.name_units(&symbols);
        let links = survey.find_references(&text);
        survey.group_units(&links);
        survey.unit_returns = survey.units.iter().map(Unit::returns).collect();
        survey.find_loader_wrappers(&links);
        survey.protect_resolvers();
        Ok(survey)
    }

    /// Resolvers of indirect functions, and all they call, run before the runtime is usable.
    fn protect_resolvers(&mut self) {
        let mut pending = std::mem::take(&mut self.relocations.resolvers);
        while let Some(address) = pending.pop() {
            let found = self.groups.binary_search_by_key(&address, |g| self.units[g.entry].start);
            if let Ok(group) = found
                && self.groups[group].hazard.replace(Hazard::Resolver) != Some(Hazard::Resolver)
            {
                self.for_each_transfer(&self.groups[group], |to| {
                    pending.push(to.near_branch_target())
                });
            }
        }
    }

    /// Visits the calls and jumps of a function.
    pub(crate) fn for_each_transfer(&self, group: &Group, visit: impl FnMut(Instruction)) {
        group
            .units()
            .flat_map(|unit| self.decoder(self.units[unit].start..self.units[unit].end))
            .filter(|instruction| instruction.flow_control() != FlowControl::Next)
            .for_each(visit);
    }

    pub(crate) fn decoder(&self, range: Range<u64>) -> Decoder<'a> {
        let bytes = self.image.bytes(range.clone()).unwrap_or_default();
        Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE)
    }

    pub(crate) fn unit_at(&self, address: u64) -> Option<usize> {
        let index = self.starts.at_or_before(address)?;
        // No unit is empty, so one that starts at the address need not be read.
        (address == self.starts[index] || address < self.units[index].end).then_some(index)
    }

    pub(crate) fn unit_starting_at(&self, address: u64) -> Option<&Unit<'a>> {
        self.starts.position(address).map(|index| &self.units[index])
    }

    pub(crate) fn is_code(&self, address: u64) -> bool {
        self.code.iter().any(|range| range.contains(&address) || range.end == address)
    }

    /// The end of a unit, counting the unused padding after it if the unit is very short.
    pub(crate) fn end_of_padding(&self, index: usize) -> u64 {
        let Unit { start, end, .. } = self.units[index];
        if end - start >= 16 {
            return end;
        }
        let referenced = self.gap_references.partition_point(|&address| address < end);
        let limits = [
            self.starts.get(index + 1).copied(),
            self.gap_references.get(referenced).copied(),
            self.image.section_at(start).map(|section| section.range().end),
        ];
        let limit = limits.into_iter().flatten().fold(end + 32, u64::min);
        let padding = self.decoder(end..limit).into_iter();
        let padding =
            padding.take_while(|i| matches!(i.mnemonic(), Mnemonic::Nop | Mnemonic::Int3));
        padding.last().map_or(end, |last| last.next_ip())
    }

    /// Reads what may be a table of code addresses, as (slot, target). It ends where an entry is
    /// no code address or other data starts.
    pub(crate) fn table_entries(
        &self,
        table: u64,
        kind: TableKind,
    ) -> impl Iterator<Item = (u64, u64)> {
        let size = if kind == TableKind::Relative { 4 } else { 8 };
        let later = &self.data_references[self.data_references.partition_point(|&a| a <= table)..];
        let end = later
            .iter()
            .copied()
            .find(|next| (next - table).is_multiple_of(size))
            .unwrap_or(u64::MAX);
        let bytes = if self.is_code(table) { &[] } else { self.image.bytes_from(table) };
        let entries = bytes.chunks_exact(size as usize).zip(0..).map(move |(entry, index)| {
            let target = match entry.try_into() {
                Ok(offset) => table.wrapping_add_signed(i32::from_le_bytes(offset).into()),
                Err(_) => entry.try_into().map_or(0, u64::from_le_bytes),
            };
            (table + index * size, target)
        });
        entries
            .take_while(move |&(slot, target)| slot < end && (target == 0 || self.is_code(target)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TableKind {
    /// 32-bit offsets from the table's start.
    Relative,
    /// 64-bit addresses.
    Absolute,
}
