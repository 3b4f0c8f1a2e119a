//! Warns of selected regions that never occurred.

use rocsys_trace_schema::Recorder;
use std::collections::BTreeMap;

const NAMES_LISTED: usize = 20;

/// The names of ranges, each with whether one of that name was selected.
#[derive(Default)]
pub struct Selection(BTreeMap<String, bool>);

impl Selection {
    pub fn saw(&mut self, name: String, is_selected: bool) {
        *self.0.entry(name).or_default() |= is_selected;
    }

    pub fn warn_of_misses(&self, regions: &[(String, u64)], recorder: &mut Recorder) {
        for (name, first) in regions {
            match self.0.get(name) {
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
        let names: Vec<_> =
            self.0.keys().take(NAMES_LISTED).map(|name| format!("{name:?}")).collect();
        match self.0.len() - names.len() {
            _ if names.is_empty() => "none".to_owned(),
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        }
    }
}
