//! Writes a recording.

use super::{
    Text,
    block::{self, Tally},
    interning::Tables,
    nesting::Nesting,
    note::Note,
    op, operation_tag, secrets, value_tag,
};
use crate::{
    Arg, Counter, CounterId, Ending, Exit, Frame, GpuWork, Incident, Nanos, Operation, Origin,
    Process, ProcessId, Reading, SampleClock, SliceId, SliceKind, Survivor, Thread, ThreadId,
    ThrottledSite, Value,
    varint::{put, zigzag},
};
use foldhash::{HashMap, HashSet};
use std::{
    collections::BTreeMap,
    io::{self, Write},
    mem,
    rc::Rc,
};

const BLOCK_LEN: usize = 256 << 10;
const NOTES_PER_BLOCK: usize = 64;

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

/// Appends events to a recording. A failed write, such as on a full disk, never stops the
/// caller: later events are counted, and [`finish`](Self::finish) reports the loss.
pub struct Recorder {
    out: Box<dyn Write>,
    failure: Option<io::Error>,
    events_written: u64,
    tally: Tally,
    entries: Vec<u8>,
    /// The entry being built, while the names that it uses go into `entries` before it.
    pending: Vec<u8>,
    notes: Vec<Note>,
    lanes: Vec<u64>,
    fan_out: HashMap<u64, u32>,
    incidents: BTreeMap<Incident, u64>,
    warnings: HashSet<String>,
    tables: Tables,
    timelines: Vec<Timeline>,
    next_slice: u64,
    process_count: u32,
    counter_count: u32,
    current_thread: Option<ThreadId>,
    previous_time: Nanos,
}

