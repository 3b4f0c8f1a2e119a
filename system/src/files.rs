//! Lists folders and reads small files, such as those of `/sys`. What is missing counts as empty.

use std::fs;
use std::path::{Path, PathBuf};

/// A small file's text, without the white space around it.
pub fn read_trimmed(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().to_owned())
}

/// The entries whose names start with `start`, sorted by name.
pub fn entries_starting_with(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The entries named by a number between a prefix and a suffix, sorted by number.
pub fn numbered_entries(folder: &Path, prefix: &str, suffix: &str) -> Vec<(u32, PathBuf)> {
    let entries = folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        Some((name.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()?, entry.path()))
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort();
    entries
}
