//! Reads recordings of version 1, as rocsys 0.1.0 wrote them. Nothing else knows of that format.
//!
//! After the file header come blocks: a kind (1 byte), a length (4), a CRC-32 of the kind and the
//! payload (4), and the payload. A block of notes is a JSON list. A block of events has eleven
//! running totals and then entries, whose names, times and open slices run on from block to block,
//! so reading stops at the first block that is not whole.

mod decode;
mod event_types;

use super::{
    RecordingError,
    block::{BlockFile, FILE_HEADER_LEN},
    error::Fault,
};
use crate::{
    Counter, Exit, Incident, Nanos, Origin, Process, ProcessId, Run, Sink, SliceId, Survivor,
    Thread, ThreadId, ThrottledSite, Totals, varint,
};
use decode::Decoder;
use serde::Deserialize;
use std::{io, path::Path};

pub(super) const VERSION: u32 = 1;
const NOTES: u8 = b'N';
const EVENTS: u8 = b'E';
const FRAME_LEN: usize = 9;
/// Far above what was written; a longer block is damage, and is not worth allocating for.
const MAX_BLOCK_LEN: usize = 64 << 20;

/// A later note on the same process or thread replaces the earlier one.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Note {
    Origin(Box<Origin>),
    Process(ProcessId, Process),
    Thread(ThreadId, Thread),
    Counter(Counter),
    Incident(Incident, u64),
    Warning(String),
    StillRunning(Survivor),
    Throttled(ThrottledSite),
    Lanes(Vec<u64>),
    FanOut(Vec<(u64, u32)>),
    Finished(Option<Exit>),
}

impl Note {
    /// Adds the note to what is known; `None` if it refers to something that is not.
    fn apply(self, run: &mut Run, lanes: &mut Vec<u64>) -> Option<()> {
        match self {
            Self::Origin(origin) => run.origin = with_producer(*origin),
            Self::Process(id, process) => put(&mut run.processes, id.index(), process)?,
            Self::Thread(id, thread) => {
                run.processes.get(thread.process.index())?;
                put(&mut run.threads, id.index(), thread)?;
            }
            Self::Counter(counter) => {
                run.processes.get(counter.process.index())?;
                run.counters.push(counter);
            }
            Self::Incident(incident, count) => run.trust.add(incident, count),
            Self::Warning(warning) => run.trust.warnings.push(warning),
            Self::StillRunning(survivor) => run.trust.still_running.push(survivor),
            Self::Throttled(site) => run.trust.throttled.push(site),
            Self::Lanes(slices) => lanes.extend(slices),
            Self::FanOut(calls) => run
                .link_counts
                .extend(calls.into_iter().map(|(call, count)| (SliceId(call), count))),
            Self::Finished(exit) => (run.exit, run.trust.cut_short) = (exit, false),
        }
        Some(())
    }
}

fn with_producer(origin: Origin) -> Origin {
    Origin { producer: Origin::PRODUCER.into(), clock: Origin::CLOCK.into(), ..origin }
}

fn put<T>(table: &mut Vec<T>, index: usize, row: T) -> Option<()> {
    if index == table.len() {
        table.push(row);
    } else {
        *table.get_mut(index)? = row;
    }
    Some(())
}

/// The totals up to the end of a block, then the events, the open slices and the latest time.
fn take_totals(bytes: &mut &[u8]) -> Option<(Totals, u64, u64, Nanos)> {
    // Bounded, so that sums of them cannot overflow.
    let mut next = || varint::take(bytes).filter(|&value| value < 1 << 59);
    let totals = Totals {
        markers: next()?,
        probes: next()?,
        calls: next()?,
        other_slices: next()?,
        kernels: next()?,
        whole_replays: 0,
        transfers: next()?,
        samples: next()?,
        waits: 0,
        readings: next()?,
    };
    Some((totals, next()?, next()?, next()?))
}

#[derive(Debug)]
pub(super) struct Events {
    /// The slices that do not nest, in order.
    lanes: Vec<u64>,
    whole_len: u64,
}

