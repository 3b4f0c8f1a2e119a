//! Looks at every Python thread of the job at a steady rate, from a thread of the collector's.

use super::{
    Interpreters,
    thread::{SampledThread, Stacks},
};
use crate::{boot_time, clock::own_cpu_time, sampling::Moment};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use foldhash::HashMap;
use rocsys_trace_schema::{Frame, Nanos};
use std::{
    hash::{BuildHasher, RandomState},
    io,
    ops::Range,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

/// With many threads, the rate falls so that sampling takes no more than this part of one core.
const CPU_SHARE: u64 = 10;
/// The descriptors of other threads are opened for each look.
const THREADS_WITH_OPEN_FILES: usize = 64;

pub(crate) struct PythonSampler {
    /// A message wakes the thread, and dropping it stops it.
    running: Option<Sender<()>>,
    stacks: Receiver<Stacks>,
}

impl PythonSampler {
    pub(crate) fn start(
        interpreters: Interpreters,
        period: Nanos,
        window: Range<Nanos>,
        is_on: Arc<AtomicBool>,
    ) -> io::Result<Self> {
        let ((running, stop), (out, stacks)) = (bounded(1), unbounded());
        let work = move || run(&interpreters, period, &window, &is_on, &stop, &out);
        thread::Builder::new().name("python".into()).spawn(work)?;
        Ok(Self { running: Some(running), stacks })
    }

    /// The thread sleeps while there is no interpreter, and while recording is stopped.
    pub(crate) fn wake(&self) {
        self.running.iter().for_each(|running| _ = running.try_send(()));
    }

    /// The next [`deliver`](Self::deliver) waits for the last stacks.
    pub(crate) fn stop(&mut self) {
        self.running = None;
    }

    /// Hands over each stack, outermost frame first.
    pub(crate) fn deliver(&self, mut receive: impl FnMut(&Moment, &[Rc<Frame>])) {
        let next = || match self.running {
            Some(_) => self.stacks.try_recv().ok(),
            None => self.stacks.recv().ok(),
        };
        for (moment, frames) in std::iter::from_fn(next).flatten() {
            let frames = frames.iter().map(|it| Rc::new(Frame::clone(&it.frame)));
            receive(&moment, &Vec::from_iter(frames));
        }
    }
}

fn run(
    interpreters: &Interpreters,
    period: Nanos,
    window: &Range<Nanos>,
    is_on: &AtomicBool,
    stop: &Receiver<()>,
    out: &Sender<Stacks>,
) {
    // By the start of their process, its id and their own.
    let mut threads = HashMap::<(Nanos, u32, u32), SampledThread>::default();
    let (mut buffer, random) = ([0; _], RandomState::new());
    let (mut last_look, mut last_cpu_time, mut cost) = (boot_time(), own_cpu_time(), 0);
    loop {
        // At even intervals, samples could fall in step with the program's own loop.
        let mean = period.max(cost * CPU_SHARE);
        let pause =
            Duration::from_nanos(mean * 3 / 4 + random.hash_one(last_look) % (mean / 2 + 1));
        if threads.is_empty() && (interpreters.is_empty() || !is_on.load(Relaxed)) {
            _ = stop.recv();
            last_look = boot_time();
        }
        let is_last = stop.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected);
        let (now, mut stacks) = (boot_time(), Stacks::new());
        let mut earlier = std::mem::take(&mut threads);
        let is_due = !is_last && window.contains(&now) && is_on.load(Relaxed);
        let processes = is_due.then(|| interpreters.threads());
        for (program, tids) in processes.unwrap_or_default() {
            let time = last_look.max(program.start).max(window.start).min(now - 1)..now;
            for tid in tids {
                let key = (program.start, program.pid, tid);
                let keeps_files = threads.len() + earlier.len() < THREADS_WITH_OPEN_FILES;
                let new = || SampledThread::new(program.clone(), tid, keeps_files);
                let mut thread = earlier.remove(&key).unwrap_or_else(new);
                thread.look(time.clone(), interpreters, &mut buffer, &mut stacks);
                threads.insert(key, thread);
            }
        }
        earlier.values_mut().for_each(|thread| thread.end_wait(&mut stacks));
        if out.send(stacks).is_err() || is_last {
            return;
        }
        let before = std::mem::replace(&mut last_cpu_time, own_cpu_time());
        (last_look, cost) = (now, (7 * cost + last_cpu_time - before) / 8);
    }
}
