//! What these tests share: their programs, and the comparison of a trace with the GPU's log.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rocsys_test_support::{
    Build, Cmd, KfdDouble, Outcome, Scratch, Table, Work, cached, is_hip_7, query, rocm_path,
};

/// Defines `work`: each kernel, copy and fill, with the call that it flows from.
const WORK: &str = "
    create perfetto table work as
    select w.name, w.ts, w.dur, w.arg_set_id as args, track.name as track, call.name as call,
           call.category as call_category
    from slice w
    join track on track.id = w.track_id
    left join flow on flow.slice_in = w.id
    left join slice call on call.id = flow.slice_out
    where w.category in ('rocm_hip_stream', 'rocm_kernel_dispatch', 'rocm_memory_copy')";

/// The begin and duration of each kernel, as [`times`] gives them.
pub(crate) const KERNELS: &str =
    "select ts, dur from work where name not glob 'MEMORY_*' order by ts";

pub(crate) fn times<'a>(log: impl IntoIterator<Item = &'a Work>) -> Vec<String> {
    log.into_iter()
        .map(|work| format!("{}|{}", work.begin_ns, work.end_ns - work.begin_ns))
        .collect()
}

pub(crate) fn program(name: &str) -> String {
    format!("tests/rocm/programs/{name}")
}

pub(crate) fn with_hsa_headers(build: Build) -> Option<Build> {
    let headers = cached("hip-6.3.3/include")?;
    Some(build.include(headers.join("hsa")).include(headers).flags(["-DAMD_INTERNAL_BUILD"]))
}

pub(crate) fn openmp() -> Option<Build> {
    let listed = Cmd::new("dpkg").args(["-L", "rocm-device-libs"]).succeeds().stdout;
    let ocml = PathBuf::from(listed.lines().find(|line| line.ends_with("/ocml.bc"))?);
    let device_libraries = format!("--rocm-device-lib-path={}", ocml.parent()?.display());
    let build = Build::with("clang-19", program("offload.c")).roctx().loads_hip();
    // Otherwise OpenMP loads the system's C++ library, which is too old for that ROCr.
    let build = match is_hip_7() {
        true => build.flags(["-Wl,--no-as-needed".into(), rocm_path()?.join("lib/libstdc++.so.6")]),
        false => build,
    };
    // This compiler crashes at -O1.
    let flags = ["-O2", "-g0", "-fopenmp", "--offload-arch=gfx90a", &device_libraries];
    let rocm = format!("-Wl,-rpath,{}", rocm_path()?.join("lib").display());
    let build = build.flags(["-Wl,--allow-shlib-undefined"]);
    Some(build.flags(flags).flags([
        "-L/usr/lib/llvm-19/lib",
        "-Wl,-rpath,/usr/lib/llvm-19/lib",
        &rocm,
    ]))
}

/// The program that uses ROCr by hand, and its first argument.
pub(crate) fn direct_user() -> Option<[PathBuf; 2]> {
    let for_gpu = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-nogpulib", "-g0", "-w"];
    let code = Build::with("clang-19", program("kernels.cl")).flags(for_gpu).compile()?;
    let rocr = rocm_path()?.join("lib/libhsa-runtime64.so");
    let build = with_hsa_headers(Build::c(program("direct.c")))?.loads_hip().link(rocr);
    Some([build.flags(["-Wl,--allow-shlib-undefined"]).compile()?, code])
}

pub(crate) fn launches() -> Option<PathBuf> {
    Build::hip(program("launches.hip")).roctx().compile()
}

/// A scratch directory with a GPU.
pub(crate) struct Rig {
    pub scratch: Scratch,
    pub gpu: KfdDouble,
}

impl Rig {
    pub(crate) fn new() -> Option<Self> {
        let scratch = Scratch::new();
        let gpu = KfdDouble::new(&scratch)?;
        Some(Self { scratch, gpu })
    }

    /// `rocsys-run` with `flags`, and `preloaded` before the double. The program goes after it.
    pub(crate) fn run(&self, flags: &[&str], preloaded: &[PathBuf]) -> Option<Cmd> {
        let libraries = preloaded.iter().cloned().chain([self.gpu.library()]);
        let libraries = std::env::join_paths(libraries).expect("paths with no colon");
        let command = self.scratch.launcher("rocsys-run").on(&self.gpu);
        let command = command.env("LD_PRELOAD", libraries).args(flags);
        let command = match is_hip_7() {
            // OpenMP opens ROCr by name, and the folder of this one also holds a glibc.
            true => {
                let name = "libhsa-runtime64.so";
                symlink(rocm_path()?.join("lib").join(name), self.scratch.path(name))
                    .expect("a link");
                command.env("LD_LIBRARY_PATH", self.scratch.dir())
            }
            false => command.env("LD_LIBRARY_PATH", rocm_path()?.join("lib")),
        };
        Some(command.arg("--"))
    }

    /// Asks the trace, in which `work` is defined.
    pub(crate) fn ask<const N: usize>(&self, questions: [&str; N]) -> Option<[Table; N]> {
        let first = format!("{WORK}; {}", questions[0]);
        let mut questions = questions;
        questions[0] = &first;
        query(self.scratch.trace(), questions)
    }

    /// Demands that the answer to [`KERNELS`] is the log's `count` kernels, to the nanosecond.
    #[track_caller]
    pub(crate) fn assert_kernels_as_logged(&self, traced: &Table, count: usize) {
        let logged = times(&self.gpu.kernels());
        assert_eq!(logged.len(), count, "kernels that ran");
        assert_eq!(traced.lines(), logged);
    }

    /// A copy of HIP that has no tracer callback.
    pub(crate) fn hip_without_callback(&self) -> Option<PathBuf> {
        let mut bytes = fs::read(rocm_path()?.join("lib/libamdhip64.so")).expect("HIP");
        let name = b"hipRegisterTracerCallback\0";
        let at = bytes.windows(name.len()).position(|it| it == name).expect("the symbol's name");
        bytes[at] = b'x';
        Some(self.scratch.write("libamdhip64.so.6", bytes))
    }
}

#[track_caller]
pub(crate) fn assert_nothing_amiss(outcome: &Outcome) {
    assert!(outcome.stderr.contains("nothing lost"), "{outcome}");
    for word in ["warning", "missing", "kfd-double"] {
        assert!(!outcome.stderr.contains(word), "{outcome}");
    }
}
