//! Command lines that were written for AMD's tool.

use rocsys_test_support::{Scratch, data, need};

use crate::{analyze, column, profile, rows};

#[test]
fn a_course_command_runs_and_says_which_flags_change_nothing() {
    let scratch = Scratch::new();
    let flags = "--no-roof -b 0 --kernel-iteration-range 1 3:5 --kernel-names -R FP32 BF16 \
        --output-directory %env{PLACE}%/%gpumodel%-%rank% --iteration-multiplexing -- true";
    let command = || Some(profile(&scratch, "vcopy_MI300X")?.args(flags.split_whitespace()));
    need!(command()).fails().stderr_has("PLACE is not set");
    need!(command())
        .envs([("PLACE", "a/b"), ("OMPI_COMM_WORLD_RANK", "3"), ("REPLAY_REPEATS", "9")])
        .succeeds()
        .stderr_has("--kernel-names is not needed")
        .stderr_has("analyze -p a/b/MI300X-3 --roofline roofline.svg -R FP32 BF16\n")
        .stderr_has("no --iteration-multiplexing");
    assert_eq!(rows(scratch.path("a/b/MI300X-3/pmc_perf.csv")).len(), 4);
}

#[test]
fn a_set_collects_its_metrics_and_analysis_shows_them() {
    let scratch = Scratch::new();
    let command =
        |set| Some(profile(&scratch, "vcopy_MI300X")?.args(["--no-roof", "--set", set, "-p", set]));
    need!(command("compute_thruput_util")).args(["--", "true"]).succeeds();
    analyze(&scratch, "compute_thruput_util", "out").succeeds();
    let table = rows(scratch.path("out/2.1_System_Speed-of-Light.csv"));
    let units = ["SALU", "VALU", "VMEM", "Branch"];
    assert_eq!(column(&table, "Metric"), units.map(|unit| format!("{unit} Utilization")));
    assert!(column(&table, "Avg").iter().all(|cell| cell.parse::<f64>().unwrap() > 0.0));

    need!(command("mem_thruput")).args(["--", "true"]).succeeds().stderr_has("16.1 and 17.1");
    need!(command("launch_stats")).args(["--", "true"]).fails().stderr_has("--config-dir");
    let panels = need!(data("compute/panels"));
    need!(command("launch_stats")).arg("--config-dir").arg(&panels).args(["--", "true"]).succeeds();
    analyze(&scratch, "launch_stats", "out7").arg("--config-dir").arg(panels).succeeds();
    assert_eq!(rows(scratch.path("out7/7.1_Wavefront_Launch_Stats.csv")).len(), 8);

    need!(command("fast")).args(["--", "true"]).fails().stderr_has("the sets are compute_");
    let listing = scratch.rocsys("rocsys-compute").args(["profile", "--list-sets"]).succeeds();
    assert_eq!(listing.stdout.lines().count(), 4);
}
