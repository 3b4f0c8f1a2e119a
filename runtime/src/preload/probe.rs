//! The probes that rewritten code calls. Their contract is stored in users' binaries, and so
//! cannot change:
//!
//! - `rax` points to a [`Site`]; for resync it is the depth of the innermost loop still open.
//! - `rdx` is the frame key: the stack pointer at the function's entry.
//! - They may change `rax`, `rdx` and the status flags, and nothing else.
//! - The stack need not be aligned, and the caller has stepped over any red zone.

use super::{
    session::{self, NEXT_SITE, SESSION, Session},
    thread::Thread,
    writer::{self, Draft, PREFETCH_DISTANCE, Writer},
};
use crate::record::{HEAD_LEN, KEY_BITS, Kind, MAX_SITES};
use core::{
    arch::{naked_asm, x86_64::__cpuid},
    mem::offset_of,
    slice,
    sync::atomic::{AtomicU8, AtomicU32, Ordering::*},
};

/// A probed function or loop, in the rewritten module's data.
#[repr(C)]
struct Site {
    id: AtomicU32,
    /// Tested by the rewritten code before it calls.
    is_off: AtomicU8,
    is_loop: u8,
    name_len: u16,
    name_offset: i32,
    loop_depth: u32,
}

const _: () = assert!(size_of::<Site>() == 16);

macro_rules! probe {
    ($name:ident, $kind:expr, site: [$($site:literal),*], paused: [$($paused:literal),*]) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "push rcx; .cfi_adjust_cfa_offset 8",
                "push rsi; .cfi_adjust_cfa_offset 8",
                "push rdi; .cfi_adjust_cfa_offset 8",
                "mov rcx, [rip + rocsys_thread@GOTTPOFF]",
                "mov esi, [rip + {session} + {gate}]",
                "cmp esi, fs:[rcx + {running_gate}]",
                "jne 4f",
                $($site,)*
                "cmp qword ptr fs:[rcx + {busy}], 0",
                "jne 6f",
                "mov fs:[rcx + {busy}], rsp",
                "mov rdi, fs:[rcx + {head}]",
                "cmp rdi, fs:[rcx + {limit}]",
                "jae 5f",
                "shl rdx, 61 - {key_bits}",
                "shr rdx, 64 - {key_bits}",
                "shl rsi, {key_bits}",
                "or rsi, rdx",
                "rdtsc",
                "shl rdx, 40",
                "shl rax, 8",
                "lea rax, [rax + rdx + {kind}]",
                "mov rdx, fs:[rcx + {mask}]",
                "and rdx, rdi",
                "add rdx, fs:[rcx + {ring}]",
                "prefetchw [rdx + {prefetch}]",
                "mov [rdx], rax",
                "mov [rdx + 8], rsi",
                "add rdi, {len}",
                "mov fs:[rcx + {head}], rdi",
                "mov rdx, fs:[rcx + {control}]",
                "mov [rdx], rdi",
                "mov qword ptr fs:[rcx + {busy}], 0",
                "3: .cfi_remember_state",
                "pop rdi; .cfi_adjust_cfa_offset -8",
                "pop rsi; .cfi_adjust_cfa_offset -8",
                "pop rcx; .cfi_adjust_cfa_offset -8",
                "ret; .cfi_restore_state",
                "4: cmp esi, fs:[rcx + {paused_gate}]",
                "jne 6f",
                $($paused,)*
                "jmp 6f",
                "5: mov qword ptr fs:[rcx + {busy}], 0",
                "6: mov edi, {kind}",
                "mov rsi, rax",
                "call {slow}",
                "jmp 3b",
                ".cfi_endproc",
                "/* {first_site} {paused_frame} {is_loop} */",
                session = sym SESSION,
                slow = sym call_slow_path,
                kind = const $kind as u8,
                len = const HEAD_LEN,
                prefetch = const PREFETCH_DISTANCE,
                key_bits = const KEY_BITS,
                gate = const offset_of!(Session, gate),
                first_site = const offset_of!(Session, first_site),
                running_gate = const offset_of!(Thread, running_gate),
                paused_gate = const offset_of!(Thread, paused_gate),
                paused_frame = const offset_of!(Thread, paused_frame),
                is_loop = const offset_of!(Site, is_loop),
                busy = const offset_of!(Thread, writers) + offset_of!(Writer, busy),
                head = const offset_of!(Thread, writers) + offset_of!(Writer, head),
                limit = const offset_of!(Thread, writers) + offset_of!(Writer, limit),
                mask = const offset_of!(Thread, writers) + offset_of!(Writer, mask),
                ring = const offset_of!(Thread, writers) + offset_of!(Writer, ring),
                control = const offset_of!(Thread, writers) + offset_of!(Writer, control),
            )
        }
    };
}

probe!(rocsys_probe_enter_v1, Kind::Enter,
site: ["mov esi, [rax]", "cmp esi, [rip + {session} + {first_site}]", "jb 6f"],
paused: [
    "cmp rdx, fs:[rcx + {paused_frame}]", "jbe 3b",
    "cmp byte ptr [rax + {is_loop}], 0", "jne 3b",
    "mov fs:[rcx + {paused_frame}], rdx", "jmp 3b"
]);

