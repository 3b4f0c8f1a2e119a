//! Evaluates rules on a rocpd database, which it never changes.

use crate::{
    Error, Finding, Rules, Verdict,
    connection::ReadOnly,
    rules::{QueryRule, TableRule, plain_word},
};
use std::{path::Path, time::Duration};

/// A word in the `requires` of a rule, and the counter that it means.
const GPU_METRICS: [(&str, &str); 6] = [
    ("gfx", "device_busy_gfx"),
    ("umc", "device_busy_umc"),
    ("mm", "device_busy_mm"),
    ("temp", "device_temp"),
    ("power", "device_power"),
    ("mem", "device_memory_usage"),
];

const CASE_HINT: &str = " (letter case counts)";

/// A database that is open for checking.
pub struct Database {
    connection: ReadOnly,
    tables: Vec<String>,
}

impl Database {
    /// Opens a file for reading. A query that takes longer than `time_limit` will fail.
    pub fn open(path: &Path, time_limit: Duration) -> Result<Self, Error> {
        // An absolute path cannot be taken for a URI.
        let absolute = std::path::absolute(path).map_err(|error| Error::new(path, error))?;
        let fault = |error| Error::new(path, error);
        let connection = ReadOnly::open(&absolute, time_limit).map_err(fault)?;
        Ok(Self { tables: connection.tables().map_err(fault)?, connection })
    }

    /// Evaluates every rule, even if earlier ones failed.
    pub fn check(&self, rules: &Rules) -> Vec<Finding> {
        let mut findings = Vec::new();
        for rule in &rules.0 {
            let mut tables = self.tables.iter().filter(|table| is_match(rule, table)).peekable();
            if tables.peek().is_none() {
                findings.push(self.no_match(rule));
            }
            for table in tables {
                let shape = self.check_shape(rule, table);
                let has_shape = shape.verdict == Verdict::Passed;
                findings.push(shape);
                if has_shape {
                    findings
                        .extend(rule.queries.iter().map(|query| self.check_query(query, table)));
                }
            }
        }
        findings
    }

    fn no_match(&self, rule: &TableRule) -> Finding {
        let how = if rule.is_prefix { "whose name starts with" } else { "named" };
        let actual = match self.tables.iter().find(|it| it.eq_ignore_ascii_case(&rule.name)) {
            Some(other) if *other != rule.name => format!("only {other:?}{CASE_HINT}"),
            _ => "none".to_owned(),
        };
        let verdict = Verdict::failed(format!("one {how} {:?}", rule.name), actual);
        Finding::new(&rule.name, "No such table or view", verdict)
    }

    fn check_shape(&self, rule: &TableRule, table: &str) -> Finding {
        let quoted = format!("\"{}\"", table.replace('"', "\"\""));
        let unreadable =
            |error| Finding::new(table, "Cannot be read", Verdict::failed("its rows", error));
        let columns = match self.connection.columns(&format!("SELECT * FROM {quoted}")) {
            Ok(columns) => columns,
            Err(error) => return unreadable(error),
        };
        let missing = rule.columns.iter().filter(|it| !columns.contains(it));
        let missing: Vec<_> = missing.map(String::as_str).collect();
        if !missing.is_empty() {
            let is_miscased = |name: &&str| columns.iter().any(|it| it.eq_ignore_ascii_case(name));
            let hint = if missing.iter().any(is_miscased) { CASE_HINT } else { "" };
            let actual = format!("only {}{hint}", columns.join(", "));
            let verdict = Verdict::failed(missing.join(", "), actual);
            return Finding::new(table, "Columns are missing", verdict);
        }
        let least = rule.min_rows;
        let limit = least.min(i64::MAX as u64);
        let count = format!("SELECT COUNT(*) FROM (SELECT 1 FROM {quoted} LIMIT {limit})");
        match self.connection.value(&count) {
            Ok(rows) if rows == least => {
                Finding::new(table, "Has the required columns and rows", Verdict::Passed)
            }
            Ok(rows) => Finding::new(
                table,
                "Too few rows",
                Verdict::failed(format!("at least {least}"), rows),
            ),
            Err(error) => unreadable(error),
        }
    }

    fn check_query(&self, rule: &QueryRule, table: &str) -> Finding {
        let verdict = match rule.requires.as_deref().filter(|metric| self.is_known_to_lack(metric))
        {
            Some(metric) => Verdict::Skipped { reason: format!("the GPU did not report {metric}") },
            None => match self.connection.value(&rule.query.replace("{table_name}", table)) {
                Ok(actual) => rule.comparison.judge(&actual, &rule.expected_result),
                Err(error) => Verdict::failed(&rule.expected_result, format!("an error: {error}")),
            },
        };
        let has_failed = !matches!(verdict, Verdict::Passed | Verdict::Skipped { .. });
        Finding::new(
            table,
            if has_failed { &rule.error_message } else { &rule.description },
            verdict,
        )
    }

