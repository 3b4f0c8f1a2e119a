//! What the runtime asks of each source of events.
//!
//! A source implements the hooks that it needs. The rest of the runtime calls them through
//! [`AllSources`], and so names no source. Every call is resolved at compile time.

use super::{library::Dlsym, objects::Object, symbol_lookup::SymbolLookup};
use core::ffi::c_void;

/// The hooks of one source. Like all of the runtime, they must not allocate or panic.
pub(crate) trait Source {
    /// What the source keeps for each thread, which `Thread::state` gives.
    type ThreadState: StartsAsZeros;

    /// The library's constructor is running. There may be no session.
    fn start() {}

    /// The loader is about to run a file's constructors, at the start or in a `dlopen`. All files
    /// are relocated and no other can be loaded meanwhile, but libc may not have started.
    fn files_loaded() {}

    /// The program is calling `dlsym`. Gives a function that is to answer in place of libc's.
    fn answer_lookup(_lookup: SymbolLookup<'_>) -> Option<Dlsym> {
        None
    }

    /// Our function for a name that the program looks up through a library's handle.
    fn stand_in(_name: &[u8]) -> Option<*const c_void> {
        None
    }

    /// Whether the [stand-in](Self::stand_in) for `name` may replace what that library has.
    fn may_replace(_name: &[u8], _theirs: *const c_void) -> bool {
        true
    }

    /// Whether `object` is a library that a file loaded with `RTLD_DEEPBIND` would call directly,
    /// where the source needs the call to come to us.
    fn is_deep_binding_target(_object: &Object) -> bool {
        false
    }

    /// Whether a name with this first byte can have a [`Self::deep_binding_stand_in`].
    fn is_deep_binding_initial(_initial: u8) -> bool {
        false
    }

    /// Where a reference of `object` to `name` is to lead. `real` gives the function that the
    /// reference leads to without us.
    fn deep_binding_stand_in(
        _object: &Object,
        _name: &[u8],
        _real: &dyn Fn() -> Option<usize>,
    ) -> Option<usize> {
        None
    }

    /// The program is calling `exec`, possibly from a signal handler or a child of `vfork`.
    fn before_exec() {}

    /// The program is calling `_exit`, possibly from a signal handler or a child of `vfork`.
    fn before_immediate_exit() {}

    /// The library's destructor is running, as part of `exit`.
    fn at_exit() {}

    /// A session has been started in a program that was already running.
    fn attach() {}

    /// The session is about to be closed, and can still be written to. There may be none.
    fn before_detach() {}

    /// The session is closed. The source undoes what [`attach`](Self::attach) did, if anything.
    fn detach() {}

    /// The gate has changed, and the calling thread has found that it records.
    fn thread_is_recording() {}

    /// The calling thread is ending, and still has its rings. Only a thread that has recorded, or
    /// has called `Thread::release_at_exit`, is told.
    fn thread_ends() {}

    /// The program has made a stack for a context, or for the calling thread's signal handlers.
    fn stack_created(_start: u64, _len: u64, _is_for_signals: bool) {}

    /// The index that records use for a GPU that the program names.
    fn device_index(_device: DeviceId) -> Option<u64> {
        None
    }

    /// The program is naming a `CUstream` or a `cudaStream_t`.
    fn name_cuda_stream(_stream: usize, _name: &[u8]) {}
}

/// Calls a hook of every source, in the order of the table, which implements [`Source`] for it.
/// Of the hooks that give an `Option`, the first answer counts.
pub(crate) struct AllSources;

/// A type that can lie in the zeroed memory of a new thread. It is never dropped.
///
/// # Safety
/// All zeros must be a valid value.
pub(crate) unsafe trait StartsAsZeros {}

// SAFETY: it has no bytes.
unsafe impl StartsAsZeros for () {}

/// A source that is in the table, which implements this.
///
/// # Safety
/// Each thread's state for the source must lie `STATE_OFFSET` bytes after the start of its `Thread`.
pub(crate) unsafe trait Listed: Source {
    const STATE_OFFSET: usize;
}

/// The ways in which a program can identify a GPU.
#[derive(Clone, Copy)]
pub(crate) enum DeviceId {
    HsaAgent(u64),
    HipOrdinal(usize),
}
