//! Resolves a sample's dispatch and code object with one probe of a small cache.
//!
//! The cache lives only as long as both tables are held for reading, so it cannot be stale.

use foldhash::HashMap;

use super::code_objects::{AddressRange, CodeObject};
use super::correlation::TrapId;
use super::record::{Dispatch, Location};

const MAX_ENTRIES: usize = 256;
/// Spreads doorbells over the cache. A queue's running dispatches have consecutive slots, which
/// get consecutive entries and so never evict each other.
const SPREAD: u64 = 1 << 32 | 159;

/// A dispatch, and the code that its last sample was in: a kernel rarely leaves its code object.
/// The default entry holds no address, so it matches nothing.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Entry {
    key: u64,
    dispatch: Dispatch,
    code: AddressRange,
}

const _: () = assert!(size_of::<Entry>() == 64);

pub(super) struct Lookup<'a> {
    dispatches: &'a HashMap<TrapId, Dispatch>,
    code_objects: &'a [CodeObject],
    cache: &'a mut [Entry],
}

impl<'a> Lookup<'a> {
    /// Empties `cache` and sizes it so that a short run does not pay for a large one.
    pub(super) fn new(
        dispatches: &'a HashMap<TrapId, Dispatch>,
        code_objects: &'a [CodeObject],
        cache: &'a mut Vec<Entry>,
        samples: usize,
    ) -> Self {
        cache.clear();
        cache.resize((samples / 4).next_power_of_two().min(MAX_ENTRIES), Entry::default());
        Self { dispatches, code_objects, cache }
    }

    /// The only entry that could have this key.
    #[inline(always)]
    pub(super) fn candidate(&self, key: u64) -> &Entry {
        &self.cache[self.place(key)]
    }

    #[inline(always)]
    fn place(&self, key: u64) -> usize {
        (key.wrapping_mul(SPREAD) >> 32) as usize & (self.cache.len() - 1)
    }

    #[inline(always)]
    pub(super) fn resolve(
        &mut self,
        key: u64,
        pc: u64,
        unmatched: &mut u64,
    ) -> (Dispatch, Location) {
        let entry = &mut self.cache[self.place(key)];
        if entry.key != key || !entry.code.holds(pc) {
            *unmatched += u64::from(!refill(entry, self.dispatches, self.code_objects, key, pc));
        }
        (entry.dispatch, entry.code.locate(pc))
    }
}

/// Returns whether the dispatch is known.
#[cold]
#[inline(never)]
fn refill(
    entry: &mut Entry,
    dispatches: &HashMap<TrapId, Dispatch>,
    code_objects: &[CodeObject],
    key: u64,
    pc: u64,
) -> bool {
    let dispatch = dispatches.get(&TrapId(key)).copied();
    let code = AddressRange::around(code_objects, pc);
    // Each sample of an unknown dispatch comes back here to be counted.
    let code = if dispatch.is_some() { code } else { code.emptied() };
    *entry = Entry { key, dispatch: dispatch.unwrap_or_default(), code };
    dispatch.is_some()
}
