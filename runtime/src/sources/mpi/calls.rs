//! The MPI functions that are traced, and what their arguments mean.
//!
//! Arguments are given by position, which the MPI standard fixes for every implementation.

use crate::{
    core::events::EventType,
    event_type::{EventGroup, Roles, Status},
    fields,
};

const GROUP: EventGroup<'_> =
    EventGroup { kind: "mpi_call", category: "mpi", roles: Roles::API_CALL };

fields! {
    /// Each is left out of a call that does not have it, or for which it is not known.
    pub(super) struct Arguments {
        comm: Option<u64>,
        comm_size: Option<u64>,
        sequence: Option<u64>,
        bytes: Option<u64>,
        peer: Option<u64>,
        tag: Option<u64>,
        root: Option<u64>,
    }
}

/// The most arguments that a traced function takes.
pub(super) const MAX_ARGUMENTS: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Other,
    Init,
    Finalize,
    /// Frees the communicator that its first argument points to.
    Free,
    Message {
        peer: u8,
        tag: u8,
        comm: u8,
    },
    Collective {
        comm: u8,
        root: Option<u8>,
    },
    /// A collective on its first argument, which makes a communicator.
    Derive {
        new: u8,
    },
    /// Makes a communicator in some other way.
    Create {
        new: u8,
    },
}

/// Where a count is, with its datatype.
#[derive(Clone, Copy)]
pub(super) enum Amount {
    Unknown,
    At {
        count: u8,
        datatype: u8,
    },
    /// After the buffer at that position, unless it is `MPI_IN_PLACE`; then after the other.
    UnlessInPlace {
        buffer: u8,
        other: u8,
    },
}

pub(super) struct Call {
    pub name: &'static str,
    pub operation: Operation,
    pub amount: Amount,
    pub roles: Roles,
}

const fn call(name: &'static str, operation: Operation) -> Call {
    Call { name, operation, amount: Amount::Unknown, roles: Roles::NONE }
}

const fn plain(name: &'static str) -> Call {
    call(name, Operation::Other)
}

const fn message(name: &'static str) -> Call {
    call(name, Operation::Message { peer: 3, tag: 4, comm: 5 }).counting(1)
}

const fn probe(name: &'static str) -> Call {
    call(name, Operation::Message { peer: 0, tag: 1, comm: 2 })
}

const fn collective(name: &'static str, comm: u8) -> Call {
    call(name, Operation::Collective { comm, root: None }).with(Roles::COLLECTIVE)
}

const fn rooted(name: &'static str, comm: u8) -> Call {
    call(name, Operation::Collective { comm, root: Some(comm - 1) }).with(Roles::COLLECTIVE)
}

const fn derive(name: &'static str, new: u8) -> Call {
    call(name, Operation::Derive { new }).with(Roles::COLLECTIVE)
}

impl Call {
    const fn with(self, roles: Roles) -> Self {
        Self { roles: self.roles.with(roles), ..self }
    }

    /// It only starts the collective, so its duration says nothing about waiting for other ranks.
    const fn nonblocking(self) -> Self {
        Self { roles: Roles::NONE, ..self }
    }

    const fn counting(self, count: u8) -> Self {
        Self { amount: Amount::At { count, datatype: count + 1 }, ..self }
    }

    const fn counting_after(self, buffer: u8, other: u8) -> Self {
        Self { amount: Amount::UnlessInPlace { buffer, other }, ..self }
    }
}

/// The event type of each of [`CALLS`].
pub(super) static EVENT_TYPES: [EventType<Arguments, Status>; CALLS.len()] = {
    let mut types = [const { EventType::new(&GROUP, "", Roles::NONE) }; _];
    let mut index = 0;
    while index < CALLS.len() {
        types[index] = EventType::new(&GROUP, CALLS[index].name, CALLS[index].roles);
        index += 1;
    }
    types
};

