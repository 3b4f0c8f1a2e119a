//! Places new segments and sections, and writes the tables that list them.

use std::borrow::Cow;
use std::ops::Range;

use object::{LittleEndian as LE, U32, U64, elf, pod};

use super::{Chunk, file_offset, room};
use crate::error::{Error, Result};
use crate::image::{Image, PAGE, Segment, segment, string_at};

type SectionHeader = elf::SectionHeader64<LE>;

/// The segment table, code, data, read-only tables, a dynamic section and the unwinder's index.
const MOST_NEW_SEGMENTS: usize = 6;
/// Past this much static data, new code after it might not reach the old code.
const WIDEST_SPAN: u64 = 0x7800_0000;
/// The usual `vm.mmap_min_addr`.
const LOWEST_ADDRESS: u64 = 0x1_0000;

pub(super) struct Layout<'a> {
    header: elf::FileHeader64<LE>,
    segments: Vec<Segment>,
    /// The offset and address of the segment table.
    table: (u64, u64),
    /// What the table displaces, if it stays at the start of the file.
    evicted: Option<Range<u64>>,
    /// The start of the program, if the new segments lie below it.
    ceiling: Option<u64>,
    /// The new loaded segments.
    loads: Vec<Segment>,
    sections: Vec<SectionHeader>,
    section_names: Vec<u8>,
    chunks: Vec<Chunk<'a>>,
    /// The end of the file so far.
    offset: u64,
    /// What to add to an offset in a new segment to get its address.
    to_address: u64,
}

impl<'a> Layout<'a> {
    pub(super) fn new(image: &Image) -> Result<Self> {
        let span = image.span();
        let mut address = span.end.next_multiple_of(PAGE);
        let mut offset = (image.data.len() as u64).next_multiple_of(PAGE);
        let most_segments = image.segments.len() + MOST_NEW_SEGMENTS;
        let evicted = room::range_to_evict(image, most_segments);
        if evicted.is_none() && image.interpreter().is_some() {
            // Before 5.18, Linux finds a program's segment table at its base plus the file offset.
            offset = offset.max(address.saturating_sub(span.start));
            address = span.start + offset;
        }
        let goes_below = image.is_fixed()
            && evicted.is_some()
            && address - span.start.min(address) > WIDEST_SPAN;
        if goes_below {
            address = LOWEST_ADDRESS + PAGE;
        }
        if !address.is_multiple_of(PAGE) || !offset.is_multiple_of(PAGE) {
            return Err(Error::Damaged("its first segment is not aligned"));
        }
        if address.saturating_sub(span.start) > i32::MAX as u64 {
            return Err(Error::OutOfReach);
        }
        let mut layout = Self {
            header: image.header,
            segments: image.segments.to_vec(),
            loads: Vec::new(),
            sections: image.sections.iter().map(|section| section.header).collect(),
            section_names: image.sections[usize::from(image.header.e_shstrndx.get(LE))]
                .data
                .to_vec(),
            chunks: Vec::new(),
            table: (image.header.e_phoff.get(LE), span.start + image.header.e_phoff.get(LE)),
            evicted,
            ceiling: goes_below.then_some(span.start),
            offset,
            to_address: address.wrapping_sub(offset),
        };
        if goes_below {
            // Old kernels look for the segment table through the first segment, and new ones
            // through the last that holds it. A fixed program needs no `PT_PHDR` to say which.
            layout.loads.push(segment(elf::PT_LOAD, elf::PF_R, 0, LOWEST_ADDRESS, PAGE, PAGE));
            layout.segments.retain(|segment| segment.p_type.get(LE) != elf::PT_PHDR);
        } else if layout.evicted.is_none() {
            layout.table = (layout.offset, layout.open_segment(elf::PF_R));
            layout.offset += (most_segments * size_of::<Segment>()) as u64;
            layout.extend_segment();
        }
        Ok(layout)
    }

    /// Appends what the segment table displaces, and returns its old addresses and their shift.
    pub(super) fn place_evicted(&mut self, image: &Image<'a>) -> (Range<u64>, u64) {
        let Some(old) = self.evicted.clone() else { return (0..0, 0) };
        self.offset = self.offset.next_multiple_of(64) + old.start % 64;
        let base = image.span().start;
        let (offset_shift, shift) =
            (self.offset - old.start, self.address().wrapping_sub(base + old.start));
        let add = |field: &mut U64<LE>, shift| field.set(LE, field.get(LE).wrapping_add(shift));
        for section in
            self.sections.iter_mut().filter(|section| old.contains(&file_offset(section)))
        {
            add(&mut section.sh_offset, offset_shift);
            add(&mut section.sh_addr, shift);
        }
        for segment in
            self.segments.iter_mut().filter(|segment| old.contains(&segment.p_offset.get(LE)))
        {
            add(&mut segment.p_offset, offset_shift);
            add(&mut segment.p_vaddr, shift);
            add(&mut segment.p_paddr, shift);
        }
        self.append(image.data[old.start as usize..old.end as usize].into());
        self.extend_segment();
        (base + old.start..base + old.end, shift)
    }

    fn address(&self) -> u64 {
        self.offset.wrapping_add(self.to_address)
    }

    /// Starts a loaded segment on a new page and returns its address.
    pub(super) fn open_segment(&mut self, flags: u32) -> u64 {
        self.offset = self.offset.next_multiple_of(PAGE);
        self.loads.push(segment(elf::PT_LOAD, flags, self.offset, self.address(), 0, PAGE));
        self.address()
    }

    fn extend_segment(&mut self) {
        if let Some(load) = self.loads.last_mut() {
            let size = U64::new(LE, self.offset - load.p_offset.get(LE));
            (load.p_filesz, load.p_memsz) = (size, size);
        }
    }

