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

pub(crate) use devices::GpuUsage;
pub(crate) use purpose::{Purpose, Purposes};
pub(crate) use schedule::{
    GpuPhase, LaneEnd, LaunchedWork, Phase, SampledPlace, Schedule, ThreadEvent, ThreadEventKind,
};
pub(crate) use sweep::{SHORT_GAP, SLOW_START};

use crate::{parallel, walk::SharedNames};
use devices::Devices;
use rocsys_trace_schema::{Recording, RecordingError, sorter::Store};
use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct GpuTimeline {
    /// In the order in which the recordings first use them.
    pub gpus: Vec<GpuUsage>,
    /// For each recording with GPU work, by its position.
    pub schedules: BTreeMap<usize, Schedule>,
}

impl GpuTimeline {
    /// Reads each recording that has GPU work once.
    pub(crate) fn of(
        recordings: &[Recording],
        source_lines: &SharedNames,
        store: &Store,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Self, RecordingError> {
        let with_work = recordings.iter().enumerate();
        let with_work = Vec::from_iter(with_work.filter(|(_, it)| it.run().totals.gpu_work() > 0));
        let gathered = parallel::map(&with_work, |_, &(position, recording)| {
            gather::gather(recording, position, source_lines, store, progress)
        })?;
        let Devices { mut gpus, groups } = Devices::identify(recordings, gathered);
        let is_attached = recordings.iter().map(Recording::run).any(|run| {
            run.origin.is_imported()
                || run.exit.is_none() && !run.trust.cut_short && !run.trust.in_progress
        });
        let swept =
            parallel::map(&groups, |_, group| sweep::sweep(group, &gpus, is_attached, store));
        let mut schedules = BTreeMap::new();
        for group in swept.map_err(RecordingError::Output)? {
            group.gpus.into_iter().for_each(|(position, gpu)| gpus[position].usage = gpu);
            schedules.extend(group.schedules);
        }
        Ok(Self { gpus: gpus.into_iter().map(|gpu| gpu.usage).collect(), schedules })
    }
}
