//! This library as a throwaway program, which measures the [`Layout`] of one HIP.
//!
//! The collector starts it through the traced program's own loader. Its arguments are the
//! libraries to load, HIP last, and it answers on descriptor 0. It never opens a GPU.
//!
//! It writes far past the end of HIP's block, over the frames of its callers. So no hook here ever
//! returns: each goes on to the next step, deeper in the stack, and all state is static.
//! Its system calls are not in the runtime's table, since no traced program makes them.

use super::register_function;
use crate::{
    core::{library::Library, sys},
    hip_calls::{self, CALLS, PER_THREAD_SUFFIX},
    hip_layout::{self, CallLayout, Layout},
};
use core::{
    arch::naked_asm,
    cell::Cell,
    ffi::{CStr, c_char, c_void},
    mem, slice,
};

/// How far into the block a hook is looked for. HIP 6 and 7 have theirs at 192 and 193.
const WORDS: usize = 1024;
/// The words before this hold the correlation id and the phase.
const FIRST_WORD: usize = 2;
const STUB_LEN: usize = 5;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
enum Step {
    NotRunning,
    Enter,
    Exit,
    Arguments,
}

struct Measurement {
    step: Cell<Step>,
    hip: Cell<Library>,
    block: Cell<*mut usize>,
    /// How many functions have been tried: each of [`CALLS`], and then its per-thread form.
    tried: Cell<usize>,
    /// From where the plain form of the current call entered the hook, or 0.
    plain_site: Cell<usize>,
    layout: Cell<Layout>,
}

// SAFETY: it is written only in the measuring process, and there only by the first thread.
unsafe impl Sync for Measurement {}

// SAFETY: zero is valid for every field, and is `Step::NotRunning`.
static STATE: Measurement = unsafe { mem::zeroed() };

#[cfg(not(test))]
core::arch::global_asm!(
    ".pushsection .text.rocsys_measure_layout,\"ax\",@progbits",
    ".globl rocsys_measure_hip, rocsys_hook_stubs",
    ".hidden rocsys_measure_hip, rocsys_hook_stubs",
    // The entry point leaves room above all frames for the writes that go too far.
    "rocsys_measure_hip: mov rdi, rsp; sub rsp, {room}; and rsp, -16; call {start}",
    // The return address of each stub tells which one HIP called.
    "rocsys_hook_stubs: .rept {words}; call 2f; .endr",
    "2: pop rdx; jmp {landed}",
    ".popsection",
    room = const 8 * WORDS,
    words = const WORDS,
    start = sym start,
    landed = sym landed,
);

unsafe extern "C" {
    safe fn rocsys_hook_stubs();
}

fn stub(word: usize) -> usize {
    rocsys_hook_stubs as *const () as usize + STUB_LEN * word
}

pub(super) fn is_running() -> bool {
    STATE.step.get() != Step::NotRunning
}

/// # Safety
/// `stack` must be the one with which a process starts: a count, and that many strings.
unsafe extern "C" fn start(stack: *const usize) -> ! {
    const ALARM: usize = 37;
    const SIGACTION: usize = 13;
    const SIGSEGV: usize = 11;
    const NO_DEFER_WITH_RESTORER: usize = 0x4400_0000;
    STATE.step.set(Step::Enter);
    let handler = on_fault as *const () as usize;
    let action = [handler, NO_DEFER_WITH_RESTORER, handler, 0];
    // SAFETY: the array has the layout of the kernel's `sigaction`, and the stack is as required.
    let arguments = unsafe {
        sys::call(ALARM, [hip_layout::TIME_LIMIT_SECONDS as usize]);
        sys::call(SIGACTION, [SIGSEGV, action.as_ptr() as usize, 0, 8]);
        slice::from_raw_parts(stack.add(1).cast::<*const c_char>(), *stack)
    };
    let mut last = None;
    for &path in arguments.iter().skip(1) {
        // SAFETY: each argument is a string.
        last = Library::load(unsafe { CStr::from_ptr(path) });
    }
    let Some((hip, register)) = last.zip(last.and_then(register_function)) else { exit(1) };
    STATE.hip.set(hip);
    register(callback as *const c_void);
    find_hook()
}

fn exit(status: usize) -> ! {
    const EXIT_GROUP: usize = 231;
    loop {
        // SAFETY: the call takes no pointer.
        unsafe { sys::call(EXIT_GROUP, [status]) };
    }
}

/// A call may follow a marked argument before it reports itself. It then gets no arguments.
extern "C" fn on_fault() -> ! {
    if STATE.step.get() == Step::Arguments { try_calls() } else { exit(1) }
}

fn find_hook() -> ! {
    // SAFETY: that is its type in every HIP. It has no arguments to write over the stubs.
    let call = unsafe { STATE.hip.get().function::<extern "C" fn() -> i32>(c"hipGetLastError") };
    // The call that finds no GPU may return before it reports itself.
    call.into_iter().cycle().take(2).for_each(|call| _ = call());
    exit(1)
}

