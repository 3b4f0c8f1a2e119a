//! Lets HIP report a stream's work before the stream is destroyed.
//!
//! HIP waits only for the handler of a stream's last batch, and ROCr may run that of an earlier
//! batch later. If a tracer wants its records, that handler reads the stream, and crashes if it has gone.

use super::{flush, library, outstanding, streams::Streams};
use crate::{
    core::{
        libc::__cxa_thread_atexit_impl,
        library::Library,
        sys::{self, MILLISECOND},
        thread::{Thread, hiding_calls},
    },
    gpu_calls::PER_THREAD_STREAM,
    sources::rocm::{self, Rocm},
};
use core::{
    ffi::CStr,
    mem,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::*},
};

/// For work that goes on. HIP then waits for it itself.
const WORK_TIMEOUT: u64 = 10_000 * MILLISECOND;
/// For a caller that is itself a handler, or that one waits for.
const HANDLER_TIMEOUT: u64 = 1000 * MILLISECOND;

const ROCR_NAMES: [&CStr; 3] =
    [c"hsa_signal_create", c"hsa_amd_signal_async_handler", c"hsa_signal_destroy"];

/// Those functions, in the first ROCr of the process.
static ROCR: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
static LAST_ROUND_BEGUN: AtomicU64 = AtomicU64::new(0);
static LAST_ROUND_ENDED: AtomicU64 = AtomicU64::new(0);

pub(super) fn note_rocr(rocr: Library) {
    for (place, name) in ROCR.iter().zip(ROCR_NAMES) {
        place.store(rocr.address(name).unwrap_or_default() as usize, Relaxed);
    }
}

/// To be called as a call begins that uses the calling thread's own default stream.
pub(super) fn note_per_thread_stream(copy: usize) {
    extern "C" fn thread_ends(copy: usize) {
        let hip = &Thread::current().state::<Rocm>().hip;
        // On another device, asking would make a new stream.
        let is_current = hip.own_stream_device.get() == hip.device.get();
        settle(copy, is_current.then_some(PER_THREAD_STREAM));
    }
    let hip = &Thread::current().state::<Rocm>().hip;
    hip.own_stream_device.set(hip.device.get());
    if !hip.has_own_stream.replace(true) {
        // SAFETY: this library is never unloaded. HIP has registered the destructor that ends the
        // stream by now, so ours runs before it.
        unsafe { __cxa_thread_atexit_impl(thread_ends, copy, (&raw const ROCR).cast()) };
    }
}

/// To be called before HIP destroys `stream`, or with `None` all streams of a device.
pub(super) fn forget(copy: usize, stream: Option<u64>) {
    let Some(streams) = Streams::of(copy) else { return };
    // A reset gives up work that is still running, so it waits for none.
    settle(copy, streams.handles().find(|&it| Some(it) == stream));
    match stream {
        Some(stream) => streams.remove(stream),
        None => streams.clear(),
    }
}

/// Waits for the work on `stream`, which must be valid, and then for all handlers that are due.
fn settle(copy: usize, stream: Option<u64>) {
    if !flush::is_owner() || rocm::sdk_reports_work() {
        return;
    }
    let Some(hip) = library(copy) else { return };
    hiding_calls(|| {
        // A query would break a capture. Unlike synchronising, it waits for no other stream.
        let stream = stream.filter(|_| !outstanding::is_capturing());
        if let Some((query, stream)) = flush::stream_query(hip).zip(stream) {
            wait(WORK_TIMEOUT, || query(stream) != flush::NOT_READY);
        }
        await_handlers();
    });
}

/// ROCr runs all handlers that are due in one round, so they have run once two of ours have.
fn await_handlers() -> Option<()> {
    type Handler = extern "C" fn(i64, u64) -> bool;
    const EQUALS: u32 = 0;
    extern "C" fn end_round(_: i64, round: u64) -> bool {
        LAST_ROUND_ENDED.fetch_max(round, Release);
        false
    }
    type Create = extern "C" fn(i64, u32, usize, &mut u64) -> u32;
    type AddHandler = extern "C" fn(u64, u32, i64, Handler, u64) -> u32;
    type Destroy = extern "C" fn(u64) -> u32;
    let [create, add_handler, destroy] = ROCR.each_ref().map(|it| it.load(Relaxed));
    // SAFETY: each is 0 or a function of that type, in a library that stays loaded.
    let (create, add_handler, destroy) = unsafe {
        (
            mem::transmute::<usize, Option<Create>>(create)?,
            mem::transmute::<usize, Option<AddHandler>>(add_handler)?,
            mem::transmute::<usize, Option<Destroy>>(destroy)?,
        )
    };
    let mut signal = 0;
    if create(0, 0, 0, &mut signal) != 0 {
        return None;
    }
    for _ in 0..2 {
        let round = LAST_ROUND_BEGUN.fetch_add(1, Relaxed) + 1;
        if add_handler(signal, EQUALS, 0, end_round, round) == 0 {
            wait(HANDLER_TIMEOUT, || LAST_ROUND_ENDED.load(Acquire) >= round);
        }
    }
    destroy(signal);
    Some(())
}

fn wait(timeout: u64, is_done: impl Fn() -> bool) {
    let began = sys::boot_time();
    while !is_done() && sys::boot_time().saturating_sub(began) < timeout {
        sys::sleep(MILLISECOND / 50);
    }
}
