//! A checked view of an x86-64 ELF file. Addresses are link-time addresses throughout the crate.

use std::ops::Range;

use foldhash::HashMap;
use object::{LittleEndian as LE, Pod, elf, pod};

use crate::error::{Error, Result};

pub(crate) const PAGE: u64 = 4096;
/// Sums of a few addresses below this cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 47;
const SHT_RELR: u32 = 19;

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
    pub fn kind(&self) -> u32 {
        self.header.sh_type.get(LE)
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        self.header.sh_flags.get(LE) & u64::from(flag) != 0
    }

    pub fn is_code(&self) -> bool {
        self.has_flag(elf::SHF_ALLOC) && self.has_flag(elf::SHF_EXECINSTR)
    }

    pub fn range(&self) -> Range<u64> {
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
    pub fn parse(data: &'a [u8]) -> Result<Self> {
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

    /// Refuses what can be parsed but not instrumented.
    pub fn check_supported(&self) -> Result<()> {
        for segment in self.loads() {
            slice(self.data, segment.p_offset.get(LE), segment.p_filesz.get(LE))
                .ok_or(Error::Truncated("a segment"))?;
            if segment.p_vaddr.get(LE).max(segment.p_memsz.get(LE)) >= ADDRESS_LIMIT {
                return Err(Error::Damaged("a segment has an impossible address"));
            }
        }
        if self.sections.is_empty() {
            return Err(Error::NoSections);
        }
        if self.loads().next().is_none()
            || usize::from(self.header.e_shstrndx.get(LE)) >= self.sections.len()
        {
            return Err(Error::Damaged("its headers contradict each other"));
        }
        let go = [".go.buildinfo", ".gopclntab", ".note.go.buildid"];
        if go.iter().any(|name| self.section(name).is_some()) {
            return Err(Error::OwnRuntime("a Go"));
        }
        // Their garbage collectors look up return addresses.
        for (_, name) in self.symbols(elf::SHT_SYMTAB).chain(self.symbols(elf::SHT_DYNSYM)) {
            match name {
                b"caml_frametable" => return Err(Error::OwnRuntime("an OCaml")),
                b"stg_upd_frame_info" => return Err(Error::OwnRuntime("a Haskell")),
                _ => {}
            }
        }
        if self.section(".text").is_some_and(|text| text.kind() == elf::SHT_NOBITS) {
            return Err(Error::NotLinked("a separate debug file"));
        }
        let is_program = self.is_fixed()
            || self.dynamic_value(elf::DT_FLAGS_1).unwrap_or(0) & u64::from(elf::DF_1_PIE) != 0;
        if self.segment(elf::PT_DYNAMIC).is_none() || is_program && self.interpreter().is_none() {
            return Err(Error::Static);
        }
        if let Some((symbol, _)) =
            self.symbols(elf::SHT_DYNSYM).find(|(_, name)| name.starts_with(b"rocsys_probe_"))
        {
            let imported = symbol.st_shndx.get(LE) == elf::SHN_UNDEF;
            return Err(if imported { Error::AlreadyInstrumented } else { Error::NeededByProbes });
        }
        let soname = self.dynamic_string(elf::DT_SONAME).unwrap_or_default();
        if [&b"libc.so"[..], b"ld-linux", b"libpthread.so"].iter().any(|s| soname.starts_with(s)) {
            return Err(Error::NeededByProbes);
        }
        Ok(())
    }

    /// Whether the file loads at its link-time addresses, so that pointers need no relocation.
    pub fn is_fixed(&self) -> bool {
        self.header.e_type.get(LE) == elf::ET_EXEC
    }

    pub fn interpreter(&self) -> Option<&'a [u8]> {
        let segment = self.segment(elf::PT_INTERP)?;
        Some(string_at(self.data, segment.p_offset.get(LE)))
    }

    pub fn segment(&self, kind: u32) -> Option<&'a Segment> {
        self.segments.iter().find(|segment| segment.p_type.get(LE) == kind)
    }

    pub fn loads(&self) -> impl Iterator<Item = &'a Segment> + use<'a> {
        self.segments.iter().filter(|segment| segment.p_type.get(LE) == elf::PT_LOAD)
    }

    /// From the address of the file's first byte to the end of its zero-filled data.
    pub fn span(&self) -> Range<u64> {
        let starts = self.loads().map(|s| s.p_vaddr.get(LE).saturating_sub(s.p_offset.get(LE)));
        let ends = self.loads().map(|s| s.p_vaddr.get(LE) + s.p_memsz.get(LE));
        starts.take(1).sum()..ends.max().unwrap_or(0)
    }

    pub fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    pub fn section_of_kind(&self, kind: u32) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.kind() == kind)
    }

    pub fn section_at(&self, address: u64) -> Option<&Section<'a>> {
        self.sections.iter().find(|s| s.has_flag(elf::SHF_ALLOC) && s.range().contains(&address))
    }

    /// The file offsets from an address to the end of its segment.
    pub fn offsets_from(&self, address: u64) -> Option<Range<usize>> {
        self.loads().find_map(|segment| {
            let inside = address.checked_sub(segment.p_vaddr.get(LE))?;
            let (start, size) = (segment.p_offset.get(LE), segment.p_filesz.get(LE));
            (inside < size).then(|| (start + inside) as usize..(start + size) as usize)
        })
    }

    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        self.offsets_from(address).map_or(&[], |offsets| &self.data[offsets])
    }

    pub fn bytes(&self, range: Range<u64>) -> Option<&'a [u8]> {
        self.bytes_from(range.start).get(..range.end.checked_sub(range.start)? as usize)
    }

    pub fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.bytes_from(address).first_chunk().copied()
    }

    /// The tags and values of the dynamic section.
    pub fn dynamic(&self) -> impl Iterator<Item = (u64, u64)> + use<'a> {
        let bytes = self.segment(elf::PT_DYNAMIC).and_then(|segment| {
            slice(self.data, segment.p_offset.get(LE), segment.p_filesz.get(LE))
        });
        records::<elf::Dyn64<LE>>(bytes.unwrap_or_default())
            .iter()
            .map(|entry| (entry.d_tag.get(LE), entry.d_val.get(LE)))
            .take_while(|&(tag, _)| tag != 0)
    }

    pub fn dynamic_value(&self, tag: u32) -> Option<u64> {
        self.dynamic().find(|entry| entry.0 == u64::from(tag)).map(|entry| entry.1)
    }

    pub fn dynamic_string(&self, tag: u32) -> Option<&'a [u8]> {
        Some(string_at(self.symbol_table(elf::SHT_DYNSYM).1, self.dynamic_value(tag)?))
    }

    /// The entries and the strings of `SHT_SYMTAB` or `SHT_DYNSYM`; empty if there is none.
    pub fn symbol_table(&self, kind: u32) -> (&'a [Sym], &'a [u8]) {
        let Some(section) = self.section_of_kind(kind) else { return (&[], &[]) };
        let strings = self.sections.get(section.header.sh_link.get(LE) as usize);
        (records(section.data), strings.map_or(&[], |strings| strings.data))
    }

    pub fn symbols(&self, kind: u32) -> impl Iterator<Item = (&'a Sym, &'a [u8])> + use<'a> {
        let (symbols, strings) = self.symbol_table(kind);
        symbols.iter().map(|symbol| (symbol, string_at(strings, symbol.st_name.get(LE).into())))
    }

    pub fn relocations(&self) -> Relocations<'a> {
        let mut found = Relocations::default();
        let (symbols, strings) = self.symbol_table(elf::SHT_DYNSYM);
        for section in self.sections.iter().filter(|section| section.has_flag(elf::SHF_ALLOC)) {
            match section.kind() {
                elf::SHT_RELA => {
                    for rela in records::<Rela>(section.data) {
                        let (slot, addend) = (rela.r_offset.get(LE), rela.r_addend.get(LE) as u64);
                        found.slots.push(slot);
                        match (rela.r_type(LE, false), symbols.get(rela.r_sym(LE, false) as usize))
                        {
                            (elf::R_X86_64_RELATIVE, _) => found.pointers.push((addend, slot)),
                            (elf::R_X86_64_IRELATIVE, _) => found.resolvers.push(addend),
                            (elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT, Some(symbol)) => {
                                let name = string_at(strings, symbol.st_name.get(LE).into());
                                found.imports.insert(slot, name);
                            }
                            _ => {}
                        }
                    }
                }
                SHT_RELR => {
                    for slot in packed_slots(section.data) {
                        found.slots.push(slot);
                        found
                            .pointers
                            .extend(self.read(slot).map(|v| (u64::from_le_bytes(v), slot)));
                    }
                }
                _ => {}
            }
        }
        found.pointers.sort_unstable();
        found
    }
}

