//! Programs with a known cause of lost time. The summary must name it, with the double's figures.

use super::*;
use rocsys_test_support::{Build, KfdDouble, Work, WorkKind, binary, need, tool};

fn number(value: &Value) -> i64 {
    value.as_i64().expect("a number")
}

#[track_caller]
fn finding<'a>(summary: &'a Value, cause: &str) -> &'a str {
    let findings = summary["findings"].as_array().unwrap();
    let found = findings.iter().find(|finding| finding["cause"] == cause);
    found.unwrap_or_else(|| panic!("no {cause} in {summary:#}"))["text"].as_str().unwrap()
}

fn total(work: &[Work]) -> i64 {
    work.iter().map(|work| work.end_ns - work.begin_ns).sum()
}

/// Runs one scenario. Gives its summary, and the kernels and copies in the double's log.
fn summarise(scenario: &str) -> Option<(Value, Vec<Work>)> {
    let program = Build::hip("tests/reports/programs/planted.hip").roctx().compile()?;
    let scratch = Scratch::new();
    let double = KfdDouble::new(&scratch)?;
    scratch.traced(&program).arg(scenario).on(&double).succeeds();
    let summary = summary_json(&scratch, "out");
    assert_eq!(summary["trust"]["complete"], true, "{:#}", summary["trust"]);
    let gpu = &summary["gpus"][0];
    let blamed = gpu["idle_by"].as_array().unwrap().iter().map(|it| number(&it["ns"]));
    assert_eq!(blamed.sum::<i64>(), number(&gpu["idle_ns"]));
    Some((
        summary,
        double
            .log()
            .into_iter()
            .filter(|it| matches!(it.kind, WorkKind::Kernel | WorkKind::Copy))
            .collect(),
    ))
}

/// For a scenario with nothing but plain launches, whose times HIP passes on unchanged.
fn summarise_as_logged(scenario: &str) -> Option<(Value, Vec<Work>)> {
    let (summary, log) = summarise(scenario)?;
    let (mut idle, mut busy_until) = (0, log[0].begin_ns);
    for work in &log {
        idle += (work.begin_ns - busy_until).max(0);
        busy_until = busy_until.max(work.end_ns);
    }
    let (gpu, kernel) = (&summary["gpus"][0], named(&summary["kernels"], "work(unsigned long)"));
    assert_eq!([&gpu["busy_ns"], &gpu["idle_ns"]], [busy_until - log[0].begin_ns - idle, idle]);
    assert_eq!([&kernel["count"], &kernel["total_ns"]], [log.len() as i64, total(&log)]);
    Some((summary, log))
}

#[test]
fn a_slow_loader() {
    let (summary, kernels) = need!(summarise_as_logged("loader"));
    assert_eq!(summary["gpus"][0]["idle_by"][0]["name"], "load_batch");
    assert!(finding(&summary, "slow_host").contains("in `load_batch`"));
    let gpu_time = |range| number(&named(&summary["regions"], range)["gpu_ns"]);
    assert_eq!(
        ["step", "forward", "load_batch"].map(gpu_time),
        [total(&kernels), total(&kernels), 0]
    );
}

#[test]
fn a_hidden_sync() {
    let (summary, log) = need!(summarise("sync"));
    // HIP starts a copy at the barrier before it, so only the whole span equals the log's.
    let gpu = &summary["gpus"][0];
    assert_eq!(number(&gpu["busy_ns"]) + number(&gpu["idle_ns"]), log[19].end_ns - log[0].begin_ns);
    assert_eq!(summary["kernels"][0]["total_ns"], 150_000_000);
    assert_eq!(named(&summary["copies"], "MEMORY_COPY_DEVICE_TO_HOST")["bytes"], 40);
    assert!(finding(&summary, "sync").starts_with("hipMemcpy in `log_loss` is a sync"));
    // HIP prepares its first copy slowly, which can make the first gap start-up.
    assert!(number(&gpu["syncs"][0]["count"]) >= 9 - i64::from(gpu["startup_ns"] != 0));
}

#[test]
fn tiny_kernels() {
    let (summary, _) = need!(summarise_as_logged("tiny"));
    assert!(finding(&summary, "launch_bound").contains("its 5,000 kernels"));
    assert_eq!(summary["gpus"][0]["idle_by"][0]["name"], "relax");
}

#[test]
fn overlapping_streams() {
    let (summary, kernels) = need!(summarise_as_logged("overlap"));
    let gpu = &summary["gpus"][0];
    assert_eq!(number(&gpu["overlap_ns"]), total(&kernels) - number(&gpu["busy_ns"]));
    assert!(finding(&summary, "overlap").starts_with("Streams overlap on GPU 0"));
}

#[test]
fn graphs_that_finish_after_their_step() {
    let (summary, kernels) = need!(summarise("graphs"));
    let gpu_time = |range| number(&named(&summary["regions"], range)["gpu_ns"]);
    // Now and then HIP gives a graph's kernel the times of a barrier, which spoils their sum.
    let kernel = &summary["kernels"][0];
    assert_eq!(
        [&kernel["count"], &kernel["median_ns"]],
        [kernels.len() as i64, total(&kernels) / 30]
    );
    assert_eq!(["step", "wait"].map(gpu_time), [number(&kernel["total_ns"]), 0]);
}

