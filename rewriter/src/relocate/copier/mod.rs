//! Copies one function, instruction by instruction.

mod tail_calls;
mod transfers;

use std::ops::Range;

use foldhash::HashMap;
use iced_x86::{Instruction, Mnemonic};

use super::assembler::{CACHE_LINE, Condition, Label, Position, Target};
use super::emitter::{Context, Emitter, Probe};
use crate::analysis::Analysis;
use crate::analysis::instruction::{Op, Returns};
use crate::analysis::jumps::Holder;
use crate::analysis::survey::Survey;
use transfers::Stub;

/// What an exception does in a stretch of code: its landing pad and action, or `None` to terminate.
pub(super) type Handling = Option<(Option<Label>, u64)>;

/// Exceptions from signal handlers pass through probes.
const PASS: Handling = Some((None, 0));

pub(super) struct Probes {
    /// The offset of the function's descriptor, which those of its loops follow, if it has slices.
    pub descriptors: Option<u32>,
    /// Whether handlers tell the runtime which frames are left.
    pub resyncs: bool,
    /// For a copy outside its module, the module's `ret` that calls of the loader return through.
    pub lone_return: Option<u64>,
}

pub(super) struct CopiedPart {
    pub range: Range<Position>,
    /// As in the [`Emitter`].
    pub unwind_states: Vec<(Position, usize, i32)>,
    /// What applies from each position on.
    pub handling: Vec<(Position, Handling)>,
    /// Where each instruction went, by its index.
    pub copies: Vec<(Position, usize)>,
}

pub(super) struct Copier<'c, 'a> {
    survey: &'c Survey<'a>,
    analysis: &'c Analysis<'a>,
    probes: Probes,
    pub out: Emitter<'c>,
    /// The slots in data that must be changed to point into the copy.
    pub slots: Vec<(Holder, Label)>,
    blocks: Vec<Label>,
    /// The start and the end of the copy.
    bounds: Range<Label>,
    /// The new target of each `lea` that takes the address of a label.
    label_operands: HashMap<usize, Label>,
    /// The stubs of landing pads, by their block and the loop that stays open.
    pads: HashMap<(usize, Option<usize>), Label>,
    stubs: Vec<(Label, Stub)>,
    handling: Vec<(Position, Handling)>,
    copies: Vec<(Position, usize)>,
    /// Whether the unwind rules follow the stack pointer. It is computed at the first tail call.
    rules_follow_stack: Option<bool>,
}

impl<'c, 'a> Copier<'c, 'a> {
    pub(super) fn new(
        survey: &'c Survey<'a>,
        analysis: &'c Analysis<'a>,
        probes: Probes,
        thunks: u64,
    ) -> Self {
        let mut out = Emitter::new(&analysis.body.rows, thunks);
        Self {
            survey,
            analysis,
            probes,
            slots: Vec::new(),
            blocks: analysis.graph.blocks.iter().map(|_| out.code.label()).collect(),
            bounds: out.code.label()..out.code.label(),
            label_operands: HashMap::default(),
            pads: HashMap::default(),
            stubs: Vec::new(),
            handling: Vec::new(),
            copies: Vec::new(),
            rules_follow_stack: None,
            out,
        }
    }

    /// `None` if an instruction cannot be encoded.
    pub(super) fn copy(&mut self) -> Option<Vec<CopiedPart>> {
        let Analysis { body, graph, .. } = self.analysis;
        self.retarget_dispatches();
        self.out.code.bind(self.bounds.start);
        let mut parts = Vec::new();
        for (number, part) in body.parts.iter().enumerate() {
            let start = self.out.code.position();
            if number == 0 {
                self.enter();
            }
            let blocks =
                graph.block_of[part.instructions.start]..=graph.block_of[part.instructions.end - 1];
            for block in blocks {
                self.copy_block(block)?;
            }
            // A landing pad must lie in the part of its call site.
            self.pads.clear();
            for (label, stub) in std::mem::take(&mut self.stubs) {
                self.emit_stub(label, stub);
            }
            parts.push(CopiedPart {
                range: start..self.out.code.position(),
                unwind_states: std::mem::take(&mut self.out.unwind_states),
                handling: std::mem::take(&mut self.handling),
                copies: std::mem::take(&mut self.copies),
            });
        }
        self.out.code.bind(self.bounds.end);
        Some(parts)
    }