pub(super) fn open(file: &mut BlockFile, path: &Path) -> Result<(Run, Events), RecordingError> {
    let (mut run, mut lanes, mut totals) = (Run::default(), Vec::new(), Default::default());
    run.trust.cut_short = true;
    let whole_len = each_block(file, path, u64::MAX, |kind, mut payload| {
        if kind == EVENTS {
            totals = take_totals(&mut payload).ok_or(Fault::Damaged)?;
        } else if kind == NOTES {
            let notes: Vec<Note> = serde_json::from_slice(payload).or(Err(Fault::Damaged))?;
            let mut notes = notes.into_iter();
            notes.try_for_each(|note| note.apply(&mut run, &mut lanes)).ok_or(Fault::Damaged)?;
        }
        Ok(())
    })?;
    if whole_len == FILE_HEADER_LEN {
        return Err(Fault::Damaged.in_block(path, whole_len));
    }
    lanes.sort_unstable();
    lanes.dedup();
    let (open, latest);
    (run.totals, run.trust.events_recorded, open, latest) = totals;
    run.end = run.origin.start.max(latest);
    run.slice_id_limit = run.totals.slices();
    run.trust.add(Incident::RangesUnfinished, open);
    Ok((run, Events { lanes, whole_len }))
}

pub(super) fn origin(file: &mut BlockFile, path: &Path) -> Result<Origin, RecordingError> {
    let block = read_block(file, FILE_HEADER_LEN).map_err(RecordingError::unreadable(path))?;
    match block.and_then(|(_, notes)| serde_json::from_slice::<Vec<Note>>(notes).ok()?.pop()) {
        Some(Note::Origin(origin)) => Ok(with_producer(*origin)),
        _ => Err(Fault::Damaged.in_block(path, FILE_HEADER_LEN)),
    }
}

impl Events {
    pub(super) fn byte_len(&self) -> u64 {
        self.whole_len
    }

    pub(super) fn replay(
        &self,
        file: &mut BlockFile,
        path: &Path,
        (run, shift): (&Run, i64),
        sink: &mut (impl Sink + ?Sized),
        progress: &mut dyn FnMut(u64),
    ) -> Result<(), RecordingError> {
        let mut decoder = Decoder::new(run, &self.lanes, shift);
        let read = each_block(file, path, self.whole_len, |kind, mut payload| {
            progress((FRAME_LEN + payload.len()) as u64);
            if kind == EVENTS {
                take_totals(&mut payload).ok_or(Fault::Damaged)?;
                decoder.block(payload, sink)?;
            }
            Ok(())
        })?;
        if read < self.whole_len {
            return Err(Fault::Damaged.in_block(path, read));
        }
        decoder.end_unfinished(sink).map_err(RecordingError::Output)
    }
}

/// The kind and the payload of the block at `offset`, if it is whole.
fn read_block(file: &mut BlockFile, offset: u64) -> io::Result<Option<(u8, &[u8])>> {
    let Some(&[kind, l0, l1, l2, l3, c0, c1, c2, c3]) = file.bytes(offset, FRAME_LEN)? else {
        return Ok(None);
    };
    let len = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
    if len > MAX_BLOCK_LEN {
        return Ok(None);
    }
    let Some(payload) = file.bytes(offset + FRAME_LEN as u64, len)? else { return Ok(None) };
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&[kind]);
    checksum.update(payload);
    Ok((checksum.finalize() == u32::from_le_bytes([c0, c1, c2, c3])).then_some((kind, payload)))
}

/// Visits the whole blocks before byte `limit`, and gives the offset after the last.
fn each_block(
    file: &mut BlockFile,
    path: &Path,
    limit: u64,
    mut visit: impl FnMut(u8, &[u8]) -> Result<(), Fault>,
) -> Result<u64, RecordingError> {
    let mut offset = FILE_HEADER_LEN;
    while offset < limit
        && let Some((kind, payload)) =
            read_block(file, offset).map_err(RecordingError::unreadable(path))?
    {
        visit(kind, payload).map_err(|fault| fault.in_block(path, offset))?;
        offset += (FRAME_LEN + payload.len()) as u64;
    }
    Ok(offset)
}
