//! Finds the libraries of the CUDA toolkit, whether it came from packages, conda or wheels.

use std::env;
use std::path::PathBuf;

use crate::programs::{library_path, prefix_of, site_packages};

/// Where CUDA's libraries lie below a toolkit, a conda environment or Python's packages.
const FOLDERS: [&str; 8] = [
    "lib64",
    "extras/CUPTI/lib64",
    "targets/x86_64-linux/lib",
    "lib",
    "lib/x86_64-linux-gnu",
    "nvidia/cu13/lib",
    "nvidia/cuda_cupti/lib",
    "nvidia/cuda_nvrtc/lib",
];

/// The folders that can hold a library of the CUDA toolkit, the likeliest first.
pub fn library_folders() -> Vec<PathBuf> {
    let named =
        ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].map(|v| env::var_os(v).map(PathBuf::from));
    let mut roots: Vec<PathBuf> = named.into_iter().flatten().chain(prefix_of("nvcc")).collect();
    roots.push("/usr/local/cuda".into());
    roots.extend(site_packages());
    roots.push("/usr".into());
    (library_path().into_iter())
        .chain(roots.iter().flat_map(|root| FOLDERS.map(|folder| root.join(folder))))
        .filter_map(|folder| folder.canonicalize().ok())
        .collect()
}
