//! Steps that are no slices, but lie between optimiser updates, model calls or graph replays.

use super::{
    Progress, Source,
    tally::{Step, Tally},
};
use crate::{analyses::timing::Durations, walk::Span};
use foldhash::fast::FixedState;
use rocsys_trace_schema::{
    Nanos, Run, ThreadId, sortable_record,
    sorter::{Cursor, Sorter, Store},
};
use std::{hash::BuildHasher, io};

/// A step with more optimisers or graphs than this is cut into several.
const MAX_IN_STEP: usize = 1024;

sortable_record! {
    struct Boundary {
        thread: ThreadId,
        begin: Nanos,
        end: Nanos,
        /// Tells optimisers or graphs apart.
        identity: u64,
        /// Tells the places apart from which Python called an optimiser.
        call_site: u64,
        waited: Nanos,
        sampled_slices: u64,
        graph_cost: Nanos,
    }
}

#[derive(Default)]
pub(super) struct Boundaries {
    sorter: Sorter<Boundary>,
    /// That of the longest slice after the first.
    name: String,
    longest: Option<Nanos>,
}

impl Boundaries {
    pub(super) fn new(store: &Store) -> Self {
        Self { sorter: Sorter::new(store), name: String::new(), longest: None }
    }

    pub(super) fn add(&mut self, span: &Span<'_>, progress: Progress) -> io::Result<()> {
        let slice = span.slice;
        if self.longest.is_none_or(|longest| span.duration() >= longest) {
            self.longest = Some(self.longest.map_or(0, |_| span.duration()));
            self.name = slice.name.to_string();
        }
        let identity = FixedState::default().hash_one(&*slice.name);
        let call_site = slice.number("call_site").unwrap_or(u64::MAX);
        let Progress { waited, sampled_slices, graph_cost } = progress;
        let (thread, begin, end) = (slice.thread, slice.begin, span.end);
        self.sorter.push(Boundary {
            thread,
            begin,
            end,
            identity,
            call_site,
            waited,
            sampled_slices,
            graph_cost,
        })
    }

    /// The name of the slices, and the steps of each thread that has several.
    pub(super) fn into_steps(
        self,
        source: Source,
        run: &Run,
    ) -> io::Result<(String, Vec<(ThreadId, Tally)>)> {
        let mut cursor = self.sorter.finish()?.cursor()?;
        let mut threads = Vec::new();
        while let Some(&Boundary { thread, .. }) = cursor.peek() {
            let pattern = Pattern::of(cursor.clone(), thread)?;
            let tally = steps_of_thread(&mut cursor, source, &pattern, run)?;
            threads.extend((tally.count >= 2).then_some((thread, tally)));
        }
        Ok((self.name, threads))
    }
}

/// How the slices of one thread follow each other.
struct Pattern {
    /// The time between two that holds the rest of a step, if a step has up to six of them.
    long_gap: Nanos,
    /// Whether call sites take turns, and so stand for different optimisers. One that comes now and
    /// then is the same optimiser, as at the end of an epoch.
    do_sites_alternate: bool,
}

impl Pattern {
    fn of(mut cursor: Cursor<Boundary>, thread: ThreadId) -> io::Result<Self> {
        let (mut gaps, mut previous) = (Durations::new(0), None);
        let (mut pairs, mut changes) = (0u64, 0);
        while let Some(next) = cursor.next_if(|it| it.thread == thread)? {
            if let Some(previous) = previous.replace(next) {
                gaps.add(next.begin.saturating_sub(previous.end));
                pairs += 1;
                changes += u64::from(next.call_site != previous.call_site);
            }
        }
        Ok(Self { long_gap: gaps.percentile(85), do_sites_alternate: changes > pairs * 3 / 4 })
    }

    fn identity(&self, boundary: &Boundary) -> (u64, Option<u64>) {
        (boundary.identity, self.do_sites_alternate.then_some(boundary.call_site))
    }
}

/// A step is over when an optimiser, a model or a graph comes again. It ends with the last update
/// or model call before that, or begins with its first replay. Two optimisers can look the same, so
/// updates that follow each other at once belong to one step, unless their call sites differ.
fn steps_of_thread(
    cursor: &mut Cursor<Boundary>,
    source: Source,
    pattern: &Pattern,
    run: &Run,
) -> io::Result<Tally> {
    let mut tally = Tally::new();
    let Some(first) = cursor.next_if(|_| true)? else { return Ok(tally) };
    let thread = run.thread(first.thread);
    let is_own = |tid: Option<u32>| tid.is_none_or(|tid| tid == thread.tid);
    let pauses = run.unrecorded.iter().filter(|it| it.process == thread.process && is_own(it.tid));
    let mut pauses = Vec::from_iter(pauses.map(|it| (it.begin, it.end)));
    pauses.sort_unstable();
    let (mut pauses, mut paused_until) = (pauses.into_iter().peekable(), 0);

    let mut begin = match source {
        Source::GraphReplay => first.begin,
        _ => thread.start.max(run.origin.start).min(first.begin),
    };
    let (mut last, mut identities) = (first, vec![pattern.identity(&first)]);
    let (mut index, mut before) = (0, (0, 0, 0));
    loop {
        let next = cursor.next_if(|it| it.thread == first.thread)?;
        let is_over = next.is_none_or(|next| {
            let gap = next.begin.saturating_sub(last.end);
            let is_at_once = gap < (last.end - last.begin).min(pattern.long_gap / 10);
            let is_told_apart = pattern.do_sites_alternate && next.call_site != last.call_site;
            identities.len() == MAX_IN_STEP
                || identities.contains(&pattern.identity(&next))
                    && !(source == Source::Optimizer && is_at_once && !is_told_apart)
        });
        let closing = match source {
            Source::GraphReplay => next.map(|next| (next.begin, next)),
            _ => Some((last.end, last)),
        };
        if let Some((end, at)) = closing.filter(|_| is_over) {
            index += 1;
            while let Some((_, until)) = pauses.next_if(|&(from, _)| from < end) {
                paused_until = until.max(paused_until);
            }
            // A pause can hide any number of steps.
            if paused_until <= begin {
                let (waited, has_operators) =
                    (at.waited.saturating_sub(before.0), at.sampled_slices > before.1);
                let (end, graph_cost) = (end.max(begin), at.graph_cost.saturating_sub(before.2));
                tally.add(Step { index, begin, end, waited, graph_cost, has_operators });
            }
            (begin, before) = (end.max(begin), (at.waited, at.sampled_slices, at.graph_cost));
            identities.clear();
        }
        let Some(next) = next else { return Ok(tally) };
        identities.push(pattern.identity(&next));
        last = next;
    }
}
