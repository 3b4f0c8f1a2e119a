//! What is known of a job without reading its events.

use super::{stopped::Stopped, trust::Statement, window::Window};
use crate::{
    document::Paragraph,
    text::{duration, percent, shorten, signal_name},
};
use rocsys_trace_schema::{Exit, Nanos, Recording};

pub(crate) struct Overview {
    pub command: Vec<String>,
    /// Of the longest rank.
    pub duration_ns: Nanos,
    /// The worst among the ranks.
    pub exit: Option<Exit>,
    /// Of all recordings, each of which holds at least one.
    pub rank_count: usize,
    /// As in [`Options`](super::Options).
    pub selection: Option<String>,
    pub trust: Statement,
    pub window: Option<Window>,
    pub stopped: Option<Stopped>,
}

impl Overview {
    pub(super) fn of(recordings: &[Recording]) -> Self {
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

    /// Such as "12.5% of the run".
    pub(crate) fn share(&self, time: Nanos) -> String {
        let whole = if self.window.is_some() { "window" } else { "run" };
        format!("{} of the {whole}", percent(time, self.duration_ns))
    }

    /// The length of the run, or which part of it this is.
    pub(crate) fn extent(&self) -> String {
        self.window.as_ref().map_or(duration(self.duration_ns), |it| it.title(self.duration_ns))
    }

    pub(super) fn title(&self, command_width: usize) -> String {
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
