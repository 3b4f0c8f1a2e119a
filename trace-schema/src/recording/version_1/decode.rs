//! Turns the entries of version 1 into the model, trusting none of them.
//!
//! Numbers are varints. A time is the signed difference from the time before it in the file.
//! Slices are numbered in the order of their beginnings, and referred to by how far back they are.

use super::event_types;
use crate::{
    Arg, CounterId, Description, Ending, EventType, Frame, GpuWork, Link, Name, Nanos, ProcessId,
    Reading, Run, Sample, Sink, Slice, SliceId, ThreadId, Value,
    model::name::Names,
    recording::{
        entry::LATEST_TIME,
        error::Fault::{self, Damaged},
        read::{OpenSlices, take_extent, take_float, take_frame, take_operation, take_sample},
    },
    varint::{take, take_bytes, take_u32, unzigzag},
};
use foldhash::HashMap;
use std::{io, rc::Rc};

const SWITCH_THREAD: u8 = 0x01;
const DEFINE_NAME: u8 = 0x02;
const DEFINE_FRAME: u8 = 0x03;
const FORGET_DEFINITIONS: u8 = 0x04;
const GPU_WORK: u8 = 0x05;
const SAMPLE: u8 = 0x06;
const READING: u8 = 0x07;
/// Plus an [`Ending`].
const END: u8 = 0x10;
const END_ON_LANE: u8 = 0x20;
/// Plus a kind of slice.
const BEGIN: u8 = 0x40;
const BEGIN_WITH_ARGS: u8 = 0x80;

