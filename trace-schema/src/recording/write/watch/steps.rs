//! Finds the steps of a process as it runs, by the rules that the summary applies afterwards.

use super::series::{Occurrence, Series};
use crate::{Nanos, StepSource, ThreadId, without_number};
use foldhash::HashMap;
use std::cmp::Reverse;

/// How many names of ranges are looked at, and how many of those are followed once they repeat.
const MAX_NAMES: usize = 1 << 12;
const MAX_FOLLOWED: usize = 1 << 8;
/// A range must come this often to be a step, and more often if its name ends in a number.
const LEAST_COUNT: u64 = 3;
const LEAST_NUMBERED_COUNT: u64 = 5;
/// After this many slices of a range, it is known whether there is time between them.
const TRIAL: u64 = 16;
/// A step with more optimisers or graphs than this is cut into several.
const MAX_IN_STEP: usize = 1024;
const MAX_THREADS: usize = 1024;

/// The slices of one name, on all threads.
pub(super) struct Repeat {
    pub name: String,
    pub source: StepSource,
    least_count: u64,
    pub last: Option<Occurrence>,
    first_begin: Nanos,
    /// How many slices took three quarters of the time up to the next.
    filling: u64,
    /// Both are made when the name comes again. Cycles go from each beginning to the next.
    pub slices: Option<Box<Series>>,
    pub cycles: Option<Box<Series>>,
}

impl Repeat {
    #[cold]
    #[inline(never)]
    fn follow(&mut self, first: Occurrence, run_start: Nanos) {
        self.slices.insert(Box::default()).add(first, run_start);
        self.cycles = (self.source == StepSource::Range).then(Box::default);
    }

    fn count(&self) -> u64 {
        self.slices.as_ref().map_or(0, |it| it.count())
    }

    fn total_ns(&self) -> Nanos {
        self.slices.as_ref().map_or(0, |it| it.total_ns())
    }

    #[inline]
    pub(super) fn repeats(&self) -> bool {
        self.count() >= self.least_count
    }

    fn fills_its_time(&self) -> bool {
        self.filling > self.count().saturating_sub(1) / 2
    }

    fn last_end(&self) -> Nanos {
        self.last.map_or(0, |it| it.end)
    }
}

/// One of the series that can be the steps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Candidate {
    Slices(u16),
    Cycles(u16),
    Between(usize),
}

/// The step that a thread is in, where steps lie between updates, model calls or replays.
#[derive(Clone)]
struct OpenStep {
    /// `None` for the first, which holds the start of the program.
    begin: Option<Nanos>,
    last: Occurrence,
    /// The latest slice of a sampled step, as of the last boundary.
    last_sampled: Nanos,
    identities: Vec<u64>,
    /// How many the step before it had.
    usual_count: usize,
}

pub(super) const BETWEEN: [StepSource; 3] =
    [StepSource::Optimizer, StepSource::Model, StepSource::GraphReplay];

#[derive(Default)]
struct Between {
    name: String,
    series: Series,
    threads: HashMap<ThreadId, OpenStep>,
}

#[derive(Default)]
pub(super) struct Steps {
    pub repeats: Vec<Repeat>,
    positions: HashMap<(StepSource, String), u16>,
    followed: usize,
    between: [Between; 3],
}

impl Steps {
    /// The position among the repeats of a range with this name.
    pub(super) fn find(&mut self, source: StepSource, name: &str) -> Option<u16> {
        let key = (source, without_number(name).to_owned());
        if let Some(&position) = self.positions.get(&key) {
            return Some(position);
        }
        if self.repeats.len() >= MAX_NAMES + usize::from(source == StepSource::Marked) {
            return None;
        }
        self.repeats.push(Repeat {
            name: if key.1.is_empty() { "(number)".into() } else { key.1.clone() },
            source,
            least_count: match source {
                StepSource::Marked => 2,
                _ if key.1.len() < name.len() => LEAST_NUMBERED_COUNT,
                _ => LEAST_COUNT,
            },
            last: None,
            first_begin: 0,
            filling: 0,
            slices: None,
            cycles: None,
        });
        Some(*self.positions.entry(key).or_insert(self.repeats.len() as u16 - 1))
    }

    /// Notes a slice of a repeat, and gives the cycle that it ends. The caller adds both.
    #[inline(always)]
    pub(super) fn note_range(
        &mut self,
        position: u16,
        it: Occurrence,
        run_start: Nanos,
    ) -> Option<Occurrence> {
        let repeat = &mut self.repeats[usize::from(position)];
        let Some(last) = repeat.last.replace(it) else {
            repeat.first_begin = it.begin;
            return None;
        };
        if repeat.slices.is_none() && self.followed < MAX_FOLLOWED {
            self.followed += 1;
            repeat.follow(last, run_start);
        }
        repeat.filling += u64::from(it.begin.saturating_sub(last.end) <= last.ns() / 3);
        if last.thread != it.thread
            || repeat.count() == TRIAL && (self.followed == 1 || repeat.fills_its_time())
        {
            repeat.cycles = None;
        }
        repeat.cycles.is_some().then_some(Occurrence { end: it.begin, ..last })
    }

