//! Puts the work of all processes in order of time, to find when each GPU was busy and idle.

use super::{
    Gpu,
    devices::Devices,
    samples::PlaceId,
    schedule::{Account, Launched, Moment, NONE, Offsets, Phase, Schedule},
    unrecorded::{Gatherer, Pauses},
};
use crate::sorter::Sorter;
use rocsys_trace_schema::{GpuWork, Nanos, Run, Sample, SliceId};
use std::{io, ops::Range};

/// A gap no longer than this is of the size that launching alone can cause.
const SHORT_GAP: Nanos = 100_000;
/// A longer gap is early if less than one part in this many of the GPU's work was done before it,
/// both by time and by count.
const EARLY_WORK: u64 = 10;
/// Early gaps are start-up if they hold one part in this many of the idle time, which is far more
/// than the first steps of an even loop do.
const STARTUP_IDLE: u64 = 4;
/// Work that takes longer than this to start on an idle GPU was waiting for something.
const SLOW_START: Nanos = 1_000_000;

/// What the first pass learns of the GPUs and of the threads that feed them.
#[derive(Default)]
pub(super) struct Activities {
    offsets: Offsets,
    devices: Devices,
    unrecorded: Gatherer,
    /// Whether a recording is of a process that was running already.
    is_attached: bool,
    /// Begin, end, twice the GPU plus 1 if its call caused more work, and that call, its thread
    /// and its begin.
    work: Sorter<6>,
    moments: Sorter<5>,
    lane_ends: Sorter<2>,
}

impl Activities {
    pub(super) fn start_recording(&mut self, offsets: Offsets) {
        self.offsets = offsets;
        self.devices.start_recording();
    }

    pub(super) fn finish_recording(&mut self, run: &Run) {
        self.unrecorded.finish_recording(run);
        self.is_attached |= run.exit.is_none() && !run.trust.cut_short && !run.trust.in_progress;
    }

    #[inline]
    pub(super) fn add_work(&mut self, work: &GpuWork, run: &Run) -> io::Result<()> {
        let (position, gpu) = self.devices.find(run, work.process, work.device);
        gpu.work_count += 1;
        gpu.work_ns = gpu.work_ns.saturating_add(work.end - work.begin);
        let [call, thread, launched] = work.launch.map_or([NONE; 3], |launch| {
            [self.offsets.slice(launch.slice), self.offsets.thread(launch.thread), launch.begin]
        });
        self.unrecorded.add_work(work, position, run);
        let is_one_of_many = !run.link_counts.is_empty()
            && work.launch.is_some_and(|launch| run.link_counts.contains_key(&launch.slice));
        let place = 2 * position as u64 + u64::from(is_one_of_many);
        self.work.push([work.begin, work.end, place, call, thread, launched])
    }

    pub(super) fn add_sample(&mut self, sample: &Sample<'_>, place: PlaceId) -> io::Result<()> {
        let thread = self.offsets.thread(sample.thread);
        self.moments.push(Moment::Sample(place).pack(thread, sample.time))
    }

    pub(super) fn add_lane_end(&mut self, slice: SliceId, end: Nanos) -> io::Result<()> {
        self.lane_ends.push([self.offsets.slice(slice), end])
    }

