//! Folded stacks, the input of flame-graph tools: `outer;inner nanoseconds` on each line.

use crate::{
    text::printable,
    walk::{Beginning, Observer, SampleNames, Span, WalkOptions, function_name, walk},
};
use foldhash::HashMap;
use rocsys_trace_schema::{
    Nanos, Recording, RecordingError, Roles, Run, Sample, SampleClock, Slice, ThreadId,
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
        let threads = (0..run.threads.len() as u32).map(|id| ThreadStack::new(run, ThreadId(id)));
        let folder = Folder { lines: &mut lines, stacks, threads: threads.collect() };
        walk(recording, WalkOptions::default(), folder, &mut |_| {})?;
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

struct ThreadStack {
    /// The program's name, then the open slices.
    stack: String,
    root_len: usize,
}

impl ThreadStack {
    fn new(run: &Run, thread: ThreadId) -> Self {
        let mut stack = String::new();
        push_frame(&mut stack, &run.process(run.thread(thread).process).name);
        Self { root_len: stack.len(), stack }
    }
}

struct Folder<'a, 'o> {
    lines: &'a mut Lines<'o>,
    stacks: Stacks,
    threads: Vec<ThreadStack>,
}

impl Folder<'_, '_> {
    fn add_from_root<'n>(
        &mut self,
        thread: ThreadId,
        frames: impl Iterator<Item = &'n str>,
        weight: Nanos,
    ) -> io::Result<()> {
        let thread = &self.threads[thread.index()];
        let mut stack = thread.stack[..thread.root_len].to_owned();
        frames.take(MAX_DEPTH).for_each(|name| push_frame(&mut stack, name));
        self.lines.add(&stack, weight)
    }
}

impl Observer for Folder<'_, '_> {
    /// The length of the thread's stack before the span.
    type SpanState = usize;

    fn skips(&self, slice: &Slice) -> bool {
        self.stacks != Stacks::Slices
            || slice.roles.is_added_by_tracer()
            || slice.is(Roles::INSTANT)
    }

    fn begin(&mut self, span: &Beginning<'_>, _: Option<&usize>) -> usize {
        let stack = &mut self.threads[span.slice.thread.index()].stack;
        let outer_len = stack.len();
        if !span.slice.on_lane && span.depth < MAX_DEPTH {
            push_frame(stack, &span.slice.name);
        }
        outer_len
    }

    fn end(&mut self, span: &Span<'_>, outer_len: usize) -> io::Result<()> {
        let slice = span.slice;
        if slice.on_lane {
            let frames = ["(overlapping)", &slice.name];
            return self.add_from_root(slice.thread, frames.into_iter(), span.self_ns);
        }
        let stack = &mut self.threads[slice.thread.index()].stack;
        self.lines.add(stack, span.self_ns)?;
        stack.truncate(outer_len);
        Ok(())
    }

    fn sample(&mut self, sample: &Sample<'_>, _: &SampleNames<'_>) -> io::Result<()> {
        if self.stacks != Stacks::Samples(sample.clock) {
            return Ok(());
        }
        let frames = sample.frames.iter().map(|(_, frame)| function_name(frame));
        self.add_from_root(sample.thread, frames, sample.weight)
    }
}
