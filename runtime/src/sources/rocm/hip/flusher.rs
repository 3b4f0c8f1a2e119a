//! A thread that has HIP report finished work, so that a fatal signal loses little of it.
//!
//! HIP holds records back until something asks about their stream, and a signal handler could not
//! safely ask. This thread does, with the query that never blocks and that orders no stream after
//! another. It keeps out of the way of captures, of the end of streams, of `fork` and of `exit`.

use super::{MAX_COPIES, flush, has_tracer_slot, library, outstanding, streams::Streams};
use crate::{
    core::{
        library::Library,
        session,
        sys::{self, MILLISECOND},
        thread::Thread,
    },
    gpu_calls::LEGACY_STREAM,
};
use core::{
    ffi::c_int,
    ptr,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::*},
};

const INTERVAL: u64 = 100 * MILLISECOND;
/// A query may wait for a lock of HIP's. Whoever waits this long for it goes on regardless.
const TIMEOUT: u64 = 1000 * MILLISECOND;

static HAS_NEW_WORK: AtomicBool = AtomicBool::new(false);
static HOLDS: AtomicU32 = AtomicU32::new(0);
static IS_FLUSHING: AtomicBool = AtomicBool::new(false);

/// Starts the thread, once. If that fails, a kill loses more records, which the collector counts as
/// missing.
pub(super) fn start() {
    type Create = extern "C" fn(&mut usize, usize, extern "C" fn(usize) -> usize, usize) -> c_int;
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    // SAFETY: that is its type. Our own definition would have the thread sampled.
    let create = unsafe { Library::NEXT.function::<Create>(c"pthread_create") };
    if let Some(create) = create.filter(|_| !HAS_STARTED.swap(true, Relaxed)) {
        // SAFETY: this library is never unloaded.
        unsafe { sys::__register_atfork(Some(hold), Some(release), None, ptr::null()) };
        // The thread inherits the mask, and so takes none of the program's signals.
        sys::without_signals(|| create(&mut 0, 0, run, 0));
    }
}

pub(super) fn note_work() {
    if !HAS_NEW_WORK.load(Relaxed) {
        HAS_NEW_WORK.store(true, Relaxed);
    }
}

/// Keeps the thread out of HIP until [`release`].
pub(super) extern "C" fn hold() {
    HOLDS.fetch_add(1, SeqCst);
    if IS_FLUSHING.load(SeqCst) && flush::is_owner() {
        let began = sys::boot_time();
        while IS_FLUSHING.load(SeqCst) && sys::boot_time() - began < TIMEOUT {
            sys::sleep(MILLISECOND / 50);
        }
    }
}

pub(super) extern "C" fn release() {
    HOLDS.fetch_sub(1, SeqCst);
}

fn may_ask() -> bool {
    HOLDS.load(SeqCst) == 0 && !outstanding::is_capturing()
}

extern "C" fn run(_: usize) -> usize {
    const SET_NAME: usize = 15;
    // SAFETY: the name is a string.
    unsafe { sys::call(sys::number::PRCTL, [SET_NAME, c"rocsys-hip".as_ptr() as usize]) };
    Thread::current().hides_calls.set(true);
    let mut all_functions = [None; MAX_COPIES];
    // Work is noted before its command is queued, so it is flushed in two rounds.
    let mut rounds_due = 0;
    while !session::has_ended() {
        sys::sleep(INTERVAL);
        if HAS_NEW_WORK.swap(false, Relaxed) {
            rounds_due = 2;
        }
        if rounds_due == 0 {
            continue;
        }
        // Looking up takes the loader's lock, which a thread in `hold` may have.
        for (copy, functions) in all_functions.iter_mut().enumerate() {
            *functions = functions.or_else(|| Functions::of(library(copy)?));
        }
        IS_FLUSHING.store(true, SeqCst);
        let mut copies = all_functions.iter().enumerate();
        if copies.all(|(copy, hip)| hip.is_none_or(|hip| hip.flush(copy))) {
            rounds_due -= 1;
        }
        IS_FLUSHING.store(false, SeqCst);
    }
    0
}

#[derive(Clone, Copy)]
struct Functions {
    get_count: extern "C" fn(&mut u32) -> c_int,
    get_version: extern "C" fn(&mut u32) -> c_int,
    set_device: extern "C" fn(u32) -> c_int,
    set_capture_mode: extern "C" fn(&mut u32) -> c_int,
    is_capturing: extern "C" fn(u64, &mut u32) -> c_int,
    query: extern "C" fn(u64) -> c_int,
}

impl Functions {
    fn of(hip: Library) -> Option<Self> {
        // SAFETY: those are their types in HIP's public header.
        unsafe {
            Some(Self {
                get_count: hip.function(c"hipGetDeviceCount")?,
                get_version: hip.function(c"hipRuntimeGetVersion")?,
                set_device: hip.function(c"hipSetDevice")?,
                set_capture_mode: hip.function(c"hipThreadExchangeStreamCaptureMode")?,
                is_capturing: hip.function(c"hipStreamIsCapturing")?,
                query: hip.function(c"hipStreamQuery")?,
            })
        }
    }

    /// Says whether it finished, and was not cut short by a [`hold`] or a capture.
    fn flush(self, copy: usize) -> bool {
        const RELAXED: u32 = 2;
        /// Asking about the null stream would make it wait for all blocking streams, and them for
        /// each other. Its other name does not, but older versions may take that for a pointer.
        const FIRST_WITH_LEGACY_STREAM: u32 = 60_300_000;
        let Some(streams) = Streams::of(copy).filter(|it| !it.is_empty()) else { return true };
        if !may_ask() {
            return false;
        }
        if !has_tracer_slot(copy, self.get_count) {
            return true;
        }
        let (mut version, mut mode) = (0, RELAXED);
        (self.get_version)(&mut version);
        // A capture is taken to be over even if the call that ends it fails. In this mode, only a
        // query about a captured stream itself could then break it.
        (self.set_capture_mode)(&mut mode);
        let is_captured = |stream| {
            let mut status = 0;
            (self.is_capturing)(stream, &mut status) != 0 || status != 0
        };
        for stream in streams.handles() {
            if may_ask() && !is_captured(stream) {
                (self.query)(stream);
            }
        }
        for device in streams.devices_with_default() {
            if version >= FIRST_WITH_LEGACY_STREAM && may_ask() && (self.set_device)(device) == 0 {
                (self.query)(LEGACY_STREAM);
            }
        }
        may_ask()
    }
}
