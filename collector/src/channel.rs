//! How traced processes reach the collector.

use rocsys_trace_schema::UntracedProcess;
use rustix::{
    io::Errno,
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketAddrUnix,
        SocketFlags, SocketType,
    },
    process::geteuid,
    rand::{GetRandomFlags, getrandom},
};
use std::{
    io::{self, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

/// The socket on which traced processes hand over their shared memory.
pub struct Channel {
    listener: OwnedFd,
    name: String,
    other_user: Option<u32>,
}

/// The connection of a process that is allowed to write to the collector.
pub(crate) struct Connection {
    socket: OwnedFd,
    pub pid: u32,
}

/// The first message on a [`Connection`], which carries the descriptor of the shared memory.
pub(crate) enum Handshake {
    NotYet,
    Memory(OwnedFd),
    /// It sent its memory, and the collector had no descriptor left for that.
    MemoryLost,
    /// It was killed as it started, or has reported for itself why it is not traced.
    HungUp,
}

impl Channel {
    pub fn bind() -> io::Result<Self> {
        let mut random = [0; 16];
        getrandom(&mut random, GetRandomFlags::empty())?;
        Self::named(format!("rocsys-{:032x}", u128::from_le_bytes(random)), None)
    }

    /// Another socket for the same users, whose name is this one's and `suffix`.
    pub(crate) fn beside(&self, suffix: &str) -> io::Result<Self> {
        Self::named(format!("{}{suffix}", self.name), self.other_user)
    }

    fn named(name: String, other_user: Option<u32>) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let listener = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        net::bind(&listener, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&listener, i32::MAX)?;
        Ok(Self { listener, name, other_user })
    }

    /// Lets in the processes of one more user.
    pub fn admit_user(&mut self, user: u32) {
        self.other_user = Some(user);
    }

    /// Its name in the abstract namespace.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The next waiting process. Those of other users are refused here, since an abstract socket
    /// has no permissions of its own.
    pub(crate) fn accept(&self) -> Option<Result<Connection, UntracedProcess>> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::accept_with(&self.listener, flags).ok()?;
        let peer = peer_of(&socket)?;
        let pid = peer.pid as u32;
        let cause = if peer.uid != geteuid().as_raw() && Some(peer.uid) != self.other_user {
            format!("run by user {}, and only this user may write to the collector", peer.uid)
        } else if pid == 0 {
            "outside the collector's PID namespace; start rocsys-run beside it".to_owned()
        } else {
            return Some(Ok(Connection { socket, pid }));
        };
        Some(Err(crate::untraced::describe(pid, cause)))
    }
}

/// Calls libc, because rustix assumes that the pid is not 0. It is 0 for a peer outside our PID
/// namespace.
#[allow(unsafe_code)]
fn peer_of(socket: &OwnedFd) -> Option<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (value, mut len) = ((&raw mut peer).cast(), size_of_val(&peer) as u32);
    // SAFETY: the value is writable for the length given.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut len)
    };
    (status == 0).then_some(peer)
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Connection {
    pub(crate) fn receive_handshake(&self) -> Handshake {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let mut byte = [0];
        let data = &mut [IoSliceMut::new(&mut byte)];
        match net::recvmsg(&self.socket, data, &mut rights, RecvFlags::CMSG_CLOEXEC) {
            Err(Errno::AGAIN) => return Handshake::NotYet,
            Ok(received) if received.bytes > 0 => {}
            _ => return Handshake::HungUp,
        }
        let memory = rights.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        memory.map_or(Handshake::MemoryLost, Handshake::Memory)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
