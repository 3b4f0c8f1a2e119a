//! Records HIP's API calls, through the two hooks in the block that HIP keeps for each.
//!
//! "A prepared block" below is one that [`prepare`] was given, of the same copy of HIP, and whose
//! call has not returned. HIP has then written its arguments, and the rest is uninitialised.

use super::{
    MAX_COPIES, agents, api_name, flusher,
    layout::{self, Hooks},
    library, name_of,
    outstanding::{self, Expected},
    stream_end,
};
use crate::{
    core::{
        bytes,
        events::{self, Registration},
        sys,
        thread::Thread,
        writer,
    },
    event_type::{Fields, Pointer},
    gpu_calls::{
        ARGUMENT_WORDS, Allocated, ArgumentType, Effect, LEGACY_STREAM, PER_THREAD_STREAM,
        copy_kind,
    },
    hip_calls::{self, PER_THREAD_SUFFIX},
    record,
    sources::rocm::Rocm,
};
use core::{
    arch::{asm, naked_asm},
    array, mem,
    sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::*},
};

type Arguments = [u64; ARGUMENT_WORDS];

/// The correlation id of calls made during a pause, whose work is left out too.
pub(super) const HIDDEN: u64 = u64::MAX;
/// Each copy of HIP has its own range of call numbers, since ids move between versions.
pub(super) const IDS_PER_COPY: usize = 1024;
const UNKNOWN_DEVICE: u32 = u32::MAX;
const ABSENT: u8 = u8::MAX;

/// What is known about the call with one id.
struct Call {
    event_type: Registration,
    /// That of its form for which the null stream is the thread's own, if it has one.
    per_thread_type: Registration,
    /// Whether it has no effect and no arguments.
    is_plain: AtomicBool,
    effect: AtomicU8,
    is_transfer: AtomicBool,
    is_allocation: AtomicBool,
    has_config: AtomicBool,
    /// Which words of the arguments are the stream and, for a copy, its source and its kind.
    stream_word: AtomicU8,
    source_word: AtomicU8,
    kind_word: AtomicU8,
    /// As in a `CallLayout`, except that the site is the low half of an address.
    halves: [AtomicU16; 2 * ARGUMENT_WORDS],
    per_thread_site: AtomicU32,
}

// SAFETY: every field consists of atomics, for which zero is valid.
static CALLS: [Call; MAX_COPIES * IDS_PER_COPY] = unsafe { mem::zeroed() };

