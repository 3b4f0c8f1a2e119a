//! Cuts a recording into parts, drops those that are too old, and makes snapshots of the latest.

use super::{
    Recorder,
    destination::{Destination, Extract, Place, Task, WhenWritten},
    facts::Facts,
    streams::join_segments,
};
use crate::{
    Exit, Nanos, Origin, Room, Snapshot, UntracedProcess, WholeRun,
    recording::{
        block::Header,
        kept::{Kept, parts_folder},
        note::Note,
    },
};
use std::{
    collections::{BTreeMap, VecDeque},
    fs::{self, File},
    io::{self, Write},
    mem,
    ops::Range,
    path::{Path, PathBuf},
};

const SECOND: Nanos = 1_000_000_000;
/// What is kept is cut into about this many parts.
const PARTS: u64 = 8;
/// The least length of a part of a recording that keeps everything, and its length for each process.
const PART_LEN: u64 = 16 << 20;
const PART_LEN_BY_PROCESS: u64 = 4 << 20;
/// While a program only waits, what it did last is kept this much longer, to explain the stall.
const LONGEST_STALL: Nanos = 600 * SECOND;
/// A part with no slices holds only samples and readings, and goes on until it is this long.
const IDLE_PART_LEN: u64 = 1 << 20;
/// Under a limit in size, what is held for a snapshot can add three times the limit, or this much.
const LEAST_HELD_LEN: u64 = 64 << 20;
/// Later than every segment of the run's stream, so that its notes have the last word.
const LAST_SEQUENCE: u32 = u32::MAX - 1;

/// How much of its past a recording keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Time(Nanos),
    Bytes(u64),
}

/// The file of a recording, and what may be asked of its disk.
pub struct Storage {
    pub path: PathBuf,
    /// `None` keeps everything.
    pub keep: Option<Keep>,
    /// The share of the file system that is left to the program.
    pub reserve_percent: f64,
    /// Is called, on another thread, if the recording has to stop.
    pub when_stopped: fn(&Path, &io::Error),
}

/// What a snapshot is to hold.
pub struct SnapshotPlan {
    pub path: PathBuf,
    pub snapshot: Snapshot,
    pub start: Nanos,
    /// `None` if the run is over, and the snapshot reaches to its end.
    pub end: Option<Nanos>,
    pub exit: Option<Exit>,
    /// The run's totals at the end of the snapshot.
    pub whole_run: Option<WholeRun>,
    /// The untraced processes that the recorder has not been told of yet.
    pub untraced: Vec<UntracedProcess>,
}

/// All that was written between two moments at which every segment ended.
#[derive(Default)]
struct Part {
    /// No event of an earlier part is later than this.
    start: Nanos,
    offset: u64,
    /// By stream.
    segments: BTreeMap<u32, Range<u32>>,
    /// The time of its earliest slice or GPU work, once it has ended.
    earliest_event: Option<Nanos>,
}

#[derive(Default)]
pub(super) struct History {
    path: PathBuf,
    pub keep: Option<Keep>,
    /// Oldest first. The last is being written.
    parts: VecDeque<Part>,
    /// Nothing after this time is dropped.
    held_from: Option<Nanos>,
    /// The number of events so far, when it last rose, and the time of the last look.
    events: u64,
    last_progress: Nanos,
    now: Nanos,
    next_state: Nanos,
    /// The length of the latest state, which has the run's notes and totals.
    state_len: u64,
}

impl History {
    pub(super) fn starting(start: Nanos, offset: u64) -> Self {
        let parts = [Part { start, offset, ..Part::default() }].into();
        Self { parts, last_progress: start, now: start, ..Self::default() }
    }

    /// How many bytes the totals by name may take.
    pub(super) fn room_for_totals(&self) -> u64 {
        match self.keep {
            Some(Keep::Bytes(limit)) => limit / PARTS,
            _ => u64::MAX,
        }
    }

    /// What a limit in size leaves for the parts. The finished file has the state twice.
    fn room_for_parts(&self, limit: u64) -> u64 {
        limit - (2 * self.state_len).min(limit / 2)
    }

    /// Says only how much is kept.
    pub(super) fn for_branch(&self) -> Self {
        Self { keep: self.keep, ..Self::default() }
    }

    /// The moment from which a limit in time counts back. A program that hangs is explained by
    /// what it did last.
    fn present(&self) -> Nanos {
        let is_stalled =
            self.events > 0 && self.now.saturating_sub(self.last_progress) <= LONGEST_STALL;
        if is_stalled { self.last_progress } else { self.now }
    }

    fn current(&self) -> &Part {
        self.parts.back().expect("the part that is being written is never dropped")
    }
}

