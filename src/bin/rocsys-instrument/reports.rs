//! Tells what was decided: in the log, on standard output and in the report files.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use rocsys_report::text::{count, counted};
use rocsys_rewriter::{Decision, Function, Report, Skipped};

use crate::arguments::{Format, Listing, ReportFlags};
use crate::log::Log;

pub(crate) fn log_decisions(log: &mut Log, module: &str, functions: &[Function]) {
    functions.iter().for_each(|function| log_decision(log, function));
    let probed = functions.iter().filter(|function| function.is_selected()).count();
    let loops = match functions.iter().map(|function| function.loops.len()).sum() {
        0 => String::new(),
        loops => format!(" and {}", counted(loops as u64, "loop")),
    };
    let is_unsafe =
        |function: &&Function| matches!(function.decision, Decision::Skipped(Skipped::Unsafe(_)));
    let unsafe_ones = match functions.iter().filter(is_unsafe).count() {
        0 => String::new(),
        n => format!("; {} cannot be moved safely (-v 2 says why)", count(n as u64)),
    };
    let all = counted(functions.len() as u64, "function");
    log.say(
        0,
        format_args!("{module}: probing {} of {all}{loops}{unsafe_ones}", count(probed as u64)),
    );
}

fn log_decision(log: &mut Log, function: &Function) {
    let Function { label, instructions, decision, .. } = function;
    if !function.is_selected() {
        return log.say(2, format_args!("skipping {label}: {decision}"));
    }
    let loops = match function.loops.len() {
        0 => String::new(),
        loops => format!(", {}", counted(loops as u64, "loop")),
    };
    log.say(1, format_args!("probing {label} ({instructions} instructions{loops}): {decision}"));
    for site in &function.loops {
        let (level, remark) = match site.is_irreducible {
            true => (2, " is irreducible; it is probed at each of its entries"),
            false => (3, ""),
        };
        log.say(level, format_args!("  loop {}{remark}", site.label));
    }
}

pub(crate) fn print_listings(flags: &ReportFlags, functions: &[Function]) -> Result<()> {
    let wanted = [
        flags.print_available,
        flags.print_instrumented,
        flags.print_excluded,
        flags.print_overlapping,
    ];
    let mut out = BufWriter::new(io::stdout().lock());
    let mut listings = Report::ALL
        .into_iter()
        .zip(wanted)
        .filter_map(|(report, listing)| Some((report, listing?)));
    let printed = listings
        .try_for_each(|(report, listing)| print_listing(report, listing, functions, &mut out));
    match printed.and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the listing")
        }
        _ => Ok(()),
    }
}

fn print_listing(
    report: Report,
    listing: Listing,
    functions: &[Function],
    out: &mut impl Write,
) -> io::Result<()> {
    let tag = report.name();
    let shows_labels = matches!(listing, Listing::Labels | Listing::PairWithLabel);
    let listed = functions.iter().filter(|function| report.lists(function));
    let mut rows: Vec<_> = listed
        .map(|f| (&*f.module, if shows_labels { &f.label } else { &f.name }, f.instructions))
        .collect();
    rows.sort_unstable();
    for rows in rows.chunk_by(|a, b| a.0 == b.0) {
        match listing {
            Listing::Modules => writeln!(out, "[{tag}] {}", rows[0].0)?,
            Listing::Functions | Listing::Labels => {
                writeln!(out, "[{tag}] {}:", rows[0].0)?;
                rows.iter()
                    .try_for_each(|(_, name, size)| writeln!(out, "[{tag}]    [{name}][{size}]"))?;
            }
            Listing::Pair | Listing::PairWithLabel => {
                rows.iter().try_for_each(|(module, name, size)| {
                    writeln!(out, "[{tag}] [{module}] --> [{name}][{size}]")
                })?;
            }
        }
    }
    Ok(())
}

pub(crate) fn write_files(
    directory: &Path,
    formats: &[Format],
    functions: &[Function],
) -> io::Result<()> {
    type Writer = fn(Report, &[Function], &mut BufWriter<File>) -> io::Result<()>;
    fs::create_dir_all(directory)?;
    for report in Report::ALL {
        for format in formats {
            let (extension, write): (_, Writer) = match format {
                Format::Txt => ("txt", Report::write_text),
                Format::Json => ("json", Report::write_json),
                Format::Xml => ("xml", Report::write_xml),
            };
            let file = File::create(directory.join(report.name()).with_extension(extension))?;
            let mut out = BufWriter::with_capacity(1 << 18, file);
            write(report, functions, &mut out)?;
            out.flush()?;
        }
    }
    Ok(())
}
