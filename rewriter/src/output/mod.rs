//! Writes a copy of an ELF file with relocated code added after everything it had.
//!
//! The original's code and data keep their addresses, so its debug information and embedded GPU
//! code stay valid.

mod dynamic;
mod headers;
mod room;
mod symbols;

use std::borrow::Cow;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use object::{LittleEndian as LE, elf};
use rocsys_system::debug_info::ElfFile;

use crate::analysis::JUMP_SIZE;
use crate::error::{Error, Result};
use crate::function::Function;
use crate::image::{Image, PAGE};
use crate::module::Module;
use crate::relocate::{RelocateOptions, Relocated, TablePatch};
use crate::unwind::table::Table;
pub use dynamic::Origin;
use headers::Layout;

/// The section that holds stored settings, as NUL-terminated `NAME=VALUE` entries.
const SETTINGS_SECTION: &str = ".rocsys.settings.v1";

/// What goes into the copy of a file.
#[derive(Clone, Debug, Default)]
pub struct OutputOptions {
    pub relocate: RelocateOptions,
    /// Fills the old bodies with `int3`, so that a missed transfer stops the program. For tests.
    pub fill_old_bodies: bool,
    pub origin: Origin,
    /// Libraries to load before those that the file names, in this order.
    pub load_first: Vec<Vec<u8>>,
    /// The name that a library answers to.
    pub soname: Option<Vec<u8>>,
    /// Settings, as `NAME=VALUE`, that apply unless the user gives others.
    pub settings: Vec<String>,
}

/// Bytes at an offset of the output. They replace those of the input, where it has any.
type Chunk<'a> = (u64, Cow<'a, [u8]>);

impl Module<'_> {
    /// Writes a copy of the file in which the selected ones of `functions` are probed.
    pub fn write_elf(
        &self,
        functions: &[Function],
        options: &OutputOptions,
        out: &mut (impl Write + Seek),
    ) -> Result<()> {
        const CODE: u32 = elf::SHF_ALLOC | elf::SHF_EXECINSTR;
        const DATA: u32 = elf::SHF_ALLOC | elf::SHF_WRITE;
        let image = &self.survey.image;
        let mut layout = Layout::new(image)?;
        let relocated = self.relocate(
            functions,
            layout.open_segment(elf::PF_R | elf::PF_X),
            None,
            &options.relocate,
        )?;
        let text = layout.place_section(".rocsys.text", CODE, &relocated.code.bytes);
        layout.open_segment(elf::PF_R | elf::PF_W);
        layout.place_section(".rocsys.data", DATA, &relocated.data.bytes);
        layout.open_segment(elf::PF_R);
        layout.place_section(
            ".rocsys.except_table",
            elf::SHF_ALLOC,
            &relocated.exception_tables.bytes,
        );

        let mut frames = Table::with_original(layout.align(), &self.survey.frames)?;
        frames.append(&relocated.frames)?;
        let frames = frames.finish()?;
        layout.place_section(".eh_frame", elf::SHF_ALLOC, frames.eh_frame);
        let search_table =
            layout.place_section(".eh_frame_hdr", elf::SHF_ALLOC, frames.eh_frame_hdr);
        layout.point_segment_at(elf::PT_GNU_EH_FRAME, search_table);

        dynamic::place(image, &relocated, options, &mut layout)?;
        symbols::place(self, functions, &relocated, text, &mut layout);
        layout.place_section(
            rocsys_system::debug_info::Origins::SECTION,
            0,
            relocated.origins.to_bytes(),
        );
        if !options.settings.is_empty() {
            let entries = options.settings.iter().flat_map(|entry| entry.bytes().chain([0]));
            layout.place_section(SETTINGS_SECTION, 0, entries.collect::<Vec<_>>());
        }
        let mut chunks = layout.finish()?;
        patch_original(image, &relocated, options.fill_old_bodies, &mut chunks)?;
        write_chunks(image.data, chunks, out)
    }
}

fn patch_original(
    image: &Image,
    relocated: &Relocated,
    fill: bool,
    chunks: &mut Vec<Chunk>,
) -> Result<()> {
    let mut patch = |address: u64, bytes: Vec<u8>| {
        let offsets = image.offsets_from(address).filter(|offsets| offsets.len() >= bytes.len());
        let offsets = offsets.ok_or(Error::Damaged("a table lies outside its segments"))?;
        chunks.push((offsets.start as u64, bytes.into()));
        Ok::<_, Error>(())
    };
    for moved in &relocated.functions {
        patch(moved.redirect_at, moved.redirect()?.to_vec())?;
        for (number, part) in moved.parts.iter().enumerate().filter(|_| fill) {
            let start = if number == 0 { moved.redirect_at + JUMP_SIZE } else { part.old.start };
            if start < part.old.end {
                patch(start, vec![0xcc; (part.old.end - start) as usize])?;
            }
        }
    }
    for table_patch in &relocated.table_patches {
        match *table_patch {
            TablePatch::Offset { slot, value } => patch(slot, value.to_vec())?,
            TablePatch::Pointer { slot, target } => patch(slot, target.to_le_bytes().to_vec())?,
        }
    }
    Ok(())
}

fn write_chunks(
    original: &[u8],
    mut chunks: Vec<Chunk>,
    out: &mut (impl Write + Seek),
) -> Result<()> {
    chunks.sort_unstable_by_key(|chunk| chunk.0);
    let mut written = 0;
    for (offset, bytes) in chunks.into_iter().filter(|chunk| !chunk.1.is_empty()) {
        if offset < written {
            return Err(Error::Damaged("parts of it overlap"));
        }
        let kept =
            original.get(written as usize..original.len().min(offset as usize)).unwrap_or_default();
        out.write_all(kept)?;
        let gap = offset - written - kept.len() as u64;
        if gap > PAGE {
            // The place of zero-filled data stays a hole in the file.
            out.seek(SeekFrom::Start(offset))?;
        } else {
            io::copy(&mut io::repeat(0).take(gap), out)?;
        }
        out.write_all(&bytes)?;
        written = offset + bytes.len() as u64;
    }
    Ok(out.flush()?)
}

/// The names and values of [`OutputOptions::settings`] in a rewritten file. Empty for any other.
pub fn stored_settings(path: &Path) -> Vec<(String, String)> {
    let section = ElfFile::open(path).ok().and_then(|file| file.section(SETTINGS_SECTION));
    let text = String::from_utf8_lossy(section.as_deref().unwrap_or_default());
    let entries = text.split('\0').filter_map(|entry| entry.split_once('='));
    entries.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn file_offset(header: &elf::SectionHeader64<LE>) -> u64 {
    header.sh_offset.get(LE)
}
