//! The walk over a recording that all reports share.
//!
//! It keeps the open spans of each thread, and gives an [`Observer`] each span with its parent,
//! its self time and the GPU work that was launched inside it.

mod by_name;
mod name_table;
mod observer;
mod own_frame;
mod places;
mod python_lines;
mod sample_counts;
mod samples;
mod thread_state;

pub(crate) use by_name::ByName;
pub(crate) use name_table::{Kind, MAX_NAMES, NameId, NameTable, SharedNames, StoredName};
pub(crate) use observer::{Beginning, Context, Launch, Observer, Position, SampleNames, Span};
pub(crate) use places::{Place, Places};
pub(crate) use python_lines::{PythonLine, PythonLines};
pub(crate) use sample_counts::{counted_frames, is_scheduler_event};
pub(crate) use samples::{SourceLines, clock_name, function_name};

use crate::gpu_timeline::{LaneEnd, LaunchedWork, Schedule};
use name_table::NameLookup;
use rocsys_trace_schema::{
    Ending, GpuWork, NameCache, Nanos, Operation, Reading, Recording, RecordingError, Roles, Run,
    Sample, Sink, Slice, SliceId, ThreadId, Wait, sorter::Cursor,
};
use sample_counts::SampleCounts;
use samples::SampledFunctions;
use std::{cmp::Reverse, collections::BTreeMap, io, ops::Range};
use thread_state::{Open, ThreadState, is_region};

/// A recording of a job, with the table that its names go into.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    /// Among the recordings of the job.
    pub position: usize,
    pub recording: &'a Recording,
    pub names: &'a SharedNames,
    /// Whether the job has other recordings.
    pub is_one_of_many: bool,
}

/// What a walk can be given besides the recording.
#[derive(Clone, Copy, Default)]
pub(crate) struct WalkOptions<'a> {
    /// Without it, every span has the same [`NameId`], and samples have no line.
    pub names: Option<&'a SharedNames>,
    /// The position of the recording among those that share that table.
    pub position: usize,
    /// Without it, no span has launched work.
    pub schedule: Option<&'a Schedule>,
    /// With them, the parts of the recording that are far from all of these times may be left out.
    pub windows: Option<&'a [Range<Nanos>]>,
}

/// Replays a recording into `observer`. `progress` is told the length of each block that is read.
pub(crate) fn walk<O: Observer>(
    recording: &Recording,
    options: WalkOptions<'_>,
    observer: O,
    progress: &mut dyn FnMut(u64),
) -> Result<O, RecordingError> {
    match options.schedule {
        Some(_) => Walk::<O, true>::run(recording, options, observer, progress),
        None => Walk::<O, false>::run(recording, options, observer, progress),
    }
}

/// An open span on a lane. Another thread can end it, so its end may be replayed before or after
/// the events that its own thread had at that time. It is passed on once both have happened.
struct OpenOnLane<S> {
    name: NameId,
    launched_before: Nanos,
    state: S,
    /// Known once its thread has reached the time of its end.
    gpu_ns: Option<Nanos>,
    replayed_end: Option<(Slice, Nanos, Ending)>,
}

/// It is compiled with and without a schedule, so that a run without GPU work pays nothing for it.
struct Walk<'a, O: Observer, const HAS_SCHEDULE: bool> {
    observer: O,
    threads: Vec<ThreadState<O::SpanState>>,
    on_lanes: BTreeMap<SliceId, OpenOnLane<O::SpanState>>,
    /// How many spans of each name are open on all threads, by [`NameId`].
    open_counts: Vec<u32>,

    names: Option<NameLookup<'a>>,
    slice_names: NameCache<NameId>,
    /// Of kernels, of copies and fills, and of graphs.
    work_names: [NameCache<NameId>; 3],
    sampled_functions: SampledFunctions,
    sample_counts: SampleCounts,
    run: &'a Run,
    source_lines: Option<SourceLines<'a>>,
    python_lines: Option<PythonLines<'a>>,

    launches: Cursor<LaunchedWork>,
    lane_ends: Cursor<LaneEnd>,
}

impl<'a, O: Observer, const HAS_SCHEDULE: bool> Walk<'a, O, HAS_SCHEDULE> {
    fn run(
        recording: &'a Recording,
        options: WalkOptions<'a>,
        observer: O,
        progress: &mut dyn FnMut(u64),
    ) -> Result<O, RecordingError> {
        let mut walk =
            Self::new(recording.run(), options, observer).map_err(RecordingError::Output)?;
        match options.windows {
            Some(windows) => recording.replay_around(windows, &mut walk, progress)?,
            None => recording.replay_with_progress(&mut walk, progress)?,
        }
        walk.finish().map_err(RecordingError::Output)
    }

