//! One decoded instruction, and what it does to control flow and to the flags.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits};

pub(crate) const STATUS_FLAGS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Op {
    Plain,
    Call,
    IndirectCall,
    Jump,
    Branch,
    /// `jrcxz` and `loop`, which have no long form.
    CountBranch,
    IndirectJump,
    Return,
    Trap,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Returns {
    Once,
    Never,
    /// Like `setjmp`: frames may have been skipped when it returns.
    Again,
    /// It returns, but not to the instruction after the call, as `__morestack` does.
    Elsewhere,
}

pub(crate) struct Insn {
    pub raw: Instruction,
    pub op: Op,
    pub returns: Returns,
    /// Where the no-ops before it start. They are dropped, and alignment is made anew.
    pub padded_from: u64,
    /// The position of a RIP-relative displacement within the instruction, or 0.
    pub displacement_at: u8,
    /// The instruction that a direct branch reaches, if it is in this function.
    pub target: Option<usize>,
    pub part: usize,
    /// Its unwind row.
    pub row: usize,
    /// An index into the exception table of its part.
    pub call_site: Option<usize>,
    /// The instruction at which an exception from here lands.
    pub landing_pad: Option<usize>,
}

impl Insn {
    pub(crate) fn branch_target(&self) -> Option<u64> {
        matches!(self.op, Op::Jump | Op::Branch | Op::CountBranch)
            .then(|| self.raw.near_branch_target())
    }

    pub(crate) fn is_call(&self) -> bool {
        matches!(self.op, Op::Call | Op::IndirectCall)
    }

    /// Whether the processor would go on to the next address, were every call to return.
    pub(crate) fn continues(&self) -> bool {
        !matches!(self.op, Op::Jump | Op::IndirectJump | Op::Return | Op::Trap)
    }
}

/// `None` if it cannot be moved.
pub(super) fn classify(raw: &Instruction) -> Option<Op> {
    if raw.is_invalid() || raw.memory_base() == Register::EIP {
        return None;
    }
    Some(match raw.flow_control() {
        FlowControl::Next | FlowControl::Interrupt if raw.mnemonic() != Mnemonic::Hlt => Op::Plain,
        FlowControl::Next | FlowControl::Interrupt | FlowControl::Exception => Op::Trap,
        FlowControl::Call if raw.code() == Code::Call_rel32_64 => Op::Call,
        FlowControl::Call if raw.code() == Code::Syscall => Op::Plain,
        FlowControl::IndirectCall if raw.code() == Code::Call_rm64 => Op::IndirectCall,
        FlowControl::UnconditionalBranch if raw.is_jmp_short_or_near() => Op::Jump,
        FlowControl::ConditionalBranch if raw.is_jcc_short_or_near() => Op::Branch,
        FlowControl::ConditionalBranch => Op::CountBranch,
        FlowControl::IndirectBranch if raw.code() == Code::Jmp_rm64 => Op::IndirectJump,
        FlowControl::Return if raw.code() == Code::Retnq => Op::Return,
        _ => return None,
    })
}

/// The status flags that an instruction overwrites whatever its operands are.
pub(crate) fn flags_written(raw: &Instruction) -> u32 {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    let is_shift =
        matches!(raw.mnemonic(), Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shld | Shr | Shrd);
    let count_may_be_zero = is_shift && raw.op_kind(raw.op_count() - 1) == OpKind::Register;
    if count_may_be_zero || raw.is_string_instruction() || raw.code() == Code::Syscall {
        return 0;
    }
    raw.rflags_modified() & STATUS_FLAGS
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
