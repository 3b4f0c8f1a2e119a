//! What the user asks to have probed.

use regex::RegexSet;

use crate::function::{Linkage, Visibility};
use crate::names::Labels;

/// Unanchored searches. An empty set is no filter.
#[derive(Clone, Debug, Default)]
pub struct Filters {
    pub include: RegexSet,
    pub exclude: RegexSet,
    pub restrict: RegexSet,
}

/// The minimum size of a function. It must reach both limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thresholds {
    pub instructions: u64,
    pub bytes: u64,
}

/// Which functions and loops get probes, and how they are named.
#[derive(Clone, Debug)]
pub struct Selection {
    /// Matched against names and labels.
    pub functions: Filters,
    /// Matched against source files and the module's name.
    pub modules: Filters,
    /// Takes the functions that call a match.
    pub callers_of: RegexSet,
    /// Skips the functions that hold a matching instruction, in Intel syntax.
    pub excluded_instructions: RegexSet,
    /// Takes the functions that make indirect calls.
    pub indirect_callers: bool,
    /// The eligible kinds of symbol; empty for all.
    pub linkages: Vec<Linkage>,
    pub visibilities: Vec<Visibility>,
    pub thresholds: Thresholds,
    pub thresholds_with_loop: Thresholds,
    /// The function that is taken whatever its size.
    pub main_function: String,
    /// Skips that function instead, since the slice of the whole program stands for it.
    pub skips_main: bool,
    /// Takes no other function.
    pub main_only: bool,
    /// Skips start-up code, thunks and the internals of libraries.
    pub built_in_exclusions: bool,
    /// How many levels of loops to probe; 0 for none.
    pub loop_depth: u8,
    pub labels: Labels,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            functions: Filters::default(),
            modules: Filters::default(),
            callers_of: RegexSet::empty(),
            excluded_instructions: RegexSet::empty(),
            indirect_callers: false,
            linkages: Vec::new(),
            visibilities: Vec::new(),
            thresholds: Thresholds { instructions: 64, bytes: 0 },
            thresholds_with_loop: Thresholds::default(),
            main_function: "main".to_owned(),
            skips_main: false,
            main_only: false,
            built_in_exclusions: true,
            loop_depth: 0,
            labels: Labels::default(),
        }
    }
}
