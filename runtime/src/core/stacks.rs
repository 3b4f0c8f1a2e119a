//! Tells the collector where the program's extra stacks lie, so that it does not take a switch to
//! one for a return or a `longjmp`, and when `exit` leaves a stack for good.

use super::{
    next::Next,
    session::{self, NEXT_SITE},
    sys,
    thread::Thread,
    writer::{self, Draft},
};
use crate::{record::Kind, shared::LEAVING_ALL};
use core::{
    arch::naked_asm,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// A `stack_t`.
#[repr(C)]
pub(crate) struct Stack {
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
/// The stacks of all contexts lie between these.
static CONTEXTS_START: AtomicUsize = AtomicUsize::new(usize::MAX);
static CONTEXTS_END: AtomicUsize = AtomicUsize::new(0);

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
    CONTEXTS_START.fetch_min(start as usize, Relaxed);
    CONTEXTS_END.fetch_max(start.wrapping_add(len) as usize, Relaxed);
    announce(&context.stack, false);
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

/// Whether the frames at these two addresses may be on different stacks of the program's making.
/// The kernel does not report a signal stack while it is disarmed, nor any context's.
pub(crate) fn may_differ(thread: &Thread, lower: usize, higher: usize) -> bool {
    /// No stack that is in use has this little room left below a frame.
    const SURELY_SAME_STACK: usize = 1024;
    let (start, len) = thread.signal_stack.get();
    let contexts = CONTEXTS_START.load(Relaxed)..CONTEXTS_END.load(Relaxed);
    let is_in_context = contexts.contains(&lower) || contexts.contains(&higher);
    higher.wrapping_sub(start) < len
        || is_in_context && higher - lower > SURELY_SAME_STACK
        || sys::is_on_alternate_stack()
}

/// Call when the kernel has accepted `stack` as this thread's for signal handlers.
pub(crate) fn note_signal_stack(stack: &Stack) {
    const DISABLE: u32 = 2;
    if stack.flags & DISABLE != 0 {
        return Thread::current().signal_stack.set((0, 0));
    }
    Thread::current().signal_stack.set((stack.start as usize, stack.len as usize));
    announce(stack, true);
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
