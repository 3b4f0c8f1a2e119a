//! The first pass: totals for each name, and the records that later steps need in order.

use super::{
    Kind, ThreadAtEnd,
    gpu::Activities,
    ranks::Collectives,
    rows::{RowId, Rows},
    samples::{PlaceId, Samples},
    schedule::Offsets,
};
use rocsys_trace_schema::{
    Ending, Exit, GpuWork, Nanos, Operation, Recording, RecordingError, Roles, Run, Sample, Sink,
    Slice, SliceId, Thread, ThreadId, Unrecorded,
};
use std::io;

/// Of a thread's unfinished slices, this many are named.
const MAX_UNFINISHED: usize = 64;

/// What is gathered over all the recordings of a run.
pub(super) struct Tally {
    pub rows: Rows,
    pub samples: Samples,
    /// `None` where only totals are wanted.
    pub activities: Option<Activities>,
    pub collectives: Option<Collectives>,
    pub unfinished: Vec<ThreadAtEnd>,
}

impl Tally {
    pub(super) fn add(
        &mut self,
        recording: &Recording,
        rank: u32,
        offsets: Offsets,
        progress: &mut dyn FnMut(u64),
    ) -> Result<(), RecordingError> {
        let run = recording.run();
        self.rows.start_replay();
        self.samples.forget_frames();
        if let Some(activities) = &mut self.activities {
            activities.start_recording(offsets);
        }
        let threads = run.threads.iter().map(|_| Timeline::default()).collect();
        let mut pass = Pass { tally: self, run, rank, threads };
        recording.replay_with_progress(&mut pass, progress)?;
        pass.note_unfinished();
        if let Some(activities) = &mut self.activities {
            activities.finish_recording(run);
        }
        Ok(())
    }
}

struct Open {
    row: RowId,
    /// Whether no slice around it has its name; only then does it add to the total.
    outermost: bool,
    children: Nanos,
}

#[derive(Default)]
struct Timeline {
    open: Vec<Open>,
    last_event: Nanos,
    last_sample: Option<(Nanos, PlaceId)>,
    unfinished: Vec<(SliceId, String)>,
    unfinished_end: Option<Nanos>,
}

impl Timeline {
    #[cold]
    fn add_unfinished(&mut self, slice: &Slice, end: Nanos) {
        self.unfinished_end = Some(end);
        if self.unfinished.len() < MAX_UNFINISHED {
            self.unfinished.push((slice.id, slice.name.to_string()));
        }
    }
}

/// Whether a thread was still there when a signal or a cut ended the run, or is there now.
fn died_with_the_run(thread: &Thread, run: &Run) -> bool {
    let process = run.process(thread.process);
    let later_images = &run.processes[thread.process.index() + 1..];
    (run.trust.cut_short || run.trust.in_progress || matches!(run.exit, Some(Exit::Signal(_))))
        && thread.end.is_none_or(|end| end >= process.end.unwrap_or(run.end))
        && (process.end.is_none() || process.pid == run.processes[0].pid)
        && later_images.iter().all(|later| later.pid != process.pid)
}

struct Pass<'a> {
    tally: &'a mut Tally,
    run: &'a Run,
    rank: u32,
    threads: Vec<Timeline>,
}

