//! Where the time of a run went, and why its GPUs were idle.
//!
//! This runs the [analyses](crate::analyses) over the recordings of a job, on all cores, and makes
//! one [`Document`] of their reports. Memory does not grow with the number of events.

mod batches;
mod folded;
mod heaviest_names;
mod overview;
mod read;
mod stopped;
mod stored;
#[cfg(test)]
mod tests;
mod trust;
mod walker;
mod window;

pub use crate::analyses::Detail;
pub use folded::{Stacks, write_folded};
pub(crate) use overview::Overview;
pub(crate) use stored::store_results;

use crate::{
    Style,
    analyses::Reports,
    document::Document,
    render::{self, Screen},
};
use rocsys_trace_schema::{Recording, RecordingError};
use walker::Depth;

/// Changes only when a key of the JSON changes its meaning or goes away.
const VERSION: u32 = 1;
const SCREEN_LINES: usize = 50;
const BRIEF_LINES: usize = 32;
/// How many rows most tables have, unless the user says otherwise.
pub const USUAL_ROWS: usize = 4;

/// What the user can choose about how a run is analysed.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The name of the slices that are its steps. Without it, they are found.
    pub step: Option<String>,
    /// The part of the run to which the recordings were limited, such as `rank 2`.
    pub selection: Option<String>,
    /// Whether that leaves out threads. Why GPUs were idle, and how ranks differ, is then unknown.
    pub lacks_threads: bool,
}

pub struct Summary {
    pub(crate) overview: Overview,
    pub(crate) reports: Reports,
    /// How many recordings were not read, since [their results](crate::rank_results) were there.
    pub results_used: usize,
}

impl Summary {
    /// Summarises the recordings of one run, one for each rank. `progress` is told the length of
    /// each block that is read; a recording with GPU work is read twice.
    pub fn of(
        recordings: &[Recording],
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Self, RecordingError> {
        Self::with(recordings, &Options::default(), progress)
    }

    /// Like [`of`](Self::of), with the user's choices.
    pub fn with(
        recordings: &[Recording],
        options: &Options,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Self, RecordingError> {
        let depth = if options.lacks_threads { Depth::Totals } else { Depth::Everything };
        let mut summary = read::summarise(recordings, depth, options, progress)?;
        summary.overview.selection.clone_from(&options.selection);
        Ok(summary)
    }

    pub fn has_steps(&self) -> bool {
        self.reports.steps.steps.is_some()
    }

    /// Leaves out what needs sorting: the GPUs, the GPU time of ranges, and how ranks differ.
    pub(crate) fn totals(
        recordings: &[Recording],
        options: &Options,
    ) -> Result<Self, RecordingError> {
        read::summarise(recordings, Depth::Totals, options, &|_| {})
    }

    /// All that is wrong with the run or left out of the figures, in words.
    pub fn remarks(&self) -> &[String] {
        &self.overview.trust.remarks
    }

    /// Everything but the title and the statement of trust in words, which only text has.
    /// `detail` limits the tables, and neither the JSON nor the CSV.
    pub fn document(&self, detail: Detail) -> Document<'_> {
        let Overview { command, duration_ns, exit, trust, window, stopped, .. } = &self.overview;
        let mut document = Document {
            json: vec![
                ("version", &VERSION),
                ("command", command),
                ("duration_ns", duration_ns),
                ("exit", exit),
                ("trust", trust),
            ],
            sections: self.reports.sections(&self.overview, detail),
            ..Document::default()
        };
        if let Some(window) = window {
            document.json.push(("window", window));
        }
        if let Some(stopped) = stopped {
            document.json.push(("stopped", stopped));
        }
        // A snapshot cuts calls off from their partners, as a hang does, and no advice helps with that.
        if self.reports.snapshot.snapshot.is_some() {
            for section in &mut document.sections {
                section.findings.retain(|finding| finding.cause != "unexplained_wait");
            }
        }
        document
    }

    /// Everything, with `rows` rows in most tables.
    pub fn text(&self, style: Style, rows: usize) -> String {
        render::to_text(&self.page(style, rows), style)
    }

    /// What matters most in this run, on one screen.
    pub fn screen(&self, style: Style) -> String {
        let screen = Screen { lines: SCREEN_LINES, duration_ns: self.overview.duration_ns };
        render::to_screen(&self.page(style, USUAL_ROWS), style, screen, "--all shows them.")
    }

    fn page(&self, style: Style, rows: usize) -> Document<'_> {
        let overview = &self.overview;
        let title = Some(overview.title(style.width / 2));
        let mut closing = overview.left_out();
        closing.extend(
            overview.trust.paragraphs(overview.duration_ns, self.reports.gpus.tracing_ns()),
        );
        Document { title, closing, ..self.document(Detail::Rows(rows)) }
    }

    /// A few lines for the end of a run, which has already said how far it can be trusted.
    pub fn brief(&self, style: Style) -> String {
        let screen = Screen { lines: BRIEF_LINES, duration_ns: self.overview.duration_ns };
        render::to_screen(&self.document(Detail::Brief), style, screen, "The summary has more.")
    }
}
