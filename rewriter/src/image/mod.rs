//! A checked view of an x86-64 ELF file. Addresses are link-time addresses throughout the crate.

mod relocations;
mod supported;

use std::ops::Range;

use object::{LittleEndian as LE, Pod, U32, U64, elf, pod};

use crate::error::{Error, Result};
pub(crate) use relocations::Relocations;

pub(crate) const PAGE: u64 = 4096;
/// Sums of a few addresses below this cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 47;

pub(crate) type Segment = elf::ProgramHeader64<LE>;
pub(crate) type Sym = elf::Sym64<LE>;
pub(crate) type Rela = elf::Rela64<LE>;

#[derive(Clone, Copy)]
pub(crate) struct Section<'a> {
    pub name: &'a [u8],
    pub header: elf::SectionHeader64<LE>,
    pub address: u64,
    pub data: &'a [u8],
}

impl Section<'_> {
    pub(crate) fn kind(&self) -> u32 {
        self.header.sh_type.get(LE)
    }

    pub(crate) fn has_flag(&self, flag: u32) -> bool {
        self.header.sh_flags.get(LE) & u64::from(flag) != 0
    }

    pub(crate) fn is_code(&self) -> bool {
        self.has_flag(elf::SHF_ALLOC) && self.has_flag(elf::SHF_EXECINSTR)
    }

    pub(crate) fn range(&self) -> Range<u64> {
        self.address..self.address + self.data.len() as u64
    }
}

/// The headers of a program, a library or a separate debug file.
pub(crate) struct Image<'a> {
    pub data: &'a [u8],
    pub header: elf::FileHeader64<LE>,
    pub segments: &'a [Segment],
    pub sections: Vec<Section<'a>>,
}

impl<'a> Image<'a> {
    pub(crate) fn parse(data: &'a [u8]) -> Result<Self> {
        let header = parse_header(data)?;
        let segments =
            table(data, header.e_phoff.get(LE), header.e_phnum.get(LE), "the segment table")?;
        let headers: &[elf::SectionHeader64<LE>] =
            table(data, header.e_shoff.get(LE), header.e_shnum.get(LE), "the section table")?;
        let contents = |header: &elf::SectionHeader64<LE>| match header.sh_type.get(LE) {
            elf::SHT_NOBITS | elf::SHT_NULL => Ok(&data[..0]),
            _ => slice(data, header.sh_offset.get(LE), header.sh_size.get(LE))
                .ok_or(Error::Truncated("a section")),
        };
        let names = headers.get(usize::from(header.e_shstrndx.get(LE))).map(contents);
        let names = names.transpose()?.unwrap_or_default();
        let sections = headers.iter().map(|header| {
            let address = header.sh_addr.get(LE);
            if address >= ADDRESS_LIMIT {
                return Err(Error::Damaged("a section has an impossible address"));
            }
            let name = string_at(names, header.sh_name.get(LE).into());
            Ok(Section { name, header: *header, address, data: contents(header)? })
        });
        Ok(Self { data, header, segments, sections: sections.collect::<Result<_>>()? })
    }

    /// Whether the file loads at its link-time addresses, so that pointers need no relocation.
    pub(crate) fn is_fixed(&self) -> bool {
        self.header.e_type.get(LE) == elf::ET_EXEC
    }

    /// Whether it is marked as a program. Old linkers leave the mark out of one that is not fixed.
    pub(crate) fn is_program(&self) -> bool {
        let flags = self.dynamic_value(elf::DT_FLAGS_1).unwrap_or(0);
        self.is_fixed() || flags & u64::from(elf::DF_1_PIE) != 0
    }

