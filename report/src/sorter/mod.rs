//! Sorts more records than fit in memory, and is quickest when they are nearly in order.

mod store;

use std::{cmp::Ordering, collections::BinaryHeap, io, mem, ops::Range};
use store::Store;

/// A sorter starts with a batch that stays in the CPU's cache, and doubles it whenever records
/// come too late for the run that is being written.
const FIRST_BATCH: usize = if cfg!(test) { 16 } else { 1 << 13 };
const LARGEST_BATCH: usize = if cfg!(test) { 64 } else { 1 << 18 };

/// Collects records of `N` numbers, which are ordered like words in a dictionary.
pub(crate) struct Sorter<const N: usize> {
    batch: Vec<[u64; N]>,
    batch_len: usize,
    last_written: Option<[u64; N]>,
    written: Sorted<N>,
}

impl<const N: usize> Default for Sorter<N> {
    fn default() -> Self {
        let written = Sorted { store: Store::default(), runs: Vec::new() };
        Self { batch: Vec::new(), batch_len: FIRST_BATCH, last_written: None, written }
    }
}

impl<const N: usize> Sorter<N> {
    #[inline]
    pub(crate) fn push(&mut self, record: [u64; N]) -> io::Result<()> {
        self.batch.push(record);
        // The last few stay, since the next to come may belong before them.
        if self.batch.len() >= self.batch_len { self.write(self.batch_len / 8) } else { Ok(()) }
    }

    #[cold]
    fn write(&mut self, held_back: usize) -> io::Result<()> {
        self.batch.sort();
        let count = self.batch.len() - held_back;
        let records @ [first, ..] = &self.batch[..count] else { return Ok(()) };
        let Sorted { store, runs } = &mut self.written;
        let start = store.len();
        store.append(records)?;
        match runs.last_mut() {
            Some(run) if self.last_written.as_ref() <= Some(first) => run.end = store.len(),
            _ => {
                runs.push(start..store.len());
                if runs.len() > 1 {
                    self.batch_len = LARGEST_BATCH.min(2 * self.batch_len);
                }
            }
        }
        self.last_written = records.last().copied();
        self.batch.drain(..count);
        Ok(())
    }

    pub(crate) fn finish(mut self) -> io::Result<Sorted<N>> {
        self.write(0)?;
        Ok(self.written)
    }

    /// Like [`finish`](Self::finish), but merges at once, so that many cursors cost little memory.
    pub(crate) fn finish_merged(self) -> io::Result<Sorted<N>> {
        let sorted = self.finish()?;
        if sorted.runs.len() <= 1 {
            return Ok(sorted);
        }
        let (mut merged, mut cursor) = (Self::default(), sorted.cursor()?);
        while let Some(record) = cursor.next_if(|_| true)? {
            merged.push(record)?;
        }
        merged.finish()
    }
}

pub(crate) struct Sorted<const N: usize> {
    store: Store<N>,
    /// The stretches of the store that are in order. None is empty.
    runs: Vec<Range<u64>>,
}

impl<const N: usize> Sorted<N> {
    pub(crate) fn cursor(&self) -> io::Result<Cursor<'_, N>> {
        let mut others = BinaryHeap::new();
        for unread in self.runs.iter().cloned() {
            let mut run = RunReader { unread, ..RunReader::default() };
            run.read_on(&self.store)?;
            others.push(run);
        }
        Ok(Cursor { store: &self.store, current: others.pop().unwrap_or_default(), others })
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
struct RunReader<const N: usize> {
    unread: Range<u64>,
    chunk: Vec<[u64; N]>,
    taken: usize,
}

impl<const N: usize> RunReader<N> {
    #[inline]
    fn head(&self) -> Option<&[u64; N]> {
        self.chunk.get(self.taken)
    }

    fn read_on(&mut self, store: &Store<N>) -> io::Result<()> {
        self.unread.start = store.read(self.unread.start, &mut self.chunk)?;
        self.taken = 0;
        Ok(())
    }
}

/// The reader with the least head is the greatest, and so the top of a heap.
impl<const N: usize> Ord for RunReader<N> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.head().cmp(&self.head())
    }
}

impl<const N: usize> PartialOrd for RunReader<N> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Gives records in order. It stays with one run for as long as that has the least.
#[derive(Clone)]
pub(crate) struct Cursor<'a, const N: usize> {
    store: &'a Store<N>,
    current: RunReader<N>,
    others: BinaryHeap<RunReader<N>>,
}

impl<const N: usize> Cursor<'_, N> {
    #[inline]
    pub(crate) fn peek(&self) -> Option<&[u64; N]> {
        self.current.head()
    }

    #[inline(always)]
    pub(crate) fn next_if(
        &mut self,
        wanted: impl FnOnce(&[u64; N]) -> bool,
    ) -> io::Result<Option<[u64; N]>> {
        let Some(&record) = self.peek().filter(|record| wanted(record)) else { return Ok(None) };
        self.current.taken += 1;
        let rival = self.others.peek().and_then(RunReader::head);
        if self.peek().is_none_or(|next| rival.is_some_and(|rival| rival < next)) {
            self.move_on()?;
        }
        Ok(Some(record))
    }

    #[inline(never)]
    fn move_on(&mut self) -> io::Result<()> {
        if self.peek().is_none() && !self.current.unread.is_empty() {
            self.current.read_on(self.store)?;
        }
        if self.peek().is_none() {
            self.current = self.others.pop().unwrap_or_default();
        } else if let Some(mut rival) = self.others.peek_mut().filter(|it| **it > self.current) {
            mem::swap(&mut *rival, &mut self.current);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    fn sort(records: impl IntoIterator<Item = [u64; 2]>, merge: bool) -> (Vec<[u64; 2]>, usize) {
        let mut sorter = Sorter::default();
        records.into_iter().for_each(|record| sorter.push(record).unwrap());
        let sorted = if merge { sorter.finish_merged() } else { sorter.finish() }.unwrap();
        let mut cursor = sorted.cursor().unwrap();
        (std::iter::from_fn(|| cursor.next_if(|_| true).unwrap()).collect(), sorted.runs.len())
    }

    #[test]
    fn records_that_are_nearly_in_order_need_no_merging() {
        let (records, runs) = sort((0..1000).map(|number| [number ^ 1, 0]), false);
        assert_eq!((records, runs), ((0..1000).map(|number| [number, 0]).collect(), 1));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn agrees_with_sorting_in_memory(
            mut records in vec((0..5u64, any::<u64>(), 0..64u32).prop_map(|(key, bits, cut)| [key, bits >> cut]), 0..400),
            merge: bool,
        ) {
            let (sorted, _) = sort(records.iter().copied(), merge);
            records.sort();
            prop_assert_eq!(sorted, records);
        }
    }
}
