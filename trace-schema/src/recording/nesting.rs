//! Decides which slices of a thread cannot nest, and so belong on a lane.

use crate::{SliceId, SliceKind};
use std::collections::VecDeque;

/// The open slices of one thread that nest so far, outermost first.
#[derive(Default)]
pub(super) struct Nesting(VecDeque<(SliceId, SliceKind)>);

/// Of two slices that overlap, the one with the weaker claim leaves the thread's track. Pushed
/// ranges never do: a function that pushes one and returns is the odd one out.
fn claim(kind: SliceKind) -> u8 {
    match kind {
        SliceKind::StartedRange => 0,
        SliceKind::Function | SliceKind::Loop => 1,
        SliceKind::PushedRange => 3,
        SliceKind::Root => 4,
        _ => 2,
    }
}

impl Nesting {
    #[inline]
    pub(super) fn open(&mut self, slice: SliceId, kind: SliceKind) {
        self.0.push_back((slice, kind));
    }

    /// Closes `slice` and says whether it nests. Slices found not to are added to `lanes`.
    #[inline]
    pub(super) fn close(&mut self, slice: SliceId, lanes: &mut Vec<u64>) -> bool {
        if self.0.back().is_some_and(|top| top.0 == slice) {
            self.0.pop_back();
            return true;
        }
        self.close_out_of_order(slice, lanes)
    }

    #[cold]
    fn close_out_of_order(&mut self, slice: SliceId, lanes: &mut Vec<u64>) -> bool {
        let Some(at) = self.position(slice) else { return false };
        let own = claim(self.0[at].1);
        let stays = own > 0 && self.0.range(at + 1..).all(|later| claim(later.1) <= own);
        if stays {
            lanes.extend(self.0.drain(at..).skip(1).map(|later| later.0.0));
        } else {
            self.evict(slice, lanes);
        }
        stays
    }

    /// Moves `slice` to a lane, unless it is on one already.
    pub(super) fn evict(&mut self, slice: SliceId, lanes: &mut Vec<u64>) {
        if let Some(at) = self.position(slice) {
            self.0.remove(at);
            lanes.push(slice.0);
        }
    }

    fn position(&self, slice: SliceId) -> Option<usize> {
        self.0.binary_search_by_key(&slice, |open| open.0).ok()
    }
}
