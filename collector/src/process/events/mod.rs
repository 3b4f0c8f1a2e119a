//! Events of declared types. Nothing here knows a source: all comes from its declarations.

mod calls;
mod declared_type;
#[cfg(test)]
mod tests;
mod values;

pub(super) use calls::ThreadCalls;

use super::{
    Output,
    gpu::Gpu,
    gpu_request::Request,
    live_thread::{LiveThread, OpenSlice},
    recent_map::RecentMap,
};
use declared_type::DeclaredType;
use foldhash::HashMap;
use rocsys_runtime::{
    event_type::MAX_TYPES,
    gpu_calls::Effect,
    record::{CodeRole, DeclareType, DefineCode, EndWithResults},
};
use rocsys_trace_schema::{Details, Ending, Incident, Link, Nanos, Process, Value};
use values::{DecodedValues, EncodedValues, RepairedTexts};

/// An event that has begun on a thread, and awaits its end.
pub(super) struct OpenEvent {
    event_type: u32,
    pub slice: OpenSlice,
}

impl OpenEvent {
    /// For a slice that only a plain `End` ends. The ids of types count from 1.
    pub(super) fn of_no_type(slice: OpenSlice) -> Self {
        Self { event_type: 0, slice }
    }
}

/// The beginning of an event, from any of the kinds of record that have one.
pub(super) struct Event<'a> {
    pub event_type: u32,
    pub time: Nanos,
    pub end: EventEnd,
    pub correlation: u64,
    pub present: u32,
    pub arguments: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum EventEnd {
    InLaterRecord,
    Instant,
    At(Nanos),
}

/// The declared types of one process, and the links between their events.
#[derive(Default)]
pub(super) struct DeclaredEvents {
    /// By the ids that the runtime gave them.
    types: Vec<Option<Box<DeclaredType>>>,
    categories: Vec<String>,
    /// By the position of the category, and the source's own id.
    link_starts: RecentMap<(usize, u64), Link>,
    /// By their address in the process.
    code_names: HashMap<u64, String>,
    collectives: calls::Collectives,
}

impl DeclaredEvents {
    /// `None` if the record is malformed, as below.
    pub(super) fn declare(
        &mut self,
        body: DeclareType,
        bytes: &[u8],
        output: &mut Output,
    ) -> Option<&DeclaredType> {
        let index = Some(body.event_type).filter(|&id| id < MAX_TYPES)? as usize;
        let declared = DeclaredType::new(body, bytes, &mut self.categories, output)?;
        if self.types.len() <= index {
            self.types.resize_with(index + 1, || None);
        }
        Some(self.types[index].insert(Box::new(declared)))
    }

    pub(super) fn define_code(
        &mut self,
        code: DefineCode,
        path: &[u8],
        pid: u32,
        output: &mut Output,
    ) -> Option<()> {
        let role = CodeRole::from_code(code.role.try_into().ok()?)?;
        let name = output.constructs.name(pid, path, code.link_address, role);
        self.code_names.insert(code.address, name);
        Some(())
    }

    fn get(&self, event_type: u32) -> Option<&DeclaredType> {
        self.types.get(event_type as usize)?.as_deref()
    }

    /// Whether its events can be taken without waiting for the earlier records of other threads.
    pub(super) fn is_thread_local(&self, event_type: u32) -> bool {
        self.get(event_type).is_some_and(|declared| declared.is_thread_local)
    }

    pub(super) fn gpu_effect(&self, event_type: u32) -> Effect {
        self.get(event_type).and_then(|it| it.gpu_call).map_or(Effect::Other, |call| call.effect)
    }

