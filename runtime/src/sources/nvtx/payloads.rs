//! NVTX's payload extension. It has marks and ranges of its own, on the stacks of the plain ones:
//! NCCL pushes a plain range, and pops it with a payload. Of a payload, only its message is read.

use super::{
    Name,
    domains::Domain,
    mark_in, pop_in, push_in,
    schemas::{self, Payload},
    start_in, stop_in,
};
use crate::core::{message::Message, writer};
use core::{
    ffi::{c_int, c_void},
    slice,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

#[repr(C)]
struct Module {
    _version: u16,
    _size: u16,
    id: u16,
    layout: u16,
    segment_count: usize,
    segments: Option<&'static Segment>,
}

#[repr(C)]
struct Segment {
    _id: usize,
    slot_count: usize,
    slots: *mut *const c_void,
}

/// The payloads of one call. The pointer is null, or that of so many.
#[derive(Clone, Copy)]
struct Payloads(Option<Domain>, *const Payload, usize);

impl Name for Payloads {
    fn with<T>(self, work: impl FnOnce(Message) -> T) -> T {
        let Self(domain, first, count) = self;
        // SAFETY: the pointer is not null, so the program has passed `count` payloads there.
        let all = (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, count) });
        schemas::with_name(domain, all.unwrap_or_default(), work)
    }
}

/// NVTX turns off the slots that are left alone, as are those of its other extensions.
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn InitializeInjectionNvtxExtension(module: &Module) -> c_int {
    const PAYLOADS: u16 = 2;
    /// Schemas are laid out differently under other values.
    const KNOWN_LAYOUT: u16 = 0x0104;
    let segment = module.segments.filter(|_| module.id == PAYLOADS && module.segment_count > 0);
    let Some(segment) = segment else { return 1 };
    let fill = |functions: &[(usize, *const c_void)]| {
        for &(index, function) in functions.iter().filter(|slot| slot.0 < segment.slot_count) {
            // SAFETY: the segment has that many slots.
            unsafe { segment.slots.add(index).write(function) };
        }
    };
    fill(slots! { 2 => mark, 3 => push, 4 => pop_in, 5 => start, 6 => stop_in, 7 => is_enabled });
    if module.layout == KNOWN_LAYOUT {
        fill(slots! { 0 => schemas::register, 16 => submit, 17 => submit });
    }
    1
}

extern "C" fn mark(domain: Option<Domain>, first: *const Payload, count: usize) {
    mark_in(domain, Payloads(domain, first, count));
}

extern "C" fn push(domain: Option<Domain>, first: *const Payload, count: usize) -> i32 {
    push_in(domain, Payloads(domain, first, count))
}

extern "C" fn start(domain: Option<Domain>, first: *const Payload, count: usize) -> u64 {
    start_in(domain, Payloads(domain, first, count))
}

extern "C" fn is_enabled() -> u8 {
    1
}

/// Such events come after the fact, with times from a clock of the program's own.
extern "C" fn submit() {
    static HAS_REPORTED: AtomicBool = AtomicBool::new(false);
    if !HAS_REPORTED.swap(true, Relaxed) {
        writer::report_loss(
            b"the events that the program gave to nvtxEventSubmit or nvtxEventBatchSubmit are \
              missing: rocsys does not read deferred events",
        );
    }
}
