//! Follows the kernels and copies of code that uses ROCr without HIP, such as OpenMP offload.
//!
//! ROCr gives its table of functions to each loaded library that defines `HSA_AMD_TOOL_PRIORITY`,
//! so the hooks do not depend on how the program found ROCr. They leave HIP's queues alone.

mod copies;
mod pending;
mod queues;
mod symbols;
mod table;

pub(super) use pending::{collect, collect_thoroughly, collect_transfers_of};

use super::{distrust_hip_times, hip, is_beside, is_loaded, queueing, sdk_start};
use crate::core::{library::Library, sys};
use core::{
    ffi::c_void,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};
use table::*;

/// Tools are loaded in this order. The last is called first, and so sees who the caller is.
#[cfg_attr(not(test), unsafe(no_mangle))]
static HSA_AMD_TOOL_PRIORITY: u32 = 1 << 30;

/// A symbol that tells HIP from other libraries.
const IN_HIP: &[u8] = b"hipGetDeviceCount";

/// ROCr's table while it has our hooks, or 0.
static ROOT: AtomicUsize = AtomicUsize::new(0);

/// ROCr finds this through our `dlsym`. Exported, a name as common as `OnLoad` could displace a
/// program's own.
///
/// # Safety
/// As for [`install`].
pub(super) unsafe extern "C" fn on_load(root: usize) -> bool {
    if sdk_start::is_tracing() {
        // SAFETY: the caller guarantees that `root` is the table of a ROCr that is starting.
        unsafe { install(root) };
    }
    true
}

/// Whether `library` is the handle of this library.
pub(super) fn is_runtime(library: *mut c_void) -> bool {
    Library::at(on_load as *const c_void).is_some_and(|(ours, _)| ours.handle() == library)
}

pub(super) fn is_installed() -> bool {
    ROOT.load(Relaxed) != 0
}

/// Does nothing if a ROCr has our hooks already.
///
/// # Safety
/// `root` must be the table of a ROCr that is starting.
pub(super) unsafe fn install(root: usize) {
    // SAFETY: the caller guarantees that `root` is the table of a ROCr that is starting.
    let Some(tables) = (unsafe { Tables::at(root) }) else { return };
    if ROOT.compare_exchange(0, root, Relaxed, Relaxed).is_err() {
        return;
    }
    tables.remember();
    // SAFETY: each hook has the parameters of its function, and passes them on.
    unsafe {
        SHUT_DOWN.replace(tables, shut_down as _);
        ADD_HANDLER.replace(tables, add_handler as _);
        WAIT.replace(tables, wait as _);
        WAIT_RELAXED.replace(tables, wait_relaxed as _);
        STORE.replace(tables, store as _);
        STORE_RELAXED.replace(tables, store_relaxed as _);
        STORE_SILENTLY.replace(tables, store_silently as _);
        DESTROY_SIGNAL.replace(tables, destroy_signal as _);
        DESTROY_EXECUTABLE.replace(tables, symbols::destroy_executable as _);
        CREATE_QUEUE.replace(tables, queues::hook());
        TIME_COPIES.replace(tables, copies::set_timing as _);
        COPY.replace(tables, with_caller!(copies::copy));
        COPY_ON_ENGINE.replace(tables, with_caller!(copies::copy_on_engine));
        COPY_RECTANGLE.replace(tables, with_caller!(copies::copy_rectangle));
    }
    // A description tells the collector that the GPU is traced. That is not yet known if ROCr may
    // have been started by a HIP that we have not found.
    if hip::is_attached() || !is_loaded(IN_HIP) {
        sys::keeping_errno(describe_agents);
    }
}

/// For an SDK that we have not joined, which may keep the program's queues from our hooks.
///
/// # Safety
/// As for [`install`].
pub(super) unsafe fn watch_above_sdk(root: usize) {
    // SAFETY: the caller guarantees that `root` is the table of a ROCr that is starting.
    unsafe { Tables::at(root).into_iter().for_each(|tables| queues::watch_above_sdk(tables)) };
}

pub(super) fn describe_agents() {
    if let Some((rocr, _)) = Library::at(ROOT.load(Relaxed) as *const c_void) {
        hip::describe_agents(rocr);
    }
}

