//! The reading side of one ring.

use crate::{clock::Ticks, memory::Slot};
use rocsys_runtime::{
    record::{ParseError, Record, padded_len},
    shared::{self, MAX_ADVANCE, MAX_RECORD_LEN, PAGE_LEN},
};
use rocsys_trace_schema::Nanos;
use rustix::thread::futex;
use std::sync::atomic::Ordering::Relaxed;

/// How much is copied at a time. It stays in the cache, and holds any record.
const CHUNK_LEN: usize = 2 * MAX_RECORD_LEN;
/// A record that claims to be this much later than the present would block its ring for good.
const FAR_FUTURE: u64 = 1 << 34;

pub(crate) struct Ring {
    slot: Slot,
    /// The position of the start of `chunk`, up to which the writer may reuse the ring.
    tail: u64,
    chunk: Vec<u8>,
    /// How much of `chunk` has been read.
    read: usize,
    /// Records that start at or past this offset of `chunk` are at the start of the ring instead.
    wrap: usize,
    /// The position at which this pass ends.
    limit: u64,
    /// How many stretches of invalid records were skipped.
    pub damage: u64,
    /// The position at which the pages were last freed.
    freed_at: u64,
    /// The position and the time from which the ring has taken in little or nothing.
    quiet_since: (u64, Nanos),
}

impl Ring {
    pub(crate) fn new(slot: Slot) -> Self {
        Self {
            slot,
            tail: 0,
            chunk: Vec::new(),
            read: 0,
            wrap: 0,
            limit: 0,
            damage: 0,
            freed_at: 0,
            quiet_since: (0, 0),
        }
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.slot.control().dropped.load(Relaxed)
    }

    pub(crate) fn site_counters(&self) -> &[shared::SiteCounter; shared::SITE_COUNTERS] {
        self.slot.site_counters()
    }

    pub(crate) fn is_filling(&self) -> bool {
        let control = self.slot.control();
        let used = control.published().wrapping_sub(self.tail);
        used > 0 && control.is_writer_waiting()
            || shared::is_filling(used, self.slot.ring_len as u64)
    }

    /// How many bytes wait to be read.
    pub(crate) fn backlog(&self) -> u64 {
        self.slot.control().published().wrapping_sub(self.tail).min(self.slot.ring_len as u64)
    }

    pub(crate) fn is_half_full(&self) -> bool {
        self.backlog() > self.slot.ring_len as u64 / 2
    }

    /// About how much memory the ring's pages take.
    pub(crate) fn resident_len(&self) -> u64 {
        self.tail.wrapping_sub(self.freed_at).min(self.slot.ring_len as u64)
    }

    /// Frees the pages of a ring that has taken in little or nothing for `idle_time`.
    pub(crate) fn free_if_quiet(&mut self, now: Nanos, idle_time: Nanos) {
        const ADVANCE: u64 = MAX_ADVANCE as u64;
        if self.tail.wrapping_sub(self.quiet_since.0) > ADVANCE {
            self.quiet_since = (self.tail, now);
        }
        let (control, ring_len) = (self.slot.control(), self.slot.ring_len as u64);
        if now.saturating_sub(self.quiet_since.1) < idle_time
            || self.resident_len() < 3 * ADVANCE
            || control.published() != self.tail
        {
            return;
        }
        control.release(self.tail.wrapping_add(ADVANCE).wrapping_sub(ring_len));
        // The writer may still use room that was released earlier, but at most `ADVANCE` bytes.
        let in_use = control.published().wrapping_sub(self.tail).saturating_add(ADVANCE);
        if in_use < ring_len {
            let start = (self.tail % ring_len + in_use).next_multiple_of(PAGE_LEN as u64);
            let end = (self.tail % ring_len + ring_len) / PAGE_LEN as u64 * PAGE_LEN as u64;
            self.slot.free(start.min(ring_len)..end.min(ring_len));
            self.slot.free(start.saturating_sub(ring_len)..end.saturating_sub(ring_len));
        }
        self.freed_at = self.tail;
        self.move_tail(self.tail);
    }

    /// Starts a pass, and gives the time of the first record from before `now`.
    pub(crate) fn begin_pass(&mut self, now: Ticks) -> Option<Ticks> {
        // Bound the pass, so that records with false times cannot keep it going.
        self.limit = self.tail.saturating_add(2 * self.slot.ring_len as u64);
        self.read(now, |_| false)
    }

    /// Offers each record from before `now` to `take`, until that declines one, whose time is then
    /// returned. It will be offered again.
    #[inline(always)]
    pub(crate) fn read(
        &mut self,
        now: Ticks,
        mut take: impl FnMut(&Record<'_>) -> bool,
    ) -> Option<Ticks> {
        let mut is_fresh = false;
        loop {
            let (chunk, mut read) = (self.chunk.as_slice(), self.read);
            let is_damaged = loop {
                let Some(bytes) = chunk.get(read..).filter(|_| read < self.wrap) else {
                    break false;
                };
                let record = match Record::parse(bytes, now.0) {
                    Ok(record) => record,
                    Err(ParseError::Incomplete) => break is_fresh && read == 0,
                    Err(ParseError::Invalid) => break true,
                };
                if record.time >= now.0 {
                    if record.time - now.0 > FAR_FUTURE {
                        break true;
                    }
                    self.read = read;
                    self.release();
                    return None;
                }
                if !take(&record) {
                    self.read = read;
                    return Some(Ticks(record.time));
                }
                read += padded_len(record.body.len());
            };
            self.read = read;
            self.release();
            if is_damaged {
                self.skip_to_head();
            }
            if is_damaged || self.tail > self.limit || !self.fill() {
                return None;
            }
            is_fresh = true;
        }
    }

    /// Gives what has been read back to the writer.
    fn release(&mut self) {
        self.chunk.clear();
        self.wrap = 0;
        if self.read > 0 {
            self.move_tail(self.tail.wrapping_add(self.read as u64));
            self.read = 0;
        }
    }

    fn move_tail(&mut self, tail: u64) {
        self.tail = tail;
        let control = self.slot.control();
        // Wake a waiting writer only once half the ring is free, since each wake-up is slow.
        let is_roomy = || control.published().wrapping_sub(tail) <= self.slot.ring_len as u64 / 2;
        if control.release(tail) && (self.slot.ring_len <= CHUNK_LEN || is_roomy()) {
            control.stop_waiting();
            _ = futex::wake(&control.waiting, futex::Flags::empty(), 1);
        }
    }

    #[cold]
    fn skip_to_head(&mut self) {
        self.damage += 1;
        self.move_tail(self.slot.control().published());
    }

    /// Copies the next chunk, and says whether there is one.
    fn fill(&mut self) -> bool {
        let ring_len = self.slot.ring_len;
        let used = self.slot.control().published().wrapping_sub(self.tail) as usize;
        if used > ring_len {
            self.skip_to_head();
            return false;
        }
        let offset = self.tail as usize % ring_len;
        self.wrap = ring_len - offset;
        self.slot.read(
            offset,
            used.min(self.wrap + MAX_RECORD_LEN).min(CHUNK_LEN),
            &mut self.chunk,
        );
        used > 0
    }
}