impl Recorder {
    /// Starts a recording, and writes enough at once for it to be opened.
    pub fn new(mut out: impl Write + 'static, mut origin: Origin) -> io::Result<Self> {
        secrets::clean_environment(&mut origin.environment);
        secrets::clean_command(&mut origin.command);
        out.write_all(&[&block::MAGIC[..], &block::VERSION.to_le_bytes()].concat())?;
        let mut recorder = Self {
            out: Box::new(out),
            failure: None,
            events_written: 0,
            tally: Tally { latest: origin.start, ..Tally::default() },
            entries: Vec::new(),
            pending: Vec::new(),
            notes: vec![Note::Origin(Box::new(origin))],
            lanes: Vec::new(),
            fan_out: HashMap::default(),
            incidents: BTreeMap::new(),
            warnings: HashSet::default(),
            tables: Tables::default(),
            timelines: Vec::new(),
            next_slice: 0,
            process_count: 0,
            counter_count: 0,
            current_thread: None,
            previous_time: 0,
        };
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
        let mut process = process.clone();
        secrets::clean_command(&mut process.command);
        self.notes.push(Note::Process(id, process));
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

    pub fn count(&mut self, incident: Incident, count: u64) {
        if count > 0 {
            let total = self.incidents.entry(incident).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Says what could not be captured, and why. Repeats are left out.
    pub fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if self.warnings.insert(warning.clone()) {
            self.notes.push(Note::Warning(warning));
        }
    }

    pub fn still_running(&mut self, survivor: Survivor) {
        self.notes.push(Note::StillRunning(survivor));
    }

    pub fn throttled(&mut self, site: ThrottledSite) {
        self.notes.push(Note::Throttled(site));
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
        let name = name.slot(&mut self.tables, &mut self.entries);
        let slice = self.open(op::BEGIN, thread, time, kind, name);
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
        let name = name.slot(&mut self.tables, &mut self.entries);
        self.put_numbers([correlation, args.len() as u64]);
        for arg in args {
            self.put_text(&arg.name);
            match &arg.value {
                Value::Signed(number) => self.put_tagged(value_tag::SIGNED, [zigzag(*number)]),
                Value::Unsigned(number) => self.put_tagged(value_tag::UNSIGNED, [*number]),
                Value::Pointer(address) => self.put_tagged(value_tag::POINTER, [*address]),
                Value::Extent(extent) => self.put_tagged(value_tag::EXTENT, extent.0),
                Value::Text(text) => {
                    self.pending.push(value_tag::TEXT);
                    self.put_text(text);
                }
            }
        }
        let slice = self.open(op::BEGIN_WITH_ARGS, thread, time, kind, name);
        self.commit_pending();
        slice
    }

    #[inline(always)]
    fn open(
        &mut self,
        op: u8,
        thread: ThreadId,
        time: Nanos,
        kind: SliceKind,
        name: u32,
    ) -> SliceId {
        let slice = SliceId(self.next_slice);
        self.next_slice += 1;
        self.timelines[thread.index()].nesting.open(slice, kind);
        self.put_on_thread(op | kind as u8, thread, time);
        put(&mut self.entries, name.into());
        let totals = &mut self.tally.totals;
        *match kind {
            SliceKind::Function | SliceKind::Loop => &mut totals.probes,
            SliceKind::HipCall | SliceKind::CudaCall | SliceKind::MpiCall => &mut totals.calls,
            SliceKind::Root | SliceKind::Notice => &mut totals.other_slices,
            _ => &mut totals.markers,
        } += 1;
        self.tally.events += u64::from(!matches!(kind, SliceKind::Root | SliceKind::Notice));
        self.tally.open += u64::from(kind != SliceKind::Root);
        slice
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
        self.timelines[thread.index()].nesting.evict(slice, &mut self.lanes);
        self.end(thread, slice, time, Ending::Normal);
    }

    /// Ends a root slice, which is no event of the program's.
    pub fn end_root(&mut self, thread: ThreadId, slice: SliceId, time: Nanos) {
        self.close(thread, slice, time, Ending::Normal);
    }

    /// Records a slice of 1 ns: a mark, a notice or a call too short to time.
    pub fn instant(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        kind: SliceKind,
        name: impl Text,
        args: &[Arg<&str>],
    ) {
        let slice = match args {
            [] => self.begin(thread, time, kind, name),
            _ => self.begin_with_args(thread, time, kind, name, 0, args),
        };
        self.tally.open = self.tally.open.saturating_sub(1);
        self.close(thread, slice, self.latest(thread) + 1, Ending::Normal);
    }

    /// The time of a thread's latest event.
    pub fn latest(&self, thread: ThreadId) -> Nanos {
        self.timelines[thread.index()].latest
    }

    #[inline(always)]
    fn close(&mut self, thread: ThreadId, slice: SliceId, time: Nanos, ending: Ending) {
        if self.timelines[thread.index()].nesting.close(slice, &mut self.lanes) {
            self.put_on_thread(op::END | ending as u8, thread, time);
        } else {
            self.entries.push(op::END_ON_LANE | ending as u8);
            self.put_time(time);
            put(&mut self.entries, self.next_slice - slice.0);
        }
        self.flush_if_full();
    }

    pub fn gpu_work(&mut self, work: &GpuWork<impl Text>) {
        self.put_text(&work.name);
        let duration = work.end.saturating_sub(work.begin);
        let (process, device, stream) = (work.process.0, work.device, work.stream);
        self.put_numbers([duration, process.into(), device.into(), work.queue, stream.into()]);
        self.put_numbers([work.correlation]);
        match work.launch {
            None => self.put_numbers([0]),
            Some(launch) => {
                let lead = zigzag(work.begin.wrapping_sub(launch.begin) as i64);
                let call = self.next_slice - launch.call.0;
                self.put_numbers([call, launch.thread.0.into(), lead, launch.ordinal.into()]);
                if launch.ordinal > 0 {
                    self.fan_out.insert(launch.call.0, launch.ordinal + 1);
                }
            }
        }
        match &work.operation {
            Operation::Kernel { symbol, shape: None } => {
                self.pending.push(operation_tag::KERNEL);
                self.put_text(symbol);
            }
            Operation::Kernel { symbol, shape: Some(shape) } => {
                self.pending.push(operation_tag::SHAPED_KERNEL);
                self.put_text(symbol);
                self.put_numbers(shape.grid.0);
                self.put_numbers(shape.workgroup.0);
                self.put_numbers([shape.shared_bytes]);
            }
            &Operation::Copy { direction, bytes, source, destination } => {
                self.put_tagged(operation_tag::COPY, [direction as u64, bytes, source, destination])
            }
            &Operation::Fill { bytes } => self.put_tagged(operation_tag::FILL, [bytes]),
        }
        match work.operation {
            Operation::Kernel { .. } => self.tally.totals.kernels += 1,
            _ => self.tally.totals.transfers += 1,
        }
        self.tally.events += 1;
        self.tally.latest = self.tally.latest.max(work.end);
        self.commit_timed(op::GPU_WORK, work.begin);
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
        self.put_numbers([thread.0.into(), weight, clock as u64, frames.len() as u64]);
        for frame in frames {
            let slot = self.tables.frame(frame, &mut self.entries);
            self.put_numbers([slot.into()]);
        }
        self.tally.totals.samples += 1;
        self.commit_timed(op::SAMPLE, time);
    }

    pub fn reading(&mut self, reading: Reading) {
        // Round values end in zero bits, which cost nothing at the top of a varint.
        self.put_numbers([reading.counter.0.into(), reading.value.to_bits().swap_bytes()]);
        self.tally.totals.readings += 1;
        self.commit_timed(op::READING, reading.time);
    }

    #[inline(always)]
    fn put_on_thread(&mut self, op: u8, thread: ThreadId, time: Nanos) {
        if self.current_thread != Some(thread) {
            self.current_thread = Some(thread);
            self.entries.push(op::THREAD);
            put(&mut self.entries, thread.0.into());
        }
        let latest = &mut self.timelines[thread.index()].latest;
        let time = time.max(*latest);
        *latest = time;
        self.entries.push(op);
        self.put_time(time);
    }

    #[inline(always)]
    fn put_time(&mut self, time: Nanos) {
        put(&mut self.entries, zigzag(time.wrapping_sub(self.previous_time) as i64));
        self.previous_time = time;
        self.tally.latest = self.tally.latest.max(time);
    }

    fn put_text(&mut self, text: &impl Text) {
        let slot = text.slot(&mut self.tables, &mut self.entries);
        put(&mut self.pending, slot.into());
    }

    fn put_numbers<const N: usize>(&mut self, numbers: [u64; N]) {
        numbers.into_iter().for_each(|number| put(&mut self.pending, number));
    }

    fn put_tagged<const N: usize>(&mut self, tag: u8, numbers: [u64; N]) {
        self.pending.push(tag);
        self.put_numbers(numbers);
    }

    fn commit_timed(&mut self, op: u8, time: Nanos) {
        self.entries.push(op);
        self.put_time(time);
        self.commit_pending();
    }

    fn commit_pending(&mut self) {
        self.entries.append(&mut self.pending);
        self.flush_if_full();
    }

    #[inline(always)]
    fn flush_if_full(&mut self) {
        if self.entries.len() >= BLOCK_LEN {
            self.flush();
        }
    }

    /// Writes all that is held back. Notes go first, since events refer to them.
    #[inline(never)]
    pub fn flush(&mut self) {
        let invalid_names = mem::take(&mut self.tables.invalid_uses);
        self.count(Incident::InvalidNames, invalid_names);
        let incidents = mem::take(&mut self.incidents).into_iter();
        self.notes.extend(incidents.map(|(incident, count)| Note::Incident(incident, count)));
        self.notes.extend(self.lanes.chunks(1 << 12).map(|slices| Note::Lanes(slices.to_vec())));
        self.lanes.clear();
        if !self.fan_out.is_empty() {
            self.notes.push(Note::FanOut(self.fan_out.drain().collect()));
        }
        let mut bytes = Vec::with_capacity(self.entries.len() + 256);
        for notes in mem::take(&mut self.notes).chunks(NOTES_PER_BLOCK) {
            let json = serde_json::to_vec(notes).expect("notes have only text and number keys");
            block::append(&mut bytes, block::NOTES, &[&json]);
        }
        if !self.entries.is_empty() {
            self.tables.forget_if_full(&mut self.entries);
            block::append(&mut bytes, block::EVENTS, &[&self.tally.encode(), &self.entries]);
            self.entries.clear();
        }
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
