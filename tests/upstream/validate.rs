//! The command `rocsys-trace validate`.

use crate::harness::{DATABASE, FAILED, apply, database, failures, heat, validate};
use rocsys_test_support::{Scratch, need, repo_path};
use std::{fs, io, process::Stdio};

#[test]
fn a_database_is_judged_by_the_given_rules_or_the_built_in_ones() {
    let (scratch, _) = need!(heat(&["--use-rocpd"], &[]));
    let rules = |name| [repo_path("validation-rules/rules").join(name)];
    let clean = apply(&scratch, &rules("heat.json")).exited_with(0);
    validate(&scratch, DATABASE).succeeds().stdout_has("The run lost no events");
    let wrong = apply(&scratch, &rules("roctx.json")).exited_with(FAILED);
    assert_eq!(failures(&wrong)[0], "kernels: Too few rows: expected at least 2, actual 0");

    let text = fs::read_to_string(&rules("heat.json")[0]).unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n").replace("\"query", "\"Query"));
    assert_eq!(apply(&scratch, &[scratch.write("saved.json", windows)]).stdout, clean.stdout);
    let broken = scratch.write("broken.json", text.replacen("\"regions\",", "\"regions\"", 1));
    apply(&scratch, &[broken]).exited_with(1).stderr_has("broken.json:6: not valid JSON");

    let connection = database(&scratch);
    let query = "SELECT 'rocpd_event' || value FROM rocpd_metadata WHERE tag = 'uuid'";
    let events: String = connection.query_row(query, [], |row| row.get(0)).unwrap();
    let damage = format!("PRAGMA foreign_keys = OFF; DELETE FROM {events} WHERE id = 3");
    connection.execute_batch(&damage).unwrap();
    let damaged = validate(&scratch, DATABASE).run().exited_with(FAILED);
    assert_eq!(failures(&damaged).len(), 2, "{damaged}");

    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut unread = validate(&scratch, DATABASE).into_std();
    assert_eq!(unread.stdout(Stdio::from(writer)).status().unwrap().code(), Some(FAILED));
}

#[test]
fn a_trace_must_have_exactly_the_given_rows() {
    let (scratch, _) = need!(heat(&[], &[]));
    let check = |flags: &str| validate(&scratch, scratch.trace()).args(flags.split(' ')).run();
    check("--print").exited_with(0).stdout_has("        80      1  relax\n");
    check("-m host -l heat -c 1 -d 0").exited_with(0);
    let message = r#"expected "hea" count 1, actual "heat" count 1 depth 0"#;
    check("-m host -l hea -c 1").exited_with(FAILED).stdout_has(message);
    check("-m hots").exited_with(FAILED).stdout_has(r#"categories are {"host", "rocm_marker_api""#);
    check("-l a b -c 1").exited_with(1).stderr_has("2 labels, 1 counts");
}

#[test]
fn other_inputs_get_upstreams_statuses() {
    let scratch = Scratch::new();
    scratch.rocsys("rocsys-trace").arg("validate").run().exited_with(64);
    validate(&scratch, "absent.db").run().exited_with(1).stderr_has("absent.db");
    validate(&scratch, ".").run().exited_with(1).stderr_has("name its rocpd.db");
    validate(&scratch, scratch.write("a.txt", "text")).run().exited_with(1).stderr_has("neither");

    rusqlite::Connection::open(scratch.path("a.db"))
        .unwrap()
        .execute("CREATE TABLE t (n)", [])
        .unwrap();
    let with_rules = |text: &str| {
        validate(&scratch, "a.db").arg("-r").arg(scratch.write("rules.json", text)).run()
    };
    with_rules(r#"{"required_tables": []}"#).exited_with(1).stderr_has("no rule");
    let unordered = r#"{"required_tables": [{"name": "t", "required_columns": [], "min_rows": 0,
        "validation_queries": [{"query": "SELECT n FROM t", "comparison": "less_than",
        "expected_result": 1, "description": "", "error_message": "a\u001b[2Jb"}]}]}"#;
    with_rules(unordered)
        .exited_with(1)
        .stdout_has(r"a\u{1b}[2Jb: expected less than 1, actual null");
}
