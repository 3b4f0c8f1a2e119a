//! Shared, immutable bytes that come from a file or from memory.
#![allow(unsafe_code)]

use super::mapping::Mapping;
use std::{
    fmt,
    fs::File,
    io,
    ops::{Deref, Range},
    os::unix::fs::FileExt,
    sync::Arc,
};

/// Smaller files are copied. Generated libraries are small and may be overwritten in place, which
/// would change a mapping but not a copy.
const MAPPED_FROM: u64 = 1 << 20;

enum Storage {
    Owned(Vec<u8>),
    Mapped(Mapping),
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Bytes {
    /// Reads a small file, and maps a large one.
    pub fn of_file(file: &File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        if len >= MAPPED_FROM
            && let Some(mapping) = Mapping::of(file)?
        {
            return Ok(Self {
                range: 0..mapping.len(),
                storage: Arc::new(Storage::Mapped(mapping)),
            });
        }
        let mut contents = vec![0; len as usize];
        file.read_exact_at(&mut contents, 0)?;
        Ok(contents.into())
    }

    /// Takes `part`, a slice of these bytes, out of this process's memory until it is read again.
    pub(crate) fn release(&self, part: &[u8]) {
        if let Storage::Mapped(mapping) = &*self.storage {
            mapping.release(part);
        }
    }

    /// Shares `part`, which must be a slice of these bytes.
    pub(crate) fn part(&self, part: &[u8]) -> Option<Self> {
        let offset = part.as_ptr().addr().checked_sub(self.as_ptr().addr())?;
        self.get(offset..offset + part.len())?;
        let start = self.range.start + offset;
        Some(Self { storage: Arc::clone(&self.storage), range: start..start + part.len() })
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(contents: Vec<u8>) -> Self {
        Self { range: 0..contents.len(), storage: Arc::new(Storage::Owned(contents)) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.storage {
            Storage::Owned(contents) => &contents[self.range.clone()],
            Storage::Mapped(mapping) => &mapping[self.range.clone()],
        }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}

// SAFETY: the bytes lie behind an `Arc` and never move or change.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: a clone shares the same storage and range.
unsafe impl gimli::CloneStableDeref for Bytes {}
