//! The injected library, in an application that runs on a double of the driver and CUPTI.
//! `scripts/check-nvidia-profile` does the same on a real GPU.

use std::os::unix::fs::symlink;

use rocsys_test_support::{Build, Cmd, Scratch, cached, need, repo_path};

use crate::{RATES, analyze, column, rows};

/// A chip's name for CUPTI, and its compute capability.
type Chip = (&'static str, &'static str);

const H200: Chip = ("GH100", "90");

fn profile_on(scratch: &Scratch, (chip, capability): Chip, options: &[&str]) -> Option<Cmd> {
    let toolkit = cached("site-packages/nvidia/cu13")?;
    let driver = Build::c("tests/profile/cuda_double.c").include(toolkit.join("include"));
    let driver =
        driver.include(repo_path("tests/profile/include")).shared("libcuda.so.1").compile()?;
    let application = Build::c("tests/profile/cuda_application.c").link(&driver).compile()?;
    for name in ["libcuda.so.1", "libcupti.so.13"] {
        symlink(&driver, scratch.path(name)).unwrap();
    }
    let folders = std::env::join_paths([scratch.dir(), &toolkit.join("lib")]).unwrap();
    let command = (scratch.rocsys("rocsys-compute").env("LD_LIBRARY_PATH", folders))
        .env("CUDA_DOUBLE_CUPTI", toolkit.join("lib/libcupti.so.13"))
        .envs([("CUDA_DOUBLE_CHIP", chip), ("CUDA_DOUBLE_CAPABILITY", capability)])
        .args(["profile", "--vendor", "nvidia", "-n", "copy"]);
    Some(command.args(options).arg("--").arg(application))
}

fn profile(scratch: &Scratch, options: &[&str]) -> Option<Cmd> {
    profile_on(scratch, H200, &[options, &["--no-roof"]].concat())
}

/// The values of table 4.1's rows for the tensor cores.
fn tensor_rates(scratch: &Scratch, title: &str) -> Vec<String> {
    let mut table = rows(scratch.path("out").join(RATES));
    table.retain(|row| row["Metric"].starts_with("Tensor"));
    column(&table, title)
}

#[test]
fn counters_meet_the_durations_of_the_same_launches() {
    let scratch = Scratch::new();
    let run = need!(profile(&scratch, &["-b", "4"])).succeeds().stderr_has("1 left out");
    assert!(run.stderr.contains("pass 3:") && !run.stderr.contains("pass 4:"), "{run}");
    let launches = rows(scratch.path("workloads/copy/H200/pmc_perf.csv"));
    assert_eq!(column(&launches, "Kernel_Name"), ["copy(int)", "fill", "copy(int)", "copy(int)"]);
    assert_eq!(column(&launches, "dram__bytes_read.sum"), ["1000", "9000", "2000", "3000"]);
    assert_eq!(launches[1]["End_Timestamp"], "1800000000001009001");

    analyze(&scratch, "workloads/copy/H200", "out").succeeds();
    let rates = column(&rows(scratch.path("out").join(RATES)), "Value");
    assert_eq!(rates[..3], ["8.00", "4.00", "4.00"]);
    assert_eq!(rates[3..9], ["0.00"; 6]);
    assert_eq!(rates[9..11], ["2.00", "32.00"]);
}

#[test]
fn only_the_families_of_tensor_instructions_that_ran_cost_runs() {
    let scratch = Scratch::new();
    let run = need!(profile(&scratch, &["-p", "w"])).env("CUDA_DOUBLE_TENSOR", "dmma").succeeds();
    assert!(run.stderr.contains("pass 4:") && !run.stderr.contains("pass 5:"), "{run}");
    analyze(&scratch, "w", "out").succeeds();
    assert_eq!(tensor_rates(&scratch, "Value"), ["1.00", "0.00", "0.00", "0.00", "0.00", "0.00"]);
}

/// The real CUPTI says which counters a chip has, and the real NVRTC compiles its kernels.
#[test]
fn each_generation_has_its_tensor_counters_and_ceilings() {
    need!(cached("site-packages/nvidia/cu13/lib/libnvrtc.so.13"));
    // How many counters make up F64, TF32, F16, BF16, F8, I8 and F4; and which have a ceiling.
    for (chip, counters, ceilings) in [
        (("TU102", "75"), "--2--1", "--x--x"),
        (("GA100", "80"), "1121-2", "xxxx-x"),
        (("GA102", "86"), "1121-2", "xxxx-x"),
        (("AD102", "89"), "112112", "xxxxxx"),
        (H200, "113113", "xxxxxx"),
        (("GB100", "100"), "1341331", "x------"),
        (("GB110", "103"), "1341411", "x------"),
        (("GB202", "120"), "1121211", "xxxxxx-"),
    ] {
        let scratch = Scratch::new();
        let command = need!(profile_on(&scratch, chip, &["-k", "fill", "-p", "w"]));
        let run = command.env("CUDA_DOUBLE_TENSOR", "hmma imma dmma").succeeds();
        assert!(!run.stderr.contains("warning"), "{chip:?}: {run}");
        analyze(&scratch, "w", "out").succeeds();
        let first = |cell: &String| cell.chars().next().unwrap_or('-');
        let counted: String = tensor_rates(&scratch, "Value").iter().map(first).collect();
        let is_measured = |cell: &String| if cell.parse().unwrap_or(0.0) > 0.0 { 'x' } else { '-' };
        let peaks = tensor_rates(&scratch, "Peak (Empirical)");
        let measured: String = peaks.iter().map(is_measured).collect();
        assert_eq!((&*counted, &*measured), (counters, ceilings), "{chip:?}");
    }
}

#[test]
fn counters_that_the_gpu_lacks_cost_only_their_metrics() {
    let scratch = Scratch::new();
    let options = ["--set", "compute_thruput_flops", "--no-roof", "-p", "w"];
    need!(profile_on(&scratch, ("GA100", "89"), &options))
        .env("CUDA_DOUBLE_TENSOR", "hmma")
        .succeeds()
        .stderr_has("their metrics will be empty: sm__ops_path_tensor_src_fp8.sum\n");
    analyze(&scratch, "w", "out").succeeds();
    assert_eq!(tensor_rates(&scratch, "Value"), ["1.00", "1.00", "2.00", "1.00", "", "0.00"]);
}

#[test]
fn filters_count_launches_of_each_kernel() {
    let scratch = Scratch::new();
    let options = ["-b", "4.1.9", "-k", r"copy\(int", "absent", "-d", "2", "7:9", "-p", "w"];
    need!(profile(&scratch, &options)).succeeds().stderr_has("pass 2:");
    assert_eq!(column(&rows(scratch.path("w/pmc_perf.csv")), "dram__bytes_write.sum"), ["2000"]);
}

#[test]
fn refused_counters_name_the_fix_and_keep_the_durations() {
    let scratch = Scratch::new();
    need!(profile(&scratch, &["-p", "w"]))
        .env("CUDA_DOUBLE_DENY", "1")
        .fails()
        .stderr_has("NVreg_RestrictProfilingToAdminUsers=0");
    assert_eq!(rows(scratch.path("w/pmc_perf.csv")).len(), 4);
}
