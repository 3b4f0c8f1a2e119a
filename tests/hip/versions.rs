//! Other versions of HIP, played by `programs/fake_hip.c`.

use std::path::PathBuf;

use rocsys_test_support::{Build, Scratch, need, query};

use crate::rig::{TIMES, WORK, assert_nothing_amiss};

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
    outcome.stderr_has("9.0").stderr_has("HIP calls");
}
