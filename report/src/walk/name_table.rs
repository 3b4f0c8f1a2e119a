//! Gives each name of a job a number, in bounded memory.
//!
//! The walks of all ranks share one table, so their results merge by number. The numbers depend
//! on which thread came first, so nothing that is shown may be ordered by them.

use foldhash::HashMap;
use rocsys_trace_schema::{Roles, sorter::Word};
use serde::{Deserialize, Serialize};
use std::{
    io,
    num::NonZeroU32,
    ops::Index,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// The room that a table can have for each kind.
pub(crate) const MAX_NAMES: usize = if cfg!(test) { 1 << 8 } else { 1 << 17 };
const MAX_NAME_BYTES: usize = 32 << 20;
const OTHER_NAMES: &str = "(other names)";

/// A kind and a text, as a position in a [`NameTable`]. An `Option` of it takes no more room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NameId(NonZeroU32);

impl NameId {
    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl Default for NameId {
    fn default() -> Self {
        Self::from_word(0)
    }
}

impl Word for NameId {
    #[inline(always)]
    fn to_word(self) -> u64 {
        self.index() as u64
    }

    #[inline(always)]
    fn from_word(word: u64) -> Self {
        Self(NonZeroU32::MIN.saturating_add(word as u32))
    }
}

/// What a name stands for. That of a slice comes from its event type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Kind<Text = String> {
    pub name: Text,
    pub category: Text,
}

impl Kind<&'static str> {
    pub(crate) const KERNEL: Self = Self { name: "kernel", category: "" };
    pub(crate) const LINE: Self = Self { name: "line", category: "" };
    pub(crate) const PYTHON_LINE: Self = Self { name: "line", category: "python" };
    pub(crate) const GRAPH: Self = Self { name: "graph", category: "" };
    pub(crate) const COPY: Self = Self { name: "copy", category: "" };
}

impl Kind {
    pub(crate) fn borrowed(&self) -> Kind<&str> {
        Kind { name: &self.name, category: &self.category }
    }
}

pub(crate) struct NameEntry {
    pub kind: Arc<Kind>,
    pub text: Arc<str>,
    /// Those of all event types that have this name.
    pub roles: Roles,
    /// Whether it stands for all names of its kind that found no room.
    pub is_other_names: bool,
    /// Orders names by the recording in which they first appear, and then by where.
    pub first_seen: (usize, u64),
}

impl NameEntry {
    /// Decides the order of rows whose figures are equal.
    pub(crate) fn sort_key(&self) -> (&str, &Kind) {
        (&self.text, &self.kind)
    }
}

/// A [`NameEntry`] in the result of a rank.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredName {
    kind: Arc<Kind>,
    text: Arc<str>,
    roles: u64,
    lookups: u64,
}

struct NamesOfKind {
    kind: Arc<Kind>,
    ids: HashMap<Arc<str>, NameId>,
    bytes: usize,
    other_names: Option<NameId>,
}

pub(crate) struct NameTable {
    kinds: Vec<NamesOfKind>,
    entries: Vec<NameEntry>,
    /// If there is one, a walk that needs more names of one kind than this fails.
    stop_at: Option<usize>,
    has_overflowed: bool,
}

impl NameTable {
    /// A table in which the names that find no room are counted as `(other names)`.
    pub(crate) fn new() -> Self {
        Self { kinds: Vec::new(), entries: Vec::new(), stop_at: None, has_overflowed: false }
    }

    /// A table that stops a walk, as soon as that has more than `room` names of one kind.
    pub(crate) fn stopping_at(room: usize) -> Self {
        Self { stop_at: Some(room), ..Self::new() }
    }

    /// Whether a walk had a name that found no room.
    pub(crate) fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// Adds a name if there is room.
    pub(crate) fn reserve(&mut self, kind: Kind<&str>, text: &str) -> Option<NameId> {
        let position = self.position_of(kind);
        let names = &mut self.kinds[position];
        if let Some(&id) = names.ids.get(text) {
            return Some(id);
        }
        // A line that finds no room is left out, and stops no walk.
        let room = self.stop_at.filter(|_| kind.name != Kind::LINE.name).unwrap_or(MAX_NAMES);
        if names.ids.len() >= room || names.bytes >= MAX_NAME_BYTES {
            return None;
        }
        let (id, text) = (NameId::from_word(self.entries.len() as u64), Arc::<str>::from(text));
        names.bytes += text.len();
        names.ids.insert(Arc::clone(&text), id);
        self.entries.push(new_entry(&names.kind, text, false));
        Some(id)
    }