probe!(rocsys_probe_exit_v1, Kind::Exit,
    site: ["mov esi, [rax]", "cmp esi, [rip + {session} + {first_site}]", "jb 6f"],
    paused: ["cmp rdx, fs:[rcx + {paused_frame}]", "jbe 3b"]);

probe!(rocsys_probe_resync_v1, Kind::Resync,
    site: ["movzx esi, al"],
    paused: ["cmp rdx, fs:[rcx + {paused_frame}]", "jbe 3b"]);

/// 0 until it is known, then 1 for `fxsave` or 2 for `xsave`.
static SAVE_METHOD: AtomicU8 = AtomicU8::new(0);

/// Integer code only, as it runs before the vector registers are saved.
extern "C" fn choose_save_method() {
    const OSXSAVE: u32 = 1 << 27;
    SAVE_METHOD.store(if __cpuid(1).ecx & OSXSAVE != 0 { 2 } else { 1 }, Relaxed);
}

/// Calls `slow_path` with every register saved that the probes have not, vectors included.
#[unsafe(naked)]
unsafe extern "C" fn call_slow_path() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp; .cfi_adjust_cfa_offset 8; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "push r8; push r9; push r10; push r11",
        "push rdi; push rsi; push rdx",
        // Enough for the x87, SSE, AVX and AVX-512 state, which is all that libc touches.
        "sub rsp, 2688",
        "and rsp, -64",
        "cmp byte ptr [rip + {method}], 0",
        "jne 2f",
        "call {choose}",
        "2: cmp byte ptr [rip + {method}], 2",
        "je 3f",
        "fxsave64 [rsp]",
        "jmp 4f",
        "3: xor edx, edx",
        ".irp at, 512, 520, 528, 536, 544, 552, 560, 568",
        "mov [rsp + \\at], rdx",
        ".endr",
        "mov eax, 0xe7",
        "xsave64 [rsp]",
        "4: mov rdi, [rbp - 40]",
        "mov rsi, [rbp - 48]",
        "mov rdx, [rbp - 56]",
        "call {slow_path}",
        "cmp byte ptr [rip + {method}], 2",
        "je 5f",
        "fxrstor64 [rsp]",
        "jmp 6f",
        "5: xor edx, edx",
        "mov eax, 0xe7",
        "xrstor64 [rsp]",
        "6: lea rsp, [rbp - 32]",
        "pop r11; pop r10; pop r9; pop r8",
        "pop rbp; .cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        method = sym SAVE_METHOD,
        choose = sym choose_save_method,
        slow_path = sym slow_path,
    )
}

unsafe extern "C" fn slow_path(kind: Kind, site: *const Site, stack: usize) {
    let thread = Thread::current();
    let is_recording = thread.is_recording();
    let record = |argument| writer::write(Draft { kind, argument, stack, words: &[], text: &[] });
    if kind == Kind::Resync {
        record(u32::from(site.addr() as u8));
        return;
    }
    // SAFETY: by the contract above.
    let site = unsafe { &*site };
    let Some(session) = session::current() else {
        site.is_off.store(1, SeqCst);
        // An attach may have begun, and turned all sites on, since the question was asked.
        if session::current().is_some() {
            site.is_off.store(0, Relaxed);
        }
        return;
    };
    if kind == Kind::Enter && !is_recording {
        if site.is_loop == 0 {
            thread.paused_frame.update(|frame| frame.max(stack));
        }
        return;
    }
    let Some(id) = site.id_in(session) else {
        session.header().dropped.fetch_add((!session::has_ended()).into(), Relaxed);
        return;
    };
    let is_throttled = session.header().throttle_request(id).load(Relaxed) == id;
    if kind == Kind::Exit || !is_throttled {
        record(id);
    }
    if is_throttled && writer::emit(Kind::Throttled, [id.into()], &[]) {
        site.is_off.store(1, Relaxed);
    }
}

impl Site {
    /// The site's id, which is first named to the collector if need be.
    fn id_in(&self, session: &Session) -> Option<u32> {
        let known = self.id.load(Acquire);
        if known >= session.first_site.load(Relaxed) {
            return Some(known);
        }
        let next = |id| (id < MAX_SITES).then_some(id + 1);
        let id = NEXT_SITE.fetch_update(Relaxed, Relaxed, next).ok()?;
        // SAFETY: the name lies in the same module, which is running.
        let name = unsafe {
            let start = (&raw const *self).cast::<u8>().wrapping_offset(self.name_offset as isize);
            slice::from_raw_parts(start, self.name_len.into())
        };
        writer::emit(Kind::DefineSite, [id.into(), self.loop_depth.into()], name).then(|| {
            self.id.compare_exchange(known, id, Release, Acquire).map_or_else(|won| won, |_| id)
        })
    }
}
