//! `rocsys-compute analyze`: metrics and the roofline of workload directories.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ValueEnum, value_parser};
use rocsys::messages::{print, warn};
use rocsys_compute::analysis::{Drawn, Options, Report, Style, TimeUnit, analyze};
use rocsys_compute::metrics::{BlockId, NormalUnit, Panels};
use rocsys_report::text::printable;

use crate::filters::Filters;
use crate::one_of;

const EXAMPLES: &str = "\
Examples:
  rocsys-compute analyze -p workloads/gemm/MI300X -b 2
  rocsys-compute analyze -p workloads/gemm/MI300X -b 4 --roofline gemm.svg
  rocsys-compute analyze -p before -p after -b 2 -k 0
  rocsys-compute analyze -p workloads/gemm/MI300X --output-format csv --output-name tables";

/// Show the metrics and roofline of a profiled workload, or compare workloads
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A workload directory; repeat it to compare others with the first
    #[arg(short, long, value_name = "DIR", num_args = 1.., required_unless_present = "list_metrics")]
    path: Vec<PathBuf>,
    /// The panels (4), tables (4.1) or metrics (4.1.9) to show [default: those profiled]
    #[arg(short, long, value_name = "ID", num_args = 1.., value_delimiter = ',', alias = "metric")]
    block: Vec<BlockId>,
    #[command(flatten)]
    filters: Filters,
    /// Where the tables go: the terminal, NAME.txt, or a file for each in the directory NAME
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "stdout")]
    output_format: Format,
    /// The name of that file or directory [default: rocprof_compute_<uuid>]
    #[arg(long, value_name = "NAME")]
    output_name: Option<PathBuf>,
    /// The same as --output-format csv --output-name DIR
    #[arg(long, value_name = "DIR", conflicts_with_all = ["output_format", "output_name"])]
    save_dfs: Option<PathBuf>,
    /// The same as --output-format txt, into exactly this file
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["output_format", "output_name", "save_dfs"])]
    output: Option<PathBuf>,
    /// Draw the roofline into this file [default: beside txt or csv output that has panel 4]
    #[arg(long, value_name = "FILE.svg", value_parser = PathBufValueParser::new().try_map(picture_path))]
    roofline: Option<PathBuf>,
    /// Draw only the compute ceilings of these types [default: all]
    #[arg(short = 'R', long, value_name = "TYPE", num_args = 1.., value_delimiter = ',')]
    #[arg(alias = "roofline-data-types", value_parser = one_of(DATA_TYPES))]
    roofline_data_type: Vec<&'static [&'static str]>,
    /// Draw only the ceilings and points of these memory levels [default: all]
    #[arg(short, long, value_name = "LEVEL", num_args = 1.., value_delimiter = ',')]
    #[arg(alias = "mem-levels", value_parser = one_of(MEMORY_LEVELS))]
    mem_level: Vec<&'static str>,
    /// What counts are divided by
    #[arg(short, long, value_name = "UNIT", default_value = "per_kernel")]
    #[arg(value_parser = one_of(NORMAL_UNITS))]
    normal_unit: NormalUnit,
    /// The unit of times
    #[arg(short, long, value_name = "UNIT", default_value = "ns")]
    #[arg(value_parser = one_of(TimeUnit::ALL.map(|unit| (unit.symbol, unit))))]
    time_unit: TimeUnit,
    /// Digits after the decimal point, in CSV files too
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(..=30))]
    decimal: u8,
    /// How many kernels and dispatches to show; CSV files hold all
    #[arg(long, value_name = "N", default_value_t = 10, alias = "max-kernel-num")]
    max_stat_num: usize,
    /// List every kernel and dispatch, with the numbers that -k and -d take
    #[arg(long, conflicts_with = "list_metrics", alias = "list-kernels")]
    list_stats: bool,
    /// List the ids and names of an architecture's metrics
    #[arg(long, value_name = "ARCH", alias = "list-blocks")]
    list_metrics: Option<String>,
    /// Replace values of sysinfo.csv, as in max_sclk:2100,max_mclk:1300
    #[arg(long, value_name = "NAME:VALUE", value_delimiter = ',', value_parser = correction)]
    specs_correction: Vec<(String, String)>,
    /// rocprof-compute's panels: the folder that holds gfx942/ and its siblings [default: ROCm's]
    #[arg(long, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    #[command(flatten)]
    absent: AbsentFlags,
}

