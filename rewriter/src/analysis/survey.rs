//! One pass over all the code of a module: where functions lie and who refers to what.

use std::ops::Range;

use gimli::UnwindContext;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use object::{LittleEndian as LE, elf};

use super::body::{STATUS_FLAGS, flags_written};
use super::grouping;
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
    pub fn units(&self) -> impl Iterator<Item = usize> {
        std::iter::once(self.entry).chain(self.cold.iter().copied())
    }
}

/// References between units, as (unit, address), kept until they are grouped.
#[derive(Default)]
pub(super) struct Links {
    pub jumps: Vec<(usize, u64)>,
    pub labels: Vec<(usize, u64)>,
    /// Data that units with an indirect jump refer to.
    pub possible_tables: Vec<(usize, u64)>,
    /// Units after a call to which the status flags are read.
    return_flags: Vec<usize>,
}

pub(crate) struct Survey<'a> {
    pub image: Image<'a>,
    pub frames: Frames<'a>,
    pub relocations: Relocations<'a>,
    pub units: Vec<Unit<'a>>,
    pub groups: Vec<Group>,
    starts: Vec<u64>,
    code: Vec<Range<u64>>,
    /// Sorted addresses outside the code that something refers to; a jump table ends at the next.
    data_references: Vec<u64>,
    /// Sorted addresses between units that something branches to or names.
    gap_references: Vec<u64>,
}

impl<'a> Survey<'a> {
    pub fn new(image: Image<'a>, debug: Option<&Image<'a>>) -> Result<Self> {
        let code = image.sections.iter().filter(|section| section.is_code());
        let mut survey = Self {
            frames: Frames::new(&image),
            relocations: image.relocations(),
            units: Vec::new(),
            groups: Vec::new(),
            starts: Vec::new(),
            code: code.map(Section::range).collect(),
            data_references: Vec::new(),
            gap_references: Vec::new(),
            image,
        };
        let is_movable = |section: &&Section| {
            section.is_code() && !section.name.starts_with(b".plt") && section.name != b".iplt"
        };
        let text: Vec<_> =
            survey.image.sections.iter().filter(is_movable).map(Section::range).collect();
        let symbols = code_symbols(&survey.image, debug);
        survey.find_units(&text, &symbols)?;
        survey.name_units(&symbols);

        let mut links = Links::default();
        for section in text {
            let mut next = section.start;
            let first = survey.starts.partition_point(|&start| start < section.start);
            for unit in first..survey.starts.partition_point(|&start| start < section.end) {
                let Unit { start, end, .. } = survey.units[unit];
                survey.scan(None, next..start, &mut links);
                survey.scan(Some(unit), start..end, &mut links);
                next = end;
            }
            survey.scan(None, next..section.end, &mut links);
        }
        for &callee in &links.return_flags {
            // Compilers never read the flags that a call leaves, and exit probes clobber them.
            if survey.units[callee].may_return {
                survey.units[callee].hazard.get_or_insert(Hazard::Convention);
            }
        }
        survey.note_relocations();
        for references in [&mut survey.data_references, &mut survey.gap_references] {
            references.sort_unstable();
            references.dedup();
        }
        grouping::group(&mut survey, links);
        survey.protect_resolvers();
        Ok(survey)
    }

