//! `rocsys-compute pc-samples`: the hottest instructions of a sample file.

use std::path::PathBuf;

use anyhow::{Result, bail};
use rocsys::messages::{print, warn};
use rocsys_compute::hotspots::{self, Grouping, Options, RawBuffer};
use rocsys_compute::pc_sampling::{Architecture, Method};

use crate::one_of;

const EXAMPLES: &str = "\
Examples:
  rocsys-compute pc-samples out_pc_sampling_stochastic.csv
  rocsys-compute pc-samples buffer.bin --arch gfx942 --method host_trap \\
      --code-objects code_objects.csv --records records.csv";

/// Report the hottest instructions and source lines in a file of PC samples
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A PC-sampling CSV or JSON file of rocprofv3, or a raw buffer (with --arch and --method)
    file: PathBuf,
    /// The GPU that wrote a raw buffer, such as gfx90a, gfx942, gfx950 or gfx1201
    #[arg(long, requires = "method")]
    arch: Option<Architecture>,
    /// How a raw buffer was sampled: host_trap or stochastic
    #[arg(long, requires = "arch")]
    method: Option<Method>,
    /// The code objects of a raw buffer, with the columns id, base and size
    #[arg(long, value_name = "FILE.csv", requires = "arch")]
    code_objects: Option<PathBuf>,
    /// Also write a raw buffer's records, one row per sample
    #[arg(long, value_name = "OUT.csv", requires = "arch")]
    records: Option<PathBuf>,
    /// The kernel trace of rocprofv3 that names each dispatch [default: the one beside FILE]
    #[arg(long, value_name = "FILE.csv")]
    kernel_trace: Option<PathBuf>,
    /// One section for each kernel, where its name is known, or for each dispatch
    #[arg(long, default_value = "kernel")]
    #[arg(value_parser = one_of([("kernel", Grouping::Kernel), ("dispatch", Grouping::Dispatch)]))]
    by: Grouping,
    /// How many sections, and rows in each table, to show; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let Args { file, arch, method, code_objects, records, kernel_trace, by, top } = args;
    let raw = arch.zip(method);
    let raw =
        raw.map(|(architecture, method)| RawBuffer { architecture, method, code_objects, records });
    let top = if top == 0 { usize::MAX } else { top };
    let report = hotspots::rank(&Options { file, raw, kernel_trace, grouping: by, top })?;
    print(&report.to_string())?;
    report.warnings.iter().for_each(warn);
    if let Some(damage) = report.damage {
        bail!("{damage}; the samples before it are reported");
    }
    Ok(())
}
