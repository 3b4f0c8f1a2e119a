//! Control from outside: starts, stops, status, and snapshots that all ranks of a job take together.
//!
//! ```text
//! rocsys-control ──▶ a folder in the ◀──▶ a thread of ──▶ the drain ──▶ a word in each
//! other ranks    ──▶ output directory     the collector   loop          process's shared memory
//! ```

mod directory;
mod membership;
mod messages;
mod shared_snapshots;
mod stuck;
mod switch;
mod window;

pub use directory::{ControlFolder, FOLDER_PREFIX, OpenError};
pub use membership::{Membership, pid_space};
pub use messages::{Command, Identity, Member, Outcome, State, Status, VERSION};

use crate::{
    boot_time,
    observers::Observers,
    options::Options,
    process::{GPU_MEMORY, Output, TracedProcess},
    snapshots::{Request, Snapshots, usual_start},
    untraced::Untraced,
};
use membership::{Incoming, Link, Outgoing};
use rocsys_trace_schema::Nanos;
use shared_snapshots::{Awaited, SharedSnapshots};
use std::{collections::VecDeque, io, mem, os::fd::OwnedFd, sync::Arc};
use stuck::StuckWatch;
use switch::RunSwitch;
use window::Window;

const MILLISECOND: Nanos = 1_000_000;
/// GPU work is reported about this late.
const GPU_DELAY: Nanos = 200 * MILLISECOND;

/// The parts of the collector that commands act on.
pub(crate) struct Run<'a> {
    pub processes: &'a mut [TracedProcess],
    pub output: &'a mut Output,
    pub observers: &'a mut Observers,
    pub snapshots: &'a mut Snapshots,
    pub untraced: &'a Untraced,
    pub allowed_untraced: &'a [String],
}

pub(crate) struct OutsideControl {
    /// `None` if the output directory has no room for the folder.
    link: Option<Link>,
    /// They wait while the switch is changing.
    commands: VecDeque<(u64, Command)>,
    last_read: u64,
    last_obeyed: u64,
    outcomes: Vec<Outcome>,
    switch: RunSwitch,
    /// What to do once the switch has changed.
    after_switch: Option<AfterSwitch>,
    window: Option<Window>,
    stuck: Option<StuckWatch>,
    snapshots: SharedSnapshots,
}

enum AfterSwitch {
    Open(Window),
    /// The snapshot of the window that has ended, if any, and the `Stop` that ended it, if any.
    Close(Option<(Request, u64)>, Option<u64>),
}

impl OutsideControl {
    /// Call before the program starts.
    pub(crate) fn start(
        options: &Options,
        untraced: &Untraced,
        wake: &Arc<OwnedFd>,
    ) -> io::Result<Self> {
        let membership = options.membership.as_ref();
        let seen = membership.map_or(0, Membership::seen);
        untraced.set_switch(!options.starts_switched_off);
        Ok(Self {
            link: membership.map(|it| Link::start(it.clone(), Arc::clone(wake))).transpose()?,
            commands: VecDeque::new(),
            last_read: seen,
            last_obeyed: seen,
            outcomes: Vec::new(),
            switch: RunSwitch::new(!options.starts_switched_off, options.start),
            after_switch: None,
            window: None,
            stuck: options.stuck_limit.map(StuckWatch::new),
            snapshots: SharedSnapshots::new(membership.and_then(Membership::rank)),
        })
    }

    /// Sets the switch of a new process as the run's is.
    pub(crate) fn admit(&self, process: &mut TracedProcess, output: &mut Output) {
        self.switch.admit(process, output);
    }

    /// Takes a snapshot for a reason of this rank's, and has the other ranks follow.
    pub(crate) fn trigger(&mut self, request: Request, now: Nanos) {
        self.snapshots.trigger(request, self.link.as_ref(), self.last_obeyed, now);
    }

