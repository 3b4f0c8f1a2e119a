//! Keeps records in chunks, in memory at first and then in a temporary file.
//!
//! The numbers of sorted neighbours are close, so a chunk has its first record, and then only the
//! low bytes in which the others differ from it. That writes a quarter as much.

use std::{
    array,
    cell::RefCell,
    io::{self, Read, Seek, SeekFrom, Write},
};
use tempfile::SpooledTempFile;

const IN_MEMORY_BYTES: usize = if cfg!(test) { 256 } else { 1 << 20 };
const CHUNK_RECORDS: usize = if cfg!(test) { 8 } else { 1024 };
/// Every number is moved as a whole word, which reaches this far past the last.
const WORD: usize = 8;

pub(super) struct Store<const N: usize> {
    file: RefCell<SpooledTempFile>,
    len: u64,
}

/// The first record of a chunk, and how many low bytes of each column differ from it in any other.
struct Layout<const N: usize> {
    first: [u64; N],
    widths: [u8; N],
}

impl<const N: usize> Default for Store<N> {
    fn default() -> Self {
        Self { file: RefCell::new(SpooledTempFile::new(IN_MEMORY_BYTES)), len: 0 }
    }
}

impl<const N: usize> Store<N> {
    /// The offset of the next chunk.
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    /// Adds chunks. Nothing may have been read yet.
    pub(super) fn append(&mut self, records: &[[u64; N]]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for chunk in records.chunks(CHUNK_RECORDS) {
            let layout = Layout::of(chunk);
            bytes.extend((chunk.len() as u16).to_le_bytes());
            bytes.extend(layout.widths);
            bytes.extend(layout.first.map(u64::to_le_bytes).as_flattened());
            layout.pack(chunk, &mut bytes);
        }
        self.len += bytes.len() as u64;
        self.file.get_mut().write_all(&bytes).map_err(explain)
    }

    /// Replaces `records` with the chunk at `offset`, and gives the offset of the next.
    pub(super) fn read(&self, offset: u64, records: &mut Vec<[u64; N]>) -> io::Result<u64> {
        let file = &mut *self.file.borrow_mut();
        let mut read = || {
            let mut head = vec![0; 2 + N + N * WORD];
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut head)?;
            let count = usize::from(u16::from_le_bytes([head[0], head[1]]));
            let layout = Layout {
                widths: array::from_fn(|column| head[2 + column]),
                first: array::from_fn(|column| word_at(&head, 2 + N + column * WORD)),
            };
            let len = count * layout.record_len();
            let mut body = vec![0; len + WORD];
            file.read_exact(&mut body[..len])?;
            layout.unpack(&body, count, records);
            Ok(offset + (head.len() + len) as u64)
        };
        read().map_err(explain)
    }
}

impl<const N: usize> Layout<N> {
    fn of(records: &[[u64; N]]) -> Self {
        let (first, mut differing) = (records[0], [0; N]);
        for record in records {
            differing = array::from_fn(|column| differing[column] | record[column] ^ first[column]);
        }
        let widths =
            differing.map(|bits: u64| (u64::BITS - bits.leading_zeros()).div_ceil(8) as u8);
        Self { first, widths }
    }

    fn record_len(&self) -> usize {
        self.widths.into_iter().map(usize::from).sum()
    }

    /// Column by column, so that one whose numbers are all equal costs nothing.
    fn pack(&self, records: &[[u64; N]], out: &mut Vec<u8>) {
        let mut at = out.len();
        out.resize(at + records.len() * self.record_len() + WORD, 0);
        let bytes = out.as_mut_slice();
        for (column, width) in self.varying() {
            for record in records {
                bytes[at..at + WORD].copy_from_slice(&record[column].to_le_bytes());
                at += width;
            }
        }
        out.truncate(at);
    }

    fn unpack(&self, bytes: &[u8], count: usize, records: &mut Vec<[u64; N]>) {
        records.clear();
        records.resize(count, self.first);
        let mut at = 0;
        for (column, width) in self.varying() {
            let mask = u64::MAX >> (8 * (WORD - width));
            for record in records.iter_mut() {
                record[column] = record[column] & !mask | word_at(bytes, at) & mask;
                at += width;
            }
        }
    }

    /// The columns that take any bytes, with their widths.
    fn varying(&self) -> impl Iterator<Item = (usize, usize)> {
        self.widths.into_iter().map(usize::from).enumerate().filter(|&(_, width)| width > 0)
    }
}

#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..at + WORD].try_into().expect("it is one word long"))
}

fn explain(error: io::Error) -> io::Error {
    let directory = std::env::temp_dir();
    let advice = "set TMPDIR to a directory with room";
    io::Error::other(format!("cannot sort in {}: {error}; {advice}", directory.display()))
}
