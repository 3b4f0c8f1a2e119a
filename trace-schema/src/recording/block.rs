//! Framing: a file header, then blocks that are each whole and checked, or passed over.

use super::{
    RecordingError,
    entry::{self, LATEST_TIME},
    kept::{STATE_FILE, parts_folder},
};
use crate::{Nanos, Roles, Totals, varint};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

pub(super) const MAGIC: [u8; 8] = *b"\x89ROCSYS\n";
pub(super) const VERSION: u32 = 2;
pub(super) const FILE_HEADER_LEN: u64 = 12;

/// A part of a segment: a [`Header`], notes and entries.
pub(super) const SEGMENT_PART: u8 = b'S';
/// Notes that repeat the facts of the run and list its segments.
pub(super) const INDEX: u8 = b'I';
/// The last block, which holds the offset and the length of the index before it.
pub(super) const TRAILER: u8 = b'T';
const TRAILER_LEN: u64 = FRAME_LEN as u64 + 16;

/// Starts every block, so that a reader can find the next one after damage.
const MARKER: [u8; 4] = *b"\x89blk";
const FRAME_LEN: usize = 17;
/// A slow program has many blocks of a few hundred bytes. Reading ahead starts at the first of these
/// sizes, and grows to the second for as long as each read follows the last.
const READ_AHEAD: [u64; 2] = [1 << 10, 1 << 16];
/// The stream of the notes that belong to no process.
pub(super) const RUN_STREAM: u32 = 0;

pub(super) fn file_header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// Appends a block made of `parts` to `out`.
pub(super) fn append(out: &mut Vec<u8>, kind: u8, parts: &[&[u8]]) {
    let mut checksum = crc32fast::Hasher::new();
    parts.iter().for_each(|part| checksum.update(part));
    let len: usize = parts.iter().map(|part| part.len()).sum();
    let start = out.len();
    out.reserve(FRAME_LEN + len);
    out.extend(MARKER.into_iter().chain([kind]));
    out.extend([len as u32, checksum.finalize()].into_iter().flat_map(u32::to_le_bytes));
    out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// An open recording of any version. The files of its parts, if it has any, read as if they followed.
#[derive(Clone, Debug)]
pub(super) struct BlockFile {
    /// Each with the place that it has in the whole.
    files: Vec<(Range<u64>, Arc<File>)>,
    /// When the oldest of those parts begins.
    pub parts_start: Option<Nanos>,
    pub version: u32,
    /// As it was opened. A recording can still be growing.
    pub len: u64,
    buffer: Vec<u8>,
    /// The part of the file that the buffer holds, and how much of that was read ahead.
    buffered: Range<u64>,
    ahead: u64,
}

pub(super) struct Block<'a> {
    pub kind: u8,
    /// Where it lies in the file.
    pub place: Range<u64>,
    pub payload: &'a [u8],
    pub checksum: u32,
}

impl BlockFile {
    pub(super) fn open(path: &Path) -> Result<Self, RecordingError> {
        let file = File::open(path).map_err(RecordingError::unreadable(path))?;
        let len = file.metadata().map_err(RecordingError::unreadable(path))?.len();
        let mut header = [0; FILE_HEADER_LEN as usize];
        if len >= FILE_HEADER_LEN {
            file.read_exact_at(&mut header, 0).map_err(RecordingError::unreadable(path))?;
        }
        let version = header.strip_prefix(&MAGIC).and_then(|rest| rest.try_into().ok());
        let version = version.map_or(0, u32::from_le_bytes);
        let files = vec![(0..len, Arc::new(file))];
        let (parts_start, buffer, buffered, ahead) = Default::default();
        let mut file = Self { files, parts_start, version, len, buffer, buffered, ahead };
        file.add_parts(path).map_err(RecordingError::unreadable(&parts_folder(path)))?;
        // A finished recording is also known by its end, in case its first bytes are damaged.
        if version == 0 && file.trailer().map_err(RecordingError::unreadable(path))?.is_some() {
            file.version = VERSION;
        }
        match file.version {
            1..=VERSION => Ok(file),
            0 => Err(RecordingError::NotARecording { path: path.into() }),
            version => Err(RecordingError::TooNew { path: path.into(), version }),
        }
    }

    fn add_parts(&mut self, recording: &Path) -> io::Result<()> {
        let folder = parts_folder(recording);
        if !folder.is_dir() {
            return Ok(());
        }
        let names = fs::read_dir(&folder)?.flatten().map(|entry| entry.file_name());
        let mut starts = Vec::from_iter(names.filter_map(|it| it.to_str()?.parse::<Nanos>().ok()));
        starts.sort_unstable();
        // The oldest can be dropped meanwhile, so the newest is opened first.
        for start in [None].into_iter().chain(starts.into_iter().rev().map(Some)) {
            let name = start.map_or(STATE_FILE.into(), |start| start.to_string());
            let file = match File::open(folder.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file?,
            };
            let place = self.len..self.len + file.metadata()?.len();
            (self.len, self.parts_start) = (place.end, start);
            self.files.push((place, Arc::new(file)));
        }
        Ok(())
    }

