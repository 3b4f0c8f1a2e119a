//! Which part of its run a snapshot, or a recording that drops its past, holds.

use crate::{
    document::{Paragraph, Tone},
    text::duration,
};
use rocsys_trace_schema::{Nanos, Recording};
use serde::Serialize;

/// The field names are JSON keys, and times count from the start of the run.
#[derive(Serialize)]
pub(crate) struct Window {
    pub start_ns: Nanos,
    end_ns: Nanos,
    #[serde(skip)]
    snapshot: Option<u32>,
    #[serde(skip)]
    has_whole_run: bool,
}

impl Window {
    /// `None` for recordings that have all of their run.
    pub(super) fn of(recordings: &[Recording]) -> Option<Self> {
        let runs = || recordings.iter().map(Recording::run);
        let snapshot = runs().find_map(|run| Some(run.snapshot.as_ref()?.number));
        let start_ns = runs().map(|run| run.window_offset).filter(|&it| it > 0).min();
        let ends = runs().map(|run| run.window_offset + (run.end - run.origin.start));
        (snapshot.is_some() || start_ns.is_some()).then(|| Self {
            start_ns: start_ns.unwrap_or(0),
            end_ns: ends.max().unwrap_or(0),
            snapshot,
            has_whole_run: runs().any(|run| run.whole_run.is_some()),
        })
    }

    /// What stands for the length of the run in a title.
    pub(crate) fn title(&self, length: Nanos) -> String {
        let [length, end] = [length, self.end_ns].map(duration);
        match self.snapshot {
            Some(number) => format!("snapshot {number}, {length} up to {end} into the run"),
            None => format!("the last {length} of {end}"),
        }
    }

    pub(super) fn paragraph(&self) -> Option<Paragraph> {
        let but = if self.has_whole_run { ", but for those headed \"Whole run\"" } else { "" };
        let start = duration(self.start_ns);
        let text = format!("The figures leave out the first {start} of the run{but}.");
        (self.start_ns > 0).then_some(Paragraph { lead: "Window: ", text, tone: Tone::Plain })
    }
}