    fn new(run: &'a Run, options: WalkOptions<'a>, observer: O) -> io::Result<Self> {
        let WalkOptions { names, position, schedule, .. } = options;
        Ok(Self {
            observer,
            threads: run.threads.iter().map(|_| ThreadState::new()).collect(),
            on_lanes: BTreeMap::new(),
            open_counts: Vec::new(),
            names: names.map(|names| NameLookup::new(names, position)),
            slice_names: NameCache::default(),
            work_names: Default::default(),
            sampled_functions: SampledFunctions::default(),
            sample_counts: SampleCounts::default(),
            run,
            source_lines: names.map(|names| SourceLines::new(names, position)),
            python_lines: names.map(|names| PythonLines::new(names, position)),
            launches: schedule.map(|it| it.launches.cursor()).transpose()?.unwrap_or_default(),
            lane_ends: schedule.map(|it| it.lane_ends.cursor()).transpose()?.unwrap_or_default(),
        })
    }

    /// Passes on the spans on lanes that ended after the last event of their thread.
    fn finish(mut self) -> io::Result<O> {
        for thread in 0..self.threads.len() {
            while let Some(Reverse((_, slice))) = self.threads[thread].lane_ends.pop() {
                self.reach_lane_end(ThreadId(thread as u32), slice)?;
            }
        }
        Ok(self.observer)
    }

    fn find_name(&mut self, kind: Kind<&str>, text: &str, roles: Roles) -> io::Result<NameId> {
        self.names.as_mut().map_or(Ok(NameId::default()), |names| names.find(kind, text, roles))
    }

    #[cold]
    fn find_slice_name(&mut self, slice: &Slice) -> io::Result<NameId> {
        let kind = Kind { name: &*slice.event_type.kind, category: slice.category() };
        let name = self.find_name(kind, &slice.name, slice.roles)?;
        self.slice_names.insert(&slice.name, name);
        self.open_counts.resize(self.open_counts.len().max(name.index() + 1), 0);
        Ok(name)
    }

    /// Moves a thread up to `time`, stopping wherever one of its spans on a lane ends.
    #[inline(always)]
    fn advance(&mut self, thread: ThreadId, time: Nanos) -> io::Result<()> {
        if !self.threads[thread.index()].lane_ends.is_empty() {
            self.pass_lane_ends(thread, time)?;
        }
        self.observer.advance(&self.threads[thread.index()].position(thread), time)
    }

    #[cold]
    fn pass_lane_ends(&mut self, thread: ThreadId, time: Nanos) -> io::Result<()> {
        while let Some(&Reverse((end, slice))) = self.threads[thread.index()].lane_ends.peek()
            && end <= time
        {
            let state = &mut self.threads[thread.index()];
            self.observer.advance(&state.position(thread), end)?;
            state.lane_ends.pop();
            self.reach_lane_end(thread, slice)?;
        }
        Ok(())
    }

    #[cold]
    fn begin_on_lane(&mut self, slice: &Slice, name: NameId) -> io::Result<()> {
        let thread = &mut self.threads[slice.thread.index()];
        if HAS_SCHEDULE {
            while self.lane_ends.next_if(|lane| lane.slice < slice.id)?.is_some() {}
            let end = self.lane_ends.peek().map_or(slice.begin, |lane| lane.end);
            thread.lane_ends.push(Reverse((end, slice.id)));
            thread.lane_regions.extend(is_region(slice.roles).then_some((slice.id, name)));
        }
        let open = OpenOnLane {
            name,
            launched_before: thread.launched,
            state: self.observer.begin(&Beginning { slice, name, depth: 0 }, None),
            gpu_ns: (!HAS_SCHEDULE).then_some(0),
            replayed_end: None,
        };
        self.on_lanes.insert(slice.id, open);
        Ok(())
    }

    fn reach_lane_end(&mut self, thread: ThreadId, slice: SliceId) -> io::Result<()> {
        let thread = &mut self.threads[thread.index()];
        thread.lane_regions.remove(&slice);
        let launched = thread.launched;
        self.update_on_lane(slice, |open| open.gpu_ns = Some(launched - open.launched_before))
    }

    /// Changes a span on a lane, and ends it if all about it is then known.
    #[cold]
    fn update_on_lane(
        &mut self,
        id: SliceId,
        update: impl FnOnce(&mut OpenOnLane<O::SpanState>),
    ) -> io::Result<()> {
        let Some(mut open) = self.on_lanes.remove(&id) else { return Ok(()) };
        update(&mut open);
        let (Some(gpu_ns), &Some((ref slice, end, ending))) = (open.gpu_ns, &open.replayed_end)
        else {
            self.on_lanes.insert(id, open);
            return Ok(());
        };
        let (name, self_ns) = (open.name, end - slice.begin);
        let span =
            Span { slice, name, parent: None, is_outermost: true, end, ending, self_ns, gpu_ns };
        self.observer.end(&span, open.state)
    }

