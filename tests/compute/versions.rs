//! Workloads of earlier and later releases.
//!
//! `workload-v1` is what `profile -b 2.1.15 4.1.8 21` wrote on the stand-ins for `rocprofv3` and the
//! GPU, with the host's description emptied. Never write it again: add a folder for a new version.

use rocsys_test_support::{Scratch, repo_path};

use crate::workload::{RATES, SPEED_OF_LIGHT, TOP_KERNELS, analyze, cell, copy, tables};

const VERSION_1: &str = "tests/compute/workload-v1";

#[test]
fn a_version_1_workload_gives_what_was_profiled() {
    let scratch = Scratch::new();
    let ours = tables(analyze(&scratch, &repo_path(VERSION_1), ""));
    assert_eq!(cell(&ours[TOP_KERNELS], "copy(float*, float*)", "Sum(ns)"), "10000.00");
    assert_eq!(cell(&ours[TOP_KERNELS], "fill(float*)", "Sum(ns)"), "5000.00");
    let occupancy = ["Wavefront Occupancy", "666.67", "Wavefronts", "3328.00", "20.03"];
    assert_eq!(ours[SPEED_OF_LIGHT][1..], [occupancy]);
    assert_eq!(ours[RATES][1..], [["HBM Bandwidth", "640.00", "GB/s", "1396.17"]]);
    let samples = &ours["21.1_PC_Sampling.csv"];
    assert_eq!(cell(samples, "s_waitcnt vmcnt(0)", "Samples"), "3");
    assert_eq!(cell(samples, "s_endpgm", "Kernel_Name"), "fill(float*)");
}

#[test]
fn a_workload_of_a_newer_release_is_refused() {
    let scratch = Scratch::new();
    let newer = copy(&repo_path(VERSION_1), &scratch, "newer");
    scratch.write("newer/profiling_config.yaml", "rocsys_workload_version: 2\n");
    let refusal = "has format version 2, and this rocsys reads up to 1; it needs a newer rocsys";
    let outcome = analyze(&scratch, &newer, "-b 0").fails().stderr_has(refusal);
    assert_eq!(outcome.stdout, "");
    analyze(&scratch, &repo_path(VERSION_1), "-p newer").fails().stderr_has(refusal);
    std::fs::remove_file(newer.join("pmc_perf.csv")).unwrap();
    analyze(&scratch, &newer, "").fails().stderr_has(refusal);
}