/// Flags of AMD's tool that do nothing here. They are known so that the answer says what to use.
#[derive(clap::Args)]
struct AbsentFlags {
    /// The picture always names its kernels.
    #[arg(long, hide = true)]
    kernel_names: bool,
    #[arg(long, hide = true, alias = "tui", num_args = 0..=1)]
    gui: Option<Option<u16>>,
    #[arg(long, hide = true, value_parser = ["kernels", "dispatches"])]
    sort: Option<String>,
    #[arg(long, hide = true)]
    kernel_verbose: Option<u8>,
    #[arg(long, hide = true, alias = "include-cols", num_args = 1..)]
    cols: Vec<String>,
}

impl AbsentFlags {
    fn explain(&self) -> Result<()> {
        ensure!(
            self.gui.is_none(),
            "there is no --gui or --tui; use --roofline FILE.svg for the picture, and \
             --output-format csv for the tables"
        );
        if self.sort.as_deref() == Some("dispatches") {
            warn(
                "--sort has no effect: the roofline has points for kernels; -d N shows a dispatch",
            );
        }
        if self.kernel_verbose.is_some() {
            warn("--kernel-verbose has no effect; --list-stats and CSV files give long names");
        }
        if !self.cols.is_empty() {
            warn("--cols and --include-cols have no effect; --list-metrics gives descriptions");
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Stdout,
    Txt,
    Csv,
    #[value(hide = true)]
    Db,
}

const NORMAL_UNITS: [(&str, NormalUnit); 4] = [
    ("per_kernel", NormalUnit::PerKernel),
    ("per_wave", NormalUnit::PerWave),
    ("per_cycle", NormalUnit::PerCycle),
    ("per_second", NormalUnit::PerSecond),
];

/// AMD's names, and the words for each in the labels of ceilings.
const DATA_TYPES: [(&str, &[&str]); 11] = [
    ("FP4", &["F6F4", "F4"]),
    ("FP6", &["F6F4"]),
    ("FP8", &["F8"]),
    ("MXFP8", &["F8"]),
    ("FP16", &["F16"]),
    ("BF16", &["BF16"]),
    ("FP32", &["F32", "TF32"]),
    ("FP64", &["F64"]),
    ("I8", &[INTEGER]),
    ("I32", &[INTEGER]),
    ("I64", &[INTEGER]),
];
const INTEGER: &str = "integer";

const MEMORY_LEVELS: [(&str, &str); 6] =
    [("HBM", "HBM"), ("L2", "L2"), ("vL1D", "L1"), ("L1", "L1"), ("LDS", "LDS"), ("ALL", "ALL")];

fn correction(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once(':').context("expected NAME:VALUE, as in max_sclk:2100")?;
    Ok((name.trim().into(), value.trim().into()))
}

/// Another ending asks for a format that is not drawn, or names an input such as `roofline.csv`.
fn picture_path(path: PathBuf) -> Result<PathBuf> {
    let is_svg = path.extension().is_none_or(|ending| ending.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "the picture is SVG; give a name that ends in .svg");
    Ok(path)
}

pub(crate) fn run(mut args: Args) -> Result<()> {
    args.absent.explain()?;
    if let Some(architecture) = &args.list_metrics {
        let panels = Panels::load(&architecture.to_lowercase(), args.config_dir.as_deref())?;
        print(&panels.list(&args.block)?.to_string())?;
        panels.unreadable(&args.block).iter().for_each(warn);
        return Ok(());
    }
    if let Some(directory) = args.save_dfs.take() {
        (args.output_format, args.output_name) = (Format::Csv, Some(directory));
    }
    if args.output.is_some() {
        args.output_format = Format::Txt;
    }
    match args.output_format {
        Format::Db => bail!("--output-format db is not supported; use csv, txt or stdout"),
        Format::Stdout if args.output_name.is_some() => {
            warn("--output-name has no effect without --output-format txt or csv");
        }
        _ => {}
    }
    let mut style =
        Style { decimals: args.decimal.into(), max_rows: args.max_stat_num, ..Style::default() };
    if args.list_stats {
        (style.max_rows, style.name_width, args.block) = (usize::MAX, 400, vec!["0".parse()?]);
    }
    let report = analyze(&args.filters.inputs(&args.path)?, &options(&args)?)?;
    let mut pictures = args.roofline.clone();
    if args.output_format == Format::Stdout {
        print(&report.text(style))?;
    } else {
        print(&report.verdicts(style))?;
        let beside = write_tables(&report, &args, style)?;
        pictures.get_or_insert(beside);
    }
    match pictures {
        Some(path) => write_pictures(&report, &path, style, &args)?,
        None if !report.verdicts(style).is_empty() => {
            print("For the picture, add --roofline FILE.svg\n")?
        }
        None => {}
    }
    report.warnings().iter().for_each(warn);
    Ok(())
}

fn options(args: &Args) -> Result<Options> {
    Ok(Options {
        shows_secrets: rocsys::secrets::are_recorded()?,
        blocks: args.block.clone(),
        normal_unit: args.normal_unit,
        time_unit: args.time_unit,
        corrections: args.specs_correction.clone(),
        config_dir: args.config_dir.clone(),
        roofline_kernels: if args.output_format == Format::Csv { 0 } else { args.max_stat_num },
        force_roofline: args.roofline.is_some(),
    })
}

/// Returns where the picture belongs.
fn write_tables(report: &Report, args: &Args, style: Style) -> Result<PathBuf> {
    if let Some(path) = &args.output {
        write_file(path, &report.text(style))?;
        return Ok(path.with_added_extension("svg"));
    }
    let name = match &args.output_name {
        Some(name) => name.clone(),
        None => {
            let uuid = fs::read_to_string("/proc/sys/kernel/random/uuid");
            format!("rocprof_compute_{}", uuid.context("give --output-name")?.trim()).into()
        }
    };
    if args.output_format == Format::Txt {
        let path = if name.extension() == Some("txt".as_ref()) {
            name
        } else {
            name.with_added_extension("txt")
        };
        write_file(&path, &report.text(style))?;
        return Ok(path.with_extension("svg"));
    }
    let real = name.canonicalize().ok();
    let is_input = real.is_some() && args.path.iter().any(|path| path.canonicalize().ok() == real);
    ensure!(!is_input, "{} is the workload itself; choose another --output-name", name.display());
    let written = report.write_csv(&name, style)?;
    print(&format!("Wrote {} tables to {}\n", written.len(), printable(&name.to_string_lossy())))?;
    let is_stale =
        |path: &PathBuf| path.extension() == Some("csv".as_ref()) && !written.contains(path);
    if let stale @ 1.. =
        name.read_dir()?.flatten().map(|entry| entry.path()).filter(is_stale).count()
    {
        warn(format_args!(
            "{} also holds {stale} CSV files that are not from this run",
            name.display()
        ));
    }
    Ok(name.join("roofline.svg"))
}

/// The second workload's picture is `NAME-2.svg`, and so on.
fn write_pictures(report: &Report, first: &Path, style: Style, args: &Args) -> Result<()> {
    let formats = args.roofline_data_type.concat();
    if formats.contains(&INTEGER) {
        warn("the picture shows floating-point work only; the verdicts weigh integer work too");
    }
    let memory_levels =
        if args.mem_level.contains(&"ALL") { Vec::new() } else { args.mem_level.clone() };
    let drawn = Drawn { formats, memory_levels };
    let pictures = report.pictures(style, &drawn);
    ensure!(
        args.roofline.is_none() || !pictures.is_empty(),
        "there is no roofline for this architecture"
    );
    for (number, picture) in (1..).zip(&pictures) {
        let mut name = first.with_extension("").into_os_string();
        name.push(format!("-{number}.svg"));
        write_file(if number == 1 { first } else { name.as_ref() }, picture)?;
    }
    Ok(())
}

fn write_file(path: &Path, content: &str) -> Result<()> {
    let name = path.to_string_lossy();
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, content))
        .with_context(|| format!("cannot write {name}"))?;
    print(&format!("Wrote {}\n", printable(&name)))
}