    /// The GPUs without the causes of their idle time, and what is needed to find those.
    pub(super) fn finish(mut self) -> io::Result<(Vec<Gpu>, Schedule)> {
        let (mut gpus, run_starts) = self.devices.finish();
        let mut launches = Sorter::default();
        let mut unexplained = vec![0; Account::PER_GPU as usize * gpus.len()];
        let mut sweeps: Vec<Option<Sweep>> = gpus.iter().map(|_| None).collect();
        let work = self.work.finish()?;
        let mut work = work.cursor()?;
        while let Some([begin, end, place, call, thread, launched]) = work.next_if(|_| true)? {
            let (position, is_one_of_many) = (place as usize / 2, place % 2 == 1);
            let gpu = &mut gpus[position];
            let sweep = sweeps[position].get_or_insert_with(|| {
                gpu.before_ns = begin.saturating_sub(run_starts[position]);
                Sweep::new(begin, self.unrecorded.take(position), self.is_attached)
            });
            let gap = sweep.busy_until.min(begin)..begin;
            let launch = launched.clamp(gap.start, begin);
            let was_queued = launched < gap.start;
            let follows_pause =
                |time: Nanos| sweep.pauses.overlap(sweep.latest_launch..time.min(launched));
            // It waited for the work that was launched in the pause, so that filled the gap.
            let is_filled = begin - launch > if was_queued { SHORT_GAP } else { SLOW_START }
                && follows_pause(begin);
            let (mut account, mut delay, mut idle) = (Account::new(position, Phase::Steady), 0, 0);
            for part in sweep.pauses.recorded_in(gap.clone()).filter(|_| !is_filled) {
                account = Account::new(
                    position,
                    sweep.add_gap(&part, &gap, follows_pause(part.start), gpu),
                );
                idle += part.end - part.start;
                if call == NONE {
                    unexplained[account.0 as usize] += part.end - part.start;
                    continue;
                }
                let launch = launch.clamp(part.start, part.end);
                delay += part.end - launch;
                if launch > part.start {
                    // Tracing slows the launch of a graph, which is no fault of the program's.
                    let length = if is_one_of_many { launch } else { part.end } - part.start;
                    let moment = Moment::Gap { account, launch, length };
                    self.moments.push(moment.pack(thread, part.start))?;
                }
            }
            gpu.unrecorded_ns += gap.end - gap.start - idle;
            sweep.add_work(begin..end, launched.min(begin), gpu);
            if call != NONE {
                launches.push(
                    Launched { length: end - begin, account, delay, was_queued }.pack(call),
                )?;
            }
        }
        for gpu in gpus.iter_mut().filter(|gpu| gpu.startup_ns < gpu.idle_ns / STARTUP_IDLE) {
            gpu.startup_ns = 0;
        }
        let (launches, lane_ends) = (launches.finish()?, self.lane_ends.finish()?);
        let moments = self.moments.finish_merged()?;
        Ok((gpus, Schedule { launches, moments, lane_ends, unexplained }))
    }
}

/// One GPU's way through its work.
struct Sweep {
    busy_until: Nanos,
    overlap_until: Nanos,
    work_done: Nanos,
    pieces_done: u64,
    /// Of the work so far.
    latest_launch: Nanos,
    pauses: Pauses,
    /// If not, its first recorded work is not the program's first.
    saw_start: bool,
}

impl Sweep {
    fn new(begin: Nanos, pauses: Pauses, is_attached: bool) -> Self {
        let saw_start = !is_attached && !pauses.overlap(0..begin);
        let (work_done, pieces_done, latest_launch) = (0, 0, 0);
        let (busy_until, overlap_until) = (begin, begin);
        Self { busy_until, overlap_until, work_done, pieces_done, latest_launch, pauses, saw_start }
    }

    /// Counts a recorded `part` of the `gap` before the next work.
    fn add_gap(
        &self,
        part: &Range<Nanos>,
        gap: &Range<Nanos>,
        follows_pause: bool,
        gpu: &mut Gpu,
    ) -> Phase {
        let length = part.end - part.start;
        let is_short = gap.end - gap.start <= SHORT_GAP;
        let is_early = self.saw_start
            && self.work_done < gpu.work_ns / EARLY_WORK
            && self.pieces_done <= gpu.work_count.div_ceil(EARLY_WORK);
        gpu.idle_ns += length;
        gpu.gap_count += 1;
        if is_short {
            gpu.short_gap_count += 1;
            gpu.short_gap_ns += length;
            Phase::Steady
        } else if follows_pause {
            Phase::AfterPause
        } else if is_early {
            gpu.startup_ns += length;
            Phase::Early
        } else {
            Phase::Steady
        }
    }

    fn add_work(
        &mut self,
        Range { start: begin, end }: Range<Nanos>,
        launch: Nanos,
        gpu: &mut Gpu,
    ) {
        self.latest_launch = self.latest_launch.max(launch);
        gpu.busy_ns += end.saturating_sub(begin.max(self.busy_until));
        let shared_until = end.min(self.busy_until);
        gpu.overlap_ns += shared_until.saturating_sub(begin.max(self.overlap_until));
        self.overlap_until = self.overlap_until.max(shared_until);
        self.busy_until = self.busy_until.max(end);
        self.work_done = self.work_done.saturating_add(end - begin);
        self.pieces_done += 1;
    }
}
