//! Joins the steps of all threads and ranks, and picks the typical and the slowest.

use super::{
    Source,
    breakdown::{Breakdown, Subject},
    comparison,
    report::{Place, SlowStep, Steps, Typical, WarmUp},
    tally::{Lengths, Step, Tally},
};
use crate::analyses::{JobInput, RecordingInput, add};
use rocsys_trace_schema::{Nanos, ProcessSteps, ThreadId};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap, io, ops::Range, sync::Arc};

const SLOWEST_LISTED: usize = 5;
/// The contents of a typical step are the mean of up to this many.
const TYPICAL_STEPS: usize = 32;

/// A thread of a recording.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Runner {
    position: usize,
    thread: ThreadId,
    rank: u32,
}

impl Runner {
    fn place(self, step: &Step) -> Place {
        let (Self { position, thread, rank }, &Step { index, begin, end, .. }) = (self, step);
        Place { index, ns: step.ns(), rank, position, thread, begin, end }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Candidate {
    step: Step,
    runner: Runner,
    is_slow: bool,
    /// The typical steps of its own thread, since ranks can differ in every step.
    typical: Arc<[Step]>,
}

impl Candidate {
    fn excess(&self) -> Nanos {
        self.step.ns().saturating_sub(self.typical[0].ns())
    }

    /// A stall on one rank makes the step slow on all. It is best explained by the rank that
    /// spent the most time on something other than waiting.
    fn interest(&self) -> (bool, Nanos, Reverse<Runner>) {
        let Step { waited, .. } = self.step;
        let time = self.step.fair_ns().saturating_sub(if self.is_slow { waited } else { 0 });
        (self.is_slow, time, Reverse(self.runner))
    }
}

/// The thread that stands for all: that with the most steps, and of those the first.
#[derive(Serialize, Deserialize)]
struct Example {
    count: u64,
    sampled_count: u64,
    runner: Runner,
    warm_up: Vec<Step>,
    kept: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Merged {
    runners: u64,
    pub total_ns: Nanos,
    warm_up_ns: Nanos,
    lengths: Lengths,
    /// The time that slow steps lost and their number, on the thread where they lost the most.
    most_slow: (Nanos, u64),
    steady_times: BTreeMap<usize, Range<Nanos>>,
    /// By index.
    slowest: BTreeMap<u64, Candidate>,
    example: Example,
}

impl Merged {
    pub(super) fn of(
        mut tally: Tally,
        source: Source,
        input: &RecordingInput<'_>,
        thread: ThreadId,
        whole_run: Option<&ProcessSteps>,
    ) -> Self {
        let rank =
            input.process_ranks[input.run.thread(thread).process.index()].unwrap_or(input.rank);
        let runner = Runner { position: input.position, thread, rank };
        let is_window = input.run.window_offset > 0;
        let mut warm_up = tally.take_warm_up(source.first_has_start_up(), is_window);
        let steady = warm_up.last().map_or(tally.first_begin, |step| step.end)..tally.last_end;
        if is_window {
            warm_up.clear();
            let run_start = input.run.origin.start - input.run.window_offset;
            let last_index = whole_run.and_then(|it| it.index_at(tally.last_end - run_start));
            last_index.into_iter().for_each(|index| tally.number_up_to(index));
        }
        let Tally { count, sampled_count, total_ns, mut lengths, kept, slowest, .. } = tally;
        let (limit, usual) = (lengths.slow_limit(), lengths.usual());
        let (slow_count, slow_ns) = usual.above(limit);
        let median = usual.percentile(50);
        let lost = slow_ns.saturating_sub(slow_count.saturating_mul(median));
        let typical = Arc::from(typical_steps(&kept, median, &slowest));
        let slowest = slowest.into_iter().map(|step| {
            (
                step.index,
                Candidate {
                    step,
                    runner,
                    is_slow: step.fair_ns() > limit,
                    typical: Arc::clone(&typical),
                },
            )
        });
        Self {
            runners: 1,
            total_ns,
            warm_up_ns: warm_up.iter().map(Step::ns).fold(0, Nanos::saturating_add),
            most_slow: (lost, slow_count),
            steady_times: BTreeMap::from([(input.position, steady)]),
            slowest: slowest.collect(),
            lengths,
            example: Example { count, sampled_count, runner, warm_up, kept },
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.runners += other.runners;
        add(&mut self.total_ns, other.total_ns);
        add(&mut self.warm_up_ns, other.warm_up_ns);
        self.lengths.merge(other.lengths);
        self.most_slow = self.most_slow.max(other.most_slow);
        for (position, time) in other.steady_times {
            let known = self.steady_times.entry(position).or_insert(time.clone());
            *known = known.start.min(time.start)..known.end.max(time.end);
        }
        for (index, candidate) in other.slowest {
            if self.slowest.get(&index).is_none_or(|known| candidate.interest() > known.interest())
            {
                self.slowest.insert(index, candidate);
            }
        }
        let order = |it: &Example| (Reverse(it.count), it.runner);
        if order(&other.example) < order(&self.example) {
            self.example = other.example;
        }
    }

    pub(super) fn finish(
        mut self,
        source: Source,
        name: String,
        input: &JobInput<'_>,
    ) -> io::Result<Steps> {
        let Example { count, sampled_count, runner, warm_up, kept } = self.example;
        let (limit, usual) = (self.lengths.slow_limit(), self.lengths.usual());
        let [median_ns, p99_ns] = [50, 99].map(|percent| usual.percentile(percent));
        let mut slowest = Vec::from_iter(self.slowest.into_values());
        slowest.sort_by_key(|it| Reverse((it.is_slow, it.step.fair_ns())));

        // One thread's histogram has all its slow steps, and the list has those of all threads.
        let is_outlier = |it: &Candidate| it.is_slow && it.step.fair_ns() > limit;
        let listed = slowest.iter().filter(|it| is_outlier(it));
        let lost = listed.clone().map(|it| it.step.ns() - median_ns).fold(0, Nanos::saturating_add);
        let (slow_count, slow_excess_ns) = match (listed.count() as u64, self.most_slow) {
            (listed, (lost, count)) if listed > 0 && count > listed => (count, lost),
            (listed, _) => (listed, lost),
        };

        let mut points =
            BTreeMap::from_iter(warm_up.iter().chain(&kept).map(|it| (it.index, it.ns())));
        points.extend(slowest.iter().map(|it| (it.step.index, it.step.ns())).take(100));
        slowest.truncate(SLOWEST_LISTED);
        slowest.sort_by_key(|it| Reverse(it.step.ns()));
        let listed = Vec::from_iter(slowest.iter().map(|it| it.step));
        let typical = typical_steps(&kept, median_ns, &listed);

        let slices =
            matches!(source, Source::Named | Source::Marked | Source::Range).then_some(&*name);
        let mut wanted = BTreeMap::from([(runner, vec![typical.clone()])]);
        for it in slowest.iter().filter(|it| it.excess() > 0) {
            wanted
                .entry(it.runner)
                .or_insert_with(|| vec![it.typical.to_vec()])
                .push(vec![it.step]);
        }
        let read = read_again(slices, wanted, input)?;
        let slowest = slowest.iter().map(|it| {
            let [usual, own] =
                [None, Some(it.step.index)].map(|index| read.get(&(it.runner, index)));
            let excess = it.excess();
            let more = usual.zip(own).map(|(usual, own)| comparison::more_than(own, usual, excess));
            let more = more.unwrap_or_default();
            SlowStep {
                place: it.runner.place(&it.step),
                is_outlier: is_outlier(it),
                is_sampled: it.step.is_sampled(),
                overhead_ns: input.recordings[it.runner.position]
                    .run()
                    .thread(it.runner.thread)
                    .overhead,
                cause: comparison::cause(&more, excess),
                more,
            }
        });
        Ok(Steps {
            name,
            source,
            count,
            sampled_count,
            runners: self.runners,
            total_ns: self.total_ns / self.runners,
            median_ns,
            p99_ns,
            warm_up: WarmUp { count: warm_up.len() as u64, ns: self.warm_up_ns / self.runners },
            steady_times: self.steady_times,
            slow_limit_ns: limit,
            slow_count,
            slow_excess_ns,
            slowest: slowest.collect(),
            is_explained: false,
            typical: Typical::new(runner.place(&typical[0]), &read[&(runner, None)]),
            points: points.into_iter().map(|(index, ns)| [index as f64, ns as f64]).collect(),
        })
    }
}

/// The step that is closest to the median, and then its neighbours of about that length.
/// `slowest` has the longest first, and is not empty.
fn typical_steps(kept: &[Step], median: Nanos, slowest: &[Step]) -> Vec<Step> {
    let best =
        kept.iter().chain(slowest).min_by_key(|it| (it.is_sampled(), it.ns().abs_diff(median)));
    let best = *best.expect("a tally has a step after its warm-up");
    let is_like = |step: &&Step| {
        step.index != best.index
            && step.is_sampled() == best.is_sampled()
            && step.ns().abs_diff(median) <= median / 10
            && slowest.iter().take(SLOWEST_LISTED).all(|it| it.index != step.index)
    };
    let mut steps = Vec::from_iter(kept.iter().filter(is_like).copied());
    steps.sort_by_key(|step| step.index.abs_diff(best.index));
    [best].into_iter().chain(steps).take(TYPICAL_STEPS).collect()
}

/// For each thread, `wanted` has its typical steps and then each slow one by itself. The contents
/// of a slow one are given by its index.
fn read_again(
    name: Option<&str>,
    wanted: BTreeMap<Runner, Vec<Vec<Step>>>,
    input: &JobInput<'_>,
) -> io::Result<BTreeMap<(Runner, Option<u64>), Breakdown>> {
    let mut read = BTreeMap::new();
    for (runner, mut groups) in wanted {
        // No step may be in two groups.
        let mut typical = groups.remove(0);
        groups.retain(|it| it[0].index != typical[0].index);
        typical.retain(|step| groups.iter().all(|it| it[0].index != step.index));
        let indices = Vec::from_iter(groups.iter().map(|it| Some(it[0].index)).chain([None]));
        groups.push(typical);
        let subject =
            Subject { recording: &input.recordings[runner.position], thread: runner.thread, name };
        read.extend(indices.into_iter().map(|index| (runner, index)).zip(subject.read(&groups)?));
    }
    Ok(read)
}
