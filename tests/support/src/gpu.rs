//! Runs HIP programs on the real HIP and ROCr, over the driver's stand-in in `tests/kfd-double`.
//!
//! ```ignore
//! let program = need!(Build::hip("examples/roctx.hip").roctx().compile());
//! let scratch = Scratch::new();
//! let gpu = need!(KfdDouble::new(&scratch)).gpus(2).kernel_ns("gemm", 500_000);
//! scratch.traced(&program).on(&gpu).succeeds();
//! assert_eq!(gpu.kernels().len(), 2);
//! ```

use std::ffi::OsString;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::outside::profile_dir;
use crate::{Build, Cmd, Scratch, repo_path, rocm_path};

const FOLDER: &str = "tests/kfd-double";

/// One GPU on which each kernel lasts 2,000 ns, until told otherwise.
pub struct KfdDouble {
    library: PathBuf,
    log: PathBuf,
    gpus: u32,
    cpu_nodes: u32,
    durations: Vec<String>,
    settings: Vec<(&'static str, OsString)>,
}

fn library() -> Option<PathBuf> {
    let files = fs::read_dir(repo_path(FOLDER)).expect("the double's folder").flatten();
    let mut sources: Vec<_> = files.map(|file| file.path()).collect();
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    let build = sources[1..].iter().fold(Build::c(&sources[0]), Build::source).include(FOLDER);
    build.shared("libkfd-double.so").flags(["-Wall", "-Werror"]).compile()
}

impl KfdDouble {
    pub fn new(scratch: &Scratch) -> Option<Self> {
        let log = scratch.path("kfd-double.log");
        let settings =
            vec![("KFD_DOUBLE_LOG", log.clone().into()), ("ROCM_PATH", rocm_path()?.into())];
        Some(Self { library: library()?, log, gpus: 1, cpu_nodes: 1, durations: vec![], settings })
    }

    pub fn gpus(self, gpus: u32) -> Self {
        Self { gpus, ..self }
    }

    /// The driver's node number of GPU 0, which is the machine's count of CPU nodes.
    pub fn first_node(self, node: u32) -> Self {
        Self { cpu_nodes: node, ..self }
    }

    /// The library to preload, for a test that sets `LD_PRELOAD` itself.
    pub fn library(&self) -> PathBuf {
        self.library.clone()
    }

    /// Writes this machine's `sys` and `dev` into a new folder, for a test that changes them and
    /// then names the folder in `KFD_DOUBLE_ROOT`.
    pub fn write_topology(&self, folder: impl AsRef<Path>) {
        let counts = [self.gpus, self.cpu_nodes].map(|count| count.to_string());
        let script = repo_path(FOLDER).join("make-topology");
        Cmd::new(script).arg(folder.as_ref()).args(counts).succeeds();
    }

    /// Writes a machine with a second GPU of another kind, and gives the value of `KFD_DOUBLE_ROOT`
    /// for it. There `rocsys-compute profile` asks `rocprofv3` which GPU a program uses, so its
    /// stand-in can replay a recording of any architecture.
    pub fn two_kinds_of_gpu(scratch: &Scratch) -> Option<PathBuf> {
        let root = scratch.path("two-kinds");
        Self::new(scratch)?.gpus(2).write_topology(&root);
        let second = root.join("sys/devices/virtual/kfd/kfd/topology/nodes/2/properties");
        let properties = fs::read_to_string(&second).expect("the second GPU");
        let other = properties.replace("gfx_target_version 90010", "gfx_target_version 90006");
        fs::write(second, other).expect("the second GPU");
        Some(root)
    }

    /// The topology, written once and shared between tests.
    fn shared_topology(&self) -> PathBuf {
        let script = fs::read(repo_path(FOLDER).join("make-topology")).expect("make-topology");
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let key = hasher.hash_one((script, self.gpus, self.cpu_nodes));
        let parent = profile_dir().join("test-programs");
        let topology = parent.join(format!("topology-{key:016x}"));
        if !topology.exists() {
            let work = TempDir::new_in(parent).expect("a folder for the topology");
            self.write_topology(work.path().join("new"));
            // This fails if another test was first.
            let _ = fs::rename(work.path().join("new"), &topology);
        }
        topology
    }

    /// Delays each completion handler, and so the delivery of HIP's device records.
    pub fn handler_delay_ns(mut self, ns: u64) -> Self {
        self.settings.push(("KFD_DOUBLE_HANDLER_DELAY_NS", ns.to_string().into()));
        self
    }

    /// The duration of kernels whose mangled name contains `part`; the first match wins.
    /// A program can also choose for each launch, with `takes_ns` of `<takes.h>`.
    pub fn kernel_ns(mut self, part: &str, ns: u64) -> Self {
        self.durations.push(format!("{part}={ns}"));
        self
    }

    /// The variables that put a process and its descendants on this GPU.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        let mut variables = self.settings.clone();
        variables.push(("LD_PRELOAD", self.library.clone().into()));
        variables.push(("KFD_DOUBLE_ROOT", self.shared_topology().into()));
        variables.push(("KFD_DOUBLE_KERNEL_NS", self.durations.join(",").into()));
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
    pub fn on(self, gpu: &KfdDouble) -> Self {
        self.envs(gpu.environment())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkKind {
    Kernel,
    /// A transfer by the copy engine, named like `HOST_TO_DEVICE`.
    Copy,
    /// A kernel of ROCr's own, which has no name. It copies, fills, or uploads code.
    Blit,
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
    /// In work-items. This and the following are 0 for what is no kernel.
    pub grid: [i64; 3],
    pub block: [i64; 3],
    pub shared_bytes: i64,
    /// For each work-item.
    pub scratch_bytes: i64,
}

impl Work {
    fn parse(line: &str) -> Self {
        let fields: Vec<&str> = line.split(['\t', ',']).collect();
        let number = |index: usize| fields[index].parse().expect("a number in the double's log");
        Self {
            kind: match fields[0] {
                "kernel" => WorkKind::Kernel,
                "copy" => WorkKind::Copy,
                "blit" => WorkKind::Blit,
                _ => WorkKind::Barrier,
            },
            pid: number(1),
            gpu: number(2),
            queue: number(3),
            begin_ns: number(4),
            end_ns: number(5),
            bytes: number(6),
            name: fields[7].to_owned(),
            grid: [8, 9, 10].map(number),
            block: [11, 12, 13].map(number),
            shared_bytes: number(14),
            scratch_bytes: number(15),
        }
    }
}