    /// Its names in the order of their ids. It must be the table of one recording, with room for all.
    pub(crate) fn into_stored(self) -> Vec<StoredName> {
        let stored = |NameEntry { kind, text, roles, first_seen, .. }| StoredName {
            kind,
            text,
            roles: roles.bits(),
            lookups: first_seen.1,
        };
        self.entries.into_iter().map(stored).collect()
    }

    /// Adds a name as the walk over the recording at `position` would have, if there is room.
    pub(crate) fn restore(&mut self, name: &StoredName, position: usize) -> Option<NameId> {
        let id = self.reserve(name.kind.borrowed(), &name.text)?;
        let entry = &mut self.entries[id.index()];
        entry.roles |= Roles::from_bits_retain(name.roles);
        entry.first_seen = entry.first_seen.min((position, name.lookups));
        Some(id)
    }

    fn other_names(&mut self, kind: Kind<&str>) -> NameId {
        let position = self.position_of(kind);
        let names = &mut self.kinds[position];
        *names.other_names.get_or_insert_with(|| {
            self.entries.push(new_entry(&names.kind, OTHER_NAMES.into(), true));
            NameId::from_word(self.entries.len() as u64 - 1)
        })
    }

    fn position_of(&mut self, kind: Kind<&str>) -> usize {
        self.kinds.iter().position(|it| it.kind.borrowed() == kind).unwrap_or_else(|| {
            let kind = Arc::new(Kind { name: kind.name.into(), category: kind.category.into() });
            let (ids, bytes, other_names) = Default::default();
            self.kinds.push(NamesOfKind { kind, ids, bytes, other_names });
            self.kinds.len() - 1
        })
    }
}

fn new_entry(kind: &Arc<Kind>, text: Arc<str>, is_other_names: bool) -> NameEntry {
    let (kind, first_seen) = (Arc::clone(kind), (usize::MAX, 0));
    NameEntry { kind, text, roles: Roles::empty(), is_other_names, first_seen }
}

impl Index<NameId> for NameTable {
    type Output = NameEntry;

    fn index(&self, id: NameId) -> &NameEntry {
        &self.entries[id.index()]
    }
}

/// A table that walks on several threads add to. Each walk caches what it has looked up.
pub(crate) struct SharedNames(Mutex<NameTable>);

impl SharedNames {
    pub(crate) fn new(table: NameTable) -> Self {
        Self(Mutex::new(table))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, NameTable> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn into_table(self) -> NameTable {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One recording's access to a shared table.
pub(super) struct NameLookup<'a> {
    names: &'a SharedNames,
    position: usize,
    lookups: u64,
}

impl<'a> NameLookup<'a> {
    pub(super) fn new(names: &'a SharedNames, position: usize) -> Self {
        Self { names, position, lookups: 0 }
    }

    #[inline(never)]
    pub(super) fn find(
        &mut self,
        kind: Kind<&str>,
        text: &str,
        roles: Roles,
    ) -> io::Result<NameId> {
        let mut table = self.names.lock();
        let (id, roles) = match table.reserve(kind, text) {
            Some(id) => (id, roles),
            None => {
                table.has_overflowed = true;
                if table.stop_at.is_some() {
                    return Err(io::Error::other("the table of names is full"));
                }
                // These say in which table a row is shown. Others would not hold for all its names.
                let general = Roles::USER_CODE | Roles::MARKER | Roles::API_CALL;
                (table.other_names(kind), roles & general)
            }
        };
        self.lookups += 1;
        let entry = &mut table.entries[id.index()];
        entry.roles |= roles;
        entry.first_seen = entry.first_seen.min((self.position, self.lookups));
        Ok(id)
    }

    /// Like [`find`](Self::find), but a name that finds no room has no id.
    pub(super) fn find_if_room(&mut self, kind: Kind<&str>, text: &str) -> Option<NameId> {
        let id = self.names.lock().reserve(kind, text);
        id.and_then(|_| self.find(kind, text, Roles::empty()).ok())
    }
}
