//! Joins the beginnings and ends of slices that a file has as two events, in any order.

use super::{any_writer::describe, event::Event};
use crate::import::{
    event_types::Class,
    json::Raw,
    trace::{BlobId, FileTime, Relations, Trace},
};
use rocsys_trace_schema::{
    Roles, ThreadId, sortable_record,
    sorter::{Sorter, Store},
};
use std::io;

/// The beginning or the end of a slice.
pub(super) struct Edge {
    /// The slices of one track nest.
    pub track: u64,
    pub is_end: bool,
    /// Whether the track is not that of a thread.
    pub is_async: bool,
}

sortable_record! {
    struct EdgeRecord {
        is_async: bool,
        track: u64,
        /// With its sign bit flipped, which keeps the order.
        time: u64,
        order: u64,
        is_end: bool,
        thread: ThreadId,
        /// The category, the name and the arguments, each after its length.
        texts: BlobId,
    }
}

const SIGN: u64 = 1 << 63;

pub(super) struct Pairs {
    edges: Sorter<EdgeRecord>,
    count: u64,
}

fn split(mut texts: &[u8]) -> [Raw<'_>; 3] {
    [(); 3].map(|()| {
        let Some((len, rest)) = texts.split_first_chunk() else { return Raw::default() };
        let (text, rest) = rest.split_at(u32::from_le_bytes(*len) as usize);
        texts = rest;
        Raw(text)
    })
}

impl Pairs {
    pub(super) fn new(store: &Store) -> Self {
        Self { edges: Sorter::new(store), count: 0 }
    }

    pub(super) fn add(
        &mut self,
        Edge { track, is_end, is_async }: Edge,
        thread: ThreadId,
        time: FileTime,
        event: &Event<'_>,
        trace: &mut Trace,
    ) -> io::Result<()> {
        let mut texts = Vec::new();
        for Raw(text) in [event.category, event.name, event.args] {
            texts.extend((text.len() as u32).to_le_bytes());
            texts.extend_from_slice(text);
        }
        self.count += 1;
        let (time, order) = (time as u64 ^ SIGN, self.count);
        let texts = trace.descriptions.keep(&texts)?;
        self.edges.push(EdgeRecord { is_async, track, time, order, is_end, thread, texts })
    }

    pub(super) fn finish(self, trace: &mut Trace) -> io::Result<()> {
        /// How many open slices are searched for the beginning that has an asynchronous end's name.
        const MAX_SEARCH: usize = 64;
        let (mut edges, mut open) = (self.edges.finish()?.cursor()?, Vec::<EdgeRecord>::new());
        let (mut last_time, mut stray_ends) = (trace.last_time(), 0u64);
        // Slices with no end event last until the end of the trace, which is known only after this
        // loop.
        let mut unfinished = Sorter::new(&trace.store);
        while let Some(edge) = edges.next_if(|_| true)? {
            let time = (edge.time ^ SIGN) as FileTime;
            last_time = last_time.max(time);
            if !edge.is_end {
                open.push(edge);
            } else if let Some(mut place) = open.len().checked_sub(1) {
                let ending = trace.descriptions.kept(edge.texts)?;
                let [_, name, results] = split(&ending);
                for candidate in (0..open.len()).rev().take(MAX_SEARCH).filter(|_| edge.is_async) {
                    if split(&trace.descriptions.kept(open[candidate].texts)?)[1] == name {
                        place = candidate;
                        break;
                    }
                }
                add_slice(&open.remove(place), time, Some(results), trace)?;
            } else {
                stray_ends += 1;
            }
            if edges.peek().is_none_or(|it| (it.is_async, it.track) != (edge.is_async, edge.track))
            {
                open.drain(..).try_for_each(|begin| unfinished.push(begin))?;
            }
        }
        let mut unfinished = unfinished.finish()?.cursor()?;
        while let Some(begin) = unfinished.next_if(|_| true)? {
            add_slice(&begin, last_time, None, trace)?;
        }
        trace.leave_out("ends of ranges that have no beginning", stray_ends);
        Ok(())
    }
}

/// `results` are the arguments of the event that ends the slice, if there is one.
fn add_slice(
    begin: &EdgeRecord,
    end: FileTime,
    results: Option<Raw<'_>>,
    trace: &mut Trace,
) -> io::Result<()> {
    let texts = trace.descriptions.kept(begin.texts)?;
    let [category, name, args] = split(&texts);
    let (category, name) = (category.text(), name.text());
    let class = Class::of(&category, &name);
    let class = if begin.is_async { class.with(Roles::OVERLAPS) } else { class };
    let args = [args, results.filter(|&results| results != args).unwrap_or_default()];
    let description = describe(class, &name, &args, |_| true, trace)?;
    let relations = Relations { is_unfinished: results.is_none(), ..Relations::default() };
    let time = (begin.time ^ SIGN) as FileTime..end;
    trace.slice_at(begin.order, begin.thread, time, description, relations)
}
