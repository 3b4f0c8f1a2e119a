//! The event types of library calls.

use super::{
    Context,
    threads::{LiveThread, Open},
};
use rocsys_trace_schema::{Details, EventType, EventTypeId, Field, Nanos, Value, ValueType};

/// A declared event type; with no id if a filter leaves its slices out.
#[derive(Clone, Copy)]
pub(super) struct CallType(pub Option<EventTypeId>);

impl CallType {
    pub(super) fn declare(
        call: EventType,
        fields: &[(&str, ValueType)],
        context: &mut Context,
    ) -> Self {
        let begin_fields = fields.iter().map(|&(name, it)| Field::new(name, it)).collect();
        let is_shown = !context.options.filter.hidden_kinds.contains(&call.kind.as_str());
        Self(is_shown.then(|| context.recorder.declare(EventType { begin_fields, ..call })))
    }

    pub(super) fn begin(
        self,
        thread: &mut LiveThread,
        time: Nanos,
        correlation: u64,
        args: &[Option<Value<&str>>],
        context: &mut Context,
    ) -> Open {
        let is_covered = thread.covers(time, context);
        let details = Details { correlation, args, ..Details::default() };
        Some(context.recorder.begin_with(thread.id, time, self.0.filter(|_| is_covered)?, details))
    }
}
