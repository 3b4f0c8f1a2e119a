//! Finds a Python that has Frida, and talks to `driver.py` in it.

use std::env;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};
use tempfile::TempDir;

const DRIVER: &str = include_str!("driver.py");
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Driver {
    pub python: Child,
    /// Which Frida it is, and in which Python.
    pub description: String,
    socket: BufReader<UnixStream>,
    /// Frida is ended abruptly, and so does not remove its files itself.
    _temporary: TempDir,
}

impl Driver {
    /// Starts the first Python that has Frida. The error says why the first one would not do.
    pub(super) fn search() -> Result<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        // In a virtual environment, the wheel's commands lie beside its Python.
        let own_folder = env::current_exe().ok().and_then(|it| Some(it.parent()?.to_owned()));
        let mut pythons: Vec<PathBuf> = (own_folder.into_iter().chain(env::split_paths(&path)))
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
                Ok(driver) => return Ok(driver),
                Err(why) => reasons.push(format!("{why:#}")),
            }
        }
        bail!("{}", reasons.first().map_or("there is no Python on PATH", String::as_str))
    }

    pub(super) fn start(python: &Path) -> Result<Self> {
        let shown = python.display();
        let (near, far) = UnixStream::pair()?;
        near.set_read_timeout(Some(TIMEOUT))?;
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
        let (socket, description) = (BufReader::new(near), String::new());
        let mut driver = Self { python, socket, description, _temporary: temporary };
        let facts = driver.receive().map_err(|_| anyhow!("{shown} cannot import frida"))?;
        let version = facts["version"].as_str().unwrap_or_default();
        ensure!(facts["is_recent"] == true, "{shown} has Frida {version}, which is too old");
        driver.description = format!("Frida {version} in {shown}");
        Ok(driver)
    }

    pub(super) fn is_readable(&self, wait: Duration) -> bool {
        let wait = Timespec::try_from(wait).ok();
        poll(&mut [PollFd::new(self, PollFlags::IN)], wait.as_ref()) == Ok(1)
    }

    pub(super) fn send(&mut self, request: &Value) -> Result<()> {
        let line = format!("{request}\n");
        self.socket.get_mut().write_all(line.as_bytes()).context("Frida has ended")
    }

    pub(super) fn receive(&mut self) -> Result<Value> {
        let mut line = String::new();
        match self.socket.read_line(&mut line) {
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

impl AsFd for Driver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if self.send(&json!(["leave"])).is_ok() && !self.is_readable(Duration::from_secs(2)) {
            _ = self.python.kill();
        }
        _ = self.python.wait();
    }
}
