//! Sorts more records than fit in memory, and is quickest when they are nearly in order.
//!
//! Declare a record with [`sortable_record!`](crate::sortable_record), push records into a
//! [`Sorter`], finish that into a [`Sorted`], and read them with a [`Cursor`].

mod record;
mod run;
mod store;

pub use record::{Record, Word};
pub use store::Store;

use run::{Run, RunReader};
use std::{
    collections::BinaryHeap,
    io::{self, Read, Write},
    marker::PhantomData,
    mem,
    sync::Arc,
};

/// A sorter starts with a batch that stays in the CPU's cache, and doubles it whenever records
/// come too late for the run that is being written.
const FIRST_BATCH: usize = if cfg!(test) { 16 } else { 1 << 13 };
const LARGEST_BATCH: usize = if cfg!(test) { 64 } else { 1 << 18 };
/// Sorters that share their memory each keep at least one part in this many.
const MAX_SHARES: usize = if cfg!(test) { 2 } else { 32 };

/// Collects records in any order.
pub struct Sorter<T> {
    store: Store,
    batch: Vec<T>,
    batch_len: usize,
    largest_batch: usize,
    buffer: Vec<u8>,
    last_written: Option<T>,
    runs: Vec<Run>,
}

/// A sorter with a store of its own.
impl<T: Record> Default for Sorter<T> {
    fn default() -> Self {
        Self::new(&Store::default())
    }
}

impl<T: Record> Sorter<T> {
    pub fn new(store: &Store) -> Self {
        Self::one_of(1, store)
    }

    /// One of `count` sorters that are filled at the same time, and share the memory of one.
    pub fn one_of(count: usize, store: &Store) -> Self {
        let shares = count.clamp(1, MAX_SHARES);
        Self {
            store: store.clone(),
            batch: Vec::new(),
            batch_len: FIRST_BATCH / shares,
            largest_batch: LARGEST_BATCH / shares,
            buffer: Vec::new(),
            last_written: None,
            runs: Vec::new(),
        }
    }

    #[inline]
    pub fn push(&mut self, record: T) -> io::Result<()> {
        self.batch.push(record);
        // The last few stay, since the next record may belong before them.
        if self.batch.len() >= self.batch_len { self.write(self.batch_len / 8) } else { Ok(()) }
    }

    #[inline(never)]
    fn write(&mut self, held_back: usize) -> io::Result<()> {
        sort_nearly_sorted(&mut self.batch);
        let count = self.batch.len() - held_back;
        let records @ [first, ..] = &self.batch[..count] else { return Ok(()) };
        if self.last_written.is_none_or(|last| last > *first) {
            if !self.runs.is_empty() {
                self.batch_len = self.largest_batch.min(2 * self.batch_len);
            }
            self.runs.push(Run::new(&self.store));
        }
        let run = self.runs.last_mut().expect("the first records start a run");
        run.append(records, &mut self.buffer)?;
        self.last_written = records.last().copied();
        self.batch.drain(..count);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Sorted<T>> {
        self.write(0)?;
        Ok(Runs(self.runs.into_iter().map(Arc::new).collect()).into_sorted())
    }

    /// Like [`finish`](Self::finish), but merges at once, so that many cursors cost little memory.
    pub fn finish_merged(self) -> io::Result<Sorted<T>> {
        let store = self.store.clone();
        self.finish()?.into_one_run(&store)
    }
}

/// Uses insertion sort for as long as records move only a few places, where it is several times
/// quicker than the standard sort. That one is the better for long stretches that are in order.
fn sort_nearly_sorted<T: Record>(records: &mut [T]) {
    const FURTHEST_MOVE: usize = if cfg!(test) { 4 } else { 12 };
    for next in 1..records.len() {
        let (record, mut place) = (records[next], next);
        if record >= records[next - 1] {
            continue;
        }
        if next > FURTHEST_MOVE && record < records[next - FURTHEST_MOVE] {
            return records.sort();
        }
        while place > 0 && record < records[place - 1] {
            records[place] = records[place - 1];
            place -= 1;
        }
        records[place] = record;
    }
}

/// Records that can be read in order, any number of times.
#[derive(Clone)]
pub struct Sorted<T> {
    runs: Runs,
    records: PhantomData<T>,
}

impl<T> Default for Sorted<T> {
    fn default() -> Self {
        Runs::default().into_sorted()
    }
}

impl<T: Record> Sorted<T> {
    /// Adds the records of `other`, without reading any.
    pub fn merge(&mut self, other: Self) {
        self.runs.0.extend(other.runs.0);
    }

    pub fn is_empty(&self) -> bool {
        self.runs.0.is_empty()
    }

    pub fn cursor(&self) -> io::Result<Cursor<T>> {
        let readers = self.runs.0.iter().cloned().map(RunReader::new);
        let mut others: BinaryHeap<_> =
            readers.map(|reader| reader.map(Box::new)).collect::<io::Result<_>>()?;
        Ok(Cursor { current: others.pop(), others })
    }

