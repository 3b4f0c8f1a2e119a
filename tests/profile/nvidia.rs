//! The injected library, in an application that runs on a double of the driver and CUPTI.
//! `scripts/check-nvidia-profile` does the same on a real GPU.

use std::os::unix::fs::symlink;

use rocsys_test_support::{Build, Cmd, Scratch, need};

use crate::{RATES, analyze, column, rows};

fn profile(scratch: &Scratch, options: &[&str]) -> Option<Cmd> {
    let driver = Build::c("tests/profile/cuda_double.c").shared("libcuda.so.1").compile()?;
    let application = Build::c("tests/profile/cuda_application.c").link(&driver).compile()?;
    for name in ["libcuda.so.1", "libcupti.so.13"] {
        symlink(&driver, scratch.path(name)).unwrap();
    }
    let command = scratch.rocsys("rocsys-compute").env("LD_LIBRARY_PATH", scratch.dir());
    let command = command.args(["profile", "--vendor", "nvidia", "--no-roof", "-n", "copy"]);
    Some(command.args(options).arg("--").arg(application))
}

#[test]
fn counters_meet_the_durations_of_the_same_launches() {
    let scratch = Scratch::new();
    need!(profile(&scratch, &["-b", "4"]))
        .succeeds()
        .stderr_has("pass 3 of 3")
        .stderr_has("1 left out");
    let launches = rows(scratch.path("workloads/copy/H200/pmc_perf.csv"));
    assert_eq!(column(&launches, "Kernel_Name"), ["copy(int)", "fill", "copy(int)", "copy(int)"]);
    assert_eq!(column(&launches, "dram__bytes_read.sum"), ["1000", "9000", "2000", "3000"]);
    assert_eq!(launches[1]["End_Timestamp"], "1800000000001009001");

    analyze(&scratch, "workloads/copy/H200", "out").succeeds();
    let rates = column(&rows(scratch.path("out").join(RATES)), "Value");
    assert_eq!([&rates[1], &rates[2], &rates[9], &rates[10]], ["4.00", "4.00", "2.00", "1.00"]);
}

#[test]
fn filters_count_launches_of_each_kernel() {
    let scratch = Scratch::new();
    let options = ["-b", "4.1.9", "-k", r"copy\(int", "absent", "-d", "2", "7:9", "-p", "w"];
    need!(profile(&scratch, &options)).succeeds().stderr_has("pass 2 of 2");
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
