//! Follows processes and their mappings through time, and unwinds each stack in the address
//! space that it was taken in.

use super::{
    Event, Moment, Program, RawSample, SamplingPlan, StackCopy,
    address_space::{AddressSpace, current_mappings},
    event::EventReceiver,
    module::Modules,
    moments::{Meaning, Meanings, ThreadClocks},
    perf_map::{Leftovers, PerfMap},
    python_frames::{PythonStack, Readings},
    tail_calls::TailCallStubs,
    unwind::{Outcome, Place, Target, Unwinder},
    waits::{Catch, Cause, WaitEvent, Waited},
};
use crossbeam_channel::Sender;
use foldhash::HashMap;
use rocsys_trace_schema::{Nanos, WaitKind};
use std::{
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

/// Reading `/proc/PID/maps` holds up the program's own `mmap` calls, so it is done sparingly.
const REREAD_PAUSE_FACTOR: u32 = 100;
/// Samples can trail the end of their process, so this many dead ones are remembered.
const DEAD_KEPT: usize = 256;

pub(super) struct Unwound {
    pub in_kernel: bool,
    /// Innermost first.
    pub places: Vec<Place>,
    pub outcome: Outcome,
    pub python: Option<PythonStack>,
}

/// A count has no stack, and a wait may have none.
pub(super) type Batch = Vec<(Moment, Option<Arc<Unwound>>)>;

struct Process {
    program: Arc<Program>,
    space: AddressSpace,
    perf_map: Rc<RefCell<PerfMap>>,
    /// Each live thread's place in the order of creation.
    threads: HashMap<u32, u32>,
    threads_started: u32,
    next_reread: Instant,
}

/// The number, the kind and the stack of a catch.
type UnwoundCatch = (u64, WaitKind, Option<Arc<Unwound>>);

/// A thread that the watcher knows. It outlasts an `exec`.
#[derive(Default)]
struct Thread {
    clocks: ThreadClocks,
    python: Readings,
    /// Its last two catches, the latest first.
    catches: [Option<UnwoundCatch>; 2],
    /// Where it was last seen, which is the best guess at where it is preempted.
    last_stack: Option<Arc<Unwound>>,
}

struct Tracker {
    plan: SamplingPlan,
    processes: HashMap<u32, Process>,
    watched: HashMap<u32, Thread>,
    /// For the threads that end before the watcher sees them.
    unwatched: ThreadClocks,
    dead: VecDeque<u32>,
    modules: Modules,
    leftovers: Rc<Leftovers>,
    unwinder: Unwinder,
    batch: Batch,
}

pub(super) fn run(
    plan: SamplingPlan,
    events: EventReceiver,
    stubs: Arc<TailCallStubs>,
    leftovers: Leftovers,
    unwound: &Sender<Batch>,
) {
    let (processes, watched, unwatched, dead, batch) = Default::default();
    let (modules, leftovers, unwinder) = (Modules::new(), Rc::new(leftovers), Unwinder::new(stubs));
    let mut tracker =
        Tracker { plan, processes, watched, unwatched, dead, modules, leftovers, unwinder, batch };
    for events in events {
        events.iter().for_each(|event| tracker.look_ahead(event));
        events.into_iter().for_each(|event| tracker.apply(event));
        if !tracker.batch.is_empty() && unwound.send(std::mem::take(&mut tracker.batch)).is_err() {
            return;
        }
    }
}

impl Process {
    fn new(program: Program, parent: Option<&Self>, leftovers: &Rc<Leftovers>) -> Self {
        let inherited = parent.map(|it| Rc::clone(&it.perf_map));
        Self {
            space: parent.map(|it| it.space.clone()).unwrap_or_default(),
            perf_map: Rc::new(PerfMap::new(program.pid, Rc::clone(leftovers), inherited).into()),
            threads: [(program.pid, 0)].into_iter().collect(),
            threads_started: 1,
            next_reread: Instant::now(),
            program: Arc::new(program),
        }
    }
}

impl Tracker {
    fn process(&mut self, pid: u32) -> &mut Process {
        let unannounced =
            || Process::new(Program { pid, ..Program::default() }, None, &self.leftovers);
        self.processes.entry(pid).or_insert_with(unannounced)
    }

    /// A sample needs the readings of Python's frames that follow it too.
    fn look_ahead(&mut self, event: &Event) {
        if let Event::Wait { tid, event: WaitEvent::Interpreting(time, frames), .. } = event {
            self.watched.entry(*tid).or_default().python.add(*time, Arc::clone(frames));
        }
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Sample(sample) => self.sampled(&sample),
            Event::Counted { pid, tid, time, increases } => {
                let counts = increases.into_iter().map(|it| (time, it.1, Meaning::Count(it.0)));
                self.add(pid, tid, counts.collect(), &None);
            }
            Event::Wait { pid, tid, event } => match event {
                WaitEvent::Watched => _ = self.watched.entry(tid).or_default(),
                WaitEvent::Interpreting(..) => {}
                WaitEvent::Caught(catch) => self.caught(pid, tid, *catch),
                WaitEvent::Waited(waited) => self.waited(pid, tid, &waited),
                WaitEvent::Unwatched => _ = self.watched.remove(&tid),
            },
            Event::Mapped { pid, mapping, is_lasting } => {
                let module = self.modules.get(pid, &mapping);
                self.process(pid).space.map(&mapping, module, is_lasting);
            }
            Event::Unloaded { pid } => {
                let process = self.process(pid);
                process.space.keep_only_lasting();
                process.next_reread = Instant::now();
            }
            Event::Forked { pid, parent_pid, time } => {
                let parent = self.processes.get(&parent_pid);
                let name = parent.map(|it| it.program.name.clone()).unwrap_or_default();
                let program = Program { pid, parent_pid, name, start: time };
                let process = Process::new(program, parent, &self.leftovers);
                self.processes.insert(pid, process);
            }
            Event::Executed { pid, name, time } => self.executed(pid, name, time),
            Event::ThreadStarted { pid, tid, index } => {
                let process = self.process(pid);
                process.threads.insert(tid, index.unwrap_or(process.threads_started));
                process.threads_started += 1;
            }
            Event::ThreadEnded { pid, tid } => self.thread_ended(pid, tid),
            Event::ProcessEnded { pid } => {
                self.process(pid).threads = [(pid, 0)].into_iter().collect();
                self.thread_ended(pid, pid);
            }
        }
    }

    fn executed(&mut self, pid: u32, name: String, start: Nanos) {
        let parent_pid = self.processes.get(&pid).map_or(0, |it| it.program.parent_pid);
        let program = Program { pid, parent_pid, name, start };
        self.processes.insert(pid, Process::new(program, None, &self.leftovers));
    }

    fn thread_ended(&mut self, pid: u32, tid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if process.threads.remove(&tid).is_some() && process.threads.is_empty() {
            self.dead.push_back(pid);
        }
        if self.dead.len() > DEAD_KEPT
            && let Some(oldest) = self.dead.pop_front()
            && self.processes.get(&oldest).is_some_and(|it| it.threads.is_empty())
        {
            self.processes.remove(&oldest);
        }
    }

    /// A thread's last wait is reported after its end, so a watched thread keeps its index.
    fn clocks(&mut self, pid: u32, tid: u32) -> (&mut ThreadClocks, &SamplingPlan) {
        let index = self.process(pid).threads.get(&tid).copied();
        self.unwatched.index = None;
        let clocks = self.watched.get_mut(&tid).map_or(&mut self.unwatched, |it| &mut it.clocks);
        clocks.index = index.or(clocks.index);
        (clocks, &self.plan)
    }

    fn sampled(&mut self, sample: &RawSample) {
        let &RawSample { pid, tid, time, weight, in_kernel, ref stack } = sample;
        let (clocks, plan) = self.clocks(pid, tid);
        let meanings = clocks.ran(plan, time, weight);
        if meanings.is_empty() {
            return;
        }
        let (places, outcome) =
            stack.as_ref().map_or((Vec::new(), Outcome::Complete), |it| self.unwind(pid, it));
        let python = self.watched.get_mut(&tid).and_then(|thread| thread.python.near(time));
        let stack = Some(Arc::new(Unwound { in_kernel, places, outcome, python }));
        if let Some(thread) = self.watched.get_mut(&tid) {
            thread.last_stack.clone_from(&stack);
        }
        self.add(pid, tid, meanings, &stack);
    }

    fn caught(&mut self, pid: u32, tid: u32, Catch { number, kind, stack, python }: Catch) {
        self.clocks(pid, tid);
        let python = python.map(|frames| PythonStack { certain: frames.len(), frames });
        let unwound = stack.map(|it| self.unwind(pid, &it)).filter(|it| !it.0.is_empty());
        let stack = unwound.map(|(places, outcome)| {
            Arc::new(Unwound { in_kernel: false, places, outcome, python })
        });
        let Some(Thread { catches, last_stack, .. }) = self.watched.get_mut(&tid) else { return };
        if catches[0].as_ref().is_some_and(|it| it.0 != number) {
            catches.swap(0, 1);
        }
        last_stack.clone_from(&stack);
        catches[0] = Some((number, kind, stack));
    }

    fn waited(&mut self, pid: u32, tid: u32, waited: &Waited) {
        let Some(thread) = self.watched.get(&tid) else { return };
        let mut catches = thread.catches.iter().flatten();
        let (kind, stack) = match catches.find(|it| waited.cause == Cause::Caught(it.0)) {
            Some((_, kind, stack)) => (*kind, stack.clone()),
            None if waited.cause == Cause::Preempted => {
                (WaitKind::Preempted, thread.last_stack.clone())
            }
            None => (WaitKind::Blocked, None),
        };
        let (clocks, plan) = self.clocks(pid, tid);
        let meanings = clocks.waited(plan, &waited.time, waited.duration, kind);
        self.add(pid, tid, meanings, &stack);
    }

    fn add(&mut self, pid: u32, tid: u32, meanings: Meanings, stack: &Option<Arc<Unwound>>) {
        for (time, weight, meaning) in meanings {
            let program = Arc::clone(&self.process(pid).program);
            self.batch.push((Moment { program, tid, time, weight, meaning }, stack.clone()));
        }
    }

    fn unwind(&mut self, pid: u32, stack: &StackCopy) -> (Vec<Place>, Outcome) {
        let Some(process) = self.processes.get_mut(&pid) else {
            return (Vec::new(), Outcome::UnknownCode);
        };
        let mut unwind = |Process { space, perf_map, .. }: &Process| {
            self.unwinder.unwind(&Target { pid, space, perf_map, stack })
        };
        let unwound = unwind(process);
        // Read the memory map again: timers do not report every mapping, and perf can lose one.
        if unwound.1 != Outcome::UnknownCode || Instant::now() < process.next_reread {
            return unwound;
        }
        let began = Instant::now();
        let mappings = current_mappings(pid);
        let pause = (began.elapsed() * REREAD_PAUSE_FACTOR).min(Duration::from_secs(1));
        let mut is_news = false;
        for mapping in mappings {
            let ends = [mapping.start, mapping.end - 1];
            if ends.into_iter().any(|address| process.space.find(address).is_none()) {
                process.space.map(&mapping, self.modules.get(pid, &mapping), false);
                is_news = true;
            }
        }
        if !is_news {
            process.next_reread = began + pause;
        }
        unwind(process)
    }
}
