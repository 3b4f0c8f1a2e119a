//! Turns the records of the runtime's timer sampler into events for the unwinder.

use crate::{
    process::SamplerRecord,
    sampling::{Event, Mapping, OuterFrames, RawSample, Sampler, StackCopy, WaitEvents},
};
use foldhash::HashMap;
use rocsys_runtime::{
    record::{Code, Sample},
    sampler::MAX_STACK_LEN,
    shared::PAGE_LEN,
};
use rocsys_trace_schema::{Nanos, Process};
use std::{ffi::OsString, os::unix::ffi::OsStringExt};

pub(super) struct TimerFeed {
    waits: WaitEvents,
    /// From all rings, and so in no order.
    events: Vec<(Nanos, Event)>,
    /// By pid. Code is announced late, but has been in place since this time at the earliest.
    last_unload: HashMap<u32, Nanos>,
    /// By pid and tid, the part of the next sample's stack that did not fit in its record.
    stack_tops: HashMap<(u32, u32), Vec<u8>>,
    outer_frames: HashMap<(u32, u32), OuterFrames>,
}

impl TimerFeed {
    pub(super) fn new(waits: WaitEvents) -> Self {
        let (events, last_unload, stack_tops, outer_frames) = Default::default();
        Self { waits, events, last_unload, stack_tops, outer_frames }
    }

    pub(super) fn began(&mut self, facts: &Process) {
        let (pid, time) = (facts.pid, facts.start);
        self.last_unload.insert(pid, time);
        self.events.push((time, Event::Executed { pid, name: facts.name.clone(), time }));
    }

    pub(super) fn ended(&mut self, facts: &Process, end: Nanos) {
        self.last_unload.remove(&facts.pid);
        self.events.push((end, Event::ProcessEnded { pid: facts.pid }));
    }

    /// `None` if the record is malformed.
    pub(super) fn take(
        &mut self,
        record: SamplerRecord,
        time: Nanos,
        facts: &Process,
        tid: u32,
    ) -> Option<()> {
        let pid = facts.pid;
        let event = match record {
            SamplerRecord::StackTop(part) => {
                let top = self.stack_tops.entry((pid, tid)).or_default();
                top.extend(part);
                top.truncate(MAX_STACK_LEN);
                return Some(());
            }
            SamplerRecord::OuterFrames(words) => {
                let mut words = words.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
                let frames =
                    OuterFrames { frame_pointer: words.next()?, return_addresses: words.collect() };
                self.outer_frames.insert((pid, tid), frames);
                return Some(());
            }
            SamplerRecord::Sample { sample, stack: mut bytes } => {
                let Sample { weight_nanos: weight, stack_address: address, registers } = *sample;
                let top = self.stack_tops.remove(&(pid, tid)).unwrap_or_default();
                bytes.reserve_exact(top.len());
                bytes.extend(top);
                let stack = Some(StackCopy {
                    registers: registers.map(Some),
                    address,
                    bytes,
                    outer_frames: self.outer_frames.remove(&(pid, tid)),
                });
                let sample = RawSample { pid, tid, time, weight, in_kernel: false, stack };
                (time, Event::Sample(Box::new(sample)))
            }
            SamplerRecord::ThreadIndex(index) => {
                (time, Event::ThreadStarted { pid, tid, index: Some(index.try_into().ok()?) })
            }
            SamplerRecord::Code { code, path } => {
                let Code { address: start, len, file_offset, stays_loaded } = code;
                // As the kernel would list it: in whole pages.
                let end = start.checked_add(len)?.checked_next_multiple_of(PAGE_LEN as u64)?;
                let slack = start % PAGE_LEN as u64;
                let (start, file_offset) = (start - slack, file_offset.checked_sub(slack)?);
                let path = OsString::from_vec(path).into();
                let mapping = Mapping { start, end, file_offset, inode: 0, path };
                let is_lasting = stays_loaded != 0;
                (*self.last_unload.get(&pid)?, Event::Mapped { pid, mapping, is_lasting })
            }
            SamplerRecord::CodeUnloaded => {
                self.last_unload.insert(pid, time);
                (time, Event::Unloaded { pid })
            }
            SamplerRecord::CodeInherited => (
                facts.start,
                Event::Forked { pid, parent_pid: facts.parent_pid, time: facts.start },
            ),
        };
        self.events.push(event);
        Some(())
    }

    /// Passes on the events up to `now`, to which the rings have been drained.
    pub(super) fn flush(&mut self, now: Nanos, sampler: &Sampler) {
        self.events.extend(self.waits.try_iter().flatten());
        self.events.sort_by_key(|&(time, _)| time);
        let settled = self.events.partition_point(|&(time, _)| time <= now);
        sampler.submit(self.events.drain(..settled).map(|(_, event)| event).collect());
    }
}
