//! Names OpenMP constructs after the function that holds them, from the address of their code.
//!
//! | The file has | Name |
//! |---|---|
//! | Debug information | `solve (heat.c:41)` |
//! | Symbols | `solve`, `solve #2` |
//! | Only the symbols that it exports | `solve (+0x1a4)` |
//! | None for that function | `libheat.so+0x3f20` |

use foldhash::HashMap;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use rocsys_runtime::record::CodeRole;
use rocsys_system::{
    debug_info::{Bytes, ElfFile, FrameFinder, Origins},
    demangle,
};
use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

/// Serves all processes of a run, so that each file is read once. A clone has the same files.
#[derive(Clone, Default)]
pub(crate) struct ConstructNames(Arc<Mutex<CodeFiles>>);

/// By device, inode and time of change.
#[derive(Default)]
struct CodeFiles(HashMap<[u64; 4], Option<CodeFile>>);

struct CodeFile {
    file: ElfFile,
    debug_file: Option<ElfFile>,
    frame_finder: Option<FrameFinder>,
    names: HashMap<u64, String>,
}

impl ConstructNames {
    pub(crate) fn name(&self, pid: u32, path: &[u8], address: u64, role: CodeRole) -> String {
        if role == CodeRole::Label {
            return String::from_utf8_lossy(path).into_owned();
        }
        let path = Path::new(OsStr::from_bytes(path));
        let address = address.saturating_sub((role == CodeRole::ReturnAddress).into());
        let mut files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let name = files.open(pid, path).and_then(|file| file.name(address)).unwrap_or_else(|| {
            format!("{}+{address:#x}", path.file_name().unwrap_or_default().to_string_lossy())
        });
        match role {
            CodeRole::Target => format!("target in {name}"),
            CodeRole::TargetData => format!("target data in {name}"),
            _ => name,
        }
    }
}

impl CodeFiles {
    fn open(&mut self, pid: u32, path: &Path) -> Option<&mut CodeFile> {
        let in_its_root =
            PathBuf::from(format!("/proc/{pid}/root")).join(path.strip_prefix("/").ok()?);
        let (place, facts) = [&*in_its_root, path]
            .into_iter()
            .find_map(|place| Some((place, fs::metadata(place).ok().filter(|it| it.is_file())?)))?;
        let version = [facts.dev(), facts.ino(), facts.mtime() as u64, facts.mtime_nsec() as u64];
        let load = || {
            let bytes = Bytes::of_file(&fs::File::open(place).ok()?).ok()?;
            let file = ElfFile::new(path, bytes);
            let (frame_finder, debug_file) = file.frame_finder();
            Some(CodeFile { file, debug_file, frame_finder, names: HashMap::default() })
        };
        self.0.entry(version).or_insert_with(load).as_mut()
    }
}

impl CodeFile {
    fn name(&mut self, address: u64) -> Option<String> {
        if !self.names.contains_key(&address) {
            let moved_from = Origins::of(&self.file).and_then(|origins| origins.find(address));
            self.names.insert(address, self.describe(moved_from.unwrap_or(address))?);
        }
        self.names.get(&address).cloned()
    }

    fn describe(&self, address: u64) -> Option<String> {
        let own = self.symbol_at(address).filter(|(_, symbol)| !is_anonymous(symbol));
        let (function, distinction) = match own {
            Some((start, symbol)) if start == address => {
                let ordinal = ordinal(symbol).map(|ordinal| format!(" #{ordinal}"));
                (function_name(symbol), ordinal.unwrap_or_default())
            }
            // An unrolled loop calls from many places, which would each get a name.
            Some((_, symbol)) => (function_name(symbol), String::new()),
            None => {
                let user = self.first_use(address)?;
                let (start, symbol) = self.symbol_at(user).filter(|it| !is_anonymous(it.1))?;
                (function_name(symbol), format!(" (+{:#x})", user - start))
            }
        };
        Some(function + &self.line(address).unwrap_or(distinction))
    }

    fn line(&self, address: u64) -> Option<String> {
        // The outermost frame has the construct's line, and any others that of inlined code.
        let location = self.frame_finder.as_ref()?.frames(address).last()?.location?;
        Some(format!(" ({}:{})", location.file?.rsplit('/').next()?, location.line?))
    }

