//! The flags and outputs of `analyze`.

use std::fs;

use rocsys_test_support::{Scratch, data, need};

use crate::workload::*;

#[test]
fn times_follow_the_unit_and_other_metrics_do_not() {
    let (input, panels) = (need!(recorded("vcopy_MI200")), need!(data("compute/panels")));
    let scratch = Scratch::new();
    let command = analyze(&scratch, &input, "-t us -n per_wave --decimal 3 -b 2,7.2");
    let ours = tables(command.arg("--config-dir").arg(panels));
    assert_eq!(ours[TOP_KERNELS][0][2..5], ["Sum(us)", "Mean(us)", "Median(us)"]);
    assert_eq!(ours[TOP_KERNELS][1][1..], ["3", "52.320", "17.440", "16.320", "100.000"]);
    let runtime = &ours["7.2_Wavefront_Runtime_Stats.csv"];
    assert_eq!(cell(runtime, "Kernel Time", "Avg"), "17.440");
    assert_eq!(cell(runtime, "Kernel Time", "Unit"), "us");
    assert_eq!(cell(runtime, "Wave Cycles", "Unit"), "Cycles per wave");
    assert_eq!(cell(&ours[SPEED_OF_LIGHT], "IPC", "Avg"), "0.177");
    assert_eq!(cell(&ours[SPEED_OF_LIGHT], "IPC", "Unit"), "Instr/cycle");
}

#[test]
fn a_comparison_gives_changes_and_matches_metrics_by_name() {
    let (old, new) = (need!(recorded("vcopy_MI200")), need!(recorded("vcopy_MI300X")));
    let scratch = Scratch::new();
    let slower = copy(&old, &scratch, "slower");
    edit(&slower.join("pmc_perf.csv"), |rows| {
        let (start, end) = (position(rows, "Start_Timestamp"), position(rows, "End_Timestamp"));
        for row in &mut rows[1..] {
            let time = |column: usize| row[column].parse::<u64>().unwrap();
            row[end] = (2 * time(end) - time(start)).to_string();
        }
    });
    let ours = tables(analyze(&scratch, &old, "-b 4.1.8 -p").arg(&slower).arg("-p").arg(&new));
    let alone = tables(analyze(&scratch, &new, "-b 4.1.9"));
    assert_eq!(ours[RATES][0][..5], ["Metric", "Value", "Value [2]", "Value [3]", "Unit"]);
    assert_eq!(ours[RATES][1][..3], ["HBM Bandwidth", "864.24", "432.12 (-50.00%)"]);
    assert!(ours[RATES][1][3].starts_with(&format!("{} (+", alone[RATES][1][1])));
    assert_eq!((ours[RATES].len(), ours[TOP_KERNELS].len()), (2, 2));
    // The two recordings end the kernel's name in "[clone .kd]" and "(.kd)".
    assert_eq!(
        ours[TOP_KERNELS][1][position(&ours[TOP_KERNELS], "Sum(ns) [3]")],
        "45840.00 (-12.39%)"
    );

    let own_filters =
        tables(analyze(&scratch, &old, "-b 0 -d 1 -p").arg(&slower).args(["-d", "0", "2"]));
    assert_eq!(own_filters[TOP_KERNELS][1][1..3], ["1", "2 (+100.00%)"]);
    analyze(&scratch, &old, "-p").arg(old.join(".")).fails().stderr_has("is given twice");
}

#[test]
fn the_screen_lists_the_first_kernels_and_text_files_repeat_it() {
    let input = need!(recorded("mixbench_MI200"));
    let scratch = Scratch::new();
    let screen = analyze(&scratch, &input, "-b 2 --max-stat-num 3").succeeds().stdout;
    assert_eq!(screen.matches("... and 164 more").count(), 2);
    analyze(&scratch, &input, "-b 2 --max-stat-num 3 --output-format txt --output-name v1.2")
        .succeeds();
    assert_eq!(scratch.read("v1.2.txt"), screen);
    analyze(&scratch, &input, "--metric 2 --max-kernel-num 3 -o report").succeeds();
    assert_eq!(scratch.read("report"), screen);
    let listed = analyze(&scratch, &input, "--list-stats").succeeds().stdout;
    assert_eq!(listed.matches("benchmark_func").count(), 2 * 166);
    analyze(&scratch, &input, "-b 0 --output-format csv").succeeds().stdout_has("rocprof_compute_");
    analyze(&scratch, &input, "--output-format db").fails().stderr_has("db is not supported");
}

