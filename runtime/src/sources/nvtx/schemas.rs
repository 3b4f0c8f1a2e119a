//! Where the payloads of each registered schema have their message.

use super::{
    Name,
    domains::Domain,
    text::{Interned, UNNAMED, with_bytes, with_characters},
};
use crate::{core::message::Message, record::MAX_NAME_LEN};
use core::{
    ptr, slice,
    sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::*},
};

const CAPACITY: usize = 1024;
const DYNAMIC_STRUCT: u64 = 2;
const FIRST_DYNAMIC_ID: u64 = 1 << 32;

/// The types of entry that hold text.
const NARROW: u64 = 75;
const UTF8: u64 = 76;
const UTF16: u64 = 77;
const UTF32: u64 = 78;
const REGISTERED: u64 = 80;

/// Flags of an entry.
const POINTER: u64 = 1 << 1;
const RELATIVE: u64 = 3 << 2;
const ARRAY: u64 = 7 << 4;
const FIXED_ARRAY: u64 = 1 << 4;
const TERMINATED_ARRAY: u64 = 2 << 4;
const DEEP_COPY: u64 = 1 << 8;
const ROLE: u64 = 3 << 10;
const MESSAGE: u64 = 1 << 10;

/// `bytes` is null, or has `size` bytes that are laid out as the schema says.
#[repr(C)]
pub(super) struct Payload {
    schema: u64,
    size: usize,
    bytes: *const u8,
}

/// Only the fields in `field_mask` are set. `entries` is null, or that of `entry_count` entries.
#[repr(C)]
pub(super) struct Attributes {
    field_mask: u64,
    name: Message,
    kind: u64,
    _flags: u64,
    entries: *const Entry,
    entry_count: usize,
    _static_size: usize,
    packing: usize,
    id: u64,
}

#[repr(C)]
struct Entry {
    flags: u64,
    kind: u64,
    _name_and_description: [usize; 2],
    length: usize,
    offset: usize,
    _semantics_and_reserved: [usize; 2],
}

impl Entry {
    fn is_pointer(&self) -> bool {
        let is_bare_text = unit_of(self.kind).is_some() && self.flags & ARRAY == 0;
        self.flags & (POINTER | DEEP_COPY) != 0
            || self.kind == REGISTERED
            || is_bare_text && self.length == 0
    }

    /// The size of one element and their number, if those do not depend on the payload.
    fn extent(&self) -> Option<(usize, usize)> {
        let size = match self.kind {
            _ if self.flags & RELATIVE != 0 => return None,
            _ if self.is_pointer() => return (self.flags & ARRAY == 0).then_some((8, 1)),
            1 | 2 | 11 | 12 | 25 | 32 => 1,
            3 | 4 | 13 | 14 | 26 | 42 | 50 => 2,
            5 | 6 | 15 | 16 | 19 | 24 | 27 | 43 | 52 | 68 | 69 | 71 | 73 => 4,
            7..=10 | 17 | 18 | 20 | 22 | 23 | 44 | 67 | 70 | 72 | 74 => 8,
            21 | 33 | 34 | 45 => 16,
            text => unit_of(text)?,
        };
        match self.flags & ARRAY {
            0 if unit_of(self.kind).is_none() => Some((size, 1)),
            0 | FIXED_ARRAY => Some((size, self.length)),
            _ => None,
        }
    }
}

/// The size of a code unit of a type of text.
fn unit_of(kind: u64) -> Option<usize> {
    match kind {
        NARROW | UTF8 | REGISTERED => Some(1),
        UTF16 => Some(2),
        UTF32 => Some(4),
        _ => None,
    }
}

/// Where a payload has its message.
#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    /// The size of a code unit; 0 if there is no message.
    unit: usize,
    max_units: usize,
    is_pointer: bool,
}

impl Field {
    const NONE: Self = Self { offset: 0, unit: 0, max_units: 0, is_pointer: false };

    /// The entry that is marked as the message. An offset of 0 means that of a C struct.
    fn among(entries: &[Entry], packing: usize) -> Option<Self> {
        let mut end = Some(0usize);
        for entry in entries.iter().take_while(|entry| entry.kind != 0 || entry.flags != 0) {
            let extent = entry.extent();
            let size = if entry.is_pointer() { Some(8) } else { unit_of(entry.kind) };
            let alignment = size.or(extent.map(|it| it.0)).map(|it| it.min(packing));
            let offset = match entry.offset {
                0 => end.zip(alignment).and_then(|(end, to)| end.checked_next_multiple_of(to)),
                offset => Some(offset),
            };
            if entry.flags & ROLE == MESSAGE && entry.flags & RELATIVE == 0 {
                let max_units = match (entry.flags & ARRAY, entry.length) {
                    (0, 0) | (TERMINATED_ARRAY, _) => usize::MAX,
                    (0 | FIXED_ARRAY, length) => length,
                    _ => return None,
                };
                let (unit, is_pointer) = (unit_of(entry.kind)?, entry.is_pointer());
                return Some(Self { offset: offset?, unit, max_units, is_pointer });
            }
            end =
                offset.zip(extent).and_then(|(at, (size, n))| at.checked_add(size.checked_mul(n)?));
        }
        None
    }

