//! Recordings with chosen times, for tests. Times are in microseconds.

use rocsys_trace_schema::*;
use std::{collections::HashMap, rc::Rc};
use tempfile::{NamedTempFile, TempDir};

pub(crate) const US: Nanos = 1000;

pub(crate) fn hip_call(name: &str) -> EventType {
    let roles = match name {
        _ if name.contains("GraphLaunch") => Roles::LAUNCHES | Roles::LAUNCHES_GRAPH,
        _ if name.contains("Launch") => Roles::LAUNCHES,
        _ if name.ends_with("Synchronize") || name == "hipMemcpy" => Roles::BLOCKS,
        _ => Roles::empty(),
    };
    EventType::of_call(
        name,
        "hip_call",
        "rocm_hip_api",
        Roles::GPU_API | Roles::STARTS_LINKS | roles,
    )
}

pub(crate) struct MadeUp {
    pub recorder: Recorder,
    /// The thread that the next events are on.
    pub thread: ThreadId,
    pub now: u64,
    /// The GPU that the next work runs on.
    pub device: u32,
    /// The graph that the next work is part of.
    pub graph: u32,
    /// The rank in MPI of the next process.
    rank: Option<u32>,
    launch_costs: LaunchCosts,
    process: ProcessId,
    tids: u32,
    ordinals: HashMap<SliceId, u32>,
    /// In a directory of its own, where its result goes too.
    file: (NamedTempFile, TempDir),
}

impl MadeUp {
    pub(crate) fn new() -> Self {
        Self::with(Origin::default())
    }

    pub(crate) fn rank(rank: u32, of: u32) -> Self {
        Self::with(Origin { rank: Some(rank), rank_count: Some(of), ..Origin::default() })
    }

    pub(crate) fn with(origin: Origin) -> Self {
        let directory = TempDir::new().unwrap();
        let file = (NamedTempFile::new_in(&directory).unwrap(), directory);
        let origin = Origin { command: vec!["./app".into()], ..origin };
        let rank = origin.rank;
        let recorder = Recorder::new(file.0.reopen().unwrap(), origin).unwrap();
        let (thread, process, ordinals, launch_costs) = Default::default();
        let mut run = Self {
            rank,
            recorder,
            thread,
            now: 0,
            device: 0,
            graph: 0,
            launch_costs,
            process,
            tids: 0,
            ordinals,
            file,
        };
        run.new_process(&["GPU-a", "GPU-b"]);
        run
    }

    /// Goes on in a new process that sees these GPUs.
    pub(crate) fn new_process(&mut self, uuids: &[&str]) {
        let devices = (0..).zip(uuids);
        let devices =
            devices.map(|(index, &it)| Device { index, uuid: it.into(), ..Device::default() });
        let (pid, name, devices) = (100 + self.tids, "app".into(), devices.collect());
        self.process = self.recorder.add_process(&Process {
            pid,
            name,
            devices,
            rank: self.rank.take(),
            launch_costs: self.launch_costs,
            ..Process::default()
        });
        self.add_thread(0);
    }

    /// Goes on in a new process whose launches have these costs.
    pub(crate) fn new_process_with_costs(&mut self, launch_costs: LaunchCosts) {
        self.launch_costs = launch_costs;
        self.new_process(&["GPU-a"]);
    }

    pub(crate) fn new_thread(&mut self) {
        self.add_thread(self.tids);
    }

    fn add_thread(&mut self, number: u32) {
        let (process, tid) = (self.process, 100 + self.tids);
        self.thread =
            self.recorder.add_thread(&Thread { process, tid, number, ..Thread::default() });
        self.tids += 1;
    }

    pub(crate) fn begin(&mut self, kind: EventTypeId, name: &str) -> SliceId {
        self.recorder.begin(self.thread, self.now * US, kind, name)
    }

    pub(crate) fn end(&mut self, slice: SliceId) {
        self.recorder.end(self.thread, slice, self.now * US, Ending::Normal);
    }

    pub(crate) fn within<T>(
        &mut self,
        kind: EventTypeId,
        name: &str,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let slice = self.begin(kind, name);
        let result = body(self);
        self.end(slice);
        result
    }

    pub(crate) fn range<T>(&mut self, name: &str, body: impl FnOnce(&mut Self) -> T) -> T {
        self.within(EventTypeId::PUSHED_RANGE, name, body)
    }

    /// A range with nothing inside.
    pub(crate) fn spend(&mut self, name: &str, length: u64) {
        self.range(name, |run| run.now += length);
    }

    pub(crate) fn call(&mut self, name: &str, length: u64) -> Link {
        let (thread, begin) = (self.thread, self.now * US);
        let (event_type, details) = (self.recorder.declare(hip_call(name)), Details::default());
        let call = self.recorder.begin_with(
            thread,
            begin,
            event_type,
            Details { correlation: 1, ..details },
        );
        self.now += length;
        self.end(call);
        Link { thread, slice: call, begin, ordinal: 0 }
    }

