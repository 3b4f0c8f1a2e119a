//! Follows the slices and the GPU work of one process.

use super::{
    Shared,
    names::{Names, Sort},
    series::{Occurrence, Series},
    steps::{Candidate, Steps},
};
use crate::{
    Nanos, ProcessId, ProcessSteps, Roles, SlowRule, SlowSlice, SlowSubject, StepSource, Sums,
    ThreadId,
    recording::write::{
        definitions::Definitions,
        facts::Facts,
        nesting::{Nesting, OpenSlice},
    },
    without_number,
};
use foldhash::fast::FixedState;
use std::{collections::VecDeque, hash::BuildHasher, ops::Range};

/// A slice that could be a step is compared with this many of those around it.
const MAX_DEPTH: usize = 64;
const MAX_DELAYS: usize = 64;
const NEIGHBOURS: usize = 32;
const OF_STEPS: Roles =
    Roles::STEP.union(Roles::ENDS_STEP).union(Roles::MODULE).union(Roles::LAUNCHES_GRAPH);

/// Where the slices or the work with one definition count.
#[derive(Clone, Copy, Default)]
struct Slot {
    name: u32,
    repeat: Option<u16>,
    rule: Option<u16>,
}

/// What a [`ProcessWatch`] needs of the recorder.
pub(in crate::recording::write) struct Context<'a> {
    pub process: ProcessId,
    pub facts: &'a Facts,
    pub definitions: &'a Definitions,
    pub shared: &'a mut Shared,
}

#[derive(Default)]
#[repr(align(128))] // See `branch`.
pub(in crate::recording::write) struct ProcessWatch {
    /// By the positions of descriptions, and of the names of work, in the current segment.
    slice_slots: Vec<Option<Slot>>,
    work_slots: Vec<Option<Slot>>,
    pub(super) names: Names,
    steps: Steps,
    /// For each rule, what has its name, and when the latest such mark was.
    named: Vec<(Series, Option<Nanos>)>,
    last_sampled: Nanos,
    /// The time between two slices is no step if it begins before this, since it may hide others.
    unseen_until: Nanos,
    /// When a thread last found its ring full, and how long it waited.
    delays: VecDeque<(ThreadId, Nanos, Nanos)>,
}

#[inline(always)]
fn is_range(roles: Roles) -> bool {
    roles & (Roles::USER_CODE | Roles::OPERATOR) == Roles::USER_CODE
        && roles.intersects(Roles::MARKER | Roles::OVERLAPS)
}

fn rule_for(name: &[u8], shared: &mut Shared) -> Option<u16> {
    let name = String::from_utf8_lossy(name);
    // A function goes by its name without its parameters, and a kernel without `void`.
    let function = name.split(['(', '<']).next().unwrap_or_default().trim_start_matches("void ");
    let spellings = [&*name, without_number(&name), function];
    let position = shared.rules.iter().position(|rule| spellings.contains(&&*rule.name))?;
    shared.is_matched[position] = true;
    Some(position as u16)
}

fn put(slots: &mut Vec<Option<Slot>>, position: u32, slot: Slot) -> Slot {
    slots.resize(slots.len().max(position as usize + 1), None);
    *slots[position as usize].insert(slot)
}

impl ProcessWatch {
    pub(in crate::recording::write) fn end_segment(&mut self) {
        self.slice_slots.clear();
        self.work_slots.clear();
    }

    pub(super) fn note_unseen(&mut self, until: Nanos) {
        self.unseen_until = self.unseen_until.max(until);
    }

    pub(super) fn note_delay(&mut self, thread: ThreadId, time: Nanos, waited: Nanos) {
        if self.delays.len() == MAX_DELAYS {
            // A slice that holds the older of these mostly holds the next as well.
            let oldest = self.delays.pop_front().map_or(0, |it| it.2);
            self.delays[0].2 = self.delays[0].2.saturating_add(oldest);
        }
        self.delays.push_back((thread, time, waited));
    }

    #[inline(always)]
    fn slot(&mut self, description: u32, context: &mut Context<'_>) -> Slot {
        match self.slice_slots.get(description as usize) {
            Some(&Some(slot)) => slot,
            _ => self.new_slot(description, context),
        }
    }

