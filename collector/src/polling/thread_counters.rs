//! Polls the CPU counters of each thread, for kernels on which samples cannot read them.
//!
//! A thread is counted only from the first poll that finds it.

use super::{
    Source, Subject, Value,
    cpu_events::{CpuEvent, OpenEvent},
};
use rocsys_system::procfs;
use rocsys_trace_schema::ProcessId;
use rustix::process::{Resource, getrlimit};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

pub(super) struct ThreadCounters {
    events: Vec<&'static CpuEvent>,
    /// By pid.
    processes: BTreeMap<u32, Watched>,
    /// The rest of the collector needs descriptors too.
    max_open: usize,
    open_count: usize,
    losses: BTreeSet<String>,
}

struct Watched {
    id: ProcessId,
    /// By tid.
    threads: BTreeMap<u32, Vec<ThreadCounter>>,
}

struct ThreadCounter {
    event: &'static CpuEvent,
    open: OpenEvent,
    last: u64,
    was_rising: bool,
}

impl ThreadCounters {
    pub(super) fn new(events: Vec<&'static CpuEvent>) -> Self {
        let max_open = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize / 4;
        let (processes, open_count, losses) = Default::default();
        Self { events, processes, max_open, open_count, losses }
    }

    fn open(&mut self, tid: u32) -> Vec<ThreadCounter> {
        let mut counters = Vec::new();
        for &event in &self.events {
            let cause = match (self.open_count < self.max_open).then(|| event.open(tid)) {
                Some(Ok(open)) => {
                    self.open_count += 1;
                    counters.push(ThreadCounter { event, open, last: 0, was_rising: false });
                    continue;
                }
                Some(Err(error)) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                Some(Err(error)) => error.to_string(),
                None => "too few files may be open; raise `ulimit -Hn`".to_owned(),
            };
            self.losses.insert(format!("{} is missing for some threads: {cause}", event.name()));
        }
        counters
    }

    /// Says whether the process is still there.
    fn poll_process(&mut self, pid: u32, process: &mut Watched, values: &mut Vec<Value>) -> bool {
        let live: BTreeSet<u32> = procfs::threads(pid).collect();
        for &tid in &live {
            process.threads.entry(tid).or_insert_with(|| self.open(tid));
        }
        process.threads.retain(|&tid, counters| {
            let (subject, before) = (Subject::Thread(process.id, tid), counters.len());
            counters.retain_mut(|counter| {
                let Some(count) = counter.open.count() else {
                    self.losses.insert(format!(
                        "{} stops early for some threads: the CPU had no counter free; choose \
                         fewer events",
                        counter.event.name()
                    ));
                    return false;
                };
                let increase = count.saturating_sub(mem::replace(&mut counter.last, count));
                // One zero is enough to draw a thread that stays idle.
                if mem::replace(&mut counter.was_rising, increase > 0) || increase > 0 {
                    values.push((&counter.event.quantity, subject, increase as f64));
                }
                live.contains(&tid)
            });
            self.open_count -= before - counters.len();
            live.contains(&tid)
        });
        !live.is_empty()
    }
}

impl Source for ThreadCounters {
    fn watch(&mut self, id: ProcessId, pid: u32) {
        // Not left to the next poll, since a program's start is often its busiest time.
        let threads = [(pid, self.open(pid))].into();
        let earlier = self.processes.insert(pid, Watched { id, threads });
        self.open_count -= earlier.map_or(0, |it| it.threads.values().map(Vec::len).sum());
    }

    fn poll(&mut self, values: &mut Vec<Value>) {
        let mut processes = mem::take(&mut self.processes);
        processes.retain(|&pid, process| self.poll_process(pid, process, values));
        self.processes = processes;
    }

    fn take_losses(&mut self) -> Vec<String> {
        mem::take(&mut self.losses).into_iter().collect()
    }

    fn needs_last_poll(&self) -> bool {
        true
    }
}
