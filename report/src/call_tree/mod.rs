//! Call-tree profiles in the layout of rocprof-sys. `docs/profiles.md` describes them.

mod counted;
mod json;
mod profile;
mod table;
#[cfg(test)]
mod tests;
mod tree;

pub use profile::{Profile, Profiles};

use crate::walk::{self, Beginning, Observer, SampleNames, Span, WalkOptions, counted_frames};
use counted::CountedTree;
use rocsys_trace_schema::{
    GpuWork, Name, NameCache, Nanos, ProcessId, Reading, RecentCalls, Recording, RecordingError,
    Run, Sample, SampleClock, Slice, ThreadId,
};
use std::io;
use tree::{Branch, NameId, NodeId, Tree};

/// What a row of a profile stands for. By default, that is one call path on one thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProfileOptions {
    /// Rows have no callers.
    pub flat: bool,
    /// Each call has a row of its own.
    pub timeline: bool,
    pub collapse_threads: bool,
    pub collapse_processes: bool,
}

impl<'a> Profiles<'a> {
    /// Reads a recording once. `progress` is told the length of each block that is read.
    pub fn of(
        recording: &'a Recording,
        options: ProfileOptions,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, RecordingError> {
        let profiler = Profiler::new(recording.run(), options);
        Ok(walk::walk(recording, WalkOptions::default(), profiler, progress)?.finish())
    }
}

/// The row that spans the life of each thread but the main one.
const THREAD_ROW: &str = "start_thread";

/// The row that the outermost calls of a thread are under.
#[derive(Clone, Copy)]
struct ThreadRow {
    node: NodeId,
    in_callees: Nanos,
}

/// Builds the profiles of one run from its replay.
struct Profiler<'a> {
    run: &'a Run,
    options: ProfileOptions,
    traced: Tree,
    on_cpu: Tree,
    in_real_time: Tree,
    counted: Vec<CountedTree>,
    names: NameCache<NameId>,
    /// Each is `None` until its thread's first event.
    threads: Vec<Option<ThreadRow>>,
    calls: RecentCalls<NodeId>,
}

impl<'a> Profiler<'a> {
    fn new(run: &'a Run, options: ProfileOptions) -> Self {
        Self {
            run,
            options,
            traced: Tree::new(options),
            on_cpu: Tree::new(options),
            in_real_time: Tree::new(options),
            counted: CountedTree::all(run, options),
            names: NameCache::default(),
            threads: vec![None; run.threads.len()],
            calls: RecentCalls::default(),
        }
    }

    fn finish(mut self) -> Profiles<'a> {
        for (thread, row) in self.run.threads.iter().zip(&self.threads) {
            if let Some(row) = row.filter(|_| thread.number != 0) {
                let end = thread.end.or(self.run.process(thread.process).end);
                let life = end.unwrap_or(self.run.end).saturating_sub(thread.start);
                self.traced.add(row.node, life, life.saturating_sub(row.in_callees));
            }
        }
        let Self { run, options, traced, on_cpu, in_real_time, counted, .. } = self;
        Profiles { run, options, traced, on_cpu, in_real_time, counted }
    }

    fn branch(&self, process: ProcessId, thread: u32) -> Branch {
        Branch {
            process: (!self.options.collapse_processes).then_some(process),
            thread: (!self.options.collapse_threads).then_some(thread),
        }
    }

    fn thread_row(&mut self, id: ThreadId) -> NodeId {
        if let Some(row) = self.threads[id.index()] {
            return row.node;
        }
        let thread = self.run.thread(id);
        let mut node = self.traced.root(self.branch(thread.process, thread.number), Some(id));
        if thread.number != 0 {
            let name = self.traced.name(THREAD_ROW);
            node = self.traced.callee(node, name);
        }
        self.threads[id.index()] = Some(ThreadRow { node, in_callees: 0 });
        node
    }

    fn callee(&mut self, caller: NodeId, name: &Name) -> NodeId {
        let id = self.names.get(name).unwrap_or_else(|| {
            let id = self.traced.name(name);
            self.names.insert(name, id);
            id
        });
        self.traced.callee(caller, id)
    }
}

impl Observer for Profiler<'_> {
    type SpanState = NodeId;

    /// The slice that spans a process is the first row of its profile.
    fn skips(&self, _: &Slice) -> bool {
        false
    }

    #[inline]
    fn begin(
        &mut self,
        &Beginning { slice, .. }: &Beginning<'_>,
        parent: Option<&NodeId>,
    ) -> NodeId {
        let caller = parent.copied().unwrap_or_else(|| self.thread_row(slice.thread));
        let node = self.callee(caller, &slice.name);
        self.calls.note(slice, node);
        node
    }

    #[inline]
    fn end(&mut self, span: &Span<'_>, node: NodeId) -> io::Result<()> {
        self.traced.add(node, span.duration(), span.self_ns);
        if span.parent.is_none()
            && !span.slice.on_lane
            && let Some(row) = &mut self.threads[span.slice.thread.index()]
        {
            row.in_callees += span.duration();
        }
        Ok(())
    }

    /// The work is listed under its call, but takes none of that call's own time.
    fn gpu_work(&mut self, work: &GpuWork, _: walk::NameId) {
        let caller = match work.launch {
            Some(launch) => {
                self.calls.get(launch.slice).unwrap_or_else(|| self.thread_row(launch.thread))
            }
            None => self.traced.root(self.branch(work.process, 0), None),
        };
        let (node, duration) = (self.callee(caller, &work.name), work.end - work.begin);
        self.traced.add(node, duration, duration);
    }

    fn reading(&mut self, reading: &Reading) {
        if let Some(it) = CountedTree::find(&mut self.counted, self.run.counter(reading.counter)) {
            it.unsampled = it.unsampled.saturating_add(reading.value as u64);
        }
    }

    fn sample(&mut self, sample: &Sample<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        let thread = self.run.thread(sample.thread);
        let branch = self.branch(thread.process, thread.number);
        let tree = match sample.clock {
            SampleClock::CpuTime => &mut self.on_cpu,
            SampleClock::RealTime => &mut self.in_real_time,
        };
        let root = tree.root(branch, Some(sample.thread));
        let functions = sample.frames.iter().map(|(_, frame)| frame.function.as_str());
        tree.add_stack(root, functions, sample.weight);
        for reading in names.counts.iter().filter(|reading| reading.value > 0.0) {
            let counter = self.run.counter(reading.counter);
            let Some(it) = CountedTree::find(&mut self.counted, counter) else { continue };
            let root = it.tree.root(branch, Some(sample.thread));
            let functions = counted_frames(sample).map(|frame| frame.function.as_str());
            it.tree.add_stack(root, functions, reading.value as u64);
            it.unsampled = it.unsampled.saturating_sub(reading.value as u64);
        }
        Ok(())
    }
}
