//! The MPI functions that are traced, and what their arguments mean.
//!
//! Arguments are given by position, which the MPI standard fixes for every implementation.

/// The words of a call's record after its number and an unused correlation id.
pub const ARGUMENT_NAMES: [&str; 7] =
    ["comm", "comm_size", "sequence", "bytes", "peer", "tag", "root"];
/// Stands for an argument that a call does not have, or that is not known.
pub const ABSENT: u64 = u64::MAX;
/// The most arguments that a traced function takes.
pub const MAX_ARGUMENTS: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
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
pub enum Amount {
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

pub struct Call {
    /// Without `MPI_`.
    pub name: &'static str,
    pub role: Role,
    pub amount: Amount,
}

const fn call(name: &'static str, role: Role) -> Call {
    Call { name, role, amount: Amount::Unknown }
}

const fn plain(name: &'static str) -> Call {
    call(name, Role::Other)
}

const fn message(name: &'static str) -> Call {
    call(name, Role::Message { peer: 3, tag: 4, comm: 5 }).counting(1)
}

const fn probe(name: &'static str) -> Call {
    call(name, Role::Message { peer: 0, tag: 1, comm: 2 })
}

const fn collective(name: &'static str, comm: u8) -> Call {
    call(name, Role::Collective { comm, root: None })
}

const fn rooted(name: &'static str, comm: u8) -> Call {
    call(name, Role::Collective { comm, root: Some(comm - 1) })
}

impl Call {
    const fn counting(self, count: u8) -> Self {
        Self { amount: Amount::At { count, datatype: count + 1 }, ..self }
    }

    const fn counting_after(self, buffer: u8, other: u8) -> Self {
        Self { amount: Amount::UnlessInPlace { buffer, other }, ..self }
    }
}

pub const CALLS: &[Call] = &[
    call("Init", Role::Init),
    call("Init_thread", Role::Init),
    call("Finalize", Role::Finalize),
    plain("Abort"),
    message("Send"),
    message("Bsend"),
    message("Ssend"),
    message("Rsend"),
    message("Recv"),
    message("Isend"),
    message("Ibsend"),
    message("Issend"),
    message("Irsend"),
    message("Irecv"),
    message("Send_init"),
    message("Bsend_init"),
    message("Ssend_init"),
    message("Rsend_init"),
    message("Recv_init"),
    call("Sendrecv", Role::Message { peer: 3, tag: 4, comm: 10 }).counting(1),
    call("Isendrecv", Role::Message { peer: 3, tag: 4, comm: 10 }).counting(1),
    call("Sendrecv_replace", Role::Message { peer: 3, tag: 4, comm: 7 }).counting(1),
    call("Isendrecv_replace", Role::Message { peer: 3, tag: 4, comm: 7 }).counting(1),
    plain("Mrecv").counting(1),
    plain("Imrecv").counting(1),
    probe("Probe"),
    probe("Iprobe"),
    probe("Mprobe"),
    probe("Improbe"),
    plain("Start"),
    plain("Startall"),
    plain("Cancel"),
    plain("Wait"),
    plain("Waitall"),
    plain("Waitany"),
    plain("Waitsome"),
    plain("Test"),
    plain("Testall"),
    plain("Testany"),
    plain("Testsome"),
    collective("Barrier", 0),
    collective("Ibarrier", 0),
    rooted("Bcast", 4).counting(1),
    rooted("Ibcast", 4).counting(1),
    rooted("Reduce", 6).counting(2),
    rooted("Ireduce", 6).counting(2),
    rooted("Gather", 7).counting_after(0, 3),
    rooted("Igather", 7).counting_after(0, 3),
    rooted("Gatherv", 8),
    rooted("Igatherv", 8),
    rooted("Scatter", 7).counting_after(3, 0),
    rooted("Iscatter", 7).counting_after(3, 0),
    rooted("Scatterv", 8),
    rooted("Iscatterv", 8),
    collective("Allreduce", 5).counting(2),
    collective("Iallreduce", 5).counting(2),
    collective("Allgather", 6).counting(4),
    collective("Iallgather", 6).counting(4),
    collective("Allgatherv", 7),
    collective("Iallgatherv", 7),
    collective("Alltoall", 6).counting(4),
    collective("Ialltoall", 6).counting(4),
    collective("Alltoallv", 8),
    collective("Ialltoallv", 8),
    collective("Alltoallw", 8),
    collective("Ialltoallw", 8),
    collective("Reduce_scatter", 5),
    collective("Ireduce_scatter", 5),
    collective("Reduce_scatter_block", 5).counting(2),
    collective("Ireduce_scatter_block", 5).counting(2),
    collective("Scan", 5).counting(2),
    collective("Iscan", 5).counting(2),
    collective("Exscan", 5).counting(2),
    collective("Iexscan", 5).counting(2),
    // These wait for neighbours only, so they say nothing of the communicator as a whole.
    plain("Neighbor_allgather"),
    plain("Neighbor_allgatherv"),
    plain("Neighbor_alltoall"),
    plain("Neighbor_alltoallv"),
    plain("Neighbor_alltoallw"),
    plain("Ineighbor_allgather"),
    plain("Ineighbor_allgatherv"),
    plain("Ineighbor_alltoall"),
    plain("Ineighbor_alltoallv"),
    plain("Ineighbor_alltoallw"),
    call("Comm_dup", Role::Derive { new: 1 }),
    call("Comm_dup_with_info", Role::Derive { new: 2 }),
    call("Comm_create", Role::Derive { new: 2 }),
    call("Comm_split", Role::Derive { new: 3 }),
    call("Comm_split_type", Role::Derive { new: 4 }),
    call("Cart_create", Role::Derive { new: 5 }),
    call("Cart_sub", Role::Derive { new: 2 }),
    call("Graph_create", Role::Derive { new: 5 }),
    call("Dist_graph_create", Role::Derive { new: 8 }),
    call("Dist_graph_create_adjacent", Role::Derive { new: 9 }),
    call("Comm_create_group", Role::Create { new: 3 }),
    call("Intercomm_merge", Role::Create { new: 2 }),
    call("Intercomm_create", Role::Create { new: 5 }),
    call("Comm_free", Role::Free),
    call("Comm_disconnect", Role::Free),
    plain("Put").counting(1),
    plain("Get").counting(1),
    plain("Accumulate").counting(1),
    plain("Win_fence"),
    plain("Win_lock"),
    plain("Win_unlock"),
    plain("Win_flush"),
    plain("Win_flush_all"),
    plain("Win_complete"),
    plain("Win_wait"),
    plain("File_open"),
    plain("File_close"),
    plain("File_sync"),
    plain("File_read").counting(2),
    plain("File_write").counting(2),
    plain("File_read_all").counting(2),
    plain("File_write_all").counting(2),
    plain("File_read_at").counting(3),
    plain("File_write_at").counting(3),
    plain("File_read_at_all").counting(3),
    plain("File_write_at_all").counting(3),
];
