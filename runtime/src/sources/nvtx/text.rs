//! The forms that text takes in NVTX: narrow, wide, among attributes, and registered.

use super::Name;
use crate::{
    core::{bytes, message::Message, sys},
    record::MAX_NAME_LEN,
};
use core::{
    mem::offset_of,
    ptr::{self, NonNull},
    slice,
    sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering::*},
};

// SAFETY: the literal is a string that stays.
pub(super) const UNNAMED: Message = unsafe { Message::new(c"(unnamed)".as_ptr()) };

impl Name for Message {
    #[inline(always)]
    fn with<T>(self, work: impl FnOnce(Message) -> T) -> T {
        work(self)
    }
}

/// A null pointer or a string of `wchar_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Wide(*const u32);

impl Name for Wide {
    #[inline(never)]
    fn with<T>(self, work: impl FnOnce(Message) -> T) -> T {
        if self.0.is_null() {
            return work(Message::NULL);
        }
        // SAFETY: the pointer is not null, so it is a wide string, and reading stops at its zero.
        let codes = (0..).map(|index| unsafe { *self.0.add(index) }).take_while(|&code| code != 0);
        with_characters(codes.map(char::from_u32), work)
    }
}

/// `None` stands for a code that is no character.
pub(super) fn with_characters<T>(
    characters: impl Iterator<Item = Option<char>>,
    work: impl FnOnce(Message) -> T,
) -> T {
    let bytes = characters.flat_map(|character| {
        let mut bytes = [0; 4];
        let len = character.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut bytes).len();
        bytes.into_iter().take(len)
    });
    with_bytes(bytes, work)
}

pub(super) fn with_bytes<T>(bytes: impl Iterator<Item = u8>, work: impl FnOnce(Message) -> T) -> T {
    // Longer than any name, so that one that is cut is seen to be.
    let mut text = [0; MAX_NAME_LEN + 2];
    text[..=MAX_NAME_LEN].iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
    // SAFETY: the last byte is zero, and the text outlives `work`.
    work(unsafe { Message::new(text.as_ptr().cast()) })
}

#[repr(C)]
pub(super) struct Attributes {
    _version: u16,
    size: u16,
    _category_colour_and_payload: [u32; 7],
    message_type: u32,
    message: *const u8,
}

const _: () = assert!(offset_of!(Attributes, message) == 40);

impl Name for Option<&Attributes> {
    #[inline(always)]
    fn with<T>(self, work: impl FnOnce(Message) -> T) -> T {
        const NARROW: u32 = 1;
        const WIDE: u32 = 2;
        const REGISTERED: u32 = 3;
        let whole = self.filter(|it| usize::from(it.size) >= size_of::<Attributes>());
        match whole.map(|it| (it.message_type, it.message)) {
            // The handle of a registered string is the address of our copy.
            // SAFETY: with either type, the field is null or a string for the length of the call.
            Some((NARROW | REGISTERED, text)) => work(unsafe { Message::new(text.cast()) }),
            Some((WIDE, text)) => Wide(text.cast()).with(work),
            _ => work(UNNAMED),
        }
    }
}

/// What precedes the text of an [`Interned`].
#[repr(C)]
struct Entry {
    next: *mut Entry,
    len: u32,
    session: AtomicU32,
}

/// A copy of a string that stays for the life of the process. Equal strings share one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Interned(NonNull<Entry>);

/// A program that calls `mlockall` pays for these, with or without NVTX.
const BUCKET_COUNT: usize = 1 << 14;

static BUCKETS: [AtomicPtr<Entry>; BUCKET_COUNT] =
    [const { AtomicPtr::new(ptr::null_mut()) }; BUCKET_COUNT];

