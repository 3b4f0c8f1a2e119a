//! Programs that reach HIP other than by linking to it, or find no GPU.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rocsys_test_support::{
    Build, Scratch, also_on_hip_7, legacy_roctx, need, python, python_with, query, repo_path,
    rocm_path,
};

use crate::rig::{Rig, TIMES, WORK, assert_nothing_amiss, times};

fn code_object() -> Option<PathBuf> {
    Build::hip("tests/hip/programs/module.hip").flags(["--cuda-device-only", "-c"]).compile()
}

fn hip_library() -> Option<PathBuf> {
    Some(rocm_path()?.join("lib/libamdhip64.so").canonicalize().unwrap())
}

#[test]
fn two_copies_of_hip_loaded_late_and_called_through_get_proc_address_are_both_traced() {
    let rig = need!(Rig::new());
    let late = need!(Build::c("tests/hip/programs/late.c").loads_hip().compile());
    let library = need!(hip_library());
    let copy = rig.scratch.path(library.file_name().unwrap());
    fs::copy(&library, &copy).unwrap();
    let command = rig.scratch.traced(late).args([need!(code_object()), library, copy]);
    assert_nothing_amiss(&command.on(&rig.gpu).succeeds());
    let [_, times, kernels] = need!(query(
        rig.scratch.trace(),
        [
            WORK,
            TIMES,
            "select dur, name, call, extract_arg(args, 'debug.grid_size') from work order by ts",
        ],
    ));
    rig.assert_kernels_as_logged(&times, 2);
    let logged = rig.gpu.kernels();
    assert_ne!(logged[0].queue, logged[1].queue, "each copy has its own queue");
    let expected = [1001, 1002].map(|ns| format!("{ns}|loaded|hipModuleLaunchKernel|(128,1,1)"));
    assert_eq!(kernels.lines(), expected);
}
also_on_hip_7!(two_copies_of_hip_loaded_late_and_called_through_get_proc_address_are_both_traced);

#[test]
fn amds_python_bindings_are_traced() {
    let rig = need!(Rig::new());
    // The bindings want both libraries under one ROCM_PATH.
    fs::create_dir(rig.scratch.path("lib")).unwrap();
    symlink(need!(hip_library()), rig.scratch.path("lib/libamdhip64.so")).unwrap();
    symlink(need!(legacy_roctx()), rig.scratch.path("lib/libroctx64.so")).unwrap();
    let outcome = rig
        .scratch
        .traced(need!(python_with("rocm.bindings.hip")))
        .args([repo_path("tests/hip/programs/bindings.py"), need!(code_object())])
        .on(&rig.gpu)
        .env("ROCM_PATH", rig.scratch.dir())
        .env("LD_LIBRARY_PATH", need!(rocm_path()).join("lib"))
        .succeeds();
    assert_nothing_amiss(&outcome);
    let [_, calls, work, kernel] = need!(query(
        rig.scratch.trace(),
        [
            WORK,
            "select name, depth from slice where category in ('rocm_marker_api', 'rocm_hip_api')
             order by ts",
            "select name, call, coalesce(extract_arg(args, 'debug.grid_size'),
                                         extract_arg(args, 'debug.bytes'))
             from work order by ts",
            "select ts, dur from work where name = 'loaded'",
        ],
    ));
    assert_eq!(
        calls.lines(),
        [
            "start|1",
            "step|1",
            "hipModuleLoadData|2",
            "hipModuleGetFunction|2",
            "hipMalloc|2",
            "hipMemcpy|2",
            "hipModuleLaunchKernel|2",
            "hipDeviceSynchronize|2",
        ]
    );
    assert_eq!(
        work.lines(),
        ["MEMORY_COPY_HOST_TO_DEVICE|hipMemcpy|1048576", "loaded|hipModuleLaunchKernel|(256,1,1)"]
    );
    assert_eq!(kernel.lines(), times(&rig.gpu.kernels()));
}

/// Without the double, this is the real ROCr finding no driver.
#[test]
fn calls_that_fail_for_want_of_a_device_are_traced() {
    let rig = need!(Rig::new());
    let command = need!(rig.scenario(&["no-device"])).env_remove("LD_PRELOAD");
    let outcome = command.env("HIP_VISIBLE_DEVICES", "-1").succeeds();
    assert_eq!(outcome.stdout, "hipErrorNoDevice\nhipErrorNoDevice\n");
    let [calls] = need!(query(
        rig.scratch.trace(),
        ["select name from slice where category = 'rocm_hip_api' order by ts"],
    ));
    assert_eq!(calls.lines(), ["hipGetDeviceCount", "hipMalloc"]);
}

