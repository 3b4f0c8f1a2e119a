//! The second pass: follows each thread through the launches and idle gaps that the first found.

use super::{
    Activity, Gpu, IdleCause, IdlePart, Kind, Sync,
    gpu::{NONE, Offsets, Schedule},
    rows::{RowId, Rows},
    samples::{PlaceId, Samples},
};
use crate::sorter::Cursor;
use foldhash::HashMap;
use rocsys_trace_schema::{Ending, Nanos, Recording, RecordingError, Sink, Slice, SliceKind};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    hash::{Hash, Hasher},
    io,
};

pub const OUTSIDE: &str = "(outside any range)";
pub const NO_LAUNCH: &str = "(launch not recorded)";

/// What a thread is inside: its innermost range or function, and a call made from there.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Context {
    region: Option<RowId>,
    call: Option<RowId>,
}

// One number hashes several times faster than the four that a derived hash would feed.
impl Hash for Context {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let number = |row: Option<RowId>| row.map_or(0, |row| u64::from(row.0));
        hasher.write_u64(number(self.region) << 32 | number(self.call));
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cause {
    gpu: u32,
    context: Context,
    activity: Activity,
}

impl Cause {
    fn before_launch(gpu: u32, context: Context) -> Self {
        let activity = if context.call.is_some() { Activity::Call } else { Activity::Host };
        Self { gpu, context, activity }
    }
}

#[derive(Default)]
struct Ledger {
    idle: HashMap<Cause, Nanos>,
    samples: HashMap<(Cause, PlaceId), u64>,
    /// The count and length of the gaps that began while their thread was in a call.
    began_in_call: HashMap<(u32, Context), (u64, Nanos)>,
}

/// Fills in the GPU time of `rows` and the causes of the idle time of `gpus`.
pub fn assign(
    recordings: &[Recording],
    schedule: &Schedule,
    (rows, samples): (&mut Rows, &Samples),
    gpus: &mut [Gpu],
    progress: &mut dyn FnMut(u64),
) -> Result<(), RecordingError> {
    let mut pass = Pass {
        rows,
        ledger: Ledger::default(),
        launches: schedule.launches.all().map_err(RecordingError::Output)?,
        lane_ends: schedule.lane_ends.all().map_err(RecordingError::Output)?,
        offsets: Offsets::default(),
        threads: Vec::new(),
    };
    for recording in recordings {
        let run = recording.run();
        if run.totals.gpu_work() > 0 {
            pass.start(schedule, run.threads.len()).map_err(RecordingError::Output)?;
            recording.replay_with_progress(&mut pass, progress)?;
            pass.threads.drain(..).for_each(|mut walk| walk.end_lanes(Nanos::MAX, pass.rows));
        }
        pass.offsets = pass.offsets.after(run);
    }
    pass.ledger.report(rows, samples, &schedule.unexplained, gpus);
    Ok(())
}

struct Open {
    row: RowId,
    outermost: bool,
    launched_before: Nanos,
    context: Context,
    /// The slice of the context's region.
    region_slice: u64,
}

/// One thread's way through time.
struct Walk<'a> {
    now: Nanos,
    open: Vec<Open>,
    /// The ranges and functions on lanes that are open now, by slice.
    lane_regions: BTreeMap<u64, RowId>,
    /// End, slice, row and what was launched before, of each open slice on a lane.
    lane_ends: BinaryHeap<Reverse<(Nanos, u64, RowId, Nanos)>>,
    /// The length of all GPU work that it has launched.
    launched: Nanos,
    moments: Cursor<'a, 5>,
    /// The GPUs that wait for it, and until when.
    awaited: Vec<(u32, Nanos)>,
}

