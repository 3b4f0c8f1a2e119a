//! Remembers which code objects the collector knows.
//!
//! They are known by their addresses, which Python uses again, so each must be [forgotten](forget)
//! as it is freed.

use super::OwnMemory;
use crate::{
    core::{session::SESSION, writer},
    python::{Code, Layout, Text},
    record::{DefinePythonCode, PythonCodeText},
};
use core::{
    ptr, slice,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::*},
};

/// An entry holds the low bits of the session's id, the address, and three bits of [`Marks`].
const SESSION_SHIFT: u32 = 47;
const MARKS: u64 = 7;
const ADDRESS: u64 = (1 << SESSION_SHIFT) - 1 - MARKS;
const SET_BITS: u32 = 13;

#[repr(align(32))]
struct Set([AtomicU64; 4]);

static SETS: [Set; 1 << SET_BITS] = [const { Set([const { AtomicU64::new(0) }; _]) }; _];
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// What is known about a code object in this session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Marks(u64);

impl Marks {
    /// The collector has its name and its lines.
    const DEFINED: Self = Self(1);
    /// Its calls are recorded, or are not. It has neither mark until its first call.
    pub(crate) const TRACED: Self = Self(2);
    pub(crate) const LEFT_OUT: Self = Self(4);

    #[inline(always)]
    pub(crate) fn has(self, mark: Self) -> bool {
        self.0 & mark.0 != 0
    }
}

/// Changes whenever an address that was in the table may come to mean another code object.
#[inline(always)]
pub(super) fn generation() -> u32 {
    GENERATION.load(Acquire)
}

#[inline(always)]
fn set_of(code: u64) -> &'static [AtomicU64; 4] {
    &SETS[(code.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SET_BITS)) as usize].0
}

#[inline(always)]
fn key(code: u64) -> u64 {
    u64::from(SESSION.id.load(Relaxed)) << SESSION_SHIFT | code
}

#[inline(always)]
pub(crate) fn marks(code: u64) -> Marks {
    let (mut entries, key) = (set_of(code).iter().map(|entry| entry.load(Acquire)), key(code));
    Marks(entries.find(|entry| entry & !MARKS == key).unwrap_or(0) & MARKS)
}

pub(crate) fn mark(code: u64, mark: Marks) {
    let (set, key) = (set_of(code), key(code));
    let same = set.iter().find(|entry| entry.load(Relaxed) & !MARKS == key);
    let is_vacant = |entry: &&AtomicU64| (entry.load(Relaxed) ^ key) >> SESSION_SHIFT != 0;
    let evicted = || &set[generation() as usize % set.len()];
    let entry = same.or_else(|| set.iter().find(is_vacant)).unwrap_or_else(evicted);
    let before = entry.swap(key | marks(code).0 | mark.0, AcqRel);
    // An evicted code object can be freed unnoticed, so its address may get a new meaning.
    if before & !MARKS != key && (before ^ key) >> SESSION_SHIFT == 0 {
        GENERATION.fetch_add(1, Release);
    }
}

/// The code object is about to be freed.
pub(crate) fn forget(code: u64) {
    for entry in set_of(code).iter().filter(|entry| entry.load(Relaxed) & ADDRESS == code) {
        entry.store(0, Relaxed);
        GENERATION.fetch_add(1, Release);
    }
}

/// Tells the collector of a code object, unless it knows it.
///
/// # Safety
/// The object must be alive, and the layout must have been checked.
pub(crate) unsafe fn define(address: u64, layout: &Layout) -> Option<()> {
    if marks(address).has(Marks::DEFINED) {
        return Some(());
    }
    // SAFETY: the object is alive.
    let code = Code::read(address, layout, &mut unsafe { OwnMemory::new() })?;
    let Code { name, file, line_table, first_line, .. } = code;
    let body = DefinePythonCode {
        address,
        version: layout.version.code(),
        first_line,
        lens: [name, file, line_table].map(|text| text.len as u32),
        widths: [name.width, file.width, 1],
        is_hidden: code.is_hidden().into(),
    };
    writer::emit(body, &[]).then_some(())?;
    for text in [name, file, line_table] {
        // SAFETY: the code object keeps these alive.
        for part in unsafe { bytes_of(text) }.chunks(writer::MAX_TEXT_LEN) {
            writer::emit(PythonCodeText {}, part).then_some(())?;
        }
    }
    mark(address, Marks::DEFINED);
    Some(())
}

/// # Safety
/// The text must have been read in this process with a checked layout, and outlive the result.
pub(crate) unsafe fn bytes_of<'a>(text: Text) -> &'a [u8] {
    // SAFETY: the caller guarantees that the text is `len` bytes of a live object in this process.
    // Strings and bytes objects never change.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(text.address as usize), text.len) }
}
