//! What the recorder works out as events pass: totals by name, steps, and what was slow.
//!
//! Each process has its own [`ProcessWatch`], which is added to what is [`Shared`] when it ends.

mod names;
mod process;
mod results;
mod series;
mod steps;

pub(super) use process::{Closed, ProcessWatch};
pub use results::{OpenSliceFacts, Progress, StepProgress};

use super::{Recorder, Text, definitions::Definitions, streams::Stream};
use crate::{GpuWork, Nanos, Operation, ProcessId, ProcessSteps, SlowRule, SlowSlice, ThreadId};
use names::Names;
use process::Context;
use std::{cmp::Reverse, mem};

/// Where nothing depends on the steps, they are not followed while more events than this come
/// between two flushes. That is about a million a second.
const MAX_EVENTS_WHILE_IDLE: u64 = 25_000;
/// Slow slices that wait to be taken.
const MAX_SLOW: usize = 256;
/// The steps of this many processes that have ended are told apart.
const MAX_ENDED: usize = 256;

#[derive(Default)]
pub(super) struct Shared {
    /// Whether events are being followed now, and whether they may be at all.
    pub is_on: bool,
    is_wanted: bool,
    /// Whether every event must be followed, and whether that was so from the start.
    is_needed: bool,
    is_complete: bool,
    pub has_totals: bool,
    rules: Vec<SlowRule>,
    is_matched: Vec<bool>,
    step_rule: Option<usize>,
    run_start: Nanos,

    slow: Vec<SlowSlice>,
    slow_left_out: u64,
    ended_names: Names,
    ended_steps: Vec<ProcessSteps>,
    pub gpu_ns: Nanos,
    events_at_flush: u64,
}

impl Shared {
    /// Watches in the same way, and has found nothing yet.
    pub(super) fn for_branch(&self) -> Self {
        let Self { is_complete, has_totals, step_rule, run_start, .. } = *self;
        let (rules, is_matched) = (self.rules.clone(), self.is_matched.clone());
        Self { is_complete, has_totals, rules, is_matched, step_rule, run_start, ..Self::default() }
    }

    pub(super) fn take_findings_of(&mut self, branch: &mut Self) {
        branch.slow.drain(..).for_each(|slow| self.add_slow(slow));
        self.slow_left_out += mem::take(&mut branch.slow_left_out);
        self.is_matched.iter_mut().zip(&branch.is_matched).for_each(|(all, one)| *all |= one);
        self.gpu_ns = self.gpu_ns.saturating_add(mem::take(&mut branch.gpu_ns));
    }

    fn add_slow(&mut self, slow: SlowSlice) {
        // A range that is named `step` is mostly the step that was found, too.
        if self.slow.last().is_some_and(|last| (last.tid, &last.time) == (slow.tid, &slow.time)) {
            return;
        }
        self.slow.push(slow);
        if self.slow.len() > MAX_SLOW {
            self.slow.sort_by_key(|it| Reverse(it.ns()));
            self.slow_left_out += self.slow.drain(MAX_SLOW / 2..).count() as u64;
        }
    }

    fn add_ended(&mut self, steps: ProcessSteps) {
        let is_same = |it: &&mut ProcessSteps| (it.source, &it.name) == (steps.source, &steps.name);
        if self.ended_steps.len() < MAX_ENDED {
            self.ended_steps.push(steps);
        } else if let Some(same) = self.ended_steps.iter_mut().rfind(is_same) {
            same.times.merge(&steps.times);
            (same.pid, same.recent_ends) = (0, Vec::new());
        } else if let Some(least) =
            self.ended_steps.iter_mut().min_by_key(|it| it.times.sums.total_ns)
            && least.times.sums.total_ns < steps.times.sums.total_ns
        {
            *least = steps;
        }
    }
}

/// The watch of a stream that has a segment, and that segment's definitions.
#[inline(always)]
fn parts_of(stream: &mut Stream) -> Option<(&mut ProcessWatch, &Definitions)> {
    Some((stream.watch.get_or_insert_with(new_watch), &stream.current.as_ref()?.definitions))
}

#[cold]
#[inline(never)]
fn new_watch() -> Box<ProcessWatch> {
    Box::default()
}

