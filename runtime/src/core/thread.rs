//! What the runtime keeps for each thread.
//!
//! It lies in initial-exec TLS, which is reached with no call: `thread_local!` can end up in the
//! allocator. Only its own thread touches it, but signal handlers do so at any instruction.

use super::{
    libc, session,
    writer::{self, Writer},
};
use crate::{
    record::Kind,
    sources::{
        cuda::OpenCall,
        nvtx::OpenDomains,
        probes::tail_call::OpenTailCalls,
        rocm::{self, hip},
        sampler::Sampled,
    },
};
use core::{
    arch::{asm, global_asm},
    cell::Cell,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

/// How deep signal handlers may interrupt each other's records before events are dropped.
const WRITER_LEVELS: usize = 4;

/// Starts as zeros.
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
    /// The outermost function entered during this pause. It and its callees need no exit.
    pub paused_frame: Cell<usize>,
    /// One more than the level of the selected region that this thread is in, or 0.
    pub selected_level: Cell<u32>,
    pub hip: hip::ThreadState,
    pub open_call: rocm::OpenCall,
    pub last_correlation: Cell<u64>,
    /// Set while the runtime makes HIP or CUDA calls of its own.
    pub hides_calls: Cell<bool>,
    /// The start and the length of the stack that the program last gave for signal handlers.
    pub signal_stack: Cell<(usize, usize)>,
    pub tail_calls: OpenTailCalls,
    pub sampled: Sampled,
    pub cuda_call: Cell<OpenCall>,
    pub nvtx_domains: OpenDomains,
}

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".globl rocsys_thread",
    ".hidden rocsys_thread",
    ".type rocsys_thread,@object",
    ".balign 16",
    "rocsys_thread: .zero {len}",
    ".popsection",
    len = const size_of::<Thread>(),
);

/// One more than the key whose destructor tells of a thread's end, or 0.
static EXIT_KEY: AtomicU32 = AtomicU32::new(0);

impl Thread {
    #[inline(always)]
    pub(crate) fn current() -> &'static Self {
        let thread: *const Self;
        // SAFETY: the symbol is as large as a `Thread`, for which zeros are valid. The type is not
        // `Sync`, so the reference cannot leave the thread.
        unsafe {
            asm!("mov {0}, qword ptr fs:[0]", "add {0}, [rip + rocsys_thread@GOTTPOFF]",
                out(reg) thread, options(pure, nomem, nostack));
            &*thread
        }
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
    thread.sampled.stop();
    let (session, id) = (&session::SESSION, thread.session.get());
    if session::current().is_some() && id == session.id.load(Relaxed) {
        writer::emit(Kind::ThreadEnd, [], &[]);
        thread.writers.iter().for_each(|writer| writer.release(session));
        thread.sampled.writer.release(session);
    } else if session.is_late(id) {
        thread.writers.iter().for_each(|writer| writer.release(session));
    }
}
