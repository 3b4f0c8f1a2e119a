//! Writes the events of a [`Trace`] to a recording, in order of time.

use super::{
    AutogradNode, Descriptions, Places, ReadingRecord, SliceRecord, TIME_BIAS, Trace,
    backward::ForwardOperators,
    collectives::{collective_arguments, collective_type},
    descriptions::{MAX_ARGUMENTS, MAX_TEXT_BYTES, Stored, WorkDescription},
    flows::Flows,
    launches::{PlacedWork, place_work},
    samples::{SampleRecord, stored_frames},
};
use crate::import::Cause;
use rocsys_trace_schema::{
    Counter, CounterId, Details, Ending, EventTypeId, GpuWork, Link, Nanos, Process, ProcessId,
    Reading, Recorder, Roles, SliceId, Thread, ThreadId, sorter::Cursor,
};
use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    io::{self, Write},
};

const SLICES_PER_PROGRESS: u64 = 1 << 14;

/// Ordered so that the slice that ends first, or else the innermost, is the greatest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OpenSlice {
    end: Reverse<Nanos>,
    position: u64,
    /// The thread's id in the imported file's table.
    thread: ThreadId,
    id: SliceId,
    roles: u64,
    is_unfinished: bool,
}

#[derive(Clone, Default)]
struct ThreadState {
    /// This and `process` are ids in the recording.
    id: ThreadId,
    process: ProcessId,
    open_operators: Vec<SliceId>,
    open_collectives: u32,
}

struct Writer {
    recorder: Recorder,
    /// Subtracted from a biased time to give the time in the recording.
    zero: Nanos,
    span: (Nanos, Nanos),
    places: Places,
    descriptions: Descriptions,
    /// By their positions in the file's tables.
    types: Vec<EventTypeId>,
    process_ids: Vec<Option<ProcessId>>,
    threads: Vec<ThreadState>,
    main_process: ProcessId,

    open: BinaryHeap<OpenSlice>,
    work: Cursor<PlacedWork>,
    readings: Cursor<ReadingRecord>,
    samples: Cursor<SampleRecord>,
    flows: Flows,
    forward_operators: ForwardOperators,
    work_count: u64,
    unlaunched_count: u64,
}

impl Trace {
    /// `progress` is told which share of the events has been written.
    pub(in crate::import) fn write(
        mut self,
        out: impl Write + Send + 'static,
        progress: &mut dyn FnMut(f64),
    ) -> Result<(), Cause> {
        let zero = self.span.0.min(TIME_BIAS as Nanos);
        let start = self.span.0 - zero;
        self.origin.start = start;
        self.origin.start_realtime = start.saturating_add_signed(self.wall_offset);
        let slices = self.slices.finish()?;
        let flows = Flows::bind(self.flow_points, &slices, &self.places.threads, &self.store)?;
        let mut recorder = Recorder::new(out, self.origin)?;
        let types = self.descriptions.types.iter_mut().map(|event_type| {
            event_type.roles.set(
                Roles::STARTS_LINKS,
                flows.has_arrows() || event_type.roles.contains(Roles::STARTS_LINKS),
            );
            recorder.declare(event_type.clone())
        });
        let mut writer = Writer {
            types: types.collect(),
            recorder,
            zero,
            span: self.span,
            main_process: self.places.main_process()?,
            process_ids: vec![None; self.places.processes.len()],
            threads: vec![ThreadState::default(); self.places.threads.len()],
            places: self.places,
            descriptions: self.descriptions,
            open: BinaryHeap::new(),
            work: place_work(self.launches, self.work, &self.store)?.cursor()?,
            readings: self.readings.finish()?.cursor()?,
            samples: self.samples.finish()?.cursor()?,
            flows,
            forward_operators: ForwardOperators::default(),
            work_count: 0,
            unlaunched_count: 0,
        };
        writer.add_places();
        let (mut slices, mut position) = (slices.cursor()?, 0);
        while let Some(slice) = slices.next_if(|_| true)? {
            writer.write_points_before(slice.begin)?;
            writer.begin(position, &slice)?;
            position += 1;
            if position % SLICES_PER_PROGRESS == 0 {
                progress(position as f64 / self.event_count as f64);
            }
        }
        writer.write_points_before(Nanos::MAX)?;
        writer.end_before(Nanos::MAX);
        writer.remark_on_events(self.unreadable_events);
        let mut recorder = writer.recorder;
        self.warnings.into_iter().for_each(|warning| recorder.warn(warning));
        self.losses.into_iter().for_each(|loss| recorder.report_loss(loss));
        let written = if self.is_cut_short { recorder.cut_short() } else { recorder.finish(None) };
        Ok(written.map_err(|failure| failure.error)?)
    }
}

