//! Graphs whose replays are mostly recorded whole.

use super::*;
use crate::diff::{Diff, Measurement};
use rocsys_trace_schema::LaunchCosts;
use std::collections::BTreeSet;

/// Steps of one replay each. Those for which `is_sampled` is true have its three kernels.
fn replaying(steps: u64, gemm: u64, is_sampled: impl Fn(u64) -> bool) -> MadeUp {
    let mut run = MadeUp::new();
    let launch = run.call("cudaLaunchKernel", 5);
    run.kernel("eager", launch, 5, 10);
    (run.now, run.graph) = (10, 1);
    for step in 0..steps {
        run.range("step", |run| {
            let launch = run.call("cudaGraphLaunch", 5);
            let begin = run.now;
            if is_sampled(step) {
                run.kernel("gemm", launch, begin, begin + gemm);
                run.kernel("add", launch, begin + gemm, begin + gemm + 50);
                run.kernel("add", launch, begin + gemm + 50, begin + gemm + 100);
            } else {
                run.whole_replay(launch, begin, begin + gemm + 100);
            }
            run.call("cudaStreamSynchronize", gemm + 100);
        });
    }
    run
}

#[test]
fn kernels_are_scaled_from_the_sample_and_marked() {
    let summary = summarise(replaying(100, 900, |step| step % 25 == 0).finish());
    let rows = csv(&summary);
    for expected in [
        "kernel,gemm,,,100,90000000,,900000,900000,,,,estimated",
        "kernel,add,,,200,10000000,,50000,50000,,,,estimated",
        "kernel,eager,,,1,5000,,5000,5000,,,,exact",
        "graph,CUDA graph 1,,,96,96000000,,1000000,1000000,,,,",
    ] {
        assert!(rows.lines().any(|row| row == expected), "{expected} in {rows}");
    }
    let json: serde_json::Value = serde_json::from_str(&json(&summary)).unwrap();
    assert_eq!(json["kernels"][0]["accuracy"], "estimated");
    assert_eq!(json["graphs"][0]["sampled_count"], 4);
    assert_eq!(json["gpus"][0]["busy_ns"], 100_005 * US);
    assert_eq!(region(&summary, "step").gpu_ns, 100_000 * US);
    let document = summary.document(Detail::Brief);
    let tables = String::from_iter(document.tables().iter().map(|table| table.to_string()));
    assert!(
        tables.contains("~100") && tables.contains("estimated from 4 other replays"),
        "{tables}"
    );
}

#[test]
fn kernels_are_exact_if_all_replays_have_them_and_absent_if_none_has() {
    let all = summarise(replaying(5, 900, |_| true).finish());
    assert!(csv(&all).contains("kernel,gemm,,,5,4500000,,900000,900000,,,,exact"));
    assert!(all.reports.gpu_work.graphs.is_empty());
    let none = summarise(replaying(5, 900, |_| false).finish());
    assert_eq!(none.reports.gpu_work.kernels.len(), 1);
    assert!(csv(&none).contains("kernel,eager,,,1,5000,,5000,5000,,,,partial"));
    assert_eq!(none.reports.gpu_work.graphs[0].unsampled_ns, 5000 * US);
}

#[test]
fn a_diff_compares_steps_however_many_replays_were_sampled() {
    let measure = |run: MadeUp| [Measurement::of(&run.finish().recordings).unwrap()];
    let changed = |base: &[Measurement], new: &[Measurement]| {
        let diff = serde_json::to_value(Diff::between(base, new, None)).unwrap();
        let differs = |it: &&serde_json::Value| {
            let [base, new] = ["base_ns", "new_ns"].map(|key| it[key].as_u64().unwrap());
            it["per_step"] == true && base.abs_diff(new) > US
        };
        let changes = diff["changes"].as_array().unwrap().iter().filter(differs);
        let mut names = Vec::from_iter(changes.map(|it| it["name"].as_str().unwrap()));
        names.sort();
        names.join(", ")
    };
    let base = measure(replaying(20, 900, |step| step < 8));
    assert_eq!(changed(&base, &measure(replaying(200, 900, |step| step < 8))), "");
    let slower = changed(&base, &measure(replaying(200, 1400, |step| step < 8)));
    let expected = "(all kernels), (typical step), (whole run), CUDA graph 1, cudaStreamSynchronize, gemm, step";
    assert_eq!(slower, expected);
}

#[test]
fn communication_in_whole_replays_is_estimated_from_the_sample() {
    let mut run = MadeUp::new();
    run.graph = 1;
    for step in 0..10 {
        let (launch, begin) = (run.call("cudaGraphLaunch", 1000), run.now);
        if step == 0 {
            run.kernel("gemm", launch, begin, begin + 600);
            run.kernel("ncclDevKernel_AllReduce", launch, begin + 600, begin + 1000);
        } else {
            run.whole_replay(launch, begin, begin + 1000);
        }
    }
    let summary = summarise(run.finish());
    let gpu = &summary.reports.gpus.gpus[0];
    assert_eq!([gpu.compute_ns, gpu.exposed_communication_ns], [6000 * US, 4000 * US]);
    assert!(
        csv(&summary).lines().any(|it| it.starts_with("collective") && it.ends_with("partial"))
    );
}

