//! The time from a `start` to its limit or to a `stop`, which becomes a snapshot.

use super::MILLISECOND;
use crate::snapshots::Request;
use foldhash::HashMap;
use rocsys_trace_schema::{Nanos, ProcessId, Reason, Recorder, Snapshot, StepProgress, StepSource};
use std::ops::Range;

pub(super) struct Window {
    pub command: u64,
    /// Whether the run was stopped before it, and so is to be again.
    pub stops_at_end: bool,
    id: u32,
    start: Nanos,
    ns: Option<Nanos>,
    steps: Option<u64>,
    /// The steps go by name too, since a range within the steps can be taken for them at first.
    counted: HashMap<(ProcessId, String), CountedSteps>,
    step_ns: Option<Nanos>,
}

/// The steps of one process that have begun and ended in the window.
struct CountedSteps {
    count: u64,
    time: Range<Nanos>,
}

/// Where several processes have steps, the short ones are mostly those of a loader's workers.
pub(super) fn main_steps(recorder: &Recorder) -> Option<StepProgress> {
    recorder.steps().into_iter().max_by_key(|it| it.recent_median_ns)
}

impl Window {
    pub(super) fn new(command: u64, id: u32, ns: Option<Nanos>, steps: Option<u64>) -> Self {
        let counted = HashMap::default();
        Self { command, stops_at_end: false, id, start: 0, ns, steps, counted, step_ns: None }
    }

    pub(super) fn has_limit(&self) -> bool {
        self.ns.or(self.steps).is_some()
    }

    pub(super) fn opened(self, start: Nanos, recorder: &mut Recorder) -> Self {
        if self.steps.is_some() {
            recorder.follow_all_steps();
        }
        Self { start, ..self }
    }

    /// From when on `--keep` must drop nothing. Without a limit, that would let the disk fill.
    pub(super) fn held_from(&self) -> Option<Nanos> {
        self.has_limit().then_some(self.start)
    }

    fn deadline(&self) -> Nanos {
        self.ns.map_or(Nanos::MAX, |ns| self.start.saturating_add(ns))
    }

    /// When it reached its limit, if it has. A window of steps then begins with the first whole one.
    pub(super) fn end(&mut self, now: Nanos, recorder: &Recorder) -> Option<Nanos> {
        let by_time = Some(self.deadline()).filter(|&deadline| deadline <= now);
        match self.whole_steps(recorder).filter(|steps| steps.end <= self.deadline()) {
            Some(steps) => {
                self.start = steps.start;
                Some(steps.end)
            }
            None => by_time,
        }
    }

    /// The time of the steps that were asked for, once all have ended.
    fn whole_steps(&mut self, recorder: &Recorder) -> Option<Range<Nanos>> {
        let (wanted, steps) = (self.steps?, main_steps(recorder)?);
        self.step_ns = Some(steps.recent_median_ns);
        let none = CountedSteps { count: 0, time: Nanos::MAX..self.start };
        let CountedSteps { count, time } =
            self.counted.entry((steps.process, steps.name)).or_insert(none);
        // Such a step begins as the update or call that ended the one before it returns.
        let past_boundary = u64::from(steps.source.first_has_start_up());
        // Such a step ends as the next begins, and the file must stop short of that.
        let ends_at_next = matches!(steps.source, StepSource::GraphReplay | StepSource::Cycle);
        // The last replay of a file ends no step.
        let wanted = wanted.saturating_add((steps.source == StepSource::GraphReplay).into());
        for step in recorder.recent_steps(steps.process) {
            if step.start >= self.start && step.end > time.end {
                (*count, *time) = (*count + 1, time.start.min(step.start)..step.end);
                if *count == wanted {
                    let end = if ends_at_next { time.end - 1 } else { time.end + 1 };
                    return Some(time.start + past_boundary..end);
                }
            }
        }
        None
    }

    /// The recorder remembers the ends of only the last few dozen steps.
    pub(super) fn patience(&self, now: Nanos) -> Nanos {
        let unknown = now.saturating_sub(self.start) / 8;
        let for_steps = self.steps.map(|_| self.step_ns.unwrap_or(unknown).max(MILLISECOND));
        self.deadline().saturating_sub(now).min(for_steps.unwrap_or(Nanos::MAX))
    }

    /// Also gives the number of the command that began it.
    pub(super) fn into_request(self, end: Nanos) -> (Request, u64) {
        let mut snapshot =
            Snapshot { number: self.id, reason: Reason::Capture, time: end, ..Snapshot::default() };
        snapshot
            .details
            .insert(Snapshot::ASKED_NS.to_owned(), end.saturating_sub(self.start).into());
        (Request { snapshot, start: Some(self.start), end: Some(end) }, self.command)
    }
}
