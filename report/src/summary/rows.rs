//! The totals of each name, for any number of names.
//!
//! Each kind has room for so many names, and one row for all the others. When that row was
//! needed, [`Rows::heaviest`] picks the names that deserve the room, and the run is read again:
//! so every row is exact, wherever in the run its name first appears.

use super::{Kind, durations::Durations};
use foldhash::HashMap;
use rocsys_trace_schema::{Name, NameCache, Nanos};
use std::{
    cmp::Reverse,
    ops::{Index, IndexMut},
    rc::Rc,
};

const OTHER_NAMES: &str = "(other names)";
const MAX_NAMES: usize = if cfg!(test) { 1 << 8 } else { 1 << 17 };
const MAX_NAME_BYTES: usize = 32 << 20;
const MAX_CANDIDATES: usize = MAX_NAMES / 16;
/// Percentiles are exact up to this many values in the first rows, and a few in the rest.
const EXACT_VALUES: u32 = 4096;
const EXACT_ROWS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(pub u32);

pub struct Row {
    pub kind: Kind,
    pub name: Rc<str>,
    pub count: u64,
    pub total: Nanos,
    pub own: Nanos,
    pub gpu: Nanos,
    pub bytes: u64,
    /// How many slices of this name are open, on all threads.
    pub open: u32,
    pub durations: Durations,
}

#[derive(Default)]
struct Names {
    ids: HashMap<Rc<str>, RowId>,
    cache: NameCache<RowId>,
    bytes: usize,
    full: bool,
    /// The names without a row that may have taken the most time: a Misra-Gries summary.
    candidates: HashMap<Rc<str>, Nanos>,
}

pub struct Rows {
    rows: Vec<Row>,
    names: [Names; Kind::ALL.len()],
    /// Whether the names with a row are final.
    chosen: bool,
}

impl Rows {
    pub fn new() -> Self {
        let mut rows = Self { rows: Vec::new(), names: Default::default(), chosen: false };
        for kind in Kind::ALL {
            rows.push(kind, OTHER_NAMES.into());
        }
        rows
    }

    fn push(&mut self, kind: Kind, name: Rc<str>) -> RowId {
        let durations =
            Durations::new(if self.rows.len() < EXACT_ROWS { EXACT_VALUES } else { 32 });
        let (count, total, own, gpu, bytes, open) = Default::default();
        self.rows.push(Row { kind, name, count, total, own, gpu, bytes, open, durations });
        RowId(self.rows.len() as u32 - 1)
    }

    /// Call before each replay, since serial numbers hold within one only.
    pub fn start_replay(&mut self) {
        self.names.iter_mut().for_each(|names| names.cache = NameCache::default());
    }

    #[inline]
    pub fn find(&mut self, kind: Kind, name: &Name) -> RowId {
        self.names[kind as usize].cache.get(name).unwrap_or_else(|| {
            let id = self.find_text(kind, name);
            self.names[kind as usize].cache.insert(name, id);
            id
        })
    }

    #[inline(never)]
    pub fn find_text(&mut self, kind: Kind, name: &str) -> RowId {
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
    pub fn count(&mut self, id: RowId, name: &str, duration: Nanos) -> &mut Row {
        if (id.0 as usize) < Kind::ALL.len() && !self.chosen {
            self.names[id.0 as usize].nominate(name, duration);
        }
        let row = &mut self[id];
        row.count += 1;
        row.durations.add(duration);
        row
    }

    /// Whether some names had no room.
    pub fn overflowed(&self) -> bool {
        self.rows[..Kind::ALL.len()].iter().any(|row| row.count > 0)
    }

    /// Empty rows for the names that took the most time.
    pub fn heaviest(mut self) -> Self {
        let mut weighed: Vec<_> = self
            .rows
            .drain(..)
            .skip(Kind::ALL.len())
            .map(|it| (it.total, it.kind, it.name))
            .collect();
        for (kind, names) in Kind::ALL.into_iter().zip(self.names) {
            weighed.extend(names.candidates.into_iter().map(|(name, time)| (time, kind, name)));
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

    pub fn iter(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter()
    }

    pub fn into_used(self) -> impl Iterator<Item = Row> {
        self.rows.into_iter().filter(|row| row.count > 0 || row.total > 0)
    }
}

impl Names {
    #[inline(never)]
    fn nominate(&mut self, name: &str, duration: Nanos) {
        if let Some(time) = self.candidates.get_mut(name) {
            *time = time.saturating_add(duration);
            return;
        }
        self.candidates.insert(name.into(), duration);
        if self.candidates.len() >= MAX_CANDIDATES {
            let mut times: Vec<Nanos> = self.candidates.values().copied().collect();
            let median = *times.select_nth_unstable(MAX_CANDIDATES / 2).1;
            self.candidates.retain(|_, time| {
                *time = time.saturating_sub(median);
                *time > 0
            });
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
