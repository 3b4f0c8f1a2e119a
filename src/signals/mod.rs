//! This command's own signal state: saving it for the program, blocking signals and waiting for them.
#![allow(unsafe_code)]

mod forwarder;

pub(crate) use forwarder::Forwarder;

use crate::process;
use libc::{c_int, sigset_t};
use rustix::process::{Resource, Rlimit, setrlimit};
use std::{mem, ptr};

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
