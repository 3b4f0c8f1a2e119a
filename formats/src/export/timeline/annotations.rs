//! The details that are shown when a slice is selected.

use super::TimelineOptions;
use foldhash::HashMap;
use rocsys_trace_schema::{
    Arg, ArrowEnd, Ending, GpuWork, Incident, Name, NameCache, Nanos, Operation, Roles, Run, Slice,
    Value,
};

/// The annotations `begin_ns` and `end_ns` repeat a slice's times and make it several times larger,
/// so markers are annotated only in runs that have at most this many.
const MAX_ANNOTATED_MARKERS: u64 = 10_000;
const MAX_KERNEL_IDS: usize = 1 << 16;

/// The name of the instant that carries the statement of trust.
pub(crate) const TRUST_SLICE: &str = "rocsys: statement of trust";

/// Perfetto points a flow at the slice that began later. So where a receive began before its send,
/// the arrow leads to a mark with this category and name at the end of the receive.
pub(crate) const ARRIVAL_MARK: (&str, &str) = ("message", "message arrives");

macro_rules! fixed_keys {
    ($($key:ident)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy)]
        enum Fixed { $($key,)* }

        pub(crate) const FIXED_KEYS: &[&str] = &[$(stringify!($key),)*];
    };
}

fixed_keys! {
    begin_ns end_ns corr_id stream_id queue dispatch_id kernel_id group_segment_size workgroup_size
    grid_size src_agent dst_agent src_address dst_address bytes device
    private_segment_size sgpr_count arch_vgpr_count accum_vgpr_count graph
}

pub(crate) enum Key<'a> {
    /// A position in [`FIXED_KEYS`].
    Fixed(usize),
    Argument(&'a Name),
    Rare(&'a str),
}

impl Key<'_> {
    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Fixed(index) => FIXED_KEYS[*index],
            Self::Argument(name) => name,
            Self::Rare(name) => name,
        }
    }
}

pub(crate) type Annotation<'a> = (Key<'a>, Value<&'a str>);

fn fixed<'a>(key: Fixed, value: Value<&'a str>) -> Annotation<'a> {
    (Key::Fixed(key as usize), value)
}

fn number<'a>(key: Fixed, value: impl Into<u64>) -> Annotation<'a> {
    fixed(key, Value::Unsigned(value.into()))
}

fn argument(arg: &Arg) -> Annotation<'_> {
    (Key::Argument(&arg.name), arg.value.borrowed())
}

/// Marks the slice that these arrows reach, if any of them may come from the wrong one.
pub(crate) fn unsure_arrows<'a>(heads: &[ArrowEnd]) -> Option<Annotation<'a>> {
    let count = heads.iter().filter(|head| head.is_unsure).count() as u64;
    (count > 0).then_some((Key::Rare("unsure_matches"), Value::Unsigned(count)))
}

pub(crate) struct Annotator<'run> {
    run: &'run Run,
    is_on: bool,
    annotates_markers: bool,
    dispatches: u64,
    kernel_count: u64,
    kernel_ids: HashMap<String, u64>,
    recent_kernel_ids: NameCache<u64>,
}

impl<'run> Annotator<'run> {
    pub(crate) fn new(run: &'run Run, options: TimelineOptions) -> Self {
        let is_on = options.annotations;
        Self {
            run,
            is_on,
            annotates_markers: is_on && run.totals.markers <= MAX_ANNOTATED_MARKERS,
            dispatches: 0,
            kernel_count: 0,
            kernel_ids: HashMap::default(),
            recent_kernel_ids: NameCache::default(),
        }
    }

    /// Whether a slice with a normal end has annotations.
    #[inline]
    pub(crate) fn annotates(&self, slice: &Slice) -> bool {
        if slice.is(Roles::MARKER) && !slice.is(Roles::API_CALL) {
            return self.annotates_markers;
        }
        let has_fields = || !(slice.args.is_empty() && slice.event_type.end_fields.is_empty());
        self.is_on && (slice.is(Roles::API_CALL) || has_fields())
    }

