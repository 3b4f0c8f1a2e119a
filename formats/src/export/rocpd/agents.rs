//! The rows of CPUs and GPUs.

use super::store::{Id, Store, Table, row};
use rocsys_trace_schema::{Device, Process};
use serde_json::{Map, Value, json};
use std::io;

/// Stands for the GPU of an allocation whose call does not tell. AMD's `rocpd convert` stops at an
/// allocation with no agent, and reads an agent's numbers as signed 32-bit integers.
pub(super) const UNKNOWN_GPU: u32 = i32::MAX as u32;

/// The fields of rocprofiler-sdk's description of an agent that rocsys does not know.
const UNKNOWN_NUMBERS: &str = "size cpu_cores_count simd_count mem_banks_count caches_count \
    io_links_count cpu_core_id_base simd_id_base max_waves_per_simd lds_size_in_kb gds_size_in_kb \
    num_gws wave_front_size num_xcc cu_count array_count num_shader_banks simd_arrays_per_engine \
    cu_per_simd_array simd_per_cu max_slots_scratch_cu gfx_target_version vendor_id device_id \
    location_id domain drm_render_minor num_sdma_engines num_sdma_xgmi_engines \
    num_sdma_queues_per_engine num_cp_queues max_engine_clk_ccompute max_engine_clk_fcompute \
    cu_per_engine max_waves_per_cu family_id workgroup_max_size grid_max_size local_mem_size \
    hive_id gpu_id";
const UNKNOWN_GROUPS: [(&str, &str); 5] = [
    ("sdma_fw_version", "uCodeSDMA uCodeRes"),
    ("fw_version", "uCode Major Minor Stepping"),
    ("workgroup_max_dim", "x y z"),
    ("grid_max_dim", "x y z"),
    (
        "capability",
        "HotPluggable HSAMMUPresent SharedWithGraphics QueueSizePowerOfTwo QueueSize32bit \
         QueueIdleEvent VALimit WatchPointsSupported WatchPointsTotalBits DoorbellType \
         AQLQueueDoubleMap DebugTrapSupported WaveLaunchTrapOverrideSupported \
         WaveLaunchModeSupported PreciseMemoryOperationsSupported DEPRECATED_SRAM_EDCSupport \
         Mem_EDCSupport RASEventNotify ASICRevision SRAM_EDCSupport SVMAPISupported \
         CoherentHostAccess DebugSupportedFirmware",
    ),
];

/// Adds a GPU of a process, or with `None` its CPU. `host` and `owner` are the ids of their rows.
pub(super) fn add(
    store: &mut Store,
    [host, owner]: [Id; 2],
    process: &Process,
    gpu: Option<u32>,
) -> io::Result<Id> {
    // A GPU that was only polled has no known node; drivers number GPUs after the CPUs.
    let node = process.host_node.saturating_add(gpu.map_or(0, |index| index.saturating_add(1)));
    let undescribed = Device { index: gpu.unwrap_or(0), node, ..Device::default() };
    let device = gpu.and_then(|index| process.device(index)).unwrap_or(&undescribed);
    let Device { index, architecture, product, label, .. } = device;
    let node = device.node.min(UNKNOWN_GPU);
    let kind = if gpu.is_some() { "GPU" } else { "CPU" };
    let name = match gpu {
        Some(UNKNOWN_GPU) => "unknown GPU",
        _ if architecture.is_empty() => kind,
        _ => architecture,
    };
    let (label, extra) = (label.as_ref(), sdk_agent(device, node, name, gpu.is_some()));
    let row =
        row![host, owner, kind, node, node, *index, name, architecture, product, label, &extra];
    store.add(Table::Agent, row)
}

/// `rocpd convert` takes an agent's numbers from here alone, and fails if any field is missing.
fn sdk_agent(device: &Device, node: u32, name: &str, is_gpu: bool) -> String {
    let zeros = |names: &str| -> Map<String, Value> {
        names.split_whitespace().map(|name| (name.to_owned(), 0.into())).collect()
    };
    let mut agent = json!({
        "id": {"handle": node},
        "type": if is_gpu { 2 } else { 1 },
        "node_id": node,
        "logical_node_id": node,
        "logical_node_type_id": device.index,
        "name": name,
        "model_name": device.architecture,
        "product_name": device.product,
        "vendor_name": "",
        "mem_banks": [],
        "caches": [],
        "io_links": [],
        "rocsys_uuid": device.uuid,
    });
    let groups = UNKNOWN_GROUPS.map(|(group, names)| (group.to_owned(), zeros(names).into()));
    for (field, value) in zeros(UNKNOWN_NUMBERS).into_iter().chain(groups) {
        agent[field] = value;
    }
    agent.to_string()
}
