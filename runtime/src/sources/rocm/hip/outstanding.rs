//! Which device records are still to come.
//!
//! A plain launch gives one record, and those are counted. A copy or a graph gives any number, so
//! it is awaited by its correlation id until its first.

use crate::core::sys::{self, MILLISECOND};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// The command that a call in progress is expected to make.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(super) enum Expected {
    Nothing,
    /// Without it, the call has failed.
    OneKernel,
    Transfer,
    Anything,
}

impl Expected {
    pub(super) fn is_met_by(self, is_dispatch: bool) -> bool {
        self == Self::Anything || self == if is_dispatch { Self::OneKernel } else { Self::Transfer }
    }
}

static CAPTURES: AtomicU64 = AtomicU64::new(0);
static LAUNCHES: AtomicU64 = AtomicU64::new(0);
static KERNELS: AtomicU64 = AtomicU64::new(0);
static RECORDS: AtomicU64 = AtomicU64::new(0);
static HAS_UNCOUNTED_WORK: AtomicBool = AtomicBool::new(false);
/// The correlation ids of awaited calls, or 0. A later call may take the place of an earlier one.
static AWAITED: [AtomicU64; 1021] = [const { AtomicU64::new(0) }; 1021];

fn place(correlation: u64) -> &'static AtomicU64 {
    &AWAITED[correlation as usize % AWAITED.len()]
}

pub(super) fn note_capture(change: i64) {
    // A capture that ends may have begun before an attach.
    _ = CAPTURES.fetch_update(Relaxed, Relaxed, |count| count.checked_add_signed(change));
}

pub(super) fn is_capturing() -> bool {
    CAPTURES.load(Relaxed) > 0
}

pub(super) fn note_launch() -> Expected {
    if is_capturing() {
        return Expected::Anything;
    }
    LAUNCHES.fetch_add(1, Relaxed);
    Expected::OneKernel
}

pub(super) fn note_failed_launch() {
    // An attach may have reset the count since the launch began.
    _ = LAUNCHES.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
}

/// HIP has made a command for a call that is no plain launch.
pub(super) fn note_work(correlation: u64) {
    HAS_UNCOUNTED_WORK.store(true, Relaxed);
    place(correlation).store(correlation, Relaxed);
}

/// The correlation is 0 for work that nobody waits for.
pub(super) fn note_record(correlation: u64, is_plain_kernel: bool) {
    if correlation != 0 {
        if place(correlation).load(Relaxed) == correlation {
            place(correlation).store(0, Relaxed);
        } else if is_plain_kernel {
            KERNELS.fetch_add(1, Relaxed);
        }
    }
    RECORDS.fetch_add(1, Relaxed);
}

/// Stops waiting for all work that has been launched so far.
pub(super) fn reset() {
    HAS_UNCOUNTED_WORK.store(false, Relaxed);
    let counts = [&CAPTURES, &LAUNCHES, &KERNELS];
    counts.into_iter().chain(&AWAITED).for_each(|word| word.store(0, Relaxed));
}

/// Whether more records may follow the last that is awaited.
pub(super) fn has_uncounted_work() -> bool {
    HAS_UNCOUNTED_WORK.load(Relaxed)
}

pub(crate) fn is_record_due() -> bool {
    !so_far()()
}

/// Gives a test of whether the work launched so far has been reported, which later launches of
/// kernels do not put off.
pub(super) fn so_far() -> impl Fn() -> bool {
    let launches = LAUNCHES.load(Relaxed);
    move || KERNELS.load(Relaxed) >= launches && AWAITED.iter().all(|it| it.load(Relaxed) == 0)
}

/// Waits for `is_done`, but gives up once no record has arrived for `timeout`.
pub(super) fn wait_until(timeout: u64, is_done: impl Fn() -> bool) -> bool {
    /// For a program whose other threads never stop launching.
    const LIMIT: u64 = 10_000 * MILLISECOND;
    let began = sys::boot_time();
    let (mut records, mut since) = (RECORDS.load(Relaxed), began);
    while !is_done() {
        let now = sys::boot_time();
        if RECORDS.load(Relaxed) != records {
            (records, since) = (RECORDS.load(Relaxed), now);
        }
        if now.saturating_sub(since) > timeout || now.saturating_sub(began) > LIMIT {
            return false;
        }
        sys::sleep(MILLISECOND);
    }
    true
}
