//! Hashes the code that decides what a rank's result holds, so that no other build reads it.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::{Path, PathBuf},
};

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<io::Result<Vec<PathBuf>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| hash_tree(entry, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for path in ["src", "../trace-schema/src", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={path}");
        hash_tree(Path::new(path), &mut hasher)?;
    }
    println!("cargo::rustc-env=ROCSYS_SOURCE_HASH={:016x}", hasher.finish());
    Ok(())
}
