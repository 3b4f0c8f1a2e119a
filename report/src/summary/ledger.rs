//! Adds up idle time by its cause, and writes the causes into the GPUs of a summary.

use super::{
    Activity, Gpu, IdleCause, IdlePart, Sync,
    rows::{RowId, Rows},
    samples::{PlaceId, Samples},
    schedule::Account,
};
use foldhash::HashMap;
use rocsys_trace_schema::Nanos;
use std::{cmp::Reverse, collections::BTreeMap};

pub(super) const OUTSIDE: &str = "(outside any range)";
pub(super) const NO_LAUNCH: &str = "(launch not recorded)";

/// What a thread is inside: its innermost range or function, and a call made from there.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Context {
    pub region: Option<RowId>,
    pub call: Option<RowId>,
}

/// What a GPU waited for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Cause {
    pub account: Account,
    pub context: Context,
    pub activity: Activity,
}

impl Cause {
    #[inline]
    pub(super) fn before_launch(account: Account, context: Context) -> Self {
        let activity = if context.call.is_some() { Activity::Call } else { Activity::Host };
        Self { account, context, activity }
    }
}

struct Entry {
    cause: Cause,
    idle: Nanos,
    /// The count and whole length of the gaps that began while the thread was in the call.
    gaps: (u64, Nanos),
}

pub(super) struct Ledger {
    /// For each GPU, whether its early idle time is start-up. If not, it has one account.
    has_startup: Vec<bool>,
    entries: Vec<Entry>,
    positions: HashMap<Cause, usize>,
    /// For each activity, the position of the entry used last, which is mostly the next too.
    recent: [usize; Activity::Unknown as usize + 1],
    samples: HashMap<(Cause, PlaceId), u64>,
}

impl Ledger {
    pub(super) fn new(gpus: &[Gpu]) -> Self {
        let has_startup = gpus.iter().map(|gpu| gpu.startup_ns > 0).collect();
        let (entries, positions, recent, samples) = Default::default();
        Self { has_startup, entries, positions, recent, samples }
    }

    /// The account to use in place of the one that the sweep chose.
    #[inline]
    pub(super) fn settle(&self, account: Account) -> Account {
        Account::new(account.gpu(), account.is_early() && self.has_startup[account.gpu()])
    }

    #[inline(always)]
    fn entry(&mut self, cause: Cause) -> &mut Entry {
        let mut position = self.recent[cause.activity as usize];
        if self.entries.get(position).is_none_or(|entry| entry.cause != cause) {
            position = self.look_up(cause);
        }
        &mut self.entries[position]
    }

    #[inline(never)]
    fn look_up(&mut self, cause: Cause) -> usize {
        let position = *self.positions.entry(cause).or_insert_with(|| {
            self.entries.push(Entry { cause, idle: 0, gaps: (0, 0) });
            self.entries.len() - 1
        });
        self.recent[cause.activity as usize] = position;
        position
    }

    #[inline]
    pub(super) fn charge(&mut self, cause: Cause, idle: Nanos) {
        self.entry(cause).idle += idle;
    }

    #[inline]
    pub(super) fn add_gap_in_call(&mut self, cause: Cause, length: Nanos) {
        let (count, total) = &mut self.entry(cause).gaps;
        *count += 1;
        *total += length;
    }

    pub(super) fn add_sample(&mut self, cause: Cause, place: PlaceId) {
        *self.samples.entry((cause, place)).or_default() += 1;
    }

    pub(super) fn report(self, rows: &Rows, samples: &Samples, gpus: &mut [Gpu]) {
        let text = |row: RowId| rows[row].name.to_string();
        let mut most_sampled: HashMap<Cause, (u64, PlaceId)> = HashMap::default();
        for ((cause, place), count) in self.samples {
            let best = most_sampled.entry(cause).or_insert((count, place));
            *best = (count, place).max(*best);
        }
        let mut parts: BTreeMap<(usize, String), Vec<IdlePart>> = BTreeMap::new();
        for Entry { cause, idle: ns, gaps } in self.entries {
            let Cause { account, context, activity } = cause;
            let (gpu, startup, call) = (account.gpu(), account.is_early(), context.call.map(text));
            let nowhere = if activity == Activity::Unknown { NO_LAUNCH } else { OUTSIDE };
            let name = context.region.map_or(nowhere.to_owned(), text);
            if let (count @ 1.., ns) = gaps
                && let Some(call) = call.clone().filter(|call| !startup && waits_for_gpu(call))
            {
                gpus[gpu].syncs.push(Sync { name: name.clone(), call, count, ns });
            }
            if ns > 0 {
                let line = most_sampled.get(&cause).map(|&(_, place)| samples.place(place));
                let part = IdlePart { activity, call, line, startup, ns };
                parts.entry((gpu, name)).or_default().push(part);
            }
        }
        for ((gpu, name), mut parts) in parts {
            parts.sort_by_cached_key(|it| {
                (Reverse(it.ns), it.activity, it.call.clone(), it.startup)
            });
            let ns = parts.iter().map(|part| part.ns).sum();
            gpus[gpu].idle_by.push(IdleCause { name, ns, parts });
        }
        for gpu in gpus {
            gpu.idle_by.sort_by_key(|cause| Reverse(cause.ns));
            gpu.syncs.sort_by_cached_key(|it| (Reverse(it.ns), it.name.clone(), it.call.clone()));
        }
    }
}

/// Whether a HIP or CUDA call returns only when earlier GPU work is done.
fn waits_for_gpu(call: &str) -> bool {
    let blocking = ["Synchronize", "Memcpy", "Free"].iter().any(|word| call.contains(word));
    blocking && !call.contains("Async") && !call.starts_with("MPI_")
}
