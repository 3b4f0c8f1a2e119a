//! The events of any writer of Chrome's format: ranges, instants, counters, arrows and names.

use super::{
    CHROME_PRODUCER,
    event::Event,
    ids,
    pairs::{Edge, Pairs},
    rocsys,
};
use crate::import::{
    Cause,
    event_types::Class,
    json::Raw,
    trace::{Description, FileTime, FlowPhase, Relations, Trace},
};
use foldhash::{HashMap, fast::FixedState};
use rocsys_trace_schema::{Counter, CounterId, ProcessId, Value};
use std::{borrow::Cow, collections::BTreeMap, hash::BuildHasher, io, ops::Range};

pub(super) struct AnyWriter {
    pairs: Pairs,
    counters: HashMap<(ProcessId, String), CounterId>,
    /// Whether rocsys wrote the file, which its first event shows.
    is_ours: bool,
    unknown_phases: BTreeMap<char, u64>,
}

pub(super) fn read_metadata(event: &Event<'_>, trace: &mut Trace) -> Result<(), Cause> {
    let name = event.args.get("name").text().trim().to_owned();
    match event.name.unquoted() {
        b"process_name" if !name.is_empty() => {
            let process = ids::process(event, &mut trace.places)?;
            trace.places.processes[process.index()].name = name;
        }
        b"thread_name" if !name.is_empty() => {
            let thread = ids::thread(event, &mut trace.places)?;
            trace.places.threads[thread.index()].label = Some(name);
        }
        _ => {}
    }
    Ok(())
}

/// Converts an argument. An array or an object is kept as JSON text.
fn value_of(raw: Raw<'_>) -> Value<Cow<'_, str>> {
    let is_whole = raw.0.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-'));
    let whole = || raw.unsigned().map(Value::Unsigned).or_else(|| raw.signed().map(Value::Signed));
    match raw.0.first() {
        Some(b'"') => Value::Text(raw.text()),
        Some(b'[' | b'{') => Value::Text(Cow::Owned(raw.compact())),
        _ => (is_whole.then(whole).flatten())
            .or_else(|| raw.float().map(Value::Float))
            .unwrap_or_else(|| Value::Text(raw.text())),
    }
}

/// Describes a slice that has the members of `args`, which are objects, as its arguments.
pub(super) fn describe(
    class: Class<'_>,
    name: &str,
    args: &[Raw<'_>],
    is_wanted: impl Fn(&str) -> bool,
    trace: &mut Trace,
) -> io::Result<Description> {
    let mut values = Vec::new();
    for object in args {
        object.for_each_member(|key, value| {
            let key = String::from_utf8_lossy(key);
            if is_wanted(&key) {
                values.push((key, value_of(value)));
            }
        });
    }
    let arguments = values.iter().map(|(key, value)| {
        let value = match *value {
            Value::Unsigned(number) => Value::Unsigned(number),
            Value::Signed(number) => Value::Signed(number),
            Value::Float(number) => Value::Float(number),
            Value::Text(ref text) => Value::Text(&**text),
            _ => unreachable!("JSON has no other values"),
        };
        (&**key, value)
    });
    trace.descriptions.of_class(class, name, &Vec::from_iter(arguments))
}

fn hash(parts: &[Raw<'_>]) -> u64 {
    FixedState::default().hash_one(Vec::from_iter(parts.iter().map(|part| part.unquoted())))
}

impl AnyWriter {
    pub(super) fn new(trace: &Trace) -> Self {
        let (counters, unknown_phases) = Default::default();
        Self { pairs: Pairs::new(&trace.store), counters, is_ours: false, unknown_phases }
    }

    pub(super) fn add(
        &mut self,
        phase: u8,
        time: Range<FileTime>,
        event: &Event<'_>,
        trace: &mut Trace,
    ) -> Result<(), Cause> {
        self.is_ours = self.is_ours || rocsys::is_statement_of_trust(event);
        if self.is_ours && rocsys::add(phase, time.clone(), event, trace)? {
            return Ok(());
        } else if phase == b'C' {
            return self.add_readings(time.start, event, trace);
        }
        let thread = ids::thread(event, &mut trace.places)?;
        let mut flow =
            |phase, key: &[Raw<'_>]| trace.flow_point(thread, time.start, hash(key), phase);
        let arrow = [event.category, event.name, event.id];
        match phase {
            b's' => flow(FlowPhase::Start, &arrow)?,
            b't' => flow(FlowPhase::Step, &arrow)?,
            b'f' if event.binding.is_present() => flow(FlowPhase::End, &arrow)?,
            b'f' => flow(FlowPhase::EndAtNextSlice, &arrow)?,
            b'X' | b'B' => match (event.flow_in.0 == b"true", event.flow_out.0 == b"true") {
                (true, true) => flow(FlowPhase::Step, &[event.id])?,
                (true, false) => flow(FlowPhase::End, &[event.id])?,
                (false, true) => flow(FlowPhase::Start, &[event.id])?,
                (false, false) => {}
            },
            _ => {}
        }
        match phase {
            b's' | b't' | b'f' => {}
            b'X' | b'i' | b'I' | b'R' | b'n' | b'T' | b'p' => {
                let (category, name) = (event.category.text(), event.name.text());
                let class = Class::of(&category, &name);
                let class = if phase == b'X' { class } else { class.instant() };
                let description = describe(class, &name, &[event.args], |_| true, trace)?;
                trace.slice(thread, time, description, Relations::default())?;
            }
            b'B' | b'E' => {
                let edge = Edge { track: thread.0.into(), is_end: phase == b'E', is_async: false };
                self.pairs.add(edge, thread, time.start, event, trace)?;
            }
            b'b' | b'e' | b'S' | b'F' => {
                let track = hash(&[event.pid, event.category, event.id]);
                let edge = Edge { track, is_end: matches!(phase, b'e' | b'F'), is_async: true };
                self.pairs.add(edge, thread, time.start, event, trace)?;
            }
            _ => *self.unknown_phases.entry(phase.into()).or_default() += 1,
        }
        Ok(())
    }

    fn add_readings(
        &mut self,
        time: FileTime,
        event: &Event<'_>,
        trace: &mut Trace,
    ) -> Result<(), Cause> {
        let (process, mut series) = (ids::process(event, &mut trace.places)?, Vec::new());
        event.args.for_each_member(|key, value| series.push((key, value.float())));
        for (key, value) in series {
            let key = String::from_utf8_lossy(key);
            let Some(value) = value else {
                trace.unreadable_events += 1;
                continue;
            };
            let parts = [event.name.text(), event.id.text(), key.clone()];
            let title = Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join(" ");
            let counter = match self.counters.get(&(process, title.clone())) {
                Some(&counter) => counter,
                None => {
                    let counter = match self.is_ours {
                        true => rocsys::counter(event, &key),
                        false => Counter {
                            name: title.clone(),
                            title: title.clone(),
                            ..Counter::default()
                        },
                    };
                    let counter = trace.places.add_counter(Counter { process, ..counter })?;
                    *self.counters.entry((process, title)).or_insert(counter)
                }
            };
            trace.reading(counter, time, value)?;
        }
        Ok(())
    }

    pub(super) fn finish(self, trace: &mut Trace) -> io::Result<()> {
        trace.origin.producer = CHROME_PRODUCER.into();
        for (phase, count) in self.unknown_phases {
            trace.leave_out(&format!("events of the phase {phase:?}"), count);
        }
        self.pairs.finish(trace)
    }
}
