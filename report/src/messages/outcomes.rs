//! Turns an operation whose outcome is known into the records that matching sorts.

use super::{
    fields::Operation,
    records::{Endpoint, Moment, Part, Posted},
};
use crate::rank_results::Records;
use rocsys_trace_schema::{
    Roles,
    sorter::{Sorter, Store},
};
use std::io;

#[derive(Clone, Copy)]
pub(super) struct Posting {
    pub operation: Operation,
    pub call: Moment,
    /// Whether earlier calls of its process may be missing.
    pub follows_gap: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    /// With the source and the tag, if it was a wildcard.
    Completed(Moment, [Option<u32>; 2]),
    /// It went on without being watched, or ended in an error. It may have taken a message.
    Unknown,
    /// The recording ends before it does, or this call that made it.
    Unfinished(Moment),
}

pub(super) struct Outcomes {
    sends: Sorter<Endpoint>,
    receives: Sorter<Endpoint>,
    parts: Sorter<Part>,
    posted: Posted,
}

impl Outcomes {
    pub(super) fn new(store: &Store) -> Self {
        // A rank has these on every core, so each takes half of the usual memory.
        let (sends, receives) = (Sorter::one_of(2, store), Sorter::one_of(2, store));
        Self { sends, receives, parts: Sorter::one_of(2, store), posted: Posted::default() }
    }

    /// Says whether all that it can have waited for can be looked up.
    pub(super) fn add(&mut self, posting: &Posting, outcome: Outcome) -> io::Result<bool> {
        let Posting { operation, call, .. } = posting;
        let (done, status) = match outcome {
            Outcome::Completed(done, status) => (done, status),
            Outcome::Unfinished(done) => (done, [None; 2]),
            Outcome::Unknown => (Moment::UNKNOWN, [None; 2]),
        };
        if operation.is_collective() {
            return self.add_part(posting, done, matches!(outcome, Outcome::Completed(..)));
        }
        let receives = operation.is_wildcard || operation.receive[0].is_some();
        let Some(communicator) = operation.communicator else {
            return Ok(operation.send[0].is_none() && !receives);
        };
        let endpoint = |(source, destination), tag| Endpoint {
            communicator,
            source,
            destination,
            tag,
            posted: call.begin,
            slice: call.slice,
            posting_end: call.end,
            thread: call.thread,
            done_thread: done.thread,
            done_slice: done.slice,
            done_begin: done.begin,
            done_end: done.end,
            bytes: 0,
            is_probe: false,
            is_unsure: false,
        };
        if let [Some(peer), Some(tag)] = operation.send {
            let bytes = operation.bytes.unwrap_or(0);
            self.sends.push(Endpoint { bytes, ..endpoint(operation.ends(peer), tag) })?;
        }
        let is_probe = operation.roles.contains(Roles::PROBES);
        match if operation.is_wildcard { status } else { operation.receive } {
            [Some(peer), Some(tag)] => {
                let ((own, peer), is_unsure) =
                    (operation.ends(peer), matches!(outcome, Outcome::Unknown));
                self.receives.push(Endpoint {
                    is_probe,
                    is_unsure,
                    ..endpoint((peer, own), tag)
                })?;
                Ok(true)
            }
            _ if !receives => Ok(true),
            _ => {
                if !is_probe && !matches!(outcome, Outcome::Unfinished(_)) {
                    let receiver = (communicator, operation.ends(0).0, operation.receive[1]);
                    let since = self.posted.unresolved.entry(receiver).or_insert(call.begin);
                    *since = call.begin.min(*since);
                }
                Ok(false)
            }
        }
    }

    fn add_part(&mut self, posting: &Posting, done: Moment, has_ended: bool) -> io::Result<bool> {
        let Posting { operation, call, follows_gap } = posting;
        let Some((communicator, sequence)) = operation.communicator.zip(operation.sequence) else {
            return Ok(false);
        };
        let holds = operation.roles.contains(Roles::HOLDS_ALL_RANKS) && operation.bytes != Some(0);
        if operation.size > 1 {
            self.parts.push(Part {
                communicator,
                sequence,
                posted: call.begin,
                thread: call.thread,
                done_thread: done.thread,
                done_begin: done.begin,
                done_end: done.end,
                size: operation.size,
                holds_all_ranks: holds && has_ended && operation.side == 0,
                // The runtime counts all other collectives itself, even in a pause.
                is_unsure: operation.is_among_neighbors || operation.is_persistent && *follows_gap,
            })?;
        }
        Ok(true)
    }

    pub(super) fn finish(self) -> io::Result<Posted> {
        Ok(Posted {
            sends: Records(self.sends.finish()?),
            receives: Records(self.receives.finish()?),
            parts: Records(self.parts.finish()?),
            ..self.posted
        })
    }
}