/// Whether the code at `caller` is one whose work nothing else reports.
fn is_direct_user(caller: usize) -> bool {
    /// Recent callers, each with its answer in the lowest bit.
    static KNOWN: [AtomicUsize; 61] = [const { AtomicUsize::new(0) }; 61];
    let Some(known) = KNOWN.get(caller % KNOWN.len()) else { return false };
    let entry = known.load(Relaxed);
    if entry >> 1 == caller {
        return entry & 1 != 0;
    }
    // A call that comes by way of the SDK or of ROCr itself may be HIP's.
    let is_passed_on = sdk_start::is_in_sdk(caller) || is_beside(caller, b"hsa_iterate_agents");
    let is_direct = if is_passed_on { !is_loaded(IN_HIP) } else { !is_beside(caller, IN_HIP) };
    known.store(caller << 1 | usize::from(is_direct), Relaxed);
    is_direct
}

/// The driver's number for `agent`, if it is a GPU.
fn gpu_node(agent: Agent) -> Option<u32> {
    const DEVICE_TYPE: u32 = 0x11;
    const NODE: u32 = 0xa004;
    const GPU: u32 = 1;
    let attribute = |id| {
        let mut value = 0;
        // SAFETY: both attributes are 32 bits long, and ROCr checks the handle.
        (unsafe { AGENT_INFO.next()(agent, id, &mut value) } == 0).then_some(value)
    };
    attribute(DEVICE_TYPE).filter(|&kind| kind == GPU).and_then(|_| attribute(NODE))
}

unsafe extern "C" fn shut_down() -> Status {
    const TIMESTAMP_FREQUENCY: u32 = 3;
    pending::collect_thoroughly();
    // SAFETY: the call is the program's own, and the frequency is 64 bits long.
    unsafe {
        let status = SHUT_DOWN.next()();
        // After its last user has gone, ROCr frees every signal and resets its table.
        if SYSTEM_INFO.next()(TIMESTAMP_FREQUENCY, &mut 0) != 0 {
            pending::forget();
            symbols::forget();
            copies::forget();
            ROOT.store(0, Relaxed);
        }
        status
    }
}

/// The SDK adds a handler of its own for each kernel and copy whose signal it moves.
unsafe extern "C" fn add_handler(
    signal: Signal,
    condition: u32,
    value: i64,
    handler: usize,
    data: usize,
) -> Status {
    if sdk_start::is_in_sdk(handler) && !super::sdk_reports_work() {
        distrust_hip_times();
    }
    // SAFETY: the call is the program's own.
    unsafe { ADD_HANDLER.next()(signal, condition, value, handler, data) }
}

unsafe extern "C" fn wait(signal: Signal, condition: u32, value: i64, limit: u64, how: u32) -> i64 {
    // SAFETY: the call is the program's own.
    let seen = unsafe { WAIT.next()(signal, condition, value, limit, how) };
    pending::collect();
    seen
}

/// The SDK's exit handler waits here, with no limit, for every kernel that it traces. A program
/// that exits with a kernel that never ends must still exit.
unsafe extern "C" fn wait_relaxed(
    signal: Signal,
    condition: u32,
    value: i64,
    limit: u64,
    how: u32,
) -> i64 {
    let is_hopeless = queueing::has_given_up() && super::sdk_reports_work();
    let limit = if is_hopeless { limit.min(sys::MILLISECOND) } else { limit };
    // SAFETY: the call is the program's own. A wait may always return early.
    let seen = unsafe { WAIT_RELAXED.next()(signal, condition, value, limit, how) };
    pending::collect();
    seen
}

/// A signal that is reset may next be used on a queue that we do not see, and get other times.
unsafe extern "C" fn store(signal: Signal, value: i64) {
    pending::collect_from(signal);
    // SAFETY: the call is the program's own.
    unsafe { STORE.next()(signal, value) }
}

unsafe extern "C" fn store_relaxed(signal: Signal, value: i64) {
    pending::collect_from(signal);
    // SAFETY: the call is the program's own.
    unsafe { STORE_RELAXED.next()(signal, value) }
}

/// HIP does this to a signal before it uses it again.
unsafe extern "C" fn store_silently(signal: Signal, value: i64) {
    pending::release(signal);
    // SAFETY: the call is the program's own.
    unsafe { STORE_SILENTLY.next()(signal, value) }
}

unsafe extern "C" fn destroy_signal(signal: Signal) -> Status {
    pending::release(signal);
    // SAFETY: the call is the program's own.
    unsafe { DESTROY_SIGNAL.next()(signal) }
}