#[test]
fn a_hip_that_is_loaded_with_deep_binding_is_traced() {
    let rig = need!(Rig::new());
    let late = need!(Build::c("tests/hip/programs/late.c").loads_hip().compile());
    let library = need!(hip_library());
    // ROCr comes first, and plainly, so that it still finds the stand-in for the driver.
    let rocr = library.with_file_name("libhsa-runtime64.so.1");
    let command = rig.preloading(&rocr, &late).args([need!(code_object()), library]);
    assert_nothing_amiss(&command.env("DEEPBIND", "1").succeeds());
    let [_, kernels] = need!(query(rig.scratch.trace(), [WORK, "select dur, call from work"]));
    assert_eq!(kernels.lines(), ["1001|hipModuleLaunchKernel"]);
}
also_on_hip_7!(a_hip_that_is_loaded_with_deep_binding_is_traced);

#[test]
fn a_plugin_that_is_loaded_with_deep_binding_has_its_ranges_and_marks() {
    let roctx = need!(legacy_roctx());
    let plugin = Build::c("tests/hip/programs/plugin.c").shared("plugin.so").link(&roctx);
    let (plugin, host) = (need!(plugin.compile()), Build::c("tests/hip/programs/plugin_host.c"));
    let host = need!(host.compile());
    for binding in ["lazy", "now"] {
        let scratch = Scratch::new();
        scratch.traced(&host).args([&plugin, &roctx]).arg(binding).succeeds();
        let markers =
            "select name, depth from slice where category = 'rocm_marker_api' order by ts";
        let [markers] = need!(query(scratch.trace(), [markers]));
        assert_eq!(markers.lines(), ["constructor|1", "linked|1", "looked up|2"], "{binding}");
    }
}

#[test]
fn rocm_in_a_folder_of_pythons_is_traced_under_any_file_names() {
    let rig = need!(Rig::new());
    let (folder, hip) = (rig.scratch.path("site packages"), need!(hip_library()));
    fs::create_dir(&folder).unwrap();
    fs::copy(&hip, folder.join("libamdhip64-1a2b3c.so")).unwrap();
    fs::copy(need!(legacy_roctx()), folder.join("libroctx64-1a2b3c.so")).unwrap();
    symlink(hip.with_file_name("libhsa-runtime64.so.1"), folder.join("libhsa-runtime64.so.1"))
        .unwrap();
    let arguments = [repo_path("tests/hip/programs/wheel.py"), need!(code_object()), folder];
    let command = rig.scratch.traced(need!(python())).args(arguments).on(&rig.gpu);
    assert_nothing_amiss(&command.env("LD_LIBRARY_PATH", hip.parent().unwrap()).succeeds());
    let kernels = "select work.name, call, range.name from work
                   join slice call on call.id = call_id join slice range on range.id = call.parent_id";
    let [_, kernels] = need!(query(rig.scratch.trace(), [WORK, kernels]));
    assert_eq!(kernels.lines(), ["loaded|hipModuleLaunchKernel|step"]);
}

#[test]
fn a_gpu_that_is_open_with_nothing_recorded_is_a_loss() {
    let rig = need!(Rig::new());
    let program = need!(Build::c("tests/hip/programs/own_driver.c").compile());
    let command = || rig.scratch.traced(&program).on(&rig.gpu).env("ROCSYS_STRICT", "ON");
    command()
        .run()
        .exited_with(3)
        .stderr_has("own_driver had an AMD GPU open")
        .stderr_has("driver directly");
    command().env("ROCSYS_USE_ROCM", "OFF").succeeds();
}

#[test]
fn a_gpu_that_is_opened_after_an_exec_is_not_blamed_on_the_earlier_program() {
    let rig = need!(Rig::new());
    let program = need!(Build::c("tests/hip/programs/own_driver.c").compile());
    let shell = rig.scratch.traced("sh").args(["-c", "exec \"$0\""]).arg(program);
    let outcome = shell.on(&rig.gpu).succeeds().stderr_has("own_driver had an AMD GPU open");
    assert!(!outcome.stderr.contains("sh had"), "{outcome}");
}

#[test]
fn a_process_that_starts_rocr_and_never_uses_its_hip_has_lost_nothing() {
    let rig = need!(Rig::new());
    let hip = need!(hip_library());
    let rocr = hip.with_file_name("libhsa-runtime64.so.1");
    let starter = Build::c("tests/hip/programs/starts_rocr.c").shared("libstarts-rocr.so");
    let starter = need!(starter.link(&rocr).compile());
    let script = "import ctypes, sys, time
hip, library, function = sys.argv[1:]
ctypes.CDLL(hip)
assert ctypes.CDLL(library)[function]() == 0
time.sleep(0.5)";
    let python = need!(python());
    let opens_hip = rig.scratch.traced(&python).on(&rig.gpu);
    let has_hip = rig.preloading(&hip, &python);
    for (run, library, function) in [(opens_hip, starter, "start"), (has_hip, rocr, "hsa_init")] {
        let run = run.args(["-c", script]).args([&hip, &library]).arg(function);
        assert_nothing_amiss(&run.env("LD_LIBRARY_PATH", hip.parent().unwrap()).succeeds());
    }
}
