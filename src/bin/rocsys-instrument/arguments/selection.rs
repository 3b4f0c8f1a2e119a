//! The flags that choose functions and loops, and name them.

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use regex::{Regex, RegexSet};
use rocsys_rewriter::{Filters, Labels, Linkage, Selection, Thresholds, Visibility};

use super::Mode;

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub(crate) struct SelectionFlags {
    /// Also probe the outermost loops of each chosen function
    #[arg(short = 'l', long, help_heading = "Probes")]
    instrument_loops: bool,
    /// Probe loops down to this level of nesting [default with -l: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=100), help_heading = "Probes")]
    loop_depth: Option<u8>,
    /// Add these to the names of slices
    #[arg(long, num_args = 1.., value_delimiter = ',', help_heading = "Probes")]
    label: Vec<Label>,

    /// Probe these functions whatever their size
    #[arg(short = 'I', long, value_name = "REGEX", num_args = 1..)]
    function_include: Vec<Regex>,
    /// Skip these functions
    #[arg(short = 'E', long, value_name = "REGEX", num_args = 1..)]
    function_exclude: Vec<Regex>,
    /// Probe only these functions
    #[arg(short = 'R', long, value_name = "REGEX", num_args = 1..)]
    function_restrict: Vec<Regex>,
    /// (-MI) Probe the functions of these source files or libraries
    #[arg(long, value_name = "REGEX", num_args = 1..)]
    module_include: Vec<Regex>,
    /// (-ME) Skip these source files or libraries
    #[arg(long, value_name = "REGEX", num_args = 1..)]
    module_exclude: Vec<Regex>,
    /// (-MR) Probe only these source files or libraries
    #[arg(long, value_name = "REGEX", num_args = 1..)]
    module_restrict: Vec<Regex>,
    /// Probe the functions that call these
    #[arg(long, value_name = "REGEX", num_args = 1..)]
    caller_include: Vec<Regex>,
    /// Skip the functions that contain a matching instruction
    #[arg(long, value_name = "REGEX", num_args = 1..)]
    instruction_exclude: Vec<Regex>,
    /// Skip functions with fewer instructions [default: 64]
    #[arg(short = 'i', long, value_name = "N")]
    min_instructions: Option<u64>,
    /// Skip functions with fewer bytes
    #[arg(short = 'r', long, value_name = "BYTES")]
    min_address_range: Option<u64>,
    /// Like -i, for functions with a loop [default: -i if given, or 0]
    #[arg(long, value_name = "N")]
    min_instructions_loop: Option<u64>,
    /// Like -r, for functions with a loop [default: -r if given, or 0]
    #[arg(long, value_name = "BYTES")]
    min_address_range_loop: Option<u64>,
    /// Probe the functions that make indirect calls
    #[arg(long)]
    dynamic_callsites: bool,
    /// Consider only the functions with this linkage [default: all]
    #[arg(long, num_args = 1.., value_parser = Linkage::ALL.map(Linkage::name))]
    linkage: Vec<String>,
    /// Consider only the functions with this visibility [default: all]
    #[arg(long, num_args = 1.., value_parser = Visibility::ALL.map(Visibility::name))]
    visibility: Vec<String>,
    /// The program's main function, which is probed whatever its size
    #[arg(short, long, value_name = "NAME", default_value = "main")]
    main_function: String,
    /// Without -o: do not instrument the program's libraries
    #[arg(long)]
    pub exe_only: bool,
    /// Without -o: do not instrument libraries with more than this many functions
    #[arg(long, value_name = "N")]
    pub max_library_functions: Option<usize>,
    /// For tests: ignore the built-in exclusions
    #[arg(long, hide = true)]
    no_built_in_exclusions: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Label {
    File,
    Line,
    Return,
    Args,
}

impl SelectionFlags {
    /// `default_min_instructions` is the setting of that name.
    pub(crate) fn resolve(
        &self,
        mode: Mode,
        default_min_instructions: Option<u64>,
    ) -> Result<Selection> {
        let default_min_bytes = default_min_instructions.map(|count| count.saturating_mul(4));
        let plain = thresholds(self.min_instructions, self.min_address_range)
            .or(thresholds(default_min_instructions, default_min_bytes));
        let with_loop = thresholds(self.min_instructions_loop, self.min_address_range_loop);
        let is_among = |names: &[String], name| names.iter().any(|given| given == name);
        let (linkages, visibilities) = (Linkage::ALL.into_iter(), Visibility::ALL.into_iter());
        Ok(Selection {
            functions: filters(
                &self.function_include,
                &self.function_exclude,
                &self.function_restrict,
            )?,
            modules: filters(&self.module_include, &self.module_exclude, &self.module_restrict)?,
            callers_of: set(&self.caller_include)?,
            excluded_instructions: set(&self.instruction_exclude)?,
            indirect_callers: self.dynamic_callsites,
            linkages: linkages.filter(|it| is_among(&self.linkage, it.name())).collect(),
            visibilities: visibilities.filter(|it| is_among(&self.visibility, it.name())).collect(),
            thresholds: plain.unwrap_or(Selection::default().thresholds),
            thresholds_with_loop: with_loop.or(plain).unwrap_or_default(),
            main_function: self.main_function.clone(),
            // As in rocprof-sys, whose users check the depths of slices.
            skips_main: rocsys::messages::is_called_as_upstream(),
            main_only: mode == Mode::Sampling,
            built_in_exclusions: !self.no_built_in_exclusions,
            loop_depth: self.loop_depth.unwrap_or(self.instrument_loops.into()),
            labels: Labels {
                file: self.label.contains(&Label::File),
                line: self.label.contains(&Label::Line),
                return_type: self.label.contains(&Label::Return),
                arguments: self.label.contains(&Label::Args),
            },
        })
    }
}

/// Giving one threshold of a pair zeroes the other.
fn thresholds(instructions: Option<u64>, bytes: Option<u64>) -> Option<Thresholds> {
    instructions.or(bytes)?;
    Some(Thresholds { instructions: instructions.unwrap_or(0), bytes: bytes.unwrap_or(0) })
}

fn filters(include: &[Regex], exclude: &[Regex], restrict: &[Regex]) -> Result<Filters> {
    Ok(Filters { include: set(include)?, exclude: set(exclude)?, restrict: set(restrict)? })
}

fn set(patterns: &[Regex]) -> Result<RegexSet> {
    RegexSet::new(patterns.iter().map(Regex::as_str)).context("the patterns are too large")
}
