//! Takes the events and facts of a run as they come, and writes them out block by block.

use super::{
    Text,
    block::{self, Tally},
    encode::Encoder,
    nesting::Nesting,
    note::{Note, Notebook},
};
use crate::{
    Arg, Counter, CounterId, Ending, Exit, Frame, GpuWork, Incident, Nanos, Operation, Origin,
    Process, ProcessId, Reading, SampleClock, SliceId, SliceKind, Survivor, Thread, ThreadId,
    ThrottledSite, Unrecorded, UntracedProcess,
};
use std::{
    io::{self, Write},
    rc::Rc,
};

const BLOCK_LEN: usize = 256 << 10;

/// Why a recording stops early.
#[derive(Debug, thiserror::Error)]
#[error("{error}; the last {events_lost} events are lost")]
pub struct WriteFailure {
    pub error: io::Error,
    pub events_lost: u64,
}

#[derive(Default)]
struct Timeline {
    nesting: Nesting,
    latest: Nanos,
}

impl Timeline {
    /// Gives `time`, or that of the thread's latest event if it is before that.
    #[inline(always)]
    fn advance(&mut self, time: Nanos) -> Nanos {
        self.latest = self.latest.max(time);
        self.latest
    }
}

/// Appends events to a recording. A failed write, such as on a full disk, never stops the
/// caller: later events are counted, and [`finish`](Self::finish) reports the loss.
pub struct Recorder {
    out: Box<dyn Write>,
    failure: Option<io::Error>,
    events_written: u64,
    tally: Tally,
    encoder: Encoder,
    notes: Notebook,
    timelines: Vec<Timeline>,
    next_slice: u64,
    process_count: u32,
    counter_count: u32,
}

impl Recorder {
    /// Starts a recording, and writes enough at once for it to be opened.
    pub fn new(mut out: impl Write + 'static, origin: Origin) -> io::Result<Self> {
        out.write_all(&[&block::MAGIC[..], &block::VERSION.to_le_bytes()].concat())?;
        let mut recorder = Self {
            out: Box::new(out),
            failure: None,
            events_written: 0,
            tally: Tally { latest: origin.start, ..Tally::default() },
            encoder: Encoder::default(),
            notes: Notebook::default(),
            timelines: Vec::new(),
            next_slice: 0,
            process_count: 0,
            counter_count: 0,
        };
        recorder.notes.push(Note::Origin(Box::new(origin)));
        recorder.flush();
        recorder.failure.take().map_or(Ok(recorder), Err)
    }

    pub fn add_process(&mut self, process: &Process) -> ProcessId {
        let id = ProcessId(self.process_count);
        self.process_count += 1;
        self.update_process(id, process);
        id
    }

    pub fn update_process(&mut self, id: ProcessId, process: &Process) {
        self.notes.push(Note::Process(id, process.clone()));
    }

    pub fn add_thread(&mut self, thread: &Thread) -> ThreadId {
        let id = ThreadId(self.timelines.len() as u32);
        self.timelines.push(Timeline::default());
        self.update_thread(id, thread);
        id
    }

    pub fn update_thread(&mut self, id: ThreadId, thread: &Thread) {
        self.notes.push(Note::Thread(id, thread.clone()));
    }

    pub fn add_counter(&mut self, counter: Counter) -> CounterId {
        self.notes.push(Note::Counter(counter));
        self.counter_count += 1;
        CounterId(self.counter_count - 1)
    }

    /// Describes a counter anew, for its earlier readings too.
    pub fn update_counter(&mut self, id: CounterId, counter: Counter) {
        self.notes.push(Note::CounterChanged(id, counter));
    }

    /// Adds `count` to the statement of trust.
    pub fn count(&mut self, incident: Incident, count: u64) {
        self.notes.count(incident, count);
    }

    /// Says what the user should know, though nothing is missing. Repeats are left out.
    pub fn warn(&mut self, warning: impl Into<String>) {
        self.notes.warn(warning.into());
    }

    /// Says what is missing, and why, which makes the run incomplete. Repeats are left out.
    pub fn report_loss(&mut self, loss: impl Into<String>) {
        self.notes.report_loss(loss.into());
    }

    /// Names a process of the run that was not traced, which makes the run incomplete.
    pub fn untraced(&mut self, process: UntracedProcess) {
        self.notes.push(Note::Untraced(process));
    }

    /// Names a process that outlives the recording.
    pub fn still_running(&mut self, survivor: Survivor) {
        self.notes.push(Note::StillRunning(survivor));
    }

    /// Names a function or loop that has stopped recording.
    pub fn throttled(&mut self, site: ThrottledSite) {
        self.notes.push(Note::Throttled(site));
    }

    /// Notes a time that was left out on purpose.
    pub fn unrecorded(&mut self, span: Unrecorded) {
        self.notes.push(Note::Unrecorded(span));
    }

    /// Begins a slice. A time before the thread's latest event is moved up to it.
    #[inline]
    pub fn begin(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        kind: SliceKind,
        name: impl Text,
    ) -> SliceId {
        let (slice, time) = self.open(thread, time, kind);
        self.encoder.begin(thread, time, kind, name);
        self.flush_if_full();
        slice
    }

