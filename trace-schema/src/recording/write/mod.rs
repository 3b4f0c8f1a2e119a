//! Takes the events and facts of a run as they come, and writes them out block by block.

mod branch;
mod definitions;
mod destination;
mod event_types;
mod facts;
mod history;
mod nesting;
mod output;
mod run_notes;
mod segment;
mod slices;
mod streams;
mod table;
mod values;
mod watch;

pub use definitions::{Label, LastDefinition, Text};
pub use destination::WriteFailure;
pub use history::{Keep, SnapshotPlan, Storage};
pub use slices::Details;
pub use watch::{OpenSliceFacts, Progress, StepProgress};

use super::{
    block::{self, count},
    note::Note,
};
use crate::{
    Counter, CounterId, EventType, EventTypeId, Exit, Frame, GpuWork, Incident, Nanos, Operation,
    Origin, Process, ProcessId, Reading, SampleClock, Survivor, Thread, ThreadId, ThrottledSite,
    Unrecorded, UntracedProcess, WaitKind,
};
use destination::Destination;
use facts::{Facts, Subject};
use history::History;
use output::Output;
use segment::Segment;
use slices::Timeline;
use std::{
    io::{self, Write},
    rc::Rc,
    sync::{Mutex, MutexGuard, PoisonError},
};
use streams::{Stream, Streams};
use table::Table;

/// A thread that has panicked must not cost the recording of the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Appends events to a recording. Neither a slow nor a failed write, such as on a full disk, stops
/// the caller: after a failure events are counted, and [`finish`](Self::finish) reports the loss.
///
/// The [`SliceId`](crate::SliceId)s that it gives count from 0 in each process. If it drops its past, it forgets
/// the threads and processes that ended there, and ignores samples of them and links to them.
pub struct Recorder {
    output: Output,
    facts: Facts,
    streams: Streams,
    timelines: Table<Timeline>,
    history: History,
    watch: watch::Shared,
}

impl Recorder {
    /// Starts a recording, and writes enough at once for it to be opened. It starts no thread
    /// before the next write, so the caller can still `fork`.
    pub fn new(mut out: impl Write + Send + 'static, origin: Origin) -> io::Result<Self> {
        let (facts, bytes) = Facts::starting(origin, false);
        out.write_all(&bytes)?;
        Ok(Self::with(facts, Destination::new(Box::new(out), None), bytes.len() as u64, 1))
    }

    /// The last three arguments are those of [`Output::new`].
    fn with(facts: Facts, destination: Destination, len: u64, run_segments: u32) -> Self {
        let output = Output::new(destination, len, run_segments);
        let (history, streams) = (History::starting(facts.run_start, len), Streams::new(true));
        let (timelines, watch) = Default::default();
        Self { output, facts, streams, timelines, history, watch }
    }

    /// Equal types get the same id.
    pub fn declare(&mut self, event_type: EventType) -> EventTypeId {
        self.facts.types.declare(event_type)
    }

    pub fn add_process(&mut self, process: &Process) -> ProcessId {
        let id = ProcessId(self.facts.subjects().processes.add(process.clone()));
        self.streams.all.insert(id.0, Stream::default());
        self.segment(id).describe(Subject::Process(id));
        id
    }

    pub fn update_process(&mut self, id: ProcessId, process: &Process) {
        self.facts.subjects().processes[id.0].clone_from(process);
        self.segment(id).describe(Subject::Process(id));
        if process.end.is_some() {
            self.retire_watch(id);
        }
    }

    pub fn has_process(&self, id: ProcessId) -> bool {
        self.streams.all.has(id.0)
    }

    pub fn has_thread(&self, id: ThreadId) -> bool {
        self.timelines.has(id.0) || self.facts.subjects().threads.has(id.0)
    }

    pub fn has_counter(&self, id: CounterId) -> bool {
        self.facts.subjects().counters.has(id.0)
    }

    pub fn add_thread(&mut self, thread: &Thread) -> ThreadId {
        let (id, process) =
            (ThreadId(self.facts.subjects().threads.add(thread.clone())), thread.process);
        self.timelines.insert(id.0, Timeline { process, ..Timeline::default() });
        self.streams.all[process.0].threads.push(id);
        self.segment(process).describe(Subject::Thread(id));
        id
    }

    pub fn update_thread(&mut self, id: ThreadId, thread: &Thread) {
        self.facts.subjects().threads[id.0].clone_from(thread);
        self.segment(thread.process).describe(Subject::Thread(id));
    }

    pub fn add_counter(&mut self, counter: Counter) -> CounterId {
        let stream = Some(counter.process).filter(|&it| self.has_process(it)).unwrap_or_default();
        let id = CounterId(self.facts.subjects().counters.add((stream, counter)));
        self.streams.all[stream.0].counters.push(id);
        self.segment(stream).describe(Subject::Counter(id));
        id
    }

    /// Describes a counter anew, for its earlier readings too.
    pub fn update_counter(&mut self, id: CounterId, counter: Counter) {
        let Some(&(stream, _)) = self.facts.subjects().counters.get(id.0) else { return };
        self.facts.subjects().counters[id.0].1 = counter;
        self.segment(stream).describe(Subject::Counter(id));
    }

    /// Adds `count` to the statement of trust.
    pub fn count(&mut self, incident: Incident, count: u64) {
        self.facts.count(incident, count);
    }

    /// Says what the user should know, though nothing is missing. Repeats are left out.
    pub fn warn(&mut self, warning: impl Into<String>) {
        self.facts.notes().add_once(warning.into(), Note::Warning);
    }