    /// Whether the run polled its GPUs, and none of them had this metric.
    fn is_known_to_lack(&self, metric: &str) -> bool {
        let metric = plain_word(metric);
        let is_named = |word: &str| metric.split('_').any(|part| part.starts_with(word));
        GPU_METRICS.iter().find(|(word, _)| is_named(word)).is_some_and(|(_, counter)| {
            let found = self.connection.value(&format!(
                "SELECT MAX(name = '{counter}') FROM rocpd_info_pmc WHERE name GLOB 'device_*'"
            ));
            found.is_ok_and(|found| found == 0)
        })
    }
}

fn is_match(rule: &TableRule, table: &str) -> bool {
    if rule.is_prefix { table.starts_with(&rule.name) } else { table == rule.name }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rusqlite::Connection;
    use serde_json::{Value, json};
    use std::fs;

    const CONTENT: &str = "CREATE TABLE t_a (n); CREATE TABLE t_b (n); INSERT INTO t_a VALUES (9);
        CREATE VIEW t AS SELECT * FROM t_a;
        CREATE TABLE rocpd_info_pmc (name); INSERT INTO rocpd_info_pmc VALUES ('device_temp')";

    /// The verdicts of some table rules, in short.
    fn verdicts(rules: Value) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let (path, rule_file) = (folder.path().join("a.db"), folder.path().join("rules.json"));
        Connection::open(&path).unwrap().execute_batch(CONTENT).unwrap();
        let rules = json!({"required_tables": rules}).to_string();
        fs::write(&rule_file, rules.replace("FOLDER", folder.path().to_str().unwrap())).unwrap();
        let before = fs::read(&path).unwrap();
        let database = Database::open(&path, Duration::from_secs(1)).unwrap();
        let findings = database.check(&Rules::load(&[rule_file]).unwrap());
        assert!(fs::read(&path).unwrap() == before && fs::read_dir(&folder).unwrap().count() == 2);
        let short = |finding: Finding| match finding.verdict {
            Verdict::Passed => format!("{} ok", finding.subject),
            Verdict::Skipped { reason } => reason,
            Verdict::Failed { expected, actual } | Verdict::Undecidable { expected, actual } => {
                format!("{}: {expected} / {actual}", finding.subject)
            }
        };
        findings.into_iter().map(short).collect()
    }

    fn query(text: &str, expected: i64) -> Value {
        json!({"query": text, "expected_result": expected, "description": "", "error_message": ""})
    }

    fn query_verdicts(queries: &[Value]) -> Vec<String> {
        verdicts(json!([{"name": "t", "required_columns": [], "validation_queries": queries}]))
            .split_off(1)
    }

    #[test]
    fn every_match_is_checked_and_a_wrong_shape_skips_its_queries() {
        let queries = [query("SELECT n FROM {table_name};", 9)];
        assert_eq!(
            verdicts(json!([
                {"name_prefix": "t", "required_columns": ["n"], "validation_queries": queries},
                {"name": "T", "required_columns": []},
                {"name": "t", "required_columns": ["N"], "validation_queries": queries},
                {"name": "t_b", "required_columns": [], "min_rows": 0},
            ])),
            [
                "t_a ok",
                "t_a ok",
                "t_b: at least 1 / 0",
                "t ok",
                "t ok",
                "T: one named \"T\" / only \"t\" (letter case counts)",
                "t: N / only n (letter case counts)",
                "t_b ok",
            ]
        );
    }

    #[test]
    fn the_value_is_the_count_column_or_the_first() {
        let needing = |metric: &str| {
            let mut rule = query("SELECT 0", 1);
            rule["requires"] = metric.into();
            rule
        };
        assert_eq!(
            query_verdicts(&[
                query("SELECT 1, sqrt(n) AS count FROM t", 3),
                query("SELECT n FROM t_b", 0),
                query("SELECT * FROM nowhere", 0),
                needing("mm_activity"),
                needing("temperature"),
            ]),
            [
                "t ok",
                "t: 0 / null",
                "t: 0 / an error: no such table: nowhere",
                "the GPU did not report mm_activity",
                "t: 1 / 0",
            ]
        );
    }

    #[test]
    fn a_rule_can_neither_write_nor_run_forever() {
        let queries = [
            "DELETE FROM t_a",
            "SELECT 0; DROP TABLE t_a",
            "VACUUM INTO 'FOLDER/copy.db'",
            "ATTACH 'FOLDER/new.db' AS other",
            "CREATE TEMP VIEW t AS SELECT 0",
            "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r",
        ];
        let verdicts = query_verdicts(&queries.map(|text| query(text, 0)));
        assert!(verdicts.iter().all(|verdict| verdict.contains("an error")), "{verdicts:?}");
        assert!(verdicts[5].contains("no result after 1 s"));
    }
}
