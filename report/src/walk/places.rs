//! Numbers the places in the program's own code at which stacks were taken.

use super::{own_frame::OwnFrames, samples::function_name};
use crate::text::base_name;
use foldhash::HashMap;
use rocsys_trace_schema::Frame;
use serde::{Deserialize, Serialize};
use std::{rc::Rc, sync::Arc};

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
        (self.line > 0).then(|| format!("{}:{}", base_name(&self.file), self.line))
    }
}

/// The places of one recording.
#[derive(Default)]
pub(crate) struct Places {
    frames: OwnFrames<u32>,
    numbers: HashMap<Place, u32>,
    list: Vec<Place>,
}

impl Places {
    /// The number of the innermost frame that is the program's own, or else nearest to that.
    pub(crate) fn find(&mut self, frames: &[(u64, Rc<Frame>)]) -> Option<u32> {
        self.frames.find(frames, |frame| {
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
