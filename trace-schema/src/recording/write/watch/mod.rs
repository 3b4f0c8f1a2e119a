//! What the recorder works out as events pass: totals by name, steps, and what was slow.
//!
//! Each process has its own [`ProcessWatch`], which is added to what is [`Shared`] when it ends.

mod names;
mod process;
mod series;
mod steps;

pub(super) use process::{Closed, ProcessWatch};

use super::{Recorder, Text, definitions::Definitions, nesting::OpenSlice, streams::Stream};
use crate::{
    GpuWork, Incident, NameTotal, Nanos, Operation, ProcessId, ProcessSteps, Roles, SlowRule,
    SlowSlice, StepSource, Sums, ThreadId, WholeRun, without_number,
};
use names::{Names, Sort};
use process::Context;
use std::{cmp::Reverse, collections::BTreeMap, mem, ops::Range};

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
    /// Whether every event must be, and whether that was so from the start.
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

/// How far the steps of a process have come.
#[derive(Clone, Debug, PartialEq)]
pub struct StepProgress {
    pub process: ProcessId,
    pub name: String,
    pub source: StepSource,
    pub count: u64,
    pub recent_median_ns: Nanos,
}

/// How far a run has come, as of the last flush.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub events: u64,
    /// The sum of the lengths of all GPU work.
    pub gpu_ns: Nanos,
    pub incidents: BTreeMap<Incident, u64>,
    pub losses: Vec<String>,
}