    pub(crate) fn at_begin<'a>(&self, slice: &'a Slice) -> Vec<Annotation<'a>> {
        if !self.annotates(slice) {
            return Vec::new();
        }
        let correlation =
            (slice.correlation != 0).then(|| number(Fixed::corr_id, slice.correlation));
        let args = slice.args.iter().map(argument);
        [number(Fixed::begin_ns, slice.begin)].into_iter().chain(correlation).chain(args).collect()
    }

    pub(crate) fn at_end<'a>(
        &self,
        slice: &'a Slice,
        end: Nanos,
        ending: Ending,
    ) -> Vec<Annotation<'a>> {
        let time = self.annotates(slice).then(|| number(Fixed::end_ns, end));
        let remark = ending.remark().filter(|_| !slice.is(Roles::NOTICE));
        let results = slice.results().iter().filter(|_| self.annotates(slice)).map(argument);
        time.into_iter()
            .chain(results)
            .chain(remark.map(|it| (Key::Rare(it), Value::Unsigned(1))))
            .collect()
    }

    pub(crate) fn of_work(&mut self, work: &GpuWork) -> Vec<Annotation<'static>> {
        if !self.is_on {
            return Vec::new();
        }
        let mut all = Vec::with_capacity(12);
        all.extend([
            number(Fixed::begin_ns, work.begin),
            number(Fixed::end_ns, work.end),
            number(Fixed::corr_id, work.correlation),
            number(Fixed::stream_id, work.stream),
            number(Fixed::device, work.device),
            number(Fixed::queue, work.queue),
        ]);
        match &work.operation {
            Operation::Kernel { symbol, shape } => {
                self.dispatches += 1;
                all.push(number(Fixed::dispatch_id, self.dispatches));
                all.push(number(Fixed::kernel_id, self.kernel_id(symbol)));
                all.extend(shape.iter().flat_map(|shape| {
                    [
                        number(Fixed::group_segment_size, shape.shared_bytes),
                        fixed(Fixed::workgroup_size, Value::Extent(shape.workgroup)),
                        fixed(Fixed::grid_size, Value::Extent(shape.grid)),
                    ]
                }));
                all.extend(shape.and_then(|shape| shape.resources).into_iter().flat_map(|used| {
                    [
                        number(Fixed::private_segment_size, used.scratch_bytes),
                        number(Fixed::sgpr_count, used.scalar_registers),
                        number(Fixed::arch_vgpr_count, used.vector_registers),
                        number(Fixed::accum_vgpr_count, used.accumulator_registers),
                    ]
                }));
            }
            &Operation::Copy { bytes, source, destination, .. } => {
                let (process, (from, to)) = (self.run.process(work.process), work.ends());
                all.extend([
                    number(Fixed::bytes, bytes),
                    number(Fixed::src_agent, process.node(from)),
                    number(Fixed::dst_agent, process.node(to)),
                    fixed(Fixed::src_address, Value::Pointer(source)),
                    fixed(Fixed::dst_address, Value::Pointer(destination)),
                ]);
            }
            &Operation::Fill { bytes } => all.push(number(Fixed::bytes, bytes)),
            Operation::Graph => {}
        }
        all.extend((work.graph != 0).then(|| number(Fixed::graph, work.graph)));
        all
    }

    fn kernel_id(&mut self, symbol: &Name) -> u64 {
        self.recent_kernel_ids.get(symbol).unwrap_or_else(|| {
            if self.kernel_ids.len() >= MAX_KERNEL_IDS {
                self.kernel_ids.clear();
            }
            let id = *self.kernel_ids.entry(symbol.to_string()).or_insert_with(|| {
                self.kernel_count += 1;
                self.kernel_count
            });
            self.recent_kernel_ids.insert(symbol, id);
            id
        })
    }
}

/// The statement of trust, as names and values. `remarks` holds those of the run, joined.
pub(crate) fn trust_annotations<'a>(run: &Run, remarks: &'a str) -> Vec<Annotation<'a>> {
    let trust = &run.trust;
    let share = |thread: &rocsys_trace_schema::Thread| {
        let life = thread.end.unwrap_or(run.end).saturating_sub(thread.start);
        (thread.overhead.saturating_mul(100) / life.max(1)).min(100)
    };
    let numbers = [
        ("events_recorded", trust.events_recorded),
        ("events_dropped", trust.count(Incident::EventsDropped)),
        ("ranges_unfinished", trust.count(Incident::RangesUnfinished)),
        ("gpu_records_missing", trust.count(Incident::GpuRecordsMissing)),
        ("processes_still_running", trust.still_running.len() as u64),
        ("processes_untraced", trust.untraced.len() as u64),
        ("sites_throttled", trust.throttled.len() as u64),
        ("cut_short", trust.cut_short.into()),
        ("largest_overhead_percent", run.threads.iter().map(share).max().unwrap_or(0)),
    ];
    let numbers = numbers.into_iter().map(|(key, value)| (Key::Rare(key), Value::Unsigned(value)));
    numbers
        .chain((!remarks.is_empty()).then_some((Key::Rare("remarks"), Value::Text(remarks))))
        .collect()
}
