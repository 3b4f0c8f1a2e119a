//! Runs the throwaway process that measures a layout.

use super::{
    Failure,
    libraries::{Libraries, LoadPlan},
};
use rocsys_runtime::hip_layout::{LEN, TIME_LIMIT_SECONDS};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{AddressFamily, SocketFlags, SocketType, socketpair},
    process::{Pid, Resource, Rlimit, Signal, kill_process_group, prlimit},
};
use std::{
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

pub(super) struct Measured {
    pub layout: Vec<u8>,
    /// False if the probe found the hooks, but did not get through the calls.
    pub is_whole: bool,
}

/// `user` is the user and the group to run as, if they are not ours.
pub(super) fn measure(
    runtime: &Path,
    hip: &Path,
    libraries: &Libraries,
    user: Option<(u32, u32)>,
) -> Result<Measured, Failure> {
    let not_started = |error: io::Error| Failure::NotStarted(error.to_string());
    let LoadPlan { loader, libc, in_order } =
        libraries.load_plan(hip).ok_or(Failure::Unreadable)?;
    let (ours, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
            .map_err(|error| not_started(error.into()))?;
    let mut command = Command::new(loader);
    command.arg("--library-path").arg(libc.parent().unwrap_or(libc)).arg(runtime).args(in_order);
    command.env_clear().current_dir("/").process_group(0);
    command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
    if let Some((user, group)) = user {
        command.uid(user).gid(group);
    }
    let deadline = Instant::now() + Duration::from_secs(TIME_LIMIT_SECONDS);
    let mut child = command.spawn().map_err(not_started)?;
    // The command holds the other end of the socket, which must close with the probe.
    drop(command);
    let pid = Pid::from_child(&child);
    _ = prlimit(Some(pid), Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let first = receive(&ours, deadline);
    let second = first.as_ref().and_then(|_| receive(&ours, deadline));
    _ = kill_process_group(pid, Signal::KILL);
    _ = child.wait();
    let is_whole = second.is_some();
    match second.or(first) {
        Some(layout) => Ok(Measured { layout, is_whole }),
        None if Instant::now() >= deadline => Err(Failure::TimedOut),
        None => Err(Failure::NotFound),
    }
}

fn receive(socket: &OwnedFd, deadline: Instant) -> Option<Vec<u8>> {
    let limit = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok()?;
    let mut layout = vec![0; LEN];
    let is_ready = poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&limit)) == Ok(1);
    (is_ready && rustix::io::read(socket, &mut layout) == Ok(LEN)).then_some(layout)
}
