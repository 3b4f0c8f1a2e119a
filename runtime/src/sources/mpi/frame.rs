//! The entry of each traced function, and the frame that it keeps during the real call.

use super::{
    FORM_COUNT,
    calls::{CALLS, Call, MAX_ARGUMENTS},
    scratch::Scratch,
    wrapper::{after, before},
};
use crate::core::{events, thread::Thread};
use core::{arch::naked_asm, ffi::c_int, mem::offset_of};

const ENTRY_LEN: usize = 16;
/// A power of two, so that an argument is found with no branch.
const ARGUMENT_ROOM: usize = MAX_ARGUMENTS.next_power_of_two();
const FIRST_REGISTER: usize = ARGUMENT_ROOM - 6;

/// Lies at the stack pointer during the real call, which finds its later arguments there. The
/// entry fills the private fields, and [`before`] the others.
#[repr(C, align(16))]
pub(super) struct Frame {
    /// Those on the stack come first, and the six from registers last.
    arguments: [usize; ARGUMENT_ROOM],
    /// An address within the entry that was called.
    entry: usize,
    result: usize,
    pub notes: Notes,
    /// In use if the notes have `requests`.
    pub scratch: Scratch,
}

/// What is kept from before the call.
#[derive(Clone, Copy, Default)]
pub(super) struct Notes {
    pub is_shown: bool,
    /// Whether the call receives from any source or with any tag.
    pub is_wildcard: bool,
    /// When it began, if it is one of a loop of polls and so has no slice yet.
    pub folded_since: Option<u64>,
    /// That of the thread once the slice had begun.
    pub ring_position: u64,
    /// The id of the communicator and the number of the collective.
    pub collective: Option<[u64; 2]>,
    /// The address and the count of a copy of the requests, which the call may set to null.
    pub requests: Option<(usize, usize)>,
    /// The address of the statuses, which are the program's or ours; 0 if they are not needed.
    pub statuses: usize,
}

/// The function that stands in for a form of a call.
pub(super) fn address(form: usize) -> usize {
    entries as *const () as usize + form * ENTRY_LEN
}

#[unsafe(naked)]
unsafe extern "C" fn entries() {
    naked_asm!(
        ".cfi_startproc",
        ".rept {count}",
        "endbr64",
        "lea r11, [rip]",
        // A jump that the assembler cannot shorten.
        ".byte 0xe9; .long {around} - . - 4",
        ".endr",
        ".cfi_endproc",
        count = const FORM_COUNT,
        around = sym around,
    )
}

/// In assembly, so that an exception from an error handler can pass through.
#[unsafe(naked)]
unsafe extern "C" fn around() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x1b, {unwinding}",
        "sub rsp, {len}; .cfi_adjust_cfa_offset {len}",
        "mov [rsp + {entry}], r11",
        "mov [rsp + {registers}], rdi; mov [rsp + {registers} + 8], rsi",
        "mov [rsp + {registers} + 16], rdx; mov [rsp + {registers} + 24], rcx",
        "mov [rsp + {registers} + 32], r8; mov [rsp + {registers} + 40], r9",
        ".irp offset, 0, 8, 16, 24, 32, 40",
        "mov rax, [rsp + {len} + 8 + \\offset]; mov [rsp + \\offset], rax",
        ".endr",
        "mov rdi, rsp",
        "call {before}",
        "mov rdi, [rsp + {registers}]; mov rsi, [rsp + {registers} + 8]",
        "mov rdx, [rsp + {registers} + 16]; mov rcx, [rsp + {registers} + 24]",
        "mov r8, [rsp + {registers} + 32]; mov r9, [rsp + {registers} + 40]",
        "call rax",
        "mov [rsp + {result}], rax",
        // The callee owns its stack arguments, and may have changed them.
        ".irp offset, 0, 8, 16, 24, 32, 40",
        "mov rax, [rsp + {len} + 8 + \\offset]; mov [rsp + \\offset], rax",
        ".endr",
        "mov rdi, rsp",
        "call {after}",
        "mov rax, [rsp + {result}]",
        "add rsp, {len}; .cfi_adjust_cfa_offset -{len}",
        "ret",
        ".cfi_endproc",
        len = const size_of::<Frame>() + 8,
        registers = const offset_of!(Frame, arguments) + 8 * FIRST_REGISTER,
        entry = const offset_of!(Frame, entry),
        result = const offset_of!(Frame, result),
        before = sym before,
        after = sym after,
        unwinding = sym unwinding,
    )
}

/// The unwinder calls this as an exception or a cancellation leaves [`around`].
extern "C" fn unwinding(_version: c_int, actions: c_int) -> c_int {
    const CLEANUP_PHASE: c_int = 2;
    const CONTINUE: c_int = 8;
    if actions & CLEANUP_PHASE != 0 {
        events::end_innermost(Thread::current());
    }
    CONTINUE
}

impl Frame {
    pub(super) fn form(&self) -> usize {
        (self.entry - address(0)) / ENTRY_LEN
    }

    /// The position of the call in [`CALLS`].
    pub(super) fn position(&self) -> usize {
        self.form() / 2
    }

    pub(super) fn call(&self) -> Option<&'static Call> {
        CALLS.get(self.position())
    }

    pub(super) fn result(&self) -> c_int {
        self.result as c_int
    }

    #[inline(always)]
    pub(super) fn argument(&self, position: u8) -> usize {
        self.arguments[(FIRST_REGISTER + usize::from(position)) % ARGUMENT_ROOM]
    }

    pub(super) fn replace_argument(&mut self, position: u8, value: usize) {
        self.arguments[(FIRST_REGISTER + usize::from(position)) % ARGUMENT_ROOM] = value;
    }

    /// # Safety
    /// The argument must be null or point to more than `index` integers.
    pub(super) unsafe fn integer_at(&self, position: u8, index: usize) -> Option<c_int> {
        let first = self.argument(position) as *const c_int;
        // SAFETY: the pointer is not null, so the caller guarantees more than `index` integers
        // there.
        (!first.is_null()).then(|| unsafe { first.add(index).read_unaligned() })
    }
}