    /// Notes an update, a model call or a replay, and gives the step that is now known to be over:
    /// that is when an optimiser, a model or a graph comes again.
    pub(super) fn note_boundary(
        &mut self,
        position: usize,
        (name, identity): (&[u8], u64),
        it: Occurrence,
        last_sampled: Nanos,
    ) -> Option<Occurrence> {
        let (source, between) = (BETWEEN[position], &mut self.between[position]);
        if between.series.count() == 0 {
            between.name = String::from_utf8_lossy(name).into();
        }
        let Some(open) = between.threads.get_mut(&it.thread?) else {
            if between.threads.len() == MAX_THREADS {
                between.threads.clear();
            }
            let begin = (source == StepSource::GraphReplay).then_some(it.begin);
            let identities = vec![identity];
            let open = OpenStep { begin, last: it, last_sampled, identities, usual_count: 0 };
            between.threads.insert(it.thread?, open);
            return None;
        };
        let gap = it.begin.saturating_sub(open.last.end);
        let usual = if between.series.count() > 0 { between.series.median } else { Nanos::MAX };
        let is_at_once = source == StepSource::Optimizer && gap < open.last.ns().min(usual / 20);
        let mut step = None;
        if open.identities.len() == MAX_IN_STEP
            || open.identities.contains(&identity) && !is_at_once
        {
            if source == StepSource::GraphReplay {
                (open.last.end, open.last_sampled) = (it.begin, last_sampled);
            }
            step = open.as_step();
            between.series.index += u64::from(step.is_none());
            open.begin = Some(open.last.end);
            open.usual_count = open.identities.drain(..).count();
        }
        (open.last, open.last_sampled) = (it, last_sampled);
        open.identities.push(identity);
        step
    }

    /// The steps that are over unless another optimiser or model follows.
    pub(super) fn last_steps(&self) -> Vec<(Candidate, Occurrence)> {
        let steps = |position: usize| {
            let steps = self.between[position].threads.values().filter_map(OpenStep::as_step);
            steps.map(move |step| (Candidate::Between(position), step))
        };
        (0..BETWEEN.len()).filter(|&it| BETWEEN[it].first_has_start_up()).flat_map(steps).collect()
    }

    /// Whether one of the [last steps](Self::last_steps) has had as many optimisers or models as the
    /// step before it.
    pub(super) fn seems_over(&self, candidate: Candidate, step: &Occurrence) -> bool {
        let (Candidate::Between(at), Some(thread)) = (candidate, step.thread) else { return true };
        self.between[at]
            .threads
            .get(&thread)
            .is_some_and(|it| it.identities.len() >= it.usual_count)
    }

    #[inline]
    pub(super) fn series_mut(&mut self, candidate: Candidate) -> Option<&mut Series> {
        match candidate {
            Candidate::Slices(at) => self.repeats[usize::from(at)].slices.as_deref_mut(),
            Candidate::Cycles(at) => self.repeats[usize::from(at)].cycles.as_deref_mut(),
            Candidate::Between(at) => Some(&mut self.between[at].series),
        }
    }

    #[inline]
    pub(super) fn describe(&self, candidate: Candidate) -> Option<(StepSource, &str, &Series)> {
        Some(match candidate {
            Candidate::Slices(at) => {
                let repeat = &self.repeats[usize::from(at)];
                (repeat.source, &repeat.name, repeat.slices.as_deref()?)
            }
            Candidate::Cycles(at) => {
                let repeat = &self.repeats[usize::from(at)];
                (StepSource::Cycle, &repeat.name, repeat.cycles.as_deref()?)
            }
            Candidate::Between(at) => {
                (BETWEEN[at], &self.between[at].name, &self.between[at].series)
            }
        })
    }

    /// Which of the series so far are the steps.
    pub(super) fn choose(&self) -> Option<Candidate> {
        let time = |it| self.describe(it).map_or(0, |(.., series)| series.total_ns());
        let prefer = |first: Option<Candidate>, second: Option<Candidate>, factor: u64| {
            let is_second = first.zip(second).is_some_and(|(a, b)| time(a) < time(b) / factor);
            if is_second { second } else { first.or(second) }
        };
        let [updates, models, replays] = [0, 1, 2]
            .map(|at| (self.between[at].series.count() > 0).then_some(Candidate::Between(at)));
        let marked = self.longest(StepSource::Marked).map(Candidate::Slices);
        let longest = self.longest(StepSource::Range);
        let ranges = longest.map(|it| self.cycles_around(it).unwrap_or(Candidate::Slices(it)));
        prefer(marked, updates, 2).or(prefer(ranges, prefer(models, replays, 1), 2))
    }

    fn repeating(&self, source: StepSource) -> impl Iterator<Item = (u16, &Repeat)> {
        (0..).zip(&self.repeats).filter(move |(_, it)| it.source == source && it.repeats())
    }

    fn longest(&self, source: StepSource) -> Option<u16> {
        let order = |(_, it): &(u16, &Repeat)| (Reverse(it.total_ns()), it.first_begin);
        self.repeating(source).min_by_key(order).map(|(position, _)| position)
    }

    /// A loop with no range of its own, whose parts each have one.
    fn cycles_around(&self, longest: u16) -> Option<Candidate> {
        let longest =
            Some(&self.repeats[usize::from(longest)]).filter(|it| !it.fills_its_time())?;
        let thread = |it: &Repeat| it.last.map(|last| last.thread);
        let is_part = |(_, it): &(u16, &Repeat)| {
            thread(it) == thread(longest)
                && it.count().abs_diff(longest.count()) <= 1
                && it.first_begin < longest.last_end()
                && longest.first_begin < it.last_end()
        };
        let parts = Vec::from_iter(self.repeating(StepSource::Range).filter(is_part));
        let time = parts.iter().map(|(_, it)| it.total_ns()).fold(0, Nanos::saturating_add);
        let extent = longest.last_end().saturating_sub(longest.first_begin);
        let (position, first) = parts.iter().min_by_key(|(_, it)| it.first_begin)?;
        (parts.len() >= 2 && time >= extent / 2 && first.cycles.is_some())
            .then_some(Candidate::Cycles(*position))
    }
}

impl OpenStep {
    fn as_step(&self) -> Option<Occurrence> {
        let begin = self.begin?;
        Some(Occurrence { begin, is_sampled: self.last_sampled > begin, ..self.last })
    }
}