    /// The start and the name of the function that holds `address`.
    fn symbol_at(&self, address: u64) -> Option<(u64, &str)> {
        let files = [Some(&self.file), self.debug_file.as_ref()].into_iter().flatten();
        files.filter_map(ElfFile::parse).find_map(|elf| {
            let symbol = elf.symbols().chain(elf.dynamic_symbols()).find(|it| {
                address.wrapping_sub(it.address()) < it.size() && it.kind() == SymbolKind::Text
            })?;
            Some((symbol.address(), symbol.name().ok()?))
        })
    }

    /// Where a `lea` takes the address of a body. Compilers put a body close to its function.
    fn first_use(&self, body: u64) -> Option<u64> {
        const REACH: u64 = 256 << 10;
        const LEN: usize = 7;
        let elf = self.file.parse()?;
        let section = elf.sections().find(|it| body.wrapping_sub(it.address()) < it.size())?;
        let start = body.saturating_sub(REACH).max(section.address());
        let end = body.saturating_add(REACH).min(section.address().saturating_add(section.size()));
        let code = section.data_range(start, end - start).ok()??;
        let leads_to_body = |(bytes, address): (&[u8], u64)| match *bytes {
            [0x48 | 0x4c, 0x8d, operands, a, b, c, d] if operands & 0xc7 == 0x05 => {
                let distance = i32::from_le_bytes([a, b, c, d]).into();
                ((address + LEN as u64).wrapping_add_signed(distance) == body).then_some(address)
            }
            _ => None,
        };
        code.windows(LEN).zip(start..).find_map(leads_to_body)
    }
}

/// Clang before 17 names every body `.omp_outlined.`.
fn is_anonymous(symbol: &str) -> bool {
    symbol.starts_with('.')
}

/// Compilers name a body after its function, with a suffix that begins with a dot.
fn function_name(symbol: &str) -> String {
    let function = symbol.split(['.', '@']).next().unwrap_or_default();
    match function.strip_prefix("__").and_then(|name| name.split_once("_MOD_")) {
        Some((module, procedure)) => format!("{module}::{procedure}"),
        None => cython_name(function).unwrap_or_else(|| demangle(function)),
    }
}

/// The function with its class or module. Cython puts the length before each of those, and may put
/// a serial number before the function.
fn cython_name(symbol: &str) -> Option<String> {
    let symbol = symbol.rfind("__pyx_").map(|at| &symbol[at..])?;
    let mut rest = symbol.strip_prefix("__pyx_pf_").or_else(|| symbol.strip_prefix("__pyx_f_"))?;
    let mut scope = "";
    loop {
        let name = rest.trim_start_matches(|it: char| it.is_ascii_digit());
        let len = rest[..rest.len() - name.len()].parse().ok();
        let is_in_class = scope.trim_start_matches('_').starts_with(char::is_uppercase);
        match len.and_then(|len| name.split_at_checked(len)).filter(|_| !is_in_class) {
            Some((part, after)) if after.starts_with('_') => (scope, rest) = (part, &after[1..]),
            _ => return Some(format!("{scope}.{name}")),
        }
    }
}

/// What tells a body from the first of its function. GCC counts from 0, and Clang from 1.
fn ordinal(symbol: &str) -> Option<u32> {
    let number: u32 = symbol.rsplit_once('.')?.1.parse().ok()?;
    (number > 0).then(|| number.saturating_add(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_named_after_its_function() {
        for (symbol, function, number) in [
            ("solve._omp_fn.0", "solve", None),
            ("solve._omp_fn.1", "solve", Some(2)),
            ("solve.omp_outlined", "solve", None),
            ("solve.omp_outlined.1", "solve", Some(2)),
            ("_ZN4heat4stepEi._omp_fn.0", "heat::step(int)", None),
            (
                "__pyx_pf_4tree_9splitting_8Splitter_4find_split._omp_fn.0",
                "Splitter.find_split",
                None,
            ),
            ("__pyx_fuse_1__pyx_f_4tree_8_binning__map_bins._omp_fn.0", "_binning._map_bins", None),
            ("__grid_MOD_relax._omp_fn.0", "grid::relax", None),
        ] {
            assert_eq!((&*function_name(symbol), ordinal(symbol)), (function, number));
        }
    }
}
