//! MPI calls, with their arguments.

use super::{Context, call_type::CallType, threads::LiveThread};
use rocsys_runtime::{
    mpi_calls::{ABSENT, ARGUMENT_NAMES, CALLS, Call, Role},
    record::{Record, api},
};
use rocsys_trace_schema::{EventType, Nanos, Roles, Value, ValueType};

pub(super) struct MpiCalls(Vec<CallType>);

fn roles_of(call: &Call) -> Roles {
    let is_collective = matches!(call.role, Role::Collective { .. } | Role::Derive { .. });
    match call.name {
        name if !is_collective || name.starts_with('I') => Roles::empty(),
        "Allreduce"
        | "Allgather"
        | "Alltoall"
        | "Reduce_scatter_block"
        | "Barrier"
        | "Comm_split" => Roles::COLLECTIVE | Roles::HOLDS_ALL_RANKS,
        "Reduce" | "Gather" | "Gatherv" | "Scan" | "Exscan" => {
            Roles::COLLECTIVE | Roles::SENDERS_LEAVE_EARLY
        }
        _ => Roles::COLLECTIVE,
    }
}

pub(super) fn is_mpi_call(record: &Record<'_>) -> bool {
    record.words().is_some_and(|([call], _)| call & api::MASK == api::MPI)
}

impl MpiCalls {
    pub(super) fn new(context: &mut Context) -> Self {
        let fields = ARGUMENT_NAMES.map(|name| (name, ValueType::Unsigned));
        let declare = |call: &Call| {
            let call = EventType::of_call(
                &format!("MPI_{}", call.name),
                "mpi_call",
                "mpi",
                roles_of(call),
            );
            CallType::declare(call, &fields, context)
        };
        Self(CALLS.iter().map(declare).collect())
    }

    pub(super) fn begin(
        &self,
        record: &Record<'_>,
        thread: &mut LiveThread,
        time: Nanos,
        context: &mut Context,
    ) -> Option<()> {
        let ([call, _, values @ ..], _) = record.words::<{ 2 + ARGUMENT_NAMES.len() }>()?;
        let args = values.map(|value| (value != ABSENT).then_some(Value::Unsigned(value)));
        let slice =
            self.0.get((call & !api::MASK) as usize)?.begin(thread, time, 0, &args, context);
        thread.calls.push(slice);
        Some(())
    }
}
