//! Records the HIP calls that rocprofiler-sdk reports, in the same form as the tracer callback's.

use super::{Rocm, hip};
use crate::{
    core::{
        events::{self, Registration},
        thread::Thread,
        writer,
    },
    event_type::{Fields, Pointer, Status},
    gpu_calls::{ARGUMENT_WORDS, Allocated, ArgumentType, Effect, copy_kind},
    hip_calls::{self, Parameter},
    record,
    sdk_interface::CallName,
};
use core::{
    array,
    ffi::CStr,
    mem, slice,
    sync::atomic::{AtomicBool, AtomicU8, Ordering::*},
};

type Arguments = [u64; ARGUMENT_WORDS];

const ABSENT: u8 = u8::MAX;
/// How many 32-bit halves of the SDK's arguments can be read.
const HALF_COUNT: u8 = 22;

struct Call {
    event_type: Registration,
    returns_status: AtomicBool,
    has_arguments: AtomicBool,
    is_launch: AtomicBool,
    is_allocation: AtomicBool,
    has_config: AtomicBool,
    /// Which words of a copy's arguments are its source and its kind.
    source_word: AtomicU8,
    kind_word: AtomicU8,
    /// For each half of the record's arguments, the half of the SDK's that belongs there.
    halves: [AtomicU8; 2 * ARGUMENT_WORDS],
}

// SAFETY: every field consists of atomics, for which zero is valid.
static CALLS: [Call; 1024] = unsafe { mem::zeroed() };

impl Call {
    /// Learns about the call by its name, and declares it to the collector.
    #[cold]
    fn define(&self, id: u32, name: CallName) {
        let name = name(id);
        // SAFETY: it is null or a static string.
        let name = if name.is_null() { c"unknown" } else { unsafe { CStr::from_ptr(name) } };
        let name = name.to_bytes();
        let known = hip_calls::position(name).and_then(|at| hip_calls::CALLS.get(at));
        let parameters = known.map_or(&[][..], |call| call.1);
        let starts = word_starts(name, parameters);
        let mut passed = hip_calls::passed_halves(parameters);
        for place in &self.halves {
            let in_struct = |half: u8| Some(starts.get(usize::from(half / 2))? + half % 2);
            place.store(passed.next().flatten().and_then(in_struct).unwrap_or(ABSENT), Relaxed);
        }
        let word_of = |wanted| {
            let found = hip_calls::arguments(name).find(|argument| argument.2 == wanted);
            found.map_or(ABSENT, |argument| argument.1 / 8)
        };
        self.has_arguments.store(!parameters.is_empty(), Relaxed);
        self.is_launch.store(hip_calls::effect(name) == Effect::Launch, Relaxed);
        self.is_allocation.store(hip_calls::is_allocation(name), Relaxed);
        self.has_config.store(hip_calls::has_config(name), Relaxed);
        self.source_word.store(word_of(ArgumentType::Source), Relaxed);
        self.kind_word.store(word_of(ArgumentType::CopyKind), Relaxed);
        self.returns_status.store(hip_calls::returns_status(name), Relaxed);
        let results = match name {
            _ if hip_calls::is_allocation(name) => Allocated::FIELDS,
            _ if hip_calls::returns_status(name) => Status::FIELDS,
            _ => &[],
        };
        self.event_type.declare(&hip_calls::declaration(name), hip_calls::fields(name), results);
    }

    /// # Safety
    /// `given` must be the SDK's arguments of this call, which is about to be made.
    unsafe fn arguments(&self, given: *const u8) -> Option<Arguments> {
        let half = |index: usize| match self.halves.get(index).map(|it| it.load(Relaxed)) {
            // SAFETY: it is within the union, and a part of one of the call's arguments.
            Some(at @ ..HALF_COUNT) => unsafe { given.cast::<u32>().add(at.into()).read() }.into(),
            _ => 0u64,
        };
        let mut words = array::from_fn(|word| half(2 * word + 1) << 32 | half(2 * word));
        if self.has_config.load(Relaxed) {
            // SAFETY: HIP is about to read the configuration too.
            return unsafe { hip::with_config(words) };
        }
        self.settle_direction(&mut words);
        Some(words)
    }

