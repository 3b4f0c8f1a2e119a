//! The second pass: follows each thread through the launches and idle gaps that the first found.

use super::{
    Activity, Gpu, Kind, ThreadWork,
    ledger::{Cause, Context, Ledger},
    rows::{RowId, Rows},
    samples::Samples,
    schedule::{Account, Launched, Moment, Offsets, Schedule},
};
use crate::sorter::Cursor;
use rocsys_trace_schema::{Ending, Nanos, Recording, RecordingError, Run, Sink, Slice, ThreadId};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    io,
};

/// Fills in the GPU time of `rows` and the causes of the idle time of `gpus`. Gives the GPU time
/// that no range or function has, by the thread that launched it.
pub(super) fn assign(
    recordings: &[Recording],
    schedule: &Schedule,
    (rows, samples): (&mut Rows, &Samples),
    gpus: &mut [Gpu],
    progress: &mut dyn FnMut(u64),
) -> Result<Vec<ThreadWork>, RecordingError> {
    let mut pass = Pass::new(rows, schedule, gpus).map_err(RecordingError::Output)?;
    for recording in recordings {
        let run = recording.run();
        if run.totals.gpu_work() > 0 {
            pass.start(run).map_err(RecordingError::Output)?;
            recording.replay_with_progress(&mut pass, progress)?;
            pass.finish(run);
        }
        pass.offsets = pass.offsets.after(run);
    }
    let Pass { ledger, outside_ranges, .. } = pass;
    ledger.report(rows, samples, gpus);
    let threads = outside_ranges.into_iter().map(|(thread, gpu_ns)| ThreadWork { thread, gpu_ns });
    let mut threads: Vec<_> = threads.collect();
    threads.sort_by_key(|thread| Reverse(thread.gpu_ns));
    Ok(threads)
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
#[derive(Default)]
struct Walk<'a> {
    now: Nanos,
    /// The time of its next moment or end on a lane, or an earlier one.
    next_stop: Nanos,
    open: Vec<Open>,
    /// The ranges and functions on lanes that are open now, by slice.
    lane_regions: BTreeMap<u64, RowId>,
    /// End, slice, row and what was launched before, of each open slice on a lane.
    lane_ends: BinaryHeap<Reverse<(Nanos, u64, RowId, Nanos)>>,
    /// The length of all GPU work that it has launched, and of that outside any range.
    launched: Nanos,
    launched_outside: Nanos,
    thread: u64,
    /// From when its time in the current call has not been counted as waiting.
    waiting_since: Nanos,
    /// From its first moment on, if it has any. Those of later threads follow.
    moments: Option<Cursor<'a, 5>>,
    /// The GPUs that wait for it, and until when.
    awaited: Vec<(Account, Nanos)>,
}

impl Walk<'_> {
    /// The context among the slices that nest, and the slice of its region.
    #[inline]
    fn nested_context(&self) -> (Context, u64) {
        self.open.last().map_or((Context::default(), 0), |it| (it.context, it.region_slice))
    }

    #[inline]
    fn context(&self) -> Context {
        let (context, slice) = self.nested_context();
        match self.lane_regions.last_key_value() {
            Some((&lane, &row)) if lane >= slice => Context { region: Some(row), ..context },
            _ => context,
        }
    }

    /// Accounts for the time up to `time`, in which the thread recorded nothing.
    #[inline(always)]
    fn advance(&mut self, time: Nanos, rows: &mut Rows, ledger: &mut Ledger) -> io::Result<()> {
        if self.next_stop <= time {
            self.make_stops(time, rows, ledger)?;
        }
        self.move_to(time, ledger);
        Ok(())
    }

    fn make_stops(&mut self, until: Nanos, rows: &mut Rows, ledger: &mut Ledger) -> io::Result<()> {
        loop {
            let moment = self.moments.as_ref().and_then(Cursor::peek);
            let moment = moment.filter(|it| it[0] == self.thread).map_or(Nanos::MAX, |it| it[1]);
            let lane_end = self.lane_ends.peek().map_or(Nanos::MAX, |it| it.0.0);
            self.next_stop = moment.min(lane_end);
            if self.next_stop > until {
                return Ok(());
            }
            self.move_to(self.next_stop, ledger);
            if lane_end < moment {
                self.end_lanes(lane_end, rows);
            } else if let Some(moments) = &mut self.moments
                && let Some(moment) = moments.next_if(|_| true)?
            {
                self.meet(Moment::unpack(moment), ledger);
            }
        }
    }

    #[inline(always)]
    fn move_to(&mut self, time: Nanos, ledger: &mut Ledger) {
        let time = time.max(self.now);
        if !self.awaited.is_empty() {
            self.charge(time, ledger);
        }
        self.now = time;
    }

    fn charge(&mut self, until: Nanos, ledger: &mut Ledger) {
        let (context, now) = (self.context(), self.now);
        self.awaited.retain(|&(account, end)| {
            let idle = end.min(until).saturating_sub(now);
            if idle > 0 {
                ledger.charge(Cause::before_launch(account, context), idle);
            }
            end > until
        });
    }

    fn meet(&mut self, moment: Moment, ledger: &mut Ledger) {
        let context = self.context();
        match moment {
            Moment::Sample(place) => {
                for &(account, _) in &self.awaited {
                    ledger.add_sample(Cause::before_launch(account, context), place);
                }
            }
            Moment::Gap { account, launch, length } => {
                let account = ledger.settle(account);
                self.awaited.push((account, launch));
                if context.call.is_some() {
                    let waited = self.now.saturating_sub(self.waiting_since);
                    ledger.add_gap_in_call(Cause::before_launch(account, context), waited, length);
                    self.waiting_since = self.now;
                }
            }
        }
    }

    #[inline]
    fn enter(&mut self, slice: u64, row: RowId, kind: Kind, rows: &mut Rows) {
        let (mut context, mut region_slice) = self.nested_context();
        if kind.is_region() {
            (context, region_slice) = (Context { region: Some(row), call: None }, slice);
        } else if kind.is_call() && context.call.is_none() {
            (context.call, self.waiting_since) = (Some(row), self.now);
        }
        let outermost = rows[row].enter(|| self.open.iter().rev().any(|it| it.row == row));
        let launched_before = self.launched;
        self.open.push(Open { row, outermost, launched_before, context, region_slice });
    }

    fn enter_lane(&mut self, slice: u64, row: RowId, kind: Kind, end: Nanos) {
        self.lane_ends.push(Reverse((end, slice, row, self.launched)));
        self.lane_regions.extend(kind.is_region().then_some((slice, row)));
        self.next_stop = self.next_stop.min(end);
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

    /// Books a piece of work on `call`, which has just begun.
    #[inline]
    fn launch(&mut self, work: Launched, call: RowId, ledger: &mut Ledger) {
        let context = Context { call: Some(call), ..self.context() };
        self.launched = self.launched.saturating_add(work.length);
        if context.region.is_none() {
            self.launched_outside = self.launched_outside.saturating_add(work.length);
        }
        if work.delay > 0 {
            let activity = if work.was_queued { Activity::Queued } else { Activity::Launch };
            let account = ledger.settle(work.account);
            ledger.charge(Cause { account, context, activity }, work.delay);
        }
    }
}

