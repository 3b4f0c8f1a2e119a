//! Takes one sample.

use super::{SCHEDULES, STACK_LEN, Sampler, SamplerThread, signals};
use crate::{
    core::{session, sys, thread::Thread},
    record::Sample,
    shared::PAGE_LEN,
};
use core::{ptr, sync::atomic::Ordering::Relaxed};

const SI_TIMER: i32 = -2;
/// For each register in DWARF's numbering, and the instruction pointer, its place in a context.
const SAVED_AS: [usize; 17] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
const SAVED_RSP: usize = 15;

/// The start of a timer's `siginfo_t`.
#[repr(C)]
pub(super) struct SignalInfo {
    _signal_and_errno: [i32; 2],
    pub code: i32,
    _padding_and_timer: [i32; 2],
    overruns: u32,
    value: usize,
}

/// The start of a `ucontext_t`.
#[repr(C)]
pub(super) struct SignalContext {
    _flags_link_and_stack: [usize; 5],
    registers: [u64; 32],
    pub mask: u64,
}

/// Ends in a jump when it passes a signal on, so the program's handler may unwind.
pub(super) unsafe extern "C" fn on_signal(
    signal: i32,
    info: *mut SignalInfo,
    context: *mut SignalContext,
) {
    // SAFETY: the kernel passes both, for the length of this call.
    let (information, interrupted) = unsafe { (&*info, &*context) };
    let is_sender = |schedule| ptr::from_ref(schedule) as usize == information.value;
    match SCHEDULES.iter().position(is_sender).filter(|_| information.code == SI_TIMER) {
        Some(clock) => sample(clock, information.overruns, interrupted),
        // SAFETY: these are the handler's own arguments.
        None => unsafe { signals::pass_on(signal, info, context) },
    }
}

fn sample(clock: usize, overruns: u32, context: &SignalContext) {
    let thread = Thread::current();
    let Some(schedule) = SCHEDULES.get(clock) else { return };
    let now = sys::boot_time();
    let Some(session) = session::current().filter(|_| now < schedule.end.load(Relaxed)) else {
        return thread.state::<Sampler>().stop_timer(clock);
    };
    if now < schedule.begin.load(Relaxed) || !thread.is_recording() {
        return;
    }
    // CPU timers fire only at the kernel's tick, so one signal can stand for several periods.
    let weight = schedule.period.load(Relaxed).saturating_mul(u64::from(overruns) + 1);
    let stack_pointer = context.registers[SAVED_RSP];
    let sample = Sample {
        clock: clock as u64,
        weight_nanos: weight,
        stack_address: stack_pointer,
        registers: SAVED_AS.map(|at| context.registers.get(at).copied().unwrap_or(0)),
    };
    let len =
        thread.state::<Sampler>().readable_len(stack_pointer as usize, STACK_LEN.load(Relaxed));
    // SAFETY: that much is mapped, and its thread is stopped here.
    let stack = unsafe { core::slice::from_raw_parts(stack_pointer as *const u8, len) };
    thread.sample_writer.append_sample(thread, session, sample, stack);
}

impl SamplerThread {
    fn readable_len(&self, start: usize, wanted: usize) -> usize {
        let (low, high) = self.stack.get();
        if (low..high).contains(&start) {
            return wanted.min(high - start);
        }
        // This is a coroutine's or a signal handler's stack, of unknown extent.
        let mut len = PAGE_LEN - start % PAGE_LEN;
        while len < wanted && is_readable(start.wrapping_add(len)) {
            len += PAGE_LEN;
        }
        len.min(wanted)
    }
}

/// Has the kernel read the address as a set of signals to block, while all are blocked already.
/// Unlike the calls that are meant for reading memory, no sandbox forbids this one.
fn is_readable(address: usize) -> bool {
    const SIG_BLOCK: usize = 0;
    // SAFETY: the kernel checks the address, and the handler's return restores the mask.
    unsafe { sys::call(sys::number::SIGPROCMASK, [SIG_BLOCK, address, 0, 8]) }.is_some()
}
