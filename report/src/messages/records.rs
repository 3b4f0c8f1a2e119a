//! What matching sorts. Threads and times are those of one recording at first, and those of the
//! [`Job`](super::Job) once the recordings are brought together.

use super::Placement;
use crate::{alignment::PartSorter, parallel, rank_results::Records};
use foldhash::HashMap;
use rocsys_trace_schema::{Nanos, SliceId, sortable_record};
use serde::{Deserialize, Serialize};
use std::io;

/// A call that posts or completes something.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub thread: u32,
    pub slice: SliceId,
    pub begin: Nanos,
    pub end: Nanos,
}

impl Moment {
    /// Stands for a completion that was not recorded.
    pub(super) const UNKNOWN: Self = Self { thread: 0, slice: SliceId(0), begin: 0, end: 0 };

    pub(super) fn is_known(&self) -> bool {
        self.end > 0
    }

    #[inline]
    fn placed(self, at: Placement) -> Self {
        let (thread, begin, end) = (at.thread(self.thread), at.time(self.begin), at.time(self.end));
        if self.is_known() { Self { thread, begin, end, ..self } } else { self }
    }
}

sortable_record! {
    /// A send, a receive or a probe. The first four fields are its channel.
    pub(crate) struct Endpoint {
        pub communicator: u64,
        /// A rank of the communicator. The top bits tell the groups of an intercommunicator apart.
        pub source: u32,
        pub destination: u32,
        pub tag: u32,
        pub posted: Nanos,
        pub slice: SliceId,
        pub posting_end: Nanos,
        pub thread: u32,
        pub done_thread: u32,
        pub done_slice: SliceId,
        pub done_begin: Nanos,
        pub done_end: Nanos,
        pub bytes: u64,
        pub is_probe: bool,
        /// It may have had no message.
        pub is_unsure: bool,
    }
}

impl Endpoint {
    pub(super) fn channel(&self) -> (u64, u32, u32, u32) {
        (self.communicator, self.source, self.destination, self.tag)
    }

    pub(crate) fn posting(&self) -> Moment {
        Moment { thread: self.thread, slice: self.slice, begin: self.posted, end: self.posting_end }
    }

    pub(crate) fn completion(&self) -> Moment {
        let (thread, slice) = (self.done_thread, self.done_slice);
        Moment { thread, slice, begin: self.done_begin, end: self.done_end }
    }

    #[inline]
    fn placed(self, at: Placement) -> Self {
        let [posted, posting_end] = [self.posted, self.posting_end].map(|time| at.time(time));
        let Moment { thread: done_thread, begin: done_begin, end: done_end, .. } =
            self.completion().placed(at);
        let thread = at.thread(self.thread);
        Self { posted, posting_end, thread, done_thread, done_begin, done_end, ..self }
    }

    /// The rank of the world that it goes to, where no receive is needed to know that.
    pub(crate) fn destination_in_world(&self) -> Option<u32> {
        (self.communicator << 16 == 0).then_some(self.destination)
    }
}

sortable_record! {
    /// One rank's part in a collective.
    pub(super) struct Part {
        pub communicator: u64,
        pub sequence: u64,
        pub posted: Nanos,
        pub thread: u32,
        pub done_thread: u32,
        pub done_begin: Nanos,
        pub done_end: Nanos,
        pub size: u32,
        pub holds_all_ranks: bool,
        pub is_unsure: bool,
    }
}

impl Part {
    pub(super) fn completion(&self) -> Moment {
        let (thread, begin, end) = (self.done_thread, self.done_begin, self.done_end);
        Moment { thread, begin, end, ..Moment::UNKNOWN }
    }

    #[inline]
    fn placed(self, at: Placement) -> Self {
        let (posted, thread) = (at.time(self.posted), at.thread(self.thread));
        let Moment { thread: done_thread, begin: done_begin, end: done_end, .. } =
            self.completion().placed(at);
        Self { posted, thread, done_thread, done_begin, done_end, ..self }
    }
}

