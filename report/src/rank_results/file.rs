//! The file of one result. The key, the head and the body each follow their length.
//!
//! ```text
//! key | head | body | count of sets of records | each set | CRC-32 of all before it
//! ```

use super::{encoding, folder_of};
use crate::walk::NameId;
use rocsys_trace_schema::{
    Recording,
    sorter::{Runs, Store},
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, Write},
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;

const CHECKSUM_LEN: u64 = 4;

/// What a result is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Subject {
    Summary,
    Pictures,
}

impl Subject {
    pub(super) const ALL: [Self; 2] = [Self::Summary, Self::Pictures];

    pub(super) fn path(self, recording: &Path) -> PathBuf {
        let path = folder_of(recording).join(recording.file_name().unwrap_or_default());
        path.with_extension(match self {
            Self::Summary => "summary",
            Self::Pictures => "pictures",
        })
    }
}

/// The place of a result, which may not exist.
pub(crate) struct ResultFile<'a> {
    recording: &'a Path,
    path: PathBuf,
    /// Says all that the result depends on.
    key: String,
}

/// A file that is whole and has the right key, read up to its body.
pub(crate) struct Body(BufReader<File>);

impl<'a> ResultFile<'a> {
    /// `None` for a recording that can have no result. `step` is the user's name for the steps.
    pub(crate) fn of(
        subject: Subject,
        recording: &'a Recording,
        position: usize,
        step: Option<&str>,
    ) -> Option<Self> {
        let (code, content) = (env!("ROCSYS_SOURCE_HASH"), recording.fingerprint()?);
        let key =
            format!("rocsys {code} {subject:?} of {content:016x} at {position}, step {step:?}");
        Some(Self { recording: recording.path(), path: subject.path(recording.path()), key })
    }

    /// Makes the file appear whole, unless it would take more than `limit` bytes. Those who may read the
    /// recording may read it. The head can hold no name and no records.
    pub(crate) fn write(
        &self,
        head: &impl Serialize,
        body: &impl Serialize,
        limit: u64,
    ) -> io::Result<()> {
        let folder = folder_of(self.recording);
        let ((head, _), (body, records)) = (encoding::encode(head)?, encoding::encode(body)?);
        if body.len() as u64 + records.iter().map(Runs::byte_len).sum::<u64>() > limit {
            return Ok(());
        }
        fs::create_dir_all(&folder)?;
        let file = NamedTempFile::new_in(folder)?;
        let mut out = BufWriter::new(file.as_file());
        for bytes in [self.key.as_bytes(), &head, &body] {
            out.write_all(&(bytes.len() as u64).to_le_bytes())?;
            out.write_all(bytes)?;
        }
        out.write_all(&(records.len() as u64).to_le_bytes())?;
        records.iter().try_for_each(|runs| runs.write_to(&mut out))?;
        let mut written = out.into_inner()?;
        let checksum = checksum(&mut BufReader::new(written), u64::MAX)?;
        written.write_all(&checksum.to_le_bytes())?;
        written.set_permissions(fs::metadata(self.recording)?.permissions())?;
        // Closing it first makes a network file system show the content to other hosts.
        Ok(file.into_temp_path().persist(&self.path)?)
    }

    /// `None` if there is no result that can be used, for whatever reason.
    pub(crate) fn open<Head: DeserializeOwned>(&self) -> Option<(Head, Body)> {
        let len = fs::metadata(&self.path).ok().filter(|it| it.is_file())?.len();
        let mut input = BufReader::with_capacity(1 << 16, File::open(&self.path).ok()?);
        if read_counted(&mut (&mut input).take(8 + self.key.len() as u64)).ok()?
            != self.key.as_bytes()
        {
            return None;
        }
        let after_key = input.stream_position().ok()?;
        let found = checksum(&mut input, len.checked_sub(CHECKSUM_LEN)?).ok()?;
        (read_array(&mut input).ok()? == found.to_le_bytes()).then_some(())?;
        input.seek(io::SeekFrom::Start(after_key)).ok()?;
        let head = encoding::decode(&read_counted(&mut input).ok()?, Vec::new(), Vec::new())?;
        Some((head, Body(input)))
    }
}

impl Body {
    /// `names` has the id in the job's table for each id in the result's. Its records go to `store`.
    pub(crate) fn read<T: DeserializeOwned>(
        mut self,
        names: Vec<NameId>,
        store: &Store,
    ) -> Option<T> {
        let bytes = read_counted(&mut self.0).ok()?;
        let count = u64::from_le_bytes(read_array(&mut self.0).ok()?);
        let records = (0..count).map(|_| Runs::read_from(&mut self.0, store).ok());
        encoding::decode(&bytes, names, records.collect::<Option<_>>()?)
    }
}

/// Of the first `len` bytes, after which it leaves `input`.
fn checksum(input: &mut (impl BufRead + Seek), len: u64) -> io::Result<u32> {
    input.rewind()?;
    let (mut input, mut hasher) = (input.take(len), crc32fast::Hasher::new());
    while let bytes @ [_, ..] = input.fill_buf()? {
        hasher.update(bytes);
        let len = bytes.len();
        input.consume(len);
    }
    Ok(hasher.finalize())
}

fn read_array<const LEN: usize>(input: &mut impl Read) -> io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn read_counted(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let (len, mut bytes) = (u64::from_le_bytes(read_array(input)?), Vec::new());
    let is_whole = input.take(len).read_to_end(&mut bytes)? as u64 == len;
    is_whole.then_some(bytes).ok_or_else(|| ErrorKind::UnexpectedEof.into())
}