/// Each launch holds up the GPU for `launch_us` before the graph's 200 kernels of 3 us run.
fn slowed_graphs(costs: LaunchCosts, launch_us: impl Fn(u64) -> u64) -> Summary {
    let mut run = MadeUp::new();
    run.new_process_with_costs(costs);
    run.graph = 1;
    for step in 0..100 {
        let (length, is_sampled) = (launch_us(step), launch_us(step) > 100);
        let (launch, begin) = (run.call("cudaGraphLaunch", length), run.now);
        if is_sampled {
            (0..200).for_each(|it| run.kernel("small", launch, begin + 3 * it, begin + 3 * it + 3));
        } else {
            run.whole_replay(launch, begin, begin + 600);
        }
        run.call("cudaStreamSynchronize", 602);
    }
    summarise(run.finish())
}

const COSTS: LaunchCosts = LaunchCosts { least: 2000, most: 5000, graph_node: 1500 };

#[test]
fn the_time_that_tracing_adds_to_a_graphs_launch_is_shown_as_its_own() {
    for launch_us in [288, 68] {
        let summary = slowed_graphs(COSTS, |_| launch_us);
        let gpu = &summary.reports.gpus.gpus[0];
        let causes = Vec::from_iter(gpu.idle_by.iter().map(|it| (&*it.name, it.ns / 99 / US)));
        assert_eq!(causes, [("(tracing)", launch_us - 8), ("(outside any range)", 10)]);
        assert_eq!(super::causes(&summary), [""; 0]);
    }
}

#[test]
fn a_step_that_is_slow_because_it_was_sampled_is_no_slow_step() {
    let summary = slowed_graphs(COSTS, |step| if step == 70 { 500 } else { 20 });
    let steps = summary.reports.steps.steps.as_ref().unwrap();
    assert_eq!((steps.median_ns, steps.slow_count, steps.sampled_count), (622 * US, 0, 0));
}

#[test]
fn a_loop_is_launch_bound_only_by_what_tracing_did_not_add() {
    let launching = |costs, interval: u64| {
        let mut run = MadeUp::new();
        run.new_process_with_costs(costs);
        for _ in 0..5000 {
            let launch = run.call("cudaLaunchKernel", interval);
            run.kernel("small", launch, run.now, run.now + 3);
        }
        let summary = summarise(run.finish());
        (summary.reports.gpus.gpus[0].tracing_ns / 4999, causes(&summary).contains(&"launch_bound"))
    };
    assert_eq!(launching(LaunchCosts::default(), 5), (0, true));
    assert_eq!(launching(COSTS, 5), (2000, false));
    assert_eq!(launching(COSTS, 20), (4000, true));
}

#[test]
fn a_sampled_replay_is_no_slow_step_but_a_stall_in_one_is() {
    // In the second run the host is ahead of the GPU, so hardly any replay is whole.
    let patterns: [fn(u64) -> bool; 2] = [|step| step % 50 == 0, |step| step != 7];
    for is_sampled in patterns {
        let mut run = MadeUp::new();
        run.graph = 1;
        for step in 0..200 {
            run.range("step", |run| {
                let launch = run.call("cudaGraphLaunch", if is_sampled(step) { 300 } else { 10 });
                let begin = run.now;
                match is_sampled(step) {
                    true => run.kernel("gemm", launch, begin, begin + 30),
                    false => run.whole_replay(launch, begin, begin + 30),
                }
                run.call("cudaStreamSynchronize", if step == 150 { 3000 } else { 30 });
            });
        }
        let steps = summarise(run.finish()).reports.steps.steps.unwrap();
        assert_eq!((steps.slow_count, steps.slowest[0].place.ns), (1, 3300 * US));
    }
}

#[test]
fn neither_a_slow_first_replay_nor_another_graph_is_scaled_up() {
    let mut run = MadeUp::new();
    for step in 0..100 {
        run.graph = if step % 20 == 19 { 2 } else { 1 };
        let waited = if step == 0 { 40_000 } else { 0 };
        let (launch, begin) = (run.call("cudaGraphLaunch", 5), run.now);
        if run.graph == 2 {
            run.kernel("ncclDevKernel_Broadcast", launch, begin, begin + 1000);
        } else if step < 10 {
            run.kernel("gemm", launch, begin, begin + 900);
            run.kernel("ncclDevKernel_AllReduce", launch, begin + 900, begin + 1000 + waited);
        } else {
            run.whole_replay(launch, begin, begin + 1000);
        }
        run.call("cudaStreamSynchronize", 1000 + waited);
    }
    let summary = summarise(run.finish());
    let kernels = summary.reports.gpu_work.kernels.iter();
    let totals = Vec::from_iter(kernels.map(|it| (it.timing.count, it.timing.total_ns / US)));
    assert_eq!(totals, [(95, 85_500), (95, 49_500), (5, 5000)]);
    assert_eq!(summary.reports.gpus.gpus[0].exposed_communication_ns, 54_500 * US);
}

#[test]
fn a_diff_of_other_ways_to_record_graphs_finds_no_change() {
    let measure = |is_sampled: fn(u64) -> bool| {
        [Measurement::of(&replaying(50, 900, is_sampled).finish().recordings).unwrap()]
    };
    let (kernels, auto, whole) = (measure(|_| true), measure(|it| it < 10), measure(|_| false));
    for (base, new, expected) in [
        (&kernels, &auto, vec!["same"]),
        (&whole, &whole, vec!["same"]),
        (&auto, &whole, vec!["same", "unknown"]),
        (&whole, &kernels, vec!["same", "unknown"]),
    ] {
        let diff = serde_json::to_value(Diff::between(base, new, None)).unwrap();
        let changes = diff["changes"].as_array().unwrap().iter();
        let verdicts = BTreeSet::from_iter(changes.map(|it| it["verdict"].as_str().unwrap()));
        assert_eq!(Vec::from_iter(verdicts), expected);
    }
}
