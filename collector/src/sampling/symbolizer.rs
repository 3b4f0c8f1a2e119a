//! Turns unwound stacks into positions in a table of frames, each described once.

use super::{
    Moment,
    module::Module,
    symbols::Symbols,
    tracker::Unwound,
    unwind::{Outcome, Place},
};
use crossbeam_channel::{Receiver, Sender};
use foldhash::HashMap;
use rocsys_runtime::config::FILE_PREFIX;
use rocsys_trace_schema::Frame;
use std::{mem, ops::Range, sync::Arc};

/// Past this, the table of frames starts again, so that memory stays bounded.
const MAX_FRAMES: u32 = 1 << 17;

/// Frames that stand for no code of the program's. They open every table, in this order.
const LABELS: [&str; 3] = ["[truncated]", "[unknown]", "[kernel]"];
const TRUNCATED: u32 = 0;
const UNKNOWN: u32 = 1;
const KERNEL: u32 = 2;

/// Stacks as positions in a table of frames, with what the table has gained for them.
#[derive(Default)]
pub(super) struct Symbolized {
    pub starts_new_table: bool,
    pub new_frames: Vec<Frame>,
    pub stacks: Vec<(Moment, Vec<u32>)>,
}

#[derive(Default)]
struct Symbolizer {
    inlines: bool,
    /// By the module's identity; the `Arc` keeps that from being reused.
    modules: HashMap<usize, (Arc<Module>, Symbols)>,
    known: HashMap<(usize, u64), Range<u32>>,
    frame_count: u32,
    batch: Symbolized,
}

pub(super) fn run(inlines: bool, unwound: &Receiver<Vec<Unwound>>, results: &Sender<Symbolized>) {
    let mut symbolizer = Symbolizer { inlines, ..Symbolizer::default() };
    for stacks in unwound {
        if !(1..MAX_FRAMES).contains(&symbolizer.frame_count) {
            symbolizer.start_table();
        }
        stacks.into_iter().for_each(|stack| symbolizer.add(stack));
        if results.send(mem::take(&mut symbolizer.batch)).is_err() {
            return;
        }
    }
}

impl Symbolizer {
    fn start_table(&mut self) {
        let label =
            |name: &str| Frame { function: name.into(), module: name.into(), ..Frame::default() };
        self.known.clear();
        self.batch.starts_new_table = true;
        self.batch.new_frames = LABELS.map(label).into();
        self.frame_count = LABELS.len() as u32;
    }

    fn add(&mut self, stack: Unwound) {
        let mut frames = Vec::with_capacity(stack.places.len() + 2);
        match (stack.outcome, stack.places.is_empty()) {
            (Outcome::Complete, false) => {}
            (_, false) => frames.push(TRUNCATED),
            // Inside `exec` and `exit` the registers belong to no program.
            (_, true) if stack.in_kernel => {}
            (_, true) => frames.push(UNKNOWN),
        }
        for (depth, place) in stack.places.iter().enumerate().rev() {
            // Time in the runtime is shown, but not a wrapper that merely passes a call on.
            if depth == 0 || !is_runtime(&place.module.path) {
                frames.extend(self.frames_at(place));
            }
        }
        frames.extend(stack.in_kernel.then_some(KERNEL));
        self.batch.stacks.push((stack.moment, frames));
    }

    fn frames_at(&mut self, place: &Place) -> Range<u32> {
        let identity = Arc::as_ptr(&place.module).addr();
        let frames = self.known.entry((identity, place.address)).or_insert_with(|| {
            let load = || (Arc::clone(&place.module), Symbols::load(place.module.file.as_ref()));
            let (_, symbols) = self.modules.entry(identity).or_insert_with(load);
            let mut frames = symbols.describe(place);
            frames.truncate(if self.inlines { usize::MAX } else { 1 });
            let first = self.frame_count;
            self.frame_count += frames.len() as u32;
            self.batch.new_frames.append(&mut frames);
            first..self.frame_count
        });
        frames.clone()
    }
}

fn is_runtime(module_path: &str) -> bool {
    module_path.rsplit('/').next().is_some_and(|name| name.starts_with(FILE_PREFIX))
}
