//! Collects an importer's events in any order, and writes them as a recording.
//!
//! Events wait in sorters and their texts in [`Descriptions`], so memory does not grow with the file.

mod backward;
mod blobs;
mod collectives;
mod descriptions;
mod flows;
mod launches;
mod places;
mod samples;
mod write;

pub(super) use backward::AutogradNode;
pub(super) use blobs::BlobId;
pub(super) use collectives::{Collective, standard_collective_name};
pub(super) use descriptions::{Argument, Description, Descriptions, TypeIndex, WorkDescription};
pub(super) use flows::FlowPhase;
pub(super) use places::Places;

use flows::FlowPoint;
use foldhash::HashMap;
use launches::{Launch, Work};
use rocsys_trace_schema::{
    CounterId, Nanos, Origin, ProcessId, Roles, ThreadId, sortable_record,
    sorter::{Sorter, Store},
};
use samples::SampleRecord;
use std::{fmt::Display, io, ops::Range, rc::Rc};

/// Nanoseconds as a file counts them, which can be negative.
pub(super) type FileTime = i64;

/// The offset added to times while they are sorted, since records hold no negative numbers.
const TIME_BIAS: i64 = 1 << 57;
/// From four years before 0 to the year 2038. A recording has room for all between.
const TIMES: Range<FileTime> = -TIME_BIAS..(1 << 61) - TIME_BIAS;

sortable_record! {
    /// Its first three fields put slices in the order of their beginnings, outermost first.
    struct SliceRecord {
        begin: Nanos,
        inverted_end: Nanos,
        /// The nesting depth of its kind in the top byte, and its position in the file in the rest.
        order: u64,
        thread: ThreadId,
        description: BlobId,
        correlation: u64,
        autograd_node: u64,
        collective: BlobId,
        is_unfinished: bool,
    }
}

sortable_record! {
    struct ReadingRecord {
        time: Nanos,
        order: u64,
        counter: u32,
        value_bits: u64,
    }
}

/// What a slice can have besides its thread, time and description.
#[derive(Clone, Copy, Default)]
pub(super) struct Relations {
    /// Ties a GPU call to its work.
    pub correlation: u64,
    pub autograd_node: Option<AutogradNode>,
    /// Counts only if no slice around it has one.
    pub collective: Option<BlobId>,
    pub is_unfinished: bool,
}

pub(super) struct Trace {
    /// Its start is set from the events.
    pub origin: Origin,
    /// The offset from the file's times to times since 1970, or 0 if the file gives none.
    pub wall_offset: i64,
    pub places: Places,
    pub descriptions: Descriptions,
    pub warnings: Vec<String>,
    pub losses: Vec<String>,
    /// Events that are left out because they are damaged, or lack a time.
    pub unreadable_events: u64,
    /// Whether a correlation means the same in all processes, so that work need not name its own.
    pub has_global_correlations: bool,
    is_cut_short: bool,

    pub store: Store,
    slices: Sorter<SliceRecord>,
    launches: Sorter<Launch>,
    work: Sorter<Work>,
    readings: Sorter<ReadingRecord>,
    samples: Sorter<SampleRecord>,
    flow_points: Sorter<FlowPoint>,
    demangled: HashMap<String, Rc<str>>,
    event_count: u64,
    /// The first and the last time, biased.
    span: (Nanos, Nanos),
}

/// Of slices with the same times, the kind with the smaller depth is around the other.
fn depth(roles: Roles) -> u64 {
    match roles {
        _ if roles.contains(Roles::STEP) => 0,
        _ if roles.intersects(Roles::PYTHON_CALL.union(Roles::MODULE)) => 1,
        _ if roles.contains(Roles::BACKWARD) => 2,
        _ if roles.contains(Roles::API_CALL) => 4,
        _ => 3,
    }
}

impl Trace {
    pub(super) fn new() -> Self {
        let store = Store::default();
        Self {
            origin: Origin::default(),
            wall_offset: 0,
            places: Places::default(),
            descriptions: Descriptions::default(),
            warnings: Vec::new(),
            losses: Vec::new(),
            unreadable_events: 0,
            has_global_correlations: false,
            is_cut_short: false,
            slices: Sorter::new(&store),
            launches: Sorter::new(&store),
            work: Sorter::new(&store),
            readings: Sorter::new(&store),
            samples: Sorter::new(&store),
            flow_points: Sorter::new(&store),
            store,
            demangled: HashMap::default(),
            event_count: 0,
            span: (Nanos::MAX, 0),
        }
    }

    /// Takes over the statement of trust of a file that rocsys wrote.
    pub(super) fn add_exported_remarks(
        &mut self,
        is_lossy: bool,
        remarks: impl Iterator<Item = impl Display>,
    ) {
        let list = if is_lossy { &mut self.losses } else { &mut self.warnings };
        list.extend(remarks.map(|remark| format!("when exported: {remark}")));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.event_count == 0
    }

