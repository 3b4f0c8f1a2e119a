//! Builds the library that `profile` has the CUDA driver load. `cargo install` installs no
//! libraries, so the crate carries this one as bytes.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCES: &str = "src/profile/injection";

fn main() {
    println!("cargo::rerun-if-changed={SOURCES}");
    let variable = |name: &str| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .arg(format!("{SOURCES}/mod.rs"))
        .args(["--edition=2024", "--crate-type=cdylib", "--crate-name=rocsys_counters"])
        .args(["-Cpanic=abort", "-Cstrip=symbols", "-Copt-level=1", "--target"])
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("librocsys-counters.so"));
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={}", linker.display()));
    }
    assert!(rustc.status().expect("rustc starts").success(), "cannot build {SOURCES}");
}
