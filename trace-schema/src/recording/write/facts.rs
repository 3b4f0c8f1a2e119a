//! What the writer knows of the run. It keeps this for new segments and for the index.

use crate::{
    Counter, CounterId, EventType, EventTypeId, Exit, Incident, Origin, Process, ProcessId, Roles,
    Thread, ThreadId,
    recording::{
        block::{self, Header, RUN_STREAM},
        note::{Note, SegmentSummary},
    },
};
use foldhash::{HashMap, HashSet};
use std::collections::BTreeMap;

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

/// How the beginning of a slice counts.
#[derive(Clone, Copy)]
pub(super) struct Counting {
    pub key: u8,
    pub is_event: bool,
}

#[derive(Default)]
pub(super) struct Facts {
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub counters: Vec<Counter>,
    event_types: Vec<EventType>,
    event_type_ids: HashMap<EventType, EventTypeId>,
    countings: Vec<Counting>,
    /// The notes of the run's stream, incidents aside, and how many of them are written.
    notes: Vec<Note>,
    written_notes: usize,
    sentences: HashSet<String>,
    incidents: BTreeMap<Incident, u64>,
    written_incidents: BTreeMap<Incident, u64>,
    run_segments: u32,
}

impl Facts {
    pub(super) fn new(origin: Origin) -> Self {
        let mut facts = Self { notes: vec![Note::Origin(Box::new(origin))], ..Self::default() };
        EventType::built_in().into_iter().for_each(|event_type| _ = facts.declare(event_type));
        facts
    }

    pub(super) fn declare(&mut self, event_type: EventType) -> EventTypeId {
        *self.event_type_ids.entry(event_type).or_insert_with_key(|event_type| {
            let id = EventTypeId(self.event_types.len() as u32);
            self.countings.push(Counting {
                key: block::count_key(event_type.roles),
                is_event: !event_type.roles.is_added_by_tracer(),
            });
            self.event_types.push(event_type.clone());
            id
        })
    }

    #[inline(always)]
    pub(super) fn counting(&self, event_type: EventTypeId) -> Counting {
        self.countings[event_type.index()]
    }

    pub(super) fn roles(&self, event_type: EventTypeId) -> Roles {
        self.event_types[event_type.index()].roles
    }

    pub(super) fn describe(&self, subject: Subject) -> Note {
        match subject {
            Subject::Process(id) => Note::Process(id, self.processes[id.index()].clone()),
            Subject::Thread(id) => Note::Thread(id, self.threads[id.index()].clone()),
            Subject::Counter(id) => Note::Counter(id, self.counters[id.index()].clone()),
            Subject::EventType(id) => Note::EventType(id, self.event_types[id.index()].clone()),
        }
    }

    pub(super) fn count(&mut self, incident: Incident, count: u64) {
        if count > 0 {
            let total = self.incidents.entry(incident).or_default();
            *total = total.saturating_add(count);
        }
    }

    pub(super) fn note(&mut self, note: Note) {
        self.notes.push(note);
    }

    pub(super) fn note_once(&mut self, sentence: String, note: fn(String) -> Note) {
        if self.sentences.insert(sentence.clone()) {
            self.note(note(sentence));
        }
    }

    /// Appends the run's new notes, if there are any, as a segment of one block.
    pub(super) fn append_run_block(&mut self, out: &mut Vec<u8>) {
        let mut notes = Vec::new();
        for (&incident, &count) in &self.incidents {
            if self.written_incidents.insert(incident, count) != Some(count) {
                Note::Incident(incident, count).append(&mut notes);
            }
        }
        self.notes[self.written_notes..].iter().for_each(|note| note.append(&mut notes));
        self.written_notes = self.notes.len();
        if !notes.is_empty() {
            let (stream, sequence) = (RUN_STREAM, self.run_segments);
            let header = Header { stream, sequence, is_last_part: true, ..Header::default() };
            header.append_block(out, &notes, &[]);
            self.run_segments += 1;
        }
    }

    /// `segment_counts` has those of the processes' streams.
    pub(super) fn finish(&mut self, exit: Option<Exit>, segment_counts: impl Iterator<Item = u32>) {
        let segment_counts = [self.run_segments + 1].into_iter().chain(segment_counts).collect();
        self.note(Note::Finished { exit, segment_counts });
    }

    pub(super) fn append_index(self, segments: Vec<SegmentSummary>, out: &mut Vec<u8>) {
        let notes = (self.notes.into_iter())
            .chain(self.incidents.into_iter().map(|(it, count)| Note::Incident(it, count)))
            .chain((0..).zip(self.processes).map(|(id, it)| Note::Process(ProcessId(id), it)))
            .chain((0..).zip(self.threads).map(|(id, it)| Note::Thread(ThreadId(id), it)))
            .chain((0..).zip(self.counters).map(|(id, it)| Note::Counter(CounterId(id), it)))
            .chain(segments.into_iter().map(Note::Segment));
        let (mut notes, mut bytes) = (notes.peekable(), Vec::new());
        while let Some(note) = notes.next() {
            note.append(&mut bytes);
            if bytes.len() >= INDEX_BLOCK_LEN || notes.peek().is_none() {
                block::append(out, block::INDEX, &[&bytes]);
                bytes.clear();
            }
        }
    }
}
