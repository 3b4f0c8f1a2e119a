//! Of the environment, keeps the variables that bear on performance.

use super::{
    LEFT_OUT,
    arguments::{is_file, is_number},
    suspects::{holds_secret, is_name_character, is_secret_name, looks_generated},
};
use std::path::Path;

/// How the names begin, by subject.
#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    // ROCm.
    "ROCM_", "ROCR_", "ROCP_", "ROCPROF", "ROCBLAS_", "ROCFFT_", "ROCSHMEM_", "ROC_", "HIP_",
    "HIPBLASLT_", "HSA_", "AMD_", "GPU_", "MIOPEN_", "RCCL_", "TENSILE_",
    // CUDA.
    "CUDA_", "CUDNN_", "CUBLAS", "CUPTI_", "NVIDIA_", "NVSHMEM_", "NVTX_", "NCCL_",
    // The frameworks above them.
    "PYTORCH_", "TORCH_", "TORCHINDUCTOR_", "TRITON_", "XLA_", "JAX_", "KOKKOS_",
    // MPI and its networks.
    "MPI_", "MPICH_", "MPIR_CVAR_", "OMPI_", "I_MPI_", "MV2_", "PMI_", "PMIX_", "UCX_", "UCC_", "FI_",
    // OpenMP, and other threads and allocators.
    "OMP_", "GOMP_", "KMP_", "LIBOMPTARGET_", "MKL_", "OPENBLAS_", "BLIS_", "MALLOC_",
    // Schedulers.
    "SLURM_", "PBS_", "LSB_", "FLUX_", "PALS_",
    // Ours. Those of rocprof-sys begin like ROCm's other profilers.
    "ROCSYS_",
];

const NAMES: &[&str] = &[
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "GLIBC_TUNABLES",
];

/// Launchers copy command lines, other variables, free text and job keys into names with these.
const COPYING_WORDS: &[&str] = &[
    "ARGV",
    "ARGS",
    "CMD",
    "COMMAND",
    "LINE",
    "JOBNAME",
    "COMMENT",
    "ENV",
    "EXPORT",
    "PRECONDITION",
];

pub(super) fn bears_on_performance(name: &str) -> bool {
    NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// What may be stored of the value of a variable that was chosen to be stored.
pub fn variable<'a>(name: &str, value: &'a str) -> &'a str {
    let is_copy = name.to_uppercase().split('_').any(|word| COPYING_WORDS.contains(&word));
    let is_switch = matches!(value, "" | "0" | "1");
    let is_kept = is_switch || !is_secret_name(name) && !is_copy && is_plain(value);
    if is_kept { value } else { LEFT_OUT }
}

/// Whether it is one name, number or path, a list of those, or options with such values.
fn is_plain(value: &str) -> bool {
    let is_path = |text| is_file(text, Path::new("."));
    let is_allowed = |it| is_name_character(it) || " ,:;/=+^~%*()[]{}".contains(it);
    let is_plain_item = |item| {
        let option_value = str::split_once(item, '=').map(|(_, value)| value);
        let is_word = |text: &str| text.chars().all(|it| it.is_ascii_lowercase() || it == '_');
        option_value.is_none_or(|it| is_word(it) || is_number(it) || is_path(it))
            && item.chars().all(is_allowed)
            && !looks_generated(item)
            || is_path(item)
    };
    let is_option = |word: &str| {
        word.contains('=') || is_number(word) || word.starts_with("--") && !is_secret_name(word)
    };
    let has_free_text = value.trim().contains(' ') && !value.split_whitespace().all(is_option);
    is_path(value)
        || !holds_secret(value)
            && !has_free_text
            && value.split([' ', ',', ':', ';']).all(is_plain_item)
}
