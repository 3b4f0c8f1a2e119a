//! Finds how long threads were preempted while they had work to do in a region.
//!
//! Such time is no work, and the waits that it causes are not the program's fault.

use super::{OpenShare, totals::ThreadTotals};
use crate::analyses::add;
use foldhash::HashMap;
use rocsys_trace_schema::{
    Nanos, ThreadId, Wait, sortable_record,
    sorter::{Sorter, Store},
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, io, mem, ops::Range};

/// A shorter stretch can hide little preemption, and there can be very many of them.
const MIN_STRETCH_NS: Nanos = 50_000;

sortable_record! {
    /// A time in which a thread worked in a share, or had yet to begin it.
    struct Stretch { thread: ThreadId, begin: Nanos, end: Nanos, name: u32, thread_num: u32, is_start: bool }
}

sortable_record! {
    struct Preempted { thread: ThreadId, begin: Nanos, end: Nanos, duration: Nanos }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Preemption {
    #[serde(skip)]
    stretches: Sorter<Stretch>,
    #[serde(skip)]
    preempted: Sorter<Preempted>,
    /// A share has the text of its region's name, and not its id.
    #[serde(skip)]
    names: HashMap<Box<str>, u32>,
    /// By the region's name and the thread's number: the preempted time in its work, and in its start.
    found: BTreeMap<(Box<str>, u32), [Nanos; 2]>,
}

impl Preemption {
    pub(super) fn new(store: &Store) -> Self {
        let (stretches, preempted) = (Sorter::one_of(8, store), Sorter::one_of(8, store));
        Self { stretches, preempted, names: HashMap::default(), found: BTreeMap::new() }
    }

    pub(super) fn name_index(&mut self, name: &str) -> u32 {
        let next = self.names.len() as u32;
        self.names
            .get(name)
            .copied()
            .unwrap_or_else(|| *self.names.entry(name.into()).or_insert(next))
    }

    pub(super) fn add(
        &mut self,
        thread: ThreadId,
        Range { start: begin, end }: Range<Nanos>,
        &OpenShare { name, thread_num, .. }: &OpenShare,
        is_start: bool,
    ) -> io::Result<()> {
        if end.saturating_sub(begin) < MIN_STRETCH_NS {
            return Ok(());
        }
        self.stretches.push(Stretch { thread, begin, end, name, thread_num, is_start })
    }

    pub(super) fn add_preempted(&mut self, wait: &Wait<'_>) -> io::Result<()> {
        let &Wait { thread, begin, end, duration, .. } = wait;
        self.preempted.push(Preempted { thread, begin, end, duration })
    }

    /// Call once the recording has been read.
    pub(super) fn attribute(&mut self, store: &Store) -> io::Result<()> {
        let Self { stretches, preempted, names, .. } = mem::replace(self, Self::new(store));
        let mut preempted = preempted.finish()?.cursor()?;
        if preempted.peek().is_none() {
            return Ok(());
        }
        let mut stretches = stretches.finish()?.cursor()?;
        let mut found: HashMap<(u32, u32), [Nanos; 2]> = HashMap::default();
        while let Some(stretch) = stretches.next_if(|_| true)? {
            let Stretch { thread, begin, end, name, thread_num, is_start } = stretch;
            let total = &mut found.entry((name, thread_num)).or_default()[usize::from(is_start)];
            while let Some(it) = preempted.next_if(|it| (it.thread, it.end) <= (thread, end))? {
                add(total, it.time_within(thread, begin..end));
            }
            add(total, preempted.peek().map_or(0, |it| it.time_within(thread, begin..end)));
        }
        let names: HashMap<_, _> = names.into_iter().map(|(name, index)| (index, name)).collect();
        self.found.extend(
            found.into_iter().map(|((name, number), it)| ((names[&name].clone(), number), it)),
        );
        Ok(())
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (key, more) in other.found {
            self.found
                .entry(key)
                .or_default()
                .iter_mut()
                .zip(more)
                .for_each(|(sum, it)| add(sum, it));
        }
    }

    /// Moves a thread's preempted time out of its work and its start.
    pub(super) fn correct(&self, name: &str, thread_num: u32, totals: &mut ThreadTotals) {
        let [in_work, in_start] =
            self.found.get(&(name.into(), thread_num)).copied().unwrap_or_default();
        for (time, preempted) in [(&mut totals.work_ns, in_work), (&mut totals.start_ns, in_start)]
        {
            let moved = preempted.min(*time);
            *time -= moved;
            add(&mut totals.preempted_ns, moved);
        }
    }
}

impl Preempted {
    /// Several short waits are taken to be spread evenly.
    fn time_within(&self, thread: ThreadId, span: Range<Nanos>) -> Nanos {
        let shared = self.end.min(span.end).saturating_sub(self.begin.max(span.start));
        match shared > 0 && self.thread == thread {
            true => {
                (u128::from(shared) * u128::from(self.duration) / u128::from(self.end - self.begin))
                    as Nanos
            }
            false => 0,
        }
    }
}
