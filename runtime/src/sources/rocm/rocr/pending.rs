//! Work whose times are yet to be read from its completion signal.
//!
//! The GPU writes the times into the signal that the program chose, and we leave that signal where
//! it is. Putting one of ours in its place would need a barrier, which stops kernels from
//! overlapping, or a handler on ROCr's thread, which the program can block. The times stay until the
//! signal is used again or destroyed, and we see both. They are also read after every wait, so that
//! a crash loses little.

use super::table::*;
use crate::{
    core::{libc, lock::Lock, sys, thread::Thread, writer},
    record::{HipTransfer, WorkFinished},
};
use core::{
    cell::UnsafeCell,
    slice,
    sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed},
};

/// Work past this many pieces in flight is counted as missing.
const CAPACITY: usize = 1 << 16;
/// How far ROCr's translation of ticks may be from our clock. Ticks never written are far further.
const CLOCK_ERROR: u64 = 100 * sys::MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    /// A kernel on this agent, with the program's signal.
    Kernel(Agent),
    /// The same with a signal that we made, and must destroy.
    KernelWithOurSignal(Agent),
    Copy,
    /// All or part of a copy that HIP's tracer callback reports, with times that may be false.
    TransferOfHip {
        correlation: u64,
        bytes: u64,
    },
    /// The signal counts several pieces of work, so the times in it could be any one's.
    Shared,
}

#[derive(Clone, Copy)]
struct Entry {
    signal: Signal,
    usage: Use,
    ticket: u64,
    queued_at: u64,
}

struct Table {
    /// Mapped on first use. The first [`COUNT`] are valid.
    entries: *mut Entry,
    /// Where the next look at a few entries starts.
    cursor: usize,
}

struct Shared(UnsafeCell<Table>);
// SAFETY: it is reached only under the lock.
unsafe impl Sync for Shared {}

static LOCK: Lock = Lock::new();
static TABLE: Shared = Shared(UnsafeCell::new(Table { entries: core::ptr::null_mut(), cursor: 0 }));
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// The number of entries for each hash of a signal. HIP resets a signal at every launch, and this
/// lets nearly all of those resets skip the lock and the search.
static COUNTS_BY_HASH: [AtomicU32; 4093] = [const { AtomicU32::new(0) }; 4093];

fn count_for(signal: Signal) -> &'static AtomicU32 {
    &COUNTS_BY_HASH[signal as usize % COUNTS_BY_HASH.len()]
}

/// ROCr cannot be called from a signal handler, so neither can this.
fn locked<T>(work: impl FnOnce(&mut Table) -> T) -> T {
    // SAFETY: the lock is held.
    sys::keeping_errno(|| LOCK.hold(|| work(unsafe { &mut *TABLE.0.get() })))
}

/// A ticket that is none of the SDK's, which count from 1.
pub(super) fn new_ticket() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 63);
    NEXT.fetch_add(1, Relaxed)
}

/// The begin and end in an `amd_signal_t`, in GPU ticks.
fn ticks(signal: Signal) -> *mut Times {
    (signal + 32) as *mut Times
}

fn value(signal: Signal) -> i64 {
    // SAFETY: the signal exists, since entries go before their signals do.
    unsafe { LOAD_SIGNAL.next()(signal) }
}

impl Entry {
    /// Records the work if it has finished, and says whether the entry can go. A signal that is
    /// back at 1 may have been reset, so `is_thorough` goes by the times alone.
    fn report(&self, is_thorough: bool) -> bool {
        let trusts_times = is_thorough && !matches!(self.usage, Use::KernelWithOurSignal(_));
        if self.usage == Use::Shared {
            return value(self.signal) <= 0;
        }
        if !trusts_times && value(self.signal) > 0 {
            return false;
        }
        let mut times = [0; 2];
        // SAFETY: the signal exists, and ROCr writes two words.
        let status = unsafe {
            match self.usage {
                Use::Kernel(agent) | Use::KernelWithOurSignal(agent) => {
                    let is_written = !ticks(self.signal).read_volatile().contains(&0);
                    if is_written { KERNEL_TIMES.next()(agent, self.signal, &mut times) } else { 1 }
                }
                _ => COPY_TIMES.next()(self.signal, &mut times),
            }
        };
        let [begin, end] = times;
        let is_timed = status == 0
            && self.queued_at.saturating_sub(CLOCK_ERROR) <= begin
            && begin <= end
            && end <= sys::boot_time() + CLOCK_ERROR;
        if is_timed {
            let (thread, ticket) = (Thread::current(), self.ticket);
            match self.usage {
                Use::TransferOfHip { correlation, bytes } => {
                    writer::emit_quickly(thread, HipTransfer { correlation, begin, end, bytes })
                }
                _ => writer::emit_quickly(thread, WorkFinished { ticket, begin, end }),
            }
        }
        // Work that finished with no times is over too, and the collector counts it as missing.
        is_timed || value(self.signal) <= 0
    }
}

impl Table {
    fn entries(&mut self) -> &mut [Entry] {
        match COUNT.load(Relaxed) {
            0 => &mut [],
            // SAFETY: that many are valid.
            count => unsafe { slice::from_raw_parts_mut(self.entries, count) },
        }
    }

