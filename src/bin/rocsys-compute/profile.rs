//! `rocsys-compute profile`: collects a workload for `analyze`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rocsys::messages::{print, say, shell_word, warn};
use rocsys::output_names::Placeholders;
use rocsys_compute::metrics::BlockId;
use rocsys_compute::pc_sampling::Method;
use rocsys_compute::profile::{
    self, DispatchRange, Host, JoinType, Layout, MetricSet, Options, Vendor,
};
use rocsys_settings::Settings;

use crate::one_of;

const EXAMPLES: &str = "\
Examples:
  rocsys-compute profile -n gemm -- ./app --size 4096
  rocsys-compute profile -n copy -d 2-1001 -b 4 --path copy -- ./memcopy
  rocsys-compute profile -n hot -b 21 --no-roof -- ./app";

/// Collect hardware counters over several runs of an application, and measure the GPU's peak rates (ceilings)
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The workload's name [default: the application's]
    #[arg(short, long)]
    name: Option<String>,
    /// The workload's directory [default: ./workloads/NAME/GPU_MODEL]
    #[arg(short, long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// The same as --path, with %hostname%, %gpumodel%, %rank% and %env{NAME}% filled in
    #[arg(long, value_name = "DIR", conflicts_with = "path")]
    output_directory: Option<String>,
    /// Replace a workload that is already in that directory
    #[arg(long)]
    overwrite: bool,
    /// Collect only what these panels (4), tables (4.1) or metrics (4.1.9) need; 21 is PC sampling
    #[arg(short, long, value_name = "ID", num_args = 1.., value_delimiter = ',')]
    block: Vec<BlockId>,
    /// Collect a set of related metrics, in few runs
    #[arg(long, conflicts_with_all = ["block", "roof_only"])]
    set: Option<MetricSet>,
    /// Show the sets
    #[arg(long)]
    list_sets: bool,
    /// Keep these launches, counted from 1 for each kernel: 7, 2-1001 or 2:1001
    #[arg(short, long, value_name = "RANGE", num_args = 1.., value_delimiter = ',')]
    #[arg(visible_alias = "kernel-iteration-range")]
    dispatch: Vec<DispatchRange>,
    /// Keep the kernels whose names contain one of these regular expressions
    #[arg(short, long, value_name = "REGEX", num_args = 1..)]
    kernel: Vec<String>,
    /// Do not measure the ceilings
    #[arg(long)]
    no_roof: bool,
    /// Collect only what the roofline needs: the same as -b 4
    #[arg(long, conflicts_with_all = ["no_roof", "block"])]
    roof_only: bool,
    /// Measure the ceilings of this visible device only
    #[arg(long, value_name = "N", conflicts_with = "no_roof")]
    device: Option<u32>,
    /// Match launches across passes by kernel name and grid size, or by name alone
    #[arg(long, default_value = "grid")]
    #[arg(value_parser = one_of([("grid", JoinType::Grid), ("kernel", JoinType::Kernel)]))]
    join_type: JoinType,
    /// Give pmc_perf.csv a row for each launch (csv), or for each launch and counter (rocpd)
    #[arg(long, value_name = "FORMAT", default_value = "csv")]
    #[arg(value_parser = one_of([("csv", Layout::Wide), ("rocpd", Layout::Long)]))]
    format_rocprof_output: Layout,
    /// The folder that holds further panels in gfx942/ and its siblings [default: ROCm's]
    #[arg(long, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// Whose GPU to profile, on a machine that has both [default: amd, if there is one]
    #[arg(long, value_parser = one_of([("amd", Vendor::Amd), ("nvidia", Vendor::Nvidia)]))]
    vendor: Option<Vendor>,
    /// For -b 21: host_trap or stochastic [default: stochastic from MI300 on]
    #[arg(long, value_name = "METHOD")]
    pc_sampling_method: Option<Method>,
    /// For -b 21: microseconds for host_trap [default: 1000]; cycles, a power of two, for
    /// stochastic [default: 1048576]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pc_sampling_interval: Option<u64>,
    #[command(flatten)]
    unused: UnusedArgs,
    /// The application and its arguments
    #[arg(last = true, required_unless_present = "list_sets", value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Flags of AMD's tool that do not change the workload. Commands that have them still run.
