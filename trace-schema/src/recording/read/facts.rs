//! Adds up the notes of a recording, whatever the order of its blocks.

use crate::{
    Counter, CounterId, EventType, Incident, Process, ProcessId, Run, Thread, ThreadId, Trust,
    Unrecorded,
    recording::{
        block::{Header, RUN_STREAM},
        kept::Kept,
        note::Note,
    },
};
use foldhash::{HashMap, HashSet};
use std::collections::BTreeMap;

/// A block's segment and part. Of two notes on one thing, that of the later block counts.
type Age = (u32, u32);
const AGE_OF_INDEX: Age = (u32::MAX, u32::MAX);

/// The facts of one kind of thing, by the ids that the recording uses.
struct Table<T>(BTreeMap<u32, (Age, T)>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Table<T> {
    fn put(&mut self, id: u32, age: Age, row: T) {
        if self.0.get(&id).is_none_or(|(known, _)| *known <= age) {
            self.0.insert(id, (age, row));
        }
    }

    /// Keeps the rows that `keep` accepts, and numbers them from 0.
    fn renumber(self, mut keep: impl FnMut(&mut T) -> bool) -> (Positions, Vec<T>) {
        let rows = self.0.into_iter().map(|(id, (_, row))| (id, row));
        let (ids, rows) =
            rows.filter_map(|(id, mut row)| keep(&mut row).then_some((id, row))).unzip();
        (Positions(ids), rows)
    }
}

/// Turns the ids of a recording into positions in a table of its [`Run`]. They differ only where
/// every note on a process, thread or counter was lost.
#[derive(Debug)]
pub(super) struct Positions(Vec<u32>);

impl Positions {
    #[inline]
    pub(super) fn of(&self, id: u32) -> Option<u32> {
        if self.0.get(id as usize) == Some(&id) {
            return Some(id);
        }
        self.0.binary_search(&id).ok().map(|position| position as u32)
    }
}

/// What the entries of a recording refer to.
#[derive(Debug)]
pub(super) struct References {
    pub processes: Positions,
    pub threads: Positions,
    pub counters: Positions,
    pub event_types: HashMap<u32, EventType>,
}

#[derive(Default)]
pub(super) struct Expected {
    /// The number of segments in each stream, if the recording is finished and keeps everything.
    pub segment_counts: Vec<u32>,
    pub kept: Option<Kept>,
}

/// The notes that concern the slices of one stream.
#[derive(Default)]
pub(super) struct StreamNotes {
    pub lanes: Vec<u64>,
    pub link_counts: Vec<(u64, u32)>,
    pub unrecorded: Vec<Unrecorded>,
}

#[derive(Default)]
pub(super) struct Facts {
    processes: Table<Process>,
    threads: Table<Thread>,
    counters: Table<Counter>,
    event_types: HashMap<u32, EventType>,
    pub streams: BTreeMap<u32, StreamNotes>,
    /// The notes of the run's stream, with `None` for an unknown one.
    run_notes: BTreeMap<Age, Vec<Option<Note>>>,
    unknown_notes: u64,
    seen_blocks: HashSet<(u32, Age)>,
    pub is_from_index: bool,
}

impl Facts {
    pub(super) fn add_notes(&mut self, header: &Header, notes: &[u8]) {
        let age = (header.sequence, header.part);
        if !notes.is_empty() && self.seen_blocks.insert((header.stream, age)) {
            Note::parse_all(notes).for_each(|note| self.add(header.stream, age, note));
        }
    }

    /// The index repeats all notes of the run's stream, and overrides the notes of other streams.
    pub(super) fn replace_by_index(&mut self, notes: impl Iterator<Item = Option<Note>>) {
        self.run_notes.clear();
        self.is_from_index = true;
        notes.for_each(|note| self.add(RUN_STREAM, AGE_OF_INDEX, note));
    }

    fn add(&mut self, stream: u32, age: Age, note: Option<Note>) {
        let of_stream = self.streams.entry(stream);
        match note {
            Some(Note::Process(id, process)) => self.processes.put(id.0, age, process),
            Some(Note::Thread(id, thread)) => self.threads.put(id.0, age, thread),
            Some(Note::Counter(id, counter)) => self.counters.put(id.0, age, counter),
            Some(Note::EventType(id, event_type)) => _ = self.event_types.insert(id.0, event_type),
            Some(Note::Lanes(slices)) => of_stream.or_default().lanes.extend(slices),
            Some(Note::LinkCounts(counts)) => of_stream.or_default().link_counts.extend(counts),
            Some(Note::Unrecorded(time)) => of_stream.or_default().unrecorded.push(time),
            note if stream == RUN_STREAM => self.run_notes.entry(age).or_default().push(note),
            _ => self.unknown_notes += 1,
        }
    }

    /// Gives the run as far as notes tell of it, and which segments it should have.
    pub(super) fn into_run(self) -> (Run, References, Expected) {
        let (mut run, mut expected) = (Run::default(), Expected::default());
        let (trust, mut unknown) = (&mut run.trust, self.unknown_notes);
        trust.cut_short = true;
        for note in self.run_notes.into_values().flatten() {
            match note {
                Some(Note::Origin(origin)) => {
                    (run.origin, *trust) = (*origin, Trust { cut_short: true, ..Trust::default() });
                }
                Some(Note::Kept(kept)) => expected.kept = Some(*kept),
                Some(Note::WholeRun(whole_run)) => run.whole_run = Some(whole_run),
                Some(Note::Incident(incident, count)) => {
                    _ = trust.incidents.insert(incident, count)
                }
                Some(Note::Warning(warning)) => trust.warnings.push(warning),
                Some(Note::Loss(loss)) => trust.losses.push(loss),
                Some(Note::Untraced(process)) => trust.untraced.push(process),
                Some(Note::StillRunning(survivor)) => trust.still_running.push(survivor),
                Some(Note::Throttled(site)) => trust.throttled.push(site),
                Some(Note::Finished { exit, segment_counts: counts }) => {
                    (run.exit, expected.segment_counts, trust.cut_short) = (exit, counts, false);
                }
                _ => unknown += 1,
            }
        }
        trust.add(Incident::UnknownEntries, unknown);
        let (processes, threads, counters);
        (processes, run.processes) = self.processes.renumber(|_| true);
        let renumber = |id: &mut ProcessId| processes.of(id.0).map(|it| id.0 = it).is_some();
        (threads, run.threads) = self.threads.renumber(|thread| renumber(&mut thread.process));
        (counters, run.counters) = self.counters.renumber(|counter| {
            // Its readings can be in another stream than that of its process, and outlive it.
            counter.process = ProcessId(processes.of(counter.process.0).unwrap_or(0));
            !run.processes.is_empty()
        });
        let references = References { processes, threads, counters, event_types: self.event_types };
        (run, references, expected)
    }
}

impl References {
    #[inline]
    pub(super) fn thread(&self, id: u32) -> Option<ThreadId> {
        self.threads.of(id).map(ThreadId)
    }

    pub(super) fn counter(&self, id: u32) -> Option<CounterId> {
        self.counters.of(id).map(CounterId)
    }
}
