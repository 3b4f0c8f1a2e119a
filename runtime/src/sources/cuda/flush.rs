//! A thread that asks CUPTI for its finished records, often enough that a kill loses little.
//! It also starts and stops CUPTI when recording is switched on and off from outside.
//!
//! The last flush is that thread's too. Whoever exits only waits for it, and not without limit,
//! since `exit` can be called from a signal handler that interrupted CUPTI.

use super::{activity, buffers, cupti::Cupti, devices, graph_mode, graph_table, tracing};
use crate::core::{
    library::Library,
    session::SESSION,
    switch::Follower,
    sys::{self, MILLISECOND},
    thread::{Thread, hiding_calls},
};
use crate::cupti_abi::flush_flag::{FINISHED_ONLY, FORCED};
use core::{
    ffi::c_int,
    ptr,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::*},
};

const INTERVAL: u64 = 50 * MILLISECOND;
/// How long the GPU may finish nothing before its work is given up.
const GPU_TIMEOUT: u64 = 2000 * MILLISECOND;
/// For a program whose other threads never stop launching.
const FINISH_LIMIT: u64 = 10_000 * MILLISECOND;
const FORK_TIMEOUT: u64 = 1000 * MILLISECOND;

const RUNNING: u32 = 1;
const EXITING: u32 = 2;
const HANDING_OVER: u32 = 3;
const FINISHED: u32 = 4;

static STATE: AtomicU32 = AtomicU32::new(0);
/// The session that has the thread. A child of `fork` must not touch its parent's GPU.
static OWNER: AtomicU32 = AtomicU32::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);
static FLUSHES: AtomicU32 = AtomicU32::new(0);
static IS_FLUSHING: AtomicBool = AtomicBool::new(false);

pub(super) fn start(follower: Follower) -> Result<(), &'static str> {
    type Run = extern "C" fn(Follower) -> usize;
    type Create = extern "C" fn(&mut usize, usize, Run, Follower) -> c_int;
    // SAFETY: that is its type. Our own definition would have the thread sampled.
    let create = unsafe { Library::NEXT.function::<Create>(c"pthread_create") };
    STATE.store(RUNNING, SeqCst);
    // The thread inherits the mask, and so takes none of the program's signals.
    if sys::without_signals(|| create.map(|create| create(&mut 0, 0, run, follower))) != Some(0) {
        return Err("CUDA calls and GPU work are missing: cannot start a thread (see ulimit -u)");
    }
    OWNER.store(SESSION.id.load(Relaxed), SeqCst);
    finish_at_exit();
    // SAFETY: this library is never unloaded.
    unsafe {
        sys::__register_atfork(Some(before_fork), Some(after_fork), Some(in_child), ptr::null())
    };
    Ok(())
}

/// The handler runs before those of a CUPTI that is loaded by now.
fn finish_at_exit() {
    // SAFETY: this library is never unloaded.
    unsafe { sys::__cxa_atexit(at_exit, 0, ptr::null()) };
}

pub(super) fn is_running() -> bool {
    let owner = OWNER.load(SeqCst);
    owner != 0 && owner == SESSION.id.load(Relaxed) && STATE.load(SeqCst) == RUNNING
}

extern "C" fn run(follower: Follower) -> usize {
    const SET_NAME: usize = 15;
    // SAFETY: the name is a string.
    unsafe { sys::call(sys::number::PRCTL, [SET_NAME, c"rocsys-cuda".as_ptr() as usize]) };
    Thread::current().hides_calls.set(true);
    let mut description = None;
    while STATE.load(SeqCst) == RUNNING {
        sys::futex_wait(&STATE, RUNNING, INTERVAL);
        IS_FLUSHING.store(true, SeqCst);
        if FORKS.load(SeqCst) == 0 {
            description = description.or_else(devices::describe);
            follower.follow(|is_wanted| if is_wanted { resume() } else { suspend(follower) });
            if let Some(cupti) = tracing::subscribed() {
                flush(cupti, FINISHED_ONLY);
                _ = tracing::settle(cupti).inspect_err(|reason| give_up(reason));
            }
        }
        IS_FLUSHING.store(false, SeqCst);
        FLUSHES.fetch_add(1, SeqCst);
    }
    // A short program can end before the first round.
    description.or_else(devices::describe);
    tracing::subscribed().inspect(|cupti| finish(cupti));
    follower.leave();
    STATE.store(FINISHED, SeqCst);
    0
}

