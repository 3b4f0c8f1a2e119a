//! The steps of a run: how long a typical one takes, and what the slowest had more of.
//!
//! The walk only notes when each step began and ended. The few steps that are then of interest are
//! read again ([`breakdown`]), so neither time nor memory is spent on the contents of the others.

mod boundaries;
mod breakdown;
mod choice;
mod comparison;
mod merged;
mod neighbours;
mod repeats;
mod report;
mod tally;

pub(crate) use comparison::Excess;
pub(crate) use neighbours::{Difference, compare as compare_with_neighbours};
pub(crate) use report::{Place, Steps, StepsReport};
pub(crate) use rocsys_trace_schema::{StepSource as Source, without_number};

use super::{Analysis, JobInput, RecordingInput, add};
use crate::walk::{Beginning, Launch, Observer, Span};
use boundaries::Boundaries;
use merged::Merged;
use repeats::Repeats;
use rocsys_trace_schema::{Ending, Nanos, Roles};
use serde::{Deserialize, Serialize};
use std::{
    array,
    collections::{BTreeMap, btree_map::Entry},
    io, mem,
};

/// Running totals of a thread, whose differences describe a step.
#[derive(Clone, Copy, Default)]
struct Progress {
    waited: Nanos,
    sampled_slices: u64,
    /// The most that it lost to sampled replays of graphs.
    graph_cost: Nanos,
}

const WAITS_FOR_RANKS: Roles = Roles::COLLECTIVE.union(Roles::MESSAGE_PASSING);
/// The most that recording the kernels of a replay is assumed to take, and for each of them.
const SAMPLED_REPLAY_COST: Nanos = 1_000_000;
const SAMPLED_NODE_COST: Nanos = 5000;

const WAITS: Roles = Roles::BLOCKS.union(WAITS_FOR_RANKS);
/// Slices that end steps, unless they are inside another such.
const BOUNDS: Roles = Roles::ENDS_STEP.union(Roles::MODULE);
const NOTED: Roles =
    WAITS.union(Roles::SAMPLED).union(Roles::STEP).union(BOUNDS).union(Roles::LAUNCHES_GRAPH);

#[derive(Serialize, Deserialize)]
pub(crate) struct StepFinder {
    // Of the recording that is being read.
    #[serde(skip)]
    step_name: Option<String>,
    #[serde(skip)]
    threads: Vec<Progress>,
    /// For each thread that is launching a sampled replay, the most that this costs; otherwise 0.
    #[serde(skip)]
    launch_costs: Vec<Nanos>,
    #[serde(skip)]
    repeats: Repeats,
    /// Optimiser updates, model calls and graph replays.
    #[serde(skip)]
    boundaries: [Boundaries; 3],

    /// Of the recordings that have ended. Ranks can differ in what their steps are.
    found: BTreeMap<(Source, String), Merged>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct SpanState {
    /// Whether it is, or is inside, a range that is known to repeat.
    is_in_repeat: bool,
    /// How many optimiser updates and modules it is or is inside.
    updates: u8,
    modules: u8,
    /// Whether it is a range that could be a step, and its place among the repeats if it has one.
    is_candidate: bool,
    position: Option<u16>,
    /// Of the innermost range so far; 0 for none.
    name_hash: u16,
}

#[inline(always)]
fn is_range(roles: Roles) -> bool {
    roles & (Roles::USER_CODE | Roles::OPERATOR) == Roles::USER_CODE
        && roles.intersects(Roles::MARKER | Roles::OVERLAPS)
}

impl Observer for StepFinder {
    type SpanState = SpanState;

    #[inline(always)]
    fn begin(&mut self, span: &Beginning<'_>, parent: Option<&SpanState>) -> SpanState {
        let (roles, parent) = (span.slice.roles, parent.copied().unwrap_or_default());
        let mut state = SpanState { is_candidate: false, ..parent };
        if roles.intersects(BOUNDS) {
            state.updates = state.updates.saturating_add(roles.contains(Roles::ENDS_STEP).into());
            state.modules = state.modules.saturating_add(roles.contains(Roles::MODULE).into());
        } else if !state.is_in_repeat && is_range(roles) {
            (state.name_hash, state.position) = self.repeats.look_up(span.slice);
            // `level 2` inside `level 1` is recursion, and no further step.
            state.is_candidate = state.name_hash != parent.name_hash;
            state.is_in_repeat =
                state.position.is_some_and(|it| self.repeats.all[usize::from(it)].repeats());
        }
        state
    }

