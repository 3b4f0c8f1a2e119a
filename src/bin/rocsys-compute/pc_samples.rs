//! `rocsys-compute pc-samples`: the hottest instructions of a sample file.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use rocsys_compute::pc_sampling::{
    Architecture, Counter, Fault, Grouping, HostTrapRecord, KernelTrace, Method, Parser, Record,
    RecordWriter, Sink, StochasticRecord, read_code_objects,
};

use crate::terminal::{print, warn};

const EXAMPLES: &str = "\
Examples:
  rocsys-compute pc-samples out_pc_sampling_stochastic.csv
  rocsys-compute pc-samples buffer.bin --arch gfx942 --method host_trap \\
      --code-objects code_objects.csv --records records.csv";

/// Report the hottest instructions and source lines in a file of PC samples
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A PC-sampling CSV file of rocprofv3, or a raw buffer (with --arch and --method)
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
    #[arg(long, value_enum, default_value = "kernel")]
    by: By,
    /// How many sections, and rows in each table, to show; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Kernel,
    Dispatch,
}

pub fn run(args: Args) -> Result<()> {
    let trace = args.kernel_trace.clone().or_else(|| KernelTrace::beside(&args.file));
    let kernels = trace.as_deref().map(KernelTrace::read).transpose()?.unwrap_or_default();
    let mut counter = Counter::new(match args.by {
        By::Kernel => Grouping::Kernel,
        By::Dispatch => Grouping::Dispatch,
    });
    let outcome = match args.arch.zip(args.method) {
        Some((arch, Method::HostTrap)) => {
            raw::<HostTrapRecord>(&args, arch, &kernels, &mut counter)
        }
        Some((arch, Method::Stochastic)) => {
            raw::<StochasticRecord>(&args, arch, &kernels, &mut counter)
        }
        None => counter.add_csv(&args.file, &kernels).map_err(Into::into),
    };
    let report = counter.report(if args.top == 0 { usize::MAX } else { args.top });
    if let Err(error) = &outcome
        && report.all.tally.samples + report.invalid == 0
    {
        if args.arch.is_none()
            && args.file.extension() != Some("csv".as_ref())
            && args.file.is_file()
        {
            bail!("{error}; for a raw buffer, give --arch and --method");
        }
        return outcome;
    }
    let mut text = report.to_string();
    if report.groups.len() < report.group_count {
        text += "Use --top 0 to see everything.\n";
    }
    print(&text)?;
    report.warnings.iter().for_each(|warning| warn(warning));
    outcome.map_err(|error| anyhow!("{error:#}; the samples before it are reported"))
}

fn raw<R: Record>(
    args: &Args,
    architecture: Architecture,
    kernels: &KernelTrace,
    counter: &mut Counter,
) -> Result<()> {
    let parser = Parser::new();
    if let Some(path) = &args.code_objects {
        for object in read_code_objects(path)? {
            if !parser.code_objects().insert(object) {
                let (path, id) = (path.display(), object.id);
                warn(&format!(
                    "{path}: code object {id} is empty or overlaps an earlier one; ignored"
                ));
            }
        }
    }
    let name = args.file.display();
    let (input, length) =
        open_measured(&args.file).with_context(|| format!("cannot read {name}"))?;
    let mut writer = args.records.as_deref().map(|path| record_writer(args, path)).transpose()?;
    let mut sink = Batches {
        pending: Vec::new(),
        failure: None,
        consume: |records: &[R]| {
            counter.add_records(architecture, records, kernels);
            writer.as_mut().map_or(Ok(()), |writer| writer.write(records))
        },
    };
    let parsed = parser.parse_stream(architecture, input, length, &mut sink);
    sink.flush();
    if let (Some(error), Some(path)) = (sink.failure, &args.records) {
        if error.kind() == io::ErrorKind::BrokenPipe {
            return Ok(());
        }
        bail!("cannot write {}: {error}", path.display());
    }
    match parsed {
        Ok(summary) if summary.oversized_queues > 0 => warn(&format!(
            "{} dispatch packets are of queues with 2^25 slots or more; their samples may be \
             credited to the wrong dispatch",
            summary.oversized_queues
        )),
        Ok(_) => {}
        Err(error) if error.offset == 0 && matches!(error.fault, Fault::BadTag(_)) => {
            bail!("{name}: {error}; for a CSV file of rocprofv3, leave out --arch and --method")
        }
        Err(error) => bail!("{name}: {error}"),
    }
    Ok(())
}

/// A batch is checked against the input's length before any of it is decoded, so a pipe is first
/// copied to a temporary file.
fn open_measured(path: &Path) -> io::Result<(File, u64)> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() {
        return Ok((file, metadata.len()));
    }
    let mut copy = tempfile::tempfile()?;
    let length = io::copy(&mut file, &mut copy)?;
    copy.rewind()?;
    Ok((copy, length))
}

fn record_writer<R: Record>(args: &Args, path: &Path) -> Result<RecordWriter<File, R>> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let inputs = [&args.file].into_iter().chain(&args.code_objects).chain(&args.kernel_trace);
    if path.is_file() && inputs.into_iter().any(|input| identity(input) == identity(path)) {
        bail!("--records {} would overwrite an input; choose another name", path.display());
    }
    File::create(path)
        .and_then(RecordWriter::new)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Lends the parser one buffer again and again, and passes it on whenever it is full.
struct Batches<R, F> {
    pending: Vec<R>,
    consume: F,
    failure: Option<io::Error>,
}

impl<R: Record, F: FnMut(&[R]) -> io::Result<()>> Batches<R, F> {
    const RECORDS: usize = 2048;

    fn flush(&mut self) {
        if self.failure.is_none() {
            self.failure = (self.consume)(&self.pending).err();
        }
        self.pending.clear();
    }
}

impl<R: Record, F: FnMut(&[R]) -> io::Result<()>> Sink<R> for Batches<R, F> {
    fn room(&mut self, wanted: usize) -> &mut [R] {
        if self.pending.len() >= Self::RECORDS {
            self.flush();
        }
        // Granting nothing stops the parser.
        self.pending.room(if self.failure.is_some() { 0 } else { wanted.min(Self::RECORDS) })
    }
}
