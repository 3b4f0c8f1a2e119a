//! Reads the work of the ranks that share GPUs in order of time, to find the gaps between it.

use super::{
    GpuPhase, GpuUsage, LaunchedWork, Phase, Purpose, Schedule, ThreadEvent, ThreadEventKind,
    devices::{GpuUser, PhysicalGpu},
    gather::{NO_CALL, Work},
    graph_sample::GraphSamples,
    own_cost::OwnCost,
    unrecorded::Pauses,
};
use rocsys_trace_schema::{
    LaunchCosts, Nanos, ThreadId,
    sorter::{Sorted, Sorter, Store},
};
use std::{io, ops::Range};

/// Launching alone can cause a gap up to this long.
pub(crate) const SHORT_GAP: Nanos = 100_000;
/// A longer gap is early if less than one part in this many of the GPU's work was done before it,
/// both by time and by count.
const EARLY_WORK: u64 = 10;
/// Early gaps are start-up if they hold one part in this many of the idle time, which is far more
/// than the first steps of an even loop do.
const STARTUP_IDLE: u64 = 4;
/// Work that takes longer than this to start on an idle GPU was waiting for something.
pub(crate) const SLOW_START: Nanos = 1_000_000;

/// The result for one group of recordings. Each item comes with its position in the job.
pub(super) struct Swept {
    pub gpus: Vec<(usize, GpuUsage)>,
    pub schedules: Vec<(usize, Schedule)>,
}

pub(super) fn sweep(group: &[GpuUser], gpus: &[PhysicalGpu], store: &Store) -> io::Result<Swept> {
    let mut work = Sorted::default();
    group.iter().for_each(|user| work.merge(user.gathered.work.clone()));
    let mut work = work.cursor()?;
    let mut writers = Vec::from_iter(group.iter().map(|_| ScheduleWriter::new(group.len(), store)));
    let mut sweeps: Vec<Option<Box<GpuSweep>>> = gpus.iter().map(|_| None).collect();
    let mut user = 0;
    while let Some(work) = work.next_if(|_| true)? {
        if group[user].gathered.position != work.recording as usize {
            user = group.partition_point(|it| it.gathered.position < work.recording as usize);
        }
        let gpu = group[user].gpus[work.device as usize];
        let start = || Box::new(GpuSweep::new(gpu, &gpus[gpu], work.begin));
        let costs = &group[user].gathered.devices[work.device as usize].launch_costs;
        sweeps[gpu].get_or_insert_with(start).add(&work, costs, &mut writers[user])?;
    }
    let schedules = group.iter().zip(writers);
    let schedules = schedules.map(|(user, it)| Ok((user.gathered.position, it.finish(user)?)));
    Ok(Swept {
        gpus: sweeps.into_iter().flatten().map(|it| (it.position, it.finish())).collect(),
        schedules: schedules.collect::<io::Result<_>>()?,
    })
}

struct ScheduleWriter {
    launches: Sorter<LaunchedWork>,
    gaps: Sorter<ThreadEvent>,
    last_thread_with_gaps: ThreadId,
}

impl ScheduleWriter {
    fn new(group_size: usize, store: &Store) -> Self {
        Self {
            launches: Sorter::one_of(group_size, store),
            gaps: Sorter::one_of(group_size, store),
            last_thread_with_gaps: ThreadId(0),
        }
    }

    fn finish(self, user: &GpuUser) -> io::Result<Schedule> {
        // Each thread gets a cursor of its own, and that takes memory for each run of records.
        let mut thread_events = self.gaps.finish_merged()?;
        thread_events.merge(user.gathered.samples.clone());
        Ok(Schedule {
            launches: self.launches.finish()?,
            lane_ends: user.gathered.lane_ends.clone(),
            thread_events,
            last_thread_with_gaps: self.last_thread_with_gaps,
        })
    }
}