    #[inline(always)]
    fn end(&mut self, span: &Span<'_>, state: SpanState) -> io::Result<()> {
        if state.is_candidate || span.slice.roles.intersects(NOTED) || self.step_name.is_some() {
            self.note(span, state)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn launch(&mut self, launch: &Launch<'_>) {
        if launch.work.is_sample {
            let cost = &mut self.launch_costs[launch.call.thread.index()];
            *cost = (*cost).max(SAMPLED_REPLAY_COST).saturating_add(SAMPLED_NODE_COST);
        }
    }
}

impl StepFinder {
    #[inline(never)]
    fn note(&mut self, span: &Span<'_>, state: SpanState) -> io::Result<()> {
        let slice = span.slice;
        let progress = &mut self.threads[slice.thread.index()];
        progress.sampled_slices += u64::from(slice.is(Roles::SAMPLED));
        if slice.roles.intersects(WAITS) {
            add(&mut progress.waited, span.self_ns);
        }
        // A replay belongs to the step that it begins, so it counts only from here on.
        let cost = mem::take(&mut self.launch_costs[slice.thread.index()]);
        let graph_cost = progress.graph_cost.saturating_add(cost);
        let progress = mem::replace(progress, Progress { graph_cost, ..*progress });
        if span.ending != Ending::Normal || !span.is_outermost {
            return Ok(());
        }
        let [updates, models, replays] = &mut self.boundaries;
        if let Some(name) = &self.step_name {
            if *name == *slice.name || name == without_number(&slice.name) {
                self.repeats.add(span, Source::Named, None, progress);
            }
        } else if slice.is(Roles::STEP) {
            self.repeats.add(span, Source::Marked, None, progress);
        } else if slice.is(Roles::ENDS_STEP) && state.updates == 1 {
            updates.add(span, progress)?;
        } else if slice.is(Roles::MODULE) && state.modules == 1 && !slice.is(Roles::SAMPLED) {
            models.add(span, progress)?;
        } else if slice.is(Roles::LAUNCHES_GRAPH) {
            replays.add(span, progress)?;
        } else if state.is_candidate {
            self.repeats.add(span, Source::Range, state.position, progress);
        }
        Ok(())
    }

    fn add_found(&mut self, key: (Source, String), steps: Merged) {
        match self.found.entry(key) {
            Entry::Occupied(known) => known.into_mut().merge(steps),
            Entry::Vacant(vacant) => _ = vacant.insert(steps),
        }
    }
}

impl Analysis for StepFinder {
    type Report = StepsReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        Ok(Self {
            step_name: input.step_name.map(str::to_owned),
            threads: vec![Progress::default(); input.run.threads.len()],
            launch_costs: vec![0; input.run.threads.len()],
            repeats: Repeats::default(),
            boundaries: array::from_fn(|_| Boundaries::new(input.store)),
            found: BTreeMap::new(),
        })
    }

    fn end_recording(&mut self, input: &RecordingInput<'_>) -> io::Result<()> {
        let boundaries =
            self.boundaries.each_mut().map(|it| mem::replace(it, Boundaries::new(input.store)));
        let repeats = mem::take(&mut self.repeats).all;
        let Some(choice) = choice::choose(repeats, boundaries, input.run)? else {
            return Ok(());
        };
        let name = input.step_name.unwrap_or(&choice.name);
        let process_of = |thread| input.run.thread(thread).process;
        let processes = Vec::from_iter(choice.threads.iter().map(|it| process_of(it.0)));
        for (thread, tally) in choice.threads {
            // The steps of the whole run are counted for each process.
            let is_alone = || processes.iter().filter(|&&it| it == process_of(thread)).count() == 1;
            let counted = input.run.whole_run.iter().flat_map(|it| &it.steps).rfind(|it| {
                (it.pid, it.source) == (input.run.process(process_of(thread)).pid, choice.source)
                    && (it.name == name || choice.source.first_has_start_up())
            });
            let steps =
                Merged::of(tally, choice.source, input, thread, counted.filter(|_| is_alone()));
            self.add_found((choice.source, name.to_owned()), steps);
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        other.found.into_iter().for_each(|(key, steps)| self.add_found(key, steps));
    }

    fn finish(self, input: &JobInput<'_>) -> io::Result<StepsReport> {
        let found = self.found.into_iter().max_by_key(|(_, steps)| steps.total_ns);
        let steps = found.map(|((source, name), steps)| steps.finish(source, name, input));
        Ok(StepsReport { steps: steps.transpose()? })
    }
}
