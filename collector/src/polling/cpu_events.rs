//! The CPU events that can be counted, under PAPI's names and perf's.
#![allow(unsafe_code)]

use super::Quantity;
use crate::PerfUnavailable;
use perf_event_open_sys::{bindings as sys, perf_event_open};
use rocsys_trace_schema::{Counter, ProcessId};
use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    os::fd::{AsRawFd, FromRawFd},
};

/// One of the events that Linux defines for every CPU.
#[derive(Debug, PartialEq)]
pub struct CpuEvent {
    pub(super) quantity: Quantity,
    /// Its names in perf and libpfm, which can follow `perf::`.
    pub aliases: &'static [&'static str],
    pub about: &'static str,
    kind: u32,
    config: u32,
}

macro_rules! events {
    ($($name:literal [$($alias:literal),*] $unit:literal $code:expr, $about:literal;)*) => {
        &[$(CpuEvent {
            quantity: Quantity { name: $name, title: concat!("Thread ", $name), unit: $unit },
            aliases: &[$($alias),*],
            about: $about,
            kind: $code.0,
            config: $code.1,
        }),*]
    };
}

const fn hardware(config: u32) -> (u32, u32) {
    (sys::PERF_TYPE_HARDWARE, config)
}

const fn software(config: u32) -> (u32, u32) {
    (sys::PERF_TYPE_SOFTWARE, config)
}

const fn cache(level: u32, (operation, result): (u32, u32)) -> (u32, u32) {
    (sys::PERF_TYPE_HW_CACHE, level | operation << 8 | result << 16)
}

const LOADS: (u32, u32) =
    (sys::PERF_COUNT_HW_CACHE_OP_READ, sys::PERF_COUNT_HW_CACHE_RESULT_ACCESS);
const STORES: (u32, u32) = (sys::PERF_COUNT_HW_CACHE_OP_WRITE, LOADS.1);
const LOAD_MISSES: (u32, u32) = (LOADS.0, sys::PERF_COUNT_HW_CACHE_RESULT_MISS);

#[rustfmt::skip]
pub static CPU_EVENTS: &[CpuEvent] = events! {
    "PAPI_TOT_CYC" ["cycles", "cpu-cycles"] "count" hardware(sys::PERF_COUNT_HW_CPU_CYCLES), "Cycles";
    "PAPI_REF_CYC" ["ref-cycles", "ref-cpu-cycles"] "count" hardware(sys::PERF_COUNT_HW_REF_CPU_CYCLES), "Cycles at the nominal frequency";
    "PAPI_TOT_INS" ["instructions"] "count" hardware(sys::PERF_COUNT_HW_INSTRUCTIONS), "Instructions completed";
    "PAPI_BR_INS" ["branches", "branch-instructions"] "count" hardware(sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS), "Branch instructions";
    "PAPI_BR_MSP" ["branch-misses"] "count" hardware(sys::PERF_COUNT_HW_BRANCH_MISSES), "Mispredicted branches";
    "PAPI_L1_DCR" ["L1-dcache-loads"] "count" cache(sys::PERF_COUNT_HW_CACHE_L1D, LOADS), "Reads of the level 1 data cache";
    "PAPI_L1_DCW" ["L1-dcache-stores"] "count" cache(sys::PERF_COUNT_HW_CACHE_L1D, STORES), "Writes to the level 1 data cache";
    "PAPI_L1_DCM" ["L1-dcache-load-misses"] "count" cache(sys::PERF_COUNT_HW_CACHE_L1D, LOAD_MISSES), "Misses of the level 1 data cache; on some CPUs, only those of loads";
    "PAPI_L1_ICM" ["L1-icache-load-misses"] "count" cache(sys::PERF_COUNT_HW_CACHE_L1I, LOAD_MISSES), "Misses of the level 1 instruction cache";
    "PAPI_L3_LDM" ["LLC-load-misses"] "count" cache(sys::PERF_COUNT_HW_CACHE_LL, LOAD_MISSES), "Loads that miss the last level of cache";
    "PAPI_TLB_IM" ["iTLB-load-misses"] "count" cache(sys::PERF_COUNT_HW_CACHE_ITLB, LOAD_MISSES), "Misses of the instruction TLB";
    "dTLB-load-misses" [] "count" cache(sys::PERF_COUNT_HW_CACHE_DTLB, LOAD_MISSES), "Loads that miss the data TLB";
    "cache-references" [] "count" hardware(sys::PERF_COUNT_HW_CACHE_REFERENCES), "Cache accesses, at a level that depends on the CPU";
    "cache-misses" [] "count" hardware(sys::PERF_COUNT_HW_CACHE_MISSES), "Cache misses, at that level";
    "stalled-cycles-frontend" [] "count" hardware(sys::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND), "Cycles stalled in fetching and decoding";
    "stalled-cycles-backend" [] "count" hardware(sys::PERF_COUNT_HW_STALLED_CYCLES_BACKEND), "Cycles stalled in execution";
    "task-clock" ["cpu-clock"] "ns" software(sys::PERF_COUNT_SW_TASK_CLOCK), "Time on a CPU";
    "page-faults" ["faults"] "count" software(sys::PERF_COUNT_SW_PAGE_FAULTS), "Page faults";
    "minor-faults" ["page-faults-min"] "count" software(sys::PERF_COUNT_SW_PAGE_FAULTS_MIN), "Page faults that need no disk";
    "major-faults" ["page-faults-maj"] "count" software(sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ), "Page faults that read a disk";
    "context-switches" ["cs"] "count" software(sys::PERF_COUNT_SW_CONTEXT_SWITCHES), "Context switches";
    "cpu-migrations" ["migrations"] "count" software(sys::PERF_COUNT_SW_CPU_MIGRATIONS), "Moves to another CPU";
};