impl Walk<'_> {
    #[inline]
    fn context(&self) -> Context {
        let (context, slice) =
            self.open.last().map_or((Context::default(), 0), |it| (it.context, it.region_slice));
        match self.lane_regions.last_key_value() {
            Some((&lane, &row)) if lane >= slice => Context { region: Some(row), ..context },
            _ => context,
        }
    }

    /// Accounts for the time up to `time`, in which the thread recorded nothing.
    #[inline]
    fn advance(&mut self, time: Nanos, rows: &mut Rows, ledger: &mut Ledger) -> io::Result<()> {
        loop {
            let moment = self.moments.peek().map_or(Nanos::MAX, |moment| moment[1]);
            let lane_end = self.lane_ends.peek().map_or(Nanos::MAX, |it| it.0.0);
            let stop = time.min(moment).min(lane_end).max(self.now);
            if !self.awaited.is_empty() {
                self.charge(stop, ledger);
            }
            self.now = stop;
            if let Some([_, _, gpu, detail, length]) = self.moments.next_if(|it| it[1] <= stop)? {
                self.meet(gpu, detail, length, ledger);
            } else if lane_end <= stop {
                self.end_lanes(stop, rows);
            } else {
                return Ok(());
            }
        }
    }

    fn charge(&mut self, until: Nanos, ledger: &mut Ledger) {
        let (context, now) = (self.context(), self.now);
        self.awaited.retain(|&(gpu, end)| {
            let idle = end.min(until).saturating_sub(now);
            if idle > 0 {
                ledger.charge(Cause::before_launch(gpu, context), idle);
            }
            end > until
        });
    }

    fn meet(&mut self, gpu: u64, detail: u64, length: Nanos, ledger: &mut Ledger) {
        let context = self.context();
        if gpu == NONE {
            for &(gpu, _) in &self.awaited {
                let key = (Cause::before_launch(gpu, context), PlaceId(detail as u32));
                *ledger.samples.entry(key).or_default() += 1;
            }
            return;
        }
        self.awaited.push((gpu as u32, detail));
        if context.call.is_some() {
            let key = (gpu as u32, context);
            match ledger.began_in_call.get_mut(&key) {
                Some(gaps) => *gaps = (gaps.0 + 1, gaps.1 + length),
                None => drop(ledger.began_in_call.insert(key, (1, length))),
            }
        }
    }

    fn end_lanes(&mut self, until: Nanos, rows: &mut Rows) {
        while let Some(&Reverse((end, slice, row, launched_before))) = self.lane_ends.peek()
            && end <= until
        {
            self.lane_ends.pop();
            self.lane_regions.remove(&slice);
            rows[row].gpu = rows[row].gpu.saturating_add(self.launched - launched_before);
        }
    }
}

struct Pass<'a, 'r> {
    rows: &'r mut Rows,
    ledger: Ledger,
    launches: Cursor<'a, 4>,
    lane_ends: Cursor<'a, 2>,
    offsets: Offsets,
    threads: Vec<Walk<'a>>,
}

impl<'a> Pass<'a, '_> {
    fn start(&mut self, schedule: &'a Schedule, thread_count: usize) -> io::Result<()> {
        self.rows.start_replay();
        for thread in 0..thread_count as u64 {
            self.threads.push(Walk {
                now: 0,
                open: Vec::new(),
                lane_regions: BTreeMap::new(),
                lane_ends: BinaryHeap::new(),
                launched: 0,
                moments: schedule.moments.starting_with(self.offsets.thread + thread)?,
                awaited: Vec::new(),
            });
        }
        Ok(())
    }
}

impl Sink for Pass<'_, '_> {
    fn wants_args(&self, _: SliceKind) -> bool {
        false
    }

    fn wants_gpu_work(&self) -> bool {
        false
    }