/// A slice that has begun and not ended.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenSliceFacts {
    pub thread: ThreadId,
    pub tid: u32,
    pub name: String,
    pub roles: Roles,
    pub begin: Nanos,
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

    /// What was slow since the last call, and how many more there were.
    pub fn take_slow(&mut self) -> (Vec<SlowSlice>, u64) {
        (mem::take(&mut self.watch.slow), mem::take(&mut self.watch.slow_left_out))
    }

    /// The names in the rules that nothing has had.
    pub fn unmatched_rules(&self) -> Vec<String> {
        let Shared { rules, is_matched, ended_steps, .. } = &self.watch;
        let has_steps = !ended_steps.is_empty() || !self.steps().is_empty();
        let unmatched = rules.iter().zip(is_matched).filter(|(_, is_matched)| !**is_matched);
        let names = unmatched.map(|(rule, _)| rule.name.clone());
        names.filter(|name| !(has_steps && name == SlowRule::STEP)).collect()
    }

    fn watches(&self) -> impl Iterator<Item = (ProcessId, &ProcessWatch)> {
        self.streams.all.iter().filter_map(|(id, it)| Some((ProcessId(id), it.watch.as_deref()?)))
    }

    /// Of each living process that has steps.
    pub fn steps(&self) -> Vec<StepProgress> {
        let progress = |(process, watch): (ProcessId, &ProcessWatch)| {
            let (source, name, series) = watch.steps(self.watch.run_start)?;
            let (name, count, recent_median_ns) =
                (name.into(), series.index, series.recent_median());
            Some(StepProgress { process, name, source, count, recent_median_ns })
        };
        self.watches().filter_map(progress).collect()
    }

    /// The latest 64 steps of a living process, oldest first.
    pub fn recent_steps(&self, process: ProcessId) -> Vec<Range<Nanos>> {
        let watch = self.streams.all.get(process.0).and_then(|it| it.watch.as_ref());
        watch.and_then(|it| it.recent_steps()).unwrap_or_default()
    }

    pub fn has_gpu_work(&self) -> bool {
        self.watch.gpu_ns > 0
    }

    pub fn progress(&self) -> Progress {
        let (events, gpu_ns) = (self.output.events(), self.watch.gpu_ns);
        let stopped = match self.output.failure() {
            Some(error) => Some(format!("the recording has stopped, since {error}")),
            None => self
                .output
                .has_been_short_of_room()
                .then(|| "the disk has been nearly full, so less or nothing was kept".to_owned()),
        };
        let incidents = self.facts.notes().incidents.clone();
        let losses = stopped.into_iter().chain(self.facts.notes().losses()).collect();
        Progress { events, gpu_ns, incidents, losses }
    }

    /// The earliest time from `kept_from` on that a snapshot would need, if something that is going
    /// on proved to be slow. Other threads can go on recording all through a stall.
    pub(super) fn watched_from(&self, kept_from: Nanos) -> Option<Nanos> {
        let Shared { rules, step_rule, run_start, .. } = &self.watch;
        let mut begins = Vec::new();
        for (process, watch) in self.watches().filter(|_| !rules.is_empty()) {
            let (mut step_name, mut lead_in) = (None, 0);
            if let Some((source, name, series)) = step_rule.and_then(|_| watch.steps(*run_start)) {
                lead_in = series.median.saturating_mul(4);
                match source {
                    StepSource::Range | StepSource::Marked => step_name = Some(name),
                    _ => begins.extend(series.recent.back().map(|it| (it.end, lead_in))),
                }
            }
            let is_watched = |it: &OpenSliceFacts| {
                let name = without_number(&it.name);
                step_name == Some(name)
                    || rules.iter().any(|rule| rule.name == name || rule.name == it.name)
            };
            let open = self.open_slices(process).into_iter().filter(is_watched);
            begins.extend(open.map(|it| (it.begin, lead_in)));
        }
        let begins = begins.into_iter().filter(|(begin, _)| *begin >= kept_from);
        begins.map(|(begin, lead_in)| begin.saturating_sub(lead_in)).min()
    }

    /// By thread, and there the outermost first.
    pub fn open_slices(&self, process: ProcessId) -> Vec<OpenSliceFacts> {
        let Some(stream) = self.streams.all.get(process.0) else { return Vec::new() };
        let Some(segment) = stream.current.as_ref().or(stream.previous.as_ref()) else {
            return Vec::new();
        };
        let facts = |thread: ThreadId, slice: &OpenSlice| {
            let name = self.facts.types.name_of(slice.description, &segment.definitions).1;
            let (name, begin) = (String::from_utf8_lossy(name).into(), slice.begin);
            let (tid, roles) = (
                self.facts.subjects().threads[thread.0].tid,
                self.facts.types.roles(slice.event_type),
            );
            OpenSliceFacts { thread, tid, name, roles, begin }
        };
        let facts = &facts;
        let of = |&id: &ThreadId| self.timelines[id.0].nesting.all().map(move |it| facts(id, it));
        stream.threads.iter().flat_map(of).collect()
    }

    /// The totals and the steps up to `now`, if every event has been followed.
    pub fn whole_run(&self, now: Nanos) -> Option<WholeRun> {
        let Shared { ended_names, ended_steps, run_start, .. } = &self.watch;
        self.watch.is_complete.then_some(())?;
        let mut totals = BTreeMap::<(&str, &[u8]), (Sums, bool)>::new();
        let tables = self.watches().map(|(_, watch)| &watch.names).chain([ended_names]);
        for (sort, name, sums) in tables.flat_map(Names::iter).filter(|it| it.2.count > 0) {
            let kind = match sort {
                Sort::Slice(id) if self.facts.types.roles(id).is_added_by_tracer() => continue,
                Sort::Slice(id) => &self.facts.types.get(id).kind,
                Sort::Kernel => "kernel",
                Sort::Copy => "copy",
            };
            let total = totals.entry((kind, name)).or_default();
            total.0.merge(sums);
            total.1 |= matches!(sort, Sort::Slice(id) if self.facts.types.roles(id).contains(Roles::SAMPLED));
        }
        let total = |((kind, name), (sums, sampled)): ((&str, &[u8]), _)| NameTotal {
            kind: kind.into(),
            name: String::from_utf8_lossy(name).into(),
            sampled,
            sums,
        };
        let steps =
            self.watches().filter_map(|(id, it)| it.stored_steps(id, &self.facts, *run_start));
        Some(WholeRun {
            duration_ns: now.saturating_sub(*run_start),
            events: self.output.events(),
            totals: names::fit(
                totals.into_iter().map(total).collect(),
                self.history.room_for_totals(),
            ),
            steps: ended_steps.iter().cloned().chain(steps).collect(),
        })
    }
}