impl Writer {
    fn process(&mut self, in_file: ProcessId) -> ProcessId {
        *self.process_ids[in_file.index()].get_or_insert_with(|| {
            let (start, end) = (self.span.0 - self.zero, Some(self.span.1 - self.zero));
            let process = self.places.processes[in_file.index()].clone();
            self.recorder.add_process(&Process { start, end, ..process })
        })
    }

    fn add_places(&mut self) {
        let threads = std::mem::take(&mut self.places.threads).into_iter().enumerate();
        let mut threads = Vec::from_iter(threads.filter(|(_, thread)| thread.end.is_some()));
        threads.sort_by_key(|(_, thread)| {
            let is_main = thread.tid == self.places.processes[thread.process.index()].pid;
            (thread.process, !is_main, thread.start)
        });
        for of_process in threads.chunk_by(|one, other| one.1.process == other.1.process) {
            for ((position, thread), number) in of_process.iter().zip(0..) {
                let process = self.process(thread.process);
                let (start, end) = (thread.start - self.zero, thread.end.map(|it| it - self.zero));
                let thread = Thread { process, number, start, end, ..thread.clone() };
                let id = self.recorder.add_thread(&thread);
                self.threads[*position] = ThreadState { id, process, ..ThreadState::default() };
            }
        }
        for counter in std::mem::take(&mut self.places.counters) {
            let process = self.process(counter.process);
            self.recorder.add_counter(Counter { process, ..counter });
        }
    }

    /// Writes readings, samples, and work that has no launch.
    #[inline]
    fn write_points_before(&mut self, time: Nanos) -> io::Result<()> {
        while let Some(reading) = self.readings.next_if(|it| it.time <= time)? {
            let (counter, value) = (CounterId(reading.counter), f64::from_bits(reading.value_bits));
            self.recorder.reading(Reading { counter, time: reading.time - self.zero, value });
        }
        while let Some(sample) = self.samples.next_if(|it| it.time <= time)? {
            let frames = stored_frames(self.descriptions.blobs.get(sample.frames)?);
            let (thread, time) = (self.threads[sample.thread.index()].id, sample.time - self.zero);
            self.recorder.sample(thread, time, sample.weight, sample.clock(), &frames);
        }
        while let Some(work) = self.work.next_if(|it| it.launch_place() <= (time, 0, 0))? {
            let process = work.scope.checked_sub(1).map_or(self.main_process, ProcessId);
            let process = self.process(process);
            self.write_work(&work, process, None)?;
            self.unlaunched_count += 1;
        }
        Ok(())
    }

    fn write_work(
        &mut self,
        work: &PlacedWork,
        process: ProcessId,
        launch: Option<Link>,
    ) -> io::Result<()> {
        let WorkDescription { name, operation, device, queue, stream, graph } =
            Stored(self.descriptions.blobs.get(work.description)?).work();
        let begin = work.begin - self.zero;
        let (end, correlation) = (begin + work.length, work.correlation);
        self.recorder.gpu_work(&GpuWork {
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
            graph,
        });
        self.work_count += 1;
        Ok(())
    }

    #[inline]
    fn end_before(&mut self, time: Nanos) {
        while self.open.peek().is_some_and(|slice| slice.end.0 < time)
            && let Some(slice) = self.open.pop()
        {
            let (thread, end) = (&mut self.threads[slice.thread.index()], slice.end.0 - self.zero);
            let roles = Roles::from_bits_retain(slice.roles);
            thread.open_collectives -= u32::from(roles.contains(Roles::GPU_COLLECTIVE));
            if roles.contains(Roles::OPERATOR) {
                let place = thread.open_operators.iter().rposition(|&id| id == slice.id);
                place.map(|place| thread.open_operators.remove(place));
            }
            // These are timed by other clocks than operators are, and must not displace one.
            let gives_way = roles.intersects(Roles::PYTHON_CALL | Roles::MODULE | Roles::GPU_API);
            if slice.is_unfinished {
                self.recorder.end(thread.id, slice.id, end, Ending::Unfinished);
            } else if gives_way && thread.open_operators.last() > Some(&slice.id) {
                self.recorder.end_elsewhere(thread.id, slice.id, end);
            } else {
                self.recorder.end(thread.id, slice.id, end, Ending::Normal);
            }
        }
    }

