//! Where things are: the checkout, the built commands, and the tools and data from outside.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The top of the checkout.
pub fn repo_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is tests/support")
}

/// A path inside the checkout. An absolute path is returned as it is.
pub fn repo_path(relative: impl AsRef<Path>) -> PathBuf {
    repo_root().join(relative)
}

/// Cargo's directory for the profile under test, such as `target/debug`.
pub(crate) fn profile_dir() -> PathBuf {
    let test = env::current_exe().expect("the test's own path");
    test.ancestors().nth(2).expect("tests run from <profile>/deps").to_owned()
}

/// A command built for this test run, such as `rocsys-run`.
pub fn binary(name: &str) -> PathBuf {
    let path = profile_dir().join(name);
    assert!(path.is_file(), "{} is not built: run `cargo build`", path.display());
    path
}

/// Announces that the current test cannot run. Under `ROCSYS_TEST_NO_SKIPS` that is a failure.
pub fn skip(reason: &str) {
    let may_skip = env::var_os("ROCSYS_TEST_NO_SKIPS").is_none_or(|it| it.is_empty());
    assert!(may_skip, "no test may be skipped: {reason}");
    announce_skip(reason);
}

/// For a test that acts as two users. Nothing can be installed for that, so it may always be skipped.
pub fn being_root() -> Option<()> {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        announce_skip("it acts as two users, which needs root");
    }
    is_root.then_some(())
}

pub(crate) fn announce_skip(reason: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    let line = format!("SKIPPED {test}: {reason}\n");
    // The test harness swallows `eprintln!`, but not a direct write.
    let _ = io::stderr().write_all(line.as_bytes());
    if let Some(log) = env::var_os("ROCSYS_TEST_SKIP_LOG") {
        let program = env::current_exe().expect("the test's own path");
        let line = format!("{}\t{test}\t{reason}\n", program.display());
        let log = File::options().append(true).open(log);
        log.and_then(|mut log| log.write_all(line.as_bytes())).expect("the log of skipped tests");
    }
}

fn present(path: PathBuf, remedy: &str) -> Option<PathBuf> {
    if !path.exists() {
        skip(&format!("{} is missing; {remedy}", path.display()));
        return None;
    }
    Some(path)
}

/// A file or folder of AMD's rule files and recordings: `../shared/data`, or `$ROCSYS_TEST_DATA`.
pub fn data(relative: impl AsRef<Path>) -> Option<PathBuf> {
    let root = env::var_os("ROCSYS_TEST_DATA").map_or(repo_path("../shared/data"), repo_path);
    let root = present(root, "set ROCSYS_TEST_DATA to the folder of test data")?;
    Some(root.canonicalize().expect("the test data folder").join(relative))
}

/// The folder that `scripts/test` installs into.
pub fn tools_cache() -> PathBuf {
    let setting = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    setting("ROCSYS_TOOLS_CACHE").unwrap_or_else(|| {
        let home_cache = || env::home_dir().expect("a home directory").join(".cache");
        setting("XDG_CACHE_HOME").unwrap_or_else(home_cache).join("rocsys-tools")
    })
}

/// A file or folder that `scripts/test` puts in the tools cache.
pub fn cached(relative: impl AsRef<Path>) -> Option<PathBuf> {
    present(tools_cache().join(relative), "run scripts/test --setup")
}

/// A program on `PATH`, or at an absolute path.
pub fn tool(name: impl AsRef<Path>) -> Option<PathBuf> {
    let name = name.as_ref();
    let search = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&search).map(|dir| dir.join(name)).find(|path| path.is_file());
    if found.is_none() {
        skip(&format!("{} is not installed; run scripts/test --setup", name.display()));
    }
    found
}

/// The interpreter of the virtual environment that holds the PyPI packages of `scripts/test`.
pub fn python() -> Option<PathBuf> {
    cached("venv/bin/python")
}

/// [`python`], provided that it has `module`.
pub fn python_with(module: &str) -> Option<PathBuf> {
    let python = python()?;
    let probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))";
    let status = Command::new(&python).args(["-c", probe, module]).stderr(Stdio::null()).status();
    if !status.is_ok_and(|status| status.success()) {
        skip(&format!("the Python module {module} is missing; run scripts/test --setup"));
        return None;
    }
    Some(python)
}

/// The include folder of NVIDIA's NVTX headers, for `#include <nvtx3/nvToolsExt.h>`.
pub fn nvtx_include() -> Option<PathBuf> {
    cached("site-packages/nvidia/nvtx/include")
}

/// AMD's own `libroctx64.so.4`.
pub fn legacy_roctx() -> Option<PathBuf> {
    cached("libroctx64-4/usr/lib/x86_64-linux-gnu/libroctx64.so.4")
}
