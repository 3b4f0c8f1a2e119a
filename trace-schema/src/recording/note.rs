//! Notes: the rare facts of a run, which are all read before its events.

use super::block;
use crate::{
    Counter, CounterId, Exit, Incident, Origin, Process, ProcessId, Run, SliceId, Survivor, Thread,
    ThreadId, ThrottledSite, Unrecorded, UntracedProcess,
};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, mem};

const NOTES_PER_BLOCK: usize = 64;
const LANES_PER_NOTE: usize = 1 << 12;

/// A later note on the same process or thread replaces the earlier one.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Note {
    Origin(Box<Origin>),
    Process(ProcessId, Process),
    Thread(ThreadId, Thread),
    Counter(Counter),
    /// Replaces the description of a counter, for all of its readings.
    CounterChanged(CounterId, Counter),
    Incident(Incident, u64),
    Warning(String),
    Loss(String),
    StillRunning(Survivor),
    Untraced(UntracedProcess),
    Throttled(ThrottledSite),
    Unrecorded(Unrecorded),
    /// Slices that turned out not to nest.
    Lanes(Vec<u64>),
    FanOut(Vec<(u64, u32)>),
    /// The last note of a whole recording.
    Finished(Option<Exit>),
}

impl Note {
    /// Adds the note to what is known; `None` if it refers to something that is not.
    pub(super) fn apply(self, run: &mut Run, lanes: &mut Vec<u64>) -> Option<()> {
        match self {
            Self::Origin(origin) => run.origin = *origin,
            Self::Process(id, process) => put(&mut run.processes, id.index(), process)?,
            Self::Thread(id, thread) => {
                run.processes.get(thread.process.index())?;
                put(&mut run.threads, id.index(), thread)?;
            }
            Self::Counter(counter) => {
                run.processes.get(counter.process.index())?;
                run.counters.push(counter);
            }
            Self::CounterChanged(id, counter) => {
                run.processes.get(counter.process.index())?;
                *run.counters.get_mut(id.index())? = counter;
            }
            Self::Incident(incident, count) => {
                let total = run.trust.incidents.entry(incident).or_default();
                *total = total.saturating_add(count);
            }
            Self::Warning(warning) => run.trust.warnings.push(warning),
            Self::Loss(loss) => run.trust.losses.push(loss),
            Self::Untraced(process) => run.trust.untraced.push(process),
            Self::StillRunning(survivor) => run.trust.still_running.push(survivor),
            Self::Throttled(site) => run.trust.throttled.push(site),
            Self::Unrecorded(span) => {
                run.processes.get(span.process.index())?;
                run.unrecorded.push(span);
            }
            Self::Lanes(slices) => lanes.extend(slices),
            Self::FanOut(calls) => {
                run.fan_out.extend(calls.into_iter().map(|(call, count)| (SliceId(call), count)));
            }
            Self::Finished(exit) => {
                run.exit = exit;
                run.trust.cut_short = false;
            }
        }
        Some(())
    }
}

fn put<T>(table: &mut Vec<T>, index: usize, row: T) -> Option<()> {
    if index == table.len() {
        table.push(row);
    } else {
        *table.get_mut(index)? = row;
    }
    Some(())
}

/// The notes that wait for the next write. Frequent facts are gathered into a few.
#[derive(Default)]
pub(super) struct Notebook {
    notes: Vec<Note>,
    pub lanes: Vec<u64>,
    pub fan_out: HashMap<u64, u32>,
    incidents: BTreeMap<Incident, u64>,
    /// All so far, written or not.
    warnings: HashSet<String>,
}

impl Notebook {
    pub(super) fn push(&mut self, note: Note) {
        self.notes.push(note);
    }

    pub(super) fn count(&mut self, incident: Incident, count: u64) {
        if count > 0 {
            let total = self.incidents.entry(incident).or_default();
            *total = total.saturating_add(count);
        }
    }

    pub(super) fn warn(&mut self, warning: String) {
        if self.warnings.insert(warning.clone()) {
            self.notes.push(Note::Warning(warning));
        }
    }

    pub(super) fn report_loss(&mut self, loss: String) {
        if self.warnings.insert(loss.clone()) {
            self.notes.push(Note::Loss(loss));
        }
    }

    /// Moves the waiting notes to `out`.
    pub(super) fn append_blocks(&mut self, out: &mut Vec<u8>) {
        let mut notes = mem::take(&mut self.notes);
        let incidents = mem::take(&mut self.incidents).into_iter();
        notes.extend(incidents.map(|(incident, count)| Note::Incident(incident, count)));
        notes.extend(self.lanes.chunks(LANES_PER_NOTE).map(|slices| Note::Lanes(slices.to_vec())));
        self.lanes.clear();
        if !self.fan_out.is_empty() {
            notes.push(Note::FanOut(self.fan_out.drain().collect()));
        }
        for notes in notes.chunks(NOTES_PER_BLOCK) {
            let json = serde_json::to_vec(notes).expect("notes have only text and number keys");
            block::append(out, block::NOTES, &[&json]);
        }
    }
}
