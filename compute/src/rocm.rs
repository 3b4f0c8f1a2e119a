//! Finds files in the machine's ROCm installation.

use std::path::PathBuf;

/// A path under `$ROCM_PATH`, or under `/opt/rocm` if that is unset, if it exists.
pub(crate) fn find(relative: &str) -> Option<PathBuf> {
    let root = std::env::var_os("ROCM_PATH").filter(|root| !root.is_empty());
    let root = PathBuf::from(root.unwrap_or_else(|| "/opt/rocm".into()));
    Some(root.join(relative)).filter(|path| path.exists())
}
