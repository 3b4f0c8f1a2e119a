//! The command line, which is that of rocprof-sys-instrument.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, ValueEnum};
use regex::{Regex, RegexSet};
use rocsys_rewriter::{Filters, Labels, Linkage, Selection, Thresholds, Visibility};

const EXAMPLES: &str = "\
Examples:
  rocsys-instrument -e -v 2 --instrument-loops -o app.inst -- ./app
  rocsys-run -- ./app.inst

  rocsys-instrument --instrument-loops -- ./app input.dat    # both steps in one
  rocsys-instrument --instrument-loops -p 4242 --duration 10 # a process that is running";

/// Flags with two letters after one dash.
const TWO_LETTER_FLAGS: [(&str, &str); 3] =
    [("-MI", "--module-include"), ("-ME", "--module-exclude"), ("-MR", "--module-restrict")];

/// Upstream's flags that do nothing here: name, letter, whether it takes words, and why.
const WITHOUT_EFFECT: &[(&str, Option<char>, bool, &str)] = &[
    ("traps", None, false, "no probe needs a trap"),
    ("loop-traps", None, false, "no probe needs a trap"),
    ("allow-overlapping", None, false, "functions that share code are never moved"),
    ("mpi", None, false, "rocsys-run decides about MPI"),
    ("batch-size", Some('b'), true, DYNINST),
    ("command", Some('c'), true, "name the program after --"),
    ("force", Some('f'), false, DYNINST),
    ("library", Some('L'), true, DYNINST),
    ("prefer", None, true, DYNINST),
    ("load", None, true, DYNINST),
    ("load-instr", None, true, DYNINST),
    ("init-functions", None, true, DYNINST),
    ("fini-functions", None, true, DYNINST),
    ("all-functions", None, false, "all functions are always considered"),
    ("internal-function-include", None, true, DYNINST),
    ("internal-module-include", None, true, DYNINST),
    ("internal-library-deps", None, false, DYNINST),
    ("internal-library-append", None, true, DYNINST),
    ("internal-library-remove", None, true, DYNINST),
    ("dyninst-rt", None, true, DYNINST),
    ("dyninst-options", None, true, DYNINST),
    ("parse-all-modules", None, false, DYNINST),
    ("print-instructions", None, false, DYNINST),
    ("log", None, true, DYNINST),
    ("debug", None, false, "-v 3 is the fullest log"),
];
const DYNINST: &str = "it belongs to Dyninst, which rocsys does not use";

/// Adds function and loop probes to an x86-64 executable or shared library.
///
/// With -o it writes an instrumented copy, to be started through rocsys-run. Without -o it
/// instruments the program and its own libraries in a cache, and runs it traced.
/// A switch also takes true or false. A list takes words up to the next flag.
#[derive(Parser)]
#[command(name = "rocsys-instrument", version, after_help = EXAMPLES, args_override_self = true)]
#[command(
    override_usage = "rocsys-instrument [OPTIONS] -o [OUT] [--] FILE\n       rocsys-instrument [OPTIONS] [--] PROGRAM [ARGUMENTS]...\n       rocsys-instrument [OPTIONS] -p PID [--duration SECONDS]"
)]
pub struct Arguments {
    /// The file to instrument; without -o, its arguments follow
    #[arg(value_name = "FILE", trailing_var_arg = true, required_unless_present = "pid")]
    pub program: Vec<OsString>,

    /// Write an instrumented copy [default name: FILE's, here; or FILE.inst]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<Option<PathBuf>>,
    /// Record a process that is running, and then leave it as it was; needs Frida
    #[arg(short, long, conflicts_with_all = ["program", "output"])]
    pub pid: Option<u32>,
    /// With -p: detach after this time [default: at Ctrl-C, or when the process ends]
    #[arg(long, value_name = "SECONDS", requires = "pid", conflicts_with = "program", value_parser = seconds, allow_negative_numbers = true)]
    pub duration: Option<Duration>,
    /// How the probes get in [default: frida with -p, otherwise file]
    #[arg(long)]
    pub engine: Option<Engine>,
    /// 1 names what is probed, 2 says why others are skipped, 3 adds every loop; -1 is quiet
    #[arg(short, long, value_name = "LEVEL", num_args = 0..=1, default_value = "0", default_missing_value = "1", allow_negative_numbers = true)]
    pub verbose: i32,
    /// Make warnings fatal; skipping a function is no warning
    #[arg(short, long)]
    pub error: bool,
    /// Write the reports and stop
    #[arg(long)]
    pub simulate: bool,
    /// `sampling` probes only the main function, and turns sampling on
    #[arg(short = 'M', long, default_value = "trace")]
    pub mode: Mode,
    /// Default settings to store in the output
    #[arg(long, value_name = "NAME=VALUE", num_args = 1..)]
    pub env: Vec<String>,
    /// Configuration files to name in the output
    #[arg(short = 'C', long, value_name = "FILE", num_args = 1..)]
    pub config: Vec<PathBuf>,