    /// Parts must stay open from the scan to the last replay, since a run that goes on drops them.
    pub(super) fn into_held(self) -> Option<Self> {
        (self.files.len() > 1).then(|| Self { buffer: Vec::new(), buffered: 0..0, ..self })
    }

    /// The last block of a finished recording.
    pub(super) fn trailer(&mut self) -> io::Result<Option<Block<'_>>> {
        let last = self.block(self.len.saturating_sub(TRAILER_LEN))?;
        Ok(last.filter(|block| block.kind == TRAILER))
    }

    /// Reads `len` bytes; `None` if the file ends before them.
    pub(super) fn bytes(&mut self, offset: u64, len: usize) -> io::Result<Option<&[u8]>> {
        if self.len.saturating_sub(offset) < len as u64 {
            return Ok(None);
        }
        let end = offset + len as u64;
        if offset < self.buffered.start || self.buffered.end < end {
            let [least, most] = READ_AHEAD;
            let follows = (self.buffered.start..=self.buffered.end).contains(&offset);
            self.ahead = if follows { (4 * self.ahead).clamp(least, most) } else { least };
            // The payload of a large block would be read ahead only to be read again.
            self.fill_buffer(
                offset
                    ..self
                        .len
                        .min(end + if (len as u64) < most { self.ahead } else { FRAME_LEN as u64 }),
            )?;
        }
        Ok(Some(&self.buffer[(offset - self.buffered.start) as usize..][..len]))
    }

    fn fill_buffer(&mut self, part: Range<u64>) -> io::Result<()> {
        self.buffered = 0..0;
        self.buffer.resize(self.buffer.len().max((part.end - part.start) as usize), 0);
        for (place, file) in &self.files {
            let (from, to) = (part.start.max(place.start), part.end.min(place.end));
            if from < to {
                let buffer =
                    &mut self.buffer[(from - part.start) as usize..(to - part.start) as usize];
                file.read_exact_at(buffer, from - place.start)?;
            }
        }
        self.buffered = part;
        Ok(())
    }

    /// The block at `offset`, if a whole one starts there.
    pub(super) fn block(&mut self, offset: u64) -> io::Result<Option<Block<'_>>> {
        let Some(frame) = self.bytes(offset, FRAME_LEN)? else { return Ok(None) };
        let word = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| frame[at + byte]));
        let (kind, len, checksum) = (frame[4], word(5), word(9));
        if !frame.starts_with(&MARKER) || crc32fast::hash(&frame[..13]) != word(13) {
            return Ok(None);
        }
        let start = offset + FRAME_LEN as u64;
        let payload = self.bytes(start, len as usize)?;
        let payload = payload.filter(|payload| crc32fast::hash(payload) == checksum);
        let place = offset..start + u64::from(len);
        Ok(payload.map(|payload| Block { kind, place, payload, checksum }))
    }

    /// Visits the whole blocks that start in `part`, and passes over whatever lies between them.
    pub(super) fn scan(
        &mut self,
        part: Range<u64>,
        mut visit: impl FnMut(Block<'_>),
    ) -> io::Result<()> {
        let (mut offset, end) = (part.start, part.end.min(self.len));
        while offset < end {
            offset = match self.block(offset)? {
                Some(block) => {
                    let next = block.place.end;
                    visit(block);
                    next
                }
                None => self.search(offset + 1)?,
            };
        }
        Ok(())
    }

    /// Skips ahead from `offset`, no further than to the next marker.
    fn search(&mut self, offset: u64) -> io::Result<u64> {
        const STEP: u64 = 16 << 10;
        let len = self.len.saturating_sub(offset).min(STEP + MARKER.len() as u64);
        let bytes = self.bytes(offset, len as usize)?.unwrap_or_default();
        Ok(offset + memchr::memmem::find(bytes, &MARKER).map_or(STEP, |at| at as u64))
    }
}

/// The keys under which a block counts what it holds. An entry with a length counts under its code.
pub(super) mod count {
    pub(crate) const MARKERS: u8 = 0;
    pub(crate) const PROBES: u8 = 1;
    pub(crate) const CALLS: u8 = 2;
    pub(crate) const OTHER_SLICES: u8 = 3;
    pub(crate) const KERNELS: u8 = 4;
    pub(crate) const TRANSFERS: u8 = 5;
    /// What the program emitted.
    pub(crate) const EVENTS: u8 = 6;
    pub(crate) const WHOLE_REPLAYS: u8 = 7;
}

