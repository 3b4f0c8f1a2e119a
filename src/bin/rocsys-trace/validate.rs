//! Checks a database against rule files, or a Perfetto trace against a table of slices.

use anyhow::{Context, Result, anyhow, bail, ensure};
use rocsys::messages;
use rocsys_report::text::printable;
use rocsys_validation_rules::{Database, ExpectedSlices, Finding, Rules, Trace, Verdict};
use std::{
    fmt::Write as _,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

/// Check a rocpd database against rule files, or the slices of a Perfetto trace
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP, override_usage = "rocsys-trace validate <FILE> [OPTIONS]")]
pub(crate) struct Arguments {
    /// The database or the trace
    file: Option<PathBuf>,
    /// Print only what fails
    #[arg(short, long)]
    quiet: bool,
    /// Rule files in the format of rocprof-sys [default: built-in rules]
    #[arg(short, long, value_name = "JSON", num_args = 1.., help_heading = DATABASE)]
    rules: Vec<PathBuf>,
    /// How long one query may take
    #[arg(long, value_name = "SECONDS", default_value_t = 600, help_heading = DATABASE)]
    timeout: u32,
    /// Keep only the slices of these categories
    #[arg(short = 'm', long, alias = "categories", num_args = 1.., help_heading = TRACE)]
    category: Vec<String>,
    /// The name in each row of the table
    #[arg(short, long, value_name = "NAME", num_args = 1.., help_heading = TRACE)]
    labels: Vec<String>,
    /// The number of slices in each row
    #[arg(short, long, value_name = "N", num_args = 1.., value_delimiter = ',', help_heading = TRACE)]
    counts: Vec<u64>,
    /// The depth of each row
    #[arg(short, long, value_name = "N", num_args = 1.., value_delimiter = ',', help_heading = TRACE)]
    depths: Vec<u64>,
    /// Print the table: a row for each name and depth, in order of first appearance
    #[arg(short, long, help_heading = TRACE)]
    print: bool,
}

const DATABASE: &str = "For a database";
const TRACE: &str = "For a Perfetto trace";
const AFTER_HELP: &str = "\
Exit status: 0 all passed, 65 a check failed, 64 no file given, 2 a bad option, 1 any other error.

Examples:
  rocsys-trace validate out/rocpd.db --rules kernels.json markers.json
  rocsys-trace validate out/perfetto-trace.proto --category rocm_marker_api \\
      --labels step load --counts 10 10 --depths 1 2";

// The statuses of rocprof-sys's validator.
const ERROR: u8 = 1;
const NO_FILE: u8 = 64;
const FAILED: u8 = 65;

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let Some(file) = &arguments.file else {
        messages::error(&anyhow!(
            "name a database or trace first: validate FILE --rules RULES.json"
        ));
        return Ok(NO_FILE.into());
    };
    let status = validate(file, &arguments).unwrap_or_else(|error| {
        messages::error(&error);
        ERROR
    });
    Ok(status.into())
}

fn validate(file: &Path, arguments: &Arguments) -> Result<u8> {
    let mut report = String::new();
    let findings = if is_database(file)? {
        check_database(file, arguments)?
    } else {
        check_trace(file, arguments, &mut report)?
    };
    let status = describe(&findings, arguments.quiet, &mut report)?;
    rocsys::messages::print(&report)?;
    Ok(status)
}

fn is_database(file: &Path) -> Result<bool> {
    const MAGIC: &[u8] = b"SQLite format 3\0";
    if file.is_dir() || file.extension().is_some_and(|extension| extension == "rocsys") {
        bail!("{} is a run; name its rocpd.db or its perfetto-trace.proto", file.display());
    }
    let mut start = Vec::new();
    File::open(file)
        .and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut start))
        .with_context(|| format!("cannot read {}", file.display()))?;
    Ok(start == MAGIC)
}

fn check_database(file: &Path, arguments: &Arguments) -> Result<Vec<Finding>> {
    let Arguments { category, labels, counts, depths, print, rules, timeout, .. } = arguments;
    ensure!(
        category.len() + labels.len() + counts.len() + depths.len() == 0 && !print,
        "{} is a database; --category, --labels, --counts, --depths and --print are for a trace",
        file.display()
    );
    let rules = if rules.is_empty() { Rules::built_in() } else { Rules::load(rules)? };
    Ok(Database::open(file, Duration::from_secs((*timeout).into()))?.check(&rules))
}

fn check_trace(file: &Path, arguments: &Arguments, report: &mut String) -> Result<Vec<Finding>> {
    let Arguments { category, labels, counts, depths, print, rules, .. } = arguments;
    ensure!(rules.is_empty(), "{} is not an SQLite database, which --rules needs", file.display());
    let lengths = [labels.len(), counts.len(), depths.len()];
    ensure!(
        lengths.iter().all(|len| *len == 0 || Some(len) == lengths.iter().max()),
        "there are {} labels, {} counts and {} depths; give one of each per row",
        labels.len(),
        counts.len(),
        depths.len()
    );
    let trace = Trace::read(file, category)?;
    if *print {
        writeln!(report, "     count  depth  label")?;
        for row in trace.rows() {
            writeln!(report, "{:10} {:6}  {}", row.count, row.depth, printable(&row.label))?;
        }
        writeln!(report)?;
    }
    Ok(trace.check(ExpectedSlices { labels, counts, depths }))
}

/// Adds the findings and their tally to `report`, and gives the exit status.
fn describe(findings: &[Finding], quiet: bool, report: &mut String) -> Result<u8> {
    let (mut passed, mut skipped, mut failed, mut undecidable) = (0, 0, 0, 0);
    for Finding { subject, message, verdict } in findings {
        let (tally, word, detail) = match verdict {
            Verdict::Passed => (&mut passed, "ok", String::new()),
            Verdict::Skipped { reason } => (&mut skipped, "skip", format!(": {reason}")),
            Verdict::Failed { expected, actual } => {
                (&mut failed, "FAIL", format!(": expected {expected}, actual {actual}"))
            }
            Verdict::Undecidable { expected, actual } => {
                let detail = format!(": expected {expected}, actual {actual}, which has no order");
                (&mut undecidable, "ERROR", detail)
            }
        };
        *tally += 1;
        if !quiet || *verdict != Verdict::Passed {
            writeln!(report, "{word:6}{}", printable(&format!("{subject}: {message}{detail}")))?;
        }
    }
    let skipped = if skipped > 0 { format!(", {skipped} skipped") } else { String::new() };
    writeln!(report, "{passed} passed, {} failed{skipped}", failed + undecidable)?;
    Ok(match (undecidable, failed) {
        (0, 0) => 0,
        (0, _) => FAILED,
        _ => ERROR,
    })
}
