//! Finds and loads the debug information of ELF files, wherever and however it is stored.

mod bytes;
mod frames;
mod mapping;
mod origins;
mod separate;

pub use bytes::Bytes;
pub use frames::{FrameFinder, SourceFrame};
pub use mapping::has_a_file_shrunk;
pub use origins::{Origins, OriginsWriter};

use gimli::{EndianReader, LittleEndian};
use object::{CompressionFormat, Object, ObjectSection, read::elf::ElfFile64};
use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

/// The parsed headers of an [`ElfFile`].
pub type Elf<'data> = ElfFile64<'data, object::LittleEndian>;
/// What DWARF is read through.
pub type Reader = EndianReader<LittleEndian, Bytes>;
/// Gives the file, line and inlined functions of a link-time address.
pub type SourceMap = addr2line::Context<Reader>;

/// The contents of an executable, library or debug file. Cheap to clone.
#[derive(Clone, Debug)]
pub struct ElfFile {
    path: PathBuf,
    bytes: Bytes,
}

impl ElfFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self::new(path, Bytes::of_file(&File::open(path)?)?))
    }

    /// `path` is where the search for a separate debug file starts.
    pub fn new(path: &Path, bytes: Bytes) -> Self {
        Self { path: path.to_owned(), bytes }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// `None` unless it is a 64-bit little-endian ELF file.
    pub fn parse(&self) -> Option<Elf<'_>> {
        Elf::parse(self.bytes()).ok()
    }

    /// A section's contents, decompressed if need be.
    pub fn section(&self, name: &str) -> Option<Bytes> {
        let elf = self.parse()?;
        let legacy_name = name.replacen(".debug_", ".zdebug_", 1);
        let section = elf.section_by_name(name).or_else(|| elf.section_by_name(&legacy_name))?;
        let stored = section.compressed_data().ok().filter(|stored| !stored.data.is_empty())?;
        if stored.format == CompressionFormat::None {
            return self.bytes.part(stored.data);
        }
        let mut contents = Vec::new();
        contents.try_reserve_exact(stored.uncompressed_size.try_into().ok()?).ok()?;
        match stored.format {
            CompressionFormat::Zlib => {
                let decoder = flate2::bufread::ZlibDecoder::new(stored.data);
                decoder.take(stored.uncompressed_size).read_to_end(&mut contents).ok()?;
            }
            CompressionFormat::Zstandard => {
                let mut decoder = ruzstd::decoding::FrameDecoder::new();
                decoder.decode_all_to_vec(stored.data, &mut contents).ok()?;
            }
            _ => return None,
        }
        self.bytes.release(stored.data);
        Some(contents.into())
    }

    /// The file's own DWARF, if it has any. Otherwise ask its [`debug_file`](Self::debug_file).
    pub fn source_map(&self) -> Option<SourceMap> {
        SourceMap::from_dwarf(self.dwarf_with_supplement()?).ok()
    }

    /// The file's own DWARF, or else that of its debug file, which is then given too.
    pub fn frame_finder(&self) -> (Option<FrameFinder>, Option<Self>) {
        let own = self.dwarf_with_supplement();
        let debug_file = own.is_none().then(|| self.debug_file()).flatten();
        let dwarf = own.or_else(|| debug_file.as_ref()?.dwarf_with_supplement());
        (dwarf.map(FrameFinder::new), debug_file)
    }

    fn dwarf_with_supplement(&self) -> Option<gimli::Dwarf<Reader>> {
        let mut dwarf = self.dwarf()?;
        if let Some(shared) = self.supplement().and_then(|file| file.dwarf()) {
            dwarf.set_sup(shared);
        }
        Some(dwarf)
    }

    fn dwarf(&self) -> Option<gimli::Dwarf<Reader>> {
        use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
        let elf = self.parse()?;
        // A file shared through `dwz` can hold nothing but strings.
        let names = [".debug_info", ".zdebug_info", ".debug_str"];
        names.into_iter().find_map(|name| elf.section_by_name(name))?;
        let load = |id| {
            let bytes = match id {
                DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes => None,
                _ => self.section(id.name()),
            };
            Ok::<_, ()>(Reader::new(bytes.unwrap_or_else(|| Vec::new().into()), LittleEndian))
        };
        gimli::Dwarf::load(load).ok()
    }
}
