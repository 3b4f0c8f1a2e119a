//! Opens a recording, whole or cut off, and replays it.

use super::{
    block::{self, Tally},
    decode::{Decoder, Fault},
    note::Note,
};
use crate::{Incident, Origin, Run, Sink};
use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

/// Why a recording could not be opened or replayed.
#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("cannot read {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{} is not a rocsys recording; those are named recording*.rocsys", path.display())]
    NotARecording { path: PathBuf },
    #[error("{} has format version {version}; it needs a newer rocsys", path.display())]
    TooNew { path: PathBuf, version: u32 },
    #[error("{} is damaged in the block at byte {offset}; copy it again", path.display())]
    Damaged { path: PathBuf, offset: u64 },
    /// The sink's own error.
    #[error(transparent)]
    Output(io::Error),
}

/// A recording on disk, up to its last whole block. It keeps no file open.
#[derive(Debug)]
pub struct Recording {
    path: PathBuf,
    run: Run,
    /// The slices that do not nest, in order.
    lanes: Vec<u64>,
    whole_len: u64,
    shift: i64,
}

impl Recording {
    /// Checks the file and reads the facts of its run.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, RecordingError> {
        let path = path.as_ref();
        let mut run = Run::default();
        run.trust.cut_short = true;
        let (mut lanes, mut tally) = (Vec::new(), Tally::default());
        let whole_len = each_block(path, u64::MAX, |kind, mut payload, _| {
            if kind == block::EVENTS {
                tally = Tally::decode(&mut payload).ok_or(Fault::Damaged)?;
            } else if kind == block::NOTES {
                let notes: Vec<Note> = serde_json::from_slice(payload).or(Err(Fault::Damaged))?;
                let mut notes = notes.into_iter();
                notes
                    .try_for_each(|note| note.apply(&mut run, &mut lanes))
                    .ok_or(Fault::Damaged)?;
            }
            Ok(())
        })?;
        if whole_len == block::FILE_HEADER_LEN {
            return Err(RecordingError::Damaged { path: path.into(), offset: whole_len });
        }
        lanes.sort_unstable();
        lanes.dedup();
        run.totals = tally.totals;
        run.end = tally.latest.max(run.origin.start);
        run.trust.events_recorded = tally.events;
        if tally.open > 0 {
            let unfinished = run.trust.incidents.entry(Incident::RangesUnfinished).or_default();
            *unfinished = unfinished.saturating_add(tally.open);
        }
        Ok(Self { path: path.into(), run, lanes, whole_len, shift: 0 })
    }

    /// Reads only how the run began, which is quick however long the recording is.
    pub fn origin(path: impl AsRef<Path>) -> Result<Origin, RecordingError> {
        let path = path.as_ref();
        let mut first = None;
        let stopped = each_block(path, u64::MAX, |_, payload, _| {
            first = serde_json::from_slice::<Vec<Note>>(payload).ok().and_then(|mut it| it.pop());
            Err(Fault::Damaged)
        });
        match first {
            Some(Note::Origin(origin)) => Ok(*origin),
            _ => Err(RecordingError::Damaged { path: path.into(), offset: stopped? }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The facts that are known before a replay.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// The same, for correcting. A replay needs its tables to keep their lengths.
    pub fn run_mut(&mut self) -> &mut Run {
        &mut self.run
    }

    /// How many bytes a replay reads.
    pub fn byte_len(&self) -> u64 {
        self.whole_len
    }

    /// Moves every time in the run and in later replays, to put it on another host's clock.
    pub fn shift(&mut self, nanoseconds: i64) {
        self.shift += nanoseconds;
        let Run { origin, end, processes, threads, unrecorded, .. } = &mut self.run;
        let processes = processes.iter_mut().map(|process| (&mut process.start, &mut process.end));
        let threads = threads.iter_mut().map(|thread| (&mut thread.start, &mut thread.end));
        let spans = processes.chain(threads).flat_map(|(start, end)| end.iter_mut().chain([start]));
        let unrecorded = unrecorded.iter_mut().flat_map(|span| [&mut span.begin, &mut span.end]);
        for time in spans.chain(unrecorded).chain([&mut origin.start, end]) {
            *time = time.saturating_add_signed(nanoseconds);
        }
    }

    /// Passes every event to `sink`, in memory that does not grow with their number.
    pub fn replay(&self, sink: &mut (impl Sink + ?Sized)) -> Result<(), RecordingError> {
        self.replay_with_progress(sink, &mut |_| {})
    }

    /// Like [`replay`](Self::replay), and tells `progress` the length of each block read.
    pub fn replay_with_progress(
        &self,
        sink: &mut (impl Sink + ?Sized),
        progress: &mut dyn FnMut(u64),
    ) -> Result<(), RecordingError> {
        let mut decoder = Decoder::new(&self.run, &self.lanes, self.shift);
        let read = each_block(&self.path, self.whole_len, |kind, mut payload, len| {
            progress(len);
            if kind == block::EVENTS {
                Tally::decode(&mut payload).ok_or(Fault::Damaged)?;
                decoder.block(payload, sink)?;
            }
            Ok(())
        })?;
        if read < self.whole_len {
            return Err(RecordingError::Damaged { path: self.path.clone(), offset: read });
        }
        decoder.end_unfinished(sink).map_err(RecordingError::Output)
    }
}

/// Visits the whole blocks before byte `limit`, and gives the offset after the last.
fn each_block(
    path: &Path,
    limit: u64,
    mut visit: impl FnMut(u8, &[u8], u64) -> Result<(), Fault>,
) -> Result<u64, RecordingError> {
    let unreadable = |error| RecordingError::Unreadable { path: path.into(), error };
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?).take(limit);
    let mut payload = Vec::new();
    file.by_ref().take(block::FILE_HEADER_LEN).read_to_end(&mut payload).map_err(unreadable)?;
    let version = payload.strip_prefix(&block::MAGIC).and_then(|rest| rest.try_into().ok());
    match version.map(u32::from_le_bytes) {
        Some(block::VERSION) => {}
        None | Some(0) => return Err(RecordingError::NotARecording { path: path.into() }),
        Some(version) => return Err(RecordingError::TooNew { path: path.into(), version }),
    }
    let mut offset = block::FILE_HEADER_LEN;
    while let Some((kind, len)) = block::read(&mut file, &mut payload).map_err(unreadable)? {
        visit(kind, &payload, len).map_err(|fault| match fault {
            Fault::Damaged => RecordingError::Damaged { path: path.into(), offset },
            Fault::Output(error) => RecordingError::Output(error),
        })?;
        offset += len;
    }
    Ok(offset)
}
