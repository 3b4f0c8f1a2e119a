//! Answers what the collector asks about the run so far: steps, totals, losses and open slices.

use super::{
    ProcessWatch, Shared,
    names::{self, Names, Sort},
};
use crate::{
    Incident, NameTotal, Nanos, ProcessId, Recorder, Roles, SlowRule, SlowSlice, StepSource, Sums,
    ThreadId, WholeRun, recording::write::nesting::OpenSlice, without_number,
};
use std::{collections::BTreeMap, mem, ops::Range};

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

impl Recorder {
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

    /// The progress of each living process that has steps.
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
    pub(in crate::recording::write) fn watched_from(&self, kept_from: Nanos) -> Option<Nanos> {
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

    /// The open slices of a process, thread by thread and outermost first.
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
