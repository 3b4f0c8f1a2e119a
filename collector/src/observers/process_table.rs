//! The processes that samples can belong to, living and lately ended.

use super::{pauses::Pauses, thread_tracks::ThreadTracks};
use crate::{
    process::{Threads, TracedProcess},
    sampling::{Meaning, Moment, Program, share_of},
};
use foldhash::HashMap;
use rocsys_runtime::record::{OUTSIDE_SELECTION, WHOLE_PROCESS};
use rocsys_trace_schema::{
    Frame, Incident, Nanos, Process, ProcessId, Reading, Recorder, SampleClock,
};
use std::{path::Path, rc::Rc};

/// An ended process is forgotten once samples from this much later have been placed.
const RETENTION: Nanos = 60_000_000_000;

struct Entry {
    id: ProcessId,
    start: Nanos,
    end: Option<Nanos>,
    pauses: Pauses,
    /// `None` while the process is being drained, and has its threads itself.
    threads: Option<Threads>,
    /// Of a process without the runtime, whose end nothing tells of.
    untraced: Option<Process>,
    tracks: ThreadTracks,
}

#[derive(Default)]
pub(super) struct ProcessTable {
    /// The images of each pid, in order of arrival.
    by_pid: HashMap<u32, Vec<Entry>>,
    selects_regions: bool,
    /// When the whole run was stopped from outside.
    stops: Pauses,
    next_sweep: Nanos,
}

impl ProcessTable {
    pub(super) fn new(selects_regions: bool) -> Self {
        Self { selects_regions, ..Self::default() }
    }

    pub(super) fn add(&mut self, id: ProcessId, facts: &Process) {
        let (start, (pauses, tracks)) = (facts.start, Default::default());
        let entry = Entry { id, start, end: None, pauses, threads: None, untraced: None, tracks };
        self.by_pid.entry(facts.pid).or_default().push(entry);
    }

    /// Adds a process that has not loaded the runtime.
    pub(super) fn add_untraced(&mut self, program: &Program, recorder: &mut Recorder) -> ProcessId {
        let &Program { pid, parent_pid, start, .. } = program;
        if let Some(known) =
            self.by_pid.get(&pid).and_then(|it| it.iter().find(|it| it.start >= start))
        {
            return known.id;
        }
        let name = if program.name.is_empty() { "(unnamed)" } else { &program.name }.to_owned();
        let facts = Process { pid, parent_pid, name, start, ..Process::default() };
        let id = recorder.add_process(&facts);
        let mut pauses = Pauses::default();
        pauses.set(OUTSIDE_SELECTION, 0, self.selects_regions);
        let threads = Some(Threads::new(id, &facts, pid, recorder));
        let (untraced, tracks) = (Some(facts), ThreadTracks::default());
        let entry = Entry { id, start, end: None, pauses, threads, untraced, tracks };
        self.by_pid.entry(pid).or_default().push(entry);
        id
    }

    fn being_drained(&mut self, pid: u32) -> Option<&mut Entry> {
        self.by_pid.get_mut(&pid)?.iter_mut().find(|entry| entry.threads.is_none())
    }

    pub(super) fn retire(&mut self, facts: &Process, threads: Threads, end: Nanos) {
        if let Some(entry) = self.being_drained(facts.pid) {
            (entry.threads, entry.end) = (Some(threads), Some(end));
        }
        self.sweep(end);
    }

    /// In place of [`retire`](Self::retire), for a process that has no samples.
    pub(super) fn forget(&mut self, facts: &Process) {
        let mut entries = self.by_pid.remove(&facts.pid).unwrap_or_default();
        entries.retain(|entry| entry.threads.is_some());
        self.by_pid.extend((!entries.is_empty()).then_some((facts.pid, entries)));
    }

    pub(super) fn set_paused(&mut self, pid: u32, subject: u64, time: Nanos, is_paused: bool) {
        if let Some(entry) = self.being_drained(pid) {
            entry.pauses.set(subject, time, is_paused);
        }
    }

