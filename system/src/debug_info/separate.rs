//! Finds separate debug files in the places where debuggers look.

use super::ElfFile;
use object::Object;
use std::{
    env,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

impl ElfFile {
    /// The file that holds what was stripped from this one. One from another build is ignored.
    pub fn debug_file(&self) -> Option<Self> {
        let elf = self.parse()?;
        let build_id = elf.build_id().ok().flatten();
        build_id.and_then(with_build_id).or_else(|| {
            let (name, checksum) = elf.gnu_debuglink().ok()??;
            let name = Path::new(OsStr::from_bytes(name));
            let directory = self.directory()?;
            let mirror = Path::new(SYSTEM_DIRECTORY).join(directory.strip_prefix("/").ok()?);
            [directory.join(name), directory.join(".debug").join(name), mirror.join(name)]
                .iter()
                .filter(|path| path.is_file() && **path != self.path)
                .filter_map(|path| Self::open(path).ok())
                .find(|file| match build_id {
                    Some(id) if file.has_build_id(id) => true,
                    _ => crc32fast::hash(file.bytes()) == checksum,
                })
        })
    }

    /// The file into which `dwz` moved what several debug files share.
    pub(crate) fn supplement(&self) -> Option<Self> {
        let elf = self.parse()?;
        let (name, build_id) = elf.gnu_debugaltlink().ok()??;
        let named = self.directory()?.join(OsStr::from_bytes(name));
        open_if_built_as(&named, build_id).or_else(|| with_build_id(build_id))
    }

    fn directory(&self) -> Option<PathBuf> {
        Some(self.path.canonicalize().ok()?.parent()?.to_owned())
    }

    fn has_build_id(&self, id: &[u8]) -> bool {
        self.parse().is_some_and(|elf| elf.build_id().ok().flatten() == Some(id))
    }
}

/// Looks among the system's debug packages, then among what debuginfod clients have fetched.
fn with_build_id(id: &[u8]) -> Option<ElfFile> {
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (first, rest) = hex.split_at_checked(2)?;
    let installed = Path::new(SYSTEM_DIRECTORY).join(format!(".build-id/{first}/{rest}.debug"));
    open_if_built_as(&installed, id)
        .or_else(|| open_if_built_as(&debuginfod_cache()?.join(&hex).join("debuginfo"), id))
}

fn debuginfod_cache() -> Option<PathBuf> {
    let path = |name| env::var_os(name).map(PathBuf::from);
    path("DEBUGINFOD_CACHE_PATH").or_else(|| {
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")))?;
        Some(caches.join("debuginfod_client"))
    })
}

fn open_if_built_as(path: &Path, id: &[u8]) -> Option<ElfFile> {
    path.is_file().then(|| ElfFile::open(path).ok())?.filter(|file| file.has_build_id(id))
}
