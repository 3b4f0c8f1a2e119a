//! Adds up idle time by its cause, and writes the causes into the GPUs of a summary.

use super::{
    Activity, Gpu, IdleCause, IdlePart, Sync,
    rows::{RowId, Rows},
    samples::{PlaceId, Samples},
    schedule::{Account, Phase},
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
    gaps: GapsInCall,
}

/// The gaps that began while the thread was in a call.
///
/// Without the call, the thread would be ahead by the time that it waited there. It would use that
/// lead up to launch sooner in the gaps that follow, and can save no more than the lead.
#[derive(Default)]
struct GapsInCall {
    count: u64,
    length: Nanos,
    lead: Nanos,
    saved: Nanos,
}

pub(super) struct Ledger {
    /// For each GPU, whether its early idle time is start-up. If not, it has one account.
    has_startup: Vec<bool>,
    entries: Vec<Entry>,
    positions: HashMap<Cause, usize>,
    /// For each activity, the position of the entry used last, which is mostly the next too.
    recent: [usize; Activity::Unknown as usize + 1],
    samples: HashMap<(Cause, PlaceId), u64>,
    /// For each GPU.
    graph_work_counts: Vec<u64>,
}

impl Ledger {
    pub(super) fn new(gpus: &[Gpu]) -> Self {
        let has_startup = gpus.iter().map(|gpu| gpu.startup_ns > 0).collect();
        let (entries, positions, recent, samples) = Default::default();
        Self {
            has_startup,
            entries,
            positions,
            recent,
            samples,
            graph_work_counts: vec![0; gpus.len()],
        }
    }

    /// The account to use in place of the one that the sweep chose.
    #[inline]
    pub(super) fn settle(&self, account: Account) -> Account {
        match account.is(Phase::Early) && !self.has_startup[account.gpu()] {
            true => Account::new(account.gpu(), Phase::Steady),
            false => account,
        }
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
            self.entries.push(Entry { cause, idle: 0, gaps: GapsInCall::default() });
            self.entries.len() - 1
        });
        self.recent[cause.activity as usize] = position;
        position
    }

    #[inline]
    pub(super) fn charge(&mut self, cause: Cause, idle: Nanos) {
        self.entry(cause).idle += idle;
    }

    /// Books a gap that began when the thread had `waited` in the call.
    #[inline]
    pub(super) fn add_gap_in_call(&mut self, cause: Cause, waited: Nanos, length: Nanos) {
        let gaps = &mut self.entry(cause).gaps;
        gaps.count += 1;
        gaps.length += length;
        gaps.lead = gaps.lead.saturating_add(waited);
        let saved = gaps.lead.min(length);
        gaps.lead -= saved;
        gaps.saved += saved;
    }

    #[inline]
    pub(super) fn add_graph_work(&mut self, account: Account) {
        self.graph_work_counts[account.gpu()] += 1;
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
            let (gpu, startup, call) =
                (account.gpu(), account.is(Phase::Early), context.call.map(text));
            let nowhere = if activity == Activity::Unknown { NO_LAUNCH } else { OUTSIDE };
            let name = context.region.map_or(nowhere.to_owned(), text);
            let blocking_call = call.clone().filter(|call| waits_for_gpu(call));
            if let Some(call) = blocking_call.filter(|_| activity == Activity::Call && !startup) {
                if account.is(Phase::AfterPause) {
                    // The thread waited for work that was launched in the pause.
                    gpus[gpu].idle_ns -= ns;
                    gpus[gpu].unrecorded_ns += ns;
                    continue;
                }
                if gaps.count > 0 {
                    // The time in the call after the GPU ran out of work is saved as well.
                    let (count, idle_after_ns) = (gaps.count, gaps.length);
                    let (name, ns) = (name.clone(), idle_after_ns.min(gaps.saved + ns));
                    gpus[gpu].syncs.push(Sync { name, call, count, ns, idle_after_ns });
                }
            }
            if ns > 0 {
                let line = most_sampled.get(&cause).map(|&(_, place)| samples.place(place));
                let part = IdlePart { activity, call, line, startup, ns };
                add_part(parts.entry((gpu, name)).or_default(), part);
            }
        }
        for ((gpu, name), mut parts) in parts {
            parts.sort_by_cached_key(|it| {
                (Reverse(it.ns), it.activity, it.call.clone(), it.startup)
            });
            let ns = parts.iter().map(|part| part.ns).sum();
            gpus[gpu].idle_by.push(IdleCause { name, ns, parts });
        }
        for (gpu, graph_work_count) in gpus.iter_mut().zip(self.graph_work_counts) {
            gpu.graph_work_count = graph_work_count;
            gpu.idle_by.sort_by_key(|cause| Reverse(cause.ns));
            gpu.syncs.sort_by_cached_key(|it| (Reverse(it.ns), it.name.clone(), it.call.clone()));
        }
    }
}

/// Two accounts can have the same part.
fn add_part(parts: &mut Vec<IdlePart>, part: IdlePart) {
    let is_same = |it: &&mut IdlePart| {
        (it.activity, &it.call, it.startup) == (part.activity, &part.call, part.startup)
    };
    match parts.iter_mut().find(is_same) {
        Some(known) => {
            if known.line.is_none() || part.ns > known.ns && part.line.is_some() {
                known.line = part.line;
            }
            known.ns += part.ns;
        }
        None => parts.push(part),
    }
}

/// Whether a HIP or CUDA call returns only when earlier GPU work is done.
fn waits_for_gpu(call: &str) -> bool {
    let blocking = ["Synchronize", "Memcpy", "Free"].iter().any(|word| call.contains(word));
    blocking && !call.contains("Async") && !call.starts_with("MPI_")
}
