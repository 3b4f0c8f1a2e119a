//! Passes through `rocprofv3`.

use std::fs;

use rocsys_test_support::{Scratch, data, need, repo_path};

use crate::{RATES, analyze, column, profile, replaying, rows};

/// Notes each run, and the devices that it was given.
const LOGGING: [&str; 4] = ["--", "sh", "-c", "echo $HIP_VISIBLE_DEVICES >> runs"];

#[test]
fn the_stand_in_enforces_slots() {
    let scratch = Scratch::new();
    scratch.write("pass.txt", "pmc: FETCH_SIZE WRITE_SIZE");
    need!(replaying(scratch.command(repo_path("tests/profile/rocprofv3")), "vcopy_MI300X"))
        .args(["-i", "pass.txt", "-d", ".", "--kernel-trace", "--output-format", "csv", "true"])
        .fails()
        .stderr_has("TCC exceed the hardware limit");
}

#[test]
fn a_thousand_launches_give_the_recorded_hbm_bandwidth() {
    for (recording, id) in [("vcopy_MI200", "4.1.8"), ("vcopy_MI300X", "4.1.9")] {
        let scratch = Scratch::new();
        need!(profile(&scratch, recording))
            .args(["-n", "copy", "-d", "2-1001", "-b", "4", "--path", "w"])
            .args(LOGGING)
            .envs([("REPLAY_REPEATS", "1002"), ("HIP_VISIBLE_DEVICES", "3")])
            .succeeds()
            .stderr_has("pass 2 of ");
        let passes = fs::read_dir(scratch.path("w/perfmon")).unwrap().count();
        assert_eq!(scratch.read("runs"), "3\n".repeat(passes));
        for entry in fs::read_dir(scratch.path("w")).unwrap().map(|entry| entry.unwrap().path()) {
            if entry.extension() == Some("csv".as_ref()) && !entry.ends_with("roofline.csv") {
                let expected = if entry.ends_with("sysinfo.csv") { 1 } else { 1000 };
                assert_eq!(rows(&entry).len(), expected, "{entry:?}");
            }
        }
        let launches = rows(scratch.path("w/pmc_perf.csv"));
        assert_eq!([&launches[0]["Dispatch_ID"], &launches[0]["GPU_ID"]], ["0", "1"]);

        analyze(&scratch, "w", "ours").args(["-b", id]).succeeds();
        let original = need!(data(format!("compute/workloads/{recording}/input")));
        analyze(&scratch, original, "theirs").args(["-b", id, "-d", "0"]).succeeds();
        let [ours, theirs] = ["ours", "theirs"].map(|name| rows(scratch.path(name).join(RATES)));
        assert_eq!(column(&ours, "Metric"), ["HBM Bandwidth"]);
        let [ours, theirs] = [ours, theirs].map(|rows| rows[0]["Value"].parse::<f64>().unwrap());
        assert!((ours / theirs - 1.0).abs() < 1e-3, "{ours} against {theirs}");
    }
}

