//! Walking a raw buffer: dispatch packets, batch headers and their samples.

use std::io::{self, Read};
use std::num::NonZeroU64;

use super::code_objects::CodeObjectTable;
use super::correlation::{CorrelationMap, Device, RING_SLOT_BITS, TrapId};
use super::decode::{Run, SLOT_BYTES, Slot, word};
use super::hardware::Architecture;
use super::lookup::{Entry, Lookup};
use super::record::{Dispatch, Record};

const BATCH_TAG: u32 = 5;
const DISPATCH_TAG: u32 = 6;
/// How many samples are decoded before the tables' read locks are released. A writer then waits
/// about a tenth of a millisecond.
const SAMPLES_PER_LOCK: usize = 16_384;
/// Records beyond this many bytes would leave the caches before the caller reads them.
const MAX_CACHED_OUTPUT: usize = 4 << 20;
/// Slots read from a stream at a time; they and their records stay in the second-level cache.
const STREAM_SLOTS: usize = 2048;

/// The caller's memory for records.
pub trait Sink<R> {
    /// Grants room for at least one and at most `wanted` records; the parser asks again for the
    /// rest. All of the room is filled before the next request, or before the parser returns.
    fn room(&mut self, wanted: usize) -> &mut [R];
}

/// Appends the records.
impl<R: Record> Sink<R> for Vec<R> {
    fn room(&mut self, wanted: usize) -> &mut [R] {
        let filled = self.len();
        self.resize(filled + wanted, R::default());
        &mut self[filled..]
    }
}

/// Fills the slice from its start, and leaves it naming the unused rest.
impl<R: Record> Sink<R> for &mut [R] {
    fn room(&mut self, wanted: usize) -> &mut [R] {
        self.split_off_mut(..wanted.min(self.len())).unwrap_or_default()
    }
}

/// The counts of one parse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Records delivered, the invalid ones included.
    pub samples: u64,
    /// Samples that the hardware marked invalid.
    pub invalid: u64,
    /// Valid samples whose dispatch is not in the map.
    pub unmatched: u64,
    /// Dispatch packets of queues with 2^25 slots or more, whose keys may be ambiguous.
    pub oversized_queues: u64,
}

impl Summary {
    /// The ROCm SDK's status for a parse that reached the end.
    pub fn status(&self) -> Status {
        if self.unmatched + self.oversized_queues == 0 {
            Status::Success
        } else {
            Status::ParserError
        }
    }
}

/// The outcome of a parse, with the ROCm SDK's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Every sample found its dispatch.
    Success = 0,
    /// Everything was decoded, but a sample had no dispatch or a queue was too large.
    ParserError = 1,
    /// The stream could not be read.
    GenericError = 2,
    /// A control packet made no sense.
    InvalidSample = 3,
    /// The sink granted nothing, or too much.
    CallbackError = 4,
    /// The buffer ended inside a batch or a slot.
    OutOfBounds = 5,
}

/// Why parsing stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// A control packet with this tag.
    #[error("bad tag {0}: a dispatch packet (6) or a batch header (5) belongs here")]
    BadTag(u32),
    /// A dispatch packet whose key cannot be computed.
    #[error("a dispatch packet has a queue size of 0")]
    ZeroQueueSize,
    /// A batch that runs past the end. None of it is decoded.
    #[error("a batch announces {announced} samples, but only {available} whole slots follow")]
    #[non_exhaustive]
    BatchOverrun {
        /// The count in the header.
        announced: u64,
        /// Whole slots after the header.
        available: u64,
    },
    /// This many bytes follow the last whole slot.
    #[error("the last slot is partial: {0} of its 64 bytes")]
    PartialSlot(u64),
    /// The sink broke its contract.
    #[error("room for {granted} records was granted when 1 to {wanted} were asked for")]
    #[non_exhaustive]
    BadGrant {
        /// The request.
        wanted: usize,
        /// The answer.
        granted: usize,
    },
    /// The stream failed, or was shorter than stated.
    #[error("cannot read: {0}")]
    Read(#[from] io::Error),
}