    /// Says what is missing, and why, which makes the run incomplete. Repeats are left out.
    pub fn report_loss(&mut self, loss: impl Into<String>) {
        self.facts.notes().add_once(loss.into(), Note::Loss);
    }

    /// Names a process of the run that was not traced, which makes the run incomplete.
    pub fn untraced(&mut self, process: UntracedProcess) {
        self.facts.notes().add(Note::Untraced(process));
    }

    /// Names a process that outlives the recording.
    pub fn still_running(&mut self, survivor: Survivor) {
        self.facts.notes().add(Note::StillRunning(survivor));
    }

    /// Names a function or loop that has stopped recording.
    pub fn throttled(&mut self, site: ThrottledSite) {
        self.facts.notes().add(Note::Throttled(site));
    }

    /// Notes a time in which a process or a thread was not recorded.
    pub fn unrecorded(&mut self, time: Unrecorded) {
        self.segment(time.process).note(&Note::Unrecorded(time));
        if time.begin <= self.facts.subjects().processes[time.process.0].start
            || time.end == Nanos::MAX
        {
            self.streams.all[time.process.0]
                .unrecorded_ahead
                .retain(|it| (it.tid, it.begin) != (time.tid, time.begin));
            self.streams.all[time.process.0].unrecorded_ahead.push(time);
        }
    }

    /// Records a kernel, copy or fill. The call that launched it must have begun.
    pub fn gpu_work(&mut self, work: &GpuWork<impl Text>) {
        let key = match work.operation {
            Operation::Kernel { .. } => count::KERNELS,
            Operation::Graph => count::WHOLE_REPLAYS,
            Operation::Copy { .. } | Operation::Fill { .. } => count::TRANSFERS,
        };
        let launch = work.launch.filter(|launch| self.has_thread(launch.thread));
        let name = self.segment(work.process).gpu_work(work, launch);
        self.watch_work(work, name);
        self.write(work.process, |segment| {
            segment.add_count(key, 1);
            segment.add_count(count::EVENTS, 1);
        });
    }

    /// Records a call stack, outermost frame first.
    pub fn sample(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        weight: Nanos,
        clock: SampleClock,
        frames: &[Rc<Frame>],
    ) {
        let Some(&Timeline { process, .. }) = self.timelines.get(thread.0) else { return };
        self.write(process, |segment| segment.sample(thread, time, weight, clock, frames));
    }

    /// Records that a thread waited for `duration` within `time`: see [`Wait`](crate::Wait).
    pub fn wait(
        &mut self,
        thread: ThreadId,
        time: std::ops::Range<Nanos>,
        duration: Nanos,
        kind: WaitKind,
        frames: &[Rc<Frame>],
    ) {
        let Some(&Timeline { process, .. }) = self.timelines.get(thread.0) else { return };
        self.write(process, |segment| segment.wait(thread, time, duration, kind, frames));
    }

    pub fn reading(&mut self, reading: Reading) {
        let Some(&(process, _)) = self.facts.subjects().counters.get(reading.counter.0) else {
            return;
        };
        self.write(process, |segment| segment.reading(reading));
    }

    fn segment(&mut self, process: ProcessId) -> &mut Segment {
        self.streams.segment(process, &mut self.timelines)
    }

    #[inline(always)]
    fn write(&mut self, process: ProcessId, write: impl FnOnce(&mut Segment)) {
        let segment = self.segment(process);
        write(segment);
        if segment.is_block_full() {
            self.flush_stream(process);
        }
    }

    #[inline(never)]
    fn flush_stream(&mut self, process: ProcessId) {
        self.streams.flush_one(process, false, &self.timelines, &self.facts, &self.output);
        self.output.send();
    }

    /// Hands all that is held back to the thread that writes.
    pub fn flush(&mut self) {
        self.flush_streams(false);
        self.output.send();
        self.pace_watch();
    }

    /// Like [`flush`](Self::flush), and ends every segment, so that what follows can be read alone.
    pub fn end_segments(&mut self) {
        self.flush_streams(true);
        self.output.send();
    }

    fn flush_streams(&mut self, ends_segments: bool) {
        self.streams.flush_all(ends_segments, &self.timelines, &self.facts, &self.output);
        self.output.append_notes(&mut self.facts.notes());
    }

    /// Waits until all is written, and leaves a recording that stops before its run did.
    pub fn cut_short(mut self) -> Result<(), WriteFailure> {
        self.end_segments();
        self.output.finish()
    }

    /// Marks the recording as whole, adds the index, and waits until all is written.
    pub fn finish(mut self, exit: Option<Exit>) -> Result<(), WriteFailure> {
        if self.history.keep.is_some() {
            self.join_parts(exit);
            return self.output.finish();
        }
        self.end_segments();
        let segment_counts =
            [self.output.run_segments() + 1].into_iter().chain(self.streams.segment_counts());
        self.facts.notes().add(Note::Finished { exit, segment_counts: segment_counts.collect() });
        self.end_segments();
        let mut index = self.facts.into_index(self.streams.into_summaries());
        let place = [self.output.offset(), index.len() as u64].map(u64::to_le_bytes);
        block::append(&mut index, block::TRAILER, &[place.as_flattened()]);
        self.output.append(index, 0);
        self.output.finish()
    }
}

#[cfg(test)]
impl Recorder {
    /// Writes an entry and a note of kinds that only a later release knows.
    pub(super) fn write_unknown(&mut self, process: ProcessId) {
        self.segment(process).put_unknown();
    }
}
