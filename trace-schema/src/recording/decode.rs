//! Turns the entries of event blocks back into the model, trusting none of them.

use super::{op, operation_tag, skip, value_tag};
use crate::{
    Arg, CounterId, Direction, Ending, Extent, Frame, GpuWork, KernelResources, KernelShape,
    Launch, Name, Nanos, Operation, ProcessId, Reading, Run, Sample, SampleClock, Sink, Slice,
    SliceId, SliceKind, ThreadId, Value,
    varint::{take, unzigzag},
};
use std::{collections::BTreeMap, io, rc::Rc};

/// Later than any clock, and early enough that sums of times do not overflow.
const LATEST_TIME: Nanos = 1 << 61;

pub(super) enum Fault {
    Damaged,
    Output(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

#[derive(Clone, Default)]
struct Timeline {
    open: Vec<Slice>,
    latest: Nanos,
}

pub(super) struct Decoder<'a> {
    run: &'a Run,
    /// The slices yet to begin that belong on lanes.
    lanes: &'a [u64],
    names: Vec<Name>,
    /// Freed one for each new name, which the allocator does far faster than all at once.
    forgotten: Vec<Name>,
    frames: Vec<(u64, Rc<Frame>)>,
    last_name: u64,
    last_frame: u64,
    stack: Vec<(u64, Rc<Frame>)>,
    timelines: Vec<Timeline>,
    open_on_lanes: BTreeMap<u64, Slice>,
    next_slice: u64,
    thread: ThreadId,
    time: i64,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(run: &'a Run, lanes: &'a [u64], shift: i64) -> Self {
        Self {
            run,
            lanes,
            names: Vec::new(),
            forgotten: Vec::new(),
            frames: Vec::new(),
            last_name: 0,
            last_frame: 0,
            stack: Vec::new(),
            timelines: vec![Timeline::default(); run.threads.len()],
            open_on_lanes: BTreeMap::new(),
            next_slice: 0,
            thread: ThreadId(0),
            time: shift,
        }
    }

    pub(super) fn block(
        &mut self,
        mut bytes: &[u8],
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<(), Fault> {
        use Fault::Damaged;
        let bytes = &mut bytes;
        while let Some(&code) = bytes.split_off_first() {
            match code {
                op::BEGIN.. => {
                    let slice = self.slice(code, bytes, sink).ok_or(Damaged)?;
                    sink.begin(&slice)?;
                    if slice.on_lane {
                        self.open_on_lanes.insert(slice.id.0, slice);
                    } else {
                        self.timelines[self.thread.index()].open.push(slice);
                    }
                }
                op::END..op::END_ON_LANE => {
                    let ending = Ending::from_code(code - op::END).ok_or(Damaged)?;
                    let end = self.thread_time(bytes).ok_or(Damaged)?;
                    let open = &mut self.timelines[self.thread.index()].open;
                    sink.end(open.last().ok_or(Damaged)?, end, ending)?;
                    open.truncate(open.len() - 1);
                }
                op::END_ON_LANE.. => {
                    let ending = Ending::from_code(code - op::END_ON_LANE).ok_or(Damaged)?;
                    let end = self.time(bytes).ok_or(Damaged)?;
                    let id = take(bytes).and_then(|back| self.next_slice.checked_sub(back));
                    let slice = id.and_then(|id| self.open_on_lanes.remove(&id)).ok_or(Damaged)?;
                    sink.end(&slice, end.max(slice.begin), ending)?;
                }
                op::GPU_WORK if !sink.wants_gpu_work() => {
                    self.time(bytes).ok_or(Damaged)?;
                    *bytes = skip::gpu_work(bytes).ok_or(Damaged)?;
                }
                op::GPU_WORK => sink.gpu_work(&self.gpu_work(bytes).ok_or(Damaged)?)?,
                op::SAMPLE => sink.sample(&lend(bytes, |it| self.sample(it)).ok_or(Damaged)?)?,
                op::READING => sink.reading(&lend(bytes, |it| self.reading(it)).ok_or(Damaged)?)?,
                _ => lend(bytes, |it| self.definition(code, it)).ok_or(Damaged)?,
            }
        }
        Ok(())
    }

    /// Ends what a cut-off recording left open.
    pub(super) fn end_unfinished(self, sink: &mut (impl Sink + ?Sized)) -> io::Result<()> {
        for slice in self.open_on_lanes.values() {
            sink.end(slice, self.run.end.max(slice.begin), Ending::Unfinished)?;
        }
        for Timeline { open, latest } in self.timelines {
            let end = self.run.end.max(latest);
            open.iter().rev().try_for_each(|slice| sink.end(slice, end, Ending::Unfinished))?;
        }
        Ok(())
    }

    fn definition(&mut self, code: u8, bytes: &mut &[u8]) -> Option<()> {
        match code {
            op::THREAD => self.thread = self.thread_id(bytes)?,
            op::NAME => {
                let len = take(bytes)? as usize;
                let text = String::from_utf8_lossy(bytes.split_off(..len)?);
                self.last_name += 1;
                self.forgotten.pop();
                self.names.push(Name::new(self.last_name, self.names.len(), text.into()));
            }
            op::FRAME => {
                let frame = Frame {
                    function: self.name(bytes)?.to_string(),
                    module: self.name(bytes)?.to_string(),
                    file: self.name(bytes)?.to_string(),
                    address: take(bytes)?,
                    line: small(bytes)?,
                    inlined: take(bytes)? != 0,
                };
                self.last_frame += 1;
                self.frames.push((self.last_frame, Rc::new(frame)));
            }
            op::FORGET => {
                self.forgotten = std::mem::take(&mut self.names);
                self.frames.clear();
            }
            _ => return None,
        }
        Some(())
    }

    #[inline(always)]
    fn slice(&mut self, code: u8, bytes: &mut &[u8], sink: &(impl Sink + ?Sized)) -> Option<Slice> {
        let kind = SliceKind::from_code(code & (op::BEGIN - 1))?;
        let begin = self.thread_time(bytes)?;
        let name = self.name(bytes)?;
        let (correlation, args) = if code < op::BEGIN_WITH_ARGS {
            (0, vec![])
        } else if sink.wants_args(kind) {
            (take(bytes)?, lend(bytes, |bytes| self.args(bytes))?)
        } else {
            let (correlation, count) = (take(bytes)?, take(bytes)?);
            *bytes = skip::args(bytes, count)?;
            (correlation, vec![])
        };
        let id = SliceId(self.next_slice);
        self.next_slice += 1;
        let on_lane = self.lanes.first() == Some(&id.0);
        if on_lane {
            self.lanes = &self.lanes[1..];
        }
        Some(Slice { id, thread: self.thread, kind, name, begin, on_lane, correlation, args })
    }

    fn args(&self, bytes: &mut &[u8]) -> Option<Vec<Arg>> {
        let count = take(bytes)? as usize;
        let mut args = Vec::with_capacity(count.min(bytes.len()));
        for _ in 0..count {
            let name = self.name(bytes)?;
            let value = match *bytes.split_off_first()? {
                value_tag::SIGNED => Value::Signed(unzigzag(take(bytes)?)),
                value_tag::UNSIGNED => Value::Unsigned(take(bytes)?),
                value_tag::POINTER => Value::Pointer(take(bytes)?),
                value_tag::EXTENT => Value::Extent(extent(bytes)?),
                value_tag::TEXT => Value::Text(self.name(bytes)?),
                _ => return None,
            };
            args.push(Arg { name, value });
        }
        Some(args)
    }

    #[inline(always)]
    fn gpu_work(&mut self, bytes: &mut &[u8]) -> Option<GpuWork> {
        let begin = self.time(bytes)?;
        let name = self.name(bytes)?;
        let end = begin.checked_add(take(bytes)?).filter(|&end| end < LATEST_TIME)?;
        let process = ProcessId(small(bytes)?);
        self.run.processes.get(process.index())?;
        let (device, queue, stream) = (small(bytes)?, take(bytes)?, small(bytes)?);
        let correlation = take(bytes)?;
        let launch = match take(bytes)? {
            0 => None,
            back => Some(Launch {
                call: SliceId(self.next_slice.checked_sub(back)?),
                thread: self.thread_id(bytes)?,
                begin: begin.saturating_sub_signed(unzigzag(take(bytes)?)).min(LATEST_TIME),
                ordinal: small(bytes)?,
            }),
        };
        let operation = match *bytes.split_off_first()? {
            operation_tag::KERNEL => Operation::Kernel { symbol: self.name(bytes)?, shape: None },
            tag @ (operation_tag::SHAPED_KERNEL | operation_tag::KERNEL_WITH_RESOURCES) => {
                Operation::Kernel {
                    symbol: self.name(bytes)?,
                    shape: Some(KernelShape {
                        grid: extent(bytes)?,
                        workgroup: extent(bytes)?,
                        shared_bytes: take(bytes)?,
                        resources: match tag {
                            operation_tag::SHAPED_KERNEL => None,
                            _ => Some(KernelResources {
                                scalar_registers: small(bytes)?,
                                vector_registers: small(bytes)?,
                                accumulator_registers: small(bytes)?,
                                scratch_bytes: small(bytes)?,
                            }),
                        },
                    }),
                }
            }
            operation_tag::COPY => Operation::Copy {
                direction: Direction::from_code(*bytes.split_off_first()?)?,
                bytes: take(bytes)?,
                source: take(bytes)?,
                destination: take(bytes)?,
            },
            operation_tag::FILL => Operation::Fill { bytes: take(bytes)? },
            _ => return None,
        };
        Some(GpuWork {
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
        })
    }

    fn sample(&mut self, bytes: &mut &[u8]) -> Option<Sample<'_>> {
        let (time, thread) = (self.time(bytes)?, self.thread_id(bytes)?);
        let weight = take(bytes)?.min(LATEST_TIME);
        let clock = SampleClock::from_code(*bytes.split_off_first()?)?;
        self.stack.clear();
        for _ in 0..take(bytes)? {
            self.stack.push(self.frames.get(take(bytes)? as usize)?.clone());
        }
        Some(Sample { thread, time, weight, clock, frames: &self.stack })
    }

    fn reading(&mut self, bytes: &mut &[u8]) -> Option<Reading> {
        let (time, counter) = (self.time(bytes)?, CounterId(small(bytes)?));
        self.run.counters.get(counter.index())?;
        Some(Reading { counter, time, value: f64::from_bits(take(bytes)?.swap_bytes()) })
    }

    #[inline(always)]
    fn time(&mut self, bytes: &mut &[u8]) -> Option<Nanos> {
        self.time = self.time.wrapping_add(unzigzag(take(bytes)?));
        Some(self.time.max(0) as Nanos).filter(|&time| time < LATEST_TIME)
    }

    /// The time of an event on the current thread, which is checked to exist.
    #[inline(always)]
    fn thread_time(&mut self, bytes: &mut &[u8]) -> Option<Nanos> {
        let time = self.time(bytes)?;
        let latest = &mut self.timelines.get_mut(self.thread.index())?.latest;
        *latest = time.max(*latest);
        Some(*latest)
    }

    #[inline(always)]
    fn name(&self, bytes: &mut &[u8]) -> Option<Name> {
        self.names.get(take(bytes)? as usize).cloned()
    }

    #[inline(always)]
    fn thread_id(&self, bytes: &mut &[u8]) -> Option<ThreadId> {
        Some(ThreadId(small(bytes)?)).filter(|id| id.index() < self.timelines.len())
    }
}

/// Lends a copy of `bytes` to a function that is not inlined, so that they can stay in registers.
#[inline(always)]
fn lend<'b, T>(bytes: &mut &'b [u8], read: impl FnOnce(&mut &'b [u8]) -> T) -> T {
    let mut rest = *bytes;
    let result = read(&mut rest);
    *bytes = rest;
    result
}

#[inline(always)]
fn small(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes)?.try_into().ok()
}

#[inline(always)]
fn extent(bytes: &mut &[u8]) -> Option<Extent> {
    Some(Extent([take(bytes)?, take(bytes)?, take(bytes)?]))
}
