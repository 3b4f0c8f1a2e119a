//! The flags of `rocsys-run` and `rocsys-sample` that are more than a setting's name.

use super::actions::*;
use crate::launch::find_program;
use anyhow::Result;
use rocsys_settings::{AnySetting, Settings, table::*, value::words};

/// The words that a flag takes.
#[derive(Clone, Copy)]
pub(super) enum Takes {
    /// On or off, or nothing for on.
    Switch,
    One(&'static str),
    /// At least one; without `--` on the command line, exactly one.
    Several(&'static str, usize),
    /// Any number. Without `--` on the command line, at most one, which the function must accept.
    Optional(&'static str, fn(&str) -> bool),
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    /// Gives the words, joined by commas, to the setting that the flag is named after.
    SetSameName(&'static AnySetting),
    /// Gives the words, joined by commas, to each of these settings.
    Set(&'static [&'static AnySetting]),
    Custom(fn(&mut Settings, &[String]) -> Result<()>),
    /// Starts from the preset that the flag is named after.
    Preset,
    /// Writes the settings instead of running a program.
    Export,
    /// It is upstream's, and has no effect for this reason.
    Nothing(&'static str),
}

pub(super) struct Flag {
    /// The long name and its aliases.
    pub names: &'static [&'static str],
    pub short: Option<char>,
    pub takes: Takes,
    pub action: Action,
    pub help: &'static str,
}

const fn flag(
    names: &'static [&'static str],
    short: char,
    takes: Takes,
    action: Action,
    help: &'static str,
) -> Flag {
    Flag { names, short: if short == ' ' { None } else { Some(short) }, takes, action, help }
}

const fn ignored(
    names: &'static [&'static str],
    short: char,
    takes: Takes,
    reason: &'static str,
) -> Flag {
    flag(names, short, takes, Action::Nothing(reason), "")
}

const MANY: usize = usize::MAX;
const TIMER_WORDS: Takes = Takes::Optional("HZ [DELAY [THREAD]]", is_number);

fn is_number(word: &str) -> bool {
    word.parse::<f64>().is_ok()
}

/// A word with a slash is taken for a program even if it is missing, so that the error says so.
fn is_not_a_program(word: &str) -> bool {
    !word.starts_with('-') && !word.contains('/') && find_program(word.as_ref()).is_err()
}

/// Any other word could be the program, which must not be written over.
fn is_config_file(word: &str) -> bool {
    word.ends_with(".json") || word.ends_with(".cfg")
}

use {Action::*, Takes::*};

/// The sections of the help. Flags are applied in this order, whatever their order on the command
/// line; then come the flags that are named after settings. Those without a help text are hidden.
#[rustfmt::skip]
pub(super) const SECTIONS: &[(&str, &[Flag])] = &[
    ("Presets and config files", &[
        flag(&["preset"], ' ', One("NAME|FILE"), Custom(preset), "Start from a preset (see --list-presets), or from a file that --export-config wrote"),
        flag(&["export-config"], ' ', Optional("FILE", is_config_file), Export, "Print the settings that were given as JSON, or save them to FILE, and run nothing"),
        flag(&["config"], 'c', Several("FILE", MANY), Custom(config), "Read settings from these files"),
    ]),
    ("Output", &[
        flag(&["output"], 'o', Several("DIR [PREFIX]", 2), Custom(output), "The output directory, and a prefix for file names [default: rocsys-<program>-output]"),
        flag(&["output-format"], ' ', Several("FORMAT", MANY), Custom(output_format), "Write only these formats: perfetto (or proto), chrome, rocpd, and call-tree profiles as text or json"),
        flag(&["trace"], 'T', Switch, Set(&[TRACE]), "Write a Perfetto trace [default: on]"),
        flag(&["profile"], 'P', Switch, Set(&[PROFILE]), "Write a call-tree profile"),
        flag(&["flat-profile"], 'F', Switch, Set(&[PROFILE, FLAT_PROFILE]), "Write a profile with one row for each name, whatever called it"),
        flag(&["profile-format"], ' ', Several("FORMAT", MANY), Custom(profile_format), "Write a call-tree profile to any of text, json, console"),
        flag(&["trace-file"], ' ', One("NAME"), Set(&[PERFETTO_FILE]), "The file name of the Perfetto trace"),
        flag(&["max-events"], ' ', One("COUNT"), Set(&[MAX_EVENTS]), "The most events in a trace, past which it leaves out the shortest slices; 0 is no limit [default: 10000000]"),
    ]),
    ("Sampling", &[
        flag(&["sample"], 'S', Optional("cputime|realtime", |it| words(it).all(|it| TIMERS.contains(&it))), Custom(sample), "Sample call stacks, and record where threads wait"),
        flag(&["sampling-freq", "freq"], 'f', One("HZ"), Set(&[SAMPLING_FREQ]), "Samples per second [default: 300]"),
        flag(&["sample-cputime", "cputime"], ' ', TIMER_WORDS, Custom(cpu_timer), "Sample by CPU time"),
        flag(&["sample-realtime", "realtime"], ' ', TIMER_WORDS, Custom(real_timer), "Sample by real time, which includes the time that threads wait"),
        flag(&["tids"], 't', Several("THREAD", MANY), Set(&[SAMPLING_TIDS]), "Sample only these threads, numbered in order of creation; 0 is the main thread"),
        flag(&["cpu"], ' ', Optional("HZ", is_number), Custom(cpu), "The same as --sample, with an optional rate"),
        flag(&["cpu-events", "papi-events"], 'C', Several("NAME", MANY), Set(&[PAPI_EVENTS]), "Read these CPU counters for each thread (see rocsys-avail --hw-counters)"),
    ]),
    ("Polling", &[
        flag(&["host"], 'H', Switch, Custom(host), "Poll each process's CPU and memory use; this turns off GPU polling unless -D is given too"),
        flag(&["device"], 'D', Switch, Custom(device), "Poll each GPU's use, temperature, power and memory [default: on]"),
        flag(&["cpus"], ' ', Several("ID", MANY), Set(&[SAMPLING_CPUS]), "The CPUs whose frequency is polled"),
        flag(&["gpus"], ' ', Several("ID", MANY), Set(&[SAMPLING_GPUS]), "The GPUs to poll"),
    ]),
    ("What to record", &[
        flag(&["include"], 'I', Several("SOURCE", MANY), Custom(|settings, values| sources(settings, values, true)), "Turn on any of rocm, amd-smi, mpip, rcclp, ompt, kokkosp, or all of those; also mutex-locks, rw-locks, spin-locks"),
        flag(&["exclude"], 'E', Several("SOURCE", MANY), Custom(|settings, values| sources(settings, values, false)), "Turn off any of the sources that --include takes"),
        flag(&["gpu"], ' ', Optional("METRICS", is_not_a_program), Custom(gpu), "Poll GPUs for any of busy, temp, power, mem_usage"),
        flag(&["rocm"], ' ', Optional("DOMAINS", is_not_a_program), Custom(rocm), "Trace any of hip (calls), marker (ranges), kernel, memory (copies) [default: all of these]"),
        flag(&["rocm-backend"], ' ', One("auto|hip|sdk"), Set(&[ROCM_BACKEND]), "Trace AMD GPUs through HIP's tracer callback or rocprofiler-sdk [default: auto]"),
        flag(&["parallel"], ' ', Optional("RUNTIMES", is_not_a_program), Custom(parallel), "Trace any of mpi, rccl, openmp, kokkos [default: all]"),
        flag(&["operators"], ' ', One("off|sampled|all"), Set(&[OPERATORS]), "The steps for which PyTorch's operators are recorded [default: sampled]"),
        flag(&["graphs"], ' ', One("auto|kernels|whole"), Set(&[GRAPHS]), "Record each kernel of a CUDA graph, or each replay as a whole, which costs far less [default: auto, which records the kernels of a sample of the replays]"),
        flag(&["python-calls"], ' ', Switch, Set(&[PYTHON_CALLS]), "Record every call of a Python function; filter them with --python-modules and --python-functions"),
    ]),
    ("When to record", &[
        flag(&["wait"], 'w', One("SECONDS"), Set(&[TRACE_DELAY, SAMPLING_DELAY]), "Start tracing and sampling after this long"),
        flag(&["duration"], 'd', One("SECONDS"), Set(&[TRACE_DURATION, SAMPLING_DURATION]), "Trace and sample for this long"),
        flag(&["trace-wait"], ' ', One("SECONDS"), Set(&[TRACE_DELAY]), "Start tracing after this long"),
        flag(&["sampling-wait"], ' ', One("SECONDS"), Set(&[SAMPLING_DELAY]), "Start sampling after this long"),
        flag(&["selected-regions"], ' ', Several("NAME[:FIRST-LAST]", MANY), Set(&[SELECTED_REGIONS]), "Record only inside the ranges of these names; step:10-14 means the 10th to the 14th"),
        flag(&["start-paused"], ' ', Switch, Set(&[START_PAUSED]), "Record nothing until rocsys-control start"),
    ]),
    ("Flight recorder", &[
        flag(&["keep"], ' ', One("TIME|SIZE"), Set(&[KEEP]), "Keep only the latest events, such as 30s or 500MB, and totals for the whole run"),
        flag(&["snapshot-if-slow"], ' ', Several("NAME:LIMIT", MANY), Set(&[SNAPSHOT_IF_SLOW]), "Take a snapshot when a step, range, call or kernel takes longer than a time (step:250ms) or a multiple of its median (step:3x)"),
        flag(&["snapshot-if-stuck"], ' ', One("TIME"), Set(&[SNAPSHOT_IF_STUCK]), "Take a snapshot with every thread's stack after this long without progress"),
    ]),
    ("Ranks and messages", &[
        flag(&["rank-filter-output"], ' ', Several("RANKS", MANY), Set(&[RANK_FILTER_OUTPUT]), "Trace only these ranks, such as 0,4-7"),
        flag(&["rank-filter-logs"], ' ', Several("RANKS", MANY), Set(&[RANK_FILTER_LOGS]), "The ranks that print messages [default: the lowest traced rank]"),
        flag(&["strict"], ' ', Switch, Set(&[STRICT]), "Exit with status 3 if the program succeeded but data was lost"),
        flag(&["verbose"], 'v', Optional("LEVEL", is_number), Custom(verbose), "Print more messages; -1 prints only warnings and errors"),
    ]),
    ("From rocprof-sys", &[
        flag(&["process-freq"], ' ', One("HZ"), Set(&[PROCESS_SAMPLING_FREQ]), ""),
        flag(&["process-wait"], ' ', One("SECONDS"), Set(&[PROCESS_SAMPLING_DELAY]), ""),
        flag(&["process-duration"], ' ', One("SECONDS"), Set(&[PROCESS_SAMPLING_DURATION]), ""),
        flag(&["inlines"], 'i', Switch, Set(&[SAMPLING_INCLUDE_INLINES]), ""),
        ignored(&["trace-buffer-size", "perfetto-buffer-size-kb"], ' ', One("KB"), "--keep limits the size of the recording"),
        ignored(&["trace-fill-policy", "perfetto-fill-policy"], ' ', One("POLICY"), "--keep limits the size of the recording"),
        ignored(&["gpu-events", "rocm-events"], 'G', Several("NAME", MANY), "rocsys-compute reads GPU counters"),
        ignored(&["sample-overflow"], ' ', Optional("EVENT", |it| it.starts_with("PERF_")), "samples are taken by time; --cpu-events counts events"),
        ignored(&["ai-nics"], ' ', Several("NAME", MANY), "network cards are not polled"),
        ignored(&["trace-periods", "periods"], ' ', Several("PERIOD", MANY), "there is one window: --wait and --duration"),
        ignored(&["trace-clock-id"], ' ', One("CLOCK"), "windows are in real time"),
        ignored(&["trace-legacy"], 'L', Switch, "every output is made from the recording"),
        ignored(&["launcher"], 'l', One("REGEX"), "every child process is traced; to reach other hosts, put this command after the launcher"),
        ignored(&["profile-diff"], ' ', Several("PATH", 2), "use rocsys-trace diff"),
        ignored(&["fork"], ' ', Switch, "the program is always a child"),
        ignored(&["hsa-interrupt"], ' ', One("0|1"), "set HSA_ENABLE_INTERRUPT instead"),
        ignored(&["timemory-components"], ' ', Several("NAME", MANY), "profiles have wall-clock and sampled time"),
        ignored(&["ci"], ' ', Switch, "--strict turns a loss into a failure"),
    ]),
];

pub(super) fn all_flags() -> impl Iterator<Item = &'static Flag> {
    SECTIONS.iter().flat_map(|(_, flags)| *flags)
}
