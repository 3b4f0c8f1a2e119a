//! The memory that a traced process shares with the collector.
//!
//! A process creates one sealed, sparse memfd, sends it to the collector and closes it:
//!
//! ```text
//! | Header | slot 0                       | slot 1 | ...
//!          | Control | ring | overhang    |
//! ```
//!
//! Only slots that threads have claimed are mapped, and only pages that were written cost memory.
//! A slot has one writer at a time and is handed on when its thread ends. Rings can differ in
//! length, so each slot says where the next begins.
//!
//! Positions in a ring count bytes since it was made; position `p` is at offset `p % ring_len`.
//! The writer stores a whole record and then releases `head`. The collector acquires `head`,
//! copies, and then releases `tail`. A record is never split: one that starts near the end runs
//! on into the overhang, and the bytes that it would have taken at the start go unused.
//!
//! The collector frees the pages of a quiet ring. It moves `tail` back so that the writer has only
//! [`MAX_ADVANCE`] bytes of room, frees the pages beyond those, and moves `tail` forward again.
//!
//! The process can scribble on any of this, so the collector copies first and checks the copy.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering, Ordering::*, fence};

pub const PAGE_LEN: usize = 4096;
/// In place of a loop depth in a resync record: the thread will return to none of its frames.
pub const LEAVING_ALL: u8 = u8::MAX;
pub const HEADER_LEN: usize = 64 << 10;
pub const MAX_SLOTS: usize = 16384;
/// Also the length of the overhang.
pub const MAX_RECORD_LEN: usize = 32 << 10;
/// The most that a writer adds to its ring before it looks at `tail` again.
pub const MAX_ADVANCE: usize = 76 << 10;
pub const MIN_RING_LEN: usize = 64 << 10;
pub const MAX_RING_LEN: usize = 1 << 30;

/// Changes with the layout, to keep out a runtime from another build.
pub const MAGIC: u64 = u64::from_le_bytes(*b"rocsys\x00\x06");

#[repr(C)]
pub struct Header {
    pub magic: AtomicU64,
    /// When the process announced itself, on the record clock.
    pub start: AtomicU64,
    /// Events of threads that could get no slot.
    pub dropped: AtomicU64,
    /// Samples that found no room, until the collector takes the count.
    pub samples_lost: AtomicU64,
    /// As the process itself sees them.
    pub pid: AtomicU32,
    pub parent_pid: AtomicU32,
    pub slots_used: AtomicU32,
    pub command_len: AtomicU32,
    /// A futex that the process advances when a ring is filling up.
    pub doorbell: AtomicU32,
    /// Set with the doorbell, and cleared by the collector before it sleeps again.
    pub has_rung: AtomicU32,
    /// Set once a thread writes to several rings, because a signal handler interrupted it.
    pub has_nested_writers: AtomicU32,
    /// Changes for as long as the collector makes progress.
    pub heartbeat: AtomicU32,
    /// Set by the collector when it will read no more.
    pub closed: AtomicU32,
    /// A coarse clock for throttled sites, in microseconds, which the collector advances once it
    /// wants a site throttled. It is 0 until then.
    pub tick: AtomicU32,
    throttled: [AtomicU32; 4096],
    /// The arguments, each followed by a zero byte.
    pub command: [AtomicU8; 32 << 10],
    pub switch: Switch,
}

impl Header {
    /// The word in which the collector puts `site` to ask that it stop recording.
    pub fn throttle_request(&self, site: u32) -> &AtomicU32 {
        &self.throttled[site as usize % self.throttled.len()]
    }
}

/// Starts and stops recording from outside. It is a whole page, which the process maps twice.
///
/// A source that has to prepare for either has a thread that *follows* the switch. To start, the
/// collector makes a request, waits for the followers' answers and then sets the switch. To stop,
/// it sets the switch first.
#[repr(C, align(4096))]
pub struct Switch {
    /// Twice the number of requests so far, and one more if the last was to record.
    pub request: AtomicU32,
    /// The last request that each follower has obeyed.
    pub answers: [AtomicU32; 4],
    _padding: [u32; 11],
    /// [`Self::OFF`] or 0, which threads add to their gate. It is kept away from the start of its
    /// page, where a ring has its head. Each event stores that and the next loads this, and a load
    /// waits for an earlier store to the same offset in any page.
    pub gate_bit: AtomicU32,
}

impl Switch {
    pub const OFF: u32 = 1 << 31;
    pub const NO_FOLLOWER: u32 = 0;
    pub const NO_ANSWER: u32 = 1;

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.gate_bit.load(Relaxed) == 0
    }

    pub fn set(&self, is_on: bool) {
        self.gate_bit.store(if is_on { 0 } else { Self::OFF }, SeqCst);
    }

    /// Does nothing if the last request was the same.
    pub fn request(&self, is_on: bool) {
        let last = self.request.load(SeqCst);
        if last == 0 || Self::asks_for_on(last) != is_on {
            self.request.store((last & !1).wrapping_add(2).max(2) | u32::from(is_on), SeqCst);
        }
    }

    pub fn asks_for_on(request: u32) -> bool {
        request & 1 != 0
    }

    pub fn is_answered(&self) -> bool {
        let settled = [Self::NO_FOLLOWER, self.request.load(SeqCst)];
        self.answers.iter().all(|answer| settled.contains(&answer.load(SeqCst)))
    }
}

