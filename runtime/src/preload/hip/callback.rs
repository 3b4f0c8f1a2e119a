//! The function that HIP calls for every API call and every piece of device work.

use super::{
    super::{dlsym::Library, session::SESSION, thread::Thread, writer},
    flush,
};
use crate::{
    hip_calls::{self, ARGUMENT_WORDS, Role, Type},
    record::{Kind, api},
};
use core::{
    ffi::{CStr, c_char, c_void},
    mem::{self, MaybeUninit, offset_of},
    ptr,
    sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, Ordering::*},
};

type ApiName = extern "C" fn(u32) -> *const c_char;
type Hook = unsafe extern "C" fn(u32, *mut CallBlock);

const DEVICE_DOMAIN: u32 = 2;
const API_DOMAIN: u32 = 3;
const KERNEL: u32 = 0;
const BARRIER: u32 = 2;
const WANTED: i32 = 0;
const UNWANTED: i32 = 1;
/// The correlation id of calls made during a pause, whose work is left out too.
const HIDDEN: u64 = u64::MAX;
const NO_STREAM: u8 = u8::MAX;

/// What HIP 6.0 to 7.2 keep on their stack for a traced call. It arrives uninitialised.
#[repr(C)]
struct CallBlock {
    correlation: u64,
    _phase: MaybeUninit<u64>,
    arguments: [MaybeUninit<u64>; 187],
    _scratch: [MaybeUninit<u64>; 3],
    enter: Option<Hook>,
    exit: Option<Hook>,
}

#[repr(C)]
struct DeviceRecord {
    _domain: u32,
    command: u32,
    _operation: u32,
    correlation: u64,
    begin: u64,
    end: u64,
    node: u32,
    queue: u64,
    name_or_bytes: u64,
}

const _: () = assert!(offset_of!(CallBlock, enter) == 1536 && size_of::<CallBlock>() == 1552);
const _: () = assert!(offset_of!(DeviceRecord, node) == 40 && size_of::<DeviceRecord>() == 64);

struct Call {
    role: AtomicU8,
    /// Which word of the arguments is the stream.
    stream_word: AtomicU8,
}

static CALLS: [Call; 1024] =
    [const { Call { role: AtomicU8::new(0), stream_word: AtomicU8::new(0) } }; 1024];
/// Null unless the layout of calls is known.
static API_NAME: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

pub fn trace_calls(hip: Library) {
    API_NAME.store(hip.address(c"hipApiName").unwrap_or_default().cast_mut(), Release);
}

pub unsafe extern "C" fn callback(domain: u32, operation: u32, data: *mut c_void) -> i32 {
    match (domain, data as usize) {
        (API_DOMAIN, 2..) if !API_NAME.load(Relaxed).is_null() => {
            // SAFETY: the layout is known.
            unsafe { prepare_call(data.cast()) }
        }
        (DEVICE_DOMAIN, _) if operation >= BARRIER => return UNWANTED,
        (DEVICE_DOMAIN, 0) => {}
        (DEVICE_DOMAIN, 1) => flush::note_promise(),
        // SAFETY: anything else is a record, in every version.
        (DEVICE_DOMAIN, _) => unsafe { record_work(operation, &*data.cast()) },
        _ => return UNWANTED,
    }
    WANTED
}

#[inline]
unsafe fn prepare_call(block: *mut CallBlock) {
    let thread = Thread::current();
    let is_shown = thread.is_recording() && !thread.hides_calls.get();
    // SAFETY: up to the caller.
    unsafe {
        (*block).correlation = if is_shown { next_correlation(thread) } else { HIDDEN };
        (*block).enter = Some(enter);
        (*block).exit = is_shown.then_some(exit);
    }
}

/// Threads take ids in batches, so that they share no cache line.
#[inline]
fn next_correlation(thread: &Thread) -> u64 {
    const BATCH: u64 = 1024;
    static NEXT_BATCH: AtomicU64 = AtomicU64::new(0);
    let mut last = thread.last_correlation.get();
    if last.is_multiple_of(BATCH) {
        last = NEXT_BATCH.fetch_add(BATCH, Relaxed);
    }
    thread.last_correlation.set(last + 1);
    last + 1
}

unsafe extern "C" fn enter(id: u32, block: *mut CallBlock) {
    let thread = Thread::current();
    let call_number = api::HIP | u64::from(id);
    // SAFETY: the block is live. Words that HIP left unset are read as plain bits, and the
    // collector looks only at those that the call has.
    let (correlation, arguments) = unsafe {
        let arguments = (&raw const (*block).arguments).cast::<[u64; ARGUMENT_WORDS]>();
        ((*block).correlation, arguments.read_volatile())
    };
    if let Some((call, is_named)) = CALLS.get(id as usize).zip(SESSION.named_calls.get(id as usize))
    {
        if !is_named.load(Acquire) {
            is_named.store(define(id, call), Release);
        }
        // SAFETY: only roles are stored there, and 0 is one.
        let role = unsafe { mem::transmute::<u8, Role>(call.role.load(Relaxed)) };
        if role == Role::SetDevice {
            thread.hip_device.set(arguments[0] as u32);
        } else if role != Role::Other && correlation != HIDDEN {
            let stream = arguments.get(usize::from(call.stream_word.load(Relaxed)));
            flush::note_call(role, thread.hip_device.get(), stream.copied().unwrap_or(0));
        }
    }
    if correlation != HIDDEN {
        let [a, b, c, d, e, f, g, h] = arguments;
        let words = [call_number, correlation, a, b, c, d, e, f, g, h];
        writer::emit_quickly(thread, Kind::CallBegin, words);
    }
}

unsafe extern "C" fn exit(_id: u32, _block: *mut CallBlock) {
    writer::emit_quickly(Thread::current(), Kind::CallEnd, []);
}

/// Learns about a call by its name, since ids move between versions.
#[cold]
fn define(id: u32, call: &Call) -> bool {
    // SAFETY: calls are traced only once the function is known; it gives a static string.
    let name = unsafe {
        CStr::from_ptr(mem::transmute::<*mut c_void, ApiName>(API_NAME.load(Acquire))(id))
    };
    let name = name.to_bytes();
    let stream = hip_calls::arguments(name).iter().find(|argument| argument.2 == Type::Stream);
    call.stream_word.store(stream.map_or(NO_STREAM, |argument| argument.1 / 8), Relaxed);
    call.role.store(hip_calls::role(name) as u8, Relaxed);
    writer::emit(Kind::DefineCall, [api::HIP | u64::from(id)], name)
}

unsafe fn record_work(operation: u32, record: &DeviceRecord) {
    let &DeviceRecord { command, correlation, begin, end, node, queue, name_or_bytes, .. } = record;
    let is_kernel = operation == KERNEL;
    // Without calls there is no id to go by, so the pause at the time of the record decides.
    let is_shown = match correlation {
        HIDDEN => false,
        0 => Thread::current().is_recording(),
        _ => true,
    };
    if is_shown {
        let (name, bytes) = match name_or_bytes as *const c_char {
            // SAFETY: a kernel's name is a string that is valid during the callback.
            name if is_kernel && !name.is_null() => (unsafe { CStr::from_ptr(name) }.to_bytes(), 0),
            _ if is_kernel => (&b"(unnamed kernel)"[..], 0),
            _ => (&[][..], name_or_bytes),
        };
        let words = [command.into(), correlation, begin, end, node.into(), queue, bytes];
        writer::emit(Kind::HipWork, words, name);
    }
    flush::note_record(is_kernel && is_shown, correlation);
}