impl Pass<'_> {
    fn note_unfinished(self) {
        let run = self.run;
        let is_last = |it: &&Unrecorded| it.end >= run.process(it.process).end.unwrap_or(run.end);
        let pauses_at_end: Vec<&Unrecorded> = run.unrecorded.iter().filter(is_last).collect();
        for ((mut timeline, thread), id) in self.threads.into_iter().zip(&run.threads).zip(0..) {
            if timeline.unfinished.is_empty() && !died_with_the_run(thread, run) {
                continue;
            }
            let process = run.process(thread.process);
            let end = timeline.unfinished_end.or(process.end).unwrap_or(run.end);
            // Silence says nothing about a thread that was no longer being recorded.
            let last_pauses = pauses_at_end.iter().filter(|it| {
                it.process == thread.process && it.tid.is_none_or(|tid| tid == thread.tid)
            });
            let end = last_pauses.map(|it| it.begin).fold(end, Nanos::min);
            timeline.unfinished.sort_unstable();
            let last_event = timeline.last_event.max(thread.start);
            let sampled = timeline.last_sample.filter(|&(time, _)| time >= last_event);
            self.tally.unfinished.push(ThreadAtEnd {
                rank: run.origin.rank,
                pid: process.pid,
                tid: thread.tid,
                thread: run.thread_name(ThreadId(id)),
                inside: timeline.unfinished.into_iter().map(|(_, name)| name).collect(),
                silent_ns: end.saturating_sub(last_event),
                line: sampled.map(|(_, place)| self.tally.samples.place(place)),
            });
        }
    }
}

impl Sink for Pass<'_> {
    #[inline(always)]
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        let Some(kind) = Kind::of(slice) else { return Ok(()) };
        let timeline = &mut self.threads[slice.thread.index()];
        timeline.last_event = slice.begin;
        if !slice.on_lane {
            let rows = &mut self.tally.rows;
            let row = rows.find(kind, &slice.name);
            let outermost = rows[row].enter(|| timeline.open.iter().rev().any(|it| it.row == row));
            timeline.open.push(Open { row, outermost, children: 0 });
        }
        Ok(())
    }

    #[inline(always)]
    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        let Some(kind) = Kind::of(slice) else { return Ok(()) };
        let (rows, timeline) = (&mut self.tally.rows, &mut self.threads[slice.thread.index()]);
        let duration = end - slice.begin;
        let open = if slice.on_lane {
            if let Some(activities) = &mut self.tally.activities {
                activities.add_lane_end(slice.id, end)?;
            }
            Open { row: rows.find(kind, &slice.name), outermost: true, children: 0 }
        } else {
            let open = timeline.open.pop().expect("a replay ends only what it began");
            rows[open.row].leave();
            if let Some(parent) = timeline.open.last_mut() {
                parent.children += duration;
                if slice.is(Roles::GPU_API) {
                    let total = &mut rows[parent.row].in_gpu_calls;
                    *total = total.saturating_add(duration);
                }
            }
            open
        };
        let row = rows.count(open.row, &slice.name, duration);
        row.own = row.own.saturating_add(duration - open.children);
        if open.outermost {
            row.total = row.total.saturating_add(duration);
        }
        if ending == Ending::Unfinished {
            timeline.add_unfinished(slice, end);
            return Ok(());
        }
        if !slice.on_lane {
            timeline.last_event = end;
        }
        match &mut self.tally.collectives {
            Some(collectives) if slice.is(Roles::COLLECTIVE) => {
                collectives.add(slice, duration, open.row, self.rank, &self.run.origin)
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        let (kind, bytes) = match work.operation {
            Operation::Kernel { .. } => (Kind::Kernel, 0),
            Operation::Copy { bytes, .. } | Operation::Fill { bytes } => (Kind::Copy, bytes),
        };
        let duration = work.end - work.begin;
        let row = self.tally.rows.find(kind, &work.name);
        let row = self.tally.rows.count(row, &work.name, duration);
        row.total = row.total.saturating_add(duration);
        row.bytes = row.bytes.saturating_add(bytes);
        // A copy of unknown size must not lower the bandwidth of the others.
        row.own = row.own.saturating_add(if bytes > 0 { duration } else { 0 });
        self.tally.activities.as_mut().map_or(Ok(()), |it| it.add_work(work, self.run))
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        let Some(place) = self.tally.samples.add(sample, &mut self.tally.rows) else {
            return Ok(());
        };
        let last = &mut self.threads[sample.thread.index()].last_sample;
        *last = Some((sample.time, place)).max(*last);
        self.tally.activities.as_mut().map_or(Ok(()), |it| it.add_sample(sample, place))
    }
}
