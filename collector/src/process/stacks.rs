//! Shadow stacks: one for each machine stack that a thread runs on.
//!
//! Frame keys are comparable only within one machine stack. The runtime announces those made for
//! `makecontext` and `sigaltstack`; any other counts as separate if it lies far from the rest.

use super::live_thread::OpenSlice;
use foldhash::HashMap;
use rocsys_runtime::record::{KEY_BITS, second_word};
use rocsys_trace_schema::Nanos;
use std::{collections::BTreeMap, mem, ops::Range};

/// How far a stack is taken to reach from its first key: 256 MiB, as keys count 8 bytes.
const REACH: u64 = 1 << 25;

/// An open function or loop.
pub(crate) struct Frame {
    pub site: u32,
    /// Its site was throttled, so it will get no exit.
    pub is_abandoned: bool,
    pub place: Place,
    pub begin: Nanos,
    pub slice: OpenSlice,
}

/// A position on a stack; deeper ones are lower. Loops lie just below their function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(u64);

impl Place {
    #[inline(always)]
    pub(crate) fn new(key: u64, loop_depth: u8) -> Self {
        Self(key << 8 | u64::from(!loop_depth))
    }
}

/// The announced stacks of a process by their lowest key, each with its end and whether it is
/// for signal handlers.
#[derive(Default)]
pub(crate) struct KnownStacks(BTreeMap<u64, (u64, bool)>);

impl KnownStacks {
    /// Says whether the stack was not known before.
    pub(crate) fn add(&mut self, start: u64, len: u64, is_for_signals: bool) -> bool {
        let low = second_word(0, start as usize);
        let high = low.saturating_add(len / 8).min(1 << KEY_BITS);
        if low == high || self.0.get(&low) == Some(&(high, is_for_signals)) {
            return false;
        }
        while let Some((&old, _)) = self.0.range(..high).next_back().filter(|old| old.1.0 > low) {
            self.0.remove(&old);
        }
        self.0.insert(low, (high, is_for_signals));
        true
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum StackId {
    #[default]
    None,
    Context(u64),
    Signals(u64),
    /// A stack that the program never announced, known by the first frame key that was seen on it.
    Unannounced(u64),
}

#[derive(Default)]
pub(crate) struct ShadowStacks {
    /// Those of the stack that the thread was last seen on, outermost first.
    pub frames: Vec<Frame>,
    current: StackId,
    /// Keys that are surely on that stack.
    bounds: Range<u64>,
    suspended: HashMap<StackId, Vec<Frame>>,
    first_keys: Vec<u64>,
}

impl ShadowStacks {
    #[inline(always)]
    pub(crate) fn is_on_current(&self, key: u64) -> bool {
        self.bounds.contains(&key)
    }

    pub(crate) fn forget_bounds(&mut self) {
        self.bounds = 0..0;
    }

    /// Makes the stack of `key` current. Returns the frames of signal handlers that were jumped
    /// out of, since nothing comes back to those.
    pub(crate) fn switch_to(&mut self, key: u64, known: &KnownStacks) -> Vec<Frame> {
        let below = known.0.range(..=key).next_back();
        let id;
        (id, self.bounds) = match below {
            Some((&low, &(high, true))) if key < high => (StackId::Signals(low), low..high),
            Some((&low, &(high, false))) if key < high => (StackId::Context(low), low..high),
            _ => {
                let first =
                    self.first_keys.iter().copied().find(|first| first.abs_diff(key) < REACH);
                let first = first.unwrap_or_else(|| *self.first_keys.push_mut(key));
                let low = below.map_or(0, |below| below.1.0).max(first.saturating_sub(REACH));
                let high = known.0.range(key..).next().map_or(u64::MAX, |above| *above.0);
                (StackId::Unannounced(first), low..high.min(first + REACH))
            }
        };
        let left = mem::replace(&mut self.current, id);
        if left == id {
            return Vec::new();
        }
        let frames = mem::replace(&mut self.frames, self.suspended.remove(&id).unwrap_or_default());
        if matches!(left, StackId::Signals(_)) || frames.is_empty() {
            return frames;
        }
        self.suspended.insert(left, frames);
        Vec::new()
    }

    pub(crate) fn all_frames(&mut self) -> impl Iterator<Item = &mut Frame> {
        self.frames.iter_mut().chain(self.suspended.values_mut().flatten())
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Frame> {
        self.frames.drain(..).chain(self.suspended.drain().flat_map(|(_, frames)| frames))
    }
}
