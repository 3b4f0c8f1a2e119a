//! The function that HIP calls for every API call and every piece of device work.

use super::{
    MAX_COPIES, agents, flush, late,
    streams::{self, Streams},
};
use crate::{
    gpu_calls::{ARGUMENT_WORDS, Role, Type},
    hip_calls::{self, copy_kind},
    preload::{dlsym::Library, session::SESSION, thread::Thread, writer},
    record::{Kind, api},
};
use core::{
    ffi::{CStr, c_char, c_void},
    mem::{self, MaybeUninit, offset_of},
    ptr,
    sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicU64, Ordering::*},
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
const UNKNOWN_DEVICE: u32 = u32::MAX;
const ABSENT: u8 = u8::MAX;
/// Each copy of HIP has its own range of call numbers, since ids move between versions.
const IDS_PER_COPY: usize = 1024;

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
    /// The session to which its name was given.
    named_in: AtomicU32,
    role: AtomicU8,
    /// Which words of the arguments are the stream and, for a copy, its source and its kind.
    stream_word: AtomicU8,
    source_word: AtomicU8,
    kind_word: AtomicU8,
}

// SAFETY: every field is an atomic, for which zero is valid.
static CALLS: [Call; MAX_COPIES * IDS_PER_COPY] = unsafe { mem::zeroed() };
/// Null unless the layout of that copy's calls is known.
static API_NAMES: [AtomicPtr<c_void>; MAX_COPIES] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_COPIES];

pub(super) fn trace_calls(copy: usize, hip: Library) {
    if let Some(api_name) = API_NAMES.get(copy) {
        api_name.store(hip.address(c"hipApiName").unwrap_or_default().cast_mut(), Release);
    }
}

#[inline]
pub(super) fn traces_calls(copy: usize) -> bool {
    API_NAMES.get(copy).is_some_and(|api_name| !api_name.load(Relaxed).is_null())
}

/// HIP passes a callback nothing that tells one copy from another, so each gets its own.
pub(super) fn for_copy(copy: usize) -> *const c_void {
    let callbacks: [unsafe extern "C" fn(_, _, _) -> _; MAX_COPIES] =
        [callback::<0>, callback::<1>, callback::<2>, callback::<3>];
    callbacks.get(copy).map_or(ptr::null(), |&callback| callback as *const c_void)
}

unsafe extern "C" fn callback<const COPY: usize>(
    domain: u32,
    operation: u32,
    data: *mut c_void,
) -> i32 {
    if domain == DEVICE_DOMAIN {
        late::note_device_use(COPY);
    }
    match (domain, data as usize) {
        (API_DOMAIN, 2..) if traces_calls(COPY) => {
            // SAFETY: the layout is known.
            unsafe { prepare_call(data.cast(), enter::<COPY>) }
        }
        (DEVICE_DOMAIN, 0) => {
            note_command(COPY, operation);
            return if operation < BARRIER { WANTED } else { UNWANTED };
        }
        (DEVICE_DOMAIN, _) if operation >= BARRIER => return UNWANTED,
        (DEVICE_DOMAIN, 1) => flush::note_promise(),
        // SAFETY: anything else is a record, in every version.
        (DEVICE_DOMAIN, _) => unsafe { record_work(operation, &*data.cast()) },
        _ => return UNWANTED,
    }
    WANTED
}

/// HIP asks whether work is wanted as it makes a command, which proves the call's stream real.
fn note_command(copy: usize, operation: u32) {
    let thread = Thread::current();
    if operation == KERNEL {
        thread.hip_launch.set(0);
    }
    let stream = thread.hip_stream.replace(0);
    if let Some(streams) = Streams::of(copy).filter(|_| stream != 0) {
        streams.add(stream, thread.hip_device.get());
    }
}