impl Call {
    #[inline(always)]
    fn get(copy: usize, id: u32) -> &'static Self {
        let number = number(copy, id);
        let call = &CALLS[number];
        if !call.event_type.is_declared() {
            call.define(number);
        }
        call
    }

    fn effect(&self) -> Effect {
        Effect::from_code(self.effect.load(Relaxed)).unwrap_or(Effect::Other)
    }

    /// Learns about the call by its name, and declares it to the collector.
    #[cold]
    fn define(&self, number: usize) -> Option<()> {
        let copy = number / IDS_PER_COPY;
        let api_name = sys::keeping_errno(|| api_name(library(copy)?))?;
        let name = name_of(api_name, (number % IDS_PER_COPY) as u32);
        let (effect, position) = (hip_calls::effect(name), hip_calls::position(name));
        let measured = position.and_then(|it| layout::of_call(copy, it)).unwrap_or_default();
        let word_of = |wanted| {
            let found = hip_calls::arguments(name).find(|argument| argument.2 == wanted);
            found.map_or(ABSENT, |argument| argument.1 / 8)
        };
        let has_arguments = measured.halves[0] != 0;
        self.is_plain.store(effect == Effect::Other && !has_arguments, Relaxed);
        self.effect.store(effect as u8, Relaxed);
        self.is_transfer.store(hip_calls::is_transfer(name), Relaxed);
        self.is_allocation.store(hip_calls::is_allocation(name), Relaxed);
        self.has_config.store(hip_calls::has_config(name), Relaxed);
        self.stream_word.store(word_of(ArgumentType::Stream), Relaxed);
        self.source_word.store(word_of(ArgumentType::Source), Relaxed);
        self.kind_word.store(word_of(ArgumentType::CopyKind), Relaxed);
        self.halves.iter().zip(measured.halves).for_each(|(to, half)| to.store(half, Relaxed));
        let results = if hip_calls::is_allocation(name) { Allocated::FIELDS } else { &[] };
        let declare = |event_type: &Registration, name: &[u8]| {
            let declaration = hip_calls::declaration(name);
            event_type.declare(&declaration, hip_calls::fields(name), results).then_some(())
        };
        if measured.per_thread_site != 0 {
            let site = measured.per_thread_site.wrapping_add(api_name as usize as u32);
            self.per_thread_site.store(site, Relaxed);
            let mut buffer = [0; 64];
            let long_name = bytes::join(&mut buffer, &[name, PER_THREAD_SUFFIX.as_bytes()]);
            declare(&self.per_thread_type, long_name)?;
        }
        let is_work = matches!(effect, Effect::Launch | Effect::Work);
        if is_work && position.is_some() && !has_arguments && !layout::is_missing(copy) {
            writer::report_loss(
                b"this HIP does not show a tracer the arguments of some of its launches or copies, \
                  so their streams and sizes are missing; try --rocm-backend sdk",
            );
        }
        declare(&self.event_type, name)
    }

    /// `None` if it has none, or if they were not found.
    ///
    /// # Safety
    /// `block` must be a prepared block of this call.
    #[inline(always)]
    unsafe fn arguments(&self, block: *const u64) -> Option<Arguments> {
        let place =
            |index: usize| usize::from(self.halves[index % self.halves.len()].load(Relaxed));
        // SAFETY: the measurement saw HIP write each of these halves. An unused one has the place 0,
        // which is the correlation id that `prepare` wrote.
        let half = |index| u64::from(unsafe { block.cast::<u32>().add(place(index)).read() });
        (place(0) != 0).then(|| array::from_fn(|word| half(2 * word + 1) << 32 | half(2 * word)))
    }
}

#[inline(always)]
fn number(copy: usize, id: u32) -> usize {
    copy % MAX_COPIES * IDS_PER_COPY + id as usize % IDS_PER_COPY
}

/// Whether the call with this id can cause device work.
pub(super) fn causes_work(copy: usize, id: u32) -> bool {
    matches!(Call::get(copy, id).effect(), Effect::Launch | Effect::Work)
}

/// Has HIP call the hooks.
///
/// # Safety
/// `block` must be what this copy of HIP gave its tracer for a call, and `hooks` must have been
/// measured on that HIP.
#[inline(always)]
pub(super) unsafe fn prepare<const COPY: usize>(thread: &Thread, block: *mut u64, hooks: Hooks) {
    let (correlation, on_exit) = match thread.is_recording() {
        true => (next_correlation(thread), exit as *const () as u64),
        false => (HIDDEN, 0),
    };
    // SAFETY: HIP reads these three words of the block, as was measured.
    unsafe {
        block.write(correlation);
        block.add(hooks.enter).write(enter::<COPY> as *const () as u64);
        block.add(hooks.exit).write(on_exit);
    }
}

/// Threads take ids in batches, so that they share no cache line.
#[inline]
pub(crate) fn next_correlation(thread: &Thread) -> u64 {
    const BATCH: u64 = 1024;
    static NEXT_BATCH: AtomicU64 = AtomicU64::new(0);
    let mut last = thread.state::<Rocm>().last_correlation.get();
    if last.is_multiple_of(BATCH) {
        last = NEXT_BATCH.fetch_add(BATCH, Relaxed);
    }
    thread.state::<Rocm>().last_correlation.set(last + 1);
    last + 1
}

/// Passes its return address on.
#[unsafe(naked)]
unsafe extern "C" fn enter<const COPY: usize>() {
    naked_asm!(".cfi_startproc", "mov rdx, [rsp]", "jmp {}", ".cfi_endproc", sym begin::<COPY>)
}

