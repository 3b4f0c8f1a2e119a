//! Turns unwound stacks into positions in a table of frames, each described once.

use super::{
    Meaning, Moment,
    module::Module,
    perf_map::is_python_trampoline,
    python_frames::{self, Merged},
    symbols::Symbols,
    tracker::{Batch, Unwound},
    unwind::{Outcome, Place},
    waits,
};
use crossbeam_channel::{Receiver, Sender};
use foldhash::HashMap;
use rocsys_runtime::config::FILE_PREFIX;
use rocsys_trace_schema::Frame;
use std::{mem, ops::Range, sync::Arc};

/// Past this, the table of frames starts again, so that memory stays bounded.
const MAX_FRAMES: usize = 1 << 17;

/// Frames that stand for no code of the program's. They open every table, in this order.
const LABELS: [&str; 3] = ["[truncated]", "[unknown]", Frame::KERNEL];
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
pub(super) struct Symbolizer {
    inlines: bool,
    /// By the module's identity; the `Arc` keeps that from being reused.
    modules: HashMap<usize, (Arc<Module>, Symbols)>,
    /// By the module's identity, the address, and whether the place is a guess.
    known: HashMap<(usize, u64, bool), Range<u32>>,
    /// The frames that came with their names.
    named: HashMap<(Arc<Frame>, bool), u32>,
    pub table: Vec<Frame>,
    batch: Symbolized,
}

pub(super) fn run(inlines: bool, unwound: &Receiver<Batch>, results: &Sender<Symbolized>) {
    let mut symbolizer = Symbolizer { inlines, ..Symbolizer::default() };
    for stacks in unwound {
        let mut known = symbolizer.table.len();
        if !(1..MAX_FRAMES).contains(&known) {
            symbolizer.start_table();
            known = 0;
        }
        stacks.into_iter().for_each(|(moment, stack)| symbolizer.add(moment, stack.as_deref()));
        symbolizer.batch.new_frames = symbolizer.table[known..].to_vec();
        if results.send(mem::take(&mut symbolizer.batch)).is_err() {
            return;
        }
    }
}

impl Symbolizer {
    pub(super) fn with_inlines() -> Self {
        Self { inlines: true, ..Self::default() }
    }

    pub(super) fn start_table(&mut self) {
        let label =
            |name: &str| Frame { function: name.into(), module: name.into(), ..Frame::default() };
        self.known.clear();
        self.named.clear();
        self.batch.starts_new_table = true;
        self.table = LABELS.map(label).into();
    }

    fn add(&mut self, mut moment: Moment, stack: Option<&Unwound>) {
        // The runtime's threads sleep, and a writer waits for the collector: neither is the program's.
        let innermost = stack.and_then(|it| it.places.first());
        let is_sample = matches!(moment.meaning, Meaning::Sample(_));
        if !is_sample && innermost.is_some_and(|it| is_runtime(&it.module.path)) {
            return;
        }
        let mut frames = stack.map(|stack| self.frames_of(stack)).unwrap_or_default();
        if let Meaning::Wait { kind, .. } = &mut moment.meaning {
            *kind = waits::refined(*kind, frames.iter().rev().map(|&at| &self.table[at as usize]));
        } else if frames.is_empty() && !matches!(moment.meaning, Meaning::Count(_)) {
            frames.push(UNKNOWN);
        }
        self.batch.stacks.push((moment, frames));
    }

    pub(super) fn frames_of(&mut self, stack: &Unwound) -> Vec<u32> {
        let mut frames = Vec::with_capacity(stack.places.len() + 2);
        match (stack.outcome, stack.places.is_empty()) {
            (Outcome::Complete, false) => {}
            (_, false) => frames.push(TRUNCATED),
            // Inside `exec` and `exit` the registers belong to no program.
            (_, true) if stack.in_kernel => {}
            (_, true) => frames.push(UNKNOWN),
        }
        for (depth, place) in stack.places.iter().enumerate().rev() {
            if let Some(frame) = &place.generated {
                frames.push(self.named_frame(frame, place.is_guessed));
            // Time in the runtime is shown, but not a wrapper that merely passes a call on.
            } else if depth == 0 || !is_runtime(&place.module.path) {
                frames.extend(self.frames_at(place));
            }
        }
        frames.extend(stack.in_kernel.then_some(KERNEL));
        let native = || Vec::from_iter(frames.iter().map(|&at| &self.table[at as usize]));
        // Under `-X perf`, the native stack itself has Python's functions, as they were at the sample.
        let Some((python, native)) = (stack.python.as_ref())
            .map(|python| (python, native()))
            .filter(|it| !it.1.iter().any(|frame| is_python_trampoline(frame)))
        else {
            return frames;
        };
        let merged = python_frames::merge(&native, frames.first() == Some(&TRUNCATED), python);
        let position_in_table = |merged| match merged {
            Merged::Native(at) => frames[at],
            Merged::Python { position, is_guessed } => {
                self.named_frame(&python.frames[position].frame, is_guessed)
            }
        };
        merged.into_iter().map(position_in_table).collect()
    }

    pub(super) fn named_frame(&mut self, frame: &Arc<Frame>, guessed: bool) -> u32 {
        *self.named.entry((Arc::clone(frame), guessed)).or_insert_with(|| {
            self.table.push(Frame { guessed, ..Frame::clone(frame) });
            self.table.len() as u32 - 1
        })
    }

    fn frames_at(&mut self, place: &Place) -> Range<u32> {
        let (identity, guessed) = (Arc::as_ptr(&place.module).addr(), place.is_guessed);
        let frames = self.known.entry((identity, place.address, guessed)).or_insert_with(|| {
            let load = || (Arc::clone(&place.module), Symbols::load(place.module.file.as_ref()));
            let (_, symbols) = self.modules.entry(identity).or_insert_with(load);
            let mut frames = symbols.describe(place);
            frames.truncate(if self.inlines { usize::MAX } else { 1 });
            let first = self.table.len() as u32;
            self.table.extend(frames.into_iter().map(|frame| Frame { guessed, ..frame }));
            first..self.table.len() as u32
        });
        frames.clone()
    }
}

fn is_runtime(module_path: &str) -> bool {
    module_path.rsplit('/').next().is_some_and(|name| name.starts_with(FILE_PREFIX))
}
