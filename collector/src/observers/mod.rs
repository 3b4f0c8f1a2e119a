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
    process::{Observer, SamplerRecord, Threads, TracedProcess},
    sampling::{Moment, Program, Sampler, SamplingBackend, SamplingPlan},
};
use process_table::ProcessTable;
use rocsys_system::procfs;
use rocsys_trace_schema::{Frame, Incident, Nanos, Process, ProcessId, Recorder};
use seen_ranges::SeenRanges;
use std::{io, rc::Rc};
use timers::TimerFeed;

/// How long a process may take to announce itself before it is taken to be without the runtime.
const PATIENCE: Nanos = 10_000_000_000;

#[derive(Default)]
pub(crate) struct Observers {
    perf: Option<Sampler>,
    timers: Option<TimerFeed>,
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
        let mut observers = Self {
            poller: options.polling.clone().map(Poller::start).transpose()?.flatten(),
            expects_gpus: options.polling.as_ref().is_some_and(PollingPlan::names_gpus),
            root: Program { pid: options.root_pid, start: options.start, ..Program::default() },
            process_table: ProcessTable::new(!options.selected_regions.is_empty()),
            seen_ranges: SeenRanges::new(options.selected_regions.clone()),
            ..Self::default()
        };
        let Some(plan) = &options.sampling else { return Ok(observers) };
        if let Some(clock) =
            plan.cpu_time.as_ref().filter(|_| plan.backend != SamplingBackend::Timer)
        {
            let mut sampler = Sampler::start(plan.clone())?;
            match sampler.attach_perf(options.root_pid, clock.period, plan.stack_bytes) {
                Ok(()) => observers.perf = Some(sampler),
                Err(_) if plan.backend == SamplingBackend::Auto => {}
                Err(cause) => return Err(io::Error::other(cause.forced())),
            }
        }
        if observers.perf.is_none() || plan.real_time.is_some() {
            observers.timers = Some(TimerFeed::new(Sampler::start(without_thread_lists(plan))?));
        }
        Ok(observers)
    }

    /// If not, the runtime has to sample CPU time itself.
    pub(crate) fn uses_perf(&self) -> bool {
        self.perf.is_some()
    }

    fn is_sampling(&self) -> bool {
        self.perf.is_some() || self.timers.is_some()
    }

    /// Records what is ready. The rings have been drained up to `now`.
    pub(crate) fn record(
        &mut self,
        now: Nanos,
        live: &mut [TracedProcess],
        recorder: &mut Recorder,
    ) {
        self.timers.iter_mut().for_each(TimerFeed::flush);
        let Self { perf, timers, process_table, waiting, .. } = self;
        let mut must_wait = |moment: &Moment, frames: &[Rc<Frame>], recorder: &mut Recorder| {
            if moment.time < now.saturating_sub(PATIENCE) && !process_table.knows(moment) {
                process_table.add_untraced(&moment.program, recorder);
            }
            let is_placed = moment.time < now && process_table.knows(moment);
            if is_placed && let Some(thread) = process_table.thread(moment, live, recorder) {
                recorder.sample(thread, moment.time, moment.weight, moment.clock, frames);
            }
            !is_placed
        };
        waiting.retain(|(moment, frames)| must_wait(moment, frames, recorder));
        for sampler in perf.iter_mut().chain(timers.as_mut().map(|it| &mut it.sampler)) {
            sampler.deliver(|moment, frames| {
                if must_wait(moment, frames, recorder) {
                    waiting.push((moment.clone(), frames.to_vec()));
                }
            });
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

    /// Waits for the last stacks. Every process has ended or been let go by now.
    pub(crate) fn finish(mut self, recorder: &mut Recorder) {
        self.poller.iter_mut().for_each(Poller::stop);
        if let Some(warning) = self.perf.as_mut().and_then(Sampler::stop) {
            recorder.report_loss(warning);
        }
        if let Some(timers) = &mut self.timers {
            timers.flush();
            timers.sampler.stop();
        }
        self.record(Nanos::MAX, &mut [], recorder);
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
        if self.is_sampling() {
            self.process_table.add(id, facts);
        }
    }

    fn process_changed(&mut self, id: ProcessId, facts: &Process) {
        if let Some(poller) = &mut self.poller {
            poller.describe_gpus(id, &facts.devices);
        }
    }

    fn process_ended(&mut self, facts: &Process, threads: Threads, end: Nanos) {
        if let Some(timers) = &mut self.timers {
            timers.ended(facts, end);
        }
        self.process_table.retire(facts, threads, end);
    }

    fn set_paused(&mut self, pid: u32, subject: u64, time: Nanos, is_paused: bool) {
        self.process_table.set_paused(pid, subject, time, is_paused);
    }

    fn tail_call_stub(&mut self, pid: u32, stub: u64, return_address: u64) {
        let samplers = self.perf.iter().chain(self.timers.as_ref().map(|it| &it.sampler));
        samplers.for_each(|sampler| sampler.add_stub(pid, stub, return_address));
    }

    fn range_seen(&mut self, name: String, is_selected: bool) {
        self.seen_ranges.add(name, is_selected);
    }

    fn sampler_record(
        &mut self,
        record: SamplerRecord<'_>,
        time: Nanos,
        facts: &Process,
        tid: u32,
    ) -> Option<()> {
        self.timers.as_mut()?.take(record, time, facts, tid)
    }
}

/// The runtime gives timers only to the chosen threads, so their samples need no second look.
fn without_thread_lists(plan: &SamplingPlan) -> SamplingPlan {
    let mut plan = plan.clone();
    plan.cpu_time.iter_mut().chain(&mut plan.real_time).for_each(|clock| clock.threads = None);
    plan
}
