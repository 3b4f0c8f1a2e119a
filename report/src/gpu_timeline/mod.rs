//! Finds when each GPU was busy and idle, and which call launched which work.
//!
//! GPU work is recorded late and in no order, so it is gathered and sorted before the walk
//! ([`gather`]). The work of all ranks that share a GPU is then read in order of time ([`sweep`]).
//! That gives each recording a [`Schedule`], which its walk reads alongside it.

mod devices;
mod gather;
mod graph_sample;
mod own_cost;
mod purpose;
mod schedule;
mod sweep;
mod unrecorded;
mod used;

pub(crate) use devices::GpuUsage;
pub(crate) use purpose::{Purpose, Purposes};
pub(crate) use schedule::{
    GpuPhase, LaneEnd, LaunchedWork, Phase, SampledPlace, Schedule, ThreadEvent, ThreadEventKind,
};
pub(crate) use sweep::{SHORT_GAP, SLOW_START};
pub(crate) use used::{JobGpus, UsedGpu, UsedGpus, were_swept_together};

use crate::{parallel, walk::Member};
use devices::Devices;
use rocsys_trace_schema::{RecordingError, sorter::Store};
use std::collections::BTreeMap;
use used::Users;

#[derive(Default)]
pub(crate) struct GpuTimeline {
    /// In the order in which the recordings first use them.
    pub gpus: Vec<GpuUsage>,
    /// For each recording with GPU work, by its position.
    pub schedules: BTreeMap<usize, Schedule>,
    pub used: UsedGpus,
}

impl GpuTimeline {
    /// Reads each recording that has GPU work once. With any recording, `members` must have all those
    /// that share its GPUs.
    pub(crate) fn of(
        members: &[Member<'_>],
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Self, RecordingError> {
        let store = &Store::default();
        let mut with_work =
            Vec::from_iter(members.iter().filter(|it| it.recording.run().totals.gpu_work() > 0));
        with_work.sort_by_key(|member| member.position);
        let gathered = parallel::map(&with_work, |_, &member| {
            Ok((member, gather::gather(member, store, progress)?))
        })?;
        let Devices { mut gpus, groups } = Devices::identify(gathered);
        let swept = parallel::map(&groups, |_, group| sweep::sweep(group, &gpus, store));
        let mut schedules = BTreeMap::new();
        for group in swept.map_err(RecordingError::Output)? {
            group.gpus.into_iter().for_each(|(position, gpu)| gpus[position].usage = gpu);
            schedules.extend(group.schedules);
        }
        let (mut numbers, mut users) = (BTreeMap::new(), vec![Users::default(); gpus.len()]);
        for user in groups.iter().flatten() {
            let position = user.gathered.position;
            let member = with_work[with_work.partition_point(|it| it.position < position)];
            let own: &mut Vec<usize> = numbers.entry(position).or_default();
            for &number in &user.gpus {
                if !own.contains(&number) {
                    own.push(number);
                    users[number].add(position, member.recording);
                }
            }
        }
        let used_gpu = |&number: &usize| UsedGpu::new(number, &gpus[number], users[number]);
        let used =
            numbers.iter().map(|(&position, own)| (position, own.iter().map(used_gpu).collect()));
        let used = used.collect();
        Ok(Self { gpus: gpus.into_iter().map(|gpu| gpu.usage).collect(), schedules, used })
    }
}
