//! Describes AMD GPUs, from the `agent_info.csv` of `rocprofv3` and from the driver.

use std::collections::BTreeMap;
use std::path::Path;

use rocsys_system::rocm;

use super::options::Vendor;
use super::system::{Gpu, model_name, read_trimmed};
use crate::counters::Device;
use crate::input::CsvFile;
use crate::{Error, Result};

/// A GPU row of `agent_info.csv`.
#[derive(Clone)]
pub(super) struct Agent {
    pub node: u64,
    pub device: Device,
    pub gpu: Gpu,
}

pub(super) fn read_agents(path: &Path) -> Result<Vec<Agent>> {
    let mut file = CsvFile::open(path, "Agent_Type")?;
    let (kind, name) = (file.require("Agent_Type")?, file.require("Name")?);
    let (node, product) = (file.require("Node_Id")?, file.column("Product_Name"));
    let titles: Vec<String> = file.header().iter().map(|title| title.to_lowercase()).collect();
    let mut agents = Vec::new();
    while let Some(row) = file.next_row()? {
        if row.bytes(kind) != b"GPU" {
            continue;
        }
        let numbers =
            titles.iter().zip(0..).filter_map(|(t, at)| Some((&**t, row.integer(at).ok()?)));
        let product = product.map(|column| row.text(column)).unwrap_or_default();
        let described = describe(&row.text(name), &product, numbers.collect());
        let (device, gpu) = described.map_err(|error| row.error(error))?;
        agents.push(Agent { node: row.integer(node)?, device, gpu });
    }
    Ok(agents)
}

fn describe(name: &str, product: &str, mut numbers: BTreeMap<&str, u64>) -> Result<(Device, Gpu)> {
    let architecture = name.split(':').next().unwrap_or_default();
    if !architecture.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Error::new(format!("\"{name}\" is not an architecture such as gfx942")));
    }
    let number = |key: &str| numbers.get(key).copied().unwrap_or(0);
    let implied = [
        ("simd_count", number("cu_count").saturating_mul(number("simd_per_cu"))),
        ("array_count", number("num_shader_banks")),
        ("simd_arrays_per_engine", 1),
    ];
    for (key, value) in implied {
        numbers.entry(key).or_insert(value);
    }
    let model = model_name(product, architecture);
    let device = Device::new(&model, architecture, numbers)?;

    let gpu = Gpu {
        vendor: Vendor::Amd,
        model,
        architecture: architecture.into(),
        compute_units: device.compute_units(),
        l2_kib: if has_dies(architecture) { 4096 } else { 8192 },
        details: details(&device),
    };
    Ok((device, gpu))
}

fn has_dies(architecture: &str) -> bool {
    !matches!(architecture, "gfx906" | "gfx908" | "gfx90a")
}

/// The cells of `sysinfo.csv` that follow from the device's shape, or that its driver gives.
fn details(device: &Device) -> Vec<(&'static str, String)> {
    let property = |key: &str| device.property(key).map(|n| n.to_string()).unwrap_or_default();
    let driver = |file: &str| {
        read_trimmed(format!(
            "/sys/class/drm/renderD{}/device/{file}",
            property("drm_render_minor")
        ))
    };
    let has_dies = has_dies(device.architecture());
    let engines = device.property("num_shader_banks").unwrap_or(1);
    let l2_channels = device.dies() * device.channels_per_die();
    // A GPU with several dies has 128 memory channels, divided among its memory partitions (NPS1,
    // NPS4, ...).
    let memory_partition = driver("current_memory_partition");
    let partitions = memory_partition.trim_start_matches("NPS").parse().unwrap_or(1).max(1);
    let memory_channels = if has_dies { 128 / partitions } else { l2_channels };
    // Two compute units of an engine share a scalar cache.
    let scalar_caches = device.compute_units().div_ceil(2 * engines) * engines;
    let memory_clock = highest_clock(&driver("pp_dpm_mclk"));
    let series = match device.architecture() {
        "gfx908" => "MI100",
        "gfx90a" => "MI200",
        "gfx940" | "gfx941" | "gfx942" => "MI300",
        "gfx950" => "MI350",
        _ => "",
    };
    vec![
        ("rocm_version", rocm::find(".info/version").map(read_trimmed).unwrap_or_default()),
        ("vbios", driver("vbios_version")),
        ("compute_partition", driver("current_compute_partition")),
        ("memory_partition", memory_partition),
        ("gpu_series", series.into()),
        ("gpu_chip_id", property("device_id")),
        ("gpu_l1", if has_dies { "32" } else { "16" }.into()),
        ("simd_per_cu", property("simd_per_cu")),
        ("se_per_gpu", engines.to_string()),
        ("wave_size", property("wave_front_size")),
        ("workgroup_max_size", property("workgroup_max_size")),
        ("max_waves_per_cu", property("max_waves_per_cu")),
        ("max_sclk", property("max_engine_clk_fcompute")),
        ("cur_sclk", property("max_engine_clk_fcompute")),
        ("max_mclk", memory_clock.clone()),
        ("cur_mclk", memory_clock),
        ("total_l2_chan", l2_channels.to_string()),
        ("lds_banks_per_cu", "32".into()),
        ("sqc_per_gpu", scalar_caches.to_string()),
        ("pipes_per_gpu", "4".into()),
        ("num_xcd", device.dies().to_string()),
        ("num_hbm_channels", memory_channels.to_string()),
    ]
}

/// The driver lists a clock's levels as `3: 1300Mhz *`.
fn highest_clock(levels: &str) -> String {
    let levels = levels.to_lowercase();
    let clocks =
        levels.split_whitespace().filter_map(|w| w.strip_suffix("mhz")?.parse::<u32>().ok());
    clocks.max().map(|clock| clock.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_highest_level_is_the_clock() {
        assert_eq!(super::highest_clock("0: 900Mhz\n1: 1300Mhz\n2: 1100Mhz *\n"), "1300");
        assert_eq!(super::highest_clock(""), "");
    }
}
