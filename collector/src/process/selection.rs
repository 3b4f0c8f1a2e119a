//! Warns of selected regions that never occurred.

use foldhash::HashMap;
use rocsys_trace_schema::Recorder;

const NAMES_LISTED: usize = 20;

/// The names of ranges, each with its place in order of appearance and whether one was selected.
#[derive(Default)]
pub(crate) struct Selection(HashMap<String, (usize, bool)>);

impl Selection {
    pub(crate) fn saw(&mut self, name: String, is_selected: bool) {
        let place = self.0.len();
        self.0.entry(name).or_insert((place, false)).1 |= is_selected;
    }

    pub(crate) fn warn_of_misses(&self, regions: &[(String, u64)], recorder: &mut Recorder) {
        for (name, first) in regions {
            match self.0.get(name).map(|seen| seen.1) {
                Some(true) => {}
                Some(false) => recorder.warn(format!(
                    "the selected region {name:?} occurred fewer than {first} times"
                )),
                None => recorder.warn(format!(
                    "the selected region {name:?} never occurred; ranges seen: {}",
                    self.list()
                )),
            }
        }
    }

    fn list(&self) -> String {
        let mut first: Vec<_> = self.0.iter().filter(|(_, seen)| seen.0 < NAMES_LISTED).collect();
        first.sort_by_key(|(_, seen)| seen.0);
        let names: Vec<_> = first.iter().map(|(name, _)| format!("{name:?}")).collect();
        match self.0.len() - names.len() {
            _ if names.is_empty() => "none".to_owned(),
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        }
    }
}