pub(super) struct Decoder<'a> {
    run: &'a Run,
    /// The slices yet to begin that belong on lanes.
    lanes: &'a [u64],
    open: OpenSlices,
    new_names: Names,
    names: Vec<Name>,
    /// By kind, and by the position of the name.
    descriptions: HashMap<(u8, u64), Rc<Description>>,
    built_in_types: HashMap<u8, Rc<EventType>>,
    frames: Vec<(u64, Rc<Frame>)>,
    frame_count: u64,
    stack: Vec<(u64, Rc<Frame>)>,
    next_slice: u64,
    thread: ThreadId,
    time: i64,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(run: &'a Run, lanes: &'a [u64], shift: i64) -> Self {
        Self {
            run,
            lanes,
            open: OpenSlices::new(run.threads.len()),
            new_names: Names::default(),
            names: Vec::new(),
            descriptions: HashMap::default(),
            built_in_types: HashMap::default(),
            frames: Vec::new(),
            frame_count: 0,
            stack: Vec::new(),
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
        let bytes = &mut bytes;
        while let Some(&code) = bytes.split_off_first() {
            match code {
                BEGIN.. => {
                    let slice = self.slice(code, bytes).ok_or(Damaged)?;
                    self.open.begin(slice, sink)?;
                }
                END..END_ON_LANE => {
                    let end = self.time(bytes).zip(Ending::from_code(code - END)).ok_or(Damaged)?;
                    self.open.end_innermost(self.thread, end, None, sink)?;
                }
                END_ON_LANE.. => {
                    let end = self.time(bytes).zip(Ending::from_code(code - END_ON_LANE));
                    let id = take(bytes).and_then(|back| self.next_slice.checked_sub(back));
                    let (id, end) = id.zip(end).ok_or(Damaged)?;
                    self.open.end_on_lane(SliceId(id), end, None, sink)?;
                }
                GPU_WORK => sink.gpu_work(&self.gpu_work(bytes).ok_or(Damaged)?)?,
                SAMPLE => sink.sample(&self.sample(bytes).ok_or(Damaged)?)?,
                READING => sink.reading(&self.reading(bytes).ok_or(Damaged)?)?,
                _ => self.definition(code, bytes).ok_or(Damaged)?,
            }
        }
        Ok(())
    }

    /// Ends what a cut-off recording left open.
    pub(super) fn end_unfinished(mut self, sink: &mut (impl Sink + ?Sized)) -> io::Result<()> {
        let threads = (0..self.run.threads.len() as u32).map(ThreadId);
        self.open.end_unless(|_| false, threads, (self.run.end, Ending::Unfinished), sink)
    }

    fn definition(&mut self, code: u8, bytes: &mut &[u8]) -> Option<()> {
        match code {
            SWITCH_THREAD => self.thread = self.thread_id(bytes)?,
            DEFINE_NAME => self.names.push(self.new_names.add(take_bytes(bytes)?)),
            DEFINE_FRAME => {
                self.frame_count += 1;
                self.frames.push((self.frame_count, Rc::new(take_frame(bytes, &self.names)?)));
            }
            FORGET_DEFINITIONS => {
                self.new_names.forget();
                self.names.clear();
                self.descriptions.clear();
                self.frames.clear();
            }
            _ => return None,
        }
        Some(())
    }

    fn slice(&mut self, code: u8, bytes: &mut &[u8]) -> Option<Slice> {
        let begin = self.time(bytes)?;
        let mut description = self.description(code & (BEGIN - 1), take(bytes)?)?;
        let mut correlation = 0;
        if code >= BEGIN_WITH_ARGS {
            correlation = take(bytes)?;
            let args = (0..take(bytes)?).map(|_| self.arg(bytes)).collect::<Option<_>>()?;
            description = Description::new(&description.event_type, description.name.clone(), args);
        }
        let description =
            crate::recording::emit_nvtx::split(description, &mut |it| self.new_names.add(it));
        let (id, thread) = (SliceId(self.next_slice), self.thread);
        self.next_slice += 1;
        let on_lane = self.lanes.first() == Some(&id.0);
        if on_lane {
            self.lanes = &self.lanes[1..];
        }
        let (link, results) = (None, None);
        Some(Slice { id, thread, begin, on_lane, correlation, description, link, results })
    }

    /// Each kind gets a [`Name`] of its own, so that a name tells the type, as it does today.
    fn description(&mut self, kind: u8, name: u64) -> Option<Rc<Description>> {
        if let Some(known) = self.descriptions.get(&(kind, name)) {
            return Some(Rc::clone(known));
        }
        let text = self.names.get(name as usize)?;
        let event_type = match self.built_in_types.get(&kind) {
            Some(known) => Rc::clone(known),
            None => Rc::new(event_types::of(kind, text)?),
        };
        if !event_types::is_call(kind) {
            self.built_in_types.insert(kind, Rc::clone(&event_type));
        }
        let new = Description::new(&event_type, self.new_names.add(text.as_bytes()), Vec::new());
        self.descriptions.insert((kind, name), Rc::clone(&new));
        Some(new)
    }

    fn arg(&self, bytes: &mut &[u8]) -> Option<Arg> {
        let name = self.name(bytes)?;
        let value = match *bytes.split_off_first()? {
            0 => Value::Signed(unzigzag(take(bytes)?)),
            1 => Value::Unsigned(take(bytes)?),
            2 => Value::Pointer(take(bytes)?),
            3 => Value::Extent(take_extent(bytes)?),
            4 => Value::Text(self.name(bytes)?),
            _ => return None,
        };
        Some(Arg { name, value })
    }

    fn gpu_work(&mut self, bytes: &mut &[u8]) -> Option<GpuWork> {
        let (begin, name) = (self.time(bytes)?, self.name(bytes)?);
        let end = begin.checked_add(take(bytes)?).filter(|&end| end < LATEST_TIME)?;
        let process = ProcessId(take_u32(bytes)?);
        self.run.processes.get(process.index())?;
        let (device, queue, stream) = (take_u32(bytes)?, take(bytes)?, take_u32(bytes)?);
        let correlation = take(bytes)?;
        let launch = match take(bytes)? {
            0 => None,
            back => Some(Link {
                slice: SliceId(self.next_slice.checked_sub(back)?),
                thread: self.thread_id(bytes)?,
                begin: begin.saturating_sub_signed(unzigzag(take(bytes)?)).min(LATEST_TIME),
                ordinal: take_u32(bytes)?,
            }),
        };
        let operation = take_operation(bytes, &self.names)?;
        #[rustfmt::skip]
        let work = GpuWork {
            process, name, operation, device, queue, stream, begin, end, correlation, launch,
            graph: 0,
        };
        Some(work)
    }

    fn sample(&mut self, bytes: &mut &[u8]) -> Option<Sample<'_>> {
        let (time, thread) = (self.time(bytes)?, self.thread_id(bytes)?);
        let (weight, clock) = take_sample(bytes, &self.frames, &mut self.stack)?;
        Some(Sample { thread, time, weight, clock, frames: &self.stack })
    }

    fn reading(&mut self, bytes: &mut &[u8]) -> Option<Reading> {
        let (time, counter) = (self.time(bytes)?, CounterId(take_u32(bytes)?));
        self.run.counters.get(counter.index())?;
        Some(Reading { counter, time, value: take_float(bytes)? })
    }

    fn time(&mut self, bytes: &mut &[u8]) -> Option<Nanos> {
        self.time = self.time.wrapping_add(unzigzag(take(bytes)?));
        Some(self.time.max(0) as Nanos).filter(|&time| time < LATEST_TIME)
    }

    fn name(&self, bytes: &mut &[u8]) -> Option<Name> {
        self.names.get(take(bytes)? as usize).cloned()
    }

    fn thread_id(&self, bytes: &mut &[u8]) -> Option<ThreadId> {
        Some(ThreadId(take_u32(bytes)?)).filter(|id| id.index() < self.run.threads.len())
    }
}
