//! Gives each snapshot the number that the whole job uses for it, and adds stacks where wanted.
//!
//! A rank's own trigger first becomes a command, which the rank then obeys as all others do.

use super::{
    Run,
    membership::{Link, Outgoing},
    messages::{Cause, Outcome},
};
use crate::{sampling::add_current_stacks, snapshots::Request};
use rocsys_trace_schema::{Nanos, Reason, Snapshot, Whereabouts};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    thread::{self, JoinHandle},
};

/// After this long, a rank takes its snapshot without the others.
const SHARING_TIMEOUT: Nanos = 5_000_000_000;
/// A command has room for this much of a slow slice's name.
const MAX_NAME_LEN: usize = 120;

/// A command that is answered once its snapshot has been written.
pub(super) struct Awaited {
    pub command: u64,
    pub ends_window: bool,
}

/// A `Snapshot` command.
pub(super) struct Order {
    pub command: u64,
    pub id: u32,
    pub stacks: bool,
    pub cause: Option<Cause>,
    /// The time at which the snapshot should begin, if that is earlier than usual.
    pub start: Option<Nanos>,
}

struct TakingStacks {
    request: Request,
    awaited: Vec<Awaited>,
    thread: JoinHandle<Vec<Whereabouts>>,
}

#[derive(Default)]
pub(super) struct SharedSnapshots {
    rank: Option<u32>,
    /// This rank's own that have no number yet, each with the time until which it waits for one.
    unnumbered: Vec<(Request, Nanos)>,
    /// The snapshot numbers that this rank had to choose without the others.
    unshared: BTreeSet<u32>,
    taking_stacks: Vec<TakingStacks>,
    being_written: BTreeMap<u32, Vec<Awaited>>,
    refused: Vec<Outcome>,
    pub written: u32,
}

fn wants_stacks(request: &Request) -> bool {
    matches!(request.snapshot.reason, Reason::Stuck { .. })
}

impl SharedSnapshots {
    pub(super) fn new(rank: Option<u32>) -> Self {
        Self { rank, ..Self::default() }
    }

    /// Any snapshot that a rank has asked for since the command `after` will do.
    pub(super) fn trigger(
        &mut self,
        request: Request,
        link: Option<&Link>,
        after: u64,
        now: Nanos,
    ) {
        let mut reason = request.snapshot.reason.clone();
        if let Reason::Slow(slow) = &mut reason {
            slow.name = slow.name.chars().take(MAX_NAME_LEN).collect();
            (slow.subject, slow.neighbours) = Default::default();
        }
        let (cause, stacks) = (Cause { rank: self.rank, reason }, wants_stacks(&request));
        link.inspect(|link| link.send(Outgoing::Trigger { cause, stacks, after }));
        self.unnumbered.push((request, if link.is_some() { now + SHARING_TIMEOUT } else { 0 }));
    }

    /// The last trigger could not be passed on.
    pub(super) fn stop_waiting(&mut self) {
        self.unnumbered.iter_mut().for_each(|it| it.1 = 0);
    }

    /// `since` is when the switch last changed.
    pub(super) fn obey(&mut self, order: Order, since: Nanos, now: Nanos, run: &mut Run<'_>) {
        let Order { command, id, stacks, cause, start } = order;
        if self.unshared.contains(&id) {
            let error = format!("it has a snapshot {id} already; ask again");
            return self.refused.extend(cause.is_none().then(|| Outcome::of(command, Some(error))));
        }
        let awaited =
            Vec::from_iter(cause.is_none().then_some(Awaited { command, ends_window: false }));
        let is_served = |it: &mut (Request, _)| cause.is_some() && stacks >= wants_stacks(&it.0);
        let own = self.unnumbered.extract_if(.., is_served).map(|it| it.0);
        let mut request = own.max_by_key(wants_stacks).unwrap_or_else(|| {
            if cause.is_some() {
                run.snapshots.note_followed(now);
            }
            let (rank, reason) = cause.map_or((None, Reason::Requested), |it| (it.rank, it.reason));
            let snapshot = Snapshot { reason, time: now, rank, ..Snapshot::default() };
            Request { snapshot, start, end: stacks.then_some(now) }
        });
        request.snapshot.number = id;
        match stacks {
            true => self.take_stacks(request, awaited, since, now, run),
            false => self.request(request, awaited, run),
        }
    }

