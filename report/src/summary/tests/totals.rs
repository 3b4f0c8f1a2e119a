use super::*;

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
    assert_eq!(region(&summary, "hipFree").category, "rocm_hip_api");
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
    assert_eq!(summary.regions.len(), 257);
    assert_eq!(summary.regions.iter().map(|it| it.timing.total_ns).sum::<u64>(), 8000 * US);
    assert!(summary.trust.remarks[0].contains("(other names)"));
}

#[test]
fn a_cut_off_run_says_so_and_where_it_was() {
    let mut run = MadeUp::new();
    run.begin(EventTypeId::PUSHED_RANGE, "solve");
    run.spend("done", 5);
    run.new_thread();
    let summary = summarise(run.cut_off());
    assert!(summary.trust.cut_short && !summary.trust.complete);
    let inside: Vec<_> = summary.unfinished.iter().map(|it| it.inside.join(">")).collect();
    assert_eq!(inside, ["solve", ""]);
    assert_eq!(causes(&summary), ["died"]);
}

#[test]
fn callers_that_only_pass_time_on_give_way_in_a_full_table() {
    let mut run = MadeUp::new();
    let callers = ["main", "dispatch", "drive"].map(|name| run.begin(EventTypeId::FUNCTION, name));
    run.range("step", |run| run.within(EventTypeId::LOOP, "forces", |run| run.now += 900));
    callers.into_iter().rev().for_each(|caller| run.end(caller));
    let text = summarise(run.finish()).text(crate::page::Style::PLAIN, 1);
    assert!(text.contains("forces") && text.contains("step"), "{text}");
    assert!(!text.contains("dispatch"), "{text}");
}
