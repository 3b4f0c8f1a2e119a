//! Our tool for rocprofiler-sdk, which is built as a library of its own.
//!
//! Wherever `rocprofiler_configure` is visible, ROCm loads the SDK, or aborts if there is none. So
//! the runtime loads this library only when the SDK is starting, and keeps it out of the global
//! scope. It takes callbacks and no buffers, so that nothing is held back when a process dies.

mod abi;

use crate::{
    record::{DefineKernel, KernelQueued, WorkFinished},
    sdk_interface::{Allocation, NO_NODE, Runtime},
};
use abi::{ENTER, EXIT, Record, kind, operation};
use core::{
    ffi::{CStr, c_char, c_int, c_void},
    mem, ptr, slice,
    sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering::*},
};

const MAX_GPUS: usize = 256;
/// The SDK numbers the calls that the compiler makes apart from the rest. Ours follow these.
const FIRST_COMPILER_CALL: u32 = 960;

static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(ptr::null_mut());
/// The context for HIP's calls, which is started only if they are wanted from the SDK.
static CALL_CONTEXT: AtomicU64 = AtomicU64::new(0);
/// The SDK's id of each GPU, and its node.
static GPUS: [(AtomicU64, AtomicU32); MAX_GPUS] =
    [const { (AtomicU64::new(0), AtomicU32::new(NO_NODE)) }; MAX_GPUS];

#[unsafe(no_mangle)]
extern "C" fn rocsys_sdk_connect(runtime: &'static Runtime) {
    RUNTIME.store(ptr::from_ref(runtime).cast_mut(), Release);
}

#[unsafe(no_mangle)]
extern "C" fn rocprofiler_configure(
    version: u32,
    _version_text: *const c_char,
    _priority: u32,
    client: *mut abi::ClientId,
) -> Option<&'static abi::Configuration> {
    extern "C" fn initialise(_end_tool: usize, _data: usize) -> c_int {
        subscribe().map_or(-1, |()| 0)
    }
    extern "C" fn finalise(_data: usize) {}
    static CONFIGURATION: abi::Configuration =
        abi::Configuration { size: size_of::<abi::Configuration>(), initialise, finalise, data: 0 };
    runtime().filter(|_| version >= abi::FIRST_VERSION)?;
    // SAFETY: from that version on, the SDK passes such an id for the tool to name.
    unsafe { (*client).name = c"rocsys".as_ptr() };
    Some(&CONFIGURATION)
}

fn runtime() -> Option<&'static Runtime> {
    // SAFETY: only a static reference is stored there.
    unsafe { RUNTIME.load(Acquire).as_ref() }
}

/// # Safety
/// `F` must be the type of that function of the SDK's.
unsafe fn sdk<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the name is a string, and the caller guarantees that `F` is the function's type.
    unsafe {
        let address = (runtime()?.sdk_function)(name.as_ptr());
        (!address.is_null()).then(|| mem::transmute_copy(&address))
    }
}

fn succeeded(status: c_int) -> Option<()> {
    (status == 0).then_some(())
}

fn subscribe() -> Option<()> {
    // SAFETY: those are their types in the SDK's headers.
    let (create, subscribe, query_agents): (abi::CreateContext, abi::Subscribe, abi::QueryAgents) = unsafe {
        (
            sdk(c"rocprofiler_create_context")?,
            sdk(c"rocprofiler_configure_callback_tracing_service")?,
            sdk(c"rocprofiler_query_available_agents")?,
        )
    };
    succeeded(query_agents(1, note_gpus, size_of::<abi::Agent>(), 0))?;
    let context_for = |services: &[(u32, abi::Callback)]| {
        let mut context = 0;
        succeeded(create(&mut context))?;
        for &(kind, callback) in services {
            succeeded(subscribe(context, kind, 0, 0, callback, 0))?;
        }
        Some(context)
    };
    let calls = context_for(&[(kind::HIP_CALL, on_call), (kind::HIP_COMPILER_CALL, on_call)])?;
    CALL_CONTEXT.store(calls, Release);
    // Copies are not asked for. Once ROCr has refused one, as it does on gfx90a, a program whose
    // copies the SDK traces waits 30 s at exit or crashes there.
    start(context_for(&[
        (kind::RUNTIME_START, on_runtime_start),
        (kind::CODE_OBJECT, on_code_object),
        (kind::DISPATCH, on_dispatch),
        (kind::ALLOCATION, on_allocation),
    ])?)
}

fn start(context: u64) -> Option<()> {
    // SAFETY: that is its type in the SDK's headers.
    succeeded(unsafe { sdk::<abi::StartContext>(c"rocprofiler_start_context") }?(context))
}

unsafe extern "C" fn note_gpus(
    _version: u32,
    agents: *const &abi::Agent,
    count: usize,
    _data: usize,
) -> c_int {
    if count > 0 {
        // SAFETY: the SDK passes that many.
        let agents = unsafe { slice::from_raw_parts(agents, count) };
        for (agent, (id, node)) in agents.iter().filter(|it| it.kind == abi::GPU_AGENT).zip(&GPUS) {
            id.store(agent.id, Relaxed);
            node.store(agent.node, Relaxed);
        }
    }
    0
}

