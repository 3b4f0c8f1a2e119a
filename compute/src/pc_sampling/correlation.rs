//! From what the hardware knows of a dispatch (doorbell and ring slot) to its ids.

use std::num::NonZeroU64;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use foldhash::HashMap;

use super::record::Dispatch;

pub(super) const RING_SLOT_BITS: u32 = 25;
const SHARDS: usize = 16;

/// The key that a wave leaves in its samples. It is reused when a ring wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TrapId(pub u64);

impl TrapId {
    /// The key of the packet at `write_index` in the queue whose doorbell is at this byte offset.
    pub fn new(doorbell: u32, write_index: u64, queue_size: NonZeroU64) -> Self {
        let slot = (write_index % queue_size) & ((1 << RING_SLOT_BITS) - 1);
        Self(slot | u64::from(doorbell >> 3 & 1023) << 32)
    }
}

#[derive(Debug, Default)]
pub(super) struct Device {
    pub dispatches: HashMap<TrapId, Dispatch>,
    finished: Vec<u64>,
}

/// On cache lines of its own, so that threads serving different devices share none.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Shard(RwLock<HashMap<u32, Device>>);

/// The running dispatches of every device, shared by all parsing threads.
///
/// When samples are taken live, drain a device's buffer before registering a key that
/// [`get`](Self::get) shows is taken, [`mark_finished`](Self::mark_finished) when a kernel ends,
/// and [`drop_finished`](Self::drop_finished) after each full drain.
#[derive(Debug, Default)]
pub struct CorrelationMap {
    shards: [Shard; SHARDS],
}

impl CorrelationMap {
    /// Gives the key to this dispatch, and returns the one that had it.
    pub fn register(&self, device: u32, key: TrapId, dispatch: Dispatch) -> Option<Dispatch> {
        self.write(device).entry(device).or_default().dispatches.insert(key, dispatch)
    }

    /// The dispatch that has the key now.
    pub fn get(&self, device: u32, key: TrapId) -> Option<Dispatch> {
        self.read(device).get(&device)?.dispatches.get(&key).copied()
    }

    /// Frees the key at once.
    pub fn remove(&self, device: u32, key: TrapId) -> Option<Dispatch> {
        self.write(device).get_mut(&device)?.dispatches.remove(&key)
    }

    /// Notes that the dispatch with this internal id has ended. Its samples may still be on their
    /// way, so it keeps its key for now.
    pub fn mark_finished(&self, device: u32, internal_id: u64) {
        self.write(device).entry(device).or_default().finished.push(internal_id);
    }

    /// Frees the keys of the marked dispatches. Returns how many of them had no key: they were
    /// never registered, or a later dispatch took it.
    pub fn drop_finished(&self, device: u32) -> usize {
        let mut devices = self.write(device);
        let Some(Device { dispatches, finished }) = devices.get_mut(&device) else { return 0 };
        finished.sort_unstable();
        finished.dedup();
        let before = dispatches.len();
        dispatches.retain(|_, dispatch| finished.binary_search(&dispatch.internal).is_err());
        std::mem::take(finished).len().saturating_sub(before - dispatches.len())
    }

    pub(super) fn read(&self, device: u32) -> RwLockReadGuard<'_, HashMap<u32, Device>> {
        self.shards[device as usize % SHARDS].0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self, device: u32) -> RwLockWriteGuard<'_, HashMap<u32, Device>> {
        self.shards[device as usize % SHARDS].0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