/// A parse that stopped early. The records delivered before it are good.
#[derive(Debug, thiserror::Error)]
#[error("at byte offset {offset} (slot {}): {fault}", offset / SLOT_BYTES as u64)]
#[non_exhaustive]
pub struct ParseError {
    /// Where the slot at fault starts.
    pub offset: u64,
    /// What is wrong there.
    pub fault: Fault,
    /// The counts up to there.
    pub summary: Summary,
}

impl ParseError {
    /// The ROCm SDK's status for this fault.
    pub fn status(&self) -> Status {
        match self.fault {
            Fault::BadTag(_) | Fault::ZeroQueueSize => Status::InvalidSample,
            Fault::BatchOverrun { .. } | Fault::PartialSlot(_) => Status::OutOfBounds,
            Fault::BadGrant { .. } => Status::CallbackError,
            Fault::Read(_) => Status::GenericError,
        }
    }
}

/// Turns raw buffers into records. One parser serves any number of threads and devices, and
/// remembers dispatches from one call to the next. Give it one device's buffers in their order.
#[derive(Debug, Default)]
pub struct Parser {
    dispatches: CorrelationMap,
    code_objects: CodeObjectTable,
    unknown_device: Device,
}

impl Parser {
    /// A parser that knows no dispatch and no code object.
    pub fn new() -> Self {
        Self::default()
    }

    /// The dispatches seen so far.
    pub fn dispatches(&self) -> &CorrelationMap {
        &self.dispatches
    }

    /// The code objects that program counters are looked up in.
    pub fn code_objects(&self) -> &CodeObjectTable {
        &self.code_objects
    }

    /// Parses a whole buffer. The record type picks the method; that in batch headers is ignored.
    pub fn parse<R: Record>(
        &self,
        architecture: Architecture,
        buffer: &[u8],
        sink: &mut impl Sink<R>,
    ) -> Result<Summary, ParseError> {
        Walk::new(self, architecture, sink)
            .run(|walk| walk.packets(buffer.as_chunks().0, buffer.len() as u64))
    }

    /// Parses `length` bytes from a reader in constant memory, however large a batch is.
    pub fn parse_stream<R: Record>(
        &self,
        architecture: Architecture,
        reader: impl Read,
        length: u64,
        sink: &mut impl Sink<R>,
    ) -> Result<Summary, ParseError> {
        let unread = length / SLOT_BYTES as u64;
        let stream = Stream { reader, unread, window: Vec::new(), taken: 0 };
        Walk::new(self, architecture, sink).run(|walk| walk.packets(stream, length))
    }

    /// Parses bare samples of one device, as a live session drains them: no header, no packets.
    pub fn parse_samples<R: Record>(
        &self,
        architecture: Architecture,
        device: u32,
        samples: &[[u8; SLOT_BYTES]],
        sink: &mut impl Sink<R>,
    ) -> Result<Summary, ParseError> {
        Walk::new(self, architecture, sink).run(|walk| walk.samples(device, samples))
    }
}

trait Slots {
    /// At least one and at most `most` further slots. Never called at the end.
    fn take(&mut self, most: usize) -> io::Result<&[Slot]>;
}

impl Slots for &[Slot] {
    fn take(&mut self, most: usize) -> io::Result<&[Slot]> {
        self.split_off(..most).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }
}

struct Stream<T> {
    reader: T,
    unread: u64,
    window: Vec<Slot>,
    taken: usize,
}

impl<T: Read> Slots for Stream<T> {
    fn take(&mut self, most: usize) -> io::Result<&[Slot]> {
        if self.taken == self.window.len() {
            self.window.resize(STREAM_SLOTS.min(self.unread as usize), [0; SLOT_BYTES]);
            self.reader.read_exact(self.window.as_flattened_mut())?;
            self.unread -= self.window.len() as u64;
            self.taken = 0;
        }
        let start = self.taken;
        self.taken += most.min(self.window.len() - start);
        Ok(&self.window[start..self.taken])
    }
}

