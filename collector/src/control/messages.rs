//! What `rocsys-control` and the collectors of a job tell each other.
//!
//! No message holds a time of day, since hosts need not agree on it.

use rocsys_trace_schema::{Nanos, Reason};
use serde::{Deserialize, Serialize};
use std::{ops::RangeInclusive, time::Duration};

/// Changes with the meaning of any message.
pub const VERSION: u32 = 1;

/// Every collector of the job obeys each command, in the same order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// It also makes the collectors look for commands more often, for a while.
    Status,
    /// The snapshot `id` holds what is recorded from now until the first limit, or a `Stop`.
    Start {
        id: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ns: Option<Nanos>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        steps: Option<u64>,
    },
    Stop,
    Snapshot {
        id: u32,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        stacks: bool,
        /// `None` if the user has asked for it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<Cause>,
    },
}

impl Command {
    pub fn snapshot_id(&self) -> Option<u32> {
        match *self {
            Self::Start { id, .. } | Self::Snapshot { id, .. } => Some(id),
            Self::Status | Self::Stop => None,
        }
    }
}

/// Why a rank has asked the whole job for a snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub rank: Option<u32>,
    pub reason: Reason,
}

/// Identifies the collector of one rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub version: u32,
    pub program: String,
    pub host: String,
    /// The same for two processes exactly if they can see each other's ids.
    pub pid_space: String,
    pub collector_pid: u32,
    pub rank: Option<u32>,
    pub rank_count: Option<u32>,
    /// The ranks that are traced, of which some may not have started yet.
    pub traced_ranks: Vec<RangeInclusive<u32>>,
    /// The name of its recording's file.
    pub recording: String,
}

impl Identity {
    /// The time between two looks for commands. A job of up to 5,000 ranks makes no more than a
    /// thousand looks a second.
    pub fn poll_interval(&self) -> Duration {
        Duration::from_millis(self.rank_count.unwrap_or(1).clamp(100, 5000).into())
    }
}

/// A collector's own file, which it writes anew after each command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub identity: Identity,
    /// The number of the last command that it has read. It obeys all later ones.
    pub seen: u64,
    /// As it was then, or later.
    pub status: Status,
    /// Of the latest commands that have been carried out, other than `Status`.
    pub outcomes: Vec<Outcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub command: u64,
    /// Whether this is the end of the time that a `Start` began, and not its beginning.
    pub ends_window: bool,
    /// The name of the file that it has finished.
    pub file: Option<String>,
    pub error: Option<String>,
}

impl Outcome {
    /// For a command that finishes no file.
    pub(super) fn of(command: u64, error: Option<String>) -> Self {
        Self { command, ends_window: false, file: None, error }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: State,
    /// For how long it has been recording, or stopped.
    pub state_ns: Nanos,
    pub processes: usize,
    pub steps: u64,
    /// The median of the latest steps.
    pub step_ns: Option<Nanos>,
    /// An estimate for the last few seconds.
    pub gpu_busy_percent: Option<f64>,
    /// The time since the last progress, while it records.
    pub silent_ns: Option<Nanos>,
    /// Each says what is missing from the recording.
    pub losses: Vec<String>,
    pub snapshots: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Recording,
    /// It is switched on, but the program has paused itself or is outside the selected regions.
    PausedByProgram,
    Stopped,
    /// It began paused, and has not been started yet.
    #[default]
    Waiting,
}