struct Pass<'a, 'r> {
    rows: &'r mut Rows,
    ledger: Ledger,
    launches: Cursor<'a, 4>,
    moments: Cursor<'a, 5>,
    lane_ends: Cursor<'a, 2>,
    offsets: Offsets,
    threads: Vec<Walk<'a>>,
    /// GPU time by the name of the thread.
    outside_ranges: BTreeMap<String, Nanos>,
}

impl<'a, 'r> Pass<'a, 'r> {
    fn new(rows: &'r mut Rows, schedule: &'a Schedule, gpus: &[Gpu]) -> io::Result<Self> {
        let mut ledger = Ledger::new(gpus);
        for (&idle, account) in schedule.unexplained.iter().zip(0..) {
            let (account, context) = (ledger.settle(Account(account)), Context::default());
            ledger.charge(Cause { account, context, activity: Activity::Unknown }, idle);
        }
        Ok(Self {
            rows,
            ledger,
            launches: schedule.launches.cursor()?,
            moments: schedule.moments.cursor()?,
            lane_ends: schedule.lane_ends.cursor()?,
            offsets: Offsets::default(),
            threads: Vec::new(),
            outside_ranges: BTreeMap::new(),
        })
    }

    fn start(&mut self, run: &Run) -> io::Result<()> {
        self.rows.start_replay();
        for id in 0..run.threads.len() as u32 {
            let thread = self.offsets.thread(ThreadId(id));
            while self.moments.next_if(|moment| moment[0] < thread)?.is_some() {}
            let has_moments = self.moments.peek().is_some_and(|moment| moment[0] == thread);
            let moments = has_moments.then(|| self.moments.clone());
            self.threads.push(Walk { thread, moments, ..Walk::default() });
        }
        Ok(())
    }

    fn finish(&mut self, run: &Run) {
        for (mut walk, id) in self.threads.drain(..).zip(0..) {
            walk.end_lanes(Nanos::MAX, self.rows);
            if walk.launched_outside > 0 {
                let total = self.outside_ranges.entry(run.thread_name(ThreadId(id))).or_default();
                *total = total.saturating_add(walk.launched_outside);
            }
        }
    }
}

impl Sink for Pass<'_, '_> {
    #[inline(always)]
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        let Some(kind) = Kind::of(slice) else { return Ok(()) };
        let walk = &mut self.threads[slice.thread.index()];
        walk.advance(slice.begin, self.rows, &mut self.ledger)?;
        let (id, row) = (self.offsets.slice(slice.id), self.rows.find(kind, &slice.name));
        if slice.on_lane {
            while self.lane_ends.next_if(|lane| lane[0] < id)?.is_some() {}
            let end = self.lane_ends.peek().map_or(slice.begin, |lane| lane[1]);
            walk.enter_lane(id, row, kind, end);
        } else {
            walk.enter(id, row, kind, self.rows);
        }
        while let Some(work) = self.launches.next_if(|work| work[0] <= id)? {
            let work = Launched::unpack(work);
            if slice.name.contains("Graph") {
                self.ledger.add_graph_work(work.account);
            }
            walk.launch(work, row, &mut self.ledger);
        }
        Ok(())
    }

    #[inline(always)]
    fn end(&mut self, slice: &Slice, end: Nanos, _: Ending) -> io::Result<()> {
        if slice.on_lane || Kind::of(slice).is_none() {
            return Ok(());
        }
        let walk = &mut self.threads[slice.thread.index()];
        walk.advance(end, self.rows, &mut self.ledger)?;
        let open = walk.open.pop().expect("a replay ends only what it began");
        let row = &mut self.rows[open.row];
        row.leave();
        if open.outermost {
            row.gpu = row.gpu.saturating_add(walk.launched - open.launched_before);
        }
        Ok(())
    }
}
