//! Starts and stops CUPTI. It is loaded at the first start and is never finalised, since graphs
//! then fail. After the first start, only the thread of [`flush`](super::flush) comes here.

use super::{
    activity, buffers, callback::callback, cupti::Cupti, find, functions, graph_mode, graph_table,
    other_tools,
};
use crate::core::{
    sys::{self, MILLISECOND},
    writer,
};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

static IS_LOADING: AtomicBool = AtomicBool::new(false);
static IS_SUBSCRIBED: AtomicBool = AtomicBool::new(false);
static IS_WANTED: AtomicBool = AtomicBool::new(false);
static HAS_ALL_CALLS: AtomicBool = AtomicBool::new(false);
/// The ticket for the records from before the last stop.
static LAST_RECORDS: AtomicU64 = AtomicU64::new(NOT_KNOWN);
const NOT_KNOWN: u64 = u64::MAX;

/// Whether CUPTI is ours, or is about to be.
pub(super) fn has_begun() -> bool {
    IS_LOADING.load(SeqCst)
}

/// CUPTI, while we are its client.
pub(super) fn subscribed() -> Option<&'static Cupti> {
    Cupti::adopted().filter(|_| IS_SUBSCRIBED.load(Acquire))
}

/// Becomes CUPTI's client. It then reports only the calls that matter while nothing is recorded.
pub(super) fn subscribe() -> Result<&'static Cupti, &'static str> {
    IS_LOADING.store(true, SeqCst);
    if other_tools::have_cupti() {
        return Err(other_tools::WARNING);
    }
    let cupti = Cupti::adopt(find::cupti().ok_or(
        "CUDA calls and GPU work are missing: found no CUPTI that suits the program and the \
         driver. Set CUDA_HOME to a toolkit, add the folder of libcupti to LD_LIBRARY_PATH, or \
         pip install nvidia-cuda-cupti (nvidia-cuda-cupti-cu12 for CUDA 12)",
    )?)?;
    graph_table::create().ok_or("CUDA calls and GPU work are missing: out of memory")?;
    // A subscription is how CUPTI's clients keep each other out, so it comes first.
    functions::subscribe(cupti, callback)?;
    IS_SUBSCRIBED.store(true, Release);
    activity::register(cupti)?;
    functions::enable_permanent(cupti);
    Ok(cupti)
}

/// For a program that is using CUDA already.
fn subscribe_late() -> Result<&'static Cupti, &'static str> {
    /// Time for the launches to end that began unseen.
    const GRACE: u64 = 20 * MILLISECOND;
    subscribe().inspect(|_| sys::sleep(GRACE))
}

/// GPU work may be recorded only after some calls of [`settle`].
pub(super) fn start() -> Result<(), &'static str> {
    let cupti = subscribed().map_or_else(subscribe_late, Ok)?;
    if !IS_WANTED.swap(true, Relaxed) {
        LAST_RECORDS.store(NOT_KNOWN, Relaxed);
    }
    if !HAS_ALL_CALLS.swap(true, Relaxed) {
        functions::enable_all(cupti);
    }
    settle(cupti).map(drop)
}

/// Recording is switched off. [`settle`] does the work.
pub(super) fn stop() {
    IS_WANTED.store(false, Relaxed);
}

/// Does what the last start or stop needs, as far as open calls allow. Says whether GPU work is
/// then recorded or not as wanted.
pub(super) fn settle(cupti: &Cupti) -> Result<bool, &'static str> {
    let is_wanted = IS_WANTED.load(Relaxed);
    match (is_wanted, activity::is_enabled()) {
        (true, false) => _ = graph_mode::between_calls(|| activity::enable(cupti)).transpose()?,
        (false, true) if has_all_records() => {
            graph_mode::between_calls(|| activity::disable(cupti));
        }
        _ => {}
    }
    Ok(activity::is_enabled() == is_wanted)
}

/// Whether the work that was launched before the stop has been passed on. Until then kernels stay
/// enabled, or the next replay of a graph would overwrite the times of the last one.
fn has_all_records() -> bool {
    if LAST_RECORDS.load(Relaxed) == NOT_KNOWN && !functions::is_launching() {
        LAST_RECORDS.store(buffers::ticket(), Relaxed);
    }
    let ticket = LAST_RECORDS.load(Relaxed);
    ticket != NOT_KNOWN && buffers::are_back(ticket)
}

/// No call is reported from now on. Records of GPU work can still come, until [`release`].
pub(super) fn unsubscribe(cupti: &Cupti) {
    graph_mode::forbid_whole(cupti);
    functions::unsubscribe(cupti);
}

/// Leaves CUPTI for good.
pub(super) fn release(cupti: &Cupti) {
    activity::release(cupti);
    IS_SUBSCRIBED.store(false, Release);
}

/// Reports why CUPTI cannot be used, and leaves it to others.
pub(super) fn give_up(reason: &str) {
    if let Some(cupti) = subscribed() {
        unsubscribe(cupti);
        release(cupti);
    }
    writer::report_loss(reason.as_bytes());
}
