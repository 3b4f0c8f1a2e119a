//! Where programs that are run without `-o` are rewritten to.
//!
//! A copy keeps its file name, among links to everything that lay around the original, so that a
//! program finds its resources from its own path. Copies are named by their contents: runs with
//! other flags, or the ranks of one job, never replace a file that another is about to start.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Copies that no run has asked for in this long are removed.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// A directory with more entries is a heap of data, not an installation.
const MOST_LINKS: usize = 10_000;

pub(crate) struct Cache {
    directory: PathBuf,
}

impl Cache {
    pub(crate) fn open() -> Result<Self> {
        let variable =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let directory = caches
            .context("neither XDG_CACHE_HOME nor HOME is set; set one, or use -o")?
            .join("rocsys/instrumented");
        DirBuilder::new().recursive(true).mode(0o700).create(&directory).with_context(|| {
            format!(
                "cannot create {}; set XDG_CACHE_HOME to a writable directory, or use -o",
                directory.display()
            )
        })?;
        Ok(Self { directory })
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// Keeps a staged copy of the file at the absolute path `original`, and returns where.
    pub(crate) fn keep(&self, staged: NamedTempFile, original: &Path) -> Result<PathBuf> {
        self.try_keep(staged, original)
            .with_context(|| format!("cannot write to {}", self.directory.display()))
    }

    fn try_keep(&self, staged: NamedTempFile, original: &Path) -> io::Result<PathBuf> {
        let origin = original.parent().unwrap_or(original);
        let entry = self.directory.join(format!("{:016x}", fingerprint(staged.path(), original)?));
        let directory = entry.join(origin.file_name().unwrap_or("root".as_ref()));
        let copy = directory.join(original.file_name().unwrap_or_default());
        fs::create_dir_all(&directory)?;
        if !copy.exists() {
            staged.persist(&copy)?;
        }
        link_entries(origin, &directory);
        origin.parent().inspect(|parent| link_entries(parent, &entry));
        File::open(&entry)?.set_modified(SystemTime::now())?;
        self.remove_unused();
        Ok(copy)
    }

    /// Removes only the copies and the links. What a program wrote beside itself stays.
    fn remove_unused(&self) {
        let is_old = |entry: &fs::DirEntry| {
            let used = entry.metadata().and_then(|metadata| metadata.modified());
            used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age > KEPT_FOR))
        };
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten().filter(is_old) {
            remove_ours(&entry, 2);
        }
    }
}

fn remove_ours(entry: &fs::DirEntry, levels: u8) {
    let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { return };
    if kind.is_dir() && levels > 0 {
        fs::read_dir(&path)
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|inner| remove_ours(&inner, levels - 1));
        let _ = fs::remove_dir(path);
    } else if kind.is_symlink()
        || rocsys_rewriter::Input::open(&path).is_ok_and(|file| file.is_instrumented())
    {
        let _ = fs::remove_file(path);
    }
}

/// Best effort: most programs need none of the links, and those that exist already stay.
fn link_entries(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).into_iter().flatten().flatten().take(MOST_LINKS) {
        let _ = symlink(entry.path(), to.join(entry.file_name()));
    }
}

fn fingerprint(contents: &Path, original: &Path) -> io::Result<u64> {
    let (mut hasher, mut reader) =
        (DefaultHasher::new(), BufReader::with_capacity(1 << 18, File::open(contents)?));
    hasher.write(original.as_os_str().as_encoded_bytes());
    while let bytes @ [_, ..] = reader.fill_buf()? {
        hasher.write(bytes);
        let len = bytes.len();
        reader.consume(len);
    }
    Ok(hasher.finish())
}
