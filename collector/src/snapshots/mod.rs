//! Takes snapshots: when something is slow, at a crash, and when asked.
//!
//! A snapshot is *pending* until what follows its event has been recorded, and the GPU records and
//! samples of that time have arrived. The recorder then writes it on another thread.

mod caps;

use crate::{clock::boot_time, process::TracedProcess};
use caps::Caps;
use rocsys_trace_schema::{
    Exit, Nanos, Reason, Recorder, SlowRule, SlowSlice, Snapshot, SnapshotPlan, Survivor,
    UntracedProcess, WholeRun,
};
use std::{
    collections::VecDeque,
    path::PathBuf,
    sync::mpsc::{self, Receiver, Sender},
};

const SECOND: Nanos = 1_000_000_000;
/// How far back a snapshot reaches if everything is kept.
const USUAL_LENGTH: Nanos = 10 * SECOND;
/// GPU runtimes are made to report ten times a second or more, and samples trail about as much.
const LATENESS: Nanos = SECOND;
/// However long steps are, a snapshot reaches back over this many, if they are still there.
const LEAST_NEIGHBOURS: usize = 4;
/// More are not written at once, since each keeps dropped parts of the recording on the disk.
const MAX_BEING_WRITTEN: usize = 4;
/// So many of the latest numbers and outcomes are remembered.
const REMEMBERED: usize = 1024;
const CRASHES: [i32; 8] = {
    use libc::*;
    [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGSYS, SIGTRAP, SIGKILL]
};

pub struct SnapshotOptions {
    pub slow: Vec<SlowRule>,
    pub at_crash: bool,
    /// How much of what follows its event a snapshot holds.
    pub after: Nanos,
    /// The limits on snapshots that nobody asked for.
    pub max_count: u32,
    pub interval: Nanos,
    /// The file for each number.
    pub path: Box<dyn Fn(u32) -> PathBuf>,
    /// Tells the user.
    pub announce: fn(&Finished),
}

pub(crate) struct Request {
    pub snapshot: Snapshot,
    /// `None` for all that is kept, or the last few seconds if everything is.
    pub start: Option<Nanos>,
    /// `None` for a little after the snapshot's time.
    pub end: Option<Nanos>,
}

pub struct Finished {
    pub number: u32,
    pub reason: Reason,
    pub path: PathBuf,
    /// Its length, or why there is none.
    pub result: Result<u64, String>,
}

struct Pending {
    snapshot: Snapshot,
    start: Nanos,
    end: Nanos,
    /// Once its end has passed, the totals of that moment.
    whole_run: Option<Option<WholeRun>>,
}

pub(crate) struct Snapshots {
    options: SnapshotOptions,
    has_samples: bool,
    caps: Caps,
    pending: Vec<Pending>,
    /// The end of the latest snapshot of something slow, and the slowest thing in it.
    held: Option<(Nanos, SlowSlice)>,
    /// The crashes of the program's other processes since the last pass.
    crashes: Vec<Reason>,
    last_number: u32,
    started: VecDeque<u32>,
    being_written: usize,
    outcomes: (Sender<Finished>, Receiver<Finished>),
    finished: VecDeque<Finished>,
}

impl Snapshots {
    pub(crate) fn new(
        options: SnapshotOptions,
        has_samples: bool,
        recorder: &mut Recorder,
    ) -> Self {
        recorder.watch(options.slow.clone());
        let caps = Caps::new(options.max_count, options.interval);
        let (pending, held, crashes, last_number, started, being_written, finished) =
            Default::default();
        let outcomes = mpsc::channel();
        Self {
            options,
            has_samples,
            caps,
            pending,
            held,
            crashes,
            last_number,
            started,
            being_written,
            outcomes,
            finished,
        }
    }

    /// An earlier run with the same names may have left snapshots, which stay.
    pub(crate) fn next_number(&self) -> u32 {
        let is_free = |number: &u32| !(self.options.path)(*number).exists();
        (self.last_number.saturating_add(1)..u32::MAX).find(is_free).unwrap_or(u32::MAX)
    }

    /// Whether the last snapshot is long enough ago.
    pub(crate) fn is_rested(&self, now: Nanos) -> bool {
        self.caps.is_rested(now)
    }

    /// Whether the caps allow a snapshot that nobody asked for. If not, it counts as skipped.
    pub(crate) fn admit(&mut self, now: Nanos) -> bool {
        self.caps.admit(now, 0)
    }

    /// Counts one that another rank has triggered.
    pub(crate) fn note_followed(&mut self, now: Nanos) {
        self.caps.note_taken(now, 0);
    }

