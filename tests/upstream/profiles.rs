//! The flags and settings of call-tree profiles.

use crate::harness::{heat, profile_rows, row_name};
use rocsys_test_support::need;

/// The label and count of each row for the range `relax`.
fn relax_rows(flags: &[&str], settings: &[(&str, &str)]) -> Option<Vec<String>> {
    let rows = profile_rows(&heat(flags, settings)?.0, "wall_clock");
    let rows = rows.iter().filter(|row| row_name(row) == "relax");
    Some(
        rows.map(|row| format!("{} {}", row["prefix"].as_str().unwrap(), row["entry"]["laps"]))
            .collect(),
    )
}

#[test]
fn settings_choose_the_rows() {
    assert_eq!(need!(relax_rows(&["-P"], &[])), ["|1>>>   |_relax 40", "|2>>>   |_relax 40"]);
    assert_eq!(need!(relax_rows(&["-F"], &[])), ["|1>>> relax 40", "|2>>> relax 40"]);
    let collapsed = [("ROCPROFSYS_COLLAPSE_THREADS", "ON")];
    assert_eq!(need!(relax_rows(&["-P"], &collapsed)), [">>>   |_relax 80"]);
    assert_eq!(need!(relax_rows(&["-P"], &[("ROCPROFSYS_TIMELINE_PROFILE", "ON")])).len(), 80);
}

#[test]
fn settings_choose_where_a_profile_goes() {
    let destinations = |flags: &[&str], settings: &[(&str, &str)]| {
        let (scratch, outcome) = heat(flags, settings)?;
        let json = scratch.path("out/wall_clock.json").exists();
        let found = [
            ("text", scratch.path("out/wall_clock.txt").exists()),
            ("json", json),
            ("tree", json && scratch.read("out/wall_clock.json").contains("is_dummy")),
            ("console", format!("{}{}", outcome.stdout, outcome.stderr).contains("% SELF")),
        ];
        Some(found.iter().filter(|it| it.1).map(|it| it.0).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(need!(destinations(&[], &[])), "");
    assert_eq!(need!(destinations(&["-P"], &[])), "text json tree");
    assert_eq!(need!(destinations(&["-P"], &[("ROCPROFSYS_TREE_OUTPUT", "OFF")])), "text json");
    assert_eq!(need!(destinations(&["-P"], &[("ROCPROFSYS_FILE_OUTPUT", "OFF")])), "");
    let flags = ["-P", "--profile-format", "text", "console"];
    assert_eq!(need!(destinations(&flags, &[])), "text console");
}