#[test]
fn every_panel_is_collected_as_it_was_recorded() {
    let (scratch, panels) = (Scratch::new(), need!(data("compute/panels")));
    let original = need!(data("compute/workloads/vcopy_MI300X/input"));
    need!(profile(&scratch, "vcopy_MI300X"))
        .args(["-n", "all", "--no-roof", "--config-dir"])
        .arg(&panels)
        .args(LOGGING)
        .succeeds();
    let workload = scratch.path("workloads/all/MI300X");
    let [ours, theirs] = [&workload, &original].map(|path| rows(path.join("pmc_perf.csv")));
    let numbers = |rows, title| column(rows, title).into_iter().map(|cell| cell.parse::<f64>());
    let counters: Vec<_> = ours[0].keys().filter(|title| **title == title.to_uppercase()).collect();
    assert!(counters.len() > 1000 && ours[0].contains_key("TCC_HIT[127]"));
    for title in counters.iter().filter(|title| !title.ends_with("_ACCUM") && **title != "GPU_ID") {
        assert!(numbers(&ours, title).eq(numbers(&theirs, title)), "{title}");
    }
    let [ours, theirs] = [&workload, &original].map(|path| rows(path.join("SQ_LEVEL_WAVES.csv")));
    assert!(numbers(&ours, "SQ_ACCUM_PREV_HIRES").eq(numbers(&theirs, "SQ_ACCUM_PREV_HIRES")));

    let [ours, theirs] = [&workload, &original].map(|path| rows(path.join("sysinfo.csv")));
    let facts = "gpu_arch gpu_l1 gpu_l2 cu_per_gpu simd_per_cu se_per_gpu wave_size max_waves_per_cu \
        max_sclk total_l2_chan lds_banks_per_cu sqc_per_gpu pipes_per_gpu num_xcd num_hbm_channels";
    for fact in facts.split(' ') {
        assert_eq!(ours[0][fact], theirs[0][fact], "{fact}");
    }
    analyze(&scratch, &workload, "out").arg("--config-dir").arg(&panels).succeeds();
}

#[test]
fn both_layouts_give_the_same_table() {
    let scratch = Scratch::new();
    let table = |name: &str, layout| {
        profile(&scratch, "vcopy_MI200")?
            .args([
                "-b",
                "2",
                "--no-roof",
                "--format-rocprof-output",
                layout,
                "-p",
                name,
                "--",
                "true",
            ])
            .succeeds();
        analyze(&scratch, name, &format!("{name}-out")).succeeds();
        Some(rows(scratch.path(format!("{name}-out/2.1_System_Speed-of-Light.csv"))))
    };
    let wide = need!(table("wide", "csv"));
    let occupancy = wide.iter().find(|row| row["Metric"] == "Wavefront Occupancy").unwrap();
    assert!(occupancy["Avg"].parse::<f64>().unwrap() > 0.0);
    assert_eq!(need!(table("long", "rocpd")), wide);
}

#[test]
fn a_later_failure_keeps_the_finished_passes() {
    let scratch = Scratch::new();
    need!(profile(&scratch, "vcopy_MI200"))
        .args(["-b", "4", "-p", "w", "--", "sh", "-c", "echo >> runs; test $(wc -l < runs) -lt 3"])
        .fails()
        .stderr_has("pass pmc_perf_2 failed")
        .stderr_has("(2) are kept in w");
    assert_eq!(rows(scratch.path("w/pmc_perf_1.csv")).len(), 3);
    analyze(&scratch, "w", "out").succeeds().stderr_has("some cells are empty");
}

#[test]
fn an_existing_directory_is_replaced_only_on_request() {
    let scratch = Scratch::new();
    let command = || Some(profile(&scratch, "vcopy_MI200")?.args(["--no-roof", "-p", "w"]));
    let mine = ["w/pmc_perf_notes.txt", "w/pmc_perf_old.csv", "w/SQ_LEVEL_WAVES copy.csv"];
    let stale = ["w/roofline.csv", "w/pmc_perf_12.csv", "w/SQ_LEVEL_WAVES.csv"];
    for name in mine.iter().chain(&stale) {
        scratch.write(name, "before");
    }
    need!(command()).arg("--overwrite").args(LOGGING).fails().stderr_has("is no workload");
    scratch.write("w/sysinfo.csv", "old");
    need!(command()).args(LOGGING).fails().stderr_has("--overwrite");
    assert!(!scratch.path("runs").exists());

    need!(command()).args(["--overwrite", "--", "false"]).fails();
    assert_eq!(scratch.read("w/sysinfo.csv"), "old");
    need!(command()).args(["--overwrite", "-b", "0", "--", "true"]).succeeds();
    assert_eq!(mine.map(|name| scratch.read(name)), ["before"; 3]);
    assert_eq!(stale.map(|name| scratch.path(name).exists()), [false; 3]);
}