    #[inline(never)]
    fn new_slot(&mut self, description: u32, context: &mut Context<'_>) -> Slot {
        let (event_type, name) = context.facts.types.name_of(description, context.definitions);
        let (roles, mut slot) = (context.facts.types.roles(event_type), Slot::default());
        if context.shared.has_totals {
            slot.name = self.names.find(Sort::Slice(event_type), name);
        }
        if !context.shared.rules.is_empty() && !roles.is_added_by_tracer() {
            slot.rule = rule_for(name, context.shared);
        }
        if roles.contains(Roles::STEP) || is_range(roles) && !roles.intersects(OF_STEPS) {
            let is_marked = roles.contains(Roles::STEP);
            let source = if is_marked { StepSource::Marked } else { StepSource::Range };
            slot.repeat = self.steps.find(source, &String::from_utf8_lossy(name));
        }
        put(&mut self.slice_slots, description, slot)
    }

    /// Only needed for totals.
    #[inline(always)]
    pub(super) fn begin(&mut self, description: u32, context: &mut Context<'_>) {
        let name = self.slot(description, context).name;
        self.names.entries[name as usize].open += 1;
    }

    /// `around` has the slices that are still open on its thread.
    #[inline(always)]
    pub(super) fn end(
        &mut self,
        Closed { thread, slice, end, is_whole, nests }: Closed,
        around: &Nesting,
        context: &mut Context<'_>,
    ) {
        let roles = context.facts.types.roles(slice.event_type);
        if roles.contains(Roles::SAMPLED) {
            self.last_sampled = self.last_sampled.max(end);
        }
        let may_be_step = is_range(roles) || roles.intersects(OF_STEPS);
        if !(context.shared.has_totals || may_be_step || !context.shared.rules.is_empty()) {
            return;
        }
        let slot = self.slot(slice.description, context);
        let is_sampled = self.last_sampled > slice.begin && !roles.contains(Roles::SAMPLED);
        let it = Occurrence { thread: Some(thread), begin: slice.begin, end, is_sampled };
        if context.shared.has_totals {
            let open = &mut self.names.entries[slot.name as usize].open;
            *open = open.saturating_sub(1);
            // Ranges that need not nest are often requests that are served at the same time.
            let is_inner = *open > 0
                && nests
                && !roles.contains(Roles::OVERLAPS)
                && around.outwards().any(|it| self.slot(it.description, context).name == slot.name);
            let (ns, total_ns) = (it.ns(), if is_inner { 0 } else { it.ns() });
            let sums = Sums { count: 1, total_ns, min_ns: ns, max_ns: ns, bytes: 0 };
            self.names.entries[slot.name as usize].sums.merge(&sums);
        }
        if !is_whole {
            return;
        }
        if let Some(rule) = slot.rule {
            self.note_named(rule.into(), it, roles, context);
        }
        if let Some(position) = slot.repeat {
            let is_inside_repeat = nests
                && !roles.contains(Roles::STEP)
                && around.outwards().take(MAX_DEPTH).any(|outer| {
                    let outer = self.slot(outer.description, context).repeat;
                    outer.is_some_and(|outer| match outer == position {
                        true => !roles.contains(Roles::OVERLAPS),
                        false => self.steps.repeats[usize::from(outer)].repeats(),
                    })
                });
            if !is_inside_repeat {
                let cycle = self.steps.note_range(position, it, context.shared.run_start);
                if let Some(cycle) = cycle {
                    self.add_step(Candidate::Cycles(position), cycle, context);
                }
                self.add_step(Candidate::Slices(position), it, context);
            }
        } else if roles.intersects(OF_STEPS) {
            self.note_boundary(slice, it, around, context);
        }
    }