/// How many throttled sites of a process are still counted and timed.
pub const SITE_COUNTERS: usize = 160;
/// Where they are in the first page of each slot.
pub const SITE_COUNTERS_AT: usize = PAGE_LEN - size_of::<[SiteCounter; SITE_COUNTERS]>();

/// What the threads that have had a slot did in one throttled site.
#[repr(C)]
pub struct SiteCounter {
    /// The writer's own: the frame of the outermost open run, and the tick at which it began.
    pub frame: AtomicU32,
    pub began: AtomicU32,
    pub runs: AtomicU64,
    /// The two sums of [`SiteCounter::times`], which only the slot's thread adds to.
    times: AtomicU64,
}

impl SiteCounter {
    const DOUBT_SHIFT: u32 = 40;
    /// In `frame`, where 0 says that the slot has not met the site yet.
    pub const NO_FRAME: u32 = 1;

    /// In microseconds: how far the tick moved during the runs, and how far it moved while a run
    /// counted as open whose end was never seen.
    pub fn times(&self) -> (u64, u64) {
        let times = self.times.load(Ordering::Relaxed);
        (times & ((1 << Self::DOUBT_SHIFT) - 1), (times >> Self::DOUBT_SHIFT) * 1000)
    }

    /// How far the tick has moved since the open run began, or 0 if there is none.
    pub fn open_for(&self, tick: u32) -> u64 {
        let is_open = self.frame.load(Ordering::Relaxed) > Self::NO_FRAME;
        u64::from(is_open) * u64::from(tick.wrapping_sub(self.began.load(Ordering::Relaxed)))
    }

    pub fn end_run(&self, tick: u32) {
        self.times.fetch_add(self.open_for(tick), Ordering::Relaxed);
        self.frame.store(Self::NO_FRAME, Ordering::Relaxed);
    }

    /// For an open run that is found to have ended at some unknown time.
    pub fn doubt_run(&self, tick: u32) {
        let doubt = self.open_for(tick).div_ceil(1000) << Self::DOUBT_SHIFT;
        _ = self
            .times
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| it.checked_add(doubt));
    }
}

/// An atomic integer. The ring's protocol is written over this so that a model can check it.
pub trait Word<Value> {
    fn get(&self, order: Ordering) -> Value;
    fn set(&self, value: Value, order: Ordering);
    /// A sequentially consistent fence.
    fn fence();
}

macro_rules! word {
    ($atomic:ty, $value:ty) => {
        impl Word<$value> for $atomic {
            #[inline(always)]
            fn get(&self, order: Ordering) -> $value {
                self.load(order)
            }

            #[inline(always)]
            fn set(&self, value: $value, order: Ordering) {
                self.store(value, order);
            }

            fn fence() {
                fence(SeqCst);
            }
        }
    };
}

word!(AtomicU64, u64);
word!(AtomicU32, u32);

/// The first page of a slot. Each side writes to a cache line of its own.
#[derive(Default)]
#[repr(C)]
pub struct Control<Position = AtomicU64, Flag = AtomicU32> {
    head: Position,
    /// Events that did not fit, since the slot was made.
    pub dropped: Position,
    /// A power of two, which is set before the slot is counted.
    pub ring_len: Position,
    _writer_line: [u64; 13],
    tail: Position,
    /// A futex that is 1 while the writer sleeps on a full ring.
    pub waiting: Flag,
}

impl<Position: Word<u64>, Flag: Word<u32>> Control<Position, Flag> {
    /// For the writer: everything before `head` is whole.
    #[inline(always)]
    pub fn publish(&self, head: u64) {
        self.head.set(head, Release);
    }

    /// For the writer: how much before `head` it may not yet write over.
    pub fn used(&self, head: u64) -> u64 {
        head.wrapping_sub(self.tail.get(Acquire))
    }

    /// For the writer, before it sleeps: either this sees a release, or that release sees it wait.
    pub fn used_once_waiting(&self, head: u64) -> u64 {
        self.waiting.set(1, Relaxed);
        Flag::fence();
        self.used(head)
    }

    /// The end of what can be read.
    pub fn published(&self) -> u64 {
        self.head.get(Acquire)
    }

    /// For the reader: gives back everything before `tail`, and says whether the writer waits.
    pub fn release(&self, tail: u64) -> bool {
        self.tail.set(tail, Release);
        Flag::fence();
        self.is_writer_waiting()
    }

    pub fn is_writer_waiting(&self) -> bool {
        self.waiting.get(Relaxed) != 0
    }

    /// For the reader, before it wakes the writer.
    pub fn stop_waiting(&self) {
        self.waiting.set(0, Relaxed);
    }
}

const _: () = assert!(size_of::<Control>() <= SITE_COUNTERS_AT);
const _: () = assert!(size_of::<Header>() <= HEADER_LEN);
const _: () = assert!(core::mem::offset_of!(Control, head) == 0);
const _: () = assert!(core::mem::offset_of!(Control, tail) == 128);

/// The bytes from one slot to the next.
pub const fn slot_len(ring_len: usize) -> usize {
    PAGE_LEN + ring_len + MAX_RECORD_LEN
}

/// Whether a ring that holds `used` bytes is worth waking the collector for.
pub const fn is_filling(used: u64, ring_len: u64) -> bool {
    used > ring_len / 4
}
