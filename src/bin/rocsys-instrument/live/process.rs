//! What `/proc` says of the target, and its memory.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};

pub struct Process {
    pub pid: u32,
    /// Bound to one image: after an `exec` or the end, nothing can be read or written.
    memory: File,
}

pub struct Mapping {
    pub range: Range<u64>,
    pub is_code: bool,
    pub offset: u64,
    pub path: PathBuf,
    /// Whether the file has been removed or replaced since.
    pub is_deleted: bool,
}

pub struct Maps(pub Vec<Mapping>);

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        let state =
            status_of(pid, "State").with_context(|| format!("there is no process {pid}"))?;
        let leader = status_of(pid, "Tgid").unwrap_or_default();
        ensure!(leader == pid.to_string(), "{pid} is a thread; give its process: -p {leader}");
        match state.chars().next() {
            Some('Z' | 'X') => bail!("process {pid}, or its main thread, has ended"),
            Some('T') => bail!("process {pid} is stopped; continue it with `kill -CONT {pid}`"),
            _ => {}
        }
        let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
        let process = Self { pid, memory: memory.map_err(|error| refusal(pid, error))? };
        match process.tracer() {
            Some(tracer) => bail!("process {tracer} is tracing process {pid}; detach it first"),
            None => Ok(process),
        }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    pub fn command(&self) -> Result<Vec<std::ffi::OsString>> {
        let text = fs::read(self.file("cmdline"))?;
        let words = text.strip_suffix(b"\0").unwrap_or(&text).split(|&byte| byte == 0);
        Ok(words.map(|word| OsStr::from_bytes(word).to_owned()).collect())
    }

    pub fn tracer(&self) -> Option<String> {
        status_of(self.pid, "TracerPid").filter(|tracer| tracer != "0")
    }

    /// The effective one.
    pub fn user(&self) -> Option<u32> {
        status_of(self.pid, "Uid")?.split_whitespace().nth(1)?.parse().ok()
    }

    /// Whether the program that was opened has ended, or become another.
    pub fn is_gone(&self) -> bool {
        // The first page is unmapped, which is an error only as long as there is an address space.
        matches!(self.memory.read_at(&mut [0], 0), Ok(0))
    }

    pub fn threads(&self) -> Vec<i32> {
        let entries = fs::read_dir(self.file("task")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// As much of `len` bytes as is mapped.
    pub fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let len = self.memory.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(len);
        bytes
    }

    /// Ignores the protection of the pages, as a debugger does.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.memory.write_all_at(bytes, address)
    }

    pub fn maps(&self) -> Result<Maps> {
        let text = fs::read(self.file("maps")).context("cannot read the process's memory map")?;
        Ok(Maps(text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect()))
    }
}

pub fn status_of(thread: impl std::fmt::Display, field: &str) -> Option<String> {
    let text = fs::read(format!("/proc/{thread}/status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&text).lines().find_map(value)
}

/// Says what to do about a failure to trace.
pub fn refusal(pid: u32, error: io::Error) -> anyhow::Error {
    if error.kind() != ErrorKind::PermissionDenied {
        return anyhow!("cannot trace process {pid}: {error}");
    }
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let user = rustix::process::geteuid().as_raw().to_string();
    let is_own = status_of(pid, "Uid").is_some_and(|it| it.split_whitespace().all(|it| it == user));
    let advice = match scope.trim() {
        "3" => "kernel.yama.ptrace_scope is 3, which forbids it until the machine restarts; \
                start the program with `rocsys-instrument -- PROGRAM` instead"
            .to_owned(),
        scope @ ("1" | "2") if is_own && user != "0" => format!(
            "kernel.yama.ptrace_scope is {scope}; run this command with sudo, or allow it with \
             `sudo sysctl kernel.yama.ptrace_scope=0`"
        ),
        _ if !is_own && user != "0" => {
            "it is another user's; run this command as that user, or with sudo".to_owned()
        }
        _ => "that takes CAP_SYS_PTRACE here; use sudo, or start the container with \
              --cap-add=SYS_PTRACE"
            .to_owned(),
    };
    anyhow!("no permission to trace process {pid}: {advice}")
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let number = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), access, offset) = (field()?.split_once('-')?, field()?, field()?);
        let name = fields.nth(2).unwrap_or_default().trim_ascii_start();
        let deleted = name.strip_suffix(b" (deleted)");
        Some(Self {
            range: number(start)?..number(end)?,
            is_code: access.contains('x'),
            offset: number(offset)?,
            path: OsStr::from_bytes(deleted.unwrap_or(name)).into(),
            is_deleted: deleted.is_some(),
        })
    }

    pub fn name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }
}

impl Maps {
    /// The first mapping of a file whose name holds `part`.
    pub fn find(&self, part: &str) -> Option<&Mapping> {
        self.0.iter().find(|mapping| mapping.name().contains(part))
    }

    pub fn at(&self, address: u64) -> Option<&Mapping> {
        self.0.iter().find(|mapping| mapping.range.contains(&address))
    }

    /// The first mapping of each file that was loaded to be run, and not merely read.
    pub fn modules(&self) -> impl Iterator<Item = &Mapping> {
        self.0.iter().enumerate().filter_map(|(index, first)| {
            let mut rest = (self.0[index + 1..].iter().filter(|it| it.path.is_absolute()))
                .take_while(|it| it.path == first.path && it.offset > 0);
            let is_start = first.offset == 0 && first.path.is_absolute();
            (is_start && (first.is_code || rest.any(|it| it.is_code))).then_some(first)
        })
    }

    /// The unmapped ranges in rising order, without the one that the main stack grows into.
    pub fn gaps(&self) -> impl Iterator<Item = Range<u64>> {
        const LOWEST: u64 = 1 << 20;
        let below_stack = self.0.iter().take_while(|it| it.path.as_os_str() != "[stack]");
        let starts = [LOWEST].into_iter().chain(self.0.iter().map(|it| it.range.end.max(LOWEST)));
        starts
            .zip(below_stack)
            .map(|(start, next)| start..next.range.start)
            .filter(|it| !it.is_empty())
    }
}
