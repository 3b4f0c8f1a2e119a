//! The instructions of one function, each with its unwind row and exception call site.

use std::ops::Range;

use gimli::UnwindContext;
use iced_x86::Mnemonic;

use super::instruction::{Insn, Op, Returns, classify};
use super::survey::{Group, Survey};
use crate::error::Hazard;
use crate::unwind::lsda::{CallSite, Lsda};
use crate::unwind::read::{Cfa, Description, Rows};

pub(crate) struct Part<'a> {
    pub unit: usize,
    pub range: Range<u64>,
    pub bytes: &'a [u8],
    pub instructions: Range<usize>,
    pub description: Option<Description>,
    pub lsda: Option<Lsda<'a>>,
}

pub(crate) struct Body<'a> {
    /// The part with the entry comes first.
    pub parts: Vec<Part<'a>>,
    pub instructions: Vec<Insn>,
    pub rows: Rows,
    /// Whether the unwind rules follow epilogues, and so tell tail calls from other jumps.
    pub has_exact_rules: bool,
}

impl<'a> Body<'a> {
    pub(crate) fn decode(
        survey: &Survey<'a>,
        group: &Group,
        context: &mut UnwindContext<usize>,
    ) -> Result<Self, Hazard> {
        let count = group.units().map(|unit| survey.units[unit].instruction_count as usize).sum();
        let instructions = Vec::with_capacity(count);
        let mut body =
            Self { parts: Vec::new(), instructions, rows: Rows::new(), has_exact_rules: true };
        for unit in group.units() {
            body.decode_part(survey, unit, context)?;
        }
        for index in 0..body.instructions.len() {
            let instruction = &body.instructions[index];
            let target = match instruction.branch_target().filter(|&target| body.contains(target)) {
                Some(target) => Some(
                    body.index_of(target).ok_or(Hazard::SplitInstruction(instruction.raw.ip()))?,
                ),
                None => None,
            };
            let landing_pad = match body.call_site(index).and_then(|site| site.landing_pad) {
                Some(pad) => Some(body.index_of(pad).ok_or(Hazard::ExceptionTable)?),
                None => None,
            };
            if instruction.op == Op::Return && body.cfa(index) != Cfa::AT_ENTRY {
                body.has_exact_rules = false;
            }
            body.instructions[index].target = target;
            body.instructions[index].landing_pad = landing_pad;
        }
        Ok(body)
    }

    fn decode_part(
        &mut self,
        survey: &Survey<'a>,
        unit: usize,
        context: &mut UnwindContext<usize>,
    ) -> Result<(), Hazard> {
        let range = survey.units[unit].start..survey.units[unit].end;
        let bytes = survey.image.bytes(range.clone()).ok_or(Hazard::Instruction(range.start))?;
        let fde = survey.units[unit].fde;
        let description =
            fde.map(|fde| survey.frames.describe(fde, context, &mut self.rows)).transpose()?;
        let lsda = description.as_ref().and_then(|description| description.lsda).map(|address| {
            Lsda::parse(&survey.image, address, range.start).ok_or(Hazard::ExceptionTable)
        });
        let lsda = lsda.transpose()?;
        self.has_exact_rules &= description.is_some();

        let starts = description.as_ref().map_or(&[][..], |description| &description.starts);
        let sites = lsda.as_ref().map_or(&[][..], |lsda| &lsda.call_sites);
        let (mut starts, mut sites) =
            (starts.iter().peekable(), sites.iter().enumerate().peekable());
        let (first, mut row, mut padded_from) =
            (self.instructions.len(), Rows::AT_ENTRY, range.start);
        let mut decoder = survey.decoder(range.clone());
        while decoder.can_decode() {
            let raw = decoder.decode();
            if raw.mnemonic() == Mnemonic::Nop && decoder.can_decode() {
                continue;
            }
            let op = classify(&raw).ok_or(Hazard::Instruction(raw.ip()))?;
            while let Some(start) = starts.next_if(|start| start.0 <= raw.ip()) {
                row = start.1;
            }
            // Unwinders look up the last byte of a call.
            let last_byte = raw.next_ip() - 1;
            while sites.next_if(|(_, site)| site.range.end <= last_byte).is_some() {}
            let call_site =
                sites.peek().filter(|(_, site)| site.range.start <= last_byte).map(|s| s.0);
            let is_call = matches!(op, Op::Call | Op::IndirectCall);
            let returns = if is_call { survey.returns(&raw) } else { Returns::Once };
            if returns == Returns::Elsewhere {
                return Err(Hazard::Convention);
            }
            let displacement_at = match raw.is_ip_rel_memory_operand() {
                true => decoder.get_constant_offsets(&raw).displacement_offset() as u8,
                false => 0,
            };
            self.instructions.push(Insn {
                raw,
                op,
                returns,
                padded_from: std::mem::replace(&mut padded_from, raw.next_ip()),
                displacement_at,
                target: None,
                part: self.parts.len(),
                row,
                call_site,
                landing_pad: None,
            });
        }
        let instructions = first..self.instructions.len();
        self.parts.push(Part { unit, range, bytes, instructions, description, lsda });
        Ok(())
    }

    pub(crate) fn entry(&self) -> u64 {
        self.parts[0].range.start
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        self.parts.iter().any(|part| part.range.contains(&address))
    }

    /// The instruction that runs first after a jump to an address.
    pub(crate) fn index_of(&self, address: u64) -> Option<usize> {
        let part = self.parts.iter().find(|part| part.range.contains(&address))?;
        let instructions = &self.instructions[part.instructions.clone()];
        let index = instructions.partition_point(|instruction| instruction.raw.ip() < address);
        (instructions.get(index)?.padded_from <= address).then_some(part.instructions.start + index)
    }

    /// The instruction that follows in memory.
    pub(crate) fn next(&self, index: usize) -> Option<usize> {
        let part = &self.parts[self.instructions[index].part];
        (index + 1 < part.instructions.end).then_some(index + 1)
    }

    pub(crate) fn bytes(&self, index: usize) -> &'a [u8] {
        let Insn { raw, part, .. } = &self.instructions[index];
        let part = &self.parts[*part];
        &part.bytes[(raw.ip() - part.range.start) as usize..][..raw.len()]
    }

    pub(crate) fn cfa(&self, index: usize) -> Cfa {
        self.rows.rows[self.instructions[index].row].cfa
    }

    /// Whether the frame may be gone at an instruction, so that a jump there can be a tail call.
    pub(crate) fn may_leave_at(&self, index: usize) -> bool {
        !self.has_exact_rules || self.cfa(index) == Cfa::AT_ENTRY
    }

    /// Whether it catches exceptions or calls something like `setjmp`.
    pub(crate) fn recovers(&self) -> bool {
        let mut sites =
            self.parts.iter().flat_map(|part| &part.lsda).flat_map(|lsda| &lsda.call_sites);
        sites.any(|site| site.action != 0)
            || self.instructions.iter().any(|i| i.returns == Returns::Again)
    }

    pub(crate) fn call_site(&self, index: usize) -> Option<&CallSite> {
        let instruction = &self.instructions[index];
        Some(&self.parts[instruction.part].lsda.as_ref()?.call_sites[instruction.call_site?])
    }
}
