//! Forking, and giving the program exactly the state that this command was started with.
#![allow(unsafe_code)]

use crate::signals;
use rocsys_trace_schema::Exit;
use rustix::process::{Pid, WaitOptions, waitpid};
use std::{
    ffi::{CString, OsStr, OsString},
    fs,
    io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
    sync::OnceLock,
};

/// Rust's start-up ignores SIGPIPE and fills closed standard descriptors, so look before it.
struct Inherited {
    signals: signals::State,
    closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn remember() {
        // SAFETY: only asks about a descriptor.
        let closed =
            [0, 1, 2].map(|descriptor| unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0);
        _ = INHERITED.set(Inherited { signals: signals::State::current(), closed });
    }
    remember
};

/// Gives the child's id in the parent, and `None` in the child. Fails if there are other threads.
pub fn fork() -> io::Result<Option<Pid>> {
    if fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1) {
        return Err(io::Error::other(
            "a library in LD_PRELOAD has started threads in rocsys itself; preload it with `-- env LD_PRELOAD=...` instead",
        ));
    }
    // SAFETY: with one thread, the child may do anything that the parent could.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Ends a forked child without the exit handlers that belong to its parent.
pub(crate) fn exit_now(status: i32) -> ! {
    _ = io::stdout().flush();
    // SAFETY: always allowed.
    unsafe { libc::_exit(status) }
}

/// 0 if the group's leader is outside this PID namespace, as in a container. rustix denies that.
pub(crate) fn group_id() -> i32 {
    // SAFETY: always allowed.
    unsafe { libc::getpgrp() }
}

/// Can be 0, like [`group_id`].
pub(crate) fn session_id() -> i32 {
    // SAFETY: always allowed.
    unsafe { libc::getsid(0) }
}

/// How a child ended, if it has.
pub fn try_wait(child: Pid) -> Option<Exit> {
    let (_, status) = waitpid(Some(child), WaitOptions::NOHANG).ok()??;
    status.terminating_signal().map(Exit::Signal).or(status.exit_status().map(Exit::Code))
}

/// Whether a child has ended, which leaves its status to [`try_wait`].
pub fn has_ended(child: Pid) -> bool {
    use rustix::process::{WaitId, WaitIdOptions as Options, waitid};
    !matches!(
        waitid(WaitId::Pid(child), Options::EXITED | Options::NOHANG | Options::NOWAIT),
        Ok(None)
    )
}

/// The path, arguments and environment for an `exec`.
pub struct ProgramImage {
    path: CString,
    arguments: Vec<CString>,
    environment: Vec<CString>,
}

impl ProgramImage {
    pub fn new(
        path: &Path,
        arguments: &[OsString],
        environment: &[(OsString, OsString)],
    ) -> io::Result<Self> {
        let text = |text: &OsStr| CString::new(text.as_bytes());
        let pair = |(name, value): &(OsString, OsString)| {
            text(&[name.as_os_str(), value].join("=".as_ref()))
        };
        Ok(Self {
            path: text(path.as_os_str())?,
            arguments: arguments.iter().map(|it| text(it)).collect::<Result<_, _>>()?,
            environment: environment.iter().map(pair).collect::<Result<_, _>>()?,
        })
    }

    /// Returns only if it fails.
    pub fn exec(&self) -> io::Error {
        let list = |texts: &[CString]| {
            texts.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect::<Vec<_>>()
        };
        let (arguments, environment) = (list(&self.arguments), list(&self.environment));
        if let Some(Inherited { signals, closed }) = INHERITED.get() {
            for (descriptor, _) in (0..).zip(closed).filter(|(_, is_closed)| **is_closed) {
                // SAFETY: only marks the descriptor.
                unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
            }
            signals.restore();
        }
        // SAFETY: both lists end with a null. This form runs a script with no #! line through sh.
        unsafe { libc::execvpe(self.path.as_ptr(), arguments.as_ptr(), environment.as_ptr()) };
        io::Error::last_os_error()
    }
}

/// A forked child that waits before its `exec`. If this is dropped, it exits instead.
pub struct HeldChild {
    pub pid: Pid,
    release: PipeWriter,
    failure: PipeReader,
}

impl HeldChild {
    /// `image` is called in the child, with the message that releases it.
    pub fn spawn(image: impl FnOnce(&str) -> io::Result<ProgramImage>) -> io::Result<Self> {
        let ((released, release), (failure, mut report)) = (io::pipe()?, io::pipe()?);
        if let Some(pid) = fork()? {
            return Ok(Self { pid, release, failure });
        }
        drop(release);
        let mut message = String::new();
        _ = BufReader::new(released).read_line(&mut message);
        if let Some(message) = message.strip_suffix('\n') {
            let error = image(message).map_or_else(|error| error, |image| image.exec());
            _ = report.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
        }
        exit_now(127)
    }

    /// Lets it run, and gives the error if `exec` failed.
    pub fn release(mut self, message: &str) -> io::Result<()> {
        // A child that was killed meanwhile is noticed by waiting for it.
        _ = self.release.write_all(format!("{message}\n").as_bytes());
        let mut code = [0; 4];
        self.failure
            .read_exact(&mut code)
            .map_or(Ok(()), |()| Err(io::Error::from_raw_os_error(i32::from_ne_bytes(code))))
    }
}

/// Lets go of the descriptors that were meant for the program, all but stderr, so that whoever
/// is at their other ends sees the program close them.
pub(crate) fn release_inherited_descriptors(keep_stdout: bool) -> io::Result<()> {
    let null = fs::OpenOptions::new().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    if !keep_stdout {
        rustix::stdio::dup2_stdout(&null)?;
    }
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: whatever this process opened is close-on-exec, so nothing here owns the others.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::close(descriptor);
            }
        }
    }
    Ok(())
}