    pub(super) fn switch(&mut self, time: Nanos, is_on: bool) {
        self.stops.set(WHOLE_PROCESS, time, !is_on);
    }

    pub(super) fn knows(&mut self, moment: &Moment) -> bool {
        self.find(moment).is_some()
    }

    /// An image announces itself some time after its `exec`, and owns the samples from then on.
    fn find(&mut self, moment: &Moment) -> Option<&mut Entry> {
        let entries = self.by_pid.get_mut(&moment.program.pid)?.iter_mut();
        let since_exec = entries.filter(|entry| entry.start >= moment.program.start);
        since_exec.reduce(|first, later| if later.start <= moment.time { later } else { first })
    }

    /// Records a sample, a count or a wait under its thread, except for what falls in a pause.
    pub(super) fn record(
        &mut self,
        moment: &Moment,
        frames: &[Rc<Frame>],
        live: &mut [TracedProcess],
        recorder: &mut Recorder,
    ) -> Option<()> {
        let &Moment { tid, time, weight, meaning, .. } = moment;
        if time >= self.next_sweep && recorder.drops_its_past() {
            self.end_vanished(time, recorder);
        }
        self.sweep(time);
        let whole = match meaning {
            Meaning::Sample(_) | Meaning::Count(_) => time..time + 1,
            Meaning::Wait { begin, .. } | Meaning::RealTimeSamples { begin, .. } => begin..time,
        };
        let switched_on = self.stops.recorded_parts(tid, whole.clone());
        let entry = self
            .find(moment)
            .filter(|it| recorder.has_process(it.id) && !recorder.has_dropped(time))?;
        let parts = switched_on.and_then(|on| {
            on.into_iter().try_fold(Vec::new(), |mut parts, time| {
                parts.extend(entry.pauses.recorded_parts(tid, time)?);
                Some(parts)
            })
        });
        recorder.count(Incident::SamplesLost, parts.is_none().into());
        let threads = match &mut entry.threads {
            Some(threads) => threads,
            None => live.iter_mut().find(|it| it.pid() == moment.program.pid)?.threads(),
        };
        for part in parts? {
            let thread = threads.sampled(tid, part.start, entry.end, recorder);
            match meaning {
                Meaning::Sample(clock) => recorder.sample(thread, time, weight, clock, frames),
                Meaning::Count(event) => {
                    let counter = entry.tracks.counter(entry.id, tid, event, recorder);
                    recorder.reading(Reading { counter, time, value: weight as f64 });
                }
                Meaning::Wait { kind, .. } => {
                    let duration = share_of(weight, &part, &whole);
                    recorder.wait(thread, part, duration, kind, frames);
                }
                // Perfetto's flame graph counts samples, so each period gets one.
                Meaning::RealTimeSamples { count, .. } => {
                    let due = |until| share_of(count, &(whole.start..until), &whole);
                    for number in due(part.start)..due(part.end) {
                        let offset = share_of(time - whole.start, &(0..number + 1), &(0..count));
                        let (at, clock) = (whole.start + offset, SampleClock::RealTime);
                        recorder.sample(thread, at, weight / count, clock, frames);
                    }
                }
            }
        }
        Some(())
    }

    fn end_vanished(&mut self, time: Nanos, recorder: &mut Recorder) {
        let is_gone = |it: &mut Process| !Path::new(&format!("/proc/{}", it.pid)).exists();
        for entry in self.by_pid.values_mut().flatten() {
            if let Some(facts) = entry.untraced.take_if(is_gone) {
                entry.end = Some(time.max(entry.start));
                recorder.update_process(entry.id, &Process { end: entry.end, ..facts });
            }
        }
    }

    fn sweep(&mut self, time: Nanos) {
        if time >= self.next_sweep {
            self.next_sweep = time.saturating_add(RETENTION);
            self.by_pid.retain(|_, entries| {
                entries.retain(|it| it.end.is_none_or(|end| time < end.saturating_add(RETENTION)));
                !entries.is_empty()
            });
        }
    }
}
