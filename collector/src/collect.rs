//! The collector's loop.

use crate::{
    channel::{Channel, Connection, Handshake},
    clock::{Clock, boot_time},
    control::{OutsideControl, Run},
    drain_threads::DrainThreads,
    heap::HeapTrimmer,
    hip_layouts,
    launcher::{Control, Ready, Request},
    memory::SharedMemory,
    observers::Observers,
    options::Options,
    out_of_reach::OutOfReach,
    process::{Liveness, Output, TracedProcess},
    snapshots::{SnapshotOptions, Snapshots},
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
    sync::Arc,
};

const MILLISECOND: Nanos = 1_000_000;
/// How long records may stay in a quiet ring, and so what a kill of the collector can lose.
const PASS_INTERVAL: Nanos = 50 * MILLISECOND;

struct Collector {
    channel: Channel,
    /// `None` once the launcher has sent its request, or has gone.
    control: Option<Control>,
    wake: Arc<OwnedFd>,
    root: Liveness,
    pending_connections: Vec<Connection>,
    processes: Vec<TracedProcess>,
    has_traced_any: bool,
    untraced: Untraced,
    out_of_reach: OutOfReach,
    drain_threads: DrainThreads,
    output: Output,
    clock: Clock,
    observers: Observers,
    snapshots: Snapshots,
    outside: OutsideControl,
    options: Options,
}

/// Records until the program has ended. The outer error is a failure to start.
pub fn collect(
    channel: Channel,
    untraced: Untraced,
    control: Control,
    mut recorder: Recorder,
    options: Options,
    snapshots: SnapshotOptions,
) -> io::Result<Result<(), WriteFailure>> {
    // Each traced process takes addresses for its rings, and a descriptor if one can be spared.
    for resource in [Resource::Nofile, Resource::As] {
        let mut limit = getrlimit(resource);
        limit.current = limit.maximum;
        _ = setrlimit(resource, limit);
    }
    hip_layouts::serve(&channel, &options.runtime)?;
    let clock = Clock::new(options.uses_tsc);
    let snapshots = Snapshots::new(snapshots, options.sampling.is_some(), &mut recorder);
    let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let mut collector = Collector {
        outside: OutsideControl::start(&options, &untraced, &wake)?,
        snapshots,
        channel,
        wake,
        root: Liveness::of(options.root_pid),
        pending_connections: Vec::new(),
        processes: Vec::new(),
        has_traced_any: false,
        untraced,
        out_of_reach: OutOfReach::default(),
        control: None,
        drain_threads: DrainThreads::default(),
        output: Output::new(recorder, options.filter.clone(), options.start, clock.record_cost()),
        clock,
        observers: Observers::start(&options)?,
        options,
    };
    control.say_ready(Ready { uses_perf: collector.observers.uses_perf() });
    collector.control = Some(control);
    let exit = collector.run();
    collector.with_outside(|outside, run| outside.finish(run));
    let Collector { output, observers, options, has_traced_any, untraced, mut snapshots, .. } =
        collector;
    let mut recorder = output.recorder;
    observers.finish(&mut recorder);
    if rocsys_system::debug_info::has_a_file_shrunk() {
        recorder.report_loss(
            "a program or library was overwritten during the run, so some samples lack names or callers",
        );
    }
    let has_untraced = untraced.finish(&options.allowed_untraced, &mut recorder);
    if !has_traced_any && !has_untraced {
        recorder.report_loss(
            "no process loaded the runtime, so no ranges, calls or kernels were recorded",
        );
    }
    for request in snapshots.triggered(boot_time(), &mut recorder) {
        snapshots.request(request, &mut recorder);
    }
    snapshots.finish(exit, &mut recorder);
    Ok(recorder.finish(exit))
}