    fn find_units(&mut self, text: &[Range<u64>], symbols: &[Symbol<'a>]) -> Result<()> {
        let image = &self.image;
        let bounds = |start: u64, size: u64| {
            let end = start.checked_add(size).filter(|_| size > 0)?;
            text.iter().find(|section| section.start <= start && end <= section.end)?;
            image.bytes(start..end).map(|_| Unit { start, end, ..Unit::default() })
        };
        let (mut units, mut context) = (Vec::new(), UnwindContext::new());
        self.frames.for_each(|fde| {
            if let Some(unit) = bounds(fde.initial_address(), fde.len()) {
                let is_fragment = !self.frames.starts_like_a_function(fde, &mut context);
                units.push(Unit { fde: Some(fde.offset()), is_fragment, ..unit });
            }
            Ok(())
        })?;
        units.sort_unstable_by_key(|unit| unit.start);
        let described = units.len();
        for symbol in symbols {
            let Some(unit) = bounds(symbol.entry.st_value.get(LE), symbol.entry.st_size.get(LE))
            else {
                continue;
            };
            let before = units[..described].partition_point(|other| other.start < unit.end);
            if before == 0 || units[before - 1].end <= unit.start {
                units.push(unit);
            }
        }
        // Engines such as V8 link in code that they look up by address, and copy at run time.
        let size = |units: &[Unit]| units.iter().map(|unit| unit.end - unit.start).sum::<u64>();
        if size(&units[described..]) < size(&units[..described]) {
            units[described..].iter_mut().for_each(|unit| unit.hazard = Some(Hazard::Undescribed));
        }
        units.sort_by_key(|unit| unit.start);
        units.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps && (next.start, next.end) != (kept.start, kept.end) {
                kept.hazard = Some(Hazard::SharesCode);
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        self.starts = units.iter().map(|unit| unit.start).collect();
        self.units = units;
        Ok(())
    }

    fn name_units(&mut self, symbols: &[Symbol<'a>]) {
        // Of several names for one address, the exported and then the plainest wins.
        let rank = |symbol: &Symbol| (symbol.entry.st_bind() == elf::STB_LOCAL, symbol.name.len());
        for symbol in symbols {
            let address = symbol.entry.st_value.get(LE);
            if symbol.entry.st_type() == elf::STT_GNU_IFUNC {
                self.relocations.resolvers.push(address);
            }
            match self.unit_at(address).map(|unit| &mut self.units[unit]) {
                Some(unit) if unit.start != address => unit.hazard = Some(Hazard::SharesCode),
                Some(unit) if unit.symbol.is_none_or(|old| rank(symbol) < rank(&old)) => {
                    // An empty cold part has the address of whatever follows it.
                    if symbol.entry.st_size.get(LE) != 0 || !is_cold_name(symbol.name) {
                        unit.symbol = Some(*symbol);
                    }
                }
                Some(_) => {}
                None => self.gap_references.push(address),
            }
        }
        for unit in &mut self.units {
            if let Some(symbol) = unit.symbol {
                unit.is_fragment |= is_cold_name(symbol.name);
                unit.is_entered = !unit.is_fragment;
            }
        }
    }

    /// Notes what the code of a unit, or between units, refers to.
    fn scan(&mut self, unit: Option<usize>, range: Range<u64>, links: &mut Links) {
        let Some(bytes) = self.image.bytes(range.clone()) else { return };
        let mut decoder = Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE);
        let (first_reference, span) = (self.data_references.len(), self.image.span());
        let is_fixed = self.image.is_fixed();
        let (mut count, mut may_return, mut jumps_indirectly) = (0, false, false);
        let (mut instruction, mut last_callee) = (Instruction::default(), None::<usize>);
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            count += 1;
            if let Some(callee) = last_callee {
                if instruction.rflags_read() & STATUS_FLAGS != 0 {
                    links.return_flags.push(callee);
                }
                if flags_written(&instruction) != 0
                    || instruction.flow_control() != FlowControl::Next
                {
                    last_callee = None;
                }
            }
            let target = instruction.near_branch_target();
            match instruction.flow_control() {
                FlowControl::Call if target != 0 => {
                    last_callee = self.note_entry(target).filter(|_| unit.is_some());
                }
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
                    if !range.contains(&target) =>
                {
                    match (unit, self.unit_at(target)) {
                        (Some(unit), Some(_)) => links.jumps.push((unit, target)),
                        _ => {
                            may_return = true;
                            self.note_entry(target);
                        }
                    }
                }
                FlowControl::IndirectBranch => jumps_indirectly = true,
                FlowControl::Return => may_return = true,
                _ => {}
            }
            if instruction.is_ip_rel_memory_operand() {
                let address = instruction.ip_rel_memory_address();
                match (self.note_reference(address), unit) {
                    (Some(_), Some(unit)) => links.labels.push((unit, address)),
                    (Some(owner), None) => self.units[owner].hazard = Some(Hazard::AddressTaken),
                    (None, _) => {}
                }
            } else if is_fixed {
                for address in absolute_operands(&instruction).filter(|value| span.contains(value))
                {
                    self.note_reference(address);
                }
            }
        }
        if let Some(unit) = unit {
            self.units[unit].instruction_count = count;
            self.units[unit].may_return = may_return || jumps_indirectly;
            if jumps_indirectly {
                let references = &self.data_references[first_reference..];
                links.possible_tables.extend(references.iter().map(|&table| (unit, table)));
            }
        }
    }

    /// Notes a call, or a jump from unknown code. Returns the unit that starts there.
    fn note_entry(&mut self, target: u64) -> Option<usize> {
        let Some(index) = self.unit_at(target) else {
            self.gap_references.push(target);
            return None;
        };
        let unit = &mut self.units[index];
        if unit.start != target {
            unit.hazard = Some(Hazard::SharesCode);
            return None;
        }
        unit.is_entered = true;
        Some(index)
    }

    /// Notes a use of an address as a value. Returns the unit if it lies past that unit's start.
    fn note_reference(&mut self, address: u64) -> Option<usize> {
        if !self.is_code(address) {
            self.data_references.push(address);
            return None;
        }
        match self.unit_at(address) {
            Some(unit) if self.units[unit].start != address => return Some(unit),
            Some(unit) => self.units[unit].is_entered |= !self.units[unit].is_fragment,
            None => self.gap_references.push(address),
        }
        None
    }

    fn note_relocations(&mut self) {
        for index in 0..self.relocations.pointers.len() {
            self.note_reference(self.relocations.pointers[index].0);
        }
        for slot in std::mem::take(&mut self.relocations.slots) {
            if let Some(unit) = self.unit_at(slot) {
                self.units[unit].hazard = Some(Hazard::TextRelocation);
            }
        }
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
    pub fn for_each_transfer(&self, group: &Group, visit: impl FnMut(Instruction)) {
        group
            .units()
            .flat_map(|unit| self.decoder(self.units[unit].start..self.units[unit].end))
            .filter(|instruction| instruction.flow_control() != FlowControl::Next)
            .for_each(visit);
    }

    pub fn decoder(&self, range: Range<u64>) -> Decoder<'a> {
        let bytes = self.image.bytes(range.clone()).unwrap_or_default();
        Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE)
    }

