//! Describes the host and the GPU, for `sysinfo.csv`.

use super::options::{Options, Vendor};

/// What describes a GPU, in the order of `sysinfo.csv`.
const GPU_COLUMNS: [&str; 27] = [
    "gpu_memory",
    "rocm_version",
    "vbios",
    "compute_partition",
    "memory_partition",
    "gpu_series",
    "gpu_model",
    "gpu_arch",
    "gpu_chip_id",
    "gpu_l1",
    "gpu_l2",
    "cu_per_gpu",
    "simd_per_cu",
    "se_per_gpu",
    "wave_size",
    "workgroup_max_size",
    "max_waves_per_cu",
    "max_sclk",
    "max_mclk",
    "cur_sclk",
    "cur_mclk",
    "total_l2_chan",
    "lds_banks_per_cu",
    "sqc_per_gpu",
    "pipes_per_gpu",
    "num_xcd",
    "num_hbm_channels",
];

/// The GPU that the application ran on.
#[derive(Debug, Clone)]
pub(super) struct Gpu {
    pub vendor: Vendor,
    /// The model's name, in a form that can be used as a directory name.
    pub model: String,
    /// Such as `gfx942` or `sm_90`.
    pub architecture: String,
    pub compute_units: u64,
    /// The size of one die's L2 cache.
    pub l2_kib: u64,
    /// Further cells of [`GPU_COLUMNS`]; the others stay empty.
    pub details: Vec<(&'static str, String)>,
}

/// `AMD Instinct MI300X` gives `MI300X`, and `NVIDIA H100 80GB HBM3` gives `H100_80GB_HBM3`.
pub(super) fn model_name(product: &str, architecture: &str) -> String {
    let words = product.split(|c: char| !c.is_ascii_alphanumeric());
    let words = words.filter(|word| !matches!(*word, "" | "AMD" | "Instinct" | "NVIDIA"));
    let name = words.collect::<Vec<_>>().join("_");
    if name.is_empty() { architecture.into() } else { name }
}

/// A small file's content, or nothing.
pub(super) fn read_trimmed(path: impl AsRef<std::path::Path>) -> String {
    rocsys_system::files::read_trimmed(path).unwrap_or_default()
}

fn entry(path: &str, key: &str) -> String {
    let text = read_trimmed(path);
    let value = text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    value.trim_matches([':', '=', '"', ' ', '\t']).trim_end_matches(" kB").into()
}

/// Each column's title and value.
pub(super) fn describe(options: &Options, gpu: &Gpu) -> Vec<(&'static str, String)> {
    let blocks = match gpu.vendor {
        Vendor::Amd if options.no_roof => "SQ|LDS|SQC|TA|TD|TCP|TCC|SPI|CPC|CPF",
        Vendor::Amd => "SQ|LDS|SQC|TA|TD|TCP|TCC|SPI|CPC|CPF|roofline",
        Vendor::Nvidia => "roofline",
    };
    let mut columns = vec![
        ("workload_name", options.name.clone()),
        ("command", options.recorded_command.join(" ")),
        ("ip_blocks", blocks.into()),
        ("timestamp", format!("{:.0}", jiff::Timestamp::now())),
        // The generation of this layout, as AMD's tools number it.
        ("version", "3".into()),
        ("hostname", read_trimmed("/proc/sys/kernel/hostname")),
        ("cpu_model", entry("/proc/cpuinfo", "model name")),
        ("sbios", read_trimmed("/sys/class/dmi/id/bios_version")),
        ("linux_distro", entry("/etc/os-release", "PRETTY_NAME")),
        ("linux_kernel_version", read_trimmed("/proc/sys/kernel/osrelease")),
        ("amd_gpu_kernel_version", read_trimmed("/sys/module/amdgpu/version")),
        ("cpu_memory", entry("/proc/meminfo", "MemTotal")),
    ];
    columns.extend(GPU_COLUMNS.map(|title| {
        let value = match title {
            "gpu_model" => Some(gpu.model.clone()),
            "gpu_arch" => Some(gpu.architecture.clone()),
            "gpu_l2" => Some(gpu.l2_kib.to_string()),
            "cu_per_gpu" => Some(gpu.compute_units.to_string()),
            _ => gpu.details.iter().find(|detail| detail.0 == title).map(|d| d.1.clone()),
        };
        (title, value.unwrap_or_default())
    }));
    columns
}
