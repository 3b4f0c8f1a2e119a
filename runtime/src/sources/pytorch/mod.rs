//! PyTorch: its ranges, steps, operators, modules and GPU memory.
//!
//! Python asks `dlsym` for the entry point of `torch._C` once PyTorch's libraries are loaded. We then
//! register callbacks with its RecordFunction, as `torch.profiler` does. No header or Python package
//! is involved: builds of one version differ in layout, so every offset is found by a probe, and a
//! probe that fails turns off only what depends on it.

mod fork;
mod inputs;
mod interpreter;
mod memory;
mod modules;
mod operators;
mod record_function;
mod sampling;
mod schedule;
mod tensors;
mod text;
mod user_scopes;

use crate::{
    config::key,
    core::{
        library::{Dlsym, Library},
        session,
        source::{Source, StartsAsZeros},
        symbol_lookup::SymbolLookup,
        sys, writer,
    },
};
use core::{
    cell::{Cell, UnsafeCell},
    mem::MaybeUninit,
    sync::atomic::{AtomicBool, AtomicU8, Ordering::*},
};

pub(super) struct PyTorch;

pub(crate) struct PyTorchThread {
    /// How many of each are open.
    operators: Cell<u32>,
    optimizers: Cell<u32>,
    loaders: Cell<u32>,
    /// Tells the outermost open optimiser from others.
    optimizer: Cell<u64>,
    /// As the outermost open operator found it.
    emits_nvtx: Cell<bool>,
    modules: modules::OpenModules,
}

// SAFETY: it holds integers, flags and a pointer that may be null.
unsafe impl StartsAsZeros for PyTorchThread {}

impl Source for PyTorch {
    type ThreadState = PyTorchThread;

    fn answer_lookup(lookup: SymbolLookup<'_>) -> Option<Dlsym> {
        static IS_FOUND: AtomicBool = AtomicBool::new(false);
        let library = lookup.handle().filter(|_| lookup.name() == b"PyInit__C")?;
        sys::keeping_errno(|| {
            session::current()?;
            let mode = session::config().value(key::PYTORCH)?;
            // Other packages have an extension of the same name.
            library.address(c"_ZTVN2at14RecordFunctionE")?;
            (!IS_FOUND.swap(true, Relaxed)).then(|| start(library, mode))
        });
        None
    }
}

fn start(library: Library, operators: &[u8]) {
    memory::start(library);
    if record_function::probe(library).is_none() {
        return writer::report_loss(
            b"PyTorch's steps, ranges and operators are missing: the RecordFunction of this build \
              is not as rocsys knows it. --disable-categories pytorch leaves PyTorch alone",
        );
    }
    fork::guard_callbacks(library);
    user_scopes::start();
    modules::start();
    let is_sampled = match operators {
        b"all" => false,
        b"sampled" => true,
        _ => return,
    };
    let has_shapes = tensors::probe(library).is_some();
    if !has_shapes {
        writer::report_loss(
            b"the shapes of PyTorch's operators are missing: the tensors of this build are not as \
              rocsys knows them",
        );
    }
    let callback = operators::start(is_sampled, has_shapes);
    if let Some(callback) = callback.filter(|_| is_sampled) {
        sampling::start(callback);
    }
}

/// A value that is set once, and read from any thread without a lock.
struct SetOnce<T> {
    state: AtomicU8,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: only one thread writes the value, and none reads it until that is done.
unsafe impl<T: Sync> Sync for SetOnce<T> {}

impl<T> SetOnce<T> {
    const EMPTY: u8 = 0;
    const BEING_SET: u8 = 1;
    const SET: u8 = 2;

    const fn new() -> Self {
        Self { state: AtomicU8::new(Self::EMPTY), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    /// Later values are ignored.
    fn set(&self, value: T) {
        if self.state.compare_exchange(Self::EMPTY, Self::BEING_SET, Relaxed, Relaxed).is_ok() {
            // SAFETY: no other thread gets here, and none reads before the store below.
            unsafe { (*self.value.get()).write(value) };
            self.state.store(Self::SET, Release);
        }
    }

    #[inline(always)]
    fn get(&self) -> Option<&T> {
        // SAFETY: the value has been written, and never changes.
        (self.state.load(Acquire) == Self::SET)
            .then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }
}

/// Reads a field of one of PyTorch's or Python's objects.
///
/// # Safety
/// `object` must have a `T` at that offset.
#[inline(always)]
unsafe fn field<T: Copy>(object: *const u8, offset: usize) -> T {
    // SAFETY: the caller guarantees that the object has a `T` at that offset.
    unsafe { object.add(offset).cast::<T>().read_unaligned() }
}
