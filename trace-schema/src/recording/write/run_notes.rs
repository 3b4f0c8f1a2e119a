//! The notes on the run as a whole: its origin, warnings, losses and incidents.

use crate::{
    Incident, Origin,
    recording::{block::Header, kept::Kept, note::Note},
};
use foldhash::HashSet;
use std::collections::BTreeMap;

/// A recording that drops its past has room for this many warnings, losses and the like.
const MAX_NOTES: usize = 1000;

#[derive(Default)]
pub(super) struct RunNotes {
    is_bounded: bool,
    /// All but the incidents, and how many of them are written.
    notes: Vec<Note>,
    written_notes: usize,
    sentences: HashSet<String>,
    pub incidents: BTreeMap<Incident, u64>,
    written_incidents: BTreeMap<Incident, u64>,
}

impl RunNotes {
    pub(super) fn new(origin: Origin, is_bounded: bool) -> Self {
        Self { notes: vec![Note::Origin(Box::new(origin))], is_bounded, ..Self::default() }
    }

    pub(super) fn losses(&self) -> Vec<String> {
        let loss = |note: &Note| if let Note::Loss(it) = note { Some(it.clone()) } else { None };
        self.notes.iter().filter_map(loss).collect()
    }

    pub(super) fn count(&mut self, incident: Incident, count: u64) {
        let total = self.incidents.entry(incident).or_default();
        *total = total.saturating_add(count);
    }

    pub(super) fn add(&mut self, note: Note) {
        if !self.is_full() {
            return self.notes.push(note);
        }
        let (sentence, note): (_, fn(_) -> _) = match note {
            Note::Warning(_) | Note::Throttled(_) => {
                ("there was more to remark on than is listed", Note::Warning)
            }
            _ => ("more is missing than is listed", Note::Loss),
        };
        if self.sentences.insert(sentence.into()) {
            self.notes.push(note(sentence.into()));
        }
    }

    fn is_full(&self) -> bool {
        self.is_bounded && self.notes.len() >= MAX_NOTES
    }

    pub(super) fn add_once(&mut self, sentence: String, note: fn(String) -> Note) {
        if !self.sentences.contains(&sentence) {
            self.sentences.extend((!self.is_full()).then(|| sentence.clone()));
            self.add(note(sentence));
        }
    }

    /// Appends the run's new notes, if there are any, as a segment of one block.
    pub(super) fn append_block(&mut self, sequence: &mut u32, out: &mut Vec<u8>) {
        let mut notes = Vec::new();
        for (&incident, &count) in &self.incidents {
            if self.written_incidents.insert(incident, count) != Some(count) {
                Note::Incident(incident, count).append(&mut notes);
            }
        }
        self.notes[self.written_notes..].iter().for_each(|note| note.append(&mut notes));
        self.written_notes = self.notes.len();
        if !notes.is_empty() {
            Header::of_run(*sequence).append_block(out, &notes, &[]);
            *sequence += 1;
        }
    }

    /// A segment with all of the run's notes so far, for a file that holds only a window.
    pub(super) fn restate(
        &self,
        sequence: u32,
        kept: Kept,
        more: impl IntoIterator<Item = Note>,
    ) -> Vec<u8> {
        let (mut notes, mut block) = (Vec::new(), Vec::new());
        let (origin, others) = self.notes.split_at(1);
        origin
            .iter()
            .chain([&Note::Kept(Box::new(kept))])
            .chain(others)
            .for_each(|it| it.append(&mut notes));
        let incidents = self.incidents.iter().map(|(&it, &count)| Note::Incident(it, count));
        incidents.chain(more).for_each(|note| note.append(&mut notes));
        Header::of_run(sequence).append_block(&mut block, &notes, &[]);
        block
    }

    pub(super) fn into_all(self) -> impl Iterator<Item = Note> {
        let incidents = self.incidents.into_iter().map(|(it, count)| Note::Incident(it, count));
        self.notes.into_iter().chain(incidents)
    }
}
