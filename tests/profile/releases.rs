//! The `rocprofv3` of each ROCm release, installed from packages or from wheels.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rocsys_test_support::{Cmd, Scratch, data, need, repo_path};

use crate::{Row, analyze, column, profile, replaying, rows};

const PACKAGES: &str = "venv/lib/python3.12/site-packages";

/// Installs the stand-in below `root`, with its definitions.
fn install(scratch: &Scratch, root: &str, release: &str, recording: &str) -> Option<()> {
    let command = replaying(scratch.command(repo_path("tests/profile/rocprofv3")), recording)?;
    command.env("REPLAY_INSTALL", scratch.path(root)).env("REPLAY_RELEASE", release).succeeds();
    Some(())
}

/// Leaves a command no way to find ROCm but `PATH`, which starts with `folder`.
fn with_path(command: Cmd, scratch: &Scratch, folder: &str) -> Cmd {
    let path = format!("{}:{}", scratch.path(folder).display(), std::env::var("PATH").unwrap());
    command.env("PATH", path).env_remove("ROCM_PATH").env_remove("ROCPROFILER_METRICS_PATH")
}

fn profile_with(scratch: &Scratch, release: &str) -> Option<Cmd> {
    install(scratch, "rocm", release, "vcopy_MI300X")?;
    let command = with_path(profile(scratch, "vcopy_MI300X")?, scratch, "rocm/bin");
    Some(command.env("REPLAY_RELEASE", release).args(["--no-roof", "-p", "w"]))
}

#[test]
fn every_release_gives_the_same_table() {
    let table = |release| {
        let scratch = Scratch::new();
        let run = profile_with(&scratch, release)?.args(["-b", "2", "-d", "2", "--", "true"]);
        let warnings = run.succeeds().stderr;
        assert!(!warnings.contains("without counter definitions"), "{release}: {warnings}");
        analyze(&scratch, "w", "out").succeeds();
        Some((rows(scratch.path("out/2.1_System_Speed-of-Light.csv")), warnings))
    };
    let (current, _) = need!(table("10.0"));
    for release in ["6.4", "7.0"] {
        assert_eq!(need!(table(release)).0, current, "{release}");
    }
    let (oldest, warnings) = need!(table("6.3"));
    assert!(warnings.contains("ROCm before 6.4 cannot read"), "{warnings}");
    let lost: Vec<Row> = oldest.into_iter().filter(|row| !current.contains(row)).collect();
    assert_eq!(column(&lost, "Metric"), ["Wavefront Occupancy", "L1I Fetch Latency"]);
}

#[test]
fn what_a_release_lacks_is_refused_before_any_run() {
    for (release, arguments, message) in [
        ("6.2", &[][..], "profile needs that of ROCm 6.3"),
        ("6.3", &["-b", "21"], "PC sampling needs that of ROCm 6.4"),
        ("6.4", &["-b", "21", "--pc-sampling-method", "stochastic"], "that of ROCm 7.0"),
    ] {
        let scratch = Scratch::new();
        let command = need!(profile_with(&scratch, release)).args(arguments);
        command.args(["--", "touch", "ran"]).fails().stderr_has(message);
        assert!(!scratch.path("ran").exists());
    }
}

#[test]
fn a_release_without_stochastic_sampling_traps() {
    let scratch = Scratch::new();
    need!(profile_with(&scratch, "6.4"))
        .args(["-b", "21", "--", "true"])
        .env("REPLAY_SAMPLES", need!(data("rocprofv3/pc_sampling_host_trap.csv")))
        .succeeds();
    let mut files = fs::read_dir(scratch.path("w/pc_sampling")).unwrap().flatten();
    assert!(files.any(|file| file.file_name().to_string_lossy().ends_with("host_trap.csv")));
}

#[test]
fn definitions_and_panels_are_found_in_wheels() {
    let (scratch, panels) = (Scratch::new(), need!(data("compute/panels")));
    let core = format!("{PACKAGES}/_rocm_sdk_core");
    need!(install(&scratch, &core, "10.0", "vcopy_MI100"));
    let script =
        format!("#!/bin/sh\nexec {}/bin/rocprofv3 \"$@\"\n", scratch.path(&core).display());
    let script = scratch.write("venv/bin/rocprofv3", script);
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    let tool = scratch
        .path(PACKAGES)
        .join("_rocm_profiler/libexec/rocprofiler-compute/rocprof_compute_soc");
    fs::create_dir_all(&tool).unwrap();
    std::os::unix::fs::symlink(panels, tool.join("analysis_configs")).unwrap();

    // Only the definitions tell that gfx908 lacks some counters, and only AMD's panels have table 7.1.
    with_path(need!(profile(&scratch, "vcopy_MI100")), &scratch, "venv/bin")
        .args(["-b", "2", "7.1", "--no-roof", "-p", "w", "--", "true"])
        .env("REPLAY_RELEASE", "10.0")
        .succeeds()
        .stderr_has("this ROCm does not define");
    analyze(&scratch, "w", "out").env("ROCM_PATH", scratch.path(core)).succeeds();
    assert!(scratch.path("out/7.1_Wavefront_Launch_Stats.csv").exists());

    with_path(scratch.rocsys("rocsys-avail"), &scratch, "nothing")
        .args(["--hw-counters", "--model", "MI100", "--counter", "^SQ_WAVES$"])
        .env("VIRTUAL_ENV", scratch.path("venv"))
        .succeeds()
        .stdout_has("SQ_WAVES");
}
