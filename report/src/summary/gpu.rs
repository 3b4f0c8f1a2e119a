//! Puts the work of all processes in order of time, to find when each GPU was busy and idle.

use super::{Gpu, samples::PlaceId};
use crate::sorter::{Sorted, Sorter};
use foldhash::HashMap;
use rocsys_trace_schema::{GpuWork, Nanos, ProcessId, Run, Sample, SliceId};
use std::io;

/// A gap no longer than this is of the size that launching alone can cause.
pub const SHORT_GAP: Nanos = 100_000;
/// Stands where a record has no call, or is about no GPU.
pub const NONE: u64 = u64::MAX;

/// What is added to the ids of one recording, to tell them from those of the others.
#[derive(Clone, Copy, Default)]
pub struct Offsets {
    pub thread: u64,
    pub slice: u64,
}

impl Offsets {
    /// Those of the recording that comes after `run`.
    pub fn after(self, run: &Run) -> Self {
        let thread = self.thread + run.threads.len() as u64;
        Self { thread, slice: self.slice.wrapping_add(run.totals.slices()) }
    }
}

/// What the first pass learns of the GPUs and of the threads that feed them.
#[derive(Default)]
pub struct Activities {
    offsets: Offsets,
    /// Each with the start of the first run that used it.
    gpus: Vec<(Gpu, Nanos)>,
    /// By host and identity.
    physical: HashMap<(String, String), u64>,
    /// By the process of the current recording and its index there.
    local: HashMap<(ProcessId, u32), u64>,
    /// Begin, end, GPU, and the launch's call, thread and begin.
    work: Sorter<6>,
    moments: Sorter<5>,
    lane_ends: Sorter<2>,
}

/// What the second pass has to look out for.
pub struct Schedule {
    /// Call, the length of a piece of its work, GPU, and the idle time just before that work that
    /// came after the call began: doubled, plus 1 if the call began before the GPU fell idle.
    pub launches: Sorted<4>,
    /// Thread, time, and either GPU, end and whole length of a gap that began then and that this
    /// thread had yet to end, or [`NONE`] and the place of a sample.
    pub moments: Sorted<5>,
    /// Slice and end. The end of a slice on a lane is not replayed in order with its thread.
    pub lane_ends: Sorted<2>,
    /// For each GPU, the idle time before work whose launch is not recorded.
    pub unexplained: Vec<Nanos>,
}

#[derive(Clone, Copy)]
struct Progress {
    busy_until: Nanos,
    overlap_until: Nanos,
}

impl Activities {
    pub fn start_recording(&mut self, offsets: Offsets) {
        self.offsets = offsets;
        self.local.clear();
    }

    pub fn add_work(&mut self, work: &GpuWork, run: &Run) -> io::Result<()> {
        let gpu = match self.local.get(&(work.process, work.device)) {
            Some(&gpu) => gpu,
            None => self.identify(run, work.process, work.device),
        };
        let [call, thread, launched] = work.launch.map_or([NONE; 3], |launch| {
            let thread = self.offsets.thread + u64::from(launch.thread.0);
            [self.offsets.slice.wrapping_add(launch.call.0), thread, launch.begin]
        });
        self.work.push([work.begin, work.end, gpu, call, thread, launched])
    }

    pub fn add_sample(&mut self, sample: &Sample<'_>, place: PlaceId) -> io::Result<()> {
        let thread = self.offsets.thread + u64::from(sample.thread.0);
        self.moments.push([thread, sample.time, NONE, place.0.into(), 0])
    }

    pub fn add_lane_end(&mut self, slice: SliceId, end: Nanos) -> io::Result<()> {
        self.lane_ends.push([self.offsets.slice.wrapping_add(slice.0), end])
    }

