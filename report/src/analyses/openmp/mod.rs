//! Parallel regions: how their threads divide the work, and what they wait for.
//!
//! The slices of one run of a region lie on several threads, which a replay gives in no order.
//! They are joined through the link from each share to its region.

mod findings;
mod preemption;
mod report;
mod totals;

use super::{Analysis, JobInput, RecordingInput, add};
use crate::walk::{Beginning, NameId, Observer, SampleNames, Span};
use foldhash::HashMap;
use preemption::Preemption;
use report::OpenMpReport;
use rocsys_trace_schema::{Nanos, Roles, Slice, SliceId, Value, Wait, WaitKind};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::{io, mem};
use totals::{RegionTotals, ThreadTotals};

/// Higher numbers of threads can only come from a damaged recording.
const MAX_THREADS: u64 = 1 << 16;

#[derive(Serialize, Deserialize)]
pub(crate) struct ParallelRegions {
    totals: HashMap<NameId, RegionTotals>,
    /// For each thread, its open regions (as `None`) and shares.
    #[serde(skip)]
    open: Vec<Vec<Option<OpenShare>>>,
    /// The runs of regions of which a slice has yet to end.
    #[serde(skip)]
    runs: HashMap<SliceId, RegionRun>,
    preemption: Preemption,
}

struct OpenShare {
    thread_num: u32,
    /// Its name, as [`Preemption`] knows it.
    name: u32,
    /// The waits so far.
    figures: ThreadTotals,
    /// When its latest wait or inner region ended.
    working_since: Nanos,
}

#[derive(Default)]
struct RegionRun {
    /// The region's name and end, once that has been replayed.
    end: Option<(NameId, Nanos)>,
    /// The size of the team, once a share has said it.
    threads: usize,
    /// The thread's number, the end of its share and its figures up to then.
    shares: SmallVec<[(u32, Nanos, ThreadTotals); 4]>,
    /// What each thread did in tasks after its share.
    late: Vec<ThreadTotals>,
}

impl Observer for ParallelRegions {
    type SpanState = ();

    #[inline(always)]
    fn begin(&mut self, span: &Beginning<'_>, _: Option<&()>) {
        if span.slice.roles.intersects(Roles::PARALLEL_REGION | Roles::THREAD_SHARE) {
            self.open(span.slice);
        }
    }

    #[inline(always)]
    fn end(&mut self, span: &Span<'_>, (): ()) -> io::Result<()> {
        if span.slice.roles.is_threading() { self.close(span) } else { Ok(()) }
    }

    fn wait(&mut self, wait: &Wait<'_>, _: &SampleNames<'_>) -> io::Result<()> {
        if wait.kind == WaitKind::Preempted { self.preemption.add_preempted(wait) } else { Ok(()) }
    }
}

impl ParallelRegions {
    fn open(&mut self, slice: &Slice) {
        let share = slice.is(Roles::THREAD_SHARE).then(|| OpenShare {
            thread_num: slice.number("thread_num").unwrap_or(0).min(MAX_THREADS) as u32,
            name: self.preemption.name_index(&slice.name),
            figures: ThreadTotals::default(),
            working_since: slice.begin,
        });
        if !slice.on_lane {
            self.open[slice.thread.index()].push(share);
        }
    }

    fn close(&mut self, span: &Span<'_>) -> io::Result<()> {
        let slice = span.slice;
        let open = &mut self.open[slice.thread.index()];
        if slice.on_lane || slice.is(Roles::TEAM_TASK) {
            return Ok(());
        }
        if slice.is(Roles::THREAD_SHARE) {
            return open.pop().flatten().map_or(Ok(()), |share| self.end_share(span, share));
        }
        if slice.is(Roles::PARALLEL_REGION) {
            open.pop();
        }
        if let Some(Some(share)) = open.last_mut() {
            let work = mem::replace(&mut share.working_since, span.end)..slice.begin;
            self.preemption.add(slice.thread, work, share, false)?;
            match slice.value("waits_for") {
                Some(Value::Text(it)) if &**it == "lock" => {
                    share.figures.lock_ns += span.duration()
                }
                Some(Value::Text(it)) if &**it == "tasks" => {
                    share.figures.task_wait_ns += span.duration()
                }
                Some(_) => share.figures.barrier_ns += span.duration(),
                None => {}
            }
        }
        if slice.is(Roles::PARALLEL_REGION) {
            self.end_region(span);
        }
        Ok(())
    }

