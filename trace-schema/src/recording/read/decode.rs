//! Turns the entries of segments back into the model, trusting none of them.

use super::{
    OpenSlices,
    catalog::{Catalog, Piece, Stream},
    definitions::Definitions,
    facts::References,
    values::{take_float, take_sample, take_stack},
};
use crate::{
    Ending, Frame, GpuWork, Link, Nanos, ProcessId, Reading, Run, Sample, Sink, Slice, SliceId,
    ThreadId, Wait, WaitKind,
    recording::{
        entry::{self, LATEST_TIME, Previous},
        error::Fault::{self, Damaged},
    },
    varint::{take, take_bytes, take_u32, unzigzag},
};
use std::{collections::BTreeMap, io, ops::Range, rc::Rc};

/// Stands for the current thread until a segment names one.
const NO_THREAD: ThreadId = ThreadId(u32::MAX);

/// Reads a signed difference, adds it to `previous`, and returns the new value.
#[inline(always)]
fn take_delta(previous: &mut u64, bytes: &mut &[u8]) -> Option<u64> {
    *previous = previous.wrapping_add_signed(unzigzag(take(bytes)?));
    Some(*previous)
}

/// A time that a shift has made negative becomes 0.
#[inline(always)]
fn checked_time(time: u64) -> Option<Nanos> {
    Some((time as i64).max(0) as Nanos).filter(|&time| time < LATEST_TIME)
}

