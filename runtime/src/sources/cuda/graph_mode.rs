//! Switches CUPTI between recording graphs whole and recording their kernels.
//!
//! The mode is one for the whole process, and CUPTI crashes the program in two cases:
//! - A graph that was instantiated in the mode of kernels, or before CUPTI started, is launched in
//!   the whole mode.
//! - What CUPTI records changes while another thread launches a graph.
//!
//! So a thread holds the mode during each call on a graph, and changes wait for all holders.

use super::cupti::Cupti;
use crate::{
    core::{
        sys::{self, MILLISECOND},
        thread::hiding_calls,
    },
    cupti_abi::{activity_kind::GRAPH, status::SUCCESS},
};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

const POLL: u64 = 10_000;
/// Longer than most launches take.
const SHORT_WAIT: u64 = MILLISECOND;
/// A call that takes this long is waiting for the GPU. The GPU may in turn be waiting for a call
/// that we are blocking, so we wait no longer.
const LONG_WAIT: u64 = 50 * MILLISECOND;

static HOLDERS: AtomicU32 = AtomicU32::new(0);
static IS_CHANGING: AtomicBool = AtomicBool::new(false);
static IS_WHOLE: AtomicBool = AtomicBool::new(false);
/// Whether all the graphs of the process were instantiated in the whole mode.
static MAY_BE_WHOLE: AtomicBool = AtomicBool::new(false);

/// The mode that a call asks for.
#[derive(Clone, Copy)]
pub(super) struct Wish {
    pub is_whole: bool,
    /// Whether the other mode does harm, so that a long wait is worth while.
    pub is_urgent: bool,
}

/// Call only while the driver is starting, when the program can have no graph yet.
pub(super) fn allow_whole(cupti: &Cupti) -> bool {
    set(cupti, true);
    MAY_BE_WHOLE.store(IS_WHOLE.load(SeqCst), SeqCst);
    may_be_whole()
}

pub(super) fn may_be_whole() -> bool {
    MAY_BE_WHOLE.load(SeqCst)
}

/// Keeps the mode from changing until [`release`].
pub(super) fn hold_either() {
    loop {
        HOLDERS.fetch_add(1, SeqCst);
        if !IS_CHANGING.load(SeqCst) {
            return;
        }
        release();
        sys::sleep(POLL);
    }
}

/// Like [`hold_either`], but first tries to set the mode that `wish` asks for, which can fail. Says
/// whether graphs are then recorded whole. The last call of `wish` is made while the mode cannot
/// change.
pub(super) fn hold(cupti: &Cupti, wish: impl Fn() -> Wish) -> bool {
    hold_either();
    if !may_be_whole() {
        return IS_WHOLE.load(SeqCst);
    }
    let Wish { is_whole, is_urgent } = wish();
    if is_whole == IS_WHOLE.load(SeqCst) {
        return is_whole;
    }
    release();
    keeping_calls_out(if is_urgent { LONG_WAIT } else { SHORT_WAIT }, |is_free| {
        if is_free && may_be_whole() {
            set(cupti, wish().is_whole);
        }
        HOLDERS.fetch_add(1, SeqCst);
        IS_WHOLE.load(SeqCst)
    })
}

/// Holds the mode for a call that instantiates a graph. If the whole mode cannot be had, it is
/// never used again.
pub(super) fn hold_to_instantiate(cupti: &Cupti) {
    if !hold(cupti, || Wish { is_whole: true, is_urgent: true }) {
        MAY_BE_WHOLE.store(false, SeqCst);
    }
}

pub(super) fn release() {
    HOLDERS.fetch_sub(1, SeqCst);
}

/// Runs `change` while no thread holds the mode, or gives up.
pub(super) fn between_calls<T>(change: impl FnOnce() -> T) -> Option<T> {
    keeping_calls_out(SHORT_WAIT, |is_free| is_free.then(change))
}

/// Leaves the whole mode for good, since CUPTI's next client knows nothing of it.
pub(super) fn forbid_whole(cupti: &Cupti) {
    /// After this many tries the mode is changed even if a thread holds it. That may crash the
    /// program, but the next client's graphs certainly would in the whole mode.
    const TRIES: u32 = 5000;
    let forbid = || {
        MAY_BE_WHOLE.store(false, SeqCst);
        set(cupti, false);
    };
    if may_be_whole() && (0..TRIES).all(|_| between_calls(forbid).is_none()) {
        forbid();
    }
}

/// For the child of a `fork`, which has none of the other threads and must not touch CUPTI.
pub(super) fn forget_other_threads() {
    MAY_BE_WHOLE.store(false, SeqCst);
    IS_CHANGING.store(false, SeqCst);
}

/// Runs `work` while new calls on graphs are blocked. Its argument says whether all holders left
/// within `patience` nanoseconds.
fn keeping_calls_out<T>(patience: u64, work: impl FnOnce(bool) -> T) -> T {
    // A handler that called `exit` here would keep the others out for ever.
    sys::without_signals(|| {
        while IS_CHANGING.swap(true, SeqCst) {
            sys::sleep(POLL);
        }
        let began = sys::boot_time();
        let mut is_free = HOLDERS.load(SeqCst) == 0;
        while !is_free && sys::boot_time().wrapping_sub(began) < patience {
            sys::sleep(POLL);
            is_free = HOLDERS.load(SeqCst) == 0;
        }
        let result = work(is_free);
        IS_CHANGING.store(false, SeqCst);
        result
    })
}

fn set(cupti: &Cupti, is_whole: bool) {
    let change = if is_whole { cupti.enable } else { cupti.disable };
    if IS_WHOLE.load(SeqCst) != is_whole && hiding_calls(|| change(GRAPH)) == SUCCESS {
        IS_WHOLE.store(is_whole, SeqCst);
    }
}