    pub(crate) fn collective(&mut self, name: &str, args: [u64; 3], length: u64) {
        let roles = match name {
            "MPI_Allreduce" | "MPI_Barrier" => Roles::COLLECTIVE | Roles::HOLDS_ALL_RANKS,
            _ if name.starts_with("MPI_I") => Roles::empty(),
            _ => Roles::COLLECTIVE,
        };
        let fields =
            ["comm", "comm_size", "sequence"].map(|it| Field::new(it, ValueType::Unsigned));
        let call = EventType::of_call(name, "mpi_call", "mpi", roles);
        let event_type = self.recorder.declare(EventType { begin_fields: fields.into(), ..call });
        let args = &args.map(|number| Some(Value::Unsigned(number)));
        let details = Details { args, ..Details::default() };
        let call = self.recorder.begin_with(self.thread, self.now * US, event_type, details);
        self.now += length;
        self.end(call);
    }

    pub(crate) fn kernel(
        &mut self,
        name: &str,
        launch: impl Into<Option<Link>>,
        begin: u64,
        end: u64,
    ) {
        self.work(name, Operation::Kernel { symbol: name, shape: None }, launch.into(), begin, end);
    }

    pub(crate) fn whole_replay(&mut self, launch: Link, begin: u64, end: u64) {
        self.work(&graph_name(self.graph), Operation::Graph, Some(launch), begin, end);
    }

    pub(crate) fn download(&mut self, bytes: u64, launch: Link, begin: u64, end: u64) {
        let direction = Direction::DeviceToHost;
        let copy = Operation::Copy { direction, bytes, source: 0, destination: 0 };
        self.work(direction.name(), copy, Some(launch), begin, end);
    }

    fn work(
        &mut self,
        name: &str,
        operation: Operation<&str>,
        launch: Option<Link>,
        begin: u64,
        end: u64,
    ) {
        let launch = launch.map(|launch| {
            let next = self.ordinals.entry(launch.slice).or_default();
            *next += 1;
            Link { ordinal: *next - 1, ..launch }
        });
        let (process, device, begin, end) = (self.process, self.device, begin * US, end * US);
        let (queue, stream, correlation) = (0, 0, launch.map_or(1, |launch| launch.slice.0));
        let work = GpuWork {
            process,
            name,
            operation,
            device,
            queue,
            stream,
            begin,
            end,
            correlation,
            launch,
            graph: self.graph,
        };
        self.recorder.gpu_work(&work);
    }

    /// Frames are given as function and line; line 0 is in the C library.
    fn frames(stack: &[(&str, u32)]) -> Vec<Rc<Frame>> {
        let frame = |&(function, line): &(&str, u32)| {
            let (module, file) =
                if line == 0 { ("/lib/libc.so.6", "") } else { ("/a/app", "/a/app.c") };
            let [function, module, file] = [function, module, file].map(String::from);
            Rc::new(Frame { function, module, file, line, ..Frame::default() })
        };
        stack.iter().map(frame).collect()
    }

    /// A sample of 1 ms.
    pub(crate) fn sample(&mut self, time: u64, stack: &[(&str, u32)]) {
        let frames = Self::frames(stack);
        self.recorder.sample(self.thread, time * US, 1000 * US, SampleClock::CpuTime, &frames);
    }

    pub(crate) fn wait(
        &mut self,
        time: std::ops::Range<u64>,
        kind: WaitKind,
        stack: &[(&str, u32)],
    ) {
        let (begin, end) = (time.start * US, time.end * US);
        self.recorder.wait(self.thread, begin..end, end - begin, kind, &Self::frames(stack));
    }

    pub(crate) fn finish(self) -> Made {
        self.finish_with(Exit::Code(0))
    }

    pub(crate) fn finish_with(self, exit: Exit) -> Made {
        self.recorder.finish(Some(exit)).unwrap();
        Made { recordings: vec![Recording::open(&self.file.0).unwrap()], files: vec![self.file] }
    }

    /// Stops as if the collector had been killed.
    pub(crate) fn cut_off(mut self) -> Made {
        self.recorder.flush();
        drop(self.recorder);
        Made { recordings: vec![Recording::open(&self.file.0).unwrap()], files: vec![self.file] }
    }
}

/// The recordings of a run, which last as long as this does.
#[derive(Default)]
pub(crate) struct Made {
    pub recordings: Vec<Recording>,
    files: Vec<(NamedTempFile, TempDir)>,
}

impl FromIterator<Self> for Made {
    fn from_iter<I: IntoIterator<Item = Self>>(ranks: I) -> Self {
        let mut all = Self::default();
        for rank in ranks {
            all.recordings.extend(rank.recordings);
            all.files.extend(rank.files);
        }
        all
    }
}
