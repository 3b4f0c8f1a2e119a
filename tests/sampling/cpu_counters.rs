//! CPU counters for each thread and sample. Few virtual machines have hardware ones, so these tests
//! count page faults.

use crate::profile::{perf_works, program, sampled};
use rocsys_test_support::{Outcome, Scratch, need, query, skip};
use serde_json::Value;
use std::fs;

/// The loader, the C library and the runtime cause some faults of their own in a process.
const SLACK_OF_A_PROCESS: u64 = 600;
const SLACK_OF_A_THREAD: u64 = 19;

fn kernel_reports_ends_of_threads() -> Option<()> {
    perf_works()?;
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version = Vec::from_iter(release.split(['.', '-']).map_while(|it| it.parse::<u32>().ok()));
    if version < vec![6, 19] {
        skip("exact CPU counters need Linux 6.19");
        return None;
    }
    Some(())
}

fn summary(scratch: &Scratch) -> Value {
    let command = scratch.rocsys("rocsys-trace").args(["summary", "--json", "out"]);
    serde_json::from_str(&command.succeeds().stdout).unwrap()
}

fn find<'a>(list: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    list.as_array().unwrap().iter().find(|it| it[key] == value).unwrap_or(&Value::Null)
}

/// The tid of each thread, and the pages that it touched. The main thread is the last.
fn touched(outcome: &Outcome) -> Vec<(u64, u64)> {
    let lines = outcome.stdout.lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(tid, pages)| (tid.parse().unwrap(), pages.parse().unwrap())).collect()
}

#[track_caller]
fn assert_each_thread_has_its_faults(outcome: &Outcome, faults: &Value) {
    assert_eq!(touched(outcome).len(), 22);
    for (tid, pages) in touched(outcome) {
        let thread = find(&faults["threads"], "tid", tid);
        let slack = if thread["pid"] == tid { SLACK_OF_A_PROCESS } else { SLACK_OF_A_THREAD };
        let count = thread["count"].as_u64().unwrap_or(0);
        assert!((pages..=pages + slack).contains(&count), "{tid} touched {pages}: {thread}");
    }
}

#[test]
fn page_faults_are_charged_to_their_functions_in_every_output() {
    need!(kernel_reports_ends_of_threads());
    let (program, scratch) = (need!(program("faults").compile()), Scratch::new());
    let flags = ["-C", "page-faults", "perf::TASK-CLOCK", "-F", "--use-rocpd"];
    let outcome = sampled(&scratch, "perf", &flags, &program).succeeds();
    assert!(!outcome.stderr.contains("CPU counters"), "{outcome}");

    let summary = summary(&scratch);
    let faults = find(&summary["cpu_counters"], "name", "page-faults");
    assert_each_thread_has_its_faults(&outcome, faults);
    let in_summary = |name| find(&faults["functions"], "name", name)["estimated_total"].as_u64();
    let (many, few) = (in_summary("many_pages").unwrap(), in_summary("few_pages").unwrap());
    assert!((6000..6020).contains(&many) && (2000..2020).contains(&few), "{faults}");
    assert!(in_summary("no_pages") < Some(20), "{faults}");
    // It is inlined into both, and the kernel that handles the faults is not their cause.
    assert_eq!(faults["functions"][0]["name"], "touch");
    let time = &find(&summary["cpu_counters"], "name", "task-clock")["functions"];
    assert!(find(time, "name", "no_pages")["estimated_total"].as_u64() > Some(40_000_000));

    let profile: Value =
        serde_json::from_str(&scratch.read("out/sampling_page-faults.json")).unwrap();
    let ranks = profile["timemory"]["sampling_page-faults"]["ranks"].as_array().unwrap();
    let mut rows = ranks.iter().flat_map(|rank| rank["graph"].as_array().unwrap());
    let row = rows.find(|row| row["prefix"].as_str().unwrap().ends_with("> many_pages")).unwrap();
    assert_eq!(row["entry"]["accum"], many);

    let of_faults = "select cast(sum(value) as int) from counter join counter_track t \
                     on track_id = t.id and t.name glob 'Thread page-faults *'";
    let of_function = format!(
        "{of_faults} where ts in (select ts from perf_sample s \
         join stack_profile_callsite c on c.id = s.callsite_id \
         left join stack_profile_callsite caller on caller.id = c.parent_id \
         join stack_profile_frame f on f.id in (c.frame_id, caller.frame_id) \
         where f.name = 'many_pages')"
    );
    let [all, function] = need!(query(scratch.trace(), [of_faults, &of_function]));
    assert_eq!(faults["total"], all.int());
    assert!((6000..=many as i64).contains(&function.int()), "{function:?}");

    let database = rusqlite::Connection::open(scratch.path("out/rocpd.db")).unwrap();
    let of_function = "select cast(sum(value) as int) from rocpd_pmc_event e \
        join rocpd_info_pmc p on p.id = e.pmc_id and p.name = 'page-faults' \
        join samples s on s.event_id = e.event_id \
        join regions r on r.tid = s.tid and r.end = s.timestamp and r.name = 'many_pages'";
    assert_eq!(database.query_row(of_function, [], |row| row.get(0)), Ok(many as i64));
}

#[test]
fn totals_are_whole_without_samples_by_perf_events() {
    need!(kernel_reports_ends_of_threads());
    let program = need!(program("faults").compile());
    for sampling in [&["--use-process-sampling=off"][..], &["-S", "--sampling-mode=timer"]] {
        let scratch = Scratch::new();
        let run = scratch.launcher("rocsys-run").args(["-C", "faults", "--strict"]).args(sampling);
        let outcome = run.arg("--").arg(&program).succeeds();
        let faults = &summary(&scratch)["cpu_counters"][0];
        assert_each_thread_has_its_faults(&outcome, faults);
        assert_eq!(faults["unsampled"], faults["total"]);
        assert_eq!(outcome.stderr.contains("not charged to functions"), sampling.contains(&"-S"));
    }
}

#[test]
fn context_switches_are_charged_to_no_function() {
    need!(rocsys_test_support::being_root().and_then(|()| kernel_reports_ends_of_threads()));
    let (program, scratch) = (need!(program("faults").compile()), Scratch::new());
    sampled(&scratch, "perf", &["-C", "context-switches"], &program).succeeds();
    let switches = &summary(&scratch)["cpu_counters"][0];
    assert!(switches["total"].as_u64() > Some(0), "{switches}");
    assert_eq!(switches["unsampled"], switches["total"]);
}

#[test]
fn an_older_kernel_is_polled_and_the_run_is_not_complete() {
    need!(perf_works());
    let old_kernel = need!(program("old_kernel").shared("libold_kernel.so").compile());
    let (program, scratch) = (need!(program("faults").compile()), Scratch::new());
    let run = sampled(&scratch, "perf", &["-C", "faults"], &program).env("LD_PRELOAD", old_kernel);
    let outcome = run.succeeds().stderr_has("takes Linux 6.12");
    let summary = summary(&scratch);
    assert_eq!(summary["trust"]["complete"], false);
    assert_eq!(summary["cpu_counters"][0]["accuracy"], "partial");
    assert!(!find(&summary["hot_functions"], "name", "no_pages").is_null());
    let (tid, pages) = touched(&outcome).pop().unwrap();
    let count = find(&summary["cpu_counters"][0]["threads"], "tid", tid)["count"].as_u64();
    assert!((1..=pages + SLACK_OF_A_PROCESS).contains(&count.unwrap()), "{count:?}");
}
