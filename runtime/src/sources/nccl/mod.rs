//! Traces the collectives and messages of NCCL and RCCL, which have the same functions.
//!
//! Their profiler plugin would serve only recent versions, and there is room for one plugin only.
//! Wrapping the calls serves every version, and leaves that place to the user.

mod calls;
mod communicators;
mod wrappers;

use crate::{
    config::key,
    core::{
        library::Dlsym,
        objects::Object,
        redirection::{Description, RedirectedLibrary},
        source::{Source, StartsAsZeros},
        symbol_lookup::SymbolLookup,
    },
};
use calls::CALLS;
use core::{
    cell::Cell,
    ffi::c_void,
    sync::atomic::{AtomicUsize, Ordering::*},
};

static LIBRARY: RedirectedLibrary = RedirectedLibrary::new(Description {
    marker: b"ncclCommInitRank",
    initials: b"n",
    turned_off_by: key::NO_NCCL,
    adopt,
    wrapper_of,
});
/// The real function of each of [`CALLS`], or 0.
static TARGETS: [AtomicUsize; CALLS.len()] = [const { AtomicUsize::new(0) }; CALLS.len()];

pub(super) struct NcclCalls;

/// How many calls of `ncclGroupStart` have not been ended.
pub(super) struct GroupDepth(Cell<u32>);

// SAFETY: it is a number.
unsafe impl StartsAsZeros for GroupDepth {}

impl Source for NcclCalls {
    type ThreadState = GroupDepth;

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
    for (target, call) in TARGETS.iter().zip(&CALLS) {
        target.store(object.definition(&[call.name.as_bytes()]).unwrap_or(0), Release);
    }
    communicators::adopt(object);
}

/// Our function for a symbol, if the library has it.
fn wrapper_of(symbol: &[u8]) -> Option<usize> {
    symbol.starts_with(b"nccl").then_some(())?;
    let index = CALLS.iter().position(|call| call.name.as_bytes() == symbol)?;
    (TARGETS.get(index)?.load(Relaxed) != 0).then(|| wrappers::address(index))?
}
