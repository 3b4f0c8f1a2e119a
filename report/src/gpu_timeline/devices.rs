//! Tells the physical GPUs of a job apart, whatever each process calls them.

use super::{Phase, gather::Gathered};
use crate::walk::Member;
use foldhash::HashMap;
use rocsys_trace_schema::{Device, Nanos};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, ops::Range};

/// One physical GPU, from the start of its first work to the end of its last.
/// The field names are JSON keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GpuUsage {
    pub name: String,
    pub host: String,
    pub index: u32,
    pub uuid: String,
    pub architecture: String,
    pub processes: u32,
    pub busy_ns: Nanos,
    pub idle_ns: Nanos,
    /// This and the two exposed times add up to the busy time.
    pub compute_ns: Nanos,
    pub communication_ns: Nanos,
    /// Communication with no compute beside it.
    pub exposed_communication_ns: Nanos,
    /// Copies with neither beside them.
    pub exposed_copy_ns: Nanos,
    /// The time between its work in which it may have run work that was not recorded.
    pub unrecorded_ns: Nanos,
    /// The part of the idle time that is start-up.
    pub startup_ns: Nanos,
    /// An estimate of the part of the idle time that tracing caused. None of it is start-up.
    pub tracing_ns: Nanos,
    /// The busy time in whole replays of graphs, whose split by purpose is an estimate.
    pub whole_replay_ns: Nanos,
    /// How long it ran more than one piece of work at once.
    pub overlap_ns: Nanos,
    pub work_count: u64,
    /// How many of those a graph launched.
    pub graph_work_count: u64,
    pub work_ns: Nanos,
    pub gap_count: u64,
    pub short_gap_count: u64,
    pub short_gap_ns: Nanos,
    /// From the start of the run to its first work.
    pub before_ns: Nanos,
    #[serde(skip)]
    pub unlisted: Unlisted,
}

/// The figures of a GPU that the JSON leaves out. The result of a rank stores them by themselves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Unlisted {
    pub has_estimated_communication: bool,
    /// Whether whole replays hold collectives, or no sample tells.
    pub may_hide_collectives: bool,
    /// For each [`Phase`], the idle time before work whose launch is not recorded.
    pub idle_without_launch: [Nanos; Phase::ALL.len()],
}

impl GpuUsage {
    /// The busy and idle time after start-up, with which each cause is compared.
    pub(crate) fn steady_ns(&self) -> Nanos {
        self.busy_ns + self.idle_ns.saturating_sub(self.startup_ns)
    }
}

/// Tells a GPU from all others of the job.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct GpuKey {
    host: String,
    boot_id: String,
    /// The position of its recording, if that does not identify its GPUs.
    owner: Option<usize>,
    on_host: String,
}

/// What is known of a GPU before the sweep.
pub(super) struct PhysicalGpu {
    pub key: GpuKey,
    /// Whether a program that used it was running before its recording began.
    pub is_attached: bool,
    /// Its name is only a label so far.
    pub usage: GpuUsage,
    /// The start of the first run that used it.
    pub run_start: Nanos,
    /// When a process or thread that used it was not recorded, in no order.
    pub unrecorded: Vec<Range<Nanos>>,
}

/// A recording with GPU work.
pub(super) struct GpuUser {
    pub gathered: Gathered,
    /// For each of its devices, a position in [`Devices::gpus`].
    pub gpus: Vec<usize>,
}

pub(super) struct Devices {
    pub gpus: Vec<PhysicalGpu>,
    /// No GPU is used by two groups, so each can be swept by itself. A group is in order of position.
    pub groups: Vec<Vec<GpuUser>>,
}

