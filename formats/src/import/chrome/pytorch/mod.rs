//! The events that PyTorch's profiler (Kineto) writes.

mod collectives;
mod gpu;
mod header;

use super::{
    event::{Event, KnownArguments},
    ids,
};
use crate::import::{
    Cause,
    event_types::{BACKWARD_PREFIX, Class, STEP_NAME},
    json::Raw,
    trace::{AutogradNode, Description, FileTime, Relations, Trace, TypeIndex},
};
use foldhash::HashMap;
use gpu::{Gpus, WorkKind};
use rocsys_trace_schema::{EventType, Field, Roles, Value, ValueType};
use std::{io, ops::Range};

const PRODUCER: &str = "PyTorch's profiler";
/// Bounds the memory of each cache of descriptions.
const MAX_CACHED_BYTES: usize = 8 << 20;
const OPERATOR_FIELDS: [&str; 5] = ["shapes", "dtypes", "strides", "inputs", "module"];

pub(super) struct PyTorch {
    /// Whether an event or a header key that only PyTorch writes has been seen.
    is_recognised: bool,
    operator: TypeIndex,
    backward_operator: TypeIndex,
    operators: Cache,
    python_calls: Cache,
    gpu_calls: Cache,
    key: Vec<u8>,
    gpus: Gpus,
    gather: collectives::Gather,
}

/// Caches descriptions by the raw bytes of their events, since nearly all events repeat.
#[derive(Default)]
struct Cache {
    descriptions: HashMap<Box<[u8]>, Description>,
    bytes: usize,
}

impl Cache {
    #[inline]
    fn get(
        &mut self,
        key: &[u8],
        describe: impl FnOnce() -> io::Result<Description>,
    ) -> io::Result<Description> {
        const ENTRY_BYTES: usize = 64;
        if let Some(&description) = self.descriptions.get(key) {
            return Ok(description);
        }
        if self.bytes > MAX_CACHED_BYTES {
            *self = Self::default();
        }
        self.bytes += ENTRY_BYTES + key.len();
        Ok(*self.descriptions.entry(key.into()).or_insert(describe()?))
    }
}

impl PyTorch {
    pub(super) fn new(trace: &mut Trace) -> Self {
        let [operator, backward_operator] = [Roles::empty(), Roles::BACKWARD].map(|roles| {
            let texts = OPERATOR_FIELDS.map(|name| Field::new(name, ValueType::Text));
            let begin_fields = [&texts[..], &[Field::new("causal", ValueType::Unsigned)]].concat();
            let event_type = Class::OPERATOR.with(roles).event_type();
            trace.descriptions.declare(EventType { begin_fields, ..event_type })
        });
        let (operators, python_calls, gpu_calls, key, gpus) = Default::default();
        let is_recognised = false;
        Self {
            is_recognised,
            operator,
            backward_operator,
            operators,
            python_calls,
            gpu_calls,
            key,
            gpus,
            gather: None,
        }
    }

    /// Tells whether the event is one of PyTorch's.
    #[inline]
    pub(super) fn add(
        &mut self,
        phase: u8,
        time: Range<FileTime>,
        event: &Event<'_>,
        known: &KnownArguments<'_>,
        trace: &mut Trace,
    ) -> Result<bool, Cause> {
        let (name, mut relations) = (event.name.unquoted(), Relations::default());
        let is_correlated = known.correlation.is_present();
        let description = match (phase, category(event)) {
            (b'X', b"python_function") => {
                self.python_calls.get(name, || describe_python_call(&event.name.text(), trace))?
            }
            (b'X', b"cpu_op" | b"Operator") if !is_annotation(name) => {
                relations.autograd_node = known.sequence.unsigned().map(|sequence| {
                    let forward_thread = known.forward_thread.unsigned().unwrap_or(0);
                    AutogradNode { sequence, forward_thread }
                });
                collectives::note_gather(event, known, &mut self.gather);
                relations.collective = collectives::of(event, known, &self.gather, trace)?;
                self.describe_operator(event.name, known, trace)?
            }
            (b'X', b"cpu_op" | b"Operator" | b"user_annotation") => {
                relations.collective = collectives::of(event, known, &self.gather, trace)?;
                let name = event.name.text();
                trace.descriptions.of_class(
                    Class::of(EventType::MARKER_CATEGORY, &name),
                    &name,
                    &[],
                )?
            }
            (b'X', category) if is_correlated && is_gpu_api(category) => {
                trace.has_global_correlations = true;
                relations.correlation = known.correlation.unsigned().unwrap_or(0);
                self.gpu_calls.get(name, || {
                    let name = event.name.text();
                    trace.descriptions.of_class(Class::of_gpu_call(&name), &name, &[])
                })?
            }
            // Arrows repeat correlations and sequence numbers. The rest mirrors what the host did on
            // the GPU's tracks, or is about the profiler itself.
            (b's' | b'f', b"ac2g" | b"fwdbwd" | b"async_cpu_to_gpu" | b"async_gpu" | b"async")
                if self.is_recognised =>
            {
                return Ok(true);
            }
            (b's' | b'f', b"forward_backward") | (b'X', b"gpu_user_annotation" | b"cuda_sync") => {
                return Ok(true);
            }
            (b'X', b"overhead") if self.is_recognised => return Ok(true),
            (b'X', b"Trace") if event.pid.is_string() => return Ok(true),
            (b'i', _) if name == b"[memory]" => {
                return self.gpus.add_memory(time.start, event, known, trace).map(|()| true);
            }
            (b'i', _) => {
                return Ok(name == b"Record Window End" || name.starts_with(b"Iteration Start: "));
            }
            (b'X', category) if is_correlated || known.stream.is_present() => {
                let Some(kind) = WorkKind::of(category) else { return Ok(false) };
                self.is_recognised = true;
                return self.gpus.add_work(kind, time, event, known, trace).map(|()| true);
            }
            _ => return Ok(false),
        };
        self.is_recognised = true;
        let thread = ids::thread(event, &mut trace.places)?;
        trace.slice(thread, time, description, relations)?;
        Ok(true)
    }

