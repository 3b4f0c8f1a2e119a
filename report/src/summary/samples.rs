//! Turns sampled stacks into hot functions and places in the source.

use super::{
    Kind,
    rows::{RowId, Rows},
};
use foldhash::HashMap;
use rocsys_trace_schema::{Frame, Sample, SampleClock};
use std::rc::Rc;

const MAX_CACHED_FRAMES: usize = 1 << 18;
const MAX_PLACES: usize = 1 << 17;
/// Code that the user calls but did not write.
const SYSTEM_PREFIXES: [&str; 6] =
    ["/usr/lib", "/lib", "/usr/include/", "/opt/rocm", "/usr/local/cuda", "/rustc/"];
/// The same, wherever an environment or a module system has put it.
const RUNTIME_LIBRARIES: [&str; 9] = [
    "libamdhip",
    "libamd_comgr",
    "libhsa",
    "libcuda",
    "libmpi",
    "libopen-pal",
    "libstdc++",
    "libgomp",
    "libomp",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PlaceId(pub u32);

#[derive(Clone, Copy)]
struct Known {
    function: RowId,
    /// Higher where it tells the user more.
    usefulness: u8,
}

#[derive(Default)]
pub(super) struct Samples {
    frames: HashMap<(u64, Kind), Known>,
    frame_places: HashMap<u64, Option<PlaceId>>,
    place_ids: HashMap<Rc<str>, PlaceId>,
    places: Vec<Rc<str>>,
    stack: Vec<RowId>,
}

pub(super) fn function_name(frame: &Frame) -> &str {
    [&frame.function, base_name(&frame.module), "(unknown)"]
        .into_iter()
        .find(|name| !name.is_empty())
        .unwrap_or_default()
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn usefulness(frame: &Frame) -> u8 {
    let is_system = |path: &str| {
        SYSTEM_PREFIXES.iter().any(|it| path.starts_with(it)) || path.contains("/include/c++/")
    };
    let is_runtime = RUNTIME_LIBRARIES.iter().any(|it| base_name(&frame.module).starts_with(it));
    let is_own = frame.module.contains('/')
        && !is_runtime
        && !is_system(&frame.module)
        && !is_system(&frame.file);
    2 * u8::from(is_own) + u8::from(frame.line > 0)
}

impl Samples {
    pub(super) fn forget_frames(&mut self) {
        self.frames.clear();
        self.frame_places.clear();
    }

    /// Counts a sample, and gives the innermost place of the user's own code in it.
    pub(super) fn add(&mut self, sample: &Sample<'_>, rows: &mut Rows) -> Option<PlaceId> {
        let kind = match sample.clock {
            SampleClock::CpuTime => Kind::CpuSample,
            SampleClock::RealTime => Kind::RealSample,
        };
        if self.frames.len() >= MAX_CACHED_FRAMES {
            self.forget_frames();
        }
        self.stack.clear();
        let mut best = (0, sample.frames.first()?);
        for entry @ (serial, frame) in sample.frames {
            let known = *self.frames.entry((*serial, kind)).or_insert_with(|| Known {
                function: rows.find_text(kind, function_name(frame)),
                usefulness: usefulness(frame),
            });
            self.stack.push(known.function);
            if known.usefulness >= best.0 {
                best = (known.usefulness, entry);
            }
        }
        let name = function_name(&sample.frames.last()?.1);
        let row = rows.count(*self.stack.last()?, name, sample.weight);
        row.own = row.own.saturating_add(sample.weight);
        self.stack.sort_unstable();
        self.stack.dedup();
        for &function in &self.stack {
            rows[function].total = rows[function].total.saturating_add(sample.weight);
        }
        let (serial, frame) = best.1;
        if let Some(&place) = self.frame_places.get(serial) {
            return place;
        }
        let place = self.intern(frame);
        self.frame_places.insert(*serial, place);
        place
    }

    fn intern(&mut self, frame: &Frame) -> Option<PlaceId> {
        let text: Rc<str> = match frame.line {
            0 => function_name(frame).into(),
            line => format!("{}:{line} ({})", base_name(&frame.file), function_name(frame)).into(),
        };
        if !self.place_ids.contains_key(&text) && self.places.len() < MAX_PLACES {
            self.place_ids.insert(Rc::clone(&text), PlaceId(self.places.len() as u32));
            self.places.push(Rc::clone(&text));
        }
        self.place_ids.get(&text).copied()
    }

    pub(super) fn place(&self, id: PlaceId) -> String {
        self.places[id.0 as usize].to_string()
    }
}
