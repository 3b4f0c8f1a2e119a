//! Frida, which lives in a Python process of its own and runs `agent.js` inside the target.

use std::env;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rocsys::settings::{Settings, expand_home, table::FRIDA_PYTHON};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::parking::Parked;
use super::process::Process;

const DRIVER: &str = include_str!("driver.py");
const AGENT: &str = include_str!("agent.js");
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Frida {
    python: Child,
    line: BufReader<UnixStream>,
    /// Frida is ended abruptly, and so does not remove its files itself.
    _temporary: TempDir,
}

impl Frida {
    /// Starts the first Python that has Frida.
    pub(crate) fn find(settings: &Settings) -> Result<Self> {
        let chosen = settings.text(FRIDA_PYTHON);
        if !chosen.is_empty() {
            return Self::start(&expand_home(chosen)).with_context(|| {
                format!(
                    "ROCSYS_FRIDA_PYTHON must name a Python that has Frida; \
                     run `{chosen} -m pip install --upgrade frida`"
                )
            });
        }
        let path = env::var_os("PATH").unwrap_or_default();
        let mut pythons: Vec<PathBuf> = env::split_paths(&path)
            .filter_map(|folder| {
                ["python3", "python"]
                    .map(|name| folder.join(name))
                    .into_iter()
                    .find(|it| it.is_file())
            })
            .collect();
        pythons.dedup();
        let mut reasons = Vec::new();
        for python in pythons {
            match Self::start(&python) {
                Ok(frida) => return Ok(frida),
                Err(why) => reasons.push(format!("{why:#}")),
            }
        }
        bail!(
            "probing a live process needs Frida ({}); run `python3 -m pip install --upgrade frida`, \
             or set ROCSYS_FRIDA_PYTHON to a Python that has it",
            reasons.first().map_or("there is no Python on PATH", String::as_str)
        )
    }

    fn start(python: &Path) -> Result<Self> {
        let shown = python.display();
        let (near, far) = UnixStream::pair()?;
        near.set_read_timeout(Some(PATIENCE))?;
        let temporary =
            TempDir::with_prefix("rocsys-frida-").context("set TMPDIR to a directory of yours")?;
        // In a group of its own: a Ctrl-C must not end it while it has a thread of the target.
        let python = Command::new(python)
            .args(["-c", DRIVER])
            .env("TMPDIR", temporary.path())
            .stdin(OwnedFd::from(far.try_clone()?))
            .stdout(OwnedFd::from(far))
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {shown}"))?;
        let mut frida = Self { python, line: BufReader::new(near), _temporary: temporary };
        let facts = frida.receive().map_err(|_| anyhow!("{shown} cannot import frida"))?;
        ensure!(
            facts["is_recent"] == true,
            "{shown} has Frida {}, which is too old",
            facts["version"]
        );
        Ok(frida)
    }

    /// Loads the agent and then the runtime. Returns how long the main thread stood still.
    pub(crate) fn enter(&mut self, process: &Process, runtime: &Path) -> Result<Duration> {
        let parked = Parked::new(process)?;
        self.send(&json!(["enter", process.pid, AGENT]))?;
        // The agent's own start may need a lock that the main thread holds, so that goes on as
        // soon as Frida has let go of it.
        let (began, mut was_borrowed) = (Instant::now(), false);
        while !self.has_news(Duration::from_micros(500)) && began.elapsed() < PATIENCE {
            let is_borrowed = process.tracer().is_some();
            if was_borrowed && !is_borrowed {
                break;
            }
            was_borrowed = is_borrowed;
        }
        let pause = parked.release()?;
        self.receive().context("Frida cannot enter the process")?;
        self.call(&json!(["load", text_of(runtime)?])).context(
            "the process cannot load the runtime; if it is in a container, run this command there",
        )?;
        Ok(pause)
    }

    /// Calls the function of the agent that `request` names first.
    pub(crate) fn call(&mut self, request: &Value) -> Result<Value> {
        self.send(request)?;
        self.receive()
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

    fn has_news(&self, wait: Duration) -> bool {
        let wait = Timespec::try_from(wait).ok();
        poll(&mut [PollFd::new(self, PollFlags::IN)], wait.as_ref()) == Ok(1)
    }

    fn send(&mut self, request: &Value) -> Result<()> {
        let line = format!("{request}\n");
        self.line.get_mut().write_all(line.as_bytes()).context("Frida has ended")
    }

    fn receive(&mut self) -> Result<Value> {
        let mut line = String::new();
        match self.line.read_line(&mut line) {
            Ok(1..) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("Frida does not answer"),
            _ => bail!("Frida has ended"),
        }
        let mut answer: Value = serde_json::from_str(&line).context("Frida's answer is garbled")?;
        match answer["error"].as_str() {
            Some(error) => bail!("{error}"),
            None => Ok(answer["result"].take()),
        }
    }
}

/// Between calls, it becomes readable only when Frida has lost the process.
impl AsFd for Frida {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.line.get_ref().as_fd()
    }
}

impl Drop for Frida {
    fn drop(&mut self) {
        if self.send(&json!(["leave"])).is_ok() && !self.has_news(Duration::from_secs(2)) {
            _ = self.python.kill();
        }
        _ = self.python.wait();
    }
}

pub(crate) fn text_of(path: &Path) -> Result<&str> {
    path.to_str().context("the temporary directory's name must be UTF-8; set ROCSYS_TMPDIR")
}
