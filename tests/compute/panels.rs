//! Panels as current releases of AMD's tool write them, and panels that cannot be read.

use rocsys_test_support::Scratch;

use crate::made_up::write_merged;
use crate::workload::*;

const CURRENT: &str = "\
Panel Config:
  id: 1700
  title: L2
  data source:
  - metric_table:
      id: 1701
      title: Cache
      header: {metric: Metric, value: Avg, unit: Unit, peak: Peak, pct_of_peak: Percent of Peak}
      metric:
        Hits:
          value: SUM(TCC_HIT_sum) / SUM($denom)
          unit: (Hits + $normUnit)
        Hit rate:
          value: 100 * SUM(TCC_HIT_sum) / SUM($requests)
          unit: Percent
          peak: 150
          pct_of_peak: true
        Occupancy:
          unit: Wavefronts
          value: SUM(SQ_LEVEL_WAVES_ACCUM) / SUM($GRBM_GUI_ACTIVE_PER_XCD)
          peak: $num_memory_channels
          pct_of_peak: false
        Surplus:
          value: SUM(NOISE_CLAMP(TCC_MISS_sum - TCC_HIT_sum, TCC_HIT_sum))
        Hits per write:
          value: SUM(TCC_HIT_sum) / SUM(TCP_TCC_WRITE_REQ_sum)
";
const CACHE: &str = "17.1_Cache.csv";
const FOLDER: &str = "rocm/libexec/rocprofiler-compute/rocprof_compute_soc/analysis_configs";

fn installation() -> Scratch {
    let scratch = Scratch::new();
    write_merged(&scratch.path("w"), "");
    scratch.write(format!("{FOLDER}/gfx942/1700_l2_cache.yaml"), CURRENT);
    let definitions = "requests: TCC_HIT_sum + $misses\nmisses: TCC_MISS_sum\n";
    scratch.write(format!("{FOLDER}/collectables/gfx942_collectables.yaml"), definitions);
    scratch
}

fn installed(scratch: &Scratch, flags: &str) -> rocsys_test_support::Cmd {
    analyze(scratch, &scratch.path("w"), flags).env("ROCM_PATH", scratch.path("rocm"))
}

#[test]
fn a_current_panel_has_variables_accumulators_and_clamps() {
    let scratch = installation();
    let expected = [
        ["Hits", "13312.00", "Hits per kernel", "", ""],
        ["Hit rate", "75.00", "Percent", "150.00", "50.00"],
        ["Occupancy", "1000.00", "Wavefronts", "128.00", ""],
        ["Surplus", "0.00", "", "", ""],
        ["Hits per write", "", "", "", ""],
    ];
    assert_eq!(tables(installed(&scratch, "-b l2"))[CACHE][1..], expected);
    let outcome = installed(&scratch, "-b 17").succeeds();
    assert_eq!(
        outcome.stderr_has("in 17.1.3, negative counts are taken as 0").stderr.lines().count(),
        1
    );
}

#[test]
fn a_panel_typed_with_non_breaking_spaces_and_full_width_letters_is_the_same() {
    let scratch = installation();
    let expected = tables(installed(&scratch, "-b 17"));
    let typed = CURRENT.replace(' ', "\u{a0}").replace("HIT", "ＨＩＴ").replace("Unit", "Ｕnit");
    scratch.write(format!("{FOLDER}/gfx942/1700_l2_cache.yaml"), typed);
    assert_eq!(tables(installed(&scratch, "-b 17")), expected);
}

#[test]
fn a_file_table_or_metric_that_cannot_be_read_costs_only_itself_and_one_line() {
    let scratch = installation();
    let mut expected = tables(installed(&scratch, ""));
    let future = CURRENT.replace("NOISE_CLAMP", "FUTURE") + "  - future_table: {id: 1702}\n";
    for (name, text) in [
        ("1700_l2_cache", &*future),
        ("1600_l1", "Panel Config: [\n"),
        ("0400_roofline", "Panel Config: [\n"),
        ("notes", "no: panel\n"),
    ] {
        scratch.write(format!("{FOLDER}/gfx942/{name}.yaml"), text);
    }
    expected.get_mut(CACHE).unwrap()[4][1].clear();
    assert_eq!(tables(installed(&scratch, "")), expected);
    let about_panels = |flags: &str| {
        let warnings = installed(&scratch, flags).succeeds().stderr;
        warnings.lines().filter(|line| line.contains(".yaml")).count()
    };
    assert_eq!(["", "-b 17", "-b 2 16", "-b 17.1.0", "-b 2 4"].map(about_panels), [4, 3, 2, 1, 0]);
    installed(&scratch, "")
        .succeeds()
        .stderr_has("17.1.3 is left empty: ")
        .stderr_has("block 17.2 is not read from ")
        .stderr_has("block 16 is not read from ");
}
