//! Other versions of HIP, played by `programs/fake_hip.c`.

use std::fs;
use std::path::PathBuf;

use rocsys_test_support::{Build, Scratch, need, query, rocm_path};

use crate::rig::{Rig, TIMES, WORK, assert_nothing_amiss};

/// A program linked to a HIP of this version, whose hooks lie `layout_shift` bytes further on.
fn client(version: &str, layout_shift: u32) -> Option<PathBuf> {
    let library = Build::c("tests/hip/programs/fake_hip.c")
        .shared(&format!("libamdhip64.so.{version}"))
        .flags([format!("-DLAYOUT_SHIFT={layout_shift}")])
        .compile()?;
    Build::c("tests/hip/programs/fake_client.c").link(library).compile()
}

#[test]
fn the_promises_of_hip_7_are_not_dereferenced_and_broken_ones_are_counted() {
    let program = need!(client("7.2.53211", 0));
    assert_nothing_amiss(&Scratch::new().traced(&program).args(["3", "0"]).succeeds());

    let scratch = Scratch::new();
    let outcome = scratch.traced(&program).args(["3", "2"]).succeeds();
    let [_, times, kernels] =
        need!(query(scratch.trace(), [WORK, TIMES, "select name, call from work"]));
    assert_eq!(times.lines(), outcome.stdout.lines().collect::<Vec<_>>());
    assert_eq!(kernels.lines(), ["promised()|hipLaunchKernel"; 3]);
    outcome.stderr_has("2 GPU records still missing");
}

#[test]
fn a_record_that_ends_before_it_begins_is_pointed_out() {
    let scratch = Scratch::new();
    let outcome = scratch.traced(need!(client("7.2.53211", 0))).args(["2", "0", "-50"]).succeeds();
    outcome.stderr_has("2 kernels").stderr_has("gave 2 of the GPU records");
}

/// The library aborts if the tracer writes anywhere in the call's block.
#[test]
fn an_unknown_layout_is_left_alone_and_device_records_are_kept() {
    let scratch = Scratch::new();
    let outcome = scratch.traced(need!(client("9.0.1", 64))).args(["3", "0"]).succeeds();
    let [_, times, kernels, calls] = need!(query(
        scratch.trace(),
        [
            WORK,
            TIMES,
            "select name, call from work",
            "select count(*) from slice where category = 'rocm_hip_api'",
        ],
    ));
    assert_eq!(times.lines(), outcome.stdout.lines().collect::<Vec<_>>());
    assert_eq!(kernels.lines(), ["promised()|"; 3]);
    assert_eq!(calls.int(), 0);
    outcome.stderr_has("unknown layout");
}

/// The real runtime, under the name of a version that is not known.
#[test]
fn records_held_back_at_exit_are_collected_from_an_unknown_version_too() {
    let rig = need!(Rig::new());
    let libraries = need!(rocm_path()).join("lib");
    let renamed = rig.scratch.path("libamdhip64.so.9.0.1");
    fs::copy(libraries.join("libamdhip64.so"), &renamed).unwrap();
    std::os::unix::fs::symlink(renamed, rig.scratch.path("libamdhip64.so.6")).unwrap();
    let search = std::env::join_paths([rig.scratch.dir(), &libraries]).unwrap();
    let command = need!(rig.scenario(&["unsynchronised"])).env("LD_LIBRARY_PATH", search);
    command.succeeds().stderr_has("unknown layout");
    let [_, times] = need!(query(rig.scratch.trace(), [WORK, TIMES]));
    rig.assert_kernels_as_logged(&times, 400);
}
