//! The code and data through which a moved function talks to the runtime.
//!
//! This is a stored format: files rewritten by any release must run under every later one.
//! `tests/rewriter/contract.rs` holds both sides to it.
//!
//! - The module has one pointer slot for each of [`PROBE_SYMBOLS`]. A null slot means untraced.
//! - A site has a 16-byte descriptor in writable memory: `u32` id and `u8` off switch (both zero in
//!   the file, and the runtime's to set), `u8` kind (0 function, 1 loop), `u16` length of the name,
//!   `i32` offset from the descriptor to the name, and `u32` loop depth (0 for a function).
//! - A probe gets the frame key in `rdx`: the stack pointer at the function's entry. Enter and exit
//!   get the descriptor in `rax`; resync gets the depth of the innermost loop that is still open.
//!   A probe may clobber these two registers and the status flags, and the stack may be unaligned.
//! - Before a tail call, the tail-call probe gets in `rax` the address at which the function is to
//!   resume. It may take over the return address, give the address of a stub in `rax` and clear the
//!   zero flag. The function then raises the stack pointer by 8 and jumps to the stub, which calls
//!   `[rsp - 32]`, puts the return address back and resumes the function. The first release wrote no
//!   such slot.

use super::assembler::{Assembler, Condition, Target};

/// The runtime's entry points, in the order of their slots.
pub const PROBE_SYMBOLS: [&str; 4] = [
    "rocsys_probe_enter_v1",
    "rocsys_probe_exit_v1",
    "rocsys_probe_resync_v1",
    "rocsys_probe_tail_call_v1",
];

pub(super) const DESCRIPTOR_SIZE: usize = 16;
/// The slots come first in the data, padded so that no descriptor spans two cache lines.
pub(super) const SLOTS_SIZE: usize = 32;
pub(super) const OFF_SWITCH: u8 = 4;
pub(super) const THUNK_SIZE: usize = 32;

pub(super) fn descriptor(name_offset: i32, name_length: u16, depth: u8) -> [u8; DESCRIPTOR_SIZE] {
    let mut bytes = [0; DESCRIPTOR_SIZE];
    bytes[5] = u8::from(depth > 0);
    bytes[6..8].copy_from_slice(&name_length.to_le_bytes());
    bytes[8..12].copy_from_slice(&name_offset.to_le_bytes());
    bytes[12] = depth;
    bytes
}

/// One thunk per slot. With no runtime it switches the site off, so each costs one visit only,
/// and leaves the zero flag set.
pub(super) fn emit_thunks(code: &mut Assembler) {
    for slot in 0..PROBE_SYMBOLS.len() as u32 {
        let untraced = code.label();
        code.emit_relative(&[0x48, 0x83, 0x3d], Target::Data(slot * 8), &[0]); // cmp qword [slot], 0
        code.jump(Some(Condition::ZERO), untraced);
        code.emit_relative(&[0xff, 0x25], Target::Data(slot * 8), &[]); // jmp [slot]
        code.bind(untraced);
        if slot < 2 {
            code.emit(&[0xc6, 0x40, OFF_SWITCH, 1]); // mov byte [rax + off], 1
        }
        code.emit(&[0xc3]); // ret
        code.align(THUNK_SIZE as u32);
    }
}
