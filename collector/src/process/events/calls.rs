//! Follows what declared events say about progress, and about whom a thread is waiting for.

use super::DeclaredEvents;
use crate::process::{Output, live_thread::LiveThread};
use foldhash::HashMap;
use rocsys_trace_schema::{Call, CallPurpose, EventType, Nanos, Roles, Value};

/// A program that keeps making communicators must not fill the collector's memory.
const MAX_COMMUNICATORS: usize = 4096;
/// A loop of polls is recorded at least this often.
const POLL_LIFE: Nanos = 3_000_000_000;
const ARGUMENTS: [&str; 5] = ["comm", "comm_size", "sequence", "peer", "tag"];

type Values<'a> = [Option<Value<&'a str>>];

/// What the events of one type mean here.
pub(super) enum Meaning {
    Nothing,
    /// It begins a piece of the program's work.
    Progress,
    /// It asks whether GPU work is done.
    Query,
    /// With the positions of the [`ARGUMENTS`], and of the result `flag`.
    Message {
        purpose: CallPurpose,
        arguments: [Option<usize>; 5],
        flag: Option<usize>,
    },
}

impl Meaning {
    pub(super) fn of(event_type: &EventType) -> Self {
        let EventType { name, roles, begin_fields, end_fields, .. } = event_type;
        let work = Roles::LAUNCHES | Roles::OPERATOR | Roles::MODULE | Roles::PARALLEL_REGION;
        let purposes = [
            (Roles::COLLECTIVE, CallPurpose::Collective),
            (Roles::POSTS_COLLECTIVE, CallPurpose::PostsCollective),
            (Roles::GPU_COLLECTIVE, CallPurpose::GpuCollective),
            (Roles::RECEIVES | Roles::PROBES, CallPurpose::Receive),
            (Roles::SENDS, CallPurpose::Send),
            (Roles::MESSAGE_PASSING, CallPurpose::Other),
        ];
        match purposes.into_iter().find(|it| roles.intersects(it.0)) {
            _ if roles.intersects(Roles::INSTANT | Roles::PYTHON_CALL) => Self::Nothing,
            Some((_, purpose)) => {
                // An exchange sends to `peer`, and may be waiting for either half.
                let is_exchange = roles.contains(Roles::SENDS | Roles::RECEIVES);
                Self::Message {
                    purpose: if is_exchange { CallPurpose::Other } else { purpose },
                    arguments: ARGUMENTS.map(|it| begin_fields.iter().position(|at| at.name == it)),
                    flag: end_fields.iter().position(|field| field.name == "flag"),
                }
            }
            None if roles.intersects(work | Roles::USER_CODE) => Self::Progress,
            None if roles.contains(Roles::GPU_API) && name.contains("Query") => Self::Query,
            None => Self::Nothing,
        }
    }
}

/// A [`Call`] that is cheap to keep.
#[derive(Clone, Copy, Default)]
pub(super) struct SeenCall {
    event_type: u32,
    arguments: [Option<u64>; 5],
}

#[derive(Default)]
pub(in crate::process) struct ThreadCalls {
    last: SeenCall,
    /// When `last` was made, if it was a poll that failed.
    polled_at: Option<Nanos>,
    /// Whether it has polled in vain since its last push. A range around a poll is no progress.
    pub has_polled: bool,
}

/// The last collective on each communicator, and for a GPU library of each type.
#[derive(Default)]
pub(super) struct Collectives {
    last: HashMap<(u64, u32), SeenCall>,
    has_gaps: bool,
}

fn number(values: &Values<'_>, position: Option<usize>) -> Option<u64> {
    match values.get(position?)? {
        Some(Value::Unsigned(number)) => Some(*number),
        _ => None,
    }
}

impl ThreadCalls {
    #[inline]
    pub(super) fn begin(
        &mut self,
        (event_type, meaning): (u32, &Meaning),
        values: &Values<'_>,
        time: Nanos,
        collectives: &mut Collectives,
        output: &mut Output,
    ) {
        match *meaning {
            Meaning::Nothing => {}
            Meaning::Progress => (output.activity.has_progressed, self.polled_at) = (true, None),
            Meaning::Query => {
                self.last = SeenCall { event_type, ..SeenCall::default() };
                self.polled_in_vain(time);
            }
            Meaning::Message { purpose, arguments, .. } => {
                self.last =
                    SeenCall { event_type, arguments: arguments.map(|it| number(values, it)) };
                self.polled_at = None;
                if let [Some(comm), _, Some(_), ..] = self.last.arguments {
                    if collectives.last.len() == MAX_COMMUNICATORS {
                        collectives.forget();
                    }
                    let kind = if purpose == CallPurpose::GpuCollective { event_type } else { 0 };
                    collectives.last.insert((comm, kind), self.last);
                }
            }
        }
    }

    /// `results` is `None` for a loop of polls that all failed.
    #[inline]
    pub(super) fn end(
        &mut self,
        meaning: &Meaning,
        results: Option<&Values<'_>>,
        time: Nanos,
        output: &mut Output,
    ) {
        let &Meaning::Message { flag, .. } = meaning else { return };
        match results.is_some_and(|results| number(results, flag) != Some(0)) {
            true => output.activity.has_progressed = true,
            false => self.polled_in_vain(time),
        }
    }

    fn polled_in_vain(&mut self, time: Nanos) {
        (self.polled_at, self.has_polled) = (Some(time), true);
    }
}

impl Collectives {
    fn forget(&mut self) {
        self.last.clear();
        self.has_gaps = true;
    }
}

impl DeclaredEvents {
    /// Some calls will not be recorded, so the last that was may not be the last that was made.
    pub(in crate::process) fn note_gap(&mut self) {
        self.collectives.forget();
    }

    /// The last collectives, and whether any can be missing.
    pub(in crate::process) fn last_collectives(&self) -> (Vec<Call>, bool) {
        let calls = self.collectives.last.values().filter_map(|seen| self.describe(*seen));
        let mut calls = Vec::from_iter(calls);
        calls.sort_by(|a, b| (a.comm, &a.name).cmp(&(b.comm, &b.name)));
        (calls, self.collectives.has_gaps)
    }

    /// The outermost call of a library that `thread` is in, or the poll that it is repeating.
    pub(in crate::process) fn call_of(&self, thread: &LiveThread, now: Nanos) -> Option<Call> {
        let ThreadCalls { last, polled_at, .. } = thread.calls;
        if polled_at.is_some_and(|time| time + POLL_LIFE > now) {
            return Some(Call { purpose: CallPurpose::Poll, ..self.describe(last)? });
        }
        let is_call =
            |id: &u32| self.get(*id).is_some_and(|it| it.roles().contains(Roles::API_CALL));
        let event_type = thread.events.iter().map(|open| open.event_type).find(is_call)?;
        let bare = SeenCall { event_type, ..SeenCall::default() };
        self.describe(if last.event_type == event_type { last } else { bare })
    }

    fn describe(&self, SeenCall { event_type, arguments }: SeenCall) -> Option<Call> {
        let (declared, [comm, comm_size, sequence, peer, tag]) = (self.get(event_type)?, arguments);
        let purpose = match declared.meaning {
            Meaning::Message { purpose, .. } => purpose,
            _ => CallPurpose::Other,
        };
        Some(Call {
            name: declared.name().to_owned(),
            purpose,
            comm,
            comm_size,
            sequence,
            peer,
            tag,
        })
    }
}
