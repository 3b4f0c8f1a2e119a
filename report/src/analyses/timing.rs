//! The count, total and quantiles of many durations, in little memory.

use crate::document::{Cell, CsvRow, Table};
use rocsys_trace_schema::{Histogram, Nanos};
use serde::{Deserialize, Serialize};
use std::mem;

/// Percentiles are exact up to many values for the first names, and up to a few for later ones.
const FIRST_NAMES: usize = 500;
const MANY_VALUES: u32 = 4096;
const FEW_VALUES: u32 = 32;

/// The field names are JSON keys.
#[derive(Debug, Serialize)]
pub(crate) struct Timing {
    pub count: u64,
    pub total_ns: Nanos,
    pub median_ns: Nanos,
    pub p99_ns: Nanos,
    pub min_ns: Nanos,
    pub max_ns: Nanos,
}

pub(super) const TIMING_TITLES: [&str; 4] = ["Count", "Total", "Median", "p99"];

impl Timing {
    /// The figures under [`TIMING_TITLES`].
    pub(super) fn cells(&self) -> [Cell; 4] {
        let [total, median, p99] = [self.total_ns, self.median_ns, self.p99_ns].map(Cell::Duration);
        [Cell::Count(self.count), total, median, p99]
    }

    pub(super) fn csv_row<'a>(&self, section: &'a str, name: &'a str) -> CsvRow<'a> {
        let [count, median_ns, p99_ns] = [self.count, self.median_ns, self.p99_ns].map(Some);
        CsvRow { count, median_ns, p99_ns, ..CsvRow::new(section, name, self.total_ns) }
    }
}

pub(super) fn timing_table<'a>(
    title: &str,
    rows: impl Iterator<Item = (&'a str, &'a Timing)>,
    row_limit: usize,
) -> Table {
    let mut table = Table::of_figures(title, &TIMING_TITLES, row_limit);
    for (name, it) in rows {
        table.push([name.into()].into_iter().chain(it.cells()));
    }
    table
}

#[derive(Serialize, Deserialize)]
pub(super) struct Durations {
    count: u64,
    min: Nanos,
    max: Nanos,
    /// Every value, until there are more than `exact_limit`. From then on there are only buckets.
    exact: Vec<Nanos>,
    exact_limit: u32,
    first_bucket: u32,
    buckets: Vec<u32>,
}

impl Durations {
    /// For a name that comes after `earlier_names` others.
    pub(super) fn new(earlier_names: usize) -> Self {
        let exact_limit = if earlier_names < FIRST_NAMES { MANY_VALUES } else { FEW_VALUES };
        let (exact, buckets) = (Vec::new(), Vec::new());
        Self { count: 0, min: Nanos::MAX, max: 0, exact, exact_limit, first_bucket: 0, buckets }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, value: Nanos) {
        self.count += 1;
        self.min = self.min.min(value);
        self.max = self.max.max(value);
        match self
            .buckets
            .get_mut(Histogram::bucket(value).wrapping_sub(self.first_bucket) as usize)
        {
            Some(count) => *count = count.saturating_add(1),
            None => self.add_outside_buckets(value),
        }
    }

    #[cold]
    fn add_outside_buckets(&mut self, value: Nanos) {
        self.exact.push(value);
        if self.count > self.exact_limit.into() {
            self.move_to_buckets();
        }
    }

    /// Makes the buckets reach from the minimum to the maximum, and puts the exact values in them.
    fn move_to_buckets(&mut self) {
        let first = Histogram::bucket(self.min);
        let old = mem::replace(
            &mut self.buckets,
            vec![0; (Histogram::bucket(self.max) - first + 1) as usize],
        );
        let old_first = mem::replace(&mut self.first_bucket, first);
        self.add_buckets(old_first, &old);
        for value in mem::take(&mut self.exact) {
            self.add_buckets(Histogram::bucket(value), &[1]);
        }
    }

    fn add_buckets(&mut self, first: u32, counts: &[u32]) {
        for (bucket, &count) in (first..).zip(counts) {
            let sum = &mut self.buckets[(bucket - self.first_bucket) as usize];
            *sum = sum.saturating_add(count);
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.exact_limit = self.exact_limit.min(other.exact_limit);
        self.exact.extend(other.exact);
        if self.count > self.exact_limit.into() {
            self.move_to_buckets();
            self.add_buckets(other.first_bucket, &other.buckets);
        }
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
        Histogram::middle(self.first_bucket + below.count() as u32).clamp(self.min, self.max)
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// The count and the sum of the values that are above `limit`.
    pub(super) fn above(&self, limit: Nanos) -> (u64, Nanos) {
        let buckets = (self.first_bucket..).zip(&self.buckets);
        let buckets =
            buckets.map(|(it, &count)| (Histogram::middle(it).min(self.max), u64::from(count)));
        let values = self.exact.iter().map(|&value| (value, 1)).chain(buckets);
        values.filter(|&(value, _)| value > limit).fold((0, 0), |(all, sum), (value, count)| {
            (all + count, value.saturating_mul(count).saturating_add(sum))
        })
    }

    pub(super) fn into_timing(mut self, total_ns: Nanos) -> Timing {
        let (median_ns, p99_ns) = (self.percentile(50), self.percentile(99));
        let Self { count, min: min_ns, max: max_ns, .. } = self;
        Timing { count, total_ns, median_ns, p99_ns, min_ns, max_ns }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    fn durations(values: &[Nanos]) -> Durations {
        let mut durations = Durations::new(FIRST_NAMES);
        values.iter().for_each(|&value| durations.add(value));
        durations
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn percentiles_are_exact_for_few_and_close_for_many_however_they_are_merged(
            mut values in vec((0..1u64 << 61, 0..61u32).prop_map(|(bits, cut)| bits >> cut), 1..150),
            percent in 1..=100u64,
            part_len in 1..80usize,
        ) {
            let found = durations(&values).percentile(percent);
            let mut merged = durations(&[]);
            values.chunks(part_len).for_each(|part| merged.merge(durations(part)));
            prop_assert_eq!(merged.percentile(percent), found);
            values.sort();
            let exact = values[(values.len() * percent as usize).div_ceil(100) - 1];
            let allowed = if values.len() <= FEW_VALUES as usize { 0 } else { exact / 128 };
            prop_assert!(found.abs_diff(exact) <= allowed);
        }
    }
}