    /// A copy that HIP makes with a kernel has no direction but that of its call.
    fn settle_direction(&self, words: &mut Arguments) -> Option<()> {
        let ends = [*words.get(usize::from(self.source_word.load(Relaxed)))?, words[0]];
        let word = words.get_mut(usize::from(self.kind_word.load(Relaxed)))?;
        let mut actual = *word;
        if actual == u64::from(copy_kind::DEFAULT) {
            // `hipMemcpyKind` has one bit for each end that is on a device.
            let [from, to] = ends.map(|address| u64::from(hip::owner_of(address).is_some()));
            actual = from << 1 | to;
        }
        *word |= actual << 32;
        Some(())
    }
}

/// Where each word that a caller passes begins in a C struct of the parameters, counted in halves.
/// A parameter that is not listed is taken to fill a word, as each does with its padding.
fn word_starts(name: &[u8], parameters: &[Parameter]) -> [u8; 13] {
    if name.starts_with(b"hipMemset3D") {
        // Two structs are passed on the stack, though they come first and third.
        return [8, 16, 0, 0, 0, 0, 0, 2, 4, 6, 10, 12, 14];
    }
    // The halves that each word fills if it holds 32-bit values, and otherwise 0.
    let mut narrow = [0; 13];
    for parameter in parameters {
        let halves = || hip_calls::passed_halves(slice::from_ref(parameter)).flatten();
        if halves().count() != 2 {
            for half in halves() {
                narrow.get_mut(usize::from(half / 2)).into_iter().for_each(|count| *count += 1);
            }
        }
    }
    let mut end = 0;
    narrow.map(|count: u8| {
        let start = if count == 0 { end + end % 2 } else { end };
        end = start + if count == 0 { 2 } else { count };
        start
    })
}

/// # Safety
/// `given` must be the SDK's arguments of the call `id`, which is about to be made.
pub(super) unsafe extern "C" fn begin_call(id: u32, given: *const u8, name: CallName) {
    let thread = Thread::current();
    let open = &thread.state::<Rocm>().open_call;
    let is_nested = open.sdk_depth.replace(open.sdk_depth.get() + 1) > 0;
    let is_shown = !is_nested && thread.is_recording() && !thread.hides_calls.get();
    let Some(call) = CALLS.get(id as usize).filter(|_| is_shown) else { return };
    if !call.event_type.is_declared() {
        call.define(id, name);
    }
    let correlation = hip::next_correlation(thread);
    open.correlation.set(correlation);
    open.awaits_kernel.set(call.is_launch.load(Relaxed));
    // SAFETY: `given` is this call's arguments, as the caller promises.
    match call.has_arguments.load(Relaxed).then(|| unsafe { call.arguments(given) }).flatten() {
        Some(arguments) => call.event_type.begin(thread, correlation, arguments),
        None => call.event_type.begin(thread, correlation, ()),
    }
}

/// # Safety
/// `given` must be the SDK's arguments of the call `id`, which is returning. `result` is the
/// start of what it returns.
pub(super) unsafe extern "C" fn end_call(id: u32, given: *const u8, result: i32) {
    let thread = Thread::current();
    let open = &thread.state::<Rocm>().open_call;
    if open.sdk_depth.replace(open.sdk_depth.get().saturating_sub(1)) != 1 {
        return;
    }
    let correlation = open.correlation.replace(0);
    let Some(call) = CALLS.get(id as usize).filter(|_| correlation != 0) else { return };
    // SAFETY: an allocation that succeeds has stored an address where its first argument points.
    let allocated = || unsafe { given.cast::<*const u64>().read().as_ref().copied() };
    let has_failed = result != 0;
    let address = (call.is_allocation.load(Relaxed) && !has_failed).then(allocated).flatten();
    match address.filter(|&address| address != 0) {
        Some(address) => {
            let (address, device) = (Some(Pointer(address)), hip::owner_of(address));
            call.event_type.end(thread, Allocated { result: Some(0), address, device });
        }
        None if call.returns_status.load(Relaxed) => {
            call.event_type.end(thread, Status { result: result.into() });
        }
        None => events::end_innermost(thread),
    }
    if open.awaits_kernel.replace(false) && has_failed {
        writer::emit(record::LaunchFailed { correlation }, &[]);
    }
}
