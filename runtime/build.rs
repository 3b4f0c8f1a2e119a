//! Builds this crate twice more, as the preloaded library and as our tool for rocprofiler-sdk. The
//! commands carry both inside them, because `cargo install` installs no shared libraries.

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
    let linker_options = format!("-Clink-arg=-Wl,{}", linker_options.join(","));
    let options = [
        &format!("--cfg={part}"),
        "-Copt-level=3",
        "-Clto=fat",
        "-Ccodegen-units=1",
        // Otherwise the cost of a paused event depends on where the linker puts its function.
        "-Cllvm-args=-align-all-functions=6",
        "-Cforce-unwind-tables",
        "-Cstrip=debuginfo",
        // With every symbol required, a reachable panic fails the link: see `preload/mod.rs`.
        "-Clink-arg=-Wl,-z,defs",
        "-Clink-arg=-Wl,-z,nodelete",
        &linker_options,
        "-Clink-arg=-Wl,-Bsymbolic",
    ];
    rocsys_build_support::shared_library("rocsys", "src/lib.rs", file, &options);
}
