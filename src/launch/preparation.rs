//! Holds a program that has been loaded, while something is done to its memory.

use crate::process::{has_ended, try_wait};
use anyhow::Result;
use rocsys_collector::Channel;
use rocsys_runtime::config::{Field, key};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{SocketFlags, accept_with},
    process::{Pid, Signal, kill_process},
};
use std::{path::Path, thread, time::Duration};

/// Is given the program's id and the path of the runtime that it has loaded.
pub type Preparation = Box<dyn FnOnce(u32, &Path) -> Result<()>>;

/// The runtime's constructor connects to the socket, and waits until this end is closed.
pub(super) struct Hold {
    socket: Channel,
    preparation: Preparation,
}

impl Hold {
    /// Call after the last fork, so that no other process keeps the socket open.
    pub(super) fn new(preparation: Preparation) -> Result<Self> {
        Ok(Self { socket: Channel::bind()?, preparation })
    }

    pub(super) fn runtime_field(&self) -> String {
        Field(key::HOLD, self.socket.name()).to_string()
    }

    /// If the preparation fails, the program is ended before it has begun.
    pub(super) fn prepare(self, program: Pid, runtime: &Path) -> Result<()> {
        let Self { socket, preparation } = self;
        let connection = loop {
            let step = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
            _ = poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&step));
            if let Ok(connection) = accept_with(&socket, SocketFlags::CLOEXEC) {
                break connection;
            } else if has_ended(program) {
                // The loader has said why.
                return Ok(());
            }
        };
        drop(socket);
        let outcome = preparation(program.as_raw_nonzero().get() as u32, runtime);
        if outcome.is_err() && kill_process(program, Signal::KILL).is_ok() {
            while try_wait(program).is_none() {
                thread::sleep(Duration::from_millis(1));
            }
        }
        drop(connection);
        outcome
    }
}