fn node_of(agent: u64) -> u32 {
    GPUS.iter().find(|gpu| gpu.0.load(Relaxed) == agent).map_or(NO_NODE, |gpu| gpu.1.load(Relaxed))
}

/// An SDK that starts after a runtime may never be given it, and then reports nothing of it.
unsafe extern "C" fn on_runtime_start(record: Record, _word: *mut u64, _data: *mut c_void) {
    let Some(runtime) = runtime() else { return };
    match record.operation {
        operation::ROCR_STARTED => (runtime.take_over_work)(),
        operation::HIP_STARTED if (runtime.take_over_calls)() => {
            start(CALL_CONTEXT.load(Acquire));
        }
        _ => {}
    }
}

extern "C" fn call_name(id: u32) -> *const c_char {
    let (kind, operation) = match id.checked_sub(FIRST_COMPILER_CALL) {
        Some(operation) => (kind::HIP_COMPILER_CALL, operation),
        None => (kind::HIP_CALL, id),
    };
    let mut name = ptr::null();
    // SAFETY: that is its type in the SDK's headers.
    let query: Option<abi::OperationName> =
        unsafe { sdk(c"rocprofiler_query_callback_tracing_kind_operation_name") };
    query.map(|query| query(kind, operation, &mut name, 0));
    name
}

unsafe extern "C" fn on_call(record: Record, _word: *mut u64, _data: *mut c_void) {
    let Some(runtime) = runtime() else { return };
    let first = if record.kind == kind::HIP_CALL { 0 } else { FIRST_COMPILER_CALL };
    // SAFETY: the payload is a call's, which is as long as its first word says.
    unsafe {
        let (id, arguments) = (first + record.operation, record.payload.add(8));
        if record.phase == ENTER {
            (runtime.begin_call)(id, arguments, call_name);
        } else if record.phase == EXIT {
            let len = record.payload.cast::<usize>().read();
            let result = record.payload.add(len.saturating_sub(abi::CALL_RESULT_LEN));
            (runtime.end_call)(id, arguments, result.cast::<i32>().read_unaligned());
        }
    }
}

unsafe extern "C" fn on_code_object(record: Record, _word: *mut u64, _data: *mut c_void) {
    let is_load = record.operation == operation::KERNEL_SYMBOL && record.phase == ENTER;
    let Some(runtime) = runtime().filter(|_| is_load) else { return };
    // SAFETY: that is the payload of this operation, and its name is a string.
    unsafe {
        let symbol = &*record.payload.cast::<abi::KernelSymbol>();
        let kernel = DefineKernel {
            id: symbol.id,
            has_registers: 1,
            scalar_registers: symbol.scalar_registers,
            vector_registers: symbol.vector_registers,
            accumulator_registers: symbol.accumulator_registers,
        };
        (runtime.define_kernel)(&kernel, symbol.name);
    }
}

unsafe extern "C" fn on_dispatch(record: Record, word: *mut u64, _data: *mut c_void) {
    let Some(runtime) = runtime() else { return };
    // SAFETY: that is the payload of both operations.
    let dispatch = unsafe { &*record.payload.cast::<abi::Dispatch>() };
    let ticket = dispatch.id;
    match (record.operation, record.phase) {
        (operation::ENQUEUE, ENTER) => {
            let must_end = (runtime.begin_queueing)(&KernelQueued {
                ticket,
                correlation: 0,
                kernel: dispatch.kernel,
                queue: dispatch.queue,
                node: node_of(dispatch.agent).into(),
                grid: dispatch.grid,
                workgroup: dispatch.workgroup,
                shared_bytes: dispatch.shared_bytes,
                scratch_bytes: dispatch.scratch_bytes,
            });
            // SAFETY: the SDK keeps this word for us from the entry to the exit.
            unsafe { word.write(must_end.into()) };
        }
        // SAFETY: the SDK passes the same word that was written at the entry.
        (operation::ENQUEUE, EXIT) if unsafe { word.read() } != 0 => (runtime.end_queueing)(),
        (operation::COMPLETE, _) => {
            let (begin, end) = (dispatch.begin, dispatch.end);
            (runtime.finish_kernel)(&WorkFinished { ticket, begin, end });
        }
        _ => {}
    }
}

unsafe extern "C" fn on_allocation(record: Record, _word: *mut u64, _data: *mut c_void) {
    let is_free = match record.operation {
        operation::ALLOCATE | operation::ALLOCATE_VIRTUAL => false,
        operation::FREE | operation::FREE_VIRTUAL => true,
        _ => return,
    };
    let Some(runtime) = runtime().filter(|_| record.phase == EXIT) else { return };
    // SAFETY: that is the payload of these operations.
    let &abi::Memory { begin, end, agent, address, bytes, .. } = unsafe { &*record.payload.cast() };
    (runtime.allocate)(&Allocation { begin, end, address, bytes, node: node_of(agent), is_free });
}

/// The symbol is defined nowhere, so this library links only if no panic is reachable.
#[cfg(sdk_tool)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn rocsys_sdk_tool_must_not_panic() -> !;
    }
    rocsys_sdk_tool_must_not_panic()
}
