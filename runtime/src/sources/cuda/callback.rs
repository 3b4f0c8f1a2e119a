//! The function that CUPTI calls, on the calling thread, around each call of CUDA.

use super::{
    Cuda, activity,
    cupti::Cupti,
    functions::{self, Function, action, returns},
    graphs::{self, OpenGraphCall},
};
use crate::{
    core::{events, gate, source::StartsAsZeros, switch, thread::Thread, writer},
    cuda_calls::GraphCall,
    cupti_abi::{CallData, ENTER, status::SUCCESS},
    event_type::{Pointer, Status},
    gpu_calls::{ARGUMENT_WORDS, Allocated},
    record::{GpuCallHidden, LaunchFailed},
};
use core::{cell::Cell, ffi::c_void, sync::atomic::Ordering::*};

/// The outermost call that a thread is in. The runtime's own calls of the driver are left out.
#[derive(Clone, Copy)]
struct OpenCall {
    /// One more than the place of its function, or 0.
    number: u16,
    is_shown: bool,
    /// Whether it is in its function's `open_count`.
    is_counted: bool,
    correlation: u32,
}

pub(crate) struct CudaThread {
    open_call: Cell<OpenCall>,
    /// The number of the outermost graph call that the thread is in, or 0.
    graph_call: Cell<(u16, OpenGraphCall)>,
}

// SAFETY: the calls hold integers and `bool`s.
unsafe impl StartsAsZeros for CudaThread {}

pub(super) unsafe extern "C" fn callback(
    _: *const c_void,
    domain: u32,
    id: u32,
    data: *const CallData,
) {
    let Some((place, function)) = functions::find(domain, id) else { return };
    // SAFETY: `find` accepts only the driver and runtime domains, for which CUPTI passes a
    // `CallData` that is valid during the callback.
    let (data, thread) = (unsafe { &*data }, Thread::current());
    let is_ignored = || !(activity::is_enabled() || function.is_permanent.load(Relaxed));
    if thread.hides_calls.get() || data.site == ENTER && !switch::is_on() && is_ignored() {
        return;
    }
    let (state, number) = (thread.state::<Cuda>(), place as u16 + 1);
    let open = state.open_call.get();
    let graph_call = GraphCall::from_code(function.graph_call.load(Relaxed));
    let graph_call = graph_call.filter(|&it| it != GraphCall::Other);
    if data.site == ENTER {
        let mut is_shown = false;
        if open.number == 0 {
            // Count the call before reading the switch. A thread that sees the switch off and a
            // count of 0 then knows that no recorded call is still open.
            function.open_count.fetch_add(1, SeqCst);
            let is_counted = switch::is_on();
            if !is_counted {
                function.open_count.fetch_sub(1, SeqCst);
            }
            is_shown = is_counted && thread.is_recording();
            let call = OpenCall { number, is_shown, is_counted, correlation: data.correlation };
            enter(thread, function, place, call, data);
            state.open_call.set(call);
        }
        if let Some(call) = graph_call.filter(|_| state.graph_call.get().0 == 0)
            && let Some(cupti) = Cupti::adopted()
        {
            // Mark the call as open before taking any lock. If a signal handler calls `exit` here,
            // the graph calls of the exit handlers then do not take that lock again.
            state.graph_call.set((number, OpenGraphCall::default()));
            state.graph_call.set((number, graphs::enter(cupti, call, data, is_shown)));
        }
    } else {
        if let Some(call) = graph_call.filter(|_| state.graph_call.get().0 == number) {
            graphs::exit(call, data, state.graph_call.get().1);
            state.graph_call.take();
        }
        if open.number == number && open.correlation == data.correlation {
            state.open_call.set(OpenCall { number: 0, ..open });
            exit(thread, function, open, data);
            if open.is_counted {
                function.open_count.fetch_sub(1, SeqCst);
            }
        }
    }
}

#[inline(always)]
fn enter(
    thread: &'static Thread,
    function: &Function,
    place: u32,
    call: OpenCall,
    data: &CallData,
) {
    let OpenCall { is_shown, is_counted, correlation, .. } = call;
    let event_type = &function.event_type;
    if !event_type.is_declared() {
        functions::define(function, place);
    }
    let len = usize::from(function.arguments_len.load(Relaxed)).min(8 * ARGUMENT_WORDS);
    if is_shown && (len == 0 || data.parameters.is_null()) {
        event_type.begin(thread, data.correlation.into(), ());
    } else if is_shown {
        let mut words = [0u64; ARGUMENT_WORDS];
        // SAFETY: the function has parameters of that length, and the words have room.
        unsafe { data.parameters.copy_to_nonoverlapping(words.as_mut_ptr().cast(), len) };
        event_type.begin(thread, data.correlation.into(), words);
    } else if let action @ 1.. = function.action.load(Relaxed) {
        // With no type, the collector awaits no work of the call and leaves out any that comes.
        let event_type = if is_counted || action == action::CAPTURE { event_type.id() } else { 0 };
        writer::emit(GpuCallHidden { event_type, correlation }, &[]);
    }
}

#[inline(always)]
fn exit(thread: &'static Thread, function: &Function, call: OpenCall, data: &CallData) {
    if call.is_shown && function.blocks.load(Relaxed) {
        graphs::after_wait();
    }
    let returns = function.returns.load(Relaxed);
    // SAFETY: CUPTI gives null, or the place of the status that such a function returns.
    let status = if returns == returns::OTHER { None } else { unsafe { data.result.as_ref() } };
    match status {
        _ if !call.is_shown => {}
        None => events::end_innermost(thread),
        Some(&SUCCESS) if matches!(returns, returns::MEMORY | returns::DEVICE_MEMORY) => {
            function.event_type.end(thread, allocated(returns, data));
        }
        Some(&status) => function.event_type.end(thread, Status { result: status.into() }),
    }
    match function.action.load(Relaxed) {
        action::LAUNCH if status.is_some_and(|&it| it != SUCCESS) => {
            writer::emit(LaunchFailed { correlation: call.correlation.into() }, &[]);
        }
        action::RESUME => gate::set_paused(0, false),
        action::PAUSE => gate::set_paused(0, true),
        _ => {}
    }
}

/// The results of an allocation that has succeeded.
#[inline(never)]
fn allocated(returns: u8, data: &CallData) -> Allocated {
    // SAFETY: the first parameter of an allocation is the place where it has stored an address.
    let address =
        unsafe { data.parameters.cast::<*const u64>().as_ref().and_then(|it| it.as_ref()) };
    let address = address.copied().filter(|&address| address != 0);
    let is_on_device = returns == returns::DEVICE_MEMORY && address.is_some() && data.context != 0;
    let device = Cupti::adopted().filter(|_| is_on_device).and_then(|cupti| {
        let mut device = 0;
        ((cupti.device_id)(data.context, &mut device) == SUCCESS).then_some(device.into())
    });
    Allocated { result: Some(SUCCESS.into()), address: address.map(Pointer), device }
}
