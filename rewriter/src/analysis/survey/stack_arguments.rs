//! How many bytes of arguments a function may pass on the stack when it ends in a jump.
//!
//! It may hand its own arguments on without touching them, so its code does not say. The calls
//! that lead to it do, and so does the function that it jumps to.

use foldhash::HashMap;
use gimli::UnwindContext;
use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use object::elf;

use super::Survey;
use super::references::Links;
use crate::analysis::body::Body;
use crate::unwind::read::Cfa;
use crate::unwind::{RBP, RSP};

/// What is assumed where nothing points to more.
const USUAL: u32 = 248;
/// What is assumed of a function that a library exports, whose callers cannot be seen.
const EXPORTED: u32 = 1016;
/// What is assumed of an argument whose address is taken, as its size cannot be seen.
const ADDRESSED: u32 = 4088;

/// Follows what the code before a call puts at the top of the stack.
#[derive(Default)]
pub(super) struct Outgoing {
    pushed: u32,
    /// The end of what has been stored or copied there.
    written: u32,
    /// The bytes of all stores, which tell a block from scattered variables.
    stored: u32,
    /// The latest constant in a register that gives the length of a copy.
    count: u32,
    /// The offset from the stack pointer that `rdi` holds, as it does for a copy.
    destination: Option<u32>,
}

impl Outgoing {
    /// Takes an instruction that is no call.
    #[inline]
    pub(super) fn note(&mut self, instruction: &Instruction) {
        let offset = || instruction.memory_displacement64().min(u32::MAX.into()) as u32;
        let is_on_stack = instruction.memory_base() == Register::RSP;
        match (instruction.mnemonic(), instruction.op0_register()) {
            (Mnemonic::Push, _) => self.pushed = self.pushed.saturating_add(8),
            (Mnemonic::Ret, _) => *self = Self::default(),
            (Mnemonic::Mov, Register::ECX | Register::EDX)
                if instruction.op1_kind() == OpKind::Immediate32 =>
            {
                self.count = instruction.immediate32();
            }
            (Mnemonic::Mov, Register::RDI) => {
                self.destination = (instruction.op1_register() == Register::RSP).then_some(0);
            }
            (Mnemonic::Lea, Register::RDI) => {
                self.destination = is_on_stack.then(offset).filter(|&offset| offset <= USUAL);
            }
            _ if instruction.op0_kind() == OpKind::MemoryESRDI && instruction.has_rep_prefix() => {
                let is_copy = instruction.op1_kind() == OpKind::MemorySegRSI;
                self.note_copy(if is_copy { instruction.memory_size().size() as u32 } else { 0 });
            }
            _ if is_on_stack && instruction.op0_kind() == OpKind::Memory => {
                self.stored = self.stored.saturating_add(instruction.memory_size().size() as u32);
                if offset() < 2 * self.stored.min(1 << 20) + USUAL && self.stored > USUAL / 2 {
                    self.written = self.written.max(offset() + 64);
                }
            }
            _ => {}
        }
    }

    fn note_copy(&mut self, element_size: u32) {
        if let Some(offset) = self.destination.take() {
            let len = self.count.saturating_mul(element_size);
            self.written = self.written.max(len.saturating_add(offset + 8));
        }
    }

    /// Takes a call, and gives the bytes that it may pass if they are more than usual.
    pub(super) fn note_call(&mut self, survey: &Survey, call: &Instruction) -> Option<u32> {
        let is_copy = || matches!(survey.callee_name(call), Some(b"memcpy" | b"memmove"));
        if self.destination.is_some() && is_copy() {
            self.note_copy(1);
            return None;
        }
        let Self { pushed, written, .. } = std::mem::take(self);
        Some(pushed.saturating_add(written)).filter(|&bytes| bytes > USUAL)
    }
}

impl Survey<'_> {
    /// Hands what callers pass on to the units that their callees jump to.
    pub(super) fn spread_stack_arguments(&mut self, links: &Links) {
        let mut pending = links.large_calls.clone();
        while let Some((callee, bytes)) = pending.pop() {
            let Some(callee) = callee else {
                self.unknown_callee_arguments = self.unknown_callee_arguments.max(bytes);
                continue;
            };
            if self.units[callee].stack_arguments >= bytes {
                continue;
            }
            self.units[callee].stack_arguments = bytes;
            let first = links.jumps.partition_point(|jump| jump.0 < callee);
            let jumps = links.jumps[first..].iter().take_while(|jump| jump.0 == callee);
            pending.extend(jumps.map(|jump| (self.unit_at(jump.2), bytes)));
            if self.units[callee].may_jump_elsewhere {
                pending.push((None, bytes));
            }
        }
    }

    /// The bytes above its return address that must be kept when a function jumps to `target`.
    /// `reaches` remembers what has been found of other targets.
    pub(crate) fn tail_arguments(
        &self,
        function: &Body,
        target: u64,
        reaches: &mut HashMap<u64, u32>,
    ) -> u32 {
        let entry = &self.units[function.parts[0].unit];
        let is_global = entry.symbol.is_some_and(|it| it.entry.st_bind() != elf::STB_LOCAL);
        let assumed = if is_global && !self.image.is_program() { EXPORTED } else { USUAL };
        let of_target = *reaches.entry(target).or_insert_with(|| {
            let group = self.groups.binary_search_by_key(&target, |it| self.units[it.entry].start);
            let decode =
                |it: usize| Body::decode(self, &self.groups[it], &mut UnwindContext::new());
            group.ok().and_then(|it| decode(it).ok()).map_or(0, |body| reach(&body))
        });
        [entry.stack_arguments, self.unknown_callee_arguments, reach(function), of_target]
            .into_iter()
            .fold(assumed, u32::max)
    }
}

/// How far above its return address a function reads or writes.
fn reach(body: &Body) -> u32 {
    let ends = body.instructions.iter().enumerate().filter_map(|(index, instruction)| {
        let raw = &instruction.raw;
        let frame_size = match (body.cfa(index), raw.memory_base()) {
            (Cfa::Offset(RSP, size), Register::RSP) | (Cfa::Offset(RBP, size), Register::RBP) => {
                size
            }
            _ => return None,
        };
        let offset = (raw.memory_displacement64() as i64).checked_sub(frame_size.into())?;
        let is_addressed = raw.mnemonic() == Mnemonic::Lea || raw.memory_index() != Register::None;
        u32::try_from(offset).ok()?.checked_add(if is_addressed { ADDRESSED } else { 64 })
    });
    let has_rules = body.parts.iter().all(|part| part.description.is_some());
    ends.max().filter(|_| has_rules).unwrap_or(0)
}
