//! Has Frida run `agent.js` inside the target.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rocsys::frida::{Driver, PATIENCE};
use serde_json::{Value, json};

use super::parking::Parked;
use super::process::Process;
use crate::job::Job;

const AGENT: &str = include_str!("agent.js");

pub(crate) struct Frida(Driver);

impl Frida {
    pub(crate) fn find(job: &mut Job) -> Result<Self> {
        let driver = Driver::find(&job.settings)?;
        job.log.say(1, format_args!("using {}", driver.description));
        Ok(Self(driver))
    }

    /// Loads the agent and then the runtime. Returns how long the main thread stood still.
    pub(crate) fn enter(&mut self, process: &Process, runtime: &Path) -> Result<Duration> {
        let parked = Parked::new(process, self.0.python.id())?;
        self.0.send(&json!(["enter", process.pid, AGENT]))?;
        // The agent's own start may need a lock that the main thread holds, so that goes on as
        // soon as Frida has let go of it.
        let (began, mut was_borrowed) = (Instant::now(), false);
        while !self.0.has_news(Duration::from_micros(500)) && began.elapsed() < PATIENCE {
            let is_borrowed = process.tracer().is_some();
            if was_borrowed && !is_borrowed {
                break;
            }
            was_borrowed = is_borrowed;
        }
        let pause = parked.release()?;
        self.0.receive().context("Frida cannot enter the process")?;
        self.call(&json!(["load", text_of(runtime)?])).context(
            "the process cannot load the runtime; if it is in a container, run this command there",
        )?;
        Ok(pause)
    }

    /// Calls the function of the agent that `request` names first.
    pub(crate) fn call(&mut self, request: &Value) -> Result<Value> {
        self.0.send(request)?;
        self.0.receive()
    }

    /// Ends Frida, and waits until its agent has left the process.
    pub(crate) fn leave(self, process: &Process) {
        drop(self);
        let has_agent = || process.maps().is_ok_and(|maps| maps.find("frida-agent").is_some());
        let began = Instant::now();
        while has_agent() && began.elapsed() < Duration::from_secs(3) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Between calls, it becomes readable only when Frida has lost the process.
impl AsFd for Frida {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn text_of(path: &Path) -> Result<&str> {
    path.to_str().context("the temporary directory's name must be UTF-8; set ROCSYS_TMPDIR")
}
