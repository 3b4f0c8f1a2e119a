//! Ties samples and polls to the processes and threads of the recording.
//!
//! Both arrive late, from other threads, and can concern a process that has not announced itself
//! yet, has already ended, or never loads the runtime.

mod pauses;
mod process_table;
mod seen_ranges;
mod start;
mod thread_tracks;
mod timers;

use crate::{
    polling::Poller,
    process::{Message, Observer, Threads, TracedProcess},
    python::{Interpreters, PythonSampler},
    sampling::{Moment, Program, Sampler, Watcher},
};
use process_table::ProcessTable;
use rocsys_system::procfs;
use rocsys_trace_schema::{Frame, Incident, Nanos, Process, ProcessId, Recorder};
use seen_ranges::SeenRanges;
use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};
use timers::TimerFeed;

/// How long a process may take to announce itself before it is taken to be without the runtime.
const PATIENCE: Nanos = 10_000_000_000;

enum CounterRemark {
    Warning(&'static str),
    Loss(String),
}

#[derive(Default)]
pub(crate) struct Observers {
    sampler: Option<Sampler>,
    /// Reads the CPU counters, if the samples of stacks do not.
    counting: Option<Sampler>,
    /// What the user should know of how the CPU counters are read.
    counter_remark: Option<CounterRemark>,
    watcher: Option<Watcher>,
    /// `None` if the samples come from perf events.
    timers: Option<TimerFeed>,
    pub interpreters: Interpreters,
    /// Whether recording is switched on, for the threads that sample.
    is_on: Arc<AtomicBool>,
    python: Option<PythonSampler>,
    poller: Option<Poller>,
    expects_gpus: bool,
    /// Stands in for the launched program, if its counters find no process to go under.
    root: Program,
    process_table: ProcessTable,
    seen_ranges: SeenRanges,
    /// Stacks that cannot be placed yet.
    waiting: Vec<(Moment, Vec<Rc<Frame>>)>,
}

impl Observers {
    /// If not, the runtime has to sample CPU time itself.
    pub(crate) fn uses_perf(&self) -> bool {
        self.sampler.is_some() && self.timers.is_none()
    }

    /// Starts or stops all sampling and polling.
    pub(crate) fn switch(&mut self, time: Nanos, is_on: bool) {
        self.is_on.store(is_on, Relaxed);
        self.process_table.switch(time, is_on);
        self.sampler.iter().chain(&self.counting).for_each(|sampler| sampler.switch(is_on));
        self.poller.iter().for_each(|poller| poller.switch(is_on));
        self.watcher.iter().for_each(Watcher::wake);
        self.python.iter().for_each(PythonSampler::wake);
    }

    fn is_sampling(&self) -> bool {
        self.sampler.is_some() || self.counting.is_some()
    }

    /// Records what is ready. The rings have been drained up to `now`.
    pub(crate) fn record(
        &mut self,
        now: Nanos,
        live: &mut [TracedProcess],
        recorder: &mut Recorder,
    ) {
        match self.counter_remark.take() {
            Some(CounterRemark::Warning(text)) => recorder.warn(text),
            Some(CounterRemark::Loss(text)) => recorder.report_loss(text),
            None => {}
        }
        self.flush_timers(now);
        let Self { sampler, counting, python, process_table, waiting, .. } = self;
        let mut must_wait = |moment: &Moment, frames: &[Rc<Frame>], recorder: &mut Recorder| {
            if moment.time < now.saturating_sub(PATIENCE) && !process_table.knows(moment) {
                process_table.add_untraced(&moment.program, recorder);
            }
            let is_placed = moment.time < now && process_table.knows(moment);
            if is_placed {
                process_table.record(moment, frames, live, recorder);
            }
            !is_placed
        };
        waiting.retain(|(moment, frames)| must_wait(moment, frames, recorder));
        let mut receive = |moment: &Moment, frames: &[Rc<Frame>]| {
            if must_wait(moment, frames, recorder) {
                waiting.push((moment.clone(), frames.to_vec()));
            }
        };
        python.iter().for_each(|python| python.deliver(&mut receive));
        let mut lost = 0;
        for sampler in sampler.iter_mut().chain(counting) {
            sampler.deliver(&mut receive);
            lost += sampler.take_lost();
        }
        recorder.count(Incident::SamplesLost, lost);
        if let Some(poller) = &mut self.poller {
            if !poller.has_process() && self.root.start < now.saturating_sub(PATIENCE) {
                self.root.name = procfs::process_name(self.root.pid).unwrap_or_default();
                poller.watch(self.process_table.add_untraced(&self.root, recorder), self.root.pid);
            }
            poller.record(recorder);
        }
    }