#[derive(clap::Args)]
struct UnusedArgs {
    #[arg(long, hide = true)]
    kernel_names: bool,
    #[arg(short = 'R', long, hide = true, num_args = 1.., value_name = "TYPE")]
    #[arg(value_parser = ["FP4", "FP6", "FP8", "FP16", "BF16", "FP32", "FP64", "I8", "I32", "I64"])]
    roofline_data_type: Vec<String>,
    #[arg(short, long, hide = true, num_args = 1.., value_name = "LEVEL")]
    #[arg(value_parser = ["HBM", "L2", "vL1D", "LDS"])]
    mem_level: Vec<String>,
    #[arg(long, hide = true, num_args = 0..=1, value_name = "POLICY")]
    #[arg(value_parser = ["kernel", "kernel_launch_params"])]
    iteration_multiplexing: Option<Option<String>>,
}

impl UnusedArgs {
    fn explain(&self) {
        if self.kernel_names {
            say(
                "--kernel-names is not needed: the picture of `analyze --roofline` names the kernels",
            );
        }
        if self.iteration_multiplexing.is_some() {
            warn(
                "rocsys has no --iteration-multiplexing: it runs the application once for each \
                 pass, and reads every counter of every launch. For fewer runs, use --set or -b",
            );
        }
    }

    /// The flags for `analyze` to draw the roofline as these ask. AMD's `profile` used to draw it.
    fn for_analyze(&self) -> String {
        let choices = [("-R", &self.roofline_data_type), ("-m", &self.mem_level)];
        let given = choices.into_iter().filter(|(_, values)| !values.is_empty());
        let flags: String = given.map(|(flag, all)| format!(" {flag} {}", all.join(" "))).collect();
        match flags.is_empty() && !self.kernel_names {
            true => flags,
            false => format!(" --roofline roofline.svg{flags}"),
        }
    }
}

/// Fills in the placeholders of `--output-directory` but `%gpumodel%`, which is known only later.
/// Unlike in a trace's name, a variable may stand for several folders, as in AMD's tool.
fn output_directory(pattern: &str) -> Result<PathBuf> {
    let settings = Settings::default();
    let placeholders = Placeholders::new(&settings, &[], std::process::id());
    let mut text = pattern.to_owned();
    for placeholder in ["%hostname%", "%rank%"] {
        text = text.replace(placeholder, &placeholders.expand(placeholder));
    }
    let mut pieces = text.split("%env{");
    let mut path = OsString::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (name, rest) =
            piece.split_once("}%").context("--output-directory: %env{ lacks its }%")?;
        let value = std::env::var_os(name).filter(|value| !value.is_empty());
        path.push(value.with_context(|| format!("--output-directory: {name} is not set"))?);
        path.push(rest);
    }
    Ok(path.into())
}

struct Terminal;

impl Host for Terminal {
    fn progress(&self, text: &str) {
        say(text);
    }

    fn warn(&self, text: &str) {
        warn(text);
    }

    fn unpack_library(&self, stem: &str, contents: &[u8]) -> Result<PathBuf, String> {
        let preferred = std::env::var_os("ROCSYS_TMPDIR").map(PathBuf::from);
        let path = rocsys::unpack::library(stem, contents, preferred.as_deref());
        path.map_err(|error| format!("{error:#}"))
    }
}

pub(crate) fn run(args: Args) -> Result<()> {
    if args.list_sets {
        let lines = MetricSet::ALL.map(|set| format!("{:22} {}\n", set.name, set.description));
        return print(&lines.concat());
    }
    args.unused.explain();
    let path = args.output_directory.as_deref().map(output_directory).transpose()?.or(args.path);
    let program = args.command.first().and_then(|program| Path::new(program).file_name());
    let name = args.name.unwrap_or_else(|| program.unwrap_or_default().to_string_lossy().into());
    ensure!(
        path.is_some() || !(matches!(&*name, "" | "." | "..") || name.contains('/')),
        "--name \"{name}\" cannot name a directory; change it, or give --path"
    );
    let options = Options {
        name,
        path,
        overwrite: args.overwrite,
        recorded_command: rocsys::secrets::recorded_command(&args.command)?,
        command: args.command,
        blocks: if args.roof_only { vec!["4".parse()?] } else { args.block },
        set: args.set,
        config_dir: args.config_dir,
        dispatches: args.dispatch,
        kernels: args.kernel,
        no_roof: args.no_roof,
        device: args.device,
        join_type: args.join_type,
        layout: args.format_rocprof_output,
        vendor: args.vendor,
        sampling_method: args.pc_sampling_method,
        sampling_interval: args.pc_sampling_interval,
    };
    let path = shell_word(&profile::collect(&options, &Terminal)?);
    let flags = args.unused.for_analyze();
    say(format_args!("wrote {path}; see it with: rocsys-compute analyze -p {path}{flags}"));
    Ok(())
}