    /// Visits each record, in order.
    pub fn for_each(&self, mut visit: impl FnMut(T) -> io::Result<()>) -> io::Result<()> {
        let mut cursor = self.cursor()?;
        while let Some(record) = cursor.next_if(|_| true)? {
            visit(record)?;
        }
        Ok(())
    }

    /// Merges its runs, so that later cursors are quick and take little memory.
    pub fn into_one_run(self, store: &Store) -> io::Result<Self> {
        if self.runs.0.len() <= 1 {
            return Ok(self);
        }
        let mut merged = Sorter::new(store);
        self.for_each(|record| merged.push(record))?;
        merged.finish()
    }

    pub fn runs(&self) -> &Runs {
        &self.runs
    }
}

/// The packed records of a [`Sorted`], whatever their type. They can be copied to a file and back.
#[derive(Clone, Default)]
pub struct Runs(Vec<Arc<Run>>);

impl Runs {
    pub fn byte_len(&self) -> u64 {
        self.0.iter().map(|run| run.byte_len()).sum()
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&(self.0.len() as u64).to_le_bytes())?;
        self.0.iter().try_for_each(|run| run.write_to(out))
    }

    /// The bytes are not checked, so they must be just those that were written.
    pub fn read_from(input: &mut impl Read, store: &Store) -> io::Result<Self> {
        let runs = (0..run::read_word(input)?).map(|_| Run::read_from(input, store).map(Arc::new));
        runs.collect::<io::Result<_>>().map(Self)
    }

    /// `T` must be the type of the records that were sorted.
    pub fn into_sorted<T>(self) -> Sorted<T> {
        Sorted { runs: self, records: PhantomData }
    }
}

/// Gives records in order. It stays with one run for as long as that has the smallest.
#[derive(Clone)]
pub struct Cursor<T: Record> {
    current: Option<Box<RunReader<T>>>,
    others: BinaryHeap<Box<RunReader<T>>>,
}

/// A cursor over no records.
impl<T: Record> Default for Cursor<T> {
    fn default() -> Self {
        Self { current: None, others: BinaryHeap::new() }
    }
}

impl<T: Record> Cursor<T> {
    #[inline(always)]
    pub fn peek(&self) -> Option<&T> {
        self.current.as_ref().map(|reader| &reader.head)
    }

    #[inline(always)]
    pub fn next_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> io::Result<Option<T>> {
        let Some(current) = self.current.as_mut().filter(|it| wanted(&it.head)) else {
            return Ok(None);
        };
        let record = current.head;
        if !current.advance()? {
            self.current = self.others.pop();
        } else if !self.others.is_empty() {
            switch_to_smallest(current, &mut self.others);
        }
        Ok(Some(record))
    }
}

#[inline(never)]
fn switch_to_smallest<T: Ord>(current: &mut T, others: &mut BinaryHeap<T>) {
    if let Some(mut smallest) = others.peek_mut().filter(|other| **other > *current) {
        mem::swap(&mut *smallest, current);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    crate::sortable_record! {
        struct Pair {
            key: u32,
            value: u64,
        }
    }

    fn read(sorted: &Sorted<Pair>) -> Vec<Pair> {
        let mut cursor = sorted.cursor().unwrap();
        std::iter::from_fn(|| cursor.next_if(|_| true).unwrap()).collect()
    }

    #[test]
    fn records_that_are_nearly_in_order_need_no_merging() {
        let mut sorter = Sorter::new(&Store::default());
        (0..1000).for_each(|key| sorter.push(Pair { key: key ^ 1, value: 0 }).unwrap());
        let sorted = sorter.finish().unwrap();
        assert_eq!(read(&sorted), Vec::from_iter((0..1000).map(|key| Pair { key, value: 0 })));
        assert_eq!(sorted.runs.0.len(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn sorters_that_share_a_store_agree_with_sorting_in_memory(
            mut records in vec((0..5u32, any::<u64>(), 0..64u32).prop_map(|(key, bits, cut)| Pair { key, value: bits >> cut }), 0..400),
            count in 1..4usize,
            merge: bool,
        ) {
            let store = Store::default();
            let mut sorters = Vec::from_iter((0..count).map(|_| Sorter::one_of(count, &store)));
            for (position, &record) in records.iter().enumerate() {
                sorters[position % count].push(record).unwrap();
            }
            let mut all = Sorted::default();
            for sorter in sorters {
                all.merge(if merge { sorter.finish_merged() } else { sorter.finish() }.unwrap());
            }
            records.sort();
            prop_assert_eq!(&read(&all), &records);
            let mut bytes = Vec::new();
            all.runs().write_to(&mut bytes).unwrap();
            let copy = Runs::read_from(&mut &bytes[..], &Store::default()).unwrap();
            prop_assert_eq!(read(&copy.into_sorted()), records);
        }
    }
}
