//! The probe through which a function that ends in a jump stays open until its target returns.
//!
//! The stack arguments are of unknown size, so they must stay where they are, which leaves no room
//! for a second return address. The function therefore drops its own and goes to a *stub*, which
//! calls the target, puts that address back and resumes the function.
//!
//! A stub serves one pair of a return address and a place to resume, on all threads and for good.
//! No call owns anything, so exceptions, `longjmp`, `fork` and stacks that are switched or copied
//! need no care, and tail recursion takes no stack.
//!
//! The contract is that of the other probes, except:
//!
//! - `rax` is the address at which the function is to resume.
//! - The zero flag is cleared if `rax` then holds a stub. The return address has then been replaced.

use super::call_slow_path;
use crate::{
    core::writer,
    record::{Kind, TAIL_CALL_STUB_LEN, TailCall},
};
use core::{
    arch::{global_asm, naked_asm},
    mem::offset_of,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::*},
};

const HASH_BITS: u32 = 14;
const HASH_FACTOR: i32 = 0x61c8_8647;
/// How many entries are searched, from the one that the hash names.
const SEARCH_LEN: usize = 32;
const STUB_COUNT: usize = (1 << HASH_BITS) + SEARCH_LEN;
pub(super) const STUBS_LEN: usize = STUB_COUNT * TAIL_CALL_STUB_LEN;
/// How many tail calls may follow each other. More than that are a loop or a recursion.
const MOST_IN_A_ROW: usize = 16;
/// Longer rows, of which an interpreter makes any number, get only a part of the stubs.
const SHORT_ROW: usize = 3;

/// What the stub of the same index does. It is written once, in the order of its fields.
#[repr(C)]
struct Entry {
    /// The return address of the first function in the row.
    caller: AtomicUsize,
    place_in_row: AtomicUsize,
    /// After a tail call that led straight to this one, it is in that call's stub.
    return_address: AtomicUsize,
    resume: AtomicUsize,
}

const _: () = assert!(size_of::<Entry>() == 2 * TAIL_CALL_STUB_LEN && TAIL_CALL_STUB_LEN == 16);

// SAFETY: an entry is only atomic integers.
static ENTRIES: [Entry; STUB_COUNT] = unsafe { core::mem::zeroed() };
static ENTRIES_USED: AtomicUsize = AtomicUsize::new(0);
static HAS_RUN_OUT: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    #[link_name = "rocsys_tail_call"]
    pub(super) safe static STUBS: u8;
}

// A stub leaves the stack pointer alone, and the word below that always points just past its call.
// So one set of unwind rules serves all stubs, and finds the entry from the stub's own operands.
global_asm!(
    ".pushsection .text.rocsys_tail_call, \"ax\"",
    ".globl rocsys_tail_call; .hidden rocsys_tail_call; .type rocsys_tail_call, @function",
    ".p2align 4",
    "rocsys_tail_call:",
    ".cfi_startproc",
    ".cfi_personality 0x1b, {personality}",
    ".cfi_def_cfa_offset 0",
    // The caller's rip is at CFA - 8, unless the word p there points at a stub's `mov`.
    ".cfi_escape 0x10, 16, 47, 0x38, 0x1c, 0x12, 0x06, 0x12, 0x06, 0x08, 24, 0x24",
    ".cfi_escape 0x0e, 0, 0, 0, 0x66, 0xc7, 0x44, 0x24, 0xf0, 0x2e, 0x28, 24, 0",
    // Then it is at (u16 at p + 5) * 32 + q + (u32 at q), where q is p + (u32 at p + 8) + 8.
    ".cfi_escape 0x16, 0x13, 0x12, 0x23, 5, 0x94, 2, 0x35, 0x24, 0x16, 0x12, 0x23, 8, 0x94, 4",
    ".cfi_escape 0x22, 0x23, 8, 0x12, 0x94, 4, 0x22, 0x22, 0x12, 0x13",
    ".set .Lrocsys_index, 0",
    ".rept {count}",
    "call qword ptr [rsp - 32]",
    // mov word ptr [rsp - 16], index; jmp .Lrocsys_resume, which must not be shortened.
    ".byte 0x66, 0xc7, 0x44, 0x24, 0xf0; .short .Lrocsys_index",
    ".byte 0xe9; .long .Lrocsys_resume - . - 4",
    ".set .Lrocsys_index, .Lrocsys_index + 1",
    ".endr",
    ".cfi_endproc",
    ".long {entries} - .",
    ".Lrocsys_resume:",
    ".cfi_startproc",
    ".cfi_def_cfa_offset 0",
    "lea rsp, [rsp - 8]; .cfi_def_cfa_offset 8",
    "mov [rsp - 16], rax",
    "mov [rsp - 24], rdx",
    "movzx eax, word ptr [rsp - 8]",
    "shl eax, 5",
    "lea rdx, [rip + {entries}]",
    "add rax, rdx",
    "mov rdx, [rax + {return_address}]",
    "mov [rsp], rdx",
    "mov rdx, [rax + {resume}]",
    "mov [rsp - 8], rdx",
    "mov rax, [rsp - 16]",
    "mov rdx, [rsp - 24]",
    "jmp qword ptr [rsp - 8]",
    ".cfi_endproc",
    ".size rocsys_tail_call, . - rocsys_tail_call",
    ".popsection",
    count = const STUB_COUNT,
    personality = sym personality,
    entries = sym ENTRIES,
    return_address = const offset_of!(Entry, return_address),
    resume = const offset_of!(Entry, resume),
);

