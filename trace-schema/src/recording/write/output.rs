//! Writes on a thread of its own, so that a slow file system does not hold up the collector, and
//! through full rings the program.

use super::{
    destination::{Chunk, Destination, Task, WriteFailure},
    lock,
    run_notes::RunNotes,
};
use std::{
    mem,
    ops::Range,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Sender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

/// With this much unwritten, about 100 million events, the caller waits after all.
const MAX_BACKLOG: usize = 256 << 20;

/// What the thread that writes has in common with those that record.
struct Disk {
    destination: Mutex<Destination>,
    backlog: AtomicUsize,
    is_short_of_room: AtomicBool,
    has_been_short_of_room: AtomicBool,
    /// Why the recording has stopped, if it has.
    failure: OnceLock<String>,
}

impl Disk {
    fn carry_out(&self, task: Task) {
        let (len, mut destination) = (task.len(), lock(&self.destination));
        destination.carry_out(task);
        self.is_short_of_room.store(destination.is_short_of_room, Relaxed);
        self.has_been_short_of_room.fetch_or(destination.is_short_of_room, Relaxed);
        if let Some(failure) = &destination.failure {
            self.failure.get_or_init(|| failure.error.to_string());
        }
        self.backlog.fetch_sub(len, Relaxed);
    }
}

/// The blocks on their way to the thread that writes.
struct Queue {
    /// Whole blocks that wait for [`Output::send`].
    pending: Chunk,
    /// The length of the recording, its events and the segments of the run's stream, `pending` included.
    len: u64,
    events: u64,
    run_segments: u32,
    disk: Arc<Disk>,
    writer: Option<(Sender<Task>, JoinHandle<()>)>,
}

impl Queue {
    fn append(&mut self, blocks: Vec<u8>, events: u64) -> Range<u64> {
        let start = self.len;
        self.len += blocks.len() as u64;
        self.events += events;
        self.pending.events += events;
        match self.pending.bytes.is_empty() {
            true => self.pending.bytes = blocks,
            false => self.pending.bytes.extend_from_slice(&blocks),
        }
        start..self.len
    }

    fn push(&mut self, task: Task) {
        while self.disk.backlog.load(Relaxed) > MAX_BACKLOG {
            thread::sleep(Duration::from_millis(1));
        }
        self.disk.backlog.fetch_add(task.len(), Relaxed);
        if self.writer.is_none() {
            self.writer = self.start_writer();
        }
        match &self.writer {
            Some((tasks, _)) => _ = tasks.send(task),
            // A limit on threads must not cost the recording.
            None => self.disk.carry_out(task),
        }
    }

    fn start_writer(&self) -> Option<(Sender<Task>, JoinHandle<()>)> {
        let ((sender, tasks), disk) = (mpsc::channel(), Arc::clone(&self.disk));
        let write_all = move || tasks.into_iter().for_each(|task| disk.carry_out(task));
        Some((sender, thread::Builder::new().name("rocsys-write".into()).spawn(write_all).ok()?))
    }

    fn wait(&mut self) {
        if let Some((tasks, writer)) = self.writer.take() {
            drop(tasks);
            _ = writer.join();
        }
        lock(&self.disk.destination).wait_for_copies();
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.wait();
    }
}

/// A clone appends to the same recording.
#[derive(Clone)]
pub(super) struct Output {
    queue: Arc<Mutex<Queue>>,
    disk: Arc<Disk>,
}

impl Output {
    /// `destination` has been given `len` bytes already, with this many segments of the run's stream.
    pub(super) fn new(destination: Destination, len: u64, run_segments: u32) -> Self {
        let (backlog, is_short_of_room, has_been_short_of_room, failure) = Default::default();
        let destination = Mutex::new(destination);
        let disk = Disk { destination, backlog, is_short_of_room, has_been_short_of_room, failure };
        let (disk, pending) = (Arc::new(disk), Chunk::after(run_segments));
        let queue =
            Queue { pending, len, events: 0, run_segments, disk: Arc::clone(&disk), writer: None };
        Self { queue: Arc::new(Mutex::new(queue)), disk }
    }

    /// Where in the file the next block will be.
    pub(super) fn offset(&self) -> u64 {
        lock(&self.queue).len
    }

    /// How many events are in the blocks so far.
    pub(super) fn events(&self) -> u64 {
        lock(&self.queue).events
    }

    /// How many segments the run's stream has so far.
    pub(super) fn run_segments(&self) -> u32 {
        lock(&self.queue).run_segments
    }

    /// The number of a segment of the run's stream that is stored elsewhere.
    pub(super) fn skip_run_segment(&self) -> u32 {
        let mut queue = lock(&self.queue);
        queue.run_segments += 1;
        queue.run_segments - 1
    }

    pub(super) fn has_been_short_of_room(&self) -> bool {
        self.disk.has_been_short_of_room.load(Relaxed)
    }

    pub(super) fn failure(&self) -> Option<&String> {
        self.disk.failure.get()
    }

    pub(super) fn is_short_of_room(&self) -> bool {
        self.disk.is_short_of_room.load(Relaxed)
    }

    /// Gives the place in the file of whole blocks, which wait for [`send`](Self::send).
    pub(super) fn append(&self, blocks: Vec<u8>, events: u64) -> Range<u64> {
        lock(&self.queue).append(blocks, events)
    }

    /// Appends the notes that are new.
    pub(super) fn append_notes(&self, notes: &mut RunNotes) {
        let (mut queue, mut block) = (lock(&self.queue), Vec::new());
        notes.append_block(&mut queue.run_segments, &mut block);
        queue.append(block, 0);
    }

    pub(super) fn send(&self) {
        let mut queue = lock(&self.queue);
        if !queue.pending.bytes.is_empty() {
            let next = Chunk::after(queue.run_segments);
            let chunk = mem::replace(&mut queue.pending, next);
            queue.push(Task::Write(chunk));
        }
    }

    /// Has `task` carried out after all that was sent.
    pub(super) fn queue(&self, task: Task) {
        lock(&self.queue).push(task);
    }

    /// Waits until all that was sent is written, snapshots included.
    pub(super) fn wait(&self) {
        lock(&self.queue).wait();
    }

    pub(super) fn finish(self) -> Result<(), WriteFailure> {
        self.send();
        self.wait();
        lock(&self.disk.destination).failure.take().map_or(Ok(()), Err)
    }
}