    /// Time loops too
    #[arg(short = 'l', long, help_heading = "Probes")]
    instrument_loops: bool,
    /// Time loops, nested down to this level [default with -l: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=100), help_heading = "Probes")]
    loop_depth: Option<u8>,
    /// Add these to the names of slices
    #[arg(long, num_args = 1.., value_delimiter = ',', help_heading = "Probes")]
    label: Vec<Label>,

    /// Take these functions whatever their size
    #[arg(short = 'I', long, value_name = "REGEX", num_args = 1.., help_heading = "Selection")]
    function_include: Vec<Regex>,
    /// Skip these functions
    #[arg(short = 'E', long, value_name = "REGEX", num_args = 1.., help_heading = "Selection")]
    function_exclude: Vec<Regex>,
    /// Take only these functions
    #[arg(short = 'R', long, value_name = "REGEX", num_args = 1.., help_heading = "Selection")]
    function_restrict: Vec<Regex>,
    /// (-MI) Take the functions of these source files or libraries
    #[arg(long, value_name = "REGEX", num_args = 1.., help_heading = "Selection")]
    module_include: Vec<Regex>,
    /// (-ME) Skip these source files or libraries
    #[arg(long, value_name = "REGEX", num_args = 1.., help_heading = "Selection")]
    module_exclude: Vec<Regex>,
    /// (-MR) Take only these source files or libraries
    #[arg(long, value_name = "REGEX", num_args = 1.., help_heading = "Selection")]
    module_restrict: Vec<Regex>,
    /// Take the functions that call these
    #[arg(long, value_name = "REGEX", num_args = 1.., help_heading = "Selection")]
    caller_include: Vec<Regex>,
    /// Skip the functions that hold such an instruction
    #[arg(long, value_name = "REGEX", num_args = 1.., help_heading = "Selection")]
    instruction_exclude: Vec<Regex>,
    /// Skip functions with fewer instructions [default: 64]
    #[arg(short = 'i', long, value_name = "N", help_heading = "Selection")]
    min_instructions: Option<u64>,
    /// Skip functions with fewer bytes
    #[arg(short = 'r', long, value_name = "BYTES", help_heading = "Selection")]
    min_address_range: Option<u64>,
    /// The same for functions with a loop [default: -i if given, or 0]
    #[arg(long, value_name = "N", help_heading = "Selection")]
    min_instructions_loop: Option<u64>,
    /// The same for functions with a loop [default: -r if given, or 0]
    #[arg(long, value_name = "BYTES", help_heading = "Selection")]
    min_address_range_loop: Option<u64>,
    /// Take the functions that make indirect calls
    #[arg(long, help_heading = "Selection")]
    dynamic_callsites: bool,
    /// Eligible symbols [default: all]
    #[arg(long, num_args = 1.., value_parser = Linkage::ALL.map(Linkage::name), help_heading = "Selection")]
    linkage: Vec<String>,
    /// Eligible symbols [default: all]
    #[arg(long, num_args = 1.., value_parser = Visibility::ALL.map(Visibility::name), help_heading = "Selection")]
    visibility: Vec<String>,
    /// The function that is taken whatever its size
    #[arg(short, long, value_name = "NAME", default_value = "main", help_heading = "Selection")]
    main_function: String,
    /// Without -o: leave the program's libraries alone
    #[arg(long, help_heading = "Selection")]
    pub exe_only: bool,
    /// Without -o: leave libraries with more functions alone
    #[arg(long, value_name = "N", help_heading = "Selection")]
    pub max_library_functions: Option<usize>,

