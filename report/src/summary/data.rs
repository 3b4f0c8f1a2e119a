//! What a summary says. The field names are the JSON keys, which `docs/summary.md` explains.

use super::Kind;
use rocsys_trace_schema::{Exit, Incident, Nanos, Survivor, ThrottledSite, UntracedProcess};
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

/// Where the time of one run went. Lists have their largest entry first.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    /// Changes only when a key changes its meaning or goes away.
    pub(crate) version: u32,
    pub(crate) command: Vec<String>,
    /// Of the longest rank.
    pub(crate) duration_ns: Nanos,
    /// The worst among the ranks.
    pub(crate) exit: Option<Exit>,
    pub(crate) trust: Statement,
    pub(crate) findings: Vec<Finding>,
    pub(crate) regions: Vec<Region>,
    pub(crate) outside_ranges: Vec<ThreadWork>,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) copies: Vec<Transfer>,
    pub(crate) hot_functions: Vec<HotFunction>,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) ranks: Ranks,
    pub(crate) unfinished: Vec<ThreadAtEnd>,
}

impl Summary {
    /// All that is amiss with the run or left out of the figures, in words.
    pub fn remarks(&self) -> &[String] {
        &self.trust.remarks
    }

    /// By idle time after start-up.
    pub(super) fn idlest_first(&self) -> Vec<&Gpu> {
        let mut gpus: Vec<&Gpu> = self.gpus.iter().collect();
        gpus.sort_by_key(|gpu| Reverse(gpu.steady_idle_ns()));
        gpus
    }
}

/// How far the figures can be believed, over all ranks.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Statement {
    /// Whether nothing that was to be recorded is missing.
    pub complete: bool,
    pub events_recorded: u64,
    pub events_dropped: u64,
    #[serde(skip)]
    pub samples: u64,
    pub cut_short: bool,
    pub in_progress: bool,
    pub missing_ranks: Vec<u32>,
    /// The largest estimate of the time that one thread spent in the tracer.
    pub overhead_ns: Nanos,
    pub incidents: BTreeMap<Incident, u64>,
    pub still_running: Vec<Survivor>,
    pub untraced: Vec<UntracedProcess>,
    pub losses: Vec<String>,
    pub throttled: Vec<ThrottledSite>,
    pub warnings: Vec<String>,
    /// All of the above that is amiss, in words.
    pub remarks: Vec<String>,
}

/// A cause of lost time, in words.
#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub cause: &'static str,
    pub text: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Timing {
    pub count: u64,
    pub total_ns: Nanos,
    pub median_ns: Nanos,
    pub p99_ns: Nanos,
    pub min_ns: Nanos,
    pub max_ns: Nanos,
}

/// All slices of one kind and name.
#[derive(Debug, Serialize)]
pub(crate) struct Region {
    pub name: String,
    pub category: &'static str,
    pub kind: Kind,
    #[serde(flatten)]
    pub timing: Timing,
    pub self_ns: Nanos,
    /// The GPU work that was launched inside it, whenever that ran.
    pub gpu_ns: Nanos,
    pub accuracy: Accuracy,
}

/// How well a total is known, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Accuracy {
    #[default]
    Exact,
    /// Its probe was throttled, and the time of the later calls is an estimate.
    Estimated,
    /// Its probe was throttled, and the time of the later calls is missing.
    Partial,
}

impl Accuracy {
    /// What text puts before such a total.
    pub(crate) fn sign(self) -> &'static str {
        match self {
            Self::Exact => "",
            Self::Estimated => "~",
            Self::Partial => ">",
        }
    }
}

/// The GPU work that the threads of one name launched outside any range or function.
#[derive(Debug, Serialize)]
pub(crate) struct ThreadWork {
    pub thread: String,
    pub gpu_ns: Nanos,
}

#[derive(Debug, Serialize)]
pub(crate) struct Kernel {
    pub name: String,
    #[serde(flatten)]
    pub timing: Timing,
}

/// The copies in one direction, or the fills.
#[derive(Debug, Serialize)]
pub(crate) struct Transfer {
    pub name: String,
    #[serde(flatten)]
    pub timing: Timing,
    pub bytes: u64,
    /// `None` where the sizes or the times are unknown.
    pub bytes_per_second: Option<f64>,
}

