//! Where programs that are run without `-o` are rewritten to.
//!
//! Copies are named by their contents: runs with other flags, or the ranks of one job, never
//! replace a file that another is about to start.
//!
//! A copy lies at `<fingerprint>/mirror/<the original's path>`, so that the runtime can give the
//! original's path to a program that asks for its own. Some code still finds the copy's path. For
//! it, the mirror has links to the files around the original, and files that it creates in the
//! mirror are moved beside the original after the run.

use std::cell::RefCell;
use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rocsys::messages::warn;
use rustix::fs::{FlockOperation, flock};
use tempfile::NamedTempFile;

/// Copies that no run has asked for in this long are removed.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// The most links to make in one directory. A larger directory holds data, not an installation.
const MOST_LINKS: usize = 10_000;
const LOCK: &str = "lock";

pub(crate) struct Cache {
    directory: PathBuf,
    in_use: RefCell<Vec<Entry>>,
}

/// A copy that this run uses.
struct Entry {
    /// Held shared by every run that uses it.
    lock: File,
    mirror: PathBuf,
    original: PathBuf,
}

impl Entry {
    fn mirrored(&self, path: &Path) -> PathBuf {
        self.mirror.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Moves what was created around the copy to the same place around the original.
    fn return_files(&self) {
        for (ours, directory) in self.original.ancestors().zip(self.original.ancestors().skip(1)) {
            for found in fs::read_dir(self.mirrored(directory)).into_iter().flatten().flatten() {
                let (from, to) = (found.path(), directory.join(found.file_name()));
                if to == ours || fs::read_link(&from).is_ok_and(|target| target == to) {
                    continue;
                }
                // `mv` works across file systems, and with `-n` it replaces nothing.
                let mut mv = Command::new("mv");
                mv.args(["-n", "-T", "--"]).arg(&from).arg(&to).stderr(Stdio::null());
                if mv.status().is_err() || from.symlink_metadata().is_ok() {
                    let (from, to) = (from.display(), to.display());
                    warn(format_args!("the program wrote {from}, which cannot be moved to {to}"));
                }
            }
        }
    }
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
        Ok(Self { directory, in_use: RefCell::default() })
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
        let place = self.directory.join(format!("{:016x}", fingerprint(staged.path(), original)?));
        fs::create_dir_all(&place)?;
        File::open(&place)?.set_modified(SystemTime::now())?;
        let lock = File::options().read(true).append(true).create(true).open(place.join(LOCK))?;
        // Some file systems have no locks.
        _ = flock(&lock, FlockOperation::LockShared);
        let entry = Entry { lock, mirror: place.join("mirror"), original: original.to_owned() };
        let copy = entry.mirrored(original);
        fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
        if !copy.exists() {
            staged.persist(&copy)?;
        }
        for directory in original.ancestors().skip(1).take(2) {
            link_entries(directory, &entry.mirrored(directory));
        }
        self.in_use.borrow_mut().push(entry);
        self.remove_unused();
        Ok(copy)
    }

    /// Call when the program has ended. Of runs that share a copy, the last one does the work.
    pub(crate) fn return_files(self) {
        for entry in self.in_use.into_inner() {
            _ = flock(&entry.lock, FlockOperation::Unlock);
            let locked = flock(&entry.lock, FlockOperation::NonBlockingLockExclusive);
            if locked != Err(rustix::io::Errno::WOULDBLOCK) {
                entry.return_files();
            }
        }
    }

    /// Removes only the copies and the links. What a program wrote beside itself stays.
    fn remove_unused(&self) {
        let is_old = |entry: &fs::DirEntry| {
            let used = entry.metadata().and_then(|metadata| metadata.modified());
            used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age > KEPT_FOR))
        };
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten().filter(is_old) {
            _ = fs::remove_file(entry.path().join(LOCK));
            remove_ours(&entry);
        }
    }
}

fn remove_ours(entry: &fs::DirEntry) {
    let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { return };
    if kind.is_dir() {
        fs::read_dir(&path).into_iter().flatten().flatten().for_each(|inner| remove_ours(&inner));
        let _ = fs::remove_dir(path);
    } else if kind.is_symlink()
        || rocsys_rewriter::Input::open(&path).is_ok_and(|file| file.is_instrumented())
    {
        let _ = fs::remove_file(path);
    }
}

/// Best effort: most programs need none of the links, and those that exist already stay.
fn link_entries(from: &Path, to: &Path) {
    // Remove dangling links, which would keep the program from creating those files again.
    for link in fs::read_dir(to).into_iter().flatten().flatten() {
        let target = from.join(link.file_name());
        let is_gone = || target.symlink_metadata().is_err();
        if fs::read_link(link.path()).is_ok_and(|it| it == target) && is_gone() {
            let _ = fs::remove_file(link.path());
        }
    }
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