struct Walk<'a, R> {
    parser: &'a Parser,
    architecture: Architecture,
    sink: &'a mut dyn Sink<R>,
    /// The first slot not yet dealt with.
    slot: u64,
    summary: Summary,
    cache: Vec<Entry>,
}

impl<'a, R: Record> Walk<'a, R> {
    fn new(parser: &'a Parser, architecture: Architecture, sink: &'a mut dyn Sink<R>) -> Self {
        Self { parser, architecture, sink, slot: 0, summary: Summary::default(), cache: Vec::new() }
    }

    fn run(
        mut self,
        walk: impl FnOnce(&mut Self) -> Result<(), Fault>,
    ) -> Result<Summary, ParseError> {
        let outcome = walk(&mut self);
        let (offset, summary) = (self.slot * SLOT_BYTES as u64, self.summary);
        outcome.map(|()| summary).map_err(|fault| ParseError { offset, fault, summary })
    }

    fn packets(&mut self, mut source: impl Slots, length: u64) -> Result<(), Fault> {
        let slots = length / SLOT_BYTES as u64;
        while self.slot < slots {
            let packet = source.take(1)?[0];
            let (tag, device) = (word(&packet, 0) as u32, (word(&packet, 0) >> 32) as u32);
            match tag {
                DISPATCH_TAG => self.dispatch(device, &packet)?,
                BATCH_TAG => {
                    let (announced, available) = (word(&packet, 2), slots - self.slot - 1);
                    if announced > available {
                        return Err(Fault::BatchOverrun { announced, available });
                    }
                    self.slot += 1;
                    let end = self.slot + announced;
                    while self.slot < end {
                        self.samples(device, source.take((end - self.slot) as usize)?)?;
                    }
                }
                _ => return Err(Fault::BadTag(tag)),
            }
        }
        match length % SLOT_BYTES as u64 {
            0 => Ok(()),
            bytes => Err(Fault::PartialSlot(bytes)),
        }
    }

    fn dispatch(&mut self, device: u32, packet: &Slot) -> Result<(), Fault> {
        let [_, doorbell, queue_size, write_index, _, internal, external, id] =
            std::array::from_fn(|index| word(packet, index));
        let queue_size = NonZeroU64::new(queue_size).ok_or(Fault::ZeroQueueSize)?;
        self.summary.oversized_queues += u64::from(queue_size.get() >> RING_SLOT_BITS != 0);
        let key = TrapId::new(doorbell as u32, write_index, queue_size);
        self.parser.dispatches.register(device, key, Dispatch { id, internal, external });
        self.slot += 1;
        Ok(())
    }

    fn samples(&mut self, device: u32, mut slots: &[Slot]) -> Result<(), Fault> {
        while !slots.is_empty() {
            // No lock is held here, so the sink may use the parser's tables.
            let room = self.sink.room(slots.len());
            let (wanted, granted) = (slots.len(), room.len());
            if !(1..=wanted).contains(&granted) {
                return Err(Fault::BadGrant { wanted, granted });
            }
            let (now, later) = slots.split_at(granted);
            let bypass_caches = size_of_val(room) > MAX_CACHED_OUTPUT;
            for (slots, out) in now.chunks(SAMPLES_PER_LOCK).zip(room.chunks_mut(SAMPLES_PER_LOCK))
            {
                let devices = self.parser.dispatches.read(device);
                let dispatches =
                    &devices.get(&device).unwrap_or(&self.parser.unknown_device).dispatches;
                let code_objects = self.parser.code_objects.read();
                let lookup = Lookup::new(dispatches, &code_objects, &mut self.cache, slots.len());
                let architecture = self.architecture;
                let misses = R::decode(Run { architecture, slots, lookup, bypass_caches }, out);
                self.summary.invalid += misses.invalid;
                self.summary.unmatched += misses.unmatched;
            }
            self.summary.samples += granted as u64;
            self.slot += granted as u64;
            slots = later;
        }
        Ok(())
    }
}