pub(super) const CALLS: &[Call] = &[
    call("MPI_Init", Operation::Init),
    call("MPI_Init_thread", Operation::Init),
    call("MPI_Finalize", Operation::Finalize),
    plain("MPI_Abort"),
    message("MPI_Send"),
    message("MPI_Bsend"),
    message("MPI_Ssend"),
    message("MPI_Rsend"),
    message("MPI_Recv"),
    message("MPI_Isend"),
    message("MPI_Ibsend"),
    message("MPI_Issend"),
    message("MPI_Irsend"),
    message("MPI_Irecv"),
    message("MPI_Send_init"),
    message("MPI_Bsend_init"),
    message("MPI_Ssend_init"),
    message("MPI_Rsend_init"),
    message("MPI_Recv_init"),
    call("MPI_Sendrecv", Operation::Message { peer: 3, tag: 4, comm: 10 }).counting(1),
    call("MPI_Isendrecv", Operation::Message { peer: 3, tag: 4, comm: 10 }).counting(1),
    call("MPI_Sendrecv_replace", Operation::Message { peer: 3, tag: 4, comm: 7 }).counting(1),
    call("MPI_Isendrecv_replace", Operation::Message { peer: 3, tag: 4, comm: 7 }).counting(1),
    plain("MPI_Mrecv").counting(1),
    plain("MPI_Imrecv").counting(1),
    probe("MPI_Probe"),
    probe("MPI_Iprobe"),
    probe("MPI_Mprobe"),
    probe("MPI_Improbe"),
    plain("MPI_Start"),
    plain("MPI_Startall"),
    plain("MPI_Cancel"),
    plain("MPI_Wait"),
    plain("MPI_Waitall"),
    plain("MPI_Waitany"),
    plain("MPI_Waitsome"),
    plain("MPI_Test"),
    plain("MPI_Testall"),
    plain("MPI_Testany"),
    plain("MPI_Testsome"),
    collective("MPI_Barrier", 0).with(Roles::HOLDS_ALL_RANKS),
    collective("MPI_Ibarrier", 0).nonblocking(),
    rooted("MPI_Bcast", 4).counting(1),
    rooted("MPI_Ibcast", 4).counting(1).nonblocking(),
    rooted("MPI_Reduce", 6).counting(2).with(Roles::SENDERS_LEAVE_EARLY),
    rooted("MPI_Ireduce", 6).counting(2).nonblocking(),
    rooted("MPI_Gather", 7).counting_after(0, 3).with(Roles::SENDERS_LEAVE_EARLY),
    rooted("MPI_Igather", 7).counting_after(0, 3).nonblocking(),
    rooted("MPI_Gatherv", 8).with(Roles::SENDERS_LEAVE_EARLY),
    rooted("MPI_Igatherv", 8).nonblocking(),
    rooted("MPI_Scatter", 7).counting_after(3, 0),
    rooted("MPI_Iscatter", 7).counting_after(3, 0).nonblocking(),
    rooted("MPI_Scatterv", 8),
    rooted("MPI_Iscatterv", 8).nonblocking(),
    collective("MPI_Allreduce", 5).counting(2).with(Roles::HOLDS_ALL_RANKS),
    collective("MPI_Iallreduce", 5).counting(2).nonblocking(),
    collective("MPI_Allgather", 6).counting(4).with(Roles::HOLDS_ALL_RANKS),
    collective("MPI_Iallgather", 6).counting(4).nonblocking(),
    collective("MPI_Allgatherv", 7),
    collective("MPI_Iallgatherv", 7).nonblocking(),
    collective("MPI_Alltoall", 6).counting(4).with(Roles::HOLDS_ALL_RANKS),
    collective("MPI_Ialltoall", 6).counting(4).nonblocking(),
    collective("MPI_Alltoallv", 8),
    collective("MPI_Ialltoallv", 8).nonblocking(),
    collective("MPI_Alltoallw", 8),
    collective("MPI_Ialltoallw", 8).nonblocking(),
    collective("MPI_Reduce_scatter", 5),
    collective("MPI_Ireduce_scatter", 5).nonblocking(),
    collective("MPI_Reduce_scatter_block", 5).counting(2).with(Roles::HOLDS_ALL_RANKS),
    collective("MPI_Ireduce_scatter_block", 5).counting(2).nonblocking(),
    collective("MPI_Scan", 5).counting(2).with(Roles::SENDERS_LEAVE_EARLY),
    collective("MPI_Iscan", 5).counting(2).nonblocking(),
    collective("MPI_Exscan", 5).counting(2).with(Roles::SENDERS_LEAVE_EARLY),
    collective("MPI_Iexscan", 5).counting(2).nonblocking(),
    // These wait for neighbours only, so they say nothing of the communicator as a whole.
    plain("MPI_Neighbor_allgather"),
    plain("MPI_Neighbor_allgatherv"),
    plain("MPI_Neighbor_alltoall"),
    plain("MPI_Neighbor_alltoallv"),
    plain("MPI_Neighbor_alltoallw"),
    plain("MPI_Ineighbor_allgather"),
    plain("MPI_Ineighbor_allgatherv"),
    plain("MPI_Ineighbor_alltoall"),
    plain("MPI_Ineighbor_alltoallv"),
    plain("MPI_Ineighbor_alltoallw"),
    derive("MPI_Comm_dup", 1),
    derive("MPI_Comm_dup_with_info", 2),
    derive("MPI_Comm_create", 2),
    derive("MPI_Comm_split", 3).with(Roles::HOLDS_ALL_RANKS),
    derive("MPI_Comm_split_type", 4),
    derive("MPI_Cart_create", 5),
    derive("MPI_Cart_sub", 2),
    derive("MPI_Graph_create", 5),
    derive("MPI_Dist_graph_create", 8),
    derive("MPI_Dist_graph_create_adjacent", 9),
    call("MPI_Comm_create_group", Operation::Create { new: 3 }),
    call("MPI_Intercomm_merge", Operation::Create { new: 2 }),
    call("MPI_Intercomm_create", Operation::Create { new: 5 }),
    call("MPI_Comm_free", Operation::Free),
    call("MPI_Comm_disconnect", Operation::Free),
    plain("MPI_Put").counting(1),
    plain("MPI_Get").counting(1),
    plain("MPI_Accumulate").counting(1),
    plain("MPI_Win_fence"),
    plain("MPI_Win_lock"),
    plain("MPI_Win_unlock"),
    plain("MPI_Win_flush"),
    plain("MPI_Win_flush_all"),
    plain("MPI_Win_complete"),
    plain("MPI_Win_wait"),
    plain("MPI_File_open"),
    plain("MPI_File_close"),
    plain("MPI_File_sync"),
    plain("MPI_File_read").counting(2),
    plain("MPI_File_write").counting(2),
    plain("MPI_File_read_all").counting(2),
    plain("MPI_File_write_all").counting(2),
    plain("MPI_File_read_at").counting(3),
    plain("MPI_File_write_at").counting(3),
    plain("MPI_File_read_at_all").counting(3),
    plain("MPI_File_write_at_all").counting(3),
];
