//! An opened executable or library, and what is known of each function in it.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use object::{LittleEndian as LE, elf};
use rocsys_debug_info::{ElfFile, SourceMap};

use crate::analysis::survey::Survey;
use crate::error::{Error, Result};
use crate::image::Image;
use crate::select::{Decision, Skipped};

/// The bytes of an ELF file and of its separate debug file, if it has one.
pub struct Input {
    file: ElfFile,
    debug_file: Option<ElfFile>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(Error::NotAFile);
        }
        Ok(Self::from_file(ElfFile::open(path)?))
    }

    /// `path` names the module, and is where the search for a debug file starts.
    pub fn from_bytes(path: &Path, bytes: Vec<u8>) -> Self {
        Self::from_file(ElfFile::new(path, bytes.into()))
    }

    fn from_file(file: ElfFile) -> Self {
        Self { debug_file: file.debug_file(), file }
    }

    pub fn is_instrumented(&self) -> bool {
        let checked = Image::parse(self.file.bytes()).and_then(|image| image.check_supported());
        matches!(checked, Err(Error::AlreadyInstrumented))
    }
}

/// A module whose functions have been found.
pub struct Module<'a> {
    name: Arc<str>,
    pub(crate) survey: Survey<'a>,
    pub(crate) source_map: Option<SourceMap>,
}

impl<'a> Module<'a> {
    pub fn new(input: &'a Input) -> Result<Self> {
        let image = Image::parse(input.file.bytes())?;
        image.check_supported()?;
        let debug = input.debug_file.as_ref().and_then(|file| Image::parse(file.bytes()).ok());
        Ok(Self {
            name: input.file.path().file_name().unwrap_or_default().to_string_lossy().into(),
            survey: Survey::new(image, debug.as_ref())?,
            source_map: input.file.source_map().or_else(|| input.debug_file.as_ref()?.source_map()),
        })
    }

    /// The file's name, without its directory.
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// The link-time addresses that it occupies, from its first byte to the end of its data.
    pub fn span(&self) -> Range<u64> {
        self.survey.image.span()
    }

    /// The dynamic loader that starts it. `None` for a library.
    pub fn interpreter(&self) -> Option<&'a Path> {
        let image = &self.survey.image;
        let is_pie =
            image.dynamic_value(elf::DT_FLAGS_1).unwrap_or(0) & u64::from(elf::DF_1_PIE) != 0;
        let is_library = self.soname().is_some() && !is_pie && !image.is_fixed();
        image.interpreter().filter(|_| !is_library).map(|path| Path::new(OsStr::from_bytes(path)))
    }

    /// The name by which programs ask for it.
    pub fn soname(&self) -> Option<&'a [u8]> {
        self.survey.image.dynamic_string(elf::DT_SONAME)
    }

    /// Whether it calls a function of that name in another module.
    pub fn imports(&self, name: &str) -> bool {
        let mut symbols = self.survey.image.symbols(elf::SHT_DYNSYM);
        symbols
            .any(|(symbol, it)| it == name.as_bytes() && symbol.st_shndx.get(LE) == elf::SHN_UNDEF)
    }

    pub fn function_count(&self) -> usize {
        self.survey.groups.len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    Unknown,
    Global,
    Local,
    Weak,
    Unique,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Unknown,
    Default,
    Internal,
    Hidden,
    Protected,
}

/// One function of a module, and what was decided about it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Function {
    /// The link-time address of its entry.
    pub address: u64,
    /// In bytes, cold parts included.
    pub size: u64,
    pub instructions: u64,
    /// Demangled, without parameters; `<module>+0x<offset>` if it has no symbol.
    pub name: String,
    /// The name of its slices.
    pub label: String,
    /// Its source file if that is known, and the module's name otherwise.
    pub module: Arc<str>,
    pub linkage: Linkage,
    pub visibility: Visibility,
    pub has_loop: bool,
    /// The loops that get probes; outer ones come first.
    pub loops: Vec<LoopSite>,
    /// Whether a thread that is running the original may come back to its first five bytes, by a
    /// branch or from a call. Such an entry cannot be redirected in a running process.
    pub entry_is_revisited: bool,
    pub decision: Decision,
    /// Whether control can come back to it by an exception or `longjmp`, and it can be moved.
    pub(crate) recovers: bool,
    pub(crate) group: usize,
    pub(crate) loop_depth: u8,
}

impl Function {
    pub fn is_selected(&self) -> bool {
        matches!(self.decision, Decision::Taken(_))
    }

    /// A handler that is too small for slices of its own still has to end those that it skips.
    pub(crate) fn is_moved(&self) -> bool {
        use Skipped::{FewBytes, FewInstructions};
        let is_small = matches!(self.decision, Decision::Skipped(FewInstructions(_) | FewBytes(_)));
        self.is_selected() || is_small && self.recovers && !self.entry_is_revisited
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoopSite {
    /// The name of its slices.
    pub label: String,
    /// 1 for an outermost loop.
    pub depth: u8,
    /// Whether it has more than one way in.
    pub is_irreducible: bool,
}
