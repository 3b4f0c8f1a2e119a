//! What the walk over one recording must know in advance, as sorted records.

use crate::walk::NameId;
use rocsys_trace_schema::{
    Nanos, SliceId, ThreadId, WaitKind, sortable_record,
    sorter::{Sorted, Word},
};
use serde::{Deserialize, Serialize};

pub(crate) struct Schedule {
    pub launches: Sorted<LaunchedWork>,
    pub lane_ends: Sorted<LaneEnd>,
    pub thread_events: Sorted<ThreadEvent>,
    /// The threads after this one kept no GPU waiting.
    pub last_thread_with_gaps: ThreadId,
}

sortable_record! {
    /// A piece of GPU work, for the call that launched it.
    pub(crate) struct LaunchedWork {
        pub call: SliceId,
        pub length: Nanos,
        /// Its GPU, and the phase of the gap before it.
        pub gpu_phase: GpuPhase,
        /// How long the GPU was idle between the beginning of the call and that of the work.
        pub delay: Nanos,
        /// Whether the call began before the GPU fell idle.
        pub was_queued: bool,
        /// Whether it is a node of a graph whose other replays can be recorded whole.
        pub is_sample: bool,
    }
}

sortable_record! {
    /// The end of a slice on a lane, which is not replayed in order with its thread.
    pub(crate) struct LaneEnd {
        pub slice: SliceId,
        pub end: Nanos,
    }
}

sortable_record! {
    /// Something that concerns a thread, and happened between two of its own events.
    pub(crate) struct ThreadEvent {
        pub thread: ThreadId,
        pub time: Nanos,
        pub kind: ThreadEventKind,
        /// Of a gap: how much later the thread began the launch that ended it. Of a sample: how
        /// long the thread stayed there, or 0 if that is not known.
        pub length: Nanos,
        /// Of a gap: how much of it an earlier launch could have saved. Of a sample: the time that
        /// it stands for.
        pub weight: Nanos,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ThreadEventKind {
    /// A GPU fell idle, and this thread launched its next work.
    Gap(GpuPhase),
    /// The thread was found running or waiting.
    Sample(SampledPlace),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct SampledPlace {
    pub line: NameId,
    pub is_python: bool,
    /// `None` if the thread was running.
    pub wait: Option<WaitKind>,
}

impl Word for ThreadEventKind {
    #[inline(always)]
    fn to_word(self) -> u64 {
        match self {
            Self::Gap(gpu_phase) => 2 * gpu_phase.to_word(),
            Self::Sample(SampledPlace { line, is_python, wait }) => {
                let wait = wait.map_or(0, |wait| wait as u64 + 1);
                line.to_word() << 8 | wait << 2 | u64::from(is_python) << 1 | 1
            }
        }
    }

    #[inline(always)]
    fn from_word(word: u64) -> Self {
        match word % 2 {
            0 => Self::Gap(GpuPhase::from_word(word / 2)),
            _ => Self::Sample(SampledPlace {
                line: NameId::from_word(word >> 8),
                is_python: word & 2 != 0,
                wait: (word as u8 >> 2).checked_sub(1).and_then(WaitKind::from_code),
            }),
        }
    }
}

/// The part of a run in which a gap lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Steady,
    /// It is start-up if the GPU proves to have one.
    Early,
    /// Work that was launched in a pause may still have been running.
    AfterPause,
}

impl Phase {
    pub(crate) const ALL: [Self; 3] = [Self::Steady, Self::Early, Self::AfterPause];
}

/// A GPU and a [`Phase`], in one number so that it is quick to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct GpuPhase(u32);

impl GpuPhase {
    #[inline(always)]
    pub(crate) fn new(gpu: usize, phase: Phase) -> Self {
        Self((gpu as u32) << 2 | phase as u32)
    }

    /// A position in [`GpuTimeline::gpus`](super::GpuTimeline::gpus).
    #[inline(always)]
    pub(crate) fn gpu(self) -> usize {
        (self.0 >> 2) as usize
    }

    /// The same phase of another GPU.
    pub(crate) fn on(self, gpu: usize) -> Self {
        Self((gpu as u32) << 2 | self.0 & 3)
    }

    #[inline(always)]
    pub(crate) fn is(self, phase: Phase) -> bool {
        self.0 & 3 == phase as u32
    }
}

impl Word for GpuPhase {
    #[inline(always)]
    fn to_word(self) -> u64 {
        self.0.into()
    }

    #[inline(always)]
    fn from_word(word: u64) -> Self {
        Self(word as u32)
    }
}
