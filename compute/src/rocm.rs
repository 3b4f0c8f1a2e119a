//! Finds files in the machine's ROCm installation.

use std::path::PathBuf;

/// The first of these paths that exists under `$ROCM_PATH`, or under `/opt/rocm` if that is unset.
pub(crate) fn find(relative_paths: &[&str]) -> Option<PathBuf> {
    let root = std::env::var_os("ROCM_PATH").filter(|root| !root.is_empty());
    let root = PathBuf::from(root.unwrap_or_else(|| "/opt/rocm".into()));
    relative_paths.iter().map(|path| root.join(path)).find(|path| path.exists())
}
