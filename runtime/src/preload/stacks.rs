//! Tells the collector where the program's extra stacks lie, so that it does not take a switch to
//! one for a return or a `longjmp`, and when `exit` leaves a stack for good.

use super::{
    next::Next,
    session::{self, NEXT_SITE},
    sys,
    writer::{self, Draft},
};
use crate::{record::Kind, shared::LEAVING_ALL};
use core::{arch::naked_asm, sync::atomic::Ordering::Relaxed};

/// A `stack_t`.
#[repr(C)]
struct Stack {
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
    announce(&context.stack, false);
    MAKECONTEXT.address()
}

static SIGALTSTACK: Next = Next::new(c"sigaltstack");

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(new: *const Stack, old: *mut Stack) -> i32 {
    const DISABLE: u32 = 2;
    type Real = unsafe extern "C" fn(*const Stack, *mut Stack) -> i32;
    // SAFETY: every libc has the function, and the kernel has read `new` if it succeeds.
    unsafe {
        let result = SIGALTSTACK.get::<Real>()(new, old);
        if let Some(stack) = new.as_ref().filter(|stack| result == 0 && stack.flags & DISABLE == 0)
        {
            announce(stack, true);
        }
        result
    }
}

/// Done at start-up, since a lookup is not safe in a signal handler.
pub(super) fn look_up_definitions() {
    MAKECONTEXT.address();
    SIGALTSTACK.address();
}

fn announce(stack: &Stack, is_for_signals: bool) {
    if has_frames() {
        writer::emit(Kind::Stack, [stack.start, stack.len, is_for_signals.into()], &[]);
    }
}

/// The functions that called `exit` never return, but their work is done.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = {
    extern "C" fn leave_all() {
        if has_frames() {
            let (argument, stack) = (LEAVING_ALL.into(), sys::stack_pointer());
            writer::write(Draft { kind: Kind::Resync, argument, stack, words: &[], text: &[] });
        }
    }
    leave_all
};

/// Programs without probes record nothing here.
fn has_frames() -> bool {
    NEXT_SITE.load(Relaxed) > 1 && session::current().is_some()
}