    /// The start of the text, and the most code units that it can have.
    fn locate(self, payload: &Payload) -> Option<(*const u8, usize)> {
        let room = payload.size.checked_sub(self.offset).filter(|_| !payload.bytes.is_null())?;
        let (at, units) = (payload.bytes.wrapping_add(self.offset), room.checked_div(self.unit)?);
        if !self.is_pointer {
            return Some((at, units.min(self.max_units)));
        }
        // SAFETY: the payload has room for a pointer there.
        let text = (room >= 8).then(|| unsafe { at.cast::<*const u8>().read_unaligned() })?;
        (!text.is_null()).then_some((text, self.max_units))
    }
}

/// A schema is written once, and then published by its `id`.
struct Schema {
    id: AtomicU64,
    domain: AtomicU64,
    name: AtomicPtr<i8>,
    field: [AtomicUsize; 4],
}

static SCHEMAS: [Schema; CAPACITY] = [const {
    Schema {
        id: AtomicU64::new(0),
        domain: AtomicU64::new(0),
        name: AtomicPtr::new(ptr::null_mut()),
        field: [const { AtomicUsize::new(0) }; 4],
    }
}; CAPACITY];
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn id_of(domain: Option<Domain>) -> u64 {
    domain.map_or(0, |domain| domain.0.id())
}

/// Gives the id of the schema. Past the capacity, its ranges have no name.
pub(super) extern "C" fn register(domain: Option<Domain>, attributes: Option<&Attributes>) -> u64 {
    let Some(attributes) = attributes else { return 0 };
    let [has_name, has_kind, has_entries, has_count, has_packing, has_id] =
        [1, 2, 4, 5, 7, 8].map(|bit| attributes.field_mask >> bit & 1 == 1);
    let place = COUNT.fetch_add(1, Relaxed);
    let id = match has_id && attributes.id != 0 {
        true => attributes.id,
        false => FIRST_DYNAMIC_ID.wrapping_add(place as u64),
    };
    let Some(schema) = SCHEMAS.get(place) else { return id };
    let mut entries: &[Entry] = &[];
    // The later kinds are unions, whose entries are not all there.
    let is_struct = !has_kind || attributes.kind <= DYNAMIC_STRUCT;
    if is_struct && has_entries && has_count && !attributes.entries.is_null() {
        // SAFETY: both fields are set and the pointer is not null, so it leads to that many
        // entries.
        entries = unsafe { slice::from_raw_parts(attributes.entries, attributes.entry_count) };
    }
    let packing = if has_packing && attributes.packing > 0 { attributes.packing } else { 16 };
    let field = Field::among(entries, packing).unwrap_or(Field::NONE);
    let words = [field.offset, field.unit, field.max_units, field.is_pointer.into()];
    schema.field.iter().zip(words).for_each(|(to, word)| to.store(word, Relaxed));
    if has_name
        && !attributes.name.as_ptr().is_null()
        && let Some(name) = Interned::new(attributes.name)
    {
        schema.name.store(name.message().as_ptr().cast_mut(), Relaxed);
    }
    schema.domain.store(id_of(domain), Relaxed);
    schema.id.store(id, Release);
    id
}

fn find(domain: Option<Domain>, id: u64) -> Option<&'static Schema> {
    let is_it =
        |it: &&Schema| it.id.load(Acquire) == id && it.domain.load(Relaxed) == id_of(domain);
    SCHEMAS.iter().take(COUNT.load(Relaxed)).find(is_it).filter(|_| id != 0)
}

/// Calls `work` with the last message of the payloads, or else the name of one of their schemas.
pub(super) fn with_name<T>(
    domain: Option<Domain>,
    payloads: &[Payload],
    work: impl FnOnce(Message) -> T,
) -> T {
    let mut fallback = UNNAMED;
    for payload in payloads.iter().rev() {
        let mut field = Field::NONE;
        if let Some(unit) = unit_of(payload.schema) {
            let is_pointer = payload.schema == REGISTERED;
            field = Field { offset: 0, unit, max_units: usize::MAX, is_pointer };
        } else if let Some(schema) = find(domain, payload.schema) {
            let [offset, unit, max_units, pointer] =
                schema.field.each_ref().map(|it| it.load(Relaxed));
            field = Field { offset, unit, max_units, is_pointer: pointer != 0 };
            let name = schema.name.load(Relaxed);
            // SAFETY: a schema's name is an interned string, which stays.
            fallback = if name.is_null() { fallback } else { unsafe { Message::new(name) } };
        }
        if let Some((start, max_units)) = field.locate(payload) {
            return Units { start, size: field.unit, max_count: max_units }.with(work);
        }
    }
    work(fallback)
}

/// Code units of 1, 2 or 4 bytes, which can be read up to a zero or up to `max_count`.
#[derive(Clone, Copy)]
struct Units {
    start: *const u8,
    size: usize,
    max_count: usize,
}

impl Name for Units {
    #[inline(never)]
    fn with<T>(self, work: impl FnOnce(Message) -> T) -> T {
        // SAFETY: the units can be read up to a zero or `max_count`, and reading stops at either.
        let unit = |index| unsafe {
            match self.size {
                1 => u32::from(*self.start.add(index)),
                2 => self.start.cast::<u16>().add(index).read_unaligned().into(),
                _ => self.start.cast::<u32>().add(index).read_unaligned(),
            }
        };
        let units = (0..self.max_count.min(MAX_NAME_LEN + 1)).map(unit).take_while(|&it| it != 0);
        match self.size {
            1 => with_bytes(units.map(|it| it as u8), work),
            2 => {
                let characters = char::decode_utf16(units.map(|it| it as u16));
                with_characters(characters.map(Result::ok), work)
            }
            _ => with_characters(units.map(char::from_u32), work),
        }
    }
}
