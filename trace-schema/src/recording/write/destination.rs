//! The files of a recording, as the thread that writes sees them.

use crate::{
    Nanos, Room,
    recording::{
        block::{self, Header},
        kept::{STATE_FILE, parts_folder},
        note::Note,
    },
    room::directory_of,
};
use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::mpsc,
    thread::{self, JoinHandle},
};

/// Why a recording stops early.
#[derive(Debug, thiserror::Error)]
#[error("{error}; the last {events_lost} events are lost")]
pub struct WriteFailure {
    pub error: io::Error,
    pub events_lost: u64,
}

pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub events: u64,
    /// How many segments of the run's stream come before it.
    pub run_segments: u32,
}

impl Chunk {
    pub(super) fn after(run_segments: u32) -> Self {
        Self { bytes: Vec::new(), events: 0, run_segments }
    }
}

/// Is told the length of a file that has been made, or why there is none.
pub(super) type WhenWritten = Box<dyn FnOnce(io::Result<u64>) + Send>;

/// A file to be made of some parts of the recording.
pub(super) struct Extract {
    pub path: PathBuf,
    /// A block of the run's notes, which goes before the parts and again after them.
    pub facts: Vec<u8>,
    /// The start of each part, and where in the recording it is.
    pub parts: Vec<(Nanos, Range<u64>)>,
}

pub(super) enum Task {
    Write(Chunk),
    /// Parts go by their starts. These three are only for a recording that drops its past.
    StartPart(Nanos),
    DropPart(Nanos),
    ReplaceState(Vec<u8>),
    Snapshot(Extract, WhenWritten),
    /// Puts the parts together in place of the recording.
    Join(Extract),
}

impl Task {
    /// The memory that it holds, for those of which many can wait.
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Write(Chunk { bytes, .. }) | Self::ReplaceState(bytes) => bytes.len(),
            _ => 0,
        }
    }
}

/// Where a recording is on disk.
pub(super) struct Place {
    pub path: PathBuf,
    pub room: Room,
    pub has_parts: bool,
    /// Is told why the recording stops, as it does.
    pub when_stopped: fn(&Path, &io::Error),
}

pub(super) struct Destination {
    /// It stays open while parts are written, since its lock shows that the run goes on.
    out: Box<dyn Write + Send>,
    part: Option<File>,
    place: Option<Place>,
    copies: Vec<JoinHandle<()>>,
    pub failure: Option<WriteFailure>,
    pub is_short_of_room: bool,
}

impl Destination {
    pub(super) fn new(out: Box<dyn Write + Send>, place: Option<Place>) -> Self {
        Self { out, part: None, place, copies: Vec::new(), failure: None, is_short_of_room: false }
    }

    pub(super) fn carry_out(&mut self, task: Task) {
        let Some(place) = &self.place else {
            return match task {
                Task::Write(chunk) => self.write(chunk),
                Task::Snapshot(_, done) => done(Err(io::ErrorKind::Unsupported.into())),
                _ => {}
            };
        };
        match task {
            Task::Write(chunk) if place.has_parts => self.write_to_part(&chunk.bytes),
            Task::Write(chunk) => self.write(chunk),
            Task::StartPart(start) => self.part = File::create(place.part(start)).ok(),
            Task::DropPart(start) => _ = fs::remove_file(place.part(start)),
            Task::ReplaceState(bytes) => {
                // A small state needs no room, since it only replaces the last.
                if bytes.len() < 32 << 10 || place.room.has(bytes.len() as u64) {
                    _ = place.replace_state(&bytes);
                }
            }
            Task::Snapshot(copy, done) => self.start_copy(copy, done),
            Task::Join(copy) => {
                // Without room for that, the folder stays, and is read in place of the one file.
                let sources = place.open_parts(&copy);
                let joined = sources.and_then(|it| write_copy(&copy, it, place.room.clone()));
                match joined {
                    Ok(_) => _ = fs::remove_dir_all(parts_folder(&place.path)),
                    Err(_) => _ = place.replace_state(&copy.facts),
                }
            }
        }
    }

