//! Passes on to the program the signals that are sent to this command alone.
#![allow(unsafe_code)]

use crate::process;
use libc::{c_int, sigset_t};
use rocsys_trace_schema::Exit;
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, WaitId, WaitIdOptions, WaitOptions, pidfd_open,
    pidfd_send_signal, setrlimit, waitid, waitpid,
};
use std::{
    io::{self, Read, Write},
    mem,
    os::unix::net::UnixStream,
    ptr,
};

/// Faults of our own, which are left to act as usual.
const FAULTS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS];
/// These act as usual too, except while there is a program, which may handle or ignore them.
const STOPS: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

/// What this command changes of the signal state that survives `exec`.
pub struct State {
    mask: sigset_t,
    actions: [(c_int, libc::sigaction); 2],
}

impl State {
    pub fn current() -> Self {
        // SAFETY: zeros are valid for these types, and the calls only read the state.
        unsafe {
            let mut state = Self {
                mask: mem::zeroed(),
                actions: [libc::SIGPIPE, libc::SIGCHLD].map(|it| (it, mem::zeroed())),
            };
            libc::sigprocmask(libc::SIG_BLOCK, ptr::null(), &mut state.mask);
            for (signal, action) in &mut state.actions {
                libc::sigaction(*signal, ptr::null(), action);
            }
            state
        }
    }

    pub fn restore(&self) {
        // SAFETY: these are values that the system gave.
        unsafe {
            for (signal, action) in &self.actions {
                libc::sigaction(*signal, action, ptr::null_mut());
            }
            libc::sigprocmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut());
        }
    }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: zeros are the empty set, and a bad number is refused.
    unsafe {
        let mut set = mem::zeroed();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn all_but(others: &[c_int]) -> sigset_t {
    set_of((1..=libc::SIGRTMAX()).filter(|it| !FAULTS.contains(it) && !others.contains(it)))
}

fn mask_stops(how: c_int) {
    // SAFETY: the set is valid.
    unsafe { libc::sigprocmask(how, &set_of(STOPS), ptr::null_mut()) };
}

/// From here on, signals arrive only through [`wait`], in this process and those it forks.
pub fn block() {
    // SAFETY: installs no handler. An ignored SIGCHLD would lose the exit status of children.
    unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &all_but(&STOPS), ptr::null_mut());
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
}

pub struct Arrival {
    signal: c_int,
    /// The process that sent it, if a process did.
    sender: Option<i32>,
}

impl Arrival {
    pub fn is_request_to_end(&self) -> bool {
        [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT].contains(&self.signal)
    }
}

/// Waits for a blocked signal, which is SIGCHLD when a child has ended.
pub fn wait() -> Arrival {
    wait_for(&all_but(&STOPS))
}

fn wait_for(signals: &sigset_t) -> Arrival {
    // SAFETY: zeros are valid for the type. Signals from processes have codes up to 0, and a pid.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let signal = libc::sigwaitinfo(signals, &mut info);
        Arrival { signal, sender: (signal > 0 && info.si_code <= 0).then(|| info.si_pid()) }
    }
}

/// A signal does not say whether it was sent to one process or to its whole group, where the
/// program has had it already. An idle member of the group can tell: it gets only the second kind.
///
/// That witness also passes on SIGKILL, the one signal that this process cannot: it kills the
/// program if this process dies first.
pub(crate) struct Forwarder {
    witness: Pid,
    line: UnixStream,
    /// Whether a signal to stop has come since the last one to continue.
    is_asked_to_stop: bool,
}

impl Forwarder {
    pub(crate) fn new(program: Pid) -> io::Result<Self> {
        // Unlike the id, this cannot come to mean another process. Kernels before 5.3 have none.
        let handle = pidfd_open(program, PidfdFlags::empty());
        let (line, mut far_end) = UnixStream::pair()?;
        mask_stops(libc::SIG_BLOCK);
        if let Some(witness) = process::fork()? {
            return Ok(Self { witness, line, is_asked_to_stop: false });
        }
        drop(line);
        _ = rustix::thread::set_name(c"signal-witness");
        let mut asked = [0];
        while far_end.read_exact(&mut asked).is_ok() {
            // Long enough for a sender that goes through the processes one by one.
            let patience = libc::timespec { tv_sec: 0, tv_nsec: 20_000_000 };
            // SAFETY: the set and the time are valid.
            let got = unsafe {
                libc::sigtimedwait(&set_of([asked[0].into()]), ptr::null_mut(), &patience)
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

    /// Waits for a signal, and passes it on unless the program has had it.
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
            .line
            .write_all(&[arrival.signal as u8])
            .and_then(|()| self.line.read_exact(&mut seen));
        // SAFETY: these calls take no pointers. The program is our child, so its id is not reused.
        unsafe {
            let has_had_it = seen[0] == 1 && libc::getpgid(pid) == libc::getpgrp();
            // What the program sends to its parent is not for itself, and nor is our own SIGPIPE.
            let is_from_within = arrival.sender.is_some_and(|it| it == pid || it == libc::getpid());
            // SIGCONT discards a pending stop, so the witness may have missed this one.
            let is_overtaken = STOPS.contains(&arrival.signal) && is_continue_pending();
            if must_continue || !(has_had_it || is_from_within || is_overtaken) {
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

/// They were meant for the program, which ended without obeying them.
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

/// Ends this process as `signal` ended the program, without a core dump to replace the program's.
pub(crate) fn die_of(signal: c_int) -> ! {
    _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    // SAFETY: installs no handler.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set_of([signal]), ptr::null_mut());
        libc::raise(signal);
    }
    process::exit_now(128 + signal)
}
