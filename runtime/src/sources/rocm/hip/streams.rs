//! The streams that it is safe to ask about.
//!
//! HIP does not check a handle that it is asked about. Asking about a default stream that was
//! never used compiles HIP's own kernels, with a compiler that exit has half destroyed. So a
//! stream is listed only once HIP has made a command for it, and only until it is destroyed.

use super::MAX_COPIES;
use crate::gpu_calls::{LEGACY_STREAM, PER_THREAD_STREAM};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(super) struct Streams {
    /// A bit for each device whose default stream is in use.
    defaults: AtomicU64,
    handles: [AtomicU64; 1024],
}

// SAFETY: every field is an atomic, for which zero is valid.
static STREAMS: [Streams; MAX_COPIES] = unsafe { core::mem::zeroed() };

impl Streams {
    pub(super) fn of(copy: usize) -> Option<&'static Self> {
        STREAMS.get(copy)
    }

    pub(super) fn add(&self, stream: u64, device: u32) {
        if stream == LEGACY_STREAM {
            let bit = 1u64.checked_shl(device).unwrap_or(0);
            if self.defaults.load(Relaxed) & bit == 0 {
                self.defaults.fetch_or(bit, Relaxed);
            }
        } else if stream != PER_THREAD_STREAM && !self.handles().any(|handle| handle == stream) {
            self.replace(0, stream);
        }
    }

    pub(super) fn remove(&self, stream: u64) {
        // Two threads may have added it at once.
        while stream != 0 && self.replace(stream, 0) {}
    }

    pub(super) fn clear(&self) {
        self.defaults.store(0, Relaxed);
        self.handles.iter().for_each(|handle| handle.store(0, Relaxed));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.defaults.load(Relaxed) == 0 && self.handles().next().is_none()
    }

    pub(super) fn handles(&self) -> impl Iterator<Item = u64> {
        self.handles.iter().map(|handle| handle.load(Relaxed)).filter(|&handle| handle != 0)
    }

    pub(super) fn devices_with_default(&self) -> impl Iterator<Item = u32> {
        let devices = self.defaults.load(Relaxed);
        (0..u64::BITS).filter(move |device| devices >> device & 1 != 0)
    }

    fn replace(&self, from: u64, to: u64) -> bool {
        self.handles.iter().any(|it| {
            it.load(Relaxed) == from && it.compare_exchange(from, to, Relaxed, Relaxed).is_ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_listed_once_until_it_is_destroyed() {
        let streams = Streams { defaults: 0.into(), handles: [const { AtomicU64::new(0) }; _] };
        for stream in [0x1000, 0x2000, 0x1000, PER_THREAD_STREAM, LEGACY_STREAM] {
            streams.add(stream, 3);
        }
        assert_eq!(streams.handles().collect::<Vec<_>>(), [0x1000, 0x2000]);
        assert_eq!(streams.devices_with_default().collect::<Vec<_>>(), [3]);
        streams.remove(0x1000);
        assert_eq!(streams.handles().collect::<Vec<_>>(), [0x2000]);
    }
}