/// # Safety
/// `block` must be a prepared block of the call `id`.
unsafe extern "C" fn begin<const COPY: usize>(id: u32, block: *mut u64, site: usize) {
    let call = Call::get(COPY, id);
    if !call.is_plain.load(Relaxed) {
        let hook = exit_in_full::<COPY> as *const () as u64;
        // SAFETY: the block is prepared, and so has hooks. HIP reads this one only at the end.
        return unsafe {
            layout::hooks(COPY).inspect(|hooks| block.add(hooks.exit).write(hook));
            begin_in_full(call, number(COPY, id), block, site as u32)
        };
    }
    // SAFETY: a prepared block begins with its correlation id.
    let correlation = unsafe { block.read() };
    if correlation != HIDDEN {
        call.event_type.begin(Thread::current(), correlation, ());
    }
}

extern "C" fn exit() {
    events::end_innermost(Thread::current());
}

/// # Safety
/// `block` must be a prepared block of `call`.
#[inline(never)]
unsafe fn begin_in_full(call: &Call, number: usize, block: *const u64, site: u32) {
    let thread = Thread::current();
    // SAFETY: the block is a prepared block of this call. HIP is about to read the configuration
    // too.
    let (correlation, mut arguments) = unsafe {
        let arguments = call.arguments(block);
        let has_config = call.has_config.load(Relaxed);
        (
            block.read(),
            if has_config { arguments.and_then(|it| with_config(it)) } else { arguments },
        )
    };
    let is_per_thread = site == call.per_thread_site.load(Relaxed) && site != 0;
    let (effect, first) = (call.effect(), arguments.map(|arguments| arguments[0]));
    if is_disruptive(effect) {
        flusher::hold();
    }
    let copy = number / IDS_PER_COPY;
    match effect {
        Effect::Other if call.is_allocation.load(Relaxed) => {
            // SAFETY: that argument of an allocation is null or the place for its result.
            thread
                .state::<Rocm>()
                .hip
                .old_pointer
                .set(first.map_or(0, |place| unsafe { pointer_at(place) }));
        }
        Effect::Other => {}
        Effect::Launch | Effect::Work => {
            let word = usize::from(call.stream_word.load(Relaxed));
            let stream = arguments.map(|it| match it.get(word).copied().unwrap_or(0) {
                ..=LEGACY_STREAM if is_per_thread => PER_THREAD_STREAM,
                stream => stream.max(LEGACY_STREAM),
            });
            if stream == Some(PER_THREAD_STREAM) {
                stream_end::note_per_thread_stream(copy);
            }
            thread.state::<Rocm>().hip.stream.set(stream.unwrap_or(0));
            let expected = match effect {
                _ if correlation == HIDDEN => Expected::Nothing,
                Effect::Launch => outstanding::note_launch(),
                _ if call.is_transfer.load(Relaxed) => Expected::Transfer,
                _ => Expected::Anything,
            };
            thread.state::<Rocm>().hip.open_call.set((correlation, expected));
            arguments.iter_mut().for_each(|arguments| _ = settle_direction(call, arguments));
        }
        Effect::BeginCapture => outstanding::note_capture(1),
        Effect::EndCapture => outstanding::note_capture(-1),
        Effect::SetDevice => {
            thread.state::<Rocm>().hip.device.set(first.map_or(UNKNOWN_DEVICE, |it| it as u32))
        }
        Effect::SetContext => thread.state::<Rocm>().hip.device.set(UNKNOWN_DEVICE),
        Effect::DestroyStream | Effect::ResetDevice => stream_end::forget(copy, first),
    }
    if correlation != HIDDEN {
        thread.state::<Rocm>().open_call.correlation.set(correlation);
        let event_type = if is_per_thread { &call.per_thread_type } else { &call.event_type };
        match arguments {
            Some(arguments) => event_type.begin(thread, correlation, arguments),
            None => event_type.begin(thread, correlation, ()),
        }
    }
}

/// Whether a query from another thread could break the call, or be broken by it.
fn is_disruptive(effect: Effect) -> bool {
    matches!(
        effect,
        Effect::BeginCapture | Effect::EndCapture | Effect::DestroyStream | Effect::ResetDevice
    )
}

