//! Makes the shared memory, and hands it to the collector.

use super::{NEXT_SITE, SESSION, restart};
use crate::{
    config::key,
    core::{
        bytes,
        switch::SWITCH,
        sys::{self, Descriptor, number},
        untraced,
    },
    shared::{self, HEADER_LEN, Header, MAX_SLOTS, MIN_RING_LEN, PAGE_LEN, Switch},
    untraced::Cause,
};
use core::{
    mem::offset_of,
    sync::atomic::Ordering::{Relaxed, SeqCst},
};

pub(super) fn connect() -> Result<(), Cause> {
    let socket = super::config().value(key::SOCKET).and_then(collector_socket);
    let socket = socket.ok_or(Cause::CollectorOutOfReach)?;
    send(&socket, &start_memory()?).ok_or(Cause::CollectorOutOfReach)
}

/// Makes the shared memory, and fills in its header.
pub(super) fn start_memory() -> Result<Descriptor, Cause> {
    let config = super::config();
    SESSION.uses_tsc.store(config.is_on(key::TSC), Relaxed);
    SESSION.never_waits.store(config.is_on(key::NEVER_WAIT), Relaxed);
    SESSION.first_site.store(NEXT_SITE.load(Relaxed), Relaxed);
    let Some(memory) = config.number(key::RING_LEN).and_then(|len| create_memory(len as usize))
    else {
        return Err(Cause::NoResources);
    };
    map_switch(&memory).ok_or(Cause::NoResources)?;
    let header = SESSION.header();
    header.magic.store(shared::MAGIC, Relaxed);
    header.start.store(SESSION.now(), Relaxed);
    header.pid.store(sys::process_id(), Relaxed);
    header.parent_pid.store(sys::parent_id(), Relaxed);
    header.command_len.store(read_command(header).unwrap_or(0) as u32, Relaxed);
    Ok(memory)
}

/// Puts the switch of a new session's `memory` in place, set as the run's is. A process that cannot
/// see the run's table starts as the run did, and is put right when the collector takes it in.
fn map_switch(memory: &Descriptor) -> Option<()> {
    const READ_WRITE: usize = 3;
    const SHARED_AND_FIXED: usize = 0x11;
    let is_off = untraced::table().map_or_else(
        || super::config().is_on(key::SWITCHED_OFF),
        |table| table.is_switched_off.load(SeqCst) != 0,
    );
    let switch = &SESSION.header().switch;
    switch.request(!is_off);
    switch.set(!is_off);
    let (address, len) = (&raw const SWITCH as usize, size_of::<Switch>());
    let offset = offset_of!(Header, switch);
    // SAFETY: the static is a whole page of atomics, and another such page replaces it.
    unsafe {
        sys::call(number::MMAP, [address, len, READ_WRITE, SHARED_AND_FIXED, memory.0, offset])
    }?;
    Some(())
}

/// Connects, and makes sure that the listener belongs to this user or to root.
pub(crate) fn collector_socket(name: &[u8]) -> Option<Descriptor> {
    const AF_UNIX: usize = 1;
    const SEQPACKET_CLOEXEC: usize = 5 | 0o2000000;
    const SOL_SOCKET: usize = 1;
    const SO_PEERCRED: usize = 17;
    const SO_SNDTIMEO: usize = 21;
    let mut address = [0u8; 110];
    address[0] = AF_UNIX as u8;
    let address_len = 3 + bytes::copy_prefix(&mut address[3..], name);
    let (mut peer, mut peer_len, timeout) = ([0u32; 3], 12u32, [2u64, 0]);
    // SAFETY: every pointer is to a live value of the length given.
    unsafe {
        let socket = Descriptor::open(number::SOCKET, [AF_UNIX, SEQPACKET_CLOEXEC])?;
        let timeout = timeout.as_ptr() as usize;
        sys::call(number::SETSOCKOPT, [socket.0, SOL_SOCKET, SO_SNDTIMEO, timeout, 16]);
        sys::call(number::CONNECT, [socket.0, address.as_ptr() as usize, address_len])?;
        let (value, len) = (peer.as_mut_ptr() as usize, &raw mut peer_len as usize);
        sys::call(number::GETSOCKOPT, [socket.0, SOL_SOCKET, SO_PEERCRED, value, len])?;
        SESSION.sees_launcher.store(peer[0] != 0, Relaxed);
        (peer[1] == 0 || peer[1] == sys::user_id()).then_some(socket)
    }
}

fn create_memory(mut ring_len: usize) -> Option<Descriptor> {
    const RLIMIT_FSIZE: usize = 1;
    const CLOEXEC_AND_SEALING: usize = 3;
    const F_ADD_SEALS: usize = 1033;
    const SEAL_SIZE: usize = 7;
    const READ_WRITE: usize = 3;
    const MAP_SHARED: usize = 1;
    const MADV_DONTFORK: usize = 10;
    const MADV_DONTDUMP: usize = 16;
    // Growing even a memfd past `ulimit -f` raises SIGXFSZ, so rings are shortened to leave room for more threads.
    let room = sys::limits(RLIMIT_FSIZE)[0].checked_sub(HEADER_LEN + PAGE_LEN)?;
    while ring_len > MIN_RING_LEN && room / 256 < ring_len {
        ring_len /= 2;
    }
    let capacity = room.min(MAX_SLOTS * shared::slot_len(ring_len));
    let mapped_len = HEADER_LEN + PAGE_LEN;
    // SAFETY: these act only on the descriptor and the mapping made here.
    unsafe {
        let name = c"rocsys".as_ptr() as usize;
        let memory = Descriptor::open(number::MEMFD_CREATE, [name, CLOEXEC_AND_SEALING])?;
        let file_len = mapped_len + capacity;
        sys::call(number::FTRUNCATE, [memory.0, file_len])?;
        sys::call(number::FCNTL, [memory.0, F_ADD_SEALS, SEAL_SIZE])?;
        let header = sys::call(number::MMAP, [0, mapped_len, READ_WRITE, MAP_SHARED, memory.0])?;
        sys::call(number::MADVISE, [header, mapped_len, MADV_DONTFORK]);
        sys::call(number::MADVISE, [header, mapped_len, MADV_DONTDUMP]);
        SESSION.header.store(restart::take_place_of_last(header)? as *mut Header, Relaxed);
        SESSION.slots.open(header + HEADER_LEN, ring_len, capacity);
        Some(memory)
    }
}

fn read_command(header: &Header) -> Option<usize> {
    let (file, command) = (Descriptor::to_read(c"/proc/self/cmdline")?, &header.command);
    // SAFETY: the buffer is writable for the length given.
    unsafe { sys::call(number::READ, [file.0, command.as_ptr() as usize, command.len()]) }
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