fn resume() {
    let was_loaded = tracing::has_begun();
    if let Err(reason) = tracing::start() {
        return give_up(reason);
    } else if !was_loaded {
        finish_at_exit();
    }
    wait_until(GPU_TIMEOUT, || {
        STATE.load(SeqCst) != RUNNING
            || tracing::subscribed().is_none_or(|cupti| tracing::settle(cupti) != Ok(false))
    });
}

fn give_up(reason: &str) {
    tracing::give_up(reason);
    _ = STATE.compare_exchange(RUNNING, EXITING, SeqCst, SeqCst);
}

/// Collects the work that was launched before the stop, unless something else is more urgent.
/// What takes longer comes with the usual flushes.
fn suspend(follower: Follower) {
    let Some(cupti) = tracing::subscribed() else { return };
    tracing::stop();
    wait_until(GPU_TIMEOUT, || {
        flush(cupti, FINISHED_ONLY);
        let is_urgent =
            follower.is_wanted() || STATE.load(SeqCst) != RUNNING || FORKS.load(SeqCst) > 0;
        tracing::settle(cupti) == Ok(true) || is_urgent
    });
}

/// For a thread of the program's that cannot wait for the next flush. It does not wait for the GPU.
pub(super) fn collect_finished(cupti: &Cupti) {
    if is_running() {
        // An `exit` from a handler would wait for the last flush, which needs this one's locks.
        sys::without_signals(|| hiding_calls(|| (cupti.flush)(FINISHED_ONLY)));
    }
}

/// Says whether any record came since the last time.
fn flush(cupti: &Cupti, flags: u32) -> bool {
    if !buffers::are_all_back() {
        (cupti.flush)(flags);
    }
    activity::report_dropped(cupti);
    buffers::adapt()
}

fn finish(cupti: &Cupti) {
    let is_handing_over = STATE.load(SeqCst) == HANDING_OVER;
    if is_handing_over {
        tracing::unsubscribe(cupti);
    }
    let mut last_progress = sys::boot_time();
    wait_until(FINISH_LIMIT, || {
        if flush(cupti, FINISHED_ONLY) {
            last_progress = sys::boot_time();
        }
        buffers::are_all_back() || sys::boot_time() - last_progress > GPU_TIMEOUT
    });
    flush(cupti, FORCED);
    if is_handing_over {
        tracing::release(cupti);
    }
}

extern "C" fn at_exit(_: usize) {
    request(EXITING);
}

/// For `_exit`: collects the records of finished work. It changes no state, since the caller may
/// be a child of `vfork`.
pub(super) fn await_records() {
    const TIMEOUT: u64 = 250 * MILLISECOND;
    if is_running() {
        // The flush under way may have begun before the work finished.
        let before = FLUSHES.load(SeqCst);
        wait_until(TIMEOUT, || {
            sys::futex_wake(&STATE);
            buffers::are_all_back() || FLUSHES.load(SeqCst).wrapping_sub(before) >= 2
        });
    }
}

/// Leaves CUPTI to another client, and says whether it was in use.
pub(super) fn hand_over() -> bool {
    request(HANDING_OVER)
}

fn request(state: u32) -> bool {
    let is_first = is_running() && STATE.compare_exchange(RUNNING, state, SeqCst, SeqCst).is_ok();
    if is_first {
        sys::futex_wake(&STATE);
        wait_until(FINISH_LIMIT + GPU_TIMEOUT, || STATE.load(SeqCst) == FINISHED);
    }
    is_first
}

/// A child must not inherit a lock of CUPTI's that the thread holds.
extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    wait_until(FORK_TIMEOUT, || !is_running() || !IS_FLUSHING.load(SeqCst));
}

extern "C" fn after_fork() {
    FORKS.fetch_sub(1, SeqCst);
}

/// CUDA fails in a child, but its calls must return.
extern "C" fn in_child() {
    graph_mode::forget_other_threads();
    graph_table::forget_other_threads();
    buffers::forget_other_threads();
}

fn wait_until(limit: u64, mut is_done: impl FnMut() -> bool) {
    let began = sys::boot_time();
    while !is_done() && sys::boot_time() - began < limit {
        sys::sleep(MILLISECOND);
    }
}