    #[inline(never)]
    fn note_boundary(
        &mut self,
        slice: OpenSlice,
        it: Occurrence,
        around: &Nesting,
        context: &mut Context<'_>,
    ) {
        let roles = context.facts.types.roles(slice.event_type);
        let bounds = [Roles::ENDS_STEP, Roles::MODULE, Roles::LAUNCHES_GRAPH];
        let Some(position) = bounds.iter().position(|&role| roles.contains(role)) else { return };
        let has_role =
            |it: &OpenSlice| context.facts.types.roles(it.event_type).contains(bounds[position]);
        if roles.contains(Roles::SAMPLED) || around.outwards().take(MAX_DEPTH).any(has_role) {
            return;
        }
        let name = context.facts.types.name_of(slice.description, context.definitions).1;
        // The arguments of an update tell optimisers of one class apart.
        let body = context.definitions.description(slice.description).1;
        let identity = if roles.contains(Roles::ENDS_STEP) { body } else { name };
        let identity = FixedState::default().hash_one(identity);
        let step = self.steps.note_boundary(position, (name, identity), it, self.last_sampled);
        step.into_iter().for_each(|it| self.add_step(Candidate::Between(position), it, context));
    }

    #[inline(always)]
    fn add_step(&mut self, candidate: Candidate, it: Occurrence, context: &mut Context<'_>) {
        let is_seen = matches!(candidate, Candidate::Slices(_)) || it.begin >= self.unseen_until;
        if let Some(rule) = context.shared.step_rule.filter(|_| is_seen) {
            self.check_step(rule, candidate, it, context);
        }
        match self.steps.series_mut(candidate) {
            Some(series) if is_seen => series.add(it, context.shared.run_start),
            Some(series) => series.index += 1,
            None => {}
        }
    }

    #[inline(never)]
    fn check_step(
        &self,
        rule: usize,
        candidate: Candidate,
        it: Occurrence,
        context: &mut Context<'_>,
    ) {
        let Some((_, name, series)) = self.steps.describe(candidate) else { return };
        if self.is_slow(&it, series, &context.shared.rules[rule])
            && self.steps.choose() == Some(candidate)
        {
            let subject = match candidate {
                Candidate::Slices(_) => SlowSubject::Region(name.into()),
                _ => SlowSubject::Interval,
            };
            report(rule, subject, &it, series, context);
        }
    }

    /// The time that tracing added does not count.
    #[inline]
    fn is_slow(&self, it: &Occurrence, series: &Series, rule: &SlowRule) -> bool {
        let limit = series.limit(rule);
        it.ns() > limit && {
            let delays = self.delays.iter().filter(|&&(thread, time, _)| {
                Some(thread) == it.thread && (it.begin..=it.end).contains(&time)
            });
            delays.fold(series.fair_ns(it), |ns, delay| ns.saturating_sub(delay.2)) > limit
        }
    }

    /// Notes something that a rule names. GPU work has no roles.
    #[inline(never)]
    fn note_named(
        &mut self,
        rule: usize,
        mut it: Occurrence,
        roles: Roles,
        context: &mut Context<'_>,
    ) {
        self.named.resize_with(context.shared.rules.len(), Default::default);
        if roles.contains(Roles::INSTANT) {
            let last = self.named[rule].1.replace(it.begin);
            let Some(begin) = last.filter(|&last| last >= self.unseen_until) else { return };
            it = Occurrence { begin, end: it.begin, is_sampled: self.last_sampled > begin, ..it };
        }
        let series = &self.named[rule].0;
        if self.is_slow(&it, series, &context.shared.rules[rule]) {
            let subject = match roles {
                _ if it.thread.is_none() => SlowSubject::GpuWork,
                _ if roles.contains(Roles::INSTANT) => SlowSubject::Interval,
                _ if roles.contains(Roles::API_CALL) => SlowSubject::Call,
                _ => SlowSubject::Region(context.shared.rules[rule].name.clone()),
            };
            report(rule, subject, &it, series, context);
        }
        self.named[rule].0.add(it, context.shared.run_start);
    }