impl Recorder {
    /// Like [`new`](Self::new), for a recording that can drop its past and give snapshots. Call
    /// [`maintain`](Self::maintain) regularly.
    pub fn create(mut file: File, origin: Origin, storage: Storage) -> io::Result<Self> {
        let Storage { path, keep, reserve_percent, when_stopped } = storage;
        let (start, folder) = (origin.start, parts_folder(&path));
        let room = Room::around(&path, reserve_percent);
        let place = Place { path: path.clone(), room, has_parts: keep.is_some(), when_stopped };
        let (facts, mut bytes) = Facts::starting(origin, keep.is_some());
        // An earlier run of the same name may have left one.
        _ = fs::remove_dir_all(&folder);
        let mut run_segments = 1;
        if keep.is_some() {
            // The state restates the run's notes, so this counts only where the folder is missing.
            let name = folder.file_name().unwrap_or_default().display();
            let mut notes = Vec::new();
            Note::Loss(format!("its events are in the folder {name}, which belongs beside it"))
                .append(&mut notes);
            Header::of_run(1).append_block(&mut bytes, &notes, &[]);
            fs::create_dir(&folder)?;
            place.replace_state(&facts.notes().restate(2, Kept::default(), []))?;
            run_segments = 3;
        }
        file.write_all(&bytes)?;
        let mut destination = Destination::new(Box::new(file), Some(place));
        if keep.is_some() {
            destination.carry_out(Task::StartPart(start));
        }
        let mut recorder = Self::with(facts, destination, bytes.len() as u64, run_segments);
        (recorder.history.path, recorder.history.keep) = (path, keep);
        recorder.streams.has_index = keep.is_none();
        Ok(recorder)
    }

    /// Keeps everything from `time` on until it is called again, within bounds and while there is room.
    pub fn hold_from(&mut self, time: Option<Nanos>) {
        self.history.held_from = time;
    }

    /// The start of what is kept at `time`, if not everything is.
    pub fn kept_from(&self, time: Nanos) -> Option<Nanos> {
        let History { keep, parts, .. } = &self.history;
        Some(match (*keep)? {
            Keep::Time(length) => time.saturating_sub(length).max(parts[0].start),
            // More than that can be held for a snapshot.
            Keep::Bytes(limit) => {
                let limit = self.history.room_for_parts(limit);
                let over = parts.partition_point(|it| self.output.offset() - it.offset > limit);
                let needed = self.latest_parts_reach_back_to().unwrap_or(Nanos::MAX);
                let needed = parts.partition_point(|it| it.start <= needed).saturating_sub(1);
                parts[over.min(parts.len().saturating_sub(2)).min(needed)].start
            }
        })
    }

    /// GPU work is reported late, so the last two parts can be full of events from before their
    /// starts. A limit in size must leave the time of those, or it may leave no event at all.
    fn latest_parts_reach_back_to(&self) -> Option<Nanos> {
        let History { keep: Some(Keep::Bytes(_)), parts, .. } = &self.history else { return None };
        let ended = parts.iter().rev().take(2).filter_map(|it| it.earliest_event);
        ended.chain(self.streams.earliest_event).min()
    }

    pub fn drops_its_past(&self) -> bool {
        self.history.keep.is_some()
    }

    /// Whether `time` is before all that is kept, so that its threads may have been forgotten.
    pub fn has_dropped(&self, time: Nanos) -> bool {
        self.drops_its_past() && time < self.history.parts[0].start
    }

    /// Notes that the events so far came by `now`. A limit in time counts back from the last of
    /// them, so call this as soon as they are recorded, and not after other work.
    pub fn note_progress(&mut self, now: Nanos) {
        let events = self.output.events() + self.streams.held_back_events();
        if mem::replace(&mut self.history.events, events) != events {
            self.history.last_progress = now;
        }
    }

    /// Starts and drops parts as they are due, but none after `needed_from`. `now` is no earlier
    /// than any event so far.
    pub fn maintain(&mut self, now: Nanos, needed_from: Option<Nanos>) {
        self.note_progress(now);
        let history = &mut self.history;
        history.now = now;
        let part = history.current();
        let (len, age) = (self.output.offset() - part.offset, now.saturating_sub(part.start));
        let is_due = match history.keep {
            None => len >= PART_LEN.max(PART_LEN_BY_PROCESS * self.streams.active_count()),
            Some(_) if self.output.is_short_of_room() && age >= SECOND / 20 => true,
            Some(Keep::Bytes(limit)) => len >= limit / PARTS,
            Some(Keep::Time(limit)) => {
                age >= limit / PARTS && (history.last_progress > part.start || len >= IDLE_PART_LEN)
            }
        };
        if is_due {
            self.start_part(now);
        }
        if self.history.keep.is_some() {
            self.drop_old_parts(needed_from);
            if now >= self.history.next_state {
                self.replace_state();
            }
        }
    }

    fn end_part(&mut self) {
        self.end_segments();
        if let Some(part) = self.history.parts.back_mut() {
            part.earliest_event = self.streams.earliest_event.take();
            part.segments = self.streams.end_part(part.start);
        }
    }

    fn start_part(&mut self, now: Nanos) {
        self.end_part();
        let start = now.max(self.history.current().start + 1);
        let part = Part { start, offset: self.output.offset(), ..Part::default() };
        self.history.parts.push_back(part);
        if self.history.keep.is_some() {
            self.output.queue(Task::StartPart(start));
        }
        self.streams.restate(start, &mut self.timelines);
    }

