//! Why a file is refused, and why a function is left alone.

use std::io;

/// A reason to give up on a whole file. Each message reads on from the file's name and a colon.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("not a regular file; name an executable or a shared library")]
    NotAFile,
    #[error("not an ELF file; name an executable or a shared library")]
    NotElf,
    #[error("this is a script; instrument the program that it starts, or trace it with rocsys-run")]
    Script,
    #[error("the file is cut short: {0} lies beyond its end; copy or build it again")]
    Truncated(&'static str),
    #[error("the file is damaged: {0}; copy or build it again")]
    Damaged(&'static str),
    #[error("built for another architecture ({0}); only x86-64 can be instrumented")]
    Architecture(String),
    #[error("this is {0}; name the linked executable or shared library")]
    NotLinked(&'static str),
    #[error("this is {0} program, whose runtime cannot follow moved code; use rocsys-sample")]
    OwnRuntime(&'static str),
    #[error("already instrumented; start from the original file")]
    AlreadyInstrumented,
    #[error("statically linked, so it cannot load the rocsys runtime; link it dynamically")]
    Static,
    #[error("the probes themselves depend on this library; use rocsys-sample to see inside it")]
    NeededByProbes,
    #[error(
        "its section headers were removed or it is packed; use the file as the linker wrote it"
    )]
    NoSections,
    #[error(
        "its code and static data span more than 2 GiB, so moved code could not reach them; \
         link it with -no-pie, or use rocsys-sample"
    )]
    OutOfReach,
    #[error(
        "its static data is so large that moved code must fit in the few megabytes below it; \
         select fewer functions"
    )]
    NoRoomBelow,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// What keeps a function from being moved safely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hazard {
    #[error("it shares code with another function")]
    SharesCode,
    #[error("it is a piece of a function whose entry was not found")]
    Fragment,
    #[error("it has no room for a 5-byte jump at its entry")]
    NoRoom,
    #[error("its first 5 bytes hold the target of a branch")]
    BranchIntoEntry,
    #[error("it calls dlopen or dlsym in a way that must come from its own module")]
    LoaderCall,
    #[error("the bytes at {0:#x} are not an instruction that can be moved")]
    Instruction(u64),
    #[error("the branch at {0:#x} lands inside an instruction")]
    SplitInstruction(u64),
    #[error("the targets of the indirect jump at {0:#x} cannot be proved")]
    IndirectJump(u64),
    #[error("an address inside it is used as data")]
    AddressTaken,
    #[error("the loader patches its code")]
    TextRelocation,
    #[error("it runs while the loader is still relocating the program")]
    Resolver,
    #[error("it does not follow the usual calling convention")]
    Convention,
    #[error("unlike most of the file it has no unwind rules, so it may be generated code")]
    Undescribed,
    #[error("its unwind rules cannot be carried over")]
    UnwindRules,
    #[error("its exception table cannot be carried over")]
    ExceptionTable,
}