#[inline]
unsafe fn prepare_call(block: *mut CallBlock, enter: Hook) {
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

unsafe extern "C" fn enter<const COPY: usize>(id: u32, block: *mut CallBlock) {
    // SAFETY: HIP passes the block that was prepared.
    unsafe { begin_call(COPY * IDS_PER_COPY + id as usize, block) }
}

unsafe fn begin_call(number: usize, block: *mut CallBlock) {
    let thread = Thread::current();
    // SAFETY: the block is live. Words that HIP left unset are read as plain bits, and the
    // collector looks only at those that the call has.
    let (correlation, mut arguments) = unsafe {
        let arguments = (&raw const (*block).arguments).cast::<[u64; ARGUMENT_WORDS]>();
        ((*block).correlation, arguments.read_volatile())
    };
    thread.hip_stream.set(0);
    if let Some(call) = CALLS.get(number) {
        let session = SESSION.id.load(Relaxed);
        if call.named_in.load(Acquire) != session && define(number, call) {
            call.named_in.store(session, Release);
        }
        let streams = || Streams::of(number / IDS_PER_COPY).into_iter();
        // SAFETY: only roles are stored there, and 0 is one.
        let role = unsafe { mem::transmute::<u8, Role>(call.role.load(Relaxed)) };
        match role {
            Role::Other => {}
            Role::Launch | Role::Work => {
                let stream = arguments.get(usize::from(call.stream_word.load(Relaxed)));
                thread.hip_stream.set(stream.map_or(0, |&stream| stream.max(streams::DEFAULT)));
                if correlation != HIDDEN {
                    if flush::note_work(role) {
                        thread.hip_launch.set(correlation);
                    }
                    settle_direction(call, &mut arguments);
                }
            }
            Role::BeginCapture => flush::note_capture(1),
            Role::EndCapture => flush::note_capture(-1),
            Role::SetDevice => thread.hip_device.set(arguments[0] as u32),
            Role::SetContext => thread.hip_device.set(UNKNOWN_DEVICE),
            Role::DestroyStream => streams().for_each(|it| it.remove(arguments[0])),
            Role::ResetDevice => streams().for_each(Streams::clear),
        }
    }
    if correlation != HIDDEN {
        let [a, b, c, d, e, f, g, h] = arguments;
        let words = [api::HIP | number as u64, correlation, a, b, c, d, e, f, g, h];
        writer::emit_quickly(thread, Kind::CallBegin, words);
    }
}

unsafe extern "C" fn exit(_id: u32, block: *mut CallBlock) {
    let thread = Thread::current();
    writer::emit_quickly(thread, Kind::CallEnd, []);
    // SAFETY: HIP passes the block that was prepared.
    let correlation = unsafe { (*block).correlation };
    // HIP shows no return value, but a launch for which it made no command has failed.
    if thread.hip_launch.get() == correlation {
        flush::note_failed_launch();
        writer::emit(Kind::LaunchFailed, [correlation], &[]);
    }
}

/// Up to 6.3, HIP reports a copy within a device as one from the host. If the call does not give
/// the direction either, only the addresses can tell.
fn settle_direction(call: &Call, arguments: &mut [u64; ARGUMENT_WORDS]) -> Option<()> {
    let ends = [arguments[0], *arguments.get(usize::from(call.source_word.load(Relaxed)))?];
    let word = arguments.get_mut(usize::from(call.kind_word.load(Relaxed)))?;
    let given = *word as u32;
    let is_within = given == copy_kind::DEFAULT && ends.into_iter().all(agents::is_device_memory);
    let actual = if is_within { copy_kind::DEVICE_TO_DEVICE } else { given };
    *word = u64::from(actual) << 32 | u64::from(given);
    Some(())
}

/// Learns about a call by its name, and says whether the collector was told.
#[cold]
fn define(number: usize, call: &Call) -> bool {
    let Some(api_name) = API_NAMES.get(number / IDS_PER_COPY) else { return false };
    // SAFETY: calls are traced only once the function is known; it gives a static string.
    let name = unsafe {
        let api_name = mem::transmute::<*mut c_void, ApiName>(api_name.load(Acquire));
        CStr::from_ptr(api_name((number % IDS_PER_COPY) as u32)).to_bytes()
    };
    let word_of = |wanted| {
        let found = hip_calls::arguments(name).iter().find(|argument| argument.2 == wanted);
        found.map_or(ABSENT, |argument| argument.1 / 8)
    };
    call.stream_word.store(word_of(Type::Stream), Relaxed);
    call.source_word.store(word_of(Type::Source), Relaxed);
    call.kind_word.store(word_of(Type::CopyKind), Relaxed);
    call.role.store(hip_calls::role(name) as u8, Relaxed);
    writer::emit(Kind::DefineCall, [api::HIP | number as u64], name)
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
    flush::note_record(is_kernel && is_shown && correlation != 0);
}
