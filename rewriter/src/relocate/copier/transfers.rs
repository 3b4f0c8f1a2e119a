//! Puts a probe on every transfer into or out of a function and its loops.

use iced_x86::Mnemonic;

use super::{Copier, PASS};
use crate::analysis::Analysis;
use crate::analysis::instruction::Op;
use crate::relocate::assembler::{Label, Target};
use crate::relocate::emitter::{Context, Probe};
use crate::relocate::probe::DESCRIPTOR_SIZE;
use crate::unwind::read::{Cfa, Rows};

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// Code placed after a part, for a transfer that needs probes on its way.
pub(super) enum Stub {
    Edge {
        from: Option<usize>,
        block: usize,
        is_indirect: bool,
    },
    LandingPad {
        still_open: Option<usize>,
        block: usize,
    },
    Leave {
        index: usize,
    },
    /// It is called in place of the loader, which then sees a return address in the module.
    LoaderCall {
        index: usize,
        through: u64,
    },
}

impl Copier<'_, '_> {
    pub(super) fn enter(&mut self) {
        let Analysis { body, graph, .. } = self.analysis;
        // What is only ever jumped to may be a cold part, with its function's state still live.
        let is_called = self.survey.units[body.parts[0].unit].is_entered;
        let context = Context {
            row: Rows::AT_ENTRY,
            red_zone: !is_called,
            flags: graph.needs_flags(body, 0),
        };
        self.probe_site(Probe::Enter, None, context);
        self.cross(None, 0, body.instructions[0].row);
    }

    pub(super) fn stub(&mut self, stub: Stub) -> Label {
        let label = self.out.code.label();
        self.stubs.push((label, stub));
        label
    }

    /// Where to jump in order to reach a block from within a loop.
    pub(super) fn edge(&mut self, from: Option<usize>, block: usize, is_indirect: bool) -> Label {
        match from == self.analysis.loops.around[block] {
            true => self.blocks[block],
            false => self.stub(Stub::Edge { from, block, is_indirect }),
        }
    }

    pub(super) fn emit_stub(&mut self, label: Label, stub: Stub) {
        let Analysis { body, graph, loops, .. } = self.analysis;
        self.out.code.bind(label);
        self.handle(PASS);
        let (from, block, is_indirect) = match stub {
            Stub::Leave { index } => return self.tail_call(index),
            Stub::LoaderCall { index, through } => return self.call_loader(index, through),
            Stub::Edge { from, block, is_indirect } => (from, block, is_indirect),
            Stub::LandingPad { still_open, block } => (still_open, block, true),
        };
        let first = &body.instructions[graph.blocks[block].start];
        self.out.set_row(first.row);
        if is_indirect && first.raw.mnemonic() == Mnemonic::Endbr64 {
            self.out.code.emit(&ENDBR64);
        }
        if matches!(stub, Stub::LandingPad { .. }) && self.probes.resyncs {
            let context = Context { row: first.row, red_zone: true, flags: false };
            self.probe(Probe::Resync { depth: loops.depth(from) }, context);
        }
        self.cross(from, block, first.row);
        self.out.code.jump(None, self.blocks[block]);
    }

    /// Leaves and enters loops as needed to get from within one to a node.
    pub(super) fn cross(&mut self, from: Option<usize>, node: usize, row: usize) {
        let Analysis { body, graph, loops, .. } = self.analysis;
        let to = loops.around[node];
        if from == to {
            return;
        }
        let common = loops.common(from, to);
        let context = Context { row, red_zone: true, flags: graph.needs_flags(body, node) };
        for left in loops.between(from, common) {
            self.probe_site(Probe::Exit, Some(left), context);
        }
        for entered in loops.between(to, common).into_iter().rev() {
            self.probe_site(Probe::Enter, Some(entered), context);
        }
    }

    fn call_loader(&mut self, index: usize, through: u64) {
        let call = &self.analysis.body.instructions[index].raw;
        self.out.return_through(through);
        if call.is_ip_rel_memory_operand() {
            let slot = Target::Address(call.ip_rel_memory_address());
            self.out.code.emit_relative(&[0xff, 0x25], slot, &[]); // jmp [slot]
        } else {
            self.out.code.jump_far(None, Target::Address(call.near_branch_target()));
        }
    }

    pub(super) fn tail_call(&mut self, index: usize) {
        let destination = self.analysis.body.instructions[index].raw.near_branch_target();
        self.leave(index, Some(destination));
        self.out.code.jump_far(None, Target::Function(destination));
    }

    /// Closes the function and its open loops before a return, or a jump to `destination` if known.
    /// That instruction must follow at once.
    pub(super) fn leave(&mut self, index: usize, destination: Option<u64>) {
        let Analysis { body, graph, loops, .. } = self.analysis;
        let instruction = &body.instructions[index];
        let rules_lag = !body.has_exact_rules && body.parts[0].description.is_some();
        let frame_is_gone =
            instruction.op == Op::Return || rules_lag || body.cfa(index) == Cfa::AT_ENTRY;
        let is_function = |address| match self.survey.unit_at(address) {
            Some(unit) => self.survey.units[unit].is_entered,
            None => self.survey.callee_name(&instruction.raw).is_some(),
        };
        // Rules may still name the stack slots of popped registers, which the probe reuses.
        let context = match frame_is_gone {
            true if destination.is_none_or(is_function) => Context::BOUNDARY,
            true => Context { row: Rows::AT_ENTRY, red_zone: true, flags: true },
            false => Context { row: instruction.row, red_zone: true, flags: true },
        };
        self.out.set_row(context.row);
        for left in loops.between(loops.around[graph.block_of[index]], None) {
            self.probe_site(Probe::Exit, Some(left), context);
        }
        match self.probes.descriptors.filter(|_| self.can_call_jump(index)) {
            Some(site) => {
                self.handle(PASS);
                self.out.call_final_jump(site);
            }
            None => self.probe_site(Probe::Exit, None, context),
        }
    }

    /// Probes a loop, or with `None` the function.
    fn probe_site(&mut self, probe: fn(u32) -> Probe, site: Option<usize>, context: Context) {
        if let Some(first) = self.probes.descriptors {
            let number = site.map_or(0, |site| site + 1);
            self.probe(probe(first + (number * DESCRIPTOR_SIZE) as u32), context);
        }
    }

    pub(super) fn probe(&mut self, probe: Probe, context: Context) {
        self.handle(PASS);
        self.out.probe(probe, context);
    }
}
