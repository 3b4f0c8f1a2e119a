//! Lets a sink find again what it knew at a GPU call, when that call's work arrives.

use crate::{Roles, Slice, SliceId};
use std::{collections::VecDeque, ops::RangeInclusive};

const MAX_STRETCHES: usize = 1 << 18;

/// A value for each of the latest GPU calls of a replay, in bounded memory. A stretch of calls
/// with one value takes one entry, so a loop that polls a stream displaces nothing.
pub struct RecentCalls<T>(VecDeque<(RangeInclusive<SliceId>, T)>);

impl<T> Default for RecentCalls<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Copy + PartialEq> RecentCalls<T> {
    /// Remembers `value` if `slice`, which has just begun, is a GPU call.
    #[inline]
    pub fn note(&mut self, slice: &Slice, value: T) {
        if !slice.is(Roles::GPU_API) {
            return;
        }
        match self.0.back_mut() {
            Some((calls, known)) if *known == value => *calls = *calls.start()..=slice.id,
            _ => {
                if self.0.len() == MAX_STRETCHES {
                    self.0.pop_front();
                }
                self.0.push_back((slice.id..=slice.id, value));
            }
        }
    }

    /// The value noted at `call`, unless it is forgotten.
    pub fn get(&self, call: SliceId) -> Option<T> {
        let (calls, value) =
            self.0.get(self.0.partition_point(|(calls, _)| *calls.end() < call))?;
        calls.contains(&call).then_some(*value)
    }
}
