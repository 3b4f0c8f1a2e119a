//! The command line, which is that of rocprof-sys-instrument.

mod reports;
mod selection;
mod upstream;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, ValueEnum};

pub(crate) use reports::{Format, Listing, ReportFlags};
use selection::SelectionFlags;

const EXAMPLES: &str = "\
Examples:
  rocsys-instrument -e -v 2 --instrument-loops -o app.inst -- ./app
  rocsys-run -- ./app.inst

  rocsys-instrument --instrument-loops -- ./app input.dat    # both steps in one
  rocsys-instrument --instrument-loops -p 4242 --duration 10 # a process that is running";

/// Adds function and loop probes to an x86-64 executable or shared library.
///
/// With -o it writes an instrumented copy, to be started through rocsys-run. Without -o it
/// instruments the program and its own libraries in a cache, and runs it traced.
/// An on/off flag can be followed by true or false. A list runs up to the next flag or `--`.
#[derive(Parser)]
#[command(arg = rocsys::manuals::generate_flag())]
#[command(name = "rocsys-instrument", version, after_help = EXAMPLES, args_override_self = true)]
#[command(
    override_usage = "rocsys-instrument [OPTIONS] -o [OUT] [--] FILE\n       rocsys-instrument [OPTIONS] [--] PROGRAM [ARGUMENTS]...\n       rocsys-instrument [OPTIONS] -p PID [--duration SECONDS]"
)]
pub(crate) struct Arguments {
    /// The file to instrument; without -o, its arguments follow
    #[arg(value_name = "FILE", trailing_var_arg = true, required_unless_present_any = ["pid", "command"])]
    pub program: Vec<OsString>,

    /// Write an instrumented copy [default: FILE's name in this directory, or FILE.inst if it is there]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<Option<PathBuf>>,
    /// Record a process that is running, and then leave it as it was; needs Frida
    #[arg(short, long, conflicts_with = "output")]
    pub pid: Option<u32>,
    /// With -p: detach after this time [default: at Ctrl-C, or when the process ends]
    #[arg(long, value_name = "SECONDS", requires = "pid", conflicts_with = "output", value_parser = seconds, allow_negative_numbers = true)]
    pub duration: Option<Duration>,
    /// How the probes are added [default: frida with -p, otherwise file]
    #[arg(long)]
    pub engine: Option<Engine>,
    /// Print more: 1 lists the probed functions, 2 says why others are skipped, 3 lists every loop; -1 is quiet
    #[arg(short, long, value_name = "LEVEL", num_args = 0..=1, default_value = "0", default_missing_value = "1", allow_negative_numbers = true)]
    pub verbose: i32,
    /// Treat warnings as errors; a skipped function is not a warning
    #[arg(short, long)]
    pub error: bool,
    /// Only write the lists of functions; instrument and run nothing
    #[arg(long)]
    pub simulate: bool,
    /// `sampling` probes only the main function, and turns sampling on
    #[arg(short = 'M', long, default_value = "trace")]
    pub mode: Mode,
    /// Settings to store in the copy, as defaults for rocsys-run
    #[arg(long, value_name = "NAME=VALUE", num_args = 1..)]
    pub env: Vec<String>,
    /// Config files for rocsys-run to read when it starts the copy
    #[arg(short = 'C', long, value_name = "FILE", num_args = 1..)]
    pub config: Vec<PathBuf>,

    #[command(flatten)]
    pub selection: SelectionFlags,
    #[command(flatten)]
    pub reports: ReportFlags,

    /// The program and its arguments as one word
    #[arg(short, long, hide = true, conflicts_with = "program", value_parser = shell_words)]
    command: Option<ShellWords>,
    #[arg(long, hide = true, num_args = 0..=1, default_missing_value = "function")]
    pub coverage: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, default_missing_value = "functions")]
    pub print_coverage: Option<Listing>,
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

#[derive(Clone)]
struct ShellWords(Vec<String>);

fn shell_words(text: &str) -> Result<ShellWords, &'static str> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    words.map(ShellWords).ok_or("give a program and its arguments, with every quote closed")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    duration.ok_or("give a number of seconds, such as 10 or 0.5")
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Engine {
    /// Rewrite a copy of the file
    File,
    /// Change the memory of the process, which runs from its own path
    Frida,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Mode {
    Trace,
    Sampling,
    #[value(hide = true)]
    Coverage,
}

impl Arguments {
    pub(crate) fn from_command_line() -> Self {
        let command = || upstream::extend(Self::command());
        rocsys::manuals::answer_generate(command);
        let matches = upstream::parse(command(), std::env::args_os());
        let matches = matches.unwrap_or_else(|error| error.exit());
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let words = arguments.command.take().into_iter().flat_map(|words| words.0);
        arguments.program.extend(words.map(OsString::from));
        Self { without_effect: upstream::without_effect(&matches), ..arguments }
    }

    /// Whether the libraries of the program are left alone.
    pub(crate) fn is_program_only(&self) -> bool {
        self.selection.exe_only || self.mode == Mode::Sampling
    }
}
