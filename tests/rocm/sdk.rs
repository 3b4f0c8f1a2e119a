//! The rocprofiler-sdk back end, against a stand-in for the SDK over the real HIP and ROCr.

use std::path::PathBuf;

use rocsys_test_support::{Build, Cmd, WorkKind, also_on_hip_7, need};

use crate::rig::{
    KERNELS, Rig, assert_nothing_amiss, direct_user, launches, openmp, program, times,
    with_hsa_headers,
};

const ON_REQUEST: &[&str] = &["--rocm-backend", "sdk"];
/// Only the SDK knows a kernel's registers, so this counts the kernels that came from it.
const FROM_SDK: &str =
    "select count(*) from work where extract_arg(args, 'debug.arch_vgpr_count') = 8";

fn sdk() -> Option<PathBuf> {
    let build = with_hsa_headers(Build::c(program("fake_sdk.cpp")))?;
    build.shared("librocprofiler-sdk.so").flags(["-fno-exceptions", "-w"]).compile()
}

fn other_tool(flags: &[&str]) -> Option<PathBuf> {
    Build::c(program("other_tool.c")).shared("libother-tool.so").link(sdk()?).flags(flags).compile()
}

fn tool_of_the_program() -> Option<PathBuf> {
    other_tool(&["-DSTARTED_BY_PROGRAM"])
}

/// `rocsys-run` on a ROCm that hands its tables to rocprofiler-register.
fn registered(rig: &Rig, flags: &[&str], preloaded: &[PathBuf]) -> Option<Cmd> {
    let register = Build::c(program("fake_register.c")).shared("librocprofiler-register.so");
    let bridge = Build::c(program("bridge.c")).shared("libbridge.so").link(register.compile()?);
    let bridge = bridge.compile()?;
    let command = rig.run(flags, &[std::slice::from_ref(&bridge), preloaded].concat())?;
    Some(command.env("HSA_TOOLS_LIB", bridge))
}

/// The same where the SDK is installed, on the steps of `launches.hip`.
fn with_sdk(rig: &Rig, flags: &[&str], preloaded: &[PathBuf], steps: &[&str]) -> Option<Cmd> {
    let command = registered(rig, flags, &[preloaded, &[sdk()?]].concat())?;
    Some(command.arg(launches()?).args(steps))
}

#[test]
fn on_request_the_sdk_gives_calls_kernels_and_copies() {
    let rig = need!(Rig::new());
    let steps = ["kernels", "graph", "copies", "sync"];
    assert_nothing_amiss(&need!(with_sdk(&rig, ON_REQUEST, &[], &steps)).succeeds());
    let [kernels, shapes, transfers, transfer_times, launch, allocation] = need!(rig.ask([
        KERNELS,
        "select name, call, track, count(*), max(extract_arg(args, 'debug.grid_size')),
                extract_arg(args, 'debug.workgroup_size'), extract_arg(args, 'debug.sgpr_count')
         from work where name not glob 'MEMORY_*' group by 1",
        "select name, call, extract_arg(args, 'debug.bytes') from work where name glob 'MEMORY_*' order by ts",
        "select ts, dur from work where name glob 'MEMORY_*' order by ts",
        "select extract_arg(arg_set_id, 'debug.numBlocks'), extract_arg(arg_set_id, 'debug.dimBlocks'),
                extract_arg(arg_set_id, 'debug.sharedMemBytes'), extract_arg(arg_set_id, 'debug.stream_id')
         from slice where name = 'hipLaunchKernel' order by ts limit 1",
        "select extract_arg(arg_set_id, 'debug.size'), extract_arg(arg_set_id, 'debug.device')
         from slice where name = 'hipMalloc'",
    ]));
    rig.assert_kernels_as_logged(&kernels, 8);
    assert_eq!(
        shapes.lines(),
        [
            "in_graph|hipGraphLaunch|HIP Activity Stream 1|3|(224,1,1)|(32,1,1)|16",
            "plain|hipLaunchKernel|HIP Activity Stream 1|5|(64,2,1)|(64,1,1)|16"
        ]
    );
    assert_eq!(
        transfers.lines(),
        [
            "MEMORY_COPY_HOST_TO_DEVICE|hipMemcpy|4194304",
            "MEMORY_COPY_DEVICE_TO_DEVICE|hipMemcpy|1048576",
            "MEMORY_COPY_DEVICE_TO_HOST|hipMemcpy|2097152",
            "MEMORY_FILL|hipMemsetAsync|4096"
        ]
    );
    let log = rig.gpu.log();
    let logged = log.iter().filter(|it| it.kind == WorkKind::Copy || it.name.starts_with("__amd_"));
    assert_eq!(transfer_times.lines(), times(logged));
    assert_eq!(launch.lines(), ["(1,2,1)|(64,1,1)|128|1"]);
    assert_eq!(allocation.lines(), ["8388608|0"]);
}
also_on_hip_7!(on_request_the_sdk_gives_calls_kernels_and_copies);

