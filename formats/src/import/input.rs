//! Opens a file as text, whether or not it is compressed, and counts what is read of it.

use flate2::bufread::MultiGzDecoder;
use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

const HEAD_LEN: u64 = 4096;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// The content of a file, as UTF-8 without a byte-order mark.
pub(super) type Text<'a> = Box<dyn Read + 'a>;

/// A file to import.
pub(super) struct Input<'a> {
    pub path: &'a Path,
    /// Called with the number of bytes that each read takes from the file.
    pub progress: &'a dyn Fn(u64),
}

struct Counted<'a>(File, &'a dyn Fn(u64));

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&len| (self.1)(len as u64))
    }
}

impl<'a> Input<'a> {
    pub(super) fn text(&self) -> io::Result<Text<'a>> {
        let file = Counted(File::open(self.path)?, self.progress);
        let mut file = BufReader::with_capacity(64 << 10, file);
        Ok(match file.fill_buf()?.starts_with(GZIP_MAGIC) {
            true => Box::new(rocsys_system::text::decoder(MultiGzDecoder::new(file))),
            false => Box::new(rocsys_system::text::decoder(file)),
        })
    }
}

/// The start of a file's text, by which its format is recognised.
pub(super) fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    match (Input { path, progress: &|_| {} }).text()?.take(HEAD_LEN).read_to_end(&mut head) {
        Err(error) if error.raw_os_error().is_some() => Err(error),
        // A compressed file that is cut off or damaged still has a format.
        _ => Ok(head),
    }
}