    fn begin(&mut self, position: u64, slice: &SliceRecord) -> io::Result<()> {
        let (place, end) = ((slice.begin, slice.inverted_end, slice.order), !slice.inverted_end);
        // In a file of whole microseconds, an operator's last call can begin where the operator ends.
        let is_timeless_call = slice.correlation != 0 && end == slice.begin;
        self.end_before(slice.begin + u64::from(!is_timeless_call));

        let thread = &mut self.threads[slice.thread.index()];
        let (process, begin) = (thread.process, slice.begin - self.zero);
        let first_work = self.work.peek().filter(|work| work.launch_place() == place);
        let collective = [slice.collective, first_work.map_or(0, |work| work.collective)];
        let collective = collective.into_iter().find(|&id| id != 0 && thread.open_collectives == 0);
        let collective = collective.map(|id| self.descriptions.kept(id)).transpose()?;
        let mut stored = Stored(self.descriptions.blobs.get(slice.description)?);
        let (type_index, name) = stored.slice();
        let (declared, mut event_type) =
            (&self.descriptions.types[type_index], self.types[type_index]);
        let (mut roles, mut args) = (declared.roles, Vec::new());
        args.extend(stored.values());
        if let Some(collective) = &collective {
            event_type = self.recorder.declare(collective_type(declared));
            roles |= Roles::GPU_COLLECTIVE;
            args.extend(collective_arguments(collective));
        }
        let node = AutogradNode::from_word(slice.autograd_node);
        let link = match node.filter(|_| roles.contains(Roles::BACKWARD)) {
            Some(node) => self.forward_operators.link(process, node, name),
            None => self.flows.link_to(position),
        };
        let details = Details { name, correlation: slice.correlation, args: &args, link };
        let id = self.recorder.begin_with(thread.id, begin, event_type, details);
        drop(args);

        thread.open_collectives += u32::from(roles.contains(Roles::GPU_COLLECTIVE));
        thread.open_operators.extend(roles.contains(Roles::OPERATOR).then_some(id));
        let mut link = Link { thread: thread.id, slice: id, begin, ordinal: 0 };
        self.open.push(OpenSlice {
            end: Reverse(end),
            position,
            thread: slice.thread,
            id,
            roles: roles.bits(),
            is_unfinished: slice.is_unfinished,
        });
        if let Some(node) = node.filter(|node| node.forward_thread == 0) {
            self.forward_operators.add(process, node.sequence, name, link);
        }
        while let Some(work) = self.work.next_if(|work| work.launch_place() == place)? {
            self.write_work(&work, process, Some(link))?;
            link.ordinal += 1;
        }
        self.flows.begin(position, link)
    }

    fn remark_on_events(&mut self, unreadable: u64) {
        let Self { recorder, descriptions, work_count, unlaunched_count, flows, .. } = self;
        if unreadable > 0 {
            let loss = "events left out because they are damaged or have no valid time";
            recorder.report_loss(format!("{loss}: {unreadable}"));
        }
        if *unlaunched_count > 0 && unlaunched_count == work_count {
            recorder.warn("the file has no launches, so it cannot tell why a GPU was idle");
        } else if *unlaunched_count > 0 {
            recorder.warn(format!(
                "the file has no launch for {unlaunched_count} of {work_count} kernels and copies; \
                 they count, but for no range or operator"
            ));
        }
        let left_out = [
            (descriptions.texts_cut, format!("texts cut at {} KiB", MAX_TEXT_BYTES >> 10)),
            (
                descriptions.events_with_arguments_left_out,
                format!("events that lost arguments, having over {MAX_ARGUMENTS} or ever new ones"),
            ),
            (flows.left_out, "arrows left out, as between processes or to one slice".to_owned()),
        ];
        for (count, what) in left_out.into_iter().filter(|(count, _)| *count > 0) {
            recorder.warn(format!("{what}: {count}"));
        }
    }
}
