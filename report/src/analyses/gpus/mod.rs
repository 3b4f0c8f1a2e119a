//! Why each GPU was idle.
//!
//! The [timeline](crate::gpu_timeline) has found the gaps. This follows the thread that launched
//! the work after each gap, and charges the gap to what that thread was inside.

mod blame;
mod causes;
mod findings;
mod lines;
mod python;
mod report;
mod threads;

pub(crate) use report::{Activity, Gpu, GpusReport};

use super::{Analysis, JobInput, RecordingInput};
use crate::{
    gpu_timeline::{GpuPhase, GpuUsage, Phase, SHORT_GAP, SLOW_START},
    walk::{Launch, Observer, Position, Span},
};
use causes::{Cause, Gap, IdleByCause};
use rocsys_trace_schema::{Nanos, Roles, SliceId};
use serde::{Deserialize, Serialize};
use std::{io, mem};
use threads::LaunchingThread;

#[derive(Serialize, Deserialize)]
pub(crate) struct IdleTime {
    /// Those of the recording, up to the last that kept a GPU waiting.
    #[serde(skip)]
    threads: Vec<LaunchingThread>,
    #[serde(skip)]
    causes: IdleByCause,
    /// For each GPU, whether its early gaps are start-up.
    #[serde(skip)]
    has_startup: Vec<bool>,
    /// For each GPU, how much of its work came from graphs.
    #[serde(skip)]
    graph_work_counts: Vec<u64>,
    /// Open calls whose work took long to start. Their ends tell whether launching is the cause.
    #[serde(skip)]
    slow_starts: Vec<(SliceId, Cause, Gap, Nanos)>,
    ended: Vec<OfRecording>,
}

/// What the walk over one recording found. GPUs have the numbers of its schedule.
#[derive(Serialize, Deserialize)]
struct OfRecording {
    position: usize,
    causes: IdleByCause,
    graph_work_counts: Vec<(usize, u64)>,
}

fn have_startup(gpus: &[GpuUsage]) -> Vec<bool> {
    gpus.iter().map(|gpu| gpu.startup_ns > 0).collect()
}

/// Counts the early gaps of a GPU as steady ones if it proved to have no start-up.
#[inline(always)]
fn final_phase(gpu_phase: GpuPhase, has_startup: &[bool]) -> GpuPhase {
    match gpu_phase.is(Phase::Early) && !has_startup[gpu_phase.gpu()] {
        true => GpuPhase::new(gpu_phase.gpu(), Phase::Steady),
        false => gpu_phase,
    }
}

impl Observer for IdleTime {
    type SpanState = ();

    #[inline(always)]
    fn advance(&mut self, position: &Position, until: Nanos) -> io::Result<()> {
        let Some(thread) = self.threads.get_mut(position.thread.index()) else { return Ok(()) };
        if until < thread.quiet_until {
            return Ok(());
        }
        let final_phase = |gpu_phase| final_phase(gpu_phase, &self.has_startup);
        thread.advance(position, until, &mut self.causes, final_phase)
    }

    /// The rest of a gap goes to the launch, since what the thread does later makes no difference.
    #[inline(always)]
    fn launch(&mut self, &Launch { call, context, work }: &Launch<'_>) {
        if call.is(Roles::LAUNCHES_GRAPH) {
            self.graph_work_counts[work.gpu_phase.gpu()] += 1;
        }
        if work.delay > 0 {
            let activity = if work.was_queued { Activity::Queued } else { Activity::Launch };
            let gpu_phase = final_phase(work.gpu_phase, &self.has_startup);
            let is_for_main =
                self.threads.get(call.thread.index()).is_some_and(LaunchingThread::works_for_main);
            let gap = Gap { launch: call.begin, is_short: work.delay <= SHORT_GAP };
            let cause = Cause { gpu_phase, context, activity, is_for_main };
            if activity == Activity::Launch && work.delay > SLOW_START {
                self.slow_starts.push((call.id, cause, gap, work.delay));
            } else {
                self.causes.charge(cause, gap, work.delay, 0);
            }
        }
    }

    #[inline(always)]
    fn end(&mut self, span: &Span<'_>, (): ()) -> io::Result<()> {
        if !self.slow_starts.is_empty() {
            self.charge_slow_starts(span);
        }
        Ok(())
    }
}

impl IdleTime {
    /// Work that starts long after its launch has returned was waiting for something else.
    #[inline(never)]
    fn charge_slow_starts(&mut self, call: &Span<'_>) {
        for (_, cause, gap, delay) in self.slow_starts.extract_if(.., |it| it.0 == call.slice.id) {
            let queued = Some(delay.saturating_sub(call.duration())).filter(|&it| it > SLOW_START);
            self.causes.charge(cause, gap, delay - queued.unwrap_or(0), 0);
            if let Some(queued) = queued {
                self.causes.charge(Cause { activity: Activity::Queued, ..cause }, gap, queued, 0);
            }
        }
    }
}

impl Analysis for IdleTime {
    type Report = GpusReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        let threads = input.schedule.map(|it| LaunchingThread::all(input.run, it)).transpose()?;
        Ok(Self {
            threads: threads.unwrap_or_default(),
            causes: IdleByCause::default(),
            has_startup: have_startup(input.gpus),
            graph_work_counts: vec![0; input.gpus.len()],
            slow_starts: Vec::new(),
            ended: Vec::new(),
        })
    }

    fn end_recording(&mut self, input: &RecordingInput<'_>) -> io::Result<()> {
        self.threads = Vec::new();
        let counts = mem::take(&mut self.graph_work_counts).into_iter().enumerate();
        self.ended.extend(input.schedule.map(|_| OfRecording {
            position: input.position,
            causes: mem::take(&mut self.causes).into_sums(),
            graph_work_counts: counts.filter(|&(_, count)| count > 0).collect(),
        }));
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.ended.extend(other.ended);
    }

    fn finish(self, input: &JobInput<'_>) -> io::Result<GpusReport> {
        let new = |usage| Gpu { usage, idle_by: Vec::new(), syncs: Vec::new() };
        let mut gpus = Vec::from_iter(input.gpus.iter().cloned().map(new));
        let mut causes = IdleByCause::default();
        for ended in self.ended {
            let position_of = |gpu| input.gpu_positions[&(ended.position, gpu)];
            causes.merge(ended.causes, position_of);
            for (gpu, count) in ended.graph_work_counts {
                gpus[position_of(gpu)].usage.graph_work_count += count;
            }
        }
        let has_startup = have_startup(input.gpus);
        for (position, usage) in input.gpus.iter().enumerate() {
            for (phase, idle) in Phase::ALL.into_iter().zip(usage.unlisted.idle_without_launch) {
                let gpu_phase = final_phase(GpuPhase::new(position, phase), &has_startup);
                causes.charge(Cause::unknown(gpu_phase), Gap::default(), idle, 0);
            }
        }
        blame::write_into(causes, &mut gpus, input);
        gpus.iter_mut().for_each(Gpu::add_own_cost);
        gpus.sort_by(|a, b| (&a.host, a.index, &a.uuid).cmp(&(&b.host, b.index, &b.uuid)));
        Ok(GpusReport { gpus })
    }
}
