//! Stores each name and stack frame once, in bounded memory.

use super::op;
use crate::{Frame, varint};
use foldhash::{HashMap, fast::RandomState};
use hashbrown::HashTable;
use std::{cell::Cell, hash::BuildHasher, hash::Hasher, rc::Rc};

/// Past either limit, the writer and the reader forget everything and start again.
const MAX_ENTRIES: usize = 1 << 17;
const MAX_BYTES: usize = 16 << 20;
const RECENT_BITS: u32 = 10;

/// Text that a [`Recorder`](super::Recorder) accepts: bytes, a string or a [`Label`].
pub trait Text {
    #[doc(hidden)]
    fn slot(&self, tables: &mut Tables, out: &mut Vec<u8>) -> u32;
}

impl Text for [u8] {
    #[inline(always)]
    fn slot(&self, tables: &mut Tables, out: &mut Vec<u8>) -> u32 {
        tables.name(self, out)
    }
}

impl Text for str {
    fn slot(&self, tables: &mut Tables, out: &mut Vec<u8>) -> u32 {
        tables.name(self.as_bytes(), out)
    }
}

impl<T: Text + ?Sized> Text for &T {
    #[inline(always)]
    fn slot(&self, tables: &mut Tables, out: &mut Vec<u8>) -> u32 {
        (**self).slot(tables, out)
    }
}

/// A name that is used often with one recorder, and so remembers its place there.
#[derive(Debug)]
pub struct Label {
    text: Box<str>,
    generation_and_slot: Cell<Option<(u32, u32)>>,
}

impl Label {
    pub fn new(text: impl Into<Box<str>>) -> Self {
        Self { text: text.into(), generation_and_slot: Cell::new(None) }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Text for Label {
    #[inline]
    fn slot(&self, tables: &mut Tables, out: &mut Vec<u8>) -> u32 {
        match self.generation_and_slot.get() {
            Some((generation, slot)) if generation == tables.generation => slot,
            _ => {
                let slot = self.text.slot(tables, out);
                self.generation_and_slot.set(Some((tables.generation, slot)));
                slot
            }
        }
    }
}

struct Entry {
    start: u32,
    end: u32,
    slot: u32,
    is_utf8: bool,
}

/// The bytes of a name of up to 32, in words that overlap where it is shorter, and its length.
#[derive(Clone, Copy)]
struct ShortName([u64; 4], u32);

impl ShortName {
    #[inline(always)]
    fn of(name: &[u8]) -> Option<Self> {
        let len = name.len();
        let word = |at: usize| Some(u64::from_le_bytes(*name.get(at..)?.first_chunk()?));
        let words = match len {
            ..8 => [name.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), 0, 0, 0],
            8..16 => [word(0)?, 0, 0, word(len - 8)?],
            16..=32 => [word(0)?, word(8)?, word(len - 16)?, word(len - 8)?],
            _ => return None,
        };
        Some(Self(words, len as u32))
    }

    #[inline(always)]
    fn place(&self) -> usize {
        let [a, b, c, d] = self.0;
        let mixed = a ^ b.rotate_left(13) ^ c.rotate_left(29) ^ d.rotate_left(43);
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - RECENT_BITS)) as usize
    }

    /// Word by word: compared as arrays, they would go through memory.
    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        let difference = (0..4).fold(0, |bits, at| bits | self.0[at] ^ other.0[at]);
        difference == 0 && self.1 == other.1
    }
}

/// The slots of short names that were used lately. Finding one here takes one load where the
/// hash table takes three, each waiting for the last.
struct Recent(Box<[(ShortName, u32); 1 << RECENT_BITS]>);

impl Default for Recent {
    fn default() -> Self {
        Self(Box::new([(ShortName([0; 4], u32::MAX), 0); _]))
    }
}

#[derive(Default)]
pub struct Tables {
    recent: Recent,
    generation: u32,
    hasher: RandomState,
    names: HashTable<Entry>,
    text: Vec<u8>,
    frames: HashMap<Rc<Frame>, u32>,
    /// How often a name that is not UTF-8 was used.
    pub(super) invalid_uses: u64,
}

fn hash(hasher: &RandomState, name: &[u8]) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(name);
    hasher.finish()
}

impl Tables {
    #[inline(always)]
    fn name(&mut self, name: &[u8], out: &mut Vec<u8>) -> u32 {
        if let Some(short) = ShortName::of(name)
            && let (known, slot) = &self.recent.0[short.place()]
            && known.is(&short)
        {
            return *slot;
        }
        self.look_up(name, out)
    }

    #[inline(never)]
    fn look_up(&mut self, name: &[u8], out: &mut Vec<u8>) -> u32 {
        let code = hash(&self.hasher, name);
        let text = &self.text;
        match self.names.find(code, |it| &text[it.start as usize..it.end as usize] == name) {
            Some(entry) => {
                self.invalid_uses += u64::from(!entry.is_utf8);
                if let Some(short) = ShortName::of(name).filter(|_| entry.is_utf8) {
                    self.recent.0[short.place()] = (short, entry.slot);
                }
                entry.slot
            }
            None => self.define_name(code, name, out),
        }
    }

    #[cold]
    fn define_name(&mut self, code: u64, name: &[u8], out: &mut Vec<u8>) -> u32 {
        let (slot, start) = (self.names.len() as u32, self.text.len() as u32);
        self.text.extend_from_slice(name);
        let is_utf8 = str::from_utf8(name).is_ok();
        self.invalid_uses += u64::from(!is_utf8);
        let entry = Entry { start, end: self.text.len() as u32, slot, is_utf8 };
        let Self { names, hasher, text, .. } = self;
        names.insert_unique(code, entry, |it| {
            hash(hasher, &text[it.start as usize..it.end as usize])
        });
        out.push(op::NAME);
        varint::put(out, name.len() as u64);
        out.extend_from_slice(name);
        slot
    }

    pub(super) fn frame(&mut self, frame: &Rc<Frame>, out: &mut Vec<u8>) -> u32 {
        if let Some(&slot) = self.frames.get(frame) {
            return slot;
        }
        let names = [&frame.function, &frame.module, &frame.file].map(|it| it.slot(self, out));
        out.push(op::FRAME);
        let numbers = [frame.address, frame.line.into(), frame.inlined.into()];
        names.map(u64::from).into_iter().chain(numbers).for_each(|it| varint::put(out, it));
        let slot = self.frames.len() as u32;
        self.frames.insert(Rc::clone(frame), slot);
        slot
    }

    /// Call between events only: it ends the life of every slot.
    pub(super) fn forget_if_full(&mut self, out: &mut Vec<u8>) {
        if self.names.len().max(self.frames.len()) >= MAX_ENTRIES || self.text.len() >= MAX_BYTES {
            self.generation += 1;
            self.recent = Recent::default();
            self.names.clear();
            self.text.clear();
            self.frames.clear();
            out.push(op::FORGET);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_in_one_byte_or_in_length_keep_slots_of_their_own() {
        let with_a_one_at = |len, at| (0..len).map(|it| u8::from(it == at)).collect::<Vec<_>>();
        let names = (0..40).flat_map(|len| (0..=len).map(move |at| with_a_one_at(len, at)));
        let (mut tables, mut out) = (Tables::default(), Vec::new());
        for (slot, name) in (0..).zip(names.clone()).chain((0..).zip(names)) {
            assert_eq!([(); 3].map(|()| tables.name(&name, &mut out)), [slot; 3], "{name:?}");
        }
    }
}
