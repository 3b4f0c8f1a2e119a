//! The collector's loop.

use crate::{
    channel::{Channel, Connection, Control, Handshake, Ready, Request},
    clock::{Clock, boot_time},
    filter::{Filter, SliceFilter},
    hip_layouts,
    memory::SharedMemory,
    observers::Observers,
    out_of_reach::OutOfReach,
    polling::PollingPlan,
    process::{Context, Liveness, Selection, Traced},
    sampling::SamplingPlan,
    survivors,
    untraced::{self, Untraced},
};
use rocsys_trace_schema::{Exit, Nanos, Recorder, Survivor, WriteFailure};
use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll},
    process::{Resource, getrlimit, setrlimit},
};
use std::{
    io, mem,
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    sync::Arc,
};

const MILLISECOND: Nanos = 1_000_000;
/// How long records may stay in a quiet ring, and so what a kill of the collector can lose.
const PASS_INTERVAL: Nanos = 50 * MILLISECOND;

pub struct Options {
    /// The program whose end ends the run.
    pub root_pid: u32,
    pub start: Nanos,
    /// The runtime library, in a folder that only this user can write to.
    pub runtime: PathBuf,
    /// Whether the runtime was told to stamp records with the TSC.
    pub uses_tsc: bool,
    /// How long to wait for other processes once the program has ended.
    pub linger: Nanos,
    /// The names of programs that may go untraced in a complete run.
    pub allowed_untraced: Vec<String>,
    pub throttle: bool,
    /// Whether command lines are recorded whole.
    pub records_secrets: bool,
    pub filter: Filter,
    /// The names of the selected regions, each with its first ordinal.
    pub selected_regions: Vec<(String, u64)>,
    pub sampling: Option<SamplingPlan>,
    pub polling: Option<PollingPlan>,
}

struct Collector {
    channel: Channel,
    /// `None` once the launcher has sent its request, or has gone.
    control: Option<Control>,
    wake: Arc<OwnedFd>,
    root: Liveness,
    pending_connections: Vec<Connection>,
    processes: Vec<Traced>,
    has_traced_any: bool,
    untraced: Untraced,
    out_of_reach: OutOfReach,
    context: Context,
}

/// Records until the program has ended. The outer error is a failure to start.
pub fn collect(
    channel: Channel,
    untraced: Untraced,
    control: Control,
    recorder: Recorder,
    options: Options,
) -> io::Result<Result<(), WriteFailure>> {
    // Each traced process takes addresses for its rings, and a descriptor if one can be spared.
    for resource in [Resource::Nofile, Resource::As] {
        let mut limit = getrlimit(resource);
        limit.current = limit.maximum;
        _ = setrlimit(resource, limit);
    }
    hip_layouts::serve(&channel, &options.runtime)?;
    let clock = Clock::new(options.uses_tsc);
    let mut collector = Collector {
        channel,
        wake: Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
        root: Liveness::of(options.root_pid),
        pending_connections: Vec::new(),
        processes: Vec::new(),
        has_traced_any: false,
        untraced,
        out_of_reach: OutOfReach::default(),
        control: None,
        context: Context {
            recorder,
            record_cost: clock.record_cost(),
            clock,
            slices: SliceFilter::new(&options.filter, options.start),
            selection: Selection::default(),
            observers: Observers::start(&options)?,
            options,
        },
    };
    control.say_ready(Ready { uses_perf: collector.context.observers.uses_perf() });
    collector.control = Some(control);
    let exit = collector.run();
    let Collector { mut context, has_traced_any, untraced, .. } = collector;
    context.observers.finish(&mut context.recorder);
    if rocsys_system::debug_info::has_a_file_shrunk() {
        context.recorder.report_loss(
            "a program or library was overwritten during the run, so some samples lack names or callers",
        );
    }
    let has_untraced = untraced.finish(&context.options.allowed_untraced, &mut context.recorder);
    if !has_traced_any && !has_untraced {
        context.recorder.report_loss(
            "no process loaded the runtime, so no ranges, calls or kernels were recorded",
        );
    }
    context.selection.warn_of_misses(&context.options.selected_regions, &mut context.recorder);
    Ok(context.recorder.finish(exit))
}

impl Collector {
    fn run(&mut self) -> Option<Exit> {
        let mut last_flush = 0;
        let exit = loop {
            let request = self.control.as_ref().and_then(Control::next_request);
            let is_orphan_done = self.control.is_none() && self.root.has_ended();
            let now = self.pass();
            match request {
                Some(Request::Finish(exit)) => break Some(exit),
                Some(Request::Detach) => {
                    self.release_all();
                    return None;
                }
                Some(Request::LauncherGone) => self.control = None,
                None if is_orphan_done => break None,
                None => {}
            }
            if now - last_flush >= PASS_INTERVAL / 2 {
                self.context.recorder.flush();
                last_flush = now;
            }
            self.sleep(PASS_INTERVAL);
        };
        self.control = None;
        self.linger();
        exit
    }

