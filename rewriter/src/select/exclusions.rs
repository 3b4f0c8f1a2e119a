//! What is never worth probing, whatever the filters say.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

/// Patterns of names without template arguments, each with what it stands for.
const FUNCTIONS: &[(&str, &str)] = &[
    (r"^(rocsys_|roctx[A-Z]|nvtx[A-Z])", "the profiler's own interface"),
    (r"^(?i:p?mpi_(init|init_thread|finalize)_*)$", "MPI's start and end"),
    (r"^(\{|non-)?virtual (override )?thunk|^__x86[._]|^__llvm_retpoline", "a thunk"),
    (
        r"^(_start|_init|_fini|frame_dummy|(de)?register_tm_clones|__do_global_[cd]tors_aux|_dl_relocate_static_pie|__gmon_start__|atexit|__hip_(module_[cd]tor|register_globals))$",
        "start-up code",
    ),
    (r"^(std::_[^_]|__gnu_cxx::|__cxxabiv1::)|^std::(.*::)?(_M_|_S_|__)", "C++ library internals"),
    (
        r"^std::(basic_[a-z]*(stream|streambuf|stringbuf|filebuf|ios)|[io]*stream|ios_base|locale|ctype|codecvt|use_facet|has_facet|endl|flush|(num|money|time)_(get|put)|(num|money)punct)\b",
        "C++ streams and locales",
    ),
    (
        r"^(_IO_|__libc_|__cxa_|_Unwind_|__gxx_personality|__gcc_personality|__asan_|__tsan_|__sanitizer)",
        "C library internals",
    ),
    (r"_internal$", "a name that ends in _internal"),
];

/// Why a function is excluded, given its name and its source file.
pub(super) fn function(name: &str, source: &str) -> Option<&'static str> {
    static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
        RegexSet::new(FUNCTIONS.iter().map(|rule| rule.0)).expect("the patterns are valid")
    });
    if [".s", ".S", ".asm"].iter().any(|extension| source.ends_with(extension)) {
        return Some("an assembly file");
    }
    // These inline namespaces hold the whole public interface of their libraries.
    let plain =
        without_template_arguments(name).replace("::__cxx11::", "::").replace("::__1::", "::");
    let found = PATTERNS.is_match(&plain).then(|| PATTERNS.matches(&plain).iter().next()).flatten();
    found.map(|rule| FUNCTIONS[rule].1)
}

fn without_template_arguments(name: &str) -> String {
    let mut depth = 0usize;
    let outside = name.chars().filter(|&character| {
        depth += usize::from(character == '<');
        let is_outside = depth == 0;
        depth -= usize::from(character == '>' && depth > 0);
        is_outside
    });
    outside.collect()
}

/// What follows the name of a library. Python wheels put a hash before the extension.
const SUFFIX: &str = r"(-[0-9.]+|(-[0-9a-f]{8})+)?\.so";

/// Whether a library is part of ROCm or CUDA. Names are all that their installations have in
/// common: conda, wheels, Spack and Debian each put them somewhere else.
pub fn is_gpu_library(file_name: &str) -> bool {
    const ROCM: &str = "roc(blas|solver|sparse|fft(-device-[0-9])?|rand|alution(_hip)?|shmem|decode|jpeg|roller|al|dxg)\
        |roc(m[-_][a-z0-9_-]+|tx64|tracer(64|_tool)|prof[a-z0-9_-]*)|rccl|MIOpen|migraphx[a-z_]*|aotriton(_v2)?\
        |hip(blas|sparse)(lt)?|hip(solver|fftw?|rand|tensor|file|dnn_backend|rtc(-builtins)?|fort-amdgcn)\
        |amd(hip64|ocl64|_smi|_comgr(_loader)?)|hsa(kmt|-runtime(-tools)?64|-amd-aqlprofile64)\
        |drm_amdgpu|omptarget([.a-z_0-9]*)|origami|rpp";
    const CUDA: &str = "cu(da(rt|debugger)?|pti|blas(Lt|mp)?|dnn[a-z_]*|fft(w|Mp)?|file(_rdma)?|rand|dss|inj64)\
        |cu(solver(Mg|Mp)?|sparse(Lt)?|tensor(Mg|net)?|statevec)|nccl|npp(c|s|i[a-z]{1,4})\
        |nv(blas|JitLink|jpeg(2k)?|rtc(-builtins)?|vm|fatbin|ToolsExt|tx3interop|cuvid|comp|omp|hpc[a-z]*)\
        |nv(idia-[a-z-]+|shmem[a-z_]*|perf_[a-z]+|infer[a-z_]*)";
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("^lib({ROCM}|{CUDA}){SUFFIX}")).expect("the pattern is valid")
    });
    PATTERN.is_match(file_name)
}

/// Whether a library belongs to the C and C++ run time, to the GPU stack or to a profiler.
pub fn is_excluded_library(file_name: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let libraries = "c|m|mvec|dl|rt|pthread|util|resolv|gcc_s|stdc\\+\\+|c\\+\\+|c\\+\\+abi|unwind|[almt]san|ubsan\
                         |amdhip64|hsa-runtime64|hsakmt|amd_comgr|cuda|cudart|cupti|nvToolsExt|roctx64|roctracer64";
        Regex::new(&format!(r"^(ld-linux|lib(rocsys|rocprof)|lib({libraries}){SUFFIX})"))
            .expect("the pattern is valid")
    });
    PATTERN.is_match(file_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpu_libraries_are_known_by_their_whole_names() {
        let gpu = "librocblas.so.4 libamd_comgr.so.2 libhipblaslt-1a2b3c4d.so.0.10 libMIOpen.so \
                   libcublasLt.so.12 libcudnn_ops.so.9 libnccl.so.2 libnvidia-ml.so.1 libnppig.so";
        let other = "librocksdb.so libcurl.so.4 libcups.so libamd.so.2 libcuda_kernels.so \
                     libhipster.so libnvme.so libggml-hip.so libtorch_cuda.so";
        gpu.split(' ').for_each(|name| assert!(is_gpu_library(name), "{name}"));
        other.split(' ').for_each(|name| assert!(!is_gpu_library(name), "{name}"));
        assert!(is_excluded_library("libcudart-d0da41ae.so.11.0"));
    }

    #[test]
    fn internals_are_excluded_and_code_that_merely_uses_them_is_not() {
        for name in [
            "std::vector<int, std::allocator<int> >::_M_realloc_insert<int>",
            "std::__introsort_loop<int*, long>",
            "std::_Rb_tree<int>::find",
            "std::__cxx11::basic_stringbuf<char>::str",
            "MPI_Init",
            "mpi_finalize_",
            "_start",
            "parse_internal",
        ] {
            assert!(function(name, "a.cpp").is_some(), "{name}");
        }
        for name in [
            "sort<std::__cxx11::basic_string<char>, __gnu_cxx::__normal_iterator<int*> >",
            "std::sort<int*>",
            "std::__1::sort<int*>",
            "__solver_MOD_step",
            "MAIN__",
            "MPI_Initialized",
            "internal_energy",
        ] {
            assert_eq!(function(name, "a.cpp"), None, "{name}");
        }
        assert!(function("copy", "copy.S").is_some());
        assert!(is_excluded_library("libm.so.6") && !is_excluded_library("libmesh.so.6"));
    }
}
