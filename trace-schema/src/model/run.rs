//! The facts of a run that are known before its events are replayed.

use crate::{
    CounterId, LaunchCosts, Nanos, ProcessId, SliceId, Snapshot, ThreadId, Trust, WholeRun,
};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// One process tree on one host.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub origin: Origin,
    /// The time of the last event.
    pub end: Nanos,
    /// How the launched program ended, if it did while being recorded.
    pub exit: Option<Exit>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub counters: Vec<Counter>,
    pub totals: Totals,
    pub trust: Trust,
    /// In no order.
    pub unrecorded: Vec<Unrecorded>,
    /// How many links lead to a slice, where that is more than one.
    pub link_counts: HashMap<SliceId, u32>,
    /// Above every [`SliceId`]. It is the number of slices, unless some are missing.
    pub slice_id_limit: u64,
    /// If the file holds only a window, the time of the run before that. The origin and all other
    /// facts are then those of the window.
    pub window_offset: Nanos,
    pub snapshot: Option<Snapshot>,
    pub whole_run: Option<WholeRun>,
}

impl Run {
    pub fn process(&self, id: ProcessId) -> &Process {
        &self.processes[id.index()]
    }

    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.index()]
    }

    pub fn counter(&self, id: CounterId) -> &Counter {
        &self.counters[id.index()]
    }

    /// Moves every time, to put the run on another host's clock.
    pub(crate) fn shift(&mut self, nanoseconds: i64) {
        let Self { origin, end, processes, threads, unrecorded, snapshot, .. } = self;
        let processes = processes.iter_mut().map(|process| (&mut process.start, &mut process.end));
        let threads = threads.iter_mut().map(|thread| (&mut thread.start, &mut thread.end));
        let lives = processes.chain(threads).flat_map(|(start, end)| end.iter_mut().chain([start]));
        let gaps = unrecorded.iter_mut().flat_map(|time| [&mut time.begin, &mut time.end]);
        let moments = snapshot.iter_mut().flat_map(Snapshot::times_mut);
        for time in lives.chain(gaps).chain(moments).chain([&mut origin.start, end]) {
            *time = time.saturating_add_signed(nanoseconds);
        }
    }

    /// The MPI rank of a process, or else that of the run.
    pub fn rank_of(&self, process: &Process) -> Option<u32> {
        process.rank.or(self.origin.rank)
    }

    /// One rank for a rank's own recording; all of them for a recording of `mpirun` itself.
    pub fn ranks(&self) -> BTreeSet<u32> {
        let inner: BTreeSet<u32> = self.processes.iter().filter_map(|it| it.rank).collect();
        match self.origin.rank {
            Some(rank) if inner.len() <= 1 => [rank].into(),
            _ => inner,
        }
    }

    /// Which of the [`ranks`](Self::ranks) each process belongs to. In a recording of several, the
    /// children of a rank belong to it, and the launcher belongs to none.
    pub fn process_ranks(&self) -> Vec<Option<u32>> {
        let ranks = self.ranks();
        if ranks.len() <= 1 {
            return vec![ranks.first().copied(); self.processes.len()];
        }
        let mut by_pid = HashMap::default();
        let rank = |process: &Process| {
            let inherited = by_pid.get(&process.pid).or(by_pid.get(&process.parent_pid));
            let rank = process.rank.or(inherited.copied());
            by_pid.extend(rank.map(|rank| (process.pid, rank)));
            rank
        };
        self.processes.iter().map(rank).collect()
    }

    /// What a timeline calls a process.
    pub fn process_title(&self, id: ProcessId) -> String {
        let process @ Process { name, .. } = self.process(id);
        let Some(rank) = self.rank_of(process) else { return name.clone() };
        // Viewers that take no order from a trace sort by name, which would put 10 before 2.
        let inner = self.processes.iter().filter_map(|it| it.rank);
        let highest = inner.chain(self.origin.job_size().map(|size| size.saturating_sub(1))).max();
        let width = highest.unwrap_or(0).to_string().len();
        format!("{name} (rank {rank:0width$})")
    }

    /// What outputs call a thread.
    pub fn thread_name(&self, id: ThreadId) -> String {
        let thread = self.thread(id);
        match &thread.label {
            Some(label) => label.clone(),
            None if thread.number == 0 => self.process(thread.process).name.clone(),
            None => format!("Thread {}", thread.number),
        }
    }
}

/// A time in which a process or one of its threads was left out on purpose: in a pause, or outside
/// the selected regions or the time window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unrecorded {
    pub process: ProcessId,
    /// `None` for all of its threads.
    pub tid: Option<u32>,
    pub begin: Nanos,
    pub end: Nanos,
}

impl Unrecorded {
    /// Readers keep every note in memory. Only the analysis of idle GPUs needs them all, so a process
    /// without a GPU notes no more pauses of its own than this, besides those that last until its end.
    pub const MAX_WITHOUT_GPU: u64 = 1000;
}

