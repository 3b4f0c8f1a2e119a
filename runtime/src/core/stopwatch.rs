//! A clock for durations that a source adds up itself, at about half the cost of libc's.

use super::{session::SESSION, sys};
use core::{
    arch::x86_64::_rdtsc,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::*},
};

/// A reading of the TSC and the time that belongs to it.
static TICKS: AtomicU64 = AtomicU64::new(0);
static NANOS: AtomicU64 = AtomicU64::new(0);
/// Nanoseconds per tick, shifted up by 32 bits; 0 until that is known.
static SCALE: AtomicU64 = AtomicU64::new(0);
static IS_CALIBRATING: AtomicBool = AtomicBool::new(false);

/// In nanoseconds. It drifts from `CLOCK_BOOTTIME`, so use only differences.
#[inline(always)]
pub(crate) fn now() -> u64 {
    let scale = SCALE.load(Acquire);
    if scale == 0 {
        return calibrate();
    }
    let elapsed = u128::from(ticks().saturating_sub(TICKS.load(Relaxed))) * u128::from(scale);
    NANOS.load(Relaxed).wrapping_add((elapsed >> 32) as u64)
}

#[inline(always)]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { _rdtsc() }
}

/// Gives libc's time, until two readings of both clocks lie far enough apart.
#[cold]
fn calibrate() -> u64 {
    const BASELINE: u64 = 20 * sys::MILLISECOND;
    /// A reading that took longer than this was interrupted.
    const MAX_TICKS: u64 = 4000;
    let (nanos, first_nanos) = (sys::boot_time(), NANOS.load(Relaxed));
    if nanos.saturating_sub(first_nanos) < BASELINE
        || !SESSION.uses_tsc.load(Relaxed)
        || IS_CALIBRATING.swap(true, Acquire)
    {
        return nanos;
    }
    let (before, nanos, after) = (ticks(), sys::boot_time(), ticks());
    if after.wrapping_sub(before) < MAX_TICKS && NANOS.load(Relaxed) == first_nanos {
        let elapsed_ticks = after.wrapping_sub(TICKS.swap(after, Relaxed));
        NANOS.store(nanos, Relaxed);
        if first_nanos != 0 {
            let scale = nanos.wrapping_sub(first_nanos) as f64 / elapsed_ticks as f64;
            SCALE.store((scale * (1u64 << 32) as f64) as u64, Release);
        }
    }
    IS_CALIBRATING.store(false, Release);
    nanos
}