sortable_record! {
    /// What a call could not end without.
    pub(crate) struct Dependency {
        /// The beginning and the thread of the call.
        pub begin: Nanos,
        pub thread: u32,
        /// How much of the call passed before its partner arrived.
        pub wait: Nanos,
        /// The beginning and the thread of the partner's call.
        pub cause_time: Nanos,
        pub cause_thread: u32,
        /// The partner may be the wrong one, or is not known.
        pub is_unsure: bool,
        /// All ranks of a communicator were together at `cause_time`.
        pub synchronises: bool,
    }
}

impl Dependency {
    /// `call` completed something whose partner is not known.
    pub(crate) fn on_unknown(call: Moment) -> Self {
        let (Moment { begin, thread, .. }, cause_thread) = (call, call.thread);
        let (wait, cause_time, is_unsure, synchronises) = (0, 0, true, false);
        Self { begin, thread, wait, cause_time, cause_thread, is_unsure, synchronises }
    }

    /// `call` completed something whose partner arrived on a thread at a time.
    pub(super) fn on(
        call: Moment,
        (cause_time, cause_thread): (Nanos, u32),
        is_unsure: bool,
    ) -> Self {
        let wait = cause_time.min(call.end).saturating_sub(call.begin);
        Self { wait, cause_time, cause_thread, is_unsure, ..Self::on_unknown(call) }
    }

    /// A large message, or a nonblocking collective, often moves only while both ranks are in MPI.
    /// A call that ends soon after its partner has come back to complete it was waiting for that.
    pub(super) fn or_on_return(self, call: Moment, partner_return: (Nanos, u32)) -> Self {
        let (ready, back) = (call.begin + self.wait, partner_return.0);
        let has_waited = ready < back && back <= call.end && call.end - back <= back - ready;
        if has_waited { Self::on(call, partner_return, self.is_unsure) } else { self }
    }

    /// Whether it changes what is known of the call.
    pub(crate) fn matters(&self) -> bool {
        self.wait > 0 || self.is_unsure || self.synchronises
    }
}

/// A communicator, a rank of it, and a tag unless any was accepted.
pub(super) type Receiver = (u64, u32, Option<u32>);

/// What one recording has posted, or all of a job.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Posted {
    pub(super) sends: Records<Endpoint>,
    pub(super) receives: Records<Endpoint>,
    pub(super) parts: Records<Part>,
    /// When each first posted a wildcard receive of which nobody knows what it took.
    pub(super) unresolved: HashMap<Receiver, Nanos>,
}

impl Posted {
    pub(crate) fn of_job(recordings: &[(Placement, &Self)]) -> io::Result<Self> {
        let endpoints = |side: fn(&Self) -> &Records<Endpoint>| {
            parallel::sort(recordings, |&(at, own), all| {
                side(own).for_each(|it| all.push(it.placed(at)))
            })
        };
        let parts = parallel::sort(recordings, |&(at, own), all| {
            own.parts.for_each(|it| all.push(it.placed(at)))
        })?;
        let mut unresolved = HashMap::default();
        for (at, own) in recordings {
            for (&receiver, &time) in &own.unresolved {
                let first = unresolved.entry(receiver).or_insert(Nanos::MAX);
                *first = at.time(time).min(*first);
            }
        }
        Ok(Self {
            sends: Records(endpoints(|it| &it.sends)?),
            receives: Records(endpoints(|it| &it.receives)?),
            parts: Records(parts),
            unresolved,
        })
    }

    /// Adds the collectives that no rank leaves before all have entered them.
    pub(crate) fn add_collectives(&self, parts: &mut PartSorter<'_>) -> io::Result<()> {
        self.parts.for_each(|it| match it.holds_all_ranks && it.posted == it.done_begin {
            true => parts.add(it.communicator, it.sequence, it.posted..it.done_end),
            false => Ok(()),
        })
    }
}
