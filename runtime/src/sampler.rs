//! What the launcher, the timer sampler and the collector agree on.

use crate::config::{Config, key, leading_number};

/// The clocks, as [`Timer::clock`] and in samples.
pub const CPU_TIME: u64 = 0;
pub const REAL_TIME: u64 = 1;

pub const MAX_STACK_LEN: usize = 63 << 10;

/// A request to sample: `CLOCK PERIOD BEGIN END`, then `FIRST LAST` for each range of threads.
#[derive(Debug, PartialEq, Eq)]
pub struct Timer<'a> {
    pub clock: u64,
    pub period: u64,
    /// On `CLOCK_BOOTTIME`.
    pub begin: u64,
    pub end: u64,
    threads: &'a [u8],
}

fn take_number(text: &mut &[u8]) -> Option<u64> {
    let number;
    (number, *text) = leading_number(text.trim_ascii_start())?;
    Some(number)
}

impl<'a> Timer<'a> {
    pub fn all(config: Config<'a>) -> impl Iterator<Item = Self> {
        config.values(key::TIMER).filter_map(|mut text| {
            let mut next = || take_number(&mut text);
            let (clock, period, begin, end) = (next()?, next()?, next()?, next()?);
            Some(Self { clock, period, begin, end, threads: text })
        })
    }

    /// Whether it is for the thread with this place in the order of creation.
    pub fn covers(&self, index: u64) -> bool {
        let mut text = self.threads;
        let next = || Some(take_number(&mut text)?..=take_number(&mut text)?);
        core::iter::from_fn(next).any(|range| range.contains(&index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timer_covers_its_ranges_of_threads() {
        let timer = Timer::all(Config(b"timer=1 500 7 9 0 0 3 4,")).next().unwrap();
        assert_eq!((timer.clock, timer.period, timer.begin, timer.end), (REAL_TIME, 500, 7, 9));
        assert_eq!((0..6).filter(|&index| timer.covers(index)).collect::<Vec<_>>(), [0, 3, 4]);
    }
}