    fn flush_timers(&mut self, now: Nanos) {
        if let (Some(timers), Some(sampler)) = (&mut self.timers, &self.sampler) {
            timers.flush(now, sampler);
        }
    }

    /// Waits for the last stacks. Every process has ended or been let go by now.
    pub(crate) fn finish(mut self, recorder: &mut Recorder) {
        self.poller.iter_mut().for_each(Poller::stop);
        let unseen_waits = self.watcher.take().and_then(Watcher::stop);
        self.flush_timers(Nanos::MAX);
        let samplers = self.sampler.iter_mut().chain(&mut self.counting);
        for loss in samplers.flat_map(Sampler::stop).chain(unseen_waits) {
            recorder.report_loss(loss);
        }
        self.python.iter_mut().for_each(PythonSampler::stop);
        self.record(Nanos::MAX, &mut [], recorder);
        self.interpreters.warning().into_iter().for_each(|warning| recorder.warn(warning));
        self.seen_ranges.warn_of_misses(recorder);
        if self.expects_gpus && self.poller.as_ref().is_none_or(Poller::has_found_no_gpu) {
            recorder.warn(
                "none of the GPUs chosen with --gpus gave any value; rocsys-avail --check lists \
                 those that can be polled",
            );
        }
    }
}

impl Observer for Observers {
    fn process_began(&mut self, id: ProcessId, facts: &Process) {
        if let Some(poller) = &mut self.poller {
            poller.watch(id, facts.pid);
        }
        if let Some(timers) = &mut self.timers {
            timers.began(facts);
        }
        if let Some(watcher) = &self.watcher {
            watcher.watchlist.add(facts.pid);
        }
        if self.is_sampling() || self.python.is_some() {
            self.process_table.add(id, facts);
        }
    }

    fn take(&mut self, message: Message, id: ProcessId, facts: &Process) -> Option<()> {
        match message {
            Message::FactsChanged => {
                self.poller.iter_mut().for_each(|it| it.describe_gpus(id, &facts.devices));
            }
            Message::Pause { subject, time, is_paused } => {
                self.process_table.set_paused(facts.pid, subject, time, is_paused);
            }
            Message::TailCallStub { stub, return_address } => {
                self.sampler.iter().for_each(|it| it.add_stub(facts.pid, stub, return_address));
            }
            Message::RangeSeen { name, is_selected } => self.seen_ranges.add(name, is_selected),
            Message::PythonStarted(addresses) => {
                self.interpreters.add(facts, addresses)?;
                self.python.iter().for_each(PythonSampler::wake);
            }
            Message::Sampler { record, time, tid } => {
                self.timers.as_mut()?.take(record, time, facts, tid)?;
            }
        }
        Some(())
    }

    fn process_ended(&mut self, facts: &Process, threads: Threads, end: Nanos) {
        if let Some(timers) = &mut self.timers {
            timers.ended(facts, end);
        }
        // Most runs have no Python, and the threads of their processes need not be kept.
        if self.interpreters.remove(facts.pid) || self.is_sampling() {
            self.process_table.retire(facts, threads, end);
        } else {
            self.process_table.forget(facts);
        }
    }
}
