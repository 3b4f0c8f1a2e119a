//! The probes that rewritten code calls. Their contract is stored in users' binaries, and so
//! cannot change:
//!
//! - `rax` points to a [`Site`]; for resync it is the depth of the innermost loop still open.
//! - `rdx` is the frame key: the stack pointer at the function's entry.
//! - They may change `rax`, `rdx` and the status flags, and nothing else.
//! - The stack need not be aligned, and the caller has stepped over any red zone.
//!
//! A throttled site writes no records. It is counted in its thread's slot, and timed by the
//! collector's tick, which is as cheap to read as any variable. Most runs see no tick and add
//! nothing, and a few add a whole one, so that the sum comes out right.

mod tail_call;

use crate::{
    core::{
        session::{self, NEXT_SITE, SESSION, Session},
        source::{Listed, Source, StartsAsZeros},
        switch::SWITCH,
        sys,
        thread::Thread,
        writer::{self, Draft, PREFETCH_DISTANCE, Writer},
    },
    record::{self, HEAD_LEN, KEY_BITS, Kind, MAX_SITES},
    shared::{LEAVING_ALL, SITE_COUNTERS, SITE_COUNTERS_AT, SiteCounter, Switch},
};
use core::{
    arch::{naked_asm, x86_64::__cpuid},
    cell::Cell,
    mem::offset_of,
    ptr, slice,
    sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, Ordering::*},
};
use tail_call::{STUBS, STUBS_LEN};

pub(super) struct Probes;

#[repr(C)]
pub(crate) struct ProbesThread {
    /// The outermost function entered during this pause. It and its callees need no exit.
    paused_frame: Cell<usize>,
}

// SAFETY: every field is an integer, or holds only integers.
unsafe impl StartsAsZeros for ProbesThread {}

impl Source for Probes {
    type ThreadState = ProbesThread;

    /// Closes all open frames. The functions that called `exit` never return, but have finished.
    fn at_exit() {
        if has_frames() {
            let (argument, stack) = (LEAVING_ALL.into(), sys::stack_pointer());
            writer::write(Draft { kind: Kind::Resync, argument, stack, words: &[], texts: &[] });
        }
    }

    fn thread_is_recording() {
        Thread::current().state::<Self>().paused_frame.set(0);
    }

    /// Tells the collector, so that it does not take a switch of stacks for a return or a `longjmp`.
    fn stack_created(start: u64, len: u64, is_for_signals: bool) {
        if has_frames() {
            writer::emit(record::Stack { start, len, is_for_signals: is_for_signals.into() }, &[]);
        }
    }
}

/// Whether any probe has run in a process that is recorded.
fn has_frames() -> bool {
    NEXT_SITE.load(Relaxed) > 1 && session::current().is_some()
}

/// A probed function or loop, in the rewritten module's data.
#[repr(C)]
struct Site {
    /// Its top byte is the number of a throttled site's counter, from 1 up.
    id: AtomicU32,
    /// Tested by the rewritten code before it calls.
    is_off: AtomicU8,
    is_loop: u8,
    name_len: u16,
    name_offset: i32,
    loop_depth: u32,
}

const _: () = assert!(size_of::<Site>() == 16 && size_of::<SiteCounter>() == 24);

const COUNTER_SHIFT: u32 = MAX_SITES.ilog2();
const NO_FRAME: u32 = SiteCounter::NO_FRAME;
/// Keeps the low half of a frame key apart from that value and from 0.
const FRAME_BIT: u32 = 2;

/// Counters are never given out again, since sites of earlier sessions may still name theirs.
static COUNTERS_USED: AtomicU32 = AtomicU32::new(0);
/// The loop depth of each counter's site.
static COUNTER_DEPTHS: [AtomicU32; SITE_COUNTERS] = [const { AtomicU32::new(0) }; _];
/// The session's tick. It is set before any counter is in use.
static TICK: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::null_mut());