#[test]
fn by_default_the_sdk_is_not_started() {
    let rig = need!(Rig::new());
    assert_nothing_amiss(&need!(with_sdk(&rig, &[], &[], &["kernels", "sync"])).succeeds());
    let [kernels, from_sdk] = need!(rig.ask([KERNELS, FROM_SDK]));
    rig.assert_kernels_as_logged(&kernels, 5);
    assert_eq!(from_sdk.int(), 0);
}

#[test]
fn times_are_right_beside_a_tool_that_the_environment_names() {
    let rig = need!(Rig::new());
    let run = need!(with_sdk(&rig, &[], &[], &["kernels", "graph", "sync"]));
    let outcome = run.env("ROCP_TOOL_LIBRARIES", need!(other_tool(&[]))).succeeds();
    assert_nothing_amiss(&outcome.stdout_has("the other tool saw 8 kernels"));
    let [kernels, calls] = need!(rig.ask([KERNELS, "select call, count(*) from work group by 1"]));
    rig.assert_kernels_as_logged(&kernels, 8);
    assert_eq!(calls.lines(), ["hipGraphLaunch|3", "hipLaunchKernel|5"]);
}
also_on_hip_7!(times_are_right_beside_a_tool_that_the_environment_names);

#[test]
fn a_tool_that_the_program_starts_is_not_locked_out_and_times_are_right() {
    for (flags, hands_hip_over_early) in [(&[][..], false), (ON_REQUEST, false), (ON_REQUEST, true)]
    {
        let rig = need!(Rig::new());
        let tool = need!(tool_of_the_program());
        let run = need!(with_sdk(&rig, flags, &[tool], &["tool", "kernels", "sync"]));
        let outcome =
            run.envs(hands_hip_over_early.then_some(("BRIDGE_HIP_EARLY", "1"))).succeeds();
        assert_nothing_amiss(&outcome.stdout_has("gave 0").stdout_has("saw 5 kernels"));
        let [kernels, calls] = need!(rig.ask([KERNELS, "select distinct call from work"]));
        rig.assert_kernels_as_logged(&kernels, 5);
        assert_eq!(calls.lines(), ["hipLaunchKernel"]);
    }
}

#[test]
fn a_tool_that_starts_after_hip_gets_the_answer_it_would_get_without_us() {
    let rig = need!(Rig::new());
    let steps = ["kernels", "tool", "kernels", "sync"];
    let run = need!(with_sdk(&rig, ON_REQUEST, &[need!(tool_of_the_program())], &steps));
    run.succeeds().stdout_has("gave 0").stderr_has("would lock out a tool");
    let [kernels] = need!(rig.ask([KERNELS]));
    rig.assert_kernels_as_logged(&kernels, 10);
}

#[test]
fn work_that_another_tool_mistimes_is_left_out_and_counted_if_we_cannot_join() {
    for (flags, version) in [(&["--rocm-backend", "hip"][..], "10000"), (&[], "600")] {
        let rig = need!(Rig::new());
        let run = need!(with_sdk(&rig, flags, &[], &["kernels", "graph", "sync"]));
        let run = run.env("ROCP_TOOL_LIBRARIES", need!(other_tool(&[])));
        let outcome = run.env("FAKE_SDK_VERSION", version).succeeds().stdout_has("saw 8 kernels");
        outcome.stderr_has("8 GPU records still missing").stderr_has("could not join the SDK");
        let [kernels] = need!(rig.ask([KERNELS]));
        assert_eq!(kernels.lines(), [""; 0]);
    }
}

#[test]
fn an_idle_tool_costs_the_tracer_callback_nothing() {
    let rig = need!(Rig::new());
    let run = need!(with_sdk(&rig, &["--rocm-backend", "hip"], &[], &["kernels", "sync"]));
    let run = run.env("ROCP_TOOL_LIBRARIES", need!(other_tool(&[]))).env("OTHER_TOOL_IDLE", "1");
    assert_nothing_amiss(&run.succeeds());
    let [kernels] = need!(rig.ask([KERNELS]));
    rig.assert_kernels_as_logged(&kernels, 5);
}

