//! The loader's tables, grown to import the probes and to follow moved labels.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use foldhash::HashMap;
use object::{I64, LittleEndian as LE, U64, elf, pod};

use super::headers::Layout;
use super::symbols::symbol;
use super::{OutputOptions, file_offset};
use crate::error::{Error, Result};
use crate::image::{Image, Rela, records, string_at};
use crate::relocate::{PROBE_SYMBOLS, Relocated, TablePatch};

const DYNAMIC_ENTRY_SIZE: usize = 16;
const CONTRADICTION: Error = Error::Damaged("its dynamic section contradicts its section table");

/// What `$ORIGIN` means in the library search path of the copy.
#[derive(Clone, Debug, Default)]
pub enum Origin {
    /// The directory of the copy.
    #[default]
    Copy,
    /// The directory of the copy, and failing that this one.
    CopyThen(PathBuf),
    /// This directory.
    Only(PathBuf),
}

struct Dynamic {
    entries: Vec<(u64, u64)>,
    strings: Vec<u8>,
}

impl Dynamic {
    fn set(&mut self, tag: u32, value: u64) {
        match self.entries.iter_mut().find(|entry| entry.0 == u64::from(tag)) {
            Some(entry) => entry.1 = value,
            None => self.entries.push((tag.into(), value)),
        }
    }

    fn add_string(&mut self, text: &[u8]) -> u64 {
        let offset = self.strings.len() as u64;
        self.strings.extend(text.iter().chain(&[0]));
        offset
    }

    fn name_libraries(&mut self, options: &OutputOptions) {
        for library in options.load_first.iter().rev() {
            let name = self.add_string(library);
            self.entries.insert(0, (elf::DT_NEEDED.into(), name));
        }
        if let Some(soname) = &options.soname {
            let name = self.add_string(soname);
            self.set(elf::DT_SONAME, name);
        }
    }

    fn apply_origin(&mut self, origin: &Origin) {
        let (Origin::CopyThen(directory) | Origin::Only(directory)) = origin else { return };
        let pattern =
            regex::bytes::Regex::new(r"\$ORIGIN\b|\$\{ORIGIN\}").expect("the pattern is valid");
        let directory = regex::bytes::NoExpand(directory.as_os_str().as_bytes());
        for index in 0..self.entries.len() {
            let (tag, offset) = self.entries[index];
            let is_path = tag == u64::from(elf::DT_RPATH) || tag == u64::from(elf::DT_RUNPATH);
            let old = string_at(&self.strings, offset).to_vec();
            if (is_path || tag == u64::from(elf::DT_NEEDED)) && pattern.is_match(&old) {
                let mut new = pattern.replace_all(&old, directory.clone()).into_owned();
                if is_path && matches!(origin, Origin::CopyThen(_)) {
                    new = [old, new].join(&b':');
                }
                self.entries[index].1 = self.add_string(&new);
            }
        }
    }
}

pub(super) fn place<'a>(
    image: &Image<'a>,
    relocated: &Relocated,
    options: &OutputOptions,
    layout: &mut Layout<'a>,
) -> Result<()> {
    let symbol_section = section_of(image, elf::SHT_DYNSYM, elf::DT_SYMTAB).ok_or(CONTRADICTION)?;
    let string_section = section_of(image, elf::SHT_STRTAB, elf::DT_STRTAB).ok_or(CONTRADICTION)?;
    let strings = image.sections[string_section].data.to_vec();
    let mut dynamic = Dynamic { entries: image.dynamic().collect(), strings };
    let (evicted, shift) = layout.place_evicted(image);
    for tag in [elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_VERNEED, elf::DT_VERDEF] {
        if let Some(address) = image.dynamic_value(tag).filter(|address| evicted.contains(address))
        {
            dynamic.set(tag, address.wrapping_add(shift));
        }
    }
    import_probes(image, relocated, symbol_section, &mut dynamic, layout)?;
    dynamic.apply_origin(&options.origin);
    dynamic.name_libraries(options);
    dynamic.set(elf::DT_STRSZ, dynamic.strings.len() as u64);
    let strings = std::mem::take(&mut dynamic.strings);
    dynamic.set(elf::DT_STRTAB, layout.place(string_section, strings));

    let fields = dynamic.entries.iter().chain(&[(0, 0)]).flat_map(|&(tag, value)| [tag, value]);
    let bytes: Vec<_> = fields.flat_map(u64::to_le_bytes).collect();
    let index = image.sections.iter().position(|section| section.kind() == elf::SHT_DYNAMIC);
    let index = index.ok_or(CONTRADICTION)?;
    if bytes.len() <= image.sections[index].data.len() {
        layout.overwrite(file_offset(&image.sections[index].header), bytes);
    } else {
        layout.open_segment(elf::PF_R | elf::PF_W);
        layout.make_table(index, elf::SHT_DYNAMIC, DYNAMIC_ENTRY_SIZE, string_section);
        layout.place(index, bytes);
        layout.point_segment_at(elf::PT_DYNAMIC, index);
    }
    Ok(())
}

