//! Collects the device records that HIP still holds when the program exits.
//!
//! HIP reports work only once something flushes its batch, and then on a thread of its own. Work on
//! a stream that is known is never waited for without limit.

use super::{
    MAX_COPIES, flusher, has_tracer_slot, layout, library,
    outstanding::{self, is_record_due, wait_until},
    streams::Streams,
};
use crate::{
    core::{
        library::Library,
        session::{self, SESSION},
        sys::{self, MILLISECOND},
        thread::hiding_calls,
        writer,
    },
    record,
    sources::rocm,
};
use core::{
    ffi::c_int,
    ptr,
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
};

/// How long the GPU may finish nothing before its work is given up.
const GPU_TIMEOUT: u64 = 2000 * MILLISECOND;
/// How long to wait, once it is idle, for a record that is due.
const DUE_TIMEOUT: u64 = 1000 * MILLISECOND;
/// The same where the number of records is not known.
const SETTLE_TIME: u64 = 50 * MILLISECOND;

/// The session in which HIP started. A child of `fork` must not touch its parent's GPU.
static OWNER: AtomicU32 = AtomicU32::new(0);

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

/// Whether HIP started in this session.
pub(super) fn is_owner() -> bool {
    let owner = OWNER.load(Relaxed);
    owner != 0 && owner == SESSION.id.load(Relaxed)
}

/// Waits without flushing, which could break a capture in a program that goes on.
pub(crate) fn await_work() {
    wait_until(DUE_TIMEOUT, || !is_record_due());
}

/// The collector counts the records that still do not come.
extern "C" fn at_exit(started: usize) {
    flusher::hold();
    if !is_owner() || session::current().is_none() {
        return;
    }
    if rocm::sdk_reports_work() {
        outstanding::reset();
    }
    let copies = || (0..MAX_COPIES).filter(|copy| started >> copy & 1 != 0);
    let is_uncertain = outstanding::has_uncounted_work() || copies().any(layout::is_missing);
    let has_work = is_uncertain || is_record_due();
    let is_stuck = |&copy: &usize| finish_work(copy, has_work).is_none();
    let stuck = hiding_calls(|| copies().filter(is_stuck).count());
    if stuck == 0 {
        wait_until(DUE_TIMEOUT, || !is_record_due());
        if is_uncertain {
            wait_until(SETTLE_TIME, || false);
            writer::emit(record::HipFlushed {}, &[]);
        }
    }
}

/// For an image that is about to end without exit handlers. Even a synchronisation returns before
/// its records are delivered. This may be a signal handler, so HIP is not asked to flush.
pub(crate) fn await_records() {
    const TIMEOUT: u64 = 250 * MILLISECOND;
    if rocm::sdk_reports_work() {
        return rocm::await_records();
    }
    if !is_owner() || session::has_ended() {
        return;
    }
    // A child of `vfork` sees all of its parent's memory.
    if SESSION.header().pid.load(Relaxed) == sys::process_id() {
        // Other threads may go on launching.
        wait_until(TIMEOUT, outstanding::so_far());
        if outstanding::has_uncounted_work() {
            sys::sleep(SETTLE_TIME);
        }
    }
}

/// What [`stream_query`] gives for a stream that has unfinished work.
pub(super) const NOT_READY: c_int = 600;

pub(super) fn stream_query(hip: Library) -> Option<extern "C" fn(u64) -> c_int> {
    // SAFETY: that is its type in every HIP.
    unsafe { hip.function(c"hipStreamQuery") }
}

/// Flushes every queue; `None` if a GPU does not become idle, or its records go to another tool.
fn finish_work(copy: usize, has_work: bool) -> Option<()> {
    let (hip, streams) = (library(copy)?, Streams::of(copy)?);
    // SAFETY: those are their types in every HIP.
    let (get_count, get_device, set_device, query, synchronize) = unsafe {
        (
            hip.function::<extern "C" fn(&mut u32) -> c_int>(c"hipGetDeviceCount")?,
            hip.function::<extern "C" fn(&mut u32) -> c_int>(c"hipGetDevice")?,
            hip.function::<extern "C" fn(u32) -> c_int>(c"hipSetDevice")?,
            stream_query(hip)?,
            hip.function::<extern "C" fn() -> c_int>(c"hipDeviceSynchronize")?,
        )
    };
    if !has_tracer_slot(copy, get_count) {
        return None;
    }
    if !has_work {
        return Some(());
    }
    let (mut count, mut current_device) = (0, 0);
    get_count(&mut count);
    get_device(&mut current_device);
    // Unlike synchronising, asking flushes without blocking.
    let is_idle = wait_until(GPU_TIMEOUT, || {
        let busy_streams = streams.handles().filter(|&stream| query(stream) == NOT_READY).count();
        let is_busy = |&device: &u32| set_device(device) == 0 && query(0) == NOT_READY;
        busy_streams + streams.devices_with_default().filter(is_busy).count() == 0
    });
    if is_idle && !outstanding::is_capturing() {
        (0..count).filter(|&device| set_device(device) == 0).for_each(|_| _ = synchronize());
    }
    set_device(current_device);
    is_idle.then_some(())
}
