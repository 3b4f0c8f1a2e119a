//! The counters in the recording that hold the CPU events of one process's threads.

use crate::polling::CpuEvent;
use foldhash::HashMap;
use rocsys_trace_schema::{CounterId, ProcessId, Recorder};

/// By tid and the name of the event.
#[derive(Default)]
pub(super) struct ThreadTracks(HashMap<(u32, &'static str), CounterId>);

impl ThreadTracks {
    /// Adds the counter if it is new, or if the recorder has dropped it along with its past.
    pub(super) fn counter(
        &mut self,
        process: ProcessId,
        tid: u32,
        event: &CpuEvent,
        recorder: &mut Recorder,
    ) -> CounterId {
        let key = (tid, event.name());
        if let Some(&id) = self.0.get(&key).filter(|&&id| recorder.has_counter(id)) {
            return id;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, id| recorder.has_counter(*id));
            self.0.reserve(self.0.len());
        }
        let id = recorder.add_counter(event.counter(process, tid));
        self.0.insert(key, id);
        id
    }
}
