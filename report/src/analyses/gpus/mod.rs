//! Why each GPU was idle.
//!
//! The [timeline](crate::gpu_timeline) has found the gaps. This follows the thread that launched
//! the work after each gap, and charges the gap to what that thread was inside.

mod causes;
mod findings;
mod report;

pub(crate) use report::{Activity, Gpu, GpusReport};

use super::{Analysis, JobInput, RecordingInput};
use crate::{
    gpu_timeline::{GpuPhase, Phase, ThreadEvent, ThreadEventKind},
    walk::{Launch, Observer, Position},
};
use causes::{Cause, IdleByCause};
use rocsys_trace_schema::{Nanos, Roles, ThreadId, sorter::Cursor};
use std::io;

pub(crate) struct IdleTime {
    /// Those of the recording, up to the last that kept a GPU waiting.
    threads: Vec<LaunchingThread>,
    causes: IdleByCause,
    /// For each GPU, whether its early gaps are start-up.
    has_startup: Vec<bool>,
    /// For each GPU, how much of its work came from graphs.
    graph_work_counts: Vec<u64>,
}

#[derive(Default)]
struct LaunchingThread {
    /// Its time up to here has been charged.
    now: Nanos,
    /// At its next event. Those of later threads follow its own.
    events: Cursor<ThreadEvent>,
    /// Before this time it has no event and no GPU waits for it.
    quiet_until: Nanos,
    /// The GPUs that wait for it, each with the time of the launch that it waits for.
    waiting_gpus: Vec<(GpuPhase, Nanos)>,
    /// When a GPU last fell idle while the thread was in a call.
    last_gap_in_call: Nanos,
}

impl LaunchingThread {
    /// Charges the time up to `time` for each GPU that waits.
    #[inline(always)]
    fn move_to(&mut self, time: Nanos, position: &Position, causes: &mut IdleByCause) {
        let (from, until) = (self.now, time.max(self.now));
        self.now = until;
        let mut index = 0;
        while let Some(&(gpu_phase, launch)) = self.waiting_gpus.get(index) {
            let idle = launch.min(until).saturating_sub(from);
            if idle > 0 {
                causes.charge(Cause::before_launch(gpu_phase, position.context), idle);
            }
            if launch > until {
                index += 1;
            } else {
                self.waiting_gpus.swap_remove(index);
            }
        }
    }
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
        let is_due = |event: &ThreadEvent| event.time <= until && event.thread == position.thread;
        while let Some(event) = thread.events.next_if(is_due)? {
            thread.move_to(event.time, position, &mut self.causes);
            match event.kind {
                ThreadEventKind::Gap(gpu_phase) => {
                    let gpu_phase = final_phase(gpu_phase, &self.has_startup);
                    thread.waiting_gpus.push((gpu_phase, event.time + event.until_launch));
                    if position.context.call.is_some() {
                        let cause = Cause::before_launch(gpu_phase, position.context);
                        let since = position.call_begin.max(thread.last_gap_in_call);
                        let waited = thread.now.saturating_sub(since);
                        self.causes.add_gap_in_call(cause, waited, event.avoidable);
                        thread.last_gap_in_call = thread.now;
                    }
                }
                ThreadEventKind::Sample(line) => {
                    for &(gpu_phase, _) in &thread.waiting_gpus {
                        self.causes
                            .add_sample(Cause::before_launch(gpu_phase, position.context), line);
                    }
                }
            }
        }
        thread.move_to(until, position, &mut self.causes);
        thread.quiet_until = match thread.events.peek() {
            _ if !thread.waiting_gpus.is_empty() => 0,
            Some(event) if event.thread == position.thread => event.time,
            _ => Nanos::MAX,
        };
        Ok(())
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
            self.causes.charge(Cause { gpu_phase, context, activity }, work.delay);
        }
    }
}

impl Analysis for IdleTime {
    type Report = GpusReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        let mut threads = Vec::new();
        if let Some(schedule) = input.schedule {
            let mut events = schedule.thread_events.cursor()?;
            for thread in (0..=schedule.last_thread_with_gaps.0).map(ThreadId) {
                while events.next_if(|event| event.thread < thread)?.is_some() {}
                let has_events = events.peek().is_some_and(|event| event.thread == thread);
                let events = if has_events { events.clone() } else { Cursor::default() };
                threads.push(LaunchingThread { events, ..LaunchingThread::default() });
            }
        }
        Ok(Self {
            threads,
            causes: IdleByCause::default(),
            has_startup: input.gpus.iter().map(|gpu| gpu.startup_ns > 0).collect(),
            graph_work_counts: vec![0; input.gpus.len()],
        })
    }

    fn end_recording(&mut self, _: &RecordingInput<'_>) -> io::Result<()> {
        self.threads = Vec::new();
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.causes.merge(other.causes);
        let counts = self.graph_work_counts.iter_mut().zip(other.graph_work_counts);
        counts.for_each(|(sum, more)| *sum += more);
    }

    fn finish(mut self, input: &JobInput<'_>) -> io::Result<GpusReport> {
        let mut gpus = Vec::new();
        for (position, usage) in input.gpus.iter().enumerate() {
            for (phase, idle) in Phase::ALL.into_iter().zip(usage.idle_without_launch) {
                let gpu_phase = final_phase(GpuPhase::new(position, phase), &self.has_startup);
                self.causes.charge(Cause::unknown(gpu_phase), idle);
            }
            let mut usage = usage.clone();
            usage.graph_work_count = self.graph_work_counts[position];
            gpus.push(Gpu { usage, idle_by: Vec::new(), syncs: Vec::new() });
        }
        self.causes.write_into(&mut gpus, input);
        gpus.sort_by(|a, b| (&a.host, a.index, &a.uuid).cmp(&(&b.host, b.index, &b.uuid)));
        Ok(GpusReport { gpus })
    }
}