/// # Safety
/// Only HIP may call it, and nothing may return into the frames above HIP's block afterwards.
unsafe extern "C" fn callback(domain: u32, _id: u32, block: *mut usize) -> i32 {
    /// How far past the enter hook the exit hook is looked for.
    const REACH: usize = 4;
    if domain != super::callback::API_DOMAIN {
        return 1;
    }
    STATE.block.set(block);
    let (step, layout) = (STATE.step.get(), STATE.layout.get());
    let (enter, exit) = (usize::from(layout.enter), usize::from(layout.exit));
    let end = match step {
        Step::Exit => WORDS.min(enter + 1 + REACH),
        Step::Arguments => enter.max(exit) + 1,
        _ => WORDS,
    };
    for word in FIRST_WORD..end {
        let value = match step {
            Step::Arguments if word == enter => enter_hook as *const () as usize,
            Step::Arguments => 0,
            _ if word == enter => 0,
            _ => stub(word),
        };
        // SAFETY: the entry point left this much stack above any block.
        unsafe { block.add(word).write_volatile(value) };
    }
    0
}

extern "C" fn landed(_id: u32, block: *mut usize, after_stub: usize) -> ! {
    if block != STATE.block.get() {
        exit(1);
    }
    let word = ((after_stub - stub(1)) / STUB_LEN) as u16;
    if STATE.step.replace(Step::Exit) == Step::Enter {
        STATE.layout.update(|layout| Layout { enter: word, ..layout });
        find_hook();
    }
    STATE.layout.update(|layout| Layout { exit: word, ..layout });
    STATE.step.set(Step::Arguments);
    // The hooks are worth having even if a call below never ends.
    answer();
    try_calls()
}

fn answer() {
    const WRITE: usize = 1;
    // SAFETY: a layout has that length.
    unsafe { sys::call(WRITE, [0, STATE.layout.as_ptr() as usize, hip_layout::LEN]) };
}

/// The value passed in one 32-bit half of a call's words.
fn mark(half: u8) -> u32 {
    0x5aa5_0000 + 0x0101 * u32::from(half)
}

/// Calls each function that is left with marked arguments.
fn try_calls() -> ! {
    /// A struct of this size is passed on the stack, as further arguments would be.
    #[repr(C)]
    struct OnStack([u64; 10]);
    type Function = extern "C" fn(u64, u64, u64, u64, u64, u64, OnStack);
    let word = |index: u8| u64::from(mark(2 * index + 1)) << 32 | u64::from(mark(2 * index));
    loop {
        let tried = STATE.tried.replace(STATE.tried.get() + 1);
        let Some((name, _)) = CALLS.get(tried / 2) else { break };
        let suffix = if tried % 2 == 1 { PER_THREAD_SUFFIX } else { "" };
        if suffix.is_empty() {
            STATE.plain_site.set(0);
        }
        let mut symbol = [0; 64];
        let bytes = name.to_bytes().iter().chain(suffix.as_bytes());
        symbol.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        let Ok(symbol) = CStr::from_bytes_until_nul(&symbol) else { continue };
        // SAFETY: a function ignores the words that it does not take. If it faults on the others,
        // the handler goes on with the next.
        if let Some(function) = unsafe { STATE.hip.get().function::<Function>(symbol) } {
            let rest = OnStack(core::array::from_fn(|index| word(6 + index as u8)));
            function(word(0), word(1), word(2), word(3), word(4), word(5), rest);
        }
    }
    answer();
    exit(0)
}

#[unsafe(naked)]
extern "C" fn enter_hook() -> ! {
    naked_asm!("mov rdx, [rsp]", "jmp {}", sym inspect)
}

/// # Safety
/// `block` must be the one that [`callback`] prepared last.
unsafe extern "C" fn inspect(id: u32, block: *const u32, site: usize) -> ! {
    let (tried, mut layout) = (STATE.tried.get().wrapping_sub(1), STATE.layout.get());
    // SAFETY: the callback wrote every word from the first to the hooks, and HIP some of them.
    let halves = unsafe {
        let len = 2 * usize::from(layout.enter.max(layout.exit)).saturating_sub(FIRST_WORD);
        slice::from_raw_parts(block.add(2 * FIRST_WORD), len)
    };
    let api_name = super::api_name(STATE.hip.get());
    if let Some(((name, parameters), call)) = CALLS.iter().zip(&mut layout.calls).nth(tried / 2)
        && let Some(api_name) = api_name.filter(|&it| super::name_of(it, id) == name.to_bytes())
    {
        if tried % 2 == 0 {
            *call = locate(parameters, halves).unwrap_or_default();
            STATE.plain_site.set(site);
        } else if ![0, site].contains(&STATE.plain_site.get()) {
            call.per_thread_site = site.wrapping_sub(api_name as usize) as u32;
        }
    }
    STATE.layout.set(layout);
    try_calls()
}

fn locate(parameters: &[hip_calls::Parameter], halves: &[u32]) -> Option<CallLayout> {
    let mut call = CallLayout::default();
    for (place, passed) in call.halves.iter_mut().zip(hip_calls::passed_halves(parameters)) {
        if let Some(passed) = passed {
            *place = (2 * FIRST_WORD + halves.iter().position(|&it| it == mark(passed))?) as u16;
        }
    }
    Some(call)
}
