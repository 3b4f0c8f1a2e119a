//! The processes, threads and counters of a file.

use crate::import::Cause;
use foldhash::HashMap;
use rocsys_trace_schema::{Counter, CounterId, Nanos, Process, ProcessId, Thread, ThreadId};

/// The most processes, threads or counters in a file.
const MAX_PLACES: usize = 1 << 17;

/// Only processes and threads that have events are written.
#[derive(Default)]
pub(in crate::import) struct Places {
    pub processes: Vec<Process>,
    /// A thread has an end once it has a slice or a sample.
    pub threads: Vec<Thread>,
    pub counters: Vec<Counter>,
    process_ids: HashMap<i64, ProcessId>,
    thread_ids: HashMap<(i64, i64), ThreadId>,
    recent_thread: Option<((i64, i64), ThreadId)>,
}

fn next_id(count: usize, what: &str) -> Result<u32, Cause> {
    match count {
        ..MAX_PLACES => Ok(count as u32),
        _ => Err(Cause::PastLimit(format!("more {what} than the limit of {MAX_PLACES}"))),
    }
}

impl Places {
    /// Outputs show the lower 32 bits of `pid`, and likewise of a `tid`.
    pub(in crate::import) fn process(&mut self, pid: i64) -> Result<ProcessId, Cause> {
        if let Some(&id) = self.process_ids.get(&pid) {
            return Ok(id);
        }
        let id = ProcessId(next_id(self.processes.len(), "processes")?);
        let name = format!("process {}", pid as u32);
        self.processes.push(Process { pid: pid as u32, name, ..Process::default() });
        self.process_ids.insert(pid, id);
        Ok(id)
    }

    #[inline]
    pub(in crate::import) fn thread(&mut self, pid: i64, tid: i64) -> Result<ThreadId, Cause> {
        match self.recent_thread {
            Some((key, id)) if key == (pid, tid) => Ok(id),
            _ => self.find_thread(pid, tid),
        }
    }

    fn find_thread(&mut self, pid: i64, tid: i64) -> Result<ThreadId, Cause> {
        let id = match self.thread_ids.get(&(pid, tid)) {
            Some(&id) => id,
            None => {
                let id = ThreadId(next_id(self.threads.len(), "threads")?);
                let (process, tid_shown, start) = (self.process(pid)?, tid as u32, Nanos::MAX);
                self.threads.push(Thread { process, tid: tid_shown, start, ..Thread::default() });
                self.thread_ids.insert((pid, tid), id);
                id
            }
        };
        self.recent_thread = Some(((pid, tid), id));
        Ok(id)
    }

    pub(in crate::import) fn add_counter(&mut self, counter: Counter) -> Result<CounterId, Cause> {
        let id = CounterId(next_id(self.counters.len(), "counters")?);
        self.counters.push(counter);
        Ok(id)
    }

    /// Extends the life of a thread over a slice, and gives its process.
    #[inline]
    pub(super) fn cover(&mut self, thread: ThreadId, begin: Nanos, end: Nanos) -> ProcessId {
        let thread = &mut self.threads[thread.index()];
        (thread.start, thread.end) = (thread.start.min(begin), thread.end.max(Some(end)));
        thread.process
    }

    /// The process for events that name none: the first that has a slice, preferring one with a pid.
    pub(in crate::import) fn main_process(&mut self) -> Result<ProcessId, Cause> {
        let active = self.threads.iter().filter(|it| it.end.is_some()).map(|it| it.process);
        let first = active.min_by_key(|id| self.processes[id.index()].pid == 0);
        first.map_or_else(|| self.process(0), Ok)
    }
}