    fn write(&mut self, chunk: Chunk) {
        if let Some(failure) = &mut self.failure {
            failure.events_lost += chunk.events;
            return;
        }
        let len = chunk.bytes.len() as u64;
        let room = self.place.as_mut().map_or(Ok(()), |place| place.room.take(len));
        let room = room.inspect_err(|error| {
            let (mut notes, mut bytes) = (Vec::new(), Vec::new());
            Note::Loss(format!("the recording stopped early, since {error}")).append(&mut notes);
            Header::of_run(chunk.run_segments).append_block(&mut bytes, &notes, &[]);
            _ = self.out.write_all(&bytes);
        });
        if let Err(error) = room.and_then(|()| self.out.write_all(&chunk.bytes)) {
            self.place.iter().for_each(|place| (place.when_stopped)(&place.path, &error));
            self.failure = Some(WriteFailure { error, events_lost: chunk.events });
        }
    }

    /// The next part may find room again. Readers count what is missing from those that are kept.
    fn write_to_part(&mut self, bytes: &[u8]) {
        /// With less room than this, parts are dropped early, so that the next ones have some.
        const MARGIN: u64 = 1 << 20;
        let Some(Place { room, .. }) = &mut self.place else { return };
        let len = bytes.len() as u64;
        self.part.take_if(|part| room.take(len).and_then(|()| part.write_all(bytes)).is_err());
        self.is_short_of_room = self.part.is_none() || !room.has(MARGIN + 2 * len);
    }

    /// The parts are opened at once, so that they can be dropped while they are being copied.
    fn start_copy(&mut self, copy: Extract, done: WhenWritten) {
        let Some(place) = &self.place else { return };
        let sources = match &self.failure {
            Some(it) => Err(io::Error::other(format!("the recording has stopped: {}", it.error))),
            None => place.open_parts(&copy),
        };
        let room = place.room.clone();
        let work = move || done(sources.and_then(|sources| write_copy(&copy, sources, room)));
        // The work is handed over only once there is a thread, which a limit can forbid.
        let (sender, receiver) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let builder = thread::Builder::new().name("rocsys-snapshot".into());
        self.copies.retain(|copy| !copy.is_finished());
        self.copies.extend(builder.spawn(move || receiver.into_iter().for_each(|it| it())));
        if let Err(mpsc::SendError(work)) = sender.send(Box::new(work)) {
            work();
        }
    }

    pub(super) fn wait_for_copies(&mut self) {
        self.copies.drain(..).for_each(|copy| _ = copy.join());
    }
}

impl Place {
    fn part(&self, start: Nanos) -> PathBuf {
        parts_folder(&self.path).join(start.to_string())
    }

    pub(super) fn replace_state(&self, bytes: &[u8]) -> io::Result<()> {
        let path = parts_folder(&self.path).join(STATE_FILE);
        let new = path.with_extension("new");
        fs::write(&new, bytes).inspect_err(|_| _ = fs::remove_file(&new))?;
        fs::rename(new, path)
    }

    fn open_parts(&self, copy: &Extract) -> io::Result<Vec<io::Take<File>>> {
        if self.has_parts {
            // A part that could not be made on a full disk shows as missing segments.
            let parts = copy.parts.iter().map(|(start, it)| (File::open(self.part(*start)), it));
            let is_absent = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
            let parts = parts.filter(|(file, _)| !file.as_ref().is_err_and(is_absent));
            return parts.map(|(file, place)| Ok(file?.take(place.end - place.start))).collect();
        }
        let start = copy.parts.first().map_or(0, |(_, place)| place.start);
        let end = copy.parts.last().map_or(0, |(_, place)| place.end);
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(start))?;
        Ok(vec![file.take(end - start)])
    }
}

/// The file gets its name only when all of it is on the disk.
fn write_copy(copy: &Extract, sources: Vec<io::Take<File>>, mut room: Room) -> io::Result<u64> {
    room.take(sources.iter().map(io::Take::limit).sum::<u64>() + 2 * copy.facts.len() as u64)?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".rocsys-").permissions(Permissions::from_mode(0o666));
    let mut hidden = builder.tempfile_in(directory_of(&copy.path))?;
    let file = hidden.as_file_mut();
    file.write_all(&[&block::file_header(), &copy.facts[..]].concat())?;
    for mut source in sources {
        io::copy(&mut source, file)?;
    }
    file.write_all(&copy.facts)?;
    file.sync_data()?;
    let len = file.stream_position()?;
    hidden.persist(&copy.path)?;
    Ok(len)
}
