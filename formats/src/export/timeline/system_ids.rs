//! The process and thread ids that a trace shows.

use foldhash::{HashMap, HashSet};

/// Keeps process and thread ids apart where runs from several hosts share a trace.
#[derive(Default)]
pub(crate) struct SystemIds {
    of_earlier_runs: HashSet<u32>,
    of_this_run: HashMap<u32, u32>,
    invented: u32,
}

impl SystemIds {
    /// Linux gives out no pid or tid this high.
    const FIRST_FREE: u32 = 1 << 22;

    pub(crate) fn start_run(&mut self) {
        self.of_earlier_runs.extend(self.of_this_run.drain().map(|(id, _)| id));
    }

    /// The id to show for a pid or tid of this run.
    pub(crate) fn show(&mut self, id: u32) -> u32 {
        let is_taken = self.of_earlier_runs.contains(&id);
        let shown = self.of_this_run.get(&id).copied();
        let shown = shown.unwrap_or_else(|| if is_taken { self.invent() } else { id });
        self.of_this_run.insert(id, shown);
        shown
    }

    /// An id that no process or thread has.
    pub(crate) fn invent(&mut self) -> u32 {
        self.invented += 1;
        Self::FIRST_FREE + self.invented
    }
}