const _: () = assert!(offset_of!(Entry, caller) == 0 && STUB_COUNT <= 1 << 16);

/// Gives the target its true return address back when an exception is about to pass a stub.
///
/// libgcc and LLVM tell frames apart by their stack pointer, which a stub shares with its caller,
/// so they would abort for want of a handler in the stub. libunwind would store the handler's
/// address in the entry. This runs as they search, and they no longer meet the stub as they unwind.
///
/// # Safety
/// `context` must be an unwinder's, all of which are longer than this.
unsafe extern "C" fn personality(_: u32, _: u32, _: u64, _: usize, context: &[usize; 20]) -> u32 {
    const CONTINUE_UNWIND: u32 = 8;
    // The unwinder may be linked into any module, so its functions cannot be called. These are the
    // places of rip and rsp in the contexts of libgcc, LLVM and libunwind.
    let layouts = [(context[19], context[18]), (context[18], context[9]), (context[3], context[2])];
    let found = layouts.into_iter().find_map(|(rip, rsp)| Some((entry_of(rip)?, rip, rsp)));
    if let Some((entry, rip, rsp)) = found {
        // SAFETY: the layout is that of an unwinder which is at a stub, so `rsp` is the stub's.
        let return_address = unsafe { &mut *(rsp.wrapping_sub(8) as *mut usize) };
        if *return_address == rip {
            *return_address = entry.caller.load(Relaxed);
        }
    }
    CONTINUE_UNWIND
}

fn entry_of(address_in_stub: usize) -> Option<&'static Entry> {
    ENTRIES.get(address_in_stub.wrapping_sub((&raw const STUBS).addr()) / TAIL_CALL_STUB_LEN)
}