    /// Passes on the work of `call`, which has just begun.
    #[inline(always)]
    fn launch(&mut self, call: &Slice, name: NameId) -> io::Result<()> {
        let thread = &mut self.threads[call.thread.index()];
        while let Some(work) = self.launches.next_if(|work| work.call <= call.id)? {
            thread.launched = thread.launched.saturating_add(work.length);
            let context = Context { call: Some(name), ..thread.context() };
            self.observer.launch(&Launch { call, context, work });
        }
        Ok(())
    }
}

impl<O: Observer, const HAS_SCHEDULE: bool> Sink for Walk<'_, O, HAS_SCHEDULE> {
    #[inline(always)]
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        if self.observer.skips(slice) {
            return Ok(());
        }
        let name = match self.slice_names.get(&slice.name) {
            Some(name) => name,
            None => self.find_slice_name(slice)?,
        };
        if HAS_SCHEDULE {
            self.advance(slice.thread, slice.begin)?;
        }
        if slice.on_lane {
            self.begin_on_lane(slice, name)?;
        } else {
            let thread = &mut self.threads[slice.thread.index()];
            let open_count = &mut self.open_counts[name.index()];
            // The thread's spans are searched only if some thread has this name open.
            let is_outermost =
                *open_count == 0 || thread.open.iter().rev().all(|it| it.name != name);
            *open_count += 1;
            let beginning = Beginning { slice, name, depth: thread.open.len() };
            let state = self.observer.begin(&beginning, thread.open.last().map(|it| &it.state));
            let launched_before = thread.launched;
            thread.open.push(Open { name, is_outermost, in_children: 0, launched_before, state });
            if HAS_SCHEDULE {
                thread.push_context(slice, name, &mut self.python_lines);
            }
        }
        if HAS_SCHEDULE { self.launch(slice, name) } else { Ok(()) }
    }

    #[inline(always)]
    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        if self.observer.skips(slice) {
            return Ok(());
        }
        if slice.on_lane {
            return self.update_on_lane(slice.id, move |it| {
                it.replayed_end = Some((slice.clone(), end, ending))
            });
        }
        if HAS_SCHEDULE {
            self.advance(slice.thread, end)?;
            self.threads[slice.thread.index()].contexts.pop();
        }
        let thread = &mut self.threads[slice.thread.index()];
        let Open { name, is_outermost, in_children, launched_before, state } =
            thread.open.pop().expect("a replay ends only what it began");
        self.open_counts[name.index()] -= 1;
        let duration = end - slice.begin;
        let parent = thread.open.last_mut().map(|parent| {
            let is_parents_own = O::SEES_THROUGH_THREADING && slice.roles.is_threading();
            parent.in_children += if is_parents_own { in_children } else { duration };
            parent.name
        });
        let (self_ns, gpu_ns) =
            (duration.saturating_sub(in_children), thread.launched - launched_before);
        let span = Span { slice, name, parent, is_outermost, end, ending, self_ns, gpu_ns };
        self.observer.end(&span, state)
    }

    /// Missing time is no span's own.
    fn gap(&mut self, thread: ThreadId, length: Nanos) {
        if let Some(innermost) = self.threads[thread.index()].open.last_mut() {
            innermost.in_children += length;
        }
    }

    #[inline(always)]
    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        let (cache, kind) = match work.operation {
            Operation::Kernel { .. } => (0, Kind::KERNEL),
            Operation::Copy { .. } | Operation::Fill { .. } => (1, Kind::COPY),
            Operation::Graph => (2, Kind::GRAPH),
        };
        let name = match self.work_names[cache].get(&work.name) {
            Some(name) => name,
            None => {
                let name = self.find_name(kind, &work.name, Roles::empty())?;
                self.work_names[cache].insert(&work.name, name);
                name
            }
        };
        self.observer.gpu_work(work, name);
        Ok(())
    }

    fn reading(&mut self, reading: &Reading) -> io::Result<()> {
        self.sample_counts.add(reading, self.run);
        self.observer.reading(reading);
        Ok(())
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        let counts = self.sample_counts.take(sample, self.run);
        let mut names = SampleNames { counts, ..SampleNames::default() };
        if let Some(lookup) = &mut self.names {
            names.functions = self.sampled_functions.find(sample, lookup)?;
        }
        if let Some(lines) = &mut self.source_lines {
            names.line = lines.find(sample.frames);
        }
        self.observer.sample(sample, &names)
    }

    fn wait(&mut self, wait: &Wait<'_>) -> io::Result<()> {
        let line = self.source_lines.as_mut().and_then(|lines| lines.find(wait.frames));
        self.observer.wait(wait, &SampleNames { line, ..SampleNames::default() })
    }
}
