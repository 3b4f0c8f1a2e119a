//! The address ranges of loaded code objects.

use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use super::record::Location;

/// GPU code loaded at `base..base + size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeObject {
    /// Reported with each sample that falls inside. 0 stands for "no code object".
    pub id: u64,
    /// The first address.
    pub base: u64,
    /// The length in bytes.
    pub size: u64,
}

impl CodeObject {
    fn ends_before(&self, address: u64) -> bool {
        address.checked_sub(self.base).is_some_and(|offset| offset >= self.size)
    }
}

/// Code objects that do not overlap. Any thread may change the table while others parse; a change
/// that has returned is seen by every batch that starts later.
#[derive(Debug, Default)]
pub struct CodeObjectTable {
    by_base: RwLock<Vec<CodeObject>>,
}

impl CodeObjectTable {
    /// Adds a code object. Does nothing and returns `false` if it is empty or overlaps another.
    pub fn insert(&self, object: CodeObject) -> bool {
        let mut objects = self.by_base.write().unwrap_or_else(PoisonError::into_inner);
        match overlap(&objects, object.base, object.size) {
            Err(place) if object.size > 0 => {
                objects.insert(place, object);
                true
            }
            _ => false,
        }
    }

    /// Takes out the lowest code object that overlaps `base..base + size`.
    pub fn remove(&self, base: u64, size: u64) -> Option<CodeObject> {
        let mut objects = self.by_base.write().unwrap_or_else(PoisonError::into_inner);
        overlap(&objects, base, size).ok().map(|place| objects.remove(place))
    }

    /// Where an address lies now.
    pub fn locate(&self, address: u64) -> Location {
        AddressRange::around(&self.read(), address).locate(address)
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, Vec<CodeObject>> {
        self.by_base.read().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The place of the first object that overlaps the range, or else where the range would go.
fn overlap(objects: &[CodeObject], base: u64, size: u64) -> Result<usize, usize> {
    let place = objects.partition_point(|object| object.ends_before(base));
    match objects.get(place) {
        Some(next) if next.base.saturating_sub(base) < size => Ok(place),
        _ => Err(place),
    }
}

/// A range of addresses that all resolve alike: one code object, or the gap between two.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct AddressRange {
    first: u64,
    length: u64,
    id: u64,
    origin: u64,
}

impl AddressRange {
    pub(super) fn around(objects: &[CodeObject], address: u64) -> Self {
        let (below, above) = objects.split_at(objects.partition_point(|o| o.base <= address));
        match below.last() {
            Some(last) if !last.ends_before(address) => {
                let length = last.base.saturating_add(last.size) - last.base;
                Self { first: last.base, length, id: last.id, origin: last.base }
            }
            last => {
                let first = last.map_or(0, |last| last.base + last.size);
                let end = above.first().map_or(u64::MAX, |next| next.base);
                Self { first, length: end - first, id: 0, origin: 0 }
            }
        }
    }

    /// A copy for which `locate` gives the same results, but `holds` is always false.
    pub(super) fn emptied(self) -> Self {
        Self { length: 0, ..self }
    }

    #[inline(always)]
    pub(super) fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.first) < self.length
    }

    #[inline(always)]
    pub(super) fn locate(&self, address: u64) -> Location {
        Location { code_object: self.id, offset: address - self.origin }
    }
}
