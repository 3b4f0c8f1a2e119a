//! Sessions that begin and end while the program runs, in a runtime that was loaded late.
//!
//! The exports are called in turn, by one thread that belongs to the attaching tool.

use crate::{
    config::{Config, attach_status, key},
    core::{
        chosen_tracer::PR_SET_PTRACER,
        selection,
        session::{self, SESSION},
        source::{AllSources, Source},
        sys::{self, number},
        writer,
    },
};
use core::ffi::{CStr, c_char};

/// Starts a session with the fields of `config`, and gives an [`attach_status`].
#[unsafe(no_mangle)]
unsafe extern "C" fn rocsys_attach(config: *const c_char) -> u32 {
    if SESSION.is_being_read() {
        return attach_status::BUSY;
    }
    rocsys_detach();
    SESSION.slots.retire();
    // SAFETY: the caller passes a string.
    let config = Config(unsafe { CStr::from_ptr(config) }.to_bytes());
    selection::reset();
    if session::restart(config).is_none() {
        return attach_status::UNREACHABLE;
    }
    AllSources::attach();
    attach_status::STARTED
}

/// Stops recording, and takes the runtime out of the program's calls.
#[unsafe(no_mangle)]
extern "C" fn rocsys_detach() {
    AllSources::before_detach();
    SESSION.close();
    AllSources::detach();
}

/// Has the recording say that something is missing from it.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocsys_report_loss(text: *const c_char) {
    // SAFETY: the caller passes a string.
    writer::report_loss(unsafe { CStr::from_ptr(text) }.to_bytes());
}

/// Gives back the memory of the rings, once the collector has read them.
#[unsafe(no_mangle)]
extern "C" fn rocsys_release() {
    SESSION.slots.retire();
}

/// Keeps a program that has just been loaded from starting, until its launcher has put in the
/// probes and hung up. Later images and children find nobody listening.
pub(super) fn await_probes() -> Option<()> {
    let name = session::config().value(key::HOLD)?;
    // SAFETY: neither call takes a pointer but that to the one byte.
    unsafe {
        let line = session::collector_socket(name)?;
        // Under Yama, this lets the launcher's own child Frida in.
        sys::call(number::PRCTL, [PR_SET_PTRACER, sys::parent_id() as usize]);
        let mut byte = 0u8;
        while sys::call(number::READ, [line.0, &raw mut byte as usize, 1]).is_none() {}
        sys::call(number::PRCTL, [PR_SET_PTRACER, 0]);
    }
    Some(())
}
