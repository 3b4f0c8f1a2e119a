//! Reads what a counter pass of `rocprofv3` leaves: a set of CSV files for each process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;

use super::application::files_ending_in;
use super::options::Vendor;
use super::pass_table::Launch;
use super::system::{Gpu, model_name, read_trimmed};
use crate::counters::Device;
use crate::input::{CsvFile, Row};
use crate::{Error, Result, rocm};

const COUNTERS_SUFFIX: &str = "counter_collection.csv";
/// In the order of [`Launch::resources`]. Older versions lack some.
const RESOURCES: [&str; 6] = [
    "Workgroup_Size",
    "LDS_Block_Size",
    "Scratch_Size",
    "VGPR_Count",
    "Accum_VGPR_Count",
    "SGPR_Count",
];

/// A GPU row of `agent_info.csv`.
#[derive(Clone)]
pub(super) struct Agent {
    node: u64,
    pub device: Device,
    pub gpu: Gpu,
}

#[derive(Default)]
pub(super) struct PassOutput {
    pub counters: Vec<String>,
    pub rows: Vec<Launch>,
    /// Those that ran a kernel, by GPU id.
    pub agents: BTreeMap<u64, Agent>,
}

pub(super) fn read_pass(directory: &Path) -> Result<PassOutput> {
    let mut output = PassOutput::default();
    let mut columns = HashMap::default();
    for path in files_ending_in(directory, COUNTERS_SUFFIX)? {
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            output.read_process(&path, &mut columns)?;
        }
    }
    let width = output.counters.len();
    output.rows.iter_mut().for_each(|launch| launch.values.resize(width, f64::NAN));
    Ok(output)
}

fn sibling(counters: &Path, suffix: &str) -> PathBuf {
    let name = counters.file_name().unwrap_or_default().to_string_lossy();
    counters.with_file_name(name.replace(COUNTERS_SUFFIX, suffix))
}

impl PassOutput {
    fn read_process(&mut self, path: &Path, columns: &mut HashMap<String, usize>) -> Result<()> {
        let agents = read_agents(&sibling(path, "agent_info.csv"))?;
        let mut file = CsvFile::open(path, "Counter_Name")?;
        let (dispatch, agent) = (file.require("Dispatch_Id")?, file.require("Agent_Id")?);
        let (kernel, grid) = (file.require("Kernel_Name")?, file.require("Grid_Size")?);
        let (name, value) = (file.require("Counter_Name")?, file.require("Counter_Value")?);
        let resources = RESOURCES.map(|title| file.column(title));
        let time_columns = time_columns(&file).ok();
        let traced = match time_columns {
            Some(_) => HashMap::default(),
            None => read_times(&sibling(path, "kernel_trace.csv"))?,
        };
        let mut launches: BTreeMap<u64, Launch> = BTreeMap::new();
        let mut previous: Arc<str> = "".into();
        while let Some(row) = file.next_row()? {
            let id = row.integer(dispatch)?;
            let launch = match launches.entry(id) {
                std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
                std::collections::btree_map::Entry::Vacant(new) => {
                    let node = row.text(agent).trim_start_matches("Agent").trim().parse().ok();
                    let gpu = agents.iter().position(|agent| Some(agent.node) == node);
                    let gpu = gpu.ok_or_else(|| {
                        row.cell_error(agent, "which is no GPU of agent_info.csv")
                    })?;
                    self.agents.entry(gpu as u64).or_insert_with(|| agents[gpu].clone());
                    if *previous != row.text(kernel) {
                        previous = row.text(kernel).into();
                    }
                    let mut launch = Launch {
                        kernel: previous.clone(),
                        gpu: gpu as u64,
                        grid: row.integer(grid)?,
                        times: Some(match time_columns {
                            Some(columns) => times(row, columns)?,
                            None => *traced.get(&id).ok_or_else(|| {
                                row.cell_error(dispatch, "which is not in kernel_trace.csv")
                            })?,
                        }),
                        ..Launch::default()
                    };
                    for (resource, column) in launch.resources.iter_mut().zip(resources) {
                        *resource = column.map_or(Ok(0), |column| row.integer(column))?;
                    }
                    new.insert(launch)
                }
            };
            let counter = row.text(name);
            let column = columns.get(&*counter).copied().unwrap_or_else(|| {
                columns.insert(counter.to_string(), self.counters.len());
                self.counters.push(counter.into_owned());
                self.counters.len() - 1
            });
            launch.values.resize(launch.values.len().max(column + 1), f64::NAN);
            let reading =
                row.number(value)?.ok_or_else(|| row.cell_error(value, "which is empty"))?;
            // Rows that repeat a counter are its instances.
            let sum = &mut launch.values[column];
            *sum = if sum.is_nan() { reading } else { *sum + reading };
        }
        self.rows.extend(launches.into_values());
        Ok(())
    }
}

fn time_columns(file: &CsvFile) -> Result<(usize, usize)> {
    Ok((file.require("Start_Timestamp")?, file.require("End_Timestamp")?))
}

fn times(row: Row<'_>, (start, end): (usize, usize)) -> Result<(u64, u64)> {
    match (row.integer(start)?, row.integer(end)?) {
        (started, ended) if started <= ended => Ok((started, ended)),
        _ => Err(row.cell_error(end, "which is before the start")),
    }
}

fn read_times(path: &Path) -> Result<HashMap<u64, (u64, u64)>> {
    let mut file = CsvFile::open(path, "Dispatch_Id")?;
    let (dispatch, columns) = (file.require("Dispatch_Id")?, time_columns(&file)?);
    let mut all = HashMap::default();
    while let Some(row) = file.next_row()? {
        all.insert(row.integer(dispatch)?, times(row, columns)?);
    }
    Ok(all)
}

fn read_agents(path: &Path) -> Result<Vec<Agent>> {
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

    let property = |key: &str| device.property(key).map(|n| n.to_string()).unwrap_or_default();
    let driver = |file: &str| {
        read_trimmed(format!(
            "/sys/class/drm/renderD{}/device/{file}",
            property("drm_render_minor")
        ))
    };
    let has_dies = !matches!(architecture, "gfx906" | "gfx908" | "gfx90a");
    let engines = device.property("num_shader_banks").unwrap_or(1);
    let l2_channels = device.dies() * device.channels_per_die();
    // Dies reach 128 memory channels, shared out among the memory partitions (NPS1, NPS4, ...).
    let memory_partition = driver("current_memory_partition");
    let partitions = memory_partition.trim_start_matches("NPS").parse().unwrap_or(1).max(1);
    let memory_channels = if has_dies { 128 / partitions } else { l2_channels };
    // Two compute units of an engine share a scalar cache.
    let scalar_caches = device.compute_units().div_ceil(2 * engines) * engines;
    let memory_clock = highest_clock(&driver("pp_dpm_mclk"));
    let series = match architecture {
        "gfx908" => "MI100",
        "gfx90a" => "MI200",
        "gfx940" | "gfx941" | "gfx942" => "MI300",
        "gfx950" => "MI350",
        _ => "",
    };
    let details = vec![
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
    ];
    let gpu = Gpu {
        vendor: Vendor::Amd,
        model,
        architecture: architecture.into(),
        compute_units: device.compute_units(),
        l2_kib: if has_dies { 4096 } else { 8192 },
        details,
    };
    Ok((device, gpu))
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
