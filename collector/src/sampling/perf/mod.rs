//! Samples CPU time through `perf_event_open`, which sends the program no signals.
//!
//! An event that children inherit needs a buffer for each CPU. Their records are merged by time,
//! so that a library is known before its first sample.

mod buffer;
mod reader;
mod record;
mod ring;
mod thread_counts;

pub(crate) use buffer::PerfRequest;
pub(super) use reader::Source;

use super::event::StackCopy;
use crate::{Ids, polling::CpuEvent};
use buffer::{Buffer, OpenError};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    thread::{CpuSet, sched_getaffinity},
};
use std::{
    fs,
    io::{self, ErrorKind},
    time::Duration,
};

/// For all CPUs together, since a node can run a collector for each of its ranks.
const BUFFER_BUDGET: usize = 32 << 20;
const LARGEST_BUFFER: usize = 4 << 20;
const SMALLEST_BUFFER: usize = 128 << 10;

/// What perf events can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PerfAccess {
    UserAndKernel,
    /// Time in system calls and page faults goes unsampled.
    UserOnly,
}

/// Why perf events cannot be used, and the fix.
#[derive(Debug, thiserror::Error)]
pub enum PerfUnavailable {
    #[error(
        "kernel.perf_event_paranoid is {0}; as root, run `sysctl kernel.perf_event_paranoid=2`"
    )]
    Paranoid(i32),
    #[error(
        "a seccomp profile or security policy forbids perf_event_open; \
         start the container with `--cap-add PERFMON`"
    )]
    Forbidden,
    #[error("this kernel or sandbox has no perf events ({0})")]
    Unsupported(io::Error),
    #[error(
        "too little memory may be locked for perf's buffers; \
         raise `ulimit -l` or kernel.perf_event_mlock_kb"
    )]
    LockedMemory,
    #[error("perf_event_open failed: {0}")]
    Other(io::Error),
    #[error("the CPU has too few counters free to count these events at once; choose fewer")]
    TooManyCounters,
    #[error("reading them at each sample takes Linux 6.12, and a CPU that can count them at once")]
    CountersRefused,
    #[error("sampling has stopped")]
    Stopped,
}

impl PerfUnavailable {
    /// What to tell someone who insisted on perf events.
    pub fn forced(&self) -> String {
        format!("cannot sample with perf events: {self}, or set ROCSYS_SAMPLING_MODE=timer")
    }
}

impl From<io::Error> for PerfUnavailable {
    fn from(error: io::Error) -> Self {
        let paranoid = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
        match (error.kind(), paranoid.ok().and_then(|level| level.trim().parse().ok())) {
            (ErrorKind::PermissionDenied, Some(level @ 3..)) => Self::Paranoid(level),
            (ErrorKind::PermissionDenied, _) => Self::Forbidden,
            (ErrorKind::Unsupported | ErrorKind::NotFound, _) => Self::Unsupported(error),
            _ => Self::Other(error),
        }
    }
}

impl From<OpenError> for PerfUnavailable {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Event(error) => error.into(),
            OpenError::Ring(error) if is_denied(&error) => Self::LockedMemory,
            OpenError::Ring(error) => Self::Other(error),
        }
    }
}

fn is_denied(error: &io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied
}

/// Says whether a program started from this process could be sampled through perf events.
pub fn check_perf() -> Result<PerfAccess, PerfUnavailable> {
    // Nothing is counted: the events wait for an `exec` that does not come.
    let mut request = PerfRequest {
        pid: 0,
        period: 1_000_000_000,
        stack_bytes: 8 << 10,
        counters: Vec::new(),
        is_on: true,
    };
    open_buffers(&mut request).map(|(_, access)| access)
}

/// Takes one sample of the thread `tid`; `None` if it hardly runs within `timeout`.
pub(super) fn sample_once(
    tid: u32,
    timeout: Duration,
) -> Result<Option<StackCopy>, PerfUnavailable> {
    let request = PerfRequest {
        pid: tid,
        period: 200_000,
        stack_bytes: u32::MAX,
        counters: Vec::new(),
        is_on: false,
    };
    let mut ring = buffer::open_for_thread(&request, SMALLEST_BUFFER)?;
    buffer::switch(&ring.event, true);
    let timeout = Timespec::try_from(timeout).ok();
    _ = poll(&mut [PollFd::new(&ring.event, PollFlags::IN)], timeout.as_ref());
    buffer::switch(&ring.event, false);
    let mut stack = None;
    ring.drain(|bytes| {
        if let Some(record::Record::Sample(sample, _)) = record::parse(bytes, request.layout()) {
            stack = stack.take().or(sample.stack);
        }
    });
    Ok(stack)
}

/// Shortens the request's copies of the stack if only small buffers can be had.
fn open_buffers(request: &mut PerfRequest) -> Result<(Vec<Buffer>, PerfAccess), PerfUnavailable> {
    // A group for which the hardware has no room would be opened, but never give a sample.
    if !CpuEvent::fit_together(&request.counters) {
        return Err(PerfUnavailable::TooManyCounters);
    }
    let cpus = online_cpus()?;
    let allowed = sched_getaffinity(None).ok();
    let is_likely = |cpu: usize| allowed.is_none_or(|set| cpu < CpuSet::MAX_CPU && set.is_set(cpu));
    let likely_count = cpus.iter().filter(|&&cpu| is_likely(cpu)).count().max(1);
    let budget = if request.stack_bytes == 0 { 0 } else { BUFFER_BUDGET / likely_count };
    let mut size = 1 << budget.clamp(2 * SMALLEST_BUFFER, LARGEST_BUFFER).ilog2();
    let mut access = PerfAccess::UserAndKernel;
    loop {
        // Each sample takes the full size of a copy, however shallow its stack is.
        request.stack_bytes = request.stack_bytes.min(size as u32 / 8);
        let size_on = |cpu| if is_likely(cpu) { size } else { SMALLEST_BUFFER };
        match cpus.iter().map(|&cpu| Buffer::open(request, access, cpu, size_on(cpu))).collect() {
            Ok(buffers) => return Ok((buffers, access)),
            Err(OpenError::Event(error)) if is_denied(&error) && access != PerfAccess::UserOnly => {
                access = PerfAccess::UserOnly;
            }
            Err(OpenError::Event(error))
                if error.kind() == ErrorKind::InvalidInput && !request.counters.is_empty() =>
            {
                return Err(PerfUnavailable::CountersRefused);
            }
            Err(OpenError::Ring(_)) if size > SMALLEST_BUFFER => size /= 2,
            Err(error) => return Err(error.into()),
        }
    }
}

fn online_cpus() -> Result<Vec<usize>, PerfUnavailable> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online")?;
    let Ids(ranges) = Ids::parse(&list).map_err(io::Error::other)?;
    Ok(ranges.into_iter().flatten().map(|cpu| cpu as usize).collect())
}
