//! Drains several processes at once, while one thread cannot keep up with them.
//!
//! The collector's own thread drains alone until a pass finds a ring half full and several
//! processes busy. From then on each pass shares the processes among more threads, and ends when all
//! are drained, so nothing else in the collector ever runs beside them. Once the rings stay short,
//! the number of threads halves until it is one again.

use crate::{
    clock::{Clock, Ticks},
    process::{Output, TracedProcess},
};
use rayon::{ThreadPool, ThreadPoolBuilder};
use rocsys_trace_schema::Nanos;
use std::{
    sync::{Mutex, PoisonError},
    thread,
};

/// A process with fewer bytes in its rings is drained in about the time that waking a thread takes.
const BUSY_BACKLOG: u64 = 32 << 10;
/// The number of threads halves each time that the collector has kept up for this long.
const HALF_LIFE: Nanos = 250_000_000;

#[derive(Default)]
pub(crate) struct DrainThreads {
    demand: Demand,
    /// The most threads that may drain, the collector's own included. It is found when first needed.
    limit: Option<usize>,
    /// The threads besides the collector's own.
    pool: Option<ThreadPool>,
    /// One for each thread.
    branches: Vec<Output>,
}

/// How many threads were needed when the collector last fell behind, and when that was.
#[derive(Default)]
struct Demand {
    threads: usize,
    time: Nanos,
}

impl Demand {
    /// How many threads are to drain now.
    fn update(&mut self, now: Nanos, most_useful: usize, is_behind: bool) -> usize {
        let halvings = now.saturating_sub(self.time) / HALF_LIFE;
        let mut threads = self.threads >> halvings.min(u64::from(usize::BITS - 1));
        if is_behind {
            threads = threads.max(most_useful);
            *self = Self { threads, time: now };
        }
        threads.min(most_useful)
    }
}

impl DrainThreads {
    /// Handles every record of `processes` from before `now`.
    pub(crate) fn drain(
        &mut self,
        processes: &mut [TracedProcess],
        (ticks, now): (Ticks, Nanos),
        clock: &Clock,
        output: &mut Output,
    ) {
        let count = self.thread_count(processes, now);
        let Some(pool) = self.pool.as_ref().filter(|_| count > 1) else {
            return processes.iter_mut().for_each(|process| process.drain(ticks, clock, output));
        };
        self.branches.resize_with(self.branches.len().max(count), || output.branch());
        // The longest backlog is taken first, so that the threads finish together.
        let mut waiting = Vec::from_iter(processes);
        waiting.sort_by_cached_key(|process| process.backlog());
        let shared = Mutex::new((waiting, output));
        let work = |branch: &mut Output| {
            let mut drained = None;
            loop {
                let process = {
                    let mut guard = shared.lock().unwrap_or_else(PoisonError::into_inner);
                    let (waiting, output) = &mut *guard;
                    drained.into_iter().for_each(|process| output.take_back(process, branch));
                    let Some(process) = waiting.pop() else { return };
                    output.lend(process.id(), branch);
                    process
                };
                process.drain(ticks, clock, branch);
                drained = Some(process.id());
            }
        };
        let (own, others) = self.branches[..count].split_at_mut(1);
        pool.in_place_scope(|scope| {
            others.iter_mut().for_each(|branch| scope.spawn(|_| work(branch)));
            work(&mut own[0]);
        });
    }

    /// How many threads drain in this pass. Those that are missing are started.
    fn thread_count(&mut self, processes: &[TracedProcess], now: Nanos) -> usize {
        let busy = processes.iter().filter(|it| it.backlog() >= BUSY_BACKLOG).count();
        if busy <= 1 {
            return 1;
        }
        let limit = *self.limit.get_or_insert_with(core_count);
        let is_behind = processes.iter().any(TracedProcess::is_falling_behind);
        let wanted = self.demand.update(now, busy.min(limit), is_behind);
        let started = 1 + self.pool.as_ref().map_or(0, ThreadPool::current_num_threads);
        if wanted > started {
            // A pool cannot grow, so it is replaced by one with room to spare.
            let builder = ThreadPoolBuilder::new().thread_name(|_| "rocsys-drain".into());
            match builder.num_threads(wanted.next_power_of_two().min(limit) - 1).build() {
                Ok(pool) => self.pool = Some(pool),
                // The program may need what is left of a limit on threads.
                Err(_) => return *self.limit.insert(started),
            }
        }
        wanted
    }
}

/// The cores that the collector's affinity and its control group allow.
fn core_count() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_added_only_after_falling_behind_and_go_once_the_collector_keeps_up() {
        let mut demand = Demand::default();
        assert!(demand.update(1000 * HALF_LIFE, 16, false) <= 1);
        let start = 1001 * HALF_LIFE;
        assert_eq!(demand.update(start, 16, true), 16);
        assert_eq!(demand.update(start + 1, 3, false), 3);
        let later = [0, 1, 2, 3, 4].map(|it| demand.update(start + it * HALF_LIFE, 16, false));
        assert_eq!(later, [16, 8, 4, 2, 1]);
    }
}
