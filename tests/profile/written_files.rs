//! The files that users write for `profile` and for the counters library.

use rocsys_test_support::{Scratch, need};

use crate::{profile, rows};

#[test]
fn pasted_spaces_and_full_width_letters_change_no_definition() {
    let scratch = Scratch::new();
    let listing = |text: &str| {
        let command = scratch.rocsys("rocsys-avail").args(["--hw-counters", "--model", "MI300X"]);
        command.arg("--counter-defs").arg(scratch.write("own.yaml", text)).succeeds().stdout
    };
    let clean = "TCC_HIT:\n  architectures:\n    gfx90a/gfx942:\n      block: TCC\n      event: 17\n\
        HITS:\n  architectures:\n    gfx942:\n      expression: reduce(TCC_HIT, sum)\n";
    let expected = listing(clean);
    assert!(expected.contains("HITS") && expected.contains("128"), "{expected}");
    assert_eq!(listing(&clean.replace(' ', "\u{a0}")), expected);
    assert_eq!(
        listing(&clean.replace("gfx942", "ｇｆｘ９４２").replace("HITS", "ＨＩＴＳ")),
        expected
    );
}

#[test]
fn a_metric_that_cannot_be_read_costs_only_itself() {
    let scratch = Scratch::new();
    let panel = "Panel Config:
  id: 3000
  title: Own
  data source:
  - metric_table:
      id: 3001
      header: {metric: Metric, value: Avg}
      metric:
        Odd:
          value: UNHEARD_OF(SQ_INSTS)
        Salu:
          value:\u{a0}AVG(ＳＱ_INSTS_SALU)
";
    scratch.write("panels/gfx90a/3000_own.yaml", panel);
    need!(profile(&scratch, "vcopy_MI200"))
        .args(["--config-dir", "panels", "-b", "30", "--no-roof", "-p", "w", "--", "true"])
        .succeeds()
        .stderr_has("UNHEARD_OF");
    assert!(rows(scratch.path("w/pmc_perf.csv"))[0].contains_key("SQ_INSTS_SALU"));
}