/// What the loader writes into the module.
#[derive(Default)]
pub(crate) struct Relocations<'a> {
    pub slots: Vec<u64>,
    /// Pointers into the module as (value, slot), sorted.
    pub pointers: Vec<(u64, u64)>,
    /// The symbol bound to each slot of the global offset table.
    pub imports: HashMap<u64, &'a [u8]>,
    pub resolvers: Vec<u64>,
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

/// Expands the addresses and bitmaps of `SHT_RELR`.
fn packed_slots(data: &[u8]) -> Vec<u64> {
    let (mut slots, mut next) = (Vec::new(), 0u64);
    for word in data.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)) {
        if word & 1 == 0 {
            slots.push(word);
            next = word.wrapping_add(8);
        } else {
            let set = (0..63).filter(|bit| word >> (bit + 1) & 1 != 0);
            slots.extend(set.map(|bit| next.wrapping_add(bit * 8)));
            next = next.wrapping_add(63 * 8);
        }
    }
    slots
}

fn slice(data: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    data.get(offset as usize..)?.get(..size as usize)
}

fn table<'a, T: Pod>(data: &'a [u8], at: u64, count: u16, what: &'static str) -> Result<&'a [T]> {
    let size = u64::from(count) * size_of::<T>() as u64;
    slice(data, at, size).map(records).ok_or(Error::Truncated(what))
}

/// As many whole records as the bytes hold.
pub(crate) fn records<T: Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(records, _)| records)
}

pub(crate) fn string_at(strings: &[u8], offset: u64) -> &[u8] {
    let rest = strings.get(offset as usize..).unwrap_or_default();
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, std::ffi::CStr::to_bytes)
}
