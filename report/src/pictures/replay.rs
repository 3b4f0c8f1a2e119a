//! Replays one recording into all pictures.

use super::{
    CloseUp, Label, RankPictures, TimeUse, Window, breakdown::BreakdownBuilder, hash_of,
    rank_times::RankTimesBuilder, stacks::StacksBuilder, timeline::TimelineBuilder,
};
use crate::gpu_timeline::Purposes;
use rocsys_trace_schema::{
    Ending, GpuWork, Name, NameCache, Nanos, Recording, RecordingError, Roles, Run, Sample, Sink,
    Slice, ThreadId, Wait, sorter::Store,
};
use std::io;

/// `windows` are those of this recording.
pub(super) fn replay<'a>(
    recording: &'a Recording,
    windows: &[Window],
    ranks: RankTimesBuilder<'a>,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<(RankPictures, Vec<CloseUp>), RecordingError> {
    let (run, store) = (recording.run(), Store::default());
    let builders =
        |&window| (TimelineBuilder::new(run, window), BreakdownBuilder::new(run, window, &store));
    let mut sink = PictureSink {
        run,
        name_hashes: NameCache::default(),
        purposes: Purposes::default(),
        threads: run.threads.iter().map(|_| ThreadState::default()).collect(),
        windows: windows.iter().map(builders).collect(),
        stacks: StacksBuilder::new(recording, &store, progress)?,
        ranks,
    };
    recording.replay_with_progress(&mut sink, &mut |read| progress(read))?;
    let close_ups = sink.windows.into_iter().map(|(timeline, breakdown)| {
        let (window, breakdown) = (timeline.window, breakdown.finish()?);
        Ok(CloseUp { window, timeline: timeline.finish(), breakdown })
    });
    let close_ups = close_ups.collect::<io::Result<_>>().map_err(RecordingError::Output)?;
    Ok((RankPictures { stacks: sink.stacks.finish(), times: sink.ranks.times }, close_ups))
}

#[derive(Default)]
struct ThreadState {
    /// Its open slices that nest.
    open: Vec<Label>,
    /// Its time up to here has been given to the slices that were innermost.
    reached: Nanos,
}

struct PictureSink<'a> {
    run: &'a Run,
    name_hashes: NameCache<u64>,
    purposes: Purposes,
    threads: Vec<ThreadState>,
    windows: Vec<(TimelineBuilder<'a>, BreakdownBuilder<'a>)>,
    stacks: StacksBuilder<'a>,
    ranks: RankTimesBuilder<'a>,
}

impl PictureSink<'_> {
    fn label(&mut self, name: &Name, time_use: TimeUse) -> Label {
        let name_hash = self.name_hashes.get(name).unwrap_or_else(|| {
            let hash = hash_of(name);
            self.name_hashes.insert(name, hash);
            hash
        });
        Label { name: name.clone(), name_hash, time_use }
    }

    fn advance(&mut self, thread: ThreadId, until: Nanos) {
        let ThreadState { open, reached } = &mut self.threads[thread.index()];
        if let Some(innermost) = open.last().filter(|_| until > *reached) {
            self.ranks.add_own_time(thread, innermost, until - *reached);
            for (timeline, breakdown) in &mut self.windows {
                if timeline.window.is_dormant(self.run, thread, innermost.time_use, *reached..until)
                {
                    timeline.leave_out(thread);
                    continue;
                }
                timeline.add_own_time(thread, innermost, *reached..until);
                breakdown.add_own_time(thread, innermost, *reached..until);
            }
        }
        *reached = until;
    }
}

fn is_skipped(slice: &Slice) -> bool {
    slice.roles.is_added_by_tracer() || slice.is(Roles::INSTANT)
}

impl Sink for PictureSink<'_> {
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        if is_skipped(slice) {
            return Ok(());
        }
        let label = self.label(&slice.name, TimeUse::of_slice(slice.roles));
        self.stacks.begin(slice, &label)?;
        if !slice.on_lane {
            self.advance(slice.thread, slice.begin);
            self.windows.iter_mut().for_each(|(timeline, _)| timeline.begin(slice.thread, &label));
            self.threads[slice.thread.index()].open.push(label);
        }
        Ok(())
    }

    fn end(&mut self, slice: &Slice, end: Nanos, _: Ending) -> io::Result<()> {
        if is_skipped(slice) {
            return Ok(());
        }
        let label = self.label(&slice.name, TimeUse::of_slice(slice.roles));
        if !slice.on_lane {
            self.advance(slice.thread, end);
            self.threads[slice.thread.index()].open.pop();
        }
        self.stacks.end(slice, &label, end);
        for (timeline, breakdown) in &mut self.windows {
            timeline.end(slice, &label, end);
            breakdown.end(slice, end);
        }
        Ok(())
    }

    /// Missing time is no slice's own.
    fn gap(&mut self, thread: ThreadId, length: Nanos) {
        let reached = &mut self.threads[thread.index()].reached;
        *reached = reached.saturating_add(length);
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        let time_use = TimeUse::of_work(self.purposes.of(work));
        let label = self.label(&work.name, time_use);
        self.ranks.add_work(work, &label);
        self.windows.iter_mut().try_for_each(|(timeline, breakdown)| {
            timeline.add_work(work, &label);
            breakdown.add_work(work, &label)
        })
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        self.stacks.sample(sample);
        self.windows.iter_mut().for_each(|(_, breakdown)| breakdown.add_sample(sample));
        Ok(())
    }

    fn wait(&mut self, wait: &Wait<'_>) -> io::Result<()> {
        self.stacks.wait(wait);
        self.windows.iter_mut().for_each(|(_, breakdown)| breakdown.add_wait(wait));
        Ok(())
    }
}
