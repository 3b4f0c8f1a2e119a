//! The program's environment, with the variables that make it load the runtime.

use crate::messages::warn;
use rocsys_runtime::{
    config::{self, CUPTI_VARIABLE, Config, FILE_PREFIX, key},
    cupti_abi::CUPTI_FILES,
};
use rocsys_settings::Settings;
use rocsys_system::cuda;
use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

/// In the order given, which the program can see.
pub(super) struct Environment(pub Vec<(OsString, OsString)>);

impl Environment {
    /// Our own, with what config files set for the program.
    pub(super) fn new(settings: &Settings) -> Self {
        let mut environment = Self(env::vars_os().collect());
        settings.exports.iter().for_each(|(name, value)| environment.set(name, value));
        environment
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.iter().find(|it| it.0 == name && !it.1.is_empty()).map(|it| &*it.1)
    }

    fn set(&mut self, name: impl AsRef<OsStr>, value: impl Into<OsString>) {
        self.0.retain(|(other, _)| other != name.as_ref());
        self.0.push((name.as_ref().to_owned(), value.into()));
    }

    /// Puts the runtime before any library that is preloaded already.
    pub(super) fn preload(&mut self, runtime: &Path, config: &str) {
        const PRELOAD: &str = "LD_PRELOAD";
        let libraries: Vec<_> =
            [runtime.as_os_str()].into_iter().chain(self.get(PRELOAD)).collect();
        self.set(PRELOAD, libraries.join(":".as_ref()));
        self.set(OsStr::from_bytes(config::VARIABLE.to_bytes()), config);
    }

    /// Has CUDA's driver and NVTX call the runtime, and tells it where CUPTI can be found.
    pub(super) fn add_cuda(&mut self, runtime: &Path, config: &str) {
        self.inject("NVTX_INJECTION64_PATH", runtime, "NVTX ranges and marks");
        if Config(config.as_bytes()).is_on(key::CUDA) {
            self.inject("CUDA_INJECTION64_PATH", runtime, "CUDA calls and GPU work");
            let mut folders = cuda::library_folders();
            folders.retain(|folder| CUPTI_FILES.iter().any(|(_, file)| folder.join(file).exists()));
            let folders = env::join_paths(folders).unwrap_or_default();
            if !folders.is_empty() {
                self.set(OsStr::from_bytes(CUPTI_VARIABLE.to_bytes()), folders);
            }
        }
    }

    /// Each variable names one tool. Another that is named already keeps its place.
    fn inject(&mut self, name: &str, runtime: &Path, data: &str) {
        let is_ours = |file: &OsStr| file.as_bytes().starts_with(FILE_PREFIX.as_bytes());
        let given = self.get(name).map(Path::new);
        match given.filter(|path| path.file_name().is_some_and(|file| !is_ours(file))) {
            Some(tool) => warn(format_args!(
                "{name} names another tool, {}, so {data} go to it and not into this trace; unset \
                 it to record them",
                tool.display()
            )),
            None => self.set(name, runtime),
        }
    }
}
