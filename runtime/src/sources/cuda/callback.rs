//! The function that CUPTI calls, on the calling thread, around each call of CUDA.

use super::{Cuda, cupti::Cupti};
use crate::{
    config::key,
    core::{
        gate,
        session::{self, SESSION},
        source::StartsAsZeros,
        thread::Thread,
        writer,
    },
    cuda_calls,
    cupti_abi::{
        CallData, ENTER,
        domain::{DRIVER, RUNTIME},
        status::{self, SUCCESS},
    },
    gpu_calls::{ARGUMENT_WORDS, Role},
    record::{Kind, api},
};
use core::{
    cell::Cell,
    ffi::{CStr, c_void},
    ptr,
    sync::atomic::{AtomicU8, AtomicU32, AtomicUsize, Ordering::*},
};

/// CUDA 13.5 has 877 functions in its driver.
const IDS_PER_DOMAIN: u32 = 2048;

/// What must be done for a call besides recording it.
mod action {
    pub(super) const NONE: u8 = 0;
    /// The collector must be told of it even during a pause, to account for its work.
    pub(super) const TELL: u8 = 1;
    pub(super) const LAUNCH: u8 = 2;
    pub(super) const RESUME: u8 = 3;
    pub(super) const PAUSE: u8 = 4;
}

struct Function {
    /// The session to which it has been named.
    session: AtomicU32,
    action: AtomicU8,
    arguments_len: AtomicU8,
}

// SAFETY: every field is an atomic, for which zero is valid.
static FUNCTIONS: [Function; 2 * IDS_PER_DOMAIN as usize] = unsafe { core::mem::zeroed() };
static SUBSCRIBER: AtomicUsize = AtomicUsize::new(0);

/// The outermost call that a thread is in. The runtime's own calls of the driver are left out.
#[derive(Clone, Copy)]
struct OpenCall {
    /// One more than its place in `FUNCTIONS`, or 0.
    number: u16,
    is_shown: bool,
    correlation: u32,
}

pub(crate) struct CudaThread {
    open_call: Cell<OpenCall>,
}

// SAFETY: the call holds integers and a `bool`.
unsafe impl StartsAsZeros for CudaThread {}

pub(super) fn subscribe(cupti: &Cupti) -> Result<(), &'static str> {
    let mut subscriber = 0;
    match (cupti.subscribe)(&mut subscriber, callback, 0) {
        SUCCESS => {
            SUBSCRIBER.store(subscriber, Release);
            Ok(())
        }
        status::MULTIPLE_SUBSCRIBERS => {
            Err("CUDA calls and GPU work are missing: another profiler or a debugger holds CUPTI, \
             which serves one at a time. Run the program without it")
        }
        status::INSUFFICIENT_PRIVILEGES => Err(
            "CUDA calls and GPU work are missing: the driver lets only administrators use CUPTI. \
             Ask for its option NVreg_RestrictProfilingToAdminUsers=0",
        ),
        _ => Err(REFUSED),
    }
}

pub(super) const REFUSED: &str = "CUDA calls and GPU work are missing: CUPTI refused to trace. It may \
    be too old for this GPU or too new for this driver; rocsys-avail --check shows the versions";

pub(super) fn enable(cupti: &Cupti) {
    let wants_queries = session::config().is_on(key::CUDA_QUERIES);
    for domain in [DRIVER, RUNTIME] {
        for id in 1..IDS_PER_DOMAIN {
            if name(cupti, domain, id).is_some_and(|it| wants_queries || !cuda_calls::is_query(it))
            {
                (cupti.enable_callback)(1, SUBSCRIBER.load(Acquire), domain, id);
            }
        }
    }
}

pub(super) fn unsubscribe(cupti: &Cupti) {
    (cupti.unsubscribe)(SUBSCRIBER.load(Acquire));
}

fn name(cupti: &Cupti, domain: u32, id: u32) -> Option<&'static [u8]> {
    let mut name = ptr::null();
    let is_known = (cupti.callback_name)(domain, id, &mut name) == SUCCESS && !name.is_null();
    // SAFETY: CUPTI gave a static string.
    is_known.then(|| cuda_calls::plain_name(unsafe { CStr::from_ptr(name) }.to_bytes()))
}

