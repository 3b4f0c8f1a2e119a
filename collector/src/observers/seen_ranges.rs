//! Warns of selected regions that never occurred.

use foldhash::HashMap;
use rocsys_trace_schema::Recorder;

const NAMES_LISTED: usize = 20;

#[derive(Default)]
pub(super) struct SeenRanges {
    /// The names of the selected regions, each with its first ordinal.
    selected: Vec<(String, u64)>,
    /// For each name, its place in order of appearance and whether such a range was selected.
    seen: HashMap<String, (usize, bool)>,
}

impl SeenRanges {
    pub(super) fn new(selected: Vec<(String, u64)>) -> Self {
        Self { selected, seen: HashMap::default() }
    }

    pub(super) fn add(&mut self, name: String, is_selected: bool) {
        let place = self.seen.len();
        self.seen.entry(name).or_insert((place, false)).1 |= is_selected;
    }

    pub(super) fn warn_of_misses(&self, recorder: &mut Recorder) {
        for (name, first) in &self.selected {
            match self.seen.get(name).map(|seen| seen.1) {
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
        let mut first: Vec<_> =
            self.seen.iter().filter(|(_, seen)| seen.0 < NAMES_LISTED).collect();
        first.sort_by_key(|(_, seen)| seen.0);
        let names: Vec<_> = first.iter().map(|(name, _)| format!("{name:?}")).collect();
        match self.seen.len() - names.len() {
            _ if names.is_empty() => "none".to_owned(),
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        }
    }
}
