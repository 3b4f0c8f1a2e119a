//! The figures of a region, for each number of a thread in its teams.

use crate::analyses::add;
use rocsys_trace_schema::{Nanos, Slice, Value};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct RegionTotals {
    pub count: u64,
    pub total_ns: Nanos,
    /// The part of the waits at the closing barrier in which no thread had work left.
    pub join_ns: Nanos,
    pub threads: Vec<ThreadTotals>,
}

/// The times add up to those of the regions that the thread took part in. The field names are JSON keys.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct ThreadTotals {
    pub work_ns: Nanos,
    pub barrier_ns: Nanos,
    pub lock_ns: Nanos,
    pub task_wait_ns: Nanos,
    /// From the beginning of the region to that of the thread's share.
    pub start_ns: Nanos,
    /// While it had work to do. Only a sampled run has this.
    pub preempted_ns: Nanos,
    pub tasks: u64,
}

impl RegionTotals {
    pub(super) fn thread(&mut self, thread_num: u32) -> &mut ThreadTotals {
        let index = thread_num as usize;
        self.threads.resize(self.threads.len().max(index + 1), ThreadTotals::default());
        &mut self.threads[index]
    }

    pub(super) fn add(&mut self, more: &Self) {
        add(&mut self.count, more.count);
        add(&mut self.total_ns, more.total_ns);
        add(&mut self.join_ns, more.join_ns);
        (0..).zip(&more.threads).for_each(|(thread_num, it)| self.thread(thread_num).add(it));
    }
}

impl ThreadTotals {
    pub(super) fn add(&mut self, more: &Self) {
        add(&mut self.work_ns, more.work_ns);
        add(&mut self.barrier_ns, more.barrier_ns);
        add(&mut self.lock_ns, more.lock_ns);
        add(&mut self.task_wait_ns, more.task_wait_ns);
        add(&mut self.start_ns, more.start_ns);
        add(&mut self.preempted_ns, more.preempted_ns);
        add(&mut self.tasks, more.tasks);
    }

    pub(super) fn wait_ns(&self) -> Nanos {
        self.barrier_ns.saturating_add(self.lock_ns).saturating_add(self.task_wait_ns)
    }

    pub(super) fn time(&self) -> Nanos {
        let others = [self.work_ns, self.start_ns, self.preempted_ns];
        others.into_iter().fold(self.wait_ns(), Nanos::saturating_add)
    }

    /// Adds the waits that had no slice, and takes the rest of the share as work.
    pub(super) fn finish_share(&mut self, share: &Slice, duration: Nanos) {
        if !share.results().is_empty() {
            let result = |name| share.number(name).unwrap_or(0);
            add(&mut self.barrier_ns, result("short_barrier_ns"));
            add(&mut self.lock_ns, result("short_lock_ns"));
            add(&mut self.task_wait_ns, result("short_task_wait_ns"));
            self.tasks = result("tasks");
        }
        self.work_ns = duration.saturating_sub(self.wait_ns());
    }

    /// What each thread did at the closing barrier of `region`, other than wait there.
    pub(super) fn of_late_tasks(region: &Slice) -> Vec<Self> {
        let mut threads = Vec::new();
        let mut read = |name, field: fn(&mut Self) -> &mut u64| {
            let Some(Value::List(list)) = region.value(name) else { return };
            threads.resize(threads.len().max(list.len()), Self::default());
            for (thread, value) in threads.iter_mut().zip(list) {
                if let &Value::Unsigned(amount) = value {
                    *field(thread) = amount;
                }
            }
        };
        read("late_tasks", |it| &mut it.tasks);
        read("late_work_ns", |it| &mut it.work_ns);
        read("late_lock_ns", |it| &mut it.lock_ns);
        read("late_task_wait_ns", |it| &mut it.task_wait_ns);
        threads
    }
}
