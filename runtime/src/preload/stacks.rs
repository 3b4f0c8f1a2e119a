//! The stand-ins through which the runtime sees the program make extra stacks.

use crate::core::{
    next::Next,
    source::{AllSources, Source},
    stacks,
    thread::Thread,
};
use core::arch::naked_asm;

/// A `stack_t`.
#[repr(C)]
pub(super) struct Stack {
    start: u64,
    flags: u32,
    len: u64,
}

/// The start of a `ucontext_t`.
#[repr(C)]
struct UserContext {
    _flags_and_link: [u64; 2],
    stack: Stack,
}

static MAKECONTEXT: Next = Next::new(c"makecontext");

/// Leaves by a jump, as it takes any number of integer arguments.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn makecontext() {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
        "push \\register; .cfi_adjust_cfa_offset 8",
        ".endr",
        "call {note}",
        "mov r11, rax",
        ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
        "pop \\register; .cfi_adjust_cfa_offset -8",
        ".endr",
        "jmp r11",
        ".cfi_endproc",
        note = sym note_context,
    )
}

extern "C" fn note_context(context: &UserContext) -> usize {
    let Stack { start, len, .. } = context.stack;
    stacks::note_context(start as usize, len as usize);
    AllSources::stack_created(start, len, false);
    MAKECONTEXT.address()
}

static SIGALTSTACK: Next = Next::new(c"sigaltstack");

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(new: *const Stack, old: *mut Stack) -> i32 {
    type Real = unsafe extern "C" fn(*const Stack, *mut Stack) -> i32;
    // SAFETY: every libc has the function, and the kernel has read `new` if it succeeds.
    unsafe {
        let result = SIGALTSTACK.get::<Real>()(new, old);
        if let Some(stack) = new.as_ref().filter(|_| result == 0) {
            note_signal_stack(stack);
        }
        result
    }
}

/// Call when the kernel has accepted `stack` as this thread's for signal handlers.
pub(super) fn note_signal_stack(stack: &Stack) {
    const DISABLE: u32 = 2;
    if stack.flags & DISABLE != 0 {
        return Thread::current().signal_stack.set((0, 0));
    }
    Thread::current().signal_stack.set((stack.start as usize, stack.len as usize));
    AllSources::stack_created(stack.start, stack.len, true);
}
