//! Notices a process that has an AMD GPU open, though the runtime has heard nothing of it.

use crate::clock::boot_time;
use rocsys_system::procfs::{self, Stat, StatField};
use rocsys_trace_schema::{Nanos, Process, Recorder};
use rustix::fs::OFlags;
use std::{
    fs::{self, File},
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::LazyLock,
};

/// How the driver shows among a process's descriptors; `None` on a machine without it, where no
/// process need be looked at. Opening only the path does not reach the driver.
static DRIVER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let only_path = OFlags::PATH.bits() as i32;
    let file = File::options().read(true).custom_flags(only_path).open("/dev/kfd").ok()?;
    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
});
const SHORTEST_INTERVAL: Nanos = 40_000_000;
/// The share of the collector's time that looking at one process may take is one in this many.
const RESTRAINT: Nanos = 1000;
const LONGEST_INTERVAL: Nanos = 2_000_000_000;

/// What a loaded library suggests, the most telling first.
const CAUSES: [(&str, &str); 3] = [
    ("libamdhip64", "its HIP was loaded with dlmopen, or has ROCr linked into it"),
    ("libamdocl", "it uses OpenCL"),
    ("libhsa-runtime64", "it starts ROCr in a way that rocsys cannot follow"),
];
const OTHER_CAUSE: &str = "it has ROCm linked into it, or uses the driver directly";

#[derive(Default)]
pub(super) struct UnseenGpu {
    next_look: Nanos,
    /// Set once a GPU has been found open.
    likely_cause: Option<&'static str>,
}

impl UnseenGpu {
    /// To be called often, for as long as the runtime has told of no GPU. `memory_inode` is that of
    /// the memory that the program shares with the collector.
    pub(super) fn look(&mut self, pid: u32, memory_inode: u64) {
        let Some(driver) = &*DRIVER else { return };
        let began = boot_time();
        if began < self.next_look {
            return;
        }
        if has_open(pid, driver) && !is_forked(pid) {
            self.likely_cause = likely_cause(pid, memory_inode).or(self.likely_cause);
        }
        let interval = (boot_time() - began) * RESTRAINT;
        self.next_look = began + interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
    }

    /// For a process that has ended with the runtime having told of no GPU.
    pub(super) fn report(&self, facts: &Process, recorder: &mut Recorder) {
        if let Some(cause) = self.likely_cause {
            recorder.report_loss(format!(
                "{} had an AMD GPU open, but none of its GPU calls or work was recorded; probably \
                 {cause}",
                facts.name
            ));
        }
    }
}

fn has_open(pid: u32, file: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).any(|target| target == file)
}

/// `None` if the shared memory is no longer mapped. The process has then ended or called `exec`,
/// and the descriptor that was seen may be the next program's.
fn likely_cause(pid: u32, memory_inode: u64) -> Option<&'static str> {
    let mappings = procfs::mappings(pid).ok()?;
    mappings.iter().find(|it| it.is_deleted && it.inode == memory_inode)?;
    let names = || mappings.iter().filter_map(|mapping| mapping.path.file_name());
    let is_loaded = |start: &str| names().any(|it| it.as_bytes().starts_with(start.as_ref()));
    Some(CAUSES.iter().find(|cause| is_loaded(cause.0)).map_or(OTHER_CAUSE, |cause| cause.1))
}

/// Whether it is a child of `fork`, which inherits the descriptor but cannot use the GPU.
fn is_forked(pid: u32) -> bool {
    const FORKED_WITHOUT_EXEC: u64 = 0x40;
    let flags = Stat::of(pid).ok().and_then(|stat| stat.get(StatField::Flags));
    flags.is_none_or(|flags| flags & FORKED_WITHOUT_EXEC != 0)
}
