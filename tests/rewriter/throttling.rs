//! Sites that are too short and too frequent stop recording; others do not.

use crate::support::{Tally, recorded, rewrite, source};
use rocsys_test_support::{Build, Scratch, need, query};

#[test]
fn a_tiny_hot_function_is_throttled_and_a_tiny_slow_one_is_kept() {
    let program = need!(Build::c(source("hot.c")).flags(["-O2"]).compile());
    let scratch = Scratch::new();
    let (copy, _) = rewrite(&scratch, &program, &["-l", "-i", "0"]);
    let traced =
        scratch.traced(&copy).args(["100000000", "1"]).succeeds().stderr_has("tiny (after ");
    assert_eq!(traced.stdout, scratch.command(&program).args(["100000000", "0"]).succeeds().stdout);

    let tally = Tally::of(&scratch);
    let [site] = &tally.trust.throttled[..] else { panic!("{:?}", tally.trust) };
    assert_eq!(site.name, "tiny");
    assert!(
        (100_000..2_000_000).contains(&site.calls) && site.total_ns < site.calls * 1000,
        "{site:?}"
    );
    assert!(tally.counts["tiny"].abs_diff(site.calls) <= 1);
    assert!(["", "tiny:throttled=1"].contains(&&*tally.irregular()), "{}", tally.irregular());
    let [patient] = need!(query(
        scratch.trace(),
        [
            "select count(*) from slice where name glob 'patient*' and dur >= 0.98e9 and depth in (2, 3)"
        ]
    ));
    assert_eq!(patient.int(), 2);
}

#[test]
fn a_throttled_function_keeps_its_count_and_its_total_when_it_slows_down() {
    let program = need!(Build::c(source("slows_down.c")).flags(["-O2"]).compile());
    let scratch = Scratch::new();
    let (copy, _) = rewrite(&scratch, &program, &["-R", "^work$"]);
    let printed = recorded(&scratch, copy).env("ROCSYS_THROTTLE", "ON").succeeds().stdout;
    let slow_ns: u64 = printed.trim().parse().unwrap();

    let tally = Tally::of(&scratch);
    let [site] = &tally.trust.throttled[..] else { panic!("{:?}", tally.trust) };
    // The child starts afresh, and records its three.
    assert_eq!(tally.counts["work"] + site.unrecorded_calls, 5_000_000 + 16 + 3);
    // Counting the recursion twice, or the last wait, would each add more than half.
    let share = site.unrecorded_ns.unwrap() as f64 / slow_ns as f64;
    assert!((0.8..1.5).contains(&share), "{site:?} of {slow_ns}");
}

#[test]
fn a_throttled_function_that_throws_keeps_its_total_or_is_called_partial() {
    let program =
        need!(Build::with("g++", source("throttled_throws.cpp")).flags(["-O2"]).compile());
    let estimate = |flags: &[&str]| {
        let scratch = Scratch::new();
        let (copy, _) = rewrite(&scratch, &program, flags);
        let printed = recorded(&scratch, copy).env("ROCSYS_THROTTLE", "ON").succeeds().stdout;
        let slow_ns: f64 = printed.trim().parse().unwrap();
        Tally::of(&scratch).trust.throttled[0].unrecorded_ns.map(|ns| ns as f64 / slow_ns)
    };
    let share = estimate(&["-R", "^(work|main)$"]);
    assert!(share.is_some_and(|share| (0.8..1.5).contains(&share)), "{share:?}");
    // Nothing tells of a handler that a filter has left out.
    assert_eq!(estimate(&["-R", "^work$"]), None);
}

#[test]
fn throttling_can_be_turned_off() {
    let program = need!(Build::c(source("hot.c")).flags(["-O2"]).compile());
    let scratch = Scratch::new();
    let (copy, _) = rewrite(&scratch, &program, &["-R", "tiny"]);
    recorded(&scratch, copy).args(["1000000", "0"]).succeeds();
    let tally = Tally::of(&scratch);
    tally.has("", "tiny=1000000");
    assert!(tally.trust.throttled.is_empty());
}