impl Collector {
    fn run(&mut self) -> Option<Exit> {
        let (mut last_flush, mut heap) = (0, HeapTrimmer::default());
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
                self.output.recorder.flush();
                last_flush = now;
            }
            self.take_snapshots(now);
            if self.output.recorder.drops_its_past() {
                heap.trim_if_due(now);
            }
            self.sleep(PASS_INTERVAL.min(self.outside.patience(now)));
        };
        self.control = None;
        if let Some(request) = self.snapshots.crash(exit, boot_time()) {
            self.outside.trigger(request, boot_time());
        }
        self.linger();
        exit
    }

    fn take_snapshots(&mut self, now: Nanos) {
        for request in self.snapshots.triggered(now, &mut self.output.recorder) {
            self.outside.trigger(request, now);
        }
        self.with_outside(|outside, run| outside.step(now, run));
        let Self { snapshots, output, processes, untraced, options, .. } = self;
        if snapshots.is_due(now, &output.recorder) {
            processes.iter_mut().for_each(|process| process.note_so_far(now, output));
        }
        snapshots.advance(now, || untraced.so_far(&options.allowed_untraced), &mut output.recorder);
    }

    fn with_outside(&mut self, work: impl FnOnce(&mut OutsideControl, &mut Run<'_>)) {
        let Self { outside, processes, output, observers, snapshots, untraced, options, .. } = self;
        let allowed_untraced = &options.allowed_untraced;
        work(
            outside,
            &mut Run { processes, output, observers, snapshots, untraced, allowed_untraced },
        );
    }

    /// Gives the program's other processes a moment to end, and names those that do not.
    fn linger(&mut self) {
        self.output.recorder.flush();
        let deadline = boot_time().saturating_add(self.options.linger);
        loop {
            let mut survivors = survivors::find(self.options.root_pid, self.channel.name());
            let now = self.pass();
            let traced: Vec<Survivor> =
                self.processes.iter().map(TracedProcess::as_survivor).collect();
            survivors.retain(|it| traced.iter().all(|traced| traced.pid != it.pid));
            survivors.extend(traced);
            if survivors.is_empty() || now >= deadline {
                survivors.into_iter().for_each(|it| self.output.recorder.still_running(it));
                return self.release_all();
            }
            self.sleep((deadline - now).min(PASS_INTERVAL / 2));
        }
    }

    fn release_all(&mut self) {
        for process in mem::take(&mut self.processes) {
            process.finish(None, &mut self.clock, &mut self.output, &mut self.observers);
        }
        self.output.recorder.note_progress(boot_time());
    }

    /// Takes in new processes, drains all, and lets go of those that have ended.
    fn pass(&mut self) -> Nanos {
        // Asked first: a process that has ended by now has also announced any later image.
        self.processes.iter_mut().for_each(TracedProcess::check_liveness);
        self.admit();
        self.untraced.drain();
        let (ticks, now) = self.clock.mark();
        self.drain_threads.drain(&mut self.processes, (ticks, now), &self.clock, &mut self.output);
        for process in &mut self.processes {
            process.deliver_messages(&mut self.output, &mut self.observers);
            process.free_quiet_rings(now);
        }
        for process in self.processes.extract_if(.., |process| process.ended_at().is_some()) {
            if process.pid() != self.options.root_pid {
                self.snapshots.note_ended(&process);
            }
            let end = process.ended_at();
            process.finish(end, &mut self.clock, &mut self.output, &mut self.observers);
        }
        self.output.recorder.note_progress(now);
        self.observers.record(now, &mut self.processes, &mut self.output.recorder);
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
        match memory {
            Ok(memory) => {
                let Self { processes, clock, output, observers, options, outside, .. } = self;
                clock.mark();
                let start = TracedProcess::start_of(&memory, clock);
                let earlier = processes.iter().position(|process| process.pid() == pid);
                if let Some(earlier) = earlier {
                    processes.remove(earlier).finish(Some(start), clock, output, observers);
                }
                let mut process =
                    TracedProcess::new(pid, memory, start, options, output, observers);
                outside.admit(&mut process, output);
                let name = process.as_survivor().name;
                let remote = (!options.allowed_untraced.contains(&name))
                    .then(|| self.out_of_reach.remote_commands(&name));
                let mpi = (!options.filter.hides_category("mpi"))
                    .then(|| self.out_of_reach.static_mpi(pid, &name));
                for loss in [remote, mpi].into_iter().flatten().flatten() {
                    output.recorder.report_loss(loss);
                }
                processes.push(process);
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
        self.processes.iter().for_each(TracedProcess::rearm_doorbell);
        if self.processes.iter().any(TracedProcess::is_filling) {
            return;
        }
        let descriptors = [self.channel.as_fd(), self.wake.as_fd()]
            .into_iter()
            .chain(self.control.as_ref().map(Control::as_fd))
            .chain(self.pending_connections.iter().map(Connection::as_fd))
            .chain(self.processes.iter().filter_map(TracedProcess::end_descriptor));
        let mut waits: Vec<_> =
            descriptors.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        _ = poll(&mut waits, Some(&Timespec { tv_sec: 0, tv_nsec: limit as i64 }));
    }
}
