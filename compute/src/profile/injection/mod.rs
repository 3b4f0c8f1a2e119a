//! The library that the CUDA driver loads into the application, through `CUDA_INJECTION64_PATH`.
//!
//! `build.rs` compiles this folder and the runtime's CUPTI declarations, with no dependency. It has
//! two modes: one times every kernel, and the other reads counters around chosen launches. Each
//! process reports in a file of its own; `protocol` describes them.
#![allow(unsafe_code)]

mod counting;
mod cupti;
#[allow(dead_code, unreachable_pub, reason = "the runtime uses the rest")]
#[path = "../../../../runtime/src/cupti_abi.rs"]
mod cupti_abi;
mod ffi;
mod plan;
#[allow(dead_code, reason = "each side uses a part")]
mod protocol;
mod session;
mod timing;

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::OnceLock;

type Result<T, E = String> = std::result::Result<T, E>;

/// The report, and the process that it belongs to: a forked child inherits it but must not write.
static REPORT: OnceLock<(File, u32)> = OnceLock::new();

fn is_reporting_process() -> bool {
    REPORT.get().is_some_and(|(_, owner)| *owner == std::process::id())
}

/// Each call is one `write`, so what was reported survives a crash.
fn report(lines: &str) {
    if let Some((file, _)) = REPORT.get().filter(|_| is_reporting_process()) {
        let _ = (&*file).write_all(lines.as_bytes());
    }
}

fn report_failure(message: &str) {
    report(&format!("{}\t{message}\n", protocol::FAILURE));
}

fn start(directory: &Path) -> Result<()> {
    let read = |name: &str| {
        fs::read_to_string(directory.join(name)).map_err(|error| format!("{name}: {error}"))
    };
    ffi::load(&read(protocol::LIBRARIES_FILE)?)?;
    match read(protocol::COUNTERS_FILE)?.as_str() {
        "" => timing::start(),
        counters => counting::start(counters, &read(protocol::LAUNCHES_FILE)?),
    }
}

/// Called by the driver, once, when the application initialises CUDA.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    let Some(directory) = std::env::var_os(protocol::DIRECTORY_VARIABLE) else { return 1 };
    let (directory, process) = (Path::new(&directory), std::process::id());
    let path = directory.join(format!("{process}{}", protocol::REPORT_SUFFIX));
    if let Ok(file) = File::options().create(true).append(true).open(path)
        && REPORT.set((file, process)).is_ok()
        && let Err(message) = start(directory)
    {
        report_failure(&message);
    }
    1
}
