//! Call-tree profiles in the layout of rocprof-sys. `docs/profiles.md` describes them.

mod json;
mod profile;
mod table;
#[cfg(test)]
mod tests;
mod tree;

pub use profile::{Profile, Profiles};

use rocsys_trace_schema::{
    Ending, GpuWork, Name, NameCache, Nanos, ProcessId, RecentCalls, Recording, RecordingError,
    Run, Sample, SampleClock, Sink, Slice, ThreadId,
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
        let mut profiler = Profiler::new(recording.run(), options);
        recording.replay_with_progress(&mut profiler, progress)?;
        Ok(profiler.finish())
    }
}

/// The row that spans the life of each thread but the main one.
const THREAD_ROW: &str = "start_thread";

struct OpenCall {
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
    names: NameCache<NameId>,
    /// Empty until the thread's first event; from then on its bottom stands for the thread.
    stacks: Vec<Vec<OpenCall>>,
    calls: RecentCalls<NodeId>,
    /// The rows of the open slices that do not nest.
    on_lanes: foldhash::HashMap<u64, NodeId>,
}

impl<'a> Profiler<'a> {
    fn new(run: &'a Run, options: ProfileOptions) -> Self {
        Self {
            run,
            options,
            traced: Tree::new(options),
            on_cpu: Tree::new(options),
            in_real_time: Tree::new(options),
            names: NameCache::default(),
            stacks: run.threads.iter().map(|_| Vec::new()).collect(),
            calls: RecentCalls::default(),
            on_lanes: foldhash::HashMap::default(),
        }
    }

    fn finish(mut self) -> Profiles<'a> {
        for (thread, stack) in self.run.threads.iter().zip(&self.stacks) {
            if let Some(bottom) = stack.first().filter(|_| thread.number != 0) {
                let end = thread.end.or(self.run.process(thread.process).end);
                let life = end.unwrap_or(self.run.end).saturating_sub(thread.start);
                self.traced.add(bottom.node, life, life.saturating_sub(bottom.in_callees));
            }
        }
        let Self { run, options, traced, on_cpu, in_real_time, .. } = self;
        Profiles { run, options, traced, on_cpu, in_real_time }
    }

    fn branch(&self, process: ProcessId, thread: u32) -> Branch {
        Branch {
            process: (!self.options.collapse_processes).then_some(process),
            thread: (!self.options.collapse_threads).then_some(thread),
        }
    }

    fn stack(&mut self, id: ThreadId) -> &mut Vec<OpenCall> {
        if self.stacks[id.index()].is_empty() {
            let thread = self.run.thread(id);
            let mut node = self.traced.root(self.branch(thread.process, thread.number), Some(id));
            if thread.number != 0 {
                let name = self.traced.name(THREAD_ROW);
                node = self.traced.callee(node, name);
            }
            self.stacks[id.index()].push(OpenCall { node, in_callees: 0 });
        }
        &mut self.stacks[id.index()]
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

impl Sink for Profiler<'_> {
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        let stack = self.stack(slice.thread);
        let caller = stack[if slice.on_lane { 0 } else { stack.len() - 1 }].node;
        let node = self.callee(caller, &slice.name);
        self.calls.note(slice, node);
        if slice.on_lane {
            self.on_lanes.insert(slice.id.0, node);
        } else {
            self.stacks[slice.thread.index()].push(OpenCall { node, in_callees: 0 });
        }
        Ok(())
    }

    fn end(&mut self, slice: &Slice, end: Nanos, _: Ending) -> io::Result<()> {
        let duration = end - slice.begin;
        if slice.on_lane {
            if let Some(node) = self.on_lanes.remove(&slice.id.0) {
                self.traced.add(node, duration, duration);
            }
        } else if let [.., caller, call] = &mut self.stacks[slice.thread.index()][..] {
            caller.in_callees += duration;
            self.traced.add(call.node, duration, duration.saturating_sub(call.in_callees));
            self.stacks[slice.thread.index()].pop();
        }
        Ok(())
    }

    /// The work hangs under its call, but takes none of that call's own time.
    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        let caller = match work.launch {
            Some(launch) => {
                self.calls.get(launch.slice).unwrap_or_else(|| self.stack(launch.thread)[0].node)
            }
            None => self.traced.root(self.branch(work.process, 0), None),
        };
        let (node, duration) = (self.callee(caller, &work.name), work.end - work.begin);
        self.traced.add(node, duration, duration);
        Ok(())
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        let thread = self.run.thread(sample.thread);
        let branch = self.branch(thread.process, thread.number);
        let tree = match sample.clock {
            SampleClock::CpuTime => &mut self.on_cpu,
            SampleClock::RealTime => &mut self.in_real_time,
        };
        let root = tree.root(branch, Some(sample.thread));
        let functions = sample.frames.iter().map(|(_, frame)| frame.function.as_str());
        tree.add_stack(root, functions, sample.weight);
        Ok(())
    }
}
