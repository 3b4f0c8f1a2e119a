//! A process that gives the target its main thread back if this one is killed while it holds it.
//!
//! It is this program started anew under another name, so that a kill by name passes it by.

use std::ffi::{CStr, OsStr};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use rocsys::signals;
use rustix::process::{Pid, Signal, kill_process};

use super::parking::State;
use super::process::{Process, has_ended, status_of};
use super::ptrace::{self, RegisterWords};

const NAME: &CStr = c"thread-guard";
/// How long Frida may take to be done with the thread. Its agent may need a lock that it holds.
const PATIENCE: Duration = Duration::from_secs(10);

/// The target, whether we started it, the borrower, the place of the spin, and the three parts of
/// a [`State`].
type Charge = (u32, bool, u32, u64, RegisterWords, Vec<u8>, u64);

/// Dropped, it ends without having done anything.
pub(crate) struct Guard(Child);

impl Guard {
    pub(crate) fn start() -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0(OsStr::from_bytes(NAME.to_bytes())).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// Call before the thread is changed.
    pub(crate) fn entrust(
        &mut self,
        pid: u32,
        borrower: u32,
        spin: u64,
        state: &State,
    ) -> io::Result<()> {
        let registers = ptrace::to_words(state.registers);
        let is_ours = status_of(pid, "PPid") == Some(std::process::id().to_string());
        let charge: Charge =
            (pid, is_ours, borrower, spin, registers, state.extended.clone(), state.blocked);
        let pipe = self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        pipe.write_all(&serde_json::to_vec(&charge)?)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub(crate) fn is_this_process() -> bool {
    std::env::args_os().eq([OsStr::from_bytes(NAME.to_bytes())])
}

pub(crate) fn run() -> Result<()> {
    signals::block();
    _ = rustix::thread::set_name(NAME);
    // The input ends only if whoever started the guard has died.
    let (pid, is_ours, borrower, spin, registers, extended, blocked): Charge =
        serde_json::from_reader(io::stdin().lock())?;
    if is_ours {
        // It has not reached `main`, and under Yama only its dead parent could have freed it.
        return Ok(Pid::from_raw(pid as i32).map_or(Ok(()), |it| kill_process(it, Signal::KILL))?);
    }
    let process = Process::open_unchecked(pid)?;
    // Until then Frida may yet borrow the thread, wherever it is.
    let began = Instant::now();
    while !has_ended(borrower as i32) && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
    State { registers: ptrace::from_words(registers), extended, blocked }
        .put_back(&process, Some(spin))
}