    #[cold]
    fn identify(&mut self, run: &Run, process: ProcessId, index: u32) -> u64 {
        let device = run.process(process).device(index).cloned().unwrap_or_default();
        let host = &run.origin.host;
        let identity = match &*device.uuid {
            "" => format!("node {} index {index}", device.node),
            uuid => uuid.to_owned(),
        };
        let next = self.gpus.len() as u64;
        let host_key = format!("{} {}", host.name, host.boot_id);
        let gpu = *self.physical.entry((host_key, identity)).or_insert(next);
        if gpu == next {
            let name = device.label.map(|label| format!(" ({label})")).unwrap_or_default();
            let (host, uuid, architecture) = (host.name.clone(), device.uuid, device.architecture);
            let new = Gpu { name, host, index, uuid, architecture, ..Gpu::default() };
            self.gpus.push((new, run.origin.start));
        }
        let (known, start) = &mut self.gpus[gpu as usize];
        known.processes += 1;
        *start = run.origin.start.min(*start);
        self.local.insert((process, index), gpu);
        gpu
    }

    /// The GPUs without the causes of their idle time, and what is needed to find those.
    pub fn finish(mut self) -> io::Result<(Vec<Gpu>, Schedule)> {
        let mut launches = Sorter::default();
        let mut unexplained = vec![0; self.gpus.len()];
        let mut progress: Vec<Option<Progress>> = vec![None; self.gpus.len()];
        let work = self.work.finish()?;
        let mut work = work.all()?;
        while let Some([begin, end, id, call, thread, launched]) = work.next_if(|_| true)? {
            let (gpu, run_start) = &mut self.gpus[id as usize];
            let progress = progress[id as usize].get_or_insert_with(|| {
                gpu.before_ns = begin.saturating_sub(*run_start);
                Progress { busy_until: begin, overlap_until: begin }
            });
            let idle_since = progress.busy_until.min(begin);
            progress.add(begin, end, gpu);
            if call == NONE {
                unexplained[id as usize] += begin - idle_since;
                continue;
            }
            let on_its_way = launched.clamp(idle_since, begin);
            if on_its_way > idle_since {
                self.moments.push([thread, idle_since, id, on_its_way, begin - idle_since])?;
            }
            let delay = 2 * (begin - on_its_way) + u64::from(launched < idle_since);
            launches.push([call, end - begin, id, delay])?;
        }
        let mut gpus: Vec<Gpu> = self.gpus.into_iter().map(|(gpu, _)| gpu).collect();
        name(&mut gpus);
        let (launches, lane_ends) = (launches.finish()?, self.lane_ends.finish()?);
        let moments = self.moments.finish_merged()?;
        Ok((gpus, Schedule { launches, moments, lane_ends, unexplained }))
    }
}

impl Progress {
    fn add(&mut self, begin: Nanos, end: Nanos, gpu: &mut Gpu) {
        gpu.work_count += 1;
        gpu.work_ns = gpu.work_ns.saturating_add(end - begin);
        gpu.busy_ns += end.saturating_sub(begin.max(self.busy_until));
        let shared_until = end.min(self.busy_until);
        gpu.overlap_ns += shared_until.saturating_sub(begin.max(self.overlap_until));
        self.overlap_until = self.overlap_until.max(shared_until);
        let gap = begin.saturating_sub(self.busy_until);
        gpu.idle_ns += gap;
        gpu.gap_count += u64::from(gap > 0);
        if (1..=SHORT_GAP).contains(&gap) {
            gpu.short_gap_count += 1;
            gpu.short_gap_ns += gap;
        }
        self.busy_until = self.busy_until.max(end);
    }
}

/// Puts before each label what tells that GPU from the rest. Each rank may see its own as GPU 0.
fn name(gpus: &mut [Gpu]) {
    let many_hosts = gpus.iter().any(|gpu| gpu.host != gpus[0].host);
    let mut users: HashMap<(String, u32), u32> = HashMap::default();
    for gpu in &*gpus {
        *users.entry((gpu.host.clone(), gpu.index)).or_default() += 1;
    }
    for gpu in gpus {
        gpu.name = format!("GPU {}{}", gpu.index, gpu.name);
        if users[&(gpu.host.clone(), gpu.index)] > 1 && !gpu.uuid.is_empty() {
            gpu.name += &format!(" [{}]", gpu.uuid);
        }
        if many_hosts {
            gpu.name += &format!(" on {}", gpu.host);
        }
    }
}
