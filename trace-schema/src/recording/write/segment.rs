//! Turns events into the entries of one segment: the reverse of `read/decode.rs`.

use super::{
    Details, Text,
    definitions::{Definitions, Tag},
    event_types::Counting,
    facts::{Facts, Subject},
    nesting::OpenSlice,
    values::{float_bits, put_fields, put_operation},
};
use crate::{
    Ending, EventTypeId, Frame, GpuWork, Link, Nanos, Reading, SampleClock, SliceId, ThreadId,
    Value, WaitKind,
    recording::{
        block::{Contents, count},
        entry::{self, LATEST_TIME, Previous},
        note::Note,
    },
    varint::{difference, put, put_after, put_all, put_bytes},
};
use foldhash::HashSet;
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    rc::Rc,
};

const BLOCK_LEN: usize = 256 << 10;
const SEGMENT_LEN: usize = 4 << 20;
/// Bounds the memory of the writer and of readers where definitions are short.
const MAX_DEFINITIONS: usize = 1 << 17;

/// The entries of the block that is being built, and their counts.
pub struct Entries {
    pub(super) bytes: Vec<u8>,
    counts: [u64; 1 << u8::BITS],
}

impl Entries {
    /// Appends an entry of a kind that has a length.
    pub(super) fn put_with_length(&mut self, code: u8, parts: &[&[u8]]) {
        put_after(&mut self.bytes, code, parts.iter().map(|part| part.len() as u64).sum());
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.counts[usize::from(code)] += 1;
    }
}

/// Gives how far `value` is from `previous`, which it replaces.
#[inline(always)]
fn step(previous: &mut u64, value: u64) -> u64 {
    difference(value, mem::replace(previous, value))
}

#[repr(align(128))] // See `branch`.
pub(super) struct Segment {
    entries: Entries,
    pub definitions: Definitions,
    /// An entry's body, while the definitions that it needs go into `entries` before it.
    body: Vec<u8>,
    current_thread: Option<ThreadId>,
    previous: Previous,
    next_slice: u64,
    /// How many slices of the process are open.
    pub open: u64,
    /// Bytes in earlier blocks, and the number of bytes and definitions that end the segment.
    written_len: usize,
    full_len: usize,
    full_definitions: usize,
    described: HashSet<Subject>,

    // For the block that is being built.
    first_slice: u64,
    /// The earliest time of slices and GPU work, and of all else.
    pub earliest_event: Nanos,
    earliest_point: Nanos,
    latest: Nanos,
    to_describe: BTreeSet<Subject>,
    pub lanes: Vec<u64>,
    link_counts: BTreeMap<u64, u32>,
    notes: Vec<u8>,
}

impl Segment {
    pub(super) fn new(first_slice: u64) -> Self {
        Self {
            entries: Entries { bytes: Vec::new(), counts: [0; _] },
            definitions: Definitions::new(),
            body: Vec::new(),
            current_thread: None,
            previous: Previous::default(),
            next_slice: first_slice,
            open: 0,
            written_len: 0,
            full_len: SEGMENT_LEN,
            full_definitions: MAX_DEFINITIONS,
            described: HashSet::default(),
            first_slice,
            earliest_event: LATEST_TIME,
            earliest_point: LATEST_TIME,
            latest: 0,
            to_describe: BTreeSet::new(),
            lanes: Vec::new(),
            link_counts: BTreeMap::new(),
            notes: Vec::new(),
        }
    }

    #[inline(always)]
    pub(super) fn is_block_full(&self) -> bool {
        self.entries.bytes.len() >= BLOCK_LEN
    }

    pub(super) fn is_block_empty(&self) -> bool {
        self.entries.bytes.is_empty() && self.to_describe.is_empty() && self.notes.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.written_len + self.entries.bytes.len() >= self.full_len
            || self.definitions.len() >= self.full_definitions
    }

    /// How many events the block that is being built has.
    pub(super) fn block_events(&self) -> u64 {
        self.entries.counts[usize::from(count::EVENTS)]
    }