    pub fn unit_at(&self, address: u64) -> Option<usize> {
        let index = self.starts.partition_point(|&start| start <= address).checked_sub(1)?;
        (address < self.units[index].end).then_some(index)
    }

    pub fn unit_starting_at(&self, address: u64) -> Option<&Unit<'a>> {
        self.starts.binary_search(&address).ok().map(|index| &self.units[index])
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.code.iter().any(|range| range.contains(&address) || range.end == address)
    }

    /// The end of a unit, counting the unused padding after it if the unit is very short.
    pub fn end_of_padding(&self, index: usize) -> u64 {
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
    pub fn table_entries(&self, table: u64, kind: TableKind) -> impl Iterator<Item = (u64, u64)> {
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(crate) enum TableKind {
    /// 32-bit offsets from the table's start.
    Relative,
    /// 64-bit addresses.
    Absolute,
}

/// The displacement and the immediate, which are addresses in code that is not position-independent.
pub(super) fn absolute_operands(instruction: &Instruction) -> impl Iterator<Item = u64> {
    (0..instruction.op_count()).filter_map(|operand| match instruction.op_kind(operand) {
        OpKind::Memory if instruction.memory_base() != Register::RIP => {
            Some(instruction.memory_displacement64())
        }
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
            Some(instruction.immediate(operand))
        }
        _ => None,
    })
}

/// GCC's and Clang's names for split-off blocks. Clang's `f.cold.1` is an ordinary function.
fn is_cold_name(name: &[u8]) -> bool {
    name.ends_with(b".cold") || name.ends_with(b".eh") || name.windows(8).any(|w| w == b".__part.")
}

fn code_symbols<'a>(image: &Image<'a>, debug: Option<&Image<'a>>) -> Vec<Symbol<'a>> {
    let own = image.symbols(elf::SHT_SYMTAB).chain(image.symbols(elf::SHT_DYNSYM));
    own.chain(debug.into_iter().flat_map(|debug| debug.symbols(elf::SHT_SYMTAB)))
        .filter(|(entry, name)| {
            let is_code = match entry.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
                elf::STT_NOTYPE => entry.st_bind() != elf::STB_LOCAL && entry.st_other == 0,
                _ => false,
            };
            let is_defined = !matches!(entry.st_shndx.get(LE), elf::SHN_UNDEF | elf::SHN_ABS);
            is_code && is_defined && !name.is_empty()
        })
        .map(|(entry, name)| Symbol { name, entry })
        .collect()
}
