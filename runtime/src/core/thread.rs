//! What the runtime keeps for each thread.
//!
//! It lies in initial-exec TLS, which is reached with no call: `thread_local!` can end up in the
//! allocator. Only its own thread touches it, but signal handlers do so at any instruction.

use super::{
    libc, session,
    source::{AllSources, Listed, Source},
    sys,
    writer::{self, Writer},
};
use crate::{event_type::CodeName, python::HashedStack, record};
use core::{
    arch::asm,
    cell::Cell,
    ptr,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

/// How deep signal handlers may interrupt each other's records before events are dropped.
const WRITER_LEVELS: usize = 4;

/// Starts as zeros. The state of each source follows it in memory.
#[repr(C)]
pub(crate) struct Thread {
    /// The value of the gate at which this thread was last found to be recording, or paused.
    pub running_gate: Cell<u32>,
    pub paused_gate: Cell<u32>,
    /// The session that the writers belong to.
    pub session: Cell<u32>,
    /// How many pushed ranges are open.
    pub level: Cell<u32>,
    /// A bit for each of the lowest levels, set if its push was not recorded.
    pub hidden_levels: Cell<u64>,
    /// The first is the usual one; each other serves handlers that interrupt the one before.
    pub writers: [Writer; WRITER_LEVELS],
    /// One more than the level of the selected region that this thread is in, or 0.
    pub selected_level: Cell<u32>,
    /// Set while the runtime calls a traced library itself. Sources leave such calls out.
    pub hides_calls: Cell<bool>,
    /// Set inside a traced call of NCCL, whose own NVTX range would show the call a second time.
    pub is_in_nccl: Cell<bool>,
    /// The start and the length of the stack that the program last gave for signal handlers.
    pub signal_stack: Cell<(usize, usize)>,
    /// The label of the library's kernel that the thread is running, or 0. It names the parallel
    /// regions inside, whose own functions are that library's templates.
    pub label: Cell<CodeName>,
    /// Python frames that cannot change, since the thread is inside a call that they made.
    pub python_callers: Cell<HashedStack>,
    /// Has a ring of its own for records that must never wait, and so can interrupt any other.
    pub sample_writer: Writer,
}

/// One more than the key whose destructor tells of a thread's end, or 0.
static EXIT_KEY: AtomicU32 = AtomicU32::new(0);

/// Runs `work`, whose calls of traced libraries are not the program's.
pub(crate) fn hiding_calls<T>(work: impl FnOnce() -> T) -> T {
    let hides_calls = &Thread::current().hides_calls;
    let before = hides_calls.replace(true);
    let result = sys::keeping_errno(work);
    hides_calls.set(before);
    result
}

impl Thread {
    #[inline(always)]
    pub(crate) fn current() -> &'static Self {
        let thread: *const Self;
        // SAFETY: the table of sources defines the symbol, which begins with a `Thread`. Zeros are
        // valid for that. The type is not `Sync`, so the reference cannot leave the thread.
        unsafe {
            asm!("mov {0}, qword ptr fs:[0]", "add {0}, [rip + rocsys_thread@GOTTPOFF]",
                out(reg) thread, options(pure, nomem, nostack));
            &*thread
        }
    }

    /// This thread's state for the source `S`.
    #[inline(always)]
    pub(crate) fn state<S: Listed>(&self) -> &S::ThreadState {
        let address = ptr::from_ref(self).addr() + S::STATE_OFFSET;
        // SAFETY: every `Thread` comes from `current`, whose assembly exposes the whole block.
        // `Listed` vouches for the offset, and `StartsAsZeros` for the first value.
        unsafe { &*ptr::with_exposed_provenance(address) }
    }

    /// Changes whenever the thread writes a record, except for samples and in signal handlers.
    #[inline(always)]
    pub(crate) fn ring_position(&self) -> u64 {
        self.writers[0].head.get()
    }

    /// Arranges for the thread's slots to be handed on when it ends.
    pub(crate) fn release_at_exit(&self) {
        set_exit_round(1);
    }
}

pub(crate) fn watch_exits() {
    /// libc allocates on a thread's first use of a later key.
    const STATIC_KEYS: u32 = 32;
    let mut key = 0;
    // SAFETY: the key is writable.
    if unsafe { libc::pthread_key_create(&mut key, on_exit) } == 0 && key < STATIC_KEYS {
        EXIT_KEY.store(key + 1, Relaxed);
    }
}

fn set_exit_round(round: usize) {
    if let Some(key) = EXIT_KEY.load(Relaxed).checked_sub(1) {
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(key, round) };
    }
}

extern "C" fn on_exit(round: usize) {
    // Destructors run in four rounds, and other keys' may still record, so act in the last.
    if round < 4 {
        return set_exit_round(round + 1);
    }
    let thread = Thread::current();
    AllSources::thread_ends();
    let (session, id) = (&session::SESSION, thread.session.get());
    if session::current().is_some() && id == session.id.load(Relaxed) {
        writer::emit(record::ThreadEnd {}, &[]);
        thread.writers.iter().for_each(|writer| writer.release(session));
        thread.sample_writer.release(session);
    } else if session.is_attached(id) {
        thread.writers.iter().for_each(|writer| writer.release(session));
    }
}
