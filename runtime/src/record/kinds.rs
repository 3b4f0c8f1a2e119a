//! The table of record kinds, each with the type of its body.

use super::body::{EVENT, THREAD_LOCAL, record_kinds};

record_kinds! {
    // Probes. The argument of an entry or an exit is its site.

    /// Control came back to a frame by an exception or `longjmp`. The argument is a loop depth.
    Resync: THREAD_LOCAL {}
    /// A probed function or loop begins.
    Enter: EVENT {}
    /// An [`Enter`] by a tail call, whose function stays open at the same key.
    EnterByJump: EVENT {}
    Exit: EVENT {}
    /// Followed by the site's name.
    DefineSite {
        site: u32,
        /// 0 for a function.
        loop_depth: u32,
    }
    /// The site records no more.
    Throttled {
        site: u32,
        /// The number of its counter from 1 up, or 0 if it has none.
        counter: u32,
    }
    /// Tail calls return to this stub, which stands for the return address of their function.
    TailCall { stub: u64, return_address: u64 }
    /// A stack other than the thread's first, such as a coroutine's.
    Stack { start: u64, len: u64, is_for_signals: u64 }

    // Ranges and marks.

    /// Followed by the name.
    Push: EVENT | THREAD_LOCAL {}
    Pop: EVENT | THREAD_LOCAL {}
    /// Followed by the text.
    Mark: EVENT | THREAD_LOCAL {}
    /// Begins a range that any thread may stop. Followed by the name.
    Start: EVENT { id: u64, is_shown: u64 }
    Stop: EVENT { id: u64 }
    /// Followed by the domain's name.
    DefineDomain { domain: u64 }
    /// Followed by the name.
    DomainPush: EVENT { domain: u64, level: u64 }
    DomainPop: EVENT | THREAD_LOCAL { domain: u64, level: u64 }
    /// Followed by the text.
    DomainMark: EVENT { domain: u64 }
    /// Followed by the name.
    DomainStart: EVENT { domain: u64, id: u64 }
    /// A range was seen while regions are selected. Followed by its name.
    RangeSeen { is_selected: u64 }

    // Events of declared types. Each but `End` is followed by values, and `present` has a bit for
    // each field that has one: see `event_type`.

    /// Only [`Declaration`](crate::event_type::Declaration) writes and reads this.
    DeclareType {
        roles: u64,
        event_type: u32,
        padding: u32,
        argument_count: u8,
        result_count: u8,
        gpu_effect: u8,
        is_per_thread: u8,
        copy_kind: u32,
    }
    /// Says where the code of a [`CodeName`](crate::event_type::CodeName) lies. Followed by the
    /// path of its file.
    DefineCode {
        address: u64,
        link_address: u64,
        /// The code of a [`CodeRole`].
        role: u64,
    }
    Begin: EVENT {
        event_type: u32,
        present: u32,
        /// Ties a call of a GPU runtime to its work; otherwise 0.
        correlation: u64,
    }
    /// A [`Begin`] at a past time, which is `CLOCK_BOOTTIME`.
    BeginEarlier: EVENT { event_type: u32, present: u32, begin: u64 }
    /// Ends the innermost slice that a [`Begin`] of this thread began.
    End: EVENT | THREAD_LOCAL {}
    /// Ends the innermost one of this type.
    EndWithResults: EVENT | THREAD_LOCAL { event_type: u32, present: u32 }
    /// Begins a slice that need not nest, and that a [`Stop`] with the same id ends.
    BeginStarted: EVENT { event_type: u32, present: u32, id: u64 }
    /// A slice that is too short to time.
    Instant: EVENT { event_type: u32, present: u32 }
    /// A slice that has ended already. Its times are `CLOCK_BOOTTIME`.
    Completed: EVENT { event_type: u32, present: u32, begin: u64, end: u64 }

    // GPU work that is reported once it has finished. Times are `CLOCK_BOOTTIME`.

    /// Followed by the name, if it is a kernel.
    HipWork: EVENT {
        correlation: u64,
        begin: u64,
        end: u64,
        queue: u64,
        bytes: u64,
        /// OpenCL's number for the type of command.
        command: u32,
        /// The driver's number for the GPU.
        node: u32,
    }
    /// Followed by the name.
    CudaKernel: EVENT {
        correlation: u64,
        begin: u64,
        end: u64,
        device: u32,
        stream: u32,
        /// In blocks.
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u64,
    }
    CudaTransfer: EVENT {
        correlation: u64,
        begin: u64,
        end: u64,
        device: u32,
        stream: u32,
        bytes: u64,
        is_fill: u32,
        /// A `CUpti_ActivityMemcpyKind`, unless it is a fill.
        copy_kind: u32,
    }

    /// One whole replay of a graph. Its [`CudaGraphLaunch`] tells the rest.
    CudaGraph: EVENT { correlation: u64, begin: u64, end: u64, stream: u64 }
    /// The call that has just begun launches a graph whose replays can be recorded whole.
    CudaGraphLaunch {
        correlation: u32,
        /// Whether this one is.
        is_whole: u32,
        /// Counts the graphs of the process from 1.
        graph: u32,
        device: u32,
    }
    /// What the GPU's runtime has taken of the thread's time, because it is traced.
    TracingCost { nanos: u64 }

    // GPU work that is seen twice: as it is queued, and once it has finished. The two records
    // share a ticket, which is unique in the process. Work that was queued and never finished is
    // therefore counted exactly, however the process ends.

    /// Followed by the kernel's symbol. A later definition of the same id replaces it.
    DefineKernel {
        id: u64,
        /// Whether the counts of registers are known.
        has_registers: u32,
        scalar_registers: u32,
        vector_registers: u32,
        accumulator_registers: u32,
    }
    KernelQueued: EVENT {
        ticket: u64,
        /// That of the call that queued it.
        correlation: u64,
        kernel: u64,
        queue: u64,
        /// The driver's number for the GPU.
        node: u64,
        /// In work-items.
        grid: [u32; 3],
        workgroup: [u32; 3],
        shared_bytes: u32,
        /// For each work-item.
        scratch_bytes: u32,
    }
    CopyQueued: EVENT {
        ticket: u64,
        correlation: u64,
        bytes: u64,
        source: u64,
        destination: u64,
        node: u64,
        is_from_device: u32,
        is_to_device: u32,
    }
    /// Times are `CLOCK_BOOTTIME`.
    WorkFinished: EVENT { ticket: u64, begin: u64, end: u64 }
    /// One of the transfers by which HIP carries out a copy, timed from ROCr's signal. It comes
    /// before the [`HipWork`] of that copy.
    HipTransfer { correlation: u64, begin: u64, end: u64, bytes: u64 }
    /// The GPU's runtime refused the work, so none is missing.
    WorkRefused: EVENT { ticket: u64 }
    /// Work of this call ran, and its true times cannot be had.
    WorkUntimed: EVENT { correlation: u64, is_kernel: u64 }

    // What tells whether all GPU work was reported.

    /// The launch gives no kernel.
    LaunchFailed { correlation: u64 }
    /// A call other than a plain launch is to give at least one record.
    WorkDue { correlation: u64, may_be_empty_graph: u64 }
    /// A call in a pause, whose work is left out too.
    GpuCallHidden { event_type: u32, correlation: u32 }
    /// The GPU's runtime had no room for this many records.
    GpuRecordsDropped { count: u64 }
    /// A HIP that was already loaded is traced from now on.
    HipJoined {}
    /// HIP has reported all that it is going to.
    HipFlushed {}

    /// The bytes that a framework's allocator has handed out, and those that it holds.
    GpuMemory: EVENT { device: u64, allocated: u64, reserved: u64 }
    // Python. A code object is known by its address, until a later definition replaces it.

    /// How to read the stacks of all threads from outside. All but the version are addresses in
    /// the process, or offsets.
    PythonInterpreter {
        /// The [`code`](crate::python::Version::code) of its version.
        version: u64,
        /// Holds the first thread state.
        thread_list: u64,
        /// Of the `pthread_t` in a thread state, and of the thread's id in what that points to.
        pthread_offset: u32,
        tid_offset: u32,
        code_type: u64,
        /// Holds a number that changes whenever a code object is freed.
        freed_code_count: u64,
        /// The start and the end of a structure whose only futexes are those of the global lock.
        around_gil: [u64; 2],
    }
    /// The thread's next [`PythonCodeText`]s hold its name, its file and its line table.
    DefinePythonCode {
        address: u64,
        version: u32,
        first_line: u32,
        /// Of those three, in bytes; and the bytes in each of their characters.
        lens: [u32; 3],
        widths: [u8; 3],
        is_hidden: u8,
    }
    PythonCodeText {}
    /// Followed by [packed](crate::python::pack_frame) frames, innermost first, which continue
    /// the `first` that the thread has sent of this stack.
    DefinePythonStack { hash: u64, first: u64, is_last: u32, is_truncated: u32 }
    /// The thread's next event of a declared type has this stack.
    PythonStack { hash: u64 }
    /// An [`End`] ends it.
    PythonCall: EVENT { code: u64 }

    // Threads.

    /// The ring is now this thread's. Followed by the name that the system has for it.
    ThreadStart { thread_id: u64 }
    ThreadEnd {}
    /// What a full ring has cost since the last record.
    Delay { dropped_events: u64, waited_nanos: u64 }
    Pause {
        /// A thread id, [`WHOLE_PROCESS`] or [`OUTSIDE_SELECTION`].
        subject: u64,
        is_paused: u64,
    }
    /// A [`Pause`] that has been in force since the process began.
    PausedFromStart { subject: u64 }

    // Facts about the process. Each of the first five is followed by a name.

    NameThread {}
    NameThreadById { thread_id: u64 }
    NameDevice { index: u64 }
    NameStream { handle: u64 }
    /// For a GPU runtime that numbers its streams itself.
    NameStreamById { id: u64 }
    /// Followed by its architecture, product and UUID, a line each.
    Device { index: u32, node: u32 }
    /// A node that is a CPU.
    HostNode { node: u64 }
    /// The process's rank in its job.
    Rank { rank: u64 }

    // For the statement of trust.

    /// The program made a harmless mistake.
    Mistake {
        /// The code of a [`Misuse`].
        misuse: u64,
    }
    /// Followed by what the user should know, though nothing is missing.
    Warning {}
    /// Followed by what cannot be captured, and why.
    Loss {}

    // The timer sampler.

    /// Followed by a copy of the stack.
    Sample {
        weight_nanos: u64,
        stack_address: u64,
        /// The general registers in DWARF's numbering, and the instruction pointer.
        registers: [u64; 17],
    }
    /// Followed by the part of the next sample's stack that does not fit in its record.
    StackTop {}
    /// Followed by the first frame pointer that leads out of the next sample's copy of the stack,
    /// and by the return addresses from there on.
    OuterFrames {}
    /// The thread's place in the order of creation.
    ThreadIndex { index: u64 }
    /// Executable code is loaded here. Followed by the path of its file.
    Code { address: u64, len: u64, file_offset: u64, stays_loaded: u64 }
    /// A library may have been unloaded.
    CodeUnloaded {}
    /// The process was forked, and has its parent's code.
    CodeInherited {}
}

/// The subject of a [`Pause`] of all threads.
pub const WHOLE_PROCESS: u64 = 0;
/// The subject of a [`Pause`] that stands for the time outside selected regions.
pub const OUTSIDE_SELECTION: u64 = u64::MAX;

/// CUDA has no node numbers, so its devices are counted on from the CPU's 0.
pub const fn cuda_node(device: u32) -> u32 {
    device.wrapping_add(1)
}

coded_enum! {
    /// A harmless mistake of the program's.
    pub enum Misuse { StrayPop, NullName, NameCut }
}

coded_enum! {
    /// What an address that names an event stands for.
    pub enum CodeRole {
        /// The start of a function that the compiler has made of a construct's body.
        Body,
        /// The instruction after the call that starts a construct.
        ReturnAddress,
        /// The body of a target construct, or a place in the call that starts it.
        Target,
        /// A place in the call that maps or updates the data of a device.
        TargetData,
        /// No code. The record is followed by the name itself.
        Label,
    }
}
