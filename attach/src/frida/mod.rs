//! Has Frida run `agent.js` inside the target.

mod driver;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rocsys_runtime::config::attach_status;
use serde_json::{Value, json};

use crate::parking::ParkedThread;
use crate::process::Process;
use driver::{Driver, TIMEOUT};

const AGENT: &str = include_str!("agent.js");

/// A Python with Frida, running as a child of this process.
pub struct Frida(Driver);

impl Frida {
    /// Starts it in the given Python.
    pub fn start(python: &Path) -> Result<Self> {
        Driver::start(python).map(Self)
    }

    /// Starts it in the first Python that has it: beside this program, then on `PATH`.
    pub fn search() -> Result<Self> {
        Driver::search().map(Self)
    }

    /// Which Frida it is, and in which Python.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// Loads the agent and then the runtime. Returns how long the main thread stood still.
    pub fn enter(&mut self, process: &Process, runtime: &Path) -> Result<Duration> {
        let parked = ParkedThread::new(process, self.0.python.id())?;
        self.0.send(&json!(["enter", process.pid, AGENT]))?;
        // The agent may need a lock that the main thread holds. So release that thread as soon as
        // Frida has stopped tracing it, without waiting for Frida's answer.
        let (began, mut was_traced) = (Instant::now(), false);
        while !self.0.is_readable(Duration::from_micros(500)) && began.elapsed() < TIMEOUT {
            let is_traced = process.tracer().is_some();
            if was_traced && !is_traced {
                break;
            }
            was_traced = is_traced;
        }
        let pause = parked.release()?;
        self.0.receive().context("Frida cannot enter the process")?;
        self.call(&json!(["load", utf8_path(runtime)?])).context(
            "the process cannot load the runtime; if it is in a container, run this command there",
        )?;
        Ok(pause)
    }

    /// Has the runtime connect to a collector. `config` is the text that a launcher would give it.
    pub fn start_recording(&mut self, process: &Process, config: &str) -> Result<()> {
        let pid = process.pid;
        match self.call(&json!(["start", config]))?.as_u64().map(|status| status as u32) {
            Some(attach_status::STARTED) => Ok(()),
            Some(attach_status::BUSY) => bail!("rocsys is already recording process {pid}"),
            _ => bail!(
                "process {pid} cannot reach the collector or make its shared memory; if it is in a \
                 container, run this command there, and otherwise see its ulimit -f, -n and -v"
            ),
        }
    }

    /// Adds a sentence to what the recording says is missing.
    pub fn report_loss(&mut self, loss: &str) {
        // This fails only once the process has gone.
        _ = self.call(&json!(["lose", loss]));
    }

    pub fn stop_recording(&mut self) {
        // If this fails, the runtime stops when it finds that the collector has left.
        _ = self.call(&json!(["stop"]));
    }

    /// Has the runtime free the recording's memory. Call once the collector has finished.
    pub fn release_memory(&mut self) {
        _ = self.call(&json!(["release"]));
    }

    /// Calls the function of the agent that `request` names first.
    pub(crate) fn call(&mut self, request: &Value) -> Result<Value> {
        self.0.send(request)?;
        self.0.receive()
    }

    /// Ends Frida, and waits until its agent has left the process.
    pub fn leave(self, process: &Process) {
        drop(self);
        let has_agent = || process.maps().is_ok_and(|maps| maps.find("frida-agent").is_some());
        let began = Instant::now();
        while has_agent() && began.elapsed() < Duration::from_secs(3) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Between calls, the socket becomes readable only when Frida's connection to the process ends.
impl AsFd for Frida {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn utf8_path(path: &Path) -> Result<&str> {
    path.to_str().context("the temporary directory's name must be UTF-8; set ROCSYS_TMPDIR")
}
