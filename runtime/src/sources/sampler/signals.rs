//! Shares one signal with the program, which goes on seeing its own handler and mask for it.
//!
//! The signal is `SIGURG`. Few programs use it, and by default it is ignored, so one that slips
//! past these functions cannot end the program, as `SIGPROF` or a real-time signal would.

use super::{
    Sampler,
    handler::{SignalContext, SignalInfo, on_signal},
    uses_timers,
};
use crate::core::{lock::Lock, next::Next, sys, thread::Thread};
use core::{cell::UnsafeCell, ffi::c_int, mem, ptr};

pub(super) const SIGNAL: c_int = 23;
const BIT: u64 = 1 << (SIGNAL - 1);
const SIG_DFL: usize = 0;
const SIG_IGN: usize = 1;
const SIG_BLOCK: c_int = 0;
const SIG_UNBLOCK: c_int = 1;
const SIG_SETMASK: c_int = 2;
const SA_SIGINFO: u32 = 4;
const SA_ONSTACK: u32 = 0x0800_0000;
const SA_RESTART: u32 = 0x1000_0000;
const SA_RESETHAND: u32 = 0x8000_0000;

type Set = [u64; 16];
type SetAction = unsafe extern "C" fn(c_int, *const Action, *mut Action) -> c_int;
type SetMask = unsafe extern "C" fn(c_int, *const Set, *mut Set) -> c_int;
type Handler = unsafe extern "C" fn(c_int, *mut SignalInfo, *mut SignalContext);

/// libc's `struct sigaction`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Action {
    handler: usize,
    mask: Set,
    flags: u32,
    restorer: usize,
}

const DEFAULT: Action = Action { handler: SIG_DFL, mask: [0; 16], flags: 0, restorer: 0 };

static SIGACTION: Next = Next::new(c"sigaction");
static SIGPROCMASK: Next = Next::new(c"sigprocmask");
static PTHREAD_SIGMASK: Next = Next::new(c"pthread_sigmask");

/// What the program asked to happen on our signal.
struct ProgramAction {
    lock: Lock,
    action: UnsafeCell<Action>,
}

// SAFETY: the action is touched only under the lock.
unsafe impl Sync for ProgramAction {}

static PROGRAM: ProgramAction =
    ProgramAction { lock: Lock::new(), action: UnsafeCell::new(DEFAULT) };

fn with_program_action<T>(work: impl FnOnce(&mut Action) -> T) -> T {
    // SAFETY: the lock is held, and no handler can interrupt its holder.
    sys::without_signals(|| PROGRAM.lock.hold(|| work(unsafe { &mut *PROGRAM.action.get() })))
}

pub(super) fn forget_other_threads() {
    PROGRAM.lock.reset();
}

pub(super) fn install() {
    with_program_action(|program| {
        // SAFETY: the type is that of `sigaction`, and the action is writable.
        unsafe { SIGACTION.get::<SetAction>()(SIGNAL, ptr::null(), program) };
        install_beside(program);
    });
}

/// An alternate stack can be too small for any handler, so ours goes there only if the program
/// wants its own to, as Go does.
fn install_beside(program: &Action) {
    let flags = SA_SIGINFO | SA_RESTART | program.flags & SA_ONSTACK;
    let ours = Action { handler: on_signal as Handler as usize, mask: [!0; 16], flags, ..DEFAULT };
    // SAFETY: the type is that of `sigaction`, and the action is valid.
    unsafe { SIGACTION.get::<SetAction>()(SIGNAL, &ours, ptr::null_mut()) };
}

/// Unblocks the signal in a new thread, and notes whether the program has it blocked there.
pub(super) fn adopt_thread(creator_blocks: bool) {
    let (ours, mut before) = (BIT, 0u64);
    let unblock = [SIG_UNBLOCK as usize, &raw const ours as usize, &raw mut before as usize, 8];
    // SAFETY: both masks are valid and have the length given.
    unsafe { sys::call(sys::number::SIGPROCMASK, unblock) };
    Thread::current().state::<Sampler>().blocks_signal.set(creator_blocks || before & BIT != 0);
}

