//! Joins the increases of CPU counters to the samples that read them.

use rocsys_trace_schema::{Frame, Reading, Run, Sample};
use std::mem;

/// Whether it is an event of the scheduler, and so is counted in the kernel. A thread that sleeps
/// uses no CPU time, so the sample that reads such an event is usually far from its cause.
pub(crate) fn is_scheduler_event(name: &str) -> bool {
    matches!(name, "context-switches" | "cpu-migrations")
}

#[derive(Default)]
pub(super) struct SampleCounts {
    /// The latest readings of threads' counters, all of one time.
    waiting: Vec<Reading>,
    taken: Vec<Reading>,
}

impl SampleCounts {
    pub(super) fn add(&mut self, reading: &Reading, run: &Run) {
        let counter = run.counter(reading.counter);
        if counter.tid.is_some() && !is_scheduler_event(&counter.name) {
            self.waiting.retain(|earlier| earlier.time == reading.time);
            self.waiting.push(*reading);
        }
    }

    /// Where samples of both clocks have one time, only the first gets the increases.
    pub(super) fn take(&mut self, sample: &Sample<'_>, run: &Run) -> &[Reading] {
        let thread = run.thread(sample.thread);
        self.taken = mem::take(&mut self.waiting);
        self.taken.retain(|reading| {
            let counter = run.counter(reading.counter);
            (reading.time, counter.process, counter.tid)
                == (sample.time, thread.process, Some(thread.tid))
        });
        &self.taken
    }
}

/// The frames to which a sample's counts are charged, outermost first. A page fault is handled in
/// the kernel, but it is the function before that which caused it.
pub(crate) fn counted_frames<'a>(sample: &Sample<'a>) -> impl Iterator<Item = &'a Frame> + use<'a> {
    let frames = match sample.frames {
        [callers @ .., (_, last)] if !callers.is_empty() && last.module == Frame::KERNEL => callers,
        frames => frames,
    };
    frames.iter().map(|(_, frame)| &**frame)
}