impl Devices {
    pub(super) fn identify(gathered: Vec<(&Member<'_>, Gathered)>) -> Self {
        let (mut gpus, mut users) = (Vec::<PhysicalGpu>::new(), Vec::new());
        let mut positions = HashMap::default();
        for (member, gathered) in gathered {
            let (run, mut used) = (member.recording.run(), Vec::new());
            let (host, run_start) = (&run.origin.host, run.origin.start);
            for local in &gathered.devices {
                let (process, index) = (run.process(local.process), local.index);
                let mut device = process.device(index).cloned().unwrap_or_default();
                // ROCr gives this to every GPU that has no unique id.
                if device.uuid == "GPU-XX" {
                    device.uuid.clear();
                }
                // PyTorch's files identify no GPU, and each rank may call its own GPU 0.
                let is_anonymous =
                    run.origin.is_imported() && device.uuid.is_empty() && device.node == 0;
                let owner = is_anonymous.then_some(gathered.position);
                let (boot_id, on_host) = (host.boot_id.clone(), identity(&device, index));
                let key = GpuKey { host: host.name.clone(), boot_id, owner, on_host };
                let position = *positions.entry(key.clone()).or_insert_with(|| {
                    let Device { label, uuid, architecture, .. } = device;
                    let mut name = label.map(|label| format!(" ({label})")).unwrap_or_default();
                    let rank = run.origin.rank.filter(|_| is_anonymous && member.is_one_of_many);
                    name.extend(rank.map(|rank| format!(" of rank {rank}")));
                    let (host, rest) = (host.name.clone(), GpuUsage::default());
                    let usage = GpuUsage { name, host, index, uuid, architecture, ..rest };
                    let (is_attached, unrecorded) = Default::default();
                    gpus.push(PhysicalGpu { key, is_attached, usage, run_start, unrecorded });
                    gpus.len() - 1
                });
                let gpu = &mut gpus[position];
                gpu.run_start = gpu.run_start.min(run_start);
                gpu.is_attached |= run.origin.is_imported()
                    || run.exit.is_none() && !run.trust.cut_short && !run.trust.in_progress;
                gpu.usage.processes += 1;
                gpu.usage.work_count += local.work_count;
                gpu.usage.work_ns = gpu.usage.work_ns.saturating_add(local.work_ns);
                let unrecorded = run.unrecorded.iter().filter(|it| {
                    it.process == local.process
                        && it.tid.is_none_or(|tid| local.tids.contains(&tid))
                });
                gpu.unrecorded.extend(unrecorded.map(|it| it.begin..it.end));
                gpu.unrecorded.extend((run.window_offset > 0).then_some(0..run_start));
                used.push(position);
            }
            users.push(GpuUser { gathered, gpus: used });
        }
        Self { groups: group_by_shared_gpus(users, gpus.len()), gpus }
    }
}

/// What tells a GPU from the others of its host.
fn identity(device: &Device, index: u32) -> String {
    let is_amd = device.architecture.starts_with("gfx");
    match &*device.uuid {
        "" if is_amd && device.node > 0 => format!("node {}", device.node),
        "" => format!("node {} index {index}", device.node),
        // The partitions of one AMD GPU can share an id, and each is a node of the driver's.
        uuid if is_amd => format!("{uuid} node {}", device.node),
        uuid => uuid.to_owned(),
    }
}

/// Two recordings are in one group if they share a GPU, or if others connect them in that way.
fn group_by_shared_gpus(users: Vec<GpuUser>, gpu_count: usize) -> Vec<Vec<GpuUser>> {
    let mut group_of_gpu = Vec::from_iter(0..gpu_count);
    for pair in users.iter().flat_map(|user| user.gpus.windows(2)) {
        let (kept, joined) = (group_of_gpu[pair[0]], group_of_gpu[pair[1]]);
        group_of_gpu.iter_mut().filter(|group| **group == joined).for_each(|group| *group = kept);
    }
    let mut groups: BTreeMap<usize, Vec<GpuUser>> = BTreeMap::new();
    for user in users {
        if let Some(&gpu) = user.gpus.first() {
            groups.entry(group_of_gpu[gpu]).or_default().push(user);
        }
    }
    groups.into_values().collect()
}
