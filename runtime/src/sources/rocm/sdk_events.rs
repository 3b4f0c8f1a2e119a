//! Records what our rocprofiler-sdk tool hears.

use super::{
    Rocm, SDK_REPORTS_CALLS, SDK_REPORTS_WORK, hsa_calls,
    queueing::{self, SDK_FINISHED, SDK_QUEUED},
    rocr,
    sdk_calls::{begin_call, end_call},
    sdk_start,
};
use crate::{
    core::{thread::Thread, writer},
    record::{DefineKernel, KernelQueued, WorkFinished},
    sdk_interface::{Allocation, Runtime},
};
use core::{
    ffi::{CStr, c_char, c_void},
    sync::atomic::Ordering::Relaxed,
};

pub(super) static RUNTIME: Runtime = Runtime {
    sdk_function,
    take_over_work,
    take_over_calls,
    begin_call,
    end_call,
    define_kernel,
    begin_queueing,
    end_queueing,
    finish_kernel,
    allocate,
};

unsafe extern "C" fn sdk_function(name: *const c_char) -> *const c_void {
    // SAFETY: the tool passes a string.
    sdk_start::sdk_function(unsafe { CStr::from_ptr(name) }.to_bytes()).unwrap_or(0) as _
}

extern "C" fn take_over_work() {
    SDK_REPORTS_WORK.store(true, Relaxed);
    if !rocr::is_installed() {
        writer::report_loss(
            b"copies are missing: rocprofiler-sdk is running, and rocsys could not reach this ROCr",
        );
    }
}

extern "C" fn take_over_calls() -> bool {
    let is_needed = sdk_start::needs_sdk();
    SDK_REPORTS_CALLS.store(is_needed, Relaxed);
    is_needed
}

unsafe extern "C" fn define_kernel(kernel: &DefineKernel, symbol: *const c_char) {
    if !symbol.is_null() {
        // SAFETY: the tool passes a string.
        let symbol = unsafe { CStr::from_ptr(symbol) }.to_bytes();
        writer::emit(*kernel, symbol);
    }
}

extern "C" fn begin_queueing(kernel: &KernelQueued) -> bool {
    let thread = Thread::current();
    queueing::note_use();
    SDK_QUEUED.fetch_add(1, Relaxed);
    thread.state::<Rocm>().open_call.awaits_kernel.set(false);
    queueing::cause(kernel.ticket).is_some_and(|cause| {
        let kernel = KernelQueued { correlation: cause.correlation, ..*kernel };
        queueing::record_kernel(kernel, cause.begins_call);
        cause.begins_call
    })
}

extern "C" fn end_queueing() {
    queueing::end_call();
}

extern "C" fn finish_kernel(work: &WorkFinished) {
    writer::emit_quickly(Thread::current(), *work);
    SDK_FINISHED.fetch_add(1, Relaxed);
}

/// An allocation that a HIP call makes is recorded with that call.
extern "C" fn allocate(allocation: &Allocation) {
    let thread = Thread::current();
    if thread.state::<Rocm>().open_call.correlation.get() == 0 && thread.is_recording() {
        hsa_calls::record_allocation(thread, allocation);
    }
}
