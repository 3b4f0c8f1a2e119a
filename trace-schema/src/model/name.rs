//! Interned text.

use std::{fmt, ops::Deref, rc::Rc};

/// A piece of text from a recording, cheap to clone.
#[derive(Clone)]
pub struct Name(Rc<Interned>);

struct Interned {
    serial: u64,
    slot: usize,
    text: Box<str>,
}

impl Name {
    pub(crate) fn new(serial: u64, slot: usize, text: Box<str>) -> Self {
        Self(Rc::new(Interned { serial, slot, text }))
    }

    /// Counts from 1 within one replay. Equal numbers mean equal text, but not the reverse:
    /// each segment of a recording has names of its own, so that memory stays bounded.
    pub fn serial(&self) -> u64 {
        self.0.serial
    }
}

/// Makes the names of one replay.
#[derive(Default)]
pub(crate) struct Names {
    count: u64,
    next_slot: usize,
}

impl Names {
    /// Bytes that are not UTF-8 become replacement characters.
    pub(crate) fn add(&mut self, text: &[u8]) -> Name {
        self.count += 1;
        self.next_slot += 1;
        Name::new(self.count, self.next_slot - 1, String::from_utf8_lossy(text).into())
    }

    /// Lets later names take the places of those so far in every [`NameCache`].
    pub(crate) fn forget(&mut self) {
        self.next_slot = 0;
    }
}

impl Deref for Name {
    type Target = str;

    #[inline(always)]
    fn deref(&self) -> &str {
        &self.0.text
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, formatter)
    }
}

/// Remembers a value per [`Name`] of one replay, without hashing and in bounded memory.
/// It is a cache: a value can be asked for again after the recording has forgotten its name.
pub struct NameCache<T>(Vec<Option<(u64, T)>>);

impl<T> Default for NameCache<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> NameCache<T> {
    #[inline]
    pub fn get(&self, name: &Name) -> Option<T> {
        match self.0.get(name.0.slot) {
            Some(&Some((serial, value))) if serial == name.0.serial => Some(value),
            _ => None,
        }
    }

    pub fn insert(&mut self, name: &Name, value: T) {
        if self.0.len() <= name.0.slot {
            self.0.resize(name.0.slot + 1, None);
        }
        self.0[name.0.slot] = Some((name.0.serial, value));
    }
}