    pub(super) fn request(&mut self, request: Request, awaited: Vec<Awaited>, run: &mut Run<'_>) {
        self.being_written.entry(request.snapshot.number).or_default().extend(awaited);
        run.snapshots.request(request, &mut run.output.recorder);
    }

    /// Looking up names can take seconds, in which the rings must still be drained.
    fn take_stacks(
        &mut self,
        request: Request,
        awaited: Vec<Awaited>,
        since: Nanos,
        now: Nanos,
        run: &mut Run<'_>,
    ) {
        let mut processes =
            Vec::from_iter(run.processes.iter_mut().map(|it| it.whereabouts(since, now)));
        let interpreters = run.observers.interpreters.clone();
        let work = move || {
            add_current_stacks(&mut processes, &interpreters);
            processes
        };
        match thread::Builder::new().name("stacks".into()).spawn(work) {
            Ok(thread) => self.taking_stacks.push(TakingStacks { request, awaited, thread }),
            Err(error) => {
                run.output.recorder.report_loss(format!("a snapshot has no stacks: {error}"));
                self.request(request, awaited, run);
            }
        }
    }

    fn add_stacks(
        &mut self,
        TakingStacks { mut request, awaited, thread }: TakingStacks,
        run: &mut Run<'_>,
    ) {
        match thread.join().ok().and_then(|it| serde_json::to_value(it).ok()) {
            Some(value) => _ = request.snapshot.details.insert(Whereabouts::KEY.to_owned(), value),
            None => {
                run.output.recorder.report_loss("a snapshot has no stacks: reading them failed")
            }
        }
        self.request(request, awaited, run);
    }

    fn take_alone(&mut self, mut request: Request, since: Nanos, now: Nanos, run: &mut Run<'_>) {
        let next = self.unshared.last().map_or(0, |last| last + 1).max(run.snapshots.next_number());
        request.snapshot.number = next;
        self.unshared.insert(next);
        if self.rank.is_some() {
            run.output.recorder.warn("other ranks could not be asked to follow a snapshot, since the output directory was full, slow or not writable");
        }
        match wants_stacks(&request) {
            true => self.take_stacks(request, Vec::new(), since, now, run),
            false => self.request(request, Vec::new(), run),
        }
    }

    pub(super) fn step(
        &mut self,
        since: Nanos,
        now: Nanos,
        run: &mut Run<'_>,
        outcomes: &mut Vec<Outcome>,
    ) {
        for (request, _) in Vec::from_iter(self.unnumbered.extract_if(.., |it| it.1 <= now)) {
            self.take_alone(request, since, now, run);
        }
        for done in Vec::from_iter(self.taking_stacks.extract_if(.., |it| it.thread.is_finished()))
        {
            self.add_stacks(done, run);
        }
        outcomes.append(&mut self.refused);
        for finished in run.snapshots.take_finished() {
            self.written += u32::from(finished.result.is_ok());
            let name = finished.path.file_name().map(|it| it.to_string_lossy().into_owned());
            let (file, error) = (name.filter(|_| finished.result.is_ok()), finished.result.err());
            let awaited = self.being_written.remove(&finished.number).into_iter().flatten();
            outcomes.extend(awaited.map(|Awaited { command, ends_window }| Outcome {
                command,
                ends_window,
                file: file.clone(),
                error: error.clone(),
            }));
        }
    }

    /// Whether somebody is waiting for a snapshot.
    pub(super) fn is_busy(&self) -> bool {
        self.being_written.values().any(|awaited| !awaited.is_empty())
    }

    /// From when on `--keep` must drop nothing, for the snapshots that it does not know of yet.
    pub(super) fn held_from(&self) -> Option<Nanos> {
        let requests = self
            .unnumbered
            .iter()
            .map(|it| &it.0)
            .chain(self.taking_stacks.iter().map(|it| &it.request));
        requests.map(|request| request.start.unwrap_or(0)).min()
    }

    pub(super) fn finish(&mut self, now: Nanos, run: &mut Run<'_>) {
        for (request, _) in mem::take(&mut self.unnumbered) {
            self.take_alone(request, now, now, run);
        }
        mem::take(&mut self.taking_stacks).into_iter().for_each(|it| self.add_stacks(it, run));
    }
}