#[derive(Debug, Serialize)]
pub(crate) struct HotFunction {
    pub name: String,
    /// `cputime` or `realtime`.
    pub clock: &'static str,
    /// The samples in which it was the innermost function.
    pub samples: u64,
    pub self_ns: Nanos,
    pub total_ns: Nanos,
}

/// One physical GPU, from the start of its first work to the end of its last.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Gpu {
    pub name: String,
    pub host: String,
    pub index: u32,
    pub uuid: String,
    pub architecture: String,
    pub processes: u32,
    pub busy_ns: Nanos,
    pub idle_ns: Nanos,
    /// The time between its work in which it may have run work that was not recorded.
    pub unrecorded_ns: Nanos,
    /// The part of the idle time that is start-up.
    pub startup_ns: Nanos,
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
    pub idle_by: Vec<IdleCause>,
    pub syncs: Vec<Sync>,
}

impl Gpu {
    /// The idle time after start-up.
    pub(super) fn steady_idle_ns(&self) -> Nanos {
        self.idle_ns - self.startup_ns
    }

    /// The causes that have parts of which `counts` is true, by the time in those parts.
    pub(super) fn causes(&self, counts: impl Fn(&IdlePart) -> bool) -> Vec<Share<'_>> {
        let shares = self.idle_by.iter().filter_map(|cause| {
            let parts = || cause.parts.iter().filter(|part| counts(part));
            let ns = parts().map(|part| part.ns).sum();
            Some(Share { name: &cause.name, ns, largest: parts().next()? })
        });
        let mut shares: Vec<_> = shares.collect();
        shares.sort_by_key(|share| Reverse(share.ns));
        shares
    }
}

/// Some of the parts of an [`IdleCause`].
pub(crate) struct Share<'a> {
    pub name: &'a str,
    pub ns: Nanos,
    pub largest: &'a IdlePart,
}

/// The idle time that one range or function is blamed for.
#[derive(Debug, Serialize)]
pub(crate) struct IdleCause {
    pub name: String,
    pub ns: Nanos,
    pub parts: Vec<IdlePart>,
}

#[derive(Debug, Serialize)]
pub(crate) struct IdlePart {
    pub activity: Activity,
    pub call: Option<String>,
    /// The place in the code that most samples found the thread at.
    pub line: Option<String>,
    pub startup: bool,
    pub ns: Nanos,
}

/// Why the next piece of work had not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Activity {
    /// The thread was in no traced call.
    Host,
    /// It was in a call, before the one that launched the work.
    Call,
    /// It had begun the launch, and the work was on its way.
    Launch,
    /// The work was launched before the GPU fell idle, and waited for something.
    Queued,
    /// The launch is not in the recording.
    Unknown,
}

/// A call in which the launching thread waited until the GPU ran out of work.
#[derive(Debug, Serialize)]
pub(crate) struct Sync {
    pub name: String,
    pub call: String,
    pub count: u64,
    /// The most idle time that not waiting there could save.
    pub ns: Nanos,
    /// All the idle time that followed.
    pub idle_after_ns: Nanos,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Ranks {
    pub count: usize,
    pub spread: Vec<Spread>,
    pub waited_for: Vec<LateRank>,
}

/// How the total of a range, function or loop differs between ranks.
#[derive(Debug, Serialize)]
pub(crate) struct Spread {
    pub name: String,
    pub kind: Kind,
    pub min_ns: Nanos,
    pub mean_ns: Nanos,
    pub max_ns: Nanos,
    pub min_rank: u32,
    pub max_rank: u32,
    /// The most less the least that a rank spent in its own code and GPU calls.
    pub own_spread_ns: Nanos,
}

/// A rank that came last to collectives.
#[derive(Debug, Serialize)]
pub(crate) struct LateRank {
    pub rank: u32,
    pub count: u64,
    /// What the others waited, added up.
    pub wait_ns: Nanos,
    /// The collective in which they waited longest.
    pub call: String,
}

/// Where a thread was when it or its recording ended.
#[derive(Debug, Serialize)]
pub(crate) struct ThreadAtEnd {
    pub rank: Option<u32>,
    pub pid: u32,
    pub tid: u32,
    pub thread: String,
    /// Outermost first.
    pub inside: Vec<String>,
    /// How long before the end it recorded its last event.
    pub silent_ns: Nanos,
    /// Where its last sample found it, if that came after its last event.
    pub line: Option<String>,
}