    #[inline]
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        let Some(kind) = Kind::of(slice.kind) else { return Ok(()) };
        let walk = &mut self.threads[slice.thread.index()];
        walk.advance(slice.begin, self.rows, &mut self.ledger)?;
        let id = self.offsets.slice.wrapping_add(slice.id.0);
        let row = self.rows.find(kind, &slice.name);
        let is_region = matches!(kind, Kind::Range | Kind::Function);
        if slice.on_lane {
            while self.lane_ends.next_if(|lane| lane[0] < id)?.is_some() {}
            let end = self.lane_ends.peek().map_or(slice.begin, |lane| lane[1]);
            walk.lane_ends.push(Reverse((end, id, row, walk.launched)));
            walk.lane_regions.extend(is_region.then_some((id, row)));
        } else {
            let (mut context, mut region_slice) = walk
                .open
                .last()
                .map_or((Context::default(), 0), |it| (it.context, it.region_slice));
            if is_region {
                (context, region_slice) = (Context { region: Some(row), call: None }, id);
            } else if kind.is_call() {
                context.call.get_or_insert(row);
            }
            let outermost =
                self.rows[row].open == 0 || walk.open.iter().rev().all(|it| it.row != row);
            self.rows[row].open += 1;
            walk.open.push(Open {
                row,
                outermost,
                launched_before: walk.launched,
                context,
                region_slice,
            });
        }
        while let Some([_, length, gpu, delay]) = self.launches.next_if(|it| it[0] <= id)? {
            walk.launched = walk.launched.saturating_add(length);
            if delay > 1 {
                let activity = if delay % 2 == 1 { Activity::Queued } else { Activity::Launch };
                let context = Context { call: Some(row), ..walk.context() };
                let cause = Cause { gpu: gpu as u32, context, activity };
                self.ledger.charge(cause, delay / 2);
            }
        }
        Ok(())
    }

    #[inline]
    fn end(&mut self, slice: &Slice, end: Nanos, _: Ending) -> io::Result<()> {
        if slice.on_lane || Kind::of(slice.kind).is_none() {
            return Ok(());
        }
        let walk = &mut self.threads[slice.thread.index()];
        walk.advance(end, self.rows, &mut self.ledger)?;
        let open = walk.open.pop().expect("a replay ends only what it began");
        let row = &mut self.rows[open.row];
        row.open -= 1;
        if open.outermost {
            row.gpu = row.gpu.saturating_add(walk.launched - open.launched_before);
        }
        Ok(())
    }
}

/// Whether a HIP or CUDA call returns only when earlier GPU work is done.
fn waits_for_gpu(call: &str) -> bool {
    let blocking = ["Synchronize", "Memcpy", "Free"].iter().any(|word| call.contains(word));
    blocking && !call.contains("Async") && !call.starts_with("MPI_")
}

impl Ledger {
    #[inline]
    fn charge(&mut self, cause: Cause, idle: Nanos) {
        match self.idle.get_mut(&cause) {
            Some(total) => *total += idle,
            None => drop(self.idle.insert(cause, idle)),
        }
    }

    fn report(self, rows: &Rows, samples: &Samples, unexplained: &[Nanos], gpus: &mut [Gpu]) {
        let text = |row: RowId| rows[row].name.to_string();
        let region = |context: Context| context.region.map_or(OUTSIDE.to_owned(), text);
        let mut most_sampled: HashMap<Cause, (u64, PlaceId)> = HashMap::default();
        for ((cause, place), count) in self.samples {
            let best = most_sampled.entry(cause).or_insert((count, place));
            *best = (count, place).max(*best);
        }
        let mut parts: BTreeMap<(u32, String), Vec<IdlePart>> = BTreeMap::new();
        for (cause, ns) in self.idle {
            let line = most_sampled.get(&cause).map(|&(_, place)| samples.place(place));
            let (activity, call) = (cause.activity, cause.context.call.map(text));
            let part = IdlePart { activity, call, line, ns };
            parts.entry((cause.gpu, region(cause.context))).or_default().push(part);
        }
        for (gpu, &ns) in unexplained.iter().enumerate().filter(|&(_, &ns)| ns > 0) {
            let part = IdlePart { activity: Activity::Unknown, call: None, line: None, ns };
            parts.entry((gpu as u32, NO_LAUNCH.to_owned())).or_default().push(part);
        }
        for ((gpu, name), mut parts) in parts {
            parts.sort_by_cached_key(|part| (Reverse(part.ns), part.activity, part.call.clone()));
            let ns = parts.iter().map(|part| part.ns).sum();
            gpus[gpu as usize].idle_by.push(IdleCause { name, ns, parts });
        }
        for ((gpu, context), (count, ns)) in self.began_in_call {
            if let Some(call) = context.call.map(text).filter(|call| waits_for_gpu(call)) {
                gpus[gpu as usize].syncs.push(Sync { name: region(context), call, count, ns });
            }
        }
        for gpu in gpus {
            gpu.idle_by.sort_by_key(|cause| Reverse(cause.ns));
            gpu.syncs.sort_by_cached_key(|it| (Reverse(it.ns), it.name.clone(), it.call.clone()));
        }
    }
}
