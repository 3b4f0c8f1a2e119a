//! Puts the work of all processes in order of time, to find when each GPU was busy and idle.

use super::{
    Gpu,
    devices::Devices,
    samples::PlaceId,
    schedule::{Account, Launched, Moment, NONE, Offsets, Schedule},
};
use crate::sorter::Sorter;
use rocsys_trace_schema::{GpuWork, Nanos, Run, Sample, SliceId};
use std::io;

/// A gap no longer than this is of the size that launching alone can cause.
const SHORT_GAP: Nanos = 100_000;
/// A longer gap is early if less than one part in this many of the GPU's work was done before it,
/// both by time and by count.
const EARLY_WORK: u64 = 10;
/// Early gaps are start-up if they hold one part in this many of the idle time, which is far more
/// than the first steps of an even loop do.
const STARTUP_IDLE: u64 = 4;

/// What the first pass learns of the GPUs and of the threads that feed them.
#[derive(Default)]
pub(super) struct Activities {
    offsets: Offsets,
    devices: Devices,
    /// Begin, end, GPU, and the launch's call, thread and begin.
    work: Sorter<6>,
    moments: Sorter<5>,
    lane_ends: Sorter<2>,
}

impl Activities {
    pub(super) fn start_recording(&mut self, offsets: Offsets) {
        self.offsets = offsets;
        self.devices.start_recording();
    }

    #[inline]
    pub(super) fn add_work(&mut self, work: &GpuWork, run: &Run) -> io::Result<()> {
        let (position, gpu) = self.devices.find(run, work.process, work.device);
        gpu.work_count += 1;
        gpu.work_ns = gpu.work_ns.saturating_add(work.end - work.begin);
        let [call, thread, launched] = work.launch.map_or([NONE; 3], |launch| {
            [self.offsets.slice(launch.call), self.offsets.thread(launch.thread), launch.begin]
        });
        self.work.push([work.begin, work.end, position as u64, call, thread, launched])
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
        let mut unexplained = vec![0; 2 * gpus.len()];
        let mut sweeps: Vec<Option<Sweep>> = vec![None; gpus.len()];
        let work = self.work.finish()?;
        let mut work = work.cursor()?;
        while let Some([begin, end, position, call, thread, launched]) = work.next_if(|_| true)? {
            let position = position as usize;
            let gpu = &mut gpus[position];
            let sweep = sweeps[position].get_or_insert_with(|| {
                gpu.before_ns = begin.saturating_sub(run_starts[position]);
                Sweep { busy_until: begin, overlap_until: begin, work_done: 0, pieces_done: 0 }
            });
            let idle_since = sweep.busy_until.min(begin);
            let gap = begin - idle_since;
            let account = Account::new(position, sweep.add_gap(gap, gpu));
            sweep.add_work(begin, end, gpu);
            if call == NONE {
                unexplained[account.0 as usize] += gap;
                continue;
            }
            let launch = launched.clamp(idle_since, begin);
            if launch > idle_since {
                let moment = Moment::Gap { account, launch, length: gap };
                self.moments.push(moment.pack(thread, idle_since))?;
            }
            let (length, delay, was_queued) = (end - begin, begin - launch, launched < idle_since);
            launches.push(Launched { length, account, delay, was_queued }.pack(call))?;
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
#[derive(Clone, Copy)]
struct Sweep {
    busy_until: Nanos,
    overlap_until: Nanos,
    work_done: Nanos,
    pieces_done: u64,
}

impl Sweep {
    /// Counts the time before the next work, and says whether it is an early gap.
    fn add_gap(&self, gap: Nanos, gpu: &mut Gpu) -> bool {
        let is_short = (1..=SHORT_GAP).contains(&gap);
        let is_early = gap > SHORT_GAP
            && self.work_done < gpu.work_ns / EARLY_WORK
            && self.pieces_done <= gpu.work_count.div_ceil(EARLY_WORK);
        gpu.idle_ns += gap;
        gpu.gap_count += u64::from(gap > 0);
        gpu.short_gap_count += u64::from(is_short);
        gpu.short_gap_ns += if is_short { gap } else { 0 };
        gpu.startup_ns += if is_early { gap } else { 0 };
        is_early
    }

    fn add_work(&mut self, begin: Nanos, end: Nanos, gpu: &mut Gpu) {
        gpu.busy_ns += end.saturating_sub(begin.max(self.busy_until));
        let shared_until = end.min(self.busy_until);
        gpu.overlap_ns += shared_until.saturating_sub(begin.max(self.overlap_until));
        self.overlap_until = self.overlap_until.max(shared_until);
        self.busy_until = self.busy_until.max(end);
        self.work_done = self.work_done.saturating_add(end - begin);
        self.pieces_done += 1;
    }
}