/// The key under which the slices of a type count.
pub(super) fn count_key(roles: Roles) -> u8 {
    if roles.is_added_by_tracer() {
        count::OTHER_SLICES
    } else if roles.contains(Roles::MARKER) {
        count::MARKERS
    } else if roles.contains(Roles::USER_CODE) {
        count::PROBES
    } else {
        count::CALLS
    }
}

/// What a block or a segment holds, so that a recording opens without decoding any event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Contents {
    /// The numbers of the slices that begin in it.
    pub slices: Range<u64>,
    /// How many slices are open at its end, root slices aside.
    pub open: u64,
    /// The earliest and the latest time in it. With no event, the earliest is the later one.
    pub earliest: Nanos,
    pub latest: Nanos,
    pub counts: BTreeMap<u8, u64>,
}

impl Default for Contents {
    fn default() -> Self {
        Self { slices: 0..0, open: 0, earliest: LATEST_TIME, latest: 0, counts: BTreeMap::new() }
    }
}

impl Contents {
    /// Bounds every count and slice number, so that no sum of them can overflow.
    pub(super) const MAX_COUNT: u64 = 1 << 56;

    /// Adds the block or segment that follows.
    pub(super) fn extend(&mut self, next: &Self) {
        self.slices.end = next.slices.end.min(Self::MAX_COUNT);
        self.open = next.open;
        self.earliest = self.earliest.min(next.earliest);
        self.latest = self.latest.max(next.latest.min(LATEST_TIME));
        for (&key, &count) in &next.counts {
            let total = self.counts.entry(key).or_default();
            *total = total.saturating_add(count).min(Self::MAX_COUNT);
        }
    }

    pub(super) fn count(&self, key: u8) -> u64 {
        self.counts.get(&key).copied().unwrap_or(0)
    }

    /// How many of its entries only a later release can read.
    pub(super) fn unknown_entries(&self) -> u64 {
        self.counts.range(entry::FIRST_UNKNOWN..entry::BEGIN).map(|(_, count)| count).sum()
    }

    pub(super) fn totals(&self) -> Totals {
        Totals {
            markers: self.count(count::MARKERS),
            probes: self.count(count::PROBES),
            calls: self.count(count::CALLS),
            other_slices: self.count(count::OTHER_SLICES),
            kernels: self.count(count::KERNELS),
            whole_replays: self.count(count::WHOLE_REPLAYS),
            transfers: self.count(count::TRANSFERS),
            samples: self.count(entry::SAMPLE),
            waits: self.count(entry::WAIT),
            readings: self.count(entry::READING),
        }
    }
}

/// What a part of a segment says about itself.
#[derive(Clone, Debug, Default)]
pub(super) struct Header {
    /// [`RUN_STREAM`], or one more than the id of a process.
    pub stream: u32,
    /// The segment's number within its stream, and the part's within its segment, both from 0.
    pub sequence: u32,
    pub part: u32,
    pub is_last_part: bool,
    pub contents: Contents,
}

impl Header {
    /// That of a segment of the run's stream, which is always one block.
    pub(super) fn of_run(sequence: u32) -> Self {
        Self { stream: RUN_STREAM, sequence, is_last_part: true, ..Self::default() }
    }

    /// Appends a whole block to `out`.
    pub(super) fn append_block(&self, out: &mut Vec<u8>, notes: &[u8], entries: &[u8]) {
        let Contents { slices, open, earliest, latest, counts } = &self.contents;
        let place = [self.stream, self.sequence, self.part, self.is_last_part.into()];
        let numbers = [slices.start, slices.end, *open, *earliest, *latest, counts.len() as u64];
        let counts = counts.iter().flat_map(|(&key, &count)| [key.into(), count]);
        let mut header = Vec::new();
        varint::put_all(&mut header, place.map(u64::from).into_iter().chain(numbers).chain(counts));
        let mut front = Vec::new();
        varint::put_bytes(&mut front, &header);
        varint::put_bytes(&mut front, notes);
        append(out, SEGMENT_PART, &[&front, entries]);
    }

    /// Splits a payload into its header, its notes and its entries.
    pub(super) fn split(mut payload: &[u8]) -> Option<(Self, &[u8], &[u8])> {
        use varint::{take, take_u32};
        let bytes = &mut varint::take_bytes(&mut payload)?;
        let (stream, sequence, part) = (take_u32(bytes)?, take_u32(bytes)?, take_u32(bytes)?);
        let (is_last_part, slices) = (take(bytes)? != 0, take(bytes)?..take(bytes)?);
        let (open, earliest, latest) = (take(bytes)?, take(bytes)?, take(bytes)?);
        let counts = (0..take(bytes)?).map(|_| Some((take(bytes)?.try_into().ok()?, take(bytes)?)));
        let contents =
            Contents { slices, open, earliest, latest, counts: counts.collect::<Option<_>>()? };
        let notes = varint::take_bytes(&mut payload)?;
        Some((Self { stream, sequence, part, is_last_part, contents }, notes, payload))
    }
}