    pub(crate) fn interpreter(&self) -> Option<&'a [u8]> {
        let segment = self.segment(elf::PT_INTERP)?;
        Some(string_at(self.data, segment.p_offset.get(LE)))
    }

    pub(crate) fn segment(&self, kind: u32) -> Option<&'a Segment> {
        self.segments.iter().find(|segment| segment.p_type.get(LE) == kind)
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &'a Segment> + use<'a> {
        self.segments.iter().filter(|segment| segment.p_type.get(LE) == elf::PT_LOAD)
    }

    /// From the address of the file's first byte to the end of its zero-filled data.
    pub(crate) fn span(&self) -> Range<u64> {
        let starts = self.loads().map(|s| s.p_vaddr.get(LE).saturating_sub(s.p_offset.get(LE)));
        let ends = self.loads().map(|s| s.p_vaddr.get(LE) + s.p_memsz.get(LE));
        starts.take(1).sum()..ends.max().unwrap_or(0)
    }

    pub(crate) fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    pub(crate) fn section_of_kind(&self, kind: u32) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.kind() == kind)
    }

    pub(crate) fn section_at(&self, address: u64) -> Option<&Section<'a>> {
        self.sections.iter().find(|s| s.has_flag(elf::SHF_ALLOC) && s.range().contains(&address))
    }

    /// The file offsets from an address to the end of its segment.
    pub(crate) fn offsets_from(&self, address: u64) -> Option<Range<usize>> {
        self.loads().find_map(|segment| {
            let inside = address.checked_sub(segment.p_vaddr.get(LE))?;
            let (start, size) = (segment.p_offset.get(LE), segment.p_filesz.get(LE));
            (inside < size).then(|| (start + inside) as usize..(start + size) as usize)
        })
    }

    pub(crate) fn bytes_from(&self, address: u64) -> &'a [u8] {
        self.offsets_from(address).map_or(&[], |offsets| &self.data[offsets])
    }

    pub(crate) fn bytes(&self, range: Range<u64>) -> Option<&'a [u8]> {
        self.bytes_from(range.start).get(..range.end.checked_sub(range.start)? as usize)
    }

    pub(crate) fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.bytes_from(address).first_chunk().copied()
    }

    /// The tags and values of the dynamic section.
    pub(crate) fn dynamic(&self) -> impl Iterator<Item = (u64, u64)> + use<'a> {
        let bytes = self.segment(elf::PT_DYNAMIC).and_then(|segment| {
            slice(self.data, segment.p_offset.get(LE), segment.p_filesz.get(LE))
        });
        records::<elf::Dyn64<LE>>(bytes.unwrap_or_default())
            .iter()
            .map(|entry| (entry.d_tag.get(LE), entry.d_val.get(LE)))
            .take_while(|&(tag, _)| tag != 0)
    }

    pub(crate) fn dynamic_value(&self, tag: u32) -> Option<u64> {
        self.dynamic().find(|entry| entry.0 == u64::from(tag)).map(|entry| entry.1)
    }

    pub(crate) fn dynamic_string(&self, tag: u32) -> Option<&'a [u8]> {
        Some(string_at(self.symbol_table(elf::SHT_DYNSYM).1, self.dynamic_value(tag)?))
    }

    /// The entries and the strings of `SHT_SYMTAB` or `SHT_DYNSYM`; empty if there is none.
    pub(crate) fn symbol_table(&self, kind: u32) -> (&'a [Sym], &'a [u8]) {
        let Some(section) = self.section_of_kind(kind) else { return (&[], &[]) };
        let strings = self.sections.get(section.header.sh_link.get(LE) as usize);
        (records(section.data), strings.map_or(&[], |strings| strings.data))
    }

    pub(crate) fn symbols(&self, kind: u32) -> impl Iterator<Item = (&'a Sym, &'a [u8])> + use<'a> {
        let (symbols, strings) = self.symbol_table(kind);
        symbols.iter().map(|symbol| (symbol, string_at(strings, symbol.st_name.get(LE).into())))
    }

    /// Whether a dynamic symbol of that name is defined here. `None` if there is none.
    pub(crate) fn defines(&self, name: &str) -> Option<bool> {
        let (symbol, _) = self.symbols(elf::SHT_DYNSYM).find(|it| it.1 == name.as_bytes())?;
        Some(symbol.st_shndx.get(LE) != elf::SHN_UNDEF)
    }
}

fn parse_header(data: &[u8]) -> Result<elf::FileHeader64<LE>> {
    if !data.starts_with(&elf::ELFMAG) {
        return Err(if data.starts_with(b"#!") { Error::Script } else { Error::NotElf });
    }
    let (header, _) = pod::from_bytes::<elf::FileHeader64<LE>>(data)
        .map_err(|()| Error::Truncated("the ELF header"))?;
    let ident = header.e_ident;
    let machine = match header.e_machine.get(LE) {
        _ if ident.data != elf::ELFDATA2LSB => Some("big-endian".to_owned()),
        elf::EM_X86_64 if ident.class == elf::ELFCLASS64 => None,
        elf::EM_X86_64 | elf::EM_386 => Some("32-bit x86".to_owned()),
        elf::EM_AARCH64 => Some("AArch64".to_owned()),
        elf::EM_AMDGPU => Some("AMD GPU code".to_owned()),
        elf::EM_PPC64 => Some("POWER".to_owned()),
        elf::EM_RISCV => Some("RISC-V".to_owned()),
        other => Some(format!("ELF machine {other}")),
    };
    match (machine, header.e_type.get(LE)) {
        (Some(machine), _) => Err(Error::Architecture(machine)),
        (None, elf::ET_EXEC | elf::ET_DYN) => Ok(*header),
        (None, elf::ET_REL) => Err(Error::NotLinked("an object file")),
        (None, elf::ET_CORE) => Err(Error::NotLinked("a core dump")),
        (None, _) => Err(Error::Damaged("its type is unknown")),
    }
}

fn slice(data: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    data.get(offset as usize..)?.get(..size as usize)
}

fn table<'a, T: Pod>(data: &'a [u8], at: u64, count: u16, what: &'static str) -> Result<&'a [T]> {
    let size = u64::from(count) * size_of::<T>() as u64;
    slice(data, at, size).map(records).ok_or(Error::Truncated(what))
}

/// A segment that is as long in memory as in the file.
pub(crate) fn segment(
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    size: u64,
    align: u64,
) -> Segment {
    let [p_offset, p_vaddr, p_filesz, p_align] =
        [offset, address, size, align].map(|value| U64::new(LE, value));
    let (p_type, p_flags) = (U32::new(LE, kind), U32::new(LE, flags));
    Segment {
        p_type,
        p_flags,
        p_offset,
        p_vaddr,
        p_paddr: p_vaddr,
        p_filesz,
        p_memsz: p_filesz,
        p_align,
    }
}

/// As many whole records as the bytes hold.
pub(crate) fn records<T: Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(records, _)| records)
}

pub(crate) fn string_at(strings: &[u8], offset: u64) -> &[u8] {
    let rest = strings.get(offset as usize..).unwrap_or_default();
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, std::ffi::CStr::to_bytes)
}
