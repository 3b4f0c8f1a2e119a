//! The trees of the flame graphs.

use super::{Label, NodeKey, TimeUse, Tree, hash_of};
use crate::{gpu_timeline::Purposes, text::base_name, walk::function_name};
use foldhash::HashMap;
use rocsys_trace_schema::{
    Frame, GpuWork, NameCache, Nanos, Recording, RecordingError, Sample, SampleClock, Sink, Slice,
    SliceId, Wait, sortable_record,
    sorter::{Cursor, Sorter, Store},
};
use serde::{Deserialize, Serialize};
use std::{io, rc::Rc};

/// What lies deeper counts towards the frame at this depth.
const MAX_DEPTH: usize = 128;
const MAX_KERNEL_NAMES: usize = 1 << 14;
const OTHER_KERNELS: &str = "(other kernels)";
const NO_LAUNCH: &str = "(launch not recorded)";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Stacks {
    pub cpu_samples: Tree,
    pub real_time_samples: Tree,
    /// The stacks at which threads were blocked or preempted.
    pub waits: Tree,
    /// Each kernel and copy under the slices in which it was launched.
    pub launched: Tree,
    /// The slices of each thread.
    pub calls: Tree,
}

impl Stacks {
    pub(super) fn merge(&mut self, other: Self) {
        self.cpu_samples.merge(other.cpu_samples);
        self.real_time_samples.merge(other.real_time_samples);
        self.waits.merge(other.waits);
        self.launched.merge(other.launched);
        self.calls.merge(other.calls);
    }
}

sortable_record! {
    struct Launched {
        call: SliceId,
        length: Nanos,
        /// A position in [`WorkNames::names`].
        name: u32,
    }
}

#[derive(Default)]
struct WorkNames {
    names: Vec<(String, u64, TimeUse)>,
    positions: HashMap<u64, u32>,
    cache: NameCache<u32>,
    purposes: Purposes,
}

impl WorkNames {
    fn position(&mut self, work: &GpuWork) -> u32 {
        self.cache.get(&work.name).unwrap_or_else(|| {
            let has_room = self.names.len() < MAX_KERNEL_NAMES;
            let is_named = has_room || self.positions.contains_key(&hash_of(&work.name));
            let name = if is_named { &work.name } else { OTHER_KERNELS };
            let hash = hash_of(name);
            let position = *self.positions.entry(hash).or_insert_with(|| {
                self.names.push((name.into(), hash, TimeUse::of_work(self.purposes.of(work))));
                self.names.len() as u32 - 1
            });
            self.cache.insert(&work.name, position);
            position
        })
    }

    fn add_to(&self, tree: &mut Tree, parent: NodeKey, position: u32, ns: Nanos) {
        let (name, hash, time_use) = &self.names[position as usize];
        tree.add(parent, (name, *hash), *time_use, ns);
    }
}

/// GPU work is recorded late, so it is sorted by its launch before the slices are replayed.
struct WorkSorter {
    names: WorkNames,
    launches: Sorter<Launched>,
    tree: Tree,
}

impl Sink for WorkSorter {
    fn wants_nested_slices(&self) -> bool {
        false
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        let (name, length) = (self.names.position(work), work.end - work.begin);
        if let Some(launch) = work.launch {
            return self.launches.push(Launched { call: launch.slice, length, name });
        }
        let parent = add_root(&mut self.tree, NO_LAUNCH, length);
        self.names.add_to(&mut self.tree, parent, name, length);
        Ok(())
    }
}

fn add_root(tree: &mut Tree, name: &str, ns: Nanos) -> NodeKey {
    tree.add(NodeKey::ROOT, (name, hash_of(name)), TimeUse::Unknown, ns)
}

/// An open slice that nests.
struct Open {
    /// Where it and then its children go in the tree of calls.
    call_parent: NodeKey,
    call_key: NodeKey,
    /// The same in the tree of launched work. They are equal for a slice that is left out of it.
    launch_parent: NodeKey,
    launch_key: NodeKey,
    launched_before: Nanos,
}

struct ThreadStack<'a> {
    name: &'a str,
    program: &'a str,
    key: NodeKey,
    open: Vec<Open>,
    launched: Nanos,
}

pub(super) struct StacksBuilder<'a> {
    stacks: Stacks,
    threads: Vec<ThreadStack<'a>>,
    work_names: WorkNames,
    launches: Cursor<Launched>,
}

