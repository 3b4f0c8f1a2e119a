//! What the sources tell the unwinder, and the queue that carries it.

use super::waits::WaitEvent;
use crate::polling::CpuEvent;
use crossbeam_channel::{Receiver, Sender, unbounded};
use rocsys_trace_schema::Nanos;
use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

/// With this much waiting for the unwinder, further samples are counted as lost.
const MAX_QUEUED_BYTES: usize = 128 << 20;

/// The general registers in DWARF's numbering, then the instruction pointer.
pub(super) type Registers = [u64; 17];
pub(super) const RBP: usize = 6;
pub(super) const RSP: usize = 7;
pub(super) const RIP: usize = 16;

/// A process from its `fork` or `exec` on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Program {
    pub pid: u32,
    pub parent_pid: u32,
    pub name: String,
    pub start: Nanos,
}

/// An executable part of an address space.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    /// 0 if unknown.
    pub inode: u64,
    /// An absolute path, or the kernel's word for memory without one, such as `[vdso]`.
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RawSample {
    pub pid: u32,
    pub tid: u32,
    pub time: Nanos,
    pub weight: Nanos,
    pub in_kernel: bool,
    /// `None` while the kernel is taking the thread apart.
    pub stack: Option<StackCopy>,
}

/// A thread's registers, and a copy of the top of its stack.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StackCopy {
    /// `None` for those that are not known.
    pub registers: [Option<u64>; 17],
    /// Where the copy begins.
    pub address: u64,
    pub bytes: Vec<u8>,
    pub outer_frames: Option<OuterFrames>,
}

impl StackCopy {
    pub(super) fn word(&self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(address.checked_sub(self.address)? as usize..)?;
        Some(u64::from_le_bytes(*rest.first_chunk()?))
    }
}

/// What following `rbp` gave beyond the copy. Only unwind rules can tell how far it is true.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OuterFrames {
    /// The first that leads out of the copy.
    pub frame_pointer: u64,
    /// That of its frame, and of each one above.
    pub return_addresses: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Event {
    Sample(Box<RawSample>),
    /// How much CPU counters have risen. If it was read by a sample, that comes next.
    Counted {
        pid: u32,
        tid: u32,
        time: Nanos,
        increases: Vec<(&'static CpuEvent, u64)>,
    },
    Mapped {
        pid: u32,
        mapping: Mapping,
        is_lasting: bool,
    },
    /// A library was unloaded, so any mapping without `is_lasting` may be gone.
    Unloaded {
        pid: u32,
    },
    Forked {
        pid: u32,
        parent_pid: u32,
        time: Nanos,
    },
    Executed {
        pid: u32,
        name: String,
        time: Nanos,
    },
    Wait {
        pid: u32,
        tid: u32,
        event: WaitEvent,
    },
    ThreadStarted {
        pid: u32,
        tid: u32,
        /// Its place in the order of creation; `None` for the next.
        index: Option<u32>,
    },
    ThreadEnded {
        pid: u32,
        tid: u32,
    },
    /// With timers, nothing tells of the ends of single threads.
    ProcessEnded {
        pid: u32,
    },
}

impl Event {
    fn bulk(&self) -> usize {
        let stack = match self {
            Self::Sample(sample) => &sample.stack,
            Self::Wait { event: WaitEvent::Caught(catch), .. } => &catch.stack,
            _ => return 0,
        };
        size_of::<RawSample>() + stack.as_ref().map_or(0, |stack| stack.bytes.len())
    }
}

#[derive(Clone, Default)]
pub(super) struct Losses(Arc<AtomicU64>);

impl Losses {
    pub(super) fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub(super) fn take(&self) -> u64 {
        self.0.swap(0, Relaxed)
    }
}

#[derive(Clone)]
pub(super) struct EventSender {
    sender: Sender<Vec<Event>>,
    queued_bytes: Arc<AtomicUsize>,
    losses: Losses,
}

pub(super) struct EventReceiver {
    receiver: Receiver<Vec<Event>>,
    queued_bytes: Arc<AtomicUsize>,
}

pub(super) fn queue() -> (EventSender, EventReceiver) {
    let (sender, receiver) = unbounded();
    let queued_bytes = Arc::<AtomicUsize>::default();
    let event_receiver = EventReceiver { receiver, queued_bytes: Arc::clone(&queued_bytes) };
    (EventSender { sender, queued_bytes, losses: Losses::default() }, event_receiver)
}

impl EventSender {
    pub(super) fn losses(&self) -> Losses {
        self.losses.clone()
    }

    /// Only samples are ever dropped: without the other events, later stacks would be wrong.
    pub(super) fn send(&self, mut events: Vec<Event>) {
        let samples = |events: &[Event]| events.iter().filter(|it| it.bulk() > 0).count() as u64;
        if self.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES {
            self.losses.add(samples(&events));
            events.retain(|event| event.bulk() == 0);
        }
        if events.is_empty() {
            return;
        }
        self.queued_bytes.fetch_add(events.iter().map(Event::bulk).sum(), Relaxed);
        if let Err(unsent) = self.sender.send(events) {
            self.losses.add(samples(&unsent.0));
        }
    }
}

impl Iterator for EventReceiver {
    type Item = Vec<Event>;

    fn next(&mut self) -> Option<Vec<Event>> {
        let events = self.receiver.recv().ok()?;
        self.queued_bytes.fetch_sub(events.iter().map(Event::bulk).sum(), Relaxed);
        Some(events)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_counts_samples_as_lost_and_keeps_the_rest() {
        let sample = |bytes| {
            Event::Sample(Box::new(RawSample {
                pid: 1,
                tid: 1,
                time: 0,
                weight: 1,
                in_kernel: false,
                stack: Some(StackCopy { bytes: vec![0; bytes], ..StackCopy::default() }),
            }))
        };
        let started = Event::ThreadStarted { pid: 1, tid: 2, index: None };
        let (event_sender, mut event_receiver) = queue();
        event_sender.send(vec![sample(MAX_QUEUED_BYTES)]);
        event_sender.send(vec![sample(8), started.clone(), sample(8)]);
        assert_eq!(event_sender.losses().take(), 2);
        assert_eq!(event_receiver.nth(1), Some(vec![started]));
        event_sender.send(vec![sample(8)]);
        assert_eq!(event_receiver.next(), Some(vec![sample(8)]));
    }
}
