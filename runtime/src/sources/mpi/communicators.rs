//! Gives each communicator an id that is the same on all its ranks.
//!
//! The ranks exchange nothing, since some may not be traced. An id is a hash of what all of them
//! know: the members, and the collective on the parent that made it.

use super::library::{Handle, Mpi};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

const CAPACITY: usize = 4096;
const MAX_PROBES: usize = 64;
const NEVER_USED: Handle = 0;
const FREED: Handle = 1;
const WORLD_ID: u64 = 0;

pub(super) struct Communicator {
    handle: AtomicUsize,
    id: AtomicU64,
    /// 0 for an intercommunicator, whose collectives are not matched.
    size: AtomicU32,
    collectives: AtomicU64,
}

// SAFETY: every field is an atomic, for which zero is valid.
static TABLE: [Communicator; CAPACITY] = unsafe { core::mem::zeroed() };
/// For communicators with no known parent: a hash of the members, and how many have had them.
static ORPHANS: [[AtomicU64; 2]; CAPACITY] = [const { [const { AtomicU64::new(0) }; 2] }; CAPACITY];

fn mix(hash: u64, word: u64) -> u64 {
    let hash = (hash.rotate_left(23) ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    hash ^ hash >> 29
}

fn places<T>(table: &[T; CAPACITY], key: u64) -> impl Iterator<Item = &T> {
    let start = mix(0, key) as usize % CAPACITY;
    (start..start + MAX_PROBES).map(|index| &table[index % CAPACITY])
}

#[inline]
pub(super) fn find(handle: Handle) -> Option<&'static Communicator> {
    places(&TABLE, handle as u64)
        .map(|entry| (entry, entry.handle.load(Acquire)))
        .take_while(|it| it.1 != NEVER_USED)
        .find_map(|(entry, found)| (found == handle).then_some(entry))
}

pub(super) fn forget(handle: Handle) {
    if let Some(entry) = find(handle) {
        entry.handle.store(FREED, Release);
    }
}

/// Takes note of a communicator. `birth` is the parent's id and the number of the collective.
///
/// # Safety
/// `handle` must be valid.
pub(super) unsafe fn add(mpi: Mpi, handle: Handle, birth: Option<[u64; 2]>) -> Option<()> {
    forget(handle);
    let claim = |old| (old <= FREED).then_some(handle);
    let entry = places(&TABLE, handle as u64)
        .find(|entry| entry.handle.fetch_update(AcqRel, Acquire, claim).is_ok())?;
    entry.size.store(0, Relaxed);
    // SAFETY: the handle is a valid communicator.
    let (size, members) = unsafe { mpi.members(handle) }?;
    let members = members.iter().fold(size.into(), |hash, &rank| mix(hash, rank as u64));
    let id = match birth {
        _ if Some(handle) == mpi.world() => WORLD_ID,
        Some([parent, sequence]) => mix(mix(members, parent), sequence),
        None => mix(members, count_orphan(members | 1)?),
    };
    // Short enough to stay exact in JSON.
    entry.id.store(id >> 16, Relaxed);
    entry.collectives.store(0, Relaxed);
    entry.size.store(size, Release);
    Some(())
}

fn count_orphan(members: u64) -> Option<u64> {
    let [_, count] = places(&ORPHANS, members).find(|[key, _]| {
        key.compare_exchange(0, members, Relaxed, Relaxed).err().is_none_or(|it| it == members)
    })?;
    Some(count.fetch_add(1, Relaxed))
}

impl Communicator {
    /// The id and size of an intracommunicator.
    #[inline]
    pub(super) fn identity(&self) -> Option<[u64; 2]> {
        let size = self.size.load(Acquire);
        (size > 0).then(|| [self.id.load(Relaxed), size.into()])
    }

    /// Counts a collective, and gives the number of earlier ones.
    #[inline]
    pub(super) fn count_collective(&self) -> u64 {
        self.collectives.fetch_add(1, Relaxed)
    }
}