    /// Call after each pass, which has drained the rings up to `now`.
    pub(crate) fn step(&mut self, now: Nanos, run: &mut Run<'_>) {
        let was_read = self.last_read;
        self.receive();
        if let Some(end) = self.window.as_mut().and_then(|it| it.end(now, &run.output.recorder)) {
            self.end_window(end, run);
        }
        while self.settle(run)
            && let Some((number, command)) = self.commands.pop_front()
        {
            self.obey(number, command, now, run);
        }
        let on_since = self.switch.on_since();
        if let Some(request) = self.stuck.as_mut().and_then(|it| it.check(on_since, now, run)) {
            self.trigger(request, now);
        }
        self.snapshots.step(self.switch.changed_at(), now, run, &mut self.outcomes);
        let holds = [
            self.window.as_ref().and_then(Window::held_from),
            self.stuck.as_ref().and_then(StuckWatch::held_from),
            self.snapshots.held_from(),
            self.closing_window_start(),
        ];
        run.output.recorder.hold_from(holds.into_iter().flatten().min());
        if let Some(link) = &self.link
            && (was_read != self.last_read || !self.outcomes.is_empty())
        {
            let (seen, status) = (self.last_read, self.status(now, run));
            link.send(Outgoing::Report { seen, status, outcomes: mem::take(&mut self.outcomes) });
        }
        self.outcomes.clear();
    }

    /// How long the drain loop may sleep.
    pub(crate) fn patience(&self, now: Nanos) -> Nanos {
        match &self.window {
            _ if self.after_switch.is_some() => 2 * MILLISECOND,
            _ if self.snapshots.is_busy() => 5 * MILLISECOND,
            Some(window) => window.patience(now),
            None => Nanos::MAX,
        }
    }

    /// Asks for the snapshots that are still due. The program has ended.
    pub(crate) fn finish(&mut self, run: &mut Run<'_>) {
        let now = boot_time();
        self.link.iter_mut().for_each(Link::close);
        self.receive();
        for (number, command) in mem::take(&mut self.commands) {
            if matches!(command, Command::Snapshot { .. }) {
                self.obey(number, command, now, run);
            }
        }
        let open = self.window.take().map(|window| window.into_request(now));
        let closing = match self.after_switch.take() {
            Some(AfterSwitch::Close(window, _)) => window,
            _ => None,
        };
        for (request, _) in open.into_iter().chain(closing) {
            self.snapshots.request(request, Vec::new(), run);
        }
        self.snapshots.finish(now, run);
        if !self.switch.has_been_on() {
            run.output.recorder.warn(
                "nothing was recorded, since the run began paused and `rocsys-control start` never came",
            );
        }
    }

    fn receive(&mut self) {
        for incoming in self.link.iter().flat_map(|link| link.incoming.try_iter()) {
            match incoming {
                Incoming::Command(number, command) => {
                    self.last_read = number;
                    self.commands.push_back((number, command));
                }
                Incoming::NotShared => self.snapshots.stop_waiting(),
            }
        }
    }

    fn obey(&mut self, number: u64, command: Command, now: Nanos, run: &mut Run<'_>) {
        self.last_obeyed = number;
        match command {
            Command::Status => {}
            Command::Start { id, ns, steps } => {
                self.begin_window(Window::new(number, id, ns, steps), run)
            }
            Command::Stop => {
                self.switch.turn_off(run);
                let window = self.window.take().map(|it| it.into_request(self.switch.changed_at()));
                self.after_switch = Some(AfterSwitch::Close(window, Some(number)));
            }
            Command::Snapshot { stacks: false, cause: None, .. } if !self.switch.has_been_on() => {
                let error =
                    "it has recorded nothing yet; use `start` first, or `snapshot --stacks`";
                self.outcomes.push(Outcome::of(number, Some(error.to_owned())));
            }
            Command::Snapshot { id, stacks, cause } => {
                let start = match self.switch.on_since() {
                    Some(_) => self.stuck.as_ref().and_then(StuckWatch::held_from),
                    // What was recorded last may be long ago.
                    None => Some(usual_start(self.switch.changed_at(), &run.output.recorder)),
                };
                if let Some(stuck) = self.stuck.as_mut().filter(|_| stacks && cause.is_some()) {
                    stuck.note_snapshot(now);
                }
                let order = shared_snapshots::Order { command: number, id, stacks, cause, start };
                self.snapshots.obey(order, self.switch.changed_at(), now, run);
            }
        }
    }

