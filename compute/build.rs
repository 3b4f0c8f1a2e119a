//! Builds the library that `profile` has the CUDA driver load.

fn main() {
    println!("cargo::rerun-if-changed=src/profile/injection");
    println!("cargo::rerun-if-changed=../runtime/src/cupti_abi.rs");
    rocsys_build_support::shared_library(
        "rocsys_counters",
        "src/profile/injection/mod.rs",
        "librocsys-counters.so",
        &["-Cstrip=symbols", "-Copt-level=1"],
    );
}