    /// Begins a slice that has a correlation id or arguments.
    pub fn begin_with_args(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        kind: SliceKind,
        name: impl Text,
        correlation: u64,
        args: &[Arg<impl Text>],
    ) -> SliceId {
        let (slice, time) = self.open(thread, time, kind);
        self.encoder.begin_with_args(thread, time, kind, name, correlation, args);
        self.flush_if_full();
        slice
    }

    #[inline(always)]
    fn open(&mut self, thread: ThreadId, time: Nanos, kind: SliceKind) -> (SliceId, Nanos) {
        let slice = SliceId(self.next_slice);
        self.next_slice += 1;
        self.tally.add_slice(kind);
        let timeline = &mut self.timelines[thread.index()];
        timeline.nesting.open(slice, kind);
        (slice, timeline.advance(time))
    }

    /// Ends an open slice of `thread`, in any order: what does not nest goes to a lane.
    #[inline]
    pub fn end(&mut self, thread: ThreadId, slice: SliceId, time: Nanos, ending: Ending) {
        self.tally.open = self.tally.open.saturating_sub(1);
        match ending {
            Ending::Normal => self.tally.events += 1,
            Ending::Unfinished => self.count(Incident::RangesUnfinished, 1),
            _ => {}
        }
        self.close(thread, slice, time, ending);
    }

    /// Ends a slice that `thread` began and another thread stopped.
    pub fn end_elsewhere(&mut self, thread: ThreadId, slice: SliceId, time: Nanos) {
        self.timelines[thread.index()].nesting.evict(slice, &mut self.notes.lanes);
        self.end(thread, slice, time, Ending::Normal);
    }

    /// Ends a root slice, which is no event of the program's.
    pub fn end_root(&mut self, thread: ThreadId, slice: SliceId, time: Nanos) {
        self.close(thread, slice, time, Ending::Normal);
    }

    /// Records a slice of 1 ns: a mark, a notice or a call too short to time.
    #[inline]
    pub fn instant(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        kind: SliceKind,
        name: impl Text,
        args: &[Arg<&str>],
    ) {
        self.next_slice += 1;
        self.tally.add_slice(kind);
        self.tally.open = self.tally.open.saturating_sub(1);
        let timeline = &mut self.timelines[thread.index()];
        let time = timeline.advance(time);
        match args {
            [] => self.encoder.begin(thread, time, kind, name),
            _ => self.encoder.begin_with_args(thread, time, kind, name, 0, args),
        }
        self.encoder.end(thread, timeline.advance(time + 1), Ending::Normal);
        self.flush_if_full();
    }

    /// The time of a thread's latest event.
    pub fn latest(&self, thread: ThreadId) -> Nanos {
        self.timelines[thread.index()].latest
    }

    #[inline(always)]
    fn close(&mut self, thread: ThreadId, slice: SliceId, time: Nanos, ending: Ending) {
        let timeline = &mut self.timelines[thread.index()];
        if timeline.nesting.close(slice, &mut self.notes.lanes) {
            self.encoder.end(thread, timeline.advance(time), ending);
        } else {
            self.encoder.end_on_lane(self.next_slice - slice.0, time, ending);
        }
        self.flush_if_full();
    }

    /// Records a kernel, copy or fill. The call that launched it must have begun.
    pub fn gpu_work(&mut self, work: &GpuWork<impl Text>) {
        self.encoder.gpu_work(work, SliceId(self.next_slice));
        if let Some(launch) = work.launch.filter(|launch| launch.ordinal > 0) {
            self.notes.fan_out.insert(launch.call.0, launch.ordinal + 1);
        }
        match work.operation {
            Operation::Kernel { .. } => self.tally.totals.kernels += 1,
            _ => self.tally.totals.transfers += 1,
        }
        self.tally.events += 1;
        self.flush_if_full();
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
        self.encoder.sample(thread, time, weight, clock, frames);
        self.tally.totals.samples += 1;
        self.flush_if_full();
    }

    pub fn reading(&mut self, reading: Reading) {
        self.encoder.reading(reading);
        self.tally.totals.readings += 1;
        self.flush_if_full();
    }

    #[inline(always)]
    fn flush_if_full(&mut self) {
        if self.encoder.len() >= BLOCK_LEN {
            self.flush();
        }
    }

    /// Writes all that is held back. Notes go first, since events refer to them.
    #[inline(never)]
    pub fn flush(&mut self) {
        self.notes.count(Incident::InvalidNames, self.encoder.take_invalid_uses());
        let mut bytes = Vec::with_capacity(self.encoder.len() + 256);
        self.notes.append_blocks(&mut bytes);
        self.tally.latest = self.tally.latest.max(self.encoder.latest());
        self.encoder.end_block(|entries| {
            block::append(&mut bytes, block::EVENTS, &[&self.tally.encode(), entries]);
        });
        if self.failure.is_none() && !bytes.is_empty() {
            match self.out.write_all(&bytes) {
                Ok(()) => self.events_written = self.tally.events,
                Err(error) => self.failure = Some(error),
            }
        }
    }

    /// Marks the recording as whole.
    pub fn finish(mut self, exit: Option<Exit>) -> Result<(), WriteFailure> {
        self.flush();
        self.notes.push(Note::Finished(exit));
        self.flush();
        let events_lost = self.tally.events - self.events_written;
        self.failure.map_or(Ok(()), |error| Err(WriteFailure { error, events_lost }))
    }
}
