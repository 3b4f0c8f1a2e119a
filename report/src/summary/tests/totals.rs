use super::*;
use rocsys_trace_schema::{EventType, Roles};

/// Count, total and self time.
fn figures(summary: &Summary, name: &str) -> [u64; 3] {
    let region = region(summary, name);
    [region.timing.count, region.timing.total_ns / US, region.self_ns / US]
}

#[test]
fn self_time_leaves_out_children_and_percentiles_are_exact() {
    let mut run = MadeUp::new();
    for length in 1..=100 {
        run.range("step", |run| {
            run.now += 2;
            run.spend("inner", length);
            run.call("hipFree", 1);
        });
    }
    let summary = summarise(run.finish());
    assert_eq!(figures(&summary, "step"), [100, 5350, 200]);
    let inner = &region(&summary, "inner").timing;
    assert_eq!([inner.min_ns, inner.median_ns, inner.p99_ns], [US, 50 * US, 99 * US]);
    assert_eq!(region(&summary, "hipFree").kind.category, "rocm_hip_api");
}

#[test]
fn recursion_counts_once_but_each_thread_counts() {
    let mut run = MadeUp::new();
    let (main, outer) = (run.thread, run.begin(EventTypeId::FUNCTION, "walk"));
    run.within(EventTypeId::FUNCTION, "walk", |run| run.now += 6);
    run.new_thread();
    run.within(EventTypeId::FUNCTION, "walk", |run| run.now += 4);
    run.thread = main;
    run.end(outer);
    assert_eq!(figures(&summarise(run.finish()), "walk"), [3, 14, 14]);
}

#[test]
fn a_heavy_name_that_comes_after_too_many_others_is_exact() {
    let mut run = MadeUp::new();
    for number in 0..5000 {
        run.spend(&format!("step {number}"), 1);
        if number >= 4000 && number % 10 == 0 {
            run.spend("late", 30);
        }
    }
    let summary = summarise(run.finish());
    assert_eq!(figures(&summary, "late"), [100, 3000, 3000]);
    assert_eq!(summary.reports.regions.regions.len(), 257);
    assert_eq!(
        summary.reports.regions.regions.iter().map(|it| it.timing.total_ns).sum::<u64>(),
        8000 * US
    );
    assert!(summary.overview.trust.remarks[0].contains("(other names)"));
}

#[test]
fn a_cut_off_run_says_so_and_where_it_was() {
    let mut run = MadeUp::new();
    run.begin(EventTypeId::PUSHED_RANGE, "solve");
    run.spend("done", 5);
    run.new_thread();
    let summary = summarise(run.cut_off());
    assert!(summary.overview.trust.cut_short && !summary.overview.trust.complete);
    let inside: Vec<_> =
        summary.reports.unfinished.threads.iter().map(|it| it.inside.join(">")).collect();
    assert_eq!(inside, ["solve", ""]);
    assert_eq!(causes(&summary), ["died"]);
}

#[test]
fn callers_that_only_pass_time_on_give_way_in_a_full_table() {
    let mut run = MadeUp::new();
    let callers = ["main", "dispatch", "drive"].map(|name| run.begin(EventTypeId::FUNCTION, name));
    run.range("step", |run| run.within(EventTypeId::LOOP, "forces", |run| run.now += 900));
    callers.into_iter().rev().for_each(|caller| run.end(caller));
    let text = summarise(run.finish()).text(crate::Style::PLAIN, 1);
    assert!(text.contains("forces") && text.contains("step"), "{text}");
    assert!(!text.contains("dispatch"), "{text}");
}

#[test]
fn a_source_that_reports_have_never_heard_of_gets_rows_of_its_own() {
    let mut run = MadeUp::new();
    let read = EventType::of_call("read", "io_call", "file_io", Roles::empty());
    let (read, task) =
        (run.recorder.declare(read), EventType::new("task", "omp", Roles::USER_CODE));
    let task = run.recorder.declare(task);
    run.within(task, "read", |run| run.within(read, "read", |run| run.now += 5));
    let summary = summarise(run.finish());
    let rows = csv(&summary);
    assert!(rows.contains("\ncall,read,file_io,,1,5000,5000,"), "{rows}");
    assert!(rows.contains("\ntask,read,omp,,1,5000,0,"), "{rows}");
    assert!(json(&summary).contains(r#""kind": "io_call""#));
    let text = summary.text(crate::Style::PLAIN, 4);
    assert!(text.contains("\nAPI call") && text.contains("\nRange, function or loop"), "{text}");
}
