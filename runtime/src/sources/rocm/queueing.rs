//! Ties work to the call that queues it, and waits at the end for work that has not finished.

use super::{Rocm, hip, hsa_calls, rocr};
use crate::{
    core::{
        events, libc,
        sys::{self, MILLISECOND},
        thread::Thread,
        writer,
    },
    record::{CopyQueued, KernelQueued},
};
use core::{
    cell::Cell,
    ptr,
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
};

/// The process that uses the GPU. A child of `fork` must not touch its parent's.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// Counts of the kernels that the SDK has seen, whether they are recorded or not.
pub(super) static SDK_QUEUED: AtomicU64 = AtomicU64::new(0);
pub(super) static SDK_FINISHED: AtomicU64 = AtomicU64::new(0);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

/// The HIP call that a thread is in.
#[repr(C)]
pub(crate) struct OpenCall {
    /// 0 if no recorded call is open.
    pub correlation: Cell<u64>,
    /// How many calls the SDK has entered. It also reports those that HIP makes itself.
    pub(super) sdk_depth: Cell<u32>,
    /// Whether the call is a launch that has queued no kernel yet.
    pub(super) awaits_kernel: Cell<bool>,
}

/// Names a piece of work, and the call that queues it.
#[derive(Clone, Copy)]
pub(super) struct Cause {
    pub ticket: u64,
    pub correlation: u64,
    /// Whether no HIP call is open. Recording the work then begins a call of ROCr, and [`end_call`]
    /// must follow.
    pub begins_call: bool,
}

/// The cause of work that this thread queues now; `None` if that work is not to be recorded.
pub(super) fn cause(ticket: u64) -> Option<Cause> {
    let thread = Thread::current();
    let open_call = &thread.state::<Rocm>().open_call;
    match open_call.correlation.get() {
        0 if open_call.sdk_depth.get() > 0 || !thread.is_recording() => None,
        0 => Some(Cause { ticket, correlation: hip::next_correlation(thread), begins_call: true }),
        correlation => Some(Cause { ticket, correlation, begins_call: false }),
    }
}

/// The correlation id of the recorded HIP call that this thread is in, or 0.
pub(super) fn open_hip_call() -> u64 {
    Thread::current().state::<Rocm>().open_call.correlation.get()
}

/// `begins_call` is that of the work's [`Cause`].
pub(super) fn record_kernel(kernel: KernelQueued, begins_call: bool) {
    let thread = Thread::current();
    if begins_call {
        hsa_calls::DISPATCH.begin_gpu_call(thread, kernel.correlation, ());
    }
    writer::emit_quickly(thread, kernel);
}

pub(super) fn record_copy(copy: CopyQueued, begins_call: bool) {
    let thread = Thread::current();
    if begins_call {
        let arguments = hsa_calls::CopyArguments { size: copy.bytes };
        hsa_calls::COPY.begin_gpu_call(thread, copy.correlation, arguments);
    }
    writer::emit_quickly(thread, copy);
}

/// Ends the call that recording some work began.
pub(super) fn end_call() {
    events::end_innermost(Thread::current());
}

/// To be called whenever work is queued.
#[inline]
pub(super) fn note_use() {
    if OWNER.load(Relaxed) == 0 && OWNER.swap(sys::process_id(), Relaxed) == 0 {
        sys::keeping_errno(|| {
            rocr::describe_agents();
            // SAFETY: this library is never unloaded. Registered this late, the handler runs
            // before those of ROCr, of the SDK and of the library that queues the work.
            unsafe { libc::__cxa_atexit(at_exit, 0, ptr::null()) };
        });
    }
}

extern "C" fn at_exit(_: usize) {
    /// How long the GPU may finish nothing before its work is given up.
    const PATIENCE: u64 = 2000 * MILLISECOND;
    if OWNER.load(Relaxed) == sys::process_id() {
        sys::keeping_errno(|| {
            rocr::collect_thoroughly();
            let is_done = wait_while(PATIENCE, || rocr::collect() as u64 + sdk_unfinished());
            HAS_GIVEN_UP.store(!is_done, Relaxed);
        });
    }
}

/// Whether the program is exiting, with work that does not finish.
pub(super) fn has_given_up() -> bool {
    HAS_GIVEN_UP.load(Relaxed)
}

/// For an image that is about to end without exit handlers. The SDK reports a kernel on another
/// thread, and may do so after a synchronisation has returned.
pub(crate) fn await_records() {
    if sdk_unfinished() > 0 && OWNER.load(Relaxed) == sys::process_id() {
        wait_while(250 * MILLISECOND, sdk_unfinished);
    }
}

fn sdk_unfinished() -> u64 {
    SDK_QUEUED.load(Relaxed).saturating_sub(SDK_FINISHED.load(Relaxed))
}

/// Waits until nothing is `unfinished`, or gives up once that has not fallen for `patience`.
fn wait_while(patience: u64, unfinished: impl Fn() -> u64) -> bool {
    const LIMIT: u64 = 10_000 * MILLISECOND;
    let began = sys::boot_time();
    let (mut fewest, mut since) = (u64::MAX, began);
    loop {
        let (count, now) = (unfinished(), sys::boot_time());
        if count < fewest {
            (fewest, since) = (count, now);
        }
        if count == 0 || now.saturating_sub(since) > patience || now.saturating_sub(began) > LIMIT {
            return count == 0;
        }
        sys::sleep(MILLISECOND);
    }
}
