//! How far a recording can be believed.

use crate::Nanos;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What a recording lacks, and what went wrong while it was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Trust {
    /// What the program emitted and the recording holds: each push, pop, mark, entry, exit and
    /// GPU record is one event. With the dropped ones, that is all the program emitted.
    pub events_recorded: u64,
    /// Whether the recording stops before the run did, or is damaged from some point on.
    pub cut_short: bool,
    /// Whether it is still being written, which is not to be cut short.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_progress: bool,
    pub incidents: BTreeMap<Incident, u64>,
    /// Processes that outlived the recording.
    pub still_running: Vec<Survivor>,
    /// Processes of the run that were not traced.
    pub untraced: Vec<UntracedProcess>,
    /// Whatever else is missing and cannot be counted, each with its likely cause.
    pub losses: Vec<String>,
    pub throttled: Vec<ThrottledSite>,
    /// What the user should know, though nothing is missing because of it.
    pub warnings: Vec<String>,
}

impl Trust {
    pub fn add(&mut self, incident: Incident, count: u64) {
        if count > 0 {
            let total = self.incidents.entry(incident).or_default();
            *total = total.saturating_add(count);
        }
    }

    pub fn count(&self, incident: Incident) -> u64 {
        self.incidents.get(&incident).copied().unwrap_or(0)
    }

    /// Whether anything that was to be recorded is missing.
    pub fn has_loss(&self) -> bool {
        let Self { cut_short, incidents, still_running, untraced, losses, .. } = self;
        *cut_short
            || self.in_progress
            || incidents.keys().any(|incident| incident.is_loss())
            || !(still_running.is_empty() && untraced.is_empty() && losses.is_empty())
    }

    /// One sentence for each thing that is wrong or left out; none if the recording is whole.
    pub fn remarks(&self) -> Vec<String> {
        const NAMED_AT_MOST: usize = 5;
        fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
            let more = names.len().saturating_sub(NAMED_AT_MOST);
            let named = names.take(NAMED_AT_MOST).collect::<Vec<_>>().join(", ");
            if more == 0 { named } else { format!("{named} and {more} more") }
        }
        let mut remarks = Vec::new();
        if self.cut_short {
            remarks.push("the run was cut short: the recording stops before its end".to_owned());
        }
        if self.in_progress {
            remarks.push("the run is still going: this is what it has recorded so far".to_owned());
        }
        let incidents = self.incidents.iter();
        remarks.extend(incidents.map(|(incident, count)| incident.describe(*count)));
        if !self.still_running.is_empty() {
            let names = self.still_running.iter().map(|it| format!("{} (pid {})", it.name, it.pid));
            remarks.push(format!("still running, and no longer traced: {}", some_of(names)));
        }
        let mut by_cause = BTreeMap::<&str, Vec<String>>::new();
        for UntracedProcess { pid, name, cause } in &self.untraced {
            by_cause.entry(cause).or_default().push(format!("{name} (pid {pid})"));
        }
        for (cause, names) in by_cause {
            let subject = match names.len() {
                1 => "1 process was".to_owned(),
                count => format!("{count} processes were"),
            };
            remarks.push(format!("{subject} not traced ({cause}): {}", some_of(names.into_iter())));
        }
        remarks.extend(self.losses.iter().cloned());
        if !self.throttled.is_empty() {
            let names = self.throttled.iter().map(|site| {
                let mean = site.total_ns / site.calls.max(1);
                format!("{} (after {} runs of {mean} ns)", site.name, site.calls)
            });
            remarks.push(format!("throttled as too short and frequent: {}", some_of(names)));
        }
        remarks.extend(self.warnings.iter().cloned());
        remarks
    }
}

/// Something that is counted because it went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Incident {
    EventsDropped,
    GpuRecordsMissing,
    GpuRecordsDropped,
    SamplesLost,
    RingsDamaged,
    SegmentsMissing,
    UnknownEntries,
    RangesUnfinished,
    StrayPops,
    UnknownStops,
    NullNames,
    InvalidNames,
    NamesCut,
}

impl Incident {
    /// Whether something that was to be recorded is missing because of it.
    pub fn is_loss(self) -> bool {
        match self {
            Self::EventsDropped
            | Self::GpuRecordsMissing
            | Self::GpuRecordsDropped
            | Self::SamplesLost
            | Self::RingsDamaged
            | Self::SegmentsMissing
            | Self::UnknownEntries => true,
            Self::RangesUnfinished
            | Self::StrayPops
            | Self::UnknownStops
            | Self::NullNames
            | Self::InvalidNames
            | Self::NamesCut => false,
        }
    }

    pub fn describe(self, count: u64) -> String {
        let (noun, rest) = match self {
            Self::EventsDropped => ("event", "dropped: the collector did not keep up"),
            Self::GpuRecordsMissing => ("GPU record", "still missing when the process ended"),
            Self::GpuRecordsDropped => ("GPU record", "dropped by the GPU runtime"),
            Self::SamplesLost => ("sample", "lost"),
            Self::RingsDamaged => ("damaged buffer", "skipped: the program wrote over them"),
            Self::SegmentsMissing => ("segment", "of the recording missing or damaged in the file"),
            Self::UnknownEntries => ("record", "skipped: only a newer rocsys can read them"),
            Self::RangesUnfinished => ("unfinished range", "ended with their thread or the run"),
            Self::StrayPops => ("stray pop", "ignored: no range was open"),
            Self::UnknownStops => ("unknown stop", "ignored: no open range had that id"),
            Self::NullNames => ("null name", "shown as (null)"),
            Self::InvalidNames => ("name", "not in UTF-8, shown with replacement characters"),
            Self::NamesCut => ("long name", "cut at 4095 bytes"),
        };
        format!("{count} {noun}{} {rest}", if count == 1 { "" } else { "s" })
    }
}

/// A process that outlived the recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survivor {
    pub pid: u32,
    pub name: String,
}

/// A process of the run whose events are missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UntracedProcess {
    pub pid: u32,
    pub name: String,
    /// Why, and what to do about it. Processes with the same text are named in one line.
    pub cause: String,
}

/// A function or loop that stopped recording slices.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThrottledSite {
    pub name: String,
    /// The count and the time of its slices.
    pub calls: u64,
    pub total_ns: Nanos,
    /// How often it ran after that.
    #[serde(default)]
    pub unrecorded_calls: u64,
    /// An estimate of how long those runs took; `None` if they were neither counted nor timed.
    #[serde(default)]
    pub unrecorded_ns: Option<Nanos>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untraced_processes_are_a_loss_and_take_one_line_for_each_cause() {
        let process = |pid, name: &str, cause: &str| UntracedProcess {
            pid,
            name: name.into(),
            cause: cause.into(),
        };
        let untraced =
            vec![process(7, "a", "static"), process(8, "b", "setuid"), process(9, "c", "static")];
        let trust = Trust { untraced, ..Trust::default() };
        assert!(trust.has_loss());
        let expected = [
            "1 process was not traced (setuid): b (pid 8)",
            "2 processes were not traced (static): a (pid 7), c (pid 9)",
        ];
        assert_eq!(trust.remarks(), expected);
    }

    #[test]
    fn survivors_and_uncounted_losses_are_a_loss_and_warnings_are_not() {
        let still_running = vec![Survivor { pid: 7, name: "daemon".into() }];
        assert!(Trust { still_running, ..Trust::default() }.has_loss());
        assert!(Trust { losses: vec!["gone".into()], ..Trust::default() }.has_loss());
        assert!(!Trust { warnings: vec!["odd".into()], ..Trust::default() }.has_loss());
    }
}
