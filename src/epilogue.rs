//! What follows a recording: its outputs, and a few lines on what they hold.

use crate::{
    messages::{self, say, shell_word, warn},
    output_names::OutputNames,
    outputs, terminal,
};
use rocsys_report::text::{bytes, count, duration};
use rocsys_settings::{Settings, table::*};
use rocsys_trace_schema::{Recording, Run};
use std::{
    fs,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    slice,
};

/// Writes the outputs and reports on them. Returns whether nothing is lost or unwritten.
pub(crate) fn conclude(settings: &Settings, names: &OutputNames) -> bool {
    let recording = match Recording::open(names.recording()) {
        Ok(recording) => recording,
        Err(error) => {
            messages::error(&error.into());
            return false;
        }
    };
    let results = outputs::write_all(&recording, settings, names);
    let run = recording.run();
    let is_whole = !run.trust.has_loss() && results.iter().all(Result::is_ok);
    let prints_messages = settings.verbosity() >= 0 && !messages::is_muted();
    // A rank prints no summary, since it would cover only that rank and mix with the others'.
    let is_one_of_many = run.origin.rank_count.is_some_and(|count| count > 1);
    if prints_messages && !is_one_of_many && io::stderr().is_terminal() {
        summarise(&recording, settings);
    }
    if prints_messages {
        let rank = run.origin.rank.filter(|_| is_one_of_many);
        say(rank.map(|rank| format!("rank {rank} ")).unwrap_or_default() + &contents(run));
    }
    run.trust.remarks().iter().for_each(warn);
    if let Some(rank) = run.origin.rank.filter(|_| messages::is_muted() && run.trust.has_loss()) {
        messages::insist(format_args!("warning: rank {rank}: {}", run.trust.remarks().join("; ")));
    }
    results.iter().filter_map(|result| result.as_ref().err()).for_each(messages::error);
    let files: Vec<PathBuf> = results.into_iter().flatten().chain([names.recording()]).collect();
    if prints_messages {
        list_files(&files, names);
        let run = shell_word(&if settings[USE_PID] && !is_one_of_many {
            names.recording()
        } else {
            names.directory.clone()
        });
        if is_one_of_many {
            say(format_args!(
                "for one timeline of all ranks, run: rocsys-trace merge {run} -o job.pftrace"
            ));
        } else if files.contains(&names.perfetto()) {
            say(format_args!("open {} at https://ui.perfetto.dev", names.perfetto().display()));
        }
        say(format_args!("for answers here, run: rocsys-trace summary {run}"));
        say(format_args!("for a page to share, run: rocsys-trace report {run} -o report.html"));
    }
    outputs::leave_result(&recording, settings);
    is_whole
}

fn summarise(recording: &Recording, settings: &Settings) {
    let summary = terminal::summarise(slice::from_ref(recording));
    match summary.map(|summary| summary.brief(terminal::style_under(settings, io::stderr()))) {
        Ok(text) if text.is_empty() => {}
        Ok(text) => _ = writeln!(io::stderr(), "\n{text}"),
        Err(error) => warn(format_args!("no summary: {error:#}")),
    }
}

fn contents(run: &Run) -> String {
    let totals = run.totals;
    let kinds = [
        (totals.markers, "range or mark", "ranges and marks"),
        (totals.probes, "function or loop run", "function and loop runs"),
        (totals.calls, "API call", "API calls"),
        (totals.kernels, "kernel", "kernels"),
        (totals.whole_replays, "whole replay of a graph", "whole replays of graphs"),
        (totals.transfers, "copy or fill", "copies and fills"),
        (totals.samples, "sample", "samples"),
        (totals.waits, "wait", "waits"),
        (totals.readings, "counter value", "counter values"),
    ];
    let amount = |&(number, one, many)| {
        format!("{} {}", count(number), if number == 1 { one } else { many })
    };
    let parts: Vec<_> = kinds.iter().filter(|kind| kind.0 > 0).map(amount).collect();
    let length = duration(run.end - run.origin.start);
    if let Some(whole) = run.whole_run.as_ref().filter(|_| run.window_offset > 0) {
        let (all, events) = (duration(whole.duration_ns), count(whole.events));
        let parts = if parts.is_empty() { "no events".into() } else { parts.join(", ") };
        let verdict = if run.trust.has_loss() { "SOME DATA IS LOST" } else { "nothing lost" };
        return format!(
            "kept {parts} from the last {length}, and the totals of {events} events in {all}; {verdict}"
        );
    }
    match (parts.is_empty(), run.trust.has_loss()) {
        (true, false) => format!(
            "recorded no ranges, GPU calls, probes or samples in {length}; a program without ranges needs -S or rocsys-instrument"
        ),
        (true, true) => format!("recorded nothing in {length}"),
        (false, false) => format!("recorded {} in {length}; nothing lost", parts.join(", ")),
        (false, true) => format!("recorded {} in {length}; SOME DATA IS LOST", parts.join(", ")),
    }
}

fn list_files(files: &[PathBuf], names: &OutputNames) {
    let describe = |file: &PathBuf| {
        let size = fs::metadata(file).map_or(0, |facts| facts.len());
        format!(
            "{} ({})",
            file.strip_prefix(&names.directory).unwrap_or(file).display(),
            bytes(size as f64)
        )
    };
    let files: Vec<_> = files.iter().map(describe).collect();
    say(format_args!("wrote to {}: {}", names.directory.display(), files.join(", ")));
}
