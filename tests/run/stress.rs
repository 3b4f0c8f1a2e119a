//! Nothing is lost without being counted.

use crate::{Recorded, program};
use rocsys_test_support::{Scratch, need, query};
use rocsys_trace_schema::Incident;

const TINY: [&str; 2] = ["--ring-size-kb=64", "--ring-full=wait"];
const DROPPING: [&str; 2] = ["--ring-size-kb=64", "--ring-full=drop"];

/// Gives how many events were dropped, having checked that all others are there.
fn account(scratch: &Scratch, flags: &[&str], arguments: &[&str]) -> Option<u64> {
    let run = scratch
        .launcher("rocsys-run")
        .args(flags)
        .arg(program("stress")?)
        .args(arguments)
        .succeeds();
    let trust = Recorded::of(scratch).run.trust;
    let dropped = trust.count(Incident::EventsDropped);
    assert_eq!(
        (trust.events_recorded + dropped).to_string(),
        run.stdout.trim(),
        "{flags:?} {arguments:?}\n{run}"
    );
    assert_eq!(
        trust.count(Incident::RingsDamaged) + trust.count(Incident::UnknownStops),
        0,
        "{run}"
    );
    assert_eq!(run.stderr.contains(&format!("{dropped} events dropped")), dropped > 1, "{run}");
    Some(dropped)
}

#[test]
fn recorded_and_dropped_add_up_under_threads_forks_signals_and_kills() {
    let scratch = Scratch::new();
    for seed in ["1", "2", "3"] {
        need!(account(&scratch, &DROPPING, &["mix", seed]));
        assert_eq!(account(&scratch, &TINY, &["mix", seed]), Some(0));
        assert_eq!(account(&scratch, &[], &["mix", seed]), Some(0));
    }
    let recorded = Recorded::of(&scratch);
    let [counts] = need!(query(
        scratch.trace(),
        [
            "select name, count(*) from slice where category = 'rocm_marker_api' group by 1 order by 1"
        ]
    ));
    assert_eq!(counts.lines(), recorded.lines());
    assert!(recorded.count("handler") > 0 && recorded.count("unfinished") > 0);
}

#[test]
fn a_flood_costs_a_slow_thread_nothing_and_shows_in_the_trace() {
    let scratch = Scratch::new();
    let dropped = need!(account(&scratch, &DROPPING, &["flood"]));
    let [slow, stated] = need!(query(
        scratch.trace(),
        [
            "select count(*) from slice where name = 'slow'",
            "select extract_arg(arg_set_id, 'debug.events_dropped') from slice where name glob '*trust'",
        ],
    ));
    assert!(dropped > 0);
    assert_eq!((slow.int(), stated.int()), (5, dropped as i64));
}

#[test]
fn jumping_out_of_the_writer_does_not_block_it() {
    let scratch = Scratch::new();
    scratch.traced(need!(program("stress"))).arg("jumps").succeeds();
    let recorded = Recorded::of(&scratch);
    assert_eq!(recorded.count("afterwards"), 1000);
    assert_eq!((recorded.counts.len(), recorded.run.trust.remarks()), (2, vec![]));
}

#[test]
fn a_handler_on_a_stack_that_the_kernel_does_not_report_gets_a_ring_of_its_own() {
    let scratch = Scratch::new();
    for case in ["disarmed", "context"] {
        assert_eq!(need!(account(&scratch, &["--trace=off", "--profile=off"], &[case])), 0);
        assert_eq!(
            Recorded::of(&scratch).counts.into_keys().collect::<Vec<_>>(),
            ["handler", "work"]
        );
    }
}
