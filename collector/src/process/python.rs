//! The Python code, stacks and calls that the threads of a process have told of.

use super::{Output, events::OpenEvent, live_thread::LiveThread};
use crate::python::Function;
use foldhash::HashMap;
use rocsys_runtime::{
    python::{MAX_DEPTH, Version, stack_slot, unpack_frame},
    record::{DefinePythonCode, DefinePythonStack},
};
use rocsys_trace_schema::{
    Details, EventType, EventTypeId, Field, LastDefinition, Nanos, Roles, Value, ValueType, python,
};
use std::{mem, sync::Arc};

/// The most frames that the stack of a slice shows, which are the innermost.
const MAX_SHOWN_FRAMES: usize = 64;
const TRUNCATED: &str = "[truncated]";

/// Where in Python an event was caused.
pub(super) struct Caller {
    pub line: String,
    pub stack: String,
}

/// What a thread has sent so far of a definition, and the stack of its next event.
#[derive(Default)]
pub(super) struct PythonThread {
    code: Option<(DefinePythonCode, Vec<u8>)>,
    frames: Vec<u64>,
    pub caller: Option<Arc<Caller>>,
}

struct Code {
    function: Function,
    call: LastDefinition,
}

#[derive(Default)]
pub(super) struct PythonProcess {
    /// By address.
    codes: HashMap<u64, Code>,
    /// By slot, each with its hash.
    stacks: HashMap<usize, (u64, Arc<Caller>)>,
    call_type: Option<EventTypeId>,
}

impl PythonProcess {
    /// Takes the next part of the texts of a code object. `None` if a record is malformed, as below.
    pub(super) fn add_code_text(&mut self, text: &[u8], thread: &mut PythonThread) -> Option<()> {
        let (definition, mut texts) = thread.code.take()?;
        texts.extend(text);
        let [name, file, table] = definition.lens.map(|len| len as usize);
        if texts.len() < name + file + table {
            thread.code = Some((definition, texts));
            return Some(());
        }
        let lines = (definition.first_line, texts.split_off(name + file));
        let ((name, file), [name_width, file_width, _]) = (texts.split_at(name), definition.widths);
        let (version, texts) =
            (Version::from_code(definition.version), [(name, name_width), (file, file_width)]);
        let function = Function::new(version, texts, lines, definition.is_hidden != 0);
        self.codes.insert(definition.address, Code { function, call: LastDefinition::default() });
        Some(())
    }

    pub(super) fn define_code(
        &mut self,
        definition: DefinePythonCode,
        thread: &mut PythonThread,
    ) -> Option<()> {
        self.codes.remove(&definition.address);
        thread.code = Some((definition, Vec::new()));
        self.add_code_text(&[], thread)
    }

    pub(super) fn define_stack(
        &mut self,
        part: DefinePythonStack,
        frames: &[u8],
        thread: &mut PythonThread,
    ) -> Option<()> {
        thread.frames.truncate(part.first as usize);
        (thread.frames.len() as u64 == part.first && thread.frames.len() <= MAX_DEPTH)
            .then_some(())?;
        thread.frames.extend(frames.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
        if part.is_last != 0 {
            match self.caller(&mem::take(&mut thread.frames), part.is_truncated != 0) {
                Some(it) => self.stacks.insert(stack_slot(part.hash), (part.hash, Arc::new(it))),
                None => self.stacks.remove(&stack_slot(part.hash)),
            };
        }
        Some(())
    }

    /// `packed` has the innermost frame first.
    fn caller(&self, packed: &[u64], is_truncated: bool) -> Option<Caller> {
        let frames = packed.iter().rev().map(|&word| {
            let (address, instruction) = unpack_frame(word);
            let function = &self.codes.get(&address)?.function;
            Some((function, instruction.and_then(|it| function.line(it)).unwrap_or(0)))
        });
        let mut frames: Vec<_> = frames.collect::<Option<_>>()?;
        frames.retain(|(function, _)| !function.is_hidden);
        let place = |&(it, line): &(&Function, u32)| python::place(&it.file, line, &it.name);
        let line = place(frames.iter().max_by_key(|(function, _)| function.owner)?);
        let left_out = frames.len().saturating_sub(MAX_SHOWN_FRAMES);
        let mut stack =
            Vec::from_iter((is_truncated || left_out > 0).then(|| TRUNCATED.to_owned()));
        stack.extend(frames[left_out..].iter().map(place));
        Some(Caller { line, stack: stack.join("\n") })
    }

    pub(super) fn set_stack(&self, hash: u64, thread: &mut PythonThread) {
        let known = self.stacks.get(&stack_slot(hash)).filter(|known| known.0 == hash);
        thread.caller = known.map(|known| Arc::clone(&known.1));
    }

    #[inline(always)]
    pub(super) fn begin_call(
        &mut self,
        code: u64,
        time: Nanos,
        thread: &mut LiveThread,
        output: &mut Output,
    ) {
        let call_type = *self.call_type.get_or_insert_with(|| output.recorder.declare(call_type()));
        let code = self.codes.get(&code).filter(|_| thread.covers(time, output));
        let slice = code.map(|Code { function, call }| {
            let Function { name, file, first_line, .. } = function;
            let args = [Some(Value::Text(&**file)), Some(Value::Unsigned((*first_line).into()))];
            let details = Details { name: name.as_bytes(), args: &args, ..Details::default() };
            output.recorder.begin_again(thread.id, time, call_type, details, call)
        });
        thread.events.push(OpenEvent::of_no_type(slice));
    }
}

#[cold]
fn call_type() -> EventType {
    EventType {
        begin_fields: vec![
            Field::new("file", ValueType::Text),
            Field::new("line", ValueType::Unsigned),
        ],
        ..EventType::new("python_call", "python", Roles::PYTHON_CALL)
    }
}
