//! Finds the functions of a sampled stack, and the line of the user's own code in it.

use super::{
    Kind, NameId, SharedNames,
    name_table::NameLookup,
    own_frame::{MAX_CACHED_FRAMES, OwnFrames},
};
use crate::text::base_name;
use foldhash::HashMap;
use rocsys_trace_schema::{Frame, Roles, Sample, SampleClock, python};
use std::{io, rc::Rc};

/// What reports call a clock. It is also the category of the functions that it sampled.
pub(crate) fn clock_name(clock: SampleClock) -> &'static str {
    match clock {
        SampleClock::CpuTime => "cputime",
        SampleClock::RealTime => "realtime",
    }
}

pub(crate) fn function_name(frame: &Frame) -> &str {
    [&frame.function, base_name(&frame.module), "(unknown)"]
        .into_iter()
        .find(|name| !name.is_empty())
        .unwrap_or_default()
}

#[derive(Default)]
pub(super) struct SampledFunctions {
    /// By the serial number of a frame.
    known: HashMap<(u64, SampleClock), NameId>,
    stack: Vec<NameId>,
}

impl SampledFunctions {
    /// Outermost first.
    pub(super) fn find(
        &mut self,
        sample: &Sample<'_>,
        names: &mut NameLookup<'_>,
    ) -> io::Result<&[NameId]> {
        if self.known.len() >= MAX_CACHED_FRAMES {
            self.known.clear();
        }
        self.stack.clear();
        let kind = Kind { name: "sample", category: clock_name(sample.clock) };
        for (serial, frame) in sample.frames {
            let function = match self.known.get(&(*serial, sample.clock)) {
                Some(&function) => function,
                None => {
                    let function = names.find(kind, function_name(frame), Roles::empty())?;
                    self.known.insert((*serial, sample.clock), function);
                    function
                }
            };
            self.stack.push(function);
        }
        Ok(&self.stack)
    }
}

/// Names the lines at which the samples of one recording were taken.
pub(crate) struct SourceLines<'a> {
    names: NameLookup<'a>,
    lines: OwnFrames<NameId>,
}

impl<'a> SourceLines<'a> {
    pub(crate) fn new(table: &'a SharedNames, position: usize) -> Self {
        Self { names: NameLookup::new(table, position), lines: OwnFrames::default() }
    }

    /// The innermost of the most useful frames, such as `app.c:12 (main)`.
    pub(crate) fn find(&mut self, frames: &[(u64, Rc<Frame>)]) -> Option<NameId> {
        self.lines.find(frames, |frame| {
            if frame.is_python() {
                let place = python::place(&frame.file, frame.line, &frame.function);
                return self.names.find_if_room(Kind::PYTHON_LINE, &place);
            }
            let text = match frame.line {
                0 => function_name(frame).to_owned(),
                line => format!("{}:{line} ({})", base_name(&frame.file), function_name(frame)),
            };
            self.names.find_if_room(Kind::LINE, &text)
        })
    }
}
