//! Notes what each stretch of code calls, jumps to and takes the address of.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction};

use super::{Survey, Unit};
use crate::analysis::instruction::{STATUS_FLAGS, absolute_operands, flags_written};
use crate::error::Hazard;

/// References between units, as (unit, address), kept until they are grouped.
#[derive(Default)]
pub(super) struct Links {
    /// As (unit, address of the jump, target).
    pub jumps: Vec<(usize, u64, u64)>,
    pub labels: Vec<(usize, u64)>,
    /// Data that units with an indirect jump refer to.
    pub possible_tables: Vec<(usize, u64)>,
    /// Units after a call to which the status flags are read.
    return_flags: Vec<usize>,
}

impl Survey<'_> {
    pub(super) fn find_references(&mut self, text: &[Range<u64>]) -> Links {
        let mut links = Links::default();
        for section in text {
            let mut next = section.start;
            let first = self.starts.partition_point(|&start| start < section.start);
            for unit in first..self.starts.partition_point(|&start| start < section.end) {
                let Unit { start, end, .. } = self.units[unit];
                self.scan(None, next..start, &mut links);
                self.scan(Some(unit), start..end, &mut links);
                next = end;
            }
            self.scan(None, next..section.end, &mut links);
        }
        for &callee in &links.return_flags {
            // Compilers never read the flags that a call leaves, and exit probes clobber them.
            if self.units[callee].may_return {
                self.units[callee].hazard.get_or_insert(Hazard::Convention);
            }
        }
        self.note_relocations();
        for references in [&mut self.data_references, &mut self.gap_references] {
            references.sort_unstable();
            references.dedup();
        }
        links
    }

    /// Notes what the code of a unit, or between units, refers to.
    fn scan(&mut self, unit: Option<usize>, range: Range<u64>, links: &mut Links) {
        let mut decoder = self.decoder(range.clone());
        let first_reference = self.data_references.len();
        let fixed_span = self.image.is_fixed().then(|| self.image.span());
        let (mut count, mut may_return, mut jumps_indirectly) = (0, false, false);
        let (mut instruction, mut last_callee) = (Instruction::default(), None::<usize>);
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            count += 1;
            last_callee = last_callee.filter(|&callee| links.follow_flags(callee, &instruction));
            let target = instruction.near_branch_target();
            match instruction.flow_control() {
                FlowControl::Call if target != 0 => {
                    last_callee = self.note_entry(target).filter(|_| unit.is_some());
                }
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
                    if !range.contains(&target) =>
                {
                    match (unit, self.unit_at(target)) {
                        (Some(unit), Some(_)) => links.jumps.push((unit, instruction.ip(), target)),
                        _ => {
                            may_return = true;
                            self.note_entry(target);
                            self.note_jump_elsewhere(unit, &instruction);
                        }
                    }
                }
                FlowControl::IndirectBranch => {
                    jumps_indirectly = true;
                    self.note_jump_elsewhere(unit, &instruction);
                }
                FlowControl::Return => may_return = true,
                _ => {}
            }
            if instruction.is_ip_rel_memory_operand() {
                self.note_operand(unit, instruction.ip_rel_memory_address(), links);
            } else if let Some(span) = &fixed_span {
                for address in absolute_operands(&instruction).filter(|it| span.contains(it)) {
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

    fn note_jump_elsewhere(&mut self, unit: Option<usize>, jump: &Instruction) {
        let wrapper = unit.filter(|_| self.is_loader_call(jump));
        self.loader_wrappers.extend(wrapper);
    }

    /// Notes the address of a RIP-relative operand in a unit, or between units.
    fn note_operand(&mut self, unit: Option<usize>, address: u64, links: &mut Links) {
        match (self.note_reference(address), unit) {
            (Some(_), Some(unit)) => links.labels.push((unit, address)),
            (Some(owner), None) => self.units[owner].hazard = Some(Hazard::AddressTaken),
            (None, _) => {}
        }
    }

    /// Notes a call, or a jump from unknown code. Returns the unit that starts there.
    fn note_entry(&mut self, target: u64) -> Option<usize> {
        let Some(index) = self.unit_at(target) else {
            self.gap_references.push(target);
            return None;
        };
        let unit = &mut self.units[index];
        if self.starts[index] != target {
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
}

impl Links {
    /// Notes if an instruction reads the flags that `callee` left. Returns whether the next
    /// instruction still sees those flags.
    fn follow_flags(&mut self, callee: usize, instruction: &Instruction) -> bool {
        if instruction.rflags_read() & STATUS_FLAGS != 0 {
            self.return_flags.push(callee);
        }
        flags_written(instruction) == 0 && instruction.flow_control() == FlowControl::Next
    }
}