impl CpuEvent {
    /// Takes any letter case, `_` for `-`, and libpfm's `perf::PERF_COUNT_HW_CPU_CYCLES`.
    pub fn named(name: &str) -> Option<&'static Self> {
        let fold = |text: &str| text.to_lowercase().replace('_', "-");
        let name = fold(name);
        let short = name
            .trim_start_matches("perf::")
            .trim_start_matches("perf-count-hw-")
            .trim_start_matches("perf-count-sw-");
        CPU_EVENTS.iter().find(|event| {
            event.aliases.iter().any(|it| fold(it) == short) || fold(event.name()) == short
        })
    }

    pub fn name(&self) -> &'static str {
        self.quantity.name
    }

    /// Whether this user can count it on this machine, or else why not.
    pub fn check(&self) -> Result<(), String> {
        let Err(error) = self.open(0) else { return Ok(()) };
        let is_denied = error.kind() == ErrorKind::PermissionDenied;
        let is_unknown =
            matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINVAL | libc::EOPNOTSUPP));
        Err(if is_unknown && self.kind != sys::PERF_TYPE_SOFTWARE {
            "this CPU or virtual machine has no such counter".to_owned()
        } else if is_denied && self.happens_in_kernel() {
            "it needs kernel.perf_event_paranoid at most 1".to_owned()
        } else {
            PerfUnavailable::from(error).to_string()
        })
    }

    /// Whether the event occurs only in kernel mode. Other events are counted in user mode alone,
    /// as in PAPI; these would then stay at zero.
    fn happens_in_kernel(&self) -> bool {
        [sys::PERF_COUNT_SW_CONTEXT_SWITCHES, sys::PERF_COUNT_SW_CPU_MIGRATIONS]
            .map(software)
            .contains(&(self.kind, self.config))
    }

    /// The track of one thread's increases.
    pub(crate) fn counter(&self, process: ProcessId, tid: u32) -> Counter {
        self.quantity.counter(process, &format!(" [{tid}]"), None, Some(tid))
    }

    pub(crate) fn attributes(&self) -> sys::perf_event_attr {
        let mut attributes = sys::perf_event_attr {
            size: size_of::<sys::perf_event_attr>() as u32,
            type_: self.kind,
            config: self.config.into(),
            ..Default::default()
        };
        attributes.set_exclude_kernel((!self.happens_in_kernel()).into());
        attributes.set_exclude_hv(1);
        attributes
    }

    /// Starts to count it for one thread.
    pub(super) fn open(&self, tid: u32) -> io::Result<OpenEvent> {
        let mut attributes = self.attributes();
        // Pin the event, because multiplexed events give only estimates.
        attributes.set_pinned(1);
        open_perf_event(attributes, tid, None, None).map(OpenEvent)
    }

    /// Whether the CPU has counters free for all of `events` at once.
    pub(crate) fn fit_together(events: &[&Self]) -> bool {
        let open: io::Result<Vec<_>> = events.iter().map(|event| event.open(0)).collect();
        open.is_ok_and(|open| open.iter().all(|event| event.count().is_some()))
    }
}

/// Opens an event for the thread `tid`, or for the calling one if that is 0.
pub(crate) fn open_perf_event(
    mut attributes: sys::perf_event_attr,
    tid: u32,
    cpu: Option<usize>,
    group_leader: Option<&File>,
) -> io::Result<File> {
    let (cpu, leader) = (cpu.map_or(-1, |it| it as i32), group_leader.map_or(-1, File::as_raw_fd));
    let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are initialised, and state their own size.
    match unsafe { perf_event_open(&mut attributes, tid as i32, cpu, leader, flags) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

pub(super) struct OpenEvent(File);

impl OpenEvent {
    /// It can still be read when its thread has ended. `None` once the hardware had no room for it.
    pub(super) fn count(&self) -> Option<u64> {
        let mut bytes = [0; 8];
        (&self.0).read_exact(&mut bytes).ok()?;
        Some(u64::from_le_bytes(bytes))
    }
}
