//! AMD GPUs, through HIP's tracer callback, ROCr's tables and rocprofiler-sdk.
//!
//! The three are one source, because what each reports depends on which of the others are in use:
//!
//! ```text
//!                      rocprofiler-sdk is not running    it is, and has our tool
//! HIP's calls          tracer callback                   tracer callback, or the SDK on request
//! HIP's kernels        tracer callback                   SDK
//! other kernels        ROCr's queues                     SDK
//! HIP's copies         tracer callback                   ROCr's signals
//! other copies         ROCr's signals                    ROCr's signals
//! ```
//!
//! Where HIP uses a copy engine, the times in its record are replaced by those of ROCr's signals.

mod hip;
mod hsa_calls;
mod queueing;
mod rocr;
mod sdk_calls;
mod sdk_events;
mod sdk_start;

use crate::{
    core::{
        gate,
        library::Dlsym,
        objects::{self, Object},
        session,
        source::{DeviceId, Source, StartsAsZeros},
        symbol_lookup::SymbolLookup,
        sys, writer,
    },
    record::WorkUntimed,
};
use core::{
    cell::Cell,
    ffi::{c_char, c_void},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};
use queueing::await_records;
use sdk_start::note_rocr_start;

static SDK_REPORTS_CALLS: AtomicBool = AtomicBool::new(false);
static SDK_REPORTS_WORK: AtomicBool = AtomicBool::new(false);
/// The time from which another tool may have moved HIP's completion signals.
static HIP_TIMES_FALSE_FROM: AtomicU64 = AtomicU64::new(u64::MAX);

pub(super) struct Rocm;

#[repr(C)]
pub(crate) struct RocmThread {
    hip: hip::HipThread,
    open_call: queueing::OpenCall,
    last_correlation: Cell<u64>,
}

// SAFETY: the fields hold integers, `bool`s and an enum whose first variant is 0.
unsafe impl StartsAsZeros for RocmThread {}

impl Source for Rocm {
    type ThreadState = RocmThread;

    fn start() {
        hip::attach_if_linked();
    }

    fn answer_lookup(lookup: SymbolLookup<'_>) -> Option<Dlsym> {
        match lookup.name() {
            b"hsa_init" => hip::answer_hsa_init_lookup(lookup),
            name => answer_lookup(lookup.scope.handle(), name, lookup.caller),
        }
    }

    fn stand_in(name: &[u8]) -> Option<*const c_void> {
        hip::lookup(name)
    }

    fn may_replace(name: &[u8], theirs: *const c_void) -> bool {
        hip::may_replace(name, theirs)
    }

    fn is_deep_binding_target(object: &Object) -> bool {
        defines(object, b"hipApiName")
    }

    fn is_deep_binding_initial(initial: u8) -> bool {
        initial == b'h'
    }

    fn deep_binding_stand_in(
        object: &Object,
        name: &[u8],
        real: &dyn Fn() -> Option<usize>,
    ) -> Option<usize> {
        let real = (name == b"hsa_init" && defines(object, b"hipApiName")).then(real)??;
        // SAFETY: that is where the reference to `hsa_init` leads.
        unsafe { hip::stand_in_for_hsa_init(real) }
    }

    fn before_exec() {
        hip::await_records();
    }

    fn before_immediate_exit() {
        hip::await_records();
    }

    fn attach() {
        hip::attached::join();
    }

    fn before_detach() {
        if session::current().is_some() && hip::attached::is_work_due() {
            // Work that is launched during a pause is not waited for.
            gate::set_paused(0, true);
            hip::attached::await_work();
        }
    }

    fn detach() {
        hip::attached::leave();
    }

    fn device_index(device: DeviceId) -> Option<u64> {
        match device {
            DeviceId::HsaAgent(handle) => hip::index_of_agent(handle),
            DeviceId::HipOrdinal(ordinal) => hip::index_of_ordinal(ordinal),
        }
    }
}

/// Whether the tracer callback must leave HIP's calls alone.
#[inline]
fn sdk_reports_calls() -> bool {
    SDK_REPORTS_CALLS.load(Relaxed)
}

/// Whether the tracer callback must leave kernels and copies alone.
#[inline]
fn sdk_reports_work() -> bool {
    SDK_REPORTS_WORK.load(Relaxed)
}

/// Says whether a record of HIP's has false times. If so, its work is counted as missing.
///
/// To time a kernel, the SDK moves HIP's completion signal to a barrier after it. HIP then reports
/// the barrier's times.
#[inline]
fn discard_if_mistimed(correlation: u64, is_kernel: bool, end: u64) -> bool {
    let false_from = HIP_TIMES_FALSE_FROM.load(Relaxed);
    // HIP's times for a copy can be anything by then, so only a kernel's end is evidence.
    let is_false = false_from != u64::MAX && (!is_kernel || end >= false_from);
    if is_false {
        static IS_REPORTED: AtomicBool = AtomicBool::new(false);
        if !IS_REPORTED.swap(true, Relaxed) {
            writer::report_loss(
                b"kernels and copies are missing: another rocprofiler-sdk tool makes HIP's times \
                  false, and rocsys could not join the SDK; that needs SDK 1.0 or later, a program \
                  started by rocsys, and --rocm-backend auto or sdk",
            );
        }
        let untimed = WorkUntimed { correlation, is_kernel: is_kernel.into() };
        writer::emit(untimed, &[]);
    }
    is_false
}

fn distrust_hip_times() {
    // The margin is for the error in ROCr's translation of GPU ticks.
    HIP_TIMES_FALSE_FROM.fetch_min(sys::boot_time().saturating_sub(sys::MILLISECOND), Relaxed);
}

/// What is to answer a call of `dlsym`, if it is one of those by which ROCm finds tools.
#[inline]
fn answer_lookup(library: *mut c_void, name: &[u8], caller: usize) -> Option<Dlsym> {
    extern "C" fn give_on_load(_: *mut c_void, _: *const c_char) -> *const c_void {
        rocr::on_load as *const c_void
    }
    extern "C" fn give_tool(_: *mut c_void, _: *const c_char) -> *const c_void {
        sdk_start::load_tool().unwrap_or_default()
    }
    match name {
        b"OnLoad" if sys::keeping_errno(|| rocr::is_runtime(library)) => Some(give_on_load),
        b"rocprofiler_configure" if sdk_start::offers_tool(library, caller) => Some(give_tool),
        _ => None,
    }
}

fn defines(object: &Object, symbol: &[u8]) -> bool {
    object.definition(&[symbol]).is_some()
}

/// Whether the file that holds `address` defines `symbol`.
fn is_beside(address: usize, symbol: &[u8]) -> bool {
    objects::find(|object| object.contains(address).then(|| defines(object, symbol))) == Some(true)
}

fn is_loaded(symbol: &[u8]) -> bool {
    objects::find(|object| object.definition(&[symbol])).is_some()
}