    /// Gives the program's other processes a moment to end, and names those that do not.
    fn linger(&mut self) {
        self.context.recorder.flush();
        let deadline = boot_time().saturating_add(self.context.options.linger);
        loop {
            let mut survivors = survivors::find(self.context.options.root_pid, self.channel.name());
            let now = self.pass();
            let traced: Vec<Survivor> = self.processes.iter().map(Traced::as_survivor).collect();
            survivors.retain(|it| traced.iter().all(|traced| traced.pid != it.pid));
            survivors.extend(traced);
            if survivors.is_empty() || now >= deadline {
                survivors.into_iter().for_each(|it| self.context.recorder.still_running(it));
                return self.release_all();
            }
            self.sleep((deadline - now).min(PASS_INTERVAL / 2));
        }
    }

    fn release_all(&mut self) {
        for process in mem::take(&mut self.processes) {
            process.finish(&mut self.context, None);
        }
    }

    /// Takes in new processes, drains all, and lets go of those that have ended.
    fn pass(&mut self) -> Nanos {
        // Asked first: a process that has ended by now has also announced any later image.
        self.processes.iter_mut().for_each(Traced::check_liveness);
        self.admit();
        self.untraced.drain();
        let (ticks, now) = self.context.clock.mark();
        for process in &mut self.processes {
            process.drain(&mut self.context, ticks);
            process.free_quiet_rings(now);
        }
        for process in self.processes.extract_if(.., |process| process.ended_at().is_some()) {
            let end = process.ended_at();
            process.finish(&mut self.context, end);
        }
        self.context.observers.record(now, &mut self.processes, &mut self.context.recorder);
        now
    }

    fn admit(&mut self) {
        while let Some(connection) = self.channel.accept() {
            match connection {
                Ok(connection) => self.try_handshake(connection),
                Err(refused) => self.untraced.add(refused),
            }
        }
        mem::take(&mut self.pending_connections)
            .into_iter()
            .for_each(|connection| self.try_handshake(connection));
    }

    fn try_handshake(&mut self, connection: Connection) {
        let pid = connection.pid;
        // An earlier image of the same process goes first.
        if let Some(earlier) =
            self.pending_connections.iter().position(|earlier| earlier.pid == pid)
        {
            let earlier = self.pending_connections.remove(earlier);
            self.try_handshake(earlier);
        }
        let memory = match connection.receive_handshake() {
            Handshake::NotYet => return self.pending_connections.push(connection),
            Handshake::Memory(memory) => SharedMemory::open(memory, Arc::clone(&self.wake)),
            Handshake::MemoryLost => Err(rustix::io::Errno::MFILE.into()),
            Handshake::HungUp => return,
        };
        let context = &mut self.context;
        match memory {
            Ok(memory) => {
                context.clock.mark();
                let start = Traced::start_of(&memory, context);
                let earlier = self.processes.iter().position(|process| process.pid() == pid);
                if let Some(earlier) = earlier {
                    self.processes.remove(earlier).finish(context, Some(start));
                }
                let process = Traced::new(pid, memory, context);
                let (name, options) = (process.as_survivor().name, &context.options);
                let remote = (!options.allowed_untraced.contains(&name))
                    .then(|| self.out_of_reach.remote_commands(&name));
                let mpi = (!options.filter.hidden_kinds.contains(&"mpi_call"))
                    .then(|| self.out_of_reach.static_mpi(pid, &name));
                for loss in [remote, mpi].into_iter().flatten().flatten() {
                    context.recorder.report_loss(loss);
                }
                self.processes.push(process);
                self.has_traced_any = true;
            }
            Err(error) => {
                let cause = format!("the collector cannot use its shared memory: {error}");
                self.untraced.add(untraced::describe(pid, cause));
            }
        }
    }

    fn sleep(&mut self, limit: Nanos) {
        _ = rustix::io::read(&*self.wake, &mut [0; 8]);
        self.processes.iter().for_each(Traced::allow_ringing);
        if self.processes.iter().any(Traced::is_filling) {
            return;
        }
        let descriptors = [self.channel.as_fd(), self.wake.as_fd()]
            .into_iter()
            .chain(self.control.as_ref().map(Control::as_fd))
            .chain(self.pending_connections.iter().map(Connection::as_fd))
            .chain(self.processes.iter().filter_map(Traced::end_descriptor));
        let mut waits: Vec<_> =
            descriptors.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        _ = poll(&mut waits, Some(&Timespec { tv_sec: 0, tv_nsec: limit as i64 }));
    }
}
