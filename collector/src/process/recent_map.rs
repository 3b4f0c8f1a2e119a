//! A map that forgets its oldest entries.

use foldhash::HashMap;
use std::{hash::Hash, mem};

/// At least this many of the latest entries are kept, and at most twice that.
pub(super) const REMEMBERED: usize = 1 << 16;

pub(super) struct RecentMap<Key, Value> {
    newer: HashMap<Key, Value>,
    older: HashMap<Key, Value>,
}

impl<Key, Value> Default for RecentMap<Key, Value> {
    fn default() -> Self {
        Self { newer: HashMap::default(), older: HashMap::default() }
    }
}

impl<Key: Eq + Hash, Value> RecentMap<Key, Value> {
    pub(super) fn insert(&mut self, key: Key, value: Value) {
        if self.newer.len() >= REMEMBERED {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut Value> {
        self.newer.get_mut(key).or_else(|| self.older.get_mut(key))
    }

    /// For keys that are inserted only once.
    pub(super) fn remove(&mut self, key: &Key) -> Option<Value> {
        self.newer.remove(key).or_else(|| self.older.remove(key))
    }
}