    fn describe_operator(
        &mut self,
        name: Raw<'_>,
        known: &KnownArguments<'_>,
        trace: &mut Trace,
    ) -> io::Result<Description> {
        self.key.clear();
        for part in [name, known.shapes, known.dtypes, known.strides, known.inputs, known.module] {
            self.key.extend_from_slice(part.0);
            self.key.push(0);
        }
        self.operators.get(&self.key, || {
            let dtypes = Vec::from_iter(known.dtypes.items().into_iter().map(Raw::text)).join(",");
            let has_inputs = known.inputs.items().iter().any(|it| !it.unquoted().is_empty());
            let inputs = if has_inputs { known.inputs.compact() } else { String::new() };
            let module = known.module.text().into_owned();
            let texts = [known.shapes.compact(), dtypes, known.strides.compact(), inputs, module];
            let values = texts.each_ref().map(|it| (!it.is_empty()).then_some(Value::Text(&**it)));
            let name = name.text();
            let causal = name.contains("attention").then(|| is_causal(known.inputs)).flatten();
            let causal = [causal.map(|it| Value::Unsigned(it.into()))];
            let is_backward = name.starts_with(BACKWARD_PREFIX);
            let event_type = if is_backward { self.backward_operator } else { self.operator };
            trace.descriptions.of_type(
                event_type,
                &name,
                values.iter().chain(&causal).map(Option::as_ref),
            )
        })
    }

    pub(super) fn finish(self, trace: &mut Trace) -> Result<(), Cause> {
        if !self.is_recognised {
            return Ok(());
        }
        if trace.is_empty() && trace.losses.is_empty() && trace.unreadable_events == 0 {
            return Err(Cause::Invalid(
                "is a trace of PyTorch's profiler that recorded nothing; check that the program \
                 ran the steps that its `schedule` makes active, and save each cycle with `on_trace_ready`"
                    .into(),
            ));
        }
        trace.origin.producer = PRODUCER.into();
        // The calls of a Python thread that ran no operator have neither a pid nor a tid.
        let (main, places) = (trace.places.main_process()?, &mut trace.places);
        for thread in &mut places.threads {
            if places.processes[thread.process.index()].pid == 0 && thread.process != main {
                (thread.process, thread.label) = (main, Some("Other Python threads".into()));
            }
        }
        Ok(self.gpus.finish(trace)?)
    }
}

/// In the inputs of PyTorch's attention operators, `is_causal` follows the probability of dropout.
fn is_causal(inputs: Raw<'_>) -> Option<bool> {
    let inputs = inputs.items();
    let is_probability = |it: &Raw<'_>| it.0.contains(&b'.') && it.float().is_some();
    let dropout = inputs.iter().position(is_probability)?;
    let mut flags = inputs[dropout..].iter().map(|it| it.unquoted());
    // `_efficient_attention_forward` has the kind of mask there instead, where 0 is none.
    let mask_kind = inputs.get(dropout + 1)?.unsigned::<u8>();
    let flag = || flags.find(|it| matches!(*it, b"True" | b"False")).map(|it| it == b"True");
    mask_kind.map(|kind| kind > 0).or_else(flag)
}

/// A PyTorch that was built without Kineto writes no categories, and names its process instead.
#[inline]
fn category<'a>(event: &Event<'a>) -> &'a [u8] {
    if event.category.is_present() || event.pid.unquoted() != b"CPU functions" {
        return event.category.unquoted();
    }
    let name = event.name.text();
    let is_node = name.trim_end_matches(|it: char| it.is_ascii_digit()).ends_with("Backward");
    if is_node || name.contains("::") { b"cpu_op" } else { b"user_annotation" }
}

/// Before PyTorch 1.12, annotations had the category of operators.
#[inline]
fn is_annotation(name: &[u8]) -> bool {
    name.starts_with(STEP_NAME.as_bytes()) || name.starts_with(b"Optimizer.")
}

#[inline]
fn is_gpu_api(category: &[u8]) -> bool {
    category.ends_with(b"_runtime") || category.ends_with(b"_driver") || category == b"Runtime"
}

/// The name is `nn.Module: Linear_0`, `model.py(12): forward`, or what Python prints for a built-in.
fn describe_python_call(name: &str, trace: &mut Trace) -> io::Result<Description> {
    let descriptions = &mut trace.descriptions;
    if let Some(module) = name.strip_prefix("nn.Module: ") {
        return descriptions.of_class(Class::MODULE, module, &[]);
    }
    let parts = name.rsplit_once("): ").and_then(|(place, function)| {
        let (file, line) = place.rsplit_once('(')?;
        Some((
            function,
            [("file", Value::Text(file)), ("line", Value::Unsigned(line.parse().ok()?))],
        ))
    });
    match (parts, name.rsplit_once(" at 0x")) {
        (Some((function, place)), _) => descriptions.of_class(Class::PYTHON_CALL, function, &place),
        // Drop the address, which would give one method a different name for each object and run.
        (None, Some((method, _))) => {
            descriptions.of_class(Class::PYTHON_CALL, &format!("{method}>"), &[])
        }
        (None, None) => descriptions.of_class(Class::PYTHON_CALL, name, &[]),
    }
}