    fn end_region(&mut self, span: &Span<'_>) {
        let totals = self.totals.entry(span.name).or_default();
        totals.count += 1;
        add(&mut totals.total_ns, if span.is_outermost { span.duration() } else { 0 });
        let run = self.runs.entry(span.slice.id).or_default();
        (run.end, run.late) =
            (Some((span.name, span.end)), ThreadTotals::of_late_tasks(span.slice));
        self.settle_if_whole(span.slice.id);
    }

    fn end_share(&mut self, span: &Span<'_>, share: OpenShare) -> io::Result<()> {
        let OpenShare { thread_num, mut figures, working_since, .. } = share;
        let slice = span.slice;
        // Its region began before the recorded part of the run.
        let Some(link) = slice.link.as_deref() else { return Ok(()) };
        figures.finish_share(slice, span.duration());
        figures.start_ns = slice.begin.saturating_sub(link.begin);
        self.preemption.add(slice.thread, link.begin..slice.begin, &share, true)?;
        self.preemption.add(slice.thread, working_since..span.end, &share, false)?;
        let run = self.runs.entry(link.slice).or_default();
        run.threads = slice.number("threads").map_or(run.threads, |it| it as usize);
        run.shares.push((thread_num, span.end, figures));
        self.settle_if_whole(link.slice);
        Ok(())
    }

    fn settle_if_whole(&mut self, id: SliceId) {
        let is_whole =
            |run: &RegionRun| run.end.is_some() && run.shares.len() == run.threads.max(1);
        if self.runs.get(&id).is_some_and(is_whole) {
            self.runs.remove(&id).into_iter().for_each(|run| run.add_to(&mut self.totals));
        }
    }
}

impl RegionRun {
    fn add_to(self, totals: &mut HashMap<NameId, RegionTotals>) {
        let Some((name, end)) = self.end else { return };
        let totals = totals.entry(name).or_default();
        let last_end =
            self.shares.iter().map(|share| share.1).max().filter(|_| self.late.is_empty());
        let join_ns = end.saturating_sub(last_end.unwrap_or(end));
        add(&mut totals.join_ns, join_ns.saturating_mul(self.shares.len() as u64));
        for (thread_num, share_end, mut figures) in self.shares {
            let late = self.late.get(thread_num as usize).copied().unwrap_or_default();
            figures.barrier_ns += end.saturating_sub(share_end).saturating_sub(late.time());
            figures.add(&late);
            totals.thread(thread_num).add(&figures);
        }
    }
}

impl Analysis for ParallelRegions {
    type Report = OpenMpReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        Ok(Self {
            totals: HashMap::default(),
            open: input.run.threads.iter().map(|_| Vec::new()).collect(),
            runs: HashMap::default(),
            preemption: Preemption::new(input.store),
        })
    }

    fn end_recording(&mut self, input: &RecordingInput<'_>) -> io::Result<()> {
        // These lack the shares of threads that were paused, or whose events were lost.
        mem::take(&mut self.runs).into_values().for_each(|run| run.add_to(&mut self.totals));
        self.preemption.attribute(input.store)
    }

    fn merge(&mut self, other: Self) {
        for (name, more) in other.totals {
            self.totals.entry(name).or_default().add(&more);
        }
        self.preemption.merge(other.preemption);
    }

    fn finish(self, input: &JobInput<'_>) -> io::Result<OpenMpReport> {
        Ok(OpenMpReport::new(self.totals, &self.preemption, input.names))
    }
}
