//! Opens a recording, whole, cut off or damaged, and replays it.

mod catalog;
mod decode;
mod definitions;
mod facts;
mod open_slices;
mod scan;
mod selection;
mod values;
mod window;

pub(super) use open_slices::OpenSlices;
pub use selection::Selection;
pub(super) use values::{take_extent, take_float, take_frame, take_operation, take_sample};

use super::{
    RecordingError,
    block::{self, BlockFile, Header},
    error::Fault,
    kept::Kept,
    note::Note,
    version_1,
};
use crate::{Nanos, Origin, Reason, Run, Sink, Snapshot};
use catalog::{Catalog, Piece};
use decode::Decoder;
use scan::Scan;
use selection::Selected;
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    path::{Path, PathBuf},
    slice,
};
use window::Window;

#[derive(Debug)]
enum Events {
    Segments(Catalog),
    Version1(version_1::Events),
}

/// What can be read of a recording on disk. It keeps no file open but those of unjoined parts.
#[derive(Debug)]
pub struct Recording {
    path: PathBuf,
    run: Run,
    events: Events,
    shift: i64,
    selection: Option<Selection>,
    window: Option<Window>,
    parts: Option<BlockFile>,
    /// The hash of all its blocks, or `None` if only some were read.
    hasher: Option<DefaultHasher>,
}

