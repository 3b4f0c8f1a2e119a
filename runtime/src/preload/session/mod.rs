//! This process's link to the collector: the shared memory and its slots.

mod restart;

pub use restart::restart;

use super::{
    exec, gate,
    sys::{self, Descriptor, number},
    thread,
};
use crate::{
    config::{self, Config, key},
    shared::{self, Control, HEADER_LEN, Header, MAX_SLOTS, MIN_RING_LEN, PAGE_LEN},
};
use core::{
    arch::x86_64::{_mm_lfence, _rdtsc},
    cell::UnsafeCell,
    ptr,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering::*},
};

const UNSTARTED: u32 = 0;
const STARTING: u32 = 1;
const CONNECTED: u32 = 2;
const UNTRACED: u32 = 3;
/// The low bit of an entry of `Session::slots`.
const IN_USE: usize = 1;

/// All of this reads as zero in the child of a `fork`, which therefore starts its own session
/// at its first event, whatever the parent's other threads were doing.
#[repr(C, align(4096))]
pub struct Session {
    /// Changes whenever threads must look again at whether they record: see [`gate`].
    pub gate: AtomicU32,
    /// Sites with lower ids were named to an earlier session, or not at all.
    pub first_site: AtomicU32,
    /// Differs from that of any session before it in this address space.
    pub id: AtomicU32,
    /// The id of the first session that an attach started in this process, or 0.
    first_late_id: AtomicU32,
    state: AtomicU32,
    header: AtomicPtr<Header>,
    pub ring_len: AtomicUsize,
    pub uses_tsc: AtomicBool,
    pub never_waits: AtomicBool,
    /// One more than the heartbeat at which a writer last gave up waiting.
    pub stalled_at: AtomicU64,
    is_growing: AtomicBool,
    /// The first page of the next slot, from which it is mapped with no descriptor.
    frontier: AtomicUsize,
    slot_capacity: AtomicUsize,
    slot_count: AtomicUsize,
    slots: [AtomicUsize; MAX_SLOTS],
}

// SAFETY: every field is an atomic, for which zero is valid.
pub static SESSION: Session = unsafe { core::mem::zeroed() };

/// The next id for a probe site; unlike the session, it survives a `fork`.
pub static NEXT_SITE: AtomicU32 = AtomicU32::new(1);

/// A copy of the launcher's variable, which outlives a cleared environment.
struct SavedConfig {
    text: UnsafeCell<[u8; config::MAX_LEN]>,
    len: AtomicUsize,
}

// SAFETY: the text is written only while `len` is 0, by the one thread that starts a session.
unsafe impl Sync for SavedConfig {}

impl SavedConfig {
    fn replace(&self, text: &[u8]) {
        self.len.store(0, SeqCst);
        // SAFETY: see above. No session is running, so nothing has a reason to read the text.
        self.len.store(sys::copy_prefix(unsafe { &mut *self.text.get() }, text), Release);
    }
}

static CONFIG: SavedConfig =
    SavedConfig { text: UnsafeCell::new([0; config::MAX_LEN]), len: AtomicUsize::new(0) };

/// Empty until a session has been tried.
pub fn config() -> Config<'static> {
    let len = CONFIG.len.load(Acquire);
    // SAFETY: that much of the text is not written while the session lasts.
    Config(unsafe { core::slice::from_raw_parts(CONFIG.text.get().cast(), len) })
}

/// The session, started if need be; `None` if this process is not traced.
#[inline]
pub fn current() -> Option<&'static Session> {
    let is_connected = match SESSION.state.load(Acquire) {
        CONNECTED => true,
        UNTRACED => false,
        _ => start(),
    };
    is_connected.then_some(&SESSION)
}

/// Whether this process has found that nobody records it.
pub fn has_ended() -> bool {
    SESSION.state.load(Acquire) == UNTRACED
}

#[cold]
fn start() -> bool {
    sys::without_signals(|| {
        if SESSION.state.compare_exchange(UNSTARTED, STARTING, Acquire, Relaxed).is_ok() {
            let is_connected = sys::keeping_errno(|| prepare().and_then(|()| connect())).is_some();
            SESSION.id.store(gate::advance(), Relaxed);
            SESSION.state.store(if is_connected { CONNECTED } else { UNTRACED }, Release);
        }
    });
    while SESSION.state.load(Acquire) == STARTING {
        sys::sleep(sys::MILLISECOND / 10);
    }
    SESSION.state.load(Acquire) == CONNECTED
}

fn prepare() -> Option<()> {
    if config().0.is_empty() {
        prepare_with(sys::variable(config::VARIABLE).or_else(|| sys::variable(exec::CARRIED))?);
    }
    Some(())
}