    fn begin_window(&mut self, mut window: Window, run: &mut Run<'_>) {
        if self.switch.on_since().is_none() {
            window.stops_at_end = true;
            self.switch.turn_on(run);
            self.after_switch = Some(AfterSwitch::Open(window));
            return;
        }
        self.outcomes.push(Outcome::of(window.command, None));
        if window.has_limit() || self.window.as_ref().is_some_and(Window::has_limit) {
            let now = boot_time();
            if let Some(earlier) = self.window.take() {
                window.stops_at_end = earlier.stops_at_end;
                self.finish_window(earlier.into_request(now), None, run);
            }
            self.window = Some(window.opened(now, &mut run.output.recorder));
        }
    }

    /// The window has reached its limit.
    fn end_window(&mut self, end: Nanos, run: &mut Run<'_>) {
        let Some(window) = self.window.take() else { return };
        if window.stops_at_end {
            self.switch.turn_off(run);
            self.after_switch = Some(AfterSwitch::Close(Some(window.into_request(end)), None));
        } else {
            self.finish_window(window.into_request(end), None, run);
        }
    }

    fn finish_window(
        &mut self,
        (request, start): (Request, u64),
        stop: Option<u64>,
        run: &mut Run<'_>,
    ) {
        let start = Awaited { command: start, ends_window: true };
        let stop = stop.map(|command| Awaited { command, ends_window: false });
        self.snapshots.request(request, stop.into_iter().chain([start]).collect(), run);
    }

    fn closing_window_start(&self) -> Option<Nanos> {
        match &self.after_switch {
            Some(AfterSwitch::Close(Some((request, _)), _)) => request.start,
            _ => None,
        }
    }

    /// Says whether the switch is at rest.
    fn settle(&mut self, run: &mut Run<'_>) -> bool {
        if !self.switch.settle(run) {
            return false;
        }
        match self.after_switch.take() {
            Some(AfterSwitch::Open(window)) => {
                self.outcomes.push(Outcome::of(window.command, None));
                let start = self.switch.changed_at();
                self.window = Some(window.opened(start, &mut run.output.recorder));
            }
            Some(AfterSwitch::Close(Some(window), stop)) => self.finish_window(window, stop, run),
            Some(AfterSwitch::Close(None, stop)) => {
                self.outcomes.extend(stop.map(|it| Outcome::of(it, None)))
            }
            None => {}
        }
        true
    }

    fn status(&self, now: Nanos, run: &Run<'_>) -> Status {
        const MAX_LOSSES: usize = 4;
        const MAX_LOSS_LEN: usize = 240;
        let on_since = self.switch.on_since();
        let is_paused = !run.processes.is_empty()
            && run.processes.iter().all(TracedProcess::is_paused_by_program);
        let progress = run.output.recorder.progress();
        let incidents = progress.incidents.iter().filter(|it| it.0.is_loss());
        let losses =
            incidents.map(|(incident, &count)| incident.describe(count)).chain(progress.losses);
        let untraced = run.untraced.so_far(run.allowed_untraced).into_iter().take(1);
        let losses =
            losses.chain(untraced.map(|it| format!("{} was not traced ({})", it.name, it.cause)));
        let steps = window::main_steps(&run.output.recorder);
        let gpu_time = on_since
            .map(|since| since.max(now.saturating_sub(GPU_MEMORY))..now.saturating_sub(GPU_DELAY));
        Status {
            state: match on_since {
                Some(_) if is_paused => State::PausedByProgram,
                Some(_) => State::Recording,
                None if self.switch.has_been_on() => State::Stopped,
                None => State::Waiting,
            },
            state_ns: now.saturating_sub(self.switch.changed_at()),
            processes: run.processes.len(),
            steps: steps.as_ref().map_or(0, |it| it.count),
            step_ns: steps.map(|it| it.recent_median_ns),
            gpu_busy_percent: gpu_time
                .and_then(|time| run.output.activity.gpu_use(time))
                .map(|it| 100.0 * it),
            silent_ns: on_since
                .map(|since| now.saturating_sub(run.output.progressed_at.unwrap_or(0).max(since))),
            losses: losses
                .take(MAX_LOSSES)
                .map(|it| it.chars().take(MAX_LOSS_LEN).collect())
                .collect(),
            snapshots: self.snapshots.written,
        }
    }
}
