//! A run: records that are in order, stored in chunks.
//!
//! The fields of sorted neighbours are close. So a chunk holds its first record in full, and for
//! each later one only the differences from the one before, in as few bytes as each field needs.
//!
//! ```text
//! count of later records (2 bytes) | width of each field (1 byte) | first record | differences
//! ```

use super::{Record, Store};
use crate::varint::{unzigzag, zigzag};
use std::{
    cmp::Ordering,
    io::{self, Read, Write},
    mem,
    ops::Range,
    sync::Arc,
};

const CHUNK_RECORDS: usize = if cfg!(test) { 8 } else { 2048 };
const WORD: usize = 8;
/// Each difference is moved as a whole word, at an offset in its record that fits in a byte.
/// A window of this size holds any such word, so its bounds are checked once for a record.
const WINDOW: usize = u8::MAX as usize + WORD;

/// Where each field starts in a packed record, and the length of that record.
fn offsets<T: Record>(mut widths: T::Words) -> (T::Words, usize) {
    let mut len = 0;
    for width in widths.as_mut() {
        len += mem::replace(width, len);
    }
    (widths, len as usize)
}

#[derive(Clone)]
pub(super) struct Run {
    store: Store,
    /// The parts of the store that hold its chunks. Other sorters may have written between them.
    extents: Vec<Range<u64>>,
}

impl Run {
    pub(super) fn new(store: &Store) -> Self {
        Self { store: store.clone(), extents: Vec::new() }
    }

    /// `buffer` only saves allocating.
    pub(super) fn append<T: Record>(
        &mut self,
        records: &[T],
        buffer: &mut Vec<u8>,
    ) -> io::Result<()> {
        buffer.clear();
        records.chunks(CHUNK_RECORDS).for_each(|chunk| pack(chunk, buffer));
        let extent = self.store.append(buffer)?;
        match self.extents.last_mut() {
            Some(last) if last.end == extent.start => last.end = extent.end,
            _ => self.extents.push(extent),
        }
        Ok(())
    }

    pub(super) fn byte_len(&self) -> u64 {
        self.extents.iter().map(|extent| extent.end - extent.start).sum()
    }

    pub(super) fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&self.byte_len().to_le_bytes())?;
        self.extents.iter().try_for_each(|extent| self.store.copy_to(extent, out))
    }

    pub(super) fn read_from(input: &mut impl Read, store: &Store) -> io::Result<Self> {
        let len = read_word(input)?;
        let extent = store.append_from(input.take(len))?;
        if extent.end - extent.start < len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Self { store: store.clone(), extents: Vec::from([extent]) })
    }
}

pub(super) fn read_word(input: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; WORD];
    input.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
}

#[inline(always)]
fn differences<T: Record>(pair: &[T]) -> T::Words {
    let (earlier, mut words) = (pair[0].to_words(), pair[1].to_words());
    for (word, earlier) in words.as_mut().iter_mut().zip(earlier.as_ref()) {
        *word = zigzag(word.wrapping_sub(*earlier) as i64);
    }
    words
}

fn pack<T: Record>(records: &[T], out: &mut Vec<u8>) {
    let mut widths = T::Words::default();
    for pair in records.windows(2) {
        for (bits, difference) in widths.as_mut().iter_mut().zip(differences(pair).as_ref()) {
            *bits |= difference;
        }
    }
    for bits in widths.as_mut() {
        *bits = (u64::BITS - bits.leading_zeros()).div_ceil(8).into();
    }
    let later_records = records.len() - 1;
    out.extend((later_records as u16).to_le_bytes());
    out.extend(widths.as_ref().iter().map(|&width| width as u8));
    out.extend(records[0].to_words().as_ref().iter().flat_map(|word| word.to_le_bytes()));
    let (mut at, (offsets, record_len)) = (out.len(), offsets::<T>(widths));
    out.resize(at + later_records * record_len + WINDOW, 0);
    let bytes = out.as_mut_slice();
    for pair in records.windows(2) {
        let window = &mut bytes[at..][..WINDOW];
        for (difference, &offset) in differences(pair).as_ref().iter().zip(offsets.as_ref()) {
            window[usize::from(offset as u8)..][..WORD].copy_from_slice(&difference.to_le_bytes());
        }
        at += record_len;
    }
    out.truncate(at);
}

