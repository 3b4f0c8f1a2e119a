//! Keeps the open slices of a thread, and decides which cannot nest and so belong on a lane.

use super::event_types::EventTypes;
use crate::{EventTypeId, Nanos, Roles, SliceId};
use std::collections::{BTreeMap, VecDeque};

/// All that a later segment needs to describe a slice that is still open.
#[derive(Clone, Copy)]
pub(super) struct OpenSlice {
    pub id: SliceId,
    pub begin: Nanos,
    pub correlation: u64,
    /// A position among the definitions of the current segment.
    pub description: u32,
    pub event_type: EventTypeId,
}

#[derive(Default)]
pub(super) struct Nesting {
    /// The slices that nest so far, outermost first.
    nested: VecDeque<OpenSlice>,
    on_lanes: BTreeMap<SliceId, OpenSlice>,
}

/// Of two slices that overlap, the one with the lower priority leaves the thread's track. Pushed
/// ranges never do: a function that pushes one and returns is the odd one out.
fn priority(roles: Roles) -> u8 {
    if roles.contains(Roles::PROCESS) {
        4
    } else if roles.contains(Roles::OVERLAPS) {
        0
    } else if roles.contains(Roles::USER_CODE | Roles::MARKER) {
        3
    } else if roles.contains(Roles::USER_CODE) {
        1
    } else {
        2
    }
}

impl Nesting {
    #[inline(always)]
    pub(super) fn open(&mut self, slice: OpenSlice) {
        self.nested.push_back(slice);
    }

    /// Closes `slice`, and gives it with whether it nests; `None` if it is not open.
    /// Slices that are found not to nest are added to `lanes`.
    #[inline(always)]
    pub(super) fn close(
        &mut self,
        slice: SliceId,
        types: &EventTypes,
        lanes: &mut Vec<u64>,
    ) -> Option<(OpenSlice, bool)> {
        match self.nested.pop_back_if(|innermost| innermost.id == slice) {
            Some(innermost) => Some((innermost, true)),
            None => self.close_out_of_order(slice, types, lanes),
        }
    }

    #[cold]
    fn close_out_of_order(
        &mut self,
        slice: SliceId,
        types: &EventTypes,
        lanes: &mut Vec<u64>,
    ) -> Option<(OpenSlice, bool)> {
        let priority_of = |open: &OpenSlice| priority(types.roles(open.event_type));
        if let Some(at) = self.position(slice) {
            let own = priority_of(&self.nested[at]);
            if own > 0 && self.nested.range(at + 1..).all(|later| priority_of(later) <= own) {
                for later in self.nested.drain(at + 1..) {
                    lanes.push(later.id.0);
                    self.on_lanes.insert(later.id, later);
                }
                return Some((self.nested.pop_back()?, true));
            }
            self.move_to_lane(slice, lanes);
        }
        Some((self.on_lanes.remove(&slice)?, false))
    }

    /// Does nothing if `slice` is on a lane already.
    pub(super) fn move_to_lane(&mut self, slice: SliceId, lanes: &mut Vec<u64>) {
        if let Some(open) = self.position(slice).and_then(|at| self.nested.remove(at)) {
            self.on_lanes.insert(slice, open);
            lanes.push(slice.0);
        }
    }

    /// Short lists of different processes would share cache lines.
    pub(super) fn reserve_cache_lines(&mut self) {
        self.nested.reserve(32usize.saturating_sub(self.nested.len()));
    }

    pub(super) fn has_root(&self) -> bool {
        self.nested.front().is_some_and(|outermost| outermost.event_type == EventTypeId::ROOT)
    }

    fn position(&self, slice: SliceId) -> Option<usize> {
        self.nested.binary_search_by_key(&slice, |open| open.id).ok()
    }

    /// The slices that nest, from the innermost outwards.
    #[inline(always)]
    pub(super) fn outwards(&self) -> impl Iterator<Item = &OpenSlice> {
        self.nested.iter().rev()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &OpenSlice> {
        self.nested.iter().chain(self.on_lanes.values())
    }

    /// Each open slice, with whether it is on a lane.
    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = (&mut OpenSlice, bool)> {
        let nested = self.nested.iter_mut().map(|slice| (slice, false));
        nested.chain(self.on_lanes.values_mut().map(|slice| (slice, true)))
    }
}
