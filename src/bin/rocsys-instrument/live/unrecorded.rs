//! Notices the libraries whose work an attach does not record, so that its run can say so.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rocsys_attach_engine::Process;

use crate::instrumenter::Instrumenter;
use crate::libraries;

/// These are recorded only if the process has them when the attach begins.
const RECORDED_IF_LOADED: [&str; 3] = ["libamdhip64", "libroctx64", "librocprofiler-sdk-roctx"];

pub(crate) struct Unrecorded {
    seen: BTreeSet<PathBuf>,
}

impl Unrecorded {
    pub(crate) fn new(process: &Process) -> Self {
        let mut seen = loaded(process);
        seen.retain(|path| !is_cuda(&libraries::file_name(path)));
        Self { seen }
    }

    /// A loss message for each unrecorded library that has not been reported yet.
    pub(crate) fn new_losses(
        &mut self,
        instrumenter: &Instrumenter,
        process: &Process,
    ) -> Vec<String> {
        let new = loaded(process).into_iter().filter(|path| self.seen.insert(path.clone()));
        let loss = |path: PathBuf| {
            let name = libraries::file_name(&path);
            let is_chosen = libraries::is_named(&path, &instrumenter.selection)
                && libraries::why_excluded(&path, &instrumenter.selection).is_none();
            if is_cuda(&name) {
                Some("an attach does not record CUDA; start the program with rocsys-run".to_owned())
            } else {
                (is_chosen || RECORDED_IF_LOADED.iter().any(|start| name.starts_with(start))).then(
                    || {
                        format!(
                            "{name} was loaded after the attach, and is not recorded; attach again"
                        )
                    },
                )
            }
        };
        new.filter_map(loss).collect()
    }
}

fn is_cuda(name: &str) -> bool {
    name.starts_with("libcuda.so")
}

fn loaded(process: &Process) -> BTreeSet<PathBuf> {
    process.modules().unwrap_or_default().into_iter().map(|module| module.path).collect()
}
