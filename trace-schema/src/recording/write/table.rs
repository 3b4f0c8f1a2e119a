//! A table by id from which rows can be removed, and whose memory then follows the rows that stay.

use std::{
    mem,
    ops::{Index, IndexMut},
};

const VACANT: u32 = u32::MAX;
/// Ids start again from 0 here, which leaves room to add to them.
const ID_LIMIT: u32 = 1 << 31;

/// A row's place is the low bits of its id, so finding it costs what it does in a `Vec`. Ids count
/// up, and leave out those whose place is taken, which happens only once rows have been removed.
pub(super) struct Table<T> {
    /// Both have the same length, a power of two.
    rows: Vec<T>,
    ids: Vec<u32>,
    len: usize,
    next_id: u32,
}

impl<T: Default> Default for Table<T> {
    fn default() -> Self {
        Self { rows: vec![T::default()], ids: vec![VACANT], len: 0, next_id: 0 }
    }
}

impl<T> Table<T> {
    #[inline(always)]
    fn place(&self, id: u32) -> usize {
        id as usize & self.rows.len().wrapping_sub(1)
    }

    #[inline]
    pub(super) fn has(&self, id: u32) -> bool {
        self.ids[self.place(id)] == id
    }

    #[inline]
    pub(super) fn get(&self, id: u32) -> Option<&T> {
        self.has(id).then(|| &self[id])
    }

    /// In order of id, if no row was ever removed.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.ids.iter().copied().zip(&self.rows).filter(|(id, _)| *id != VACANT)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        self.ids.iter().copied().zip(&mut self.rows).filter(|(id, _)| *id != VACANT)
    }
}

impl<T: Default> Table<T> {
    pub(super) fn add(&mut self, row: T) -> u32 {
        if 4 * self.len >= 3 * self.rows.len() {
            self.grow();
        }
        loop {
            let id = self.next_id;
            self.next_id = (id + 1) % ID_LIMIT;
            if self.ids[self.place(id)] == VACANT {
                self.insert(id, row);
                return id;
            }
        }
    }

    /// For a table that goes by the ids of another.
    pub(super) fn insert(&mut self, id: u32, row: T) {
        while self.ids[self.place(id)] != VACANT {
            self.grow();
        }
        let place = self.place(id);
        (self.ids[place], self.rows[place]) = (id, row);
        self.len += 1;
    }

    pub(super) fn remove(&mut self, id: u32) -> Option<T> {
        self.has(id).then(|| {
            let place = self.place(id);
            self.ids[place] = VACANT;
            self.len -= 1;
            mem::take(&mut self.rows[place])
        })
    }

    pub(super) fn move_row(&mut self, id: u32, other: &mut Self) {
        if let Some(row) = self.remove(id) {
            other.insert(id, row);
        }
    }

    fn grow(&mut self) {
        let old_len = self.rows.len();
        self.rows.resize_with(2 * old_len, T::default);
        self.ids.resize(2 * old_len, VACANT);
        for place in 0..old_len {
            if self.ids[place] != VACANT && self.place(self.ids[place]) != place {
                self.ids[place + old_len] = mem::replace(&mut self.ids[place], VACANT);
                self.rows.swap(place, place + old_len);
            }
        }
    }
}

/// The id must be in the table.
impl<T> Index<u32> for Table<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: u32) -> &T {
        debug_assert!(self.has(id));
        &self.rows[self.place(id)]
    }
}

impl<T> IndexMut<u32> for Table<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: u32) -> &mut T {
        debug_assert!(self.has(id));
        let place = self.place(id);
        &mut self.rows[place]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_that_come_and_go_around_some_that_stay_take_no_more_room() {
        let (mut table, mut twin) = (Table::default(), Table::default());
        let mut add = |table: &mut Table<u32>, removes: Option<u32>| {
            removes.into_iter().for_each(|id| _ = (table.remove(id), twin.remove(id)));
            let id = table.add(0);
            table[id] = id;
            twin.insert(id, id);
            assert!(twin.rows.len() <= table.rows.len());
            id
        };
        let staying = [(); 5].map(|()| add(&mut table, None));
        assert_eq!(staying, [0, 1, 2, 3, 4]);
        let mut last = add(&mut table, None);
        for _ in 0..10_000 {
            let id = add(&mut table, Some(last));
            assert!(id > last && !table.has(last));
            last = id;
        }
        assert_eq!(table.rows.len(), 8);
        assert!(staying.iter().chain([&last]).all(|&id| table[id] == id && twin[id] == id));
    }
}