    fn push(&mut self, signal: Signal, usage: Use, ticket: u64) -> Option<()> {
        if self.entries.is_null() {
            self.entries = sys::map(CAPACITY * size_of::<Entry>())?.cast();
            // SAFETY: this library is never unloaded.
            unsafe { libc::__register_atfork(None, None, Some(after_fork), core::ptr::null()) };
        }
        let count = Some(COUNT.load(Relaxed)).filter(|&count| count < CAPACITY)?;
        let entry = Entry { signal, usage, ticket, queued_at: sys::boot_time() };
        // SAFETY: there is room.
        unsafe { self.entries.add(count).write(entry) };
        COUNT.store(count + 1, Relaxed);
        count_for(signal).fetch_add(1, Relaxed);
        Some(())
    }

    fn remove(&mut self, index: usize) {
        let entries = self.entries();
        let Some((&last, entry)) = entries.last().copied().as_ref().zip(entries.get_mut(index))
        else {
            return;
        };
        if let Use::KernelWithOurSignal(_) = entry.usage {
            // SAFETY: it is ours, and the GPU has finished with it.
            unsafe { DESTROY_SIGNAL.next()(entry.signal) };
        }
        count_for(entry.signal).fetch_sub(1, Relaxed);
        *entry = last;
        COUNT.fetch_sub(1, Relaxed);
    }

    fn collect_at(&mut self, index: usize, is_thorough: bool) -> bool {
        let is_over = self.entries().get(index).is_some_and(|entry| entry.report(is_thorough));
        if is_over {
            self.remove(index);
        }
        is_over
    }

    /// Reads what `signal` holds, and gives the place of its entry if that has to stay.
    fn collect_from(&mut self, signal: Signal) -> Option<usize> {
        if count_for(signal).load(Relaxed) == 0 {
            return None;
        }
        let index = self.entries().iter().position(|entry| entry.signal == signal)?;
        (!self.collect_at(index, true)).then_some(index)
    }

    /// Gives the number of pieces that have not finished.
    fn collect(&mut self, is_thorough: bool) -> usize {
        (0..COUNT.load(Relaxed)).rev().for_each(|index| _ = self.collect_at(index, is_thorough));
        self.entries().iter().filter(|entry| entry.usage != Use::Shared).count()
    }

    /// Keeps the table short in a program that polls, and never waits.
    fn collect_a_few(&mut self) {
        for _ in 0..2 {
            self.cursor = (self.cursor + 1).checked_rem(COUNT.load(Relaxed)).unwrap_or(0);
            self.collect_at(self.cursor, false);
        }
    }
}

/// To be called before any packet or copy is given `signal`. Says whether the times that it will
/// hold are sure to be those of that one.
pub(super) fn prepare(signal: Signal) -> bool {
    locked(|table| match table.collect_from(signal) {
        Some(index) => {
            table.entries().get_mut(index).into_iter().for_each(|it| it.usage = Use::Shared);
            false
        }
        None if value(signal) != 1 => {
            table.push(signal, Use::Shared, 0);
            false
        }
        None => true,
    })
}

/// Watches a signal that has been [prepared](prepare) or is new. Says whether there was room.
pub(super) fn watch(signal: Signal, usage: Use, ticket: u64) -> bool {
    locked(|table| {
        table.collect_a_few();
        // SAFETY: the signal exists, and the GPU is about to overwrite these words.
        unsafe { ticks(signal).write_volatile([0; 2]) };
        table.push(signal, usage, ticket).is_some()
    })
}

/// Records the work of `signal`, if it has finished.
#[inline]
pub(super) fn collect_from(signal: Signal) {
    if count_for(signal).load(Relaxed) > 0 {
        locked(|table| table.collect_from(signal));
    }
}

/// For a signal that is about to be destroyed or reset.
#[inline]
pub(super) fn release(signal: Signal) {
    if count_for(signal).load(Relaxed) > 0 {
        locked(|table| table.collect_from(signal).map(|index| table.remove(index)));
    }
}

/// For a signal whose copy ROCr has refused, so that it holds no times.
pub(super) fn withdraw(ticket: u64) {
    locked(|table| {
        let index = table.entries().iter().position(|entry| entry.ticket == ticket);
        index.map(|index| table.remove(index))
    });
}

/// Records the work that has finished, and gives the number of pieces that have not.
#[inline]
pub(crate) fn collect() -> usize {
    if COUNT.load(Relaxed) == 0 { 0 } else { locked(|table| table.collect(false)) }
}

/// Records the finished transfers of the HIP call with this correlation id.
pub(crate) fn collect_transfers_of(call: u64) {
    let is_wanted = |it: &Entry| matches!(it.usage, Use::TransferOfHip { correlation, .. } if correlation == call);
    if COUNT.load(Relaxed) > 0 {
        locked(|table| {
            for index in (0..COUNT.load(Relaxed)).rev() {
                if table.entries().get(index).is_some_and(is_wanted) {
                    table.collect_at(index, true);
                }
            }
        });
    }
}

/// Like [`collect`], but also for signals that the program has reset.
pub(crate) fn collect_thoroughly() {
    locked(|table| table.collect(true));
}

/// The child has neither its parent's signals nor the thread that may have held the lock.
extern "C" fn after_fork() {
    LOCK.reset();
    forget();
}

pub(super) fn forget() {
    locked(|table| {
        table.entries().iter().for_each(|entry| count_for(entry.signal).store(0, Relaxed));
        COUNT.store(0, Relaxed);
    });
}