pub(super) struct Decoder<'a> {
    run: &'a Run,
    references: &'a References,
    shift: i64,
    open: OpenSlices,
    stack: Vec<(u64, Rc<Frame>)>,

    // Of the current stream.
    process: ProcessId,
    threads: &'a [ThreadId],
    first_id: u64,
    next_number: u64,
    /// The numbers of all its slices that belong on lanes, and of those that are yet to begin.
    all_lanes: &'a [u64],
    coming_lanes: &'a [u64],
    /// The numbers of the slices that began in segments that were not read.
    unread: Vec<Range<u64>>,
    /// After such segments: when and how to end the slices that ended in them.
    gap: Option<(Nanos, Ending)>,
    /// Whether the unread segments all come before the kept window, so that the window lacks nothing.
    is_gap_unkept: bool,

    // Of the current segment.
    definitions: Definitions,
    previous: Previous,
    thread: ThreadId,
    next_link: Option<Box<Link>>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(run: &'a Run, catalog: &'a Catalog, shift: i64) -> Self {
        Self {
            run,
            references: &catalog.references,
            shift,
            open: OpenSlices::new(run.threads.len()),
            stack: Vec::new(),
            process: ProcessId(0),
            threads: &[],
            first_id: 0,
            next_number: 0,
            all_lanes: &[],
            coming_lanes: &[],
            unread: Vec::new(),
            gap: None,
            is_gap_unkept: false,
            definitions: Definitions::default(),
            previous: Previous::default(),
            thread: NO_THREAD,
            next_link: None,
        }
    }

    pub(super) fn start_stream(&mut self, stream: &'a Stream) {
        (self.process, self.threads) = (stream.process, &stream.threads);
        (self.first_id, self.next_number, self.all_lanes) = (stream.first_id, 0, &stream.lanes);
        self.unread.clear();
        self.is_gap_unkept = false;
    }

    /// Ends what the stream left open.
    pub(super) fn end_stream(&mut self, sink: &mut (impl Sink + ?Sized)) -> io::Result<()> {
        let end = self.gap.take().unwrap_or((self.run.end, Ending::Unfinished));
        self.open.end_unless(|_| false, self.threads.iter().copied(), end, sink)
    }

    pub(super) fn pass_over(&mut self, piece: &Piece) {
        self.is_gap_unkept = matches!(piece, Piece::Unkept);
        if self.is_gap_unkept {
            return;
        }
        self.gap.get_or_insert(match piece {
            Piece::Skipped(earliest) => {
                (earliest.saturating_add_signed(self.shift).min(self.run.end), Ending::Clipped)
            }
            _ => (0, Ending::Dropped),
        });
    }

    pub(super) fn start_segment(&mut self, first_slice: u64) {
        if first_slice > self.next_number {
            self.unread.push(self.next_number..first_slice);
            self.next_number = first_slice;
        }
        let passed = self.all_lanes.partition_point(|&number| number < self.next_number);
        self.coming_lanes = &self.all_lanes[passed..];
        let start = self.shift as u64;
        self.previous = Previous {
            slice_time: start,
            work_time: start,
            launch_time: start,
            point_time: start,
            ..Previous::default()
        };
        (self.thread, self.next_link) = (NO_THREAD, None);
        self.definitions.forget();
    }

    pub(super) fn block(
        &mut self,
        mut bytes: &[u8],
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<(), Fault> {
        let bytes = &mut bytes;
        while let Some(&code) = bytes.split_off_first() {
            match code {
                entry::BEGIN.. | entry::BEGIN_CORRELATED
                    if !sink.wants_nested_slices() && !self.is_next_on_lane() =>
                {
                    let (time, ..) = self.beginning(code, bytes).ok_or(Damaged)?;
                    (self.next_number, self.next_link) = (self.next_number + 1, None);
                    self.open.pass_time(self.thread, time)?;
                }
                entry::BEGIN.. | entry::BEGIN_CORRELATED => {
                    let slice = self.slice(code, bytes).ok_or(Damaged)?;
                    self.open.begin(slice, sink)?;
                }
                entry::END | entry::END_WITH_RESULTS => {
                    let time = self.slice_time(bytes).ok_or(Damaged)?;
                    let mut results = None;
                    if code == entry::END_WITH_RESULTS {
                        let position = take(bytes).ok_or(Damaged)? as usize;
                        results =
                            Some(self.definitions.results.get(position).ok_or(Damaged)?.clone());
                    }
                    self.open.end_innermost(self.thread, (time, Ending::Normal), results, sink)?;
                }
                entry::GPU_WORK => sink.gpu_work(self.gpu_work(bytes).ok_or(Damaged)?)?,
                entry::SWITCH_THREAD => {
                    self.thread =
                        take_u32(bytes).and_then(|id| self.own_thread(id)).ok_or(Damaged)?
                }
                entry::FIRST_WITH_LENGTH.. => {
                    self.entry_with_length(code, take_bytes(bytes).ok_or(Damaged)?, sink)?
                }
                _ => return Err(Damaged),
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn entry_with_length(
        &mut self,
        code: u8,
        mut body: &[u8],
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<(), Fault> {
        let bytes = &mut body;
        match code {
            entry::DEFINE_NAMED_SLICE..=entry::DEFINE_FRAME => {
                self.definitions.add(code, body, self.process, self.references).ok_or(Damaged)?
            }
            entry::OPEN_SLICES => self.bridge_gap(body, sink)?,
            entry::END_OTHERWISE => self.end_otherwise(bytes, sink).ok_or(Damaged)??,
            entry::LINK => self.next_link = self.link(bytes).ok_or(Damaged)?.map(Box::new),
            entry::SAMPLE => sink.sample(&self.sample(bytes).ok_or(Damaged)?)?,
            entry::WAIT => sink.wait(&self.wait(bytes).ok_or(Damaged)?)?,
            entry::READING => sink.reading(&self.reading(bytes).ok_or(Damaged)?)?,
            // The block's header counts it, so the statement of trust has it already.
            _ => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn is_next_on_lane(&self) -> bool {
        self.coming_lanes.first() == Some(&self.next_number)
    }

    /// The time, the position of the description, and the correlation.
    #[inline(always)]
    fn beginning(&mut self, code: u8, bytes: &mut &[u8]) -> Option<(Nanos, u64, u64)> {
        let begin = self.slice_time(bytes)?;
        let (position, correlation) = match code {
            entry::BEGIN_CORRELATED => {
                (take(bytes)?, take_delta(&mut self.previous.correlation, bytes)?)
            }
            entry::BEGIN_LONG => (take(bytes)?, 0),
            _ => (u64::from(code - entry::BEGIN), 0),
        };
        Some((begin, position, correlation))
    }

    #[inline(always)]
    fn slice(&mut self, code: u8, bytes: &mut &[u8]) -> Option<Slice> {
        let (begin, position, correlation) = self.beginning(code, bytes)?;
        let description = Rc::clone(self.definitions.descriptions.get(position as usize)?);
        let on_lane = self.is_next_on_lane();
        if on_lane {
            self.coming_lanes = &self.coming_lanes[1..];
        }
        let (id, thread) = (SliceId(self.first_id + self.next_number), self.thread);
        self.next_number += 1;
        let link = self.next_link.take();
        Some(Slice { id, thread, begin, on_lane, correlation, description, link, results: None })
    }

    /// The outer `None` is a malformed entry.
    fn end_otherwise(
        &mut self,
        bytes: &mut &[u8],
        sink: &mut (impl Sink + ?Sized),
    ) -> Option<Result<(), Fault>> {
        let (time, back) = (self.slice_time(bytes)?, take(bytes)?);
        let end = (time, Ending::from_code(*bytes.split_off_first()?)?);
        let results = match take(bytes)?.checked_sub(1) {
            Some(position) => Some(self.definitions.results.get(position as usize)?.clone()),
            None => None,
        };
        let id = SliceId(self.first_id + self.next_number.checked_sub(back)?);
        Some(match back {
            0 => self.open.end_innermost(self.thread, end, results, sink),
            _ => self.open.end_on_lane(id, end, results, sink),
        })
    }

    /// After segments that were not read, brings the open slices in line with a segment's list.
    fn bridge_gap(
        &mut self,
        mut body: &[u8],
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<(), Fault> {
        if std::mem::take(&mut self.is_gap_unkept) {
            while !body.is_empty() {
                let slice = self.listed_slice(&mut body).ok_or(Damaged)?;
                self.open.begin(slice, sink)?;
            }
        }
        let Some(end) = self.gap.take() else { return Ok(()) };
        let mut listed = BTreeMap::new();
        while !body.is_empty() {
            let slice = self.listed_slice(&mut body).ok_or(Damaged)?;
            listed.insert(slice.id, slice);
        }
        let goes_on = |id| listed.remove(&id).is_some();
        self.open.end_unless(goes_on, self.threads.iter().copied(), end, sink)?;
        // The slices that began in the gap lack a part of their contents too.
        for slice in listed.into_values() {
            self.open.start_gap(slice.thread);
            self.open.begin(slice, sink)?;
        }
        self.threads.iter().for_each(|&thread| self.open.start_gap(thread));
        Ok(())
    }

    fn listed_slice(&self, bytes: &mut &[u8]) -> Option<Slice> {
        let thread = self.own_thread(take_u32(bytes)?)?;
        let number = take(bytes).filter(|&number| number < self.next_number)?;
        Some(Slice {
            id: SliceId(self.first_id + number),
            thread,
            description: Rc::clone(self.definitions.descriptions.get(take(bytes)? as usize)?),
            begin: checked_time(take(bytes)?.wrapping_add_signed(self.shift))?,
            correlation: take(bytes)?,
            on_lane: self.all_lanes.binary_search(&number).is_ok(),
            link: None,
            results: None,
        })
    }

    #[inline(always)]
    fn gpu_work(&mut self, bytes: &mut &[u8]) -> Option<&GpuWork> {
        let begin = checked_time(take_delta(&mut self.previous.work_time, bytes)?)?;
        let position = take(bytes)? as usize;
        let end = begin.checked_add(take(bytes)?).filter(|&end| end < LATEST_TIME)?;
        let correlation = take_delta(&mut self.previous.work_correlation, bytes)?;
        let mut launch = None;
        if let Some(thread) = self.definitions.work.get(position)?.1 {
            let number = take_delta(&mut self.previous.launch_slice, bytes)?;
            let begin = checked_time(take_delta(&mut self.previous.launch_time, bytes)?)?;
            let ordinal = take_u32(bytes)?;
            launch = self.replayed(number).map(|slice| Link { thread, slice, begin, ordinal });
        }
        let work = &mut self.definitions.work[position].0;
        (work.begin, work.end, work.correlation, work.launch) = (begin, end, correlation, launch);
        Some(work)
    }

    /// The inner `None` is a link to a slice that was not read.
    fn link(&self, bytes: &mut &[u8]) -> Option<Option<Link>> {
        let thread = self.own_thread(take_u32(bytes)?)?;
        let number = self.next_number.wrapping_sub(take(bytes)?);
        let begin = checked_time(take_delta(&mut { self.previous.slice_time }, bytes)?)?;
        let ordinal = take_u32(bytes)?;
        Some(self.replayed(number).map(|slice| Link { thread, slice, begin, ordinal }))
    }

    /// The id of the slice with this number, if the sink has seen it begin.
    #[inline(always)]
    fn replayed(&self, number: u64) -> Option<SliceId> {
        let unread = self.unread.get(self.unread.partition_point(|it| it.end <= number));
        let was_read = number < self.next_number && unread.is_none_or(|it| number < it.start);
        was_read.then(|| SliceId(self.first_id + number))
    }

    fn sample(&mut self, bytes: &mut &[u8]) -> Option<Sample<'_>> {
        let time = checked_time(take_delta(&mut self.previous.point_time, bytes)?)?;
        let thread = self.own_thread(take_u32(bytes)?)?;
        let (weight, clock) = take_sample(bytes, &self.definitions.frames, &mut self.stack)?;
        Some(Sample { thread, time, weight, clock, frames: &self.stack })
    }

    fn wait(&mut self, bytes: &mut &[u8]) -> Option<Wait<'_>> {
        let end = checked_time(take_delta(&mut self.previous.point_time, bytes)?)?;
        let thread = self.own_thread(take_u32(bytes)?)?;
        let (duration, other_time) = (take(bytes)?, take(bytes)?);
        let begin = end.checked_sub(duration)?.checked_sub(other_time)?;
        // A later release may know more kinds.
        let kind = WaitKind::from_code(*bytes.split_off_first()?).unwrap_or(WaitKind::Blocked);
        take_stack(bytes, &self.definitions.frames, &mut self.stack)?;
        Some(Wait { thread, begin, end, duration, kind, frames: &self.stack })
    }

    fn reading(&mut self, bytes: &mut &[u8]) -> Option<Reading> {
        let time = checked_time(take_delta(&mut self.previous.point_time, bytes)?)?;
        let counter = self.references.counter(take_u32(bytes)?)?;
        Some(Reading { counter, time, value: take_float(bytes)? })
    }

    #[inline(always)]
    fn slice_time(&mut self, bytes: &mut &[u8]) -> Option<Nanos> {
        checked_time(take_delta(&mut self.previous.slice_time, bytes)?)
    }

    /// The thread that the recording calls `id`, if it belongs to the stream's process.
    fn own_thread(&self, id: u32) -> Option<ThreadId> {
        self.references.thread(id).filter(|&thread| self.run.thread(thread).process == self.process)
    }
}