    fn retarget_dispatches(&mut self) {
        let Analysis { jumps, graph, loops, .. } = self.analysis;
        for (dispatch, entries) in jumps.dispatches.iter().enumerate() {
            let from = loops.around[graph.dispatch_node(dispatch)];
            let mut labels = HashMap::default();
            for &(holder, target) in entries {
                let block = graph.block_of[target];
                let label = *labels.entry(block).or_insert_with(|| self.edge(from, block, true));
                match holder {
                    Holder::Instruction(index) => drop(self.label_operands.insert(index, label)),
                    _ => self.slots.push((holder, label)),
                }
            }
        }
    }

    fn copy_block(&mut self, block: usize) -> Option<()> {
        let Analysis { body, graph, loops, .. } = self.analysis;
        let (range, around) = (graph.blocks[block].clone(), loops.around[block]);
        let (index, last) = (range.end - 1, &body.instructions[range.end - 1]);
        self.align(&range);
        self.out.code.bind(self.blocks[block]);
        for index in range.clone() {
            self.copy_instruction(index, around)?;
        }
        match body.next(index) {
            _ if !last.continues() => {}
            Some(next) => self.cross(around, block + 1, body.instructions[next].row),
            None => {
                // Only assembly runs off its end; compilers put a call or padding there.
                let is_padding = matches!(last.raw.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
                if !last.is_call() && !is_padding {
                    self.leave(index, Some(last.raw.next_ip()));
                }
                self.out.code.jump_far(None, Target::Function(last.raw.next_ip()));
            }
        }
        Some(())
    }

    /// Gives a block the alignment that the compiler gave its original.
    fn align(&mut self, block: &Range<usize>) {
        let instructions = &self.analysis.body.instructions;
        let (first, last) = (&instructions[block.start], &instructions[block.end - 1]);
        if first.padded_from != first.raw.ip() && first.raw.ip() % 8 == 0 {
            self.out.set_row(first.row);
            self.out.code.align(1 << first.raw.ip().trailing_zeros().min(4));
        }
        let line = |address| address / u64::from(CACHE_LINE);
        // A tight loop can take twice as long once it straddles two cache lines.
        if last.target == Some(block.start) && line(first.raw.ip()) == line(last.raw.next_ip() - 1)
        {
            self.out.set_row(first.row);
            self.out.code.keep_in_one_line((last.raw.next_ip() - first.raw.ip()) as u32);
        }
    }

    fn copy_instruction(&mut self, index: usize, around: Option<usize>) -> Option<()> {
        let Analysis { body, graph, loops, .. } = self.analysis;
        let (instruction, bytes) = (&body.instructions[index], body.bytes(index));
        let destination = instruction.raw.near_branch_target();
        self.resume(index, around);
        self.copies.push((self.out.code.position(), index));
        let lone_return = (self.probes.lone_return)
            .filter(|_| instruction.is_call() && self.survey.is_loader_call(&instruction.raw));
        match instruction.op {
            _ if let Some(through) = lone_return => {
                let stub = self.stub(Stub::LoaderCall { index, through });
                self.out.code.emit_relative(&[0xe8], Target::Label(stub), &[]);
            }
            Op::Plain | Op::Trap | Op::IndirectCall => self.copy_bytes(index),
            Op::Call => self.out.code.emit_relative(
                &bytes[..bytes.len() - 4],
                Target::Function(destination),
                &[],
            ),
            Op::Return => {
                self.leave(index, None);
                self.out.code.emit(bytes);
            }
            Op::Jump => match instruction.target {
                Some(target) => {
                    self.cross(around, graph.block_of[target], body.instructions[target].row);
                    self.out.code.jump(None, self.blocks[graph.block_of[target]]);
                }
                None => self.tail_call(index),
            },
            Op::Branch | Op::CountBranch => self.copy_branch(index, around),
            Op::IndirectJump => self.copy_indirect_jump(index, around)?,
        }
        if instruction.returns == Returns::Again && self.probes.resyncs {
            let first_return = self.out.code.label();
            self.out.code.emit(&[0x85, 0xc0]); // test eax, eax
            self.out.code.jump(Some(Condition::ZERO), first_return);
            let context = Context { row: instruction.row, red_zone: true, flags: false };
            self.probe(Probe::Resync { depth: loops.depth(around) }, context);
            self.out.code.bind(first_return);
        }
        Some(())
    }

    fn copy_branch(&mut self, index: usize, around: Option<usize>) {
        let Analysis { body, graph, .. } = self.analysis;
        let (instruction, bytes) = (&body.instructions[index], body.bytes(index));
        let label = match instruction.target {
            Some(target) => self.edge(around, graph.block_of[target], false),
            None => self.stub(Stub::Leave { index }),
        };
        if instruction.op == Op::Branch {
            let opcode = bytes[bytes.len() - if instruction.raw.is_jcc_short() { 2 } else { 5 }];
            self.out.code.jump(Some(Condition(opcode & 0x0f)), label);
        } else {
            // `jrcxz` and `loop` have no long form. When taken, the branch lands on a long jump to
            // the target. Otherwise, a short jump skips that long one.
            self.out.code.emit(&bytes[..bytes.len() - 1]);
            self.out.code.emit(&[2, 0xeb, 5]);
            self.out.code.jump_far(None, Target::Label(label));
        }
    }

    /// Puts an original instruction's unwind row and exception handling in force.
    fn resume(&mut self, index: usize, around: Option<usize>) {
        let Analysis { body, graph, loops, .. } = self.analysis;
        let instruction = &body.instructions[index];
        self.out.set_row(instruction.row);
        if body.parts[instruction.part].lsda.is_none() {
            return;
        }
        let pad = instruction.landing_pad.map(|pad| {
            let block = graph.block_of[pad];
            let still_open = loops.common(around, loops.around[block]);
            self.pads.get(&(block, still_open)).copied().unwrap_or_else(|| {
                let label = self.stub(Stub::LandingPad { still_open, block });
                *self.pads.entry((block, still_open)).or_insert(label)
            })
        });
        self.handle(body.call_site(index).map(|site| (pad, site.action)));
    }

    fn handle(&mut self, handling: Handling) {
        if self.handling.last().is_none_or(|last| last.1 != handling) {
            self.handling.push((self.out.code.position(), handling));
        }
    }

    fn copy_bytes(&mut self, index: usize) {
        let (instruction, bytes) =
            (&self.analysis.body.instructions[index], self.analysis.body.bytes(index));
        let at = usize::from(instruction.displacement_at);
        if at == 0 {
            return self.out.code.emit(bytes);
        }
        let target = match self.label_operands.get(&index) {
            Some(&label) => Target::Label(label),
            None => Target::Address(instruction.raw.ip_rel_memory_address()),
        };
        self.out.code.emit_relative(&bytes[..at], target, &bytes[at + 4..]);
    }

    fn copy_indirect_jump(&mut self, index: usize, around: Option<usize>) -> Option<()> {
        let Analysis { body, graph, jumps, .. } = self.analysis;
        let (jump, instruction) = (jumps.by_instruction[&index], &body.instructions[index]);
        let Some(node) = jump.dispatch.map(|dispatch| graph.dispatch_node(dispatch)) else {
            self.leave(index, None);
            self.copy_bytes(index);
            return Some(());
        };
        let mut undecided = None;
        if jump.may_leave && self.probes.descriptors.is_some() {
            // Here, only the target at run time tells a computed goto from a tail call.
            let context = Context {
                row: instruction.row,
                red_zone: true,
                flags: graph.needs_flags(body, node),
            };
            self.handle(PASS);
            undecided = Some((self.branch_if_outside(&instruction.raw, context)?, context));
        }
        self.cross(around, node, instruction.row);
        self.copy_bytes(index);
        if let Some((outside, context)) = undecided {
            self.out.code.bind(outside);
            self.out.restore(context);
            self.leave(index, None);
            self.copy_bytes(index);
        }
        Some(())
    }

    /// Goes to the returned label, with `context` still saved, if `jump` would leave the copy.
    fn branch_if_outside(&mut self, jump: &Instruction, context: Context) -> Option<Label> {
        let outside = self.out.code.label();
        self.out.save_registers(context);
        self.out.load_jump_target(jump)?;
        if context.flags {
            self.out.save_flags();
        }
        for (bound, beyond) in
            [(self.bounds.start, Condition::BELOW), (self.bounds.end, Condition::NOT_BELOW)]
        {
            // lea rax, [bound]; cmp rdx, rax
            self.out.code.emit_relative(&[0x48, 0x8d, 0x05], Target::Label(bound), &[]);
            self.out.code.emit(&[0x48, 0x39, 0xc2]);
            self.out.code.jump(Some(beyond), outside);
        }
        self.out.restore(context);
        Some(outside)
    }
}
