//! What the rest of the collector is told about the processes whose rings are read.

use super::Threads;
use rocsys_runtime::record::{Code, PythonInterpreter, Sample};
use rocsys_trace_schema::{Nanos, Process, ProcessId};

pub(crate) trait Observer {
    fn process_began(&mut self, id: ProcessId, facts: &Process);

    /// `None` if the record that it came from is malformed.
    fn take(&mut self, message: Message, id: ProcessId, facts: &Process) -> Option<()>;

    /// Samples arrive late, so the observer keeps the threads.
    fn process_ended(&mut self, facts: &Process, threads: Threads, end: Nanos);
}

/// What a record says to the observer. It waits until the process has been drained, since any
/// thread may do that.
pub(crate) enum Message {
    FactsChanged,
    /// `subject` is as in a [`Pause`](rocsys_runtime::record::Pause).
    Pause {
        subject: u64,
        time: Nanos,
        is_paused: bool,
    },
    /// In a sampled stack, the stub stands for this return address.
    TailCallStub {
        stub: u64,
        return_address: u64,
    },
    /// A range began while regions are selected.
    RangeSeen {
        name: String,
        is_selected: bool,
    },
    PythonStarted(PythonInterpreter),
    Sampler {
        record: SamplerRecord,
        time: Nanos,
        tid: u32,
    },
}

/// A record of the runtime's timer sampler.
pub(crate) enum SamplerRecord {
    Sample { sample: Box<Sample>, stack: Vec<u8> },
    StackTop(Vec<u8>),
    OuterFrames(Vec<u8>),
    ThreadIndex(u64),
    Code { code: Code, path: Vec<u8> },
    CodeUnloaded,
    CodeInherited,
}
