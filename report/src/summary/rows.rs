//! The totals of each name, for any number of names.
//!
//! Each kind has room for so many names, and one row for all the others. When that row was
//! needed, [`Rows::heaviest`] picks the names that deserve the room, and the run is read again:
//! so every row is exact, wherever in the run its name first appears.

use super::{Kind, durations::Durations};
use foldhash::{HashMap, fast::FixedState};
use rocsys_trace_schema::{Name, NameCache, Nanos};
use std::{
    cmp::Reverse,
    hash::BuildHasher,
    ops::{Index, IndexMut},
    rc::Rc,
};

const OTHER_NAMES: &str = "(other names)";
const MAX_NAMES: usize = if cfg!(test) { 1 << 8 } else { 1 << 17 };
const MAX_NAME_BYTES: usize = 32 << 20;
const CANDIDATE_SETS: usize = MAX_NAMES / 64;
/// Percentiles are exact up to this many values in the first rows, and a few in the rest.
const EXACT_VALUES: u32 = 4096;
const EXACT_ROWS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RowId(pub u32);

pub(super) struct Row {
    pub kind: Kind,
    pub name: Rc<str>,
    pub count: u64,
    pub total: Nanos,
    /// Self time. For copies, the time of those whose size is known.
    pub own: Nanos,
    /// The GPU work launched inside.
    pub gpu: Nanos,
    pub bytes: u64,
    /// The time in the HIP and CUDA calls directly inside.
    pub in_gpu_calls: Nanos,
    /// How many slices of this name are open, on all threads.
    open: u32,
    pub durations: Durations,
}

impl Row {
    /// Opens a slice, and says whether none around it has its name. The thread's slices are only
    /// searched if some thread has one open.
    #[inline]
    pub(super) fn enter(&mut self, is_open_on_thread: impl FnOnce() -> bool) -> bool {
        self.open += 1;
        self.open == 1 || !is_open_on_thread()
    }

    #[inline]
    pub(super) fn leave(&mut self) {
        self.open -= 1;
    }
}

#[derive(Default)]
struct Names {
    ids: HashMap<Rc<str>, RowId>,
    bytes: usize,
    full: bool,
    /// The names without a row that may have taken the most time, with at least how much.
    candidates: Vec<[(Nanos, String); 4]>,
}

pub(super) struct Rows {
    rows: Vec<Row>,
    names: [Names; Kind::ALL.len()],
    caches: [NameCache<RowId>; Kind::ALL.len()],
    /// Whether the names with a row are final.
    chosen: bool,
}

impl Rows {
    pub(super) fn new() -> Self {
        let mut rows = Self {
            rows: Vec::new(),
            names: Default::default(),
            caches: Default::default(),
            chosen: false,
        };
        for kind in Kind::ALL {
            rows.push(kind, OTHER_NAMES.into());
        }
        rows
    }

    fn push(&mut self, kind: Kind, name: Rc<str>) -> RowId {
        let durations =
            Durations::new(if self.rows.len() < EXACT_ROWS { EXACT_VALUES } else { 32 });
        let (count, total, own, gpu, bytes, in_gpu_calls, open) = Default::default();
        self.rows.push(Row {
            kind,
            name,
            count,
            total,
            own,
            gpu,
            bytes,
            in_gpu_calls,
            open,
            durations,
        });
        RowId(self.rows.len() as u32 - 1)
    }

    /// Call before each replay, since serial numbers hold within one only.
    pub(super) fn start_replay(&mut self) {
        self.caches = Default::default();
    }

    #[inline]
    pub(super) fn find(&mut self, kind: Kind, name: &Name) -> RowId {
        self.caches[kind as usize].get(name).unwrap_or_else(|| {
            let id = self.find_text(kind, name);
            self.caches[kind as usize].insert(name, id);
            id
        })
    }

    #[inline(never)]
    pub(super) fn find_text(&mut self, kind: Kind, name: &str) -> RowId {
        let names = &mut self.names[kind as usize];
        if let Some(&id) = names.ids.get(name) {
            return id;
        }
        names.full |= names.ids.len() >= MAX_NAMES || names.bytes >= MAX_NAME_BYTES;
        if names.full {
            return RowId(kind as u32);
        }
        names.bytes += name.len();
        let name = Rc::<str>::from(name);
        let id = self.push(kind, Rc::clone(&name));
        self.names[kind as usize].ids.insert(name, id);
        id
    }

    /// Counts one occurrence of `name`, whose row is `id`.
    #[inline]
    pub(super) fn count(&mut self, id: RowId, name: &str, duration: Nanos) -> &mut Row {
        if (id.0 as usize) < Kind::ALL.len() && !self.chosen {
            self.names[id.0 as usize].nominate(name, duration);
        }
        let row = &mut self[id];
        row.count += 1;
        row.durations.add(duration);
        row
    }

    /// Whether some names had no room.
    pub(super) fn overflowed(&self) -> bool {
        self.rows[..Kind::ALL.len()].iter().any(|row| row.count > 0)
    }

    /// Empty rows for the names that took the most time.
    pub(super) fn heaviest(mut self) -> Self {
        let mut weighed: Vec<_> = self
            .rows
            .drain(..)
            .skip(Kind::ALL.len())
            .map(|it| (it.total, it.kind, it.name))
            .collect();
        for (kind, names) in Kind::ALL.into_iter().zip(self.names) {
            let candidates = names.candidates.into_iter().flatten().filter(|it| it.0 > 0);
            weighed.extend(candidates.map(|(time, name)| (time, kind, name.into())));
        }
        drop(self.rows);
        weighed.sort_unstable_by(|a, b| (Reverse(a.0), &a.2).cmp(&(Reverse(b.0), &b.2)));
        let mut rows = Self::new();
        for (_, kind, name) in weighed {
            rows.find_text(kind, &name);
        }
        rows.chosen = true;
        rows
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter()
    }

    pub(super) fn into_used(self) -> impl Iterator<Item = Row> {
        self.rows.into_iter().filter(|row| row.count > 0 || row.total > 0)
    }
}

impl Names {
    /// Each set of candidates is a weighted Misra-Gries summary of the names that hash to it: a
    /// name with more than a fifth of their time is certain to stay.
    #[inline(never)]
    fn nominate(&mut self, name: &str, duration: Nanos) {
        self.candidates.resize_with(CANDIDATE_SETS, Default::default);
        let set =
            &mut self.candidates[FixedState::default().hash_one(name) as usize % CANDIDATE_SETS];
        if let Some((time, _)) = set.iter_mut().find(|(_, candidate)| candidate == name) {
            *time = time.saturating_add(duration);
            return;
        }
        let least = set.iter().map(|(time, _)| *time).fold(duration, Nanos::min);
        set.iter_mut().for_each(|(time, _)| *time -= least);
        if let Some((time, candidate)) = set.iter_mut().find(|it| it.0 == 0 && duration > least) {
            *time = duration - least;
            name.clone_into(candidate);
        }
    }
}

impl Index<RowId> for Rows {
    type Output = Row;

    #[inline]
    fn index(&self, id: RowId) -> &Row {
        &self.rows[id.0 as usize]
    }
}

impl IndexMut<RowId> for Rows {
    #[inline]
    fn index_mut(&mut self, id: RowId) -> &mut Row {
        &mut self.rows[id.0 as usize]
    }
}