/// Does what children of `fork` inherit.
fn prepare_with(text: &[u8]) {
    const MADV_WIPEONFORK: usize = 18;
    extern "C" fn wipe() {
        // SAFETY: the child has one thread, and zero is valid for every field.
        unsafe { ptr::write_bytes((&raw const SESSION).cast_mut(), 0, 1) };
    }
    CONFIG.replace(text);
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
}

fn connect() -> Option<()> {
    let config = config();
    let socket = collector_socket(config.value(key::SOCKET)?)?;
    SESSION.uses_tsc.store(config.is_on(key::TSC), Relaxed);
    SESSION.never_waits.store(config.is_on(key::NEVER_WAIT), Relaxed);
    SESSION.first_site.store(NEXT_SITE.load(Relaxed), Relaxed);
    let memory = create_memory(config.number(key::RING_LEN)? as usize)?;
    let header = SESSION.header();
    header.magic.store(shared::MAGIC, Relaxed);
    header.ring_len.store(SESSION.ring_len.load(Relaxed) as u64, Relaxed);
    header.start.store(SESSION.now(), Relaxed);
    header.pid.store(sys::id(number::GETPID), Relaxed);
    header.parent_pid.store(sys::id(number::GETPPID), Relaxed);
    header.command_len.store(read_command(header).unwrap_or(0) as u32, Relaxed);
    send(&socket, &memory)
}

/// Connects, and makes sure that the listener belongs to this user or to root.
pub fn collector_socket(name: &[u8]) -> Option<Descriptor> {
    const AF_UNIX: usize = 1;
    const SEQPACKET_CLOEXEC: usize = 5 | 0o2000000;
    const SOL_SOCKET: usize = 1;
    const SO_PEERCRED: usize = 17;
    const SO_SNDTIMEO: usize = 21;
    let mut address = [0u8; 110];
    address[0] = AF_UNIX as u8;
    let address_len = 3 + sys::copy_prefix(&mut address[3..], name);
    let (mut peer, mut peer_len, timeout) = ([0u32; 3], 12u32, [2u64, 0]);
    // SAFETY: every pointer is to a live value of the length given.
    unsafe {
        let socket = Descriptor::open(number::SOCKET, [AF_UNIX, SEQPACKET_CLOEXEC])?;
        let timeout = timeout.as_ptr() as usize;
        sys::call(number::SETSOCKOPT, [socket.0, SOL_SOCKET, SO_SNDTIMEO, timeout, 16]);
        sys::call(number::CONNECT, [socket.0, address.as_ptr() as usize, address_len])?;
        let (value, len) = (peer.as_mut_ptr() as usize, &raw mut peer_len as usize);
        sys::call(number::GETSOCKOPT, [socket.0, SOL_SOCKET, SO_PEERCRED, value, len])?;
        (peer[1] == 0 || peer[1] == sys::id(number::GETEUID)).then_some(socket)
    }
}

fn create_memory(mut ring_len: usize) -> Option<Descriptor> {
    const RLIMIT_FSIZE: usize = 1;
    const RLIMIT_AS: usize = 9;
    const CLOEXEC_AND_SEALING: usize = 3;
    const F_ADD_SEALS: usize = 1033;
    const SEAL_SIZE: usize = 7;
    const READ_WRITE: usize = 3;
    const MAP_SHARED: usize = 1;
    const MADV_DONTFORK: usize = 10;
    const MADV_DONTDUMP: usize = 16;
    // Growing even a memfd past `ulimit -f` raises SIGXFSZ, so trade ring length for threads.
    let room = sys::limits(RLIMIT_FSIZE)[0].checked_sub(HEADER_LEN + PAGE_LEN)?;
    // Under `ulimit -v`, what the rings take is denied to the program.
    let spare_addresses = sys::limits(RLIMIT_AS)[0] / 16;
    while ring_len > MIN_RING_LEN && room.min(spare_addresses) / 256 < ring_len {
        ring_len /= 2;
    }
    let capacity = room.checked_div(shared::slot_len(ring_len))?.min(MAX_SLOTS);
    let mapped_len = HEADER_LEN + PAGE_LEN;
    // SAFETY: these act only on the descriptor and the mapping made here.
    unsafe {
        let name = c"rocsys".as_ptr() as usize;
        let memory = Descriptor::open(number::MEMFD_CREATE, [name, CLOEXEC_AND_SEALING])?;
        let file_len = mapped_len + capacity * shared::slot_len(ring_len);
        sys::call(number::FTRUNCATE, [memory.0, file_len])?;
        sys::call(number::FCNTL, [memory.0, F_ADD_SEALS, SEAL_SIZE])?;
        let header = sys::call(number::MMAP, [0, mapped_len, READ_WRITE, MAP_SHARED, memory.0])?;
        sys::call(number::MADVISE, [header, mapped_len, MADV_DONTFORK]);
        sys::call(number::MADVISE, [header, mapped_len, MADV_DONTDUMP]);
        SESSION.header.store(restart::take_place_of_last(header)? as *mut Header, Relaxed);
        SESSION.frontier.store(header + HEADER_LEN, Relaxed);
        SESSION.ring_len.store(ring_len, Relaxed);
        SESSION.slot_capacity.store(capacity, Relaxed);
        Some(memory)
    }
}

