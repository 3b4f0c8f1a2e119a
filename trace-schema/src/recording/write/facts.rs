//! What the writer knows of the run. It keeps this for new segments and for the index.

use super::{event_types::EventTypes, lock, run_notes::RunNotes, table::Table};
use crate::{
    Counter, CounterId, EventTypeId, Incident, Nanos, Origin, Process, ProcessId, Thread, ThreadId,
    recording::{
        block,
        note::{Note, SegmentSummary},
    },
};
use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard},
};

/// Blocks of the index are kept to about this length, since a reader holds one at a time.
const INDEX_BLOCK_LEN: usize = 1 << 20;

/// Something that entries refer to, and that their segment must therefore describe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Subject {
    Process(ProcessId),
    Thread(ThreadId),
    Counter(CounterId),
    EventType(EventTypeId),
}

#[derive(Default)]
pub(super) struct Subjects {
    pub processes: Table<Process>,
    pub threads: Table<Thread>,
    /// A counter stays in the stream of its first process, even if it is shown under another.
    pub counters: Table<(ProcessId, Counter)>,
}

/// A clone is a handle to the same facts, for another thread. No frequent event takes a lock.
#[derive(Clone)]
pub(super) struct Facts {
    pub run_start: Nanos,
    pub types: EventTypes,
    subjects: Arc<Mutex<Subjects>>,
    notes: Arc<Mutex<RunNotes>>,
}

impl Facts {
    /// The facts, and how a file with them starts.
    pub(super) fn starting(origin: Origin, is_bounded: bool) -> (Self, Vec<u8>) {
        let (run_start, mut bytes) = (origin.start, block::file_header());
        let mut notes = RunNotes::new(origin, is_bounded);
        notes.append_block(&mut 0, &mut bytes);
        let (types, notes) = (EventTypes::built_in(), Arc::new(Mutex::new(notes)));
        (Self { run_start, types, subjects: Arc::default(), notes }, bytes)
    }

    pub(super) fn subjects(&self) -> MutexGuard<'_, Subjects> {
        lock(&self.subjects)
    }

    pub(super) fn notes(&self) -> MutexGuard<'_, RunNotes> {
        lock(&self.notes)
    }

    pub(super) fn count(&self, incident: Incident, count: u64) {
        if count > 0 {
            self.notes().count(incident, count);
        }
    }

    pub(super) fn describe(&self, subject: Subject) -> Note {
        match subject {
            Subject::Process(id) => Note::Process(id, self.subjects().processes[id.0].clone()),
            Subject::Thread(id) => Note::Thread(id, self.subjects().threads[id.0].clone()),
            Subject::Counter(id) => Note::Counter(id, self.subjects().counters[id.0].1.clone()),
            Subject::EventType(id) => Note::EventType(id, self.types.get(id).clone()),
        }
    }

    pub(super) fn into_index(self, segments: Vec<SegmentSummary>) -> Vec<u8> {
        let Subjects { processes, threads, counters } = &*self.subjects();
        let notes = (mem::take(&mut *self.notes()).into_all())
            .chain(processes.iter().map(|(id, it)| Note::Process(ProcessId(id), it.clone())))
            .chain(threads.iter().map(|(id, it)| Note::Thread(ThreadId(id), it.clone())))
            .chain(counters.iter().map(|(id, it)| Note::Counter(CounterId(id), it.1.clone())))
            .chain(segments.into_iter().map(Note::Segment));
        let (mut notes, mut bytes, mut index) = (notes.peekable(), Vec::new(), Vec::new());
        while let Some(note) = notes.next() {
            note.append(&mut bytes);
            if bytes.len() >= INDEX_BLOCK_LEN || notes.peek().is_none() {
                block::append(&mut index, block::INDEX, &[&bytes]);
                bytes.clear();
            }
        }
        index
    }
}