    pub(super) fn begin(
        &mut self,
        event: Event<'_>,
        thread: &mut LiveThread,
        gpu: &mut Gpu,
        facts: &mut Process,
        output: &mut Output,
    ) -> Option<()> {
        let Event { event_type, time, end, correlation, present, arguments } = event;
        let caller = thread.python.caller.take();
        let Some(declared) = self.types.get(event_type as usize).and_then(Option::as_deref) else {
            // The declaration was dropped. A beginning and an end count as two events.
            let lost = if end == EventEnd::Instant { 1 } else { 2 };
            output.recorder.count(Incident::EventsDropped, lost);
            if end == EventEnd::InLaterRecord {
                thread.events.push(OpenEvent { event_type, slice: None });
            }
            return Some(());
        };
        let arguments = EncodedValues { fields: &declared.arguments, present, bytes: arguments };
        let is_wanted = thread.covers(time, output);
        thread.add_cost(declared.other_cost);
        let mut request = None;
        if let Some(call) = declared.gpu_call {
            thread.add_cost_of_call(call.effect, time, &declared.launch_costs);
            let request = request.insert(Request { is_wanted, ..Request::default() });
            request.read_call(call, arguments.gpu_arguments(), thread.tid(), gpu)?;
        }
        let mut link_to_slice = None;
        if let Some(mut recorded_type) = declared.id.filter(|_| is_wanted) {
            let (repaired, mut decoded) = (RepairedTexts::default(), DecodedValues::default());
            let arguments =
                if request.is_some() { arguments } else { arguments.without_absent_end() };
            arguments.decode(&mut decoded, &repaired, facts)?;
            let kind = (event_type, &declared.meaning);
            thread.calls.begin(kind, &decoded.values, time, &mut self.collectives, output);
            if let EventEnd::At(end) = end {
                thread.calls.end(&declared.meaning, None, end, output);
            }
            if let Some(request) = request.as_ref().filter(|request| request.stream != 0) {
                decoded.values.push(Some(Value::Unsigned(request.stream.into())));
            }
            if let Some(caller) = &caller {
                recorded_type = declared.add_caller(caller, &mut decoded.values, output);
            }
            if let Some(address) = decoded.code {
                decoded.name =
                    self.code_names.get(&address).map_or("(unknown code)", |it| it).as_bytes();
            }
            let link = decoded.link_end.and_then(|id| {
                let start = self.link_starts.get_mut(&(declared.category, id))?;
                Some(std::mem::replace(start, Link { ordinal: start.ordinal + 1, ..*start }))
            });
            let details = Details { name: decoded.name, correlation, args: &decoded.values, link };
            let recorder = &mut output.recorder;
            let begin = time.max(recorder.latest(thread.id));
            let slice = match end {
                EventEnd::Instant => recorder.instant_with(thread.id, time, recorded_type, details),
                _ => recorder.begin_with(thread.id, time, recorded_type, details),
            };
            let link = *link_to_slice.insert(Link { thread: thread.id, slice, begin, ordinal: 0 });
            if let Some(id) = decoded.link_start {
                self.link_starts.insert((declared.category, id), link);
            }
        }
        if let (Some(call), Some(request)) = (declared.gpu_call, &mut request) {
            request.launch = link_to_slice;
            gpu.note_call(call.effect, correlation, request);
        }
        let slice = link_to_slice.map(|link| link.slice);
        match end {
            EventEnd::InLaterRecord => thread.events.push(OpenEvent { event_type, slice }),
            EventEnd::At(end) => thread.end(slice, end, Ending::Normal, output),
            EventEnd::Instant => {}
        }
        Some(())
    }

    pub(super) fn end_with_results(
        &self,
        (end, bytes): (EndWithResults, &[u8]),
        time: Nanos,
        thread: &mut LiveThread,
        facts: &mut Process,
        output: &mut Output,
    ) -> Option<()> {
        let EndWithResults { event_type, present } = end;
        let Some(depth) = thread.events.iter().rposition(|open| open.event_type == event_type)
        else {
            thread.unmatched_end(output);
            return Some(());
        };
        // The program left any events inside this one by `longjmp`.
        while thread.events.len() > depth + 1 {
            let left = thread.events.pop()?;
            thread.end(left.slice, time, Ending::Unwound, output);
        }
        let (repaired, mut decoded) = (RepairedTexts::default(), DecodedValues::default());
        let slice = thread.events.pop()?.slice;
        let is_valid = slice.and(self.get(event_type)).is_none_or(|declared| {
            let results = EncodedValues { fields: &declared.results, present, bytes };
            results.without_absent_end().decode(&mut decoded, &repaired, facts).is_some()
        });
        if let Some(declared) = slice.and(self.get(event_type)) {
            thread.calls.end(&declared.meaning, Some(&decoded.values), time, output);
        }
        thread.end_with(slice, time, &decoded.values, output);
        is_valid.then_some(())
    }
}

impl LiveThread {
    pub(super) fn end_event(&mut self, time: Nanos, output: &mut Output) {
        match self.events.pop() {
            Some(event) => self.end(event.slice, time, Ending::Normal, output),
            None => self.unmatched_end(output),
        }
    }
}
