//! The definitions of the segment being read. Each is decoded once, however often it is used.

use super::{
    facts::References,
    values::{take_fields, take_frame, take_operation},
};
use crate::{
    Arg, Description, EventType, Field, Frame, GpuWork, Name, ProcessId, ThreadId,
    model::name::Names,
    recording::{emit_nvtx, entry},
    varint::{take, take_bytes, take_u32},
};
use foldhash::HashMap;
use std::{collections::hash_map::Entry, rc::Rc};

/// An event type, with the names that its slices share.
struct KnownType {
    event_type: Rc<EventType>,
    name: Name,
    begin_fields: Vec<Name>,
    end_fields: Vec<Name>,
}

#[derive(Default)]
pub(super) struct Definitions {
    names: Names,
    types: HashMap<u32, KnownType>,
    pub descriptions: Vec<Rc<Description>>,
    /// The previous segment's descriptions. One is freed for each new description, which is far
    /// faster for the allocator than freeing all at once.
    forgotten: Vec<Rc<Description>>,
    pub results: Vec<Rc<Vec<Arg>>>,
    texts: Vec<Name>,
    /// All but the times and ids of a piece of work, and the thread that launched it.
    pub work: Vec<(GpuWork, Option<ThreadId>)>,
    pub frames: Vec<(u64, Rc<Frame>)>,
    frame_count: u64,
}

impl Definitions {
    pub(super) fn forget(&mut self) {
        self.names.forget();
        self.types.clear();
        self.forgotten = std::mem::take(&mut self.descriptions);
        self.results.clear();
        self.texts.clear();
        self.work.clear();
        self.frames.clear();
    }

    /// `None` if the entry is malformed.
    pub(super) fn add(
        &mut self,
        code: u8,
        mut body: &[u8],
        process: ProcessId,
        references: &References,
    ) -> Option<()> {
        let bytes = &mut body;
        match code {
            entry::DEFINE_TEXT => self.texts.push(self.names.add(bytes)),
            entry::DEFINE_WORK => {
                let name = self.texts.get(take(bytes)? as usize)?.clone();
                let (device, queue, stream) = (take_u32(bytes)?, take(bytes)?, take_u32(bytes)?);
                let thread = match take_u32(bytes)?.checked_sub(1) {
                    Some(thread) => Some(references.thread(thread)?),
                    None => None,
                };
                let operation = take_operation(bytes, &self.texts)?;
                let graph = if bytes.is_empty() { 0 } else { take_u32(bytes)? };
                let (begin, end, correlation, launch) = Default::default();
                #[rustfmt::skip]
                let work = GpuWork {
                    process, name, operation, device, queue, stream, begin, end, correlation, launch,
                    graph,
                };
                self.work.push((work, thread));
            }
            entry::DEFINE_FRAME => {
                self.frame_count += 1;
                self.frames.push((self.frame_count, Rc::new(take_frame(bytes, &self.texts)?)));
            }
            _ => self.add_typed(code, body, references)?,
        }
        Some(())
    }

    fn add_typed(&mut self, code: u8, mut body: &[u8], references: &References) -> Option<()> {
        let new_name = &mut |text: &[u8]| self.names.add(text);
        let known = match self.types.entry(take_u32(&mut body)?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let event_type = references.event_types.get(vacant.key())?.clone();
                let mut names = |fields: &[Field]| {
                    fields.iter().map(|field| new_name(field.name.as_bytes())).collect()
                };
                vacant.insert(KnownType {
                    begin_fields: names(&event_type.begin_fields),
                    end_fields: names(&event_type.end_fields),
                    name: new_name(event_type.name.as_bytes()),
                    event_type: Rc::new(event_type),
                })
            }
        };
        if code == entry::DEFINE_RESULTS {
            self.results.push(Rc::new(take_fields(body, &known.end_fields, new_name)?));
            return Some(());
        }
        let is_detailed = code == entry::DEFINE_DETAILED_SLICE;
        let name = if is_detailed { take_bytes(&mut body)? } else { std::mem::take(&mut body) };
        let name = if name.is_empty() { known.name.clone() } else { new_name(name) };
        let args = take_fields(body, &known.begin_fields, new_name)?;
        self.forgotten.pop();
        let description = Description::new(&known.event_type, name, args);
        self.descriptions.push(emit_nvtx::split(description, new_name));
        Some(())
    }
}