/// The state of one GPU during the sweep.
struct GpuSweep {
    position: usize,
    usage: GpuUsage,
    busy_until: Nanos,
    overlap_until: Nanos,
    compute: Union,
    communication: Union,
    compute_or_communication: Union,
    whole_replays: Union,
    graph_samples: GraphSamples,
    own_cost: OwnCost,
    work_done_ns: Nanos,
    work_done_count: u64,
    /// The latest launch of any work so far.
    latest_launch: Nanos,
    pauses: Pauses,
    /// Whether its first recorded work is also the program's first.
    saw_start: bool,
}

/// The time that stretches cover together, which are added in the order of their beginnings.
#[derive(Default)]
pub(super) struct Union {
    pub length: Nanos,
    end: Nanos,
}

impl Union {
    #[inline(always)]
    pub(super) fn add(&mut self, begin: Nanos, end: Nanos) {
        self.length += end.saturating_sub(begin.max(self.end));
        self.end = self.end.max(end);
    }
}

/// The gap before a piece of work, while its recorded parts are added up.
struct Gap {
    time: Range<Nanos>,
    idle: Nanos,
    /// How much of its end is due to tracing.
    own: Nanos,
    /// The idle time after the launch began.
    delay: Nanos,
    /// That of the last part.
    phase: Phase,
}

impl GpuSweep {
    fn new(position: usize, gpu: &PhysicalGpu, first_work: Nanos) -> Self {
        let pauses = Pauses::new(&gpu.unrecorded);
        let before_ns = first_work.saturating_sub(gpu.run_start);
        Self {
            position,
            usage: GpuUsage { before_ns, ..gpu.usage.clone() },
            busy_until: first_work,
            overlap_until: first_work,
            compute: Union::default(),
            communication: Union::default(),
            compute_or_communication: Union::default(),
            whole_replays: Union::default(),
            graph_samples: GraphSamples::default(),
            own_cost: OwnCost::default(),
            work_done_ns: 0,
            work_done_count: 0,
            latest_launch: 0,
            saw_start: !gpu.is_attached && !pauses.overlap(0..first_work),
            pauses,
        }
    }

    #[inline(always)]
    fn add(
        &mut self,
        work: &Work,
        costs: &LaunchCosts,
        out: &mut ScheduleWriter,
    ) -> io::Result<()> {
        let time = self.busy_until.min(work.begin)..work.begin;
        let was_queued = work.launched < time.start;
        let own = match costs.is_unknown() || work.call == NO_CALL {
            true => 0,
            false => self.own_cost.in_gap(time.clone(), work, costs),
        };
        let mut gap = Gap { time, own, idle: 0, delay: 0, phase: Phase::Steady };
        if !self.pauses.is_empty() {
            self.add_gap_with_pauses(&mut gap, was_queued, *work, out)?;
        } else if !gap.time.is_empty() {
            self.add_idle(gap.time.clone(), false, &mut gap, work, out)?;
        }
        self.add_busy(work);
        if work.call == NO_CALL {
            return Ok(());
        }
        let (call, length, gpu_phase) =
            (work.call, work.length, GpuPhase::new(self.position, gap.phase));
        let (delay, is_sample) = (gap.delay, work.graph != 0 && !work.is_whole_replay);
        out.launches.push(LaunchedWork { call, length, gpu_phase, delay, was_queued, is_sample })
    }

    /// Only the recorded parts of the gap are idle time.
    #[inline(never)]
    fn add_gap_with_pauses(
        &mut self,
        gap: &mut Gap,
        was_queued: bool,
        work: Work,
        out: &mut ScheduleWriter,
    ) -> io::Result<()> {
        let follows_pause =
            |time: Nanos| self.pauses.overlap(self.latest_launch..time.min(work.launched));
        // Work that is slow to start after a pause waited for work that was launched in the pause.
        // That work filled the gap.
        let wait = work.begin - work.launched.clamp(gap.time.start, work.begin);
        let is_filled =
            wait > if was_queued { SHORT_GAP } else { SLOW_START } && follows_pause(work.begin);
        let parts = self.pauses.recorded_in(gap.time.clone()).filter(|_| !is_filled);
        for (follows_pause, part) in Vec::from_iter(parts.map(|it| (follows_pause(it.start), it))) {
            self.add_idle(part, follows_pause, gap, &work, out)?;
        }
        self.usage.unrecorded_ns += gap.time.end - gap.time.start - gap.idle;
        Ok(())
    }

