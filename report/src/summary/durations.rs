//! Quantiles of many durations in little memory.

use rocsys_trace_schema::Nanos;

/// Each power of two is cut into 2^6 buckets, so the middle of one is within 0.8 % of its values.
const PRECISION: u32 = 6;

pub(super) struct Durations {
    pub min: Nanos,
    pub max: Nanos,
    /// Every value, until there are more than `exact_limit`.
    exact: Vec<Nanos>,
    exact_limit: u32,
    first_bucket: u32,
    buckets: Vec<u32>,
}

#[inline]
fn bucket(value: Nanos) -> u32 {
    let shift = (value | 1 << PRECISION).ilog2() - PRECISION;
    (shift << PRECISION) + (value >> shift) as u32
}

fn middle(bucket: u32) -> Nanos {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    (u64::from(bucket - (shift << PRECISION)) << shift) + (1 << shift) / 2
}

impl Durations {
    pub(super) fn new(exact_limit: u32) -> Self {
        let (exact, buckets) = (Vec::new(), Vec::new());
        Self { min: Nanos::MAX, max: 0, exact, exact_limit, first_bucket: 0, buckets }
    }

    #[inline]
    pub(super) fn add(&mut self, value: Nanos) {
        self.min = self.min.min(value);
        self.max = self.max.max(value);
        match self.buckets.get_mut(bucket(value).wrapping_sub(self.first_bucket) as usize) {
            Some(count) => *count = count.saturating_add(1),
            None => self.add_outside_buckets(value),
        }
    }

    #[inline(never)]
    fn add_outside_buckets(&mut self, value: Nanos) {
        self.exact.push(value);
        if self.buckets.is_empty() && self.exact.len() <= self.exact_limit as usize {
            return;
        }
        let first = bucket(self.min);
        let mut buckets = vec![0; (bucket(self.max) - first + 1) as usize];
        if !self.buckets.is_empty() {
            let moved = &mut buckets[(self.first_bucket - first) as usize..];
            moved[..self.buckets.len()].copy_from_slice(&self.buckets);
        }
        for value in std::mem::take(&mut self.exact) {
            buckets[(bucket(value) - first) as usize] += 1;
        }
        (self.first_bucket, self.buckets) = (first, buckets);
    }

    /// The smallest value that `percent` of all are no larger than.
    pub(super) fn percentile(&mut self, percent: u64) -> Nanos {
        let counts = || self.buckets.iter().map(|&count| u64::from(count));
        let rank = ((self.exact.len() as u64 + counts().sum::<u64>()) * percent).div_ceil(100);
        if rank == 0 {
            return 0;
        }
        if self.buckets.is_empty() {
            return *self.exact.select_nth_unstable(rank as usize - 1).1;
        }
        let mut seen = 0;
        let below = counts().take_while(|count| {
            seen += count;
            seen < rank
        });
        middle(self.first_bucket + below.count() as u32).clamp(self.min, self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn percentiles_are_exact_for_few_and_close_for_many(
            mut values in vec((0..1u64 << 61, 0..61u32).prop_map(|(bits, cut)| bits >> cut), 1..200),
            percent in 1..=100u64,
        ) {
            let mut durations = Durations::new(50);
            values.iter().for_each(|&value| durations.add(value));
            values.sort();
            let exact = values[(values.len() * percent as usize).div_ceil(100) - 1];
            let allowed = if values.len() <= 50 { 0 } else { exact / 128 };
            prop_assert!(durations.percentile(percent).abs_diff(exact) <= allowed);
        }
    }
}