impl Interned {
    /// `None` if there is no memory.
    pub(super) fn new(message: Message) -> Option<Self> {
        /// Bounds the time taken by a program that registers millions of strings.
        const SEARCH_DEPTH: usize = 32;
        let text = message.checked();
        let bucket = &BUCKETS[bytes::hash(text) as usize % BUCKET_COUNT];
        let mut copy = None;
        loop {
            let first = bucket.load(Acquire);
            let at = |entry| NonNull::new(entry).map(Self);
            let entries = core::iter::successors(at(first), |it| at(it.entry().next));
            if let Some(found) = entries.take(SEARCH_DEPTH).find(|it| it.text() == text) {
                return Some(found);
            }
            let entry = copy.or_else(|| reserve(size_of::<Entry>() + text.len() + 1))?;
            copy = Some(entry);
            // SAFETY: the memory is ours, zeroed and long enough.
            unsafe {
                entry.write(Entry { next: first, len: text.len() as u32, session: 0.into() });
                text.as_ptr().copy_to_nonoverlapping(entry.add(1).as_ptr().cast(), text.len());
            }
            if bucket.compare_exchange(first, entry.as_ptr(), Release, Relaxed).is_ok() {
                return Some(Self(entry));
            }
        }
    }

    fn entry(self) -> &'static Entry {
        // SAFETY: entries are never freed, nor changed once they are in a bucket.
        unsafe { self.0.as_ref() }
    }

    pub(super) fn message(self) -> Message {
        // SAFETY: the text and a zero follow the entry, which is never freed.
        unsafe { Message::new(self.0.as_ptr().wrapping_add(1).cast()) }
    }

    pub(super) fn text(self) -> &'static [u8] {
        // SAFETY: the text follows the entry.
        unsafe { slice::from_raw_parts(self.message().as_ptr().cast(), self.entry().len as usize) }
    }

    pub(super) fn id(self) -> u64 {
        self.0.as_ptr() as u64
    }

    /// The session to which it has been named as a domain.
    pub(super) fn session(self) -> &'static AtomicU32 {
        &self.entry().session
    }
}

/// Takes zeroed memory from a mapping whose first word says how much of it is used.
fn reserve(len: usize) -> Option<NonNull<Entry>> {
    const MAPPING_LEN: usize = 1 << 20;
    static MAPPING: AtomicPtr<AtomicUsize> = AtomicPtr::new(ptr::null_mut());
    loop {
        let mapping = MAPPING.load(Acquire);
        // SAFETY: mappings are never freed.
        if let Some(used) = unsafe { mapping.as_ref() } {
            let offset = size_of::<usize>() + used.fetch_add((len + 7) & !7, Relaxed);
            if offset + len <= MAPPING_LEN {
                return NonNull::new(mapping.wrapping_byte_add(offset).cast());
            }
        }
        MAPPING.store(sys::map(MAPPING_LEN)?.cast(), Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::session::testing::name;

    fn text_of(name: impl Name) -> String {
        name.with(|message| String::from_utf8(message.read().0.to_vec()).unwrap())
    }

    #[test]
    fn wide_text_becomes_utf8() {
        assert_eq!(text_of(Wide([0x61, 0x1f680, 0xd800, 0].as_ptr())), "a\u{1f680}\u{fffd}");
        assert_eq!(text_of(Wide(ptr::null())), "(null)");
    }

    #[test]
    fn attributes_without_a_message_are_unnamed() {
        let attributes = |size, message_type| Attributes {
            _version: 3,
            size,
            _category_colour_and_payload: [0; 7],
            message_type,
            message: c"step".as_ptr().cast(),
        };
        assert_eq!(text_of(Some(&attributes(48, 1))), "step");
        assert_eq!(text_of(Some(&attributes(48, 0))), "(unnamed)");
        assert_eq!(text_of(Some(&attributes(40, 1))), "(unnamed)");
    }

    #[test]
    fn equal_strings_share_one_copy() {
        let [first, other, again] = [c"a", c"b", c"a"].map(|it| Interned::new(name(it)).unwrap());
        assert!(first.id() == again.id() && first.id() != other.id());
        assert_eq!((first.text(), other.text()), (&b"a"[..], &b"b"[..]));
    }
}
