//! Passes on to the program the signals that are sent to this command alone.

use super::{STOPS, all_but, set_of, wait_for};
use crate::process;
use libc::c_int;
use rocsys_trace_schema::Exit;
use rustix::process::{
    Pid, PidfdFlags, WaitId, WaitIdOptions, WaitOptions, pidfd_open, pidfd_send_signal, waitid,
    waitpid,
};
use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    ptr,
};

/// A signal that was sent to the whole process group has already reached the program, and must not
/// be passed on. Signals do not say how they were sent, so an idle process in the group, the
/// *witness*, reports whether it received the same one.
///
/// The witness also passes on SIGKILL, the one signal that this process cannot: it kills the
/// program if this process dies first.
pub(crate) struct Forwarder {
    witness: Pid,
    socket: UnixStream,
    /// Whether a signal to stop has come since the last one to continue.
    is_asked_to_stop: bool,
}

impl Forwarder {
    pub(crate) fn new(program: Pid) -> io::Result<Self> {
        // Unlike the id, this cannot come to mean another process. Kernels before 5.3 have none.
        let handle = pidfd_open(program, PidfdFlags::empty());
        let (socket, mut far_end) = UnixStream::pair()?;
        mask_stops(libc::SIG_BLOCK);
        if let Some(witness) = process::fork()? {
            return Ok(Self { witness, socket, is_asked_to_stop: false });
        }
        drop(socket);
        _ = rustix::thread::set_name(c"signal-witness");
        let mut asked = [0];
        while far_end.read_exact(&mut asked).is_ok() {
            // This allows for a sender that signals the group's processes one by one.
            let timeout = libc::timespec { tv_sec: 0, tv_nsec: 20_000_000 };
            // SAFETY: the set and the time are valid.
            let got = unsafe {
                libc::sigtimedwait(&set_of([asked[0].into()]), ptr::null_mut(), &timeout)
            };
            _ = far_end.write_all(&[u8::from(got > 0)]);
        }
        _ = match handle {
            Ok(handle) => pidfd_send_signal(handle, rustix::process::Signal::KILL),
            Err(_) => rustix::process::kill_process(program, rustix::process::Signal::KILL),
        };
        process::exit_now(0)
    }

    pub(crate) fn forward_until_end(mut self, program: Pid) -> Exit {
        loop {
            match process::try_wait(program) {
                Some(exit) => return exit,
                None => self.forward_next(program),
            }
        }
    }

    /// Waits for a signal, and passes it on unless the program has received it already.
    fn forward_next(&mut self, program: Pid) {
        // Only when asked: if the program alone was stopped, nobody would continue this process.
        if let Some(signal) = stop_of(program).filter(|_| self.is_asked_to_stop) {
            stop_as(signal);
        }
        let arrival = wait_for(&all_but(&[]));
        let pid = program.as_raw_nonzero().get();
        if arrival.signal <= 0 || arrival.signal == libc::SIGCHLD {
            return;
        }
        let mut must_continue = false;
        if arrival.signal == libc::SIGCONT {
            self.is_asked_to_stop = false;
            must_continue = stop_of(program).is_some();
            if stop_of(self.witness).is_some() {
                _ = rustix::process::kill_process(self.witness, rustix::process::Signal::CONT);
            }
        }
        self.is_asked_to_stop |= STOPS.contains(&arrival.signal);
        let mut seen = [0];
        _ = self
            .socket
            .write_all(&[arrival.signal as u8])
            .and_then(|()| self.socket.read_exact(&mut seen));
        // SAFETY: these calls take no pointers. The program is our child, so its id is not reused.
        unsafe {
            let program_received_it = seen[0] == 1 && libc::getpgid(pid) == libc::getpgrp();
            // What the program sends to its parent is not for itself, and nor is our own SIGPIPE.
            let is_from_us_or_program =
                arrival.sender.is_some_and(|it| it == pid || it == libc::getpid());
            // SIGCONT discards a pending stop, so the witness may have missed this one.
            let is_overtaken = STOPS.contains(&arrival.signal) && is_continue_pending();
            if must_continue || !(program_received_it || is_from_us_or_program || is_overtaken) {
                libc::kill(pid, arrival.signal);
            }
        }
    }
}

/// The signal that holds a child stopped, if one does.
fn stop_of(child: Pid) -> Option<c_int> {
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(WaitId::Pid(child), options).ok()??.stopping_signal()
}

fn is_continue_pending() -> bool {
    let mut pending = set_of([]);
    // SAFETY: the set is valid.
    unsafe {
        libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, libc::SIGCONT) == 1
    }
}

/// Stops this process as `signal` stopped the program, so that the shell sees the job stop.
fn stop_as(signal: c_int) {
    if !is_continue_pending() {
        // SAFETY: takes no pointer.
        unsafe { libc::raise(signal) };
        mask_stops(libc::SIG_UNBLOCK);
        mask_stops(libc::SIG_BLOCK);
    }
}

/// Pending stop signals were meant for the program, which has ended.
fn discard_pending_stops() {
    let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the set and the time are valid.
    while unsafe { libc::sigtimedwait(&set_of(STOPS), ptr::null_mut(), &at_once) } > 0 {}
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        _ = rustix::process::kill_process(self.witness, rustix::process::Signal::KILL);
        _ = waitpid(Some(self.witness), WaitOptions::empty());
        discard_pending_stops();
        mask_stops(libc::SIG_UNBLOCK);
    }
}

fn mask_stops(how: c_int) {
    // SAFETY: the set is valid.
    unsafe { libc::sigprocmask(how, &set_of(STOPS), ptr::null_mut()) };
}
