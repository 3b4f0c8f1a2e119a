//! Collects the device records that HIP still holds when the program exits.
//!
//! HIP reports work only once something flushes its batch, and then on a thread of its own. Work on
//! a stream that is known is never waited for without limit.

use super::{MAX_COPIES, callback, library, streams::Streams};
use crate::{
    gpu_calls::Role,
    preload::{
        session::{self, SESSION},
        sys::{self, MILLISECOND},
        thread::Thread,
        writer,
    },
};
use core::{
    ffi::c_int,
    ptr,
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed},
};

/// How long the GPU may finish nothing before its work is given up.
const GPU_PATIENCE: u64 = 2000 * MILLISECOND;
/// How long to wait, once it is idle, for a record that is due.
const DUE_PATIENCE: u64 = 1000 * MILLISECOND;
/// The same where the number of records is not known.
const SETTLE_TIME: u64 = 50 * MILLISECOND;

/// The session in which HIP started. A child of `fork` must not touch its parent's GPU.
static OWNER: AtomicU32 = AtomicU32::new(0);
static CAPTURES: AtomicU64 = AtomicU64::new(0);
static HAS_UNCOUNTED_WORK: AtomicBool = AtomicBool::new(false);
static LAUNCHES: AtomicU64 = AtomicU64::new(0);
static PROMISES: AtomicU64 = AtomicU64::new(0);
static KERNELS: AtomicU64 = AtomicU64::new(0);
static RECORDS: AtomicU64 = AtomicU64::new(0);

/// To be called when a copy of HIP starts.
pub(super) fn arrange(copy: usize) {
    /// A bit for each copy.
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    OWNER.store(SESSION.id.load(Relaxed), Relaxed);
    let before = STARTED.fetch_or(1 << copy, Relaxed);
    if before >> copy & 1 == 0 {
        // SAFETY: this library is never unloaded. Registered now, the handler runs before those
        // of the copies that have started.
        unsafe { sys::__cxa_atexit(at_exit, before | 1 << copy, ptr::null()) };
    }
}

pub(super) fn note_capture(change: i64) {
    // A capture that ends may have begun before an attach.
    _ = CAPTURES.fetch_update(Relaxed, Relaxed, |count| count.checked_add_signed(change));
}

/// Says whether exactly one record is due for it.
pub(super) fn note_work(role: Role) -> bool {
    let is_counted = role == Role::Launch && CAPTURES.load(Relaxed) == 0;
    if is_counted {
        LAUNCHES.fetch_add(1, Relaxed);
    } else {
        HAS_UNCOUNTED_WORK.store(true, Relaxed);
    }
    is_counted
}

pub(super) fn note_failed_launch() {
    // An attach may have reset the count since the launch began.
    _ = LAUNCHES.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
}

pub(super) fn note_promise() {
    PROMISES.fetch_add(1, Relaxed);
}

pub(super) fn note_record(is_awaited_kernel: bool) {
    KERNELS.fetch_add(is_awaited_kernel.into(), Relaxed);
    RECORDS.fetch_add(1, Relaxed);
}

/// For a new session, which has seen no work.
pub(super) fn reset() {
    CAPTURES.store(0, Relaxed);
    HAS_UNCOUNTED_WORK.store(false, Relaxed);
    [&LAUNCHES, &PROMISES, &KERNELS, &RECORDS].iter().for_each(|count| count.store(0, Relaxed));
}

/// Waits without flushing, which could break a capture in a program that goes on.
pub(crate) fn await_work() {
    wait_until(DUE_PATIENCE, || !is_record_due());
}

pub(crate) fn is_record_due() -> bool {
    LAUNCHES.load(Relaxed) > KERNELS.load(Relaxed) || PROMISES.load(Relaxed) > RECORDS.load(Relaxed)
}

