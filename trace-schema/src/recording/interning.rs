//! Stores each name and stack frame once, in bounded memory.

use super::op;
use crate::{Frame, varint};
use foldhash::{HashMap, fast::RandomState};
use hashbrown::HashTable;
use std::{cell::Cell, hash::BuildHasher, hash::Hasher, rc::Rc};

/// Past either limit, the writer and the reader forget everything and start again.
const MAX_ENTRIES: usize = 1 << 17;
const MAX_BYTES: usize = 16 << 20;

/// Text that a [`Recorder`](super::Recorder) accepts: bytes, a string or a [`Label`].
pub trait Text {
    #[doc(hidden)]
    fn slot(&self, tables: &mut Tables, out: &mut Vec<u8>) -> u32;
}

impl Text for [u8] {
    #[inline]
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
    #[inline]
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

#[derive(Default)]
pub struct Tables {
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
    #[inline]
    fn name(&mut self, name: &[u8], out: &mut Vec<u8>) -> u32 {
        let code = hash(&self.hasher, name);
        let text = &self.text;
        match self.names.find(code, |it| &text[it.start as usize..it.end as usize] == name) {
            Some(entry) => {
                self.invalid_uses += u64::from(!entry.is_utf8);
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
            self.names.clear();
            self.text.clear();
            self.frames.clear();
            out.push(op::FORGET);
        }
    }
}