impl<'a> StacksBuilder<'a> {
    pub(super) fn new(
        recording: &'a Recording,
        store: &Store,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Self, RecordingError> {
        let run = recording.run();
        let (names, tree) = Default::default();
        let mut work = WorkSorter { names, launches: Sorter::new(store), tree };
        if run.totals.gpu_work() > 0 {
            recording.replay_with_progress(&mut work, &mut |read| progress(read))?;
        }
        let launches = work.launches.finish().and_then(|sorted| sorted.cursor());
        let threads = run.threads.iter().map(|thread| {
            let program = &*run.process(thread.process).name;
            // Threads with no name are added up, and so are those of all ranks.
            let name = match (thread.number, &thread.label) {
                (0, _) => program,
                (_, label) => label.as_deref().unwrap_or("(other threads)"),
            };
            let key = NodeKey::ROOT.child(hash_of(name));
            ThreadStack { name, program, key, open: Vec::new(), launched: 0 }
        });
        Ok(Self {
            stacks: Stacks { launched: work.tree, ..Stacks::default() },
            threads: threads.collect(),
            work_names: work.names,
            launches: launches.map_err(RecordingError::Output)?,
        })
    }

    pub(super) fn begin(&mut self, slice: &Slice, label: &Label) -> io::Result<()> {
        let thread = &mut self.threads[slice.thread.index()];
        let outer = thread.open.last().map(|it| (it.call_key, it.launch_key));
        let (call_parent, launch_parent) = outer.unwrap_or((thread.key, NodeKey::ROOT));
        let mut launch_key = launch_parent;
        if !slice.on_lane {
            let fits = thread.open.len() < MAX_DEPTH;
            let key = |parent: NodeKey| if fits { parent.child(label.name_hash) } else { parent };
            // Calls and Python's frames would only stand between operators and their kernels.
            if matches!(label.time_use, TimeUse::Code | TimeUse::Module | TimeUse::Operator) {
                launch_key = key(launch_parent);
            }
            let (call_key, launched_before) = (key(call_parent), thread.launched);
            thread.open.push(Open {
                call_parent,
                call_key,
                launch_parent,
                launch_key,
                launched_before,
            });
        }
        while let Some(work) = self.launches.next_if(|work| work.call <= slice.id)? {
            thread.launched = thread.launched.saturating_add(work.length);
            self.work_names.add_to(&mut self.stacks.launched, launch_key, work.name, work.length);
        }
        Ok(())
    }

    pub(super) fn end(&mut self, slice: &Slice, label: &Label, end: Nanos) {
        let (name, length) = ((&*label.name, label.name_hash), end - slice.begin);
        let Stacks { calls, launched, .. } = &mut self.stacks;
        if slice.on_lane {
            let parent = add_root(calls, "(overlapping)", length);
            calls.add(parent, name, label.time_use, length);
            return;
        }
        let thread = &mut self.threads[slice.thread.index()];
        let open = thread.open.pop().expect("a replay ends only what it began");
        if open.call_key != open.call_parent {
            calls.add(open.call_parent, name, label.time_use, length);
        }
        if thread.open.is_empty() {
            add_root(calls, thread.name, length);
        }
        let gpu_ns = thread.launched - open.launched_before;
        if gpu_ns > 0 && open.launch_key != open.launch_parent {
            launched.add(open.launch_parent, name, label.time_use, gpu_ns);
        }
    }

    pub(super) fn sample(&mut self, sample: &Sample<'_>) {
        let tree = match sample.clock {
            SampleClock::CpuTime => &mut self.stacks.cpu_samples,
            SampleClock::RealTime => &mut self.stacks.real_time_samples,
        };
        add_stack(tree, &self.threads[sample.thread.index()], sample.frames, sample.weight);
    }

    pub(super) fn wait(&mut self, wait: &Wait<'_>) {
        let (tree, name) = (&mut self.stacks.waits, format!("({})", wait.kind.name()));
        let parent =
            add_stack(tree, &self.threads[wait.thread.index()], wait.frames, wait.duration);
        tree.add(parent, (&name, hash_of(&name)), TimeUse::Wait, wait.duration);
    }

    pub(super) fn finish(self) -> Stacks {
        self.stacks
    }
}

/// Gives the key of the innermost frame.
fn add_stack(
    tree: &mut Tree,
    thread: &ThreadStack<'_>,
    frames: &[(u64, Rc<Frame>)],
    ns: Nanos,
) -> NodeKey {
    let root = add_root(tree, thread.name, ns);
    frames.iter().take(MAX_DEPTH).fold(root, |parent, (_, frame)| {
        let time_use = match base_name(&frame.module) == thread.program {
            _ if frame.file.ends_with(".py") => TimeUse::Python,
            true => TimeUse::Code,
            false => TimeUse::Call,
        };
        let name = function_name(frame);
        tree.add(parent, (name, hash_of(name)), time_use, ns)
    })
}
