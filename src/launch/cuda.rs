//! Has CUDA's driver and NVTX load the runtime, and tells it where CUPTI can be found.

use super::set;
use crate::messages::warn;
use rocsys_compute::profile::cuda_folders;
use rocsys_runtime::{
    config::{CUPTI_VARIABLE, Config, key},
    cuda_calls::CUPTI_FILES,
};
use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

pub(super) fn add_variables(
    environment: &mut Vec<(OsString, OsString)>,
    runtime: &Path,
    config: &str,
) {
    inject(environment, "NVTX_INJECTION64_PATH", runtime, "NVTX ranges and marks");
    if Config(config.as_bytes()).is_on(key::CUDA) {
        inject(environment, "CUDA_INJECTION64_PATH", runtime, "CUDA calls and GPU work");
        let mut folders = cuda_folders();
        folders.retain(|folder| CUPTI_FILES.iter().any(|(_, file)| folder.join(file).exists()));
        let folders = env::join_paths(folders).unwrap_or_default();
        if !folders.is_empty() {
            set(environment, OsStr::from_bytes(CUPTI_VARIABLE.to_bytes()), folders);
        }
    }
}

/// Each variable names one tool. Another that is named already keeps its place.
fn inject(environment: &mut Vec<(OsString, OsString)>, name: &str, runtime: &Path, data: &str) {
    let is_rocsys = |file: &OsStr| file.as_bytes().starts_with(b"librocsys-");
    let given = environment.iter().find(|it| it.0 == name).map(|it| Path::new(&it.1));
    match given.filter(|path| path.file_name().is_some_and(|file| !is_rocsys(file))) {
        Some(tool) => warn(format_args!(
            "{name} names another tool, {}, so {data} go to it and not into this trace; unset it \
             to record them",
            tool.display()
        )),
        None => set(environment, name.as_ref(), runtime.into()),
    }
}
