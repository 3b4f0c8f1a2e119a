//! An opened executable or library.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use object::elf;
use rocsys_system::debug_info::{ElfFile, SourceMap};

use crate::analysis::survey::Survey;
use crate::error::{Error, Result};
use crate::image::{Image, string_at};

/// The bytes of an ELF file and of its separate debug file, if it has one.
pub struct Input {
    file: ElfFile,
    debug_file: Option<ElfFile>,
}

impl Input {
    /// Reads the file, and looks for its debug file.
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

    /// Whether the file begins with these bytes.
    pub fn starts_with(&self, bytes: &[u8]) -> bool {
        self.file.bytes().starts_with(bytes)
    }

    /// Whether it is a copy that [`Module::write_elf`] wrote.
    pub fn is_instrumented(&self) -> bool {
        let checked = Image::parse(self.file.bytes()).and_then(|image| image.check_supported());
        matches!(checked, Err(Error::AlreadyInstrumented))
    }
}

/// Whether the file is an x86-64 module that defines a symbol for other modules to use.
pub fn exports_symbol(path: &Path, name: &str) -> bool {
    let defines = |file: ElfFile| Image::parse(file.bytes()).ok()?.defines(name);
    path.is_file() && ElfFile::open(path).ok().and_then(defines) == Some(true)
}

/// The names of the libraries that a file asks for. Empty if it cannot be read.
pub fn needed_libraries(path: &Path) -> Vec<Vec<u8>> {
    let needed = |file: ElfFile| {
        let image = Image::parse(file.bytes()).ok()?;
        let strings = image.symbol_table(elf::SHT_DYNSYM).1;
        let entries = image.dynamic().filter(|entry| entry.0 == u64::from(elf::DT_NEEDED));
        Some(entries.map(|entry| string_at(strings, entry.1).to_vec()).collect())
    };
    ElfFile::open(path).ok().and_then(needed).unwrap_or_default()
}

/// The bytes of code in a file, or 0 if it cannot be read.
pub fn code_size(path: &Path) -> u64 {
    let size = |file: ElfFile| {
        let image = Image::parse(file.bytes()).ok()?;
        Some(image.sections.iter().filter(|it| it.is_code()).map(|it| it.data.len() as u64).sum())
    };
    ElfFile::open(path).ok().and_then(size).unwrap_or(0)
}

/// A module whose functions have been found.
pub struct Module<'a> {
    name: Arc<str>,
    pub(crate) survey: Survey<'a>,
    pub(crate) source_map: Option<SourceMap>,
}

impl<'a> Module<'a> {
    /// Finds the functions, or says why the file cannot be instrumented.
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
        let is_library = self.soname().is_some() && !image.is_program();
        image.interpreter().filter(|_| !is_library).map(|path| Path::new(OsStr::from_bytes(path)))
    }

    /// The name by which programs ask for it.
    pub fn soname(&self) -> Option<&'a [u8]> {
        self.survey.image.dynamic_string(elf::DT_SONAME)
    }

    pub fn function_count(&self) -> usize {
        self.survey.groups.len()
    }
}
