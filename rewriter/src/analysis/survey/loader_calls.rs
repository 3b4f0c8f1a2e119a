//! Calls of the loader's functions that decide by their return address which module is calling.

use iced_x86::{Code, FlowControl, Instruction};

use super::references::Links;
use super::{Group, Survey};
use crate::analysis::JUMP_SIZE;

const NAMES: [&[u8]; 4] = [b"dlopen", b"dlmopen", b"dlsym", b"dlvsym"];

impl Survey<'_> {
    pub(super) fn imports_loader_functions(&self) -> bool {
        self.relocations.imports.values().any(|name| NAMES.contains(name))
    }

    /// Whether a call or jump leads straight to one of them.
    pub(crate) fn is_loader_call(&self, transfer: &Instruction) -> bool {
        self.calls_loader && self.callee_name(transfer).is_some_and(|name| NAMES.contains(&name))
    }

    /// Whether it leads to a function that may jump to one, and so hand its return address on.
    pub(crate) fn is_wrapped_loader_call(&self, transfer: &Instruction) -> bool {
        if self.loader_wrappers.is_empty() {
            return false;
        }
        // A library calls the functions that it exports through the linker's tables.
        let (target, name) = (transfer.near_branch_target(), self.callee_name(transfer));
        let mut wrappers = self.loader_wrappers.iter().map(|&unit| &self.units[unit]);
        wrappers.any(|it| it.start == target || it.symbol.is_some_and(|it| Some(it.name) == name))
    }

    /// Adds the units that jump to those which are known to jump to the loader.
    pub(super) fn find_loader_wrappers(&mut self, links: &Links) {
        let mut known = 0;
        while known < self.loader_wrappers.len() {
            known = self.loader_wrappers.len();
            for &(from, _, target) in &links.jumps {
                if self.unit_at(target).is_some_and(|to| self.loader_wrappers.contains(&to)) {
                    self.loader_wrappers.insert(from);
                }
            }
        }
    }

    /// Whether it calls the loader in a way that works only from within its own module.
    pub(crate) fn must_ask_from_module(&self, group: &Group, has_lone_return: bool) -> bool {
        let mut must = false;
        if self.calls_loader {
            self.for_each_transfer(group, |transfer| {
                must |= (transfer.is_call_near() || transfer.is_call_near_indirect())
                    && (self.is_wrapped_loader_call(&transfer)
                        || !has_lone_return && self.is_loader_call(&transfer));
            });
        }
        must
    }

    /// A `ret` that is never patched, for the loader to return to on its way back to a copy.
    /// Unwinders pass through one in a function with no frame, and stop at one between functions.
    pub(crate) fn lone_return(&self) -> Option<u64> {
        if !self.calls_loader {
            return None;
        }
        let mut described = self.units.iter().filter(|it| it.fde.is_some() && !it.is_fragment);
        let in_leaf = described.find_map(|unit| {
            let mut code = self.decoder(unit.start..unit.end).into_iter();
            let first = code.find(|it| {
                let may_hold_frame =
                    it.is_stack_instruction() || it.op0_register() == iced_x86::Register::RSP;
                may_hold_frame || it.flow_control() == FlowControl::UnconditionalBranch
            })?;
            // The jump to a copy may follow an `endbr64`.
            let is_clear = first.ip() >= unit.start + 4 + JUMP_SIZE;
            (first.code() == Code::Retnq && is_clear && unit.hazard.is_none()).then(|| first.ip())
        });
        in_leaf.or_else(|| {
            let last = self.image.section(".init")?.range().end.checked_sub(1)?;
            (self.image.read(last) == Some([0xc3]) && self.unit_at(last).is_none()).then_some(last)
        })
    }
}
