//! The socket between the launcher and the collector.

use rocsys_trace_schema::Exit;
use rustix::{
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType},
};
use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

/// The launcher's end of its socket to the collector. If it is dropped, as when the launcher is
/// killed, the collector goes on until the program ends.
pub struct Controller(OwnedFd);

/// The collector's end of that socket.
pub struct Control(OwnedFd);

/// What the collector found out while the program was held.
#[derive(Clone, Copy, Debug)]
pub struct Ready {
    /// Whether it samples CPU time itself, so that the runtime need not.
    pub uses_perf: bool,
}

pub(crate) enum Request {
    /// The program has ended.
    Finish(Exit),
    /// Stop at once, though it has not.
    Detach,
    LauncherGone,
}

pub fn control_pair() -> io::Result<(Controller, Control)> {
    let (launcher, collector) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    Ok((Controller(launcher), Control(collector)))
}

impl Controller {
    /// Waits until the collector is ready for the program to start; `None` if it never will be.
    pub fn await_ready(&self) -> Option<Ready> {
        let mut message = [0];
        let len = rustix::io::retry_on_intr(|| rustix::io::read(&self.0, &mut message));
        (len == Ok(1)).then_some(Ready { uses_perf: message != [0] })
    }

    /// Says how the program ended; with `None`, stops recording one that is still running.
    pub fn finish(&self, exit: Option<Exit>) {
        let message = match exit {
            Some(Exit::Code(code)) => [b'c', code as u8],
            Some(Exit::Signal(signal)) => [b's', signal as u8],
            None => [b'd', 0],
        };
        // A collector that has died is noticed by waiting for it.
        _ = net::send(&self.0, &message, SendFlags::NOSIGNAL);
    }
}

impl Control {
    pub(crate) fn say_ready(&self, ready: Ready) {
        _ = net::send(&self.0, &[ready.uses_perf.into()], SendFlags::NOSIGNAL);
    }

    pub(crate) fn next_request(&self) -> Option<Request> {
        let mut message = [0; 2];
        if let Err(Errno::AGAIN) = net::recv(&self.0, &mut message, RecvFlags::DONTWAIT) {
            return None;
        }
        Some(match message {
            [b'c', code] => Request::Finish(Exit::Code(code.into())),
            [b's', signal] => Request::Finish(Exit::Signal(signal.into())),
            [b'd', _] => Request::Detach,
            _ => Request::LauncherGone,
        })
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
