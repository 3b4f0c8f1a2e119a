//! Refuses files that can be parsed but not instrumented.

use object::{LittleEndian as LE, elf};

use super::{ADDRESS_LIMIT, Image, slice};
use crate::error::{Error, Result};

impl Image<'_> {
    pub(crate) fn check_supported(&self) -> Result<()> {
        self.check_headers()?;
        self.check_runtime()?;
        if self.section(".text").is_some_and(|text| text.kind() == elf::SHT_NOBITS) {
            return Err(Error::NotLinked("a separate debug file"));
        }
        if self.segment(elf::PT_DYNAMIC).is_none()
            || self.is_program() && self.interpreter().is_none()
        {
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

    fn check_headers(&self) -> Result<()> {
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
        Ok(())
    }

    /// Refuses languages whose garbage collectors look up return addresses.
    fn check_runtime(&self) -> Result<()> {
        let go = [".go.buildinfo", ".gopclntab", ".note.go.buildid"];
        if go.iter().any(|name| self.section(name).is_some()) {
            return Err(Error::OwnRuntime("a Go"));
        }
        for (_, name) in self.symbols(elf::SHT_SYMTAB).chain(self.symbols(elf::SHT_DYNSYM)) {
            match name {
                b"caml_frametable" => return Err(Error::OwnRuntime("an OCaml")),
                b"stg_upd_frame_info" => return Err(Error::OwnRuntime("a Haskell")),
                _ => {}
            }
        }
        Ok(())
    }
}
