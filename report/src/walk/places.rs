//! Numbers the places in the program's own code at which stacks were taken.

use super::samples::{function_name, usefulness};
use foldhash::HashMap;
use rocsys_trace_schema::Frame;
use serde::{Deserialize, Serialize};
use std::{rc::Rc, sync::Arc};

const MAX_CACHED_FRAMES: usize = 1 << 18;
/// Stacks at further places are counted as having none.
const MAX_PLACES: usize = 1 << 17;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Place {
    pub function: Arc<str>,
    /// Empty, with line 0, where there is no debug information.
    pub file: Arc<str>,
    pub line: u32,
    pub is_guessed: bool,
}

impl Place {
    /// Such as `app.c:12`.
    pub(crate) fn short_line(&self) -> Option<String> {
        let name = self.file.rsplit('/').next().filter(|_| self.line > 0)?;
        Some(format!("{name}:{}", self.line))
    }
}

/// The places of one recording.
#[derive(Default)]
pub(crate) struct Places {
    /// Both are by the serial number of a frame.
    usefulness: HashMap<u64, u8>,
    known: HashMap<u64, Option<u32>>,
    numbers: HashMap<Place, u32>,
    list: Vec<Place>,
}

impl Places {
    /// The number of the innermost frame that is the program's own, or else nearest to that.
    pub(crate) fn find(&mut self, frames: &[(u64, Rc<Frame>)]) -> Option<u32> {
        if self.usefulness.len() >= MAX_CACHED_FRAMES {
            self.usefulness.clear();
            self.known.clear();
        }
        let (serial, frame) = frames.iter().max_by_key(|(serial, frame)| {
            *self.usefulness.entry(*serial).or_insert_with(|| usefulness(frame))
        })?;
        *self.known.entry(*serial).or_insert_with(|| {
            let (function, file) = (function_name(frame).into(), frame.file.as_str().into());
            let place = Place { function, file, line: frame.line, is_guessed: frame.guessed };
            if !self.numbers.contains_key(&place) && self.list.len() < MAX_PLACES {
                self.numbers.insert(place.clone(), self.list.len() as u32);
                self.list.push(place.clone());
            }
            self.numbers.get(&place).copied()
        })
    }

    pub(crate) fn get(&self, number: u32) -> &Place {
        &self.list[number as usize]
    }
}
