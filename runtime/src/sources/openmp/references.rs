//! Redirects the references that lead into an OpenMP runtime.
//!
//! Python's packages bring copies of their own, so each reference keeps the target that the loader
//! gives it. One that leads to a stub or to another tool is left alone.

use super::{gomp::Entry, ompt, target};
use crate::{
    config::key,
    core::{
        code_names,
        forwarders::{self, Call, Then},
        new_files::LoadWatch,
        objects::{self, Object, Reference},
        writer,
    },
};

const INITIALS: &[u8] = b"Go_";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Runtime {
    Gnu,
    /// LLVM's, Intel's, AMD's or any other with their interface. It also serves GCC's calls.
    Llvm,
}

impl Runtime {
    pub(super) fn of(object: &Object) -> Option<Self> {
        let defines = |name: &[u8]| object.definition(&[name]).is_some();
        defines(b"omp_get_thread_num").then_some(())?;
        match defines(b"__kmpc_fork_call") {
            true => Some(Self::Llvm),
            false => (defines(b"GOMP_parallel") && defines(b"GOMP_barrier")).then_some(Self::Gnu),
        }
    }
}

pub(super) fn redirect_new_files() -> Option<()> {
    static LOADS: LoadWatch = LoadWatch::new();
    let files = LOADS.look(|config| !config.is_on(key::NO_OPENMP))?;
    code_names::forget_all();
    objects::find(Runtime::of)?;
    files.for_each(|object| {
        let runtime = Runtime::of(object);
        let is_user = runtime.is_none() && !target::is_offload_library(object);
        object.each_reference(INITIALS, |symbol, reference| {
            if runtime == Some(Runtime::Llvm) && symbol == b"ompt_start_tool" {
                ompt::stand_in_for_start(reference.address())
                    .and_then(|it| object.redirect(&reference, it));
            } else if is_user && is_followed(symbol) {
                redirect(object, symbol, &reference, files.are_first);
            }
        });
    });
    Some(())
}

fn is_followed(symbol: &[u8]) -> bool {
    Entry::of(symbol).is_some()
        || body_position(symbol).is_some()
        || target::llvm_handler(symbol).is_some()
}

/// Which argument of a function that starts a region is its body.
fn body_position(symbol: &[u8]) -> Option<usize> {
    match (symbol, Entry::of(symbol)) {
        (b"__kmpc_fork_call" | b"__kmpc_fork_call_if", _) => Some(2),
        (_, Some(Entry::Parallel | Entry::ParallelWithReductions | Entry::ParallelStart)) => {
            Some(0)
        }
        _ => None,
    }
}

/// libgomp has two versions of nestable locks, and only the loader knows which one is meant.
fn has_versions(symbol: &[u8]) -> bool {
    symbol.starts_with(b"omp_set_nest_lock")
}

fn redirect(object: &Object, symbol: &[u8], reference: &Reference, is_first: bool) -> Option<()> {
    let is_certain = is_first && !has_versions(symbol);
    let first_definition = || is_certain.then(|| objects::find(|it| it.definition(&[symbol])))?;
    let ours = match object.target(reference).or_else(first_definition) {
        Some(target) => stand_in(symbol, target)?,
        None => forwarders::address(bind, reference.address(), reference.slot_address())?,
    };
    object.redirect(reference, ours)
}

fn stand_in(symbol: &[u8], target: usize) -> Option<usize> {
    if let Some(handler) = target::llvm_handler(symbol) {
        objects::find(|it| (it.contains(target) && target::is_offload_library(it)).then_some(()))?;
        return forwarders::address(handler, target, 0);
    }
    let in_runtime = |runtime: &Object| match Runtime::of(runtime)? {
        Runtime::Gnu => Entry::of(symbol)?.stand_in(runtime, target),
        // OMPT reports these calls, but not the body that names a region.
        Runtime::Llvm => forwarders::address(ompt::note_body, target, body_position(symbol)?),
    };
    objects::find(|object| object.contains(target).then(|| in_runtime(object)))?
}

/// Runs at the first use of a reference that the loader binds lazily, since the right target can
/// depend on what has been loaded by then. Its own target is the code that asks the loader.
extern "C" fn bind(call: &mut Call) -> Then {
    let slot = call.context();
    let mut is_gcc_region = false;
    let mut can_be_called = false;
    let bound = with_reference(slot, |object, symbol, reference| {
        can_be_called = Entry::of(symbol).is_some();
        is_gcc_region = can_be_called && body_position(symbol).is_some();
        let target =
            objects::only_definition(symbol, |_| true).filter(|_| !has_versions(symbol))?;
        let function = stand_in(symbol, target).unwrap_or(target);
        object.redirect(reference, function).map(|()| function)
    });
    if let Some(function) = bound {
        // SAFETY: it is the function that was meant, or its stand-in.
        return unsafe { call.pass_to(function) };
    }
    if !can_be_called {
        return call.pass_on();
    }
    // SAFETY: no entry of libgomp has more than eleven arguments.
    let then = unsafe { call.call_target() };
    with_reference(slot, |object, symbol, reference| {
        let target = object.target(reference)?;
        let is_gnu =
            |it: &Object| it.contains(target).then(|| Runtime::of(it) == Some(Runtime::Gnu));
        if is_gcc_region && objects::find(is_gnu) == Some(true) {
            writer::report_loss(
                b"the first OpenMP region of a library is missing, since several runtimes could \
                  have served it; set LD_BIND_NOW=1",
            );
        }
        object.redirect(reference, stand_in(symbol, target)?)
    });
    then
}

fn with_reference<T>(
    slot: usize,
    mut work: impl FnMut(&Object, &[u8], &Reference) -> Option<T>,
) -> Option<T> {
    objects::find(|object| {
        let mut result = None;
        object.contains(slot).then(|| {
            object.each_reference(INITIALS, |symbol, reference| {
                if reference.slot_address() == slot {
                    result = work(object, symbol, &reference);
                }
            });
        })?;
        Some(result)
    })?
}
