//! Collects what is not in order in one recording: GPU work, samples and the ends on lanes.

use super::{LaneEnd, Purpose, Purposes, SampledPlace, ThreadEvent, ThreadEventKind};
use crate::walk::{Member, SourceLines};
use foldhash::{HashMap, HashSet};
use rocsys_trace_schema::{
    Ending, Frame, GpuWork, LaunchCosts, Nanos, Operation, ProcessId, RecordingError, Run, Sample,
    Sink, Slice, SliceId, ThreadId, Wait, WaitKind, sortable_record,
    sorter::{Sorted, Sorter, Store},
};
use std::{io, rc::Rc};

/// Stands for the call of work whose launch is not recorded.
pub(super) const NO_CALL: SliceId = SliceId(u64::MAX);

sortable_record! {
    pub(super) struct Work {
        pub begin: Nanos,
        pub length: Nanos,
        /// Whether its call launched other work too, as that of a graph does.
        pub is_one_of_many: bool,
        pub is_whole_replay: bool,
        /// The number of its graph, if replays of that can be recorded whole; otherwise 0.
        pub graph: u32,
        /// For the work of a graph, the most by which tracing slows its launch; otherwise 0.
        pub graph_cost: Nanos,
        /// The position of its recording.
        pub recording: u32,
        pub call: SliceId,
        pub thread: ThreadId,
        /// When the call began; the largest time if there is none.
        pub launched: Nanos,
        /// A position in [`Gathered::devices`].
        pub device: u32,
        pub purpose: Purpose,
    }
}

/// A GPU as one process knows it.
pub(super) struct LocalDevice {
    pub process: ProcessId,
    pub index: u32,
    pub launch_costs: LaunchCosts,
    pub work_count: u64,
    pub work_ns: Nanos,
    /// The threads that launched its work. They are noted only if the run has unrecorded time.
    pub tids: HashSet<u32>,
}

pub(super) struct Gathered {
    /// The position of the recording.
    pub position: usize,
    pub devices: Vec<LocalDevice>,
    pub work: Sorted<Work>,
    pub samples: Sorted<ThreadEvent>,
    pub lane_ends: Sorted<LaneEnd>,
}

pub(super) fn gather(
    &Member { position, recording, names, .. }: &Member<'_>,
    store: &Store,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Gathered, RecordingError> {
    let mut gatherer = Gatherer {
        run: recording.run(),
        position,
        source_lines: SourceLines::new(names, position),
        devices: Vec::new(),
        device_positions: HashMap::default(),
        recent_device: 0,
        purposes: Purposes::default(),
        work: Sorter::new(store),
        samples: Sorter::new(store),
        lane_ends: Sorter::new(store),
    };
    recording.replay_with_progress(&mut gatherer, &mut |read| progress(read))?;
    gatherer.finish().map_err(RecordingError::Output)
}

struct Gatherer<'a> {
    run: &'a Run,
    position: usize,
    source_lines: SourceLines<'a>,
    devices: Vec<LocalDevice>,
    device_positions: HashMap<(ProcessId, u32), usize>,
    /// The position of the last work's device, which is usually that of the next too.
    recent_device: usize,
    purposes: Purposes,
    work: Sorter<Work>,
    samples: Sorter<ThreadEvent>,
    lane_ends: Sorter<LaneEnd>,
}

impl Gatherer<'_> {
    #[inline(never)]
    fn find_device(&mut self, process: ProcessId, index: u32) -> usize {
        *self.device_positions.entry((process, index)).or_insert_with(|| {
            let (work_count, work_ns, tids) = Default::default();
            let launch_costs = self.run.process(process).launch_costs;
            self.devices.push(LocalDevice {
                process,
                index,
                launch_costs,
                work_count,
                work_ns,
                tids,
            });
            self.devices.len() - 1
        })
    }

    fn sampled_at(
        &mut self,
        frames: &[(u64, Rc<Frame>)],
        wait: Option<WaitKind>,
    ) -> Option<ThreadEventKind> {
        let (line, is_python) =
            (self.source_lines.find(frames)?, frames.iter().any(|it| it.1.is_python()));
        Some(ThreadEventKind::Sample(SampledPlace { line, is_python, wait }))
    }

    fn finish(self) -> io::Result<Gathered> {
        Ok(Gathered {
            position: self.position,
            devices: self.devices,
            work: self.work.finish()?,
            samples: self.samples.finish_merged()?,
            lane_ends: self.lane_ends.finish()?,
        })
    }
}

impl Sink for Gatherer<'_> {
    #[inline(always)]
    fn wants_nested_slices(&self) -> bool {
        false
    }

    #[inline(always)]
    fn end(&mut self, slice: &Slice, end: Nanos, _: Ending) -> io::Result<()> {
        if slice.on_lane { self.lane_ends.push(LaneEnd { slice: slice.id, end }) } else { Ok(()) }
    }

    #[inline(always)]
    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        let recent = self.devices.get(self.recent_device);
        if recent.is_none_or(|it| (it.process, it.index) != (work.process, work.device)) {
            self.recent_device = self.find_device(work.process, work.device);
        }
        let (device, length) = (&mut self.devices[self.recent_device], work.end - work.begin);
        device.work_count += 1;
        device.work_ns = device.work_ns.saturating_add(length);
        if !self.run.unrecorded.is_empty() {
            device.tids.extend(work.launch.map(|launch| self.run.thread(launch.thread).tid));
        }
        let (call, thread, launched) = match work.launch {
            Some(launch) => (launch.slice, launch.thread, launch.begin),
            None => (NO_CALL, ThreadId(0), Nanos::MAX),
        };
        let link_counts = &self.run.link_counts;
        let nodes = (!link_counts.is_empty()).then(|| link_counts.get(&call)).flatten();
        let (is_whole_replay, costs) =
            (matches!(work.operation, Operation::Graph), &device.launch_costs);
        let graph_cost = match nodes {
            // No node is quicker than twice what it adds to the launch.
            None if is_whole_replay && !costs.is_unknown() => length / 2,
            None => 0,
            Some(&nodes) => costs.graph_node.saturating_mul(nodes.into()),
        };
        self.work.push(Work {
            begin: work.begin,
            length,
            is_one_of_many: nodes.is_some() || is_whole_replay,
            is_whole_replay,
            graph: work.graph,
            graph_cost,
            recording: self.position as u32,
            call,
            thread,
            launched,
            device: self.recent_device as u32,
            purpose: self.purposes.of(work),
        })
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        let &Sample { thread, time, weight, frames, .. } = sample;
        let Some(kind) = self.sampled_at(frames, None) else { return Ok(()) };
        self.samples.push(ThreadEvent { thread, time, kind, length: 0, weight })
    }

    /// One that stands for several short waits is a sample of them, taken at its end.
    fn wait(&mut self, wait: &Wait<'_>) -> io::Result<()> {
        let &Wait { thread, begin, end, duration: weight, frames, .. } = wait;
        let Some(kind) = self.sampled_at(frames, Some(wait.kind)) else { return Ok(()) };
        let is_exact = wait.is_single() && wait.kind != WaitKind::Preempted;
        let (time, length) = if is_exact { (begin, weight) } else { (end, 0) };
        self.samples.push(ThreadEvent { thread, time, kind, length, weight })
    }
}
