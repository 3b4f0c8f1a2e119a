//! Why a function is taken or skipped.

use crate::error::Hazard;

/// Whether a function gets probes. It displays as its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Decision {
    #[error(transparent)]
    Taken(Taken),
    #[error(transparent)]
    Skipped(Skipped),
}

impl Decision {
    pub(crate) fn is_skipped_as_too_small(self) -> bool {
        matches!(self, Self::Skipped(Skipped::FewInstructions(_) | Skipped::FewBytes(_)))
    }
}

/// Why a function gets probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Taken {
    #[error("it is the main function")]
    Main,
    #[error("it makes indirect calls")]
    IndirectCalls,
    #[error("it matches the restriction")]
    Restricted,
    #[error("it matches an inclusion")]
    Included,
    #[error("it calls a match of --caller-include")]
    Caller,
    #[error("it has a loop")]
    Loop,
    #[error("it is large enough")]
    Size,
}

/// Why a function gets none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Skipped {
    #[error(transparent)]
    Unsafe(Hazard),
    #[error("it has fewer than 2 instructions")]
    Empty,
    #[error("built-in exclusion: {0}")]
    BuiltIn(&'static str),
    #[error("it matches --function-exclude")]
    FunctionExcluded,
    #[error("it matches --module-exclude")]
    ModuleExcluded,
    #[error("it matches --instruction-exclude")]
    InstructionExcluded,
    #[error("it does not match the restriction")]
    NotRestricted,
    #[error("sampling mode probes the main function only")]
    NotMain,
    #[error("the slice of the whole program stands for the main function")]
    Main,
    #[error("its linkage is not among those asked for")]
    Linkage,
    #[error("its visibility is not among those asked for")]
    Visibility,
    #[error("it has fewer than {0} instructions")]
    FewInstructions(u64),
    #[error("it has fewer than {0} bytes")]
    FewBytes(u64),
}
