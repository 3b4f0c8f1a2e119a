//! What is known of one function.

use std::sync::Arc;

use object::elf;

use crate::image::Sym;
use crate::select::Decision;

/// One function of a module, and what was decided about it.
#[derive(Clone, Debug)]
pub struct Function {
    /// The link-time address of its entry.
    pub(crate) address: u64,
    /// In bytes, cold parts included.
    pub(crate) size: u64,
    pub instructions: u64,
    /// Demangled, without parameters; `<module>+0x<offset>` if it has no symbol.
    pub name: String,
    /// The name of its slices.
    pub label: String,
    /// Its source file if that is known, and the module's name otherwise.
    pub module: Arc<str>,
    pub(crate) linkage: Linkage,
    pub(crate) visibility: Visibility,
    pub(crate) has_loop: bool,
    /// The loops that get probes; outer ones come first.
    pub loops: Vec<LoopSite>,
    /// Whether a thread that is running the original may come back to its first five bytes, by a
    /// branch or from a call. Such an entry cannot be redirected in a running process.
    pub(crate) entry_is_revisited: bool,
    pub decision: Decision,
    /// Whether control can come back to it by an exception or `longjmp`, and it can be moved.
    pub(crate) recovers: bool,
    /// Its index among the groups of the survey.
    pub(crate) group: usize,
    pub(crate) loop_depth: u8,
}

impl Function {
    /// Whether it gets probes.
    pub fn is_selected(&self) -> bool {
        matches!(self.decision, Decision::Taken(_))
    }

    /// Whether it is copied. A function that catches exceptions or calls `setjmp` is copied even if
    /// it is too small for probes, because it must end the slices of the unwound frames.
    pub(crate) fn is_moved(&self) -> bool {
        let is_small_handler = self.decision.is_skipped_as_too_small() && self.recovers;
        self.is_selected() || is_small_handler && !self.entry_is_revisited
    }
}

/// A loop that gets probes.
#[derive(Clone, Debug)]
pub struct LoopSite {
    /// The name of its slices.
    pub label: String,
    /// 1 for an outermost loop.
    pub(crate) depth: u8,
    /// Whether it has more than one way in.
    pub is_irreducible: bool,
}

/// The binding of a function's symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    Unknown,
    Global,
    Local,
    Weak,
    Unique,
}

impl Linkage {
    pub const ALL: [Self; 5] = [Self::Unknown, Self::Global, Self::Local, Self::Weak, Self::Unique];

    pub fn name(self) -> &'static str {
        ["unknown", "global", "local", "weak", "unique"][self as usize]
    }

    pub(crate) fn of(symbol: &Sym) -> Self {
        match symbol.st_bind() {
            elf::STB_GLOBAL => Self::Global,
            elf::STB_LOCAL => Self::Local,
            elf::STB_WEAK => Self::Weak,
            elf::STB_GNU_UNIQUE => Self::Unique,
            _ => Self::Unknown,
        }
    }
}

/// The visibility of a function's symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Unknown,
    Default,
    Internal,
    Hidden,
    Protected,
}

impl Visibility {
    pub const ALL: [Self; 5] =
        [Self::Unknown, Self::Default, Self::Internal, Self::Hidden, Self::Protected];

    pub fn name(self) -> &'static str {
        ["unknown", "default", "internal", "hidden", "protected"][self as usize]
    }

    pub(crate) fn of(symbol: &Sym) -> Self {
        match symbol.st_visibility() {
            elf::STV_INTERNAL => Self::Internal,
            elf::STV_HIDDEN => Self::Hidden,
            elf::STV_PROTECTED => Self::Protected,
            _ => Self::Default,
        }
    }
}
