//! What the launcher tells the runtime, in one environment variable.

use core::{ffi::CStr, fmt};

/// Holds `key=value` fields, each followed by the separator.
pub const VARIABLE: &CStr = c"_ROCSYS_RUNTIME";
/// Folders that hold a CUPTI, separated by colons, for programs that bring none.
pub const CUPTI_VARIABLE: &CStr = c"_ROCSYS_CUPTI";
/// How the names of the libraries that rocsys puts into a program begin.
pub const FILE_PREFIX: &str = "librocsys-";
/// The one character that the name of a region cannot hold.
const SEPARATOR: u8 = b',';
/// The longest value that the runtime keeps a copy of.
pub const MAX_LEN: usize = 8192;
pub const MAX_REGIONS: usize = 32;

/// The keys of the fields. A switch is on when its field is present.
pub mod key {
    /// The collector's socket, in the abstract namespace.
    pub const SOCKET: &str = "socket";
    /// The id and the token of the run's [`Table`](crate::untraced::Table).
    pub const TABLE: &str = "table";
    pub const TABLE_TOKEN: &str = "table-token";
    /// How many seccomp filters are known to let the runtime work.
    pub const FILTERS: &str = "filters";
    pub const RING_LEN: &str = "ring";
    /// Stamp records with the TSC instead of `CLOCK_BOOTTIME`.
    pub const TSC: &str = "tsc";
    /// Drop events at once when a ring is full.
    pub const NEVER_WAIT: &str = "drop";
    /// Start as if the program had paused itself.
    pub const START_PAUSED: &str = "paused";
    /// The run began with its [`Switch`](crate::shared::Switch) off.
    pub const SWITCHED_OFF: &str = "switched-off";
    pub const HIP: &str = "hip";
    /// `hip` or `sdk`, if the choice between HIP's tracer callback and rocprofiler-sdk is made.
    pub const ROCM_BACKEND: &str = "rocm-backend";
    /// The name of our tool for rocprofiler-sdk, which lies beside the runtime.
    pub const SDK_TOOL: &str = "sdk-tool";
    pub const CUDA: &str = "cuda";
    /// Also trace the calls of CUDA that only ask for state.
    pub const CUDA_QUERIES: &str = "cuda-queries";
    /// Record replays of CUDA graphs as one piece of work each.
    pub const WHOLE_GRAPHS: &str = "whole-graphs";
    /// Record the first of those, and a sample of the rest, kernel by kernel instead.
    pub const SAMPLE_GRAPHS: &str = "sample-graphs";
    /// Leave references to MPI as they are.
    pub const NO_MPI: &str = "no-mpi";
    /// Which of PyTorch's operators are recorded: `off`, `sampled` or `all`. Without it, PyTorch
    /// is left alone.
    pub const PYTORCH: &str = "pytorch";
    /// Leave references to NCCL and RCCL as they are.
    pub const NO_NCCL: &str = "no-nccl";
    pub const NO_OPENMP: &str = "no-openmp";
    pub const NO_KOKKOS: &str = "no-kokkos";
    /// `mutex`, `rwlock`, `spin`, `barrier` or `join`, once for each family of calls to trace.
    pub const PTHREAD: &str = "pthread";
    /// Give GPU calls the Python line that they come from.
    pub const PYTHON: &str = "python";
    /// Tell the collector where Python's threads are.
    pub const PYTHON_SAMPLES: &str = "python-samples";
    pub const PYTHON_COLLECTIONS: &str = "python-gc";
    pub const PYTHON_CALLS: &str = "python-calls";
    /// Each of these four holds a pattern, and can come any number of times.
    pub const PYTHON_MODULE: &str = "pm";
    pub const PYTHON_MODULE_EXCLUDE: &str = "pm-not";
    pub const PYTHON_FUNCTION: &str = "pf";
    pub const PYTHON_FUNCTION_EXCLUDE: &str = "pf-not";
    /// Announce the child of a `fork` at once, because it is sampled or polled.
    pub const FOLLOW_FORKS: &str = "forks";
    /// A [`Timer`](crate::sampler::Timer), if the runtime is to take the samples.
    pub const TIMER: &str = "timer";
    /// Tell each thread's place in the order of creation, because threads are chosen by it.
    pub const THREAD_INDEXES: &str = "thread-indexes";
    /// The collector's process id.
    pub const COLLECTOR: &str = "collector";
    /// The id of a process that named a tracer of its own before an `exec`, or 0.
    pub const CHOSE_TRACER: &str = "chose-tracer";
    /// The collector reads the stacks of blocked threads itself.
    pub const READS_STACKS: &str = "reads-stacks";
    /// How many bytes of the stack a sample copies.
    pub const STACK_LEN: &str = "stack";
    /// `FIRST LAST NAME`, once for each selected region.
    pub const REGION: &str = "region";
    /// A socket of the launcher's. The program does not start until the launcher closes it.
    pub const HOLD: &str = "hold";
}

/// The answers of `rocsys_attach`.
pub mod attach_status {
    pub const STARTED: u32 = 0;
    /// Another collector is recording the process.
    pub const BUSY: u32 = 1;
    pub const UNREACHABLE: u32 = 2;
}

/// A key and its value, which display as they stand in [`VARIABLE`].
pub struct Field<Value>(pub &'static str, pub Value);

impl<Value: fmt::Display> fmt::Display for Field<Value> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}={}{}", self.0, self.1, char::from(SEPARATOR))
    }
}

/// The text of [`VARIABLE`].
#[derive(Clone, Copy)]
pub struct Config<'a>(pub &'a [u8]);

/// The ranges of one name, from the `first` to the `last`, counting from 1.
#[derive(Debug, PartialEq, Eq)]
pub struct Region<'a> {
    pub name: &'a [u8],
    pub first: u64,
    pub last: u64,
}

impl<'a> Config<'a> {
    pub fn values(self, key: &'static str) -> impl Iterator<Item = &'a [u8]> {
        let fields = self.0.split(|&byte| byte == SEPARATOR);
        fields.filter_map(move |field| field.strip_prefix(key.as_bytes())?.strip_prefix(b"="))
    }

    pub fn value(self, key: &'static str) -> Option<&'a [u8]> {
        self.values(key).next()
    }

    pub fn is_on(self, key: &'static str) -> bool {
        self.value(key).is_some()
    }

    pub fn number(self, key: &'static str) -> Option<u64> {
        Some(leading_number(self.value(key)?)?.0)
    }

    pub fn regions(self) -> impl Iterator<Item = Region<'a>> {
        self.values(key::REGION).filter_map(|value| {
            let (first, rest) = leading_number(value)?;
            let (last, rest) = leading_number(rest.strip_prefix(b" ")?)?;
            Some(Region { name: rest.strip_prefix(b" ")?, first, last })
        })
    }
}

/// Splits a decimal number off the front of `text`.
pub fn leading_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let len = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (digits, rest) = text.split_at_checked(len).filter(|_| len > 0)?;
    let add = |sum: u64, digit: &u8| sum.checked_mul(10)?.checked_add(u64::from(digit - b'0'));
    Some((digits.iter().try_fold(0, add)?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_by_their_whole_key() {
        let config = Config(b"cuda-queries=,ring=65536,region=2 5 a step=1,");
        assert!(config.is_on(key::CUDA_QUERIES) && !config.is_on(key::CUDA));
        assert_eq!(config.number(key::RING_LEN), Some(65536));
        let regions: Vec<_> = config.regions().collect();
        assert_eq!(regions, [Region { name: b"a step=1", first: 2, last: 5 }]);
    }
}