    pub(super) fn cut_off(&mut self) {
        self.stop_early(
            "the file is cut off; its events are not in order of time, so any part can lack some"
                .into(),
        );
    }

    /// Notes why the rest of the file is not there.
    pub(super) fn stop_early(&mut self, why: String) {
        self.is_cut_short = true;
        self.losses.push(why);
    }

    /// Says that the file has `count` records of a kind that a recording has no place for.
    pub(super) fn leave_out(&mut self, what: &str, count: u64) {
        self.warnings.extend((count > 0).then(|| format!("not imported: {what} ({count})")));
    }

    /// Remembers its answers, since a file has few symbols and repeats them often.
    pub(super) fn demangle(&mut self, symbol: &str) -> Rc<str> {
        const MAX_SYMBOLS: usize = 4096;
        if let Some(name) = self.demangled.get(symbol) {
            return Rc::clone(name);
        } else if self.demangled.len() >= MAX_SYMBOLS {
            self.demangled.clear();
        }
        let name = rocsys_system::demangle(symbol).into();
        Rc::clone(self.demangled.entry(symbol.into()).or_insert(name))
    }

    /// The latest time of any event so far.
    pub(super) fn last_time(&self) -> FileTime {
        self.span.1 as i64 - TIME_BIAS
    }

    /// Counts an event and returns its biased times, or `None` if they are reversed or out of range.
    #[inline]
    fn count_event(&mut self, Range { start, end }: Range<FileTime>) -> Option<(Nanos, Nanos)> {
        if !(TIMES.start <= start && start <= end && end < TIMES.end) {
            self.unreadable_events += 1;
            return None;
        }
        let (begin, end) = ((start + TIME_BIAS) as Nanos, (end + TIME_BIAS) as Nanos);
        self.span = (self.span.0.min(begin), self.span.1.max(end));
        self.event_count += 1;
        Some((begin, end))
    }

    fn scope(&self, process: Option<ProcessId>) -> u32 {
        process.filter(|_| !self.has_global_correlations).map_or(0, |process| process.0 + 1)
    }

    pub(super) fn slice(
        &mut self,
        thread: ThreadId,
        time: Range<FileTime>,
        description: Description,
        relations: Relations,
    ) -> io::Result<()> {
        self.slice_at(self.event_count, thread, time, description, relations)
    }

    /// Of two slices of a kind that have the same times, that with the lower `place` is the outer.
    pub(super) fn slice_at(
        &mut self,
        place: u64,
        thread: ThreadId,
        time: Range<FileTime>,
        description: Description,
        relations: Relations,
    ) -> io::Result<()> {
        let Some((begin, end)) = self.count_event(time) else { return Ok(()) };
        let process = self.places.cover(thread, begin, end);
        let order = depth(description.roles) << 56 | place;
        let is_call = description.roles.contains(Roles::GPU_API);
        let correlation = if is_call { relations.correlation } else { 0 };
        if correlation != 0 && description.roles.contains(Roles::STARTS_LINKS) {
            let scope = self.scope(Some(process));
            self.launches.push(Launch {
                scope,
                correlation,
                begin,
                inverted_end: !end,
                order,
                thread,
            })?;
        }
        self.slices.push(SliceRecord {
            begin,
            inverted_end: !end,
            order,
            thread,
            description: description.id,
            correlation,
            autograd_node: relations.autograd_node.map_or(0, AutogradNode::to_word),
            collective: relations.collective.unwrap_or(0),
            is_unfinished: relations.is_unfinished,
        })
    }

    /// Without a `process`, the work belongs to that of its launch.
    pub(super) fn gpu_work(
        &mut self,
        process: Option<ProcessId>,
        time: Range<FileTime>,
        description: &WorkDescription<'_>,
        Relations { correlation, collective, .. }: Relations,
    ) -> io::Result<()> {
        let Some((begin, end)) = self.count_event(time) else { return Ok(()) };
        let (scope, collective) = (self.scope(process), collective.unwrap_or(0));
        let description = self.descriptions.of_work(description)?;
        self.work.push(Work { scope, correlation, begin, end, description, collective })
    }

    pub(super) fn reading(
        &mut self,
        counter: CounterId,
        time: FileTime,
        value: f64,
    ) -> io::Result<()> {
        let Some((time, _)) = self.count_event(time..time) else { return Ok(()) };
        let (order, counter, value_bits) = (self.event_count, counter.0, value.to_bits());
        self.readings.push(ReadingRecord { time, order, counter, value_bits })
    }

    /// Adds a point of an arrow between slices. The points of one arrow have the same `key`.
    pub(super) fn flow_point(
        &mut self,
        thread: ThreadId,
        time: FileTime,
        key: u64,
        phase: FlowPhase,
    ) -> io::Result<()> {
        if !TIMES.contains(&time) {
            return Ok(());
        }
        let (time, phase) = ((time + TIME_BIAS) as Nanos, phase as u32);
        self.flow_points.push(FlowPoint { time, phase, thread, key })
    }
}
