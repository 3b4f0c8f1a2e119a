//! Lets several threads record at once, each for another process.
//!
//! A recorder lends the stream of a process to a *branch*, which is a recorder of its own for one
//! thread. Both append whole blocks to the same file and share the facts of the run, behind locks
//! that no frequent event takes. What each event writes to has cache lines of its own, since one
//! thread that is slowed by another holds up all at the end of a pass.

use super::{Recorder, streams::Streams, table::Table};
use crate::ProcessId;

impl Recorder {
    /// A recorder that takes only the events and facts of the process that it has been
    /// [lent](Self::lend). Everything else, such as flushing, samples and the end of a process, is
    /// for `self`, once it has all its processes back. Call [`watch`](Self::watch) first.
    pub fn branch(&self) -> Self {
        Self {
            output: self.output.clone(),
            facts: self.facts.clone(),
            streams: Streams::new(self.streams.has_index),
            timelines: Table::default(),
            history: self.history.for_branch(),
            watch: self.watch.for_branch(),
        }
    }

    /// Until it is [taken back](Self::take_back), only `branch` can record `process`.
    pub fn lend(&mut self, process: ProcessId, branch: &mut Self) {
        self.streams.all[process.0].set_aside_ended(&self.timelines, &self.facts.subjects());
        self.hand_over(process, branch);
        for thread in &branch.streams.all[process.0].threads {
            branch.timelines[thread.0].nesting.reserve_cache_lines();
        }
        branch.watch.is_on = self.watch.is_on;
    }

    pub fn take_back(&mut self, process: ProcessId, branch: &mut Self) {
        branch.hand_over(process, self);
        self.streams.take_segments_of(&mut branch.streams);
        self.watch.take_findings_of(&mut branch.watch);
    }

    fn hand_over(&mut self, process: ProcessId, other: &mut Self) {
        for thread in &self.streams.all[process.0].threads {
            self.timelines.move_row(thread.0, &mut other.timelines);
        }
        self.streams.all.move_row(process.0, &mut other.streams.all);
        other.facts.types.catch_up();
    }
}
