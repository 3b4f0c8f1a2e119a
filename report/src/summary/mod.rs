//! Where the time of a run went, and why its GPUs were idle.
//!
//! This runs the [analyses](crate::analyses) over the recordings of a job, on all cores, and makes
//! one [`Document`] of their reports. Memory does not grow with the number of events.

mod batches;
mod folded;
mod heaviest_names;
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
pub(crate) use stored::store_results;

use crate::{
    Style,
    analyses::Reports,
    document::{Document, Paragraph},
    render::{self, Screen},
    text::{duration, shorten, signal_name},
};
use rocsys_trace_schema::{Exit, Nanos, Recording, RecordingError};
use stopped::Stopped;
use trust::Statement;
use walker::Depth;
use window::Window;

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

/// What is known of a job without reading its events.
pub(crate) struct Overview {
    pub command: Vec<String>,
    /// Of the longest rank.
    pub duration_ns: Nanos,
    /// The worst among the ranks.
    pub exit: Option<Exit>,
    /// Of all recordings, each of which holds at least one.
    pub rank_count: usize,
    /// As in [`Options`].
    pub selection: Option<String>,
    pub trust: Statement,
    pub window: Option<Window>,
    stopped: Option<Stopped>,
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

impl Overview {
    fn of(recordings: &[Recording]) -> Self {
        let runs = || recordings.iter().map(Recording::run);
        Self {
            command: runs().next().map(|run| run.origin.command.clone()).unwrap_or_default(),
            duration_ns: runs().map(|run| run.end - run.origin.start).max().unwrap_or(0),
            exit: runs().filter_map(|run| run.exit).min_by_key(|exit| match exit {
                Exit::Signal(_) => 0,
                Exit::Code(0) => 2,
                Exit::Code(_) => 1,
            }),
            rank_count: runs().map(|run| run.ranks().len().max(1)).sum(),
            selection: None,
            trust: Statement::of(recordings),
            window: Window::of(recordings),
            stopped: Stopped::of(recordings),
        }
    }

    /// Says which times of the run the figures lack.
    pub(crate) fn left_out(&self) -> Vec<Paragraph> {
        let window = self.window.as_ref().and_then(Window::paragraph);
        window.into_iter().chain(self.stopped.map(|it| it.paragraph(self))).collect()
    }

    /// The length of the run, or which part of it this is.
    pub(crate) fn extent(&self) -> String {
        self.window.as_ref().map_or(duration(self.duration_ns), |it| it.title(self.duration_ns))
    }

    fn title(&self, command_width: usize) -> String {
        let mut command = self.command.join(" ");
        // The command of PyTorch's trace is the name of a file, which is only one rank's.
        if self.trust.imported_from.is_some() && self.rank_count > 1 && self.command.len() == 1 {
            command += " and others";
        }
        let mut title = format!("{}: {}", shorten(&command, command_width), self.extent());
        if let Some(selection) = &self.selection {
            title += &format!(", only {selection}");
        } else if self.rank_count > 1 {
            title += &format!(", {} ranks", self.rank_count);
        }
        title.extend(self.exit.map(|exit| match exit {
            Exit::Code(code) => format!(", exit status {code}"),
            Exit::Signal(signal) => format!(", ended by {}", signal_name(signal)),
        }));
        title
    }
}
