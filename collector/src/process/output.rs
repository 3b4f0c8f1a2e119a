//! Where the records of all processes go.

use crate::filter::{Filter, SliceFilter};
use rocsys_trace_schema::{Nanos, Recorder};

/// The recording, and what decides whether an event goes into it.
pub(crate) struct Output {
    pub recorder: Recorder,
    pub(super) filter: Filter,
    pub(super) slices: SliceFilter,
    /// What writing one record costs a thread, in picoseconds.
    pub(super) record_cost: u64,
}

impl Output {
    pub(crate) fn new(recorder: Recorder, filter: Filter, start: Nanos, record_cost: u64) -> Self {
        Self { recorder, slices: SliceFilter::new(&filter, start), filter, record_cost }
    }
}
