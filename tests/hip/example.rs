//! `examples/roctx.hip`, our version of the program in rocprofiler-systems' `test_roctx.py`.

use std::path::PathBuf;

use rocsys_test_support::roctx_example::{MARKER_TABLE, legacy_table};
use rocsys_test_support::{Build, also_on_hip_7, need, query, repo_path, tool};

use crate::rig::{Rig, TIMES, WORK, assert_nothing_amiss};

fn example() -> Option<PathBuf> {
    Build::hip("examples/roctx.hip").roctx().compile()
}

#[test]
fn gives_the_legacy_table_and_both_kernels_with_their_flows() {
    let rig = need!(Rig::new());
    assert_nothing_amiss(&rig.scratch.traced(need!(example())).on(&rig.gpu).succeeds());
    let [_, markers, roots, times, kernels, calls] = need!(query(
        rig.scratch.trace(),
        [
            WORK,
            MARKER_TABLE,
            "select name, depth from slice where category = 'host'",
            TIMES,
            "select work.name, category, call, thread.name,
                    extract_arg(args, 'debug.grid_size'), extract_arg(args, 'debug.workgroup_size'),
                    extract_arg(args, 'debug.begin_ns') = ts,
                    extract_arg(args, 'debug.end_ns') = ts + dur,
                    extract_arg(args, 'debug.corr_id') =
                        (select extract_arg(arg_set_id, 'debug.corr_id') from slice where id = call_id)
             from work join thread_track on thread_track.id = call_track join thread using (utid)
             order by ts",
            "select name from slice where category = 'rocm_hip_api' and name not glob '__*'
             order by ts",
        ],
    ));
    assert_eq!(markers.lines(), legacy_table());
    assert_eq!(roots.lines(), ["roctx|0"]);
    rig.assert_kernels_as_logged(&times, 2);
    let kernel = |thread| {
        format!(
            "hipKernelLaunch(int*)|rocm_kernel_dispatch|hipLaunchKernel|{thread}|\
             (256,1,1)|(256,1,1)|1|1|1"
        )
    };
    assert_eq!(kernels.lines(), [kernel("main"), kernel("worker")]);
    let workload = ["hipMalloc", "hipLaunchKernel", "hipDeviceSynchronize", "hipFree"];
    let expected =
        [&["hipGetDevice", "hipStreamCreate"][..], &workload, &workload, &["hipStreamDestroy"]];
    assert_eq!(calls.lines(), expected.concat());
}
also_on_hip_7!(gives_the_legacy_table_and_both_kernels_with_their_flows);

#[test]
fn gives_the_same_in_chrome_json() {
    let rig = need!(Rig::new());
    let launcher = rig.scratch.launcher("rocsys-run").args(["--output-format", "chrome", "--"]);
    launcher.arg(need!(example())).on(&rig.gpu).succeeds();
    let [_, markers, times, calls] = need!(query(
        rig.scratch.path("out/chrome-trace.json"),
        [WORK, MARKER_TABLE, TIMES, "select call from work"],
    ));
    assert_eq!(markers.lines(), legacy_table());
    rig.assert_kernels_as_logged(&times, 2);
    assert_eq!(calls.lines(), ["hipLaunchKernel"; 2]);
}

#[test]
fn opens_in_the_perfetto_ui() {
    let (chromium, node) = (need!(tool("chromium")), need!(tool("node")));
    let rig = need!(Rig::new());
    rig.scratch.traced(need!(example())).on(&rig.gpu).succeeds();
    // The script fails on an error dialog, and if the UI shows no track of that name.
    let shot = rig.scratch.command(node).arg(repo_path("scripts/ui-shot"));
    shot.args(["--size", "1000x600", "--area", "GPU Kernel Dispatch"])
        .args([rig.scratch.trace(), rig.scratch.path("ui.png")])
        .env("CHROMIUM", chromium)
        .env("ROCSYS_TOOLS_CACHE", rocsys_test_support::tools_cache())
        .succeeds();
    assert!(std::fs::read(rig.scratch.path("ui.png")).unwrap().starts_with(b"\x89PNG"));
}
