//! Splits the time of each graph's whole replays as that of its sampled ones is split.

use super::{GpuUsage, Purpose, gather::Work, sweep::Union};
use crate::typical_replays::{TypicalReplays, scale};
use foldhash::HashMap;
use rocsys_trace_schema::Nanos;

/// The graphs of one GPU, by their recording and their number.
#[derive(Default)]
pub(super) struct GraphSamples(HashMap<(u32, u32), Graph>);

#[derive(Default)]
struct Graph {
    whole_ns: Nanos,
    sampled: TypicalReplays<Replay>,
}

#[derive(Default)]
struct Replay {
    all: Union,
    compute: Union,
    communication: Union,
    compute_or_communication: Union,
}

impl GraphSamples {
    /// Call it for the work of graphs, in the order of its beginnings.
    #[inline(never)]
    pub(super) fn add(&mut self, work: &Work) {
        let graph = self.0.entry((work.recording, work.graph)).or_default();
        let (begin, end) = (work.begin, work.begin + work.length);
        if work.is_whole_replay {
            graph.whole_ns = graph.whole_ns.saturating_add(work.length);
        } else if let Some(replay) = graph.sampled.add(work.call.0, begin..end) {
            replay.all.add(begin, end);
            match work.purpose {
                Purpose::Compute => replay.compute.add(begin, end),
                Purpose::Communication => replay.communication.add(begin, end),
                Purpose::Copy => return,
            }
            replay.compute_or_communication.add(begin, end);
        }
    }

    /// `usage` has counted whole replays as compute, and has their time.
    pub(super) fn apply(self, usage: &mut GpuUsage) {
        // Replays of different graphs can run at once.
        let summed_ns = self.0.values().map(|it| it.whole_ns).fold(0, Nanos::saturating_add);
        for graph in self.0.into_values().filter(|graph| graph.whole_ns > 0) {
            let replays = graph.sampled.finish();
            let sum = |part: fn(&Replay) -> &Union| -> Nanos {
                replays.iter().map(|it| part(&it.1).length).fold(0, Nanos::saturating_add)
            };
            let (all, either) = (sum(|it| &it.all), sum(|it| &it.compute_or_communication));
            let whole_ns = scale(graph.whole_ns, usage.whole_replay_ns, summed_ns);
            let [communication, exposed, copies] =
                [sum(|it| &it.communication), either - sum(|it| &it.compute), all - either]
                    .map(|part| scale(part, whole_ns, all));
            usage.communication_ns += communication;
            usage.compute_ns = usage.compute_ns.saturating_sub(exposed + copies);
            usage.exposed_communication_ns += exposed;
            usage.exposed_copy_ns += copies;
            usage.unlisted.has_estimated_communication |= communication > 0;
            usage.unlisted.may_hide_collectives |= communication > 0 || replays.is_empty();
        }
    }
}
