//! Keeps the runtime from making a system call that the program's seccomp filters forbid.
//!
//! A filter that is installed through libc is copied, and asked before each of our calls. One that
//! was installed some other way shows only in the kernel's count, and keeps new processes from
//! being traced. The filters that the launcher itself ran under are taken to be harmless.

use super::{
    next::Next,
    session::SESSION,
    stacks,
    sys::{Descriptor, number},
    untraced,
};
use crate::{seccomp, untraced::Cause};
use core::{
    arch::naked_asm,
    ffi::c_int,
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*},
};

const SYS_SECCOMP: usize = 317;
const PR_SET_SECCOMP: c_int = 22;
const PR_SET_TSC: c_int = 26;

/// Each filter's length and then its instructions. A filter of any thread counts for all.
static FILTERS: [AtomicU64; 8192] = [const { AtomicU64::new(0) }; _];
static FILTERS_LEN: AtomicUsize = AtomicUsize::new(0);
static FORBIDS_ALL: AtomicBool = AtomicBool::new(false);
/// How many filters have been copied, or are known to be harmless.
static KNOWN_COUNT: AtomicU64 = AtomicU64::new(0);

/// A `sock_fprog`.
#[repr(C)]
struct Program {
    len: u16,
    instructions: *const u64,
}

static PRCTL: Next = Next::new(c"prctl");
static SYSCALL: Next = Next::new(c"syscall");

/// Like libc's, this reads as many arguments as any caller passes.
#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
    type Real = unsafe extern "C" fn(c_int, ...) -> c_int;
    // SAFETY: these are the program's own arguments, which the kernel has checked if it succeeds.
    unsafe {
        let result = PRCTL.get::<Real>()(option, a, b, c, d);
        if result == 0 {
            note_prctl(option, a, b);
        }
        result
    }
}

/// Leaves by a jump, so that a wait on a futex shows no frame of ours, and `clone` finds its
/// caller's stack as it was.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall() {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
        "push \\register; .cfi_adjust_cfa_offset 8",
        ".endr",
        "call {choose}",
        "mov r11, rax",
        ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
        "pop \\register; .cfi_adjust_cfa_offset -8",
        ".endr",
        "jmp r11",
        ".cfi_endproc",
        choose = sym choose_syscall,
    )
}

extern "C" fn choose_syscall(call: usize) -> usize {
    match call {
        SYS_SECCOMP | number::PRCTL | number::SIGALTSTACK => watched_syscall as *const () as usize,
        _ => SYSCALL.address(),
    }
}

/// # Safety
/// These must be the arguments of a call of `syscall`.
unsafe extern "C" fn watched_syscall(
    call: usize,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
) -> isize {
    const SET_MODE_STRICT: u32 = 0;
    const SET_MODE_FILTER: u32 = 1;
    // SAFETY: these are the program's own arguments, which the kernel has checked if it succeeds.
    unsafe {
        let result =
            SYSCALL.get::<unsafe extern "C" fn(usize, ...) -> isize>()(call, a, b, c, d, e);
        match (call, a as u32) {
            _ if result < 0 => {}
            (SYS_SECCOMP, SET_MODE_STRICT) => stop_tracing(),
            (SYS_SECCOMP, SET_MODE_FILTER) => copy_filter(&*(c as *const Program)),
            (number::PRCTL, option) => note_prctl(option as c_int, b, c),
            (number::SIGALTSTACK, _) if a != 0 => stacks::note_signal_stack(&*(a as *const _)),
            _ => {}
        }
        result
    }
}

/// # Safety
/// These must be the first arguments of a `prctl` that has just succeeded.
unsafe fn note_prctl(option: c_int, mode: usize, program: usize) {
    const MODE_STRICT: u32 = 1;
    const MODE_FILTER: u32 = 2;
    const TSC_SIGSEGV: u32 = 2;
    match (option, mode as u32) {
        (PR_SET_SECCOMP, MODE_STRICT) | (PR_SET_TSC, TSC_SIGSEGV) => stop_tracing(),
        // SAFETY: the kernel has read the program from there.
        (PR_SET_SECCOMP, MODE_FILTER) => unsafe { copy_filter(&*(program as *const Program)) },
        _ => {}
    }
}

/// For when even reading the clock would end the program.
fn stop_tracing() {
    FORBIDS_ALL.store(true, SeqCst);
    SESSION.close();
    untraced::report_self(Cause::Sandbox);
}

/// # Safety
/// The program must have as many instructions as it says.
unsafe fn copy_filter(program: &Program) {
    let len = usize::from(program.len);
    let start = FILTERS_LEN.fetch_add(1 + len, SeqCst);
    let Some([head, copy @ ..]) = FILTERS.get(start..start + 1 + len) else {
        return FORBIDS_ALL.store(true, SeqCst);
    };
    for (index, word) in copy.iter().enumerate() {
        // SAFETY: the index is below the length.
        word.store(unsafe { program.instructions.add(index).read_unaligned() }, Relaxed);
    }
    head.store(len as u64, Release);
    KNOWN_COUNT.fetch_add(1, Relaxed);
}

/// Whether the copied filters let the call run, whatever the arguments that are `None`.
pub(crate) fn allows(call: usize, arguments: [Option<usize>; 6]) -> bool {
    let mut rest = FILTERS.get(..FILTERS_LEN.load(Relaxed)).unwrap_or(&FILTERS);
    while let Some((head, tail)) = rest.split_first() {
        // A filter that another thread is still copying has no length yet, and so allows nothing.
        let (filter, later) =
            tail.split_at_checked(head.load(Acquire) as usize).unwrap_or_default();
        if !seccomp::allows(|at| Some(filter.get(at)?.load(Relaxed)), call, arguments) {
            return false;
        }
        rest = later;
    }
    !FORBIDS_ALL.load(Relaxed)
}

pub(crate) fn known_count() -> u64 {
    KNOWN_COUNT.load(Relaxed)
}

/// Takes the first `count` filters to be harmless.
pub(crate) fn trust(count: u64) {
    KNOWN_COUNT.fetch_max(count, Relaxed);
}

/// How many filters this thread has; 0 if that cannot be read.
#[inline(never)]
pub(crate) fn count() -> u64 {
    let Some(status) = Descriptor::to_read(c"/proc/thread-self/status") else { return 0 };
    let chunks = (0..).map_while(|index| {
        let mut chunk = [0; 512];
        (status.read_at(index * 512, &mut chunk) > 0).then_some(chunk)
    });
    seccomp::filter_count(chunks.flatten())
}

pub(crate) fn has_unknown_filter() -> bool {
    count() > known_count()
}

/// Whether a new image, which has no copy of the filters, can make any call that the runtime makes.
pub(crate) fn spares_new_image() -> bool {
    const AF_UNIX: usize = 1;
    let is_allowed = |&call: &usize| {
        let first = (call == number::SOCKET).then_some(AF_UNIX);
        allows(call, [first, None, None, None, None, None])
    };
    number::ALL.iter().all(is_allowed) && !has_unknown_filter()
}