macro_rules! probe {
    ($(#[$export:meta])? $name:ident, $kind:expr, $(first: [$($first:literal),*],)?
        site: [$($site:literal),*], paused: [$($paused:literal),*]
        $(, if $test:literal: [$($throttled:literal),*])?) => {
        #[unsafe(naked)]
        $(#[$export])?
        unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                $($($first,)*)?
                $($test, "jne 7f",)?
                "push rcx; .cfi_adjust_cfa_offset 8",
                "push rsi; .cfi_adjust_cfa_offset 8",
                "push rdi; .cfi_adjust_cfa_offset 8",
                "mov rcx, [rip + rocsys_thread@GOTTPOFF]",
                "mov esi, [rip + {session} + {gate}]",
                "or esi, [rip + {switch} + {gate_bit}]",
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
                $(
                    "7: .cfi_def_cfa_offset 8",
                    "push rcx; .cfi_adjust_cfa_offset 8",
                    "push rsi; .cfi_adjust_cfa_offset 8",
                    "mov rcx, [rip + rocsys_thread@GOTTPOFF]",
                    "mov esi, [rip + {session} + {gate}]",
                    "or esi, [rip + {switch} + {gate_bit}]",
                    "cmp esi, fs:[rcx + {running_gate}]",
                    "jne 8f",
                    "mov rcx, fs:[rcx + {control}]",
                    "test rcx, rcx",
                    "jz 9f",
                    "movzx esi, byte ptr [rax + 3]",
                    "lea esi, [rsi + rsi * 2]",
                    "lea rcx, [rcx + rsi * 8 + {counters} - 24]",
                    $($throttled,)*
                    "2: .cfi_remember_state",
                    "pop rsi; .cfi_adjust_cfa_offset -8",
                    "pop rcx; .cfi_adjust_cfa_offset -8",
                    "ret; .cfi_restore_state",
                    "8: push rdi; .cfi_adjust_cfa_offset 8",
                    "jmp 4b; .cfi_adjust_cfa_offset -8",
                    "9: push rdi; .cfi_adjust_cfa_offset 8",
                    "jmp 6b",
                )?
                ".cfi_endproc",
                "/* {first_site} {paused_frame} {is_loop} {counters} {tick} {frame} {began} */",
                "/* {runs} {frame_bit} {no_frame} {counters_used} {stubs} {stubs_len} {by_jump} */",
                counters_used = sym COUNTERS_USED,
                stubs = sym STUBS,
                stubs_len = const STUBS_LEN,
                by_jump = sym enter_by_jump,
                tick = sym TICK,
                counters = const SITE_COUNTERS_AT,
                frame = const offset_of!(SiteCounter, frame),
                began = const offset_of!(SiteCounter, began),
                runs = const offset_of!(SiteCounter, runs),
                frame_bit = const FRAME_BIT,
                no_frame = const NO_FRAME,
                session = sym SESSION,
                switch = sym SWITCH,
                gate_bit = const offset_of!(Switch, gate_bit),
                slow = sym call_slow_path,
                kind = const $kind as u8,
                len = const HEAD_LEN,
                prefetch = const PREFETCH_DISTANCE,
                key_bits = const KEY_BITS,
                gate = const offset_of!(Session, gate),
                first_site = const offset_of!(Session, first_site),
                running_gate = const offset_of!(Thread, running_gate),
                paused_gate = const offset_of!(Thread, paused_gate),
                paused_frame = const Probes::STATE_OFFSET + offset_of!(ProbesThread, paused_frame),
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

probe!(#[cfg_attr(not(test), unsafe(no_mangle))] rocsys_probe_enter_v1, Kind::Enter,
// A function that is to return to a stub has been jumped to.
first: [
    "cmp byte ptr [rax + {is_loop}], 0", "jne 22f",
    "push rcx; .cfi_adjust_cfa_offset 8",
    "lea rcx, [rip + {stubs}]", "neg rcx", "add rcx, [rdx]", "cmp rcx, {stubs_len}",
    "pop rcx; .cfi_adjust_cfa_offset -8",
    "jb {by_jump}", "22:"
],
site: ["mov esi, [rax]", "cmp esi, [rip + {session} + {first_site}]", "jb 6f"],
paused: [
    "cmp rdx, fs:[rcx + {paused_frame}]", "jbe 3b",
    "cmp byte ptr [rax + {is_loop}], 0", "jne 3b",
    "mov fs:[rcx + {paused_frame}], rdx", "jmp 3b"
],
if "cmp byte ptr [rax + 3], 0": [
    "or rdx, {frame_bit}", "mov esi, [rcx + {frame}]", "cmp esi, {no_frame}", "je 23f",
    "cmp edx, esi", "jb 24f", "jmp 9f",
    "23: mov [rcx + {frame}], edx",
    "mov rax, [rip + {tick}]", "mov eax, [rax]", "mov [rcx + {began}], eax",
    "24: inc qword ptr [rcx + {runs}]"
]);

// In a pause it leaves `paused_frame` alone, as the function that jumped may still need its exit.
probe!(enter_by_jump, Kind::EnterByJump,
site: ["mov esi, [rax]", "cmp esi, [rip + {session} + {first_site}]", "jb 6f"],
paused: ["jmp 3b"],
if "cmp byte ptr [rax + 3], 0": [
    "or rdx, {frame_bit}", "mov esi, [rcx + {frame}]", "cmp esi, {no_frame}", "je 23f",
    "cmp edx, esi", "jbe 24f", "jmp 9f",
    "23: mov [rcx + {frame}], edx",
    "mov rax, [rip + {tick}]", "mov eax, [rax]", "mov [rcx + {began}], eax",
    "24: inc qword ptr [rcx + {runs}]"
]);

probe!(#[cfg_attr(not(test), unsafe(no_mangle))] rocsys_probe_exit_v1, Kind::Exit,
site: ["mov esi, [rax]", "cmp esi, [rip + {session} + {first_site}]", "jb 6f"],
paused: ["cmp rdx, fs:[rcx + {paused_frame}]", "jbe 3b"],
if "cmp byte ptr [rax + 3], 0": [
    "or edx, {frame_bit}", "cmp edx, [rcx + {frame}]", "jne 2f",
    // The slow path adds the time of the few runs that have seen a tick.
    "mov rsi, [rip + {tick}]", "mov esi, [rsi]", "cmp esi, [rcx + {began}]", "jne 9f",
    "mov dword ptr [rcx + {frame}], {no_frame}"
]);

probe!(#[cfg_attr(not(test), unsafe(no_mangle))] rocsys_probe_resync_v1, Kind::Resync,
    site: ["cmp dword ptr [rip + {counters_used}], 0", "jne 6f", "movzx esi, al"],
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
    if kind == Kind::TailCall {
        // SAFETY: a function's key is the place of its return address.
        return tail_call::add_stub(unsafe { *(stack as *const usize) }, site.addr());
    }
    let thread = Thread::current();
    let is_recording = thread.is_recording();
    let record = |argument| writer::write(Draft { kind, argument, stack, words: &[], texts: &[] });
    if kind == Kind::Resync {
        let depth = u32::from(site.addr() as u8);
        record(depth);
        return end_skipped_runs(thread, stack as u32 | FRAME_BIT, depth);
    }
    // SAFETY: rewritten code passes the address of a `Site` to each probe that gets this far.
    let site = unsafe { &*site };
    let Some(session) = session::current() else {
        site.is_off.store(1, SeqCst);
        // An attach may have begun, and turned all sites on, since the question was asked.
        if session::current().is_some() {
            site.is_off.store(0, Relaxed);
        }
        return;
    };
    if kind != Kind::Exit && !is_recording {
        if kind == Kind::Enter && site.is_loop == 0 {
            thread.state::<Probes>().paused_frame.update(|frame| frame.max(stack));
        }
        return;
    }
    let Some(id) = site.id_in(session) else {
        session.header().dropped.fetch_add((!session::has_ended()).into(), Relaxed);
        return;
    };
    let header = session.header();
    let mut counter = site.id.load(Relaxed) >> COUNTER_SHIFT;
    if counter == 0 {
        let is_due =
            header.throttle_request(id).load(Relaxed) == id && header.tick.load(Relaxed) != 0;
        if kind == Kind::Exit || !is_due {
            record(id);
        }
        if !is_due {
            return;
        }
        counter = site.throttle(id);
    }
    TICK.store(ptr::from_ref(&header.tick).cast_mut(), Release);
    if let Some(counter) = counter_in_slot(thread, id, counter) {
        count(counter, kind, stack as u32 | FRAME_BIT, header.tick.load(Relaxed));
    }
}

/// `None` until the thread has got its slot, with its first record.
fn counters(thread: &Thread) -> Option<&'static [SiteCounter; SITE_COUNTERS]> {
    let page = ptr::from_ref(thread.writers[0].control.get()?).cast::<u8>();
    // SAFETY: the counters end the page that the control block starts, and are only atomics.
    Some(unsafe { &*page.add(SITE_COUNTERS_AT).cast() })
}

/// The thread's counter of that number, ready for the probes' own use.
fn counter_in_slot(thread: &Thread, id: u32, number: u32) -> Option<&'static SiteCounter> {
    let find = || counters(thread)?.get((number as usize).checked_sub(1)?);
    if number != 0 && find().is_none() {
        writer::emit(record::Throttled { site: id, counter: number }, &[]);
    }
    find().inspect(|counter| _ = counter.frame.fetch_max(NO_FRAME, Relaxed))
}

/// Counts and times a run of a throttled site. Of a recursion, the outermost run is timed.
fn count(counter: &SiteCounter, kind: Kind, frame: u32, tick: u32) {
    let open = counter.frame.load(Relaxed);
    if kind != Kind::Exit {
        counter.runs.fetch_add(1, Relaxed);
        if frame > open || frame == open && kind == Kind::Enter {
            counter.doubt_run(tick);
            counter.frame.store(frame, Relaxed);
            counter.began.store(tick, Relaxed);
        }
    } else if frame == open {
        counter.end_run(tick);
    }
}

/// Ends the runs of throttled sites that an exception or `longjmp` has left.
fn end_skipped_runs(thread: &Thread, frame: u32, loop_depth: u32) {
    /// A run that lies further down than this is taken to be on another stack.
    const REACH: u32 = 16 << 20;
    let Some((session, counters)) = session::current().zip(counters(thread)) else { return };
    let used = counters.iter().zip(&COUNTER_DEPTHS).take(COUNTERS_USED.load(Relaxed) as usize);
    for (counter, depth) in used.filter(|it| it.0.frame.load(Relaxed) > NO_FRAME) {
        let below = frame.wrapping_sub(counter.frame.load(Relaxed));
        if below < REACH && (below > 0 || depth.load(Relaxed) > loop_depth) {
            counter.end_run(session.header().tick.load(Relaxed));
        }
    }
}

impl Site {
    /// The site's id, which is first named to the collector if need be.
    fn id_in(&self, session: &Session) -> Option<u32> {
        let known = self.id.load(Acquire);
        if known % MAX_SITES >= session.first_site.load(Relaxed) {
            return Some(known % MAX_SITES);
        }
        let next = |id| (id < MAX_SITES).then_some(id + 1);
        let id = NEXT_SITE.fetch_update(Relaxed, Relaxed, next).ok()?;
        // SAFETY: the name lies in the same module, which is running.
        let name = unsafe {
            let start = (&raw const *self).cast::<u8>().wrapping_offset(self.name_offset as isize);
            slice::from_raw_parts(start, self.name_len.into())
        };
        writer::emit(record::DefineSite { site: id, loop_depth: self.loop_depth }, name).then(
            || {
                self.id
                    .compare_exchange(known, id, Release, Acquire)
                    .map_or_else(|won| won % MAX_SITES, |_| id)
            },
        )
    }

    /// Stops its records, and gives the number of its counter. With none left, it is turned off.
    fn throttle(&self, id: u32) -> u32 {
        let next = |used| (used < SITE_COUNTERS as u32).then_some(used + 1);
        let number = COUNTERS_USED.fetch_update(Relaxed, Relaxed, next).map_or(0, |used| used + 1);
        if let Some(depth) = COUNTER_DEPTHS.get((number as usize).wrapping_sub(1)) {
            depth.store(self.loop_depth, Relaxed);
        }
        if writer::emit(record::Throttled { site: id, counter: number }, &[]) {
            _ = self.id.compare_exchange(id, id | number << COUNTER_SHIFT, Release, Relaxed);
            self.is_off.store((self.id.load(Relaxed) == id).into(), Relaxed);
        }
        self.id.load(Relaxed) >> COUNTER_SHIFT
    }
}
