//! MPI calls, with their arguments.

use super::{Context, threads::LiveThread};
use rocsys_runtime::{
    mpi_calls::{ABSENT, ARGUMENT_NAMES, CALLS},
    record::{Record, api},
};
use rocsys_trace_schema::{Arg, Label, Nanos, SliceKind, Value};

pub(super) struct MpiCalls {
    names: Vec<Label>,
    argument_names: [Label; ARGUMENT_NAMES.len()],
}

impl Default for MpiCalls {
    fn default() -> Self {
        Self {
            names: CALLS.iter().map(|call| Label::new(format!("MPI_{}", call.name))).collect(),
            argument_names: ARGUMENT_NAMES.map(Label::new),
        }
    }
}

pub(super) fn is_mpi_call(record: &Record<'_>) -> bool {
    record.words().is_some_and(|([call], _)| call & api::MASK == api::MPI)
}

impl MpiCalls {
    pub(super) fn begin(
        &self,
        record: &Record<'_>,
        thread: &mut LiveThread,
        time: Nanos,
        context: &mut Context,
    ) -> Option<()> {
        let ([call, _, values @ ..], _) = record.words::<{ 2 + ARGUMENT_NAMES.len() }>()?;
        let name = self.names.get((call & !api::MASK) as usize)?;
        let slice = thread.keeps(SliceKind::MpiCall, time, context).then(|| {
            let given = self.argument_names.iter().zip(values).filter(|it| it.1 != ABSENT);
            let args: Vec<_> =
                given.map(|(name, value)| Arg { name, value: Value::Unsigned(value) }).collect();
            context.recorder.begin_with_args(thread.id, time, SliceKind::MpiCall, name, 0, &args)
        });
        thread.calls.push(slice);
        Some(())
    }
}
