//! What the sweep over GPU work hands to the second pass, as records that can be sorted.

use super::samples::PlaceId;
use crate::sorter::Sorted;
use rocsys_trace_schema::{Nanos, Run, SliceId, ThreadId};

/// Stands where a record has no call, or is about no GPU.
pub(super) const NONE: u64 = u64::MAX;

/// What is added to the ids of one recording, to tell them from those of the others.
#[derive(Clone, Copy, Default)]
pub(super) struct Offsets {
    thread: u64,
    slice: u64,
}

impl Offsets {
    /// Those of the recording that comes after `run`.
    pub(super) fn after(self, run: &Run) -> Self {
        let thread = self.thread + run.threads.len() as u64;
        Self { thread, slice: self.slice.wrapping_add(run.slice_id_limit) }
    }

    #[inline]
    pub(super) fn thread(self, id: ThreadId) -> u64 {
        self.thread + u64::from(id.0)
    }

    #[inline]
    pub(super) fn slice(self, id: SliceId) -> u64 {
        self.slice.wrapping_add(id.0)
    }
}

/// Where idle time is booked. Each GPU has one account for each [`Phase`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Account(pub u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Steady,
    /// It may prove to be start-up.
    Early,
    /// Work that was launched in a pause may still have been running.
    AfterPause,
}

impl Account {
    pub(super) const PER_GPU: u32 = 4;

    #[inline]
    pub(super) fn new(gpu: usize, phase: Phase) -> Self {
        Self(Self::PER_GPU * gpu as u32 + phase as u32)
    }

    pub(super) fn gpu(self) -> usize {
        (self.0 / Self::PER_GPU) as usize
    }

    pub(super) fn is(self, phase: Phase) -> bool {
        self.0 % Self::PER_GPU == phase as u32
    }
}

/// What the second pass has to look out for.
pub(super) struct Schedule {
    /// Each [`Launched`], by call.
    pub launches: Sorted<4>,
    /// Each [`Moment`], by thread and time.
    pub moments: Sorted<5>,
    /// Slice and end. The end of a slice on a lane is not replayed in order with its thread.
    pub lane_ends: Sorted<2>,
    /// For each [`Account`], the idle time before work whose launch is not recorded.
    pub unexplained: Vec<Nanos>,
}

/// A piece of GPU work, for the call that launched it.
pub(super) struct Launched {
    pub length: Nanos,
    pub account: Account,
    /// The idle time just before the work that came after the call began.
    pub delay: Nanos,
    /// Whether the call began before the GPU fell idle.
    pub was_queued: bool,
}

impl Launched {
    #[inline]
    pub(super) fn pack(self, call: u64) -> [u64; 4] {
        [call, self.length, self.account.0.into(), 2 * self.delay + u64::from(self.was_queued)]
    }

    #[inline]
    pub(super) fn unpack([_, length, account, delay]: [u64; 4]) -> Self {
        let account = Account(account as u32);
        Self { length, account, delay: delay / 2, was_queued: delay % 2 == 1 }
    }
}

/// Something that happened to a thread between its events.
pub(super) enum Moment {
    /// A GPU fell idle, and this thread began the launch of its next work at `launch`. An earlier
    /// launch could have saved `length`.
    Gap {
        account: Account,
        launch: Nanos,
        length: Nanos,
    },
    Sample(PlaceId),
}

impl Moment {
    #[inline]
    pub(super) fn pack(self, thread: u64, time: Nanos) -> [u64; 5] {
        match self {
            Self::Gap { account, launch, length } => {
                [thread, time, account.0.into(), launch, length]
            }
            Self::Sample(place) => [thread, time, NONE, time, place.0.into()],
        }
    }

    #[inline]
    pub(super) fn unpack([_, _, account, launch, last]: [u64; 5]) -> Self {
        match account {
            NONE => Self::Sample(PlaceId(last as u32)),
            _ => Self::Gap { account: Account(account as u32), launch, length: last },
        }
    }
}