#[test]
fn time_in_a_pause_or_outside_the_selected_regions_is_neither_busy_nor_idle() {
    let program = need!(Build::hip("tests/reports/programs/planted.hip").roctx().compile());
    for (scenario, regions) in [("paused", ""), ("stretches", "wanted")] {
        let scratch = Scratch::new();
        let double = need!(KfdDouble::new(&scratch));
        let run = scratch.traced(&program).arg(scenario).env("ROCSYS_SELECTED_REGIONS", regions);
        run.on(&double).succeeds();
        let (summary, kernels) = (summary_json(&scratch, "out"), double.kernels());
        let [busy, idle, unrecorded] =
            ["busy_ns", "idle_ns", "unrecorded_ns"].map(|key| number(&summary["gpus"][0][key]));
        assert_eq!(busy, total(&kernels[3..6]) + total(&kernels[9..]));
        assert_eq!(busy + idle + unrecorded, kernels[11].end_ns - kernels[3].begin_ns);
        assert!(unrecorded >= total(&kernels[6..9]), "{summary:#}");
    }
}

#[test]
fn kernels_that_a_filter_leaves_out_are_not_idle_time() {
    let program = need!(Build::hip("tests/reports/programs/planted.hip").roctx().compile());
    let scratch = Scratch::new();
    let double = need!(KfdDouble::new(&scratch));
    let run = scratch.traced(&program).arg("sync").on(&double);
    run.env("ROCSYS_ROCM_KERNEL_DISPATCH_OPERATIONS_EXCLUDE", "work").succeeds();
    let gpu = summary_json(&scratch, "out")["gpus"][0].take();
    assert!(gpu["idle_ns"] == 0 && number(&gpu["unrecorded_ns"]) > 0, "{gpu:#}");
}

#[test]
fn a_deadlock_that_is_killed() {
    let program = need!(Build::c("tests/reports/programs/deadlock.c").roctx().compile());
    let scratch = Scratch::new();
    scratch.traced(&program).run().killed_by(9);
    let text = trace_command(&scratch, "summary out").succeeds();
    text.stdout_has("transfer > lock ledger").stdout_has("audit > lock accounts");
    let summary = summary_json(&scratch, "out");
    assert!(["SIGKILL", "deadlock"].iter().all(|word| finding(&summary, "died").contains(word)));
}

#[test]
fn a_run_on_a_terminal_ends_with_its_findings() {
    let program = need!(Build::c("tests/reports/programs/deadlock.c").roctx().compile());
    let scratch = Scratch::new();
    let on_terminal = scratch
        .command(need!(tool("script")))
        .args(["-qc", r#""$RUN" -o out -- "$PROGRAM""#, "/dev/null"])
        .env("RUN", binary("rocsys-run"))
        .env("PROGRAM", &program)
        .envs([("TERM", "xterm"), ("NO_COLOR", ""), ("SHELL", "/bin/sh")]);
    on_terminal.run().stdout_has("\x1b[33m* The program was ended by SIGKILL");
    assert!(!scratch.traced(&program).run().stderr.contains("* The program"));
}

#[test]
fn the_example_of_the_manual_is_traced_to_its_line() {
    let program = need!(Build::hip("examples/idle-gpu.hip").roctx().compile());
    let scratch = Scratch::new();
    let double = need!(KfdDouble::new(&scratch));
    scratch.launcher("rocsys-sample").arg("--").arg(&program).on(&double).succeeds();
    let summary = summary_json(&scratch, "out");
    let parts = named(&summary["gpus"][0]["idle_by"], "load_batch")["parts"].as_array().unwrap();
    let host =
        parts.iter().find(|part| part["activity"] == "host" && part["startup"] == false).unwrap();
    assert_eq!(host["line"], "idle-gpu.hip:15 (augment(float*, int))");
}

#[test]
fn a_late_rank() {
    let build = Build::with("mpicc.openmpi", "tests/reports/programs/late_rank.c");
    let (program, mpirun) = (need!(build.roctx().compile()), need!(tool("mpirun.openmpi")));
    let scratch = Scratch::new();
    let job = scratch.command(mpirun).args(["--allow-run-as-root", "--oversubscribe", "-n", "3"]);
    let job = job.envs([("OMPI_MCA_btl", "self,vader"), ("OMPI_MCA_pml", "ob1")]);
    job.arg(binary("rocsys-run")).args(["-o", "out", "--"]).arg(program).succeeds();
    let summary = summary_json(&scratch, "out");
    let (ranks, late) = (&summary["ranks"], &summary["ranks"]["waited_for"][0]);
    assert_eq!([&ranks["count"], &late["rank"], &ranks["spread"][0]["max_rank"]], [3, 1, 1]);
    assert_eq!(late["call"], "MPI_Allreduce");
    assert!(finding(&summary, "late_rank").contains("in `compute`"));
}
