//! Compiles a shared library from a build script. `cargo install` installs no libraries, so the
//! commands carry theirs as bytes.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// Compiles the crate whose root is `source` to `$OUT_DIR/<file>`, with cargo's compiler, target
/// and linker. The crate can have no dependencies, and aborts on a panic.
pub fn shared_library(crate_name: &str, source: &str, file: &str, rustc_options: &[&str]) {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args([source, "--crate-name", crate_name])
        .args(["--crate-type=cdylib", "--edition=2024", "-Cpanic=abort"])
        .args(rustc_options)
        .arg("--target")
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join(file));
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={}", linker.display()));
    }
    assert!(rustc.status().expect("rustc starts").success(), "{file} does not build");
}
