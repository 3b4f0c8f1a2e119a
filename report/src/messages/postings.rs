//! Follows the requests of one recording from their posting to their completion.

use super::{
    fields::{Fields, Operation, RequestLists},
    job::JobThread,
    outcomes::{Outcome, Outcomes, Posting},
    records::{Moment, Posted},
};
use foldhash::HashMap;
use rocsys_trace_schema::{Ending, Nanos, Roles, Run, Slice, ThreadId, sorter::Store};
use std::{collections::VecDeque, io, mem};

/// A loop of polls goes on in a call that follows within this time, or a hundredth of its length.
const POLLING_GAP: Nanos = 2000;
/// More requests with one handle than this were complete from the start.
const MAX_SHARED_HANDLES: usize = 64;

/// Older recordings have only the role of collectives.
#[inline(always)]
pub(crate) fn is_message_passing(slice: &Slice) -> bool {
    slice.roles.intersects(Roles::MESSAGE_PASSING | Roles::COLLECTIVE)
}

/// A call that no other is around.
pub(crate) struct EndedCall {
    /// If it ends a loop of polls, it begins where the call before it did.
    pub moment: Moment,
    /// It can have waited for something that matching will not find.
    pub is_unexplained: bool,
}

/// A process and one of its handles.
type Request = (u32, u64);

struct FailedPolls {
    /// Where the first of several slices began, and where the last one ended.
    begin: Nanos,
    end: Nanos,
    /// Of the last slice.
    length: Nanos,
    is_loop: bool,
}

struct ThreadState {
    facts: JobThread,
    depth: u32,
    lists: RequestLists,
    failed_polls: Option<FailedPolls>,
}

/// Its threads and times are the recording's own.
pub(crate) struct Postings {
    threads: Vec<ThreadState>,
    /// Oldest first. A thread can be given a handle before the call that freed it has ended.
    pending: HashMap<Request, VecDeque<Posting>>,
    /// For each process, the first thread that made a call, and whether another has.
    callers: HashMap<u32, (ThreadId, bool)>,
    persistent: HashMap<Request, Operation>,
    outcomes: Outcomes,
}

impl Postings {
    pub(crate) fn new(run: &Run, store: &Store) -> Self {
        let state = |facts| ThreadState {
            facts,
            depth: 0,
            lists: RequestLists::default(),
            failed_polls: None,
        };
        let threads = JobThread::all_of(run, 0).map(state).collect();
        let (pending, callers, persistent) = Default::default();
        Self { threads, pending, callers, persistent, outcomes: Outcomes::new(store) }
    }

    /// Takes the beginning of each slice that [`is_message_passing`].
    #[inline]
    pub(crate) fn begin(&mut self, slice: &Slice) {
        let thread = &mut self.threads[slice.thread.index()];
        thread.depth += 1;
        let callers = self.callers.entry(thread.facts.process).or_insert((slice.thread, false));
        callers.1 |= callers.0 != slice.thread;
    }

    /// Takes its end. The calls that MPI makes of itself are left out, as they are on other ranks.
    pub(crate) fn end(
        &mut self,
        slice: &Slice,
        end: Nanos,
        ending: Ending,
    ) -> io::Result<Option<EndedCall>> {
        let thread = &mut self.threads[slice.thread.index()];
        thread.depth -= 1;
        if thread.depth > 0 {
            if thread.depth == 1 && slice.is(Roles::INSTANT) {
                Fields::of(slice, &mut thread.lists);
            }
            return Ok(None);
        }
        let mut lists = mem::take(&mut thread.lists);
        let mut fields = Fields::of(slice, &mut lists);
        let begin = thread.join_polls(&fields, !lists.completed.is_empty(), slice.begin, end);
        let moment = Moment { thread: slice.thread.0, slice: slice.id, begin, end };
        let facts = thread.facts;
        if let Some(id) = &mut fields.operation.communicator {
            *id ^= u64::from(facts.world) << 48;
        }
        let is_explained = match fields.is_failed_poll() {
            true => !fields.is_loop,
            false => self.take(&fields, &lists, (moment, ending), facts)?,
        };
        lists.clear();
        self.threads[slice.thread.index()].lists = lists;
        Ok(Some(EndedCall { moment, is_unexplained: !is_explained }))
    }

