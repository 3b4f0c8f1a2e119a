//! NVTX. It lives in headers, and each library that includes them has a table of functions. They
//! ask to have it filled, because the launcher names this library in `NVTX_INJECTION64_PATH`.
//!
//! The default domain shares its ranges with ROCTX.

macro_rules! slots {
    ($($slot:literal => $function:expr),* $(,)?) => {
        &[$(($slot, $function as *const c_void)),*]
    };
}

mod domains;
mod payloads;
mod schemas;
mod text;

use crate::{
    core::{
        message::Message,
        ranges,
        source::{AllSources, Source},
        sys::{self, number},
        writer,
    },
    record,
};
use core::{
    ffi::{c_int, c_void},
    ptr,
};
use domains::Domain;
use text::{Attributes, Interned, Wide};

pub(super) struct Nvtx;

impl Source for Nvtx {
    type ThreadState = domains::OpenDomains;
}

type Slot = *mut *const c_void;

#[repr(C)]
struct Callbacks {
    _size: usize,
    table_of: extern "C" fn(u32, &mut *const Slot, &mut u32) -> c_int,
}

/// The forms in which NVTX's functions take a name.
trait Name: Copy {
    fn with<T>(self, work: impl FnOnce(Message) -> T) -> T;
}

type Ex<'a> = Option<&'a Attributes>;

/// Slots that are left alone do nothing.
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn InitializeInjectionNvtx2(
    exports: extern "C" fn(u32) -> Option<&'static Callbacks>,
) -> c_int {
    const CALLBACKS: u32 = 1;
    let Some(callbacks) = exports(CALLBACKS) else { return 0 };
    let fill = |module, functions: &[(u32, *const c_void)]| {
        let (mut table, mut len) = (ptr::null(), 0);
        if (callbacks.table_of)(module, &mut table, &mut len) != 0 {
            for &(index, function) in functions.iter().filter(|slot| slot.0 < len) {
                // SAFETY: the table is that long, and holds null or the address of a slot.
                if let Some(slot) = unsafe { (*table.add(index as usize)).as_mut() } {
                    *slot = function;
                }
            }
        }
    };
    let [core, driver, runtime, with_domains] = [1, 2, 4, 5];
    fill(
        core,
        slots! {
            1 => mark::<Ex>, 2 => ranges::mark, 3 => mark::<Wide>,
            4 => start::<Ex>, 5 => ranges::start, 6 => start::<Wide>,
            7 => ranges::stop,
            8 => push::<Ex>, 9 => ranges::push, 10 => push::<Wide>,
            11 => ranges::pop,
            14 => name_thread::<Message>, 15 => name_thread::<Wide>,
        },
    );
    fill(
        driver,
        slots! {
            1 => name_device::<Message>, 2 => name_device::<Wide>,
            5 => name_stream::<Message>, 6 => name_stream::<Wide>,
        },
    );
    fill(
        runtime,
        slots! {
            1 => name_device::<Message>, 2 => name_device::<Wide>,
            3 => name_stream::<Message>, 4 => name_stream::<Wide>,
        },
    );
    fill(
        with_domains,
        slots! {
            1 => mark_in::<Ex>, 2 => start_in::<Ex>, 3 => stop_in, 4 => push_in::<Ex>, 5 => pop_in,
            10 => register::<Message>, 11 => register::<Wide>,
            12 => create_domain::<Message>, 13 => create_domain::<Wide>,
        },
    );
    1
}

extern "C" fn mark<N: Name>(text: N) {
    text.with(|text| ranges::mark(text));
}

extern "C" fn start<N: Name>(name: N) -> u64 {
    name.with(|name| ranges::start(name))
}

extern "C" fn push<N: Name>(name: N) -> i32 {
    name.with(|name| ranges::push(name))
}

extern "C" fn mark_in<N: Name>(domain: Option<Domain>, text: N) {
    domain.map_or_else(|| mark(text), |domain| text.with(|text| domain.mark(text)));
}

extern "C" fn start_in<N: Name>(domain: Option<Domain>, name: N) -> u64 {
    domain.map_or_else(|| start(name), |domain| name.with(|name| domain.start(name)))
}

extern "C" fn stop_in(_: Option<Domain>, id: u64) {
    ranges::stop(id);
}

extern "C" fn push_in<N: Name>(domain: Option<Domain>, name: N) -> i32 {
    domain.map_or_else(|| push(name), |domain| name.with(|name| domain.push(name)))
}

extern "C" fn pop_in(domain: Option<Domain>) -> i32 {
    domain.map_or_else(|| ranges::pop(), Domain::pop)
}

extern "C" fn register<N: Name>(_: Option<Domain>, text: N) -> Message {
    text.with(Interned::new).map_or(Message::NULL, Interned::message)
}

extern "C" fn create_domain<N: Name>(name: N) -> Option<Domain> {
    name.with(Interned::new).map(Domain)
}

/// Programs pass the system's id of a thread, or for their own the low half of its `pthread_t`.
extern "C" fn name_thread<N: Name>(id: u32, name: N) {
    let id = if id == sys::pthread_self() as u32 { sys::thread_id() } else { id };
    // SAFETY: signal 0 only asks whether this process has such a thread.
    if unsafe { sys::call(number::TGKILL, [sys::process_id() as usize, id as usize]) }.is_some() {
        name.with(|name| {
            writer::emit(record::NameThreadById { thread_id: id.into() }, name.checked())
        });
    }
}

extern "C" fn name_device<N: Name>(ordinal: i32, name: N) {
    if let Ok(index) = ordinal.try_into() {
        name.with(|name| writer::emit(record::NameDevice { index }, name.checked()));
    }
}

extern "C" fn name_stream<N: Name>(stream: usize, name: N) {
    name.with(|name| AllSources::name_cuda_stream(stream, name.checked()));
}
