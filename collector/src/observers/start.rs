//! Starts the samplers and the poller, and chooses which of them reads the CPU counters.

use super::{
    CounterRemark, Observers, process_table::ProcessTable, seen_ranges::SeenRanges,
    timers::TimerFeed,
};
use crate::{
    options::Options,
    polling::{CpuEvent, Poller, PollingPlan},
    python::PythonSampler,
    sampling::{
        PerfAccess, PerfRequest, Program, Sampler, SamplingBackend, SamplingPlan, Watcher,
        check_perf,
    },
};
use rocsys_trace_schema::Nanos;
use std::{io, mem::take, ops::Range, sync::Arc};

impl Observers {
    /// Call while the program is held before its `exec`.
    pub(crate) fn start(options: &Options) -> io::Result<Self> {
        let is_on = !options.starts_switched_off;
        let mut observers = Self {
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
        let mut polling = options.polling.clone();
        // Each way of reading the counters takes them out of this list if it works.
        let mut unread = polling.as_mut().map(|it| take(&mut it.cpu_events)).unwrap_or_default();
        if let Some(plan) = &options.sampling {
            observers.watcher =
                Some(Watcher::start(plan.period(), plan.stack_bytes, interpreters, flag)?);
            observers.start_sampling(options, plan, &mut unread)?;
        }
        if let Some(mut plan) = polling {
            observers.start_counting(options, plan.interval.as_nanos() as Nanos, &mut unread)?;
            plan.cpu_events = unread;
            observers.poller = Poller::start(plan, is_on)?;
        }
        Ok(observers)
    }

    fn start_sampling(
        &mut self,
        options: &Options,
        plan: &SamplingPlan,
        unread: &mut Vec<&'static CpuEvent>,
    ) -> io::Result<()> {
        let mut sampler = Sampler::start(plan.clone())?;
        let request = |counters| PerfRequest {
            pid: options.root_pid,
            period: plan.period(),
            stack_bytes: plan.stack_bytes,
            counters,
            is_on: !options.starts_switched_off,
        };
        let watcher = self.watcher.as_ref();
        let mut attach = || match sampler.attach_perf(request(unread.clone()), watcher) {
            Err(_) if !unread.is_empty() => sampler.attach_perf(request(Vec::new()), watcher),
            result => result.map(|()| unread.clear()),
        };
        let uses_perf = match plan.backend {
            SamplingBackend::Timer => false,
            SamplingBackend::Auto => !would_miss_real_time(plan) && attach().is_ok(),
            SamplingBackend::Perf => {
                attach().map(|()| true).map_err(|it| io::Error::other(it.forced()))?
            }
        };
        self.timers = watcher.filter(|_| !uses_perf).map(|it| TimerFeed::new(it.events.clone()));
        self.sampler = Some(sampler);
        Ok(())
    }

    /// Reads the counters at every `period` of a thread's CPU time, and takes no stacks.
    fn start_counting(
        &mut self,
        options: &Options,
        period: Nanos,
        unread: &mut Vec<&'static CpuEvent>,
    ) -> io::Result<()> {
        if unread.is_empty() {
            return Ok(());
        }
        let (pid, is_on) = (options.root_pid, !options.starts_switched_off);
        let request = PerfRequest { pid, period, stack_bytes: 0, counters: unread.clone(), is_on };
        let mut sampler = Sampler::start(SamplingPlan::NO_STACKS)?;
        match sampler.attach_perf(request, None) {
            Ok(()) => {
                unread.clear();
                self.counting = Some(sampler);
                self.counter_remark = self.sampler.is_some().then_some(CounterRemark::Warning(
                    "the CPU counters are not charged to functions, which takes samples by perf \
                     events (--sampling-mode perf)",
                ));
            }
            Err(cause) => {
                self.counter_remark = Some(CounterRemark::Loss(format!(
                    "the CPU counters were polled, so they lack the start of each thread and are \
                     not charged to functions: {cause}"
                )));
            }
        }
        Ok(())
    }
}

/// Real time has to add up, and perf events may hide the time that a thread spends in the kernel.
fn would_miss_real_time(plan: &SamplingPlan) -> bool {
    plan.real_time.is_some() && !matches!(check_perf(), Ok(PerfAccess::UserAndKernel))
}
