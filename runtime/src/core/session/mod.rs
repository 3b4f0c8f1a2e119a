//! This process's link to the collector, which its first event or the constructor starts.

mod connection;
mod restart;
mod slots;
#[cfg(test)]
pub(crate) mod testing;

pub(crate) use connection::collector_socket;
pub(crate) use restart::restart;

use super::{
    bytes, chosen_tracer, environment, filters, gate, sandbox,
    sys::{self, number},
    thread, untraced,
};
use crate::{
    config::{self, Config, key},
    shared::Header,
    untraced::Cause,
};
use connection::connect;
use core::{
    arch::x86_64::{_mm_lfence, _rdtsc},
    ptr,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering::*},
};
use slots::Slots;

const UNSTARTED: u32 = 0;
const STARTING: u32 = 1;
const CONNECTED: u32 = 2;
const UNTRACED: u32 = 3;

/// All of this reads as zero in the child of a `fork`, which therefore starts its own session
/// at its first event, whatever the parent's other threads were doing.
#[repr(C, align(4096))]
pub(crate) struct Session {
    /// See [`Switch::gate_bit`](crate::shared::Switch::gate_bit).
    _padding: [u64; 16],
    /// Changes whenever threads must look again at whether they record: see [`gate`].
    pub gate: AtomicU32,
    /// Sites with lower ids were named to an earlier session, or not at all.
    pub first_site: AtomicU32,
    /// Differs from that of any session before it in this address space.
    pub id: AtomicU32,
    /// The id of the first session that an attach started in this process, or 0.
    first_attached_id: AtomicU32,
    state: AtomicU32,
    header: AtomicPtr<Header>,
    pub uses_tsc: AtomicBool,
    pub never_waits: AtomicBool,
    /// Whether the launcher is in this process's PID namespace.
    pub sees_launcher: AtomicBool,
    /// One more than the heartbeat at which a writer last gave up waiting.
    pub stalled_at: AtomicU64,
    pub slots: Slots,
}

// SAFETY: every field is an atomic, for which zero is valid.
pub(crate) static SESSION: Session = unsafe { core::mem::zeroed() };

/// The next id for a probe site; unlike the session, it survives a `fork`.
pub(crate) static NEXT_SITE: AtomicU32 = AtomicU32::new(1);

/// A copy of the launcher's variable, which outlives a cleared environment.
struct SavedConfig {
    len: usize,
    text: [u8; config::MAX_LEN],
}

/// A copy is never changed or freed, since any thread may be reading it when an attach brings
/// the next one.
static CONFIG: AtomicPtr<SavedConfig> = AtomicPtr::new(ptr::null_mut());

fn save_config(text: &[u8]) -> Option<()> {
    // SAFETY: the mapping is new, long enough and aligned, and zero is valid for every field.
    let saved = unsafe { &mut *sys::map(size_of::<SavedConfig>())?.cast::<SavedConfig>() };
    saved.len = bytes::copy_prefix(&mut saved.text, text);
    CONFIG.store(saved, Release);
    Some(())
}

/// Empty until a session has been tried.
pub(crate) fn config() -> Config<'static> {
    // SAFETY: the pointer is null, or to a whole copy that stays as it is.
    let saved = unsafe { CONFIG.load(Acquire).as_ref() };
    Config(saved.and_then(|saved| saved.text.get(..saved.len)).unwrap_or_default())
}

/// The session, started if need be; `None` if this process is not traced.
#[inline]
pub(crate) fn current() -> Option<&'static Session> {
    let is_connected = match SESSION.state.load(Acquire) {
        CONNECTED => true,
        UNTRACED => false,
        _ => start(),
    };
    is_connected.then_some(&SESSION)
}

/// Whether this process has found that nobody records it.
pub(crate) fn has_ended() -> bool {
    SESSION.state.load(Acquire) == UNTRACED
}

#[cold]
fn start() -> bool {
    sys::without_signals(|| {
        if SESSION.state.compare_exchange(UNSTARTED, STARTING, Acquire, Relaxed).is_ok() {
            let is_connected = sys::keeping_errno(begin).is_some();
            SESSION.id.store(gate::advance(), Relaxed);
            SESSION.state.store(if is_connected { CONNECTED } else { UNTRACED }, Release);
        }
    });
    while SESSION.state.load(Acquire) == STARTING {
        sys::sleep(sys::MILLISECOND / 10);
    }
    SESSION.state.load(Acquire) == CONNECTED
}

/// Connects, or reports why this process is not traced.
fn begin() -> Option<()> {
    let mut given = None;
    if config().0.is_empty() {
        let texts = [config::VARIABLE, environment::CARRIED].map(environment::variable);
        let counts = texts.iter().filter_map(|text| Config((*text)?).number(key::FILTERS));
        counts.for_each(filters::trust);
        let chooser = texts.iter().find_map(|text| Config((*text)?).number(key::CHOSE_TRACER));
        if let Some(pid) = chooser.filter(|&pid| pid != 0) {
            chosen_tracer::note_choice_by(pid as u32);
        }
        given = Some(texts.into_iter().flatten().next()?);
    }
    // This comes first, since the loader has made the same calls and any other may be fatal.
    if sandbox::has_unknown_filter() {
        untraced::report_self(Cause::Sandbox);
        return None;
    }
    if let Some(text) = given {
        untraced::attach(Config(text));
        prepare_with(text)?;
    }
    let actual_cause = |cause| match cause {
        _ if !sandbox::allows_new_image() => Cause::Sandbox,
        _ if sys::Descriptor::to_read(c"/").is_none() => Cause::NoResources,
        cause => cause,
    };
    connect().map_err(|cause| untraced::report_self(actual_cause(cause))).ok()
}

/// Does the part of the set-up that children of `fork` inherit.
fn prepare_with(text: &[u8]) -> Option<()> {
    const MADV_WIPEONFORK: usize = 18;
    extern "C" fn wipe() {
        // SAFETY: the child has one thread, and zero is valid for every field.
        unsafe { ptr::write_bytes((&raw const SESSION).cast_mut(), 0, 1) };
    }
    save_config(text)?;
    // SAFETY: the session is whole pages of anonymous memory. Kernels before 4.14 and some
    // sandboxes cannot wipe them, and get a handler instead.
    unsafe {
        let pages = [&raw const SESSION as usize, size_of::<Session>(), MADV_WIPEONFORK];
        if sys::call(number::MADVISE, pages).is_none() {
            sys::__register_atfork(None, None, Some(wipe), ptr::null());
        }
    }
    thread::watch_exits();
    gate::configure(config());
    Some(())
}

impl Session {
    /// Before there is shared memory, this is a header that nobody reads.
    pub(crate) fn header(&self) -> &Header {
        // SAFETY: every field is an atomic, for which zero is valid.
        static UNSHARED: Header = unsafe { core::mem::zeroed() };
        // SAFETY: the pointer is null, or to a header that stays mapped in this process.
        unsafe { self.header.load(Relaxed).as_ref() }.unwrap_or(&UNSHARED)
    }

    /// The record clock, read after all that came before.
    pub(crate) fn now(&self) -> u64 {
        if !self.uses_tsc.load(Relaxed) {
            return sys::boot_time();
        }
        // SAFETY: every x86-64 processor has both instructions.
        unsafe {
            _mm_lfence();
            _rdtsc()
        }
    }

    /// Stops recording, until an attach starts another session.
    pub(crate) fn close(&self) {
        self.state.store(UNTRACED, Release);
        gate::advance();
    }
}