/// Where, when and how a run was started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The program that recorded it, such as [`PRODUCER`](Self::PRODUCER), and its version.
    pub producer: String,
    pub version: String,
    /// What its times count, such as [`CLOCK`](Self::CLOCK).
    pub clock: String,
    pub command: Vec<String>,
    pub host: Host,
    pub start: Nanos,
    /// `CLOCK_REALTIME` at `start`, in nanoseconds since 1970.
    pub start_realtime: u64,
    pub rank: Option<u32>,
    pub rank_count: Option<u32>,
    /// What [redaction](crate::redaction) keeps of it, as of `command`.
    pub environment: BTreeMap<String, String>,
    /// The value of every setting, by its name without a prefix. Only the commands interpret them.
    pub settings: BTreeMap<String, String>,
}

impl Origin {
    pub const PRODUCER: &str = "rocsys";
    pub const CLOCK: &str = "CLOCK_BOOTTIME";
    /// More ranks than any job has; a larger count is a mistake in the environment.
    pub const MAX_RANKS: u32 = 1 << 24;

    /// Whether it was made from the file of another tool.
    pub fn is_imported(&self) -> bool {
        !self.producer.is_empty() && self.producer != Self::PRODUCER
    }

    /// How many ranks its job has, if it is a rank and was told.
    pub fn job_size(&self) -> Option<u32> {
        self.rank.and(self.rank_count).map(|count| count.min(Self::MAX_RANKS))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub name: String,
    pub machine_id: String,
    /// Changes at each boot. Runs with the same one share a real-time clock.
    pub boot_id: String,
    pub system: String,
    pub release: String,
    pub version: String,
    pub hardware: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// One program image: after `exec` the same pid is a new process here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub parent_pid: u32,
    /// The base name of the program.
    pub name: String,
    pub command: Vec<String>,
    pub start: Nanos,
    /// `None` if it outlived the recording.
    pub end: Option<Nanos>,
    /// Its rank in `MPI_COMM_WORLD`, if it started MPI.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Its GPUs, as far as its GPU runtime told of them.
    pub devices: Vec<Device>,
    /// The driver's node number of the CPU, which is the other end of copies.
    pub host_node: u32,
    /// The names that the program gave to its streams.
    pub stream_labels: BTreeMap<u32, String>,
    #[serde(skip_serializing_if = "LaunchCosts::is_unknown")]
    pub launch_costs: LaunchCosts,
}

impl Process {
    pub fn device(&self, index: u32) -> Option<&Device> {
        self.devices.iter().find(|device| device.index == index)
    }

    /// The driver's node number of one of its GPUs, or with `None` of its CPU.
    pub fn node(&self, device: Option<u32>) -> u32 {
        device.map_or(self.host_node, |index| self.device(index).map_or(index, |it| it.node))
    }
}

/// A GPU, as one process sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// Counts the GPUs that the driver shows to the process, from 0.
    pub index: u32,
    /// The driver's node number, which counts CPUs too.
    pub node: u32,
    /// Such as `gfx90a`; empty if unknown, like the next two.
    pub architecture: String,
    pub product: String,
    /// The same in all processes that use this GPU, whatever its index there.
    pub uuid: String,
    /// The name that the program gave it.
    pub label: Option<String>,
}

impl Device {
    pub fn is_nvidia(&self) -> bool {
        self.architecture.starts_with("sm_")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    /// 0 for the main thread; others count on in order of appearance.
    pub number: u32,
    /// The name that the program gave it.
    pub label: Option<String>,
    pub start: Nanos,
    pub end: Option<Nanos>,
    /// An estimate of the time that it spent in the tracer, waiting included.
    pub overhead: Nanos,
}

/// A quantity that is polled, or read at each sample.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counter {
    /// The process under which it is shown.
    pub process: ProcessId,
    /// The GPU that it describes, if any.
    pub device: Option<u32>,
    /// The thread whose CPU events it counts, if any. Each reading is then an increase. One that
    /// comes just before a sample of that thread, with the same time, was read by that sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<u32>,
    /// Its category and its name in rocpd, such as `device_temp`.
    pub name: String,
    /// Its track, such as `GPU Temperature [0] (S)`.
    pub title: String,
    pub unit: String,
}

/// How much a recording holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    /// Ranges, marks and calls of the marker library.
    pub markers: u64,
    /// Runs of probed functions and loops.
    pub probes: u64,
    /// HIP, CUDA and MPI calls.
    pub calls: u64,
    /// Root slices and the tracer's notices.
    pub other_slices: u64,
    pub kernels: u64,
    /// Replays of graphs that were recorded without their kernels.
    pub whole_replays: u64,
    /// Copies and fills.
    pub transfers: u64,
    pub samples: u64,
    pub waits: u64,
    pub readings: u64,
}

impl Totals {
    pub fn slices(&self) -> u64 {
        self.markers + self.probes + self.calls + self.other_slices
    }

    pub fn gpu_work(&self) -> u64 {
        self.kernels + self.whole_replays + self.transfers
    }

    /// As a trace counts them: two for each slice or piece of GPU work. Waits count like samples.
    pub fn trace_events(&self) -> u64 {
        2 * (self.slices() + self.gpu_work()) + self.samples + self.waits + self.readings
    }
}
