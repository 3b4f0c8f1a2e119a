//! How the ranks of a job differ, what they send each other, and which one the others wait for.

mod blame;
mod findings;
mod history;
mod report;
mod spread;
mod timeline;
pub(crate) mod traffic;
mod waiting;

pub(crate) use report::RanksReport;

use super::{Analysis, JobInput, RecordingInput};
use crate::{
    alignment::PartSorter,
    messages::may_use_mpi,
    walk::{Beginning, Observer, SampleNames, Span},
};
use rocsys_trace_schema::{Sample, SampleClock, Wait, WaitKind};
use serde::{Deserialize, Serialize};
use spread::{Extremes, RankTimes};
use std::{collections::BTreeMap, io};
use timeline::{Place, TimelineBuilder, Timelines};
use waiting::MpiTime;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RankComparison {
    /// These three are filled during a walk, if the job has several ranks.
    #[serde(skip)]
    thread_ranks: Vec<Option<u32>>,
    #[serde(skip)]
    times: BTreeMap<u32, RankTimes>,
    /// A recording without MPI needs none.
    #[serde(skip)]
    builder: Option<Box<TimelineBuilder>>,

    extremes: Extremes,
    /// By the position of each recording that uses MPI.
    timelines: BTreeMap<usize, Timelines>,
}

impl RankComparison {
    pub(super) fn add_collectives_of(
        &self,
        position: usize,
        parts: &mut PartSorter<'_>,
    ) -> io::Result<()> {
        self.timelines.get(&position).map_or(Ok(()), |it| it.posted.add_collectives(parts))
    }
}

impl Observer for RankComparison {
    type SpanState = Place;

    #[inline(always)]
    fn begin(&mut self, span: &Beginning<'_>, _: Option<&Place>) -> Place {
        let Some(builder) = &mut self.builder else { return Place::default() };
        builder.begin(span)
    }

    #[inline(always)]
    fn end(&mut self, span: &Span<'_>, outer: Place) -> io::Result<()> {
        if let Some(&Some(rank)) = self.thread_ranks.get(span.slice.thread.index()) {
            self.times.entry(rank).or_default().add(span);
        }
        let Some(builder) = &mut self.builder else { return Ok(()) };
        builder.end(span, outer)
    }

    fn sample(&mut self, sample: &Sample<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        let Some(builder) = self.builder.as_mut().filter(|_| names.line.is_some()) else {
            return Ok(());
        };
        let is_real_time = sample.clock == SampleClock::RealTime;
        builder.add_sample((sample.thread, sample.time), sample.weight, names.line, is_real_time)
    }

    fn wait(&mut self, wait: &Wait<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        let line = match (wait.kind, names.line) {
            (WaitKind::Preempted, _) => None,
            (_, None) => return Ok(()),
            (_, line) => line,
        };
        let Some(builder) = &mut self.builder else { return Ok(()) };
        let middle = wait.begin.midpoint(wait.end);
        builder.add_sample((wait.thread, middle), wait.duration, line, false)
    }
}

impl Analysis for RankComparison {
    type Report = RanksReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        if !input.is_compared {
            return Ok(Self::default());
        }
        let ranks = input.process_ranks.iter().flatten().chain([&input.rank]);
        Ok(Self {
            thread_ranks: input.thread_ranks(),
            times: ranks.map(|&rank| (rank, RankTimes::default())).collect(),
            builder: may_use_mpi(input.run).then(|| Box::new(TimelineBuilder::new(input))),
            ..Self::default()
        })
    }

    fn end_recording(&mut self, input: &RecordingInput<'_>) -> io::Result<()> {
        let times = std::mem::take(&mut self.times).into_iter();
        let mut ranks = times.map(|(rank, times)| Extremes::of_rank(rank, times));
        self.extremes = ranks.next().unwrap_or_default();
        ranks.for_each(|more| self.extremes.merge(more));
        if let Some(builder) = self.builder.take() {
            self.timelines.insert(input.position, builder.finish()?);
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.extremes.merge(other.extremes);
        self.timelines.extend(other.timelines);
    }

    fn finish(self, input: &JobInput<'_>) -> io::Result<RanksReport> {
        let timelines = Timelines::of_job(self.timelines, input.job)?;
        let matched = traffic::match_all(&timelines.posted, input.job)?;
        let blamed = blame::blame(&timelines, &matched.dependencies, input.job)?;
        let (count, calls) = (input.overview.rank_count, blamed.calls(input));
        Ok(RanksReport {
            count,
            spread: self.extremes.into_spread(count as u64, input.names),
            waited_for: blamed.late_ranks(input),
            mpi: MpiTime::of_all(&calls),
            calls,
            messages: matched.counts,
            matrix: matched.matrix,
            is_sampled: blamed.is_sampled,
            own_waits: blamed.own_waits,
        })
    }
}