    /// Notes the crash of a child process. `SIGKILL` is none, since programs often kill their children.
    pub(crate) fn note_ended(&mut self, process: &TracedProcess) {
        let signal = self.options.at_crash.then(|| process.fatal_signal()).flatten();
        if let Some(signal) = signal.filter(|it| CRASHES.contains(it) && *it != libc::SIGKILL) {
            let Survivor { pid, name } = process.as_survivor();
            self.crashes
                .push(Reason::Crash { signal, process: Some(format!("{name} (pid {pid})")) });
        }
    }

    fn has_pending_crash(&self) -> bool {
        self.pending.iter().any(|it| matches!(it.snapshot.reason, Reason::Crash { .. }))
    }

    /// The snapshots that are due because something was slow or crashed, as far as the caps allow.
    pub(crate) fn triggered(&mut self, now: Nanos, recorder: &mut Recorder) -> Vec<Request> {
        let (mut all, left_out) = recorder.take_slow();
        all.sort_by_key(|slow| slow.time.end);
        self.caps.skip(left_out);
        let mut requests = Vec::<Request>::new();
        // One snapshot holds all processes that crash together.
        let crash = self.crashes.drain(..).next();
        if let Some(reason) = crash.filter(|_| !self.has_pending_crash())
            && self.caps.admit_crash(now)
        {
            self.last_number = self.next_number();
            let snapshot =
                Snapshot { number: self.last_number, reason, time: now, ..Snapshot::default() };
            requests.push(Request { snapshot, start: None, end: None });
        }
        for slow in all {
            let open = self.pending.iter().filter(|it| it.whole_run.is_none() && it.is_followed());
            let end = open.map(|it| it.end).chain(self.held.as_ref().map(|it| it.0)).max();
            if let Some(end) = end.filter(|&end| slow.time.end <= end) {
                self.caps.note_held(slow.ns());
                if self.held.as_ref().is_none_or(|held| held.0 < end || held.1.ns() < slow.ns()) {
                    self.held = Some((end, slow));
                }
            } else if self.caps.admit(now, slow.ns()) {
                let (begin, time) = (slow.time.start, slow.time.end.min(now));
                let neighbours = slow.neighbours.iter().take(LEAST_NEIGHBOURS).map(|it| it.start);
                let start = neighbours.fold(usual_start(begin, recorder).min(begin), Nanos::min);
                let end = now.saturating_add(self.options.after);
                self.held = Some((end, slow.clone()));
                let number = self.next_number();
                self.last_number = number;
                let snapshot =
                    Snapshot { number, reason: Reason::Slow(slow), time, ..Snapshot::default() };
                requests.push(Request { snapshot, start: Some(start), end: Some(end) });
            }
        }
        requests
    }

    /// A shell gives the signal that ended its command as a status above 128.
    pub(crate) fn crash(&self, exit: Option<Exit>, now: Nanos) -> Option<Request> {
        let signal = match exit? {
            Exit::Signal(signal) => signal,
            Exit::Code(code) => code - 128,
        };
        (self.options.at_crash && CRASHES.contains(&signal) && !self.has_pending_crash()).then(
            || {
                let (number, reason) =
                    (self.next_number(), Reason::Crash { signal, process: None });
                let snapshot = Snapshot { number, reason, time: now, ..Snapshot::default() };
                Request { snapshot, start: None, end: None }
            },
        )
    }

    /// A request with the number of a pending snapshot adds to that.
    pub(crate) fn request(
        &mut self,
        Request { snapshot, start, end }: Request,
        recorder: &mut Recorder,
    ) {
        if self.started.contains(&snapshot.number) {
            return;
        }
        self.last_number = self.last_number.max(snapshot.number);
        let start = start.unwrap_or_else(|| usual_start(snapshot.time, recorder));
        let end = end.unwrap_or(snapshot.time.saturating_add(self.options.after));
        let same = self.pending.iter_mut().find(|it| it.snapshot.number == snapshot.number);
        let Some(same) = same else {
            return self.pending.push(Pending { snapshot, start, end, whole_run: None });
        };
        let Snapshot { reason, time, rank, details, .. } = snapshot;
        same.start = same.start.min(start);
        same.snapshot.details.extend(details);
        if same.is_followed() && rank.is_none() {
            (same.snapshot.reason, same.snapshot.time, same.snapshot.rank) = (reason, time, None);
            (same.end, same.whole_run) = (same.end.max(end), None);
        }
    }

    /// Whether [`advance`](Self::advance) would write a snapshot, so that facts must be up to date.
    pub(crate) fn is_due(&self, now: Nanos, recorder: &Recorder) -> bool {
        self.being_written < MAX_BEING_WRITTEN
            && self.pending.iter().any(|it| now >= it.end.saturating_add(self.lateness(recorder)))
    }

    fn lateness(&self, recorder: &Recorder) -> Nanos {
        if self.has_samples || recorder.has_gpu_work() { LATENESS } else { 0 }
    }

