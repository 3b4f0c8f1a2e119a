//! Finds room for a longer segment table at the start of the file, where `strip` and older kernels
//! expect it. What follows the table there is nearly always something that only headers point to.

use std::ops::Range;

use object::{LittleEndian as LE, elf};

use super::file_offset;
use crate::image::{Image, Section, Segment};

/// The offsets of what has to move for the table to hold `entries`. `None` if that cannot move.
pub(super) fn range_to_evict(image: &Image, entries: usize) -> Option<Range<u64>> {
    let table = image.header.e_phoff.get(LE);
    let start = table + size_of_val(image.segments) as u64;
    let mut end = table + (entries * size_of::<Segment>()) as u64;
    let sections =
        image.sections.iter().filter(|section| !section.data.is_empty()).map(|section| {
            (file_offset(&section.header), section.data.len() as u64, is_movable(section))
        });
    let inner = image
        .segments
        .iter()
        .filter(|it| ![elf::PT_LOAD, elf::PT_PHDR].contains(&it.p_type.get(LE)));
    let segments = inner.map(|segment| {
        let is_movable =
            [elf::PT_INTERP, elf::PT_NOTE, elf::PT_GNU_PROPERTY].contains(&segment.p_type.get(LE));
        (segment.p_offset.get(LE), segment.p_filesz.get(LE), is_movable)
    });
    let mut pieces: Vec<_> = sections.chain(segments).filter(|piece| piece.1 > 0).collect();
    pieces.sort_unstable();
    for (offset, size, is_movable) in pieces {
        let piece_end = offset.checked_add(size)?;
        if offset < end && piece_end > start {
            (is_movable && offset >= start).then_some(())?;
            end = end.max(piece_end);
        }
    }
    let first = image.loads().next()?;
    (first.p_offset.get(LE) == 0 && end <= first.p_filesz.get(LE)).then_some(start..end)
}

fn is_movable(section: &Section) -> bool {
    let kinds = [
        elf::SHT_NOTE,
        elf::SHT_HASH,
        elf::SHT_GNU_HASH,
        elf::SHT_DYNSYM,
        elf::SHT_GNU_VERSYM,
        elf::SHT_GNU_VERNEED,
        elf::SHT_GNU_VERDEF,
    ];
    kinds.contains(&section.kind())
        || [&b".interp"[..], b".dynstr", b".rela.dyn"].contains(&section.name)
}