    pub(super) fn take_invalid_name_uses(&mut self) -> u64 {
        mem::take(&mut self.definitions.invalid_name_uses)
    }

    /// Hands over the block's contents, notes and entries, and starts the next block.
    pub(super) fn take_block<T>(
        &mut self,
        facts: &Facts,
        take: impl FnOnce(Contents, &[u8], &[u8]) -> T,
    ) -> T {
        for event_type in mem::take(&mut self.definitions.used_types) {
            self.refer_to(Subject::EventType(event_type));
        }
        for subject in mem::take(&mut self.to_describe) {
            self.note(&facts.describe(subject));
        }
        if !self.lanes.is_empty() {
            Note::Lanes(mem::take(&mut self.lanes)).append(&mut self.notes);
        }
        if !self.link_counts.is_empty() {
            let counts = mem::take(&mut self.link_counts).into_iter().collect();
            self.note(&Note::LinkCounts(counts));
        }
        let counts = (0..=u8::MAX).zip(mem::replace(&mut self.entries.counts, [0; _]));
        let contents = Contents {
            slices: mem::replace(&mut self.first_slice, self.next_slice)..self.next_slice,
            open: self.open,
            earliest: mem::replace(&mut self.earliest_event, LATEST_TIME)
                .min(mem::replace(&mut self.earliest_point, LATEST_TIME)),
            latest: mem::take(&mut self.latest),
            counts: counts.filter(|(_, count)| *count > 0).collect(),
        };
        let taken = take(contents, &self.notes, &self.entries.bytes);
        self.written_len += self.notes.len() + self.entries.bytes.len();
        self.notes.clear();
        self.entries.bytes.clear();
        taken
    }

    pub(super) fn note(&mut self, note: &Note) {
        note.append(&mut self.notes);
    }

    /// Makes the block hold the latest facts of `subject`.
    pub(super) fn describe(&mut self, subject: Subject) {
        self.described.insert(subject);
        self.to_describe.insert(subject);
    }

    fn refer_to(&mut self, subject: Subject) {
        if !self.described.contains(&subject) {
            self.describe(subject);
        }
    }

    #[inline(always)]
    pub(super) fn add_count(&mut self, key: u8, count: u64) {
        self.entries.counts[usize::from(key)] += count;
    }

    #[inline(always)]
    pub(super) fn define_named(&mut self, event_type: EventTypeId, name: impl Text) -> u32 {
        let tag = Tag::of_type(entry::DEFINE_NAMED_SLICE, event_type);
        name.define(tag, &mut self.definitions, &mut self.entries)
    }

    /// Also writes the link, which belongs to the next slice that begins.
    pub(super) fn define_detailed(&mut self, event_type: EventTypeId, details: Details<'_>) -> u32 {
        if let Some(link) = details.link {
            self.note_link(link);
            let back = self.next_slice.wrapping_sub(link.slice.0);
            let begin = difference(link.begin, self.previous.slice_time);
            put_all(&mut self.body, [link.thread.0.into(), back, begin, link.ordinal.into()]);
            self.put_body(entry::LINK);
        }
        let is_utf8 = str::from_utf8(details.name).is_ok();
        self.definitions.invalid_name_uses += u64::from(!is_utf8);
        put_bytes(&mut self.body, details.name);
        put_fields(&mut self.body, details.args);
        self.define_body(Tag::of_type(entry::DEFINE_DETAILED_SLICE, event_type))
    }

    pub(super) fn define_results(
        &mut self,
        event_type: EventTypeId,
        results: &[Option<Value<&str>>],
    ) -> u32 {
        put_fields(&mut self.body, results);
        self.define_body(Tag::of_type(entry::DEFINE_RESULTS, event_type))
    }

