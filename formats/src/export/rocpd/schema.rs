//! Creates the tables and views of an empty database.

use rusqlite::Connection;

/// Each view that ranks names by time, and the `name, duration` rows that it ranks.
const RANKINGS: [(&str, &str); 2] = [
    ("top_kernels", "SELECT name, duration FROM kernels"),
    (
        "top",
        "SELECT name, duration FROM kernels
    UNION ALL SELECT name, duration FROM memory_copies
    UNION ALL SELECT name, duration FROM regions",
    ),
];

const RANKING: &str = "CREATE VIEW $view AS
WITH totals AS (
    SELECT name, COUNT(*) AS calls, TOTAL(duration) AS total FROM ($rows) GROUP BY name
)
SELECT name, calls AS total_calls, total / 1000 AS total_duration, total / calls / 1000 AS average,
    100 * total / (SELECT TOTAL(total) FROM totals) AS percentage
FROM totals
ORDER BY total DESC;";

const SUMMARIES: [(&str, &str); 4] = [
    ("kernel_summary", "SELECT name, duration FROM kernels"),
    ("kernel_summary_region", "SELECT region AS name, duration FROM kernels"),
    ("memory_copy_summary", "SELECT name, duration FROM memory_copies"),
    (
        "memory_allocation_summary",
        "SELECT 'MEMORY_ALLOCATION_' || type AS name, duration FROM memory_allocations",
    ),
];

/// Squares are summed as reals, since integers overflow from three seconds on. The variance takes
/// a second pass, since a difference of two such sums would be mostly rounding error.
const SUMMARY: &str = r#"CREATE VIEW $view AS
WITH timed AS ($rows),
means AS (SELECT name, AVG(duration) AS mean FROM timed GROUP BY name),
totals AS (
    SELECT name, COUNT(*) AS calls, SUM(duration) AS total, mean,
        TOTAL(1.0 * duration * duration) AS squares,
        MIN(duration) AS shortest, MAX(duration) AS longest,
        TOTAL((duration - mean) * (duration - mean)) / (COUNT(*) - 1) AS variance
    FROM timed JOIN means USING (name) GROUP BY name
)
SELECT name, calls, total AS "DURATION (nsec)", squares AS "SQR (nsec)", mean AS "AVERAGE (nsec)",
    100.0 * total / (SELECT TOTAL(duration) FROM timed) AS "PERCENT (INC)",
    shortest AS "MIN (nsec)", longest AS "MAX (nsec)",
    variance AS "VARIANCE", SQRT(variance) AS "STD_DEV"
FROM totals
ORDER BY total DESC;"#;

pub(super) fn create(connection: &Connection, guid: &str) -> rusqlite::Result<()> {
    const TABLES: &str = include_str!("tables.sql");
    let keys = format!(
        "id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,\n    guid TEXT NOT NULL DEFAULT \"{guid}\""
    );
    connection
        .execute_batch(&TABLES.replace("$suffix", &format!("_{guid}")).replace("$keys", &keys))?;
    let heads = TABLES.lines().filter_map(|line| line.strip_prefix("CREATE TABLE "));
    for table in heads.filter_map(|head| head.strip_suffix("$suffix (")) {
        connection
            .execute_batch(&format!("CREATE VIEW {table} AS SELECT * FROM {table}_{guid}"))?;
    }
    connection.execute_batch(include_str!("views.sql"))?;
    for (template, views) in [(RANKING, &RANKINGS[..]), (SUMMARY, &SUMMARIES)] {
        for (view, rows) in views {
            connection.execute_batch(&template.replace("$view", view).replace("$rows", rows))?;
        }
    }
    Ok(())
}