extern "C" fn at_exit(started: usize) {
    let copies = || (0..MAX_COPIES).filter(|copy| started >> copy & 1 != 0);
    let is_owner = OWNER.load(Relaxed) == SESSION.id.load(Relaxed) && session::current().is_some();
    let is_uncertain = HAS_UNCOUNTED_WORK.load(Relaxed) || !copies().all(callback::traces_calls);
    if !is_owner || !(is_record_due() || is_uncertain) {
        return;
    }
    let thread = Thread::current();
    thread.hides_calls.set(true);
    let busy = sys::keeping_errno(|| copies().filter(|&copy| finish_work(copy).is_none()).count());
    thread.hides_calls.set(false);
    if busy == 0 {
        wait_until(DUE_PATIENCE, || !is_record_due());
        if is_uncertain {
            wait_until(SETTLE_TIME, || false);
        }
    }
    // The collector counts the plain launches that got no record; it cannot know of other work.
    if (busy > 0 && is_uncertain) || PROMISES.load(Relaxed) > RECORDS.load(Relaxed) {
        writer::warn(
            b"the program exited with GPU work unreported, so the last of it may be missing; \
              call hipDeviceSynchronize before exit",
        );
    }
}

/// For an image that is about to end without exit handlers. Even a synchronisation returns before
/// its records are delivered. This may be a signal handler, so HIP is not asked to flush.
pub(crate) fn await_records() {
    const PATIENCE: u64 = 250 * MILLISECOND;
    let owner = OWNER.load(Relaxed);
    if owner == 0 || owner != SESSION.id.load(Relaxed) || session::has_ended() {
        return;
    }
    // A child of `vfork` sees all of its parent's memory.
    if SESSION.header().pid.load(Relaxed) == sys::process_id() {
        // Other threads may go on launching.
        let (launches, promises) = (LAUNCHES.load(Relaxed), PROMISES.load(Relaxed));
        wait_until(PATIENCE, || {
            KERNELS.load(Relaxed) >= launches && RECORDS.load(Relaxed) >= promises
        });
        if HAS_UNCOUNTED_WORK.load(Relaxed) {
            sys::sleep(SETTLE_TIME);
        }
    }
}

/// Flushes every queue; `None` if a GPU does not become idle.
fn finish_work(copy: usize) -> Option<()> {
    const NOT_READY: c_int = 600;
    let (hip, streams) = (library(copy)?, Streams::of(copy)?);
    // SAFETY: those are their types in every HIP.
    let (get_count, get_device, set_device, query, synchronize) = unsafe {
        (
            hip.function::<extern "C" fn(&mut u32) -> c_int>(c"hipGetDeviceCount")?,
            hip.function::<extern "C" fn(&mut u32) -> c_int>(c"hipGetDevice")?,
            hip.function::<extern "C" fn(u32) -> c_int>(c"hipSetDevice")?,
            hip.function::<extern "C" fn(u64) -> c_int>(c"hipStreamQuery")?,
            hip.function::<extern "C" fn() -> c_int>(c"hipDeviceSynchronize")?,
        )
    };
    let (mut count, mut current_device) = (0, 0);
    get_count(&mut count);
    get_device(&mut current_device);
    // Unlike synchronising, asking flushes without blocking.
    let is_idle = wait_until(GPU_PATIENCE, || {
        let busy_streams = streams.handles().filter(|&stream| query(stream) == NOT_READY).count();
        let is_busy = |&device: &u32| set_device(device) == 0 && query(0) == NOT_READY;
        busy_streams + streams.devices_with_default().filter(is_busy).count() == 0
    });
    if is_idle && CAPTURES.load(Relaxed) == 0 {
        (0..count).filter(|&device| set_device(device) == 0).for_each(|_| _ = synchronize());
    }
    set_device(current_device);
    is_idle.then_some(())
}

/// Waits for `is_done`, but gives up once no record has arrived for `patience`.
fn wait_until(patience: u64, is_done: impl Fn() -> bool) -> bool {
    /// For a program whose other threads never stop launching.
    const LIMIT: u64 = 10_000 * MILLISECOND;
    let began = sys::boot_time();
    let (mut records, mut since) = (RECORDS.load(Relaxed), began);
    while !is_done() {
        let now = sys::boot_time();
        if RECORDS.load(Relaxed) != records {
            (records, since) = (RECORDS.load(Relaxed), now);
        }
        if now.saturating_sub(since) > patience || now.saturating_sub(began) > LIMIT {
            return false;
        }
        sys::sleep(MILLISECOND);
    }
    true
}