#[test]
fn a_device_filter_keeps_its_dispatches() {
    let scratch = Scratch::new();
    let input = copy(&need!(recorded("vcopy_MI200")), &scratch, "two");
    edit_column(&input.join("pmc_perf.csv"), "GPU_ID", |row, _| (2 + row / 2).to_string());
    let filtered = tables(analyze(&scratch, &input, "--gpu-id 3"));
    assert_eq!(filtered, tables(analyze(&scratch, &input, "-d 2")));
    assert_eq!(filtered[TOP_KERNELS][1][1], "1");
    analyze(&scratch, &input, "--gpu-id 0").fails().stderr_has("no GPU 0; choose from 2, 3");
}

#[test]
fn the_profiled_blocks_are_the_default() {
    let scratch = Scratch::new();
    let input = copy(&need!(recorded("vcopy_MI200")), &scratch, "filtered");
    for blocks in ["['4.1.8', '17']", "{'4.1.8': metric_id, SQ: hardware_block}"] {
        fs::write(input.join("profiling_config.yaml"), format!("filter_blocks: {blocks}\n"))
            .unwrap();
        let ours = tables(analyze(&scratch, &input, ""));
        assert_eq!((ours.len(), ours[RATES].len()), (3, 2));
    }
}

#[test]
fn a_rocm_installation_supplies_the_panels_that_are_not_built_in() {
    let (input, panels) = (need!(recorded("vcopy_MI200")), need!(data("compute/panels/gfx90a")));
    let scratch = Scratch::new();
    let configs = "rocm/libexec/rocprofiler-compute/rocprof_compute_soc/analysis_configs";
    let folder = copy(&panels, &scratch, &format!("{configs}/gfx90a"));
    let placeholder = "Panel Config:\n  id: 400\n  data source:\n  - None:\n      id: 401\n";
    fs::write(folder.join("0400_roofline.yaml"), placeholder).unwrap();
    let ours =
        tables(analyze(&scratch, &input, "-b 4.1 17.1").env("ROCM_PATH", scratch.path("rocm")));
    assert!(ours.contains_key(RATES) && ours.contains_key("17.1_L2_Speed-of-Light.csv"));
    let listed =
        analyze(&scratch, &input, &format!("--list-metrics gfx90a --config-dir {configs}"));
    let listed = listed.succeeds().stdout;
    let name_of = |id: &str| listed.lines().find_map(|line| line.strip_prefix(id)).unwrap().trim();
    assert!(name_of("4.1.8 ").starts_with("HBM Bandwidth"));
    assert!(name_of("17.1 ").starts_with("L2 Speed-of-Light"));
}

#[test]
fn durations_are_exact_beyond_the_precision_of_a_float() {
    let scratch = Scratch::new();
    let input = copy(&need!(recorded("vcopy_MI200")), &scratch, "late");
    let counters = input.join("pmc_perf.csv");
    edit_column(&counters, "Start_Timestamp", |_, _| "1700000000000000001".into());
    edit_column(&counters, "End_Timestamp", |_, _| "1700000000000000104".into());
    assert_eq!(tables(analyze(&scratch, &input, "-b 0"))[TOP_KERNELS][1][3], "103.00");
}

#[test]
fn a_stored_command_line_is_shown_without_its_secrets() {
    let scratch = Scratch::new();
    let input = copy(&need!(recorded("vcopy_MI200")), &scratch, "w");
    edit_column(&input.join("sysinfo.csv"), "command", |_, _| "./app -n 4 --token hunter2".into());
    let shown = |setting| {
        let command = analyze(&scratch, &input, "-b 1").env("ROCSYS_RECORD_SECRETS", setting);
        cell(&tables(command)["1.1.csv"], "command", "Info").to_owned()
    };
    assert_eq!(
        ["OFF", "ON"].map(shown),
        ["./app -n 4 --token (left out)", "./app -n 4 --token hunter2"]
    );
}
