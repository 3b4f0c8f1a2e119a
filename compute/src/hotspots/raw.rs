//! Streams a raw buffer from a file through the parser, into the counter and `--records`.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::counter::Counter;
use super::kernel_trace::KernelTrace;
use super::record_writer::RecordWriter;
use crate::input::{CsvFile, Row};
use crate::pc_sampling::{
    Architecture, CodeObject, Fault, HostTrapRecord, Method, Parser, Record, Sink, StochasticRecord,
};
use crate::{Error, Result};

/// What is needed to decode a raw buffer, and where to write its records.
#[derive(Debug)]
pub struct RawBuffer {
    pub architecture: Architecture,
    pub method: Method,
    /// A CSV file with the columns `id`, `base` and `size`.
    pub code_objects: Option<PathBuf>,
    /// A CSV file to write, with a row for each sample.
    pub records: Option<PathBuf>,
}

impl RawBuffer {
    /// Refuses to write the records over one of `inputs`, or over the code objects.
    pub(super) fn protect<'a>(&'a self, inputs: impl Iterator<Item = &'a Path>) -> Result<()> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let mut inputs = inputs.chain(self.code_objects.as_deref());
        match &self.records {
            Some(path) if path.is_file() && inputs.any(|it| identity(it) == identity(path)) => {
                Err(Error::in_file(path, "--records would overwrite an input; choose another name"))
            }
            _ => Ok(()),
        }
    }

    /// After an error, the samples before it stay counted and written.
    pub(super) fn count(
        &self,
        path: &Path,
        kernels: &KernelTrace,
        counter: &mut Counter,
    ) -> Result<()> {
        match self.method {
            Method::HostTrap => self.count_as::<HostTrapRecord>(path, kernels, counter),
            Method::Stochastic => self.count_as::<StochasticRecord>(path, kernels, counter),
        }
    }

    fn count_as<R: Record>(
        &self,
        path: &Path,
        kernels: &KernelTrace,
        counter: &mut Counter,
    ) -> Result<()> {
        let parser = self.parser(counter)?;
        let (input, length) = open_measured(path).map_err(|error| Error::in_file(path, error))?;
        let create = |path: &Path| {
            let writer = File::create(path).and_then(RecordWriter::new);
            writer.map_err(|error| cannot_write(path, error))
        };
        let mut writer = self.records.as_deref().map(create).transpose()?;
        let mut sink = Batches {
            pending: Vec::new(),
            failure: None,
            consume: |records: &[R]| {
                counter.add_records(self.architecture, records, kernels);
                writer.as_mut().map_or(Ok(()), |writer| writer.write(records))
            },
        };
        let parsed = parser.parse_stream(self.architecture, input, length, &mut sink);
        sink.flush();
        if let (Some(error), Some(records)) = (sink.failure, &self.records) {
            let is_unread = error.kind() == io::ErrorKind::BrokenPipe;
            return if is_unread { Ok(()) } else { Err(cannot_write(records, error)) };
        }
        let summary = parsed.map_err(|error| {
            let advice = match (error.offset, &error.fault) {
                (0, Fault::BadTag(_)) => {
                    "; for a CSV file of rocprofv3, leave out --arch and --method"
                }
                _ => "",
            };
            Error::in_file(path, format_args!("{error}{advice}"))
        })?;
        if let packets @ 1.. = summary.oversized_queues {
            counter.warn(format!(
                "{packets} dispatch packets are of queues with 2^25 slots or more; their samples \
                 may be credited to the wrong dispatch"
            ));
        }
        Ok(())
    }

    /// A parser that knows the code objects.
    fn parser(&self, counter: &mut Counter) -> Result<Parser> {
        let parser = Parser::new();
        let Some(path) = &self.code_objects else { return Ok(parser) };
        let mut file = CsvFile::open(path, "base")?;
        let (id, base, size) = (file.require("id")?, file.require("base")?, file.require("size")?);
        while let Some(row) = file.next_row()? {
            let cell = |column| decimal_or_hexadecimal(row, column);
            let object = CodeObject { id: cell(id)?, base: cell(base)?, size: cell(size)? };
            if !parser.code_objects().insert(object) {
                let problem = "is empty or overlaps an earlier one; ignored";
                counter.warn(row.error(format_args!("code object {} {problem}", object.id)));
            }
        }
        Ok(parser)
    }
}

fn cannot_write(path: &Path, error: io::Error) -> Error {
    Error::new(format_args!("cannot write {}: {error}", path.display()))
}

fn decimal_or_hexadecimal(row: Row<'_>, column: usize) -> Result<u64> {
    match row.text(column).to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16)
            .map_err(|_| row.cell_error(column, "which is not a 64-bit hexadecimal number")),
        None => row.integer(column),
    }
}

/// A batch is checked against the input's length before any of it is decoded, so a pipe is first
/// copied to a temporary file.
fn open_measured(path: &Path) -> io::Result<(File, u64)> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() {
        return Ok((file, metadata.len()));
    }
    let mut copy = tempfile::tempfile()?;
    let length = io::copy(&mut file, &mut copy)?;
    copy.rewind()?;
    Ok((copy, length))
}

/// Reuses one buffer for the parser's records, and calls `consume` whenever it is full.
struct Batches<R, F> {
    pending: Vec<R>,
    consume: F,
    failure: Option<io::Error>,
}

impl<R: Record, F: FnMut(&[R]) -> io::Result<()>> Batches<R, F> {
    const RECORDS: usize = 2048;

    fn flush(&mut self) {
        if self.failure.is_none() {
            self.failure = (self.consume)(&self.pending).err();
        }
        self.pending.clear();
    }
}

impl<R: Record, F: FnMut(&[R]) -> io::Result<()>> Sink<R> for Batches<R, F> {
    fn room(&mut self, wanted: usize) -> &mut [R] {
        if self.pending.len() >= Self::RECORDS {
            self.flush();
        }
        // The parser stops when it is given no memory for its records.
        self.pending.room(if self.failure.is_some() { 0 } else { wanted.min(Self::RECORDS) })
    }
}
