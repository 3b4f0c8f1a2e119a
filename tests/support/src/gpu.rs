//! Runs HIP programs on the real HIP runtime over the HSA double of `tests/hsa-double`.
//!
//! ```ignore
//! let program = need!(Build::hip("examples/roctx.hip").roctx().compile());
//! let scratch = Scratch::new();
//! let gpu = need!(HsaDouble::new(&scratch)).gpus(2).kernel_ns("gemm", 500_000);
//! scratch.traced(&program).on(&gpu).succeeds();
//! assert_eq!(gpu.kernels().len(), 2);
//! ```

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use crate::{Build, Cmd, Scratch, cached};

const SOURCES: [&str; 7] =
    ["accepted.c", "agents.c", "code.c", "copies.c", "memory.c", "queues.c", "signals.c"];

/// The prefix that holds the real HIP runtime, usable as `ROCM_PATH`.
pub fn rocm_path() -> Option<PathBuf> {
    cached("hip-6.3.3")
}

/// One GPU on which each kernel lasts 2,000 ns, until told otherwise.
pub struct HsaDouble {
    library: PathBuf,
    log: PathBuf,
    durations: Vec<String>,
    settings: Vec<(&'static str, OsString)>,
}

impl HsaDouble {
    pub fn new(scratch: &Scratch) -> Option<Self> {
        let rocm = rocm_path()?;
        let library = SOURCES
            .iter()
            .fold(Build::c("tests/hsa-double/system.c"), |build, file| {
                build.source(format!("tests/hsa-double/{file}"))
            })
            .name("libhsa-double.so")
            .flags(["-shared", "-fPIC", "-Wall", "-Werror", "-idirafter"])
            .flags([rocm.join("include")])
            .compile()?;
        let log = scratch.path("hsa-double.log");
        let settings = vec![("HSA_DOUBLE_LOG", log.clone().into()), ("ROCM_PATH", rocm.into())];
        Some(Self { library, log, durations: Vec::new(), settings })
    }

    pub fn gpus(self, count: u32) -> Self {
        self.set("HSA_DOUBLE_GPUS", count.into())
    }

    /// The driver's node number of GPU 0, which is the machine's count of CPU nodes.
    pub fn first_node(self, node: u32) -> Self {
        self.set("HSA_DOUBLE_FIRST_NODE", node.into())
    }

    /// Delays each completion handler, and so the delivery of HIP's device records.
    pub fn handler_delay_ns(self, ns: u64) -> Self {
        self.set("HSA_DOUBLE_HANDLER_DELAY_NS", ns)
    }

    /// The duration of kernels whose mangled name contains `part`; the first match wins.
    /// A program can also choose for each launch, with `takes_ns` of `<takes.h>`.
    pub fn kernel_ns(mut self, part: &str, ns: u64) -> Self {
        self.durations.push(format!("{part}={ns}"));
        self
    }

    fn set(mut self, name: &'static str, value: u64) -> Self {
        self.settings.push((name, value.to_string().into()));
        self
    }

    /// The variables that put a process and its descendants on this GPU.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        let mut variables = self.settings.clone();
        variables.push(("LD_PRELOAD", self.library.clone().into()));
        variables.push(("HSA_DOUBLE_KERNEL_NS", self.durations.join(",").into()));
        variables
    }

    /// Everything that has run so far, in order of beginning.
    pub fn log(&self) -> Vec<Work> {
        let text = fs::read_to_string(&self.log).unwrap_or_default();
        let mut work: Vec<Work> = text.lines().map(Work::parse).collect();
        work.sort_by_key(|work| work.begin_ns);
        work
    }

    /// The program's own kernels, without those that HIP uses to copy and fill.
    pub fn kernels(&self) -> Vec<Work> {
        let own = |work: &Work| work.kind == WorkKind::Kernel && !work.name.starts_with("__amd_");
        self.log().into_iter().filter(own).collect()
    }
}

impl Cmd {
    /// Runs this command, and what it starts, on the double.
    pub fn on(self, gpu: &HsaDouble) -> Self {
        self.envs(gpu.environment())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkKind {
    Kernel,
    /// A transfer by the copy engine, named like `HOST_TO_DEVICE`.
    Copy,
    Barrier,
}

/// A line of the double's log. Times are `CLOCK_BOOTTIME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Work {
    pub kind: WorkKind,
    pub pid: i64,
    /// Counts all of the double's GPUs from 0, whatever `HIP_VISIBLE_DEVICES` says.
    pub gpu: i64,
    /// The hardware queue, which several streams may share.
    pub queue: i64,
    pub begin_ns: i64,
    pub end_ns: i64,
    pub bytes: i64,
    /// Mangled, for a kernel.
    pub name: String,
}

impl Work {
    fn parse(line: &str) -> Self {
        let fields: Vec<&str> = line.split('\t').collect();
        let number = |index: usize| fields[index].parse().expect("a number in the double's log");
        Self {
            kind: match fields[0] {
                "kernel" => WorkKind::Kernel,
                "copy" => WorkKind::Copy,
                _ => WorkKind::Barrier,
            },
            pid: number(1),
            gpu: number(2),
            queue: number(3),
            begin_ns: number(4),
            end_ns: number(5),
            bytes: number(6),
            name: fields[7].to_owned(),
        }
    }
}
