//! Traces MPI calls by redirecting the references that lead into the MPI library.
//!
//! Only the last step into the library is redirected, whether it goes by `MPI_` or `PMPI_`. The
//! Fortran bindings are libraries that take that step too, so each call is seen exactly once.

mod calls;
mod communicators;
mod describe;
mod events;
mod frame;
mod library;
mod polling;
mod requests;
mod scratch;
mod watched;
mod wrapper;

use crate::{
    config::key,
    core::{
        library::Dlsym,
        objects::Object,
        redirection::{Description, RedirectedLibrary},
        source::{Source, StartsAsZeros},
        symbol_lookup::SymbolLookup,
        thread::Thread,
    },
};
use calls::CALLS;
use core::{
    ffi::c_void,
    sync::atomic::{AtomicUsize, Ordering::*},
};

/// Each of [`CALLS`] has a second form, whose name ends in `_c` and whose counts have 64 bits.
const FORM_COUNT: usize = 2 * CALLS.len();

/// The real function of each form, or 0.
static TARGETS: [AtomicUsize; FORM_COUNT] = [const { AtomicUsize::new(0) }; FORM_COUNT];
static LIBRARY: RedirectedLibrary = RedirectedLibrary::new(Description {
    marker: b"PMPI_Init",
    initials: b"MP",
    turned_off_by: key::NO_MPI,
    adopt,
    wrapper_of: |symbol| form_of(symbol).map(frame::address),
});

pub(super) struct MpiCalls;

pub(super) struct ThreadState {
    polling: polling::Polling,
    spare: scratch::SpareMapping,
}

// SAFETY: each field implements `StartsAsZeros`.
unsafe impl StartsAsZeros for ThreadState {}

impl Source for MpiCalls {
    type ThreadState = ThreadState;

    fn at_exit() {
        Thread::current().state::<Self>().polling.finish(Thread::current());
    }

    fn thread_ends() {
        Self::at_exit();
        Thread::current().state::<Self>().spare.release();
    }

    fn files_loaded() {
        LIBRARY.files_loaded();
    }

    fn answer_lookup(lookup: SymbolLookup<'_>) -> Option<Dlsym> {
        LIBRARY.answer_lookup(lookup)
    }

    fn stand_in(name: &[u8]) -> Option<*const c_void> {
        LIBRARY.stand_in(name)
    }

    fn may_replace(name: &[u8], theirs: *const c_void) -> bool {
        LIBRARY.may_replace(name, theirs)
    }
}

fn adopt(object: &Object) {
    let forms = CALLS.iter().flat_map(|call| [(call.name, ""), (call.name, "_c")]);
    for (target, (name, suffix)) in TARGETS.iter().zip(forms) {
        let address = object.definition(&[b"P", name.as_bytes(), suffix.as_bytes()]);
        target.store(address.unwrap_or(0), Release);
    }
    library::adopt(object);
}

/// The form that a symbol names, if the library has it.
fn form_of(symbol: &[u8]) -> Option<usize> {
    let name = symbol.strip_prefix(b"P").unwrap_or(symbol);
    name.starts_with(b"MPI_").then_some(())?;
    let (name, is_large) = name.strip_suffix(b"_c").map_or((name, false), |name| (name, true));
    let call = CALLS.iter().position(|call| call.name.as_bytes() == name)?;
    let form = 2 * call + usize::from(is_large);
    (TARGETS.get(form)?.load(Relaxed) != 0).then_some(form)
}