    /// Gives the position here of a slice's description that `earlier` defined.
    pub(super) fn redefine(&mut self, earlier: &Self, description: u32) -> u32 {
        let (tag, body) = earlier.definitions.description(description);
        let invalid_name_uses = self.definitions.invalid_name_uses;
        let description = self.definitions.define(tag, body, &mut self.entries);
        self.definitions.invalid_name_uses = invalid_name_uses;
        description
    }

    /// Starts the segment with the slices that earlier ones left open, in the order of their ids.
    pub(super) fn list_open_slices(&mut self, open: &[(ThreadId, OpenSlice)]) {
        for &(thread, slice) in open {
            self.refer_to(Subject::Thread(thread));
            let OpenSlice { id, begin, correlation, description, .. } = slice;
            put_all(
                &mut self.body,
                [thread.0.into(), id.0, description.into(), begin, correlation],
            );
        }
        self.put_body(entry::OPEN_SLICES);
        self.open = open.len() as u64;
        // A program that leaves millions of slices open must not fill its segments with this list.
        self.full_len = SEGMENT_LEN.max(4 * self.entries.bytes.len());
        self.full_definitions = MAX_DEFINITIONS.max(4 * self.definitions.len());
    }

    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        description: u32,
        correlation: u64,
        counting: Counting,
    ) -> SliceId {
        self.switch_to(thread);
        let time = self.slice_time(time);
        let out = &mut self.entries.bytes;
        if correlation != 0 {
            put_after(out, entry::BEGIN_CORRELATED, time);
            put(out, description.into());
            put(out, step(&mut self.previous.correlation, correlation));
        } else if description < u32::from(entry::BEGIN_LONG - entry::BEGIN) {
            put_after(out, entry::BEGIN + description as u8, time);
        } else {
            put_after(out, entry::BEGIN_LONG, time);
            put(out, description.into());
        }
        self.add_count(counting.key, 1);
        self.add_count(count::EVENTS, counting.is_event.into());
        self.open += 1;
        self.next_slice += 1;
        SliceId(self.next_slice - 1)
    }

    /// Ends the innermost slice of `thread`.
    #[inline(always)]
    pub(super) fn end(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        ending: Ending,
        results: Option<u32>,
    ) {
        self.switch_to(thread);
        if ending != Ending::Normal {
            return self.end_otherwise(None, time, ending, results);
        }
        let time = self.slice_time(time);
        match results {
            None => put_after(&mut self.entries.bytes, entry::END, time),
            Some(results) => {
                put_after(&mut self.entries.bytes, entry::END_WITH_RESULTS, time);
                put(&mut self.entries.bytes, results.into());
            }
        }
    }

    /// Ends a slice on a lane, or else the innermost one of the current thread.
    #[cold]
    pub(super) fn end_otherwise(
        &mut self,
        on_lane: Option<SliceId>,
        time: Nanos,
        ending: Ending,
        results: Option<u32>,
    ) {
        let (time, back) = (self.slice_time(time), on_lane.map_or(0, |it| self.next_slice - it.0));
        let results = results.map_or(0, |position| u64::from(position) + 1);
        put_all(&mut self.body, [time, back, ending as u64, results]);
        self.put_body(entry::END_OTHERWISE);
    }

    /// Gives the position of its name among the texts.
    pub(super) fn gpu_work(&mut self, work: &GpuWork<impl Text>, launch: Option<Link>) -> u32 {
        let Self { definitions, entries, body, .. } = self;
        let mut define = |text: &_| Text::define(text, Tag::TEXT, definitions, entries);
        let launch_thread = launch.map_or(0, |launch| u64::from(launch.thread.0) + 1);
        let name = define(&work.name);
        put_all(
            body,
            [name.into(), work.device.into(), work.queue, work.stream.into(), launch_thread],
        );
        put_operation(body, &work.operation, define);
        put_all(body, (work.graph != 0).then_some(work.graph.into()));
        let definition = self.define_body(Tag::WORK);
        self.cover(work.begin);
        self.cover(work.end.max(work.begin));
        let (out, previous) = (&mut self.entries.bytes, &mut self.previous);
        put_after(out, entry::GPU_WORK, step(&mut previous.work_time, work.begin));
        let correlation = step(&mut previous.work_correlation, work.correlation);
        put_all(out, [definition.into(), work.end.saturating_sub(work.begin), correlation]);
        if let Some(launch) = launch {
            let slice = step(&mut previous.launch_slice, launch.slice.0);
            let begin = step(&mut previous.launch_time, launch.begin);
            put_all(out, [slice, begin, launch.ordinal.into()]);
            self.note_link(launch);
        }
        name
    }

    fn note_link(&mut self, link: Link) {
        self.refer_to(Subject::Thread(link.thread));
        if link.ordinal > 0 {
            self.link_counts.insert(link.slice.0, link.ordinal + 1);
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
        self.refer_to(Subject::Thread(thread));
        let time = self.point_time(time);
        put_all(&mut self.body, [time, thread.0.into(), weight, clock as u64]);
        self.put_stack(frames);
        self.put_body(entry::SAMPLE);
    }

    pub(super) fn wait(
        &mut self,
        thread: ThreadId,
        time: Range<Nanos>,
        duration: Nanos,
        kind: WaitKind,
        frames: &[Rc<Frame>],
    ) {
        self.refer_to(Subject::Thread(thread));
        let length = time.end.saturating_sub(time.start);
        let (duration, end) = (duration.min(length), self.point_time(time.end));
        self.cover_point(time.end - length);
        put_all(&mut self.body, [end, thread.0.into(), duration, length - duration, kind as u64]);
        self.put_stack(frames);
        self.put_body(entry::WAIT);
    }

    fn put_stack(&mut self, frames: &[Rc<Frame>]) {
        put(&mut self.body, frames.len() as u64);
        for frame in frames {
            put(&mut self.body, self.definitions.define_frame(frame, &mut self.entries).into());
        }
    }

    pub(super) fn reading(&mut self, reading: Reading) {
        self.refer_to(Subject::Counter(reading.counter));
        let time = self.point_time(reading.time);
        put_all(&mut self.body, [time, reading.counter.0.into(), float_bits(reading.value)]);
        self.put_body(entry::READING);
    }

    #[inline(always)]
    fn switch_to(&mut self, thread: ThreadId) {
        if self.current_thread != Some(thread) {
            self.put_switch(thread);
        }
    }

    #[inline(never)]
    fn put_switch(&mut self, thread: ThreadId) {
        self.current_thread = Some(thread);
        self.refer_to(Subject::Thread(thread));
        put_after(&mut self.entries.bytes, entry::SWITCH_THREAD, thread.0.into());
    }

    #[inline(always)]
    fn cover(&mut self, time: Nanos) {
        self.earliest_event = self.earliest_event.min(time);
        self.latest = self.latest.max(time);
    }

    #[inline(always)]
    fn slice_time(&mut self, time: Nanos) -> u64 {
        self.cover(time);
        step(&mut self.previous.slice_time, time)
    }

    fn cover_point(&mut self, time: Nanos) {
        self.earliest_point = self.earliest_point.min(time);
        self.latest = self.latest.max(time);
    }

    fn point_time(&mut self, time: Nanos) -> u64 {
        self.cover_point(time);
        step(&mut self.previous.point_time, time)
    }

    fn define_body(&mut self, tag: Tag) -> u32 {
        let position = self.definitions.define(tag, &self.body, &mut self.entries);
        self.body.clear();
        position
    }

    fn put_body(&mut self, code: u8) {
        self.entries.put_with_length(code, &[&self.body]);
        self.body.clear();
    }

    /// Appends an entry that this release does not write, as a later one might.
    #[cfg(test)]
    pub(super) fn put_unknown(&mut self) {
        self.entries.put_with_length(entry::FIRST_UNKNOWN, &[b"\x00\x80 from the future"]);
        self.notes.extend(b"{\"from_the_future\":[1,{}]}\n");
    }
}