/// Places the symbols, the relocations and the versions, each grown by the probes' entry points.
fn import_probes(
    image: &Image,
    relocated: &Relocated,
    symbol_section: usize,
    dynamic: &mut Dynamic,
    layout: &mut Layout,
) -> Result<()> {
    // Hash tables cover only the old symbols, which is enough: nobody looks up an import.
    let mut symbols = records(image.sections[symbol_section].data).to_vec();
    let mut relocations = moved_relocations(image, relocated).ok_or(CONTRADICTION)?;
    for (slot, name) in (0..).zip(PROBE_SYMBOLS) {
        relocations.push(Rela {
            r_offset: U64::new(LE, relocated.data.address + 8 * slot),
            r_info: Rela::r_info(LE, false, symbols.len() as u32, elf::R_X86_64_GLOB_DAT),
            r_addend: I64::new(LE, 0),
        });
        let name = dynamic.add_string(name.as_bytes()) as u32;
        symbols.push(symbol(name, elf::STB_WEAK, elf::SHN_UNDEF, 0..0));
    }

    layout.align();
    let symbols = pod::bytes_of_slice(&symbols).to_vec();
    dynamic.set(elf::DT_SYMTAB, layout.place(symbol_section, symbols));
    let section = section_of(image, elf::SHT_RELA, elf::DT_RELA)
        .filter(|&index| image.sections[index].name != b".rela.plt")
        .unwrap_or_else(|| layout.find_or_add(".rela.dyn", elf::SHF_ALLOC));
    layout.make_table(section, elf::SHT_RELA, size_of::<Rela>(), symbol_section);
    dynamic.set(elf::DT_RELA, layout.place(section, pod::bytes_of_slice(&relocations).to_vec()));
    dynamic.set(elf::DT_RELASZ, size_of_val(&relocations[..]) as u64);
    dynamic.set(elf::DT_RELAENT, size_of::<Rela>() as u64);
    if image.dynamic_value(elf::DT_VERSYM).is_some() {
        let section =
            section_of(image, elf::SHT_GNU_VERSYM, elf::DT_VERSYM).ok_or(CONTRADICTION)?;
        let unversioned = elf::VER_NDX_GLOBAL.to_le_bytes().repeat(PROBE_SYMBOLS.len());
        let versions = [image.sections[section].data, &unversioned].concat();
        dynamic.set(elf::DT_VERSYM, layout.place(section, versions));
    }
    Ok(())
}

/// The index of the section of a kind that a dynamic tag points to.
fn section_of(image: &Image, kind: u32, tag: u32) -> Option<usize> {
    let address = image.dynamic_value(tag)?;
    image
        .sections
        .iter()
        .position(|s| s.kind() == kind && s.address == address && !s.data.is_empty())
}

/// The relocations done at load time, with those of labels changed to point into the copies.
fn moved_relocations(image: &Image, relocated: &Relocated) -> Option<Vec<Rela>> {
    let start = image.dynamic_value(elf::DT_RELA).unwrap_or(0);
    let mut end = start.checked_add(image.dynamic_value(elf::DT_RELASZ).unwrap_or(0))?;
    // Some linkers count the lazy relocations in too.
    if let Some(lazy) =
        image.dynamic_value(elf::DT_JMPREL).filter(|lazy| (start..end).contains(lazy))
    {
        end = lazy;
    }
    let mut relocations = records::<Rela>(image.bytes(start..end)?).to_vec();
    let labels = relocated.table_patches.iter().filter_map(|patch| match *patch {
        TablePatch::Pointer { slot, target } => Some((slot, target)),
        TablePatch::Offset { .. } => None,
    });
    let labels: HashMap<_, _> = labels.collect();
    for relocation in
        relocations.iter_mut().filter(|r| r.r_type(LE, false) == elf::R_X86_64_RELATIVE)
    {
        if let Some(&target) = labels.get(&relocation.r_offset.get(LE)) {
            relocation.r_addend.set(LE, target as i64);
        }
    }
    Some(relocations)
}
