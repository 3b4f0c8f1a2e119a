//! Gives each communicator an id that is the same on all its ranks.
//!
//! The ranks exchange nothing, since some may not be traced. An id is a hash of what all of them
//! know: the members, and the collective on the parent that made it. Windows and files are here
//! too, since each has collectives of its own.

use super::{
    events::{Argument, Arguments},
    library::{Group, Handle, Mpi},
};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

const CAPACITY: usize = 4096;
const MAX_PROBES: usize = 64;
const NEVER_USED: Handle = 0;
const FREED: Handle = 1;
const WORLD_ID: u64 = 0;

pub(super) struct Communicator {
    handle: AtomicUsize,
    id: AtomicU64,
    /// 0 if it has no identity.
    size: AtomicU32,
    rank: AtomicU32,
    side: AtomicU32,
    collectives: AtomicU64,
}

#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub id: u64,
    /// Of both groups, if it has two.
    size: u32,
    /// This process's rank in its own group.
    pub rank: u32,
    /// Which group of an intercommunicator that is, 1 or 2; otherwise 0.
    side: u32,
}

impl Identity {
    /// The id of an intercommunicator is recorded as a different argument, because in its
    /// collectives the ranks of one group do not wait for each other.
    #[inline(always)]
    pub(super) fn name_in(self, arguments: &mut Arguments) {
        arguments.set(Argument::CommSize, u64::from(self.size));
        if self.side == 0 {
            return arguments.set(Argument::Comm, self.id);
        }
        arguments.set(Argument::Intercomm, self.id);
        arguments.set(Argument::Side, u64::from(self.side));
    }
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

#[inline(always)]
pub(super) fn find(handle: Handle) -> Option<&'static Communicator> {
    let first = places(&TABLE, handle as u64).next()?;
    let is_first = handle != NEVER_USED && first.handle.load(Acquire) == handle;
    if is_first { Some(first) } else { search(handle) }
}

#[cold]
fn search(handle: Handle) -> Option<&'static Communicator> {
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
    let entry = claim(handle)?;
    // SAFETY: the handle is a valid communicator.
    let (rank, own, remote) = unsafe { mpi.members(handle) }?;
    let hash = |group: Group| {
        group.some_members.iter().fold(group.size.into(), |hash, &rank| mix(hash, rank as u64))
    };
    let (members, side) = match remote {
        None => (hash(own), 0),
        Some(other) if own.some_members[0] < other.some_members[0] => {
            (mix(hash(own), hash(other)), 1)
        }
        Some(other) => (mix(hash(other), hash(own)), 2),
    };
    let id = match birth {
        _ if Some(handle) == mpi.world() => WORLD_ID,
        Some([parent, sequence]) => mix(mix(members, parent), sequence),
        None => mix(members, count_orphan(members | 1)?),
    };
    entry.set(Identity { id, size: own.size + remote.map_or(0, |it| it.size), rank, side });
    Some(())
}

/// Gives a handle an entry that has no identity yet.
fn claim(handle: Handle) -> Option<&'static Communicator> {
    forget(handle);
    let claim = |old| (old <= FREED).then_some(handle);
    let entry = places(&TABLE, handle as u64)
        .find(|entry| entry.handle.fetch_update(AcqRel, Acquire, claim).is_ok())?;
    entry.size.store(0, Relaxed);
    Some(entry)
}

fn count_orphan(members: u64) -> Option<u64> {
    let [_, count] = places(&ORPHANS, members).find(|[key, _]| {
        key.compare_exchange(0, members, Relaxed, Relaxed).err().is_none_or(|it| it == members)
    })?;
    Some(count.fetch_add(1, Relaxed))
}

impl Communicator {
    #[inline]
    pub(super) fn identity(&self) -> Option<Identity> {
        let size = Some(self.size.load(Acquire)).filter(|&size| size > 0)?;
        let (rank, side) = (self.rank.load(Relaxed), self.side.load(Relaxed));
        Some(Identity { id: self.id.load(Relaxed), size, rank, side })
    }

    fn set(&self, identity: Identity) {
        // Short enough to stay exact in JSON.
        self.id.store(identity.id >> 16, Relaxed);
        self.rank.store(identity.rank, Relaxed);
        self.side.store(identity.side, Relaxed);
        self.collectives.store(0, Relaxed);
        self.size.store(identity.size, Release);
    }

    /// Takes note of something that has the same members, and that MPI cannot be asked about.
    pub(super) fn pass_on(&self, handle: Handle, [parent, sequence]: [u64; 2]) -> Option<()> {
        let identity = Identity { id: mix(mix(1, parent), sequence), ..self.identity()? };
        claim(handle).map(|entry| entry.set(identity))
    }

    /// Counts a collective, and gives the number of earlier ones.
    #[inline]
    pub(super) fn count_collective(&self) -> u64 {
        self.collectives.fetch_add(1, Relaxed)
    }
}
