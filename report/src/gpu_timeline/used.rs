//! The GPUs that each recording used, and those of the whole job.

use super::{
    GpuUsage,
    devices::{GpuKey, PhysicalGpu, Unlisted},
};
use foldhash::HashMap;
use rocsys_trace_schema::Recording;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

/// A GPU that a recording used, with the figures of all recordings that did.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct UsedGpu {
    /// Its number in the recording's schedule.
    number: usize,
    key: GpuKey,
    users: Users,
    usage: GpuUsage,
    unlisted: Unlisted,
}

/// Stands for a set of recordings, as the sum of their hashes.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Users(u64);

impl Users {
    pub(super) fn add(&mut self, position: usize, recording: &Recording) {
        let mut hasher = DefaultHasher::new();
        (position, recording.fingerprint()).hash(&mut hasher);
        self.0 = self.0.wrapping_add(hasher.finish());
    }
}

impl UsedGpu {
    pub(super) fn new(number: usize, gpu: &PhysicalGpu, users: Users) -> Self {
        let (key, usage) = (gpu.key.clone(), gpu.usage.clone());
        Self { number, key, users, unlisted: usage.unlisted.clone(), usage }
    }

    /// Whether both have the figures of the same GPU, from the same recordings.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (&self.key, self.users) == (&other.key, other.users)
    }
}

/// By the position of each recording.
pub(crate) type UsedGpus = BTreeMap<usize, Vec<UsedGpu>>;

/// Whether the figures of each GPU come from just those of these recordings that use it. They do not
/// if ranks that share a GPU were read apart, or if one of them has changed since.
pub(crate) fn were_swept_together<'a>(
    recordings: impl Iterator<Item = (usize, &'a Recording, &'a [UsedGpu])> + Clone,
) -> bool {
    let mut users = HashMap::<&GpuKey, Users>::default();
    for (position, recording, gpus) in recordings.clone() {
        gpus.iter().for_each(|gpu| users.entry(&gpu.key).or_default().add(position, recording));
    }
    recordings.flat_map(|it| it.2).all(|gpu| users[&gpu.key] == gpu.users)
}

pub(crate) struct JobGpus {
    /// In the order in which the recordings first use them.
    pub gpus: Vec<GpuUsage>,
    /// A position in `gpus`, by that of a recording and the number in its schedule.
    pub positions: BTreeMap<(usize, usize), usize>,
}

impl JobGpus {
    pub(crate) fn of(used: UsedGpus) -> Self {
        let (mut gpus, mut positions, mut by_key) =
            (Vec::new(), BTreeMap::new(), HashMap::default());
        for (recording, used) in used {
            for UsedGpu { number, key, usage, unlisted, .. } in used {
                let position = *by_key.entry(key).or_insert_with(|| {
                    gpus.push(GpuUsage { unlisted, ..usage });
                    gpus.len() - 1
                });
                positions.insert((recording, number), position);
            }
        }
        complete_names(&mut gpus);
        Self { gpus, positions }
    }
}

/// Adds to each label what tells that GPU from the rest. Each rank may see its own as GPU 0.
fn complete_names(gpus: &mut [GpuUsage]) {
    let has_many_hosts = gpus.iter().any(|gpu| gpu.host != gpus[0].host);
    let mut with_index: HashMap<(String, u32), u32> = HashMap::default();
    for gpu in &*gpus {
        *with_index.entry((gpu.host.clone(), gpu.index)).or_default() += 1;
    }
    for gpu in gpus {
        gpu.name = format!("GPU {}{}", gpu.index, gpu.name);
        if with_index[&(gpu.host.clone(), gpu.index)] > 1 && !gpu.uuid.is_empty() {
            gpu.name += &format!(" [{}]", gpu.uuid);
        }
        if has_many_hosts {
            gpu.name += &format!(" on {}", gpu.host);
        }
    }
}
