//! Polls counters of the host and its GPUs.
//!
//! A read of a GPU's sensors can take milliseconds, so the sources run on a thread of their own.
//! To add one, implement [`Source`] and list it in [`PollingPlan::sources`].

mod amd_gpu;
mod amd_topology;
mod counters;
mod cpu_events;
mod cpu_frequency;
mod gpu;
mod gpu_numbers;
mod nvml;
mod process;
mod thread_counters;

pub use amd_gpu::{GpuReport, check_amd_gpus};
pub(crate) use cpu_events::open_perf_event;
pub use cpu_events::{CPU_EVENTS, CpuEvent};
pub use gpu::GpuMetric;
pub use nvml::check_nvidia_gpus;

use crate::{Ids, boot_time};
use counters::Counters;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use gpu_numbers::PolledGpu;
use rocsys_trace_schema::{Counter, Device, Nanos, ProcessId, Recorder};
use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

/// Megabytes are decimal, as in rocprof-sys.
const MEGABYTE: f64 = 1e6;
/// The last poll can be held up by a GPU that does not answer.
const LAST_POLL_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub struct PollingPlan {
    pub interval: Duration,
    pub delay: Duration,
    pub duration: Option<Duration>,
    /// What stands for `/sys`.
    pub sysfs_root: PathBuf,
    /// Whether to poll each process's CPU and memory counters.
    pub processes: bool,
    /// What to count for each thread. These are polled only where samples cannot read them.
    pub cpu_events: Vec<&'static CpuEvent>,
    pub cpus: Ids,
    pub gpus: Ids,
    pub gpu_metrics: Vec<GpuMetric>,
    /// The names of counters to leave out.
    pub hidden: Vec<&'static str>,
}

impl PollingPlan {
    /// Whether the user asked for particular GPUs, and so counts on their values.
    pub(crate) fn names_gpus(&self) -> bool {
        self.gpus != Ids::all() && !self.gpus.is_empty() && !self.gpu_metrics.is_empty()
    }

    fn sources(&self) -> Vec<Box<dyn Source>> {
        let sources = [
            self.processes.then(|| boxed(process::Processes::default())),
            (!self.cpu_events.is_empty())
                .then(|| boxed(thread_counters::ThreadCounters::new(self.cpu_events.clone()))),
            cpu_frequency::Frequencies::find(self).map(boxed),
            self.gpu_source(),
        ];
        sources.into_iter().flatten().collect()
    }

    /// Both makers number their GPUs from 0, so only one is polled. Beside NVIDIA's driver, an
    /// AMD GPU is usually the one that drives the display.
    fn gpu_source(&self) -> Option<Box<dyn Source>> {
        let amd = || amd_gpu::AmdGpus::find(self).map(boxed);
        let nvidia = || nvml::NvidiaGpus::find(self).map(boxed);
        match self.sysfs_root.join("module/nvidia").exists() {
            true => nvidia().or_else(amd),
            false => amd().or_else(nvidia),
        }
    }
}

fn boxed(source: impl Source + 'static) -> Box<dyn Source> {
    Box::new(source)
}

/// A kind of counter, under the names that rocprof-sys gives it.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Quantity {
    name: &'static str,
    title: &'static str,
    unit: &'static str,
}

impl Quantity {
    /// `label` tells its track from those of other GPUs, CPUs or threads.
    fn counter(
        &self,
        process: ProcessId,
        label: &str,
        device: Option<u32>,
        tid: Option<u32>,
    ) -> Counter {
        let title = format!("{}{label} (S)", self.title);
        Counter { process, device, tid, name: self.name.into(), title, unit: self.unit.into() }
    }
}

/// What a value describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Subject {
    Process(ProcessId),
    /// By its tid.
    Thread(ProcessId, u32),
    Cpu(u32),
    /// By its position among [`Source::take_found_gpus`].
    Gpu(usize),
}

