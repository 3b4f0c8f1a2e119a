//! The records in a ring.
//!
//! Each starts with two words, and may go on with a body of words and then text, padded to 8:
//!
//! ```text
//! word 0:  time (low 56 bits of the clock) << 8  |  kind
//! word 1:  argument (24 bits) << 40              |  frame key (bits 3 to 42 of a stack address)
//! ```
//!
//! The argument is a site for probes, `level << 12 | length` for a push or pop, and otherwise
//! the length of the body.

pub const HEAD_LEN: usize = 16;
pub const KEY_BITS: u32 = 40;
pub const LEVEL_SHIFT: u32 = 12;
/// Levels are recorded modulo this.
pub const LEVEL_COUNT: u32 = 1 << 12;
/// The longest name of a range or mark.
pub const MAX_NAME_LEN: usize = (1 << LEVEL_SHIFT) - 1;
pub const MAX_SITES: u32 = 1 << 24;
/// The size and alignment of the stubs through which probed functions make their tail calls.
pub const TAIL_CALL_STUB_LEN: usize = 16;

macro_rules! kinds {
    ($(#[$first_about:meta])* $first:ident, $($(#[$about:meta])* $name:ident,)*) => {
        /// What a record says. The words of its body are given in brackets. No kind is 0, so that
        /// memory that was never written is no record.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(u8)]
        pub enum Kind { $(#[$first_about])* $first = 1, $($(#[$about])* $name,)* }

        impl Kind {
            #[inline(always)]
            fn from_code(code: u8) -> Option<Self> {
                match code {
                    1 => Some(Self::$first),
                    $(_ if code == Self::$name as u8 => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    // Probes.
    /// Control came back to a frame by an exception or `longjmp`. The argument is a loop depth.
    Resync,
    Enter,
    /// An [`Enter`](Self::Enter) by a tail call, whose function stays open at the same key.
    EnterByJump,
    Exit,

    // Events that matter only to their own thread: see `is_thread_local`.
    /// The name.
    Push,
    Pop,
    /// The text.
    Mark,
    /// \[domain, level\]
    DomainPop,
    /// Nothing, or \[address, the index of its GPU or [`HOST_AGENT`]\] of the memory allocated.
    CallEnd,

    // The program's other events: see `is_event`.
    /// \[call, correlation\] and, if they are known, \[its arguments...\]
    CallBegin,
    /// \[id, whether it is to be shown\] and the name.
    Start,
    /// \[id\]
    Stop,
    /// \[thread id\]: a call of `roctxGetThreadId`.
    ThreadIdQuery,
    /// \[command, correlation, begin, end, node, queue, bytes\] and a kernel's name.
    HipWork,
    /// \[correlation, begin, end, device, stream, 3 of grid, 3 of block, shared bytes\], the name.
    CudaKernel,
    /// \[correlation, begin, end, device, stream, CUPTI's kind of copy or [`CUDA_FILL`], bytes\]
    CudaTransfer,
    // The bodies of these, and of `DefineKernel`, are the types of the same names in `gpu_work`.
    KernelQueued,
    CopyQueued,
    WorkFinished,
    WorkRefused,
    WorkUntimed,
    Allocation,
    /// \[domain, level\] and the name.
    DomainPush,
    /// \[domain, 0\] and the text.
    DomainMark,
    /// \[domain, id\] and the name.
    DomainStart,

    // Bookkeeping.
    /// \[thread id\] and the name that the system has for it. The slot is now that thread's.
    ThreadStart,
    ThreadEnd,
    /// \[events dropped, nanoseconds waited\] since the last record, because the ring was full.
    Delay,
    /// \[site, its loop depth or 0 for a function\] and its name.
    DefineSite,
    /// \[call\] and its name.
    DefineCall,
    DefineKernel,
    /// \[domain\] and its name.
    DefineDomain,
    /// \[site, its counter from 1 up, or 0 if it has none\] records no more.
    Throttled,
    /// \[thread id, 0 for the process or [`OUTSIDE_SELECTION`]; whether it is now paused\]
    Pause,
    /// A [`Pause`](Self::Pause) that has been in force since the process began.
    PausedFromStart,
    /// \[whether it was selected\] and the name of a range seen while regions are selected.
    RangeSeen,
    /// The name.
    NameThread,
    /// \[thread id\] and the name.
    NameThreadById,
    /// \[index\] and the name.
    NameDevice,
    /// \[handle\] and the name.
    NameStream,
    /// \[CUPTI's id of the stream\] and the name.
    NameCudaStream,
    /// \[index or [`HOST_AGENT`], node\], then architecture, product and UUID, a line each.
    Device,
    /// \[correlation\] of a launch that gives no kernel.
    LaunchFailed,
    /// \[correlation, whether it may be an empty graph\] of a call, other than a plain launch, that
    /// is to give at least one record.
    WorkDue,
    /// A HIP that was already loaded is traced from now on.
    HipJoined,
    /// HIP has reported all that it is going to.
    HipFlushed,
    /// \[call, correlation\] of a call in a pause, whose work is left out too.
    CudaCallHidden,
    /// \[count\] that CUPTI had no room for.
    CudaRecordsDropped,
    /// \[[`Misuse`]\]
    Misuse,
    /// What the user should know, though nothing is missing.
    Warning,
    /// What cannot be captured, and why.
    Loss,
    /// \[rank\] in `MPI_COMM_WORLD`.
    MpiRank,
    /// \[start, length, whether it is for signal handlers\] of a further stack.
    Stack,
    /// [`SAMPLE_WORDS`](crate::sampler::SAMPLE_WORDS), and a copy of the stack.
    Sample,
    /// What the next sample has no room for of its stack.
    StackTop,
    /// \[address, length, file offset, whether it stays loaded\] of some code, and its path.
    Code,
    /// A library may have been unloaded.
    CodeUnloaded,
    /// The process was forked, and has its parent's code.
    CodeInherited,
    /// \[address of a stub, return address that it stands for\]
    TailCall,
}

impl Kind {
    /// Whether the program emitted it, as opposed to the runtime's bookkeeping.
    #[inline(always)]
    pub fn is_event(self) -> bool {
        self > Self::Resync && self < Self::ThreadStart
    }

    /// Whether it matters only to its own thread, so that other threads need not wait for it.
    #[inline(always)]
    pub fn is_thread_local(self) -> bool {
        self == Self::Resync || (Self::Push..=Self::CallEnd).contains(&self)
    }

    /// The length of the body, without its padding.
    #[inline(always)]
    pub fn body_len(self, argument: u32) -> usize {
        match self {
            Self::Resync | Self::Enter | Self::EnterByJump | Self::Exit => 0,
            Self::Push | Self::Pop => argument as usize & MAX_NAME_LEN,
            _ => argument as usize,
        }
    }
}

/// In a [`Kind::Pause`], stands for the time outside selected regions.
pub const OUTSIDE_SELECTION: u64 = u64::MAX;
/// In a [`Kind::Device`], stands for the CPU.
pub const HOST_AGENT: u64 = u64::MAX;
/// In a [`Kind::CudaTransfer`], stands for a fill.
pub const CUDA_FILL: u64 = u64::MAX;

/// CUDA has no node numbers, so its devices are counted on from the CPU's 0.
pub const fn cuda_node(device: u32) -> u32 {
    device.wrapping_add(1)
}

/// The library that a call belongs to: the upper half of a call's number.
pub mod api {
    pub const HIP: u64 = 1 << 32;
    pub const CUDA: u64 = 2 << 32;
    pub const MPI: u64 = 3 << 32;
    pub const MASK: u64 = !0 << 32;
}

/// A harmless mistake of the program's.
#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Misuse {
    StrayPop,
    NullName,
    NameCut,
}

#[inline(always)]
pub const fn padded_len(body_len: usize) -> usize {
    HEAD_LEN + ((body_len + 7) & !7)
}

#[inline(always)]
pub const fn first_word(kind: Kind, time: u64) -> u64 {
    time << 8 | kind as u64
}

#[inline(always)]
pub const fn second_word(argument: u32, stack_address: usize) -> u64 {
    (argument as u64) << KEY_BITS | (stack_address as u64 >> 3) & ((1 << KEY_BITS) - 1)
}

/// A record, parsed from a private copy.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub kind: Kind,
    /// On the record clock.
    pub time: u64,
    pub argument: u32,
    /// Deeper frames have lower keys.
    pub key: u64,
    pub body: &'a [u8],
}

/// Why no record could be parsed.
#[derive(Debug, PartialEq, Eq)]
pub enum ParseError {
    Incomplete,
    Invalid,
}

impl<'a> Record<'a> {
    /// Parses the first record of `bytes`. Its time is taken to be the one nearest to `now`.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8], now: u64) -> Result<Self, ParseError> {
        let ([first, second], rest) = split_words(bytes).ok_or(ParseError::Incomplete)?;
        let kind = Kind::from_code(first as u8).ok_or(ParseError::Invalid)?;
        let argument = (second >> KEY_BITS) as u32;
        let body = rest.get(..kind.body_len(argument)).ok_or(ParseError::Incomplete)?;
        let time = now.wrapping_add_signed(first.wrapping_sub(now << 8) as i64 >> 8);
        Ok(Self { kind, time, argument, key: second & ((1 << KEY_BITS) - 1), body })
    }

    /// The first `N` words of the body, and what follows them.
    #[inline(always)]
    pub fn words<const N: usize>(&self) -> Option<([u64; N], &'a [u8])> {
        split_words(self.body)
    }
}

#[inline(always)]
fn split_words<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
    let (words, rest) = bytes.split_at_checked(N * 8)?;
    let words: &[[u8; 8]; N] = words.as_chunks().0.try_into().ok()?;
    Some((words.map(u64::from_le_bytes), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_survive_the_wrap_of_their_56_bits() {
        let wrap = 5 << 56;
        for (time, now) in [(wrap - 3, wrap + 10), (wrap + 3, wrap - 10), (7, 9)] {
            let words = [first_word(Kind::Enter, time), second_word(9, 0x7fff_0000_1238)];
            let bytes = words.map(u64::to_le_bytes).concat();
            let record = Record::parse(&bytes, now).unwrap();
            assert_eq!((record.time, record.argument, record.key), (time, 9, 0xff_e000_0247));
        }
    }
}
