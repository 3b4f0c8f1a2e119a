//! Folded stacks, the input of flame-graph tools: `outer;inner nanoseconds` on each line.

use super::{Kind, samples::function_name};
use crate::text::printable;
use foldhash::HashMap;
use rocsys_trace_schema::{
    Ending, Nanos, Recording, RecordingError, Run, Sample, SampleClock, Sink, Slice, ThreadId,
};
use std::io::{self, Write};

/// Past this the stacks so far are written out. Tools add up the lines of a stack that repeats.
const MAX_HELD_BYTES: usize = if cfg!(test) { 4 << 10 } else { 32 << 20 };
/// What lies deeper counts towards the frame at this depth.
const MAX_DEPTH: usize = 512;

/// What the stacks are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stacks {
    /// Ranges, functions, loops and calls, with their self time.
    Slices,
    Samples(SampleClock),
}

/// Writes the stacks of all recordings, and gives the number of lines.
pub fn write_folded(
    recordings: &[Recording],
    stacks: Stacks,
    out: &mut dyn Write,
) -> Result<usize, RecordingError> {
    let mut lines = Lines { out, weights: HashMap::default(), held_bytes: 0, written: 0 };
    for recording in recordings {
        let run = recording.run();
        let threads = (0..run.threads.len() as u32).map(|id| Timeline::new(run, ThreadId(id)));
        recording.replay(&mut Folder { lines: &mut lines, stacks, threads: threads.collect() })?;
    }
    lines.flush().map_err(RecordingError::Output)?;
    Ok(lines.written)
}

struct Lines<'a> {
    out: &'a mut dyn Write,
    weights: HashMap<Box<str>, Nanos>,
    held_bytes: usize,
    written: usize,
}

impl Lines<'_> {
    fn add(&mut self, stack: &str, weight: Nanos) -> io::Result<()> {
        if let Some(total) = self.weights.get_mut(stack) {
            *total = total.saturating_add(weight);
        } else if weight > 0 {
            self.weights.insert(stack.into(), weight);
            self.held_bytes += stack.len() + 64;
        }
        if self.held_bytes > MAX_HELD_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut lines: Vec<_> = self.weights.drain().collect();
        lines.sort_unstable();
        self.held_bytes = 0;
        self.written += lines.len();
        lines.iter().try_for_each(|(stack, weight)| writeln!(self.out, "{stack} {weight}"))
    }
}

fn push_frame(stack: &mut String, name: &str) {
    if !stack.is_empty() {
        stack.push(';');
    }
    let name = if name.is_empty() { "(unnamed)".into() } else { printable(name) };
    if name.contains(';') { stack.push_str(&name.replace(';', ":")) } else { stack.push_str(&name) }
}

struct Timeline {
    /// The program's name, then the open slices.
    stack: String,
    root_len: usize,
    /// The length of `stack` before each open slice, and the time in its children.
    open: Vec<(usize, Nanos)>,
}

impl Timeline {
    fn new(run: &Run, thread: ThreadId) -> Self {
        let mut stack = String::new();
        push_frame(&mut stack, &run.process(run.thread(thread).process).name);
        Self { root_len: stack.len(), stack, open: Vec::new() }
    }
}

struct Folder<'a, 'o> {
    lines: &'a mut Lines<'o>,
    stacks: Stacks,
    threads: Vec<Timeline>,
}

impl Folder<'_, '_> {
    fn takes(&self, slice: &Slice) -> bool {
        self.stacks == Stacks::Slices && Kind::of(slice).is_some_and(|it| it != Kind::Mark)
    }

    fn add_from_root<'n>(
        &mut self,
        thread: ThreadId,
        frames: impl Iterator<Item = &'n str>,
        weight: Nanos,
    ) -> io::Result<()> {
        let timeline = &self.threads[thread.index()];
        let mut stack = timeline.stack[..timeline.root_len].to_owned();
        frames.take(MAX_DEPTH).for_each(|name| push_frame(&mut stack, name));
        self.lines.add(&stack, weight)
    }
}

impl Sink for Folder<'_, '_> {
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        if self.takes(slice) && !slice.on_lane {
            let timeline = &mut self.threads[slice.thread.index()];
            timeline.open.push((timeline.stack.len(), 0));
            if timeline.open.len() <= MAX_DEPTH {
                push_frame(&mut timeline.stack, &slice.name);
            }
        }
        Ok(())
    }

    fn end(&mut self, slice: &Slice, end: Nanos, _: Ending) -> io::Result<()> {
        let duration = end - slice.begin;
        if !self.takes(slice) {
            return Ok(());
        }
        if slice.on_lane {
            let frames = ["(overlapping)", &slice.name];
            return self.add_from_root(slice.thread, frames.into_iter(), duration);
        }
        let timeline = &mut self.threads[slice.thread.index()];
        let (outer_len, children) = timeline.open.pop().expect("a replay ends only what it began");
        self.lines.add(&timeline.stack, duration - children)?;
        timeline.stack.truncate(outer_len);
        if let Some((_, siblings)) = timeline.open.last_mut() {
            *siblings += duration;
        }
        Ok(())
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        if self.stacks != Stacks::Samples(sample.clock) {
            return Ok(());
        }
        let frames = sample.frames.iter().map(|(_, frame)| function_name(frame));
        self.add_from_root(sample.thread, frames, sample.weight)
    }
}
