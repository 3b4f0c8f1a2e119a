//! Stores once in a segment whatever repeats: names, arguments, results, the sizes of kernels and
//! stack frames. Entries refer to a definition by its position among those of its kind.

use super::segment::Entries;
use crate::{EventTypeId, Frame, recording::entry, varint};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::{
    cell::Cell,
    hash::{BuildHasher, Hasher},
    mem,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

const RECENT_BITS: u32 = 10;

/// The code of a definition's entry, and above it the event type for those that have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(u32);

impl Tag {
    pub(super) const TEXT: Self = Self(entry::DEFINE_TEXT as u32);
    pub(super) const WORK: Self = Self(entry::DEFINE_WORK as u32);
    const FRAME: Self = Self(entry::DEFINE_FRAME as u32);

    #[inline(always)]
    pub(super) fn of_type(code: u8, event_type: EventTypeId) -> Self {
        Self(event_type.0 << u8::BITS | u32::from(code))
    }

    fn code(self) -> u8 {
        self.0 as u8
    }

    fn event_type(self) -> Option<EventTypeId> {
        let has_type = !matches!(self, Self::TEXT | Self::WORK | Self::FRAME);
        has_type.then_some(EventTypeId(self.0 >> u8::BITS))
    }
}

/// Text that a [`Recorder`](super::Recorder) accepts: bytes, a string or a [`Label`].
pub trait Text {
    #[doc(hidden)]
    fn define(&self, tag: Tag, definitions: &mut Definitions, out: &mut Entries) -> u32;

    #[doc(hidden)]
    fn text_bytes(&self) -> &[u8];
}

impl Text for [u8] {
    fn text_bytes(&self) -> &[u8] {
        self
    }

    #[inline(always)]
    fn define(&self, tag: Tag, definitions: &mut Definitions, out: &mut Entries) -> u32 {
        definitions.define(tag, self, out)
    }
}

impl Text for str {
    fn text_bytes(&self) -> &[u8] {
        self.as_bytes()
    }

    fn define(&self, tag: Tag, definitions: &mut Definitions, out: &mut Entries) -> u32 {
        definitions.define(tag, self.as_bytes(), out)
    }
}

impl<T: Text + ?Sized> Text for &T {
    fn text_bytes(&self) -> &[u8] {
        (**self).text_bytes()
    }

    #[inline(always)]
    fn define(&self, tag: Tag, definitions: &mut Definitions, out: &mut Entries) -> u32 {
        (**self).define(tag, definitions, out)
    }
}

/// A name that is used often, and so remembers where it was last defined.
#[derive(Debug)]
pub struct Label {
    text: Box<str>,
    /// The serial of the [`Definitions`], the tag and the position.
    defined: Cell<Option<(u64, Tag, u32)>>,
}

impl Label {
    pub fn new(text: impl Into<Box<str>>) -> Self {
        Self { text: text.into(), defined: Cell::new(None) }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Text for Label {
    fn text_bytes(&self) -> &[u8] {
        self.text.as_bytes()
    }

    #[inline]
    fn define(&self, tag: Tag, definitions: &mut Definitions, out: &mut Entries) -> u32 {
        match self.defined.get() {
            Some((serial, known, position)) if (serial, known) == (definitions.serial, tag) => {
                position
            }
            _ => {
                let position = self.text.define(tag, definitions, out);
                self.defined.set(Some((definitions.serial, tag, position)));
                position
            }
        }
    }
}

/// Where a description that is used often was last defined: the serial of the [`Definitions`], and
/// the position.
#[derive(Debug, Default)]
pub struct LastDefinition(Cell<Option<(u64, u32)>>);

impl LastDefinition {
    #[inline(always)]
    pub(super) fn position_in(&self, definitions: &Definitions) -> Option<u32> {
        Some(self.0.get().filter(|last| last.0 == definitions.serial)?.1)
    }

    pub(super) fn set(&self, definitions: &Definitions, position: u32) -> u32 {
        self.0.set(Some((definitions.serial, position)));
        position
    }
}

/// A body of up to 32 bytes, in words that overlap where it is shorter, with its length and tag.
#[derive(Clone, Copy, Default)]
struct ShortKey([u64; 4], u64);

impl ShortKey {
    #[inline(always)]
    fn of(tag: Tag, body: &[u8]) -> Option<Self> {
        let len = body.len();
        let word = |at: usize| Some(u64::from_le_bytes(*body.get(at..)?.first_chunk()?));
        let words = match len {
            ..8 => [body.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), 0, 0, 0],
            8..16 => [word(0)?, 0, 0, word(len - 8)?],
            16..=32 => [word(0)?, word(8)?, word(len - 16)?, word(len - 8)?],
            _ => return None,
        };
        Some(Self(words, u64::from(tag.0) << 32 | len as u64))
    }

    #[inline(always)]
    fn place(&self) -> usize {
        let [a, b, c, d] = self.0;
        let mixed = a ^ b.rotate_left(13) ^ c.rotate_left(29) ^ d.rotate_left(43) ^ self.1;
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - RECENT_BITS)) as usize
    }

    /// Word by word: compared as arrays, they would go through memory.
    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        (0..4).fold(self.1 ^ other.1, |bits, at| bits | self.0[at] ^ other.0[at]) == 0
    }
}

#[derive(Clone)]
struct Definition {
    tag: Tag,
    /// Where its body is in [`Definitions::bodies`].
    body: Range<u32>,
    position: u32,
    is_invalid_name: bool,
}

impl Definition {
    fn body<'a>(&self, bodies: &'a [u8]) -> &'a [u8] {
        &bodies[self.body.start as usize..self.body.end as usize]
    }
}