#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..at + WORD].try_into().expect("it is one word long"))
}

/// Reads a run. It keeps one chunk, packed, so that hundreds of readers take little memory.
#[derive(Clone)]
pub(super) struct RunReader<T: Record> {
    /// The record that it has reached.
    pub head: T,
    run: Arc<Run>,
    next_extent: usize,
    /// What is left of the current extent.
    unread: Range<u64>,
    chunk: Vec<u8>,
    at: usize,
    left_in_chunk: u16,
    record_len: usize,
    offsets: T::Words,
    masks: T::Words,
}

impl<T: Record> RunReader<T> {
    pub(super) fn new(run: Arc<Run>) -> io::Result<Self> {
        let (next_extent, unread, chunk, at, left_in_chunk, record_len, offsets, masks) =
            Default::default();
        let head = T::from_words(T::Words::default());
        let mut reader = Self {
            head,
            run,
            next_extent,
            unread,
            chunk,
            at,
            left_in_chunk,
            record_len,
            offsets,
            masks,
        };
        reader.read_chunk()?;
        Ok(reader)
    }

    /// Moves to the next record, and says whether there was one.
    #[inline(always)]
    pub(super) fn advance(&mut self) -> io::Result<bool> {
        if self.left_in_chunk == 0 {
            return self.read_chunk();
        }
        self.left_in_chunk -= 1;
        let (mut words, window) = (self.head.to_words(), &self.chunk[self.at..][..WINDOW]);
        let layout = self.offsets.as_ref().iter().zip(self.masks.as_ref());
        for (word, (&offset, mask)) in words.as_mut().iter_mut().zip(layout) {
            let difference = word_at(window, usize::from(offset as u8)) & mask;
            *word = word.wrapping_add_signed(unzigzag(difference));
        }
        (self.head, self.at) = (T::from_words(words), self.at + self.record_len);
        Ok(true)
    }

    #[inline(never)]
    fn read_chunk(&mut self) -> io::Result<bool> {
        if self.unread.is_empty() {
            let Some(extent) = self.run.extents.get(self.next_extent) else { return Ok(false) };
            (self.unread, self.next_extent) = (extent.clone(), self.next_extent + 1);
        }
        let [mut first, mut widths] = [T::Words::default(); 2];
        let fields = first.as_ref().len();
        let mut header = vec![0; 2 + fields + fields * WORD];
        self.run.store.read(self.unread.start, &mut header)?;
        self.left_in_chunk = u16::from_le_bytes([header[0], header[1]]);
        for (field, &width) in header[2..2 + fields].iter().enumerate() {
            widths.as_mut()[field] = width.into();
            self.masks.as_mut()[field] = !u64::MAX.unbounded_shl(8 * u32::from(width));
            first.as_mut()[field] = word_at(&header, 2 + fields + field * WORD);
        }
        let start = self.unread.start + header.len() as u64;
        (self.offsets, self.record_len) = offsets::<T>(widths);
        let len = usize::from(self.left_in_chunk) * self.record_len;
        self.chunk.resize(len + WINDOW, 0);
        self.run.store.read(start, &mut self.chunk[..len])?;
        (self.head, self.at, self.unread.start) = (T::from_words(first), 0, start + len as u64);
        Ok(true)
    }
}

/// The reader with the smallest head is the greatest, and so the top of a heap.
impl<T: Record> Ord for RunReader<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.head.cmp(&self.head)
    }
}

impl<T: Record> PartialOrd for RunReader<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Record> PartialEq for RunReader<T> {
    fn eq(&self, other: &Self) -> bool {
        self.head == other.head
    }
}

impl<T: Record> Eq for RunReader<T> {}
