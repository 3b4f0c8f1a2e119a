//! Gives an event the Python stack of its thread.
//!
//! A thread's frames do not change while it is in C code, so it can read them without the global
//! lock. A record holds only a hash of the stack. The frames and their code objects are sent when
//! that hash is new.

pub(crate) mod codes;

use super::{session::SESSION, sys, thread::Thread, writer};
use crate::{
    python::{self, Frames, HashedStack, Layout, Memory, STACK_SLOTS},
    record::{DefinePythonStack, PythonStack},
};
use core::{
    mem, ptr,
    sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*},
};

/// `PyGILState_GetThisThreadState`, which gives 0 on a thread that is not Python's.
pub(crate) type ThisThreadState = unsafe extern "C" fn() -> u64;

/// The address of a [`ThisThreadState`], or 0 while stacks must not be read.
static THIS_THREAD_STATE: AtomicUsize = AtomicUsize::new(0);
/// The address of the interpreter's [`Layout`], or 0.
static LAYOUT: AtomicUsize = AtomicUsize::new(0);
/// How many threads are reading their frames.
static READERS: AtomicU32 = AtomicU32::new(0);
/// The hashes of the stacks that the collector knows.
static STACKS: [AtomicU64; STACK_SLOTS] = [const { AtomicU64::new(0) }; _];

/// This process's memory, read directly.
pub(crate) struct OwnMemory(());

impl OwnMemory {
    /// # Safety
    /// It may be used only with the [`layout`], on objects and frames that are alive.
    #[inline(always)]
    pub(crate) unsafe fn new() -> Self {
        Self(())
    }
}

impl Memory for OwnMemory {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        // SAFETY: the address is within a live object, as `new` requires.
        Some(unsafe { ptr::with_exposed_provenance::<u64>(address as usize).read_volatile() })
    }
}

/// Lets threads read their frames.
///
/// # Safety
/// Both must be those of the running interpreter, and the layout must have been checked on it.
/// [`stop`] must be called before the interpreter frees the frames of other threads.
pub(crate) unsafe fn start(layout: &'static Layout, this_thread_state: ThisThreadState) {
    LAYOUT.store(ptr::from_ref(layout).expose_provenance(), Release);
    THIS_THREAD_STATE.store(this_thread_state as usize, Release);
}

/// Returns once no thread reads its frames.
pub(crate) fn stop() {
    THIS_THREAD_STATE.store(0, SeqCst);
    // The child of a `fork` can have counted a thread that it lacks, so the wait has an end.
    for _ in (0..1000).take_while(|_| READERS.load(SeqCst) != 0) {
        sys::sleep(sys::MILLISECOND / 4);
    }
}

/// The interpreter's layout, once it has been checked.
#[inline(always)]
pub(crate) fn layout() -> Option<&'static Layout> {
    // SAFETY: it is 0 or the address of a static layout.
    unsafe { ptr::with_exposed_provenance::<Layout>(LAYOUT.load(Acquire)).as_ref() }
}

/// Gives the next event that the thread begins its Python stack, if it has one. The thread must be
/// in C code that Python has called, or in none of Python's; so not in a signal handler.
#[inline(always)]
pub(crate) fn record_stack(thread: &'static Thread) {
    if THIS_THREAD_STATE.load(Relaxed) != 0 {
        record_stack_of_python_process(thread);
    }
}

#[inline(never)]
fn record_stack_of_python_process(thread: &'static Thread) {
    let callers = thread.python_callers.get();
    let hash = read_frames(|state, layout, memory| identify_stack(state, callers, layout, memory));
    if let Some(hash) = hash {
        writer::emit_quickly(thread, PythonStack { hash });
    }
}

/// A number that differs between the places in Python from which the thread can have come here.
/// The thread must meet the conditions of [`record_stack`].
pub(crate) fn call_site() -> Option<u64> {
    Some(hash_frames(HashedStack::default())?.hash)
}

/// Runs a call that Python has made, and hashes its callers' frames once, so that events inside it
/// need not read them again. A model is some 60 frames deep, most of which a launch has pushed out
/// of the cache.
#[inline(always)]
pub(crate) fn with_callers_hashed<T>(thread: &Thread, call: impl FnOnce() -> T) -> T {
    let outer = thread.python_callers.get();
    let own = (!thread.is_surely_paused()).then(|| hash_frames(outer)).flatten().unwrap_or(outer);
    thread.python_callers.set(own);
    let result = call();
    // Greenlets end their calls in any order, so the outer one may be over.
    let is_in_order = thread.python_callers.get() == own;
    thread.python_callers.set(if is_in_order { outer } else { HashedStack::default() });
    result
}

#[inline(never)]
fn hash_frames(unchanged: HashedStack) -> Option<HashedStack> {
    read_frames(|state, layout, memory| layout.hash_stack(state, 0, unchanged, memory))
}

#[inline(always)]
fn read_frames<T>(read: impl FnOnce(u64, &Layout, &mut OwnMemory) -> Option<T>) -> Option<T> {
    READERS.fetch_add(1, SeqCst);
    // SAFETY: it is 0 or that function, which any thread may call.
    let thread_state = unsafe {
        mem::transmute::<usize, Option<ThisThreadState>>(THIS_THREAD_STATE.load(SeqCst))
            .map(|this_thread_state| this_thread_state())
    };
    // SAFETY: only this thread changes its frames, and `stop` waits for it.
    let memory = &mut unsafe { OwnMemory::new() };
    let found = thread_state.filter(|&it| it != 0).and_then(|it| read(it, layout()?, memory));
    READERS.fetch_sub(1, Release);
    found
}

#[inline(always)]
fn identify_stack(
    thread_state: u64,
    callers: HashedStack,
    layout: &Layout,
    memory: &mut OwnMemory,
) -> Option<u64> {
    let epoch = u64::from(SESSION.id.load(Relaxed)) << 32 | u64::from(codes::generation());
    let seed = epoch.wrapping_mul(0xd6e8_feb8_6659_fd93);
    let hash = layout.hash_stack(thread_state, seed, callers, memory)?.hash;
    let slot = STACKS.get(python::stack_slot(hash))?;
    if slot.load(Acquire) != hash {
        define_stack(hash, Frames::of(thread_state, layout, memory), layout)?;
        slot.store(hash, Release);
    }
    Some(hash)
}

/// Sends the frames in parts, since the thread's own stack may be small.
#[cold]
fn define_stack(hash: u64, mut frames: Frames<'_, OwnMemory>, layout: &Layout) -> Option<()> {
    let (mut part, mut first) = ([[0; 8]; 64], 0);
    loop {
        let mut len = 0;
        for (place, frame) in part.iter_mut().zip(&mut frames) {
            let frame = frame?;
            // SAFETY: the frame keeps its code object alive.
            unsafe { codes::define(frame.code, layout) }?;
            *place = python::pack_frame(frame.code, frame.instruction).to_le_bytes();
            len += 1;
        }
        let is_last = len < part.len();
        let is_truncated = is_last && frames.is_truncated();
        let body = DefinePythonStack {
            hash,
            first,
            is_last: is_last.into(),
            is_truncated: is_truncated.into(),
        };
        writer::emit(body, part.get(..len)?.as_flattened()).then_some(())?;
        if is_last {
            return Some(());
        }
        first += len as u64;
    }
}
