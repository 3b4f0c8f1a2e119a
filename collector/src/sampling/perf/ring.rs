//! The shared memory through which the kernel reports a perf event.
#![allow(unsafe_code)]

use super::record;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::{bindings as sys, ioctls};
use std::{
    fs::File,
    io,
    mem::offset_of,
    os::fd::AsRawFd,
    slice,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

const PAGE: usize = 4096;

pub(super) struct Ring {
    pub event: Arc<File>,
    /// A page of control words, then the records.
    memory: MmapRaw,
    /// A record that wrapped around the end.
    joined: Vec<u8>,
    /// How many records the kernel has said that it dropped.
    pub reported_losses: u64,
}

impl Ring {
    /// `len` is a power of two.
    pub(super) fn map(event: File, len: usize) -> io::Result<Self> {
        let memory = MmapOptions::new().len(PAGE + len).map_raw(&event)?;
        Ok(Self { event: Arc::new(event), memory, joined: Vec::new(), reported_losses: 0 })
    }

    /// Makes `other` write its records here too.
    pub(super) fn share_with(&self, other: &File) -> io::Result<()> {
        // SAFETY: the request takes only a descriptor.
        match unsafe { ioctls::SET_OUTPUT(other.as_raw_fd(), self.event.as_raw_fd()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Passes on each waiting record, header included.
    pub(super) fn drain(&mut self, mut receive: impl FnMut(&[u8])) {
        let (start, ring_len) = (self.memory.as_mut_ptr(), self.memory.len() - PAGE);
        // SAFETY: both are aligned words of the control page, which the kernel uses atomically.
        let control = |offset| unsafe { AtomicU64::from_ptr(start.add(offset).cast()) };
        let head = control(offset_of!(sys::perf_event_mmap_page, data_head));
        let tail = control(offset_of!(sys::perf_event_mmap_page, data_tail));
        // SAFETY: it is only asked for bytes within the ring and between tail and head, which the
        // kernel leaves alone until the tail has passed them.
        let bytes = |at: usize, len| unsafe { slice::from_raw_parts(start.add(PAGE + at), len) };
        let (mut position, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        while position < end {
            // Records are aligned to 8 bytes, so a header never wraps.
            let at = position as usize % ring_len;
            let header = bytes(at, 8);
            let len = usize::from(u16::from_le_bytes([header[6], header[7]])).max(8);
            let mut whole = bytes(at, len.min(ring_len - at));
            if whole.len() < len {
                self.joined.clear();
                self.joined.extend_from_slice(whole);
                self.joined.extend_from_slice(bytes(0, len - whole.len()));
                whole = &self.joined;
            }
            self.reported_losses += record::lost_count(whole).unwrap_or(0);
            receive(whole);
            position += len as u64;
            tail.store(position, Ordering::Release);
        }
    }
}