    /// Counts `part` of the `gap` before `work` as idle time.
    #[inline(always)]
    fn add_idle(
        &mut self,
        part: Range<Nanos>,
        follows_pause: bool,
        gap: &mut Gap,
        work: &Work,
        out: &mut ScheduleWriter,
    ) -> io::Result<()> {
        let (gpu, length) = (&mut self.usage, part.end - part.start);
        gpu.idle_ns += length;
        gpu.gap_count += 1;
        gap.idle += length;
        let part = part.start..(gap.time.end - gap.own).clamp(part.start, part.end);
        gpu.tracing_ns += length - (part.end - part.start);
        let length = part.end - part.start;
        gap.phase = if gap.time.end - gap.time.start <= SHORT_GAP {
            gpu.short_gap_count += 1;
            gpu.short_gap_ns += length;
            Phase::Steady
        } else if follows_pause {
            Phase::AfterPause
        } else if self.saw_start
            && self.work_done_ns < gpu.work_ns / EARLY_WORK
            && self.work_done_count <= gpu.work_count.div_ceil(EARLY_WORK)
        {
            gpu.startup_ns += length;
            Phase::Early
        } else {
            Phase::Steady
        };
        if work.call == NO_CALL {
            gpu.unlisted.idle_without_launch[gap.phase as usize] += length;
            return Ok(());
        }
        let launch = work.launched.clamp(part.start, part.end);
        gap.delay += part.end - launch;
        if launch == part.start {
            return Ok(());
        }
        out.last_thread_with_gaps = out.last_thread_with_gaps.max(work.thread);
        out.gaps.push(ThreadEvent {
            thread: work.thread,
            time: part.start,
            kind: ThreadEventKind::Gap(GpuPhase::new(self.position, gap.phase)),
            length: launch - part.start,
            // Tracing slows the launch of a graph, which is no fault of the program's.
            weight: if work.is_one_of_many { launch } else { part.end } - part.start,
        })
    }

    #[inline(always)]
    fn add_busy(&mut self, work: &Work) {
        let (gpu, begin, end) = (&mut self.usage, work.begin, work.begin + work.length);
        self.latest_launch = self.latest_launch.max(work.launched.min(begin));
        gpu.busy_ns += end.saturating_sub(begin.max(self.busy_until));
        let shared_until = end.min(self.busy_until);
        gpu.overlap_ns += shared_until.saturating_sub(begin.max(self.overlap_until));
        self.overlap_until = self.overlap_until.max(shared_until);
        self.busy_until = self.busy_until.max(end);
        self.work_done_ns = self.work_done_ns.saturating_add(work.length);
        self.work_done_count += 1;
        if work.graph != 0 {
            self.graph_samples.add(work);
            if work.is_whole_replay {
                self.whole_replays.add(begin, end);
            }
        }
        match work.purpose {
            Purpose::Compute => self.compute.add(begin, end),
            Purpose::Communication => self.communication.add(begin, end),
            Purpose::Copy => return,
        }
        self.compute_or_communication.add(begin, end);
    }

    fn finish(mut self) -> GpuUsage {
        if self.usage.startup_ns < self.usage.idle_ns / STARTUP_IDLE {
            self.usage.startup_ns = 0;
        }
        let (compute_ns, either_ns) = (self.compute.length, self.compute_or_communication.length);
        let mut usage = GpuUsage {
            whole_replay_ns: self.whole_replays.length,
            compute_ns,
            communication_ns: self.communication.length,
            exposed_communication_ns: either_ns - compute_ns,
            exposed_copy_ns: self.usage.busy_ns - either_ns,
            ..self.usage
        };
        self.graph_samples.apply(&mut usage);
        usage
    }
}
