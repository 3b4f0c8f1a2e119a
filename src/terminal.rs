//! What a report's reader can be shown.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rocsys_report::{Style, summary::Summary};
use rocsys_trace_schema::Recording;
use std::{env, os::fd::AsFd};

/// Below this many bytes, reading is over before a progress bar could be read.
const QUICK_READ: u64 = 32 << 20;

/// The width of `stream` and colour, if it is a terminal.
pub fn style(stream: impl AsFd) -> Style {
    let Ok(size) = rustix::termios::tcgetwinsize(stream) else { return Style::PLAIN };
    let colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb");
    Style { width: if size.ws_col == 0 { 80 } else { size.ws_col.into() }, colour }
}

/// Summarises a run, with a progress bar on a terminal if that takes a while.
pub fn summarise(recordings: &[Recording]) -> Result<Summary> {
    let passes = |it: &Recording| 1 + u64::from(it.run().totals.gpu_work() > 0);
    let bytes = recordings.iter().map(|it| it.byte_len() * passes(it)).sum();
    let bar = if bytes < QUICK_READ { ProgressBar::hidden() } else { ProgressBar::new(bytes) };
    let look = ProgressStyle::with_template("summarising {wide_bar} {percent}%")?;
    let bar = bar.with_style(look).with_finish(ProgressFinish::AndClear);
    Ok(Summary::of(recordings, &mut |read| bar.inc(read))?)
}