    fn drop_old_parts(&mut self, needed_from: Option<Nanos>) {
        let (present, count) = (self.history.present(), self.history.parts.len());
        let (Some(keep), is_short_of_room) = (self.history.keep, self.output.is_short_of_room())
        else {
            return;
        };
        let mut held_from = None;
        // The last whole part always stays, since the one after it can be empty.
        while self.history.parts.len() > 2 {
            let (oldest, next) = (&self.history.parts[0], self.history.parts[1].start);
            let (excess, may_be_held) = match keep {
                Keep::Bytes(limit) => (
                    (self.output.offset() - oldest.offset)
                        .checked_sub(self.history.room_for_parts(limit)),
                    limit.saturating_mul(3).max(LEAST_HELD_LEN),
                ),
                Keep::Time(limit) => {
                    (present.saturating_sub(next).checked_sub(limit), LONGEST_STALL)
                }
            };
            let is_old = excess.is_some_and(|excess| {
                let held_from = held_from.get_or_insert_with(|| {
                    let holds = [
                        needed_from,
                        self.history.held_from,
                        self.watched_from(oldest.start),
                        self.latest_parts_reach_back_to(),
                    ];
                    holds.into_iter().flatten().min().unwrap_or(Nanos::MAX)
                });
                next <= *held_from || excess > may_be_held
            });
            if !is_old && !is_short_of_room {
                break;
            } else if excess.is_none() {
                let warning = "less was kept than --keep asks for while the disk was nearly full";
                self.warn(warning);
            }
            self.output.queue(Task::DropPart(self.history.parts[0].start));
            self.history.parts.pop_front();
        }
        if self.history.parts.len() < count {
            let start = self.history.parts[0].start;
            self.flush();
            self.streams.forget_ended(start, &mut self.timelines, &mut self.facts.subjects());
        }
    }

    /// Lets the totals survive a kill. Many names make this costly, and then it is done less often.
    fn replace_state(&mut self) {
        const BYTES_PER_SECOND: u64 = 200_000;
        self.flush();
        let whole_run = self.whole_run(self.history.now).map(Note::WholeRun);
        let sequence = self.output.skip_run_segment();
        let state = self.facts.notes().restate(sequence, Kept::default(), whole_run);
        let pause = SECOND.max(state.len() as u64 * SECOND / BYTES_PER_SECOND);
        self.history.state_len = state.len() as u64;
        self.history.next_state = self.history.now + pause;
        self.output.queue(Task::ReplaceState(state));
    }

    /// Makes a snapshot on another thread, which then calls `done`. It begins later than planned if
    /// its start has been dropped.
    pub fn write_snapshot(&mut self, plan: SnapshotPlan, now: Nanos, done: WhenWritten) {
        let SnapshotPlan { path, snapshot, start, end, exit, whole_run, untraced } = plan;
        self.start_part(now);
        let kept = Kept { start, end, written: now, snapshot: Some(snapshot), ..Kept::default() };
        let notes = untraced.into_iter().map(Note::Untraced).chain(whole_run.map(Note::WholeRun));
        let copy = self.copy(path, kept, exit, notes, self.history.parts.len() - 1);
        self.output.queue(Task::Snapshot(copy, done));
    }

    /// Waits until every snapshot is written.
    pub fn wait_for_snapshots(&mut self) {
        self.output.wait();
    }

    /// Puts what is kept into one file.
    pub(super) fn join_parts(&mut self, exit: Option<Exit>) {
        self.replace_state();
        self.end_part();
        let now = self.history.now;
        let start = self.kept_from(self.history.present()).unwrap_or(0);
        let kept = Kept { start, written: now, ..Kept::default() };
        let whole_run = self.whole_run(now).map(Note::WholeRun);
        let (path, part_count) = (self.history.path.clone(), self.history.parts.len());
        let copy = self.copy(path, kept, exit, whole_run, part_count);
        self.output.queue(Task::Join(copy));
    }

    /// Of the first `part_count` parts, which have ended, takes those that the window needs.
    fn copy(
        &self,
        path: PathBuf,
        mut kept: Kept,
        exit: Option<Exit>,
        notes: impl IntoIterator<Item = Note>,
        part_count: usize,
    ) -> Extract {
        let all = &self.history.parts;
        let first = all.partition_point(|it| it.start <= kept.start).clamp(1, part_count) - 1;
        kept.start = kept.start.max(all[first].start);
        let parts = (first..part_count).map(|position| {
            let (part, next) = (&all[position], all.get(position + 1));
            join_segments(&mut kept.segments, &part.segments);
            (part.start, part.offset..next.map_or(self.output.offset(), |it| it.offset))
        });
        let parts = parts.collect();
        let notes = notes.into_iter().chain([Note::Finished { exit, segment_counts: Vec::new() }]);
        Extract { path, facts: self.facts.notes().restate(LAST_SEQUENCE, kept, notes), parts }
    }
}