    /// Writes what is due, and lets the recorder drop what is not needed. The rings have been
    /// drained up to `now`.
    pub(crate) fn advance(
        &mut self,
        now: Nanos,
        untraced: impl Fn() -> Vec<UntracedProcess>,
        recorder: &mut Recorder,
    ) {
        self.close(now, recorder);
        while self.is_due(now, recorder) {
            self.write_earliest(None, untraced(), recorder);
        }
        self.receive(recorder);
        recorder.maintain(boot_time(), self.pending.iter().map(|it| it.start).min());
    }

    /// Takes the totals for the snapshots whose ends have passed.
    fn close(&mut self, now: Nanos, recorder: &mut Recorder) {
        for pending in self.pending.iter_mut().filter(|it| it.whole_run.is_none() && now >= it.end)
        {
            recorder.flush();
            pending.whole_run = Some(recorder.whole_run(now.min(boot_time())));
            // The totals reach up to now, and so does every window that the user did not choose.
            let planned_end = pending.end;
            if pending.snapshot.reason != Reason::Capture {
                pending.end = now;
            }
            let Some((_, slowest)) = self.held.as_ref().filter(|it| it.0 == planned_end) else {
                continue;
            };
            if matches!(pending.snapshot.reason, Reason::Slow(_)) {
                let Snapshot { reason, time, rank, .. } = &mut pending.snapshot;
                (*reason, *time, *rank) = (Reason::Slow(slowest.clone()), slowest.time.end, None);
            }
        }
    }

    /// `ending` is how the run ended, once it has.
    fn write_earliest(
        &mut self,
        ending: Option<Option<Exit>>,
        untraced: Vec<UntracedProcess>,
        recorder: &mut Recorder,
    ) {
        let Some(position) = (0..self.pending.len()).min_by_key(|&it| self.pending[it].end) else {
            return;
        };
        let (Pending { snapshot, start, end, whole_run }, now) =
            (self.pending.remove(position), boot_time());
        let (number, reason) = (snapshot.number, snapshot.reason.clone());
        let is_last = ending.is_some() && (end >= now || matches!(reason, Reason::Crash { .. }));
        let (end, exit) = if is_last { (None, ending.flatten()) } else { (Some(end), None) };
        let (path, whole_run) = ((self.options.path)(number), whole_run.flatten());
        let plan =
            SnapshotPlan { path: path.clone(), snapshot, start, end, exit, whole_run, untraced };
        let outcomes = self.outcomes.0.clone();
        let announce = self.options.announce;
        let done = move |result: std::io::Result<u64>| {
            let result = result.map_err(|error| error.to_string());
            let finished = Finished { number, reason, path, result };
            // On this thread, since a terminal or a pipe can make it wait.
            announce(&finished);
            _ = outcomes.send(finished);
        };
        recorder.write_snapshot(plan, now, Box::new(done));
        self.being_written += 1;
        remember(&mut self.started, number);
    }

    fn receive(&mut self, recorder: &mut Recorder) {
        for finished in self.outcomes.1.try_iter() {
            self.being_written -= 1;
            if let Err(error) = &finished.result {
                recorder.warn(format!("a snapshot could not be written: {error}"));
            }
            remember(&mut self.finished, finished);
        }
    }

    /// The snapshots that were written, or failed, since the last call.
    pub(crate) fn take_finished(&mut self) -> Vec<Finished> {
        self.finished.drain(..).collect()
    }

    /// Writes all pending snapshots, and warns of triggers that got none. Every event has been recorded.
    pub(crate) fn finish(&mut self, exit: Option<Exit>, recorder: &mut Recorder) {
        self.close(Nanos::MAX, recorder);
        while !self.pending.is_empty() {
            self.write_earliest(Some(exit), Vec::new(), recorder);
        }
        recorder.wait_for_snapshots();
        self.receive(recorder);
        self.caps.report(recorder);
        let graphs = match recorder.has_gpu_work() {
            true => "; the kernels of a CUDA graph are seen only with --graphs kernels",
            false => "",
        };
        for name in recorder.unmatched_rules() {
            recorder.warn(match &*name {
                SlowRule::STEP => "--snapshot-if-slow step never matched: no steps were found".into(),
                _ => format!("--snapshot-if-slow never matched {name:?}: no range, call or kernel that was recorded had that name{graphs}"),
            });
        }
        recorder.flush();
        recorder.maintain(boot_time(), None);
    }
}

impl Pending {
    fn is_followed(&self) -> bool {
        self.snapshot.rank.is_some()
    }
}

pub(crate) fn usual_start(time: Nanos, recorder: &Recorder) -> Nanos {
    recorder.kept_from(time).unwrap_or(time.saturating_sub(USUAL_LENGTH))
}

fn remember<T>(latest: &mut VecDeque<T>, next: T) {
    if latest.len() == REMEMBERED {
        latest.pop_front();
    }
    latest.push_back(next);
}
