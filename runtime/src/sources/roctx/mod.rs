//! The functions of both of AMD's ROCTX libraries. AMD's own are never called, because they keep
//! their own count of levels and ids.

mod attached;

use crate::{
    core::{
        events::EventType,
        gate,
        message::Message,
        objects::Object,
        ranges,
        source::{AllSources, DeviceId, Source},
        sys,
        thread::Thread,
        writer,
    },
    event_type::{EventGroup, Roles},
    fields, record,
};
use core::ffi::c_void;

pub(super) struct Roctx;

impl Source for Roctx {
    type ThreadState = ();

    fn stand_in(name: &[u8]) -> Option<*const c_void> {
        lookup(name)
    }

    fn is_deep_binding_target(object: &Object) -> bool {
        let defines = |name: &[u8]| object.definition(&[name]).is_some();
        defines(b"roctxRangePushA") || defines(b"roctxMarkA")
    }

    fn is_deep_binding_initial(initial: u8) -> bool {
        initial == b'r'
    }

    fn deep_binding_stand_in(
        _: &Object,
        name: &[u8],
        _: &dyn Fn() -> Option<usize>,
    ) -> Option<usize> {
        lookup(name).map(|ours| ours as usize)
    }

    fn attach() {
        attached::reset();
        attached::redirect();
    }

    fn detach() {
        attached::restore();
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxRangePushA(name: Message) -> i32 {
    ranges::push(name)
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxRangePop() -> i32 {
    ranges::pop()
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxMarkA(text: Message) {
    ranges::mark(text);
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxRangeStartA(name: Message) -> u64 {
    ranges::start(name)
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxRangeStop(id: u64) {
    ranges::stop(id);
}

const CALLS: EventGroup<'_> =
    EventGroup { kind: "marker_call", category: "rocm_marker_api", roles: Roles::API_CALL };

fields! {
    struct ThreadId { tid: u64 }
}

static GET_THREAD_ID: EventType<ThreadId> =
    EventType::new(&CALLS, "roctxGetThreadId", Roles::MARKER);

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxGetThreadId(out: Option<&mut u64>) -> i32 {
    let id = sys::thread_id().into();
    let thread = Thread::current();
    if thread.is_recording() {
        GET_THREAD_ID.instant(thread, ThreadId { tid: id });
    }
    if let Some(out) = out {
        *out = id;
    }
    0
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxProfilerPause(thread_id: u64) -> i32 {
    gate::set_paused(thread_id, true);
    0
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxProfilerResume(thread_id: u64) -> i32 {
    gate::set_paused(thread_id, false);
    0
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxNameOsThread(name: Message) -> i32 {
    writer::emit(record::NameThread {}, name.checked());
    0
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxNameHsaAgent(name: Message, agent: Option<&u64>) -> i32 {
    name_device(name, agent.copied().map(DeviceId::HsaAgent))
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxNameHipDevice(name: Message, ordinal: i32) -> i32 {
    name_device(name, usize::try_from(ordinal).ok().map(DeviceId::HipOrdinal))
}

fn name_device(name: Message, device: Option<DeviceId>) -> i32 {
    if let Some(index) = device.and_then(AllSources::device_index) {
        writer::emit(record::NameDevice { index }, name.checked());
    }
    0
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxNameHipStream(name: Message, stream: u64) -> i32 {
    writer::emit(record::NameStream { handle: stream }, name.checked());
    0
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctx_version_major() -> u32 {
    4
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctx_version_minor() -> u32 {
    1
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn roctxRegisterTracerCallback(callback: *const c_void) {
    if !callback.is_null() {
        writer::warn(b"another tool asked for the ROCTX ranges, which only rocsys receives");
    }
}

/// Our definition of a ROCTX function.
fn lookup(name: &[u8]) -> Option<*const c_void> {
    macro_rules! among {
        ($($function:ident)*) => {
            $(if name == stringify!($function).as_bytes() {
                return Some($function as *const c_void);
            })*
        };
    }
    among!(roctxMarkA roctxRangePushA roctxRangePop roctxRangeStartA roctxRangeStop);
    among!(roctxGetThreadId roctxProfilerPause roctxProfilerResume roctxRegisterTracerCallback);
    among!(roctxNameOsThread roctxNameHsaAgent roctxNameHipDevice roctxNameHipStream);
    None
}