fn read_command(header: &Header) -> Option<usize> {
    const READ_ONLY_CLOEXEC: usize = 0o2000000;
    let (path, command) = (c"/proc/self/cmdline".as_ptr() as usize, &header.command);
    // SAFETY: the path is a string, and the buffer is writable for the length given.
    unsafe {
        let file = Descriptor::open(number::OPENAT, [0, path, READ_ONLY_CLOEXEC])?;
        sys::call(number::READ, [file.0, command.as_ptr() as usize, command.len()])
    }
}

fn send(socket: &Descriptor, memory: &Descriptor) -> Option<()> {
    const SOL_SOCKET_SCM_RIGHTS: usize = 1 | 1 << 32;
    const MSG_NOSIGNAL: usize = 0x4000;
    let data = [c"".as_ptr() as usize, 1];
    let rights = [20, SOL_SOCKET_SCM_RIGHTS, memory.0];
    let message = [0, 0, data.as_ptr() as usize, 1, rights.as_ptr() as usize, 24, 0];
    // SAFETY: the arrays have the layouts of an `iovec`, a `cmsghdr` and a `msghdr`.
    unsafe { sys::call(number::SENDMSG, [socket.0, message.as_ptr() as usize, MSG_NOSIGNAL]) }?;
    Some(())
}

impl Session {
    pub fn header(&self) -> &Header {
        // SAFETY: a session is handed out only once its header is mapped, which it stays.
        unsafe { &*self.header.load(Relaxed) }
    }

    /// The record clock, read after all that came before.
    pub fn now(&self) -> u64 {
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
    pub fn close(&self) {
        self.state.store(UNTRACED, Release);
        gate::advance();
    }

    /// Takes a slot that no thread has. Call with signals blocked.
    pub fn claim_slot(&self) -> Option<&'static Control> {
        let mut slots = self.slots.iter().take(self.slot_count.load(Acquire));
        let reused = slots.find_map(|slot| {
            let claim = |entry| (entry & IN_USE == 0).then_some(entry | IN_USE);
            slot.fetch_update(Acquire, Relaxed, claim).ok()
        });
        let address = reused.or_else(|| self.changing_mappings(|| self.map_slot()))?;
        // SAFETY: a slot starts with its control block, and is not unmapped while in use.
        Some(unsafe { &*(address as *const Control) })
    }

    fn changing_mappings<T>(&self, change: impl FnOnce() -> T) -> T {
        while self.is_growing.swap(true, Acquire) {
            sys::sleep(sys::MILLISECOND / 50);
        }
        let result = change();
        self.is_growing.store(false, Release);
        result
    }

    fn map_slot(&self) -> Option<usize> {
        const MREMAP_MAYMOVE: usize = 1;
        let index = self.slot_count.load(Relaxed);
        let slot = self.slots.get(index).filter(|_| index < self.slot_capacity.load(Relaxed))?;
        let len = shared::slot_len(self.ring_len.load(Relaxed));
        let growth = [self.frontier.load(Relaxed), PAGE_LEN, len + PAGE_LEN, MREMAP_MAYMOVE];
        // SAFETY: only unlocks a page of ours. After `mlockall`, the whole ring would be locked too.
        unsafe { sys::call(number::MUNLOCK, [growth[0], PAGE_LEN]) };
        // SAFETY: nothing points into the frontier page, and the file is long enough.
        let address = unsafe { sys::call(number::MREMAP, growth) }?;
        self.frontier.store(address + len, Relaxed);
        slot.store(address | IN_USE, Relaxed);
        self.slot_count.store(index + 1, Release);
        self.header().slots_used.store(index as u32 + 1, Release);
        Some(address)
    }

    /// Says whether the slot was still the session's.
    pub fn release_slot(&self, control: &Control) -> bool {
        let address = ptr::from_ref(control) as usize;
        let mut slots = self.slots.iter().take(self.slot_count.load(Acquire));
        slots.any(|slot| {
            slot.load(Relaxed) == address | IN_USE
                && slot.compare_exchange(address | IN_USE, address, Release, Relaxed).is_ok()
        })
    }
}