pub struct Definitions {
    /// Differs for each segment.
    serial: u64,
    /// Short bodies that were used lately. Finding one here takes one load where the hash table
    /// takes three, each waiting for the last. No tag is 0, so an empty place matches nothing.
    recent: Box<[(ShortKey, u32); 1 << RECENT_BITS]>,
    hasher: RandomState,
    table: HashTable<Definition>,
    bodies: Vec<u8>,
    descriptions: Vec<Definition>,
    result_count: u32,
    text_count: u32,
    work_count: u32,
    frame_count: u32,
    /// Only kept for its capacity.
    frame_body: Vec<u8>,
    /// The event types of the new definitions, for the segment to describe.
    pub(super) used_types: Vec<EventTypeId>,
    /// How often a name that is not UTF-8 was used.
    pub(super) invalid_name_uses: u64,
}

fn hash(hasher: &RandomState, tag: Tag, body: &[u8]) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write_u32(tag.0);
    hasher.write(body);
    hasher.finish()
}

impl Definitions {
    pub(super) fn new() -> Self {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        Self {
            serial: NEXT_SERIAL.fetch_add(1, Relaxed),
            recent: Box::new([Default::default(); _]),
            hasher: RandomState::default(),
            table: HashTable::new(),
            bodies: Vec::new(),
            descriptions: Vec::new(),
            result_count: 0,
            text_count: 0,
            work_count: 0,
            frame_count: 0,
            frame_body: Vec::new(),
            used_types: Vec::new(),
            invalid_name_uses: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    /// The tag and the body of a slice's description.
    pub(super) fn description(&self, position: u32) -> (Tag, &[u8]) {
        let definition = &self.descriptions[position as usize];
        (definition.tag, definition.body(&self.bodies))
    }

    /// The type of a slice's description, and its name, which is empty if the type names it.
    pub(super) fn name(&self, position: u32) -> (EventTypeId, &[u8]) {
        let (tag, mut body) = self.description(position);
        if tag.code() == entry::DEFINE_DETAILED_SLICE {
            body = varint::take_bytes(&mut body).unwrap_or_default();
        }
        (tag.event_type().unwrap_or(EventTypeId::NOTICE), body)
    }

    /// Gives the position of a definition, which is appended to `out` if it is new.
    #[inline(always)]
    pub(super) fn define(&mut self, tag: Tag, body: &[u8], out: &mut Entries) -> u32 {
        if let Some(key) = ShortKey::of(tag, body)
            && let (known, position) = &self.recent[key.place()]
            && known.is(&key)
        {
            return *position;
        }
        self.look_up(tag, body, out)
    }

    #[inline(never)]
    fn look_up(&mut self, tag: Tag, body: &[u8], out: &mut Entries) -> u32 {
        let code = hash(&self.hasher, tag, body);
        let found = self.table.find(code, |it| it.tag == tag && it.body(&self.bodies) == body);
        let Some(definition) = found else { return self.add(code, tag, body, out) };
        if definition.is_invalid_name {
            self.invalid_name_uses += 1;
        } else if let Some(key) = ShortKey::of(tag, body) {
            self.recent[key.place()] = (key, definition.position);
        }
        definition.position
    }

    #[cold]
    fn add(&mut self, code: u64, tag: Tag, body: &[u8], out: &mut Entries) -> u32 {
        let start = self.bodies.len() as u32;
        self.bodies.extend_from_slice(body);
        let is_name = matches!(tag.code(), entry::DEFINE_NAMED_SLICE | entry::DEFINE_TEXT);
        let is_invalid_name = is_name && str::from_utf8(body).is_err();
        self.invalid_name_uses += u64::from(is_invalid_name);
        let place = start..self.bodies.len() as u32;
        let mut definition = Definition { tag, body: place, position: 0, is_invalid_name };
        let next = |count: &mut u32| mem::replace(count, *count + 1);
        let position = match tag.code() {
            entry::DEFINE_RESULTS => next(&mut self.result_count),
            entry::DEFINE_TEXT => next(&mut self.text_count),
            entry::DEFINE_WORK => next(&mut self.work_count),
            entry::DEFINE_FRAME => next(&mut self.frame_count),
            _ => {
                self.descriptions.push(definition.clone());
                self.descriptions.len() as u32 - 1
            }
        };
        definition.position = position;
        let Self { table, hasher, bodies, .. } = self;
        table.insert_unique(code, definition, |it| hash(hasher, it.tag, it.body(bodies)));
        match tag.event_type() {
            Some(event_type) => {
                if self.used_types.last() != Some(&event_type) {
                    self.used_types.push(event_type);
                }
                let (bytes, len) = varint::short(event_type.0.into());
                out.put_with_length(tag.code(), &[&bytes.to_le_bytes()[..len], body]);
            }
            None => out.put_with_length(tag.code(), &[body]),
        }
        position
    }

    pub(super) fn define_frame(&mut self, frame: &Frame, out: &mut Entries) -> u32 {
        let texts = [&frame.function, &frame.module, &frame.file];
        let texts = texts.map(|text| u64::from(self.define(Tag::TEXT, text.as_bytes(), out)));
        let flags = u64::from(frame.inlined) | u64::from(frame.guessed) << 1;
        let mut body = mem::take(&mut self.frame_body);
        body.clear();
        let numbers = [frame.address, frame.line.into(), flags];
        varint::put_all(&mut body, texts.into_iter().chain(numbers));
        let position = self.define(Tag::FRAME, &body, out);
        self.frame_body = body;
        position
    }
}
