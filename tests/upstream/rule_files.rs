//! Upstream's rule files for its other example programs.

use crate::harness::{DATABASE, FAILED, apply, as_upstream, count, failures, validate};
use rocsys_test_support::{Build, KfdDouble, Scratch, data, need};

#[test]
fn transpose_passes_all_but_the_rules_for_hsa() {
    let program = need!(Build::hip("tests/upstream/programs/transpose.hip").roctx().compile());
    let (scratch, folder) = (Scratch::new(), need!(data("rocpd-rules/transpose")));
    as_upstream(&scratch, scratch.rocsys("rocsys-sample"))
        .env_remove("ROCPROFSYS_ROCM_DOMAINS")
        .env("ROCPROFSYS_USE_ROCPD", "ON")
        .on(&need!(KfdDouble::new(&scratch)))
        .arg("--")
        .arg(program)
        .succeeds();
    validate(&scratch, DATABASE).succeeds();
    let passing = ["validation-rules.json", "timer-sampling-rules.json"];
    apply(&scratch, &passing.map(|name| folder.join(name))).exited_with(0);
    assert_eq!(count(&scratch, "memory_allocations WHERE size = 256 * 256 * 4"), 4);

    let outcome = apply(&scratch, &[folder.join("sdk-metrics-rules.json")]).exited_with(FAILED);
    let others: Vec<_> = failures(&outcome).into_iter().filter(|it| !it.contains("hsa")).collect();
    assert!(others.len() == 1 && others[0].starts_with("rocpd_string: "), "{outcome}");
    assert!(others[0].ends_with("expected more than 1, actual 1"), "{outcome}");
}

#[test]
fn every_level_of_a_recursion_is_a_region() {
    let program = need!(Build::c("tests/upstream/programs/recursion.c").compile());
    let (scratch, rules) =
        (Scratch::new(), need!(data("rocpd-rules/minimal/recursion-rules.json")));
    let rewrite = scratch.rocsys("rocsys-instrument").args(["-R", "^recurse$", "-o", "probed"]);
    rewrite.arg("--").arg(program).succeeds();
    scratch.launcher("rocsys-run").args(["--use-rocpd", "--", "./probed"]).succeeds();
    apply(&scratch, &[rules]).exited_with(0);
}