type Value = (&'static Quantity, Subject, f64);

trait Source: Send {
    /// Adds the present values. One that cannot be read is left out, never made up.
    fn poll(&mut self, values: &mut Vec<Value>);

    /// Called when a process has begun. It replaces an earlier one with that pid.
    fn watch(&mut self, _process: ProcessId, _pid: u32) {}

    /// All GPUs that it could poll. It gives them once, before or with their first values.
    fn take_found_gpus(&mut self) -> Vec<PolledGpu> {
        Vec::new()
    }

    /// What was asked for and could not be read, since the last call.
    fn take_losses(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// Whether it must be polled once more after the run has ended, for its final totals.
    fn needs_last_poll(&self) -> bool {
        false
    }

    /// Starts to poll a GPU, because a process knows it by one of the chosen numbers.
    fn poll_gpu_too(&mut self, _position: usize) {}
}

/// What the drain loop tells the polling thread.
enum Request {
    Watch(ProcessId, u32),
    PollGpu(usize),
    Switch(bool),
}

struct Poll {
    time: Nanos,
    found_gpus: Vec<PolledGpu>,
    values: Vec<Value>,
    losses: Vec<String>,
}

impl Poll {
    fn of(sources: &mut [Box<dyn Source>], plan: &PollingPlan) -> Self {
        let (time, mut values) = (boot_time(), Vec::new());
        sources.iter_mut().for_each(|source| source.poll(&mut values));
        values.retain(|(quantity, ..)| !plan.hidden.contains(&quantity.name));
        let found_gpus = sources.iter_mut().flat_map(|it| it.take_found_gpus()).collect();
        let losses = sources.iter_mut().flat_map(|it| it.take_losses()).collect();
        Self { time, found_gpus, values, losses }
    }
}

/// The polling thread, as the drain loop sees it.
pub(crate) struct Poller {
    requests: Option<Sender<Request>>,
    polls: Receiver<Poll>,
    chosen_gpus: Ids,
    /// Made when the first process begins, under which the machine's counters are shown.
    counters: Option<Counters>,
    poll_count: u64,
    has_last_poll: bool,
}

impl Poller {
    /// `None` if there is nothing to poll.
    pub(crate) fn start(plan: PollingPlan, is_on: bool) -> io::Result<Option<Self>> {
        let sources = plan.sources();
        if sources.is_empty() {
            return Ok(None);
        }
        let ((requests, inbox), (results, polls)) = (unbounded(), unbounded());
        let has_last_poll = sources.iter().any(|source| source.needs_last_poll());
        let chosen_gpus = plan.gpus.clone();
        let work = move || run(&plan, sources, is_on, &inbox, &results);
        thread::Builder::new().name("poller".to_owned()).spawn(work)?;
        Ok(Some(Self {
            requests: Some(requests),
            polls,
            chosen_gpus,
            counters: None,
            poll_count: 0,
            has_last_poll,
        }))
    }

    pub(crate) fn watch(&mut self, process: ProcessId, pid: u32) {
        self.counters.get_or_insert_with(|| Counters::new(process));
        if let Some(requests) = &self.requests {
            let _ = requests.send(Request::Watch(process, pid));
        }
    }

    pub(crate) fn switch(&self, is_on: bool) {
        self.requests.iter().for_each(|requests| _ = requests.send(Request::Switch(is_on)));
    }

    /// Notes which GPUs a process has, and how it numbers them.
    pub(crate) fn describe_gpus(&mut self, process: ProcessId, devices: &[Device]) {
        self.counters.iter_mut().for_each(|counters| counters.describe_gpus(process, devices));
    }

    pub(crate) fn has_process(&self) -> bool {
        self.counters.is_some()
    }

    /// Whether no GPU has given a value in two or more polls. NVIDIA's give none in the first.
    pub(crate) fn has_found_no_gpu(&self) -> bool {
        self.poll_count >= 2 && !self.counters.as_ref().is_some_and(Counters::has_gpu)
    }

    /// Polls no more. What has been polled can still be recorded.
    pub(crate) fn stop(&mut self) {
        self.requests = None;
    }

    pub(crate) fn record(&mut self, recorder: &mut Recorder) {
        let Some(counters) = &mut self.counters else { return };
        let renumber = |counters: &mut Counters, recorder: &mut Recorder| {
            for position in counters.renumber(&self.chosen_gpus, recorder) {
                self.requests.iter().for_each(|it| _ = it.send(Request::PollGpu(position)));
            }
        };
        renumber(counters, recorder);
        let next = || match self.has_last_poll && self.requests.is_none() {
            true => self.polls.recv_timeout(LAST_POLL_WAIT).ok(),
            false => self.polls.try_recv().ok(),
        };
        while let Some(Poll { time, found_gpus, values, losses }) = next() {
            losses.into_iter().for_each(|loss| recorder.report_loss(loss));
            self.poll_count += 1;
            counters.add_gpus(found_gpus);
            renumber(counters, recorder);
            values.into_iter().for_each(|value| counters.record(time, value, recorder));
        }
    }
}

fn run(
    plan: &PollingPlan,
    mut sources: Vec<Box<dyn Source>>,
    mut is_on: bool,
    requests: &Receiver<Request>,
    results: &Sender<Poll>,
) {
    let Some(first) = Instant::now().checked_add(plan.delay) else { return };
    let mut due = first;
    while plan.duration.is_none_or(|duration| due - first <= duration) {
        match if is_on { requests.recv_deadline(due) } else { requests.recv().map_err(Into::into) }
        {
            Ok(Request::Switch(to)) => (is_on, due) = (to, due.max(Instant::now())),
            Ok(Request::Watch(id, pid)) => sources.iter_mut().for_each(|it| it.watch(id, pid)),
            Ok(Request::PollGpu(gpu)) => sources.iter_mut().for_each(|it| it.poll_gpu_too(gpu)),
            Err(RecvTimeoutError::Disconnected) => {
                sources.retain(|source| source.needs_last_poll());
                if is_on && !sources.is_empty() && Instant::now() >= first {
                    let _ = results.send(Poll::of(&mut sources, plan));
                }
                return;
            }
            Err(RecvTimeoutError::Timeout) => {
                let began = Instant::now();
                let _ = results.send(Poll::of(&mut sources, plan));
                // Slow sources lower the rate, so that polling never takes a whole core.
                let Some(next) = due.checked_add(plan.interval) else { return };
                due = next.max(Instant::now() + began.elapsed());
            }
        }
    }
}

/// Reads a file of `/proc` or `/sys` afresh, without the cost of opening it again.
fn reread<'buffer>(file: &File, buffer: &'buffer mut [u8]) -> Option<&'buffer [u8]> {
    let len = file.read_at(buffer, 0).ok()?;
    Some(&buffer[..len])
}

fn reread_number(file: &File) -> Option<f64> {
    let number: i64 = str::from_utf8(reread(file, &mut [0; 32])?).ok()?.trim().parse().ok()?;
    Some(number as f64)
}

#[cfg(test)]
fn test_plan(sysfs_root: &std::path::Path, files: &[(&str, &[u8])]) -> PollingPlan {
    for (path, contents) in files {
        let path = sysfs_root.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }
    PollingPlan {
        interval: Duration::from_millis(10),
        delay: Duration::ZERO,
        duration: None,
        sysfs_root: sysfs_root.to_owned(),
        processes: false,
        cpu_events: Vec::new(),
        cpus: Ids::all(),
        gpus: Ids::all(),
        gpu_metrics: GpuMetric::ALL.into(),
        hidden: Vec::new(),
    }
}

#[cfg(test)]
fn poll_as_text(mut source: impl Source) -> Vec<String> {
    let mut values = Vec::new();
    source.poll(&mut values);
    Counters::as_text(source.take_found_gpus(), values)
}