    /// List all functions on standard output
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "functions", help_heading = "Reports")]
    pub print_available: Option<Listing>,
    /// List the probed functions
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "functions", help_heading = "Reports")]
    pub print_instrumented: Option<Listing>,
    /// List the skipped functions
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "functions", help_heading = "Reports")]
    pub print_excluded: Option<Listing>,
    /// List the functions that share code
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "functions", help_heading = "Reports")]
    pub print_overlapping: Option<Listing>,
    /// The formats of the report files
    #[arg(long, value_name = "FORMAT", num_args = 1.., value_delimiter = ',', default_values = ["txt", "json"], help_heading = "Reports")]
    pub print_format: Vec<Format>,
    /// Where to write them [default: instrumentation/ in the output directory]
    #[arg(long, value_name = "DIR", help_heading = "Reports")]
    pub print_dir: Option<PathBuf>,
    /// Write the report files; --dump-info=false writes none
    #[arg(long, default_value = "true", help_heading = "Reports")]
    pub dump_info: bool,
    /// Also write the fullest log to this file
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    pub log_file: Option<PathBuf>,

    #[arg(long, hide = true, num_args = 0..=1, default_missing_value = "function")]
    pub coverage: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, default_missing_value = "functions")]
    pub print_coverage: Option<Listing>,
    /// For tests: ignore the built-in exclusions
    #[arg(long, hide = true)]
    no_built_in_exclusions: bool,
    /// For tests: fill the old bodies with int3
    #[arg(long, hide = true)]
    pub fill_old_bodies: bool,
    /// For benchmarks: move the functions and add no probes
    #[arg(long, hide = true)]
    pub no_probes: bool,

    /// The flags given that do nothing here, each with the reason.
    #[arg(skip)]
    pub without_effect: Vec<(&'static str, &'static str)>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    duration.ok_or("give a number of seconds, such as 10 or 0.5")
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Engine {
    /// Rewrite a copy of the file
    File,
    /// Change the memory of the process, which runs from its own path
    Frida,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    Trace,
    Sampling,
    #[value(hide = true)]
    Coverage,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Label {
    File,
    Line,
    Return,
    Args,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Listing {
    Functions,
    #[value(name = "functions+")]
    Labels,
    Modules,
    Pair,
    #[value(name = "pair+")]
    PairWithLabel,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(alias = "text")]
    Txt,
    Json,
    Xml,
}

impl Arguments {
    pub fn from_command_line() -> Self {
        rocsys::manuals::answer_generate(command);
        let command = command();
        let mut words = normalise(&command, std::env::args_os());
        let mut matches = command.clone().try_get_matches_from(&words);
        // A list or an optional value swallows a file that no `--` sets apart.
        if matches.is_err() && words.len() > 2 && Path::new(&words[words.len() - 1]).is_file() {
            words.insert(words.len() - 1, "--".into());
            matches = command.try_get_matches_from(&words).or(matches);
        }
        let matches = matches.unwrap_or_else(|error| error.exit());
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let given =
            |name: &str| matches.value_source(name) == Some(clap::parser::ValueSource::CommandLine);
        arguments.without_effect = WITHOUT_EFFECT
            .iter()
            .filter(|flag| given(flag.0))
            .map(|flag| (flag.0, flag.3))
            .collect();
        arguments
    }

    /// `default_min_instructions` is the setting of that name.
    pub fn selection(&self, default_min_instructions: Option<u64>) -> Result<Selection> {
        let set = |patterns: &[Regex]| {
            RegexSet::new(patterns.iter().map(Regex::as_str)).context("the patterns are too large")
        };
        let filters = |include, exclude, restrict| {
            anyhow::Ok(Filters {
                include: set(include)?,
                exclude: set(exclude)?,
                restrict: set(restrict)?,
            })
        };
        // Giving one threshold of a pair zeroes the other.
        let given = |instructions: Option<u64>, bytes: Option<u64>| {
            instructions.or(bytes)?;
            Some(Thresholds { instructions: instructions.unwrap_or(0), bytes: bytes.unwrap_or(0) })
        };
        let plain = given(self.min_instructions, self.min_address_range).or_else(|| {
            given(default_min_instructions, default_min_instructions.map(|n| n.saturating_mul(4)))
        });

        let mut selection = Selection::default();
        selection.functions =
            filters(&self.function_include, &self.function_exclude, &self.function_restrict)?;
        selection.modules =
            filters(&self.module_include, &self.module_exclude, &self.module_restrict)?;
        selection.callers_of = set(&self.caller_include)?;
        selection.excluded_instructions = set(&self.instruction_exclude)?;
        selection.indirect_callers = self.dynamic_callsites;
        selection.linkages = Linkage::ALL
            .into_iter()
            .filter(|it| self.linkage.iter().any(|name| name == it.name()))
            .collect();
        selection.visibilities = Visibility::ALL
            .into_iter()
            .filter(|it| self.visibility.iter().any(|name| name == it.name()))
            .collect();
        selection.thresholds = plain.unwrap_or(selection.thresholds);
        selection.thresholds_with_loop =
            given(self.min_instructions_loop, self.min_address_range_loop)
                .or(plain)
                .unwrap_or_default();
        selection.main_function.clone_from(&self.main_function);
        selection.main_only = self.mode == Mode::Sampling;
        selection.built_in_exclusions = !self.no_built_in_exclusions;
        selection.loop_depth = self.loop_depth.unwrap_or(self.instrument_loops.into());
        selection.labels = Labels {
            file: self.label.contains(&Label::File),
            line: self.label.contains(&Label::Line),
            return_type: self.label.contains(&Label::Return),
            arguments: self.label.contains(&Label::Args),
        };
        Ok(selection)
    }
}

/// The declared flags and those without effect, with every switch taking an optional value.
fn command() -> clap::Command {
    let ignored = WITHOUT_EFFECT.iter().map(|&(name, letter, takes_words, _)| {
        let flag = Arg::new(name).long(name).short(letter).hide(true);
        if takes_words {
            flag.num_args(0..).action(ArgAction::Append)
        } else {
            flag.action(ArgAction::SetTrue)
        }
    });
    Arguments::command().args(ignored).mut_args(|flag| {
        if !matches!(flag.get_action(), ArgAction::SetTrue) {
            return flag;
        }
        let default = flag.get_default_values().first().cloned().unwrap_or("false".into());
        let flag =
            flag.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
        let flag = flag
            .default_value(default)
            .default_missing_value("true")
            .value_parser(BoolishValueParser::new());
        flag.hide_default_value(true).hide_possible_values(true)
    })
}

/// Respells `-MI` and `--switch true` for clap. The program's own arguments stay as they are.
fn normalise(command: &clap::Command, mut given: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let flag_named = |word: &str| {
        command.get_arguments().find(|flag| {
            word.strip_prefix("--").is_some_and(|name| flag.get_long() == Some(name))
                || flag.get_short().is_some_and(|letter| word == format!("-{letter}"))
        })
    };
    let mut words: Vec<OsString> = given.next().into_iter().collect();
    let (mut after_switch, mut values_left) = (false, 0usize);
    for word in given.by_ref() {
        let text = word.to_string_lossy().into_owned();
        let is_flag = text.starts_with('-') && text.parse::<i32>().is_err();
        let is_truth =
            ["true", "false", "on", "off", "yes", "no", "1", "0"].contains(&&*text.to_lowercase());
        if let Some(switch) = words.last_mut().filter(|_| after_switch && is_truth) {
            switch.push(format!("={text}"));
            after_switch = false;
            continue;
        }
        let (name, value) = text.split_at(text.find('=').unwrap_or(text.len()));
        let long = TWO_LETTER_FLAGS
            .iter()
            .find(|flag| flag.0 == name)
            .map(|flag| format!("{}{value}", flag.1));
        let flag = flag_named(long.as_deref().unwrap_or(&text));
        words.push(long.map_or(word, OsString::from));
        if text == "--" || !is_flag && values_left == 0 {
            break;
        }
        after_switch = flag.is_some_and(Arg::is_require_equals_set);
        values_left = match flag {
            Some(flag) if !after_switch => {
                flag.get_num_args().map_or(1, |count| count.max_values())
            }
            _ if is_flag => 0,
            _ => values_left - 1,
        };
    }
    words.extend(given);
    words
}
