//! The functions of CUDA, and which of them CUPTI reports.
//!
//! A function is never disabled again. If that happened during a call, CUPTI would miss its end, and
//! give one correlation to all the later calls of its thread. CUPTI notes a call before it reports
//! it, so there is no moment at which that is sure not to happen.

use super::cupti::{Callback, Cupti};
use crate::{
    config::key,
    core::{events::Registration, session},
    cuda_calls::{self, GraphCall},
    cupti_abi::{
        domain::{DRIVER, RUNTIME},
        status::{self, SUCCESS},
    },
    event_type::{Fields, Roles, Status},
    gpu_calls::{self, Allocated, Effect},
};
use core::{
    ffi::CStr,
    ptr,
    sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize, Ordering::*},
};

/// CUDA 13.5 has 877 functions in its driver.
const IDS_PER_DOMAIN: u32 = 2048;

/// What must be done for a call besides recording it.
pub(super) mod action {
    pub(crate) const NONE: u8 = 0;
    /// The collector must be told of it even during a pause, to account for its work.
    pub(crate) const TELL: u8 = 1;
    pub(crate) const LAUNCH: u8 = 2;
    pub(crate) const RESUME: u8 = 3;
    pub(crate) const PAUSE: u8 = 4;
    /// Like `TELL`, even while recording is switched off.
    pub(crate) const CAPTURE: u8 = 5;
}

/// What a function gives back.
pub(super) mod returns {
    pub(crate) const OTHER: u8 = 0;
    pub(crate) const STATUS: u8 = 1;
    /// A status, and the address of new memory.
    pub(crate) const MEMORY: u8 = 2;
    /// The same, on the device of the thread's current context.
    pub(crate) const DEVICE_MEMORY: u8 = 3;
}

pub(super) struct Function {
    pub event_type: Registration,
    pub returns: AtomicU8,
    pub action: AtomicU8,
    pub arguments_len: AtomicU8,
    /// Whether it waits for the GPU.
    pub blocks: AtomicBool,
    /// The code of its [`GraphCall`].
    pub graph_call: AtomicU8,
    /// Whether its calls matter even while recording is switched off.
    pub is_permanent: AtomicBool,
    /// Its open calls that began while recording was switched on.
    pub open_count: AtomicU32,
}

// SAFETY: every field consists of atomics, for which zero is valid.
static FUNCTIONS: [Function; 2 * IDS_PER_DOMAIN as usize] = unsafe { core::mem::zeroed() };
static SUBSCRIBER: AtomicUsize = AtomicUsize::new(0);

/// The function that CUPTI means, and its place in the table.
#[inline(always)]
pub(super) fn find(domain: u32, id: u32) -> Option<(u32, &'static Function)> {
    let is_known = matches!(domain, DRIVER | RUNTIME) && id < IDS_PER_DOMAIN;
    let place = is_known.then(|| (domain - DRIVER) * IDS_PER_DOMAIN + id)?;
    Some((place, FUNCTIONS.get(place as usize)?))
}

pub(super) fn subscribe(cupti: &Cupti, callback: Callback) -> Result<(), &'static str> {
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

/// The domain and the id of the function at a place in `FUNCTIONS`.
fn identify(place: u32) -> (u32, u32) {
    (DRIVER + place / IDS_PER_DOMAIN, place % IDS_PER_DOMAIN)
}

fn enable(cupti: &Cupti, place: u32) {
    let (domain, id) = identify(place);
    (cupti.enable_callback)(true.into(), SUBSCRIBER.load(Acquire), domain, id);
}

fn named_functions(cupti: &Cupti) -> impl Iterator<Item = (u32, &'static Function, &'static [u8])> {
    let functions = (0..).zip(&FUNCTIONS).filter(|&(place, _)| identify(place).1 != 0);
    functions.filter_map(|(place, function)| Some((place, function, name(cupti, place)?)))
}

/// Whether a later start needs to know of the function's calls.
fn is_permanent(name: &[u8]) -> bool {
    cuda_calls::graph_call(name) != GraphCall::Other
        || matches!(action_of(name), action::CAPTURE | action::RESUME | action::PAUSE)
}

pub(super) fn enable_permanent(cupti: &Cupti) {
    for (place, function, name) in named_functions(cupti).filter(|it| is_permanent(it.2)) {
        function.graph_call.store(cuda_calls::graph_call(name) as u8, SeqCst);
        function.is_permanent.store(true, SeqCst);
        enable(cupti, place);
    }
}

pub(super) fn enable_all(cupti: &Cupti) {
    let wants_queries = session::config().is_on(key::CUDA_QUERIES);
    for (place, _, name) in named_functions(cupti) {
        if wants_queries || !cuda_calls::is_query(name) {
            enable(cupti, place);
        }
    }
}

/// Whether a call that began while recording was switched on may still cause GPU work.
pub(super) fn is_launching() -> bool {
    FUNCTIONS.iter().any(|it| {
        it.open_count.load(SeqCst) > 0
            && matches!(it.action.load(Relaxed), action::TELL | action::LAUNCH)
    })
}

pub(super) fn unsubscribe(cupti: &Cupti) {
    (cupti.unsubscribe)(SUBSCRIBER.load(Acquire));
}

fn name(cupti: &Cupti, place: u32) -> Option<&'static [u8]> {
    let ((domain, id), mut name) = (identify(place), ptr::null());
    let is_known = (cupti.callback_name)(domain, id, &mut name) == SUCCESS && !name.is_null();
    // SAFETY: CUPTI gave a static string.
    is_known.then(|| cuda_calls::plain_name(unsafe { CStr::from_ptr(name) }.to_bytes()))
}

fn action_of(name: &[u8]) -> u8 {
    // As with NVIDIA's own tools, these two count only in a run that starts paused.
    let obeys_profiler_calls = || session::config().is_on(key::START_PAUSED);
    match (cuda_calls::effect(name), cuda_calls::without_library(name)) {
        (_, b"ProfilerStart") if obeys_profiler_calls() => action::RESUME,
        (_, b"ProfilerStop") if obeys_profiler_calls() => action::PAUSE,
        (Effect::Other, _) => action::NONE,
        (Effect::Launch, _) => action::LAUNCH,
        (Effect::BeginCapture | Effect::EndCapture, _) => action::CAPTURE,
        _ => action::TELL,
    }
}

#[cold]
pub(super) fn define(function: &Function, place: u32) -> Option<()> {
    let name = name(Cupti::adopted()?, place)?;
    function.action.store(action_of(name), Relaxed);
    function.blocks.store(gpu_calls::roles(name).contains(Roles::BLOCKS), Relaxed);
    function.arguments_len.store(cuda_calls::arguments_len(name), Relaxed);
    let (returns, results) = match name {
        _ if !cuda_calls::returns_status(name) => (returns::OTHER, &[][..]),
        _ if !cuda_calls::is_allocation(name) => (returns::STATUS, Status::FIELDS),
        _ if !cuda_calls::allocates_on_current_device(name) => (returns::MEMORY, Allocated::FIELDS),
        _ => (returns::DEVICE_MEMORY, Allocated::FIELDS),
    };
    function.returns.store(returns, Relaxed);
    let arguments = cuda_calls::arguments(name).iter().copied().map(gpu_calls::field);
    function.event_type.declare(&cuda_calls::declaration(name), arguments, results).then_some(())
}
