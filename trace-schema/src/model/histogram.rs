//! Percentiles of any number of durations, in bounded memory.

use crate::Nanos;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Counts durations in buckets whose middles are within 0.8 % of their values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<u16, u64>", into = "BTreeMap<u16, u64>")]
pub struct Histogram {
    first_bucket: u32,
    counts: Vec<u64>,
}

impl Histogram {
    /// Each power of two is cut into 2^6 buckets.
    const PRECISION: u32 = 6;

    #[inline(always)]
    pub fn bucket(value: Nanos) -> u32 {
        let shift = (value | 1 << Self::PRECISION).ilog2() - Self::PRECISION;
        (shift << Self::PRECISION) + (value >> shift) as u32
    }

    pub fn middle(bucket: u32) -> Nanos {
        let shift = (bucket >> Self::PRECISION).saturating_sub(1);
        (u64::from(bucket - (shift << Self::PRECISION)) << shift) + (1 << shift) / 2
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, value: Nanos) {
        let bucket = Self::bucket(value);
        match self.counts.get_mut(bucket.wrapping_sub(self.first_bucket) as usize) {
            Some(count) => *count += 1,
            None => self.add_to_bucket(bucket, 1),
        }
    }

    #[cold]
    fn add_to_bucket(&mut self, bucket: u32, count: u64) {
        if self.counts.is_empty() {
            self.first_bucket = bucket;
        }
        let missing = self.first_bucket.saturating_sub(bucket);
        self.counts.splice(..0, (0..missing).map(|_| 0));
        self.first_bucket -= missing;
        let position = (bucket - self.first_bucket) as usize;
        self.counts.resize(self.counts.len().max(position + 1), 0);
        self.counts[position] = self.counts[position].saturating_add(count);
    }

    fn buckets(&self) -> impl Iterator<Item = (u32, u64)> {
        (self.first_bucket..).zip(self.counts.iter().copied()).filter(|it| it.1 > 0)
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        other.buckets().for_each(|(bucket, count)| self.add_to_bucket(bucket, count));
    }

    /// The smallest value that `percent` of all are no larger than.
    pub(crate) fn percentile(&self, percent: u64) -> Option<Nanos> {
        let all: u128 = self.counts.iter().map(|&count| u128::from(count)).sum();
        let (rank, mut seen) = ((all * u128::from(percent)).div_ceil(100), 0);
        let (bucket, _) = self.buckets().find(|&(_, count)| {
            seen += u128::from(count);
            seen >= rank
        })?;
        Some(Self::middle(bucket))
    }
}

impl From<BTreeMap<u16, u64>> for Histogram {
    fn from(buckets: BTreeMap<u16, u64>) -> Self {
        let (mut histogram, last) = (Self::default(), Self::bucket(Nanos::MAX));
        for (bucket, count) in buckets {
            histogram.add_to_bucket(last.min(bucket.into()), count);
        }
        histogram
    }
}

impl From<Histogram> for BTreeMap<u16, u64> {
    fn from(histogram: Histogram) -> Self {
        histogram.buckets().map(|(bucket, count)| (bucket as u16, count)).collect()
    }
}
