//! Keeps bytes in memory at first, and then in a temporary file.

use std::{
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};
use tempfile::SpooledTempFile;

const IN_MEMORY_BYTES: usize = if cfg!(test) { 256 } else { 1 << 20 };

/// Where sorters put their records. Any number of them can share one, on any threads, so that a
/// job with thousands of ranks needs one file descriptor. It only grows, until it is dropped.
#[derive(Clone)]
pub struct Store(Arc<Mutex<SpooledTempFile>>);

impl Default for Store {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(SpooledTempFile::new(IN_MEMORY_BYTES))))
    }
}

impl Store {
    fn file(&self) -> MutexGuard<'_, SpooledTempFile> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the offsets at which `bytes` now are.
    pub(super) fn append(&self, bytes: &[u8]) -> io::Result<Range<u64>> {
        let mut file = self.file();
        let start = file.seek(SeekFrom::End(0)).map_err(explain)?;
        file.write_all(bytes).map_err(explain)?;
        Ok(start..start + bytes.len() as u64)
    }

    /// Like [`append`](Self::append), for all of `input`.
    pub(super) fn append_from(&self, mut input: impl Read) -> io::Result<Range<u64>> {
        let mut file = self.file();
        let start = file.seek(SeekFrom::End(0)).map_err(explain)?;
        Ok(start..start + io::copy(&mut input, &mut *file).map_err(explain)?)
    }

    pub(super) fn copy_to(&self, extent: &Range<u64>, out: &mut impl Write) -> io::Result<()> {
        let mut file = self.file();
        file.seek(SeekFrom::Start(extent.start)).map_err(explain)?;
        io::copy(&mut Read::take(&mut *file, extent.end - extent.start), out).map(drop)
    }

    pub(super) fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut file = self.file();
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(bytes)).map_err(explain)
    }
}

fn explain(error: io::Error) -> io::Error {
    let directory = std::env::temp_dir();
    let advice = "set TMPDIR to a directory with room";
    io::Error::other(format!("cannot sort in {}: {error}; {advice}", directory.display()))
}
