//! `rocsys-compute profile`: collects a workload for `analyze`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rocsys_compute::metrics::BlockId;
use rocsys_compute::pc_sampling::Method;
use rocsys_compute::profile::{
    self, DispatchRange, Host, INJECTION_LIBRARY, JoinType, Layout, Message, Options, Vendor,
};
use rocsys_compute::table::printable;

const EXAMPLES: &str = "\
Examples:
  rocsys-compute profile -n gemm -- ./app --size 4096
  rocsys-compute profile -n copy -d 2-1001 -b 4 --path copy -- ./memcopy
  rocsys-compute profile -n hot -b 21 --no-roof -- ./app";

/// Run an application once for each pass of counters, and measure the GPU's ceilings
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The workload's name [default: the application's]
    #[arg(short, long)]
    name: Option<String>,
    /// The workload's directory [default: ./workloads/NAME/GPU_MODEL]
    #[arg(short, long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// Replace a workload that is already in that directory
    #[arg(long)]
    overwrite: bool,
    /// Collect only what these panels (4), tables (4.1) or metrics (4.1.9) need; 21 is PC sampling
    #[arg(short, long, value_name = "ID", num_args = 1.., value_delimiter = ',')]
    block: Vec<BlockId>,
    /// Keep these launches, counted from 1 for each kernel: 7, 2-1001 or 2:1001
    #[arg(short, long, value_name = "RANGE", num_args = 1.., value_delimiter = ',')]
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
    #[arg(value_parser = either(("grid", JoinType::Grid), ("kernel", JoinType::Kernel)))]
    join_type: JoinType,
    /// Give pmc_perf.csv a row for each launch (csv), or for each launch and counter (rocpd)
    #[arg(long, value_name = "FORMAT", default_value = "csv")]
    #[arg(value_parser = either(("csv", Layout::Wide), ("rocpd", Layout::Long)))]
    format_rocprof_output: Layout,
    /// The folder that holds further panels in gfx942/ and its siblings [default: ROCm's]
    #[arg(long, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// Whose GPU to profile, on a machine that has both [default: amd, if there is one]
    #[arg(long, value_parser = either(("amd", Vendor::Amd), ("nvidia", Vendor::Nvidia)))]
    vendor: Option<Vendor>,
    /// For -b 21: host_trap or stochastic [default: stochastic from MI300 on]
    #[arg(long, value_name = "METHOD")]
    pc_sampling_method: Option<Method>,
    /// For -b 21: microseconds for host_trap [default: 1000]; cycles, a power of two, for
    /// stochastic [default: 1048576]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pc_sampling_interval: Option<u64>,
    /// The application and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn either<T: Copy + Send + Sync + 'static>(
    one: (&'static str, T),
    other: (&'static str, T),
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new([one.0, other.0])
        .map(move |name| if name == one.0 { one.1 } else { other.1 })
}

struct Terminal;

impl Host for Terminal {
    fn tell(&self, message: Message<'_>) {
        match message {
            Message::Warning(text) => crate::terminal::warn(text),
            Message::Progress(text) => {
                _ = writeln!(io::stderr(), "rocsys-compute: {}", printable(text))
            }
            _ => {}
        }
    }

    fn injection_library(&self) -> rocsys_compute::Result<PathBuf> {
        let preferred = std::env::var_os("ROCSYS_TMPDIR").map(PathBuf::from);
        rocsys::unpack::library("librocsys-counters", INJECTION_LIBRARY, preferred.as_deref())
            .map_err(rocsys_compute::Error::new)
    }
}

pub fn run(args: Args) -> Result<()> {
    let program =
        args.command.first().and_then(|program| std::path::Path::new(program).file_name());
    let name = args.name.unwrap_or_else(|| program.unwrap_or_default().to_string_lossy().into());
    if args.path.is_none() && (matches!(&*name, "" | "." | "..") || name.contains('/')) {
        bail!("--name \"{}\" cannot name a directory; change it, or give --path", printable(&name));
    }
    let mut options = Options::default();
    options.name = name;
    options.path = args.path;
    options.overwrite = args.overwrite;
    options.command = args.command;
    options.blocks = if args.roof_only { vec!["4".parse()?] } else { args.block };
    options.config_dir = args.config_dir;
    options.dispatches = args.dispatch;
    options.kernels = args.kernel;
    options.no_roof = args.no_roof;
    options.device = args.device;
    options.join_type = args.join_type;
    options.layout = args.format_rocprof_output;
    options.vendor = args.vendor;
    options.pc_sampling.method = args.pc_sampling_method;
    options.pc_sampling.interval = args.pc_sampling_interval;
    let path = profile::collect(&options, &Terminal)?;
    let path = path.display();
    Terminal.tell(Message::Progress(&format!(
        "wrote {path}; see it with: rocsys-compute analyze -p {path}"
    )));
    Ok(())
}
