//! Turns events into the entries of a block: the reverse of `decode.rs`.

use super::{Text, interning::Tables, op, operation_tag, value_tag};
use crate::{
    Arg, Ending, Frame, GpuWork, Nanos, Operation, Reading, SampleClock, SliceId, SliceKind,
    ThreadId, Value,
    varint::{put, put_after, zigzag},
};
use std::{mem, rc::Rc};

#[derive(Default)]
pub(super) struct Encoder {
    entries: Vec<u8>,
    /// The end of the entry being built, while the names that it uses go into `entries` before it.
    pending: Vec<u8>,
    tables: Tables,
    current_thread: Option<ThreadId>,
    previous_time: Nanos,
    latest: Nanos,
}

impl Encoder {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The latest time in any entry so far.
    pub(super) fn latest(&self) -> Nanos {
        self.latest
    }

    /// How often a name that is not UTF-8 was used since the last call.
    pub(super) fn take_invalid_uses(&mut self) -> u64 {
        mem::take(&mut self.tables.invalid_uses)
    }

    /// Hands over the entries so far, if there are any, and starts the next block.
    pub(super) fn end_block(&mut self, take: impl FnOnce(&[u8])) {
        if !self.entries.is_empty() {
            self.tables.forget_if_full(&mut self.entries);
            take(&self.entries);
            self.entries.clear();
        }
    }

    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        kind: SliceKind,
        name: impl Text,
    ) {
        let name = name.slot(&mut self.tables, &mut self.entries);
        self.start_on_thread(op::BEGIN | kind as u8, thread, time);
        put(&mut self.entries, name.into());
    }

    #[inline(always)]
    pub(super) fn begin_with_args(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        kind: SliceKind,
        name: impl Text,
        correlation: u64,
        args: &[Arg<impl Text>],
    ) {
        self.put_text(&name);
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
        self.start_on_thread(op::BEGIN_WITH_ARGS | kind as u8, thread, time);
        self.entries.append(&mut self.pending);
    }

    /// Ends the innermost slice of `thread`.
    #[inline(always)]
    pub(super) fn end(&mut self, thread: ThreadId, time: Nanos, ending: Ending) {
        self.start_on_thread(op::END | ending as u8, thread, time);
    }

    /// Ends the slice that is `back` before the next to begin.
    #[inline]
    pub(super) fn end_on_lane(&mut self, back: u64, time: Nanos, ending: Ending) {
        self.start(op::END_ON_LANE | ending as u8, time);
        put(&mut self.entries, back);
    }

    pub(super) fn gpu_work(&mut self, work: &GpuWork<impl Text>, next_slice: SliceId) {
        self.put_text(&work.name);
        let duration = work.end.saturating_sub(work.begin);
        let (process, device, stream) = (work.process.0, work.device, work.stream);
        self.put_numbers([duration, process.into(), device.into(), work.queue, stream.into()]);
        self.put_numbers([work.correlation]);
        match work.launch {
            None => self.put_numbers([0]),
            Some(launch) => {
                let lead = zigzag(work.begin.wrapping_sub(launch.begin) as i64);
                let back = next_slice.0 - launch.call.0;
                self.put_numbers([back, launch.thread.0.into(), lead, launch.ordinal.into()]);
            }
        }
        self.put_operation(&work.operation);
        self.latest = self.latest.max(work.end);
        self.commit(op::GPU_WORK, work.begin);
    }

    fn put_operation(&mut self, operation: &Operation<impl Text>) {
        match operation {
            Operation::Kernel { symbol, shape: None } => {
                self.pending.push(operation_tag::KERNEL);
                self.put_text(symbol);
            }
            Operation::Kernel { symbol, shape: Some(shape) } => {
                self.pending.push(match shape.resources {
                    None => operation_tag::SHAPED_KERNEL,
                    Some(_) => operation_tag::KERNEL_WITH_RESOURCES,
                });
                self.put_text(symbol);
                self.put_numbers(shape.grid.0);
                self.put_numbers(shape.workgroup.0);
                self.put_numbers([shape.shared_bytes]);
                if let Some(it) = shape.resources {
                    self.put_numbers([it.scalar_registers, it.vector_registers].map(u64::from));
                    self.put_numbers([it.accumulator_registers, it.scratch_bytes].map(u64::from));
                }
            }
            &Operation::Copy { direction, bytes, source, destination } => {
                self.put_tagged(operation_tag::COPY, [direction as u64, bytes, source, destination])
            }
            &Operation::Fill { bytes } => self.put_tagged(operation_tag::FILL, [bytes]),
        }
    }

    pub(super) fn sample(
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
        self.commit(op::SAMPLE, time);
    }

    pub(super) fn reading(&mut self, reading: Reading) {
        // Round values end in zero bits, which cost nothing at the top of a varint.
        self.put_numbers([reading.counter.0.into(), reading.value.to_bits().swap_bytes()]);
        self.commit(op::READING, reading.time);
    }

    #[inline(always)]
    fn start_on_thread(&mut self, op: u8, thread: ThreadId, time: Nanos) {
        if self.current_thread != Some(thread) {
            self.current_thread = Some(thread);
            put_after(&mut self.entries, op::THREAD, thread.0.into());
        }
        self.start(op, time);
    }

    #[inline(always)]
    fn start(&mut self, op: u8, time: Nanos) {
        put_after(&mut self.entries, op, zigzag(time.wrapping_sub(self.previous_time) as i64));
        self.previous_time = time;
        self.latest = self.latest.max(time);
    }

    fn commit(&mut self, op: u8, time: Nanos) {
        self.start(op, time);
        self.entries.append(&mut self.pending);
    }

    #[inline(always)]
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
}
