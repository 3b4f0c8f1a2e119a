//! Gathers copied functions, with their descriptors and tables, and links them.

use std::ops::Range;

use rocsys_system::debug_info::OriginsWriter;

use super::assembler::{Assembler, Reference, Target};
use super::copier::{CopiedPart, Copier, Probes};
use super::probe::{self, DESCRIPTOR_SIZE, SLOTS_SIZE};
use super::{MovedFunction, MovedPart, Region, Relocated, TablePatch, displacement};
use crate::analysis::Analysis;
use crate::analysis::jumps::Holder;
use crate::error::{Error, Result};
use crate::function::Function;
use crate::image::PAGE;
use crate::module::Module;
use crate::unwind::lsda::CallSite;
use crate::unwind::program::Program;
use crate::unwind::table::Frame;

pub(super) struct Builder<'m, 'a> {
    module: &'m Module<'a>,
    result: Relocated,
    unresolved: Vec<Reference<usize>>,
    names: Vec<u8>,
    /// For each site, its name in `names` and its loop depth.
    sites: Vec<(Range<usize>, u8)>,
    /// The offset and target of each type pointer in the exception tables, for `link` to fill in.
    type_pointers: Vec<(usize, u64)>,
    slots: Vec<(Holder, u64)>,
    lone_return: Option<u64>,
}

impl<'m, 'a> Builder<'m, 'a> {
    pub(super) fn new(module: &'m Module<'a>, base: u64, lone_return: Option<u64>) -> Self {
        let (mut code, mut unresolved) = (Region { address: base, bytes: Vec::new() }, Vec::new());
        let mut thunks = Assembler::default();
        probe::emit_thunks(&mut thunks);
        thunks.finish(&mut code.bytes, &mut unresolved);
        let result = Relocated {
            frames: vec![Frame {
                start: base,
                size: code.bytes.len() as u32,
                program: Vec::new(),
                handler: None,
            }],
            thunks: base..code.end(),
            code,
            data: Region::default(),
            exception_tables: Region::default(),
            descriptors: 0..0,
            functions: Vec::new(),
            table_patches: Vec::new(),
            origins: OriginsWriter::default(),
        };
        let (names, sites, type_pointers, slots) = Default::default();
        Self { module, result, unresolved, names, sites, type_pointers, slots, lone_return }
    }

    /// `None` if an instruction cannot be encoded.
    pub(super) fn add(
        &mut self,
        index: usize,
        function: &Function,
        analysis: &Analysis<'a>,
        probes: bool,
    ) -> Option<()> {
        let first = (SLOTS_SIZE + self.sites.len() * DESCRIPTOR_SIZE) as u32;
        let descriptors = (probes && function.is_selected()).then_some(first);
        if descriptors.is_some() {
            self.add_site(&function.label, 0);
            function.loops.iter().for_each(|site| self.add_site(&site.label, site.depth));
        }
        let mut copier = Copier::new(
            &self.module.survey,
            analysis,
            Probes { descriptors, resyncs: probes, lone_return: self.lone_return },
            self.result.thunks.start,
        );
        let parts = copier.copy()?;
        let Copier { mut out, slots, .. } = copier;
        let code = &mut self.result.code;
        code.bytes.resize(code.bytes.len().next_multiple_of(16), 0xcc);
        let start = code.end();
        out.code.finish(&mut code.bytes, &mut self.unresolved);

        let layout = &out.code;
        let address = |offset: u32| start + u64::from(offset);
        self.slots.extend(
            slots.iter().map(|&(holder, label)| (holder, address(layout.offset_of(label)))),
        );
        let mut moved =
            MovedFunction { function: index, redirect_at: analysis.redirect_at, parts: Vec::new() };
        for (number, part) in parts.iter().enumerate() {
            let new =
                address(layout.offset(part.range.start))..address(layout.offset(part.range.end));
            self.describe(analysis, number, part, layout, new.start);
            let origins = &mut self.result.origins;
            origins.add(new.start, analysis.body.parts[number].range.start, 0);
            for &(position, index) in &part.copies {
                let old = &analysis.body.instructions[index].raw;
                origins.add(address(layout.offset(position)), old.ip(), old.len() as u32);
            }
            moved.parts.push(MovedPart { old: analysis.body.parts[number].range.clone(), new });
        }
        self.result.functions.push(moved);
        Some(())
    }

