//! Folds a loop of failed tests or probes into one slice.
//!
//! The first poll that fails is recorded like any call. Those that follow at once are only counted,
//! and become one slice that ends with the first to succeed. A thread that works or records
//! anything between its polls is not waiting, so such polls stay apart.

use super::events::{self, Argument, Arguments};
use crate::core::{session::SESSION, source::StartsAsZeros, sys, thread::Thread};
use core::{arch::x86_64::_rdtsc, cell::Cell, sync::atomic::Ordering::Relaxed};

/// The longest time between two polls of a loop that does nothing else: under a microsecond.
const TIGHT_GAP_TICKS: u64 = 1 << 11;
/// A threshold and a maximum. Each poll within that time adds one credit, up to the maximum. From
/// the threshold on, the thread is surely spinning, and a longer gap is taken to be an interrupt or
/// another task's turn on the CPU.
const CREDITS: [u64; 2] = [1000, 4000];
/// The longest gap of each of those two kinds, about 0.1 and 50 ms, and the credits that it costs.
const INTERRUPTIONS: [(u64, u64); 2] = [(1 << 18, 100), (1 << 27, 1000)];
/// About a second. A process that is killed loses no more of its polling than this.
const MAX_SLICE_TICKS: u64 = 1 << 31;

/// One thread's loop.
pub(super) struct Polling {
    /// The session of the last MPI call if that was a failed poll, or else 0.
    session: Cell<u32>,
    ring_position: Cell<u64>,
    last_end: Cell<u64>,
    credits: Cell<u64>,

    // Of the polls that are yet to be recorded.
    count: Cell<u64>,
    last_call: Cell<usize>,
    ticks_inside: Cell<u64>,
    first_ticks: Cell<u64>,
    first_time: Cell<u64>,
}

// SAFETY: it holds only numbers.
unsafe impl StartsAsZeros for Polling {}

/// Only differences are used, and those as a share of a time that the system's clock measured.
#[inline(always)]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { _rdtsc() }
}

impl Polling {
    /// Whether the thread's last MPI call was a poll that failed.
    #[inline(always)]
    pub(super) fn is_active(&self) -> bool {
        self.session.get() != 0
    }

    fn is_undisturbed(&self, thread: &Thread) -> bool {
        self.is_active() && self.ring_position.get() == thread.ring_position()
    }

    /// A poll has failed, and has been recorded.
    pub(super) fn start(&self, thread: &Thread) {
        self.session.set(thread.session.get());
        self.ring_position.set(thread.ring_position());
        self.credits.set(0);
        self.last_end.set(ticks());
    }

    /// Gives the time at which a call begins, if it is a poll that belongs to the loop.
    pub(super) fn enter(&self, thread: &'static Thread, is_poll: bool) -> Option<u64> {
        let now = ticks();
        let gap = now.wrapping_sub(self.last_end.get());
        let credits = match self.credits.get() {
            credits if gap <= TIGHT_GAP_TICKS => Some(CREDITS[1].min(credits + 1)),
            credits if credits < CREDITS[0] => None,
            credits => INTERRUPTIONS.iter().find(|it| gap <= it.0).map(|it| credits - it.1),
        };
        let Some(credits) = credits.filter(|_| is_poll && self.is_undisturbed(thread)) else {
            self.finish(thread);
            return None;
        };
        self.credits.set(credits);
        if self.count.get() == 0 {
            self.first_ticks.set(now);
            self.first_time.set(sys::boot_time());
            self.ticks_inside.set(0);
        }
        Some(now)
    }

    /// Counts a poll that [`enter`](Self::enter) accepted.
    #[inline]
    pub(super) fn leave(&self, call: usize, entered: u64) {
        let now = ticks();
        self.count.set(self.count.get() + 1);
        self.last_call.set(call);
        self.ticks_inside.set(self.ticks_inside.get().wrapping_add(now.saturating_sub(entered)));
        self.last_end.set(now);
    }

    /// The poll that has just left has failed.
    #[inline]
    pub(super) fn fail(&self, thread: &'static Thread) {
        if !self.is_undisturbed(thread) {
            return self.finish(thread);
        }
        if self.last_end.get().wrapping_sub(self.first_ticks.get()) > MAX_SLICE_TICKS {
            self.record_failures(thread);
            self.ring_position.set(thread.ring_position());
        }
    }

    /// The poll that has just left has succeeded. Begins the slice of the loop, which the caller ends.
    pub(super) fn succeed(&self, thread: &'static Thread, mut arguments: Arguments) {
        self.session.set(0);
        let (begin, _) = self.take(&mut arguments);
        if let Some(event_type) = events::type_of(self.last_call.get()) {
            event_type.begin_earlier(thread, begin, &arguments);
        }
    }

    /// Ends the loop, if there is one, and records the polls that have failed.
    pub(super) fn finish(&self, thread: &'static Thread) {
        // The child of a `fork` has a copy of its parent's counts.
        if self.count.get() > 0 && thread.session.get() == SESSION.id.load(Relaxed) {
            self.record_failures(thread);
        }
        self.count.set(0);
        self.session.set(0);
    }

    /// If the thread has recorded something else since, the slice keeps its counts and has no length.
    #[cold]
    fn record_failures(&self, thread: &'static Thread) {
        let mut arguments = Arguments::NONE;
        let times = self.take(&mut arguments);
        if let Some(event_type) = events::type_of(self.last_call.get()) {
            event_type.completed(thread, times, &arguments);
        }
    }

    /// Moves the counts into `arguments`, and gives the beginning and the end of those polls.
    fn take(&self, arguments: &mut Arguments) -> (u64, u64) {
        let (begin, first) = (self.first_time.get(), self.first_ticks.get());
        let elapsed = sys::boot_time().saturating_sub(begin);
        let tick = elapsed as f64 / ticks().saturating_sub(first).max(1) as f64;
        let nanos = |ticks: u64| ((ticks as f64 * tick) as u64).min(elapsed);
        arguments.set(Argument::Polls, self.count.take());
        arguments.set(Argument::PolledNs, nanos(self.ticks_inside.get()));
        (begin, begin + nanos(self.last_end.get().saturating_sub(first)))
    }
}
