//! Puts a library that the commands carry where programs can load it and nobody else can change it.

use anyhow::{Context, Result, bail, ensure};
use md5::{Digest, Md5};
use rustix::{
    fs::{StatVfsMountFlags, statvfs},
    process::geteuid,
};
use std::{
    env,
    fs::{self, DirBuilder, Permissions},
    io::Write,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

/// The path of a file `<stem>-<digest>.so` that holds `contents`, in `first_choice` if that will do.
pub fn library(stem: &str, contents: &[u8], first_choice: Option<&Path>) -> Result<PathBuf> {
    let name = file_name(stem, contents);
    let usual = [env::temp_dir(), "/tmp".into(), "/dev/shm".into(), "/var/tmp".into()];
    let parents = first_choice.map(Path::to_owned).into_iter().chain(usual).chain(env::home_dir());
    let mut reasons = Vec::new();
    for parent in parents {
        match private_directory(&parent).and_then(|directory| put(&directory.join(&name), contents))
        {
            Ok(path) => return Ok(path),
            Err(error) => reasons.push(format!("{}: {error}", parent.display())),
        }
    }
    bail!(
        "nowhere to unpack the runtime ({}); set ROCSYS_TMPDIR to a directory of yours",
        reasons.join("; ")
    )
}

/// Puts a further library in the folder of one that [`library`] gave, and gives its file name.
pub fn beside(first: &Path, stem: &str, contents: &[u8]) -> Result<String> {
    let name = file_name(stem, contents);
    let path = first.with_file_name(&name);
    put(&path, contents).with_context(|| format!("cannot unpack {}", path.display()))?;
    Ok(name)
}

fn file_name(stem: &str, contents: &[u8]) -> String {
    format!("{stem}-{:.16x}.so", Md5::digest(contents))
}

fn private_directory(parent: &Path) -> Result<PathBuf> {
    const OTHERS_WRITE: u32 = 0o022;
    const STICKY: u32 = 0o1000;
    let user = geteuid().as_raw();
    let parent = parent.canonicalize()?;
    let splits_preload = |byte: &u8| b" :\t\n$".contains(byte);
    ensure!(
        !parent.as_os_str().as_encoded_bytes().iter().any(splits_preload),
        "LD_PRELOAD cannot hold its path"
    );
    ensure!(!statvfs(&parent)?.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    // In a user namespace, the system's own directories belong to nobody who exists there.
    let system = fs::metadata("/")?.uid();
    for ancestor in parent.ancestors() {
        let facts = fs::metadata(ancestor)?;
        let is_open = facts.mode() & OTHERS_WRITE != 0 && facts.mode() & STICKY == 0;
        ensure!([0, system, user].contains(&facts.uid()) && !is_open, "other users can replace it");
    }
    let directory = parent.join(format!(".rocsys-{user}"));
    // Readable by all, so that a child that drops privileges gets no complaint from the loader.
    let created = DirBuilder::new().mode(0o755).create(&directory);
    let facts = fs::symlink_metadata(&directory).map_err(|error| created.err().unwrap_or(error))?;
    ensure!(
        facts.is_dir() && facts.uid() == user && facts.mode() & OTHERS_WRITE == 0,
        "{} is not yours alone",
        directory.display()
    );
    Ok(directory)
}

fn put(path: &Path, contents: &[u8]) -> Result<PathBuf> {
    if !fs::read(path).is_ok_and(|found| found == contents) {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(contents)?;
        file.as_file().set_permissions(Permissions::from_mode(0o444))?;
        file.persist(path)?;
    }
    Ok(path.to_owned())
}
