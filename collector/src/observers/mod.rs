//! Ties samples and polls to the processes and threads of the recording.
//!
//! Both arrive late, from other threads, and can concern a process that has not announced itself
//! yet, has already ended, or never loads the runtime.

mod pauses;
mod process_table;
mod seen_ranges;
mod timers;

use crate::{
    options::Options,
    polling::{Poller, PollingPlan},
    process::{Message, Observer, Threads, TracedProcess},
    python::{Interpreters, PythonSampler},
    sampling::{
        Moment, PerfAccess, Program, Sampler, SamplingBackend, SamplingPlan, Watcher, check_perf,
    },
};
use process_table::ProcessTable;
use rocsys_system::procfs;
use rocsys_trace_schema::{Frame, Incident, Nanos, Process, ProcessId, Recorder};
use seen_ranges::SeenRanges;
use std::{
    io,
    ops::Range,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};
use timers::TimerFeed;

/// How long a process may take to announce itself before it is taken to be without the runtime.
const PATIENCE: Nanos = 10_000_000_000;

#[derive(Default)]
pub(crate) struct Observers {
    sampler: Option<Sampler>,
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
    /// Call while the program is held before its `exec`.
    pub(crate) fn start(options: &Options) -> io::Result<Self> {
        let is_on = !options.starts_switched_off;
        let poller = options.polling.clone().map(|plan| Poller::start(plan, is_on));
        let mut observers = Self {
            poller: poller.transpose()?.flatten(),
            is_on: Arc::new(is_on.into()),
            expects_gpus: options.polling.as_ref().is_some_and(PollingPlan::names_gpus),
            root: Program { pid: options.root_pid, start: options.start, ..Program::default() },
            process_table: ProcessTable::new(!options.selected_regions.is_empty()),
            seen_ranges: SeenRanges::new(options.selected_regions.clone()),
            ..Self::default()
        };
        observers.process_table.switch(0, is_on);
        let (interpreters, flag) = (observers.interpreters.clone(), Arc::clone(&observers.is_on));
        if let Some(period) = options.python_period {
            let Range { start, end } = options.filter.window;
            let window = start.saturating_add(options.start)..end.saturating_add(options.start);
            observers.python = Some(PythonSampler::start(
                interpreters.clone(),
                period,
                window,
                Arc::clone(&flag),
            )?);
        }
        let Some(plan) = &options.sampling else { return Ok(observers) };
        let watcher = Watcher::start(plan.period(), plan.stack_bytes, interpreters, flag)?;
        let mut sampler = Sampler::start(plan.clone())?;
        let mut attach = || {
            sampler.attach_perf(options.root_pid, plan.period(), plan.stack_bytes, &watcher, is_on)
        };
        let uses_perf = match plan.backend {
            SamplingBackend::Timer => false,
            SamplingBackend::Auto => !would_miss_real_time(plan) && attach().is_ok(),
            SamplingBackend::Perf => {
                attach().map(|()| true).map_err(|it| io::Error::other(it.forced()))?
            }
        };
        observers.timers = (!uses_perf).then(|| TimerFeed::new(watcher.events.clone()));
        (observers.sampler, observers.watcher) = (Some(sampler), Some(watcher));
        Ok(observers)
    }

    /// If not, the runtime has to sample CPU time itself.
    pub(crate) fn uses_perf(&self) -> bool {
        self.is_sampling() && self.timers.is_none()
    }

    /// Starts or stops all sampling and polling.
    pub(crate) fn switch(&mut self, time: Nanos, is_on: bool) {
        self.is_on.store(is_on, Relaxed);
        self.process_table.switch(time, is_on);
        self.sampler.iter().for_each(|sampler| sampler.switch(is_on));
        self.poller.iter().for_each(|poller| poller.switch(is_on));
        self.watcher.iter().for_each(Watcher::wake);
        self.python.iter().for_each(PythonSampler::wake);
    }

    fn is_sampling(&self) -> bool {
        self.sampler.is_some()
    }

    /// Records what is ready. The rings have been drained up to `now`.
    pub(crate) fn record(
        &mut self,
        now: Nanos,
        live: &mut [TracedProcess],
        recorder: &mut Recorder,
    ) {
        self.flush_timers(now);
        let Self { sampler, python, process_table, waiting, .. } = self;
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
        if let Some(sampler) = sampler {
            sampler.deliver(receive);
            recorder.count(Incident::SamplesLost, sampler.take_lost());
        }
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
        for loss in self.sampler.as_mut().and_then(Sampler::stop).into_iter().chain(unseen_waits) {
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

/// Real time has to add up, and perf events may hide the time that a thread spends in the kernel.
fn would_miss_real_time(plan: &SamplingPlan) -> bool {
    plan.real_time.is_some() && !matches!(check_perf(), Ok(PerfAccess::UserAndKernel))
}