impl Recorder {
    /// Follows the steps, and looks for what `rules` call slow. Call it before the first event.
    pub fn watch(&mut self, rules: Vec<SlowRule>) {
        let has_totals = self.history.keep.is_some();
        let is_needed = has_totals || !rules.is_empty();
        self.watch = Shared {
            is_on: true,
            is_wanted: true,
            is_needed,
            is_complete: is_needed,
            has_totals,
            is_matched: vec![false; rules.len()],
            step_rule: rules.iter().position(|rule| rule.name == SlowRule::STEP),
            rules,
            run_start: self.facts.run_start,
            ..Shared::default()
        };
    }

    /// From now on no step is missed, however many events there are.
    pub fn follow_all_steps(&mut self) {
        self.watch.is_needed = true;
        self.pace_watch();
    }

    pub(super) fn pace_watch(&mut self) {
        let (watch, events) = (&mut self.watch, self.output.events());
        let is_busy =
            events - mem::replace(&mut watch.events_at_flush, events) > MAX_EVENTS_WHILE_IDLE;
        let was_on = mem::replace(&mut watch.is_on, watch.is_needed || watch.is_wanted && !is_busy);
        if watch.is_on && !was_on {
            let latest = self.timelines.iter().map(|(_, it)| it.latest).max().unwrap_or(0);
            let watches = self.streams.all.iter_mut().filter_map(|(_, it)| it.watch.as_mut());
            watches.for_each(|watch| watch.note_unseen(latest));
        }
    }

    #[inline(always)]
    pub(super) fn watch_begin(&mut self, process: ProcessId, description: u32) {
        let Some((watch, definitions)) = parts_of(&mut self.streams.all[process.0]) else { return };
        let (facts, shared) = (&self.facts, &mut self.watch);
        watch.begin(description, &mut Context { process, facts, definitions, shared });
    }

    #[inline(always)]
    pub(super) fn watch_end(&mut self, process: ProcessId, closed: Closed) {
        let Some((watch, definitions)) = parts_of(&mut self.streams.all[process.0]) else { return };
        let (facts, shared) = (&self.facts, &mut self.watch);
        let around = &self.timelines[closed.thread.0].nesting;
        watch.end(closed, around, &mut Context { process, facts, definitions, shared });
    }

    /// `text` is the position of its name in the segment.
    pub(super) fn watch_work(&mut self, work: &GpuWork<impl Text>, text: u32) {
        let (process, facts, shared) = (work.process, &self.facts, &mut self.watch);
        shared.gpu_ns = shared.gpu_ns.saturating_add(work.end.saturating_sub(work.begin));
        if !shared.is_complete {
            return;
        }
        let Some((watch, definitions)) = parts_of(&mut self.streams.all[process.0]) else { return };
        let bytes = match work.operation {
            Operation::Copy { bytes, .. } | Operation::Fill { bytes } => Some(bytes),
            _ => None,
        };
        let context = &mut Context { process, facts, definitions, shared };
        watch.gpu_work((text, work.name.text_bytes()), (work.begin, work.end), bytes, context);
    }

    /// Adds what is known of a process that has ended to the rest.
    pub(super) fn retire_watch(&mut self, process: ProcessId) {
        let stream = &mut self.streams.all[process.0];
        let (Some(watch), Some(segment)) = (stream.watch.take(), &stream.current) else { return };
        let (facts, shared) = (&self.facts, &mut self.watch);
        if shared.is_complete {
            let definitions = &segment.definitions;
            watch.check_last_steps(&mut Context { process, facts, definitions, shared });
            shared.ended_names.merge(&watch.names);
            let steps = watch.stored_steps(process, facts, shared.run_start);
            steps.into_iter().for_each(|steps| shared.add_ended(steps));
        }
    }

    /// Notes that `process` was not recorded until `time`, so that no step seems to span that.
    pub fn resumed(&mut self, process: ProcessId, time: Nanos) {
        self.streams.all[process.0].watch.iter_mut().for_each(|it| it.note_unseen(time));
    }

    /// Notes that `thread` waited for the tracer up to `time`, which makes nothing slow.
    pub fn delayed(&mut self, thread: ThreadId, time: Nanos, waited: Nanos) {
        let watch = &mut self.streams.all[self.timelines[thread.0].process.0].watch;
        watch.iter_mut().for_each(|it| it.note_delay(thread, time, waited));
    }
}
