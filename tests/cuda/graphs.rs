//! Graphs whose replays are recorded whole, over a CUPTI that fails where the real one does.

use crate::{counts, double::Double, summary_of};
use rocsys_test_support::{Scratch, need, query};
use serde_json::{Value, json};

const WHOLE: &str = "--graphs whole";

/// The counts of the kernels, each with `~` if it is an estimate, and then of the whole replays.
/// It also checks that no later replay has overwritten the times of a graph's kernels.
pub(crate) fn work(summary: &Value) -> String {
    let mut kernels = summary["kernels"].clone();
    for kernel in kernels.as_array_mut().unwrap() {
        if kernel["name"] != "long" {
            assert_eq!(kernel["max_ns"], 5000, "{kernel}");
        }
        if kernel["accuracy"] == "estimated" {
            kernel["name"] = format!("~{}", kernel["name"].as_str().unwrap()).into();
        }
    }
    [counts(&kernels), counts(&summary["graphs"])].concat().join(" ")
}

#[test]
fn the_first_replays_and_a_sample_have_their_kernels() {
    for (major, words) in [(12, "make w500"), (13, "driver make w500")] {
        let scratch = Scratch::new();
        need!(need!(Double::new(major)).graphs(&scratch, "", words)).succeeds();
        let [slices] = need!(query(
            scratch.trace(),
            [
                "select w.name, count(*), sum(w.dur), t.name, extract_arg(w.arg_set_id, 'debug.graph') \
              from flow join slice c on c.id = slice_out join slice w on w.id = slice_in \
              join track t on t.id = w.track_id where c.name glob '*GraphLaunch' group by 1"
            ]
        ));
        assert_eq!(
            slices.lines(),
            [
                "CUDA graph 1|488|7320000|CUDA Activity Stream 7|1",
                "add|24|120000|CUDA Activity Stream 7|1",
                "gemm|12|60000|CUDA Activity Stream 7|1",
            ]
        );
        let (summary, expected) =
            (summary_of(scratch.recording()), "~add:1000 ~gemm:500 CUDA graph 1:488");
        assert_eq!(work(&summary), expected);
        assert_eq!(summary["gpus"][0]["busy_ns"], 500 * 15_000);
        assert_eq!(summary["gpus"][0]["index"], 1);
        assert_eq!(summary["trust"]["remarks"], json!([]));
        for file in ["run.db", "run.json"] {
            let export = scratch.rocsys("rocsys-trace").arg("export").arg(scratch.recording());
            export.args(["-o", file]).succeeds();
            assert_eq!(work(&summary_of(scratch.path(file))), expected, "{file}");
        }
    }
}

#[test]
fn settings_and_the_program_decide_which_replays_are_whole() {
    let double = need!(Double::new(13));
    for (flags, words, expected) in [
        ("--graphs kernels", "make w30", "add:60 gemm:30"),
        ("--keep 60s", "make x30 single", "single:1 CUDA graph 1:30"),
        ("--snapshot-if-slow step:10s", "make x30", "CUDA graph 1:30"),
        ("--keep 60s --graphs kernels", "make x30", "add:60 gemm:30"),
        ("--keep 60s --rocm-kernel-dispatch-operations gemm", "make w30", "gemm:30"),
        ("--selected-regions step:21-25", "make x30", "add:10 gemm:5"),
        ("--graphs whole --selected-regions step:21-25", "make x30", "CUDA graph 1:5"),
        ("--init-enabled=off", "make w30 resume w12", "~add:24 ~gemm:12 CUDA graph 1:2"),
        ("", "make w11 fail", "~add:22 ~gemm:11 CUDA graph 1:1"),
        ("", "make update w15", "~add:30 ~other:15 CUDA graph 1:5"),
        ("", "make w11 destroy make w12", "~add:46 ~gemm:23 CUDA graph 1:1 CUDA graph 2:2"),
        // No replay can be whole before the one before it has finished.
        ("", "make long x30 sync w5", "long:1 ~add:70 ~gemm:35 CUDA graph 1:5"),
        ("", "make w10 long x5", "long:1 ~add:30 ~gemm:15 CUDA graph 1:5"),
        (WHOLE, "make x5 fail update x1 destroy make x2", "CUDA graph 1:6 CUDA graph 2:2"),
        (WHOLE, "make 1 make threads", "CUDA graph 1:1000 CUDA graph 2:1000"),
    ] {
        let scratch = Scratch::new();
        need!(double.graphs(&scratch, flags, words)).succeeds();
        let summary = summary_of(scratch.recording());
        assert_eq!(work(&summary), expected, "{flags} {words}");
        assert_eq!(summary["trust"]["complete"], true, "{flags} {words}");
    }
}

#[test]
fn threads_that_share_graphs_get_the_right_counts_and_times() {
    let (double, scratch) = (need!(Double::new(13)), Scratch::new());
    need!(double.graphs(&scratch, "", "make w20 1 make w20 threads")).succeeds();
    let summary = summary_of(scratch.recording());
    assert!(work(&summary).starts_with("~add:4080 ~gemm:2040 "), "{}", work(&summary));
    assert_eq!(summary["trust"]["complete"], true);
}

#[test]
fn a_fork_or_an_exit_while_a_thread_waits_to_change_the_mode_does_not_hang() {
    for word in ["fork", "signal"] {
        let (double, scratch) = (need!(Double::new(13)), Scratch::new());
        let command = need!(double.graphs(&scratch, "", &format!("make blocked {word}")));
        command.env("DOUBLE_NODE_NS", "300000000").succeeds().stdout_has("destroyed");
    }
}

#[test]
fn a_cupti_that_crashes_on_whole_graphs_records_all_kernels() {
    let scratch = Scratch::new();
    let command = need!(need!(Double::new(12)).graphs(&scratch, WHOLE, "make x30"));
    command.env("DOUBLE_VERSION", "22").succeeds();
    assert_eq!(work(&summary_of(scratch.recording())), "add:60 gemm:30");
}

#[test]
fn the_programs_own_profiler_finds_cupti_safe_for_any_graph() {
    let (double, scratch) = (need!(Double::new(13)), Scratch::new());
    let words = "make spin spin x200 profiler 1 make x20";
    need!(double.graphs(&scratch, "", words)).succeeds().stdout_has("subscribed: 0");
}

#[test]
fn the_stated_cost_includes_what_cupti_adds_to_launches() {
    let scratch = Scratch::new();
    let words = format!("make{}", " x1 sync".repeat(40));
    let command = need!(need!(Double::new(13)).graphs(&scratch, "--graphs kernels", &words));
    command.env("DOUBLE_NODE_NS", "300000").succeeds();
    let summary = summary_of(scratch.recording());
    let launches = summary["regions"].as_array().unwrap().iter();
    let mut launches = launches.filter(|it| it["name"] == "cudaGraphLaunch");
    let in_launches = launches.next().unwrap()["total_ns"].as_u64().unwrap();
    let stated = summary["trust"]["overhead_ns"].as_u64().unwrap();
    assert!((40 * 900_000..in_launches + 1_000_000).contains(&stated), "{stated} of {in_launches}");
    assert!(summary["gpus"][0]["tracing_ns"].as_u64().unwrap() > 0);
}
