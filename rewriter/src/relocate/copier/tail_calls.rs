//! Decides which tail calls can become calls, so that the caller's slice covers the callee.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::Copier;
use crate::analysis::body::Body;
use crate::analysis::instruction::{Op, Returns, STATUS_FLAGS, flags_written};
use crate::unwind::read::Cfa;

impl Copier<'_, '_> {
    /// Whether an instruction is a jump that can be made a call.
    pub(super) fn can_call_jump(&mut self, index: usize) -> bool {
        let (survey, body) = (self.survey, &self.analysis.body);
        let jump = &body.instructions[index];
        let target = jump.raw.near_branch_target();
        let is_function = match survey.unit_starting_at(target) {
            Some(unit) if unit.is_entered => true,
            // What is only ever jumped to may be a cold part, which can use the red zone and flags.
            Some(unit) => {
                let code = survey.decoder(unit.start..unit.end).into_iter();
                !unit.is_fragment && !uses_red_zone(body) && !reads_flags_first(code)
            }
            None => jump.op == Op::IndirectJump || survey.callee_name(&jump.raw).is_some(),
        };
        let is_tail_call = is_function
            && matches!(jump.op, Op::Jump | Op::Branch | Op::IndirectJump)
            && body.cfa(index) == Cfa::AT_ENTRY
            && matches!(survey.returns(&jump.raw), Returns::Once | Returns::Never)
            && *self.rules_follow_stack.get_or_insert_with(|| rules_follow_stack(body));
        // The loader would take this function for its caller.
        let is_for_loader =
            || survey.is_loader_call(&jump.raw) || survey.is_wrapped_loader_call(&jump.raw);
        is_tail_call && !is_for_loader()
    }
}

/// Whether the unwind rules follow the stack pointer. Assembly that switches stacks often has rules
/// that ignore the switch, and its jumps are not tail calls.
fn rules_follow_stack(body: &Body) -> bool {
    let moves_stack = |raw: &Instruction| {
        raw.stack_pointer_increment() != 0
            || raw.op0_register() == Register::RSP
                && !matches!(raw.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
    };
    let is_missed = |index: usize| {
        let is_unchanged = |index| body.cfa(index) == Cfa::AT_ENTRY;
        body.instructions[index].op == Op::Plain
            && is_unchanged(index)
            && body.next(index).is_some_and(is_unchanged)
            && moves_stack(&body.instructions[index].raw)
    };
    // Where there were none, they have been worked out from the code.
    let are_inferred = body.parts.iter().all(|part| part.description.is_none());
    (body.has_exact_rules || are_inferred) && !(0..body.instructions.len()).any(is_missed)
}

fn uses_red_zone(body: &Body) -> bool {
    let is_below = |raw: &Instruction| {
        raw.memory_base() == Register::RSP && (raw.memory_displacement64() as i64) < 0
    };
    body.instructions.iter().any(|instruction| is_below(&instruction.raw))
}

fn reads_flags_first(mut code: impl Iterator<Item = Instruction>) -> bool {
    let reads = |raw: &Instruction| raw.rflags_read() & STATUS_FLAGS != 0;
    code.find(|it| reads(it) || flags_written(it) != 0 || it.flow_control() != FlowControl::Next)
        .is_some_and(|first| reads(&first))
}