    /// Aligns for a table of 64-bit fields and returns its address.
    pub(super) fn align(&mut self) -> u64 {
        self.offset = self.offset.next_multiple_of(8);
        self.address()
    }

    /// Appends the contents of the section with a name, which is added if the file had none.
    pub(super) fn place_section(
        &mut self,
        name: &str,
        flags: u32,
        bytes: impl Into<Cow<'a, [u8]>>,
    ) -> usize {
        let index = self.find_or_add(name, flags);
        self.place(index, bytes);
        index
    }

    pub(super) fn find_or_add(&mut self, name: &str, flags: u32) -> usize {
        let names = &self.section_names;
        let has_name = |header: &SectionHeader| {
            string_at(names, header.sh_name.get(LE).into()) == name.as_bytes()
        };
        self.sections.iter().position(has_name).unwrap_or_else(|| {
            let (zero32, zero64) = (U32::new(LE, 0), U64::new(LE, 0));
            self.sections.push(SectionHeader {
                sh_name: U32::new(LE, self.section_names.len() as u32),
                sh_type: U32::new(LE, elf::SHT_PROGBITS),
                sh_flags: U64::new(LE, flags.into()),
                sh_addr: zero64,
                sh_offset: zero64,
                sh_size: zero64,
                sh_link: zero32,
                sh_info: zero32,
                sh_addralign: U64::new(LE, 1),
                sh_entsize: zero64,
            });
            self.section_names.extend(name.bytes().chain([0]));
            self.sections.len() - 1
        })
    }

    /// Appends new contents for a section and returns their address.
    pub(super) fn place(&mut self, section: usize, bytes: impl Into<Cow<'a, [u8]>>) -> u64 {
        let (bytes, address) = (bytes.into(), self.address());
        let header = &mut self.sections[section];
        let is_loaded = header.sh_flags.get(LE) & u64::from(elf::SHF_ALLOC) != 0;
        header.sh_addr.set(LE, if is_loaded { address } else { 0 });
        header.sh_offset.set(LE, self.offset);
        header.sh_size.set(LE, bytes.len() as u64);
        self.append(bytes);
        if is_loaded {
            self.extend_segment();
        }
        address
    }

    fn append(&mut self, bytes: Cow<'a, [u8]>) {
        let end = self.offset + bytes.len() as u64;
        self.chunks.push((std::mem::replace(&mut self.offset, end), bytes));
    }

    pub(super) fn overwrite(&mut self, offset: u64, bytes: Vec<u8>) {
        self.chunks.push((offset, bytes.into()));
    }

    /// Makes a section a table of fixed-size entries that refer to the section `link`.
    pub(super) fn make_table(
        &mut self,
        section: usize,
        kind: u32,
        entry_size: usize,
        link: usize,
    ) -> &mut SectionHeader {
        let header = &mut self.sections[section];
        header.sh_type.set(LE, kind);
        header.sh_entsize.set(LE, entry_size as u64);
        header.sh_link.set(LE, link as u32);
        header.sh_addralign.set(LE, if entry_size > 0 { 8 } else { 1 });
        header
    }

    pub(super) fn point_segment_at(&mut self, kind: u32, section: usize) {
        let header = &self.sections[section];
        let flags = if kind == elf::PT_DYNAMIC { elf::PF_R | elf::PF_W } else { elf::PF_R };
        let (address, size) = (header.sh_addr.get(LE), header.sh_size.get(LE));
        let new = segment(kind, flags, file_offset(header), address, size, 4);
        match self.segments.iter_mut().find(|segment| segment.p_type.get(LE) == kind) {
            Some(old) => *old = new,
            None => self.segments.push(new),
        }
    }

    pub(super) fn finish(mut self) -> Result<Vec<Chunk<'a>>> {
        let names = std::mem::take(&mut self.section_names);
        self.place(self.header.e_shstrndx.get(LE).into(), names);
        self.align();
        self.header.e_shoff.set(LE, self.offset);
        self.append(pod::bytes_of_slice(&self.sections).to_vec().into());

        // Loaders expect the loaded segments in ascending order.
        let is_load = |segment: &Segment| segment.p_type.get(LE) == elf::PT_LOAD;
        let end = self.loads.last().map_or(0, |last| last.p_vaddr.get(LE) + last.p_memsz.get(LE));
        let at = match self.ceiling {
            Some(ceiling) if end > ceiling => return Err(Error::NoRoomBelow),
            Some(_) => self.segments.iter().position(is_load).unwrap_or(0),
            None => self.segments.iter().rposition(is_load).map_or(0, |last| last + 1),
        };
        self.segments.splice(at..at, self.loads.iter().copied());
        let (offset, address) = self.table;
        let size = size_of_val(&self.segments[..]) as u64;
        for table in
            self.segments.iter_mut().filter(|segment| segment.p_type.get(LE) == elf::PT_PHDR)
        {
            *table = segment(elf::PT_PHDR, elf::PF_R, offset, address, size, 8);
        }
        if self.segments.len().max(self.sections.len()) >= elf::SHN_LORESERVE.into() {
            return Err(Error::Damaged("it has too many sections"));
        }
        self.header.e_phoff.set(LE, offset);
        self.header.e_phnum.set(LE, self.segments.len() as u16);
        self.header.e_shnum.set(LE, self.sections.len() as u16);
        self.overwrite(offset, pod::bytes_of_slice(&self.segments).to_vec());
        self.overwrite(0, pod::bytes_of(&self.header).to_vec());
        Ok(self.chunks)
    }
}
