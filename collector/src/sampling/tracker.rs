//! Follows processes and their mappings through time, and unwinds each sample in the address
//! space that it was taken in.

use super::{
    Event, Moment, Program, RawSample, SamplingPlan,
    address_space::{AddressSpace, current_mappings},
    event::EventReceiver,
    module::Modules,
    tail_calls::TailCallStubs,
    unwind::{Outcome, Place, Stack, Unwinder},
};
use crossbeam_channel::Sender;
use foldhash::HashMap;
use rocsys_trace_schema::Nanos;
use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

/// Reading `/proc/PID/maps` holds up the program's own `mmap` calls, so it is done sparingly.
const REREAD_PAUSE_FACTOR: u32 = 100;
/// Samples can trail the end of their process, so this many dead ones are remembered.
const DEAD_KEPT: usize = 256;

pub(super) struct Unwound {
    pub moment: Moment,
    pub in_kernel: bool,
    /// Innermost first.
    pub places: Vec<Place>,
    pub outcome: Outcome,
}

struct Process {
    program: Arc<Program>,
    space: AddressSpace,
    /// Each live thread's place in the order of creation.
    threads: HashMap<u32, u32>,
    threads_started: u32,
    next_reread: Instant,
}

impl Process {
    fn new(program: Program, space: AddressSpace) -> Self {
        let threads = [(program.pid, 0)].into_iter().collect();
        let (program, next_reread) = (Arc::new(program), Instant::now());
        Self { program, space, threads, threads_started: 1, next_reread }
    }
}

struct Tracker {
    plan: SamplingPlan,
    processes: HashMap<u32, Process>,
    dead: VecDeque<u32>,
    modules: Modules,
    unwinder: Unwinder,
}

pub(super) fn run(
    plan: SamplingPlan,
    events: EventReceiver,
    stubs: Arc<TailCallStubs>,
    unwound: &Sender<Vec<Unwound>>,
) {
    let ((processes, dead), unwinder) = (Default::default(), Unwinder::new(stubs));
    let mut tracker = Tracker { plan, processes, dead, modules: Modules::new(), unwinder };
    for batch in events {
        let stacks: Vec<_> = batch.into_iter().filter_map(|event| tracker.apply(event)).collect();
        if !stacks.is_empty() && unwound.send(stacks).is_err() {
            return;
        }
    }
}

fn process(processes: &mut HashMap<u32, Process>, pid: u32) -> &mut Process {
    let unannounced = || Process::new(Program { pid, ..Program::default() }, Default::default());
    processes.entry(pid).or_insert_with(unannounced)
}

impl Tracker {
    fn apply(&mut self, event: Event) -> Option<Unwound> {
        match event {
            Event::Sample(sample) => return self.unwind(&sample),
            Event::Mapped { pid, mapping, is_lasting } => {
                let module = self.modules.get(pid, &mapping);
                process(&mut self.processes, pid).space.map(&mapping, module, is_lasting);
            }
            Event::Unloaded { pid } => {
                let process = process(&mut self.processes, pid);
                process.space.keep_only_lasting();
                process.next_reread = Instant::now();
            }
            Event::Forked { pid, parent_pid, time } => {
                let parent = self.processes.get(&parent_pid);
                let name = parent.map(|it| it.program.name.clone()).unwrap_or_default();
                let space = parent.map(|it| it.space.clone()).unwrap_or_default();
                let program = Program { pid, parent_pid, name, start: time };
                self.processes.insert(pid, Process::new(program, space));
            }
            Event::Executed { pid, name, time } => self.executed(pid, name, time),
            Event::ThreadStarted { pid, tid } => {
                let process = process(&mut self.processes, pid);
                process.threads.entry(tid).or_insert_with(|| {
                    process.threads_started += 1;
                    process.threads_started - 1
                });
            }
            Event::ThreadEnded { pid, tid } => self.thread_ended(pid, tid),
        }
        None
    }

    fn executed(&mut self, pid: u32, name: String, start: Nanos) {
        let parent_pid = self.processes.get(&pid).map_or(0, |it| it.program.parent_pid);
        let program = Program { pid, parent_pid, name, start };
        self.processes.insert(pid, Process::new(program, AddressSpace::default()));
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

    fn unwind(&mut self, sample: &RawSample) -> Option<Unwound> {
        let &RawSample { pid, tid, time, weight, clock, in_kernel, .. } = sample;
        let plan = self.plan.of(clock).filter(|plan| plan.window.contains(&time))?;
        let process = process(&mut self.processes, pid);
        if let Some(wanted) = &plan.threads {
            process.threads.get(&tid).filter(|&&index| wanted.contains(index))?;
        }
        let moment = Moment { program: Arc::clone(&process.program), tid, time, weight, clock };
        let Some(registers) = &sample.registers else {
            return Some(Unwound { moment, in_kernel, places: vec![], outcome: Outcome::Complete });
        };
        let stack = Stack { address: sample.stack_address, bytes: &sample.stack };
        let (mut places, mut outcome) =
            self.unwinder.unwind(pid, &process.space, registers, &stack);
        // Read the memory map again: timers do not report every mapping, and perf can lose one.
        if outcome == Outcome::UnknownCode && Instant::now() >= process.next_reread {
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
            (places, outcome) = self.unwinder.unwind(pid, &process.space, registers, &stack);
        }
        Some(Unwound { moment, in_kernel, places, outcome })
    }
}
