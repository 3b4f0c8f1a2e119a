//! Builds this crate a second time as the preloaded library, which the commands carry inside
//! them because `cargo install` installs no shared libraries.

use std::{env, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(preload)");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(["src/lib.rs", "--crate-name=rocsys", "--crate-type=cdylib", "--edition=2024"])
        .args(["--cfg=preload", "-Copt-level=3", "-Cpanic=abort", "-Clto=fat"])
        .args(["-Ccodegen-units=1", "-Cforce-unwind-tables", "-Cstrip=debuginfo"])
        // With every symbol required, a reachable panic fails the link: see `preload/mod.rs`.
        .args(["-Clink-arg=-Wl,-z,defs", "-Clink-arg=-Wl,-z,nodelete"])
        // The runtime imports no function from these, and finds what it needs in them itself.
        .arg("-Clink-arg=-Wl,--no-as-needed,-l:libc.so.6,-l:libdl.so.2,-l:libpthread.so.0")
        // The collector also runs it as a program: see `preload/hip/layout_probe.rs`.
        .arg("-Clink-arg=-Wl,-e,rocsys_measure_hip")
        .args(["-Clink-arg=-Wl,-Bsymbolic", "--target"])
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("librocsys.so"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("rustc runs");
    assert!(status.success(), "the preloaded library does not build");
}
