//! What a summary says. The field names are the JSON keys, which `docs/summary.md` explains.

use rocsys_trace_schema::{Exit, Incident, Nanos, SliceKind, Survivor, ThrottledSite};
use serde::Serialize;
use std::collections::BTreeMap;

/// Where the time of one run went. Lists have their largest entry first.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    /// Changes only when a key changes its meaning or goes away.
    pub version: u32,
    pub command: Vec<String>,
    /// Of the longest rank.
    pub duration_ns: Nanos,
    /// The worst among the ranks.
    pub exit: Option<Exit>,
    pub trust: Statement,
    pub findings: Vec<Finding>,
    pub regions: Vec<Region>,
    pub kernels: Vec<Kernel>,
    pub copies: Vec<Transfer>,
    pub hot_functions: Vec<HotFunction>,
    pub gpus: Vec<Gpu>,
    pub ranks: Ranks,
    pub unfinished: Vec<ThreadAtEnd>,
}

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Range,
    Function,
    Loop,
    Mark,
    MarkerCall,
    HipCall,
    CudaCall,
    MpiCall,
    Kernel,
    Copy,
    CpuSample,
    RealSample,
}

impl Kind {
    pub(super) const ALL: [Self; 12] = {
        use Kind::*;
        [
            Range, Function, Loop, Mark, MarkerCall, HipCall, CudaCall, MpiCall, Kernel, Copy,
            CpuSample, RealSample,
        ]
    };

    /// `None` for the slices that the tracer adds.
    #[inline]
    pub(super) fn of(slice: SliceKind) -> Option<Self> {
        Some(match slice {
            SliceKind::Root | SliceKind::Notice => return None,
            SliceKind::Function => Self::Function,
            SliceKind::Loop => Self::Loop,
            SliceKind::PushedRange | SliceKind::StartedRange => Self::Range,
            SliceKind::Mark => Self::Mark,
            SliceKind::MarkerCall => Self::MarkerCall,
            SliceKind::HipCall => Self::HipCall,
            SliceKind::CudaCall => Self::CudaCall,
            SliceKind::MpiCall => Self::MpiCall,
        })
    }

    /// The category of its slices in a trace, if it is a kind of slice.
    pub(super) fn category(self) -> Option<&'static str> {
        SliceKind::ALL.iter().find(|&&slice| Self::of(slice) == Some(self)).map(|it| it.category())
    }

    /// Whether it is a part of the program's own code.
    pub(crate) fn is_code(self) -> bool {
        matches!(self, Self::Range | Self::Function | Self::Loop)
    }

    pub(crate) fn is_call(self) -> bool {
        matches!(self, Self::MarkerCall | Self::HipCall | Self::CudaCall | Self::MpiCall)
    }

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::Function => "function",
            Self::Loop => "loop",
            Self::Mark => "mark",
            Self::MarkerCall | Self::HipCall | Self::CudaCall | Self::MpiCall => "call",
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::CpuSample | Self::RealSample => "sample",
        }
    }
}

/// How far the figures can be believed, over all ranks.
#[derive(Debug, Default, Serialize)]
pub struct Statement {
    /// Whether nothing that was to be recorded is missing.
    pub complete: bool,
    pub events_recorded: u64,
    pub events_dropped: u64,
    pub cut_short: bool,
    pub missing_ranks: Vec<u32>,
    /// The largest estimate of the time that one thread spent in the tracer.
    pub overhead_ns: Nanos,
    pub incidents: BTreeMap<Incident, u64>,
    pub still_running: Vec<Survivor>,
    pub throttled: Vec<ThrottledSite>,
    pub warnings: Vec<String>,
    /// All of the above that is amiss, in words.
    pub remarks: Vec<String>,
}

/// A cause of lost time, in words.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub cause: &'static str,
    pub text: String,
}

#[derive(Debug, Serialize)]
pub struct Timing {
    pub count: u64,
    pub total_ns: Nanos,
    pub median_ns: Nanos,
    pub p99_ns: Nanos,
    pub min_ns: Nanos,
    pub max_ns: Nanos,
}

/// All slices of one kind and name.
#[derive(Debug, Serialize)]
pub struct Region {
    pub name: String,
    pub category: &'static str,
    pub kind: Kind,
    #[serde(flatten)]
    pub timing: Timing,
    pub self_ns: Nanos,
    /// The GPU work that was launched inside it, whenever that ran.
    pub gpu_ns: Nanos,
}

#[derive(Debug, Serialize)]
pub struct Kernel {
    pub name: String,
    #[serde(flatten)]
    pub timing: Timing,
}

/// The copies in one direction, or the fills.
#[derive(Debug, Serialize)]
pub struct Transfer {
    pub name: String,
    #[serde(flatten)]
    pub timing: Timing,
    pub bytes: u64,
    /// `None` where the sizes or the times are unknown.
    pub bytes_per_second: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct HotFunction {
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
pub struct Gpu {
    pub name: String,
    pub host: String,
    pub index: u32,
    pub uuid: String,
    pub architecture: String,
    pub processes: u32,
    pub busy_ns: Nanos,
    pub idle_ns: Nanos,
    /// How long it ran more than one piece of work at once.
    pub overlap_ns: Nanos,
    pub work_count: u64,
    pub work_ns: Nanos,
    pub gap_count: u64,
    pub short_gap_count: u64,
    pub short_gap_ns: Nanos,
    /// From the start of the run to its first work.
    pub before_ns: Nanos,
    pub idle_by: Vec<IdleCause>,
    pub syncs: Vec<Sync>,
}

/// The idle time that one range or function is blamed for.
#[derive(Debug, Serialize)]
pub struct IdleCause {
    pub name: String,
    pub ns: Nanos,
    pub parts: Vec<IdlePart>,
}

#[derive(Debug, Serialize)]
pub struct IdlePart {
    pub activity: Activity,
    pub call: Option<String>,
    /// The place in the code that most samples found the thread at.
    pub line: Option<String>,
    pub ns: Nanos,
}

/// Why the next piece of work had not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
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
pub struct Sync {
    pub name: String,
    pub call: String,
    pub count: u64,
    /// The idle time that followed.
    pub ns: Nanos,
}

#[derive(Debug, Default, Serialize)]
pub struct Ranks {
    pub count: usize,
    pub spread: Vec<Spread>,
    pub waited_for: Vec<LateRank>,
}

/// How the total of a range, function or loop differs between ranks.
#[derive(Debug, Serialize)]
pub struct Spread {
    pub name: String,
    pub kind: Kind,
    pub min_ns: Nanos,
    pub mean_ns: Nanos,
    pub max_ns: Nanos,
    pub min_rank: u32,
    pub max_rank: u32,
}

/// A rank that came last to collectives.
#[derive(Debug, Serialize)]
pub struct LateRank {
    pub rank: u32,
    pub count: u64,
    /// What the others waited, added up.
    pub wait_ns: Nanos,
    /// The collective in which they waited longest.
    pub call: String,
}

/// Where a thread was when it or its recording ended.
#[derive(Debug, Serialize)]
pub struct ThreadAtEnd {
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
