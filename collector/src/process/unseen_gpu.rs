//! Notices a process that has an AMD GPU open, though the runtime has heard nothing of it.

use crate::{clock::boot_time, sampling::current_mappings};
use rocsys_system::procfs::{Stat, StatField};
use rocsys_trace_schema::{Nanos, Process, Recorder};
use std::{fs, os::unix::ffi::OsStrExt};

/// How the driver shows among a process's descriptors, and how its stand-in in the tests does.
const DRIVER_FILES: [&[u8]; 2] = [b"/dev/kfd", b"/memfd:kfd"];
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
    /// To be called often, for as long as the runtime has told of no GPU.
    pub(super) fn look(&mut self, pid: u32) {
        let began = boot_time();
        if began < self.next_look {
            return;
        }
        if has_driver_open(pid) && !is_forked(pid) {
            let mappings = current_mappings(pid);
            let names = || mappings.iter().filter_map(|mapping| mapping.path.file_name());
            let is_loaded =
                |start: &str| names().any(|it| it.as_bytes().starts_with(start.as_ref()));
            // A process that has just ended has no mappings, and tells nothing new.
            let cause = CAUSES.iter().find(|cause| is_loaded(cause.0)).map(|cause| cause.1);
            self.likely_cause = cause.or(self.likely_cause).or(Some(OTHER_CAUSE));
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

fn has_driver_open(pid: u32) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).any(|target| {
        DRIVER_FILES.iter().any(|start| target.as_os_str().as_bytes().starts_with(start))
    })
}

/// Whether it is a child of `fork`, which inherits the descriptor but cannot use the GPU.
fn is_forked(pid: u32) -> bool {
    const FORKED_WITHOUT_EXEC: u64 = 0x40;
    let flags = Stat::of(pid).ok().and_then(|stat| stat.get(StatField::Flags));
    flags.is_none_or(|flags| flags & FORKED_WITHOUT_EXEC != 0)
}