/// It is assembly because the vector registers hold arguments.
#[unsafe(naked)]
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn rocsys_probe_tail_call_v1() {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rcx, rsi, rdi",
        "push \\register; .cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rsi, [rdx]",
        // Decline at the end of a row.
        "lea rdi, [rip + {stubs}]",
        "mov rcx, rsi",
        "sub rcx, rdi",
        "cmp rcx, {stubs_len}",
        "jae 2f",
        "and ecx, -16",
        "lea rdi, [rip + {entries}]",
        "cmp qword ptr [rdi + rcx * 2 + {place_in_row}], {most_in_a_row}",
        "je 6f",
        "2: lea ecx, [rsi + rax * 2]",
        "imul ecx, ecx, {hash_factor}",
        "shr ecx, 32 - {hash_bits}",
        "shl ecx, 5",
        "lea rdi, [rip + {entries}]",
        "add rdi, rcx",
        "mov ecx, {search_len}",
        "3: cmp rax, [rdi + {resume}]",
        "jne 4f",
        "cmp rsi, [rdi + {return_address}]",
        "jne 4f",
        "and rdx, -2",
        "lea rax, [rip + {entries}]",
        "sub rdi, rax",
        "shr edi, 1",
        "lea rax, [rip + {stubs}]",
        "add rax, rdi",
        // From here on, unwinders take the function to have been called by the stub.
        "lea rcx, [rax + 4]",
        "mov [rdx], rcx",
        "6: .cfi_remember_state",
        ".irp register, rdi, rsi, rcx",
        "pop \\register; .cfi_adjust_cfa_offset -8",
        ".endr",
        "ret; .cfi_restore_state",
        "4: add rdi, 32",
        "dec ecx",
        "jnz 3b",
        // Add an entry and search once more. An odd key says that this has been done.
        "not rdx",
        "test dl, 1",
        "jz 6b",
        "not rdx",
        "push rdx; .cfi_adjust_cfa_offset 8",
        "push rax; .cfi_adjust_cfa_offset 8",
        "push rsi; .cfi_adjust_cfa_offset 8",
        "mov edi, {kind}",
        "mov rsi, rax",
        "call {slow}",
        "pop rsi; .cfi_adjust_cfa_offset -8",
        "pop rax; .cfi_adjust_cfa_offset -8",
        "pop rdx; .cfi_adjust_cfa_offset -8",
        "inc rdx",
        "jmp 2b",
        ".cfi_endproc",
        stubs = sym STUBS,
        stubs_len = const STUBS_LEN,
        entries = sym ENTRIES,
        place_in_row = const offset_of!(Entry, place_in_row),
        return_address = const offset_of!(Entry, return_address),
        resume = const offset_of!(Entry, resume),
        most_in_a_row = const MOST_IN_A_ROW,
        hash_factor = const HASH_FACTOR,
        hash_bits = const HASH_BITS,
        search_len = const SEARCH_LEN,
        kind = const Kind::TailCall as u8,
        slow = sym call_slow_path,
    )
}

/// The probe's slow path. Threads that race here may each add the same pair, which does no harm.
pub(super) fn add_stub(return_address: usize, resume: usize) {
    let stubs = (&raw const STUBS).addr();
    let (caller, place_in_row) = entry_of(return_address).map_or((return_address, 1), |it| {
        (it.caller.load(Relaxed), it.place_in_row.load(Relaxed) + 1)
    });
    // The first function of a hand-made stack may have no return address, and never returns.
    if caller == 0 {
        return;
    }
    let hash = (return_address.wrapping_add(resume << 1) as i32).wrapping_mul(HASH_FACTOR) as u32;
    let first = (hash >> (32 - HASH_BITS)) as usize;
    let has_room = place_in_row <= SHORT_ROW || ENTRIES_USED.load(Relaxed) < STUB_COUNT / 2;
    let candidates = ENTRIES.iter().enumerate().skip(first).take(SEARCH_LEN);
    let mut free = candidates.filter(|(_, it)| has_room && it.caller.load(Relaxed) == 0);
    let Some((index, entry)) =
        free.find(|(_, it)| it.caller.compare_exchange(0, caller, Relaxed, Relaxed).is_ok())
    else {
        if !HAS_RUN_OUT.swap(true, Relaxed) {
            writer::report_loss(
                b"some functions that end in a jump lack the time of its target, since such jumps \
                  were reached from too many places; probe fewer functions",
            );
        }
        return;
    };
    ENTRIES_USED.fetch_add(1, Relaxed);
    let stub = (stubs + index * TAIL_CALL_STUB_LEN) as u64;
    writer::emit(TailCall { stub, return_address: caller as u64 }, &[]);
    entry.place_in_row.store(place_in_row, Relaxed);
    entry.return_address.store(return_address, Relaxed);
    entry.resume.store(resume, Release);
}