impl Recording {
    /// Checks the whole file and reads the facts of its run. What is missing or damaged is left
    /// out, and is in the run's statement of trust.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, RecordingError> {
        Self::open_with(path.as_ref(), Scan::whole)
    }

    /// Like [`open`](Self::open), but goes by the index, if there is one, and neither checks nor
    /// replays the segments that hold nothing from `window`. The facts are those of the whole run.
    pub fn open_window(
        path: impl AsRef<Path>,
        window: Range<Nanos>,
    ) -> Result<Self, RecordingError> {
        Self::open_with(path.as_ref(), |file| match Scan::window(file, &window)? {
            Some(scan) => Ok(scan),
            None => Scan::whole(file),
        })
    }

    fn open_with(
        path: &Path,
        scan: impl FnOnce(&mut BlockFile) -> std::io::Result<Scan>,
    ) -> Result<Self, RecordingError> {
        let mut file = BlockFile::open(path)?;
        let mut hasher = None;
        let (run, events, kept) = if file.version == version_1::VERSION {
            let (run, events) = version_1::open(&mut file, path)?;
            (run, Events::Version1(events), None)
        } else {
            let scan = scan(&mut file).map_err(RecordingError::unreadable(path))?;
            if scan.is_empty() {
                return Err(Fault::Damaged.in_block(path, block::FILE_HEADER_LEN));
            }
            hasher = (!scan.is_window).then(|| scan.hasher.clone());
            let (run, catalog, kept) = Catalog::of(scan);
            (run, Events::Segments(catalog), kept)
        };
        let from_parts =
            |it: Kept| Kept { start: it.start.max(file.parts_start.unwrap_or(0)), ..it };
        let kept = kept.map(from_parts);
        let (path, parts) = (path.into(), file.into_held());
        let mut recording =
            Self { path, run, events, shift: 0, selection: None, window: None, parts, hasher };
        kept.map_or(Ok(()), |kept| recording.limit_to(kept))?;
        Ok(recording)
    }

    fn limit_to(&mut self, kept: Kept) -> Result<(), RecordingError> {
        self.window = None;
        let Some(mut window) = Window::apply(kept, &mut self.run) else { return Ok(()) };
        let mut survey = window.survey();
        self.replay(&mut survey)?;
        (self.run.totals, self.run.trust.events_recorded) = (survey.totals, survey.events);
        self.window = Some(window);
        Ok(())
    }

    /// Makes the windows of a job's ranks begin together, or a rank would seem to be late for the
    /// calls that it has dropped. It changes nothing if that would cost a rank half of its window,
    /// or what a snapshot was taken for. Call it before any shift or selection.
    pub fn align_windows(recordings: &mut [Self]) -> Result<(), RecordingError> {
        let starts = recordings.iter().map(|it| it.run.origin.start_realtime);
        let latest = starts.max().unwrap_or(0);
        let start_of =
            |run: &Run| run.origin.start.saturating_add(latest - run.origin.start_realtime);
        let can_spare = |Self { run, window, .. }: &Self| {
            let slow = match run.snapshot.as_ref().filter(|it| it.rank.is_none()) {
                Some(Snapshot { reason: Reason::Slow(slow), .. }) => slow.time.start,
                _ => Nanos::MAX,
            };
            window.is_some()
                && run.window_offset > 0
                && start_of(run) <= run.origin.start.midpoint(run.end).min(slow)
        };
        if recordings.iter().all(can_spare) {
            for it in recordings.iter_mut().filter(|it| it.run.origin.start_realtime < latest) {
                let kept = it.window.as_ref().map(|old| old.later(start_of(&it.run), &mut it.run));
                kept.map_or(Ok(()), |kept| it.limit_to(kept))?;
            }
        }
        Ok(())
    }

    /// Reads only how the run began, which is quick however long the recording is.
    pub fn origin(path: impl AsRef<Path>) -> Result<Origin, RecordingError> {
        Ok(Self::origin_and_snapshot(path.as_ref())?.0)
    }

    pub(crate) fn origin_and_snapshot(
        path: &Path,
    ) -> Result<(Origin, Option<Snapshot>), RecordingError> {
        let mut file = BlockFile::open(path)?;
        if file.version == version_1::VERSION {
            return Ok((version_1::origin(&mut file, path)?, None));
        }
        let start = file.parts_start.unwrap_or(0);
        let first = file.block(block::FILE_HEADER_LEN).map_err(RecordingError::unreadable(path))?;
        let notes = first.and_then(|block| Header::split(block.payload)).map(|parts| parts.1);
        let mut notes = Note::parse_all(notes.unwrap_or_default());
        let Some(Some(Note::Origin(mut origin))) = notes.next() else {
            let Run { origin, snapshot, .. } = Self::open_window(path, 0..0)?.run;
            return Ok((origin, snapshot));
        };
        let kept = match notes.next() {
            Some(Some(Note::Kept(kept))) => *kept,
            _ => Kept { start, ..Kept::default() },
        };
        kept.move_start(&mut origin);
        Ok((*origin, kept.snapshot))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The facts that are known before a replay.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// For changes to what outputs say of the run. Its tables must keep their lengths.
    pub fn run_mut(&mut self) -> &mut Run {
        &mut self.run
    }

    /// A hash of its content and of the part that is replayed. It does not depend on the file's name
    /// or time. There is none for a run that is still going, a selection, or version 1.
    pub fn fingerprint(&self) -> Option<u64> {
        let is_settled = self.selection.is_none() && !self.run.trust.in_progress;
        let mut hasher = self.hasher.clone().filter(|_| is_settled)?;
        (self.shift, self.window.as_ref().map(|window| window.start)).hash(&mut hasher);
        Some(hasher.finish())
    }

    /// How many bytes a replay reads.
    pub fn byte_len(&self) -> u64 {
        match &self.events {
            Events::Segments(catalog) => catalog.byte_len(),
            Events::Version1(events) => events.byte_len(),
        }
    }

    /// Moves every time in the run and in later replays, to put it on another host's clock.
    pub fn shift(&mut self, nanoseconds: i64) {
        self.shift += nanoseconds;
        self.run.shift(nanoseconds);
    }

    /// Limits later replays. The processes that are left out lose their ranks, and the threads that
    /// are left out end as they begin, so that nothing is expected of either.
    pub fn select(&mut self, selection: Selection) {
        let processes = self.run.processes.iter_mut().zip(&selection.processes);
        processes.filter(|(_, is_kept)| !**is_kept).for_each(|(process, _)| process.rank = None);
        for (index, thread) in self.run.threads.iter_mut().enumerate() {
            let is_kept = selection.threads.as_ref().is_none_or(|threads| threads[index]);
            if !(is_kept && selection.processes[thread.process.index()]) {
                (thread.end, thread.overhead) = (Some(thread.start), 0);
            }
        }
        self.selection = Some(selection);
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
        self.replay_around(slice::from_ref(&(0..Nanos::MAX)), sink, progress)
    }

    /// Like [`replay_with_progress`](Self::replay_with_progress), but may pass over the segments
    /// whose events are all before or all after each of `windows`.
    pub fn replay_around(
        &self,
        windows: &[Range<Nanos>],
        sink: &mut (impl Sink + ?Sized),
        progress: &mut dyn FnMut(u64),
    ) -> Result<(), RecordingError> {
        let run = &self.run;
        let replay = |sink: &mut dyn Sink, progress| self.replay_all(windows, sink, progress);
        match (&self.selection, &self.window) {
            (None, None) => self.replay_all(windows, sink, progress),
            (None, Some(window)) => replay(&mut window.clip(self.shift, sink), progress),
            (Some(selection), None) => replay(&mut Selected { selection, run, sink }, progress),
            (Some(selection), Some(window)) => {
                let selected = &mut Selected { selection, run, sink };
                replay(&mut window.clip(self.shift, selected), progress)
            }
        }
    }

    fn replay_all(
        &self,
        windows: &[Range<Nanos>],
        sink: &mut (impl Sink + ?Sized),
        progress: &mut dyn FnMut(u64),
    ) -> Result<(), RecordingError> {
        let file = &mut self.parts.clone().map_or_else(|| BlockFile::open(&self.path), Ok)?;
        match &self.events {
            Events::Segments(catalog) => {
                self.replay_segments(catalog, windows, file, sink, progress)
            }
            Events::Version1(events) => {
                events.replay(file, &self.path, (&self.run, self.shift), sink, progress)
            }
        }
    }

    fn replay_segments(
        &self,
        catalog: &Catalog,
        windows: &[Range<Nanos>],
        file: &mut BlockFile,
        sink: &mut (impl Sink + ?Sized),
        progress: &mut dyn FnMut(u64),
    ) -> Result<(), RecordingError> {
        let mut decoder = Decoder::new(&self.run, catalog, self.shift);
        for stream in &catalog.streams {
            decoder.start_stream(stream);
            for piece in &stream.pieces {
                let &Piece::Segment { first_slice, ref blocks, earliest, latest } = piece else {
                    decoder.pass_over(piece);
                    continue;
                };
                let [from, to] = [earliest, latest].map(|it| it.saturating_add_signed(self.shift));
                if from <= to && windows.iter().all(|it| to < it.start || it.end < from) {
                    decoder.pass_over(&Piece::Skipped(earliest));
                    continue;
                }
                decoder.start_segment(first_slice);
                for place in blocks {
                    let block = file.block(place.start);
                    let block = block.map_err(RecordingError::unreadable(&self.path))?;
                    let parts = block.and_then(|block| Header::split(block.payload));
                    let decoded = parts.map_or(Err(Fault::Damaged), |it| decoder.block(it.2, sink));
                    decoded.map_err(|fault| fault.in_block(&self.path, place.start))?;
                    progress(place.end - place.start);
                }
            }
            decoder.end_stream(sink).map_err(RecordingError::Output)?;
        }
        Ok(())
    }
}
