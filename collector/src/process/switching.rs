//! What control from outside does to one process, and asks about it.

use super::{Output, TracedProcess, unrecorded::SWITCHED_OFF};
use rocsys_runtime::shared::Switch;
use rocsys_trace_schema::{Nanos, ThreadWhereabouts, Whereabouts};

impl TracedProcess {
    /// The page for requests to the threads that follow the switch. The switch is set by [`switch`](Self::switch).
    pub(crate) fn followers(&self) -> &Switch {
        &self.memory.header().switch
    }

    /// Call once, before its first records. It may have started just as the run was switched.
    pub(crate) fn note_initial_switch(&mut self) {
        if !self.followers().is_on() {
            self.state.unrecorded.pause(SWITCHED_OFF, self.state.facts.start);
            self.state.events.note_gap();
        }
    }

    /// Lets it record, or stops that.
    pub(crate) fn switch(&mut self, time: Nanos, is_on: bool, output: &mut Output) {
        let state = &mut self.state;
        if is_on {
            state.unrecorded.resume(SWITCHED_OFF, time, &state.facts, &mut output.recorder);
        } else {
            state.unrecorded.pause(SWITCHED_OFF, time);
        }
        state.events.note_gap();
        self.followers().set(is_on);
    }

    pub(crate) fn is_paused_by_program(&self) -> bool {
        self.state.unrecorded.is_paused_by_program()
    }

    pub(crate) fn rank(&self) -> Option<u32> {
        self.state.facts.rank
    }

    pub(crate) fn progressed_at(&self) -> Option<Nanos> {
        self.progressed_at
    }

    /// Where its threads are, without their stacks. Threads in no call are left out. It has been
    /// recorded since `since`.
    pub(crate) fn whereabouts(&mut self, since: Nanos, now: Nanos) -> Whereabouts {
        let state = &mut self.state;
        let (collectives, has_gaps) = state.events.last_collectives();
        let in_calls = state.threads.live().filter_map(|thread| {
            let call = Some(state.events.call_of(thread, now)?);
            Some(ThreadWhereabouts { tid: thread.tid(), call, ..ThreadWhereabouts::default() })
        });
        Whereabouts {
            pid: state.facts.pid,
            name: state.facts.name.clone(),
            rank: state.facts.rank,
            silent_ns: now
                .saturating_sub(self.progressed_at.unwrap_or(state.facts.start).max(since)),
            has_progressed: self.progressed_at.is_some(),
            collectives,
            has_gaps,
            threads: in_calls.collect(),
            frames: Vec::new(),
        }
    }
}
