//! Turns the events of one run into rows.

use super::{
    ParquetWriter,
    table::Field::{self, Integer, Null, Text},
};
use crate::export::json_value::write_json;
use rocsys_trace_schema::{
    Direction, Ending, GpuWork, Nanos, Operation, ProcessId, Reading, Run, Sample, SampleClock,
    Sink, Slice, SliceId, ThreadId,
};
use std::io;

pub(super) struct RowSink<'a> {
    writer: &'a mut ParquetWriter,
    run: &'a Run,
    first_slice_id: u64,
    thread_names: Vec<String>,
    /// For each thread, its open slices that nest, each with the time of its children so far.
    open: Vec<Vec<(SliceId, Nanos)>>,
    args: Vec<u8>,
}

impl<'a> RowSink<'a> {
    pub(super) fn new(writer: &'a mut ParquetWriter, run: &'a Run, first_slice_id: u64) -> Self {
        let threads = (0..run.threads.len() as u32).map(ThreadId);
        let thread_names = threads.map(|thread| run.thread_name(thread)).collect();
        let open = vec![Vec::new(); run.threads.len()];
        Self { writer, run, first_slice_id, thread_names, open, args: Vec::new() }
    }

    fn id(&self, slice: Option<SliceId>) -> Field<'static> {
        optional(slice.map(|slice| self.first_slice_id.wrapping_add(slice.0)))
    }
}

fn optional(number: Option<impl Into<u64>>) -> Field<'static> {
    number.map_or(Null, |number| Integer(number.into()))
}

/// The model uses 0 and the empty text for what is not known.
fn known(number: impl Into<u64>) -> Field<'static> {
    optional(Some(number.into()).filter(|&number| number != 0))
}

fn known_text(text: &str) -> Field<'_> {
    if text.is_empty() { Null } else { Text(text) }
}

fn times(begin: Nanos, end: Nanos) -> [Field<'static>; 3] {
    [begin, end, end - begin].map(Integer)
}

fn process_fields(run: &Run, id: ProcessId) -> [Field<'_>; 4] {
    let process = run.process(id);
    let (host, rank) = (known_text(&run.origin.host.name), optional(run.rank_of(process)));
    [host, rank, Integer(process.pid.into()), Text(&process.name)]
}

fn thread_fields<'a>(run: &'a Run, names: &'a [String], id: ThreadId) -> [Field<'a>; 6] {
    let thread = run.thread(id);
    let [host, rank, pid, process] = process_fields(run, thread.process);
    [host, rank, pid, process, Integer(thread.tid.into()), Text(&names[id.index()])]
}

/// Replaces `json` with an object of the arguments and results, or with nothing if there are none.
fn write_args(json: &mut Vec<u8>, slice: &Slice) -> io::Result<()> {
    json.clear();
    for arg in slice.args.iter().chain(slice.results()) {
        json.push(if json.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut *json, &*arg.name)?;
        json.push(b':');
        write_json(json, &arg.value.borrowed())?;
    }
    json.extend((!json.is_empty()).then_some(b'}'));
    Ok(())
}

fn direction_name(direction: Direction) -> Field<'static> {
    match direction {
        Direction::HostToHost => Text("host_to_host"),
        Direction::HostToDevice => Text("host_to_device"),
        Direction::DeviceToHost => Text("device_to_host"),
        Direction::DeviceToDevice => Text("device_to_device"),
        Direction::Unknown => Null,
    }
}

impl Sink for RowSink<'_> {
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        if !slice.on_lane {
            self.open[slice.thread.index()].push((slice.id, 0));
        }
        Ok(())
    }

    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        let duration = end - slice.begin;
        let (mut parent, mut in_children, mut depth) = (None, 0, None);
        if !slice.on_lane {
            let open = &mut self.open[slice.thread.index()];
            in_children = open.pop().map_or(0, |(_, in_children)| in_children);
            depth = Some(open.len() as u64);
            if let Some((id, in_children)) = open.last_mut() {
                (parent, *in_children) = (Some(*id), in_children.saturating_add(duration));
            }
        }
        let cause = slice.link.as_ref().map(|link| link.slice);
        let ids = [Some(slice.id), parent, cause].map(|slice| self.id(slice));
        write_args(&mut self.args, slice)?;
        self.writer.slices.push(&[
            &ids,
            &[Text(&slice.name), Text(&slice.event_type.kind), Text(slice.category())],
            &times(slice.begin, end),
            &[
                Integer(duration.saturating_sub(in_children)),
                optional(depth),
                ending.remark().map_or(Null, Text),
                known(slice.correlation),
                known_text(str::from_utf8(&self.args).map_err(io::Error::other)?),
            ],
            &thread_fields(self.run, &self.thread_names, slice.thread),
        ])
    }

    /// Time whose events are missing does not count as the self time of the open slice.
    fn gap(&mut self, thread: ThreadId, length: Nanos) {
        if let Some((_, in_children)) = self.open[thread.index()].last_mut() {
            *in_children = in_children.saturating_add(length);
        }
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        let common = [
            Text(&work.name),
            self.id(work.launch.map(|launch| launch.slice)),
            known(work.correlation),
            Integer(work.device.into()),
            Integer(work.stream.into()),
            Integer(work.queue),
            known(work.graph),
        ];
        let (times, process) =
            (times(work.begin, work.end), process_fields(self.run, work.process));
        let (symbol, shape) = match work.operation {
            Operation::Kernel { ref symbol, shape } => (&**symbol, shape),
            _ => ("", None),
        };
        let transfer = match work.operation {
            Operation::Kernel { .. } | Operation::Graph => {
                let used = shape.and_then(|shape| shape.resources);
                return self.writer.kernels.push(&[
                    &common,
                    &times,
                    &[known_text(symbol)],
                    &shape.map_or([Null; 3], |shape| shape.grid.0.map(known)),
                    &shape.map_or([Null; 3], |shape| shape.workgroup.0.map(known)),
                    &[
                        optional(shape.map(|shape| shape.shared_bytes)),
                        optional(used.map(|used| used.scratch_bytes)),
                        optional(used.map(|used| used.scalar_registers)),
                        optional(used.map(|used| used.vector_registers)),
                        optional(used.map(|used| used.accumulator_registers)),
                    ],
                    &process,
                ]);
            }
            Operation::Copy { direction, bytes, source, destination } => {
                [direction_name(direction), known(bytes), known(source), known(destination)]
            }
            Operation::Fill { bytes } => [Text("fill"), known(bytes), Null, Null],
        };
        self.writer.copies.push(&[&common, &times, &transfer, &process])
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        let stack = Vec::from_iter(sample.frames.iter().map(|(_, frame)| &*frame.function));
        let clock = match sample.clock {
            SampleClock::CpuTime => "cputime",
            SampleClock::RealTime => "realtime",
        };
        let innermost = sample.frames.last().map_or([Null; 4], |(_, it)| {
            [known_text(&it.function), known_text(&it.module), known_text(&it.file), known(it.line)]
        });
        self.writer.samples.push(&[
            &[Integer(sample.time), Integer(sample.weight), Text(clock)],
            &innermost,
            &[Field::TextList(&stack)],
            &thread_fields(self.run, &self.thread_names, sample.thread),
        ])
    }

    fn reading(&mut self, reading: &Reading) -> io::Result<()> {
        let counter = self.run.counter(reading.counter);
        self.writer.counters.push(&[
            &[Text(&counter.name), Text(&counter.title), Integer(reading.time)],
            &[Field::Float(reading.value), known_text(&counter.unit), optional(counter.device)],
            &process_fields(self.run, counter.process),
        ])
    }
}