/// Does with a signal that is not a timer's what would have happened without us.
///
/// # Safety
/// The arguments must be those of a running handler.
pub(super) unsafe fn pass_on(signal: c_int, info: *mut SignalInfo, context: *mut SignalContext) {
    const SI_TKILL: i32 = -6;
    // SAFETY: the kernel keeps both pointers valid while the handler runs.
    // The program's handler takes three arguments or ignores two.
    unsafe {
        if Thread::current().state::<Sampler>().blocks_signal.get() {
            (*context).mask |= BIT;
            let (send, id) = match (*info).code {
                SI_TKILL => (sys::number::TKILL, sys::thread_id()),
                _ => (sys::number::KILL, sys::process_id()),
            };
            sys::call(send, [id as usize, signal as usize]);
            return;
        }
        let (handler, mask) = with_program_action(|program| {
            let handler = program.handler;
            if program.flags & SA_RESETHAND != 0 {
                program.handler = SIG_DFL;
            }
            (handler, program.mask[0])
        });
        if handler > SIG_IGN {
            let mask = mask | (*context).mask | BIT;
            let set_mask = [SIG_SETMASK as usize, &raw const mask as usize, 0, 8];
            sys::call(sys::number::SIGPROCMASK, set_mask);
            mem::transmute::<usize, Handler>(handler)(signal, info, context);
        }
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn sigaction(number: c_int, new: *const Action, old: *mut Action) -> c_int {
    // SAFETY: the caller passes what `sigaction` takes.
    unsafe {
        if number != SIGNAL || !uses_timers() {
            return SIGACTION.get::<SetAction>()(number, new, old);
        }
        let new = new.as_ref().copied();
        let before = with_program_action(|program| {
            new.inspect(install_beside).map_or(*program, |new| mem::replace(program, new))
        });
        if !old.is_null() {
            old.write(before);
        }
    }
    0
}

macro_rules! handler_setters {
    ($($name:ident = $text:literal with $flags:expr,)*) => {$(
        #[cfg_attr(not(test), unsafe(no_mangle))]
        unsafe extern "C" fn $name(number: c_int, handler: usize) -> usize {
            static REAL: Next = Next::new($text);
            // SAFETY: the program passes what `signal` takes, and the type is that function's.
            unsafe {
                if number != SIGNAL || !uses_timers() {
                    return REAL.get::<unsafe extern "C" fn(c_int, usize) -> usize>()(number, handler);
                }
                let (new, mut old) = (Action { handler, flags: $flags, ..DEFAULT }, DEFAULT);
                sigaction(number, &new, &mut old);
                old.handler
            }
        }
    )*};
}

// A program that is compiled as strict ISO C gets the second for its calls of `signal`.
handler_setters! {
    signal = c"signal" with SA_RESTART,
    __sysv_signal = c"__sysv_signal" with SA_RESETHAND,
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn sigprocmask(how: c_int, new: *const Set, old: *mut Set) -> c_int {
    // SAFETY: the caller passes what `sigprocmask` takes.
    unsafe { set_mask(SIGPROCMASK.get(), how, new, old) }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn pthread_sigmask(how: c_int, new: *const Set, old: *mut Set) -> c_int {
    // SAFETY: the caller passes what `pthread_sigmask` takes.
    unsafe { set_mask(PTHREAD_SIGMASK.get(), how, new, old) }
}

/// Thread pools often block every signal. Ours stays open, or they would go unsampled, and
/// their `sigwait` would be handed our signal.
///
/// # Safety
/// `new` and `old` must each be null or point to a signal set.
unsafe fn set_mask(real: SetMask, how: c_int, new: *const Set, old: *mut Set) -> c_int {
    // SAFETY: each set is null or valid. Only the first word of a set means anything to Linux.
    unsafe {
        if !uses_timers() {
            return real(how, new, old);
        }
        let blocks = &Thread::current().state::<Sampler>().blocks_signal;
        let (blocked_before, mut set) = (blocks.get(), [0; 16]);
        if !new.is_null() {
            set[0] = new.cast::<u64>().read();
            let is_named = set[0] & BIT != 0;
            match how {
                SIG_BLOCK => blocks.set(blocked_before || is_named),
                SIG_UNBLOCK => blocks.set(blocked_before && !is_named),
                SIG_SETMASK => blocks.set(is_named),
                _ => {}
            }
            set[0] &= if how == SIG_UNBLOCK { !0 } else { !BIT };
        }
        let result = real(how, if new.is_null() { new } else { &set }, old);
        if result == 0 && blocked_before && !old.is_null() {
            *old.cast::<u64>() |= BIT;
        }
        result
    }
}
