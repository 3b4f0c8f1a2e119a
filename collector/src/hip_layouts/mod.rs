//! Tells traced processes how their HIP lays out its calls: see [`rocsys_runtime::hip_layout`].
//!
//! It has a socket and a thread of its own, so that a measurement holds up no ring.

mod cache;
mod libraries;
mod probe;

use crate::channel::{Channel, Connection};
use cache::Entry;
use foldhash::HashMap;
use libraries::Libraries;
use rocsys_runtime::hip_layout::{self, SOCKET_SUFFIX};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{self, RecvFlags, SendFlags, sockopt::socket_peercred},
    process::geteuid,
};
use std::{
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    thread,
};

/// Why a layout is not known.
#[derive(Clone, Debug, thiserror::Error)]
enum Failure {
    #[error("its file cannot be read, or was replaced after it was loaded")]
    Unreadable,
    #[error("the process that measures it cannot be started: {0}")]
    NotStarted(String),
    #[error("measuring it took more than {} s", hip_layout::TIME_LIMIT_SECONDS)]
    TimedOut,
    #[error("it does not report calls in a way that rocsys knows")]
    NotFound,
}

struct Server {
    runtime: PathBuf,
    /// By the key of the library. Failures are remembered only here, so each run tries again.
    answers: HashMap<u64, Result<Vec<u8>, Failure>>,
}

/// Answers until the collector ends. `runtime` is the library, in a folder of this user's alone.
pub(crate) fn serve(beside: &Channel, runtime: &Path) -> io::Result<()> {
    let channel = beside.beside(SOCKET_SUFFIX)?;
    let mut server = Server { runtime: runtime.to_owned(), answers: HashMap::default() };
    thread::Builder::new().name("hip-layouts".into()).spawn(move || {
        loop {
            wait_for(&channel, None);
            match channel.accept() {
                Some(Ok(connection)) => _ = server.answer(&connection),
                // Accepting fails for as long as the collector has no descriptor left.
                _ => thread::sleep(std::time::Duration::from_millis(10)),
            }
        }
    })?;
    Ok(())
}

fn wait_for(socket: impl AsFd, seconds: Option<i64>) {
    let limit = seconds.map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 });
    _ = poll(&mut [PollFd::new(&socket, PollFlags::IN)], limit.as_ref());
}

impl Server {
    fn answer(&mut self, connection: &Connection) -> io::Result<()> {
        let mut address = [0; 8];
        wait_for(connection, Some(2));
        net::recv(connection, &mut address, RecvFlags::DONTWAIT)?;
        let peer = socket_peercred(connection)?;
        // The library is chosen by the process that asks, so it runs with that process's rights.
        let user = (peer.uid != geteuid()).then_some((peer.uid.as_raw(), peer.gid.as_raw()));
        let libraries = Libraries::of(connection.pid);
        let hip = libraries.at(u64::from_ne_bytes(address));
        let layout =
            hip.ok_or(Failure::Unreadable).and_then(|it| self.layout(it, &libraries, user));
        let answer = layout.unwrap_or_else(|failure| {
            let name = hip.and_then(Path::file_name).unwrap_or("HIP".as_ref()).display();
            format!(
                "HIP calls, flows, streams and launch sizes are missing, since the layout of the \
                 calls of {name} is not known ({failure}); kernels and copies are kept; try \
                 --rocm-backend sdk"
            )
            .into_bytes()
        });
        net::send(connection, &answer, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    fn layout(
        &mut self,
        hip: &Path,
        libraries: &Libraries,
        user: Option<(u32, u32)>,
    ) -> Result<Vec<u8>, Failure> {
        let key = cache::key(hip, &self.runtime, user).ok_or(Failure::Unreadable)?;
        let look_up = || {
            let entry = match Entry::open(&self.runtime, key) {
                Ok(layout) => return Ok(layout),
                Err(entry) => entry,
            };
            let measured = probe::measure(&self.runtime, hip, libraries, user)?;
            if let Some(entry) = entry.filter(|_| measured.is_whole) {
                entry.store(&measured.layout);
            }
            Ok(measured.layout)
        };
        self.answers.entry(key).or_insert_with(look_up).clone()
    }
}
