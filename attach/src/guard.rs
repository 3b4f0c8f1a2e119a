//! A helper process that restores the target's main thread if the command is killed while that
//! thread is parked.
//!
//! It is this program started anew under another name, so that `pkill` of the command spares it.

use std::ffi::{CStr, OsStr};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};

use crate::parking::ThreadState;
use crate::process::{Process, has_ended, status_of};
use crate::ptrace::{self, RegisterWords};

const NAME: &CStr = c"thread-guard";
/// How long to wait for Frida to exit. The wait must end, because Frida's agent may be blocked on a
/// lock that the parked thread holds.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The target's pid, whether we started it, Frida's pid, the address of the endless loop, and the
/// three parts of a [`ThreadState`].
type Message = (u32, bool, u32, u64, RegisterWords, Vec<u8>, u64);

/// Dropping this ends the guard before it has done anything.
pub(crate) struct Guard(Child);

impl Guard {
    pub(crate) fn start() -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0(OsStr::from_bytes(NAME.to_bytes())).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// Sends the guard what it would have to restore. Call before the thread is changed.
    pub(crate) fn send_state(
        &mut self,
        pid: u32,
        frida_pid: u32,
        spin: u64,
        state: &ThreadState,
    ) -> io::Result<()> {
        let registers = ptrace::to_words(state.registers);
        let is_ours = status_of(pid, "PPid") == Some(std::process::id().to_string());
        let message: Message =
            (pid, is_ours, frida_pid, spin, registers, state.extended.clone(), state.blocked);
        let pipe = self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        pipe.write_all(&serde_json::to_vec(&message)?)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Whether this process was started as a guard. If so, `main` must block signals and call [`run`].
pub fn is_this_process() -> bool {
    std::env::args_os().eq([OsStr::from_bytes(NAME.to_bytes())])
}

/// Waits for the process that started the guard to die, and then restores the main thread.
pub fn run() -> Result<()> {
    _ = rustix::thread::set_name(NAME);
    // The input ends only if whoever started the guard has died.
    let (pid, is_ours, frida_pid, spin, registers, extended, blocked): Message =
        serde_json::from_reader(io::stdin().lock())?;
    if is_ours {
        // The target has not reached `main`, so it is killed. Under Yama, only its parent could
        // have restored the thread, and that parent has died.
        return Ok(Pid::from_raw(pid as i32).map_or(Ok(()), |it| kill_process(it, Signal::KILL))?);
    }
    let process = Process::open_unchecked(pid)?;
    // Until its Python has ended, Frida may still take over the thread, wherever that is.
    let began = Instant::now();
    while !has_ended(frida_pid as i32) && began.elapsed() < TIMEOUT {
        std::thread::sleep(Duration::from_millis(1));
    }
    ThreadState { registers: ptrace::from_words(registers), extended, blocked }
        .put_back(&process, Some(spin))
}
