//! Finds an address in a sorted list, in a time that does not grow with the list.
//!
//! Calls lead all over a module. In a large one, a binary search for each callee would miss the
//! cache at most of its steps.

use std::ops::Deref;

/// With evenly spread addresses, those of a bucket share a cache line.
const ADDRESSES_PER_BUCKET: usize = 4;

#[derive(Default)]
pub(crate) struct AddressIndex {
    addresses: Vec<u64>,
    /// For each stretch of `1 << shift` bytes from the lowest address, how many addresses lie
    /// before it. One more entry counts them all.
    buckets: Vec<u32>,
    shift: u32,
}

impl AddressIndex {
    /// `addresses` are in ascending order.
    pub(crate) fn new(addresses: Vec<u64>) -> Self {
        let (Some(&first), Some(&last)) = (addresses.first(), addresses.last()) else {
            return Self::default();
        };
        let bucket_count = addresses.len().div_ceil(ADDRESSES_PER_BUCKET) as u64;
        let shift = ((last - first) / bucket_count).max(1).ilog2();
        let mut buckets = Vec::new();
        for (position, address) in (0..).zip(&addresses) {
            buckets.resize(((address - first) >> shift) as usize + 1, position);
        }
        buckets.push(addresses.len() as u32);
        Self { addresses, buckets, shift }
    }

    /// The position of the last address that is at most `address`.
    pub(crate) fn at_or_before(&self, address: u64) -> Option<usize> {
        let bucket = (address.checked_sub(*self.addresses.first()?)? >> self.shift) as usize;
        let bucket = bucket.min(self.buckets.len() - 2);
        let (start, end) = (self.buckets[bucket] as usize, self.buckets[bucket + 1] as usize);
        (start + self.addresses[start..end].partition_point(|&it| it <= address)).checked_sub(1)
    }

    pub(crate) fn position(&self, address: u64) -> Option<usize> {
        self.at_or_before(address).filter(|&position| self.addresses[position] == address)
    }
}

impl Deref for AddressIndex {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        &self.addresses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_binary_search() {
        let crowded = (0..200).map(|n| 4096 + n * n / 8).chain([1 << 40]).collect();
        for addresses in [vec![], vec![7], vec![5, 5, 9], vec![0, u64::MAX], crowded] {
            let index = AddressIndex::new(addresses.clone());
            for address in (0..10_000).chain([(1 << 40) - 1, 1 << 40, u64::MAX]) {
                let expected = addresses.partition_point(|&it| it <= address).checked_sub(1);
                assert_eq!(index.at_or_before(address), expected, "{address}");
            }
        }
    }
}
