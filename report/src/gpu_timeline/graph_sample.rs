//! Splits the time of whole replays as that of the sampled ones is split.

use super::{GpuUsage, Purpose, gather::Work, sweep::Union};
use rocsys_trace_schema::Nanos;

#[derive(Default)]
pub(super) struct GraphSample {
    whole: Union,
    all: Union,
    compute: Union,
    communication: Union,
    compute_or_communication: Union,
}

impl GraphSample {
    #[inline(never)]
    pub(super) fn add(&mut self, work: &Work) {
        let (begin, end) = (work.begin, work.begin + work.length);
        if work.is_whole_replay {
            return self.whole.add(begin, end);
        }
        self.all.add(begin, end);
        match work.purpose {
            Purpose::Compute => self.compute.add(begin, end),
            Purpose::Communication => self.communication.add(begin, end),
            Purpose::Copy => return,
        }
        self.compute_or_communication.add(begin, end);
    }

    /// `usage` has counted whole replays as compute.
    pub(super) fn apply(&self, usage: &mut GpuUsage) {
        let (whole, all) = (self.whole.length, self.all.length);
        let scaled =
            |part: Nanos| (u128::from(part) * u128::from(whole) / u128::from(all.max(1))) as Nanos;
        let either = self.compute_or_communication.length;
        let (exposed, copies) = (scaled(either - self.compute.length), scaled(all - either));
        usage.whole_replay_ns = whole;
        usage.communication_ns += scaled(self.communication.length);
        usage.unlisted.has_estimated_communication = whole > 0 && self.communication.length > 0;
        usage.unlisted.may_hide_collectives =
            whole > 0 && (all == 0 || self.communication.length > 0);
        usage.compute_ns -= exposed + copies;
        usage.exposed_communication_ns += exposed;
        usage.exposed_copy_ns += copies;
    }
}