    /// `text` is the position of its name in the segment, and `bytes` is `None` for a kernel.
    pub(super) fn gpu_work(
        &mut self,
        (text, name): (u32, &[u8]),
        (begin, end): (Nanos, Nanos),
        bytes: Option<u64>,
        context: &mut Context<'_>,
    ) {
        let slot = self.work_slots.get(text as usize).copied().flatten().unwrap_or_else(|| {
            let sort = if bytes.is_some() { Sort::Copy } else { Sort::Kernel };
            let rule = rule_for(name, context.shared);
            let name = if context.shared.has_totals { self.names.find(sort, name) } else { 0 };
            put(&mut self.work_slots, text, Slot { name, repeat: None, rule })
        });
        let it = Occurrence { thread: None, begin, end, is_sampled: false };
        if context.shared.has_totals {
            let (ns, bytes) = (it.ns(), bytes.unwrap_or(0));
            let sums = Sums { count: 1, total_ns: ns, min_ns: ns, max_ns: ns, bytes };
            self.names.entries[slot.name as usize].sums.merge(&sums);
        }
        if let Some(rule) = slot.rule {
            self.note_named(rule.into(), it, Roles::empty(), context);
        }
    }

    /// The last step of a process that has ended can be slow too.
    pub(super) fn check_last_steps(&self, context: &mut Context<'_>) {
        let Some(rule) = context.shared.step_rule else { return };
        for (candidate, it) in self.last_steps() {
            self.check_step(rule, candidate, it, context);
        }
    }

    fn last_steps(&self) -> impl Iterator<Item = (Candidate, Occurrence)> {
        self.steps.last_steps().into_iter().filter(|(_, it)| it.begin >= self.unseen_until)
    }

    /// The latest steps that are over, oldest first.
    pub(super) fn recent_steps(&self) -> Option<Vec<Range<Nanos>>> {
        let candidate = self.steps.choose()?;
        let (.., series) = self.steps.describe(candidate)?;
        let last = self.last_steps().filter(|it| it.0 == candidate).map(|it| it.1);
        let last = last.filter(|it| self.steps.seems_over(candidate, it));
        Some(series.recent.iter().copied().chain(last).map(|it| it.begin..it.end).collect())
    }

    /// The steps so far, with their source and their name.
    pub(super) fn steps(&self, run_start: Nanos) -> Option<(StepSource, &str, Series)> {
        let candidate = self.steps.choose()?;
        let (source, name, series) = self.steps.describe(candidate)?;
        let mut series = series.clone();
        let last = self.last_steps().filter(|it| it.0 == candidate);
        last.for_each(|(_, it)| series.add(it, run_start));
        Some((source, name, series))
    }

    pub(super) fn stored_steps(
        &self,
        process: ProcessId,
        facts: &Facts,
        run_start: Nanos,
    ) -> Option<ProcessSteps> {
        let (source, name, series) = self.steps(run_start)?;
        let process = &facts.subjects().processes[process.0];
        Some(ProcessSteps {
            pid: process.pid,
            rank: process.rank,
            name: name.into(),
            source,
            last_index: series.index,
            recent_ends: series.recent.iter().map(|it| it.end.saturating_sub(run_start)).collect(),
            times: series.times,
        })
    }
}

/// A slice that has just ended.
#[derive(Clone, Copy)]
pub(in crate::recording::write) struct Closed {
    pub thread: ThreadId,
    pub slice: OpenSlice,
    pub end: Nanos,
    /// Whether the program ended it.
    pub is_whole: bool,
    pub nests: bool,
}

#[cold]
fn report(
    rule: usize,
    subject: SlowSubject,
    it: &Occurrence,
    series: &Series,
    context: &mut Context<'_>,
) {
    let (subjects, rule) = (context.facts.subjects(), &context.shared.rules[rule]);
    let neighbours =
        series.recent.iter().rev().filter(|other| {
            other.thread == it.thread && !other.is_sampled && other.end <= it.begin
        });
    let slow = SlowSlice {
        name: rule.name.clone(),
        subject,
        index: series.index + 1,
        time: it.begin..it.end,
        limit_ns: series.limit(rule),
        median_ns: series.median,
        pid: subjects.processes[context.process.0].pid,
        tid: it.thread.and_then(|id| subjects.threads.get(id.0)).map_or(0, |thread| thread.tid),
        neighbours: neighbours.take(NEIGHBOURS).map(|it| it.begin..it.end).collect(),
    };
    context.shared.add_slow(slow);
}