    /// Says whether all that the call can have waited for can be looked up.
    fn take(
        &mut self,
        fields: &Fields,
        lists: &RequestLists,
        (call, ending): (Moment, Ending),
        JobThread { process, unsure_since, .. }: JobThread,
    ) -> io::Result<bool> {
        let posting =
            |operation| Posting { operation, call, follows_gap: call.end >= unsure_since };
        let operation = fields.operation;
        if let Some(handle) = fields.request {
            self.post((process, handle), posting(operation))?;
        } else if let Some(handle) = fields.persistent_request {
            self.prepare((process, handle), operation);
        } else if let Some(handle) = fields.freed {
            self.persistent.remove(&(process, handle));
            if let Some(Some(posting)) = self.take_pending((process, handle), call.thread) {
                self.outcomes.add(&posting, Outcome::Unknown)?;
            }
        } else if operation.is_collective()
            || operation.roles.intersects(Roles::SENDS | Roles::RECEIVES | Roles::PROBES)
        {
            let outcome = match (ending, fields.result.unwrap_or(0)) {
                (Ending::Normal, 0) => Outcome::Completed(call, fields.status),
                (Ending::Unfinished, _) => Outcome::Unfinished(call),
                // An error of a send alone means that nothing was sent.
                (Ending::Normal, _) if !operation.roles.contains(Roles::RECEIVES) => {
                    return Ok(false);
                }
                _ => Outcome::Unknown,
            };
            let is_known = !matches!(outcome, Outcome::Unknown);
            return Ok(self.outcomes.add(&posting(operation), outcome)? && is_known);
        } else if lists.started.is_empty() {
            return self.complete(lists, call, process);
        }
        for &handle in &lists.started {
            let Some(prepared) = self.persistent.get_mut(&(process, handle)) else { continue };
            let operation = *prepared;
            prepared.sequence = prepared.sequence.map(|count| count + 1);
            self.post((process, handle), posting(operation))?;
        }
        Ok(true)
    }

    /// The starts of a persistent collective count as those of a communicator of its own.
    fn prepare(&mut self, request: Request, mut operation: Operation) {
        operation.is_persistent = true;
        if let (Some(id), Some(sequence)) = (&mut operation.communicator, &mut operation.sequence) {
            *id ^= mem::take(sequence).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        self.persistent.insert(request, operation);
        self.pending.entry(request).or_default();
    }

    /// MPI gives one handle to all requests that are complete at once, and a wait can be missing.
    /// So a handle that is given again is done with, unless another thread can still be returning
    /// from its wait.
    fn post(&mut self, request: Request, posting: Posting) -> io::Result<()> {
        let queue = self.pending.entry(request).or_default();
        let has_threads = || self.callers.get(&request.0).is_some_and(|it| it.1);
        if !queue.is_empty()
            && (posting.follows_gap || !has_threads() || queue.len() == MAX_SHARED_HANDLES)
            && let Some(earlier) = queue.pop_front()
        {
            self.outcomes.add(&earlier, Outcome::Unknown)?;
        }
        queue.push_back(posting);
        Ok(())
    }

    /// The oldest that the thread itself has posted, or else the oldest of all. The outer `None` is
    /// for a handle that no recorded call has given.
    fn take_pending(&mut self, request: Request, thread: u32) -> Option<Option<Posting>> {
        let queue = self.pending.get_mut(&request)?;
        Some(queue.remove(queue.iter().position(|it| it.call.thread == thread).unwrap_or(0)))
    }

    fn complete(&mut self, lists: &RequestLists, call: Moment, process: u32) -> io::Result<bool> {
        let mut statuses = lists.statuses.as_chunks::<3>().0.iter().peekable();
        let mut cancelled = lists.cancelled.iter().peekable();
        let mut is_explained = !lists.completed.is_empty();
        for handle in &lists.completed {
            let status = statuses.next_if(|it| it[0] == *handle);
            let status = status.map_or([None; 2], |it| [it[1], it[2]].map(|it| Some(it as u32)));
            let is_cancelled = cancelled.next_if_eq(&handle).is_some();
            is_explained &= match self.take_pending((process, *handle), call.thread) {
                Some(Some(posting)) if !is_cancelled => {
                    self.outcomes.add(&posting, Outcome::Completed(call, status))?
                }
                known => known.is_some(),
            };
        }
        Ok(is_explained)
    }

    pub(crate) fn finish(mut self) -> io::Result<Posted> {
        for posting in self.pending.values().flatten() {
            self.outcomes.add(posting, Outcome::Unfinished(Moment::UNKNOWN))?;
        }
        self.outcomes.finish()
    }
}

impl ThreadState {
    /// Gives the time since which the thread has been waiting for what a call waits for. A loop of
    /// polls is cut into slices by its length, and by interruptions.
    fn join_polls(&mut self, fields: &Fields, completes: bool, begin: Nanos, end: Nanos) -> Nanos {
        let operation = &fields.operation;
        let receives = operation.roles.intersects(Roles::RECEIVES | Roles::PROBES);
        let only_waits = completes || receives && !operation.roles.contains(Roles::SENDS);
        let may_join = fields.is_failed_poll() || only_waits && fields.request.is_none();
        let joins = |polls: &FailedPolls| {
            let (gap, has_loop) =
                (begin.saturating_sub(polls.end), fields.is_loop || polls.is_loop);
            may_join && (gap <= polls.length / 100 || has_loop && gap <= POLLING_GAP)
        };
        let first = self.failed_polls.take().filter(joins).map_or(begin, |polls| polls.begin);
        if fields.is_failed_poll() {
            let (length, is_loop) = (end - begin, fields.is_loop);
            self.failed_polls = Some(FailedPolls { begin: first, end, length, is_loop });
        }
        first
    }
}
