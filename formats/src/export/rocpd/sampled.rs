//! The rows of call-stack samples and of polled counters.

use super::{
    RocpdSink,
    events::{Event, region_extra},
    places::Place,
    store::{Cell, Id, Table, row},
};
use foldhash::HashMap;
use rocsys_trace_schema::{Frame, Nanos, ProcessId, Reading, Sample, SampleClock, ThreadId};
use serde_json::json;
use std::{io, rc::Rc};

const MAX_DESCRIBED_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct State {
    stack_tracks: HashMap<(ThreadId, SampleClock), Id>,
    /// By the frame's serial.
    frames: HashMap<u64, Rc<DescribedFrame>>,
    described_bytes: usize,
    /// The row of each counter, and that of its track.
    counters: Vec<(Id, Id)>,
    /// The time and event of each GPU's latest poll.
    polls: HashMap<(ProcessId, u32), (Nanos, Id)>,
}

struct DescribedFrame {
    name: Id,
    call_stack: String,
    line_info: String,
    /// The JSON text that follows the `depth` member in the frame's `extdata`.
    end_of_extra: String,
}

impl RocpdSink<'_> {
    pub(super) fn add_sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        let track = self.stack_track(sample.thread, sample.clock)?;
        let Place { node, process, thread } = self.places.thread(sample.thread);
        let (start, end) = (sample.time.saturating_sub(sample.weight), sample.time);
        let mut parent = 0;
        for (depth, (serial, frame)) in sample.frames.iter().enumerate() {
            let frame = self.describe(*serial, frame)?;
            self.writer.last_stack_id = self.writer.last_stack_id.wrapping_add(1);
            let event = self.add_event(Event {
                call_stack: &frame.call_stack,
                line_info: &frame.line_info,
                extra: &format!(r#"{{"depth":{depth},{}"#, frame.end_of_extra),
                ..Event::new("timer_sampling", self.writer.last_stack_id, parent)
            })?;
            parent = self.writer.last_stack_id;
            let store = &mut self.writer.store;
            store.add(Table::Region, row![node, process, thread, start, end, frame.name, event])?;
            store.add(Table::Sample, row![track, end, event])?;
        }
        Ok(())
    }

    fn stack_track(&mut self, id: ThreadId, clock: SampleClock) -> io::Result<Id> {
        if let Some(&track) = self.sampled.stack_tracks.get(&(id, clock)) {
            return Ok(track);
        }
        let thread = self.run.thread(id);
        let timer = if clock == SampleClock::RealTime { " Real Time" } else { "" };
        let name = format!("Thread {}{timer} (S) {}", thread.number, thread.tid);
        let track = self.add_track(self.places.thread(id), &name)?;
        self.sampled.stack_tracks.insert((id, clock), track);
        Ok(track)
    }

    fn add_track(&mut self, place: Place, name: &str) -> io::Result<Id> {
        let name = self.writer.store.string(name)?;
        self.writer.store.add(Table::Track, row![place.node, place.process, place.thread, name])
    }

    fn describe(&mut self, serial: u64, frame: &Frame) -> io::Result<Rc<DescribedFrame>> {
        let State { frames, described_bytes, .. } = &mut self.sampled;
        if let Some(known) = frames.get(&serial) {
            return Ok(Rc::clone(known));
        }
        let Frame { function, module, address, file, line, inlined, .. } = frame;
        let address = format!("{address:#x}");
        let position = (!file.is_empty()).then(|| format!("{file}:{line}"));
        let line_info = json!({
            "name": function, "line_address": address, "lineinfo": position, "inlined": inlined,
        });
        let described = Rc::new(DescribedFrame {
            name: self.writer.store.string(function)?,
            call_stack: json!({"name": function, "pc": address, "file": module}).to_string(),
            line_info: line_info.to_string(),
            end_of_extra: region_extra(function, json!({})).split_off(1),
        });
        if *described_bytes > MAX_DESCRIBED_BYTES {
            frames.clear();
            *described_bytes = 0;
        }
        *described_bytes += described.call_stack.len() + described.line_info.len();
        *described_bytes += described.end_of_extra.len();
        frames.insert(serial, Rc::clone(&described));
        Ok(described)
    }

    pub(super) fn add_counters(&mut self) -> io::Result<()> {
        let threads = (0..).map(ThreadId).zip(&self.run.threads);
        let threads = HashMap::from_iter(threads.map(|(id, it)| ((it.process, it.tid), id)));
        for counter in &self.run.counters {
            let store = &mut self.writer.store;
            let place = match counter.tid.and_then(|tid| threads.get(&(counter.process, tid))) {
                Some(&thread) => self.places.thread(thread),
                None => self.places.main_thread(store, counter.process)?,
            };
            let sense = if counter.tid.is_some() { "RELATIVE" } else { "ABS" };
            let agent = self.places.agent(store, counter.process, counter.device)?;
            let kind = if counter.device.is_some() { "GPU" } else { "CPU" };
            let (name, title, unit) = (&counter.name, &counter.title, &counter.unit);
            let Place { node, process, .. } = place;
            let row = row![node, process, agent, kind, name, title, title, unit, sense, 0u32, 0u32];
            let ids = (store.add(Table::Counter, row)?, self.add_track(place, title)?);
            self.sampled.counters.push(ids);
        }
        Ok(())
    }

    pub(super) fn add_reading(&mut self, reading: &Reading) -> io::Result<()> {
        let counter = self.run.counter(reading.counter);
        let event = match counter.device {
            None => self.add_event(Event::new(&counter.name, 0, 0))?,
            Some(gpu) => match self.sampled.polls.get(&(counter.process, gpu)) {
                Some(&(time, event)) if time == reading.time => event,
                _ => {
                    let event = self.add_event(Event::new("amd_smi", 0, 0))?;
                    self.sampled.polls.insert((counter.process, gpu), (reading.time, event));
                    event
                }
            },
        };
        let (counter, track) = self.sampled.counters[reading.counter.index()];
        let store = &mut self.writer.store;
        store.add(Table::Reading, row![event, counter, Cell::Real(reading.value)])?;
        store.add(Table::Sample, row![track, reading.time, event]).map(drop)
    }
}
