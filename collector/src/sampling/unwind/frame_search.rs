//! Finds the frame of a function that keeps a frame pointer, in a stack that came without `rbp`.
//! The kernel tells only a blocked thread's stack pointer and instruction pointer.

use super::Place;
use crate::sampling::{StackCopy, address_space::AddressSpace, module::Module};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::{ops::Range, sync::Arc};

const MAX_FUNCTION_LEN: u64 = 256 << 10;
const MAX_GUESSES: usize = 4;

/// What a function's code says of the distance from `rsp` to `rbp`.
#[derive(Clone, Copy, Default)]
pub(super) struct FrameLayout {
    least_size: u64,
    /// False with `alloca`, arrays of variable length, pushed arguments or a realigned stack.
    is_fixed: bool,
}

impl FrameLayout {
    pub(super) fn of(module: &Module, function: &Range<u64>) -> Self {
        let len = function.end.saturating_sub(function.start).min(MAX_FUNCTION_LEN);
        let Some(code) = module.code(function.start, len) else { return Self::default() };
        let is_move = |it: &Instruction, to, from| {
            it.mnemonic() == Mnemonic::Mov && it.op0_register() == to && it.op1_register() == from
        };
        let mut instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
        let is_fixed = instructions.any(|it| is_move(&it, Register::RBP, Register::RSP));
        let (mut layout, mut in_prologue) = (Self { least_size: 0, is_fixed }, true);
        for it in instructions {
            in_prologue &= it.flow_control() == FlowControl::Next;
            let sets_rsp = it.op0_kind() == OpKind::Register && it.op0_register() == Register::RSP;
            let constant = it.try_immediate(1).ok();
            let growth = match it.mnemonic() {
                Mnemonic::Push => 8,
                _ if !sets_rsp => continue,
                Mnemonic::Sub if constant.is_some() => constant.unwrap_or(0),
                Mnemonic::Add if constant.is_some() => constant.unwrap_or(0).wrapping_neg(),
                // An epilogue takes the stack pointer back from the frame pointer.
                _ if is_move(&it, Register::RSP, Register::RBP) => continue,
                Mnemonic::Lea if it.memory_base() == Register::RBP => continue,
                _ => {
                    layout.is_fixed = false;
                    continue;
                }
            };
            if in_prologue {
                layout.least_size = layout.least_size.wrapping_add(growth);
            } else if matches!(it.mnemonic(), Mnemonic::Push | Mnemonic::Sub) {
                layout.is_fixed = false;
            }
        }
        layout
    }
}

pub(super) enum Found {
    Certain(u64),
    /// The likeliest comes first. Stale frames, of calls that have returned, can match too.
    Guesses(Vec<u64>),
}

/// What the instruction before a return address calls.
#[derive(PartialEq)]
enum Callee {
    Function,
    /// Through a pointer or the linkage table.
    Unknown,
    Other,
}

/// The values that `rbp` can have at `place`, which is in `function`.
pub(super) fn frame_pointer(
    place: &Place,
    function: &Range<u64>,
    layout: FrameLayout,
    stack_pointer: u64,
    space: &AddressSpace,
    stack: &StackCopy,
) -> Found {
    let lowest = stack_pointer.saturating_add(layout.least_size);
    let frames = (lowest..u64::MAX - 8).step_by(8).map_while(|at| Some((at, stack.word(at + 8)?)));
    let (mut direct, mut indirect) = (Vec::new(), Vec::new());
    for (frame, return_address) in frames {
        let Some((module, address)) = space.find(return_address) else { continue };
        let is_same_module = Arc::ptr_eq(module, &place.module);
        match call_before(module, address, is_same_module.then_some(function.start)) {
            Some(_) if layout.is_fixed && frame == lowest => return Found::Certain(frame),
            Some(Callee::Function) => direct.push((frame, address)),
            Some(Callee::Unknown) if indirect.len() < MAX_GUESSES => indirect.push(frame),
            _ => {}
        }
    }
    Found::Guesses(match direct[..] {
        [] => indirect,
        [(frame, caller), ..]
            if function.contains(&caller) || direct.iter().all(|it| it.1 == caller) =>
        {
            vec![frame]
        }
        // Nothing tells which of these callers has already been returned to.
        _ => Vec::new(),
    })
}

fn call_before(module: &Module, return_address: u64, function: Option<u64>) -> Option<Callee> {
    let decode = |address: u64, len| {
        Some(Decoder::with_ip(64, module.code(address, len)?, address, DecoderOptions::NONE))
    };
    let call = [5, 2, 3, 6, 7, 4, 8].into_iter().find_map(|len| {
        let instruction = decode(return_address.checked_sub(len)?, len)?.decode();
        Some(instruction).filter(|it| it.mnemonic() == Mnemonic::Call && it.len() as u64 == len)
    })?;
    if !call.is_call_near() {
        return Some(Callee::Unknown);
    }
    let target = call.near_branch_target();
    let first = decode(target, 16)?.into_iter().find(|it| it.mnemonic() != Mnemonic::Endbr64)?;
    Some(match first.flow_control() {
        _ if function == Some(target) => Callee::Function,
        FlowControl::IndirectBranch => Callee::Unknown,
        _ => Callee::Other,
    })
}
