//! Sorts more records than fit in memory, through a temporary file.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    fs::File,
    io::{self, Write},
    ops::Range,
    os::unix::fs::FileExt,
};

const IN_MEMORY: usize = if cfg!(test) { 64 } else { 1 << 17 };
const READ_AHEAD: usize = if cfg!(test) { 8 } else { 512 };

/// Collects records of `N` numbers, which are ordered like words in a dictionary.
#[derive(Default)]
pub struct Sorter<const N: usize> {
    memory: Vec<[u64; N]>,
    file: Option<File>,
    /// The sorted stretches of the file, in records.
    runs: Vec<Range<usize>>,
    last_written: Option<[u64; N]>,
}

impl<const N: usize> Sorter<N> {
    #[inline]
    pub fn push(&mut self, record: [u64; N]) -> io::Result<()> {
        self.memory.push(record);
        if self.memory.len() >= IN_MEMORY { self.spill() } else { Ok(()) }
    }

    #[cold]
    fn spill(&mut self) -> io::Result<()> {
        self.memory.sort();
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(explain)?),
        };
        for records in self.memory.chunks(4096) {
            let words: Vec<_> = records.as_flattened().iter().map(|it| it.to_ne_bytes()).collect();
            file.write_all(words.as_flattened()).map_err(explain)?;
        }
        let start = self.runs.last().map_or(0, |run| run.end);
        let end = start + self.memory.len();
        match self.runs.last_mut() {
            Some(run) if self.last_written.as_ref() <= self.memory.first() => run.end = end,
            _ => self.runs.push(start..end),
        }
        self.last_written = self.memory.last().copied();
        self.memory.clear();
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Sorted<N>> {
        if self.file.is_some() {
            self.spill()?;
            self.memory = Vec::new();
        } else {
            self.memory.sort();
            self.runs.push(0..self.memory.len());
        }
        Ok(Sorted(self))
    }

    /// Like [`finish`](Self::finish), but merges at once, so that many cursors cost little memory.
    pub fn finish_merged(self) -> io::Result<Sorted<N>> {
        let sorted = self.finish()?;
        if sorted.0.runs.len() == 1 {
            return Ok(sorted);
        }
        let (mut merged, mut cursor) = (Self::default(), sorted.all()?);
        while let Some(record) = cursor.next_if(|_| true)? {
            merged.push(record)?;
        }
        merged.finish()
    }
}

fn explain(error: io::Error) -> io::Error {
    let directory = std::env::temp_dir();
    let advice = "set TMPDIR to a directory with room";
    io::Error::other(format!("cannot sort in {}: {error}; {advice}", directory.display()))
}

pub struct Sorted<const N: usize>(Sorter<N>);

impl<const N: usize> Sorted<N> {
    pub fn all(&self) -> io::Result<Cursor<'_, N>> {
        Cursor::new(self, self.0.runs.clone())
    }

    /// The records whose first number is `key`.
    pub fn starting_with(&self, key: u64) -> io::Result<Cursor<'_, N>> {
        let narrow = |run: &Range<usize>| {
            Ok(self.first_at_least(key, run.clone())?..self.first_at_least(key + 1, run.clone())?)
        };
        Cursor::new(self, self.0.runs.iter().map(narrow).collect::<io::Result<_>>()?)
    }

    fn first_at_least(&self, key: u64, mut within: Range<usize>) -> io::Result<usize> {
        let mut record = Vec::new();
        while !within.is_empty() {
            let middle = within.start.midpoint(within.end);
            self.read(middle..middle + 1, &mut record)?;
            within = if record[0][0] < key { middle + 1..within.end } else { within.start..middle };
        }
        Ok(within.start)
    }

    fn read(&self, range: Range<usize>, records: &mut Vec<[u64; N]>) -> io::Result<()> {
        records.clear();
        let Some(file) = &self.0.file else {
            records.extend_from_slice(&self.0.memory[range]);
            return Ok(());
        };
        let mut bytes = vec![[[0; 8]; N]; range.len()];
        let offset = (range.start * N * 8) as u64;
        file.read_exact_at(bytes.as_flattened_mut().as_flattened_mut(), offset).map_err(explain)?;
        records.extend(bytes.iter().map(|record| record.map(u64::from_ne_bytes)));
        Ok(())
    }
}

struct RunReader<const N: usize> {
    unread: Range<usize>,
    buffer: Vec<[u64; N]>,
    taken: usize,
}

impl<const N: usize> RunReader<N> {
    #[inline]
    fn next(&mut self, source: &Sorted<N>) -> io::Result<Option<[u64; N]>> {
        if self.taken >= self.buffer.len() {
            let end = self.unread.end.min(self.unread.start + READ_AHEAD);
            source.read(self.unread.start..end, &mut self.buffer)?;
            (self.unread.start, self.taken) = (end, 0);
        }
        self.taken += 1;
        Ok(self.buffer.get(self.taken - 1).copied())
    }
}

/// Gives records in order.
pub struct Cursor<'a, const N: usize> {
    source: &'a Sorted<N>,
    readers: Vec<RunReader<N>>,
    heads: BinaryHeap<Reverse<([u64; N], usize)>>,
}

impl<'a, const N: usize> Cursor<'a, N> {
    fn new(source: &'a Sorted<N>, runs: Vec<Range<usize>>) -> io::Result<Self> {
        let mut cursor = Self { source, readers: Vec::new(), heads: BinaryHeap::new() };
        for unread in runs {
            let mut reader = RunReader { unread, buffer: Vec::new(), taken: 0 };
            if let Some(head) = reader.next(source)? {
                cursor.heads.push(Reverse((head, cursor.readers.len())));
                cursor.readers.push(reader);
            }
        }
        Ok(cursor)
    }

    #[inline]
    pub fn peek(&self) -> Option<&[u64; N]> {
        self.heads.peek().map(|Reverse((record, _))| record)
    }

    #[inline]
    pub fn next_if(
        &mut self,
        wanted: impl FnOnce(&[u64; N]) -> bool,
    ) -> io::Result<Option<[u64; N]>> {
        let Some(&record) = self.peek().filter(|record| wanted(record)) else { return Ok(None) };
        if let Some(mut head) = self.heads.peek_mut() {
            match self.readers[head.0.1].next(self.source)? {
                Some(next) => head.0.0 = next,
                None => drop(PeekMut::pop(head)),
            }
        }
        Ok(Some(record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    fn drain(mut cursor: Cursor<'_, 2>) -> Vec<[u64; 2]> {
        std::iter::from_fn(|| cursor.next_if(|_| true).unwrap()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn agrees_with_sorting_in_memory(mut records in vec([0..5u64, 0..99], 0..400), merge: bool) {
            let mut sorter = Sorter::default();
            records.iter().for_each(|&record| sorter.push(record).unwrap());
            let sorted = if merge { sorter.finish_merged() } else { sorter.finish() }.unwrap();
            records.sort();
            prop_assert_eq!(&drain(sorted.all().unwrap()), &records);
            records.retain(|record| record[0] == 2);
            prop_assert_eq!(drain(sorted.starting_with(2).unwrap()), records);
        }
    }
}
