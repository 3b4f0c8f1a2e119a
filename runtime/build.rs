//! Builds this crate twice more, as the preloaded library and as our tool for rocprofiler-sdk. The
//! commands carry both inside them, because `cargo install` installs no shared libraries.

use std::{env, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(preload, sdk_tool)");
    // The runtime imports no function from these, and finds what it needs in them itself.
    let libraries = "--no-as-needed,-l:libc.so.6,-l:libdl.so.2,-l:libpthread.so.0";
    // The collector also runs it as a program: see `sources/rocm/hip/measure_layout.rs`.
    build("preload", "librocsys.so", &[libraries, "-e,rocsys_measure_hip"]);
    build("sdk_tool", "librocsys-sdk.so", &["-l:libc.so.6"]);
}

fn build(part: &str, file: &str, linker_options: &[&str]) {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(["src/lib.rs", "--crate-name=rocsys", "--crate-type=cdylib", "--edition=2024"])
        .args(["--cfg", part, "-Copt-level=3", "-Cpanic=abort", "-Clto=fat"])
        .args(["-Ccodegen-units=1", "-Cforce-unwind-tables", "-Cstrip=debuginfo"])
        // With every symbol required, a reachable panic fails the link: see `preload/mod.rs`.
        .args(["-Clink-arg=-Wl,-z,defs", "-Clink-arg=-Wl,-z,nodelete"])
        .args(linker_options.iter().map(|options| format!("-Clink-arg=-Wl,{options}")))
        .args(["-Clink-arg=-Wl,-Bsymbolic", "--target"])
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join(file));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("rustc runs");
    assert!(status.success(), "{file} does not build");
}
