//! The terminal's width and colour, and progress bars for slow reads.

use crate::{messages, ranks};
use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rocsys_report::{
    Style,
    summary::{Options, Summary},
};
use rocsys_settings::{Settings, table::MONOCHROME};
use rocsys_trace_schema::Recording;
use std::{env, os::fd::AsFd};

/// Below this many bytes, reading is over before a progress bar could be read.
const QUICK_READ: u64 = 4 << 20;

/// The width of `stream` and colour, if it is a terminal.
pub fn style(stream: impl AsFd) -> Style {
    if ranks::has_false_terminal() {
        return Style::PLAIN;
    }
    style_under(
        &Settings::load(Settings::default(), Settings::default()).unwrap_or_default(),
        stream,
    )
}

pub(crate) fn style_under(settings: &Settings, stream: impl AsFd) -> Style {
    let Ok(size) = rustix::termios::tcgetwinsize(stream) else { return Style::PLAIN };
    let colour = !settings[MONOCHROME]
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb");
    Style { width: if size.ws_col == 0 { 80 } else { size.ws_col.into() }, colour }
}

/// A bar for reading that many bytes of recordings, which shows on a terminal until it is dropped.
pub fn progress(activity: &'static str, bytes: u64) -> ProgressBar {
    let is_shown = bytes >= QUICK_READ && !messages::is_muted();
    let bar = if is_shown { ProgressBar::new(bytes) } else { ProgressBar::hidden() };
    let look = ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("it is valid");
    bar.with_style(look).with_message(activity).with_finish(ProgressFinish::AndClear)
}

/// Summarises a run, with a progress bar on a terminal if that takes a while.
pub fn summarise(recordings: &[Recording]) -> Result<Summary> {
    summarise_with(recordings, &Options::default())
}

/// Like [`summarise`], with the user's choices.
pub fn summarise_with(recordings: &[Recording], options: &Options) -> Result<Summary> {
    let passes = |it: &Recording| 1 + u64::from(it.run().totals.gpu_work() > 0);
    let bytes = recordings.iter().map(|it| it.byte_len() * passes(it)).sum();
    let bar = progress("summarising", bytes);
    let summary = Summary::with(recordings, options, &|read| bar.inc(read))?;
    check_steps(options, summary.has_steps())?;
    Ok(summary)
}

/// Fails if the user named steps that the run does not have.
pub fn check_steps(options: &Options, has_steps: bool) -> Result<()> {
    if let Some(name) = options.step.as_ref().filter(|_| !has_steps) {
        bail!(
            "--step: the run has no whole range, function, call or operator named {name:?}; \
             `rocsys-trace summary RUN --csv` lists its names"
        );
    }
    Ok(())
}
