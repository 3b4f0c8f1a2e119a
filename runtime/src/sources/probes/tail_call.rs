//! The probe through which a function that ends in a jump stays open until its target returns.
//!
//! The function has made room below its return address, and wants to call its target from there.
//! That takes a copy of the stack arguments, and it takes stack, which a jump does not: so only so
//! many such calls may be open on a thread. The contract is that of the other probes, except:
//!
//! - `rax` is the size of the room, or 0 once the call has returned.
//! - The zero flag is cleared if the room has been filled and the call may be made.

use super::{Probes, ProbesThread};
use crate::core::{
    session::{SESSION, Session},
    source::Listed,
    sys::number,
    thread::Thread,
};
use core::{arch::naked_asm, cell::Cell, mem::offset_of};

/// Where a thread's [`OpenTailCalls`] lie.
const STATE_OFFSET: usize = Probes::STATE_OFFSET + offset_of!(ProbesThread, tail_calls);
const MOST_OPEN: usize = 64;
/// No further call is made where the open ones would take this much, were they of its size.
const MOST_BYTES: usize = 16 << 10;
/// How many may follow each other at once. More than that are a loop or a recursion.
const MOST_IN_A_ROW: u32 = 16;
/// An open call that lies further up than this is taken to be on another stack.
const REACH: u32 = 1 << 20;

/// The calls that stand for jumps, outermost first. Starts as zeros.
#[repr(C)]
pub(super) struct OpenTailCalls {
    count: Cell<u32>,
    /// Four times the frame key, whose five free bits count the calls that led straight to this.
    entries: [Cell<u32>; MOST_OPEN],
}

/// It is assembly because the vector registers hold arguments.
#[unsafe(naked)]
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn rocsys_probe_tail_call_v1() {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rcx, rsi, rdi, r8, r10, r11",
        "push \\register; .cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rcx, [rip + rocsys_thread@GOTTPOFF]",
        "lea r8d, [rdx * 4]",
        "and r8d, -32",
        // Forget the calls that are not above this frame: they have returned or been unwound.
        "mov esi, fs:[rcx + {count}]",
        "inc esi",
        "2: xor edi, edi",
        "dec esi",
        "jz 3f",
        "mov edi, fs:[rcx + rsi * 4 + {entries} - 4]",
        "sub edi, r8d",
        "lea r10d, [rdi - 32]",
        "cmp r10d, 4 * {reach}",
        "jae 2b",
        "3: mov fs:[rcx + {count}], esi",
        "test eax, eax",
        "jz 9f",
        // If the last one lies one room and one return address above, it led straight here.
        "lea r10d, [rax * 4 + 32]",
        "sub edi, r10d",
        "cmp edi, 32",
        "jae 4f",
        "inc edi",
        "cmp edi, {most_in_a_row}",
        "jae 8f",
        "or r8d, edi",
        "4: cmp esi, {most_open}",
        "jae 8f",
        "mov edi, esi",
        "imul edi, eax",
        "cmp edi, {most_bytes}",
        "jae 8f",
        "mov fs:[rcx + rsi * 4 + {entries}], r8d",
        "inc esi",
        "mov fs:[rcx + {count}], esi",
        // Copy a page at a time, since the stack may end before that many bytes do.
        "lea rsi, [rdx + 8]",
        "mov r8, rdx",
        "mov rdi, rdx",
        "sub rdi, rax",
        "5: test esi, 4095",
        "jnz 6f",
        // A thread that has stopped recording may be in a sandbox that forbids the system call.
        "mov rcx, [rip + rocsys_thread@GOTTPOFF]",
        "mov eax, [rip + {session} + {gate}]",
        "cmp eax, fs:[rcx + {running_gate}]",
        "jne 8f",
        // The kernel reads the set of signals before it refuses the unknown operation.
        "push rdi; .cfi_adjust_cfa_offset 8",
        "mov edi, -1",
        "xor edx, edx",
        "mov r10d, 8",
        "mov eax, {sigprocmask}",
        "syscall",
        "pop rdi; .cfi_adjust_cfa_offset -8",
        "cmp eax, -{bad_address}",
        "je 7f",
        "6: mov ecx, esi",
        "or ecx, -4096",
        "neg ecx",
        "mov rax, r8",
        "sub rax, rdi",
        "cmp rcx, rax",
        "cmova rcx, rax",
        "rep movsb",
        "cmp rdi, r8",
        "jb 5b",
        "7: test r8, r8",
        "jmp 9f",
        "8: xor eax, eax",
        "9:",
        ".irp register, r11, r10, r8, rdi, rsi, rcx",
        "pop \\register; .cfi_adjust_cfa_offset -8",
        ".endr",
        "ret",
        ".cfi_endproc",
        count = const STATE_OFFSET + offset_of!(OpenTailCalls, count),
        entries = const STATE_OFFSET + offset_of!(OpenTailCalls, entries),
        session = sym SESSION,
        gate = const offset_of!(Session, gate),
        running_gate = const offset_of!(Thread, running_gate),
        reach = const REACH,
        most_in_a_row = const MOST_IN_A_ROW,
        most_open = const MOST_OPEN,
        most_bytes = const MOST_BYTES,
        sigprocmask = const number::SIGPROCMASK,
        bad_address = const 14,
    )
}