#[test]
fn the_sdk_takes_over_from_a_hip_that_has_no_tracer_callback() {
    for (flags, version) in [(&[][..], "10401"), (ON_REQUEST, "10000")] {
        let rig = need!(Rig::new());
        let hip = need!(rig.hip_without_callback());
        let run = need!(with_sdk(&rig, flags, &[hip], &["kernels", "sync"]));
        assert_nothing_amiss(&run.env("FAKE_SDK_VERSION", version).succeeds());
        let [kernels, calls] = need!(rig.ask([KERNELS, "select distinct call from work"]));
        rig.assert_kernels_as_logged(&kernels, 5);
        assert_eq!(calls.lines(), ["hipLaunchKernel"]);
    }
}

#[test]
fn by_default_a_tool_that_is_loaded_late_is_not_locked_out_even_with_no_tracer_callback() {
    let rig = need!(Rig::new());
    let hip = need!(rig.hip_without_callback());
    let run = need!(with_sdk(&rig, &[], &[hip], &["kernels", "sync", "load-tool", "tool"]));
    let outcome = run.env("TOOL_LIBRARY", need!(tool_of_the_program())).succeeds();
    outcome.stdout_has("gave 0").stderr_has("pass --rocm-backend sdk");
}

#[test]
fn asking_for_an_sdk_that_is_not_installed_falls_back_on_the_tracer_callback() {
    let rig = need!(Rig::new());
    let run = need!(registered(&rig, ON_REQUEST, &[])).arg(need!(launches()));
    run.args(["kernels", "sync"]).succeeds().stderr_has("there is no rocprofiler-sdk 1.0 or later");
    let [kernels] = need!(rig.ask([KERNELS]));
    rig.assert_kernels_as_logged(&kernels, 5);
}

#[test]
fn regions_and_pauses_keep_the_work_launched_while_recording_however_late_it_ends() {
    let selecting = [ON_REQUEST, &["--selected-regions", "step"]].concat();
    for (flags, step, count) in [(&selecting[..], "region", 5), (ON_REQUEST, "pause", 1)] {
        let rig = need!(Rig::new());
        assert_nothing_amiss(&need!(with_sdk(&rig, flags, &[], &[step, "sync"])).succeeds());
        let [kernels] = need!(rig.ask([KERNELS]));
        let logged = times(rig.gpu.kernels().iter().filter(|kernel| kernel.name == "plain"));
        assert_eq!(logged.len(), count);
        assert_eq!(kernels.lines(), logged);
    }
}

#[test]
fn openmp_offload_goes_through_the_sdk_with_its_allocations() {
    let rig = need!(Rig::new());
    let run = need!(registered(&rig, ON_REQUEST, &[need!(sdk())]));
    assert_nothing_amiss(&run.arg(need!(need!(openmp()).compile())).succeeds());
    let [kernels, from_sdk, allocations] = need!(rig.ask([
        KERNELS,
        FROM_SDK,
        "select count(*) from slice where name = 'HSA Allocate'
         and extract_arg(arg_set_id, 'debug.size') = 1048576",
    ]));
    rig.assert_kernels_as_logged(&kernels, 10);
    assert_eq!((from_sdk.int(), allocations.int()), (10, 10));
}

#[test]
fn a_failed_launch_is_no_loss_and_nothing_is_held_back_at_an_abrupt_exit() {
    let rig = need!(Rig::new());
    let run = need!(with_sdk(&rig, ON_REQUEST, &[], &["too-large", "kernels", "sync", "_exit"]));
    let outcome = run.succeeds().stderr_has("1 of the kernel launches of launches failed");
    assert!(!outcome.stderr.contains("missing"), "{outcome}");
    let [kernels, failed] = need!(rig.ask([
        KERNELS,
        "select extract_arg(arg_set_id, 'debug.result') != 0 from slice
         where name = 'hipLaunchKernel' order by ts"
    ]));
    rig.assert_kernels_as_logged(&kernels, 5);
    assert_eq!(failed.lines(), ["1", "0", "0", "0", "0", "0"]);
}

#[test]
fn a_kernel_that_never_ends_does_not_hold_the_sdk_at_exit() {
    let rig = need!(Rig::new());
    let run = need!(registered(&rig, ON_REQUEST, &[need!(sdk())])).args(need!(direct_user()));
    let run = run.args(["polled", "endless"]);
    run.succeeds().stderr_has("1 GPU record still missing");
}

#[test]
fn the_check_says_whether_the_installed_sdk_will_do() {
    for (version, finding) in [("1.0.0", "ROCm SDK     ok"), ("0.6.0", "is older than 1.0")] {
        let scratch = rocsys_test_support::Scratch::new();
        scratch.write(format!("rocm/lib/librocprofiler-sdk.so.{version}"), "");
        let check = scratch.rocsys("rocsys-avail").arg("--check");
        check.env("ROCM_PATH", scratch.path("rocm")).succeeds().stdout_has(finding);
    }
}