#[test]
fn mistakes_are_named_and_leave_no_directory() {
    let scratch = Scratch::new();
    for (arguments, message) in [
        (&["-b", "4.9", "--", "true"][..], "unknown id 4.9"),
        (&["-d", "0", "--", "true"], "counted from 1"),
        (&["-d", "9-2", "--", "true"], "ends before it starts"),
        (&["-d", "4", "--", "true"], "no kernel launch was selected"),
        (&["-k", "gemm", "--", "true"], "no kernel launch was selected"),
        (&["-n", "../up", "--", "true"], "cannot name a directory"),
        (&["--", "./absent"], "no such program"),
    ] {
        need!(profile(&scratch, "vcopy_MI200")).args(arguments).fails().stderr_has(message);
    }
    assert_eq!(fs::read_dir(scratch.dir()).unwrap().count(), 0);
}

#[test]
fn the_advice_can_be_pasted_and_any_command_line_can_be_read_back() {
    let scratch = Scratch::new();
    need!(profile(&scratch, "vcopy_MI200"))
        .args(["-b", "0", "--no-roof", "-p", "my runs", "--", "true"])
        .arg("a\n\"b\": \\ #\t\x1b\x7f\u{85}\u{2028}\u{feff}\u{ffff}\u{1f600}")
        .succeeds()
        .stderr_has("analyze -p 'my runs'");
    analyze(&scratch, "my runs", "out").succeeds().stdout_has("Wrote 2 tables");
}

#[test]
fn a_password_reaches_the_application_but_not_the_workload() {
    let scratch = Scratch::new();
    need!(profile(&scratch, "vcopy_MI200"))
        .args(["-b", "0", "--no-roof", "-p", "w", "--", "echo", "--password", "hunter2"])
        .succeeds()
        .stdout_has("hunter2");
    for name in ["w/sysinfo.csv", "w/profiling_config.yaml"] {
        let text = scratch.read(name);
        assert!(text.contains("--password") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn every_pass_reads_the_same_input_file() {
    let scratch = Scratch::new();
    let input = fs::File::open(scratch.write("input", "line\n")).unwrap();
    need!(profile(&scratch, "vcopy_MI200"))
        .args(["-b", "4.1.8", "--no-roof", "--", "grep", "-q", "line"])
        .stdin(input)
        .succeeds();
}

#[test]
fn pc_samples_become_table_21_1() {
    let scratch = Scratch::new();
    need!(profile(&scratch, "vcopy_MI300X"))
        .args(["-b", "21", "--no-roof", "-p", "w", "--", "true"])
        .env("REPLAY_SAMPLES", need!(data("rocprofv3/pc_sampling_stochastic_debug.csv")))
        .env("REPLAY_REPEATS", "300")
        .succeeds();
    analyze(&scratch, "w", "out").succeeds();
    let table = rows(scratch.path("out/21.1_PC_Sampling.csv"));
    let samples = column(&table, "Samples").into_iter().map(|cell| cell.parse::<u64>().unwrap());
    assert_eq!(samples.sum::<u64>(), 97);
    let hottest = ["Instruction", "Samples", "Stall_Reasons"].map(|title| &table[0][title]);
    assert_eq!(hottest, ["s_waitcnt vmcnt(0)", "21", "WAITCNT 100.0%"]);
    assert!(table[0]["Kernel_Name"].starts_with("vecCopy("));
}

#[test]
fn the_roofline_alone_collects_what_its_verdict_weighs() {
    let scratch = Scratch::new();
    need!(profile(&scratch, "mixbench_MI200"))
        .args(["-b", "4", "21", "-k", "<int.*512u", "--no-roof", "-p", "w", "--", "true"])
        .env("REPLAY_SAMPLES", need!(data("rocprofv3/pc_sampling_host_trap.csv")))
        .succeeds();
    analyze(&scratch, "w", "out")
        .args(["-k", "0"])
        .succeeds()
        .stdout_has("VALU integer compute")
        .stdout_has("90.9%  bound by it")
        .stderr_has("no PC sample fell in the chosen kernels");
}
