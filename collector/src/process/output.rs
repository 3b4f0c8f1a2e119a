//! Where the records of all processes go.

use super::activity::Activity;
use crate::{
    constructs::ConstructNames,
    filter::{Filter, SliceFilter},
};
use rocsys_trace_schema::{Nanos, ProcessId, Recorder};

/// The recording, and what decides whether an event goes into it.
#[repr(align(128))] // Each thread writes to its own, so no two may share a cache line.
pub(crate) struct Output {
    pub recorder: Recorder,
    pub activity: Activity,
    /// When any process last made progress.
    pub progressed_at: Option<Nanos>,
    pub(super) filter: Filter,
    pub(super) slices: SliceFilter,
    pub(super) constructs: ConstructNames,
    /// What writing one record costs a thread, in picoseconds.
    pub(super) record_cost: u64,
}

impl Output {
    pub(crate) fn new(recorder: Recorder, filter: Filter, start: Nanos, record_cost: u64) -> Self {
        let (slices, constructs) = (SliceFilter::new(&filter, start), ConstructNames::default());
        let (activity, progressed_at) = Default::default();
        Self { recorder, activity, progressed_at, slices, filter, constructs, record_cost }
    }

    /// An output for another thread, which takes the records of a process that it is lent.
    pub(crate) fn branch(&self) -> Self {
        Self {
            recorder: self.recorder.branch(),
            activity: Activity::default(),
            progressed_at: None,
            filter: self.filter.clone(),
            slices: self.slices.clone(),
            constructs: self.constructs.clone(),
            record_cost: self.record_cost,
        }
    }

    pub(crate) fn lend(&mut self, process: ProcessId, branch: &mut Self) {
        self.recorder.lend(process, &mut branch.recorder);
        self.activity.hand_over(process, &mut branch.activity);
    }

    pub(crate) fn take_back(&mut self, process: ProcessId, branch: &mut Self) {
        self.recorder.take_back(process, &mut branch.recorder);
        branch.activity.hand_over(process, &mut self.activity);
        self.progressed_at = self.progressed_at.max(branch.progressed_at);
    }
}
