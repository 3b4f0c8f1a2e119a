//! What `/proc` says of the target, and its memory.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rocsys_system::procfs::{self, Mapping, Status};

use crate::maps::Maps;
use crate::yama;

/// A process that this one has permission to trace.
pub struct Process {
    pub pid: u32,
    /// This is tied to one program: after an `exec` or the end, nothing can be read or written.
    memory: File,
}

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        let facts = status_of(pid, "State").zip(status_of(pid, "Tgid"));
        let (state, leader) = facts.with_context(|| format!("there is no process {pid}"))?;
        ensure!(leader == pid.to_string(), "{pid} is a thread; give its process: -p {leader}");
        match state.chars().next() {
            Some('Z' | 'X') => bail!("process {pid}, or its main thread, has ended"),
            Some('T') => bail!("process {pid} is stopped; continue it with `kill -CONT {pid}`"),
            _ => {}
        }
        let process = Self::open_unchecked(pid)?;
        match process.tracer() {
            Some(tracer) => bail!("process {tracer} is tracing process {pid}; detach it first"),
            None => Ok(process),
        }
    }

    /// Opens it even if it is stopped or traced.
    pub(crate) fn open_unchecked(pid: u32) -> Result<Self> {
        let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
        Ok(Self { pid, memory: memory.map_err(|error| trace_error(pid, error))? })
    }

    /// The path of one of its files in `/proc`.
    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    /// The path of its program, as the kernel shows it.
    pub fn program(&self) -> Result<PathBuf> {
        fs::read_link(self.file("exe")).context("cannot find the process's program")
    }

    /// The path at which we can open a mapped file. The path in the memory map may be relative to a
    /// container's root.
    pub(crate) fn path_to(&self, mapped: &Path) -> PathBuf {
        let in_its_root = self.file("root").join(mapped.strip_prefix("/").unwrap_or(mapped));
        if in_its_root.exists() { in_its_root } else { mapped.to_owned() }
    }

    pub fn command(&self) -> Result<Vec<std::ffi::OsString>> {
        let text = fs::read(self.file("cmdline"))?;
        let words = text.strip_suffix(b"\0").unwrap_or(&text).split(|&byte| byte == 0);
        Ok(words.map(|word| OsStr::from_bytes(word).to_owned()).collect())
    }

    pub(crate) fn tracer(&self) -> Option<String> {
        status_of(self.pid, "TracerPid").filter(|tracer| tracer != "0")
    }

    /// Its effective user id.
    pub fn user(&self) -> Option<u32> {
        status_of(self.pid, "Uid")?.split_whitespace().nth(1)?.parse().ok()
    }

    /// How far its main stack may grow. One with no limit is taken to stay within 64 GiB.
    pub(crate) fn stack_limit(&self) -> u64 {
        let limits = fs::read_to_string(self.file("limits")).unwrap_or_default();
        let soft = limits.lines().find_map(|line| line.strip_prefix("Max stack size"));
        soft.and_then(|it| it.split_whitespace().next()?.parse().ok()).unwrap_or(64 << 30)
    }

    /// Whether the program that was opened has ended, or become another.
    pub fn is_gone(&self) -> bool {
        // The first page is unmapped, which is an error only as long as there is an address space.
        matches!(self.memory.read_at(&mut [0], 0), Ok(0))
    }

    pub fn threads(&self) -> Vec<i32> {
        procfs::threads(self.pid).map(|id| id as i32).collect()
    }

    /// Reads `len` bytes, or fewer if the rest is not mapped.
    pub fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let len = self.memory.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(len);
        bytes
    }

    /// The words in `len` bytes of a stack, from its pointer upwards.
    pub(crate) fn read_stack(&self, pointer: u64, len: usize) -> Vec<u64> {
        let bytes = self.read(pointer & !7, len);
        bytes.as_chunks::<8>().0.iter().map(|word| u64::from_le_bytes(*word)).collect()
    }

    /// Ignores the protection of the pages, as a debugger does.
    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.memory.write_all_at(bytes, address)
    }

    /// The first mapping of each file that was loaded to be run.
    pub fn modules(&self) -> Result<Vec<Mapping>> {
        Ok(self.maps()?.modules().cloned().collect())
    }

    pub(crate) fn maps(&self) -> Result<Maps> {
        procfs::mappings(self.pid).map(Maps).context("cannot read the process's memory map")
    }
}

/// One field of the `status` file of a process or a thread.
pub(crate) fn status_of(id: u32, field: &str) -> Option<String> {
    Status::of(id).ok()?.field(field).map(str::to_owned)
}

pub(crate) fn has_ended(thread: i32) -> bool {
    let state = Status::of(thread as u32).ok().and_then(|status| status.state());
    state.is_none_or(|state| matches!(state, 'Z' | 'X'))
}

/// Says what to do about a failure to trace.
pub(crate) fn trace_error(pid: u32, error: io::Error) -> anyhow::Error {
    if has_ended(pid as i32) {
        return anyhow!("process {pid}, or its main thread, has ended");
    } else if error.kind() != ErrorKind::PermissionDenied {
        return anyhow!("cannot trace process {pid}: {error}");
    }
    let user = rustix::process::geteuid().as_raw().to_string();
    let is_own = status_of(pid, "Uid").is_some_and(|it| it.split_whitespace().all(|it| it == user));
    let advice = match (yama::obstacle(), is_own || user == "0") {
        (Some(obstacle), true) => obstacle,
        (Some(obstacle), false) => format!("it is another user's, and {obstacle}"),
        (None, false) => "it is another user's; run this command as that user, or with sudo".into(),
        (None, true) => "that takes CAP_SYS_PTRACE here; use sudo, or start the container with \
                         --cap-add=SYS_PTRACE"
            .into(),
    };
    anyhow!("no permission to trace process {pid}: {advice}")
}
