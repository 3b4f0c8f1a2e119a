//! Call-stack sampling.
//!
//! ```text
//! perf events ─┐
//!              ├─▶ unwinder ─▶ symbolizer ─▶ the drain loop
//! timer rings ─┘
//! ```
//!
//! Either source delivers registers and a copy of the stack, and passes on what the
//! [watcher](waits) finds of threads that are not running. Each stage has its own thread: loading
//! one large library's DWARF takes seconds, during which the buffers before it must keep emptying.

mod address_space;
mod cfi;
mod current_stacks;
mod event;
mod module;
mod moments;
mod perf;
mod perf_map;
mod plan;
mod python_frames;
mod symbolizer;
mod symbols;
mod tail_calls;
mod tracker;
mod unwind;
mod waits;

pub(crate) use address_space::current_mappings;
pub(crate) use current_stacks::add_current_stacks;
pub(crate) use event::{Event, Mapping, OuterFrames, Program, RawSample, StackCopy};
pub(crate) use moments::{Meaning, Moment, share_of};
pub(crate) use perf::PerfRequest;
pub use perf::{PerfAccess, PerfUnavailable, check_perf};
pub use plan::{ClockPlan, SamplingBackend, SamplingPlan};
pub(crate) use waits::{
    BlockedCall, Buffer, Schedule, ThreadFiles, WaitEvents, Watcher, read_memory,
};

use crossbeam_channel::{Receiver, Sender, unbounded};
use event::EventSender;
use rocsys_trace_schema::Frame;
use std::{io, rc::Rc, sync::Arc, thread};
use symbolizer::Symbolized;
use tail_calls::TailCallStubs;

/// The stages between the sources and the drain loop.
pub(crate) struct Sampler {
    event_sender: Option<EventSender>,
    perf: Option<perf::Source>,
    results: Receiver<Symbolized>,
    losses: event::Losses,
    stubs: Arc<TailCallStubs>,
    /// The symbolizer's table of frames, as far as it has been received.
    frames: Vec<Rc<Frame>>,
    stack: Vec<Rc<Frame>>,
}

impl Sampler {
    pub(crate) fn start(plan: SamplingPlan) -> io::Result<Self> {
        let (event_sender, event_receiver) = event::queue();
        let (unwound, to_symbolize) = unbounded();
        let (symbolized, results): (Sender<Symbolized>, _) = unbounded();
        let inlines = plan.inlines;
        let stubs = Arc::<TailCallStubs>::default();
        let shared = Arc::clone(&stubs);
        let leftovers = perf_map::Leftovers::in_folder("/tmp".as_ref());
        spawn("unwinder", move || tracker::run(plan, event_receiver, shared, leftovers, &unwound))?;
        spawn("symbolizer", move || symbolizer::run(inlines, &to_symbolize, &symbolized))?;
        let losses = event_sender.losses();
        let (frames, stack) = Default::default();
        Ok(Self {
            event_sender: Some(event_sender),
            perf: None,
            results,
            losses,
            stubs,
            frames,
            stack,
        })
    }

    /// Starts to take samples through perf events.
    pub(crate) fn attach_perf(
        &mut self,
        request: PerfRequest,
        watcher: Option<&Watcher>,
    ) -> Result<(), PerfUnavailable> {
        let event_sender = self.event_sender.clone().ok_or(PerfUnavailable::Stopped)?;
        self.perf = Some(perf::Source::start(request, event_sender, watcher)?);
        Ok(())
    }

    /// Starts or stops perf's samples. The runtime's timers follow the gate.
    pub(crate) fn switch(&self, is_on: bool) {
        self.perf.iter().for_each(|perf| perf.switch(is_on));
    }

    /// Takes events from the timer rings, in order of time. It never waits.
    pub(crate) fn submit(&self, events: Vec<Event>) {
        if let Some(event_sender) = &self.event_sender {
            event_sender.send(events);
        }
    }

    /// Takes the return address that one of the runtime's stubs for tail calls stands for.
    pub(crate) fn add_stub(&self, pid: u32, stub: u64, caller: u64) {
        self.stubs.add(pid, stub, caller);
    }

    /// Takes no more samples. The next [`deliver`](Self::deliver) waits for all that were taken.
    /// Says what is missing from them.
    pub(crate) fn stop(&mut self) -> Vec<String> {
        self.event_sender = None;
        self.perf.take().map(perf::Source::stop).unwrap_or_default()
    }

    /// Hands over each finished stack, outermost frame first.
    pub(crate) fn deliver(&mut self, mut receive: impl FnMut(&Moment, &[Rc<Frame>])) {
        let stopped = self.event_sender.is_none();
        let next = || if stopped { self.results.recv().ok() } else { self.results.try_recv().ok() };
        while let Some(batch) = next() {
            if batch.starts_new_table {
                self.frames.clear();
            }
            self.frames.extend(batch.new_frames.into_iter().map(Rc::new));
            for (moment, indexes) in batch.stacks {
                self.stack.clear();
                self.stack.extend(indexes.iter().map(|&at| Rc::clone(&self.frames[at as usize])));
                receive(&moment, &self.stack);
            }
        }
    }

    /// How many samples were lost since the last call.
    pub(crate) fn take_lost(&self) -> u64 {
        self.losses.take()
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<thread::JoinHandle<T>> {
    thread::Builder::new().name(name.to_owned()).spawn(work)
}
