//! Sampled call stacks, while they wait to be written.

use super::{BlobId, FileTime, Trace, descriptions::Stored};
use crate::import::event_types::Class;
use rocsys_trace_schema::{Frame, Nanos, SampleClock, ThreadId, Value, sortable_record};
use std::{io, ops::Range, rc::Rc};

sortable_record! {
    pub(super) struct SampleRecord {
        pub time: Nanos,
        pub thread: ThreadId,
        pub weight: Nanos,
        pub is_real_time: bool,
        pub frames: BlobId,
    }
}

impl SampleRecord {
    pub(super) fn clock(&self) -> SampleClock {
        if self.is_real_time { SampleClock::RealTime } else { SampleClock::CpuTime }
    }
}

impl Trace {
    /// Adds a stack, outermost frame first, that stands for all of `time`.
    pub(in crate::import) fn sample(
        &mut self,
        thread: ThreadId,
        time: Range<FileTime>,
        clock: SampleClock,
        frames: &[Frame],
    ) -> io::Result<()> {
        let Some((begin, time)) = self.count_event(time) else { return Ok(()) };
        self.places.cover(thread, begin, time);
        let values = Vec::from_iter(frames.iter().flat_map(
            |Frame { function, module, file, line, .. }| {
                let [function, module, file] =
                    [function, module, file].map(|it| Value::Text(&**it));
                [function, module, file, Value::Unsigned((*line).into())]
            },
        ));
        let unused_type = self.descriptions.type_of(Class::RANGE);
        let frames = self.descriptions.of_type(unused_type, "", values.iter().map(Some))?.id;
        let is_real_time = clock == SampleClock::RealTime;
        self.samples.push(SampleRecord { time, thread, weight: time - begin, is_real_time, frames })
    }
}

pub(super) fn stored_frames(stored: &[u8]) -> Vec<Rc<Frame>> {
    let mut stored = Stored(stored);
    stored.slice();
    let values = Vec::from_iter(stored.values().flatten());
    let frames = values.as_chunks().0.iter().map(|[function, module, file, line]| {
        let [function, module, file] = [function, module, file].map(Value::to_string);
        let line = if let Value::Unsigned(line) = line { *line as u32 } else { 0 };
        Rc::new(Frame { function, module, file, line, ..Frame::default() })
    });
    frames.collect()
}