unsafe extern "C" fn callback(_: *const c_void, domain: u32, id: u32, data: *const CallData) {
    let thread = Thread::current();
    if !matches!(domain, DRIVER | RUNTIME) || id >= IDS_PER_DOMAIN || thread.hides_calls.get() {
        return;
    }
    let place = (domain - DRIVER) * IDS_PER_DOMAIN + id;
    // SAFETY: that is what those two domains pass.
    let (data, Some(function)) = (unsafe { &*data }, FUNCTIONS.get(place as usize)) else { return };
    let (open, number) = (thread.state::<Cuda>().open_call.get(), place as u16 + 1);
    if data.site == ENTER && open.number == 0 {
        let is_shown = enter(thread, function, place, data);
        thread.state::<Cuda>().open_call.set(OpenCall {
            number,
            is_shown,
            correlation: data.correlation,
        });
    } else if data.site != ENTER && open.number == number && open.correlation == data.correlation {
        thread.state::<Cuda>().open_call.set(OpenCall { number: 0, ..open });
        exit(thread, function, open, data);
    }
}

/// Says whether the call is shown.
#[inline(always)]
fn enter(thread: &'static Thread, function: &Function, place: u32, data: &CallData) -> bool {
    let is_shown = thread.is_recording();
    if function.session.load(Acquire) != SESSION.id.load(Relaxed) {
        define(function, place);
    }
    let (call, correlation) = (api::CUDA | u64::from(place), data.correlation.into());
    if is_shown {
        let mut words = [0; 2 + ARGUMENT_WORDS];
        [words[0], words[1]] = [call, correlation];
        let len = usize::from(function.arguments_len.load(Relaxed)).min(8 * ARGUMENT_WORDS);
        if !data.parameters.is_null() {
            // SAFETY: the function has parameters of that length, and the words have room.
            unsafe { data.parameters.copy_to_nonoverlapping(words[2..].as_mut_ptr().cast(), len) };
        }
        writer::emit_quickly(thread, Kind::CallBegin, words);
    } else if function.action.load(Relaxed) != action::NONE {
        writer::emit(Kind::CudaCallHidden, [call, correlation], &[]);
    }
    is_shown
}

#[inline(always)]
fn exit(thread: &'static Thread, function: &Function, call: OpenCall, data: &CallData) {
    if call.is_shown {
        writer::emit_quickly(thread, Kind::CallEnd, []);
    }
    match function.action.load(Relaxed) {
        // SAFETY: a launch returns a status.
        action::LAUNCH if unsafe { data.result.as_ref() }.is_some_and(|&it| it != SUCCESS) => {
            writer::emit(Kind::LaunchFailed, [call.correlation.into()], &[]);
        }
        action::RESUME => gate::set_paused(0, false),
        action::PAUSE => gate::set_paused(0, true),
        _ => {}
    }
}

#[cold]
fn define(function: &Function, place: u32) -> Option<()> {
    let (domain, id) = (DRIVER + place / IDS_PER_DOMAIN, place % IDS_PER_DOMAIN);
    let name = name(Cupti::adopted()?, domain, id)?;
    // As with NVIDIA's own tools, these two count only in a run that starts paused.
    let obeys_profiler_calls = session::config().is_on(key::START_PAUSED);
    let action = match (cuda_calls::role(name), cuda_calls::without_library(name)) {
        (_, b"ProfilerStart") if obeys_profiler_calls => action::RESUME,
        (_, b"ProfilerStop") if obeys_profiler_calls => action::PAUSE,
        (Role::Other, _) => action::NONE,
        (Role::Launch, _) => action::LAUNCH,
        _ => action::TELL,
    };
    function.action.store(action, Relaxed);
    function.arguments_len.store(cuda_calls::arguments_len(name), Relaxed);
    writer::emit(Kind::DefineCall, [api::CUDA | u64::from(place)], name)
        .then(|| function.session.store(SESSION.id.load(Relaxed), Release))
}
