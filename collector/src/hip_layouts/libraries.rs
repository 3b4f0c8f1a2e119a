//! The libraries that a process has loaded, so that another can load the very same.

use crate::sampling::{Mapping, current_mappings};
use foldhash::HashMap;
use object::{
    LittleEndian,
    elf::{DT_NEEDED, DT_SONAME},
    read::elf::Dyn,
};
use rocsys_system::debug_info::ElfFile;
use std::{
    fs,
    path::{Path, PathBuf},
};

pub(super) struct Libraries(Vec<Mapping>);

/// What a file's dynamic section says.
struct Links {
    soname: Option<Vec<u8>>,
    needed: Vec<Vec<u8>>,
}

/// All that is needed to load one library as the process did.
pub(super) struct LoadPlan<'a> {
    pub loader: &'a Path,
    pub libc: &'a Path,
    /// Each comes after those that it needs, and the library itself is last.
    pub in_order: Vec<&'a Path>,
}

impl Libraries {
    pub(super) fn of(pid: u32) -> Self {
        let mut mappings = current_mappings(pid);
        mappings.retain(|mapping| mapping.path.is_absolute());
        let mounts = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
        if mounts(&pid.to_string()) != mounts("self") {
            for Mapping { path, .. } in &mut mappings {
                let within = path.strip_prefix("/").unwrap_or(path);
                *path = PathBuf::from(format!("/proc/{pid}/root")).join(within);
            }
        }
        Self(mappings)
    }

    /// The file that holds the code at `address`.
    pub(super) fn at(&self, address: u64) -> Option<&Path> {
        Some(&self.0.iter().find(|it| (it.start..it.end).contains(&address))?.path)
    }

    pub(super) fn load_plan<'a>(&'a self, library: &'a Path) -> Option<LoadPlan<'a>> {
        let mut unused = HashMap::default();
        // The loader takes the first with a name, and maps each file below the ones before.
        for Mapping { path, .. } in &self.0 {
            if let Some(Links { soname: Some(soname), needed }) = links(path) {
                unused.insert(soname, (path.as_path(), needed));
            }
        }
        let (loader, _) = unused.remove(&b"ld-linux-x86-64.so.2"[..])?;
        let (libc, _) = unused.remove(&b"libc.so.6"[..])?;
        let mut in_order = Vec::new();
        add((library, links(library)?.needed), &mut unused, &mut in_order);
        Some(LoadPlan { loader, libc, in_order })
    }
}

type Library<'a> = (&'a Path, Vec<Vec<u8>>);

fn add<'a>(
    (path, needed): Library<'a>,
    unused: &mut HashMap<Vec<u8>, Library<'a>>,
    in_order: &mut Vec<&'a Path>,
) {
    for name in needed {
        if let Some(library) = unused.remove(&name) {
            add(library, unused, in_order);
        }
    }
    in_order.push(path);
}

fn links(path: &Path) -> Option<Links> {
    // Devices are mapped too, and opening one may have effects.
    let file = path.is_file().then(|| ElfFile::open(path).ok())??;
    let elf = file.parse()?;
    let sections = elf.elf_section_table();
    let (entries, strings) = sections.dynamic(LittleEndian, elf.data()).ok()??;
    let strings = sections.strings(LittleEndian, elf.data(), strings).ok()?;
    let texts = |tag| {
        let tagged = entries.iter().filter(move |entry| entry.tag32(LittleEndian) == Some(tag));
        tagged.filter_map(move |entry| Some(entry.string(LittleEndian, strings).ok()?.to_vec()))
    };
    Some(Links { soname: texts(DT_SONAME).next(), needed: texts(DT_NEEDED).collect() })
}
