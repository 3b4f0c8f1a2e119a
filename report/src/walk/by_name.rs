//! A value for each name, found without hashing.

use super::NameId;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const ABSENT: u32 = u32::MAX;

/// It takes room only for the names that it was given, since a rank may have few of a job's.
pub(crate) struct ByName<T> {
    /// Positions in `values`, by [`NameId`].
    positions: Vec<u32>,
    values: Vec<(NameId, T)>,
}

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self { positions: Vec::new(), values: Vec::new() }
    }
}

impl<T: Serialize> Serialize for ByName<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.values.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ByName<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut by_name = Self::default();
        for (name, value) in Vec::<(NameId, T)>::deserialize(deserializer)? {
            by_name.insert(name, |_| value);
        }
        Ok(by_name)
    }
}

impl<T> ByName<T> {
    #[inline(always)]
    fn position(&self, name: NameId) -> Option<usize> {
        self.positions.get(name.index()).filter(|&&it| it != ABSENT).map(|&it| it as usize)
    }

    #[inline(always)]
    pub(crate) fn get(&self, name: NameId) -> Option<&T> {
        self.position(name).map(|position| &self.values[position].1)
    }

    /// The value of `name`. If there is none, `new` makes it, and is told how many there are.
    #[inline(always)]
    pub(crate) fn get_or(&mut self, name: NameId, new: impl FnOnce(usize) -> T) -> &mut T {
        let position = self.position(name).unwrap_or_else(|| self.insert(name, new));
        &mut self.values[position].1
    }

    #[cold]
    fn insert(&mut self, name: NameId, new: impl FnOnce(usize) -> T) -> usize {
        let position = self.values.len();
        self.positions.resize(self.positions.len().max(name.index() + 1), ABSENT);
        self.positions[name.index()] = position as u32;
        self.values.push((name, new(position)));
        position
    }

    /// Takes over the values of `other`. `combine` is called for the names that both have.
    pub(crate) fn merge(&mut self, other: Self, combine: impl Fn(&mut T, T)) {
        for (name, value) in other.values {
            match self.position(name) {
                Some(position) => combine(&mut self.values[position].1, value),
                None => _ = self.insert(name, |_| value),
            }
        }
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (NameId, &mut T)> {
        self.values.iter_mut().map(|(name, value)| (*name, value))
    }

    /// In an order that depends on that of the merges, so sort them.
    pub(crate) fn into_vec(self) -> Vec<(NameId, T)> {
        self.values
    }
}
