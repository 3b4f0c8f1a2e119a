//! The memory that CUPTI writes its records into.
//!
//! CUPTI hands a buffer back only when all the work in it has finished, so a buffer's length is
//! what a kill can lose. That length is adapted to the rate at which the GPU finishes work.

use crate::core::{lock::Lock, sys};
use core::{
    iter, ptr,
    sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::*},
};

/// Room for the records of four kernels.
const MIN_LEN: usize = 1 << 10;
const MAX_LEN: usize = 256 << 10;
const BUFFERS_PER_MAPPING: usize = 16;
/// How many buffers are to be filled between two flushes.
const BUFFERS_PER_FLUSH: usize = 4;
/// The records of more launches than a stream can queue.
const BACKLOG_LEN: usize = 256 << 10;

/// The bookkeeping that precedes each buffer in memory.
struct Header {
    /// The next in its list.
    next: AtomicPtr<Header>,
    /// While it is lent, how many buffers had been lent before.
    serial: AtomicU64,
}

const HEADER_LEN: usize = size_of::<Header>();

/// A list of headers, which are never unmapped.
struct List(AtomicPtr<Header>);

static FREE: List = List(AtomicPtr::new(ptr::null_mut()));
static LENT: List = List(AtomicPtr::new(ptr::null_mut()));
/// Held to use either list. No signal handler wants it, since none may call CUDA.
static LOCK: Lock = Lock::new();
static LEN: AtomicUsize = AtomicUsize::new(MIN_LEN);
static LENT_COUNT: AtomicU64 = AtomicU64::new(0);
static BYTES_LENT: AtomicUsize = AtomicUsize::new(0);
static BYTES_RETURNED: AtomicUsize = AtomicUsize::new(0);

impl List {
    /// The pointer to the first header, and then each header's pointer to the next.
    fn links(&self) -> impl Iterator<Item = &AtomicPtr<Header>> {
        iter::successors(Some(&self.0), |link| Some(&Self::follow(link)?.next))
    }

    fn follow(link: &AtomicPtr<Header>) -> Option<&'static Header> {
        // SAFETY: a link is null or points to a header.
        unsafe { link.load(Relaxed).as_ref() }
    }

    /// # Safety
    /// The header lies in a mapping of ours, and is in no list.
    unsafe fn push(&self, header: *mut Header) {
        // SAFETY: the caller guarantees that the header lies in one of our mappings, which are
        // never unmapped.
        unsafe { &*header }.next.store(self.0.swap(header, Relaxed), Relaxed);
    }

    /// Moves the first header that is `wanted` to the other list.
    fn move_to(&self, other: &Self, wanted: impl Fn(*mut Header) -> bool) -> Option<*mut Header> {
        let link = self.links().find(|link| wanted(link.load(Relaxed)))?;
        let header = link.swap(Self::follow(link)?.next.load(Relaxed), Relaxed);
        // SAFETY: it has just left this list.
        unsafe { other.push(header) };
        Some(header)
    }
}

/// With no memory CUPTI gets no buffer, and counts the records that it drops.
pub(super) extern "C" fn provide(buffer: &mut *mut u8, len: &mut usize, record_limit: &mut usize) {
    *buffer = LOCK.hold(lend).unwrap_or_default();
    // A stream cannot queue more than `BACKLOG_LEN` bytes of records. The work of any further bytes
    // has therefore finished, even if CUPTI has not returned their buffers yet.
    let finished = BYTES_LENT.load(Relaxed).saturating_sub(BACKLOG_LEN);
    *len = if buffer.is_null() { 0 } else { len_for(finished).max(LEN.load(Relaxed)) };
    BYTES_LENT.fetch_add(*len, Relaxed);
    *record_limit = 0;
}

fn lend() -> Option<*mut u8> {
    if List::follow(&FREE.0).is_none() {
        let first = sys::map(BUFFERS_PER_MAPPING * (HEADER_LEN + MAX_LEN))?;
        for index in 0..BUFFERS_PER_MAPPING {
            // SAFETY: each lies within the new mapping.
            unsafe { FREE.push(first.add(index * (HEADER_LEN + MAX_LEN)).cast()) };
        }
    }
    let header = FREE.move_to(&LENT, |_| true)?;
    List::follow(&LENT.0)?.serial.store(LENT_COUNT.fetch_add(1, Relaxed), Relaxed);
    Some(header.cast::<u8>().wrapping_add(HEADER_LEN))
}

/// CUPTI has given the buffer back, and its records have been passed on.
pub(super) fn reclaim(buffer: *mut u8, used: usize) {
    let header = buffer.wrapping_sub(HEADER_LEN).cast();
    LOCK.hold(|| LENT.move_to(&FREE, |it| it == header));
    BYTES_RETURNED.fetch_add(used, Relaxed);
}

/// It takes no lock, so that a thread that exits from a signal handler can ask.
pub(super) fn are_all_back() -> bool {
    LENT.0.load(Relaxed).is_null()
}

/// The number of buffers lent so far. Pass it to [`are_back`] to learn whether the records of all
/// the work launched until now have arrived.
pub(super) fn ticket() -> u64 {
    LENT_COUNT.load(Relaxed)
}

/// Whether the records of a ticket have been passed on. Buffers come back in any order.
pub(super) fn are_back(ticket: u64) -> bool {
    let is_later = |header: &Header| header.serial.load(Relaxed) >= ticket;
    ticket == 0 || LOCK.hold(|| LENT.links().filter_map(List::follow).all(is_later))
}

/// For the child of a `fork`. No store leaves a cycle in the lists, so the child can still walk
/// them.
pub(super) fn forget_other_threads() {
    LOCK.reset();
}

/// Sets the length by what came back since the last call, and says whether anything did.
pub(super) fn adapt() -> bool {
    let bytes = BYTES_RETURNED.swap(0, Relaxed);
    BYTES_LENT.store(0, Relaxed);
    LEN.store(len_for(bytes), Relaxed);
    bytes > 0
}

fn len_for(bytes_finished: usize) -> usize {
    (bytes_finished / BUFFERS_PER_FLUSH).clamp(MIN_LEN, MAX_LEN) & !7
}
