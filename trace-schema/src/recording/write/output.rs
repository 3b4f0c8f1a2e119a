//! Writes to the file on a thread of its own, so that a slow file system does not hold up the
//! collector, and through full rings the program.

use std::{
    io::{self, Write},
    mem,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Sender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

/// With this much unwritten, about 100 million events, the caller waits after all.
const MAX_BACKLOG: usize = 256 << 20;

/// Why a recording stops early.
#[derive(Debug, thiserror::Error)]
#[error("{error}; the last {events_lost} events are lost")]
pub struct WriteFailure {
    pub error: io::Error,
    pub events_lost: u64,
}

struct Chunk {
    bytes: Vec<u8>,
    events: u64,
}

struct Destination {
    out: Box<dyn Write + Send>,
    failure: Option<WriteFailure>,
}

struct Shared {
    destination: Mutex<Destination>,
    backlog: AtomicUsize,
}

impl Shared {
    fn write(&self, chunk: Chunk) {
        let mut destination = self.destination.lock().unwrap_or_else(PoisonError::into_inner);
        let Destination { out, failure } = &mut *destination;
        if let Some(failure) = failure {
            failure.events_lost += chunk.events;
        } else if let Err(error) = out.write_all(&chunk.bytes) {
            *failure = Some(WriteFailure { error, events_lost: chunk.events });
        }
        self.backlog.fetch_sub(chunk.bytes.len(), Relaxed);
    }
}

pub(super) struct Output {
    /// Whole blocks that wait for [`send`](Self::send), and how many events they hold.
    pub pending: Vec<u8>,
    pub pending_events: u64,
    sent_len: u64,
    shared: Arc<Shared>,
    writer: Option<(Sender<Chunk>, JoinHandle<()>)>,
}

impl Output {
    /// Writes `start` at once.
    pub(super) fn new(mut out: impl Write + Send + 'static, start: &[u8]) -> io::Result<Self> {
        out.write_all(start)?;
        let destination = Mutex::new(Destination { out: Box::new(out), failure: None });
        let shared = Arc::new(Shared { destination, backlog: AtomicUsize::new(0) });
        let sent_len = start.len() as u64;
        Ok(Self { pending: Vec::new(), pending_events: 0, sent_len, shared, writer: None })
    }

    /// Where in the file the next block will be.
    pub(super) fn offset(&self) -> u64 {
        self.sent_len + self.pending.len() as u64
    }

    pub(super) fn send(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        self.sent_len = self.offset();
        let (bytes, events) = (mem::take(&mut self.pending), mem::take(&mut self.pending_events));
        while self.shared.backlog.load(Relaxed) > MAX_BACKLOG {
            thread::sleep(Duration::from_millis(1));
        }
        self.shared.backlog.fetch_add(bytes.len(), Relaxed);
        if self.writer.is_none() {
            self.writer = self.start_writer().ok();
        }
        match &self.writer {
            Some((chunks, _)) => _ = chunks.send(Chunk { bytes, events }),
            // A limit on threads must not cost the recording.
            None => self.shared.write(Chunk { bytes, events }),
        }
    }

    fn start_writer(&self) -> io::Result<(Sender<Chunk>, JoinHandle<()>)> {
        let ((sender, chunks), shared) = (mpsc::channel(), Arc::clone(&self.shared));
        let write_all = move || chunks.into_iter().for_each(|chunk| shared.write(chunk));
        Ok((sender, thread::Builder::new().name("rocsys-write".into()).spawn(write_all)?))
    }

    fn wait_for_writer(&mut self) {
        if let Some((chunks, writer)) = self.writer.take() {
            drop(chunks);
            _ = writer.join();
        }
    }

    pub(super) fn finish(mut self) -> Result<(), WriteFailure> {
        self.send();
        self.wait_for_writer();
        let mut destination =
            self.shared.destination.lock().unwrap_or_else(PoisonError::into_inner);
        destination.failure.take().map_or(Ok(()), Err)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.wait_for_writer();
    }
}
