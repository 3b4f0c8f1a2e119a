//! The names of CPU counters. `tests/sampling` checks their values.

use rocsys_test_support::Scratch;
use std::path::Path;

/// The cell `Available` of a counter.
fn availability(scratch: &Scratch, name: &str) -> String {
    let avail = scratch.rocsys("rocsys-avail").args(["-H", "-c", "CPU", "--csv", "-b", "-r"]);
    let listing = avail.arg(format!("^{name}$")).succeeds().stdout;
    listing.lines().nth(1).unwrap().split_once(',').unwrap().1.trim_matches('"').to_owned()
}

#[test]
fn a_counter_that_cannot_be_read_gets_one_line() {
    let scratch = Scratch::new();
    let run = scratch.traced("true").env("ROCPROFSYS_PAPI_EVENTS", "PAPI_TOT_CYC PAPI_FP_OPS");
    let outcome = run.succeeds().stderr_has("PAPI_FP_OPS has no effect: it is not among those");
    match availability(&scratch, "PAPI_TOT_CYC").strip_prefix("no: ") {
        Some(cause) => _ = outcome.stderr_has(&format!("PAPI_TOT_CYC has no effect: {cause}")),
        None => {
            assert!(!outcome.stderr.contains("PAPI_TOT_CYC"), "{outcome}");
            let units = ["cpu", "cpu_core"].map(|it| format!("/sys/bus/event_source/devices/{it}"));
            assert!(units.iter().any(|unit| Path::new(unit).exists()));
        }
    }
}