/// Adds the fields of the launch configuration. Both of HIP's types for it begin alike.
///
/// # Safety
/// The second argument must be null or point to a `hipLaunchConfig_t` or a `HIP_LAUNCH_CONFIG`.
pub(crate) unsafe fn with_config([function, config, ..]: Arguments) -> Option<Arguments> {
    #[repr(C)]
    struct Config {
        grid_and_block: [u64; 3],
        shared_bytes: u32,
        stream: u64,
    }
    // SAFETY: the caller guarantees that `config` is null or a launch configuration. The padding is
    // not read.
    let &Config { grid_and_block: [a, b, c], shared_bytes, stream } =
        unsafe { (config as *const Config).as_ref() }?;
    Some([function, config, a, b, c, shared_bytes.into(), stream, 0])
}

/// # Safety
/// `block` must be a prepared block of the call `id`.
unsafe extern "C" fn exit_in_full<const COPY: usize>(id: u32, block: *const u64) {
    let (thread, call) = (Thread::current(), &CALLS[number(COPY, id)]);
    // SAFETY: a prepared block begins with its correlation id.
    let correlation = unsafe { block.read() };
    if is_disruptive(call.effect()) {
        flusher::release();
    }
    thread.state::<Rocm>().hip.stream.set(0);
    thread.state::<Rocm>().open_call.correlation.set(0);
    let open_call = thread.state::<Rocm>().hip.open_call.replace((0, Expected::Nothing));
    if correlation == HIDDEN {
        return;
    }
    // SAFETY: the block is a prepared block of this call.
    match call.is_allocation.load(Relaxed).then(|| unsafe { allocated(call, block) }).flatten() {
        Some(address) => {
            let (address, device) = (Some(Pointer(address)), agents::owner_of(address));
            call.event_type.end(thread, Allocated { result: None, address, device });
        }
        None => events::end_innermost(thread),
    }
    // HIP shows no return value, but a launch for which it made no command has failed.
    if open_call == (correlation, Expected::OneKernel) {
        outstanding::note_failed_launch();
        writer::emit(record::LaunchFailed { correlation }, &[]);
    }
}

/// The address that an allocation gives the program.
///
/// # Safety
/// `block` must be a prepared block of `call`, which must be an allocation.
unsafe fn allocated(call: &Call, block: *const u64) -> Option<u64> {
    // SAFETY: the block is as required, so its first argument is null or the place for the result.
    let (address, size) = unsafe {
        let [place, size, ..] = call.arguments(block)?;
        (pointer_at(place), size)
    };
    // A call that fails may leave the pointer as it was, but memory that was freed can come back.
    let is_new = address != Thread::current().state::<Rocm>().hip.old_pointer.get();
    (address != 0 && (is_new || agents::is_allocated(address, size))).then_some(address)
}

/// Gives 0 where there is no GPU, since HIP then fails without touching the place.
///
/// # Safety
/// `place` must be null or the address of a pointer of the program's, which need not be set.
unsafe fn pointer_at(place: u64) -> u64 {
    let mut pointer = 0;
    if place != 0 && agents::has_gpu() {
        // SAFETY: the place is readable. Rust's own reads are undefined on memory that is not set.
        unsafe {
            asm!("mov {}, [{}]", out(reg) pointer, in(reg) place, options(readonly, nostack))
        };
    }
    pointer
}

/// Up to 6.3, HIP reports a copy within a device as one from the host. If the call does not give
/// the direction either, only the addresses can tell.
fn settle_direction(call: &Call, arguments: &mut Arguments) -> Option<()> {
    let ends = [arguments[0], *arguments.get(usize::from(call.source_word.load(Relaxed)))?];
    let word = arguments.get_mut(usize::from(call.kind_word.load(Relaxed)))?;
    let given = *word as u32;
    let is_within =
        given == copy_kind::DEFAULT && ends.into_iter().all(|it| agents::owner_of(it).is_some());
    let actual = if is_within { copy_kind::DEVICE_TO_DEVICE } else { given };
    *word = u64::from(actual) << 32 | u64::from(given);
    Some(())
}
