//! Puts the time stamps of records on `CLOCK_BOOTTIME`, the clock of AMD's device times.

use rocsys_trace_schema::Nanos;
use rustix::time::{ClockId, DynamicClockId, clock_gettime, clock_gettime_dynamic};
use std::{fs, hint::black_box};

/// Enough pairs for minutes, though records are drained within a pass or two.
const KEPT_PAIRS: usize = 4096;

/// A reading of the clock that records are stamped with: the TSC, or else nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticks(pub u64);

pub fn boot_time() -> Nanos {
    let now = clock_gettime_dynamic(DynamicClockId::Known(ClockId::Boottime));
    now.map_or(0, |now| now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
}

/// The CPU time that the calling thread has used.
pub(crate) fn own_cpu_time() -> Nanos {
    let used = clock_gettime(ClockId::ThreadCPUTime);
    used.tv_sec as u64 * 1_000_000_000 + used.tv_nsec as u64
}

/// Whether the kernel itself keeps time by the TSC, and so has checked it across cores.
pub fn is_tsc_reliable() -> bool {
    let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    fs::read_to_string(source).is_ok_and(|source| source.trim() == "tsc")
}

#[allow(unsafe_code)]
fn read_tsc() -> u64 {
    use std::arch::x86_64::{_mm_lfence, _rdtsc};
    // SAFETY: every x86-64 processor has both instructions.
    unsafe {
        _mm_lfence();
        let ticks = _rdtsc();
        _mm_lfence();
        ticks
    }
}

/// The linear conversion between two pairs of readings.
#[derive(Clone, Copy, Default)]
struct Segment {
    ticks: u64,
    len: u64,
    time: Nanos,
    /// Nanoseconds per tick, times 2^32.
    slope: u64,
}

/// Keeps pairs of readings of both clocks.
pub(crate) struct Clock {
    uses_tsc: bool,
    pairs: Vec<(u64, Nanos)>,
}

impl Clock {
    pub(crate) fn new(uses_tsc: bool) -> Self {
        let mut clock = Self { uses_tsc, pairs: Vec::new() };
        clock.mark();
        clock.mark();
        clock
    }

    /// Takes a new pair. All earlier times can now be converted without guessing.
    pub(crate) fn mark(&mut self) -> (Ticks, Nanos) {
        let read = |_| {
            let (before, time, after) = (read_tsc(), boot_time(), read_tsc());
            let window = after.saturating_sub(before);
            (window, if self.uses_tsc { before + window / 2 } else { time }, time)
        };
        // Keep the pair that took the least time to read, since any one can be interrupted.
        let (_, ticks, time) = [(); 4].map(read).into_iter().min().unwrap_or_default();
        if self.pairs.len() == 2 * KEPT_PAIRS {
            self.pairs.drain(1..KEPT_PAIRS);
        }
        if self.pairs.last().is_none_or(|&last| ticks > last.0 && time >= last.1) {
            self.pairs.push((ticks, time));
        }
        (Ticks(ticks), time)
    }

    pub(crate) fn converter(&self) -> Converter<'_> {
        Converter { pairs: &self.pairs, segment: Segment::default() }
    }

    /// About what a record costs the program, in picoseconds: a little more than its time stamp.
    pub(crate) fn record_cost(&self) -> u64 {
        const READS: u64 = 100;
        #[allow(unsafe_code)]
        let stamp = || match self.uses_tsc {
            // SAFETY: every x86-64 processor has the instruction.
            true => unsafe { std::arch::x86_64::_rdtsc() },
            false => boot_time(),
        };
        let time_reads = |_| {
            let began = boot_time();
            (0..READS).for_each(|_| _ = black_box(stamp()));
            boot_time() - began
        };
        (0..5).map(time_reads).min().unwrap_or(0) * 1300 / READS
    }
}

/// Interpolates between the pairs of a [`Clock`].
pub(crate) struct Converter<'a> {
    pairs: &'a [(u64, Nanos)],
    /// The one that was used last.
    segment: Segment,
}

impl Converter<'_> {
    #[inline(always)]
    pub(crate) fn nanos_at(&mut self, Ticks(ticks): Ticks) -> Nanos {
        let mut offset = ticks.wrapping_sub(self.segment.ticks);
        if offset > self.segment.len || self.segment.len == 0 {
            offset = self.move_to(ticks);
        }
        self.segment.time + ((u128::from(offset) * u128::from(self.segment.slope)) >> 32) as u64
    }

    /// Gives the offset of `ticks` in the new segment; times outside all pairs are clamped.
    #[cold]
    fn move_to(&mut self, ticks: u64) -> u64 {
        let last = self.pairs.len() - 1;
        let after = self.pairs.partition_point(|pair| pair.0 < ticks).max(1).min(last);
        let (from, to) = (self.pairs[after.saturating_sub(1)], self.pairs[after]);
        let len = to.0 - from.0;
        let slope = (u128::from(to.1 - from.1) << 32) / u128::from(len.max(1));
        self.segment = Segment { ticks: from.0, len, time: from.1, slope: slope as u64 };
        ticks.saturating_sub(from.0).min(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_time_follows_the_pairs_around_it() {
        let pairs = vec![(1000, 500), (3000, 1500), (4000, 3500)];
        let clock = Clock { uses_tsc: true, pairs };
        let mut converter = clock.converter();
        let times = [3500, 2000, 3000, 1000, 4000, 0, 9000].map(|it| converter.nanos_at(Ticks(it)));
        assert_eq!(times, [2500, 1000, 1500, 500, 3500, 500, 3500]);
    }
}
