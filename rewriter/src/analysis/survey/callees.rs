//! What a call does to the flow of control in its caller.

use iced_x86::{FlowControl, Instruction};

use super::{Survey, Unit};
use crate::analysis::instruction::Returns;

const NEVER_RETURN: &[&[u8]] = &[
    b"abort",
    b"exit",
    b"_exit",
    b"_Exit",
    b"quick_exit",
    b"err",
    b"errx",
    b"longjmp",
    b"_longjmp",
    b"siglongjmp",
    b"__longjmp_chk",
    b"pthread_exit",
    b"__pthread_unwind_next",
    b"__assert_fail",
    b"__stack_chk_fail",
    b"__cxa_throw",
    b"__cxa_rethrow",
    b"__cxa_bad_cast",
    b"__cxa_bad_typeid",
    b"__cxa_call_unexpected",
    b"__cxa_throw_bad_array_new_length",
    b"_Unwind_Resume",
    b"_ZSt9terminatev",
    b"_gfortran_stop_string",
    b"_gfortran_stop_numeric",
    b"_gfortran_error_stop_string",
    b"_gfortran_error_stop_numeric",
    b"_gfortran_runtime_error",
    b"_gfortran_runtime_error_at",
    b"_gfortran_os_error_at",
];

const RETURN_AGAIN: &[&[u8]] = &[b"setjmp", b"_setjmp", b"sigsetjmp", b"__sigsetjmp", b"vfork"];

impl<'a> Survey<'a> {
    /// The symbol that a call or jump reaches, directly or through the linker's tables.
    pub(crate) fn callee_name(&self, transfer: &Instruction) -> Option<&'a [u8]> {
        let through_slot = |instruction: &Instruction| {
            let slot =
                instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address());
            self.relocations.imports.get(&slot?).copied()
        };
        let target = transfer.near_branch_target();
        if target == 0 {
            return through_slot(transfer);
        }
        if let Some(unit) = self.unit_starting_at(target) {
            return unit.symbol.map(|symbol| symbol.name);
        }
        let size = self.image.bytes_from(target).len().min(16) as u64;
        let mut stub = self.decoder(target..target + size).into_iter();
        through_slot(&stub.find(|i| i.flow_control() != FlowControl::Next)?)
    }

    pub(crate) fn returns(&self, call: &Instruction) -> Returns {
        if let Some(unit) = self.starts.position(call.near_branch_target()) {
            return self.unit_returns[unit];
        }
        let Some(name) = self.callee_name(call) else { return Returns::Once };
        let is_std_throw = name.starts_with(b"_ZSt") && name.get(6..14) == Some(b"__throw_");
        if is_std_throw || NEVER_RETURN.contains(&name) { Returns::Never } else { by_name(name) }
    }
}

impl Unit<'_> {
    pub(super) fn returns(&self) -> Returns {
        match self.may_return {
            true => self.symbol.map_or(Returns::Once, |symbol| by_name(symbol.name)),
            false => Returns::Never,
        }
    }
}

/// How a function returns, given that it does, judged by its name.
fn by_name(name: &[u8]) -> Returns {
    if name == b"__morestack" {
        Returns::Elsewhere
    } else if RETURN_AGAIN.contains(&name) {
        Returns::Again
    } else {
        Returns::Once
    }
}
