//! Registers with a HIP that is already running, at an attach, and unregisters at the detach.

use super::{
    MAX_COPIES, agents, attach, callback, flush, layout, library, outstanding, register_function,
    streams::Streams,
};
use crate::{
    core::{library::Library, objects, sys, writer},
    record,
    sources::rocm,
};
use core::{
    ffi::c_void,
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

pub(crate) use flush::await_work;
pub(crate) use outstanding::is_record_due as is_work_due;

/// A bit for each copy that was joined, and for each that has shown no sign of a GPU since.
static JOINED: AtomicUsize = AtomicUsize::new(0);
static UNSEEN: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn join() {
    outstanding::reset();
    agents::forget();
    rocm::note_rocr_start();
    let mut found = [0; MAX_COPIES];
    let mut places = found.iter_mut();
    objects::for_each(|object| {
        if let Some(address) = object.definition(&[b"hipApiName"]) {
            places.next().into_iter().for_each(|place| *place = address);
        }
    });
    UNSEEN.store(usize::MAX, Relaxed);
    let addresses = found.into_iter().filter(|&address| address != 0);
    for copy in addresses.filter_map(|address| attach(address as *const c_void)) {
        Streams::of(copy).into_iter().for_each(Streams::clear);
        // Here, so that none of the program's threads waits for the measurement.
        layout::forget_failure(copy);
        layout::learn(copy);
        JOINED.fetch_or(1 << copy, Relaxed);
        register(copy, callback::for_copy(copy));
        writer::emit(record::HipJoined {}, &[]);
    }
}

pub(crate) fn leave() {
    let joined = JOINED.swap(0, Relaxed);
    (0..MAX_COPIES).filter(|copy| joined >> copy & 1 != 0).for_each(|it| register(it, ptr::null()));
}

fn register(copy: usize, callback: *const c_void) {
    if let Some(register) = library(copy).and_then(register_function) {
        register(callback);
    }
}

/// HIP may be loaded and not yet started. Its first command proves that HSA can be asked.
#[inline]
pub(crate) fn note_device_use(copy: usize) {
    if UNSEEN.load(Relaxed) >> copy & 1 != 0 {
        describe(copy);
    }
}

#[cold]
fn describe(copy: usize) {
    if UNSEEN.fetch_and(!(1 << copy), Relaxed) >> copy & 1 != 0 {
        sys::keeping_errno(|| {
            agents::describe(Library::GLOBAL).or_else(|| agents::describe(library(copy)?));
            flush::arrange(copy);
        });
    }
}