    fn add_site(&mut self, name: &str, depth: u8) {
        let start = self.names.len();
        self.names.extend(&name.as_bytes()[..name.floor_char_boundary(u16::MAX.into())]);
        self.sites.push((start..self.names.len(), depth));
    }

    /// Writes the unwind rules and the exception table of a copied part.
    fn describe(
        &mut self,
        analysis: &Analysis,
        number: usize,
        part: &CopiedPart,
        layout: &Assembler,
        start: u64,
    ) {
        let original = &analysis.body.parts[number];
        let Some(description) = &original.description else { return };
        let first = layout.offset(part.range.start);
        let size = layout.offset(part.range.end) - first;
        let mut program = Program::new(&analysis.body.rows, self.module.survey.frames.bytes);
        let mut states =
            part.unwind_states.iter().map(|s| (layout.offset(s.0) - first, s.1, s.2)).peekable();
        while let Some((offset, row, pushed)) = states.next() {
            if states.peek().map_or(size, |next| next.0) > offset {
                program.set(offset, row, pushed);
            }
        }

        let handler =
            description.personality.zip(original.lsda.as_ref()).map(|(personality, lsda)| {
                let starts = part.handling.iter().map(|entry| layout.offset(entry.0) - first);
                let ends = starts.clone().skip(1).chain([size]);
                let sites =
                    starts.zip(ends).zip(&part.handling).filter_map(|((start, end), entry)| {
                        let (pad, action) = entry.1.filter(|_| start < end)?;
                        let landing_pad = pad.map(|pad| (layout.offset_of(pad) - first).into());
                        Some(CallSite { range: start.into()..end.into(), landing_pad, action })
                    });
                let tables = &mut self.result.exception_tables.bytes;
                let offset = tables.len() as u64;
                lsda.write(&sites.collect::<Vec<_>>(), tables, &mut self.type_pointers);
                (personality, offset)
            });
        self.result.frames.push(Frame { start, size, program: program.bytes, handler });
    }

    /// Places the data after the code, and fills in every reference.
    pub(super) fn link(mut self, direct_calls: bool) -> Result<Relocated> {
        let Relocated { code, data, exception_tables, functions, descriptors, frames, .. } =
            &mut self.result;
        data.address = code.end().next_multiple_of(PAGE);
        data.bytes.resize(SLOTS_SIZE, 0);
        for (index, (name, depth)) in self.sites.iter().enumerate() {
            let offset = (self.sites.len() - index) * DESCRIPTOR_SIZE + name.start;
            let offset = i32::try_from(offset).map_err(|_| Error::OutOfReach)?;
            data.bytes.extend(probe::descriptor(offset, name.len() as u16, *depth));
        }
        *descriptors = data.address + SLOTS_SIZE as u64..data.end();
        data.bytes.append(&mut self.names);

        let entries = functions.iter().map(|moved| (moved.parts[0].old.start, moved.new_entry()));
        let entries: foldhash::HashMap<_, _> = entries.filter(|_| direct_calls).collect();
        for Reference { at, trailing, target } in self.unresolved {
            let target = match target {
                Target::Address(address) => address,
                Target::Function(address) => entries.get(&address).copied().unwrap_or(address),
                Target::Data(offset) => data.address + u64::from(offset),
                Target::Label(_) => continue,
            };
            let next_instruction = code.address + (at + 4) as u64 + u64::from(trailing);
            code.bytes[at..][..4].copy_from_slice(&displacement(next_instruction, target)?);
        }

        exception_tables.address = data.end().next_multiple_of(PAGE);
        for (at, target) in self.type_pointers {
            let field = displacement(exception_tables.address + at as u64, target)?;
            exception_tables.bytes[at..][..4].copy_from_slice(&field);
        }
        for (_, table) in frames.iter_mut().filter_map(|frame| frame.handler.as_mut()) {
            *table += exception_tables.address;
        }
        for (holder, target) in self.slots {
            self.result.table_patches.push(match holder {
                Holder::Offset { slot, table } => {
                    TablePatch::Offset { slot, value: displacement(table, target)? }
                }
                Holder::Pointer { slot } => TablePatch::Pointer { slot, target },
                Holder::Instruction(_) => continue,
            });
        }
        Ok(self.result)
    }
}
